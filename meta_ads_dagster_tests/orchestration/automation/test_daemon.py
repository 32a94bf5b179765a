"""The shipped `dagster.yaml` and the workspace's definitions, under a real daemon."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import pytest

from meta_ads_dagster_tests.orchestration.automation.inboxes import SMTP_PASSWORD, WEBHOOK_SECRET

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
REPORT = "basic_campaign_report"


@contextmanager
def daemon(folder):
    home = folder / "dagster"
    home.mkdir()
    shutil.copy(ROOT / "examples/dagster.yaml", home)
    os.environ["DAGSTER_HOME"] = str(home)
    program = Path(sys.executable).with_name("dagster-daemon")
    with (
        (home / "daemon.log").open("w") as log,
        dg.DagsterInstance.from_config(str(home)) as instance,
    ):
        process = subprocess.Popen(
            [program, "run", "-m", "meta_ads_dagster.definitions"],
            cwd=folder,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            yield instance
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_the_daemon_loads_the_right_days_and_alerts(make_workspace, mail, webhook, monitor):
    workspace = make_workspace(days=30, now=None, tables=[REPORT])
    workspace.configure(start_date=workspace.day(10))
    workspace.sync()
    # The sensor has the older days to find, and the schedule a restated day in the lookback.
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(2), "123.45")
    workspace.meta.token_expires_at = time.time() + 5 * 24 * 3600
    workspace.configure(start_date=workspace.day(13), automation={"refresh_cron": "* * * * *"})
    workspace.meta.calls.clear()

    with daemon(workspace.folder) as instance:
        deadline, done = time.monotonic() + 240, set()
        while not (len(done) == 2 and mail.received and webhook.received and monitor.heartbeats):
            failed = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]))
            if failed or time.monotonic() > deadline:
                pytest.fail((workspace.folder / "dagster/daemon.log").read_text())
            time.sleep(1)
            runs = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.SUCCESS]))
            done = {run.tags["meta_ads/mode"] for run in runs}

    launchers = {r.tags.get("dagster/sensor_name") or r.tags["dagster/schedule_name"] for r in runs}
    assert launchers == {"meta_ads_repair", "meta_ads_refresh"}
    workspace.assert_true()
    assert {workspace.day(back) for back in (2, 11, 12, 13)} <= workspace.days_asked()
    assert [message["Subject"] for message in mail.received] == [
        "[meta_ads] The token expires soon"
    ]
    assert [text.split("\n")[0] for text in webhook.received] == [mail.received[0]["Subject"]]
    for file in (path for path in (workspace.folder / "dagster").rglob("*") if path.is_file()):
        for secret in (SMTP_PASSWORD, WEBHOOK_SECRET, workspace.meta.token):
            assert secret.encode() not in file.read_bytes(), file
