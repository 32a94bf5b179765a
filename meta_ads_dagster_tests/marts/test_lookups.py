"""Renames, swaps, budgets, new fields and moving windows, through whole syncs."""

from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest
import yaml

from meta_ads_dagster import MetaAds
from meta_ads_dagster_tests.pages import examples

PERFORMANCE, REPORT = "ad_performance_daily", "basic_ad_report"


@pytest.mark.slow
def test_changes_reach_old_days_and_rebuild_no_others(make_workspace):
    objects = ["ad_accounts", "campaigns", "ads", "custom_conversions", "object_changes"]
    own = yaml.safe_load(examples("analysis.md", "yaml", "Conversions")[0])["conversions"]
    workspace = make_workspace(
        ads=2,
        days=8,
        steady=True,
        custom_insights_lookback_window=0,
        conversions=own | {"typo": ["Same-dya order"]},
        tables=[*objects, REPORT, PERFORMANCE, "ad_actions_daily", "budget_pacing_daily"],
    )
    world, account, meta = workspace.world, workspace.account, MetaAds()
    (warning,) = (note for note in meta.sync().notes if "conversions." in note)
    assert "conversions.typo" in warning
    events = world.true_events(account).values()
    assert workspace.table(PERFORMANCE).select("same_day_orders", "first_orders").sum().row(
        0
    ) == tuple(sum(each[name] for each in events) for name in ("buys_1d", "buys_view"))

    workspace.wait(minutes=5)
    world.add_ad(account)
    assert meta.sync().rows_by_table[PERFORMANCE] == 3

    ad, other = reversed(world.true_objects(account, "ads")[1:])
    (budget,) = (each["daily_budget"] for each in world.true_objects(account, "campaigns"))
    custom = world.true_objects(account, "customconversions")[-1]["id"]
    workspace.wait(minutes=5)
    world.edit(account, ad["campaign_id"], name="Renamed", daily_budget="999")
    world.edit(account, ad["id"], creative=other["creative"])
    world.edit(account, custom, name="Same-dya order")
    meta.sync(tables=objects)
    assert meta.sync(tables=[PERFORMANCE, "ad_actions_daily", "budget_pacing_daily"]).calls == 0

    rows = workspace.table(PERFORMANCE).sort("date_start")
    assert set(rows["campaign_name"]) == {"Renamed"}
    creatives = rows.filter(ad_id=ad["id"])["creative_id"].to_list()
    assert creatives == [ad["creative"]["id"]] * 7 + [other["creative"]["id"]]
    assert (rows["same_day_orders"].sum(), rows["typo"].sum() > 0) == (0, True)
    actions = workspace.table("ad_actions_daily").filter(custom_conversion_id=custom)
    assert set(actions["action_name"]) == {"Same-dya order"}
    budgets = workspace.table("budget_pacing_daily").sort("date_start")["daily_budget"].to_list()
    assert budgets == [Decimal(budget) / 100] * 7 + [Decimal("9.99")]


@pytest.mark.slow
def test_a_further_window_is_null_until_its_days_are_read(make_workspace):
    workspace = make_workspace(ads=1, days=3, tables=[REPORT, PERFORMANCE])
    workspace.sync()
    further = yaml.safe_load(examples("analysis.md", "yaml", "Attribution windows")[0])
    workspace.configure(tables=further["extra_tables"] | {PERFORMANCE: None})
    workspace.sync("--from", "today")
    events = workspace.world.true_events(workspace.account)
    truth = [events[workspace.ad, workspace.day(back)]["buys_1d"] for back in (2, 1, 0)]
    assert workspace.table(PERFORMANCE).sort("date_start")["purchases_1d_click"].to_list() == [
        *(None, None, truth[2])
    ]
    workspace.sync()
    assert workspace.table(PERFORMANCE).sort("date_start")["purchases_1d_click"].to_list() == truth


@pytest.mark.slow
def test_rolling_reach_moves_each_day_and_empties_when_delivery_ends(make_workspace):
    table = "campaign_reach_7d_report"
    workspace = make_workspace(ads=5, days=10, steady=True, tables=[table])
    world, account = workspace.world, workspace.account
    second, first = (each["id"] for each in world.true_objects(account, "campaigns"))
    world.delete(account, second)
    for days, campaigns in ((0, 2), (1, 2), (7, 1), (8, 0)):
        if not campaigns:
            world.pause(account, first)
        workspace.wait(days=days)
        result = MetaAds().sync()
        assert (result.ok, bool(result.mismatched), bool(result.held_back)) == (True, False, False)
        truth = world.true_insights(
            account,
            level="campaign",
            since=workspace.day(7),
            until=workspace.day(1),
            fields=["campaign_id", "reach"],
            time_increment="all_days",
        )
        stored = workspace.table(table).select(
            "campaign_id", pl.col("date_start", "reach").cast(str)
        )
        assert set(stored.rows()) == {
            (r["campaign_id"], r["date_start"], r["reach"]) for r in truth
        }
        assert len(truth) == campaigns


@pytest.mark.slow
def test_today_and_yesterday_are_each_accounts_own(make_workspace):
    # It is 17 March in Los Angeles, and 18 March in Tokyo.
    now = datetime(2027, 3, 17, 20, tzinfo=UTC)
    workspace = make_workspace(accounts=2, ads=1, days=4, now=now, tables=[REPORT])
    workspace.sync()
    for options, expected in [
        (["--from", "today"], [(17, 17), (18, 18)]),
        (["--from", " Yesterday", "--to", "yesterday"], [(16, 16), (17, 17)]),
    ]:
        workspace.wait(minutes=1)
        workspace.sync(*options)
        asked = {call.account_id: call.json("time_range") for call in workspace.report_calls()}
        days = [tuple(int(day[-2:]) for day in asked[each].values()) for each in sorted(asked)]
        assert days == expected
        assert len(workspace.meta.calls) == 4
    workspace.sync("--from", "today", "--to", "yesterday", status=2)


@pytest.mark.slow
@pytest.mark.parametrize("silent", [set(), {"quality_leads"}])
def test_an_ad_for_quality_leads_never_counts_all_of_its_leads(make_workspace, silent):
    tables, meta = ["ad_sets", REPORT, PERFORMANCE], {"goals_without_results": silent}
    workspace = make_workspace(ads=5, days=3, steady=True, tables=tables, meta=meta)
    world, account = workspace.world, workspace.account
    ad = world.true_objects(account, "ads")[0]
    world.edit(account, ad["adset_id"], optimization_goal="QUALITY_LEAD")
    workspace.sync()
    rows = workspace.table(PERFORMANCE).filter(ad_id=ad["id"]).sort("date_start")
    events = [world.true_events(account)[ad["id"], day] for day in rows["date_start"]]
    assert rows["results"].to_list() == [None if silent else each["contacts"] for each in events]
    assert rows["leads"].sum() > sum(each["contacts"] for each in events) > 0
    assert set(rows["result_indicator"]) == {"conversion_leads:conversion_lead"}
