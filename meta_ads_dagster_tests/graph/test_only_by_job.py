"""A breakdown that Meta answers only through an async job."""

import pytest


@pytest.mark.slow
def test_a_report_by_mmm_is_checked_and_loaded_through_jobs(make_workspace):
    reports = {"mix": {"level": "adset", "breakdowns": ["mmm"], "fields": ["clicks"]}}
    workspace = make_workspace(days=3, tables=["mix"], custom_reports=reports)

    for command in ("check", "sync", "sync"):
        workspace.run(command)
        asked = [call for call in workspace.meta.calls if call.json("breakdowns")]
        assert [(call.kind, call.error_code) for call in asked] == [("start_job", None)]

    workspace.assert_true("mix")
