"""Green means loaded: which partitions a run marks, and what it says of them."""

import os
from datetime import UTC, datetime, timedelta

import dagster as dg
import polars as pl
import pytest
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import execute_run

from meta_ads_dagster import DeltaIOManager, build_definitions
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster_tests.orchestration.by_hand import (
    colours,
    failed_checks,
    failure_text,
    key,
    marked,
    materialize,
)
from meta_ads_dagster_tests.pages import example_file

REPORT, MART = "basic_ad_report", "ad_performance_daily"


def downstream_of(name, seen):
    spec = build_definitions().resolve_assets_def(key(name)).specs_by_key[key(name)]

    @dg.multi_asset(
        name=f"after_{name}",
        specs=[dg.AssetSpec(f"my_{name}", deps=[spec.key], partitions_def=spec.partitions_def)],
        ins={"rows": dg.AssetIn(spec.key)},
        backfill_policy=dg.BackfillPolicy.multi_run(366),
    )
    def mine(rows: pl.DataFrame):
        seen[name] = set(rows["date_start"])

    return mine


def test_each_partition_shows_its_rows_and_spend_over_all_accounts(make_workspace):
    workspace = make_workspace(accounts=2, days=4, tables=[REPORT])
    workspace.sync()
    workspace.meta.calls.clear()
    only_one = [f"act_{workspace.account}"]
    result = materialize(
        workspace.day(2), workspace.day(1), selection=[key(REPORT)], accounts=only_one
    )
    assert result.success
    assert workspace.days_asked() == {workspace.day(2), workspace.day(1)}
    assert {call.account_id for call in workspace.meta.calls} == {workspace.account}

    true = pl.concat(map(workspace.world.true_frame, workspace.world.account_ids))
    assert set(marked(result, REPORT)) == {workspace.day(2), workspace.day(1)}
    for day, shown in marked(result, REPORT).items():
        rows = true.filter(date_start=day)
        assert shown["dagster/partition_row_count"] == rows.height
        for account in workspace.world.account_ids:
            currency = workspace.world.true_objects(account, "account")[0]["currency"]
            spend = rows.filter(account_id=account)["spend"].sum()
            assert shown[f"meta_ads/spend_{currency}"] == float(spend)
        assert shown["dagster/row_count"] == true.height
        assert shown["meta_ads/calls_of_step"] == len(workspace.meta.calls)
        assert workspace.ad not in str(shown)


def test_a_failed_commit_is_red_and_stops_only_what_is_downstream(
    make_workspace, instance, monkeypatch
):
    workspace = make_workspace(days=2, tables=[REPORT, MART])
    write, seen = DeltaIOManager.write, {}

    def disk_full(self, batch):
        if batch.path == REPORT:
            raise LakeError("The disk is full.")
        return write(self, batch)

    monkeypatch.setattr(DeltaIOManager, "write", disk_full)
    mine = [downstream_of(name, seen) for name in (REPORT, "account_totals")]
    exec(example_file("dagster.md", "executor.py"), docs := {})
    own = dg.Definitions(mine, jobs=[dg.define_asset_job("all")], executor=docs["executor"])
    job = dg.Definitions.merge(build_definitions(), own).resolve_job_def("all")
    # `execute_in_process` would ignore the executor.
    run = instance.create_run_for_job(job, tags={"dagster/partition": str(workspace.day(1))})
    assert not execute_run(InMemoryJob(job), run, instance).success
    assert [colours(instance, name) for name in ("account_totals", REPORT, MART)] == [
        "G.",
        "R.",
        "R.",
    ]
    assert seen == {"account_totals": {workspace.day(1)}}


@pytest.mark.parametrize("with_checks", [True, False])
def test_a_denied_account_holds_the_days_back_and_the_others_rows_are_written(
    make_workspace, instance, with_checks
):
    workspace = make_workspace(accounts=2, days=3, steady=True, tables=[REPORT, MART])
    workspace.world.deny(workspace.account)
    selection = None if with_checks else dg.AssetSelection.all().without_checks()
    result = materialize(workspace.day(2), workspace.day(1), selection=selection, instance=instance)
    assert not result.success
    assert (colours(instance, REPORT), colours(instance, MART)) == ("RR.", "RR.")
    assert set(workspace.table(MART)["account_id"]) == {workspace.world.account_ids[1]}
    if with_checks:
        assert workspace.account in failed_checks(result)[MART, "complete"].description


@pytest.mark.slow
def test_an_account_that_is_lost_for_over_a_day_is_named_and_holds_nothing_back(make_workspace):
    workspace = make_workspace(accounts=2, days=2, tables=[REPORT, MART])
    workspace.world.deny(workspace.account)
    day = workspace.day(1)
    assert not marked(materialize(day, day), REPORT)
    workspace.wait(hours=25)
    result = materialize(day, day)
    for name in (REPORT, MART):
        assert marked(result, name)[day]["meta_ads/lost_accounts"] == workspace.account


@pytest.mark.slow
def test_an_analyst_table_is_green_only_where_its_source_is(make_workspace, instance):
    workspace = make_workspace(days=4, tables=[REPORT, MART])
    materialize(workspace.day(2), workspace.day(2), selection=[key(REPORT)])
    result = materialize(
        workspace.day(3), workspace.day(1), selection=[key(MART)], instance=instance
    )
    assert colours(instance, MART) == "RGR."
    assert REPORT in failure_text(result)

    result = materialize(workspace.day(2), workspace.day(2), selection=[key(MART)], accounts=["42"])
    assert not marked(result, MART)
    assert "42" in failure_text(result)


def test_objects_that_failed_for_one_account_are_not_materialized(make_workspace, instance):
    """Otherwise "From asset failure" would skip them."""
    workspace = make_workspace(accounts=2, ads=1, days=3, tables=["ads"])
    materialize(workspace.day(2), workspace.day(0), instance=instance)
    workspace.world.deny(workspace.account)
    assert not marked(materialize(workspace.day(1), workspace.day(1), instance=instance), "ads")
    assert colours(instance, "ads") == "GRG"


def test_a_day_waits_for_the_accounts_of_other_runs(make_workspace):
    workspace = make_workspace(accounts=2, days=2, tables=[REPORT])
    day = workspace.day(1)
    results = [materialize(day, day, accounts=[id_]) for id_ in workspace.world.account_ids]
    assert [(r.success, list(marked(r, REPORT))) for r in results] == [(True, []), (True, [day])]


@pytest.mark.parametrize("hour", [3, 20])
def test_the_newest_partition_is_today_and_loads_each_accounts_own(make_workspace, hour):
    """At 03:00 UTC Los Angeles is a day behind, and at 20:00 Tokyo is a day ahead."""
    now = datetime(2027, 3, 17, hour, tzinfo=UTC)
    workspace = make_workspace(accounts=2, days=4, steady=True, now=now, tables=[REPORT])
    partitions = build_definitions().resolve_assets_def(key(REPORT)).partitions_def
    assert partitions.get_last_partition_key() == "2027-03-17"
    assert list(marked(materialize(now.date(), now.date()), REPORT)) == [now.date()]
    newest = dict(workspace.table(REPORT).group_by("account_id").agg(pl.max("date_start")).rows())
    assert newest == {
        account: workspace.world.today(account) for account in workspace.world.account_ids
    }
    assert len(set(newest.values())) == 2


@pytest.mark.slow
def test_after_a_sync_nothing_that_is_loaded_looks_missing(make_workspace):
    tables = ["ads", "ad_directory", REPORT]
    workspace = make_workspace(days=12, tables=tables)
    workspace.sync()
    (home := workspace.folder / "dagster").mkdir()
    os.environ["DAGSTER_HOME"] = str(home)
    workspace.sync()
    with dg.DagsterInstance.get() as instance:
        assert {colours(instance, name) for name in tables} == {"G" * 12}


def test_days_in_the_config_are_the_days_that_are_read_and_marked(make_workspace):
    workspace = make_workspace(days=5, tables=[REPORT])
    days = {"days": f"{workspace.day(4)}/{workspace.day(3)}"}
    result = materialize(workspace.day(1), workspace.day(1), **days)
    assert (
        set(marked(result, REPORT))
        == workspace.days_asked()
        == {workspace.day(4), workspace.day(3)}
    )


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"accounts": [""]}, "accounts"),
        ({"accounts": ["shop"]}, "shop"),
        ({"days": "2027-03-16/2027-03-01"}, "days"),
        ({"days": "yesterday"}, "yesterday"),
        ({"since_days_ago": 1, "until_days_ago": 10}, "range is empty"),
        ({}, "--partition"),
    ],
)
def test_a_mistake_in_the_run_config_fails_plainly_and_reads_nothing(make_workspace, config, named):
    workspace = make_workspace(days=2, tables=[REPORT])
    day = workspace.day(1) if config else None
    assert named in failure_text(materialize(day, day, **config))
    assert not workspace.meta.calls


def test_an_id_that_meta_never_knew_leaves_no_trace(make_workspace, instance):
    workspace = make_workspace(days=3, tables=[REPORT, MART])
    workspace.configure(accounts="all")
    day, typo = workspace.day(1), "424242424242"
    result = materialize(day, day, instance=instance, accounts=[typo])
    assert failure_text(result).count(f"account {typo}") == 1
    for config in ({"accounts": [workspace.account]}, {}):
        result = materialize(workspace.day(2), day, instance=instance, **config)
        assert result.success
        assert not failed_checks(result)
        assert len(marked(result, REPORT)) == len(marked(result, MART)) == 2
    assert typo not in str(workspace.table("_ledger").rows()) + workspace.run("status")


def test_a_backfills_later_run_fails_for_the_account_that_it_skips(make_workspace, instance):
    workspace = make_workspace(accounts=2, days=4, steady=True, tables=[REPORT])
    workspace.sync()
    backfill = {"instance": instance, "tags": {"dagster/backfill": "abcdefgh"}}
    workspace.world.deny(workspace.account)
    materialize(workspace.day(3), workspace.day(3), **backfill)
    result = materialize(workspace.day(2), workspace.day(2), **backfill)
    assert workspace.account in failure_text(result)
    assert colours(instance, REPORT) == "RR.."


def test_the_run_warns_of_an_account_outside_the_settings_and_of_overrides(
    make_workspace, instance
):
    workspace = make_workspace(accounts=2, days=2, tables=[REPORT])
    os.environ["META_ADS_ACCOUNT_IDS"], stranger = workspace.world.account_ids
    day = workspace.day(1)
    result = materialize(day, day, instance=instance, accounts=[stranger])
    warnings = [log.user_message for log in instance.all_logs(result.run_id) if log.level == 30]
    assert ["META_ADS_ACCOUNT_IDS" in text for text in warnings] == [True, False]
    assert stranger in warnings[1]
    for spec in build_definitions().resolve_all_asset_specs():
        assert spec.metadata["meta_ads/notices"] == warnings[0]


@pytest.mark.slow
def test_a_backfills_later_run_does_not_bring_back_a_purged_account(make_workspace, instance):
    # Dagster's database stamps a run by the real clock.
    workspace = make_workspace(accounts=2, days=4, steady=True, now=None, tables=[REPORT])
    older, newer = (datetime.now(UTC).date() - timedelta(days) for days in (3, 2))
    backfill = {"instance": instance, "tags": {"dagster/backfill": "abcdefgh"}}
    materialize(older, older, **backfill)
    workspace.run("purge", "--accounts", workspace.account, "--yes")
    assert materialize(newer, newer, **backfill).success
    assert set(workspace.table(REPORT)["account_id"]) == {workspace.world.account_ids[1]}
