"""Tables whose settings change, and trouble that must stay with one account or table."""

import json

import deltalake
import polars as pl
import pytest

from meta_ads_dagster.demo import GraphError
from meta_ads_dagster.lake.commits import commit
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.orchestration import io_manager

CAMPAIGNS = "basic_campaign_report"


def _insights(workspace, **options):
    workspace.configure(tables={"ad_insights": {"level": "campaign", **options}, CAMPAIGNS: None})


def _version(workspace, name):
    return deltalake.DeltaTable(workspace.lake / name).version()


@pytest.mark.slow
@pytest.mark.parametrize("form", ["struct", "json"])
def test_a_field_or_window_that_is_added_is_backfilled_and_one_taken_out_keeps_its_values(
    make_workspace, form
):
    workspace = make_workspace(days=10, action_columns=form)
    _insights(workspace, fields=["actions"], action_attribution_windows=["7d_click"])
    workspace.sync()
    before = workspace.table("ad_insights").sort("insight_id")
    _insights(
        workspace, fields=["actions", "clicks"], action_attribution_windows=["7d_click", "1d_view"]
    )
    workspace.sync()
    after = workspace.table("ad_insights").sort("insight_id")
    assert after["insight_id", "spend"].equals(before["insight_id", "spend"])
    workspace.assert_true()

    _insights(workspace, fields=["actions"], action_attribution_windows=["1d_view"])
    workspace.sync("--full-refresh")
    kept = workspace.table("ad_insights").sort("insight_id")
    assert kept["_read_at"].min() > after["_read_at"].max()
    assert kept["clicks"].equals(after["clicks"])
    now, was = (rows["actions"].explode(empty_as_null=False).to_list() for rows in (kept, after))
    assert now == was if form == "struct" else [*map(json.loads, now)] == [*map(json.loads, was)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [{"level": "adset"}, {"breakdowns": ["gender"]}, {"time_increment": "all_days"}]
)
def test_a_changed_definition_stops_the_table_until_a_full_refresh(make_workspace, change):
    workspace = make_workspace(days=3)
    _insights(workspace)
    workspace.sync()
    before, version = workspace.table("ad_insights"), _version(workspace, "ad_insights")
    _insights(workspace, **change)
    output = workspace.sync(status=1)
    assert "--full-refresh --tables ad_insights" in output
    assert "new name" in output
    assert workspace.table("ad_insights").equals(before)
    workspace.assert_true(CAMPAIGNS)

    workspace.sync("--full-refresh", "--tables", "ad_insights")
    workspace.assert_true()
    # No version in between shows readers an empty or half-filled table.
    first_new = pl.read_delta(str(workspace.lake / "ad_insights"), version=version + 1)
    assert first_new.height == workspace.table("ad_insights").height


def test_a_new_definition_that_cannot_be_read_replaces_nothing(make_workspace):
    workspace = make_workspace(days=2, tables={"ad_insights": None})
    workspace.sync()
    before = workspace.table("ad_insights")
    workspace.configure(tables={"ad_insights": {"level": "adset"}})
    workspace.world.deny(workspace.account)
    workspace.sync("--full-refresh", status=1)
    assert workspace.table("ad_insights").equals(before)


def test_a_full_refresh_of_the_same_definition_keeps_days_that_it_does_not_read(make_workspace):
    workspace = make_workspace(days=6, tables=[CAMPAIGNS])
    workspace.sync()
    version = _version(workspace, CAMPAIGNS)
    workspace.configure(start_date=workspace.day(2))
    workspace.sync("--full-refresh")
    assert _version(workspace, CAMPAIGNS) == version + 1
    workspace.configure(start_date=workspace.world.first_day)
    workspace.assert_true()


def test_another_programs_table_is_never_written_to(make_workspace):
    workspace = make_workspace(days=2, tables=[CAMPAIGNS])
    theirs = pl.DataFrame({"account_id": ["1"], "note": ["theirs"]})
    theirs.write_delta(workspace.lake / CAMPAIGNS)
    for options in ([], ["--full-refresh"]):
        assert "another program" in workspace.sync(*options, status=1)
    assert workspace.table(CAMPAIGNS).equals(theirs)


@pytest.mark.slow
def test_a_denied_account_stops_no_other_and_is_filled_in_when_access_returns(make_workspace):
    workspace = make_workspace(
        accounts=5, ads=1, days=3, tables=["ads", "basic_ad_report", "ad_performance_daily"]
    )
    denied, *others = workspace.world.account_ids
    workspace.world.deny(denied)
    (failure,) = [
        line for line in workspace.sync(status=1).splitlines() if line.startswith("Failed")
    ]
    assert denied in failure
    assert "assigned to the ad account" in failure
    workspace.assert_true(accounts=others)
    assert set(workspace.table("ad_performance_daily")["account_id"]) == set(others)

    workspace.world.allow(denied)
    workspace.sync()
    workspace.assert_true()
    workspace.world.deny(denied)
    workspace.sync(status=1)
    workspace.assert_true()


@pytest.mark.slow
def test_an_account_that_drops_out_of_all_is_not_lost_silently(make_workspace):
    workspace = make_workspace(accounts=2, ads=1, days=2, tables=[CAMPAIGNS])
    workspace.configure(accounts="all")
    workspace.sync()
    workspace.world.deny(workspace.account)
    assert workspace.account in workspace.sync(status=1)
    workspace.configure(exclude_accounts=[workspace.account])
    workspace.sync()
    workspace.assert_true()


def test_a_dead_token_stops_the_sync_at_once(make_workspace):
    workspace = make_workspace(days=90, meta={"token_revoked": True})
    output = workspace.sync(status=1)
    assert output.count("META_ADS_ACCESS_TOKEN") == 1
    # The objects and the reports each try once, so that both have their failure on record.
    assert len(workspace.meta.calls) == 2


@pytest.mark.slow
def test_a_table_whose_whole_log_is_damaged_stops_no_other(make_workspace):
    damaged = ["basic_ad_report", "account_totals", "ads"]
    workspace = make_workspace(days=3, tables=[*damaged, CAMPAIGNS, "campaigns"])
    workspace.sync()
    for name in damaged:
        for file in (workspace.lake / name).rglob("*.json"):
            file.write_text("damaged")
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(1), "5")
    output = workspace.sync(status=1)
    assert all(f"{workspace.lake / name}: " in output for name in damaged)
    workspace.assert_true(CAMPAIGNS, "campaigns")


@pytest.mark.slow
def test_failed_days_are_due_again_even_outside_the_lookback(make_workspace):
    workspace = make_workspace(days=12, tables=[CAMPAIGNS])
    workspace.sync()
    workspace.meta.fail_next(
        GraphError(2), 1000, lambda call: call.params.get("level") == "campaign"
    )
    workspace.sync("--from", workspace.day(11), "--to", workspace.day(11), status=1)
    workspace.meta.clear_faults()
    workspace.sync()
    assert workspace.day(11) in workspace.days_asked()


def test_reports_load_although_the_totals_cannot_be_read(make_workspace):
    workspace = make_workspace(days=3, tables=[CAMPAIGNS])
    workspace.meta.fail_next(
        GraphError(100), 1000, lambda call: call.params.get("level") == "account"
    )
    assert "account_totals" in workspace.sync(status=1)
    workspace.assert_true()


def test_a_block_past_the_bound_leaves_the_account_due(make_workspace):
    workspace = make_workspace(accounts=2, days=2, tables=[CAMPAIGNS], max_wait_minutes=1)
    workspace.meta.quota.block(workspace.account, 300)
    assert "Sync again later" in workspace.sync(status=1)
    workspace.assert_true(accounts=workspace.world.account_ids[1:])
    workspace.wait(minutes=6)
    workspace.sync()
    workspace.assert_true()


@pytest.mark.slow
def test_days_whose_commit_failed_are_not_taken_for_read(make_workspace, monkeypatch):
    workspace = make_workspace(ads=1, days=12, tables=[CAMPAIGNS])
    workspace.sync()
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(10), "1.23")

    def refuse_the_report(lake, upsert):
        if upsert.path == CAMPAIGNS:
            raise LakeError("The disk is full.")
        return commit(lake, upsert)

    with monkeypatch.context() as patch:
        patch.setattr(io_manager, "commit", refuse_the_report)
        assert "disk is full" in workspace.sync(status=1)
    workspace.sync()
    workspace.assert_true()


@pytest.mark.slow
def test_days_to_read_again_that_ran_out_of_time_fail_and_stay_due(make_workspace):
    workspace = make_workspace(ads=1, days=12, tables=[CAMPAIGNS, "basic_ad_report"])
    workspace.sync()
    workspace.configure(account_minutes=1e-9)
    assert "was up" in workspace.sync(
        "--from", workspace.day(11), "--to", workspace.day(11), status=1
    )
    workspace.configure(account_minutes=None)
    workspace.sync()
    assert workspace.day(11) in workspace.days_asked()
