"""The cookbook, the analyst tables and the report on one lake, against the stand-in's events."""

import re
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster_tests.pages import ROOT, examples

WEB_PURCHASES = ("buys_1d", "buys_7d", "buys_view")
PURCHASES = (*WEB_PURCHASES, "app_buys")
VALUES = [f"{name}_value" for name in PURCHASES]
RESULTS = (*WEB_PURCHASES, "leads", "installs")
TABLES = [
    *("ad_accounts", "campaigns", "ad_sets", "ads", "ad_creatives", "custom_conversions"),
    *("basic_ad_report", "demographics_age_report", "asset_image_report"),
    *("campaign_reach_7d_report", "object_changes", "creative_directory", "ad_links"),
    *("ad_performance_daily", "ad_actions_daily", "budget_pacing_daily"),
]


class Truth:
    """Sums of the events that the stand-in makes its answers from."""

    def __init__(self, world):
        self.rows = []
        for account in world.account_ids:
            ads = {ad["id"]: ad for ad in world.true_objects(account, "ads")}
            for (ad, day), events in world.true_events(account).items():
                labels = {"account": account, "ad": ad, "day": day}
                parents = {"campaign": ads[ad]["campaign_id"], "adset": ads[ad]["adset_id"]}
                creative = {"creative": ads[ad]["creative"]["id"]}
                self.rows.append(events | labels | parents | creative)

    def sum(self, *measures, by, days=None):
        sums = defaultdict(int)
        for row in self.rows:
            if days is None or row["day"] in days:
                key = row[by] if isinstance(by, str) else tuple(row[each] for each in by)
                sums[key] += sum(row[name] for name in measures)
        is_money = measures[0] == "spend" or measures[0] in VALUES
        return {key: n / 10**6 if is_money else n for key, n in sums.items() if n}


def ratios(above, below):
    return {key: above.get(key, 0) / number for key, number in below.items()}


def days_back(today, first, last):
    return {today - timedelta(back) for back in range(last, first + 1)}


@pytest.mark.slow
def test_every_answer_is_true(make_workspace):
    # DuckDB's `current_date` is on the real clock. The second campaign gets no results from Meta.
    workspace = make_workspace(
        accounts=2,
        ads=9,
        days=30,
        now=None,
        meta={"goals_without_results": {"leads"}},
        thumbnails=True,
        clients={"acme": ["1733000000000001"]},
        tables=TABLES,
    )
    world, account = workspace.world, workspace.account
    workspace.sync()
    day = workspace.day(2)
    first_total = world.true_frame(account, since=day, until=day)["spend"].sum()
    world.restate_spend(account, workspace.ad, day, "123.45")
    campaign = world.true_objects(account, "ads")[-1]["campaign_id"]
    world.edit(account, campaign, name="Renamed")
    workspace.sync()
    truth = Truth(world)
    check_performance(workspace, truth)
    check_cookbook(workspace, truth, day, first_total)
    check_report(workspace, truth)


def check_performance(workspace, truth):
    rows = workspace.table("ad_performance_daily")
    for column, measures in {
        "results": RESULTS,
        "landing_page_views": ["landings"],
        "outbound_clicks": ["links"],
        "video_plays": ["plays"],
        "video_views": ["views"],
        "thruplays": ["thruplays"],
        "purchases_1d_view": ["buys_view"],
        **{f"video_p{n}": [f"p{n}"] for n in (25, 50, 75, 100)},
    }.items():
        assert not rows[column].has_nulls(), column
        stored = rows.filter(pl.col(column) > 0).select("ad_id", "date_start", column).rows()
        assert {row[:2]: row[2] for row in stored} == truth.sum(*measures, by=("ad", "day")), column


def check_cookbook(workspace, truth, restated_day, first_total):
    world, today = workspace.world, datetime.now(UTC).date()
    cookbook = (ROOT / "docs" / "analysis.md").read_text(encoding="utf-8").split("\n## ")[1]
    unasked = set(re.findall(r"(?m)^### (.+)", cookbook))

    def answer(heading):
        unasked.remove(heading)
        (query,) = examples("analysis.md", "sql", heading)
        rows = MetaAds().sql(query).with_columns(pl.selectors.decimal().cast(pl.Float64))
        assert rows.height, heading
        return rows

    def assert_equal(rows, key, column, expected):
        found = {k: v for k, v in rows.select(key, column).rows() if v}
        assert found == pytest.approx({k: v for k, v in expected.items() if v}), column

    rows = answer("Spend and CPC by campaign and day").filter(date_start=restated_day)
    sums = {"by": "campaign", "days": {restated_day}}
    cpc = ratios(truth.sum("spend", **sums), truth.sum("links", "other_clicks", **sums))
    assert_equal(rows, "campaign_id", "cpc", cpc)
    assert "Renamed" in rows["campaign_name"]

    rows = answer("Cost per result over the last 7 whole days")
    sums = {"by": "campaign", "days": days_back(today, 7, 1)}
    costs = ratios(truth.sum("spend", **sums), truth.sum(*RESULTS, **sums))
    assert_equal(rows, "campaign_id", "cost_per_result", costs)

    rows = answer("Return on ad spend over the last 28 whole days")
    sums = {"by": "campaign", "days": days_back(today, 28, 1)}
    roas = ratios(truth.sum(*VALUES, **sums), truth.sum("spend", **sums))
    assert_equal(rows, "campaign_id", "roas", roas)

    rows, views = answer("Which videos hook and hold"), truth.sum("views", by="creative")
    hooks = ratios(views, truth.sum("impressions", by="creative"))
    assert_equal(rows, "creative_id", "hook_rate", hooks)
    assert_equal(
        rows, "creative_id", "hold_rate", ratios(truth.sum("thruplays", by="creative"), views)
    )

    shown = Counter()
    for row in world.true_insights(workspace.account, breakdowns=["image_asset"]):
        shown[row["image_asset"]["hash"]] += int(row["impressions"])
    rows = answer("Which image gets the clicks").filter(account_id=workspace.account)
    assert_equal(rows, "image_asset_hash", "impressions", shown)

    rows = answer("Which budgets are off pace")
    week = days_back(today, 1 + (today - timedelta(1)).isoweekday() % 7, 1)
    spend = truth.sum("spend", by="campaign", days=week) | truth.sum("spend", by="adset", days=week)
    caps = {
        # The ad sets of the campaign for leads share their budgets.
        node["id"]: (8.4 if edge == "adsets" else 7) * int(node["daily_budget"]) / divisor
        for account, divisor in zip(world.account_ids, (100, 1), strict=True)
        for edge in ("campaigns", "adsets")
        for node in world.true_objects(account, edge)
        if "daily_budget" in node and node["effective_status"] == "ACTIVE"
    }
    assert_equal(rows, "holder_id", "weekly_cap", caps)
    assert_equal(rows, "holder_id", "week_spend", {id_: spend.get(id_) for id_ in caps})

    orders = ["Bestsellers 1,10", "Renamed,5", "Bestsellers 1,1", "Newsletter,7"]
    (workspace.folder / "orders.csv").write_text("\n".join(["utm_campaign,total", *orders]))
    campaign = world.true_objects(workspace.account, "campaigns")[-1]["id"]
    # The other account has a campaign of that first name too.
    assert set(answer("A shop's orders by campaign").rows()) == {(campaign, 1, 5), (None, 3, 18)}

    changes = answer("What changed this week").select("attribute", "old_value", "new_value")
    assert changes.rows() == [("name", "Bestsellers 1", "Renamed")]

    rows = answer("How many people were reached")
    reached = {
        row["campaign_id"]: int(row.get("reach", 0))
        for account in world.account_ids
        for row in world.true_insights(
            account,
            level="campaign",
            since=world.today(account) - timedelta(7),
            until=world.today(account) - timedelta(1),
            fields=["campaign_id", "reach"],
            time_increment="all_days",
        )
    }
    assert_equal(rows, "campaign_id", "reach", reached)

    bought = sum(truth.sum(*PURCHASES, by="account").values())
    assert answer("Purchases by age")["purchases"].sum() == bought

    rows = answer("Custom conversions and custom pixel events").filter(account_currency="USD")
    named = {"Same-day order": "buys_1d", "Première commande": "buys_view"}
    counts = {
        name: truth.sum(each, by="account")[workspace.account] for name, each in named.items()
    }
    assert_equal(rows, "action_name", "count", counts)

    (changed,) = answer("Why a day differs from Ads Manager").to_dicts()
    total_now = truth.sum("spend", by="account", days={restated_day})[workspace.account]
    assert (changed["date_start"], changed["first_total"]) == (restated_day, float(first_total))
    assert changed["total_now"] == changed["ad_rows"] == pytest.approx(total_now)
    assert unasked == {"Cost per qualified lead"}  # It has a test of its own, among the leads'.

    spend = {account: world.true_frame(account)["spend"].sum() for account in world.account_ids}
    for snippet in examples("analysis.md", "python"):
        exec(snippet, names := {})
        rows = names["spend"]
        assert dict(rows if isinstance(rows, list) else rows.rows()) == spend


def check_report(workspace, truth):
    today, other = workspace.day(0), workspace.world.account_ids[1]
    week = days_back(today, today.isoweekday() + 6, today.isoweekday())
    both = ("--accounts", f"{workspace.account},{other}")
    workspace.run("report", "--out", "week.xlsx", "--to", max(week), *both)
    assert not workspace.meta.calls
    sheets = pl.read_excel("week.xlsx", sheet_id=0, engine="openpyxl")
    before = {day - timedelta(7) for day in week}
    for column, days in {"Spend": week, "Spend, period before": before}.items():
        spend = truth.sum("spend", by="account", days=days)
        expected = {"USD": spend[workspace.account], "JPY": spend[other]}
        assert dict(sheets["Summary"].select("Currency", column).rows()) == pytest.approx(expected)
    campaigns = sheets["Campaigns"].filter(pl.col("Results") > 0).select("Campaign id", "Results")
    assert dict(campaigns.rows()) == truth.sum(*RESULTS, by="campaign", days=week)
    assert set(sheets["Checks"]["Status"]) == {"matches Meta"}

    written = MetaAds().report("acme.html", client="acme", until=max(week))
    page = written.path.read_text(encoding="utf-8")
    assert (written.ok, written.since, written.until) == (True, min(week), max(week))
    assert f"{truth.sum('spend', by='account', days=week)[workspace.account]:,.2f}" in page
    assert "JPY" not in page
    assert set(re.findall(r'(?:src|href)="(#|data:image/png|[^"]*)', page)) == {
        "#",
        "data:image/png",
    }

    unfinished = MetaAds().report("today.xlsx", accounts=workspace.account, since=today)
    assert unfinished.unconfirmed["date_start"].to_list() == [today]
    workspace.run("report", "--out", "week.doc", *both, status=2)
    workspace.run("report", "--out", "week.html", "--to", workspace.day(60), *both, status=1)
