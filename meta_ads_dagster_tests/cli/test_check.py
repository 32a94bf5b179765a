import os
from collections import Counter
from datetime import timedelta

import pytest

from meta_ads_dagster.demo import GraphError
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster_tests.workspace import NOW

BY_AGE = {"level": "campaign", "breakdowns": ["age"]}


def lines(output, grade):
    return [line[8:] for line in output.splitlines() if line.startswith(f"{grade:<8}")]


def test_each_distinct_request_is_tried_once_and_nothing_is_loaded(make_workspace):
    reports = {"by_age": BY_AGE, "by_age_too": BY_AGE}
    workspace = make_workspace(accounts=3, tables=["basic_ad_report"], custom_reports=reports)
    workspace.meta.tier = "limited"

    output = workspace.run("check")

    assert "token: Valid, has ads_read, never expires." in output
    assert "access tier: Limited" in output
    [account] = workspace.world.true_objects(workspace.account, "account")
    assert f"{account['name']}, {account['currency']}, {account['timezone_name']}" in output
    assert f"by_age, by_age_too: Answered with rows for {workspace.day(1)}" in output
    assert "0 failures, 0 warnings, 7 API calls." in output
    assert Counter(call.kind for call in workspace.meta.calls) == {
        "auth": 1,
        "node": 3,
        "insights": 3,
    }
    assert set(Counter(c.account_id for c in workspace.meta.calls if c.account_id).values()) == {2}
    assert [path.name for path in workspace.lake.iterdir()] == ["_ledger"]
    assert list(load_ledger(Lake(str(workspace.lake)))) == []

    # An existing ledger is written to as well, or a lake that became read-only would pass.
    version = Lake(str(workspace.lake)).open("_ledger").version
    workspace.run("check")
    assert Lake(str(workspace.lake)).open("_ledger").version == version + 1


def test_each_failure_names_its_subject_and_cure_and_stops_no_other(make_workspace):
    reports = {
        "good": BY_AGE,
        "bad": BY_AGE | {"fields": ["social_spend"]},
        "markets": {"breakdowns": ["comscore_market"]},
    }
    workspace = make_workspace(accounts=2, tables=["campaigns"], custom_reports=reports)
    denied, other = workspace.world.account_ids
    workspace.world.deny(denied)
    workspace.world.disable_feature(other, "comscore")
    refusal = GraphError(100, message="social_spend is not valid for fields param")
    workspace.meta.fail_next(
        refusal, 9, lambda call: "social_spend" in call.params.get("fields", "")
    )
    workspace.lake.mkdir()
    (workspace.lake / "_ledger").write_text("in the way")

    output = workspace.run("check", status=1)

    lake, account, report = lines(output, "failed")
    assert "reachable and writable" in lake
    assert account.startswith(f"account {denied}: ")
    assert "assigned to the ad account" in account
    assert report.startswith("bad: ")
    assert "change the table's fields" in report
    assert any(line.startswith("good: Answered with rows") for line in lines(output, "ok"))
    [warning] = lines(output, "warning")
    assert warning.startswith(f"markets: Not enabled in {other}. ")
    assert "feature-settings" in warning


@pytest.mark.parametrize(
    ("meta", "has_app", "grade", "words"),
    [
        ({"token_expires_at": (NOW + timedelta(13)).timestamp()}, False, "warning", "--renew"),
        ({"token_expires_at": (NOW + timedelta(15)).timestamp()}, False, "ok", "2027-04-01"),
        ({"token_expires_at": (NOW - timedelta(1)).timestamp()}, True, "failed", "expired at"),
        ({"token_revoked": True, "echo_token": True}, False, "failed", "Put a new token"),
        ({"scopes": ("email",)}, False, "failed", "with the ads_read permission"),
        ({"token_can_debug_itself": False}, False, "warning", "Set META_ADS_APP_ID"),
    ],
)
def test_the_token(make_workspace, meta, has_app, grade, words):
    workspace = make_workspace(tables=["campaigns"], meta=meta)
    if has_app:
        os.environ.update(
            META_ADS_APP_ID=workspace.meta.app_id, META_ADS_APP_SECRET=workspace.meta.app_secret
        )

    output = workspace.run("check", status=int(grade == "failed"))

    [line] = [line for line in lines(output, grade) if line.startswith("token: ")]
    assert words in line
    assert "account" not in "".join(lines(output, "failed"))
    assert workspace.meta.token not in output


def test_mirror_tables_with_a_wrong_name_or_no_url_fails(make_workspace):
    workspace = make_workspace(tables=["ads"], mirror_tables=["ads", "adz", "leads"])

    typo, disabled, no_url = lines(workspace.run("check", status=1), "failed")

    assert typo == "mirror_tables: There is no table 'adz'. Did you mean ads?"
    assert disabled.startswith("mirror_tables: The table leads is not enabled.")
    assert no_url.startswith("mirror_tables: The mirror has no URL")


def test_bad_settings_do_nothing(make_workspace):
    workspace = make_workspace()
    del os.environ["META_ADS_ACCESS_TOKEN"]

    assert "META_ADS_ACCESS_TOKEN is not set" in workspace.run("check", status=2)
    assert not workspace.lake.exists()


def test_each_object_table_is_tried_in_each_account(make_workspace):
    tables = ["ad_accounts", "campaigns", "ads", "ad_creatives", "ad_activities"]
    workspace = make_workspace(accounts=3, ads=12, tables=tables, thumbnails=True)
    first, *others = workspace.world.account_ids
    workspace.meta.fail_next(
        GraphError(273), 99, lambda call: call.edge == "campaigns" and call.account_id != first
    )
    workspace.meta.forbidden_fields = {"tracking_specs"}
    workspace.meta.heavy_page_limits = {"adcreatives": 0}

    output = workspace.run("check", status=1)

    [failure] = lines(output, "failed")
    assert failure.startswith(f"campaigns: In accounts {', '.join(others)}: ")
    assert "admin" in failure
    ads, creatives = lines(output, "warning")
    assert ads.startswith("ads: ")
    assert "tracking_specs" in ads
    assert creatives.startswith("ad_creatives: ")
    passed = {line.partition(":")[0] for line in lines(output, "ok")}
    assert {"ad_accounts", "campaigns", "ad_activities", "creative_thumbnails"} < passed
    assert len(workspace.meta.picture_requests) == 3
