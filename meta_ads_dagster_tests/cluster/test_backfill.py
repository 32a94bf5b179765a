"""The production setup fills a bucket by itself, and loses a worker on the way."""

import os
import signal
import time

import dagster as dg
import deltalake
import polars as pl

from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster_tests.cluster.deployment import cluster
from meta_ads_dagster_tests.cluster.processes import kill, wait_for
from meta_ads_dagster_tests.cluster.s3 import BUCKET, CREDENTIALS

REPORTS = ["basic_ad_report", "basic_campaign_report"]
MAX_RUNTIME = "dagster/max_runtime"
Status = dg.DagsterRunStatus


def worker_of(run, workers):
    task = run.tags["dagster-celery/task_id"]
    return next(process for log, process in workers.items() if task in log.read_text())


def kill_a_worker_midway(instance, workers):
    """Kills one whose run has committed one of its reports' tables, and returns that run."""
    for run in instance.get_runs(dg.RunsFilter(statuses=[Status.STARTED])):
        written = instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
        if any(event.asset_materialization.asset_key.path[-1] in REPORTS for event in written):
            # Held still first, or the run might end before the signal arrives.
            worker = worker_of(run, workers)
            os.killpg(worker.pid, signal.SIGSTOP)
            time.sleep(1)
            if not instance.get_run_by_id(run.run_id).is_finished:
                kill(worker)
                return run
            os.killpg(worker.pid, signal.SIGCONT)
    return None


def test_two_workers_backfill_20_accounts_for_120_days(make_workspace, s3, monkeypatch):
    workspace = make_workspace(
        accounts=20,
        ads=3,
        days=120,
        now=None,
        tables=["campaigns", *REPORTS],
        automation={"accounts_per_run": 7},
    )
    world, lake = workspace.world, Lake(f"s3://{BUCKET}/backfill")
    os.environ.update(s3.variables, META_ADS_LAKE=lake.root)
    todays = {account: world.today(account) for account in world.account_ids}

    def all_is_loaded():
        runs = instance.get_runs()
        failed = {run.run_id for run in runs if run.status is Status.FAILURE}
        assert failed <= {victim.run_id}, f"Another run failed. The logs are in {workspace.folder}."
        if not all(run.is_finished for run in runs):
            return False
        ledger = load_ledger(lake)
        return not any(
            Days.between(world.first_day, today) - ledger.history(path, account).covered
            for path in (*REPORTS, "account_totals")
            for account, today in todays.items()
        )

    with cluster(workspace.folder) as (instance, workers):
        victim = wait_for(lambda: kill_a_worker_midway(instance, workers), "a run to kill", 400)
        # The instance's own limit would take two hours. The retry inherits this tag, but gets
        # that limit back long before a worker has started it.
        instance.add_run_tags(victim.run_id, {MAX_RUNTIME: "1"})
        its_retries = dg.RunsFilter(tags={"dagster/parent_run_id": victim.run_id})
        (retry,) = wait_for(lambda: instance.get_runs(its_retries), "the retry")
        limit = instance.run_monitoring_max_runtime_seconds
        instance.add_run_tags(retry.run_id, {MAX_RUNTIME: str(limit)})
        wait_for(all_is_loaded, "the backfill to end", 600)

        runs = instance.get_runs()
        succeeded = [run for run in runs if run.is_success]
        assert {worker_of(run, workers) for run in succeeded} == set(workers.values())
        assert retry.run_id in {run.run_id for run in succeeded}
        assert retry.run_config == victim.run_config
        assert len({run.tags["meta_ads/group"] for run in runs}) == 3
        stored = repr([(run, instance.all_logs(run.run_id)) for run in runs])
        assert not any(secret in stored for secret in (workspace.meta.token, *CREDENTIALS.values()))

    # Midnight may have passed for an account since the backfill was planned.
    def until_then(path):
        rows = pl.read_delta(deltalake.DeltaTable(lake.uri(path)))
        last_day = pl.col("account_id").replace_strict(todays)
        return rows.filter(pl.col("date_start") <= last_day) if path in REPORTS else rows

    monkeypatch.setattr(world, "today", todays.get)
    monkeypatch.setattr(workspace, "table", until_then)
    workspace.assert_true()
    assert workspace.table(REPORTS[0]).select("account_id", "date_start").n_unique() >= 20 * 119
