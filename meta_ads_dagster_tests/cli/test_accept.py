"""What `meta-ads accept` and `status` say of held-back answers and mismatches."""

import pytest

from meta_ads_dagster_tests.orchestration.by_hand import leave_out

REPORT = "basic_ad_report"


@pytest.fixture
def workspace(make_workspace):
    tables = ["campaigns", "action_conversion_device_report", REPORT]
    workspace = make_workspace(ads=2, days=5, steady=True, tables=tables)
    workspace.sync()
    return workspace


@pytest.fixture
def day(workspace):
    """The reports lack this day, although the totals have it."""
    leave_out(workspace, workspace.day(2))
    workspace.sync()
    return workspace.day(2)


def test_after_a_clean_sync_status_has_nothing_due(workspace):
    output = workspace.run("status")
    assert "due" not in output
    assert output.endswith("\nNothing needs attention.\n")


def test_a_held_back_day_has_one_state_and_says_what_is_at_stake(workspace, day):
    rows = workspace.table(REPORT).filter(date_start=day)
    status = workspace.run("status", "--tables", REPORT)
    loaded = f"loaded {workspace.day(4)} to {workspace.day(3)}, {workspace.day(1)} to today"
    assert f"{loaded}; held back {day}; due: 1 day (held back)" in status
    assert f"the stored rows have {rows['spend'].sum():,.2f} USD" in status
    assert f"; {REPORT}, action_conversion_device_report: " in workspace.run("status")

    dry_run = workspace.run("accept", "--dry-run", "--tables", REPORT)
    assert f"Meta's own total on {day} matches the stored rows" in dry_run
    assert f"replaces {rows.height} stored rows" in dry_run
    assert "in what you chose" in workspace.run("accept", "--dry-run", "--from", workspace.day(1))


def test_an_accepted_day_says_where_its_rows_are(workspace, day):
    output = workspace.run("accept", "--tables", REPORT)
    assert f"Accepted: account {workspace.account}; {REPORT}: " in output
    [query] = (line.split('"')[1] for line in output.splitlines() if "meta-ads sql" in line)
    assert str(day) in workspace.run("sql", f"SELECT date_start {query}")
    assert "It was accepted." in workspace.run("status")


def test_a_withdrawn_day_gets_no_warning_and_its_totals_are_kept_too(workspace):
    workspace.world.withdraw_day(workspace.account, workspace.day(2))
    workspace.sync()
    assert "Warning" not in workspace.run("accept", "--dry-run")
    output = workspace.run("accept")
    assert (
        f"The old rows of account_totals, {REPORT}, action_conversion_device_report are in"
        in output
    )
    assert ("Not accepted" in output, "Nothing to accept" in output) == (False, False)


@pytest.mark.parametrize(
    ("is_dead", "said"), [(False, "Nothing to accept"), (True, "Not accepted")]
)
def test_it_does_not_claim_an_answer_that_it_did_not_accept(workspace, day, is_dead, said):
    workspace.meta.clear_faults()
    workspace.meta.token_revoked = is_dead
    output = workspace.run("accept", status=int(is_dead))
    assert (said in output, "Accepted" in output, "_replaced" in output) == (True, False, False)
    assert workspace.table(REPORT).filter(date_start=day).height == 2


def test_a_short_breakdown_says_when_it_settles_and_then_takes_one_line(make_workspace):
    tables, meta = [REPORT, "demographics_age_report"], {"breakdown_shortfall": {"age": 0.03}}
    workspace = make_workspace(ads=2, days=6, steady=True, tables=tables, meta=meta)
    assert "settles if Meta repeats it after 2027-03-18 09:00 UTC" in workspace.sync()
    workspace.wait(hours=25)
    workspace.sync()
    assert workspace.run("status", "--strict").count("short of Meta's total") == 1
