"""Tables of objects."""

import polars as pl
import pytest

from meta_ads_dagster.demo import GraphError
from meta_ads_dagster.sync.objects import readers


def _ids(workspace, edge):
    return [row["id"] for row in workspace.world.true_objects(workspace.account, edge)]


def _sync_objects(workspace, status=0):
    workspace.wait(hours=1)
    return workspace.sync("--tables", ",".join(workspace.config["tables"]), status=status)


def test_archived_and_deleted_objects_stay_with_their_status(make_workspace):
    workspace = make_workspace(ads=6, tables=["ads"])
    _sync_objects(workspace)
    assert {"ARCHIVED", "DELETED"} <= set(workspace.table("ads")["effective_status"])


def test_an_object_that_meta_stops_listing_stays_and_is_marked(make_workspace):
    workspace = make_workspace(tables=["ads"])
    _sync_objects(workspace)
    before, gone = workspace.table("ads"), workspace.ad
    workspace.world.forget(workspace.account, gone)
    _sync_objects(workspace)
    after = workspace.table("ads")
    assert after["_is_listed"].equals(after["id"] != gone)
    kept = pl.exclude("_is_listed", "_changes")
    assert after.filter(id=gone).select(kept).equals(before.filter(id=gone).select(kept))
    (change,) = after.filter(id=gone)["_changes"].item()
    assert (change["attribute"], change["new_value"]) == ("_is_listed", "false")


@pytest.mark.slow
def test_a_version_opens_when_the_content_changes_and_only_then(make_workspace):
    history = {"scd_type": "SCD_TYPE_2"}
    workspace = make_workspace(
        tables=dict.fromkeys(["campaigns", "ad_creatives", "ad_images"], history)
    )
    campaign = _ids(workspace, "campaigns")[0]
    _sync_objects(workspace)
    workspace.world.edit(workspace.account, campaign, touch=False, budget_remaining="1")
    _sync_objects(workspace)
    for name in workspace.config["tables"]:
        assert workspace.table(name)["id"].is_unique().all(), name
    assert workspace.table("campaigns").filter(id=campaign)["budget_remaining"].item() == 1

    workspace.world.edit(workspace.account, campaign, touch=False, daily_budget="777")
    _sync_objects(workspace)
    workspace.assert_true()
    old, new = workspace.table("campaigns").filter(id=campaign).sort("__START_AT").to_dicts()
    assert (new["daily_budget"], new["__END_AT"]) == (777, None)
    assert old["__START_AT"] < old["__END_AT"] == new["__START_AT"]
    assert old["updated_time"] == new["updated_time"]
    assert workspace.table("campaigns").height == len(_ids(workspace, "campaigns")) + 1


@pytest.mark.slow
def test_many_ads_are_read_incrementally_yet_follow_a_paused_parent(make_workspace):
    workspace = make_workspace(ads=520, days=3, tables=["ads"])
    _sync_objects(workspace)
    workspace.wait(days=2)
    _sync_objects(workspace)
    workspace.world.pause(workspace.account, _ids(workspace, "campaigns")[-1])
    workspace.world.edit(
        workspace.account, workspace.ad, tracking_specs=[{"action.type": ["edited"]}]
    )
    workspace.world.add_ad(workspace.account)
    _sync_objects(workspace)
    workspace.assert_true()
    assert "CAMPAIGN_PAUSED" in workspace.table("ads")["effective_status"]
    heavy = [call for call in workspace.meta.calls if "tracking_specs" in call.params["fields"]]
    assert ["updated_time" in call.params["filtering"] for call in heavy] == [True]


@pytest.mark.slow
def test_an_unreadable_object_or_forbidden_field_costs_only_itself(make_workspace):
    workspace = make_workspace(tables=["ad_creatives"])
    _sync_objects(workspace)
    before = workspace.table("ad_creatives").sort("id")
    unreadable, incomplete, *_ = _ids(workspace, "adcreatives")
    workspace.meta.unreadable_creatives = {unreadable}
    workspace.meta.incomplete_creatives = {incomplete}
    workspace.meta.forbidden_fields = {"url_tags"}
    output = _sync_objects(workspace)
    assert output.count("Note") == 1
    assert all(word in output for word in (unreadable, incomplete))
    after = workspace.table("ad_creatives").sort("id")
    assert after["id", "name", "url_tags"].equals(before["id", "name", "url_tags"])
    assert after["object_story_spec"].null_count() == before["object_story_spec"].null_count()
    assert "Note" not in _sync_objects(workspace)


def test_a_forbidden_edge_fails_its_table_alone(make_workspace):
    forbidden = {"advideos": GraphError(1, 2853001, status=400)}
    workspace = make_workspace(tables=["ad_videos", "ads"], meta={"forbidden_edges": forbidden})
    assert "ad_videos" in _sync_objects(workspace, status=1)
    workspace.assert_true("ads")


def test_activities_accumulate_without_repeats(make_workspace):
    workspace = make_workspace(days=3, tables=["ad_activities"])
    workspace.configure(start_date=workspace.day(9))
    activities = workspace.world.account(workspace.account).objects["activities"]
    activities["twin"] = dict(activities["activity 0"])
    _sync_objects(workspace)
    workspace.world.edit(workspace.account, workspace.ad, name="Renamed")
    _sync_objects(workspace)
    _sync_objects(workspace)
    workspace.assert_true()
    assert workspace.table("ad_activities").select(pl.col("_is_listed").all()).item()


def test_an_unknown_ad_that_was_not_edited_lately_is_read_with_every_field(
    make_workspace, monkeypatch
):
    monkeypatch.setattr(readers, "_PAGE_SIZE", 2)
    workspace = make_workspace(days=3, tables=["ads"])
    _sync_objects(workspace)
    late, specs = workspace.world.add_ad(workspace.account), [{"action.type": ["late"]}]
    workspace.world.edit(
        workspace.account, late, updated_time="2027-01-01T00:00:00+0000", tracking_specs=specs
    )
    _sync_objects(workspace)
    workspace.assert_true()
    assert workspace.table("ads").filter(id=late)["tracking_specs"].null_count() == 0


@pytest.mark.slow
def test_an_activity_that_is_once_read_without_a_field_is_not_stored_twice(make_workspace):
    workspace = make_workspace(days=3, tables=["ad_activities"])
    workspace.configure(start_date=workspace.day(9))
    workspace.world.edit(workspace.account, workspace.ad, name="Read whole")
    _sync_objects(workspace)
    workspace.world.edit(workspace.account, workspace.ad, name="Read without its details")
    workspace.meta.forbidden_fields = {"extra_data"}
    _sync_objects(workspace)
    rows = workspace.table("ad_activities")
    assert rows.height == len(workspace.world.true_objects(workspace.account, "activities"))
    assert rows["extra_data"].null_count() == 1

    workspace.meta.forbidden_fields = set()
    _sync_objects(workspace)
    workspace.assert_true()


def test_a_field_that_is_added_opens_no_version(make_workspace):
    history = {"scd_type": "SCD_TYPE_2"}
    workspace = make_workspace(days=3, tables={"ads": history})
    _sync_objects(workspace)
    workspace.configure(tables={"ads": history | {"fields": ["source_ad_id"]}})
    _sync_objects(workspace)
    workspace.assert_true()
    assert workspace.table("ads")["id"].is_unique().all()
