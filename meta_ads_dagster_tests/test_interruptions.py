"""Whatever stops a sync, nothing is lost and nothing is left behind."""

import os
import random
import signal
import tempfile
import time

import polars as pl
import pytest

from meta_ads_dagster.sync.spool import open_spool

TABLES = ["basic_ad_report", "demographics_gender_report"]


@pytest.fixture
def spools(tmp_path, monkeypatch):
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return lambda: list(folder.glob("meta-ads-spool-*"))


def _wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def _assert_whole_days(workspace):
    for name in TABLES:
        if (workspace.lake / name / "_delta_log" / f"{0:020}.json").exists():
            stored = (
                workspace.table(name)
                .group_by("account_id", "date_start")
                .agg(pl.col("spend").sum())
            )
            for account in workspace.world.account_ids:
                true = workspace.world.true_frame(account, level="account")["date_start", "spend"]
                ours = stored.filter(account_id=account)["date_start", "spend"]
                assert set(ours.rows()) <= set(true.rows())


@pytest.mark.slow
def test_after_kills_at_random_moments_the_next_sync_finishes_the_job(make_workspace, spools):
    workspace = make_workspace(accounts=2, ads=2, days=70, now=None, tables=TABLES)
    dice = random.Random(0)
    for _ in range(4):
        workspace.meta.calls.clear()
        with workspace.start("sync") as process:
            _wait_until(workspace.report_calls, process)
            time.sleep(dice.uniform(0, 1.5))
            process.kill()
        _assert_whole_days(workspace)
    workspace.sync()
    workspace.assert_true()
    assert not spools()


@pytest.mark.slow
def test_a_chunk_that_was_finished_before_the_kill_is_not_read_again(make_workspace):
    workspace = make_workspace(ads=1, days=70, now=None, tables=TABLES[:1], meta={"latency": 0.1})
    with workspace.start("sync") as process:
        _wait_until(lambda: len(workspace.report_calls()) == 2, process)
        process.kill()
    finished = workspace.table(TABLES[0])["date_start"]
    workspace.meta.latency = 0
    workspace.sync()
    workspace.assert_true()
    assert workspace.days_asked() & set(finished) == {workspace.day(back) for back in range(8)}


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_or_terminate_stops_a_wait_and_leaves_no_spool(make_workspace, spools, stop):
    meta = {"sync_row_limit": 5, "job_seconds": 3600}
    workspace = make_workspace(days=3, now=None, tables=TABLES, meta=meta)
    with workspace.start("sync") as process:
        _wait_until(lambda: any(call.kind == "start_job" for call in workspace.meta.calls), process)
        assert spools()
        process.send_signal(stop)
        output, _ = process.communicate(timeout=30)
    assert process.returncode == 130, output
    assert "Traceback" not in output
    assert not spools()


def test_the_spool_of_a_live_run_is_left_alone(spools):
    with open_spool() as first:
        file = first.stream(pl.LazyFrame({"spend": [1]}))
        with open_spool():
            assert file.exists()


def test_an_unwritable_lake_is_one_clear_error_before_any_call(make_workspace):
    workspace = make_workspace(days=2, tables=TABLES)
    (workspace.folder / "a_file").touch()
    os.environ["META_ADS_LAKE"] = "a_file/lake"
    output = workspace.sync(status=1)
    assert "writable" in output
    assert not workspace.meta.calls


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a limit on the size of files")
def test_a_full_disk_is_a_clear_error_and_loses_nothing(make_workspace):
    import resource

    def no_room_for_large_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    workspace = make_workspace(ads=60, days=8, steady=True, now=None, tables=TABLES[1:])
    workspace.sync()
    before = workspace.table(TABLES[1])
    with workspace.start("sync", preexec_fn=no_room_for_large_files) as process:
        output, _ = process.communicate(timeout=120)
    assert process.returncode == 1, output
    assert "its disk has room" in output
    assert "Waiting" not in output
    assert "Traceback" not in output
    assert workspace.table(TABLES[1]).equals(before)
