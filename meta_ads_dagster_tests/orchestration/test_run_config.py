"""What a run by hand makes of its config."""

import pytest

from meta_ads_dagster_tests.orchestration.by_hand import (
    failure_text,
    leave_out,
    marked,
    materialize,
    shown_checks,
)

REPORT = "basic_ad_report"


def log_of(instance, result):
    return "\n".join(entry.user_message for entry in instance.all_logs(result.run_id))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"since_days_ago": 1}, "since_days_ago 1"),
        ({"until_days_ago": 10}, "until_days_ago 10"),
        ({"since_days_ago": 10, "until_days_ago": 8}, "since_days_ago 10 and until_days_ago 8"),
        ({"since_days_ago": 3, "until_days_ago": 4}, "since_days_ago 3 and until_days_ago 4"),
        ({"days": "2026-01-01/2026-01-05"}, "the start date"),
    ],
)
def test_a_range_without_a_day_fails_and_says_why(make_workspace, config, cause):
    workspace = make_workspace(ads=1, days=6, tables=[REPORT])
    workspace.sync()
    result = materialize(workspace.day(4), workspace.day(3), **config)
    assert "range is empty" in failure_text(result)
    assert cause in failure_text(result)
    assert not marked(result, REPORT)


def test_an_account_may_be_given_by_name(make_workspace):
    workspace = make_workspace(accounts=2, ads=1, days=2, tables=["ad_accounts", REPORT])
    workspace.sync()
    name = workspace.table("ad_accounts").filter(account_id=workspace.account)["name"].item()
    workspace.meta.calls.clear()
    assert materialize(workspace.day(1), workspace.day(1), accounts=[name]).success
    assert {call.account_id for call in workspace.meta.calls} == {workspace.account}


def test_the_mode_accept_logs_what_it_accepted(make_workspace, instance):
    workspace = make_workspace(ads=1, days=3, steady=True, tables=[REPORT])
    workspace.sync()
    leave_out(workspace, day := workspace.day(1))
    workspace.sync()
    log = log_of(instance, materialize(day, day, instance=instance, mode="accept"))
    assert f"Accepted: account {workspace.account}; {REPORT}: Meta's answer has no rows" in log
    assert f"_replaced.{REPORT}" in log


def test_days_beside_the_runs_partition_still_give_every_check(make_workspace, instance):
    workspace = make_workspace(ads=1, days=4, steady=True, tables=[REPORT])
    workspace.sync()
    days, tags = (
        f"{workspace.day(3)}/{workspace.day(2)}",
        {"dagster/partition": str(workspace.day(1))},
    )
    result = materialize(None, None, instance=instance, tags=tags, days=days)
    assert "did not yield" not in log_of(instance, result)
    assert set(shown_checks(instance, REPORT).values()) == {"passed"}
