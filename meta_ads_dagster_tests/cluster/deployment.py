"""The services of `deploy/`, with their own commands and settings, as processes on loopback."""

import os
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dagster as dg
import yaml

from meta_ads_dagster_tests.cluster.postgres import postgres_server
from meta_ads_dagster_tests.cluster.processes import free_port, listens, program, running, wait_for

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]


def _command(service):
    name, *arguments = SERVICES[service]["command"]
    return [program(name), *arguments]


@contextmanager
def cluster(folder):
    """Yields the instance, and each worker's process by its log. All logs go to `folder`."""
    postgres, redis = free_port(), free_port()
    for file in ("deploy/dagster.yaml", "workspace.yaml"):
        shutil.copy(ROOT / file, folder)
    for name, value in SERVICES["daemon"]["environment"].items():
        os.environ.setdefault(name, value.replace("redis:6379", f"127.0.0.1:{redis}"))
    os.environ.update(
        DAGSTER_HOME=str(folder),
        POSTGRES_HOST="127.0.0.1",
        POSTGRES_PORT=str(postgres),
        POSTGRES_PASSWORD="dummy",
    )

    with ExitStack() as stack:

        def start(name, command):
            return stack.enter_context(running(command, folder / f"{name}.log", cwd=folder))

        stack.enter_context(postgres_server(postgres, folder / "postgres.log"))
        start("redis", [*_command("redis"), "--bind", "127.0.0.1", "--port", redis])
        wait_for(lambda: listens(redis), "Redis")
        assert start("migrate", _command("migrate")).wait(120) == 0
        workers = {}
        for name in ("worker-1", "worker-2"):
            # One run each, so that neither can take them all.
            command = [*_command("worker"), "--concurrency=1", f"--hostname={name}"]
            workers[folder / f"{name}.log"] = start(name, command)
        wait_for(lambda: all("ready." in log.read_text() for log in workers), "the workers")
        start("daemon", _command("daemon"))
        yield stack.enter_context(dg.DagsterInstance.get()), workers
