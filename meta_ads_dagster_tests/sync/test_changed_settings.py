"""No change of settings loses a stored row or value."""

import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from meta_ads_dagster_tests.bad_answers import ALWAYS, EMPTY, each_row, is_insights, is_report

REPORT, TOTALS, DAILY = "basic_ad_report", "account_totals", "ad_performance_daily"


def purchases(workspace):
    return sum(
        count
        for account in workspace.world.account_ids
        for count, _ in workspace.world.true_purchases(account).values()
    )


@pytest.mark.slow
def test_a_change_of_form_converts_the_rows_of_former_accounts_too(make_workspace):
    workspace = make_workspace(accounts=2, ads=2, days=3, steady=True, tables=[REPORT, DAILY])
    workspace.sync()
    structs = workspace.table(REPORT).drop("_read_at").sort("insight_id")
    workspace.configure(accounts=[workspace.account], action_columns="json")
    assert "converted" in workspace.sync("--full-refresh", "--dry-run")

    workspace.sync("--full-refresh")
    assert workspace.table(REPORT).schema["actions"] == pl.List(pl.String)
    assert workspace.table(DAILY)["purchases"].sum() == purchases(workspace) > 0
    workspace.configure(action_columns="struct")
    workspace.sync("--full-refresh")
    assert workspace.table(REPORT).drop("_read_at").sort("insight_id").equals(structs)

    # A map has no attribution windows, so the table as it was is kept too.
    workspace.configure(action_columns="map")
    workspace.sync("--full-refresh")
    workspace.assert_true(accounts=workspace.world.account_ids)
    assert (
        workspace.table(f"{REPORT}__archive_1").drop("_read_at").sort("insight_id").equals(structs)
    )


def test_turning_on_scd_2_keeps_the_objects_that_meta_no_longer_lists(make_workspace):
    workspace = make_workspace(days=1, tables=["ads"])
    workspace.sync()
    ads, gone = workspace.world.ad_ids(workspace.account), workspace.ad
    workspace.world.forget(workspace.account, gone)
    workspace.configure(tables={"ads": {"scd_type": "SCD_TYPE_2"}})
    workspace.sync("--full-refresh")
    current = workspace.table("ads").filter(pl.col("__END_AT").is_null())
    assert dict(current["id", "_is_listed"].rows()) == {ad: ad != gone for ad in ads}


def test_a_replaced_definition_stays_whole_under_a_name_that_purge_covers(make_workspace):
    workspace = make_workspace(accounts=2, ads=2, days=2, steady=True, tables={"ad_insights": None})
    kept, former = workspace.world.account_ids
    workspace.sync()
    before, archive = workspace.table("ad_insights").sort("insight_id"), "ad_insights__archive_1"
    workspace.configure(accounts=[kept], tables={"ad_insights": {"level": "campaign"}})

    assert archive in workspace.sync("--full-refresh", "--dry-run")
    assert archive in workspace.sync("--full-refresh")
    assert archive in workspace.run("status")
    assert workspace.table(archive).sort("insight_id").equals(before)
    workspace.assert_true(accounts=[kept])

    workspace.run("purge", "--accounts", former, "--yes")
    assert set(workspace.table(archive)["account_id"]) == {kept}
    files = (workspace.lake / archive).rglob("*.parquet")
    data = [pl.read_parquet(file) for file in files if "_delta_log" not in str(file)]
    assert all(former not in rows["account_id"] for rows in data)


@pytest.mark.slow
def test_another_attribution_window_restates_nothing_whichever_config_syncs(make_workspace):
    workspace = make_workspace(ads=1, days=20, steady=True, tables=[REPORT])
    workspace.sync()
    wider = {"wide": {"level": "campaign", "action_attribution_windows": ["28d_click"]}}
    for reports in (wider, None, wider, None):
        workspace.configure(custom_reports=reports)
        assert "restated" not in workspace.sync("--audit")
        of_ads = [call for call in workspace.report_calls() if call.params["level"] == "ad"]
        assert [call.json("time_range")["since"] for call in of_ads] == [str(workspace.day(7))]
    totals = workspace.table(TOTALS)
    assert totals.height == 20
    assert totals["actions"].explode(empty_as_null=True).struct.field("28d_click").count()


@pytest.mark.slow
def test_days_read_before_a_field_was_added_are_null_until_they_are_read(make_workspace):
    without = {"exclude_columns": ["actions", "action_values"]}
    workspace = make_workspace(ads=2, days=12, steady=True, tables={REPORT: without, DAILY: None})
    workspace.sync()
    workspace.configure(tables=[REPORT, DAILY])
    workspace.sync("--from", workspace.day(2))
    rows = workspace.table(DAILY)
    assert rows["purchases"].is_null().equals(rows["date_start"] < workspace.day(2))
    workspace.sync()
    assert workspace.table(DAILY)["purchases"].sum() == purchases(workspace)


def test_a_column_of_objects_that_is_taken_out_keeps_its_values(make_workspace):
    workspace = make_workspace(days=1, tables=["campaigns"])
    workspace.sync()
    before = workspace.table("campaigns").sort("id")["objective"]
    workspace.configure(tables={"campaigns": {"exclude_columns": ["objective"]}})
    workspace.meta.fail_next(EMPTY, ALWAYS, is_report)
    workspace.sync()
    assert workspace.table("campaigns").sort("id")["objective"].equals(before)
    assert not before.has_nulls()


WIDER = {REPORT: {"action_attribution_windows": ["28d_click"]}, DAILY: None}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["struct", "json"])
def test_a_removed_window_keeps_its_figures_in_every_list(make_workspace, form):
    workspace = make_workspace(ads=1, days=5, steady=True, tables=WIDER, action_columns=form)
    workspace.sync()
    before = workspace.table(REPORT).drop("_read_at").sort("insight_id")
    workspace.configure(tables=[REPORT])
    workspace.sync()
    after = workspace.table(REPORT).drop("_read_at").sort("insight_id")
    assert str(after.rows()).count("28d_click") == str(before.rows()).count("28d_click") > 0
    if form == "struct":
        assert_frame_equal(after, before)


@pytest.mark.slow
def test_a_new_window_reaches_the_analyst_table_on_days_without_actions(make_workspace):
    workspace = make_workspace(ads=1, days=70, steady=True, tables=[REPORT, DAILY])
    first_with_actions = str(workspace.day(20))

    def drop_lists(row):
        if row["date_start"] < first_with_actions:
            for name in [name for name, value in row.items() if isinstance(value, list)]:
                del row[name]

    workspace.meta.fail_next(each_row(drop_lists), ALWAYS, is_insights)
    workspace.sync()
    workspace.configure(tables=WIDER)
    workspace.sync()

    followed = workspace.table(DAILY)
    shutil.rmtree(workspace.lake / DAILY)
    workspace.sync()
    assert_frame_equal(followed, workspace.table(DAILY), check_row_order=False)
