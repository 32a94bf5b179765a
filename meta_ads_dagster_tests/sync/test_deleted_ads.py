"""Deleted ads that Meta leaves out of an account's reports."""

from meta_ads_dagster.sync.reports import deleted_ads

REPORTS = ["basic_ad_report", "demographics_gender_report", "action_product_id_report"]


def test_deleted_ads_that_meta_leaves_out_are_read_at_their_own_ids(make_workspace):
    workspace = make_workspace(
        days=5, steady=True, tables=REPORTS, meta={"reports_deleted_objects": False}
    )
    workspace.world.delete(workspace.account, workspace.ad)
    assert "Mismatch" not in workspace.sync()
    workspace.assert_true()


def test_more_of_them_than_one_run_reads_are_finished_by_an_audit(make_workspace, monkeypatch):
    monkeypatch.setattr(deleted_ads, "_MOST_DELETED", 1)
    workspace = make_workspace(
        days=10, steady=True, tables=REPORTS[:1], meta={"reports_deleted_objects": False}
    )
    for ad in workspace.world.ad_ids(workspace.account)[:2]:
        workspace.world.delete(workspace.account, ad)
    assert "Mismatch" in workspace.sync()
    assert "Mismatch" not in workspace.sync("--audit")
    workspace.assert_true()
