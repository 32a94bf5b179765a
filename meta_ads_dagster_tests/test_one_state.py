"""The verdict, `status`, the partitions and the client report give each day the same state."""

import json
from datetime import date

import dagster as dg
import openpyxl
import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.demo import GraphError
from meta_ads_dagster_tests import bad_answers as bad

REPORT, DAILY = "basic_ad_report", "ad_performance_daily"
IN_THE_REPORT = {
    "loaded": "matches Meta",
    "read before it ended": "read before the day ended",
    "unconfirmed": "unconfirmed",
    "held back": "held back",
    "mismatched": "differs from Meta",
    "failed": "last read failed",
    "missing": "not loaded",
}


def loaded(workspace):
    return MetaAds().sync()


def unfinished(workspace):
    workspace.wait(days=-1)
    result = MetaAds().sync()
    workspace.wait(days=1)
    return result


def unconfirmed(workspace):
    workspace.meta.fail_next(bad.EMPTY, bad.ALWAYS, bad.is_insights)
    return MetaAds().sync()


def held_back(workspace):
    MetaAds().sync()
    workspace.meta.fail_next(bad.EVERY_OTHER_ROW, bad.ALWAYS, bad.is_report)
    return MetaAds().sync()


def mismatched(workspace):
    workspace.meta.fail_next(bad.EVERY_OTHER_ROW, bad.ALWAYS, bad.is_report)
    return MetaAds().sync()


def failed(workspace):
    MetaAds().sync()
    workspace.meta.fail_next(GraphError(100), bad.ALWAYS, bad.is_report)
    return MetaAds().sync()


def missing(workspace):
    MetaAds().sync(since=workspace.day(5), until=workspace.day(2))


STATES = {
    "loaded": loaded,
    "read before it ended": unfinished,
    "unconfirmed": unconfirmed,
    "held back": held_back,
    "mismatched": mismatched,
    "failed": failed,
    "missing": missing,
}


def in_status(workspace, path, day):
    states = json.loads(workspace.run("status", "--json"))["accounts"][0]["tables"][path]["states"]
    [state] = (s for s, spans in states.items() if any(a <= str(day) <= b for a, b in spans))
    return state


def in_dagster(path, day):
    wanted = dg.AssetRecordsFilter(dg.AssetKey(["meta_ads", path]), asset_partitions=[str(day)])
    with dg.DagsterInstance.get() as instance:
        records = instance.fetch_materializations(wanted, 1).records
    return records[0].asset_materialization.metadata["meta_ads/state"].value if records else None


def in_report(workspace, day):
    MetaAds().report("report.xlsx", since=workspace.day(5), until=day)
    sheets = openpyxl.load_workbook(workspace.folder / "report.xlsx")
    cells = (row for sheet in sheets for row in sheet.iter_rows(values_only=True))
    rows = (row for row in cells if any(isinstance(c, date) and c.date() == day for c in row))
    [label] = {cell for row in rows for cell in row if cell in IN_THE_REPORT.values()}
    return label


@pytest.mark.slow
@pytest.mark.parametrize("state", STATES)
def test_yesterday_has_one_state_wherever_it_shows(make_workspace, monkeypatch, tmp_path, state):
    workspace = make_workspace(ads=2, days=6, steady=True, tables=[REPORT, DAILY])
    (home := tmp_path / "home").mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    day = workspace.day(1)

    result = STATES[state](workspace)

    if result:
        assert [name for name, days in result.states.items() if day in days] == [state]
        assert result.verdict.startswith("All ") == (state in ("loaded", "read before it ended"))
    # A partition does not turn green for a day that no run has loaded, or confirmed.
    recorded = {"missing": None, "unconfirmed": None, "failed": "loaded"}.get(state, state)
    for path in (REPORT, DAILY):
        assert (in_status(workspace, path, day), in_dagster(path, day)) == (state, recorded)
    if state == "unconfirmed":
        assert "has nothing" in workspace.run("report", "--out", "r.xlsx", "--from", day, status=1)
    else:
        assert in_report(workspace, day) == IN_THE_REPORT[state]


def test_a_first_load_of_empty_answers_matches_nothing(make_workspace):
    workspace = make_workspace(ads=1, days=6, steady=True, tables=[REPORT])
    assert unconfirmed(workspace).verdict == "0 of 6 days match Meta. 6 are unconfirmed."


def test_one_failed_account_is_named_apart_from_those_that_match(make_workspace):
    workspace = make_workspace(accounts=3, ads=1, days=4, steady=True, tables=[REPORT])
    workspace.world.deny(denied := workspace.world.account_ids[1])
    result = MetaAds().sync()
    assert result.verdict == f"All 4 days match Meta in 2 accounts. 1 account failed: {denied}."
    assert not result.ok
