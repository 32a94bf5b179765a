"""Runs that overlap: of two that judged the same rows, the first to commit wins."""

import shutil

import polars as pl
import pytest

from meta_ads_dagster import DeltaIOManager, MetaAds
from meta_ads_dagster.lake import rows
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster.operations import purge
from meta_ads_dagster.sync.lake_state import open_lake
from meta_ads_dagster.sync.step import Step
from meta_ads_dagster_tests import bad_answers as bad
from meta_ads_dagster_tests.lake.overlap import elsewhere, traces_of
from meta_ads_dagster_tests.workspace import damage_data_files

REPORT, TOTALS, DAILY = "basic_ad_report", "account_totals", "ad_performance_daily"
REPLACED = f"_replaced/{REPORT}"

pytestmark = pytest.mark.slow


@pytest.fixture
def before(monkeypatch):
    """`before("load", path, work)` does the work, once, when a run is about to load that table.

    A load begins when Meta has answered. It then looks for a purge's marker, and writes.
    """
    pending = {}

    def pause(owner, name, path_of):
        real = getattr(owner, name)

        def paused(self, subject):
            if work := pending.pop((name, path_of(subject)), None):
                elsewhere(work)
            return real(self, subject)

        monkeypatch.setattr(owner, name, paused)

    pause(Step, "load", lambda load: load.config.path)
    pause(DeltaIOManager, "write", lambda batch: batch.path)
    yield lambda name, path, work: pending.update({(name, path): work})
    assert not pending


def sync(**options):
    result = MetaAds().sync(**options)
    assert result.ok, result
    return result


def absent_but_claimed(workspace, account):
    meta = MetaAds()
    ledger = open_lake(meta.lake, meta.settings).ledger
    held = Days.of(workspace.table(REPORT).filter(account_id=account)["date_start"])
    return ledger.history(REPORT, account).covered - held


@pytest.mark.parametrize("first", ["good", "empty"])
@pytest.mark.parametrize("empty", [bad.is_report, bad.is_insights])
def test_of_two_first_loads_an_empty_answer_never_costs_the_rows(
    make_workspace, before, first, empty
):
    workspace = make_workspace(ads=4, days=5, steady=True, tables=[REPORT, DAILY])

    def answer(kind):
        workspace.meta.clear_faults()
        if kind == "empty":
            workspace.meta.fail_next(bad.EMPTY, bad.ALWAYS, empty)

    def other():
        answer(first)
        sync()
        answer("good")

    answer("good" if first == "empty" else "empty")
    before("load", TOTALS, other)
    sync()

    assert workspace.table(REPORT).height == workspace.table(DAILY).height == 20
    workspace.assert_true()
    assert workspace.table(TOTALS)["__END_AT"].to_list() == [None] * 5
    sync()  # A report is read again if the totals that judged it have lost.
    workspace.run("status", "--strict")


@pytest.mark.parametrize("is_first_load", [True, False])
def test_an_import_during_the_object_step_costs_neither_its_objects(
    make_workspace, before, is_first_load
):
    workspace = make_workspace(ads=2, days=3, steady=True, tables=[REPORT, "ads"])
    if not is_first_load:
        sync()
        workspace.world.add_ad(workspace.account)
    (export := workspace.folder / "fivetran").mkdir()
    (export / "basic_ad.csv").write_text(
        f"date,account_id,ad_id,ad_name,impressions,spend\n2016-05-31,{workspace.account},71,Old,1,2"
    )
    ads, claims = set(workspace.world.ad_ids(workspace.account)), []

    def note_claim(*_):
        if is_first_load and (workspace.lake / "ads").exists():
            history = load_ledger(Lake(str(workspace.lake))).history("ads", workspace.account)
            claims.append((bool(history.reads), ads <= set(workspace.table("ads")["id"])))

    before("write", "ads", lambda: MetaAds().import_history("fivetran", export))
    sync(on_run=note_claim)

    assert set(workspace.table("ads")["id"]) == {*ads, "71"}
    assert set(claims) == ({(False, False), (True, True)} if is_first_load else set())
    workspace.run("status", "--strict")


def test_a_sync_that_changes_nothing_does_not_outrun_one_that_does(make_workspace, before):
    workspace = make_workspace(ads=2, days=4, steady=True, tables=[REPORT])
    sync()
    restate = workspace.world.restate_spend
    day = workspace.day(1)
    was = workspace.table(REPORT).filter(date_start=day, ad_id=workspace.ad)["spend"].item()

    def other():
        restate(workspace.account, workspace.ad, day, was)
        sync()
        MetaAds().maintain()
        restate(workspace.account, workspace.ad, day, was + 1)

    restate(workspace.account, workspace.ad, day, was + 1)
    before("load", TOTALS, other)
    runs = []
    sync(on_run=lambda run, more: runs.append(run))
    workspace.assert_true()
    assert len(runs) == 1


@pytest.mark.parametrize("path", ["ads", TOTALS, REPORT])
def test_a_slow_runs_answer_does_not_replace_a_newer_one(make_workspace, before, path):
    tables = {REPORT: None, DAILY: None, "ads": {"scd_type": "SCD_TYPE_2"}}
    workspace = make_workspace(ads=1, days=3, steady=True, tables=tables)
    sync()
    world, day = workspace.world, workspace.day(1)
    spend = workspace.table(REPORT).filter(date_start=day)["spend"].item()

    def change(number):
        world.edit(workspace.account, workspace.ad, name=f"Name {number}")
        world.restate_spend(workspace.account, workspace.ad, day, spend + number)

    change(1)
    before("write", path, lambda: (change(2), sync()))
    sync()

    workspace.assert_true()
    daily = workspace.table(DAILY).filter(date_start=day)
    assert daily["ad_name", "spend"].rows() == [("Name 2", spend + 2)]
    for versions in (workspace.table("ads"), workspace.table(TOTALS).filter(date_start=day)):
        starts, ends = versions.sort("__START_AT")["__START_AT", "__END_AT"]
        assert ends.equals(starts.shift(-1))
    workspace.run("status", "--strict")


@pytest.mark.parametrize("lose_rows", [damage_data_files, shutil.rmtree])
@pytest.mark.parametrize("is_first_load", [True, False])
def test_a_loss_during_a_slow_run_voids_the_reads_of_a_quick_one(
    make_workspace, before, lose_rows, is_first_load
):
    workspace = make_workspace(accounts=2, ads=1, days=3, steady=True, tables=[REPORT])
    slow, quick = workspace.world.account_ids
    if not is_first_load:
        sync(accounts=slow)

    def other():
        sync(accounts=quick)
        lose_rows(workspace.lake / REPORT)

    before("write", REPORT, other)
    sync(accounts=slow, since=workspace.day(2))
    MetaAds().maintain()
    assert not absent_but_claimed(workspace, slow)
    assert not absent_but_claimed(workspace, quick)
    sync()
    workspace.assert_true()


def test_a_slow_runs_bad_cell_does_not_outlive_a_later_true_answer(make_workspace, before):
    workspace = make_workspace(ads=3, days=10, steady=True, tables=[REPORT])
    sync()
    workspace.wait(days=1)
    day = workspace.day(8)  # This is its last refresh.

    def spoil(row):
        if row["ad_id"] == workspace.ad:
            row["cpm"] = "n/a"

    workspace.meta.fail_next(bad.each_row(spoil), when=bad.is_report)
    before("write", REPORT, sync)
    result = sync(since=day, until=day)
    assert "Notice" in {type(event).__name__ for event in result.events}
    workspace.wait(days=1)
    sync()
    sync(audit=True)
    assert workspace.table(REPORT).filter(date_start=day, ad_id=workspace.ad)["cpm"].item()


def test_a_slow_build_does_not_leave_a_name_that_was_taken_back(make_workspace, before):
    workspace = make_workspace(ads=1, days=4, steady=True, tables=[REPORT, DAILY, "ads"])
    sync()
    name = workspace.table("ads")["name"].item()

    def other():
        workspace.world.edit(workspace.account, workspace.ad, name=name)
        sync()

    workspace.world.edit(workspace.account, workspace.ad, name="Typo")
    before("write", DAILY, other)
    sync()
    workspace.run("status", "--strict")
    assert set(workspace.table(DAILY)["ad_name"]) == {name}


def assert_purged(workspace, kept, purged):
    assert traces_of(workspace.lake, purged) == []
    workspace.assert_true(accounts=[kept])
    assert workspace.table(DAILY)["spend"].sum() == workspace.table(REPORT)["spend"].sum()
    workspace.run("status", "--strict", "--accounts", kept)


def purge_wholly(account):
    assert not any(each.error or each.files_left for each in MetaAds().purge(account))


def workspace_with_work(make_workspace, is_first_load):
    """The next sync commits to every table. Unless it is the first, it also keeps old rows."""
    workspace = make_workspace(
        accounts=2, ads=2, days=4, steady=True, tables=[REPORT, DAILY, "ads"]
    )
    if not is_first_load:
        sync()
        for account in workspace.world.account_ids:
            renamed, withdrawn = workspace.world.ad_ids(account)
            workspace.world.edit(account, renamed, name="Renamed")
            workspace.world.withdraw(account, withdrawn, workspace.day(2))
    return workspace


POINTS = [(point, path) for point in ("load", "write") for path in ("ads", TOTALS, REPORT, DAILY)]


@pytest.mark.parametrize(
    ("is_first_load", "point", "path"),
    [(first, *each) for first in (True, False) for each in POINTS] + [(False, "write", REPLACED)],
)
@pytest.mark.parametrize("rows_in_memory", [50_000, 0], ids=["small lake", "large lake"])
def test_a_sync_that_a_purge_overtakes_does_not_bring_the_account_back(
    make_workspace, before, monkeypatch, is_first_load, point, path, rows_in_memory
):
    monkeypatch.setattr(rows, "_FEW_ROWS", rows_in_memory)
    workspace = workspace_with_work(make_workspace, is_first_load)
    kept, purged = workspace.world.account_ids
    before(point, path, lambda: purge_wholly(purged))
    sync()
    assert_purged(workspace, kept, purged)
    if not is_first_load:
        assert set(workspace.table(REPLACED)["account_id"]) == {kept}


@pytest.mark.parametrize("is_first_load", [True, False])
@pytest.mark.parametrize(("point", "path"), POINTS)
def test_a_sync_that_commits_between_a_purges_marker_and_its_tables(
    make_workspace, before, is_first_load, point, path
):
    workspace = workspace_with_work(make_workspace, is_first_load)
    kept, purged = workspace.world.account_ids
    meta = MetaAds()
    purging = purge.purge_accounts(meta.settings, meta.lake, meta._write, [purged])
    before(point, path, lambda: next(purging))
    sync()
    assert not any(each.error or each.files_left for each in purging)
    assert_purged(workspace, kept, purged)


@pytest.mark.parametrize("tables_done", range(1, 4))
def test_a_table_that_is_first_built_during_a_purge_has_no_trace_of_the_account(
    make_workspace, before, tables_done
):
    workspace = make_workspace(accounts=2, ads=2, days=4, steady=True, tables=[REPORT, "ads"])
    kept, purged = workspace.world.account_ids
    sync()
    meta = MetaAds()
    purging = purge.purge_accounts(meta.settings, meta.lake, meta._write, [purged])
    for _ in range(tables_done):
        next(purging)
    workspace.configure(accounts=[kept], tables=[REPORT, DAILY, "ads"])
    sync()
    assert not any(each.error or each.files_left for each in purging)
    assert_purged(workspace, kept, purged)


def test_a_purge_does_not_make_a_sync_beside_it_read_other_accounts_again(make_workspace, before):
    workspace = make_workspace(accounts=2, ads=1, days=14, steady=True, tables=[REPORT])
    kept, purged = workspace.world.account_ids
    sync()
    workspace.world.move_today(kept)
    before("write", REPORT, lambda: (sync(accounts=purged, since="today"), purge_wholly(purged)))
    workspace.meta.calls.clear()
    sync(accounts=kept)
    [call] = (call for call in workspace.report_calls() if call.account_id == kept)
    assert min(workspace.days_asked([call])) == workspace.day(7)
    workspace.assert_true(accounts=[kept])
    assert workspace.table(REPORT).filter(pl.col("account_id") == purged).is_empty()
