import os
import shutil

import deltalake
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from meta_ads_dagster.lake.maintenance import compact
from meta_ads_dagster.lake.tables import Lake

REPORT = "basic_ad_report"


def scattered_workspace(make_workspace, days=2):
    """Loaded account by account, which leaves each block of days with a file for each."""
    workspace = make_workspace(accounts=2, days=days, tables=["campaigns", REPORT])
    for account in workspace.world.account_ids:
        workspace.sync("--accounts", account)
    return workspace


def files(workspace, path):
    return deltalake.DeltaTable(workspace.lake / path).file_uris()


@pytest.mark.slow
def test_maintain_merges_and_vacuums_and_changes_no_row(make_workspace):
    workspace = scattered_workspace(make_workspace, days=20)
    before = workspace.table(REPORT)
    assert (len(files(workspace, REPORT)), len(files(workspace, "campaigns"))) == (8, 2)
    replaced = files(workspace, REPORT)
    old, young = (workspace.lake / REPORT / f"{name}.parquet" for name in ("old", "young"))
    for orphan in (old, young):
        shutil.copy(replaced[0], orphan)
    # Delta goes by the real clock, not the test's.
    os.utime(old, (0, young.stat().st_mtime - 8 * 24 * 3600))

    assert f"{REPORT}: 8 files merged, 1 deleted" in workspace.run("maintain")
    assert [len(files(workspace, path)) for path in (REPORT, "campaigns", "_ledger")] == [4, 1, 1]
    assert_frame_equal(workspace.table(REPORT).sort("insight_id"), before.sort("insight_id"))
    assert (old.exists(), young.exists()) == (False, True)
    assert all(map(os.path.exists, replaced))

    version = deltalake.DeltaTable(workspace.lake / REPORT).version()
    workspace.run("maintain")
    assert deltalake.DeltaTable(workspace.lake / REPORT).version() == version
    workspace.sync()
    assert min(workspace.days_asked()) == workspace.day(7)
    workspace.assert_true()


@pytest.mark.slow
def test_compaction_that_a_sync_overtakes_loses_nothing(make_workspace, monkeypatch):
    workspace = scattered_workspace(make_workspace)
    table = Lake(str(workspace.lake)).open(REPORT)
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(1), "123.45")
    workspace.sync("--accounts", workspace.account)
    # The first attempt works from the version before that sync.
    stale, real = [table], Lake.open
    monkeypatch.setattr(Lake, "open", lambda *given: stale.pop() if stale else real(*given))
    compact(table)
    assert not stale
    assert len(files(workspace, REPORT)) == 2
    workspace.assert_true()


@pytest.mark.slow
def test_a_damaged_table_stops_no_other_and_a_foreign_one_is_left(make_workspace):
    workspace = scattered_workspace(make_workspace)
    (workspace.lake / f"account_totals/_delta_log/{99:020}.json").write_text("damaged")
    workspace.configure(tables=["campaigns", "ads", REPORT])
    for _ in range(2):
        pl.DataFrame({"mine": [1]}).write_delta(workspace.lake / "ads", mode="append")
    output = workspace.run("maintain", status=1)
    assert "Failed: account_totals: Could not open" in output
    assert (len(files(workspace, REPORT)), len(files(workspace, "ads"))) == (2, 2)


def test_an_empty_lake_stays_empty(make_workspace):
    workspace = make_workspace(tables=[REPORT])
    assert "has no tables yet" in workspace.run("maintain")
    assert not list(workspace.lake.rglob("*"))
