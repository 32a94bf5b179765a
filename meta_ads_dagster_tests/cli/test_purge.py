import os
import shutil
import tarfile
from functools import partial

import deltalake
import polars as pl
import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.lake.commits import commit
from meta_ads_dagster.operations import purge
from meta_ads_dagster_tests.lake.overlap import traces_of
from meta_ads_dagster_tests.upgrade import first_release, second_release

REPORT = "basic_ad_report"


def files_holding(workspace, account):
    files = (file for file in workspace.lake.rglob("*.parquet") if "_delta_log" not in file.parts)
    return [file for file in files if account in pl.read_parquet(file)["account_id"]]


@pytest.mark.slow
def test_no_file_holds_a_purged_account(make_workspace):
    workspace = make_workspace(accounts=2, days=4, tables=["campaigns", "ad_creatives", REPORT])
    former, kept = workspace.world.account_ids
    workspace.sync()
    workspace.configure(tables=["campaigns", REPORT])
    workspace.sync("--from", workspace.day(2))
    deltalake.DeltaTable(workspace.lake / REPORT).create_checkpoint()
    held = files_holding(workspace, former)

    assert "still cover" in workspace.run("purge", "--accounts", former, input="n\n", status=1)
    assert files_holding(workspace, former) == held

    workspace.configure(accounts=[kept])
    rows = workspace.table(REPORT).filter(account_id=former).height
    output = workspace.run("purge", "--accounts", f" ACT_{former}", input="y\n")
    assert f"{REPORT}: {rows} rows deleted" in output
    assert "still cover" not in output
    assert traces_of(workspace.lake, former) == []
    assert set(workspace.table("ad_creatives")["account_id"]) == {kept}
    workspace.assert_true(accounts=[kept])

    workspace.configure(accounts=[former, kept])
    workspace.sync()
    workspace.assert_true()


def test_a_young_uncommitted_file_is_spared_and_told_of(make_workspace):
    workspace = make_workspace(accounts=2, days=2, tables=["campaigns"])
    workspace.sync()
    folder = workspace.lake / "campaigns"
    [file] = folder.glob("*.parquet")
    orphan, innocent = folder / "orphan.parquet", folder / "innocent.parquet"
    shutil.copy(file, orphan)
    pl.read_parquet(file).remove(account_id=workspace.account).write_parquet(innocent)

    output = workspace.run("purge", "--accounts", workspace.account, "--yes", status=1)
    assert "campaigns: 1 uncommitted file" in output
    assert files_holding(workspace, workspace.account) == [orphan]
    os.utime(orphan, (0, orphan.stat().st_mtime - 7 * 3600))
    workspace.run("purge", "--accounts", workspace.account, "--yes")
    assert (orphan.exists(), innocent.exists()) == (False, True)


def test_an_interrupted_purge_claims_nothing_and_can_be_finished(make_workspace, monkeypatch):
    workspace = make_workspace(days=2, tables=["campaigns", REPORT])
    workspace.sync()
    workspace.configure(tables=["campaigns"])
    delete = purge.delete_accounts

    def only_the_ledger(table, accounts):
        if table.path != "_ledger":
            raise KeyboardInterrupt
        return delete(table, accounts)

    with monkeypatch.context() as patch:
        patch.setattr(purge, "delete_accounts", only_the_ledger)
        workspace.run("purge", "--accounts", workspace.account, "--yes", status=130)
    assert workspace.account not in workspace.table("_ledger")["account_id"]
    assert workspace.account in workspace.table(REPORT)["account_id"]
    workspace.run("purge", "--accounts", workspace.account, "--yes")
    assert files_holding(workspace, workspace.account) == []


@pytest.mark.slow
def test_a_sync_that_begins_during_a_purge_claims_no_deleted_rows(make_workspace):
    workspace = make_workspace(ads=1, days=12, steady=True, tables=[REPORT])
    workspace.sync()
    meta = MetaAds()
    purging = purge.purge_accounts(
        meta.settings, meta.lake, partial(commit, meta.lake), [workspace.account]
    )
    assert next(purging).path == "account_totals"
    workspace.sync()
    assert "during the purge" in str(list(purging)[-1].error)
    assert workspace.table(REPORT).is_empty()

    workspace.run("status", "--strict", status=1)
    workspace.sync()
    workspace.assert_true()


def test_a_damaged_table_stops_no_other(make_workspace):
    workspace = make_workspace(days=2, tables=[REPORT])
    workspace.sync()
    (workspace.lake / f"account_totals/_delta_log/{99:020}.json").write_text("damaged")
    output = workspace.run("purge", "--accounts", workspace.account, "--yes", status=1)
    assert "Failed: account_totals" in output
    assert {
        file.parts[len(workspace.lake.parts)]
        for file in files_holding(workspace, workspace.account)
    } == {"account_totals"}


def test_a_damaged_data_file_goes_whole_and_its_days_are_read_again(make_workspace):
    workspace = make_workspace(accounts=2, days=2, steady=True, now=None, tables=[REPORT])
    workspace.sync()
    before = workspace.table(REPORT).filter(pl.col("account_id") != workspace.account)
    file = max((workspace.lake / REPORT).glob("report_month=*/*.parquet"))
    file.write_bytes(file.read_bytes()[:100])

    workspace.run("purge", "--accounts", workspace.account, "--yes")
    workspace.sync("--accounts", before["account_id"][0])

    assert not file.exists()
    assert files_holding(workspace, workspace.account) == []
    assert workspace.table(REPORT)["spend"].sum() == before["spend"].sum()


@pytest.mark.parametrize("accounts", ["all", "", "1' OR 1=1"])
def test_only_account_ids_are_taken(make_workspace, accounts):
    workspace = make_workspace(tables=[REPORT])
    assert "Purged" not in workspace.run("purge", "--accounts", accounts, "--yes", status=2)


@pytest.mark.slow
def test_it_does_not_hide_that_a_table_was_restored_from_a_backup(make_workspace):
    workspace = make_workspace(accounts=2, ads=1, days=14, steady=True, tables=[REPORT])
    kept, former = workspace.world.account_ids
    workspace.sync("--from", workspace.day(8))
    shutil.copytree(workspace.lake / REPORT, workspace.folder / "backup")
    workspace.sync()
    shutil.rmtree(workspace.lake / REPORT)
    shutil.copytree(workspace.folder / "backup", workspace.lake / REPORT)

    workspace.configure(accounts=[kept])
    workspace.run("purge", "--accounts", former, "--yes")
    workspace.sync()
    workspace.assert_true(accounts=[kept])


def with_replaced_rows(make_workspace):
    """Each account has had an ad's day withdrawn. Some tables store ids as integers."""
    settings = {"tables": [REPORT, "ads", "ad_performance_daily"], "fivetran_schema": True}
    workspace = make_workspace(accounts=3, ads=2, days=4, steady=True, **settings)
    workspace.sync()
    for account in workspace.world.account_ids:
        workspace.world.withdraw(account, workspace.world.ad_ids(account)[0], workspace.day(2))
        workspace.sync("--accounts", account)
        workspace.run("accept")
    return workspace


@pytest.mark.slow
def test_sql_maintain_and_purge_know_the_replaced_rows(make_workspace):
    workspace = with_replaced_rows(make_workspace)
    purged, *kept = workspace.world.account_ids
    query = f"SELECT account_id, count(*) FROM _replaced.{REPORT} GROUP BY 1 ORDER BY 1"
    assert MetaAds().sql(query).rows() == [(account, 2) for account in (purged, *kept)]
    assert f"_replaced/{REPORT}: 3 files merged" in workspace.run("maintain")

    workspace.configure(accounts=kept)
    output = workspace.run("purge", "--accounts", purged, "--yes")

    assert f"_replaced/{REPORT}: 2 rows deleted" in output
    assert MetaAds().sql(query).rows() == [(account, 2) for account in kept]
    assert traces_of(workspace.lake, purged) == []
    history = MetaAds().lake.open(REPORT).commits_since(0)
    assert {account for entry in history for account in entry.scope} == set(kept)


@pytest.mark.slow
@pytest.mark.parametrize("leaves_by", ["purge", "settings"])
def test_an_export_keeps_no_trace_of_an_account_that_has_left(make_workspace, leaves_by):
    workspace = with_replaced_rows(make_workspace)
    gone, kept, others = workspace.world.account_ids
    share = workspace.folder / "share"
    workspace.configure(clients={"acme": [gone, kept]})
    for _ in range(4):  # Enough for a checkpoint.
        MetaAds().export("acme", share)
    assert set(pl.read_delta(share / "_replaced" / REPORT)["account_id"]) == {gone, kept}

    if leaves_by == "purge":
        MetaAds().purge(gone)
    else:
        workspace.configure(clients={"acme": [kept]})
    MetaAds().export("acme", share)

    assert traces_of(share, gone) == traces_of(share, others) == []
    for path in (REPORT, f"_replaced/{REPORT}"):
        assert pl.read_delta(share / path).height == (
            workspace.table(path).filter(account_id=kept).height
        )


@pytest.mark.slow
@pytest.mark.parametrize("release", [first_release, second_release], ids=["first", "second"])
def test_no_id_stays_in_the_logs_that_a_release_wrote(make_workspace, release):
    workspace = make_workspace(**release.WORLD)
    workspace.wait(days=3)
    with tarfile.open(release.ARCHIVE) as archive:
        archive.extractall(workspace.folder, filter="data")
    former = workspace.world.account_ids[1]
    kept = workspace.table(REPORT).remove(account_id=former).height
    workspace.run("purge", "--accounts", former, "--yes")
    assert traces_of(workspace.lake, former) == []
    assert workspace.table(REPORT).height == kept
    assert MetaAds().status(tables=REPORT).accounts[0].tables[0].stored
