"""What a refresh costs when only today has changed."""

import tempfile
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import mean

import dagster as dg
import polars as pl
from dateutil.relativedelta import relativedelta
from deltalake import DeltaTable

from benchmarks.environments import Release
from benchmarks.meta import change_today, stand_in
from benchmarks.product import Workspace, open_instance
from benchmarks.results import Row, share_of_last_release
from meta_ads_dagster_tests.cluster.s3 import BUCKET, s3_server

_REPORT = "basic_ad_report"


def storage(releases: Sequence[Release]) -> Iterator[Row]:
    """All default tables of one account with 20 ads and 31 days, on an S3-compatible server.

    The figure is the mean of four refreshes, since every fourth commit writes a checkpoint. It may
    rise by as much as the number of tables has, from 39 to 42.
    """
    requests = {release: _refreshes_on_s3(release, latency=0)[0] for release in releases}
    target = share_of_last_release(requests, 42 / 39)
    yield Row("Storage requests of a refresh on S3, one account", requests, target)


def latency(releases: Sequence[Release]) -> Iterator[Row]:
    """As `storage`, but the server takes 30 ms for each request."""
    seconds = {release: _refreshes_on_s3(release, latency=0.03)[1] for release in releases}
    yield Row("Wall seconds of that refresh, at 30 ms a request", seconds)


def _refreshes_on_s3(release: Release, latency: float) -> tuple[float, float]:
    """The mean requests and wall seconds of four refreshes."""
    with s3_server(Path(tempfile.mkdtemp()), latency) as s3, stand_in(ads=20, days=31) as meta:
        workspace, counts, seconds = Workspace(release, meta, lake=f"s3://{BUCKET}"), [], []
        workspace.variables |= s3.variables
        workspace.run("first load", "sync")
        s3.take_requests()
        for _ in range(4):
            change_today(meta)
            seconds.append(workspace.run("refresh", "sync").wall)
            counts.append(len(s3.take_requests()))
        workspace.check()
    return mean(counts), mean(seconds)


def rewritten(releases: Sequence[Release]) -> Iterator[Row]:
    """The rows in the files that a refresh adds to one report, over the rows of a day.

    The figure is the worst of a month's 1st, 24th and 31st. The first load was the day before.
    """
    next_march = datetime.now(UTC) + relativedelta(years=1, month=3, hour=20)
    worst = {
        release: max(_days_rewritten(release, next_march.replace(day=day)) for day in (1, 24, 31))
        for release in releases
    }
    yield Row("Days' worth of rows that a refresh rewrites", worst, at_most=10)


def refresh(releases: Sequence[Release]) -> Iterator[Row]:
    """All default tables of one account with 4 ads and 10 days, on a SQLite instance."""
    marks, cpu = {}, {}
    for release in releases:
        marks[release], cpu[release] = _refresh(release)
    yield Row("Materializations of a refresh", marks, at_most=60)
    yield Row("CPU seconds of a refresh, one account", cpu)


def accounts(releases: Sequence[Release]) -> Iterator[Row]:
    """All default tables of 100 accounts with 8 ads and 19 days, on a SQLite instance."""
    first, again = {}, {}
    with stand_in(accounts=100, ads=8, days=19) as meta:
        for release in releases:
            workspace = Workspace(release, meta)
            workspace.keep_runs()
            first[release] = workspace.run("first load", "sync")
            change_today(meta)
            again[release] = workspace.sync("refresh")
    cpu = {release: cost.cpu for release, cost in again.items()}
    yield Row("CPU seconds of a refresh, 100 accounts", cpu, share_of_last_release(cpu, 1 / 2))
    for work, costs in (("their first load", first), ("that refresh", again)):
        peaks = {release: cost.peak_mib for release, cost in costs.items()}
        yield Row(f"Peak MiB of {work}", peaks, at_most=500)


def _days_rewritten(release: Release, moment: datetime) -> float:
    ads, now = 4, moment - timedelta(days=1)
    with stand_in(ads=ads, days=45, now=lambda: now.timestamp()) as meta:
        workspace = Workspace(release, meta, tables=[_REPORT])
        workspace.run_program("first load", "sync_on_day.py", now.timestamp())
        now = moment
        workspace.run_program(f"first refresh of {now:%B %d}", "sync_on_day.py", now.timestamp())
        before = _files(workspace)
        change_today(meta)
        now += timedelta(hours=1)
        workspace.run_program("next refresh", "sync_on_day.py", now.timestamp())
        workspace.check()
    return _files(workspace).join(before, on="path", how="anti")["num_records"].sum() / ads


def _files(workspace: Workspace) -> pl.DataFrame:
    return pl.DataFrame(DeltaTable(workspace.lake / _REPORT).get_add_actions(flatten=True))


def _refresh(release: Release) -> tuple[int, float]:
    """The materializations and the CPU seconds of one refresh."""
    with stand_in(ads=4, days=10) as meta:
        workspace = Workspace(release, meta)
        home = workspace.keep_runs()
        workspace.run("first load", "sync")
        before = _materializations(home)
        change_today(meta)
        cost = workspace.sync("refresh")
    return _materializations(home) - before, cost.cpu


def _materializations(home: Path) -> int:
    kind = dg.DagsterEventType.ASSET_MATERIALIZATION
    with open_instance(home) as instance:
        return sum(len(instance.all_logs(run.run_id, kind)) for run in instance.get_runs())
