"""How creatives and their pictures are read."""

import json

import polars as pl
import pytest

from meta_ads_dagster.demo import GraphError
from meta_ads_dagster.demo.pictures import picture
from meta_ads_dagster.sync.spool import Spool


def sync(workspace, *arguments):
    workspace.wait(hours=1)
    return workspace.sync(*arguments)


def notices(workspace, table="ad_creatives"):
    [account] = json.loads(workspace.run("status", "--json"))["accounts"]
    return account["tables"][table]["notices"]


def add_unused_creatives(workspace, count):
    creatives = workspace.world.account(workspace.account).objects["adcreatives"]
    ids = [str(900_000 + number) for number in range(count)]
    for id_ in ids:
        creatives[id_] = {"id": id_, "name": id_, "object_story_spec": {"page_id": "1"}}
    workspace.world.account(workspace.account).changed()
    return ids


def test_a_field_with_missing_permissions_costs_only_itself(make_workspace):
    workspace = make_workspace(days=2, tables=["ad_creatives"])
    workspace.meta.refused_fields = {"title": GraphError(100, message="(#100) Missing perms")}

    sync(workspace)

    rows = workspace.table("ad_creatives")
    assert (rows["body"].count(), rows["title"].count()) == (4, 0)
    assert ["title" in notice for notice in notices(workspace)] == [True]


@pytest.mark.slow
def test_ten_of_1900_are_one_notice_and_a_refresh_reads_only_new_ones(make_workspace):
    workspace = make_workspace(days=2, tables=["ad_creatives"])
    broken = workspace.meta.unreadable_creatives = set(
        add_unused_creatives(workspace, 1896)[7::190]
    )

    sync(workspace)

    rows = workspace.table("ad_creatives")
    assert rows["name"].count() == 1900
    assert set(rows.filter(pl.col("object_story_spec").is_null())["id"]) == broken
    assert len(broken) == 10
    [notice] = notices(workspace)

    workspace.world.add_ad(workspace.account)
    sync(workspace)

    assert [call.edge for call in workspace.meta.calls if call.kind == "edge"] == ["ads", "ads"]
    rows = workspace.table("ad_creatives")
    assert rows["name"].count() == rows["_is_listed"].sum() == 1901
    assert notices(workspace) == [notice]

    workspace.meta.unreadable_creatives = set()
    sync(workspace, "--audit")

    workspace.assert_true()
    assert notices(workspace) == []


@pytest.mark.slow
def test_creatives_that_are_too_heavy_to_list_are_read_through_their_ads(make_workspace):
    workspace = make_workspace(days=2, tables=["ad_creatives"])
    add_unused_creatives(workspace, 9)
    sync(workspace)
    workspace.meta.heavy_page_limits = {"adcreatives": 0}

    for _ in range(2):
        workspace.world.add_ad(workspace.account)
        sync(workspace)
        workspace.assert_true()

    assert [call.edge for call in workspace.meta.calls if call.kind == "edge"] == ["ads"]
    assert workspace.table("ad_creatives")["_is_listed"].all()
    assert len(notices(workspace)) == 1


@pytest.mark.slow
def test_each_picture_is_fetched_once_without_the_token_and_kept(make_workspace):
    workspace = make_workspace(
        days=2, tables=["ad_creatives", "creative_directory"], thumbnails=True
    )
    sync(workspace)
    workspace.world.add_ad(workspace.account)
    workspace.world.forget(workspace.account, workspace.ad)
    sync(workspace, "--full-refresh")

    files = set(workspace.lake.joinpath("creative_thumbnails").glob("*.parquet"))
    sync(workspace)

    ids = sorted(
        each["id"] for each in workspace.world.true_objects(workspace.account, "adcreatives")
    )
    assert sorted(id_ for id_, _ in workspace.meta.picture_requests) == ids
    assert not any(
        workspace.meta.token in request for _, request in workspace.meta.picture_requests
    )
    rows = (
        workspace.table("creative_thumbnails")
        .sort("id")
        .select("id", "content_type", "image")
        .rows()
    )
    assert rows == [(id_, "image/png", picture(id_, 600)) for id_ in ids]
    assert set(workspace.lake.joinpath("creative_thumbnails").glob("*.parquet")) == files
    assert sorted(set(workspace.table("creative_directory")["creative_id"])) == ids


def test_an_accounts_pictures_do_not_wait_in_memory_for_the_others(make_workspace, monkeypatch):
    workspace = make_workspace(accounts=3, ads=2, days=1, tables=["ad_creatives"], thumbnails=True)
    written, write = [], Spool.write
    monkeypatch.setattr(Spool, "write", lambda to, rows: written.append(rows) or write(to, rows))

    workspace.sync()

    assert [rows.height for rows in written if "image" in rows] == [2, 2, 2]
    assert workspace.table("creative_thumbnails").height == 6
