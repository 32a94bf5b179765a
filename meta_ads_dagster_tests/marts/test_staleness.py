"""A derived table follows its sources' commits, and rebuilds no more than they have changed."""

import json
import random
import shutil
from collections import defaultdict
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

from meta_ads_dagster import MetaAds
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.demo import rewrite
from meta_ads_dagster.demo.seeding import log_activity
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.scope import NO_SCOPE, Scope
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.sync import derive
from meta_ads_dagster.sync.step import Step
from meta_ads_dagster_tests.marts.frames import built_from

REPORT, DAILY, ACTIONS = "basic_ad_report", "ad_performance_daily", "ad_actions_daily"
PACING = "budget_pacing_daily"
OBJECTS = ["ad_accounts", "campaigns", "ad_sets", "ads", "ad_creatives", "custom_conversions"]
ANALYST = [table.path for table in load_settings({}).derived]


class Work:
    """What the syncs since the last `reset` have built and written, by derived table."""

    def __init__(self, workspace, monkeypatch):
        self._workspace, self._lake = workspace, Lake(str(workspace.lake))
        real = derive._rows

        def spy(state, config, to_build, later, scope):
            self.added[config.path] |= scope - to_build
            self.built[config.path] |= scope & to_build
            return real(state, config, to_build, later, scope)

        monkeypatch.setattr(derive, "_rows", spy)
        self.reset()

    def reset(self):
        self.built, self.added = defaultdict(Scope), defaultdict(Scope)
        self._versions = {path: t.version for path in ANALYST if (t := self._lake.open(path))}

    @property
    def written(self):
        commits = {p: self._lake.open(p).commits_since(v) for p, v in self._versions.items()}
        return {path: Scope.union(c.scope for c in own) for path, own in commits.items() if own}

    def days(self, *days_back):
        return Scope({self._workspace.account: Days.of(map(self._workspace.day, days_back))})


def assert_as_if_built_anew(workspace):
    """A copy of the lake builds its derived tables from nothing, but for the rows that it keeps."""
    copy = workspace.folder / "copy"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(workspace.lake, copy)
    configs = [config for config in load_settings().derived if (copy / config.path).exists()]
    for config in configs:
        if not config.table.keeps_rows:
            shutil.rmtree(copy / config.path)
    workspace.configure(lake=str(copy))
    assert MetaAds().sync(tables=[config.path for config in configs]).calls == 0
    workspace.configure(lake=None)
    for config in configs:
        fresh, key = pl.read_delta(str(copy / config.path)), config.table.key
        assert_frame_equal(workspace.table(config.path).sort(key), fresh.sort(key))


def sync_until_killed(monkeypatch, path, **options):
    """Once this table has its new rows, the sync writes nothing more, not even to the ledger."""
    real, is_dead = Step.load, False

    def load(step, load):
        nonlocal is_dead
        commit = None if is_dead else real(step, load)
        if is_dead := is_dead or load.config.path == path:
            patch.setattr(Step, "record", lambda _: None)
            raise RuntimeError("killed")
        return commit

    with monkeypatch.context() as patch:
        patch.setattr(Step, "load", load)
        assert not MetaAds().sync(**options).ok
    assert is_dead


def names(workspace, ad):
    return set(workspace.table(DAILY).filter(ad_id=ad)["ad_name"])


@pytest.mark.slow
@pytest.mark.parametrize("path", [REPORT, DAILY])
def test_a_commit_that_the_ledger_never_heard_of_is_followed(make_workspace, monkeypatch, path):
    workspace = make_workspace(
        ads=1, days=40, steady=True, tables=[REPORT, DAILY], custom_insights_lookback_window=1
    )
    workspace.sync()
    day = workspace.day(35)  # No refresh looks this far back.
    workspace.world.restate_spend(workspace.account, workspace.ad, day, "777")
    sync_until_killed(monkeypatch, path, since=day, until=day)
    assert workspace.table(REPORT).filter(date_start=day)["spend"].item() == 777

    status = json.loads(workspace.run("status", "--json", "--strict", status=1))
    assert status["accounts"][0]["tables"][DAILY]["states"]["stale"] == [[str(day), str(day)]]
    workspace.sync()
    assert workspace.table(DAILY).filter(date_start=day)["spend"].item() == 777
    assert_as_if_built_anew(workspace)
    workspace.run("status", "--strict")


@pytest.mark.slow
@pytest.mark.parametrize("objects", [["ads"], []])
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_name_that_is_changed_back_is_on_every_row_again(
    make_workspace, monkeypatch, objects, is_killed
):
    tables = [*objects, REPORT, DAILY]
    workspace = make_workspace(
        ads=1, days=6, steady=True, tables=tables, custom_insights_lookback_window=0
    )
    workspace.sync()
    (first,) = names(workspace, workspace.ad)
    workspace.world.edit(workspace.account, workspace.ad, name="Other")
    if is_killed:
        sync_until_killed(monkeypatch, DAILY)
    else:
        workspace.sync()
    assert names(workspace, workspace.ad) == {"Other"}
    workspace.world.edit(workspace.account, workspace.ad, name=first)
    workspace.sync()
    assert names(workspace, workspace.ad) == {first}


@pytest.mark.slow
def test_the_latest_name_counts_although_an_older_day_already_had_it(make_workspace):
    workspace = make_workspace(
        ads=1, days=6, steady=True, tables=[REPORT, DAILY], custom_insights_lookback_window=0
    )
    world, account, ad = workspace.world, workspace.account, workspace.ad
    workspace.sync()
    (first,) = names(workspace, ad)
    world.edit(account, ad, name="Other")
    workspace.sync()
    world.edit(account, ad, name=first)
    # One build follows both commits, whose days had only the first name before and after.
    workspace.configure(tables=[REPORT])
    workspace.sync("--from", workspace.day(4), "--to", workspace.day(4))
    workspace.wait(days=1)
    workspace.sync("--from", "today")
    workspace.configure(tables=[REPORT, DAILY])
    workspace.sync("--tables", DAILY)
    assert names(workspace, ad) == {first}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "choices"), [("signups", ["Sign  up", "Sign up"]), ("exchange_rates", ["A", "B"])]
)
def test_a_corrected_conversion_keeps_every_day(make_workspace, column, choices):
    workspace = make_workspace(
        ads=1, days=4, steady=True, tables=[REPORT, DAILY], reporting_currency="USD"
    )
    for choice in choices:
        workspace.configure(conversions={column: [choice]})
        workspace.world.move_today(workspace.account)
        workspace.sync()
        assert workspace.table(DAILY)["date_start"].n_unique() == 4


@pytest.mark.slow
def test_a_day_that_meta_gives_no_name_for_has_that_of_an_earlier_day(make_workspace):
    workspace = make_workspace(
        ads=1, days=4, steady=True, tables=[REPORT, DAILY], custom_insights_lookback_window=0
    )
    workspace.sync()
    (name,) = names(workspace, workspace.ad)

    def without_names(page):
        for row in page["data"]:
            if row["date_start"] == str(workspace.day(0)):
                del row["ad_name"]

    workspace.meta.fail_next(
        rewrite(without_names), when=lambda call: call.params.get("level") == "ad", times=99
    )
    for _ in range(2):
        workspace.world.move_today(workspace.account)
        workspace.sync()
        assert workspace.table(REPORT)["ad_name"].null_count() == 1
        assert names(workspace, workspace.ad) == {name}


@pytest.mark.slow
def test_older_activities_put_more_days_of_every_edited_ad_on_record(make_workspace):
    tables = ["ads", "ad_activities", REPORT, DAILY]
    workspace = make_workspace(ads=2, days=9, steady=True, tables=tables)
    world, account = workspace.world, workspace.world.account(workspace.account)
    first, second = world.ad_ids(workspace.account)
    for back in range(9):
        world.withdraw(workspace.account, second, workspace.day(back))
    account.objects["activities"].clear()
    world.edit(workspace.account, first, name="Renamed")

    def certain_days():
        return workspace.table(DAILY).filter(ad_id=first)["is_creative_certain"].sum()

    workspace.sync()
    assert certain_days() == 1
    log_activity(account, *account.locate(second), "name", account.now() - timedelta(days=4))
    account.changed()
    workspace.configure(tables=["ad_activities"])
    workspace.sync("--full-refresh", "--tables", "ad_activities")
    workspace.configure(tables=tables)
    workspace.sync("--tables", DAILY)
    assert workspace.table("ad_activities").height == 2
    assert certain_days() == 5


@pytest.mark.slow
def test_only_the_days_that_a_change_reaches_are_built(make_workspace, monkeypatch):
    workspace = make_workspace(ads=2, days=9, steady=True, tables=[*OBJECTS, REPORT, *ANALYST])
    world, account = workspace.world, workspace.account
    first, second = world.ad_ids(account)
    for back in (1, 2, 3, 7, 8):
        world.withdraw(account, second, workspace.day(back))
    workspace.sync()
    work = Work(workspace, monkeypatch)

    # Meta moves `amount_spent` and `budget_remaining`, which only the alerts declare.
    before = {path: workspace.table(path) for path in ("ad_accounts", "campaigns")}
    world.move_today(account)
    workspace.sync("--tables", ",".join(OBJECTS))
    assert workspace.table("ad_accounts")["amount_spent"].item() != (
        before["ad_accounts"]["amount_spent"].item()
    )
    assert workspace.table("campaigns")["budget_remaining"].item() != (
        before["campaigns"]["budget_remaining"].item()
    )
    assert ([path for path, scope in work.built.items() if scope], work.written) == (
        ["ad_alerts"],
        {},
    )
    workspace.sync()
    assert work.built[DAILY] == work.written[DAILY] == work.days(0)

    work.reset()
    world.edit(account, second, name="Renamed")
    workspace.sync("--tables", ",".join(OBJECTS))
    assert work.built[DAILY] == work.written[DAILY] == work.days(0, 4, 5, 6)
    assert (work.built[ACTIONS], names(workspace, second)) == (NO_SCOPE, {"Renamed"})
    workspace.sync()

    work.reset()
    (ad_set, *_) = world.true_objects(account, "adsets")
    world.edit(account, ad_set["campaign_id"], daily_budget="999")
    world.edit(account, ad_set["id"], bid_amount=5)
    workspace.sync("--tables", ",".join(OBJECTS))
    assert work.built[DAILY] == NO_SCOPE
    world.edit(account, ad_set["id"], optimization_goal="REACH")
    workspace.sync()
    assert workspace.table(DAILY).filter(optimization_goal="REACH")["date_start"].n_unique() == 1

    work.reset()
    new = world.add_ad(account)
    workspace.sync()
    assert work.built[DAILY] == work.written[DAILY] == work.days(0)
    assert set(workspace.table(DAILY)["ad_id"]) == {first, second, new}
    assert_as_if_built_anew(workspace)


@pytest.mark.slow
@pytest.mark.parametrize("rows_per_pass", [100_000, 2])
def test_a_corrected_rate_rebuilds_only_its_days(make_workspace, monkeypatch, rows_per_pass):
    monkeypatch.setattr(derive, "_ROWS_PER_PASS", rows_per_pass)
    workspace = make_workspace(ads=1, days=9, steady=True, tables=[REPORT, DAILY])
    workspace.configure(reporting_currency="EUR", exchange_rates="rates.csv")

    def sync_with(rates):
        lines = (f"{workspace.day(back)},USD,{rate}" for back, rate in rates.items())
        (workspace.folder / "rates.csv").write_text("\n".join(["date,currency,rate", *lines]))
        workspace.sync()

    sync_with({8: 1, 6: 2, 3: 3})
    work = Work(workspace, monkeypatch)
    sync_with({8: 1, 6: 5, 3: 3})
    assert work.added[DAILY] == work.written[DAILY] == work.days(6, 5, 4)
    assert work.built[DAILY] == NO_SCOPE
    rows = workspace.table(DAILY).sort("date_start")
    assert (rows["spend_reporting"] / rows["spend"]).to_list() == [1, 1, 5, 5, 5, 3, 3, 3, 3]


@pytest.mark.slow
def test_a_setting_that_only_adds_columns_is_applied_to_the_stored_rows(
    make_workspace, monkeypatch
):
    tables = ["ad_accounts", "campaigns", REPORT, DAILY, PACING]
    workspace = make_workspace(accounts=2, ads=2, days=4, steady=True, tables=tables)
    workspace.sync()
    work = Work(workspace, monkeypatch)
    for setting in (
        {"naming": {"campaign": "{theme} {number}"}, "clients": {"Acme": [workspace.account]}},
        {"naming": {"campaign": "{theme} {_}"}, "clients": {"Zeta": [workspace.account]}},
    ):
        workspace.configure(**setting)
        workspace.sync("--tables", f"{DAILY},{PACING}")
    assert (work.built[DAILY], work.built[PACING]) == (NO_SCOPE, NO_SCOPE)
    rows = workspace.table(DAILY)
    assert set(rows["client"]) == {"Zeta", None}
    assert rows["theme"].to_list() == [name.split()[0] for name in rows["campaign_name"]]
    assert "number" not in rows.columns

    workspace.configure(conversions={"visits": ["landing_page_view"]}, clients={})
    workspace.sync("--tables", f"{DAILY},{PACING}")
    assert work.built[DAILY] == Scope.whole(workspace.world.account_ids)
    assert_as_if_built_anew(workspace)


@pytest.mark.slow
@pytest.mark.parametrize("rows_per_pass", [100_000, 2])
def test_pacing_is_built_from_the_changed_day_on(make_workspace, monkeypatch, rows_per_pass):
    monkeypatch.setattr(derive, "_ROWS_PER_PASS", rows_per_pass)
    tables = ["ad_accounts", "campaigns", "ad_sets", "object_changes", REPORT, PACING]
    workspace = make_workspace(ads=1, days=45, steady=True, tables=tables)
    world, account, day = workspace.world, workspace.account, workspace.day(2)
    (campaign,) = world.true_objects(account, "campaigns")
    started = f"{world.first_day}T12:00:00+0000"
    world.edit(account, campaign["id"], daily_budget="0", lifetime_budget="900000")
    world.edit(account, campaign["id"], start_time=started)
    workspace.sync()
    work = Work(workspace, monkeypatch)
    world.restate_spend(account, workspace.ad, day, "77")
    workspace.sync("--from", day, "--to", day)
    assert work.built[PACING] == work.days(2).onward()
    assert work.written[PACING] == work.days(2, 1, 0)
    spend = workspace.table(REPORT).sort("date_start")["spend"]
    pacing = workspace.table(PACING).sort("date_start")
    assert pacing["lifetime_spend"].to_list() == spend.cum_sum().to_list()
    assert_as_if_built_anew(workspace)


@pytest.mark.slow
@pytest.mark.parametrize("gone", ["files", "commits"])
def test_without_the_history_all_is_built_and_only_what_differs_is_written(
    make_workspace, monkeypatch, gone
):
    workspace = make_workspace(ads=2, days=5, steady=True, tables=["ads", REPORT, DAILY])
    second = workspace.world.ad_ids(workspace.account)[1]
    for back in (1, 2, 4):
        workspace.world.withdraw(workspace.account, second, workspace.day(back))
    workspace.sync()
    workspace.configure(tables=["ads"])
    for name in ("Once", "Twice"):
        workspace.world.edit(workspace.account, second, name=name)
        workspace.sync()
    ads = DeltaTable(workspace.lake / "ads")
    if gone == "files":
        assert ads.vacuum(0, dry_run=False, enforce_retention_duration=False)
    else:
        ads.create_checkpoint()
        for version in range(ads.version()):
            (workspace.lake / "ads" / "_delta_log" / f"{version:020}.json").unlink()

    work = Work(workspace, monkeypatch)
    workspace.configure(tables=["ads", REPORT, DAILY])
    workspace.sync("--tables", DAILY)
    assert work.built[DAILY] == Scope.whole([workspace.account])
    assert work.written == {DAILY: work.days(0, 3)}
    assert names(workspace, second) == {"Twice"}


def test_a_table_cannot_use_a_column_that_it_has_not_declared():
    config = load_settings({}).table("ad_set_targeting")
    stored = {"ad_sets": pl.LazyFrame({"account_id": "1", "id": "8", "budget_remaining": 5})}
    assert built_from(config, stored)["adset_id"].to_list() == ["8"]

    def build(inputs):
        return config.table.build(inputs).filter(pl.col("budget_remaining") > 0)

    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="budget_remaining"):
        built_from(replace(config, table=replace(config.table, build=build)), stored)


@pytest.mark.slow
def test_exactly_the_held_back_days_are_marked_until_meta_answers_again(make_workspace):
    tables = ["ad_accounts", "campaigns", REPORT, DAILY, ACTIONS, PACING]
    workspace = make_workspace(accounts=2, ads=2, days=5, steady=True, tables=tables)
    workspace.sync()
    day = workspace.day(2)

    def marked():
        (days,) = {
            frozenset(rows.filter("_is_held_back").select("account_id", "date_start").rows())
            for rows in map(workspace.table, (DAILY, ACTIONS, PACING))
        }
        return days

    def without_the_day(page):
        page["data"] = [row for row in page["data"] if row["date_start"] != str(day)]

    def is_the_report(call):
        return call.account_id == workspace.account and call.params.get("level") == "ad"

    assert marked() == set()
    before = workspace.table(DAILY).drop("_is_held_back").sort("ad_id", "date_start")
    workspace.meta.fail_next(rewrite(without_the_day), when=is_the_report, times=99)
    assert MetaAds().sync().held_back
    assert marked() == {(workspace.account, day)}
    assert workspace.table(DAILY).drop("_is_held_back").sort("ad_id", "date_start").equals(before)
    assert_as_if_built_anew(workspace)

    workspace.meta.clear_faults()
    workspace.sync()
    assert marked() == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "objects", "rows_per_pass"),
    [(1, OBJECTS, 100_000), (2, [], 20), (3, [*OBJECTS, "ad_activities"], 4)],
)
def test_after_any_history_each_table_equals_a_fresh_build(
    make_workspace, monkeypatch, seed, objects, rows_per_pass
):
    monkeypatch.setattr(derive, "_ROWS_PER_PASS", rows_per_pass)
    tables = [*objects, REPORT, *(ANALYST if objects else [DAILY, ACTIONS])]
    workspace = make_workspace(
        accounts=2, ads=3, days=8, seed=seed, tables=tables, custom_insights_lookback_window=1
    )
    workspace.configure(reporting_currency="USD", exchange_rates="rates.csv")
    world, draw = workspace.world, random.Random(seed)

    def any_object(edge):
        account = draw.choice(world.account_ids)
        return account, draw.choice(world.true_objects(account, edge))["id"]

    def any_day():
        return workspace.day(draw.randrange(7))

    def rename():
        world.edit(*any_object(draw.choice(["ads", "adsets", "campaigns"])), name=draw.choice("AB"))

    def swap_creative():
        account, creative = any_object("adcreatives")
        world.edit(account, draw.choice(world.ad_ids(account)), creative={"id": creative})

    def correct_rates():
        days = (f"{workspace.day(back)},JPY,0.00{draw.choice('677')}" for back in range(-1, 20))
        (workspace.folder / "rates.csv").write_text("\n".join(["date,currency,rate", *days]))

    def import_a_day():
        (folder := workspace.folder / "export").mkdir(exist_ok=True)
        ad = draw.choice([workspace.ad, "71"])
        row = f"2020-01-0{draw.choice('12')},{workspace.account},{ad},{draw.choice('CD')},"
        header = "date,account_id,ad_id,ad_name,spend"
        (folder / "basic_ad.csv").write_text(f"{header}\n{row}{draw.randrange(9)}")
        MetaAds().import_history("fivetran", folder)

    def sync_a_day_and_die():
        day = any_day()
        sync_until_killed(monkeypatch, draw.choice([REPORT, DAILY]), since=day, until=day)

    changes = [
        rename,
        rename,
        swap_creative,
        correct_rates,
        import_a_day,
        sync_a_day_and_die,
        lambda: world.edit(*any_object("campaigns"), daily_budget=draw.choice(["500", "900"])),
        lambda: world.restate_spend(*any_object("ads"), any_day(), Decimal(draw.randrange(40, 60))),
        lambda: world.withdraw(*any_object("ads"), any_day()),
        lambda: world.add_ad(draw.choice(world.account_ids)),
        lambda: world.pause(*any_object("adsets")),
        lambda: world.edit(
            *any_object("adsets"), optimization_goal=draw.choice(["REACH", "VALUE"])
        ),
        lambda: workspace.wait(days=1),
        lambda: MetaAds().sync(tables=[draw.choice(tables)]),
        lambda: MetaAds().sync(accounts=draw.choice(world.account_ids)),
    ]
    correct_rates()
    workspace.sync()
    for _ in range(4):
        for change in draw.sample(changes, 7):
            workspace.wait(minutes=7)
            change()
        MetaAds().sync()
        assert_as_if_built_anew(workspace)
