"""Holding back is a delay: a true change is published in the end, and a long fault heals."""

import json
from decimal import Decimal

import deltalake
import polars as pl
import pytest

from meta_ads_dagster import MetaAds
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
BY_AGE, BY_PRODUCT = "demographics_age_report", "action_product_id_report"
BY_REGION, BY_MARKET = "demographics_region_report", "demographics_dma_region_report"
pytestmark = pytest.mark.slow


def by(breakdown):
    return lambda call: breakdown in call.params.get("breakdowns", "")


def verdict(output):
    return output.splitlines()[-1]


def a_day_later(workspace, *options):
    workspace.wait(hours=24, minutes=1)
    return workspace.sync(*options)


def table_status(workspace, path):
    return json.loads(workspace.run("status", "--json"))["accounts"][0]["tables"][path]


def assert_healed(workspace):
    workspace.assert_true()
    workspace.run("status", "--strict")
    totals = workspace.table(TOTALS).filter(pl.col("__END_AT").is_null())
    true = workspace.world.true_frame(workspace.account, level="account")
    assert sorted(totals["date_start", "spend"].rows()) == sorted(
        true["date_start", "spend"].rows()
    )


def without_purchases(workspace, day):
    """Leaves the day's ads without any purchase, by moving those to the first day."""
    world, account = workspace.world, workspace.account
    for (ad, on), _ in world.true_purchases(account).items():
        if on == day:
            world.move_purchase(account, ad, day, ad, world.first_day)


def paused_with_a_purchase(workspace, day):
    workspace.world.withdraw_day(workspace.account, day)
    workspace.world.add_purchase(workspace.account, workspace.ad, day, "500")


def with_one_purchase(workspace, day):
    without_purchases(workspace, day)
    workspace.world.add_purchase(workspace.account, workspace.ad, day, "500")


TRUE_CHANGES = {
    "a paused day's purchase moves": (
        paused_with_a_purchase,
        lambda w, day: w.world.move_purchase(w.account, w.ad, day, w.ad, w.world.first_day),
    ),
    "invalid clicks go": (
        with_one_purchase,
        lambda w, day: w.world.drop_invalid_clicks(w.account, w.ad, day, "1"),
    ),
    "a value is corrected to 0": (
        with_one_purchase,
        lambda w, day: w.world.set_purchase_value(w.account, w.ad, day, 0),
    ),
    "a day is withdrawn": (with_one_purchase, lambda w, day: w.world.withdraw_day(w.account, day)),
}


@pytest.mark.parametrize("back", [3, 12])
@pytest.mark.parametrize("name", TRUE_CHANGES)
def test_a_true_change_is_published_once_meta_has_stood_by_it_for_a_day(make_workspace, name, back):
    tables = [REPORT, BY_AGE, BY_PRODUCT, BY_REGION, DAILY]
    workspace = make_workspace(ads=1, days=15, steady=True, tables=tables)
    (prepare, change), day = TRUE_CHANGES[name], workspace.day(back)
    prepare(workspace, day)
    workspace.sync()
    old = workspace.table(REPORT).filter(date_start=day)
    change(workspace, day)

    output = workspace.sync()
    assert "1 was held back" in output
    assert "accepted if Meta still gives it after 2027-03-18 09:0" in output
    assert workspace.table(DAILY).filter("_is_held_back")["date_start"].to_list() == [day]
    workspace.wait(hours=23)
    assert "1 was held back" in workspace.sync()

    workspace.wait(hours=1, minutes=1)
    assert verdict(workspace.sync()).startswith("All 16 days match Meta. 1 was restated")
    assert_healed(workspace)
    assert not workspace.table(DAILY)["_is_held_back"].any()
    kept = workspace.table(f"_replaced/{REPORT}").filter(date_start=day)
    assert kept["insight_id", "spend", "actions"].equals(old["insight_id", "spend", "actions"])


def test_roas_may_empty_when_the_only_purchase_moves_to_an_ad_without_spend(make_workspace):
    roas = "delivery_purchase_roas_report"
    workspace = make_workspace(ads=2, days=6, steady=True, tables=[REPORT, roas])
    world, account, day = workspace.world, workspace.account, workspace.day(2)
    other = world.ad_ids(account)[1]
    with_one_purchase(workspace, day)
    world.withdraw(account, other, day)
    workspace.sync()
    world.move_purchase(account, workspace.ad, day, other, day)
    assert "has no website_purchase_roas" in workspace.sync()
    a_day_later(workspace)
    assert_healed(workspace)


def test_a_field_that_meta_retires_empties_after_a_day_and_its_values_are_kept(make_workspace):
    workspace = make_workspace(ads=1, days=10, steady=True, tables=[REPORT])
    workspace.sync()
    before = workspace.table(REPORT)
    workspace.meta.retired_fields.add("reach")
    assert "10 were held back" in workspace.sync("--from", workspace.day(9))
    assert verdict(a_day_later(workspace)) == "All 11 days match Meta."
    assert workspace.table(REPORT)["reach"].count() == 0
    assert workspace.table(f"_replaced/{REPORT}")["reach"].sum() == before["reach"].sum()
    workspace.run("status", "--strict")


def test_a_deleted_ads_row_is_not_carried_over_if_the_others_add_up_without_it(make_workspace):
    workspace = make_workspace(ads=2, days=6, steady=True, tables=[REPORT, BY_AGE, BY_PRODUCT])
    world, account, day = workspace.world, workspace.account, workspace.day(2)
    gone = world.ad_ids(account)[1]
    for back in range(6):
        world.withdraw(account, gone, workspace.day(back))
    world.add_purchase(account, gone, day, "500")
    workspace.sync()
    world.delete(account, gone)
    world.move_purchase(account, gone, day, workspace.ad, day)
    assert verdict(workspace.sync()) == "All 6 days match Meta."
    assert_healed(workspace)
    assert gone in workspace.table(f"_replaced/{REPORT}")["ad_id"]


def doubled_actions(row):
    for entry in row.get("actions", ()):
        entry.update({k: str(2 * float(v)) for k, v in entry.items() if k != "action_type"})


@pytest.mark.parametrize(
    ("path", "breakdown", "fault"),
    [(BY_MARKET, "comscore_market", scaled(2)), (BY_REGION, "region", each_row(doubled_actions))],
)
def test_a_doubled_first_answer_does_not_beat_the_true_one(make_workspace, path, breakdown, fault):
    workspace = make_workspace(ads=1, days=5, steady=True, tables=[path])
    workspace.world.enable_feature(workspace.account, "comscore")
    workspace.meta.fail_next(fault, when=by(breakdown))
    workspace.sync()
    assert "Meta's total" not in workspace.sync()
    a_day_later(workspace)
    assert_healed(workspace)


def test_a_breakdown_that_is_always_short_settles(make_workspace):
    workspace = make_workspace(
        ads=1,
        days=40,
        steady=True,
        tables=[REPORT, BY_AGE],
        meta={"breakdown_shortfall": {"age": 0.03}},
    )
    assert f"39 differ from Meta's totals in {BY_AGE}" in workspace.sync()
    assert verdict(a_day_later(workspace)) == "All 41 days match Meta."
    assert "Settled or accepted mismatches" in workspace.run("status", "--strict")

    workspace.meta.breakdown_shortfall["age"] = 0.05
    workspace.wait(hours=1)
    assert "Mismatch" not in workspace.sync("--audit")
    assert workspace.day(35) not in workspace.days_asked()
    # A purchase that falls into the part left out is a sharp change, which waits for a day.
    assert verdict(a_day_later(workspace)) == "41 of 42 days match Meta. 1 was held back."
    assert verdict(a_day_later(workspace)) == "All 43 days match Meta."
    spend, total = (
        workspace.table(path).filter(date_start=workspace.day(3))["spend"].sum()
        for path in (BY_AGE, REPORT)
    )
    assert float(spend / total) == pytest.approx(0.95, abs=0.002)
    workspace.run("status", "--strict")


@pytest.mark.parametrize(
    ("path", "breakdown", "fault"),
    [(BY_PRODUCT, "product_id", EMPTY), (BY_AGE, "age", without("actions"))],
)
def test_a_first_answer_that_lacks_a_figure_is_unconfirmed(make_workspace, path, breakdown, fault):
    workspace = make_workspace(ads=1, days=78, steady=True, tables=[REPORT, path])
    older = lambda call: by(breakdown)(call) and str(workspace.day(0)) not in str(call.params)  # noqa: E731
    workspace.meta.fail_next(fault, when=older)
    assert verdict(workspace.sync()) == f"45 of 78 days match Meta. 33 are unconfirmed in {path}."
    workspace.run("status", "--strict", status=1)
    assert verdict(workspace.sync()) == "All 78 days match Meta."
    assert_healed(workspace)


def test_a_report_that_is_truly_empty_is_confirmed_by_the_next_sync(make_workspace):
    workspace = make_workspace(ads=1, days=12, steady=True, tables=[BY_PRODUCT])
    workspace.meta.fail_next(EMPTY, ALWAYS, by("product_id"))
    assert "11 are unconfirmed" in workspace.sync()
    assert verdict(workspace.sync()) == "All 12 days match Meta."
    workspace.sync()
    assert min(workspace.days_asked()) == workspace.day(7)


def test_deleting_a_withdrawn_days_rows_stops_no_later_sync(make_workspace):
    workspace = make_workspace(ads=1, days=12, steady=True, tables=[REPORT])
    workspace.configure(start_date=workspace.day(20))
    workspace.sync()
    day = workspace.day(5)
    workspace.world.withdraw_day(workspace.account, day)
    workspace.sync()
    for path in (TOTALS, REPORT):
        deltalake.DeltaTable(workspace.lake / path).delete(f"date_start = '{day}'")
    assert verdict(workspace.sync()) == "All 21 days match Meta."
    workspace.assert_true()


def test_messages_count_a_purchase_once_and_name_revenue(make_workspace):
    workspace = make_workspace(ads=1, days=4, steady=True, tables=[REPORT])
    world, account, day = workspace.world, workspace.account, workspace.day(2)
    with_one_purchase(workspace, day)
    workspace.sync()
    no_values = each_row(lambda r: (r["date_start"] == str(day) and r.pop("action_values")) or None)
    workspace.meta.fail_next(no_values, when=is_report)
    assert "is 500.00 USD of purchase value short of the stored rows" in workspace.sync()

    spend = workspace.table(REPORT).filter(date_start=day)["spend"].item()
    world.restate_spend(account, workspace.ad, day, spend - Decimal("1.05"))
    world.set_purchase_value(account, workspace.ad, day, 1100)
    assert "1 was restated (-1.05 USD of spend, +600.00 USD of purchase value)" in workspace.sync()


def test_a_mismatch_is_not_blamed_on_deleted_ads_where_there_are_none(make_workspace):
    workspace = make_workspace(ads=2, days=3, steady=True, tables=[REPORT])
    workspace.meta.fail_next(EVERY_OTHER_ROW, ALWAYS, is_report)
    output = workspace.sync()
    assert "short of Meta's total" in output
    assert "deleted" not in output


@pytest.mark.parametrize("fault", [scaled("0.5"), scaled(2), EMPTY, without("outbound_clicks")])
def test_the_truth_returns_after_five_days_of_a_fault_that_the_totals_cannot_show(
    make_workspace, fault
):
    workspace = make_workspace(
        ads=1, days=8, steady=True, tables=[BY_PRODUCT], custom_insights_lookback_window=3
    )
    workspace.sync()
    workspace.meta.fail_next(fault, ALWAYS, by("product_id"))
    for _ in range(5):
        a_day_later(workspace)
    assert (workspace.lake / "_replaced" / BY_PRODUCT).exists()
    workspace.meta.clear_faults()
    for _ in range(6):
        a_day_later(workspace)
    assert_healed(workspace)


def test_an_outage_of_many_days_is_never_accepted_by_waiting(make_workspace):
    workspace = make_workspace(ads=1, days=12, steady=True, tables=[REPORT, BY_PRODUCT])
    workspace.sync()
    rows = {path: workspace.table(path).height for path in (TOTALS, REPORT, BY_PRODUCT)}
    workspace.meta.fail_next(EMPTY, ALWAYS, is_insights)
    for _ in range(3):
        assert "until Meta answers otherwise, or you run `meta-ads accept`" in a_day_later(
            workspace
        )
    assert {path: workspace.table(path).height for path in rows} == rows
    workspace.meta.clear_faults()
    workspace.sync("--audit")
    assert_healed(workspace)


def test_accept_publishes_what_waiting_never_would(make_workspace):
    workspace = make_workspace(ads=1, days=25, steady=True, tables=[REPORT, BY_PRODUCT, DAILY])
    workspace.sync()
    before = workspace.table(REPORT)
    for back in range(5, 15):
        workspace.world.withdraw_day(workspace.account, workspace.day(back))
    assert "10 were held back" in workspace.sync()

    output = workspace.run("accept", "--dry-run")
    assert f"{workspace.day(14)} to {workspace.day(5)}" in output
    assert workspace.meta.calls == []
    assert workspace.table(REPORT).height == before.height

    workspace.run("accept", "--from", workspace.day(14), "--to", workspace.day(14))
    assert workspace.table(REPORT).height == before.height - 1
    output = workspace.run("accept")
    assert REPORT in output.partition("The old rows of")[2].partition("_replaced.")[0]
    assert verdict(output).startswith("All 25 days match Meta. 9 were restated")
    assert_healed(workspace)
    assert workspace.table(DAILY)["spend"].sum() == workspace.table(REPORT)["spend"].sum()
    old = MetaAds().sql(f"SELECT sum(spend) FROM _replaced.{REPORT}").item()
    assert old + workspace.table(REPORT)["spend"].sum() == before["spend"].sum()
    assert workspace.run("accept").strip() == "Nothing is held back."


def test_accept_covers_only_the_chosen_accounts_and_tables(make_workspace):
    workspace = make_workspace(accounts=2, ads=2, days=3, steady=True, tables=[REPORT, BY_AGE])
    first, second = workspace.world.account_ids
    workspace.sync()
    workspace.meta.fail_next(scaled("0.5"), ALWAYS, is_report)
    workspace.sync()
    assert MetaAds().accept(tables=REPORT, accounts=first).ok
    held = {
        (account.id, table.path)
        for account in MetaAds().status().accounts
        for table in account.tables
        if table.held_back
    }
    assert held == {(first, BY_AGE), (second, BY_AGE), (second, REPORT)}


def test_accept_does_not_publish_a_worse_answer_than_the_one_that_was_held_back(make_workspace):
    workspace = make_workspace(ads=2, days=3, steady=True, tables=[REPORT])
    workspace.sync()
    workspace.meta.fail_next(EVERY_OTHER_ROW, when=is_report)
    workspace.sync()
    workspace.meta.fail_next(EMPTY, ALWAYS, is_report)
    assert "Held back" in workspace.run("accept", status=1)
    workspace.assert_true()


def test_a_lasting_mismatch_without_a_breakdown_needs_attention_until_accepted(make_workspace):
    workspace = make_workspace(ads=2, days=4, steady=True, tables=[REPORT])
    workspace.world.forget(workspace.account, workspace.ad)
    workspace.sync()
    a_day_later(workspace)
    assert "run `meta-ads accept`" in a_day_later(workspace)
    workspace.run("status", "--strict", status=1)
    workspace.run("accept")
    a_day_later(workspace)
    assert "Settled or accepted mismatches" in workspace.run("status", "--strict")


def test_totals_that_are_empty_once_hold_nothing_back_for_long(make_workspace):
    workspace = make_workspace(ads=1, days=5, steady=True, tables=[REPORT])
    workspace.sync()
    workspace.meta.fail_next(EMPTY, when=is_totals)
    assert "5 were held back" in workspace.sync()
    assert verdict(workspace.sync()) == "All 5 days match Meta."
    assert not (workspace.lake / "_replaced").exists()


def test_a_deleted_ad_does_not_outlive_a_withdrawn_day_in_a_partial_report(make_workspace):
    workspace = make_workspace(ads=2, days=14, steady=True, tables=[BY_PRODUCT])
    workspace.sync()
    workspace.world.withdraw_day(workspace.account, workspace.day(12))
    workspace.world.delete(workspace.account, workspace.world.ad_ids(workspace.account)[1])
    workspace.sync()
    a_day_later(workspace)
    assert verdict(a_day_later(workspace)) == "All 16 days match Meta."
    assert_healed(workspace)
