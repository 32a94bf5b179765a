"""The analyst tables through whole syncs, against the stand-in's true answer."""

import os
import shutil
from decimal import Decimal

import polars as pl
import pytest
import yaml

from meta_ads_dagster import MetaAds
from meta_ads_dagster.demo import rewrite
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster.sync import derive
from meta_ads_dagster_tests.pages import examples

PERFORMANCE, ACTIONS = "ad_performance_daily", "ad_actions_daily"
DAILY = ["basic_ad_report", PERFORMANCE]


def by_ad_day(rows, *columns):
    return {row[:2]: row[2:] for row in rows.select("ad_id", "date_start", *columns).rows()}


def assert_purchases_true(workspace):
    truth = workspace.world.true_purchases(workspace.account)
    rows = workspace.table(PERFORMANCE)
    assert truth
    assert by_ad_day(rows.filter(pl.col("purchases") > 0), "purchases", "purchase_value") == truth
    assert by_ad_day(rows, "spend") == by_ad_day(workspace.table("basic_ad_report"), "spend")


@pytest.mark.parametrize("form", ["struct", "json", "map"])
def test_a_purchase_listed_three_times_counts_once(make_workspace, form):
    workspace = make_workspace(days=4, tables=[*DAILY, ACTIONS], action_columns=form)
    summary = workspace.sync("--verbose")
    assert_purchases_true(workspace)
    actions = workspace.table(ACTIONS)
    assert (
        actions.filter(pl.col("action_type").str.ends_with("purchase"))["action_type"].n_unique()
        >= 3
    )
    omni = by_ad_day(actions.filter(action_type="omni_purchase"), "count", "value")
    assert omni == workspace.world.true_purchases(workspace.account)
    assert [ACTIONS, str(actions.height)] in [line.split()[:2] for line in summary.splitlines()]


@pytest.mark.parametrize("form", ["struct", "json", "map"])
def test_a_purchase_type_that_meta_lists_in_two_parts_counts_both(make_workspace, form):
    meta = {"split_action_types": {"omni_purchase"}}
    workspace = make_workspace(days=4, tables=DAILY, action_columns=form, meta=meta)
    assert not MetaAds().sync().notes
    assert_purchases_true(workspace)


def test_a_long_history_is_written_in_passes_and_one_commit(make_workspace, monkeypatch):
    monkeypatch.setattr(derive, "_ROWS_PER_PASS", 10)
    workspace = make_workspace(ads=2, days=50, steady=True, tables=["basic_ad_report"])
    workspace.sync()
    workspace.configure(tables=DAILY)
    workspace.sync()
    assert_purchases_true(workspace)
    assert workspace.table(PERFORMANCE).height == 100
    assert Lake(str(workspace.lake)).open(PERFORMANCE).version == 1


@pytest.mark.slow
def test_they_follow_repairs_and_survive_a_crash(make_workspace, monkeypatch):
    workspace = make_workspace(days=10, tables=DAILY, custom_insights_lookback_window=1)
    workspace.sync()

    workspace.world.add_purchase(workspace.account, workspace.ad, workspace.day(8), "49.90")
    workspace.world.withdraw(workspace.account, workspace.ad, workspace.day(7))
    workspace.sync()
    assert_purchases_true(workspace)
    assert (workspace.ad, workspace.day(7)) not in by_ad_day(workspace.table(PERFORMANCE))

    workspace.world.add_purchase(workspace.account, workspace.ad, workspace.day(6), "10")
    before = workspace.table(PERFORMANCE)["purchases"].sum()
    with monkeypatch.context() as patch:
        patch.setattr("meta_ads_dagster.sync.tables.sync_derived", lambda *_: 1 / 0)
        workspace.sync("--from", workspace.day(6), "--to", workspace.day(6), status=1)
    assert workspace.table(PERFORMANCE)["purchases"].sum() == before
    workspace.sync()
    assert workspace.day(6) not in workspace.days_asked()
    assert_purchases_true(workspace)


@pytest.mark.slow
def test_they_are_rebuilt_from_the_lake_with_no_call(make_workspace):
    workspace = make_workspace(days=4, tables=DAILY)
    workspace.sync()

    def rebuild():
        workspace.sync("--tables", PERFORMANCE)
        assert list(workspace.meta.calls) == []

    shutil.rmtree(workspace.lake / PERFORMANCE)
    rebuild()
    assert_purchases_true(workspace)

    workspace.configure(**yaml.safe_load(examples("analysis.md", "yaml", "Conversions")[0]))
    rebuild()
    truth = workspace.world.true_insights(workspace.account, fields=["actions"])
    listed = [action for row in truth for action in row["actions"]]
    for column, kind in [
        ("visits", "landing_page_view"),
        ("purchases", "offsite_conversion.fb_pixel_purchase"),
    ]:
        expected = sum(int(each["value"]) for each in listed if each["action_type"] == kind)
        assert workspace.table(PERFORMANCE)[column].sum() == expected > 0


@pytest.mark.slow
def test_an_unreadable_lookup_fails_until_it_is_mended(make_workspace):
    workspace = make_workspace(days=4, tables=["basic_ad_report", "custom_conversions", ACTIONS])
    workspace.sync()
    shutil.rmtree(workspace.lake / ACTIONS)
    damage = workspace.lake / "custom_conversions" / "_delta_log" / f"{2:020}.json"
    damage.write_text('{"protocol":{"minReaderVersion":99,"minWriterVersion":99}}')
    assert "custom_conversions" in workspace.sync("--tables", ACTIONS, status=1)
    damage.unlink()
    workspace.sync("--tables", ACTIONS)
    assert not load_ledger(Lake(str(workspace.lake))).history(ACTIONS, "").failures
    names = {
        each["name"]
        for each in workspace.world.true_objects(workspace.account, "customconversions")
    }
    assert set(workspace.table(ACTIONS).drop_nulls("custom_conversion_id")["action_name"]) & names


@pytest.mark.slow
def test_the_directory_has_every_ad_as_it_is_today(make_workspace):
    objects = ["ads", "ad_sets", "campaigns", "ad_accounts", "ad_creatives"]
    workspace = make_workspace(ads=7, days=4, tables=[*objects, "ad_directory"])
    world, account = workspace.world, workspace.account

    def true_ads():
        return sorted(world.true_objects(account, "ads"), key=lambda ad: ad["id"])

    workspace.sync("--tables", "ads")
    assert workspace.table("ad_directory")["campaign_name"].is_null().all()

    ads = true_ads()
    world.edit(account, ads[0]["campaign_id"], name="Spring & sale", daily_budget="12345")
    world.delete(account, ads[1]["id"])
    workspace.sync()
    rows = workspace.table("ad_directory").sort("ad_id")
    parents = {
        each["id"]: each["name"]
        for edge in ("adsets", "campaigns")
        for each in world.true_objects(account, edge)
    }
    assert rows.select("ad_id", "ad_effective_status", "adset_name", "campaign_name").rows() == [
        (ad["id"], ad["effective_status"], parents[ad["adset_id"]], parents[ad["campaign_id"]])
        for ad in true_ads()
    ]
    assert rows["ad_status"][1] == "DELETED"
    first = rows.select("campaign_daily_budget", "utm_source", "utm_campaign", "utm_content").row(0)
    assert first == (Decimal("123.45"), "facebook", "Spring & sale", ads[0]["id"])
    # Each creative keeps its link in another place, and the seventh promotes a post.
    links = [f"https://shop.example.com/p/{n}" for n in (1, "2?ref=feed", 3, 4, 5, 6)]
    assert rows["landing_url"].to_list() == [*links, None]


@pytest.mark.slow
def test_it_is_built_for_days_from_before_a_start_date_that_has_moved(make_workspace):
    workspace = make_workspace(days=4, tables=["basic_ad_report"])
    workspace.sync()
    (home := workspace.folder / "dagster").mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    os.environ["DAGSTER_HOME"] = str(home)
    workspace.configure(start_date=workspace.day(1), tables=DAILY)
    workspace.sync()
    assert_purchases_true(workspace)


@pytest.mark.slow
def test_from_reads_its_source_again_and_link_clicks_fall_back_on_actions(make_workspace):
    def without_inline_clicks(page):
        for row in page["data"]:
            row.pop("inline_link_clicks", None)

    workspace = make_workspace(days=2, tables=DAILY)
    workspace.sync()
    before = workspace.table(PERFORMANCE)
    shutil.rmtree(workspace.lake / "basic_ad_report")
    workspace.meta.fail_next(
        rewrite(without_inline_clicks), when=lambda c: c.params["level"] == "ad"
    )
    workspace.sync("--tables", PERFORMANCE, "--from", workspace.day(1))
    assert workspace.table("basic_ad_report")["inline_link_clicks"].is_null().all()
    assert workspace.table(PERFORMANCE)["link_clicks"].sum() == before["link_clicks"].sum() > 0


@pytest.mark.slow
def test_a_report_needs_no_sync_after_the_definition_has_changed(make_workspace):
    tables = [*DAILY, "ad_accounts", "campaigns", "budget_pacing_daily"]
    workspace = make_workspace(ads=2, days=12, steady=True, tables=tables)
    workspace.sync()

    def sheets():
        assert MetaAds().report("week.xlsx", accounts=workspace.account).ok
        return pl.read_excel("week.xlsx", sheet_id=0, raise_if_empty=False, engine="openpyxl")

    before = sheets()
    workspace.configure(clients={"Acme": [workspace.account]})
    after = sheets()
    assert before["Budgets"].height == 1
    assert all(after[name].equals(before[name]) for name in ("Campaigns", "Budgets", "Checks"))


@pytest.mark.slow
def test_a_report_builds_what_is_stale_and_warns_no_client(make_workspace, monkeypatch):
    tables = [*DAILY, "ad_accounts", "campaigns", "object_changes", "budget_pacing_daily"]
    workspace = make_workspace(accounts=2, ads=1, days=6, steady=True, tables=tables)
    world, account, day = workspace.world, workspace.account, workspace.day(3)
    (campaign,) = world.true_objects(account, "campaigns")
    workspace.sync()
    workspace.wait(hours=1)
    world.restate_spend(account, workspace.ad, day, 999)
    world.edit(account, campaign["id"], daily_budget="100")
    with monkeypatch.context() as patch:
        patch.setattr(derive, "_waves", lambda _: [])
        MetaAds().sync(since=day, until=day)
        MetaAds().sync(tables="campaigns")
    assert workspace.table(PERFORMANCE).filter(account_id=account)["spend"].max() < 999

    for id_ in reversed(world.account_ids):
        assert MetaAds().report("day.xlsx", accounts=id_, since=day, until=day).ok
    budgets = pl.read_excel("day.xlsx", sheet_name="Budgets", engine="openpyxl")
    assert budgets.select("Spend", "Daily budgets, summed").row(0) == (
        999,
        int(campaign["daily_budget"]) / 100,
    )
    assert pl.read_excel("day.xlsx", sheet_name="Summary", engine="openpyxl")["Spend"].item() == 999
