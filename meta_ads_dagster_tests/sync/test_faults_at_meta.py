"""A fault at Meta costs a sync only what it touches."""

import math

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from meta_ads_dagster import MetaAds
from meta_ads_dagster.demo import GraphError
from meta_ads_dagster.ledger.store import load_ledger

WITH, WITHOUT = "with_actions", "without_actions"
REPORTS = {
    WITH: {"level": "ad", "fields": ["spend", "impressions", "clicks", "actions"]},
    WITHOUT: {"level": "ad", "fields": ["spend", "impressions", "clicks"]},
}


@pytest.fixture
def workspace(make_workspace):
    return make_workspace(days=4, steady=True, tables=[], custom_reports=REPORTS)


def history(workspace, path):
    return load_ledger(MetaAds().lake).history(path, workspace.account)


def rows(workspace, path):
    return workspace.table(path).drop("_read_at", "_is_retained").sort("insight_id")


@pytest.mark.slow
def test_an_ad_whose_actions_fail_costs_one_cell_and_then_keeps_the_stored_one(workspace):
    day = workspace.day(2)
    is_broken = (pl.col("ad_id") == workspace.ad) & (pl.col("date_start") == day)
    workspace.meta.broken_insights = {(workspace.ad, day): {"actions"}}
    workspace.sync()

    workspace.assert_true(WITHOUT)
    first = rows(workspace, WITH)
    assert first.filter(pl.col("actions").is_null()).equals(first.filter(is_broken))
    [notice] = history(workspace, WITH).notices
    assert (notice.cause, list(notice.days)) == ("omitted", [day])
    assert all(fact in notice.message for fact in ("actions", workspace.ad, str(day)))
    assert not (history(workspace, WITH).mismatches)
    assert not (history(workspace, WITHOUT).notices)

    workspace.meta.broken_insights = {}
    workspace.wait(days=1)
    workspace.sync()
    workspace.assert_true()
    assert not history(workspace, WITH).notices

    stored = rows(workspace, WITH).filter(is_broken)["actions"]
    workspace.meta.broken_insights = {(workspace.ad, day): {"actions"}}
    workspace.world.add_purchase(workspace.account, workspace.ad, day, "5000")
    workspace.world.restate_spend(workspace.account, workspace.ad, day, "77.70")
    workspace.wait(hours=1)
    workspace.sync()
    row = rows(workspace, WITH).filter(is_broken)
    assert (float(row["spend"].item()), row["actions"].to_list()) == (77.7, stored.to_list())
    assert not history(workspace, WITH).mismatches


@pytest.mark.slow
def test_an_ad_that_fails_altogether_keeps_its_stored_row(workspace):
    workspace.sync()
    before = rows(workspace, WITH)
    workspace.meta.broken_insights = {(workspace.ad, workspace.day(2)): {"spend"}}

    workspace.sync("--from", workspace.day(2), "--to", workspace.day(2))

    assert_frame_equal(rows(workspace, WITH), before)
    assert workspace.table(WITH).filter("_is_retained")["ad_id"].to_list() == [workspace.ad]
    assert [notice.cause for notice in history(workspace, WITHOUT).notices] == ["omitted"]


@pytest.mark.slow
def test_a_field_that_fails_for_every_ad_costs_only_the_table_that_has_it(workspace):
    ads = workspace.world.ad_ids(workspace.account)
    workspace.meta.broken_insights = {(ad, workspace.day(2)): {"actions"} for ad in ads}

    workspace.sync(status=1)

    workspace.assert_true(WITHOUT)
    assert workspace.day(1) in set(workspace.table(WITH)["date_start"])


def test_lesser_faults_are_named_and_cost_no_figures(workspace):
    """Values of the wrong type, a spent quota of objects, and an answer from another version."""
    workspace.configure(tables=["ad_images"], api_version="v22.0", max_wait_minutes=1)
    meta = workspace.meta
    meta.upgrades_old_versions = True
    meta.fail_next("wrong_types", when=lambda call: call.params.get("level") == "ad")
    meta.fail_next(GraphError(80004, 2446079), math.inf, lambda call: call.edge == "adimages")

    output = workspace.sync(status=1)

    stored, true = workspace.table(WITH), workspace.world.true_frame(workspace.account)
    assert (stored.height, stored["spend"].sum()) == (true.height, true["spend"].sum())
    assert (stored["clicks"].null_count(), stored["actions"].null_count()) == (1, 1)
    assert [notice.cause for notice in history(workspace, WITH).notices] == ["bad_value"]
    assert [notice.cause for notice in history(workspace, "account_totals").notices] == [
        "api_version"
    ]
    assert all(fact in output for fact in ("80004", "v23.0", '{"value":"1"}'))
    assert any("v23.0" in result.message for result in MetaAds().check().results)
