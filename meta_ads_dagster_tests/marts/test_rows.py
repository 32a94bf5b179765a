"""What the analyst tables make of given rows."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import quote_plus

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from meta_ads_dagster.catalog.action_lists import summed_by_type
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.marts import urls
from meta_ads_dagster.sync.conversion import converted_rows
from meta_ads_dagster.sync.reports.sums import row_figures
from meta_ads_dagster_tests.marts.frames import FORMS, ad_day, build, stored_as

PIXEL = "offsite_conversion.fb_pixel_purchase"


@pytest.mark.parametrize("form", FORMS)
def test_count_and_value_come_from_the_first_type_listed(form):
    thrice = dict.fromkeys((PIXEL, "purchase", "omni_purchase"), 5.0)
    report = [
        ad_day("1", form, actions=thrice, action_values={PIXEL: 1.0, "omni_purchase": 19.99}),
        ad_day("2", form, actions={PIXEL: 2.0}, action_values={PIXEL: 0.29}),
        ad_day("3", form, actions={"omni_purchase": 1.0}, action_values={PIXEL: 7.0}),
        ad_day("4", form, actions={"omni_purchase": {"1d_view": 1.0}, PIXEL: 1.0}),
        ad_day("5", form, actions={"offsite_content_view_add_meta_leads": 9.0}),
        ad_day("6", form),
    ]
    rows = build("ad_performance_daily", stored_as(form), basic_ad_report=report)
    assert rows.select("purchases", "purchase_value", "purchases_action_type", "leads").rows() == [
        (5, Decimal("19.99"), "omni_purchase", 0),
        (2, Decimal("0.29"), PIXEL, 0),
        (1, 0, "omni_purchase", 0),
        (0, 0, "omni_purchase", 0),
        (0, 0, None, 0),
        (0, 0, None, 0),
    ]


def test_own_conversions_replace_and_extend():
    config = {"conversions": {"purchases": [PIXEL], "demos": ["custom.Book Demo", "lead"]}}
    actions = {"omni_purchase": 3.0, PIXEL: 2.0, "lead": 8.0, "custom.Book Demo": 4.0}
    report = [ad_day("1", actions=actions, action_values={"custom.Book Demo": 40.0})]
    rows = build("ad_performance_daily", config, basic_ad_report=report)
    assert rows.select("purchases", "leads", "demos", "demos_value").row(0) == (2, 8, 4, 40)


@pytest.mark.parametrize("form", FORMS)
def test_actions_become_rows(form):
    custom = "offsite_conversion.custom.77"
    figures = {"value": 3.0, "7d_click": 2.0}
    report = [
        ad_day("1", form, actions={custom: figures, "lead": 1.0}, action_values={custom: figures}),
        ad_day("2", form, action_values={"offsite_conversion.custom.78": 9.5}),
        ad_day("3", form),
    ]
    names = [{"id": "77", "name": "Big basket"}, {"account_id": "2", "id": "78", "name": "Other's"}]
    config = stored_as(form)
    rows = build("ad_actions_daily", config, basic_ad_report=report, custom_conversions=names)
    assert rows.select("ad_id", "action_name", "custom_conversion_id", "count", "value").rows() == [
        ("1", "lead", None, 1, 0),
        ("1", "Big basket", "77", 3, 3),
        ("2", "offsite_conversion.custom.78", "78", 0, Decimal("9.5")),
    ]
    windows = rows.select("count_7d_click", "value_7d_click", "count_1d_view").row(1)
    assert windows == ((None, None, None) if form == "map" else (2, 2, 0))


@pytest.mark.parametrize("form", ["struct", "json"])
def test_the_parts_of_a_type_that_is_listed_twice_add_up(form):
    def listed(name, *parts):
        return {name: [ad_day("1", form, **{name: part})[name][0] for part in parts]}

    row = (
        ad_day("1", form)
        | listed("actions", {"lead": {"value": 2.0, "7d_click": 1.0}}, {PIXEL: 1.0}, {"lead": 3.0})
        | listed("action_values", {PIXEL: 0.1}, {PIXEL: 0.2})
        # A type that both lists have is one figure that Meta gives twice.
        | listed("conversions", {"lead": 4.0}, {"lead": 1.0})
        | listed("video_play_actions", {"video_view": 4.0}, {"video_view": 4.0})
    )
    actions = build("ad_actions_daily", stored_as(form), basic_ad_report=[row])
    assert actions.select("count", "count_7d_click", "value").rows() == [
        (5, 1, 0),
        (1, 0, Decimal("0.3")),
    ]
    daily = build("ad_performance_daily", stored_as(form), basic_ad_report=[row])
    assert daily.select("leads", "purchase_value", "video_plays").row(0) == (5, Decimal("0.3"), 8)


def test_a_conversion_to_maps_and_the_audits_figures_add_up_the_parts_too():
    report = REPORTS["basic_ad_report"]
    parts = [{"action_type": "purchase", "value": value} for value in (2.0, 3.0)]
    rows = pl.LazyFrame([{"actions": parts, "action_values": parts}], report.schema)
    as_maps = converted_rows(rows, replace(report, action_columns="map")).collect()
    assert as_maps.row(0, named=True)["actions"] == {"purchase": 5}
    assert rows.select(row_figures(report)).collect().row(0)[:5] == (0, 0, 5, 5, 5)


def test_the_costs_of_a_types_parts_give_no_cost():
    entries = [{"action_type": kind, "value": 2.0} for kind in ("lead", "like", "lead")]
    summed = summed_by_type(pl.col("list"), "cost_per_action_type", ["value"])
    assert pl.DataFrame({"list": [entries]}).select(summed).item().to_list() == [
        {"action_type": "lead", "value": None},
        {"action_type": "like", "value": 2.0},
    ]


def test_columns_that_are_off_are_unknown_not_zero():
    marts = dict.fromkeys(("ad_performance_daily", "ad_actions_daily", "ad_directory"))
    bare = {"basic_ad_report": {"include_columns": ["spend"]}, "ads": {"include_columns": ["id"]}}
    config = {"tables": bare | marts}
    row = build("ad_performance_daily", config, basic_ad_report=[ad_day("1")])
    assert row.select("spend", "clicks", "purchases", "purchase_value", "ad_name").row(0) == (
        (Decimal("1.5"), None, None, None, None)
    )
    assert build("ad_actions_daily", config, basic_ad_report=[ad_day("1")]).is_empty()
    directory = build("ad_directory", config, ads=[{"id": "9"}]).to_dicts()
    assert [{k for k, v in ad.items() if v is not None} for ad in directory] == [
        {"account_id", "ad_id", "_is_listed"}
    ]


@pytest.mark.parametrize(("divisor", "budget"), [(100, Decimal("50.01")), (1, 5001), (None, None)])
def test_budgets_are_in_major_units_and_never_guessed(divisor, budget):
    rows = build(
        "ad_directory",
        ads=[{"id": "9", "adset_id": "8", "campaign_id": "7"}],
        ad_sets=[{"id": "8", "daily_budget": 5001, "lifetime_budget": 0}],
        ad_accounts=[{"id": "act_1", "currency_divisor": divisor}],
    )
    assert rows.select("adset_daily_budget", "adset_lifetime_budget").row(0) == (budget, None)


def test_only_current_versions_count():
    history = {"scd_type": "SCD_TYPE_2"}
    config = {"tables": {"ads": history, "campaigns": history, "ad_directory": None}}
    ended = {"name": "Old", "__END_AT": datetime(2027, 1, 1, tzinfo=UTC)}
    ad, campaign = {"id": "9", "campaign_id": "7", "name": "Ad"}, {"id": "7", "name": "Campaign"}
    rows = build(
        "ad_directory", config, ads=[ad | ended, ad], campaigns=[campaign | ended, campaign]
    )
    assert rows.select("ad_name", "campaign_name").rows() == [("Ad", "Campaign")]


def test_utm_parameters():
    link = "https://a.example/?xutm_id=no&utm_source=link&UTM_Term=caf%C3%A9+%E9%#utm_id=no"
    tags = (
        "?utm_source={{site_source_name}}&utm_campaign=%7B%7Bcampaign.name%7D%7D-{{ad.id}}"
        "&utm_medium={{adset.name}}&utm_content={{ad.name}}"
    )
    story = json.dumps({"link_data": {"link": link}})
    rows = build(
        "ad_directory",
        ads=[{"id": "9", "name": "B+", "campaign_id": "7", "creative_id": "5"}],
        campaigns=[{"id": "7", "name": "A&B $1 50%25 {{ad.name}}"}],
        ad_creatives=[{"id": "5", "object_story_spec": story, "url_tags": tags}],
    )
    assert rows.select("landing_url", pl.col("^utm_.*$")).row(0, named=True) == {
        "landing_url": link,
        "utm_source": "{{site_source_name}}",
        "utm_medium": "{{adset.name}}",
        "utm_campaign": "A&B $1 50%25 {{ad.name}}-9",
        "utm_content": "B+",
        "utm_term": "café %E9%",
        "utm_id": None,
    }


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.text(min_size=1), min_size=1), st.binary(min_size=1))
@example(["😀", "%"], b"\xed\xa0\x80\xc0\x80\xf4\x90\x80\x80\xe0\x80\x80")
def test_any_value_is_decoded_and_no_bytes_raise(texts, stray):
    tags = pl.DataFrame({"tags": [f"a=1&x={quote_plus(each)}" for each in (*texts, stray)]})
    values = tags.select(urls.parameter("x", pl.lit(None, pl.String), pl.col("tags"))).to_series()
    assert values.to_list()[:-1] == texts
