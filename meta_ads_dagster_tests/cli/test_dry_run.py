import re

import pytest

from meta_ads_dagster.graph.client import GraphClient

TABLES = ["ad_accounts", "ads", "basic_ad_report", "ad_insights"]


def expected_calls(output):
    return int(re.search(r"Expect about (\d+) API call", output)[1])


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.slow
def test_it_shows_what_is_due_and_the_calls_that_the_sync_then_makes(make_workspace):
    workspace = make_workspace(accounts=2, days=12, steady=True, tables=TABLES)
    dormant = workspace.world.add_account(dormant=True)
    workspace.configure(accounts="all")

    first = workspace.sync("--dry-run")
    assert [call.path for call in workspace.meta.calls] == ["/me/adaccounts"]
    assert not workspace.lake.exists()
    assert f"Run 2: {workspace.world.first_day} to " in first
    assert "has never loaded" in first
    assert "Limited tier (assumed" in first
    workspace.configure(accounts=workspace.world.account_ids)
    workspace.sync()
    # Only the totals could show that the dormant account needs no report.
    assert 0 <= expected_calls(first) - len(workspace.meta.calls) <= 2

    workspace.wait(days=1, hours=1)
    before = files(workspace.lake)
    refresh = workspace.sync("--dry-run")
    assert (workspace.meta.calls, files(workspace.lake)) == ([], before)
    assert f"{workspace.day(8)} to {workspace.day(1)} (8 days, in the lookback): " in refresh
    assert f"{workspace.day(0)} (1 day, never read): " in refresh
    assert "Expect about" in refresh
    assert "Full tier." in refresh
    workspace.sync()
    assert dormant not in {call.account_id for call in workspace.report_calls()}
    assert expected_calls(refresh) == len(workspace.meta.calls)

    chosen = workspace.sync("--dry-run", "--tables", "ads", "--accounts", f"act_{dormant}")
    assert f"  read at every refresh: ads; account {dormant}\n" in chosen
    assert expected_calls(chosen) == 1


@pytest.mark.slow
def test_it_counts_the_pages_jobs_and_waits_that_an_account_has_taught(make_workspace):
    limits = {"tier": "limited", "sync_row_limit": 30, "heavy_page_limits": {"insights": 5}}
    workspace = make_workspace(
        ads=30, days=10, steady=True, tables=["basic_ad_report"], meta=limits
    )
    workspace.meta.clock = GraphClient.clock.now
    workspace.sync()
    workspace.wait(hours=6)
    again = ("--from", workspace.world.first_day)

    output = workspace.sync("--dry-run", *again)
    began = GraphClient.clock.now()
    workspace.sync(*again)

    assert "start_job" in {call.kind for call in workspace.meta.calls}
    assert len(workspace.meta.calls) > 60
    assert abs(expected_calls(output) - len(workspace.meta.calls)) <= 0.1 * len(
        workspace.meta.calls
    )
    assert "of which 5 min waiting for Meta's quota, on the Limited tier." in output
    assert 300 <= GraphClient.clock.now() - began < 600
