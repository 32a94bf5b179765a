"""A refresh writes, rebuilds and marks only what has changed."""

import shutil

import deltalake
import polars as pl
import pytest

from meta_ads_dagster.lake.commits import commit
from meta_ads_dagster.lake.memory import remembered
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.orchestration import io_manager
from meta_ads_dagster_tests.workspace import damage_data_files

REPORT, TOTALS, DAILY = "basic_ad_report", "account_totals", "ad_performance_daily"


@pytest.mark.slow
def test_only_changed_days_are_written_and_a_reread_by_hand_writes_all(make_workspace):
    workspace = make_workspace(
        accounts=2, ads=2, days=6, steady=True, tables=[REPORT, DAILY, "campaigns"]
    )
    workspace.sync()
    loaded_at = workspace.table(REPORT)["_read_at"].max()

    def versions():
        paths = (REPORT, TOTALS, DAILY, "campaigns")
        return [deltalake.DeltaTable(workspace.lake / path).version() for path in paths]

    def written(path):
        rows = workspace.table(path).filter(pl.col("_read_at") > loaded_at)
        return set(rows["account_id", "date_start"].rows())

    before = versions()
    workspace.sync()
    assert versions() == before

    workspace.world.move_today(workspace.account)
    workspace.world.add_purchase(workspace.account, workspace.ad, workspace.day(4), "5")
    workspace.sync()
    changed = {(workspace.account, workspace.day(0)), (workspace.account, workspace.day(4))}
    assert written(REPORT) == written(TOTALS) == written(DAILY) == changed
    workspace.assert_true()

    workspace.sync("--from", workspace.day(1), "--to", workspace.day(1))
    assert written(REPORT) - changed == {
        (each, workspace.day(1)) for each in workspace.world.account_ids
    }


@pytest.mark.slow
def test_a_sync_in_which_nothing_changed_opens_each_table_once(make_workspace, monkeypatch):
    workspace = make_workspace(ads=1, days=3, tables=[REPORT, DAILY, "campaigns"])
    workspace.sync()
    opened, real_open = [], Lake.open
    monkeypatch.setattr(
        Lake, "open", lambda lake, path: opened.append(path) or real_open(lake, path)
    )
    workspace.sync()
    assert sorted(path for path in opened if path != "_ledger") == [
        TOTALS,
        DAILY,
        REPORT,
        "campaigns",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("lose_rows", [damage_data_files, shutil.rmtree])
def test_unchanged_days_are_written_if_they_are_lost_just_before_the_commit(
    make_workspace, monkeypatch, lose_rows
):
    workspace = make_workspace(ads=2, days=6, steady=True, tables=[REPORT])
    workspace.sync()
    workspace.world.move_today(workspace.account)
    losses = [lose_rows]

    def lose_rows_first(lake, batch):
        if losses and batch.path == REPORT:
            losses.pop()(workspace.lake / REPORT)
            remembered(lake.root, "rows").clear()
        return commit(lake, batch)

    monkeypatch.setattr(io_manager, "commit", lose_rows_first)
    workspace.sync()
    assert not losses
    workspace.assert_true()
