"""A PostgreSQL server of our own on loopback, with the user and the database `dagster`."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager

from meta_ads_dagster_tests.cluster.processes import program, running, wait_for


@contextmanager
def postgres_server(port, log):
    """Yields a context manager, inside which the server is down."""
    with tempfile.TemporaryDirectory() as data, ExitStack() as server:
        as_user = {"cwd": data}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(data, "nobody")
            as_user["user"] = "nobody"
        create = [program("initdb"), "--username=dagster", "--auth=trust", "--no-sync", "-EUTF8"]
        subprocess.run([*create, data], check=True, stdout=subprocess.DEVNULL, **as_user)
        address = ["--host=127.0.0.1", f"--port={port}", "--username=dagster"]

        def start():
            serve = [program("postgres"), "-D", data, "-h127.0.0.1", f"-p{port}", "-k", data, "-F"]
            server.enter_context(running(serve, log, stop=signal.SIGINT, **as_user))
            ready = [program("pg_isready"), "--quiet", *address]
            wait_for(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")

        @contextmanager
        def outage():
            server.close()
            try:
                yield
            finally:
                start()

        start()
        subprocess.run([program("createdb"), *address, "dagster"], check=True)
        yield outage
