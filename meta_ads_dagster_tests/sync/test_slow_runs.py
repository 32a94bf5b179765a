"""A step that has read Meta, and commits only after other runs and losses."""

import shutil
from datetime import UTC, datetime

import pytest

from meta_ads_dagster.config import load_connection, load_settings
from meta_ads_dagster.graph import GraphClient
from meta_ads_dagster.lake import NO_DAYS, Days, Lake, commit
from meta_ads_dagster.ledger import load_ledger
from meta_ads_dagster.planning import Mode, SyncRequest
from meta_ads_dagster.sync import SyncContext, sync_derived, sync_reports
from meta_ads_dagster_tests import bad_answers as bad
from meta_ads_dagster_tests.workspace import damage_data_files

REPORT, TOTALS, DAILY = "basic_ad_report", "account_totals", "ad_performance_daily"

pytestmark = pytest.mark.slow


def open_step(workspace, mode, paths, days):
    request = SyncRequest(mode, datetime.now(UTC))
    lake = Lake(str(workspace.lake))
    return SyncContext.open(load_settings(), lake, request, paths, days, [workspace.account])


def slow_reports(context, meanwhile):
    pending = [meanwhile]

    def publish(batch):
        if pending and batch.path == REPORT:
            pending.pop()()
        return commit(context.lake, batch)

    result = sync_reports(context, lambda: GraphClient(load_connection(context.settings)), publish)
    assert not pending, result.events
    return result


def absent_but_claimed(workspace, account):
    held = Days.of(workspace.table(REPORT).filter(account_id=account)["date_start"])
    return load_ledger(Lake(str(workspace.lake))).history(REPORT, account).covered - held


@pytest.mark.parametrize("lose_rows", [damage_data_files, shutil.rmtree])
def test_a_loss_that_a_slow_run_finds_voids_the_reads_of_a_later_one(make_workspace, lose_rows):
    workspace = make_workspace(accounts=2, ads=1, days=3, steady=True, tables=[REPORT])
    slow, quick = workspace.world.account_ids
    workspace.sync("--accounts", slow)
    days = Days.between(workspace.day(2), workspace.day(0))
    context = open_step(workspace, Mode.REREAD, [TOTALS, REPORT], days)

    def meanwhile():
        workspace.sync("--accounts", quick)
        lose_rows(workspace.lake / REPORT)

    slow_reports(context, meanwhile)
    ledger = load_ledger(context.lake)
    assert ledger.history(REPORT, slow).covered == days
    assert not ledger.history(REPORT, quick).covered


def test_overtaken_days_that_a_repair_takes_out_are_not_claimed(make_workspace):
    workspace = make_workspace(ads=1, days=14, steady=True, tables=[REPORT])
    workspace.sync()
    context = open_step(
        workspace, Mode.REREAD, [TOTALS, REPORT], Days.between(workspace.day(12), workspace.day(10))
    )

    def meanwhile():
        workspace.sync("--from", workspace.day(11), "--to", workspace.day(11))
        damage_data_files(workspace.lake / REPORT)

    slow_reports(context, meanwhile)
    workspace.sync()
    workspace.run("status", "--strict")
    assert not absent_but_claimed(workspace, workspace.account)


def test_a_first_load_that_recreates_a_deleted_table_voids_other_reads(make_workspace):
    workspace = make_workspace(accounts=2, ads=1, days=14, steady=True, tables=[REPORT])
    _, quick = workspace.world.account_ids
    context = open_step(
        workspace, Mode.REREAD, [TOTALS, REPORT], Days.between(workspace.day(2), workspace.day(0))
    )

    def meanwhile():
        workspace.sync("--accounts", quick)
        shutil.rmtree(workspace.lake / REPORT)

    slow_reports(context, meanwhile)
    workspace.sync()
    workspace.run("status", "--strict")
    assert not absent_but_claimed(workspace, quick)


def test_a_slow_runs_bad_cell_does_not_outlive_a_later_true_answer(make_workspace):
    workspace = make_workspace(ads=3, days=10, steady=True, tables=[REPORT])
    workspace.sync()
    workspace.wait(days=1)
    day = workspace.day(8)  # This is its last refresh.
    context = open_step(workspace, Mode.REREAD, [TOTALS, REPORT], Days.of([day]))

    def spoil(row):
        if row["ad_id"] == workspace.ad:
            row["cpm"] = "n/a"

    workspace.meta.fail_next(bad.each_row(spoil), when=bad.is_report)
    result = slow_reports(context, workspace.sync)
    assert "Notice" in {type(event).__name__ for event in result.events}
    workspace.wait(days=1)
    workspace.sync()
    workspace.sync("--audit")
    assert workspace.table(REPORT).filter(date_start=day, ad_id=workspace.ad)["cpm"].item()


def test_a_slow_build_does_not_leave_a_name_that_was_taken_back(make_workspace):
    workspace = make_workspace(ads=1, days=4, steady=True, tables=[REPORT, DAILY, "ads"])
    workspace.sync()
    name = workspace.table("ads")["name"].item()
    workspace.world.edit(workspace.account, workspace.ad, name="Typo")
    workspace.sync("--tables", "ads")
    context = open_step(workspace, Mode.REFRESH, [DAILY], NO_DAYS)

    def publish(batch):
        workspace.world.edit(workspace.account, workspace.ad, name=name)
        workspace.sync()
        return commit(context.lake, batch)

    assert sync_derived(context, publish).commits[DAILY].scope
    workspace.sync()
    workspace.run("status", "--strict")
    assert set(workspace.table(DAILY)["ad_name"]) == {name}
