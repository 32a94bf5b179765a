"""The asset checks judge what is stored, and say what they cover."""

import time
from datetime import timedelta

import dagster as dg
import deltalake
import polars as pl
import pytest

from meta_ads_dagster import DeltaIOManager
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster_tests.orchestration.by_hand import (
    checks,
    colours,
    failed_checks,
    key,
    leave_out,
    marked,
    materialize,
    shown,
    shown_checks,
)
from meta_ads_dagster_tests.workspace import NOW

REPORT, MART = "basic_ad_report", "ad_performance_daily"


def checks_alone():
    return materialize(None, None, selection=dg.AssetSelection.all_asset_checks())


def test_nothing_passes_on_an_empty_lake(make_workspace):
    make_workspace(days=2, tables=[REPORT, MART])
    result = checks_alone()
    assert len(failed_checks(result)) == len(checks(result)) == 7


@pytest.mark.slow
def test_complete_covers_all_accounts_and_days_whatever_the_run(make_workspace):
    workspace = make_workspace(accounts=2, days=4, tables=[REPORT, MART])
    first, second = workspace.world.account_ids
    result = materialize(workspace.day(1), workspace.day(1), accounts=[first])
    for name in (REPORT, MART):
        complete, totals = (checks(result)[name, c] for c in ("complete", "matches_totals"))
        assert (complete.passed, complete.severity) == (False, dg.AssetCheckSeverity.WARN)
        assert f"{first}: {workspace.day(3)} to {workspace.day(2)}" in complete.description
        assert f"{second}: {workspace.day(3)} to {workspace.day(1)}" in complete.description
        assert totals.passed
        assert (totals.metadata["accounts"].value, totals.metadata["days"].value) == (
            first,
            str(workspace.day(1)),
        )

    workspace.sync()
    workspace.meta.calls.clear()
    assert not failed_checks(checks_alone())
    assert not workspace.meta.calls


@pytest.mark.slow
def test_rows_that_fall_behind_the_stored_totals_fail_matches_totals(make_workspace):
    workspace = make_workspace(days=3, steady=True, tables=[REPORT, MART])
    workspace.sync()
    day = workspace.day(1)
    stale = workspace.table(REPORT).filter(date_start=day)["spend"].sum()
    workspace.world.restate_spend(workspace.account, workspace.ad, day, "5000")
    workspace.sync("--tables", "account_totals")
    failed = failed_checks(checks_alone())
    assert set(failed) == {(REPORT, "matches_totals"), (MART, "matches_totals")}
    [record] = (r.data for r in failed[REPORT, "matches_totals"].metadata["mismatches"].records)
    true = workspace.world.true_frame(workspace.account, since=day, until=day)["spend"].sum()
    assert (record["days"], record["spend"], record["Meta's total"]) == (
        str(day),
        f"{stale:.2f}",
        f"{true:.2f}",
    )


@pytest.mark.parametrize("hour", [3, 17], ids=["behind UTC", "ahead of UTC"])
def test_a_run_of_an_accounts_own_today_compares_its_last_finished_day(make_workspace, hour):
    now = NOW.replace(hour=hour)
    workspace = make_workspace(accounts=2, ads=1, days=4, now=now, tables=[REPORT])
    todays = {id_: workspace.world.today(id_) for id_ in workspace.world.account_ids}
    [(account, today)] = ((id_, day) for id_, day in todays.items() if day != now.date())
    workspace.configure(accounts=[account])
    workspace.sync()
    result = materialize(now.date(), now.date(), days=str(today))
    check = checks(result)[REPORT, "matches_totals"]
    assert check.passed
    assert check.metadata["days"].value == str(today - timedelta(1))


def test_a_mismatch_fails_its_check_but_not_the_run(make_workspace):
    workspace = make_workspace(days=2, steady=True, tables=[REPORT, "action_product_id_report"])
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(1), "42")
    workspace.world.forget(workspace.account, workspace.ad)
    result = materialize(workspace.day(1), workspace.day(0))
    assert result.success
    ((name, check),) = failed_checks(result).items()
    assert name == (REPORT, "matches_totals")
    assert "42.00 USD" in check.description


def test_a_held_back_day_is_marked_as_such_and_shows_in_the_checks(make_workspace):
    """A backfill fails unless its runs mark each of its days."""
    workspace = make_workspace(days=3, steady=True, tables=[REPORT, MART])
    workspace.sync()
    leave_out(workspace, workspace.day(1))
    result = materialize(workspace.day(2), workspace.day(1), tags={"dagster/backfill": "abcdefgh"})
    assert result.success
    for name in (REPORT, MART):
        good, held = (marked(result, name)[workspace.day(back)] for back in (2, 1))
        assert (good["meta_ads/state"], held["meta_ads/state"]) == ("loaded", "held back")
        assert ("meta_ads/note" in good, "meta-ads accept" in held["meta_ads/note"]) == (
            False,
            True,
        )
        complete = failed_checks(result)[name, "complete"]
        assert complete.metadata["held_back_days"].value == str(workspace.day(1))
        assert checks(result)[name, "matches_totals"].passed


@pytest.mark.parametrize(
    ("trouble", "complete"), [("held back", "WARN"), ("denied", "ERROR"), ("not written", "ERROR")]
)
def test_the_checks_stay_in_sight_when_one_old_day_goes_wrong(
    make_workspace, instance, monkeypatch, trouble, complete
):
    # Dagster's database stamps a run by the real clock, in whole seconds.
    workspace = make_workspace(days=5, steady=True, now=None, tables=[REPORT])
    day = workspace.day(3)
    materialize(workspace.day(4), workspace.day(1), instance=instance)
    time.sleep(1)

    def disk_full(self, batch):
        raise LakeError("The disk is full.")

    with monkeypatch.context() as patch:
        if trouble == "held back":
            leave_out(workspace, day)
        elif trouble == "denied":
            workspace.world.deny(workspace.account)
        else:
            patch.setattr(DeltaIOManager, "write", disk_full)
        first = materialize(day, day, instance=instance)
    all_passed = {"complete": "passed", "unique_keys": "passed", "matches_totals": "passed"}
    assert shown_checks(instance, REPORT) == all_passed | {"complete": complete}

    # "From asset failure" selects the assets without their checks, since those were evaluated.
    workspace.meta.clear_faults()
    workspace.world.allow(workspace.account)
    alone, parent = (
        dg.AssetSelection.all().without_checks(),
        {"dagster/parent_run_id": first.run_id},
    )
    assert materialize(day, day, selection=alone, instance=instance, tags=parent).success
    assert shown_checks(instance, REPORT) == all_passed
    assert shown(instance, REPORT)[day]["meta_ads/state"] == "loaded"
    assert colours(instance, REPORT).startswith("GGGG")


def test_a_report_that_is_materialized_alone_brings_its_totals_along(make_workspace, instance):
    workspace = make_workspace(days=4, steady=True, tables=[REPORT])
    day = workspace.day(2)
    materialize(workspace.day(3), workspace.day(0), instance=instance)
    workspace.world.restate_spend(workspace.account, workspace.ad, day, "999.99")
    result = materialize(day, day, selection=[key(REPORT)], instance=instance)
    assert not failed_checks(result)
    true = workspace.world.true_frame(workspace.account, since=day, until=day)["spend"].sum()
    for name in (REPORT, "account_totals"):
        assert shown(instance, name)[day]["meta_ads/spend_USD"] == float(true)
        assert set(shown_checks(instance, name).values()) == {"passed"}


def test_a_run_of_another_day_does_not_hide_that_the_tables_are_apart(make_workspace, instance):
    workspace = make_workspace(days=6, steady=True, tables=[REPORT])
    day, other = workspace.day(4), workspace.day(5)
    materialize(other, workspace.day(0), instance=instance)
    workspace.world.restate_spend(workspace.account, workspace.ad, day, "999.99")
    materialize(day, day, selection=[key("account_totals")], instance=instance)
    assert shown(instance, REPORT)[day]["meta_ads/state"] == "mismatched"
    assert shown_checks(instance, REPORT)["matches_totals"] == "WARN"

    result = materialize(other, other, selection=[key(REPORT)], instance=instance)
    assert f"Meta has restated {day}" in failed_checks(result)[REPORT, "matches_totals"].description
    assert not failed_checks(materialize(day, day, selection=[key(REPORT)], instance=instance))
    assert shown(instance, REPORT)[day]["meta_ads/state"] == "loaded"


def test_a_repeated_key_fails_its_check_and_the_run(make_workspace):
    workspace = make_workspace(days=3, tables=[REPORT])
    workspace.sync()
    twin = workspace.table(REPORT).filter(pl.col("date_start") == workspace.day(2)).head(1)
    deltalake.write_deltalake(workspace.lake / REPORT, twin, mode="append")
    result = checks_alone()
    assert twin["insight_id"].item() in failed_checks(result)[REPORT, "unique_keys"].description
    assert not result.success
