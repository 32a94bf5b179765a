import os
import time
from contextlib import ExitStack

import pytest
import time_machine
from hypothesis import settings

from meta_ads_dagster.demo import StandIn, World
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster_tests.graph.clocks import ImpatientClock
from meta_ads_dagster_tests.workspace import NOW, Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_environment():
    """No test sees the developer's settings or leaves any behind, and none phones home."""
    before = dict(os.environ)
    for name in before:
        if name.startswith(("META_ADS_", "DAGSTER_", "AWS_", "AZURE_", "GOOGLE_")):
            del os.environ[name]
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def make_workspace(tmp_path, monkeypatch):
    """Makes a `Workspace`: a folder with settings, and a stand-in for Meta that they point to.

    The clock starts at `NOW` and runs. Tests with processes of their own pass `now=None`.
    """
    with ExitStack() as stack:

        def make(*, accounts=1, ads=4, days=12, seed=0, steady=False, now=NOW, meta=None, **config):
            clock = stack.enter_context(time_machine.travel(now)) if now else None
            world = World.generate(accounts, ads, days, seed, steady=steady)
            stand_in = stack.enter_context(StandIn(world, **meta or {}))
            monkeypatch.chdir(tmp_path)
            monkeypatch.setattr(GraphClient, "clock", ImpatientClock())
            return Workspace(tmp_path, world, stand_in, clock, config)

        yield make


@pytest.fixture(autouse=True)
def _delta_on_the_real_clock(monkeypatch):
    """deltalake's vacuum goes by the real clock, so a file's removal must be dated by it too."""
    hatch = time_machine.escape_hatch
    monkeypatch.setattr(
        "meta_ads_dagster.lake.rows.time_ns",
        lambda: hatch.time.time_ns() if hatch.is_travelling() else time.time_ns(),
    )
