"""The verdict, `status`, the partitions and the client report give each day the same state."""

import json
import os
from datetime import date

import dagster as dg
import openpyxl
import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.demo import GraphError, Token
from meta_ads_dagster_tests import bad_answers as bad
from meta_ads_dagster_tests.orchestration.by_hand import key, materialize, shown, shown_checks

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


@pytest.mark.parametrize("accounts", ["listed", "all"])
def test_with_every_token_dead_no_day_is_said_to_match(make_workspace, capfd, accounts):
    workspace = make_workspace(accounts=3, ads=1, days=12, tables=["campaigns", REPORT, DAILY])
    *first, last = workspace.world.account_ids
    workspace.configure(accounts="all" if accounts == "all" else [*first, last])
    workspace.meta.token_accounts = set(first)
    workspace.meta.more_tokens = {"EAAEmea": (emea := Token({last}))}
    os.environ["META_ADS_ACCESS_TOKEN_EMEA"] = "EAAEmea"
    workspace.sync()

    emea.expires_at = 1
    output = workspace.sync(status=1)
    assert output.endswith(f"All 12 days match Meta in 2 accounts. 1 account failed: {last}.\n")
    assert (capfd.readouterr().err.count("Meta rejects"), output.count("Put a new token")) == (1, 1)

    workspace.meta.token_revoked = True
    assert workspace.sync(status=1).endswith("\nAll 3 accounts failed.\n")
    assert in_status(workspace, REPORT, workspace.day(1)) == "failed"
    assert workspace.run("status").endswith("\n3 of 3 accounts need attention.\n")


def test_the_verdict_of_a_narrowed_sync_says_what_it_speaks_for(make_workspace):
    tables = [REPORT, "basic_campaign_report"]
    workspace = make_workspace(accounts=2, ads=1, days=3, steady=True, tables=tables)
    meta, one = MetaAds(), workspace.account
    assert meta.sync().verdict == "All 3 days match Meta."
    assert meta.sync(tables=REPORT).verdict == f"All 3 days match Meta in {REPORT}."
    assert meta.sync(accounts=one).verdict == "All 3 days match Meta in 1 account."


def test_an_analyst_day_behind_its_report_is_stale_wherever_it_shows(make_workspace, request):
    workspace = make_workspace(ads=2, days=6, steady=True, tables=[REPORT, DAILY])
    day, instance = workspace.day(1), dg.DagsterInstance.ephemeral()
    # Left to the garbage collector, its temporary folder warns during some later test.
    request.addfinalizer(instance.dispose)

    def shown_everywhere():
        states = {in_status(workspace, DAILY, day), shown(instance, DAILY)[day]["meta_ads/state"]}
        return states, set(shown_checks(instance, DAILY).values()), in_report(workspace, day)

    materialize(workspace.day(5), workspace.day(0), instance=instance)
    workspace.world.restate_spend(workspace.account, workspace.ad, day, "999.99")
    materialize(day, day, selection=[key(REPORT)], instance=instance)
    # A report builds a stale table for itself.
    assert shown_everywhere() == ({"stale"}, {"WARN"}, IN_THE_REPORT["loaded"])
    materialize(workspace.day(3), workspace.day(3), selection=[key(DAILY)], instance=instance)
    assert shown_everywhere() == ({"loaded"}, {"passed"}, IN_THE_REPORT["loaded"])
