"""An S3-compatible server on loopback: moto, behind a gate that checks keys and counts requests."""

import json
import logging
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock

import httpx
from moto.server import create_backend_app
from werkzeug import Request, Response, run_simple

from meta_ads_dagster_tests.cluster.processes import free_port, listens, running, wait_for

BUCKET = "lake"
KEY_ID, SECRET_KEY, SESSION_TOKEN = "DUMMYKEYID", "dummy-secret-key", "dummy-session-token"
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": KEY_ID,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_SESSION_TOKEN": SESSION_TOKEN,
}


@dataclass(frozen=True)
class S3:
    url: str

    @property
    def location(self):
        """Where the server is. Without a region, the clients would ask AWS for the bucket's."""
        return {"AWS_ENDPOINT_URL": self.url, "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}

    @property
    def no_metadata_service(self):
        """Variables that keep a client that finds no keys from looking for them on another host."""
        return {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url,
            "AWS_METADATA_ENDPOINT": self.url,
        }

    @property
    def variables(self):
        return self.location | self.no_metadata_service | CREDENTIALS

    def take_requests(self):
        """Those since the last call, each with its method, path, status and bytes each way."""
        return httpx.get(f"{self.url}/_requests", trust_env=False).json()


@contextmanager
def s3_server(folder, latency=0):
    """Serve an empty bucket from a process of its own. Each request waits `latency` seconds."""
    port = free_port()
    with running([sys.executable, "-m", __name__, port, latency], folder / "s3.log"):
        wait_for(lambda: listens(port), "the S3 server")
        yield S3(f"http://127.0.0.1:{port}")


def _gated(moto, latency):
    requests, one_at_a_time = [], Lock()

    def answer(request):
        if f"Credential={KEY_ID}/" in request.headers.get("Authorization", ""):
            return Response.from_app(moto, request.environ, buffered=True)
        # S3's refusals quote the credentials that they were given.
        key_id = request.headers.get("Authorization", "").partition("=")[2].partition("/")[0]
        token = request.headers.get("X-Amz-Security-Token")
        quoted = f"<AWSAccessKeyId>{key_id}</AWSAccessKeyId><Token-0>{token}</Token-0>"
        return Response(f"<Error><Code>InvalidAccessKeyId</Code>{quoted}</Error>", 403)

    @Request.application
    def gate(request):
        time.sleep(latency)
        # Moto checks a write's condition and then writes, which S3 does as one step.
        with one_at_a_time:
            if request.path == "/_requests":
                taken, requests[:] = json.dumps(requests), []
                return Response(taken)
            response = answer(request)
            requests.append(
                {
                    "method": "LIST" if "list-type" in request.args else request.method,
                    "path": request.args.get("prefix", request.path.removeprefix(f"/{BUCKET}/")),
                    "status": response.status_code,
                    "written": request.content_length or 0,
                    "read": len(response.get_data()),
                }
            )
            return response

    return gate


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app = create_backend_app("s3")
    app.test_client().put(f"/{BUCKET}")
    run_simple("127.0.0.1", int(sys.argv[1]), _gated(app, float(sys.argv[2])), threaded=True)
