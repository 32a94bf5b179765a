"""Whole syncs that write to one lake at the same time."""

import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context

import polars as pl
import pytest
from click.testing import CliRunner

from meta_ads_dagster.cli import main
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import Failure, Mismatch
from meta_ads_dagster.ledger.store import load_ledger

REPORT, OBJECTS, TOTALS = "basic_campaign_report", "campaigns", "account_totals"
TABLES = {REPORT: None, OBJECTS: {"scd_type": "SCD_TYPE_2"}}


def assert_sound_versions(rows, key):
    """Each key has one open version, and each earlier one ends where the next begins."""
    for _, versions in rows.sort("__START_AT").group_by(key):
        spans = versions["__START_AT", "__END_AT"].rows()
        assert spans[-1][1] is None, spans
        assert all(began < ended == after[0] for (began, ended), after in pairwise(spans)), spans


def keep(barrier):
    global start
    start = barrier


def sync_with_the_others(arguments):
    start.wait(timeout=120)
    result = CliRunner().invoke(main, ["sync", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return os.getpid()


@pytest.mark.slow
def test_four_processes_fill_an_empty_lake_ten_times_over(make_workspace):
    workspace = make_workspace(accounts=3, ads=3, days=5, steady=True, now=None, tables=TABLES)
    a, b, c = workspace.world.account_ids
    # The days end before any account's today, so that midnight cannot change the true answer.
    first, middle, last = workspace.day(4), workspace.day(3), workspace.day(2)
    shares = [([a, b], first, last), ([b, c], first, middle), ([c, a], middle, last)]
    shares.append(([a, b, c], middle, middle))
    commands = [["--accounts", ",".join(ids), "--from", i, "--to", j] for ids, i, j in shares]
    days = Days.between(first, last)

    def true_figures(level, *names):
        return sorted(
            (row["account_id"], row["date_start"], *(row[name] for name in names))
            for account in (a, b, c)
            for row in workspace.world.true_insights(
                account, level=level, since=first, until=last, fields=["account_id", *names]
            )
        )

    def figures(path, *names):
        rows = workspace.table(path).filter(pl.col("date_start").is_between(first, last))
        return sorted(rows.select("account_id", "date_start", *names).cast(pl.String).rows())

    spawn, processes = get_context("spawn"), set()
    with ProcessPoolExecutor(4, spawn, keep, (spawn.Barrier(4),)) as pool:
        for _ in range(10):
            processes.update(pool.map(sync_with_the_others, commands))

            workspace.assert_true(OBJECTS)
            names = "campaign_id", "impressions"
            assert figures(REPORT, *names) == true_figures("campaign", *names) != []
            assert figures(TOTALS, "impressions") == true_figures("account", "impressions")
            assert_sound_versions(workspace.table(OBJECTS), ["account_id", "id"])
            assert_sound_versions(workspace.table(TOTALS), ["account_id", "date_start"])

            ledger = load_ledger(Lake(str(workspace.lake)))
            assert not {Failure, Mismatch} & set(map(type, ledger))
            for path in (REPORT, TOTALS):
                stored = workspace.table(path).group_by("account_id").agg("date_start")
                for account, held in stored.rows():
                    assert ledger.history(path, account).covered == Days.of(held)
                    assert not days - Days.of(held)
            assert all(ledger.history(OBJECTS, account).reads for account in (a, b, c))
            shutil.rmtree(workspace.lake)
    assert len(processes) == 4
