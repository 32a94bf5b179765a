"""Faults that last, recur or spoil a first load. None may leave a wrong table looking right."""

from decimal import Decimal

import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.demo import GraphError
from meta_ads_dagster.sync.step import Step
from meta_ads_dagster_tests.bad_answers import (
    ALWAYS,
    EMPTY,
    each_row,
    is_insights,
    is_report,
    is_totals,
    scaled,
)
from meta_ads_dagster_tests.sync.test_holding_back import (
    BY_AGE,
    BY_MARKET,
    BY_PRODUCT,
    BY_REGION,
    DAILY,
    REPORT,
    TOTALS,
    a_day_later,
    assert_healed,
    by,
    table_status,
)
from meta_ads_dagster_tests.workspace import NOW

pytestmark = pytest.mark.slow


@pytest.fixture
def small(make_workspace):
    return lambda *tables, **more: make_workspace(
        **{"ads": 2, "days": 12, "steady": True, "tables": list(tables)} | more
    )


def spend(workspace, path, day):
    return workspace.table(path).filter(date_start=day)["spend"].sum()


def double_actions(row, field="actions"):
    for entry in row.get(field, ()):
        entry.update({key: str(2 * float(v)) for key, v in entry.items() if key != "action_type"})


def double_clicks(row):
    if row["date_start"] < str(NOW.date()):  # Today's may well grow.
        row["clicks"] = str(2 * int(row["clicks"]))


def double_plays(row):
    if row["date_start"] < str(NOW.date()):
        double_actions(row, "video_play_actions")


def drop_leads(row):
    row["actions"] = [each for each in row.get("actions", ()) if "lead" not in each["action_type"]]


def test_a_breakdown_that_added_up_outlasts_a_fault_whose_new_days_settle(small):
    workspace = small(REPORT, BY_AGE)
    workspace.sync()
    good = spend(workspace, BY_AGE, day := workspace.day(3))
    workspace.meta.fail_next(scaled("0.5"), ALWAYS, by("age"))
    for _ in range(4):
        a_day_later(workspace)
    assert spend(workspace, BY_AGE, day) == good


def test_a_doubled_breakdown_needs_attention_after_it_has_settled(small):
    workspace = small(REPORT, BY_AGE)
    workspace.meta.fail_next(scaled(2), ALWAYS, by("age"))
    workspace.sync()
    workspace.wait(hours=25)
    workspace.sync()
    gaps = table_status(workspace, BY_AGE)["states"]["mismatched"]
    assert gaps[0][0] == str(workspace.world.first_day)


@pytest.mark.parametrize(
    ("path", "breakdown", "fault"),
    [
        (BY_MARKET, "comscore_market", scaled(2)),
        (BY_MARKET, "comscore_market", scaled("0.85")),
        (BY_REGION, "region", each_row(double_actions)),
        (BY_AGE, "age", each_row(double_actions)),
    ],
)
def test_a_first_answer_that_turns_out_wrong_is_read_again_whole(small, path, breakdown, fault):
    workspace = small(REPORT, path, ads=1, days=40)
    workspace.world.enable_feature(workspace.account, "comscore")
    workspace.meta.fail_next(fault, when=by(breakdown))
    workspace.sync()
    for _ in range(3):
        a_day_later(workspace)
    assert_healed(workspace)


def test_an_empty_first_answer_is_unconfirmed_in_an_audit_too(small):
    workspace = small(REPORT, BY_PRODUCT, ads=1, days=78)
    today = str(workspace.day(0))
    workspace.meta.fail_next(EMPTY, when=lambda c: by("product")(c) and today not in str(c.params))
    assert "33 are unconfirmed" in workspace.sync("--audit")
    workspace.sync()
    assert_healed(workspace)


def test_an_account_without_product_ads_stays_confirmed_on_its_new_days(small):
    workspace = small(REPORT, BY_PRODUCT, ads=1)
    workspace.meta.fail_next(EMPTY, ALWAYS, by("product_id"))
    workspace.sync()
    workspace.sync()
    workspace.wait(days=3)
    assert "All 15 days match Meta." in workspace.sync()


def test_all_history_is_read_as_soon_as_a_first_loads_outage_ends(small):
    workspace = small(REPORT, ads=1, days=70)
    workspace.meta.fail_next(EMPTY, ALWAYS, is_insights)
    workspace.sync()
    workspace.sync()
    workspace.meta.clear_faults()
    workspace.wait(hours=6)
    workspace.sync()
    assert_healed(workspace)


@pytest.mark.parametrize(
    "spoil",
    [
        *(lambda row, n=n: row.update({n: "0"}) for n in ("clicks", "reach", "inline_link_clicks")),
        double_clicks,
        drop_leads,
    ],
)
def test_one_answer_with_a_figure_zeroed_or_doubled_is_held_back(small, spoil):
    workspace = small(REPORT, ads=6)
    workspace.sync()
    workspace.meta.fail_next(each_row(spoil), 1, is_report)
    assert "held back" in workspace.sync()
    workspace.assert_true()


@pytest.mark.parametrize("form", ["struct", "json", "map"])
def test_a_doubled_column_that_the_totals_lack_waits_a_day_and_the_truth_returns(small, form):
    workspace = small(REPORT, ads=6, action_columns=form)
    workspace.sync()
    workspace.meta.fail_next(each_row(double_plays), 2, is_report)
    assert "far more video_play_actions than the stored rows" in workspace.sync()
    workspace.assert_true()
    a_day_later(workspace)
    assert workspace.day(5) in workspace.table(f"_replaced/{REPORT}")["date_start"]
    for _ in range(2):
        a_day_later(workspace)
    assert_healed(workspace)


def test_a_partial_report_that_is_a_little_short_is_held_back(small):
    workspace = small(REPORT, BY_MARKET)
    workspace.world.enable_feature(workspace.account, "comscore")
    workspace.sync()
    good = [spend(workspace, BY_MARKET, workspace.day(n)) for n in range(1, 12)]
    workspace.meta.fail_next(scaled("0.85"), when=by("comscore_market"))
    assert "7 were held back" in workspace.sync()
    assert [spend(workspace, BY_MARKET, workspace.day(n)) for n in range(1, 12)] == good
    workspace.sync()
    assert_healed(workspace)


def test_stored_totals_judge_a_report_when_the_new_ones_fail(small):
    workspace = small(REPORT)
    workspace.sync()
    workspace.meta.fail_next(GraphError(100), ALWAYS, is_totals)
    workspace.meta.fail_next(scaled("0.85"), ALWAYS, is_report)
    good = spend(workspace, REPORT, day := workspace.day(7))
    workspace.sync(status=1)
    assert spend(workspace, REPORT, day) == good


@pytest.mark.parametrize("increment", ["monthly", "all_days"])
def test_an_outage_does_not_empty_a_bucket_of_many_days(small, increment):
    report = {"level": "campaign", "time_increment": increment, "fields": ["actions"]}
    workspace = small(TOTALS, days=16, custom_reports={"long": report})
    workspace.sync()
    before = workspace.table("long")["spend"].sum()
    workspace.meta.fail_next(EMPTY, ALWAYS, is_report)
    for _ in range(3):
        a_day_later(workspace)
    assert workspace.table("long")["spend"].sum() == before > 0


def test_an_answer_that_was_shown_wrong_has_to_wait_again(small):
    workspace = small(BY_PRODUCT, ads=1)
    workspace.sync()
    good = spend(workspace, BY_PRODUCT, day := workspace.day(2))
    workspace.meta.fail_next(scaled("0.5"), 2, by("product_id"))
    workspace.sync()
    a_day_later(workspace)
    assert spend(workspace, BY_PRODUCT, day) == pytest.approx(good / 2, abs=Decimal("0.1"))
    workspace.meta.clear_faults()
    a_day_later(workspace)
    workspace.meta.fail_next(scaled("0.5"), 1, by("product_id"))
    a_day_later(workspace)
    assert spend(workspace, BY_PRODUCT, day) == good


def test_a_kill_after_the_end_of_a_wait_does_not_cancel_the_second_look(small, monkeypatch):
    workspace = small(BY_PRODUCT, ads=1, days=40)
    workspace.sync()
    workspace.wait(days=2)
    workspace.sync()
    workspace.meta.fail_next(scaled("0.5"), ALWAYS, by("product_id"))
    workspace.sync()
    workspace.wait(hours=25)
    with monkeypatch.context() as patch:
        patch.setattr(Step, "record", lambda _: None)
        MetaAds().sync()
    workspace.sync()
    workspace.meta.clear_faults()
    for _ in range(4):
        a_day_later(workspace)
    assert_healed(workspace)


def test_a_deleted_ad_that_meta_reports_is_not_blamed(small):
    workspace = small(REPORT, days=4, ads=3)
    gone = workspace.world.ad_ids(workspace.account)[2]
    for back in range(4):
        workspace.world.withdraw(workspace.account, gone, workspace.day(back))
    workspace.world.delete(workspace.account, gone)
    workspace.meta.fail_next(scaled("0.5"), ALWAYS, is_report)
    assert "leave out a part of its own total" in workspace.sync()


def test_each_table_is_named_with_its_own_held_back_days(small):
    workspace = small(REPORT, BY_AGE)
    workspace.sync()
    first, second = str(workspace.day(2)), str(workspace.day(5))
    workspace.meta.fail_next(each_row(lambda row: row["date_start"] != second), ALWAYS, by("age"))
    workspace.meta.fail_next(each_row(lambda row: row["date_start"] != first), ALWAYS, is_report)
    output = workspace.sync()
    assert f"{REPORT}: Meta's answer has no rows on {first}" in output
    assert f"{BY_AGE}: Meta's answer has no rows on {second}" in output


def test_the_state_follows_the_totals_where_the_report_was_not_read(small):
    workspace = small(REPORT, BY_PRODUCT, DAILY, ads=1, days=20)
    workspace.sync()
    workspace.world.withdraw_day(workspace.account, withdrawn := workspace.day(12))
    workspace.world.restate_spend(workspace.account, workspace.ad, day := workspace.day(10), 500)
    workspace.sync("--tables", REPORT)
    assert table_status(workspace, DAILY)["states"]["held back"] == [[str(withdrawn)] * 2]
    assert table_status(workspace, BY_PRODUCT)["states"]["mismatched"] == [[str(day)] * 2]


@pytest.mark.parametrize("days_without_a_sync", [1, 2])
def test_one_answer_without_yesterday_is_not_taken_for_a_stop(small, days_without_a_sync):
    workspace = small(REPORT)
    today = workspace.day(0)
    workspace.meta.fail_next(each_row(lambda row: row["date_start"] < str(today)), 9, is_insights)
    workspace.sync()
    workspace.meta.clear_faults()
    workspace.wait(days=days_without_a_sync)
    lacking = each_row(lambda row: row["date_start"] < str(workspace.day(1)))
    workspace.meta.fail_next(lacking, 1, is_totals)
    workspace.sync()
    workspace.assert_true(REPORT)
