"""Whole syncs against a Meta that misbehaves."""

import pytest

from meta_ads_dagster.demo import rewrite
from meta_ads_dagster.graph.client import GraphClient

GENDER = "demographics_gender_report"


@pytest.mark.parametrize("seed", range(20))
def test_with_a_fifth_of_all_responses_failing_the_tables_end_true(make_workspace, seed):
    meta = {"fault_rate": 0.2, "fault_seed": seed, "page_cap": 4, "sync_row_limit": 20}
    workspace = make_workspace(
        ads=5, days=3, seed=seed, tables=[GENDER, "basic_ad_report", "ads"], meta=meta
    )
    workspace.sync()
    assert any(call.fault for call in workspace.meta.calls)
    workspace.assert_true()


@pytest.mark.slow
@pytest.mark.parametrize("decay", ["linear", "window"])
def test_on_the_limited_tier_a_backfill_is_never_blocked_and_uses_the_quota(make_workspace, decay):
    workspace = make_workspace(
        ads=6, days=4, meta={"tier": "limited", "score_decay": decay, "page_cap": 2}
    )
    workspace.meta.clock = GraphClient.clock.now
    output = workspace.sync()
    workspace.assert_true()
    assert workspace.meta.quota.blocked_calls == 0
    assert "waiting for Meta's quota" in output
    calls = workspace.meta.calls
    points = sum(3 if call.method == "POST" else 1 for call in calls)
    assert points >= 0.8 * (60 + (calls[-1].time - calls[0].time) * 60 / 300)


def test_a_row_repeated_across_pages_is_stored_once(make_workspace):
    workspace = make_workspace(days=3, tables=[GENDER], meta={"page_cap": 5})
    workspace.meta.fail_next("repeated_row", times=2)
    workspace.sync()
    assert [call.fault for call in workspace.meta.calls].count("repeated_row") == 2
    workspace.assert_true()


def test_rows_that_the_key_cannot_tell_apart_are_reported_as_a_mismatch(make_workspace):
    workspace = make_workspace(days=2, tables=[GENDER])

    def all_alike(page):
        for row in page["data"]:
            row["gender"] = "unknown"

    workspace.meta.fail_next(rewrite(all_alike), when=lambda call: "gender" in str(call.params))
    assert "0 of 2 days match Meta" in workspace.sync()
    assert workspace.table(GENDER)["insight_id"].is_unique().all()
    workspace.sync()
    workspace.assert_true()


def test_a_report_too_large_for_any_job_is_split_without_summing_reach(make_workspace):
    reports = {"monthly": {"time_increment": "monthly", "breakdowns": ["age"], "fields": ["reach"]}}
    limits = {"sync_row_limit": 10, "async_row_limit": 20}
    workspace = make_workspace(
        ads=12, days=5, tables=["account_totals"], custom_reports=reports, meta=limits
    )
    workspace.sync()
    assert any("campaign.id" in call.params.get("filtering", "") for call in workspace.meta.calls)
    workspace.assert_true()


def test_a_report_that_no_split_can_help_fails_by_name(make_workspace):
    limits = {"sync_row_limit": 2, "async_row_limit": 2}
    workspace = make_workspace(ads=1, days=2, tables=[GENDER, "basic_ad_report"], meta=limits)
    assert f"{GENDER}: " in workspace.sync(status=1)
    workspace.assert_true("basic_ad_report")
