"""A data file that is out of reach for a while costs no row, and its absence is never silent."""

import json
import os
import shutil
from contextlib import contextmanager
from datetime import date
from pathlib import Path

import deltalake
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from meta_ads_dagster import MetaAds
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster_tests.lake.overlap import traces_of

REPORT, TOTALS, DAILY = "basic_ad_report", "account_totals", "ad_performance_daily"
CHANGES = "object_changes"
TABLES = dict.fromkeys([REPORT, DAILY, CHANGES, "ad_accounts", "campaigns", "ad_sets"])
TABLES["ads"] = {"scd_type": "SCD_TYPE_2"}

pytestmark = pytest.mark.slow


@pytest.fixture
def workspace(make_workspace):
    """It has what Meta cannot give again: imported rows, a former account, and old versions."""
    workspace = make_workspace(accounts=2, ads=2, days=5, steady=True, tables=TABLES)
    workspace.former = workspace.world.account_ids[1]
    workspace.sync()
    (export := workspace.folder / "fivetran").mkdir()
    (export / "basic_ad.csv").write_text(
        f"date,account_id,ad_id,ad_name,impressions,spend\n2016-05-31,{workspace.account},71,Old,1,2"
    )
    workspace.run("import", "fivetran", export)
    workspace.configure(accounts=[workspace.account])
    workspace.world.edit(workspace.account, workspace.ad, name="Renamed")
    workspace.world.add_purchase(workspace.account, workspace.ad, workspace.day(2), "10")
    workspace.sync()
    # Whatever no commit names any longer is deleted at once, rather than after a week.
    for path in (*TABLES, TOTALS):
        deltalake.DeltaTable(workspace.lake / path).alter.set_table_properties(
            {"delta.deletedFileRetentionDuration": "interval 0 seconds"}
        )
    return workspace


def files_of(workspace, path, month=""):
    uris = deltalake.DeltaTable(workspace.lake / path).file_uris()
    return [Path(uri) for uri in uris if month in uri]


@contextmanager
def absent(workspace, files):
    for number, file in enumerate(files):
        shutil.move(file, workspace.folder / f"aside-{number}")
    yield
    for number, file in enumerate(files):
        shutil.move(workspace.folder / f"aside-{number}", file)


def content(workspace):
    """Each table's distinct rows, without what a new read of the same answer changes."""
    tables = {path: workspace.table(path) for path in (*TABLES, TOTALS)}
    times = "_read_at", "__START_AT", "__END_AT", "_changes"
    return {path: rows.drop(times, strict=False).unique() for path, rows in tables.items()}


def assert_whole(workspace, before):
    for path, rows in content(workspace).items():
        assert_frame_equal(rows, before[path], check_row_order=False)
    for path, key in (("ads", "id"), (TOTALS, "date_start")):
        current = workspace.table(path).filter(pl.col("__END_AT").is_null())
        assert current["account_id", key].is_unique().all()
    assert "damaged" not in workspace.run("status", "--strict")
    former = json.loads(workspace.run("status", "--json", "--accounts", workspace.former))
    assert not former["needs_attention"]
    [report] = (each for each in MetaAds().status().accounts[0].tables if each.path == REPORT)
    assert date(2016, 5, 31) in report.stored


@pytest.mark.parametrize(
    ("path", "month"),
    [(REPORT, "2016-05"), (REPORT, "2027-03"), (TOTALS, ""), ("ads", ""), (CHANGES, "")],
    ids=["imported rows", "a former account", "totals", "objects", "object changes"],
)
def test_a_file_that_is_absent_during_one_sync(workspace, path, month):
    before, files = content(workspace), files_of(workspace, path, month)
    with absent(workspace, files):
        workspace.sync("--audit")
        assert not set(files) & set(files_of(workspace, path))
        for _ in range(2):
            assert files[0].name in workspace.run("status", "--strict", status=1)
            workspace.run("maintain")
    workspace.sync()
    assert_whole(workspace, before)


def test_maintain_never_deletes_the_file_even_once_its_loss_is_accepted(workspace):
    before, [file] = content(workspace), files_of(workspace, REPORT, "2016-05")
    whole = pl.read_parquet(file, hive_partitioning=False)
    os.truncate(file, 100)
    workspace.sync("--audit")
    assert file.name in workspace.run("accept", "--dry-run")
    workspace.run("status", "--strict", status=1)
    workspace.run("accept")
    workspace.run("status", "--strict")

    workspace.wait(days=40)
    assert f"{REPORT}: 0 files merged, 0 deleted" not in (output := workspace.run("maintain"))
    assert "not maintained" not in output
    assert file.stat().st_size == 100

    whole.write_parquet(file)
    workspace.run("maintain")
    assert_frame_equal(content(workspace)[REPORT], before[REPORT], check_row_order=False)


def test_maintain_puts_back_a_file_that_returns_after_the_ledger_was_lost(workspace):
    before, files = content(workspace), files_of(workspace, REPORT, "2016-05")
    with absent(workspace, files):
        workspace.sync("--audit")
    shutil.rmtree(workspace.lake / "_ledger")
    workspace.run("maintain")
    assert_frame_equal(content(workspace)[REPORT], before[REPORT], check_row_order=False)


@pytest.mark.parametrize("times", [1, 2, 3])
@pytest.mark.parametrize("path", [REPORT, TOTALS, "ads"])
def test_a_passing_404_costs_nothing(workspace, monkeypatch, path, times):
    before, files, real = content(workspace), files_of(workspace, path), Lake.scan_files
    refusals = dict.fromkeys(map(str, files), times)

    def scan_files(lake, uris, **options):
        refused = [uri for uri in uris if refusals.get(uri)]
        refusals.update({uri: refusals[uri] - 1 for uri in refused})
        return real(lake, [f"{uri}.gone" if uri in refused else uri for uri in uris], **options)

    monkeypatch.setattr(Lake, "scan_files", scan_files)
    MetaAds().sync(audit=True)
    assert all(left < times for left in refusals.values())
    refusals.clear()
    workspace.run("maintain")
    workspace.sync()
    assert_whole(workspace, before)


def test_a_file_that_comes_back_after_a_purge_does_not_bring_the_account_back(workspace):
    before, files = content(workspace), files_of(workspace, "ads")
    with absent(workspace, files):
        output = workspace.run("purge", "--accounts", workspace.former, "--yes")
        assert "ads had a damaged or missing file" in output
        workspace.sync()
        workspace.run("accept")
    workspace.sync()
    kept = before["ads"].filter(account_id=workspace.account)
    assert_frame_equal(content(workspace)["ads"], kept, check_row_order=False)
    workspace.run("maintain")
    assert traces_of(workspace.lake, workspace.former) == []
