"""The docs' queries on changes, creatives and targeting, against the stand-in's true answers."""

import json
from decimal import Decimal

import pytest

from meta_ads_dagster_tests.pages import examples

TABLES = [
    *("ad_accounts", "campaigns", "ad_sets", "ads", "ad_creatives", "basic_ad_report"),
    *("ad_performance_daily", "ad_directory"),
    *("object_changes", "creative_directory", "ad_set_targeting"),
]


@pytest.mark.slow
def test_the_examples_give_the_true_answers(make_workspace):
    workspace = make_workspace(days=2, steady=True, tables=TABLES)
    [campaign] = workspace.world.true_objects(workspace.account, "campaigns")
    workspace.sync()
    workspace.world.edit(workspace.account, campaign["id"], daily_budget="9950")
    workspace.sync()

    changes, creatives, targeting = (
        json.loads(workspace.run("sql", "--format", "json", query), parse_float=Decimal)
        for query in examples("analysis.md", "sql", "Changes, creatives and targeting")
    )

    assert [(row["object_name"], row["old_amount"], row["new_amount"]) for row in changes] == [
        (campaign["name"], Decimal(campaign["daily_budget"]) / 100, Decimal("99.5"))
    ]
    assert {row["format"] for row in creatives} == {"video", "image", "catalog", "carousel"}
    spend = workspace.world.true_frame(workspace.account)["spend"].sum()
    assert sum(row["spend"] for row in creatives) == spend
    assert {row["adset_name"]: (row["age_min"], row["age_max"]) for row in targeting} == {
        each["name"]: (each["targeting"]["age_min"], each["targeting"]["age_max"])
        for each in workspace.world.true_objects(workspace.account, "adsets")
    }


@pytest.mark.slow
def test_the_stand_ins_unusual_objects_are_read_as_meta_means_them(make_workspace):
    tables = [name for name in TABLES if name not in ("basic_ad_report", "ad_performance_daily")]
    workspace = make_workspace(ads=10, days=1, steady=True, tables=tables)
    workspace.sync()

    ages = workspace.table("ad_set_targeting").filter("has_advantage_audience")
    assert ages.select("age_min", "age_max", "age_limit_max").rows() == [(25, 35, 65)]

    links = workspace.table("ad_directory").sort("ad_id").select("landing_url", "utm_term")
    assert links[7:9].rows() == [
        (None, None),
        ("https://shop.example.com/p/9?utm_term=Shoes", "Shoes"),
    ]

    images = workspace.world.true_objects(workspace.account, "adimages")
    tall, square = (image["hash"] for image in reversed(images))
    variants = workspace.table("creative_directory").filter(format="dynamic")
    assert dict(variants.select("image_hash", "primary_text").rows()) == {
        tall: "Swipe up.",
        square: "Made to last.",
    }
