"""Reports whose rows span several days."""

import random
from datetime import date, timedelta
from itertools import pairwise

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meta_ads_dagster.catalog.report_options import custom_report
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.planning.buckets import Buckets

INCREMENTS = (1, 7, 30, "monthly", "all_days")
REPORTS = {
    f"every_{increment}": {
        "level": "campaign",
        "time_increment": increment,
        "fields": ["reach", "actions"],
    }
    for increment in INCREMENTS
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_syncs_at_random_moments_end_as_one_fresh_load(make_workspace, seed):
    dice = random.Random(seed)
    workspace = make_workspace(
        ads=2,
        days=dice.randint(3, 12),
        seed=seed,
        tables=["account_totals"],
        custom_reports=REPORTS,
        custom_insights_lookback_window=dice.randint(0, 2),
    )
    for _ in range(5):
        workspace.sync()
        workspace.assert_true()
        workspace.wait(hours=dice.choice([3, 24, 24 * 5, 24 * 12]) + dice.random() * 24)
        late = max(workspace.day(dice.randint(0, 27)), workspace.world.first_day)
        workspace.world.add_purchase(workspace.account, workspace.ad, late, "20")
    workspace.sync()
    workspace.configure(lake="fresh")
    workspace.sync()
    for name in REPORTS:
        kept, fresh = (
            pl.read_delta(f"{lake}/{name}").drop("_read_at").sort("insight_id")
            for lake in ("lake", "fresh")
        )
        assert kept.equals(fresh), name


def test_any_day_reads_its_whole_week_from_monday_to_sunday(make_workspace):
    workspace = make_workspace(
        days=17, tables=["account_totals"], custom_reports={"weekly": REPORTS["every_7"]}
    )
    workspace.sync("--from", "2027-03-10", "--to", "2027-03-10")
    assert set(workspace.table("weekly")["date_start", "date_stop"].rows()) == {
        (date(2027, 3, 8), date(2027, 3, 14))
    }


@pytest.mark.slow
def test_a_moved_start_date_leaves_no_overlap_and_clips_no_stored_bucket(make_workspace):
    reports = {name: REPORTS[name] for name in ("every_7", "every_monthly", "every_all_days")}
    workspace = make_workspace(days=10, tables=["account_totals"], custom_reports=reports)
    for back in (6, 9):
        workspace.configure(start_date=workspace.day(back))
        workspace.sync()
        workspace.assert_true()
    workspace.configure(start_date=workspace.day(5))
    workspace.sync("--full-refresh")
    workspace.assert_true("every_all_days")
    workspace.configure(start_date=workspace.day(9))
    workspace.assert_true("every_7", "every_monthly")


def test_all_days_is_replaced_account_by_account(make_workspace):
    reports = {"lifetime": REPORTS["every_all_days"]}
    workspace = make_workspace(
        accounts=2, days=3, tables=["account_totals"], custom_reports=reports
    )
    workspace.sync()
    other = pl.col("account_id") != workspace.account
    before = workspace.table("lifetime").filter(other)
    workspace.wait(days=1)
    workspace.sync("--accounts", workspace.account)
    rows = workspace.table("lifetime")
    assert rows.filter(other).equals(before)
    assert rows.filter(~other)["date_stop"].unique().to_list() == [workspace.day(0)]
    assert rows["campaign_id"].is_unique().all()


_DAYS = st.dates(date(2024, 1, 1), date(2029, 1, 1))


@given(st.one_of(st.integers(1, 90), st.just("monthly")), _DAYS, _DAYS, _DAYS)
def test_buckets_tile_the_days_and_do_not_depend_on_when_they_are_asked_for(increment, a, b, c):
    start, today, later = sorted([a, b, c])
    report = custom_report("report", time_increment=increment)
    now, then = Buckets(report, start, today), Buckets(report, start, later)
    periods = now.periods(now.days)
    assert Days.union(Days.between(*period) for period in periods) == now.days
    assert all(one.until + timedelta(1) == next_.since for one, next_ in pairwise(periods))
    finished = {period for period in periods[:-1] if period.since >= then.oldest}
    assert finished <= set(then.periods(then.days))
