"""An answer that is wrong never replaces good rows, and is never silent."""

import json
from decimal import Decimal

import polars as pl
import pytest

from meta_ads_dagster_tests.bad_answers import (
    ALWAYS,
    EMPTY,
    EVERY_OTHER_ROW,
    each_row,
    is_insights,
    is_report,
    is_totals,
    scaled,
    without,
)

REPORT, TOTALS, DAILY = "basic_ad_report", "account_totals", "ad_performance_daily"


def figures(workspace, path):
    rows = workspace.table(path).drop("_read_at", "_is_retained", "_is_held_back", strict=False)
    return rows.sort(pl.col("^(date_start|insight_id|ad_id|id)$"))


def table_status(workspace, path):
    return json.loads(workspace.run("status", "--json"))["accounts"][0]["tables"][path]


def test_empty_totals_and_reports_delete_nothing_even_in_an_audit(make_workspace):
    workspace = make_workspace(ads=2, days=35, steady=True, tables=[REPORT, DAILY])
    workspace.sync()
    before = {path: figures(workspace, path) for path in (REPORT, TOTALS, DAILY)}
    workspace.meta.fail_next(EMPTY, ALWAYS, is_insights)

    assert "29 were held back" in workspace.sync()
    assert "35 were held back" in workspace.sync("--audit")

    assert all(figures(workspace, path).equals(rows) for path, rows in before.items())
    assert workspace.table(TOTALS)["_is_retained"].all()
    assert table_status(workspace, DAILY)["held_back"] == [
        [str(workspace.day(7)), str(workspace.day(0))]
    ]
    workspace.meta.clear_faults()
    assert workspace.sync().splitlines()[-1] == "All 35 days match Meta."
    assert not any(workspace.table(path)["_is_retained"].any() for path in (REPORT, TOTALS))
    workspace.run("status", "--strict")


@pytest.mark.slow
def test_one_empty_answer_for_the_totals_of_a_first_load_is_found_out(make_workspace):
    workspace = make_workspace(ads=1, days=120, steady=True, tables=[REPORT])
    older = lambda call: is_totals(call) and str(workspace.day(0)) not in str(call.params)  # noqa: E731
    workspace.meta.fail_next(EMPTY, when=older)
    workspace.sync()
    workspace.assert_true()


@pytest.mark.slow
def test_a_first_load_during_an_outage_is_not_taken_for_an_empty_account(make_workspace):
    workspace = make_workspace(ads=1, days=40, steady=True, tables=[REPORT, "ad_performance_daily"])
    workspace.meta.fail_next(EMPTY, ALWAYS, is_insights)
    assert "no delivery at all" in workspace.sync()
    assert table_status(workspace, TOTALS)["states"] == {
        "unconfirmed": [[str(workspace.day(39)), str(workspace.day(0))]]
    }
    workspace.run("report", "--out", "week.xlsx", status=1)
    workspace.meta.clear_faults()
    workspace.sync()
    workspace.assert_true()


@pytest.mark.slow
def test_a_healthy_first_load_asks_one_more_question_for_all_its_empty_years(make_workspace):
    workspace = make_workspace(ads=1, days=3, tables=[REPORT])
    workspace.configure(start_date=workspace.day(900))
    runs = workspace.sync("--dry-run").count("Run ")
    workspace.sync()
    assert sum(map(is_totals, workspace.meta.calls)) == runs + 1
    workspace.sync()
    assert sum(map(is_totals, workspace.meta.calls)) == 1


@pytest.mark.slow
def test_half_of_the_rows_replace_no_day_month_or_lifetime_and_are_retried_for_ever(make_workspace):
    buckets = {
        f"by_{n}": {"time_increment": n, "fields": ["clicks"]} for n in ("monthly", "all_days")
    }
    workspace = make_workspace(days=12, steady=True, tables=[REPORT], custom_reports=buckets)
    workspace.sync()
    before = {path: figures(workspace, path) for path in (REPORT, *buckets)}
    workspace.meta.fail_next(EVERY_OTHER_ROW, ALWAYS, is_report)
    workspace.sync("--from", workspace.day(11))
    for _ in range(3):
        workspace.sync("--audit")
        assert workspace.day(11) in workspace.days_asked()
    for path, rows in before.items():
        assert figures(workspace, path).equals(rows)
        assert table_status(workspace, path)["held_back"] == [
            [str(workspace.day(11)), str(workspace.day(0))]
        ]


def test_a_first_month_that_is_half_there_is_a_mismatch(make_workspace):
    workspace = make_workspace(
        days=12, steady=True, tables={"ad_insights": {"time_increment": "monthly"}}
    )
    workspace.meta.fail_next(EVERY_OTHER_ROW, ALWAYS, is_report)
    workspace.sync()
    [mismatch] = table_status(workspace, "ad_insights")["gaps"]
    short = workspace.table(TOTALS)["spend"].sum() - workspace.table("ad_insights")["spend"].sum()
    assert (Decimal(mismatch["spend"]), mismatch["held_back"]) == (short, False)


def test_a_deleted_ads_rows_do_not_make_an_empty_answer_count(make_workspace):
    workspace = make_workspace(days=4, steady=True, tables=[REPORT])
    workspace.sync()
    workspace.world.delete(workspace.account, workspace.ad)
    workspace.meta.fail_next(EMPTY, ALWAYS, lambda call: is_report(call) and "act_" in call.target)
    assert "4 were held back" in workspace.sync()
    workspace.assert_true()


@pytest.mark.slow
@pytest.mark.parametrize("field", ["action_values", "reach"])
def test_a_report_that_leaves_a_field_out_is_held_back(make_workspace, field):
    paths = [REPORT, "demographics_gender_report", DAILY]
    workspace = make_workspace(days=3, steady=True, tables=paths)
    for back in range(3):
        workspace.world.add_purchase(workspace.account, workspace.ad, workspace.day(back), "50")
    workspace.sync()
    before = {path: figures(workspace, path) for path in paths}
    workspace.world.forget(workspace.account, workspace.world.ad_ids(workspace.account)[1])
    workspace.meta.fail_next(without(field), ALWAYS, is_report)
    assert "3 were held back" in workspace.sync()
    assert all(figures(workspace, path).equals(rows) for path, rows in before.items())


@pytest.mark.slow
def test_bad_totals_are_not_stored_whether_the_reports_or_a_second_reading_agree(make_workspace):
    workspace = make_workspace(ads=1, days=2, steady=True, tables=[REPORT])
    workspace.world.add_purchase(workspace.account, workspace.ad, workspace.day(1), "50")
    workspace.sync()
    before = figures(workspace, TOTALS)
    workspace.meta.fail_next(scaled("0.5"), when=is_totals)
    assert "restated" not in workspace.sync()
    workspace.meta.fail_next(without("action_values"), ALWAYS, is_insights)
    assert "held back" in workspace.sync()
    workspace.assert_true()
    assert figures(workspace, TOTALS).equals(before)


@pytest.mark.slow
def test_a_bucket_that_an_earlier_start_date_widens_is_audited_against_its_stored_rows(
    make_workspace,
):
    workspace = make_workspace(
        ads=2, days=4, steady=True, tables={"ad_insights": {"time_increment": "monthly"}}
    )
    workspace.configure(start_date=workspace.day(2))
    workspace.sync()
    workspace.configure(start_date=workspace.day(3))
    workspace.meta.fail_next(EMPTY, when=is_report)
    workspace.sync()
    assert workspace.table("ad_insights").height == 2

    # The ad's retained row keeps its first day, and counts toward the wider bucket.
    gone = workspace.world.ad_ids(workspace.account)[1]
    workspace.world.withdraw(workspace.account, gone, workspace.day(3))
    workspace.world.forget(workspace.account, gone)
    assert workspace.sync().splitlines()[-1].startswith("All 4 days match Meta. 1 was restated")


@pytest.mark.slow
def test_an_empty_listing_unlists_nothing_until_it_has_lasted_a_week(make_workspace):
    workspace = make_workspace(days=1, tables={"ads": {"scd_type": "SCD_TYPE_2"}})
    workspace.sync()
    before = figures(workspace, "ads")
    without_one = each_row(lambda row: row["id"] != workspace.ad)
    workspace.meta.fail_next(without_one, when=lambda call: call.edge == "ads")
    assert workspace.ad in workspace.sync("--tables", "ads")
    workspace.meta.fail_next(EMPTY, ALWAYS, lambda call: call.edge == "ads")
    assert "Held back" in workspace.sync("--tables", "ads")
    assert figures(workspace, "ads").equals(before)
    workspace.wait(days=8)
    assert "Held back" not in workspace.sync("--tables", "ads")
    assert not workspace.table("ads").filter(pl.col("__END_AT").is_null())["_is_listed"].any()


@pytest.mark.slow
def test_a_bad_value_costs_its_cell_and_a_bad_spend_shows_as_a_mismatch_of_its_day(make_workspace):
    workspace = make_workspace(ads=2, days=5, steady=True, tables=[REPORT, "campaigns"])
    spoiled = {
        workspace.day(1): {"spend": "n/a"},
        workspace.day(2): {"cpc": "NaN", "clicks": "7.0"},
    }
    changes = {str(day): change for day, change in spoiled.items()}
    spoil = each_row(
        lambda r: r.update(changes.get(r["date_start"], {}) if r["ad_id"] == workspace.ad else {})
    )
    workspace.meta.fail_next(spoil, when=is_report)
    bad_time = each_row(lambda row: row.update(start_time="soon"))
    workspace.meta.fail_next(bad_time, when=lambda call: call.edge == "campaigns")

    output = workspace.sync()

    assert "4 of 5 days match Meta" in output
    assert all(word in output for word in ("soon", "start_time", workspace.ad))
    rows = workspace.table(REPORT)
    assert (rows.height, rows["spend"].null_count(), rows["cpc"].null_count()) == (10, 1, 1)
    assert rows.filter(ad_id=workspace.ad, date_start=workspace.day(2))["clicks"].item() == 7
    assert table_status(workspace, REPORT)["gaps"][0]["days"] == [[str(workspace.day(1))] * 2]
    workspace.sync()
    workspace.assert_true()
    assert (
        table_status(workspace, REPORT)["notices"]
        == table_status(workspace, "campaigns")["notices"]
        == []
    )


def test_an_absurd_purchase_value_stops_no_analyst_table(make_workspace):
    workspace = make_workspace(accounts=2, ads=1, days=2, steady=True, tables=[REPORT, DAILY])
    absurd = [{"action_type": "omni_purchase", "value": "1e19"}]
    spoil = each_row(lambda row: row.update(action_values=absurd))
    workspace.meta.fail_next(
        spoil, when=lambda call: is_report(call) and call.account_id == workspace.account
    )
    assert "1e19" in workspace.sync()
    assert workspace.table(DAILY)["spend"].sum() == workspace.table(TOTALS)["spend"].sum()


@pytest.mark.slow
def test_the_verdict_names_a_restatement_with_its_amount(make_workspace):
    workspace = make_workspace(ads=1, days=12, steady=True, tables=[REPORT])
    assert "Rows" not in workspace.sync()
    was = workspace.table(REPORT).filter(date_start=workspace.day(10))["spend"].item()
    workspace.world.restate_spend(
        workspace.account, workspace.ad, workspace.day(10), was + Decimal("907.20")
    )
    workspace.world.move_today(workspace.account)
    output = workspace.sync("--verbose")
    assert output.splitlines()[-1] == "All 12 days match Meta. 1 was restated (+907.20 USD)."
    assert "Rows" in output
