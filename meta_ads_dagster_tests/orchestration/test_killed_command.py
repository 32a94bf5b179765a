import os
import time

import dagster as dg
import pytest

from meta_ads_dagster.orchestration.runs import delete_killed_runs
from meta_ads_dagster_tests.orchestration.by_hand import colours

pytestmark = pytest.mark.slow


def test_a_killed_command_leaves_no_run_started_and_a_live_one_is_left_alone(make_workspace):
    meta = {"sync_row_limit": 5, "job_seconds": 3600}
    workspace = make_workspace(days=3, now=None, tables=["basic_ad_report"], meta=meta)
    (home := workspace.folder / "dagster").mkdir()
    os.environ["DAGSTER_HOME"] = str(home)
    with dg.DagsterInstance.get() as instance:
        with workspace.start("sync") as process:
            while not any(call.kind == "start_job" for call in workspace.meta.calls):
                assert process.poll() is None, process.stdout.read()
                time.sleep(0.05)
            delete_killed_runs(instance)
            process.kill()
        assert [run.status for run in instance.get_runs()] == [dg.DagsterRunStatus.STARTED]

        workspace.meta.job_seconds = 0
        workspace.sync()
        assert {run.status for run in instance.get_runs()} == {dg.DagsterRunStatus.SUCCESS}
        assert set(colours(instance, "basic_ad_report")) == {"G"}
