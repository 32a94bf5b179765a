"""Reports held against the account's totals: what is said, and what is read again."""

import pytest

from meta_ads_dagster.demo import rewrite

REPORTS = ["basic_ad_report", "demographics_gender_report", "action_product_id_report"]


def _is_report(call):
    return call.params.get("level") == "ad"


@pytest.mark.slow
def test_spend_that_no_row_explains_is_reported_with_account_day_amount_and_cause(make_workspace):
    workspace = make_workspace(days=2, steady=True, tables=REPORTS)
    gone = workspace.ad
    workspace.world.restate_spend(workspace.account, gone, workspace.day(1), "1234.56")
    workspace.world.forget(workspace.account, gone)
    lines = [line for line in workspace.sync().splitlines() if line.startswith("Mismatch")]
    assert len(lines) == 1
    for part in (workspace.account, str(workspace.day(1)), "1,234.56", "leave out", *REPORTS[:2]):
        assert part in lines[0]
    assert str(workspace.day(0)) not in lines[0]
    assert "action_product_id_report" not in lines[0]


def test_a_mismatch_in_one_breakdown_is_put_down_to_it(make_workspace):
    workspace = make_workspace(days=2, steady=True, tables=REPORTS[:2])

    def without_women(page):
        page["data"] = [row for row in page["data"] if row["gender"] != "female"]

    workspace.meta.fail_next(rewrite(without_women), when=lambda call: "gender" in str(call.params))
    assert "demographics_gender_report is " in (output := workspace.sync())
    assert "out of this breakdown" in output
    assert "Mismatch" not in workspace.sync()


def test_moving_figures_raise_no_false_alarm(make_workspace):
    workspace = make_workspace(days=3, tables=REPORTS[:1], meta={"today_moves": True})

    def restate_after_the_totals(page):
        workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(1), "999")

    is_totals = lambda call: call.params.get("level") == "account"  # noqa: E731
    workspace.meta.fail_next(rewrite(restate_after_the_totals), when=is_totals)
    assert "Mismatch" not in workspace.sync()


def test_days_that_came_back_empty_are_read_again_by_the_next_sync(make_workspace):
    workspace = make_workspace(ads=1, days=12, tables=REPORTS[:1])
    workspace.meta.fail_next(rewrite(lambda _: {"data": []}), when=_is_report)
    assert "answered with no rows" in workspace.sync()
    workspace.sync()
    workspace.assert_true()


@pytest.mark.slow
def test_rows_that_fall_short_where_they_once_matched_are_read_again_by_the_next_sync(
    make_workspace,
):
    workspace = make_workspace(days=12, steady=True, tables=REPORTS[:1])
    workspace.sync()
    workspace.meta.fail_next(rewrite(lambda page: {"data": page["data"][1:]}), when=_is_report)
    assert "1 was held back" in workspace.sync(
        "--from", workspace.day(11), "--to", workspace.day(10)
    )
    workspace.sync()
    workspace.assert_true()


@pytest.mark.slow
def test_a_lasting_mismatch_is_retried_less_and_less_often_and_by_every_audit(make_workspace):
    workspace = make_workspace(ads=2, days=10, steady=True, tables=REPORTS[:1])
    workspace.world.forget(workspace.account, workspace.ad)
    workspace.sync()
    read_again = []
    for hours, options in [(6, []), (7, []), (6, []), (8, []), (1, ["--audit"]), (1, [])]:
        workspace.wait(hours=hours)
        workspace.sync(*options)
        read_again.append(workspace.world.first_day in workspace.days_asked())
    assert read_again == [True, True, False, True, True, False]
    assert str(workspace.world.first_day) in workspace.run("status", "--json")


@pytest.mark.parametrize("form", ["struct", "json", "map"])
def test_purchases_that_vanish_while_the_totals_have_them_are_held_back(make_workspace, form):
    def without_purchases(page):
        for row in page["data"]:
            row["actions"] = [a for a in row["actions"] if "purchase" not in a["action_type"]]

    workspace = make_workspace(ads=1, days=2, tables=REPORTS[:1], action_columns=form)
    workspace.world.add_purchase(workspace.account, workspace.ad, workspace.day(1), "5")
    assert "Mismatch" not in workspace.sync()
    workspace.meta.fail_next(rewrite(without_purchases), when=_is_report)
    before = workspace.table(REPORTS[0])
    assert "2 were held back" in workspace.sync()
    assert workspace.table(REPORTS[0]).equals(before)
