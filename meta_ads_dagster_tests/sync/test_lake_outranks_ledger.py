"""The ledger cannot vouch for rows that are gone, and a damaged file costs only its own rows."""

import os
import shutil
from datetime import UTC, datetime

import deltalake
import polars as pl
import pytest

from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.demo import StandIn
from meta_ads_dagster.lake.commits import TableBatch, commit
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.log import commit_metadata
from meta_ads_dagster.lake.rows import exchange_files, stored_rows
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.sync.reports.plan import Plan

REPORT, TOTALS, DAILY = "basic_ad_report", "account_totals", "ad_performance_daily"


def data_files(workspace, path):
    return {
        file for file in (workspace.lake / path).rglob("*.parquet") if "_delta_log" not in str(file)
    }


def last_day(file):
    return pl.read_parquet(file).get_column("date_start", default=pl.Series([0])).max()


def last_commit(workspace, path):
    return max((workspace.lake / path / "_delta_log").glob("*.json"))


def assert_all_true(workspace):
    workspace.assert_true()
    assert workspace.table(DAILY)["spend"].sum() == workspace.table(REPORT)["spend"].sum()


LOSSES = {
    "restore": lambda workspace: deltalake.DeltaTable(workspace.lake / REPORT).restore(1),
    "delete": lambda workspace: deltalake.DeltaTable(workspace.lake / REPORT).delete(
        "report_month < '2027-02'"
    ),
    "empty commit": lambda workspace: last_commit(workspace, REPORT).write_text(""),
    "torn commit": lambda workspace: last_commit(workspace, REPORT).write_text('{"add":\0\0\0'),
    "lost commit": lambda workspace: last_commit(workspace, REPORT).unlink(),
}


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_one_plain_sync_refills_lost_rows_and_maintain_deletes_nothing_meanwhile(
    make_workspace, loss
):
    workspace = make_workspace(ads=1, days=70, steady=True, tables=[REPORT, DAILY])
    workspace.sync()
    LOSSES[loss](workspace)
    files = data_files(workspace, REPORT)
    workspace.run("status", "--strict", status=1)
    workspace.wait(days=6)
    for _ in range(2):
        assert f"{REPORT}: not maintained" in workspace.run("maintain")
        assert data_files(workspace, REPORT) == files

    workspace.sync()

    assert_all_true(workspace)
    workspace.run("status", "--strict")
    assert "not maintained" not in workspace.run("maintain")


@pytest.mark.slow
def test_maintenance_by_any_program_is_no_loss(make_workspace):
    workspace = make_workspace(ads=1, days=12, steady=True, tables=[REPORT])
    workspace.sync("--from", workspace.day(5))
    workspace.sync("--from", workspace.day(11), "--to", workspace.day(6))
    assert deltalake.DeltaTable(workspace.lake / REPORT).optimize.compact()["numFilesRemoved"] == 3
    workspace.sync()
    assert min(workspace.days_asked()) == workspace.day(7)


@pytest.mark.slow
def test_an_audit_sums_the_stored_rows(make_workspace):
    workspace = make_workspace(ads=2, days=12, steady=True, tables=[REPORT, DAILY])
    workspace.sync()
    lake, rows = (
        Lake(str(workspace.lake)),
        workspace.table(REPORT).lazy().filter(ad_id=workspace.ad),
    )
    scope = Scope({workspace.account: Days.of([workspace.day(10)])})
    # A run committed half of a day, and died before it could record the mismatch.
    commit(lake, TableBatch(REPORT, REPORTS[REPORT], rows, scope, lake.open(REPORT)))
    workspace.sync("--audit")
    assert_all_true(workspace)


@pytest.mark.slow
def test_an_audit_checks_old_days_and_hands_on_only_its_runs_sums(make_workspace, monkeypatch):
    workspace = make_workspace(ads=2, days=90, steady=True, tables=[REPORT])
    workspace.sync()
    table, old_day = Lake(str(workspace.lake)).open(REPORT), workspace.day(80)
    rows = stored_rows(table).remove(ad_id=workspace.ad, date_start=old_day)
    exchange_files(table, table.files, [rows], commit_metadata())  # It names no day.
    summed_days, staged = [], Plan.staged

    def watched(plan, answers):
        for each in staged(plan, answers):
            summed_days.append(set(each.stored_sums.get(workspace.account, ())))
            yield each

    monkeypatch.setattr(Plan, "staged", watched)
    workspace.sync("--audit")

    workspace.assert_true()
    assert min(summed_days[0]) >= workspace.day(30)
    assert summed_days[1:] == [{old_day}]


@pytest.mark.slow
@pytest.mark.parametrize("path", [REPORT, TOTALS, DAILY, "ads", "_ledger"])
def test_a_damaged_data_file_is_mended_by_one_sync(make_workspace, path):
    workspace = make_workspace(ads=2, days=25, steady=True, tables=[REPORT, DAILY, "ads"])
    workspace.sync()
    file = max(data_files(workspace, path), key=last_day)
    file.write_bytes(file.read_bytes()[:-64] + bytes(64))
    workspace.world.move_today(workspace.account)
    workspace.sync()
    assert_all_true(workspace)
    assert workspace.table(TOTALS)["date_start"].n_unique() == 25
    workspace.run("status", "--strict")


@pytest.mark.slow
@pytest.mark.parametrize("path", [REPORT, TOTALS, DAILY])
def test_an_audit_finds_a_damaged_file_that_no_refresh_reads(make_workspace, path):
    workspace = make_workspace(ads=1, days=70, steady=True, tables=[REPORT, DAILY])
    workspace.sync()
    min(data_files(workspace, path), key=last_day).write_text("damaged")
    workspace.sync("--audit")
    assert_all_true(workspace)
    assert workspace.table(TOTALS)["date_start"].n_unique() == 70
    workspace.run("status", "--strict")


@pytest.mark.slow
def test_a_damaged_file_of_a_former_account_costs_only_its_month_and_shows_in_status(
    make_workspace,
):
    workspace = make_workspace(accounts=2, ads=1, days=25, steady=True, tables=[REPORT, DAILY])
    kept, former = workspace.world.account_ids
    workspace.sync()
    workspace.configure(accounts=[kept])
    for file in data_files(workspace, REPORT):
        if "2027-03" in str(file):
            file.write_text("damaged")
    workspace.sync()
    for path in (REPORT, DAILY):
        assert set(workspace.table(path).filter(account_id=former)["report_month"]) == {"2027-02"}
    assert "damaged" in workspace.run("status", "--accounts", former)


def test_analyst_tables_follow_their_sources_without_the_ledger_or_the_settings(make_workspace):
    workspace = make_workspace(accounts=2, ads=1, days=12, steady=True, tables=[REPORT])
    workspace.sync()
    shutil.rmtree(workspace.lake / "_ledger")
    workspace.configure(
        accounts=[workspace.account], start_date=workspace.day(3), tables=[REPORT, DAILY]
    )
    workspace.sync()
    assert workspace.table(DAILY).height == 24
    assert workspace.table(DAILY)["spend"].sum() == workspace.table(REPORT)["spend"].sum()


@pytest.mark.slow
def test_a_sync_with_the_clock_a_month_ahead_stops_no_later_one(make_workspace, monkeypatch):
    tables = {REPORT: None, DAILY: None, "ads": {"scd_type": "SCD_TYPE_2"}}
    workspace = make_workspace(ads=1, days=5, steady=True, tables=tables)
    workspace.sync()
    workspace.wait(days=30)
    workspace.world.edit(workspace.account, workspace.ad, name="Later")
    with StandIn(workspace.world) as other, monkeypatch.context() as patch:
        # The stand-in's quota cannot run backwards, as Meta's own clock never does.
        patch.setenv("META_ADS_API_URL", other.url)
        workspace.sync()
    future = workspace.day(0)
    workspace.wait(days=-29)
    workspace.world.edit(workspace.account, workspace.ad, name="Now")
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(2), "1.23")

    workspace.sync()

    assert (
        workspace.table(DAILY).filter(date_start=workspace.day(2))["spend"].cast(float).item()
        == 1.23
    )
    versions = workspace.table("ads").sort("__START_AT")
    assert versions["name"].to_list()[1:] == ["Later", "Now"]
    assert versions["__START_AT"].max() <= datetime.now(UTC)
    workspace.wait(days=31)
    workspace.sync()
    assert future in workspace.days_asked()


@pytest.mark.slow
def test_a_plain_sync_audits_once_the_last_audit_is_a_week_old(make_workspace):
    workspace = make_workspace(ads=1, days=60, steady=True, tables=[REPORT])
    workspace.sync()
    old = workspace.day(55)
    workspace.world.restate_spend(workspace.account, workspace.ad, old, "1.23")
    workspace.wait(days=6)
    workspace.sync()
    assert old not in workspace.days_asked()
    workspace.wait(days=2)
    workspace.sync()
    workspace.assert_true()


@pytest.mark.parametrize("path", [REPORT, "ads", "_ledger"])
def test_a_folder_without_its_log_is_left_alone_until_one_of_two_cures(make_workspace, path):
    workspace = make_workspace(ads=1, days=3, steady=True, tables=[REPORT, DAILY, "ads"])
    workspace.sync()
    folder, aside = workspace.lake / path, workspace.folder / "aside"
    shutil.move(folder / "_delta_log", aside)
    files = set(folder.rglob("*"))
    for file in files:
        os.utime(file, (0, 0))

    for command in (["sync"], ["sync", "--full-refresh"], ["status", "--strict"], ["maintain"]):
        output = " ".join(workspace.run(*command, status=1).split())
        assert "Put the log back, or move the whole folder" in output
    assert set(folder.rglob("*")) == files

    shutil.move(aside, folder / "_delta_log")
    workspace.sync()
    workspace.run("status", "--strict")
    shutil.move(folder, aside)
    workspace.sync()
    assert_all_true(workspace)


def test_a_hold_before_a_new_start_date_marks_no_row(make_workspace):
    workspace = make_workspace(ads=1, days=6, steady=True, tables=[REPORT, DAILY])
    workspace.sync()
    workspace.world.withdraw_day(workspace.account, workspace.day(4))
    workspace.sync()
    assert workspace.table(DAILY).filter("_is_held_back")["date_start"].item() == workspace.day(4)
    workspace.configure(start_date=workspace.day(2))
    workspace.sync()
    assert workspace.table(DAILY)["_is_held_back"].to_list() == [False] * 6
