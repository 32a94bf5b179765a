"""What the mirror in PostgreSQL costs, beside a bare COPY."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl
import psutil
import psycopg

from benchmarks.environments import CURRENT, Release
from benchmarks.meta import stand_in
from benchmarks.product import Workspace
from benchmarks.results import BenchmarkFailed, Cost, Row
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.lake.commits import Passes, TableBatch, commit
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.files import block_of
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster_tests.cluster.postgres import postgres_server
from meta_ads_dagster_tests.cluster.processes import free_port, program

_ADS = 45
_TABLE = "ad_performance_daily"
_SUMS = "SELECT count(*), sum(spend), sum(impressions) FROM meta_ads.ad_performance_daily"
_BARE_COPY = (
    "--set=ON_ERROR_STOP=1",
    "--command=CREATE TABLE bare (LIKE meta_ads.ad_performance_daily)",
    "--command=\\copy bare FROM rows.csv (FORMAT csv, HEADER)",
)


def mirror(_: Sequence[Release]) -> Iterator[Row]:
    """`meta-ads mirror` of `ad_performance_daily`, with 200 accounts and 2 months, and with 37.

    Each account has 45 ads. The last three days come from a sync, and each earlier day repeats one
    of them. The bare COPY is psql's, of the same rows from a finished CSV file, into a table of the
    same types with no key. The server is the cluster tests': on loopback, with fsync off and
    otherwise the default settings. The refresh is a commit that restates every account's last week.
    """
    for days in (60, 1120):
        with stand_in(accounts=200, ads=_ADS, days=3) as meta:
            tables = ["ad_accounts", "campaigns", "ad_sets", "ads", "basic_ad_report", _TABLE]
            workspace, port = Workspace(CURRENT, meta, tables=tables), free_port()
            workspace.run("first load", "sync")
            _add_history(workspace, days)
            # Under root, the server runs as another user, who has to reach its folder in this one.
            workspace.folder.parent.chmod(0o711)
            with postgres_server(port, workspace.folder / "postgres.log"):
                yield from _measure(workspace, f"postgresql://dagster@127.0.0.1:{port}/dagster")


def _measure(workspace: Workspace, url: str) -> Iterator[Row]:
    def measure(work: str, *command: str | Path) -> Cost:
        """The command's cost, with the CPU of the server's processes that worked for it."""
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CHECKPOINT")
            server = psutil.Process(psutil.Process(connection.info.backend_pid).ppid())
            before = sum(server.cpu_times())
            cost = workspace.measure(work, command)
            time.sleep(1)  # A process counts once it has ended.
            return replace(cost, cpu=cost.cpu + sum(server.cpu_times()) - before)

    def run_mirror(work: str) -> Cost:
        cost = measure(work, CURRENT.python, "-m", "meta_ads_dagster", "mirror")
        with psycopg.connect(url) as connection:
            found = connection.execute(_SUMS).fetchone()
        if found != sums():
            raise BenchmarkFailed(f"The mirror has {found} where the lake has {sums()}.")
        return cost

    def sums() -> tuple[Any, ...]:
        rows = pl.scan_delta(workspace.lake / _TABLE)
        return rows.select(pl.len(), pl.col("spend", "impressions").sum()).collect().row(0)

    workspace.variables["META_ADS_MIRROR_URL"] = url
    size, costs = f"{sums()[0]:,} rows", {"a first copy": run_mirror("a first copy")}
    pl.scan_delta(workspace.lake / _TABLE).sink_csv(workspace.folder / "rows.csv")
    costs["a bare COPY"] = measure("a bare COPY", program("psql"), "-X", url, *_BARE_COPY)
    costs["no change"] = run_mirror("no change")
    _restate_a_week(workspace)
    costs["a restated week"] = run_mirror("a restated week")
    for work, cost in costs.items():
        yield Row(f"Wall seconds of {work}, {size}", {CURRENT: cost.wall})
        yield Row(f"CPU seconds of {work}, {size}", {CURRENT: cost.cpu})
    first, bare = costs["a first copy"], costs["a bare COPY"]
    # The command's start-up weighs on a small table, so the target is for the large one.
    target = 2 if sums()[0] >= 10_000_000 else None
    for kind, ratio in (("wall", first.wall / bare.wall), ("CPU", first.cpu / bare.cpu)):
        yield Row(f"First copy over bare COPY, {kind}, {size}", {CURRENT: ratio}, at_most=target)


def _add_history(workspace: Workspace, days: int) -> None:
    first = workspace.meta.world.first_day
    one_day = pl.read_delta(workspace.lake / _TABLE).filter(date_start=first).drop("date_start")
    earlier = Days.between(first - timedelta(days - 3), first - timedelta(1))
    rows = pl.LazyFrame({"date_start": list(earlier)}).join(one_day.lazy(), how="cross")
    month = pl.col("date_start").dt.strftime("%Y-%m")
    _commit(workspace, rows.with_columns(report_month=month), earlier)


def _restate_a_week(workspace: Workspace) -> None:
    first = workspace.meta.world.first_day
    week = Days.between(first - timedelta(4), first + timedelta(2))
    rows = pl.scan_delta(workspace.lake / _TABLE).filter(pl.col("date_start") >= week.first)
    _commit(workspace, rows.with_columns(pl.col("impressions") + 1), week)


def _commit(workspace: Workspace, rows: pl.LazyFrame, days: Days) -> None:
    """Replaces these days of every account, as a sync does."""
    ids, lake = workspace.meta.world.account_ids, Lake(str(workspace.lake))
    table = load_settings(workspace.folder / "meta_ads.yaml").table(_TABLE).table
    months = {days & block_of(day) for day in days}
    passes = Passes([Scope(dict.fromkeys(ids, month)) for month in months], lambda _: rows)
    commit(lake, TableBatch(_TABLE, table, passes, Scope.union(passes.parts), lake.open(_TABLE)))
