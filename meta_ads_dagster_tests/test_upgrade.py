"""A lake that a release wrote opens whole, and a sync carries on from it."""

import json
import shutil
import tarfile
from dataclasses import replace
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from meta_ads_dagster import MetaAds
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.lake.commits import rewrite
from meta_ads_dagster.ledger.store import LEDGER, LEDGER_PATH
from meta_ads_dagster_tests import truth
from meta_ads_dagster_tests.upgrade import first_release, second_release
from meta_ads_dagster_tests.workspace import days_between

REPORTS = ("basic_ad_report", "by_country")
# What identifies a row, or a version of one, in the tables that the first release wrote.
KEY = {"account_id", "id", "insight_id", "ad_id", "date_start", "action_type", "__START_AT"}


def assert_has_all_of(shown, released, where="status"):
    """Later releases may add keys and reword messages."""
    if isinstance(released, dict):
        for key in released.keys() - {"message"}:
            assert_has_all_of(shown[key], released[key], f"{where}.{key}")
    elif isinstance(released, list):
        assert len(shown) == len(released), where
        if not where.endswith("notices"):
            for one, other in zip(shown, released, strict=True):
                assert_has_all_of(one, other, where)
    else:
        assert shown == released, where


def released_workspace(make_workspace, release):
    """The stand-in as that release left it, and its lake."""
    workspace = make_workspace(**release.WORLD, **release.SETTINGS)
    release.play(workspace, lambda *arguments, **options: None)
    with tarfile.open(release.ARCHIVE) as archive:
        archive.extractall(workspace.folder, filter="data")
    return workspace


def reported(workspace, account, since, until):
    """The days that a client's report does not call matched, with what it says of each."""
    days = {"since": since, "until": until}
    report = MetaAds().report(workspace.folder / "report.xlsx", accounts=account, **days)
    return dict(report.unconfirmed["date_start", "status"].rows())


def keys(rows):
    return set(rows.select(sorted(KEY.intersection(rows.columns))).rows())


@pytest.mark.slow
def test_a_lake_of_the_first_release_keeps_every_row_and_is_not_read_again(make_workspace):
    workspace = released_workspace(make_workspace, first_release)
    kept, former = workspace.world.account_ids
    paths = [path.name for path in workspace.lake.iterdir() if path.name != "_ledger"]
    before = {path: workspace.table(path) for path in paths}
    released = json.loads((workspace.folder / "status.json").read_text())
    workspace.wait(hours=3)

    shown = json.loads(workspace.run("status", "--json"))
    for account in released["accounts"]:
        for derived in load_settings().derived:
            # A sync builds them anew from the lake, and they show the findings of their source.
            account["tables"].pop(derived.path, None)
        for table in account["tables"].values():
            table.pop("notices")  # The next read raises each again if its cause remains.
    assert_has_all_of(shown["accounts"], released["accounts"])
    assert shown["table_errors"] == {}
    assert any(former in notice for notice in shown["notices"])
    differing = {workspace.day(first_release.MISMATCH_DAYS_BACK): "differs from Meta"}
    assert reported(workspace, kept, workspace.day(20), workspace.day(1)) == differing
    tables = shown["accounts"][0]["tables"]
    assert tables["ad_performance_daily"]["loaded"] == tables["basic_ad_report"]["loaded"]

    workspace.meta.forbidden_fields, workspace.meta.forbidden_edges = set(), {}
    workspace.sync()

    after = {path: workspace.table(path) for path in paths}
    lookback = days_between(workspace.day(7), workspace.day(0))
    for path, level in zip(REPORTS, ("ad", "campaign"), strict=True):
        gained_a_field = after[path].columns != before[path].columns
        calls = [call for call in workspace.report_calls() if call.params["level"] == level]
        assert calls
        assert gained_a_field or workspace.days_asked(calls) <= {
            *lookback,
            workspace.day(first_release.MISMATCH_DAYS_BACK),
        }
    assert reported(workspace, kept, workspace.day(20), workspace.day(1)) == differing
    assert after["by_country"].columns == before["by_country"].columns
    assert former not in {call.account_id for call in workspace.meta.calls}

    for path, rows in before.items():
        now = after[path].select(rows.columns)
        assert keys(rows) <= keys(now), path
        assert rows.filter(account_id=former).height > 0
        assert_frame_equal(
            now.filter(account_id=former), rows.filter(account_id=former), check_row_order=False
        )
    for path in (*REPORTS, "ad_performance_daily"):
        spend = [
            tables[path].filter(pl.col("date_start") < workspace.day(0))["spend"].sum()
            for tables in (before, after)
        ]
        assert spend[0] == spend[1] > 0, path
    for path in ("ads", "ad_activities"):
        assert keys(after[path]) == keys(before[path]), f"{path} has a row twice"
    assert after["basic_ad_report"]["_is_retained"].any()

    settings = load_settings()
    for table in (*settings.objects, *settings.reports):
        if table.path in ("campaigns", "ad_creatives", "ad_videos", "ad_activities", "by_country"):
            truth.assert_equals(
                after[table.path].filter(account_id=kept), workspace.world, table, [kept]
            )
    [account] = json.loads(workspace.run("status", "--json"))["accounts"]
    assert not any(table["failures"] for table in account["tables"].values())


@pytest.fixture
def second(make_workspace):
    workspace = released_workspace(make_workspace, second_release)
    workspace.wait(hours=3)
    return workspace


def assert_shows_imported_days(workspace):
    shown = json.loads(workspace.run("status", "--json"))["accounts"][0]["tables"]
    for path in ("basic_ad_report", "ad_performance_daily"):
        assert shown[path]["states"]["imported"] == [["2016-05-31", "2016-06-01"]]
    day = date(2020, 1, 1)
    assert reported(workspace, second_release.IMPORTED_ONLY, day, day) == {day: "imported"}


def test_a_lake_of_the_second_release_shows_as_it_did_before_any_sync(second):
    files = set(second.lake.rglob("*"))
    released = json.loads((second.folder / "status.json").read_text())
    for table in released["accounts"][0]["tables"].values():
        table["gaps"].sort(key=lambda gap: not gap["held_back"])
        if table["loaded"] and table is not released["accounts"][0]["tables"]["account_totals"]:
            table["loaded"].insert(0, ["2016-05-31", "2016-06-01"])  # It left imports out.

    assert_has_all_of(json.loads(second.run("status", "--json"))["accounts"], released["accounts"])
    assert reported(second, second.account, second.day(20), second.day(1)) == {
        second.day(second_release.MISMATCH_DAYS_BACK): "differs from Meta",
        second.day(second_release.HELD_DAYS_BACK): "held back",
    }
    assert reported(second, second.world.account_ids[1], second.day(20), second.day(3)) == {}
    assert_shows_imported_days(second)
    assert set(second.lake.rglob("*")) == files


@pytest.mark.slow
def test_a_lake_of_the_second_release_keeps_every_row_and_is_not_read_again(second):
    kept, former, _ = second.world.account_ids
    paths = [path.name for path in second.lake.iterdir() if path.name != "_ledger"]
    before = {path: second.table(path) for path in paths}
    assert before["object_changes"].height

    second.sync()

    mismatch = second.day(second_release.MISMATCH_DAYS_BACK)
    assert second.days_asked() <= {mismatch, *days_between(second.day(7), second.day(0))}
    assert {call.account_id for call in second.meta.calls} <= {kept, None}
    is_settled = pl.col("account_id") != kept
    for path, rows in before.items():
        now = second.table(path).select(rows.columns).cast(rows.schema, strict=False)
        assert keys(rows) <= keys(now), path
        old = pl.col("date_start") < second.day(9) if "spend" in rows else False
        if path == "object_changes":  # The replayed world's `updated_time` is seconds off.
            old = pl.col("attribute") != "other"
        both = [each.filter(is_settled | old) for each in (now, rows)]
        assert_frame_equal(*both, check_row_order=False)
        assert former in now["account_id"] or path == "object_changes"
    assert reported(second, kept, second.day(20), second.day(1)) == {mismatch: "differs from Meta"}
    assert_shows_imported_days(second)


@pytest.mark.slow
def test_a_commit_that_the_second_release_did_not_record_costs_only_its_days(second):
    """As after a run that was killed: the ledger is back where it was before the last load."""
    log = second.lake / "basic_ad_report/_delta_log"
    loads = [file for file in sorted(log.glob("*.json")) if "meta_ads.scope" in file.read_text()]
    ledger = second.table("_ledger")
    is_write = (pl.col("kind") == "Write") & (pl.col("table_path") == "basic_ad_report")
    earlier = pl.when(is_write).then(int(loads[-1].stem) - 1).otherwise("version")
    ledger.with_columns(version=earlier).write_delta(second.lake / "_ledger", mode="overwrite")

    second.sync()

    mismatch = second.day(second_release.MISMATCH_DAYS_BACK)
    assert min(second.days_asked() - {mismatch}) >= second.day(9)
    assert reported(second, second.world.account_ids[1], second.day(20), second.day(3)) == {}


@pytest.mark.slow
def test_a_damaged_table_does_not_stop_the_upgrade(second):
    [file] = (second.lake / "basic_ad_report/report_month=2016-05").glob("*.parquet")
    shutil.move(file, aside := second.folder / "aside")
    assert "account_totals: loaded" in second.run("status")
    second.sync()
    shutil.move(aside, file)
    second.sync()
    assert_shows_imported_days(second)


def test_a_lake_of_a_later_release_is_refused_and_left_as_it_is(make_workspace):
    workspace = make_workspace(days=2, tables=["basic_ad_report"])
    workspace.sync()
    ledger = MetaAds().lake.open(LEDGER_PATH)
    later = replace(LEDGER, definition="ledger, format 4")
    rewrite(ledger, later, [ledger.scan()], identity=ledger.identity)
    files = set(workspace.lake.rglob("*"))
    for command in (
        "sync",
        "sync --full-refresh",
        "status",
        "check",
        "accept",
        "maintain",
        "import fivetran .",
        f"purge --yes --accounts {workspace.account}",
        "purge --yes --lead ann@example.com",
    ):
        assert "Upgrade meta-ads-dagster" in workspace.run(*command.split(), status=1), command
        assert set(workspace.lake.rglob("*")) == files, command
