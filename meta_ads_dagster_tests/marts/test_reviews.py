"""Meta's issues, review feedback and learning stage reach `ad_directory` and `object_changes`."""

import json

import pytest

from meta_ads_dagster.demo import incidents
from meta_ads_dagster.sync.objects import readers
from meta_ads_dagster_tests.marts.frames import build


@pytest.mark.parametrize(
    ("feedback", "expected"),
    [
        ({"global": {'A "claim"': "Why"}}, 'A "claim": Why'),
        (
            {"global": {"A": "x"}, "placement_specific": {"instagram": {"A": "x", "B": "y"}}},
            "A: x | B: y",
        ),
        ({"global": []}, None),
        ([], None),
    ],
)
def test_review_feedback_is_plain_text(feedback, expected):
    rows = build("ad_directory", ads=[{"id": "3", "ad_review_feedback": json.dumps(feedback)}])
    assert rows["ad_review_feedback"].to_list() == [expected]


def test_each_level_has_its_own_issues():
    issues = ['{"error_summary":"Short","error_message":"Long"}', '{"error_code":7}', "{}"]
    rows = build(
        "ad_directory",
        ads=[{"id": "3", "adset_id": "2", "campaign_id": "1"}],
        ad_sets=[{"id": "2", "issues_info": issues, "learning_stage_info": '{"status":"FAIL"}'}],
        campaigns=[{"id": "1", "issues_info": []}],
    )
    columns = ("ad_issues", "adset_issues", "campaign_issues", "adset_learning_stage")
    assert rows.select(columns).rows() == [(None, "Long | 7", None, "FAIL")]


def test_a_rejection_is_seen_in_a_large_account_although_the_ad_is_unedited(
    make_workspace, monkeypatch
):
    monkeypatch.setattr(readers, "_PAGE_SIZE", 2)
    workspace = make_workspace(
        days=5, steady=True, tables=["ad_accounts", "ads", "ad_directory", "object_changes"]
    )
    world, account, ad = workspace.world, workspace.account, workspace.ad
    workspace.sync()
    incidents.reject_ad(world, account, ad, "Claims", "Too bold.")
    workspace.sync()
    row = workspace.table("ad_directory").filter(ad_id=ad)
    assert row["ad_review_feedback"].item() == "Claims: Too bold."

    incidents.lift_stops(world, account)
    world.pause(account, world.account(account).owner(ad, "campaign")["id"])
    workspace.sync()
    changes = workspace.table("object_changes").sort("seen_at")
    assert changes.select("object_id", "attribute", "old_value", "new_value").rows() == [
        (ad, "rejection", None, "DISAPPROVED"),
        (ad, "rejection", "DISAPPROVED", None),
    ]
