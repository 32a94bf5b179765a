"""Fivetran's tables, joined the way its dbt package joins them."""

import json
from datetime import date

import polars as pl
import pytest

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster_tests.marts.frames import built_from

NAMES = """
    account_history campaign_history ad_set_history ad_history creative_history basic_ad
    basic_ad_actions basic_ad_action_values demographics_country demographics_country_actions
    demographics_region demographics_region_actions demographics_age_and_gender
    demographics_age_and_gender_actions
"""
CONFIG = {"accounts": [1], "tables": ["ads"], "fivetran_schema": True}


def built(name, **sources):
    config = load_settings(CONFIG).table(f"fivetran/{name}")
    return built_from(config, {path: pl.LazyFrame(rows) for path, rows in sources.items()})


def test_the_setting_enables_the_packages_tables_and_what_they_are_built_from():
    settings = load_settings(CONFIG)
    assert {c.path for c in settings.derived} == {f"fivetran/{name}" for name in NAMES.split()}
    assert all(len(config.inputs) == len(config.table.needs) for config in settings.derived)
    assert "conversion_domain" in settings.table("ads").table.fields
    assert not load_settings(CONFIG | {"fivetran_schema": False}).derived
    with pytest.raises(SettingsError):
        load_settings(CONFIG | {"tables": {"ads": {"destination": "fivetran/ad_history"}}})


def test_an_ad_that_only_the_report_has_gets_a_history_row():
    ad = {"account_id": "1", "ad_id": "8", "adset_id": "6", "campaign_id": "5"}
    rows = built(
        "ad_history",
        ads=[{"account_id": "1", "id": "7", "name": "Listed"}],
        basic_ad_report=[
            ad | {"ad_name": "Last", "date_start": date(2020, 1, 2)},
            ad | {"ad_name": "First", "date_start": date(2020, 1, 1)},
            ad | {"ad_id": "7", "ad_name": "Earlier", "date_start": date(2020, 1, 1)},
        ],
    ).sort("id")
    assert rows.select("id", "name", "ad_set_id").rows() == [(7, "Listed", None), (8, "Last", 6)]
    assert rows["updated_time"][1].date() == date(2020, 1, 2)


def test_a_creatives_links_and_tags_take_fivetrans_form():
    def creative(id_, kind, tags):
        spec = json.dumps({kind: {"link": f"https://example.com/{id_}"}})
        return {"account_id": "1", "id": id_, "object_story_spec": spec, "url_tags": tags}

    creatives = [creative("1", "link_data", '?a=x="1"&&b'), creative("2", "template_data", "")]
    rows = built("creative_history", ad_creatives=creatives).sort("id")
    assert rows.select("page_link", "template_page_link").rows() == [
        ("https://example.com/1", None),
        (None, "https://example.com/2"),
    ]
    assert json.loads(rows["url_tags"][0]) == [
        {"key": "a", "value": 'x="1"', "type": "AD"},
        {"key": "b", "value": None, "type": "AD"},
    ]
    assert rows["url_tags"][1] is None


@pytest.mark.slow
def test_joined_as_in_the_package_the_tables_equal_the_reports(make_workspace):
    workspace = make_workspace(accounts=2, ads=4, days=5, tables=["ads"], fivetran_schema=True)
    workspace.sync()
    workspace.wait(days=1)
    workspace.sync()
    workspace.assert_true()
    tables = {name: workspace.table(f"fivetran/{name}") for name in NAMES.split()}

    def query(text):
        return pl.SQLContext(tables).execute(text, eager=True).sort(pl.all()).rows()

    ours = workspace.table("basic_ad_report").group_by(pl.col("campaign_id").cast(int))
    assert ours.agg(pl.col("impressions").sum()).sort(pl.all()).rows() == query("""
        SELECT c.id, sum(r.impressions) FROM basic_ad r
        JOIN account_history a ON a.id = r.account_id
        JOIN ad_history ad ON ad.id = r.ad_id
        JOIN ad_set_history s ON s.id = ad.ad_set_id
        JOIN creative_history cr ON cr.id = ad.creative_id
        JOIN campaign_history c ON c.id = s.campaign_id
        GROUP BY c.id
    """)
    entries = workspace.table("account_country_report").explode("actions").unnest("actions")
    clicks = entries.filter(action_type="link_click").group_by("country").agg(pl.sum("value"))
    assert clicks.height > 1
    assert clicks.sort(pl.all()).rows() == query("""
        SELECT country, sum(value) FROM demographics_country
        JOIN demographics_country_actions USING (_fivetran_id, account_id, date)
        WHERE action_type = 'link_click' GROUP BY country
    """)
    by_age = workspace.table("account_age_and_gender_report").explode("actions").unnest("actions")
    clicks = by_age.filter(action_type="link_click").group_by("age", "gender").agg(pl.sum("value"))
    assert clicks.height > 2
    assert clicks.sort(pl.all()).rows() == query("""
        SELECT age, gender, sum(value) FROM demographics_age_and_gender
        JOIN demographics_age_and_gender_actions USING (_fivetran_id, account_id, date)
        WHERE action_type = 'link_click' GROUP BY age, gender
    """)
