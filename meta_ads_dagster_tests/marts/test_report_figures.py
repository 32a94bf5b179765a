"""The report's figures and page, from a few rows."""

import io
from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from meta_ads_dagster.config.derived import INPUT_TABLES
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.planning.state import State
from meta_ads_dagster.tools.report.figures import Sources, report_figures
from meta_ads_dagster.tools.report.measures import SUMMED, result_name
from meta_ads_dagster.tools.report.page import featured_creatives, render_page
from meta_ads_dagster.tools.report.period import Period, choose_period
from meta_ads_dagster.tools.report.reconciliation import check_days, labelled
from meta_ads_dagster.tools.report.sheets import write_sheets
from meta_ads_dagster_tests.marts.frames import march

PERIOD = Period(march(3), march(4))
CURRENCIES = {"1": "USD", "2": "USD", "3": "JPY"}
PERFORMANCE = INPUT_TABLES["ad_performance_daily"]
LEAD, CLICK = "actions:lead", "actions:link_click"


def row(ad, spend, results=1, indicator=LEAD, *, day=3, account="1", campaign="c", **more):
    return {
        **dict.fromkeys(SUMMED, 0),
        **dict.fromkeys(("ad_id", "ad_name", "adset_id", "creative_id"), ad),
        **dict.fromkeys(("campaign_id", "campaign_name"), campaign),
        "account_id": account,
        "is_creative_certain": True,
        "account_currency": CURRENCIES[account],
        "date_start": march(day),
        "spend": Decimal(spend),
        "results": results,
        "result_indicator": indicator,
    } | more


def figures(*rows, totals=None, schema=PERFORMANCE.schema, states=None):
    performance = pl.LazyFrame(list(rows), schema)
    days = pl.LazyFrame(
        {"account_id": id_, "account_name": id_, "currency": currency, "date_start": day}
        | {"state": (states or {}).get((id_, day.day), State.LOADED).value}
        for id_, currency in CURRENCIES.items()
        for day in PERIOD.with_previous.days
    ).with_columns(is_stored=pl.col("state") != State.MISSING, has_total=True)
    meta = pl.LazyFrame(totals, schema) if totals else performance
    texts = ("account_id", "creative_id", "format", "headline", "text")
    sources = Sources(
        performance=performance,
        checks=check_days(days, performance, meta),
        pacing=pl.LazyFrame(schema=INPUT_TABLES["budget_pacing_daily"].schema),
        creatives=pl.LazyFrame(schema=dict.fromkeys(texts, pl.String)),
    )
    return report_figures(sources, PERIOD)


@pytest.mark.parametrize(
    ("since", "until", "today", "expected"),
    [
        (None, None, 14, (1, 7)),
        (None, None, 15, (8, 14)),
        (10, None, 15, (10, 14)),
        (15, None, 15, (15, 15)),
        (None, 12, 15, (6, 12)),
    ],
)
def test_the_period_is_the_last_whole_week_unless_given(since, until, today, expected):
    period = choose_period(since and march(since), until and march(until), march(today))
    assert (period.first.day, period.last.day) == expected


@pytest.mark.parametrize(
    ("since", "until"),
    [(march(9), march(8)), (march(20), None), (date(2020, 1, 1), None), (None, date.min)],
)
def test_an_impossible_period_is_refused(since, until):
    with pytest.raises(SettingsError):
        choose_period(since, until, march(15))


def test_currencies_kinds_of_result_and_reach_are_never_added():
    found = figures(
        row("a", 10, 2),
        row("b", 30, 3, account="2"),
        row("c", 5, 50, CLICK),
        row("d", 7, 900, "reach", campaign="people"),
        row("e", 1000, 4, account="3", account_currency=None),
    )
    assert found.headline.select("currency", "spend").rows() == [("JPY", 1000), ("USD", 52)]
    assert found.results.select("currency", "result_name", "results", "cost_per_result").rows() == [
        ("JPY", "Leads", 4, 250),
        ("USD", "Leads", 5, 8),
        ("USD", "Reach", None, None),
        ("USD", "Link clicks", 50, 0.1),
    ]
    mixed = found.campaigns.filter(account_id="1", campaign_id="c")
    assert mixed.select("spend", "results", "cost_per_result").rows() == [(15, None, None)]


@pytest.mark.parametrize(("converted", "total"), [(Decimal(6), 15), (None, None)])
def test_currencies_are_combined_only_at_known_rates(converted, total):
    schema = load_settings({"reporting_currency": "EUR"}).table(PERFORMANCE.name).table.schema
    euros = {"reporting_currency": "EUR"}
    found = figures(
        row("a", 10, spend_reporting=Decimal(9), **euros),
        row("b", 1000, account="3", spend_reporting=converted),
        row("c", 4, day=1, campaign="stopped", spend_reporting=Decimal(3), **euros),
        schema=schema,
    )
    assert found.combined.select("currency", "spend", "previous_spend").rows() == [
        ("EUR", total, 3)
    ]
    page = render_page(found, title="", made_on=march(5), pictures={}, decimals={})
    assert ("15.00 <small>EUR" in page) == bool(total)


def test_an_unknown_figure_makes_its_sum_unknown_and_a_stopped_campaign_stays():
    found = figures(
        row("a", 10, purchase_value=None),
        row("a", 10, 0, CLICK, day=4, purchase_value=Decimal(5)),
        row("a", 5, day=1),
        row("b", 35, day=2, campaign="stopped"),
    )
    assert found.headline.select("spend_change", "purchase_value").row(0) == (-0.5, None)
    columns = ("campaign_id", "spend", "spend_change", "cost_per_result")
    assert found.campaigns.select(columns).rows() == [("c", 20, 3, 20), ("stopped", 0, -1, None)]


def test_each_day_is_checked_and_incomplete_periods_are_not_compared():
    rows = [row("a", 10, day=day) for day in (2, 3, 4)]
    states = {("1", day): State.MISMATCHED for day in (2, 3)}
    short = figures(*rows, totals=[*rows, row("b", 1)], states=states)
    assert labelled(short.checks).filter(account_id="1").select("status", "spend").rows() == [
        ("matches Meta", 0),
        ("differs from Meta", 10),
        ("differs from Meta", 10),
        ("matches Meta", 10),
    ]
    assert short.headline["previous_spend"].to_list() == [10]
    page = render_page(short, title="", made_on=march(5), pictures={}, decimals={})
    assert "1 of 2 days not confirmed" in page
    assert "2 to 3 March 2027: differs from Meta (spend here 20.00 USD, Meta's total 21.00)" in page
    partial = figures(*rows, states={("1", 1): State.MISSING})
    assert partial.headline["previous_spend"].to_list() == [None]
    assert [day.day for day in partial.days.filter(currency="USD")["date_start"]] == [2, 3, 4]


def test_creatives_are_ranked_against_those_with_the_same_result():
    video = {"impressions": 1000, "video_plays": 900, "video_views": 200, "thruplays": 50}
    found = figures(
        row("dear", 100, 1),
        row("cheap", 100, 10, **video),
        row("none", 80, 0),
        row("middle", 100, 5),
        row("fair", 100, 8),
        row("lucky", 1, 1),
        row("alone", 20, 500, CLICK),
    )
    featured = featured_creatives(found).select("creative_id", "is_best", "hook_rate", "hold_rate")
    assert featured.rows() == [
        ("cheap", True, 0.2, 0.25),
        ("fair", True, None, None),
        ("dear", False, None, None),
        ("none", False, None, None),
        ("alone", True, None, None),
    ]


def test_a_creative_that_may_not_have_run_on_all_its_days_is_marked():
    found = figures(row("a", 10), row("b", 10, is_creative_certain=False), row("b", 10, day=4))
    assert dict(found.creatives["creative_id", "is_creative_certain"].rows()) == {
        "a": True,
        "b": False,
    }
    page = render_page(found, title="", made_on=march(5), pictures={}, decimals={})
    assert page.count("may have shown another creative") == 1


def test_each_kind_of_result_has_a_name_in_words():
    names = {
        "conversion_leads:conversion_lead": "Conversion leads",
        "video_continuous_2_sec_watched_actions": "2-second continuous video plays",
        "video_continuous_2_sec_watched_actions:video_view": "2-second continuous video plays",
        "video_thruplay_watched_actions:video_view": "ThruPlays",
        "actions:video_view": "3-second video plays",
        "video_6_sec_watched_actions": "6-second video plays",
        "video_p75_watched_actions": "Video plays to 75%",
        "actions:offsite_conversion.custom.7": "Big basket",
        "actions:offsite_conversion.custom.8": "Custom conversion 8",
        "conversions:offsite_conversion.fb_pixel_custom.step_2:done": "step_2:done",
        "actions:offsite_conversion.fb_pixel_search": "Website search",
        "actions:app_custom_event.fb_mobile_level_achieved": "In-app level achieved",
        "actions:onsite_conversion.messaging_user_subscribed_7d": "Messaging user subscribed",
        "conversions:schedule_total": "Schedule",
        "some_new_list:omni_new_thing": "New thing",
    }
    found = pl.DataFrame({"result_indicator": list(names)}).select(result_name({"7": "Big basket"}))
    assert dict(zip(names, found.to_series(), strict=True)) == names


def test_names_stay_text_in_both_formats():
    name, long_id = '=1+1<script>alert("x")</script>{{ 7*7 }}', "120240576453910604"
    found = figures(row(name, 10, indicator=f"actions:{name}", campaign=name, campaign_id=long_id))
    page = render_page(found, title=name, made_on=march(5), pictures={}, decimals={})
    assert "<script" not in page
    assert "=1+1&lt;script&gt;alert(&#34;x&#34;)&lt;/script&gt;{{ 7*7 }}" in page
    write_sheets(found, workbook := io.BytesIO())
    campaigns = pl.read_excel(workbook.getvalue(), sheet_name="Campaigns", engine="openpyxl")
    assert campaigns.select("Campaign id", "Campaign name", "Spend").rows() == [(long_id, name, 10)]
