"""The report's figures and page, from a few rows."""

import html
import io
from datetime import date
from decimal import Decimal

import openpyxl
import polars as pl
import pytest

from meta_ads_dagster.catalog.sent_reports import KEPT_FIGURES, SENT_REPORTS
from meta_ads_dagster.config.derived import INPUT_TABLES
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.planning.state import State
from meta_ads_dagster.tools.report.figures import Sources, report_figures
from meta_ads_dagster.tools.report.measures import SUMMED, result_name
from meta_ads_dagster.tools.report.page import featured_creatives, render_page
from meta_ads_dagster.tools.report.period import Period, choose_period, last_period
from meta_ads_dagster.tools.report.reconciliation import DAY_SCHEMA, check_days, labelled
from meta_ads_dagster.tools.report.revisions import _changes, late_conversions
from meta_ads_dagster.tools.report.sheets import write_sheets
from meta_ads_dagster.tools.report.summary import Report, blocks, cautions
from meta_ads_dagster_tests.marts.frames import march

PERIOD = Period(march(3), march(4))
CURRENCIES = {"1": "USD", "2": "USD", "3": "JPY"}
PERFORMANCE = INPUT_TABLES["ad_performance_daily"]
LEAD, CLICK = "actions:lead", "actions:link_click"
PURCHASE = "actions:offsite_conversion.fb_pixel_purchase"


def row(ad, spend, results=1, indicator=LEAD, *, day=3, account="1", campaign="c", **more):
    return {
        **dict.fromkeys(SUMMED, 0),
        **dict.fromkeys(("ad_id", "ad_name", "adset_id", "creative_id"), ad),
        **dict.fromkeys(("campaign_id", "campaign_name"), campaign),
        "account_id": account,
        "group": "",
        "is_creative_certain": True,
        "account_currency": CURRENCIES[account],
        "date_start": march(day),
        "spend": Decimal(spend),
        "results": results,
        "result_indicator": indicator,
    } | more


def figures(*rows, totals=None, schema=PERFORMANCE.schema, states=None, gaps=None, **options):
    performance = pl.LazyFrame(list(rows), {**schema, "objective": pl.String, "group": pl.String})
    days = pl.LazyFrame(
        [
            {"account_id": id_, "account_name": id_, "currency": currency, "date_start": day}
            | {"state": (states or {}).get((id_, day.day), State.LOADED).value}
            | (gaps or {}).get((id_, day.day), {})
            for id_, currency in CURRENCIES.items()
            for day in PERIOD.with_previous.days
        ],
        DAY_SCHEMA,
    ).with_columns(
        pl.col("is_trusted").fill_null(pl.col("state") == State.LOADED),
        pl.col("is_far_off").fill_null(False),
        is_stored=pl.col("state") != State.MISSING,
        has_total=True,
    )
    meta = pl.LazyFrame(totals, schema) if totals else performance
    texts = ("account_id", "creative_id", "format", "headline", "text")
    sources = Sources(
        performance=performance,
        checks=check_days(days, performance, meta),
        pacing=pl.LazyFrame(schema=INPUT_TABLES["budget_pacing_daily"].schema),
        creatives=pl.LazyFrame(schema=dict.fromkeys(texts, pl.String)),
        **options,
    )
    return report_figures(sources, PERIOD)


def page_of(found, title=""):
    return render_page(Report(title=title, figures=found, made_on=march(5)), {})


def workbook_of(found):
    write_sheets(Report(title="Acme", figures=found, made_on=march(5)), content := io.BytesIO())
    return content


def tiles(found):
    return {tile.measure.label: tile.text(tile.value) for tile in blocks(found)[0].tiles}


@pytest.mark.parametrize(
    ("since", "until", "today", "expected"),
    [
        (10, None, 15, (10, 14)),
        (15, None, 15, (15, 15)),
        (None, 12, 15, (6, 12)),
    ],
)
def test_the_period_needs_only_one_of_its_ends(since, until, today, expected):
    period = choose_period(since and march(since), until and march(until), march(today))
    assert (period.first.day, period.last.day) == expected


@pytest.mark.parametrize(
    ("every", "today", "period", "previous"),
    [
        ("week", march(14), "1 to 7 March 2027", "22 to 28 February 2027"),
        ("week", march(15), "8 to 14 March 2027", "1 to 7 March 2027"),
        ("week", date(2027, 1, 4), "28 December 2026 to 3 January 2027", "21 to 27 December 2026"),
        ("month", march(1), "February 2027", "January 2027"),
        ("month", date(2027, 1, 31), "December 2026", "November 2026"),
    ],
)
def test_a_week_or_month_is_compared_with_the_one_before(every, today, period, previous):
    found = last_period(every, today)
    assert (str(found), str(found.previous)) == (period, previous)


def test_a_quarter_is_compared_with_the_quarter_before():
    assert str(Period(date(2027, 1, 1), march(31)).previous) == "1 October to 31 December 2026"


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


@pytest.mark.parametrize(("rate", "total"), [(Decimal("0.006"), 15), (None, None)])
@pytest.mark.parametrize(("before", "previous"), [(Decimal("0.75"), 3), (None, None)])
def test_currencies_are_combined_only_at_known_rates(rate, total, before, previous):
    schema = load_settings({"reporting_currency": "EUR"}).table(PERFORMANCE.name).table.schema
    found = figures(
        row("a", 10, exchange_rate=Decimal("0.9")),
        row("b", 1000, account="3", exchange_rate=rate),
        row("c", 4, day=1, campaign="stopped", exchange_rate=before),
        schema=schema,
        converted_to="EUR",
    )
    assert found.combined.select("currency", "spend", "previous_spend").rows() == [
        ("EUR", total, previous)
    ]
    page = page_of(found)
    assert ("15.00 <small>EUR" in page) == bool(total)


def test_an_unknown_figure_makes_its_sum_unknown_and_a_stopped_campaign_stays():
    found = figures(
        row("a", 10, purchase_value=None),
        row("a", 10, 0, CLICK, day=4, purchase_value=Decimal(5)),
        row("a", 5, day=1),
        row("b", 35, 1, PURCHASE, day=2, campaign="stopped"),
    )
    assert found.headline.select("spend_change", "purchase_value").row(0) == (-0.5, None)
    columns = ("campaign_id", "spend", "spend_change", "cost_per_result")
    assert found.campaigns.select(columns).rows() == [("c", 20, 3, 20), ("stopped", 0, -1, None)]
    assert found.campaign_lines.filter(line="total")["cost_per_result"].item() == 20


def test_a_figure_that_meta_left_out_is_named_and_not_compared():
    sales = (
        row("a", 10, 2, PURCHASE, day=day, purchases=2, purchase_value=Decimal(30 * (day != 3)))
        for day in (1, 2, 3, 4)
    )
    found = figures(*sales, row("b", 5), row("b", 5, None, None, day=4), row("c", 1, 9, "reach"))
    assert [line.partition(",")[0] for line in cautions(found)] == [
        "Meta gives no value for the purchases of 3 March",
        "Leads: Meta's count is missing on some days",
    ]
    changes = found.headline.select("purchase_value_change", "roas_change", "purchases_change")
    assert changes.row(0) == (None, None, 0)


@pytest.mark.parametrize(
    ("state", "days", "gap", "sentence"),
    [
        (
            State.MISSING,
            (3, 4),
            None,
            "3 to 4 March are missing for 1, so these totals are too low.",
        ),
        (
            State.UNFINISHED,
            (4,),
            None,
            "4 March is not complete for 1, so these totals are too low.",
        ),
        (
            State.MISMATCHED,
            (3, 4),
            {"figure": "revenue", "gap": 300},
            "On 3 to 4 March, purchase value for 1 is 600.00 USD below Meta's own total, so these "
            "totals are too low.",
        ),
        (
            State.MISMATCHED,
            (2,),
            {"figure": "leads", "gap": -4},
            "On 2 March, the number of leads for 1 is 4 above Meta's own total, so there is no "
            "comparison with the period before.",
        ),
        (
            State.MISSING,
            (1, 2),
            {"first_wanted": march(3)},
            "Our figures for 1 start on 3 March, so there is no comparison with the period before.",
        ),
        (
            State.HELD_BACK,
            (3,),
            {"figure": "spend"},
            "Meta has not confirmed spend for 1 on 3 March, so these totals may change.",
        ),
        (
            State.UNCONFIRMED,
            (1,),
            None,
            "Meta has not confirmed the figures for 1 on 1 March, so there is no comparison with "
            "the period before.",
        ),
    ],
)
def test_a_doubtful_day_is_named_and_never_compared(state, days, gap, sentence):
    rows = [row(id_, 10 * day, day=day, account=id_) for id_ in "123" for day in (1, 2, 3, 4)]
    own = [("1", day) for day in days]
    found = figures(*rows, states=dict.fromkeys(own, state), gaps=dict.fromkeys(own, gap or {}))

    assert cautions(found) == [sentence]
    assert dict(found.headline["currency", "previous_spend"].rows()) == {"JPY": 30, "USD": None}
    for table in (found.campaigns, found.campaign_lines, found.results):
        assert (
            table.filter(currency="USD").select(pl.col("^.*_change$").count()).sum_horizontal()[0]
            == 0
        )
    assert found.days.filter(currency="USD")["date_start"].min() == PERIOD.first
    page = html.unescape(page_of(found))
    assert page.index(sentence) < page.index('class="tiles"')
    assert openpyxl.load_workbook(workbook_of(found)).active["A2"].value == sentence


def test_rows_that_stayed_behind_their_total_name_the_spend():
    rows = [row("a", 10, day=day) for day in (2, 3, 4)]
    short = figures(*rows, totals=[*rows, row("b", 1)], states={("1", 3): State.HELD_BACK})
    assert labelled(short.checks).filter(account_id="1").select("status", "spend").rows() == [
        ("matches Meta", 0),
        ("matches Meta", 10),
        ("held back", 10),
        ("matches Meta", 10),
    ]
    assert "1 of 2 days not confirmed" in page_of(short)
    assert cautions(short)[0].startswith("On 3 March, spend for 1 is 1.00 USD below Meta's")


def test_the_tiles_follow_what_the_client_buys():
    sales = row("a", 100, 4, PURCHASE, campaign="shop", purchases=4, purchase_value=Decimal(301))
    unsold = row("b", 50, 0, PURCHASE, campaign="dud")
    leads = row("c", 120, 8, purchase_value=Decimal(20), objective="OUTCOME_SALES")
    assert list(tiles(figures(leads)).items())[:3] == [
        ("Leads", "8"),
        ("Cost per lead", "15.00"),
        ("Spend", "120.00"),
    ]
    assert "Return on ad spend" not in tiles(figures(leads))
    assert list(tiles(figures(sales, leads)))[:2] == ["Leads", "Cost per lead"]
    assert tiles(figures(sales, leads))["Return on ad spend"] == "3.01\N{MULTIPLICATION SIGN}"
    shop = figures(sales, unsold, leads)
    assert list(tiles(shop))[:3] == ["Purchase value", "Return on ad spend", "Spend"]
    assert dict(shop.campaigns["campaign_id", "roas"].rows()) == {"shop": 3.01, "dud": 0, "c": None}
    without_value = figures(row("a", 100, 4, PURCHASE, purchases=4))
    assert list(tiles(without_value))[:2] == ["Purchases", "Cost per purchase"]


def test_the_purchases_beside_their_value_are_the_same_purchases():
    web = row("a", 100, 2, PURCHASE, purchases=2, purchase_value=Decimal(200))
    app = row("b", 50, 9, "actions:mobile_app_install", purchases=3, purchase_value=Decimal(90))
    shown = tiles(figures(web, app))
    assert (shown["Purchase value"], shown["Purchases"]) == ("290.00", "5")
    assert shown["Cost per purchase"] == "50.00"
    assert "Website purchases" not in shown


@pytest.mark.parametrize(
    ("before", "now", "said"),
    [
        ({"spend": 5000}, {"spend": 5000.01}, []),
        ({"spend": 5000}, {"spend": 4990}, [(-10, "10.00 USD of spend")]),
        ({"leads": 8, LEAD: 8}, {"leads": 11, LEAD: 11}, [(3, "3 leads")]),
        ({"actions:like": 8}, {"actions:like": 7}, [(-1, "1 page like")]),
        ({"actions:custom.x": 8}, {"actions:custom.x": 10}, [(2, "2 results (X)")]),
        ({CLICK: 9000}, {CLICK: 9002}, []),
        ({"purchases": 1}, {"purchases": 3}, [(2, "2 purchases")]),
        ({"purchases": 1}, {"purchases": 3, "conversions_digest": "edited"}, []),
        (
            {PURCHASE: 0},
            {PURCHASE: 1, "purchases": 1, "purchase_value": 600},
            [(600, "600.00 USD of purchases")],
        ),
    ],
)
def test_each_notable_restatement_is_mentioned_once(before, now, said):
    def kept(own):
        results = [{"result_indicator": k, "results": n} for k, n in own.items() if ":" in k]
        common = {"account_id": "1", "account_currency": "USD", "conversions_digest": ""}
        rows = [dict.fromkeys(KEPT_FIGURES, 0) | common | own | {"results": results or None}]
        return pl.DataFrame(rows, SENT_REPORTS.schema)

    assert _changes(kept(before), kept(now), {}) == said


def test_a_long_table_sums_its_other_rows_and_has_a_total():
    markets = ("DE", "FR", None)
    rows = [row(str(n), n, campaign=str(n), group=markets[n % 3]) for n in range(1, 31)]
    found = figures(*rows, row("old", 5, day=1, campaign="1", group="US"), group_by="market")
    assert found.campaign_lines["line", "spend", "results"].rows()[-3:] == [
        (None, 6, 1),
        ("others", 15, 5),
        ("total", 465, 30),
    ]
    assert found.groups["group", "spend"].rows() == [
        ("DE", 165),
        (None, 155),
        ("FR", 145),
        ("US", 0),
    ]
    assert all(text in page_of(found) for text in ("5 more", "By market", "No market", "465.00"))


def test_groups_that_differ_only_in_letter_case_are_one():
    spends = [("us", 5), ("US", 4), ("US", 3), ("Öst", 2), ("öST", 1), (None, 6)]
    rows = [row(str(n), spend, group=group) for n, (group, spend) in enumerate(spends)]
    found = figures(*rows, row("old", 1, day=1, group="Us"), group_by="market")
    assert found.groups["group", "spend", "previous_spend"].rows() == [
        ("US", 12, 1),
        (None, 6, None),
        ("Öst", 3, None),
    ]


def test_yen_have_no_decimals_and_the_workbook_has_no_codes():
    found = figures(row("a", 100, 3, account="3", link_clicks=7), row("b", 10))
    assert ">33<" in page_of(found)
    sheets = openpyxl.load_workbook(workbook_of(found))
    spend = {row[0].value: row[5].number_format for row in sheets["Campaigns"].iter_rows(min_row=2)}
    assert spend == {"JPY": "#,##0", "USD": "#,##0.00"}
    cells = [str(cell) for sheet in sheets for row in sheet.values for cell in row]
    assert [cell for cell in cells if "_" in cell or "actions:" in cell] == []


@pytest.mark.parametrize(
    ("shares", "said"),
    [
        ((0.5, 0.8, 1), "about 50% to a period like this, and 100% to its last day."),
        ((1, 1, 1), ""),
        ((None, None, None), ""),
    ],
)
def test_the_usual_growth_is_said_only_where_it_is_known(shares, said):
    counts = ({"day": 3, "leads": 8}, {"day": 4, "leads": 4})
    rows = [row("a", 10, leads_action_type="lead", **each) for each in counts]
    performance = pl.LazyFrame(rows, PERFORMANCE.schema).with_columns(read_on=march(5))
    lag = pl.LazyFrame(
        [("1", "lead", *shares)], INPUT_TABLES["conversion_lag"].schema, orient="row"
    )
    assert "".join(late_conversions(performance, lag, PERIOD)).partition("add ")[2] == said


def test_an_ad_without_results_is_never_among_the_best():
    found = figures(row("only", 10, 1), *(row(name, 10, 0) for name in "bcde"))
    assert featured_creatives(found).filter("is_best")["creative_id"].to_list() == ["only"]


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
    page = page_of(found)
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
    page = page_of(found, name)
    assert "<script" not in page
    assert "=1+1&lt;script&gt;alert(&#34;x&#34;)&lt;/script&gt;{{ 7*7 }}" in page
    workbook = workbook_of(found)
    campaigns = pl.read_excel(workbook.getvalue(), sheet_name="Campaigns", engine="openpyxl")
    assert campaigns.select("Campaign id", "Campaign name", "Spend").rows() == [(long_id, name, 10)]


def test_a_ratio_that_the_tiles_do_not_give_has_its_terms_in_a_note():
    def notes(*rows):
        return {tile.note for tile in blocks(figures(*rows))[0].tiles if tile.note}

    sales = row("a", 200, 4, PURCHASE, purchases=4, purchase_value=Decimal(500))
    leads = row("b", 120, 8, purchases=1, purchase_value=Decimal(20))
    assert notes(sales, leads) == {
        "Return on ad spend counts only the ads that aim at sales: 500.00 USD ÷ 200.00 USD.",
        "Cost per purchase counts only the ads that aim at sales: 200.00 USD ÷ 4.",
        "Cost per lead counts only the ads with that goal: 120.00 USD ÷ 8.",
    }
    assert notes(sales) == notes(row("b", 120, 8)) == set()
