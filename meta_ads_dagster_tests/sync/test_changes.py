"""`object_changes`, from edits at Meta to the stored rows."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import deltalake
import pytest

from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.orchestration import io_manager

SOURCES = ["ad_accounts", "campaigns", "ad_sets", "ads"]


def first(workspace, edge, account=None):
    return workspace.world.true_objects(account or workspace.account, edge)[-1]


def sync(workspace, *arguments, status=0):
    workspace.wait(hours=1)
    workspace.sync(*arguments, status=status)
    workspace.wait(hours=1)


def changes(workspace, *columns):
    return workspace.table("object_changes").sort("seen_at", "attribute").select(columns).rows()


@pytest.mark.slow
def test_each_kind_of_edit_is_one_row_with_its_values_person_and_time(make_workspace):
    workspace = make_workspace(
        accounts=2, ads=6, days=2, tables=[*SOURCES, "ad_activities", "object_changes"]
    )
    world, dollars, yen = workspace.world, *workspace.world.account_ids
    sync(workspace)
    assert workspace.table("object_changes").is_empty()

    campaign, in_yen, ad = (
        first(workspace, "campaigns"),
        first(workspace, "campaigns", yen),
        first(workspace, "ads"),
    )
    ad_set, other_ad = (
        world.true_objects(dollars, "adsets")[0],
        world.true_objects(dollars, "ads")[0],
    )
    edited_at = world.account(dollars).now()
    world.edit(dollars, campaign["id"], daily_budget="12345", lifetime_budget="0", name="Winter")
    world.edit(yen, in_yen["id"], daily_budget="12345")
    world.edit(dollars, ad_set["id"], bid_amount=None, targeting={"age_min": 30})
    world.edit(dollars, ad["id"], creative=other_ad["creative"])
    world.pause(dollars, campaign["id"])
    world.edit(dollars, dollars, spend_cap="100000", amount_spent="1")
    sync(workspace)

    def major(minor):
        return f"{Decimal(minor) / 100:.2f}"

    targeting = json.dumps(ad_set["targeting"], sort_keys=True, separators=(",", ":"))
    rows = changes(workspace, "object_type", "object_id", "attribute", "old_value", "new_value")
    assert set(rows) == {
        ("account", dollars, "spend_cap", None, "1000.00"),
        ("campaign", campaign["id"], "name", campaign["name"], "Winter"),
        ("campaign", campaign["id"], "status", "ACTIVE", "PAUSED"),
        ("campaign", campaign["id"], "daily_budget", major(campaign["daily_budget"]), "123.45"),
        ("campaign", in_yen["id"], "daily_budget", in_yen["daily_budget"], "12345"),
        ("ad_set", ad_set["id"], "bid_amount", major(ad_set["bid_amount"]), None),
        ("ad_set", ad_set["id"], "targeting", targeting, '{"age_min":30}'),
        ("ad", ad["id"], "creative_id", ad["creative"]["id"], other_ad["creative"]["id"]),
    }
    for kind, actor, changed_at in changes(workspace, "object_type", "actor_name", "changed_at"):
        assert actor == (None if kind == "account" else "System user")
        assert kind == "account" or abs((changed_at - edited_at).total_seconds()) < 60


@pytest.mark.slow
def test_no_crash_rebuild_or_change_of_settings_loses_a_row(make_workspace, monkeypatch):
    workspace = make_workspace(days=2, tables=["ad_accounts", "campaigns", "object_changes"])
    campaign = first(workspace, "campaigns")
    names = [campaign["name"], "Second", "Third"]
    expected = [(names[0], names[1]), (names[1], names[2])]
    sync(workspace)

    def refuse(lake, batch, commit=io_manager.commit):
        if batch.path == "object_changes":
            raise LakeError("The disk is full.")
        return commit(lake, batch)

    workspace.world.edit(workspace.account, campaign["id"], name=names[1])
    with monkeypatch.context() as patch:
        patch.setattr(io_manager, "commit", refuse)
        sync(workspace, status=1)
    workspace.world.edit(workspace.account, campaign["id"], name=names[2])
    sync(workspace)
    assert changes(workspace, "old_value", "new_value") == expected

    shutil.rmtree(workspace.lake / "object_changes")
    sync(workspace)
    assert changes(workspace, "old_value", "new_value") == expected

    # From here on the sources no longer know of the two changes.
    workspace.wait(days=91)
    sync(workspace)
    assert workspace.table("campaigns")["_changes"].is_null().all()
    history = {"scd_type": "SCD_TYPE_2"}
    workspace.configure(tables={"ad_accounts": None, "campaigns": history, "object_changes": None})
    sync(workspace, "--full-refresh")
    shutil.rmtree(workspace.lake / "_ledger")
    workspace.configure(tables=["ad_accounts", "ads", "object_changes"])
    workspace.configure(clients={"shop": {"accounts": [workspace.account]}})
    sync(workspace)
    assert changes(workspace, "client") == [("shop",)] * 2
    assert changes(workspace, "old_value", "new_value") == expected


@pytest.mark.slow
def test_a_value_that_is_read_for_the_first_time_is_no_change(make_workspace):
    tables = {"ad_accounts": None, "object_changes": None}
    workspace = make_workspace(
        days=2, tables=tables | {"campaigns": {"exclude_columns": ["bid_strategy"]}}
    )
    workspace.meta.forbidden_fields = {"daily_budget"}
    sync(workspace)

    workspace.meta.forbidden_fields = set()
    workspace.configure(tables=tables | {"campaigns": None})
    sync(workspace)

    workspace.assert_true("campaigns")
    assert workspace.table("object_changes").is_empty()


@pytest.mark.slow
def test_a_change_lies_after_the_last_read_even_if_that_wrote_nothing(make_workspace):
    workspace = make_workspace(days=2, tables=[*SOURCES, "object_changes"])
    sync(workspace)
    workspace.wait(days=5)
    before = datetime.now(UTC)
    sync(workspace)
    workspace.world.edit(workspace.account, workspace.ad, name="Renamed")
    sync(workspace)
    [(old_seen_at,)] = changes(workspace, "old_seen_at")
    assert before < old_seen_at < before + timedelta(hours=2)

    ads = deltalake.DeltaTable(workspace.lake / "ads")
    ads.restore(ads.version() - 1)
    sync(workspace)
    assert changes(workspace, "old_seen_at", "new_value") == [(old_seen_at, "Renamed")]
