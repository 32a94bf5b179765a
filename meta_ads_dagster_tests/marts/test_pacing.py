"""`budget_pacing_daily`, against figures worked out by hand."""

from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster_tests.marts.frames import build, change, march

PACING = "budget_pacing_daily"
ACTIVE = {
    "status": "ACTIVE",
    "campaign_id": "7",
    "start_time": march(5, 0),
    "updated_time": march(1, 0),
}


def spent(days, amount=10, campaign="7", adset="8"):
    ids = {"campaign_id": campaign, "adset_id": adset, "spend": Decimal(amount)}
    return [ids | {"date_start": march(day)} for day in days]


def pacing(report, divisor=100, **tables):
    account = {"currency_divisor": divisor, "currency": "EUR", "timezone_name": "UTC"}
    tables.setdefault("campaigns", [ACTIVE | {"id": "7"}])
    return build(PACING, basic_ad_report=report, ad_accounts=[account], **tables)


def test_the_week_runs_from_sunday_under_each_days_own_budget():
    rows = pacing(
        spent([5, 6, 7, 9]) + spent([7], 5, adset="other") + spent([8, 10], campaign="other"),
        campaigns=[ACTIVE | {"id": "7", "daily_budget": 3000, "updated_time": march(9, 12)}],
        ad_sets=[ACTIVE | {"id": "8", "campaign_id": "7", "daily_budget": 0}],
        object_changes=[
            change("7", "daily_budget", march(9, 12), 20, old_updated_time=march(6, 9))
        ],
    )
    columns = ("daily_budget", "spend", "week_spend", "week_budget", "weekly_cap")
    assert {row[0].day: row[1:] for row in rows.select("date_start", *columns).rows()} == {
        5: (20, 10, 10, 20, 40),
        6: (20, 10, 20, 40, 40),
        7: (20, 15, 15, 20, 140),
        8: (20, 0, 15, 40, 140),
        9: (30, 10, 25, 70, 190),
        10: (30, 0, 25, 100, 190),
    }
    assert rows["is_budget_certain"].to_list() == [False] * 2 + [True] * 4


def test_a_lifetime_budget_is_held_against_the_time_gone():
    schedule = {"id": "8", "lifetime_budget": 200, "end_time": march(15, 0)}
    rows = pacing(spent([5, 6]), divisor=1, ad_sets=[ACTIVE | schedule])
    shares = rows.select("lifetime_spend", "lifetime_share_spent", "lifetime_share_elapsed")
    assert shares.rows() == [(10, 0.05, pytest.approx(0.1)), (20, 0.1, pytest.approx(0.2))]
    assert rows.select("budget_type", "weekly_cap").row(0) == ("lifetime", None)


def test_running_sums_that_began_before_the_lake_are_unknown():
    older = ACTIVE | {"start_time": march(1, 0)}
    rows = pacing(
        spent([6, 7]), ad_sets=[older | {"id": "8", "lifetime_budget": 9, "end_time": march(9, 0)}]
    )
    assert rows.select("week_spend", "lifetime_spend").rows() == [(None, None), (10, None)]


def test_days_without_spend_count_only_while_the_holder_is_on_and_the_day_is_loaded():
    paused = ACTIVE | {"status": "PAUSED", "daily_budget": 100}
    rows = pacing(
        spent([5, 7]) + spent([6, 9], adset="other"),
        ad_sets=[
            paused | {"id": "8"},
            paused | {"id": "never ran"},
            ACTIVE | {"id": "stalled", "daily_budget": 100},
        ],
    )
    assert [(id_, day.day) for id_, day in rows.select("holder_id", "date_start").rows()] == [
        *(("8", day) for day in (5, 7)),
        *(("stalled", day) for day in (5, 6, 7, 9)),
    ]


def test_a_budget_that_moves_from_the_ad_set_to_the_campaign_is_counted_once():
    rows = pacing(
        spent([5, 6]),
        campaigns=[ACTIVE | {"id": "7", "daily_budget": 5000}],
        ad_sets=[ACTIVE | {"id": "8", "campaign_id": "7"}],
        object_changes=[
            change("7", "daily_budget", march(6, 9), None),
            change("8", "daily_budget", march(6, 9), 20),
        ],
    )
    assert rows.select("holder_type", "date_start", "daily_budget").rows() == [
        ("campaign", march(6), 50),
        ("ad_set", march(5), 20),
    ]


@pytest.mark.parametrize("earlier", ["7 daily_budget", "8 lifetime_budget"])
def test_the_weeks_spend_is_only_that_of_the_days_under_this_budget(earlier):
    """The ad set gets its daily budget on Saturday, from the campaign or for a lifetime one."""
    rows = pacing(
        spent(range(7, 14), 40),
        campaigns=[ACTIVE | {"id": "7"}],
        ad_sets=[ACTIVE | {"id": "8", "campaign_id": "7", "daily_budget": 4000}],
        object_changes=[
            change(*earlier.split(), march(13, 9), 40),
            change("8", "daily_budget", march(13, 9), None),
        ],
    )
    assert rows["spend"].sum() == 280
    friday, saturday = (rows.filter(date_start=march(day)) for day in (12, 13))
    assert friday["week_spend"].item() == 240
    assert saturday.select("holder_id", "week_spend", "week_budget").rows() == [("8", 40, 40)]


@pytest.mark.parametrize(
    ("ad_set", "campaign", "cap"),
    [
        ({}, {}, 700),
        ({"start_time": march(11, 0)}, {}, 300),
        ({"end_time": march(13, 0)}, {}, 600),
        ({"start_time": march(11, 0), "end_time": march(12, 18)}, {}, 200),
        ({}, {"is_adset_budget_sharing_enabled": True}, 840),
        ({"start_time": march(11, 0)}, {"is_adset_budget_sharing_enabled": True}, 360),
        ({"is_budget_schedule_enabled": True}, {}, None),
    ],
)
def test_the_weekly_cap_has_only_the_days_that_the_budget_runs(ad_set, campaign, cap):
    ad_set = ACTIVE | {"id": "8", "campaign_id": "7", "daily_budget": 10000} | ad_set
    rows = pacing(
        spent(range(ad_set["start_time"].day, 12)),
        ad_sets=[ad_set],
        campaigns=[ACTIVE | {"id": "7"} | campaign],
    )
    assert rows.filter(date_start=march(11))["weekly_cap"].item() == cap


WEEK = [march(day) for day in range(7, 14)]
DAILY = ACTIVE | {"id": "8", "campaign_id": "7", "daily_budget": 1000}


def by_day(rows, *columns):
    return {row[0].day: row[1:] for row in rows.select("date_start", *columns).rows()}


@pytest.mark.parametrize(
    ("spending", "ad_set", "campaign", "changes", "days"),
    [
        ([7, 8], {}, {}, [], range(7, 14)),
        ([], {}, {}, [], range(7, 14)),
        ([12], {"updated_time": march(5, 0)}, {}, [], range(7, 14)),
        # Nothing shows whether it was on before its last edit.
        ([12], {"updated_time": march(10, 9)}, {}, [], range(10, 14)),
        ([12], {}, {"updated_time": march(10, 9)}, [], range(10, 14)),
        ([7], {"end_time": march(10, 0)}, {}, [], range(7, 10)),
        ([7], {"status": "PAUSED"}, {}, [("8", 11, "ACTIVE")], range(7, 11)),
        ([7], {}, {"status": "PAUSED"}, [("7", 11, "ACTIVE")], range(7, 11)),
        ([7], {}, {}, [("7", 9, "ACTIVE"), ("7", 12, "PAUSED")], [7, 8, 12, 13]),
    ],
)
def test_a_loaded_day_without_any_delivery_counts_while_the_budget_is_on(
    spending, ad_set, campaign, changes, days
):
    rows = pacing(
        # A late conversion gives a row without spend, even on a day when the budget was off.
        spent(spending, 20) + spent([13], 0),
        loaded=WEEK,
        ad_sets=[DAILY | ad_set],
        campaigns=[ACTIVE | {"id": "7"} | campaign],
        object_changes=[change(id_, "status", march(day, 9), old) for id_, day, old in changes],
    )
    assert list(by_day(rows)) == list(days)
    assert rows.select("week_spend", "week_budget").row(-1) == (20 * len(spending), 10 * len(days))


def unseen(object_id, attribute, old, last_read, at):
    """A change that may have come at any time between two days."""
    return change(object_id, attribute, march(at, 9), old, old_seen_at=march(last_read, 9))


@pytest.mark.parametrize(
    ("ad_set", "campaign", "changes", "days", "uncertain"),
    [
        ({}, {}, [], "7 8 9 10 11 12 13 14", ""),
        # The sums of the week take in the days before the last edit.
        ({"updated_time": march(10, 9)}, {}, [], "7 10 11 12 13 14", "7 10 11 12 13"),
        ({}, {"updated_time": march(10, 9)}, [], "7 10 11 12 13 14", "10 11 12 13"),
        (
            {"updated_time": march(7, 9), "start_time": march(7, 9)},
            {},
            [],
            "7 8 9 10 11 12 13 14",
            "",
        ),
        ({}, {}, [unseen("8", "daily_budget", 5, 11, 12)], "7 8 9 10 11 12 13 14", "11 12 13"),
        ({}, {}, [unseen("8", "name", "Old", 8, 12)], "7 8 9 10 11 12 13 14", ""),
        ({"status": "PAUSED"}, {}, [unseen("8", "status", "ACTIVE", 9, 12)], "7 8", ""),
        ({}, {}, [unseen("7", "status", "PAUSED", 9, 12)], "7 12 13 14", "12 13"),
        ({}, {}, [change("7", "status", march(12, 9), "PAUSED")], "7 12 13 14", ""),
        (
            {},
            {},
            [change("8", "end_time", march(12, 9), "2027-03-09T00:00:00Z")],
            "7 8 12 13 14",
            "",
        ),
        (
            {},
            {"_is_listed": False},
            [change("7", "is_listed", march(9, 9), "true", old_updated_time=march(1, 0))],
            "7 8",
            "",
        ),
        ({"_is_listed": False}, {}, [], "7", "7"),
    ],
)
def test_a_day_is_certain_only_if_its_week_so_far_is_on_record(
    ad_set, campaign, changes, days, uncertain
):
    rows = pacing(
        spent([7]),
        loaded=[*WEEK, march(14)],
        ad_sets=[DAILY | ad_set],
        campaigns=[ACTIVE | {"id": "7"} | campaign],
        object_changes=changes,
    )
    assert " ".join(map(str, by_day(rows))) == days
    assert " ".join(map(str, by_day(rows.filter(~pl.col("is_budget_certain"))))) == uncertain


def test_a_past_day_keeps_its_schedule_and_its_cap():
    lifetime = ACTIVE | {"id": "9", "lifetime_budget": 50000, "end_time": march(25, 0)}
    rows = pacing(
        spent([7, 8]) + spent([7, 8], adset="9"),
        campaigns=[ACTIVE | {"id": "7", "is_adset_budget_sharing_enabled": True}],
        ad_sets=[DAILY, lifetime],
        object_changes=[
            change("9", "end_time", march(8, 9), "2027-03-09T00:00:00Z"),
            change("7", "is_adset_budget_sharing_enabled", march(8, 9), "false"),
        ],
    )
    assert rows.filter(holder_id="8")["weekly_cap"].to_list() == [70, 84]
    assert rows.filter(holder_id="9")["lifetime_share_elapsed"].to_list() == [0.75, 0.2]


def test_a_day_that_is_not_loaded_has_no_row_and_leaves_the_sums_unknown():
    lifetime = ACTIVE | {"id": "9", "lifetime_budget": 9000, "start_time": march(8, 0)}
    report = spent([8, 14]) + spent([8, 14], adset="9")
    rows = pacing(report, loaded=[march(9), march(11)], ad_sets=[DAILY, lifetime])
    assert by_day(rows.filter(holder_id="8"), "week_spend", "week_budget", "weekly_cap") == {
        8: (None, 20, 70),
        9: (None, 30, 70),
        11: (None, 50, 70),
        14: (10, 10, 70),
    }
    assert by_day(rows.filter(holder_id="9"), "week_spend", "lifetime_spend") == {
        8: (10, 10),
        9: (10, 10),
        11: (None, None),
        14: (10, None),
    }


@pytest.mark.slow
def test_an_account_that_stops_delivering_falls_behind_its_budget(make_workspace):
    """It is Tuesday, and the campaign has spent twice its 210 on both days of the week."""
    tables = ["ad_accounts", "campaigns", "basic_ad_report", "ad_performance_daily", PACING]
    now = datetime(2027, 3, 16, 20, tzinfo=UTC)
    workspace = make_workspace(ads=1, days=4, steady=True, now=now, tables=tables)
    world, account = workspace.world, workspace.account
    (campaign,) = world.true_objects(account, "campaigns")
    world.edit(account, campaign["id"], touch=False, daily_budget="21000")
    for day in (march(15), march(16)):
        world.restate_spend(account, workspace.ad, day, 420)
    world.pause(account, workspace.ad)
    dead = world.add_account(dormant=True)
    world.edit(dead, world.true_objects(dead, "campaigns")[0]["id"], touch=False, status="ACTIVE")
    workspace.configure(accounts=[account, dead])
    workspace.sync()

    # The new days have no rows, so no commit tells of them.
    workspace.wait(days=6)
    workspace.configure(exclude_tables=[PACING])
    workspace.sync()
    workspace.configure(exclude_tables=None)
    assert MetaAds().plan(tables=PACING).runs
    workspace.sync("--tables", PACING)

    MetaAds().report("week.xlsx", since=march(15), until=march(21))
    budgets = pl.read_excel("week.xlsx", sheet_name="Budgets", engine="openpyxl").sort("Account id")
    assert budgets["Share of daily budgets spent"].to_list() == [pytest.approx(840 / 1470), 0]
    assert not MetaAds().plan(tables=PACING).runs


def from_sunday(make_workspace, *more, **options):
    """A workspace on 14 March, and its first ad."""
    tables = ["ad_accounts", "campaigns", "ad_sets", "object_changes", "basic_ad_report", PACING]
    workspace = make_workspace(
        days=3, steady=True, now=march(14, 20), tables=[*tables, *more], **options
    )
    return workspace, workspace.world.true_objects(workspace.account, "ads")[-1]


def synced(workspace, holder, *columns):
    workspace.sync()
    return by_day(workspace.table(PACING).filter(holder_id=holder), *columns)


@pytest.mark.slow
def test_a_campaign_that_meta_stops_listing_has_no_budget_since(make_workspace):
    workspace, ad = from_sunday(make_workspace, ads=9, meta={"lists_deleted_objects": False})
    workspace.sync()
    workspace.wait(hours=1)
    workspace.world.delete(workspace.account, ad["campaign_id"])
    workspace.wait(days=4)
    rows = synced(workspace, ad["campaign_id"], "is_budget_certain")
    assert rows == {12: (True,), 13: (True,), 14: (False,)}


@pytest.mark.slow
@pytest.mark.parametrize("edit", [{"stop_time": "2027-06-01T00:00:00-0700"}, {"buying_type": "X"}])
def test_a_later_edit_leaves_a_dead_campaigns_days_as_they_were(make_workspace, edit):
    workspace, ad = from_sunday(make_workspace, ads=1)
    world, account, campaign = workspace.world, workspace.account, ad["campaign_id"]
    world.edit(account, campaign, touch=False, daily_budget="21000")
    world.pause(account, ad["id"])
    workspace.sync()
    workspace.wait(days=5)
    before = synced(workspace, campaign, "week_budget", "is_budget_certain")
    workspace.wait(hours=1)
    world.edit(account, campaign, **edit)
    assert synced(workspace, campaign, "week_budget", "is_budget_certain") == before
    assert before[19] == (1260, True)


@pytest.mark.slow
def test_an_ad_set_that_is_extended_was_off_since_its_old_end(make_workspace):
    workspace, ad = from_sunday(make_workspace, ads=1)
    world, account, ad_set = workspace.world, workspace.account, ad["adset_id"]
    world.edit(account, ad["campaign_id"], touch=False, daily_budget=None)
    world.edit(
        account, ad_set, touch=False, daily_budget="4000", end_time="2027-03-15T00:00:00-0700"
    )
    world.pause(account, ad["id"])
    workspace.wait(days=5)
    workspace.sync()
    workspace.wait(hours=1)
    world.edit(account, ad_set, end_time="2027-03-30T00:00:00-0700")
    rows = synced(workspace, ad_set, "week_budget", "is_budget_certain")
    assert {day: row for day, row in rows.items() if day >= 14} == {14: (40, True), 19: (80, True)}


@pytest.mark.slow
@pytest.mark.parametrize("last", ["3000", "2000"])
def test_the_days_between_two_edits_that_no_sync_saw_are_uncertain(make_workspace, last):
    workspace, ad = from_sunday(make_workspace, "ad_activities", ads=1)
    world, account, campaign = workspace.world, workspace.account, ad["campaign_id"]
    world.edit(account, campaign, touch=False, daily_budget="2000")
    workspace.sync()
    for days, budget in ((2, "10000"), (3, last)):
        workspace.wait(days=days)
        world.edit(account, campaign, daily_budget=budget)
    workspace.wait(days=2)
    rows = synced(workspace, campaign, "daily_budget", "is_budget_certain")
    assert {day: budget for day, (budget, is_certain) in rows.items() if is_certain} == {
        **dict.fromkeys(range(12, 16), 20),
        21: int(last) / 100,
    }
