"""Account totals, and the repairs that they lead to."""

from datetime import timedelta

import polars as pl
import pytest

from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.sync import step
from meta_ads_dagster_tests.workspace import days_between

REPORTS = ["basic_ad_report", "demographics_gender_report"]


@pytest.mark.slow
def test_a_late_purchase_is_repaired_by_a_plain_sync_in_every_report(make_workspace):
    workspace = make_workspace(ads=1, days=25, tables=REPORTS)
    workspace.sync()
    workspace.wait(hours=1)
    workspace.world.add_purchase(workspace.account, workspace.ad, workspace.day(20), "50")
    workspace.sync()
    workspace.assert_true()
    assert workspace.days_asked() == {workspace.day(20)} | days_between(
        workspace.day(7), workspace.day(0)
    )


@pytest.mark.slow
def test_an_audit_repairs_any_day_of_history(make_workspace):
    workspace = make_workspace(ads=1, days=205, tables=REPORTS[:1])
    workspace.sync()
    workspace.wait(hours=1)
    workspace.world.add_purchase(workspace.account, workspace.ad, workspace.day(200), "50")
    lookback = days_between(workspace.day(7), workspace.day(0))
    workspace.sync()
    assert workspace.days_asked() == lookback
    workspace.sync("--audit")
    assert workspace.days_asked() == {workspace.day(200)} | lookback
    workspace.assert_true()


@pytest.mark.slow
def test_an_audit_reads_each_day_once_more_when_it_has_settled(make_workspace):
    workspace = make_workspace(
        ads=1, days=32, tables=REPORTS[:1], custom_insights_lookback_window=0
    )
    workspace.sync()
    workspace.wait(days=2)
    workspace.sync("--audit")
    assert workspace.days_asked() == {workspace.day(back) for back in (29, 28, 2, 1, 0)}
    workspace.sync("--audit")
    assert workspace.days_asked() == {workspace.day(0)}


@pytest.mark.slow
def test_scattered_repairs_share_one_request(make_workspace):
    workspace = make_workspace(ads=1, days=28, tables=REPORTS[:1])
    workspace.sync()
    for back in (12, 17, 25):
        workspace.world.add_purchase(workspace.account, workspace.ad, workspace.day(back), "5")
    before = workspace.table("basic_ad_report").filter(date_start=workspace.day(20))
    workspace.sync()
    assert len(workspace.report_calls()) == 2
    assert workspace.table("basic_ad_report").filter(date_start=workspace.day(20)).equals(before)
    workspace.assert_true()


@pytest.mark.slow
def test_a_table_left_out_of_the_sync_that_saw_the_move_is_repaired_later(make_workspace):
    workspace = make_workspace(ads=1, days=15, tables=REPORTS)
    workspace.sync()
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(12), "1.23")
    workspace.sync("--tables", "basic_ad_report")
    workspace.sync()
    workspace.assert_true()


def test_every_version_of_a_day_is_kept(make_workspace):
    workspace = make_workspace(ads=1, days=4, tables=["account_totals"])
    restated = workspace.day(1)
    workspace.sync()
    first = workspace.table("account_totals")
    workspace.wait(hours=1)
    workspace.world.restate_spend(workspace.account, workspace.ad, restated, "7.50")
    workspace.sync()

    totals = workspace.table("account_totals")
    moment = first["_read_at"].max() + timedelta(minutes=30)
    then = totals.filter(
        pl.col("__START_AT") <= moment, (pl.col("__END_AT") > moment).fill_null(True)
    )
    assert dict(then["date_start", "spend"].rows()) == dict(first["date_start", "spend"].rows())
    now = dict(totals.filter(pl.col("__END_AT").is_null())["date_start", "spend"].rows())
    assert now == dict(
        workspace.world.true_frame(workspace.account, level="account")["date_start", "spend"].rows()
    )
    assert now[restated] == 7.5
    assert totals.height == first.height + 1


def test_totals_name_the_windows_in_use_or_meta_would_withhold_actions(make_workspace):
    workspace = make_workspace(
        days=2, tables=REPORTS[:1], meta={"withholds_actions_without_windows": True}
    )
    workspace.sync()
    assert workspace.table("account_totals")["actions"].list.len().min() > 0


@pytest.mark.slow
def test_forty_days_of_syncs_end_as_one_fresh_load(make_workspace):
    workspace = make_workspace(
        ads=5, days=3, tables=["basic_ad_report"], custom_insights_lookback_window=1
    )
    world, account = workspace.world, workspace.account
    for day in range(40):
        if day % 5 == 4:
            world.add_purchase(account, workspace.ad, workspace.day(min(day, 3 + day % 23)), "9.99")
        if day == 6:
            world.delete(account, world.ad_ids(account)[1])
        if day == 11:
            world.add_ad(account)
        if day == 25:
            world.add_account(ads=2)
            workspace.configure(accounts=world.account_ids)
        if not 14 <= day < 23:
            workspace.sync(*["--audit"] * (day % 14 == 13))
        workspace.wait(days=1)
    workspace.sync()
    workspace.assert_true()

    workspace.configure(lake="fresh")
    workspace.sync()
    kept, fresh = (
        pl.read_delta(f"{lake}/basic_ad_report").drop("_read_at").sort("insight_id")
        for lake in ("lake", "fresh")
    )
    assert kept.equals(fresh)


@pytest.mark.slow
def test_a_move_is_not_forgotten_if_the_run_dies_once_the_totals_are_stored(
    make_workspace, monkeypatch
):
    workspace = make_workspace(ads=1, days=12, tables=REPORTS[:1])
    workspace.sync()
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(10), "1.23")
    before, append = workspace.table("account_totals").height, step.append

    def append_until_totals_change(lake, entries, **options):
        if workspace.table("account_totals").height > before:
            raise LakeError("The lake went away.")
        return append(lake, entries, **options)

    with monkeypatch.context() as patch:
        patch.setattr(step, "append", append_until_totals_change)
        assert "went away" in workspace.sync("--tables", "account_totals", status=1)
    workspace.sync()
    workspace.assert_true()
