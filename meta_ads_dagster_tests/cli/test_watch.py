"""`meta-ads watch`, after real syncs."""

import json
import shutil
from datetime import timedelta

import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.demo import fit_budgets, incidents
from meta_ads_dagster_tests import bad_answers

WATCHED = [
    *("ad_accounts", "campaigns", "ad_sets", "ads", "basic_ad_report", "object_changes"),
    *("ad_performance_daily", "budget_pacing_daily", "conversion_lag", "ad_alerts"),
]


def rules(**selection):
    return [(each.account_id, each.rule) for each in MetaAds().watch(**selection).incidents]


@pytest.mark.slow
def test_each_of_an_agencys_troubles_is_one_incident(make_workspace):
    workspace = make_workspace(accounts=7, days=30, steady=True, tables=[*WATCHED, "ad_activities"])
    world = workspace.world
    blocked, capped, rejected, stopped, spiking, untracked, paused = world.account_ids
    workspace.configure(clients={"Acme": [blocked, paused], "Calm": [capped]})
    fit_budgets(world)
    incidents.break_tracking(world, untracked, world.today(untracked) - timedelta(6))
    workspace.sync()
    assert rules() == [(untracked, "conversions_stopped")]

    def campaign(account):
        return world.account(account).owner(world.ad_ids(account)[0], "campaign")["id"]

    workspace.wait(minutes=5)
    incidents.block_account(world, blocked)
    incidents.near_spend_cap(world, capped)
    incidents.reject_ad(world, rejected, world.ad_ids(rejected)[0])
    incidents.stop_delivery(world, stopped, world.today(stopped) + timedelta(1))
    incidents.scale_budget(world, spiking, campaign(spiking), 10)
    world.pause(paused, campaign(paused))
    workspace.wait(days=2)
    workspace.sync()
    assert rules() == [
        (spiking, "spend_spike"),
        (blocked, "account_blocked"),
        (capped, "spend_cap_near"),
        (stopped, "delivery_stopped"),
        (untracked, "conversions_stopped"),
        (rejected, "ad_rejected"),
    ]
    said = workspace.run("watch", status=1)
    assert "\nUrgent: Acme, " in said
    assert "System user changed the daily budget" in said
    assert said.endswith("Open: 6 urgent, and 0 notices.\n")
    assert not workspace.meta.calls
    [incident] = json.loads(workspace.run("watch", "--json", "--client", "acme", status=1))[
        "incidents"
    ]
    assert incident["url"].endswith(f"campaigns?act={blocked}")
    assert workspace.run("watch", "--accounts", paused) == "No incident is open.\n"
    workspace.run("status", "--strict")

    # A rebuild keeps an incident that is over, although its inputs no longer show it.
    incidents.lift_stops(world, blocked)
    workspace.sync("--accounts", blocked)
    workspace.configure(watch={"spend_spike": "off"})
    assert (spiking, "spend_spike") not in rules()
    workspace.sync("--tables", "ad_alerts", "--full-refresh")
    rows = workspace.table("ad_alerts").drop_nulls("closed_on")
    assert sorted(rows["rule"]) == ["account_blocked", "spend_spike"]


@pytest.mark.slow
def test_a_day_is_judged_only_once_it_and_the_objects_are_confirmed(make_workspace):
    workspace = make_workspace(days=16, steady=True, tables=WATCHED)
    world, account = workspace.world, workspace.account
    fit_budgets(world)
    assert "Run `meta-ads sync` first" in workspace.run("watch", status=1)
    workspace.sync()
    world.withdraw_day(account, workspace.day(1))
    workspace.sync()
    assert "Yesterday is not judged" in workspace.run("watch")

    workspace.run("accept")
    assert rules() == []  # Today has delivery again.
    assert workspace.table("ad_alerts")["rule"].to_list() == ["delivery_stopped"]

    for campaign in world.true_objects(account, "campaigns"):
        world.pause(account, campaign["id"])
    workspace.wait(days=3)
    for tables in ("basic_ad_report", ",".join(WATCHED)):
        workspace.sync("--tables", tables)
        assert workspace.table("ad_alerts").height == 1
    assert workspace.run("watch") == "No incident is open.\n"


@pytest.mark.slow
def test_a_clients_month_follows_a_sync_of_any_of_its_accounts(make_workspace):
    workspace = make_workspace(accounts=2, ads=1, days=20, steady=True, tables=WATCHED)
    world, (first, second) = workspace.world, workspace.world.account_ids
    workspace.configure(clients={"Acme": {"accounts": [first, second], "monthly_budget": 10}})
    workspace.sync()
    assert "Set reporting_currency" in workspace.run("watch")

    (workspace.folder / "rates.csv").write_text(
        "date,currency,rate\n" + "\n".join(f"{workspace.day(n)},JPY,0.01" for n in range(-1, 20))
    )
    workspace.configure(reporting_currency="USD", exchange_rates="rates.csv")
    workspace.sync()

    def forecast():
        return workspace.table("ad_alerts").filter(rule="client_budget_off_pace")["seen"].item()

    before, day, ad = forecast(), workspace.day(12), world.ad_ids(second)[0]
    spend = world.true_frame(second, since=day, until=day)["spend"].sum()
    world.restate_spend(second, ad, day, spend + 500)
    MetaAds().sync(accounts=second, since=day)
    assert forecast() == pytest.approx(before + 5)

    shutil.rmtree(workspace.lake / "ad_alerts")
    assert (first, "client_budget_off_pace") in rules(accounts=first)
    assert (first, "client_budget_off_pace") not in rules(accounts=second)


@pytest.mark.slow
def test_days_that_are_always_a_little_off_are_judged_once_they_have_settled(make_workspace):
    workspace = make_workspace(days=12, ads=1, steady=True, tables=WATCHED)
    fit_budgets(workspace.world)
    incidents.spike_spend(workspace.world, workspace.account, workspace.day(1))
    workspace.meta.fail_next(bad_answers.scaled("0.995"), bad_answers.ALWAYS, bad_answers.is_report)
    for _ in range(2):
        MetaAds().sync()
        workspace.wait(hours=25)
    assert rules() == [(workspace.account, "spend_spike")]


@pytest.mark.slow
def test_an_accepted_day_that_lacks_the_totals_delivery_is_no_stop(make_workspace):
    workspace = make_workspace(days=30, ads=1, steady=True, tables=WATCHED)
    fit_budgets(workspace.world)
    workspace.sync()
    yesterday = workspace.day(1)
    without = bad_answers.each_row(lambda row: row["date_start"] != str(yesterday))
    workspace.meta.fail_next(without, bad_answers.ALWAYS, bad_answers.is_report)
    workspace.sync()
    workspace.run("accept")

    assert workspace.table("basic_ad_report").filter(date_start=yesterday).is_empty()
    assert workspace.table("ad_alerts").filter(rule="delivery_stopped").is_empty()


@pytest.mark.slow
def test_it_names_the_rules_that_lack_a_table(make_workspace):
    workspace = make_workspace(days=2, ads=1, tables=[t for t in WATCHED if t != "ad_sets"])
    workspace.configure(watch={"ad_rejected": "off"})
    workspace.sync()
    [note] = MetaAds().watch().notes
    assert note.startswith("These rules are not judged: spend_cap_near, delivery_stopped, creative")
    assert "Enable ad_sets beside ad_alerts" in note


def test_it_says_how_to_turn_the_table_on(make_workspace):
    said = make_workspace(exclude_tables=["ad_alerts"]).run("watch", status=1)
    assert "take ad_alerts out of exclude_tables" in said
