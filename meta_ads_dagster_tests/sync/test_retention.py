"""Nothing stored is lost to Meta forgetting it."""

from datetime import date

import polars as pl
import pytest

from meta_ads_dagster.demo import GraphError, rewrite

REPORTS = ["basic_ad_report", "demographics_gender_report", "action_product_id_report"]


def _figures(rows):
    return rows.drop("_read_at", "_is_retained").sort("insight_id")


def _is_report(call):
    return call.params.get("level") == "ad"


@pytest.mark.slow
def test_rows_of_an_ad_that_is_gone_stay_and_are_flagged(make_workspace):
    workspace = make_workspace(days=5, steady=True, tables=REPORTS[:2])
    workspace.sync()
    before = {name: workspace.table(name) for name in REPORTS[:2]}
    gone = workspace.ad
    workspace.world.forget(workspace.account, gone)
    for _ in range(2):
        assert "Mismatch" not in workspace.sync()
        for name, rows in before.items():
            after = workspace.table(name)
            assert _figures(after).equals(_figures(rows))
            assert after["_is_retained"].equals(after["ad_id"] == gone)


def test_a_day_whose_only_ad_is_gone_is_not_held_back(make_workspace):
    workspace = make_workspace(ads=1, days=2, steady=True, tables=REPORTS[:1])
    workspace.sync()
    workspace.world.forget(workspace.account, workspace.ad)
    assert workspace.sync().splitlines()[-1] == "All 2 days match Meta."
    assert workspace.table(REPORTS[0])["_is_retained"].to_list() == [True, True]


def test_rows_that_meta_withdrew_from_a_living_ad_go(make_workspace):
    workspace = make_workspace(days=3, steady=True, tables=REPORTS[:1])
    workspace.sync()
    for back in range(3):
        workspace.world.withdraw(workspace.account, workspace.ad, workspace.day(back))
    workspace.sync()
    # The ad had the account's only purchases, whose loss waits for a day.
    workspace.wait(hours=24)
    workspace.world.withdraw(workspace.account, workspace.ad, workspace.day(0))
    workspace.sync()
    assert workspace.ad not in workspace.table("basic_ad_report")["ad_id"]
    workspace.assert_true()


def test_a_day_that_became_empty_everywhere_is_held_back_and_flagged(make_workspace):
    workspace = make_workspace(ads=1, days=3, tables=REPORTS[:1])
    workspace.sync()
    before = workspace.table(REPORTS[0])
    workspace.world.withdraw(workspace.account, workspace.ad, workspace.day(2))
    assert "1 was held back" in workspace.sync()
    assert _figures(workspace.table(REPORTS[0])).equals(_figures(before))
    for rows in (workspace.table(REPORTS[0]), workspace.table("account_totals")):
        assert rows.filter("_is_retained")["date_start"].to_list() == [workspace.day(2)]


def test_rows_stay_as_they_are_if_meta_will_not_say_what_became_of_their_ad(make_workspace):
    workspace = make_workspace(days=3, steady=True, tables=REPORTS[:1])
    workspace.sync()
    before = workspace.table("basic_ad_report")
    workspace.world.forget(workspace.account, workspace.ad)
    workspace.meta.fail_next(GraphError(2), times=1000, when=lambda call: call.edge == "ads")
    workspace.sync(status=1)
    assert workspace.table("basic_ad_report").equals(before)


@pytest.mark.slow
@pytest.mark.parametrize("totals_fail", [False, True])
def test_an_empty_answer_for_days_with_delivery_erases_nothing(make_workspace, totals_fail):
    names = ["basic_ad_report", "action_product_id_report"]
    workspace = make_workspace(days=3, tables=names)
    workspace.sync()
    before = {name: workspace.table(name) for name in names}
    workspace.meta.fail_next(rewrite(lambda _: {"data": []}), times=100, when=_is_report)
    workspace.meta.fail_next(GraphError(100), times=totals_fail)
    assert "3 were held back" in workspace.sync(status=totals_fail)
    for name, rows in before.items():
        assert _figures(workspace.table(name)).equals(_figures(rows))
    workspace.meta.clear_faults()
    workspace.sync()
    assert not any(workspace.table(name)["_is_retained"].any() for name in names)


def test_a_day_that_a_withdrawal_empties_is_emptied_where_no_rows_are_owed(make_workspace):
    name = "action_product_id_report"
    workspace = make_workspace(ads=2, days=1, steady=True, tables=[name])
    only_one_ad = rewrite(
        lambda page: {"data": [r for r in page["data"] if r["ad_id"] == workspace.ad]}
    )
    workspace.meta.fail_next(only_one_ad, when=_is_report)
    workspace.sync()
    workspace.world.withdraw(workspace.account, workspace.ad, workspace.day(0))
    workspace.meta.fail_next(rewrite(lambda _: {"data": []}), when=_is_report)
    workspace.sync()
    assert workspace.table(name).is_empty()


@pytest.mark.slow
def test_an_opt_in_breakdown_that_answers_empty_erases_nothing_and_gives_one_notice(make_workspace):
    name = "demographics_dma_region_report"
    workspace = make_workspace(days=3, tables=[name])
    workspace.sync()
    before = workspace.table(name)
    workspace.world.disable_feature(workspace.account, "comscore")
    assert "feature-settings" in workspace.sync()
    assert "Note" not in workspace.sync()
    assert before.height
    assert _figures(workspace.table(name)).equals(_figures(before))


def test_history_is_filled_in_once_the_account_opts_in(make_workspace):
    workspace = make_workspace(days=12, tables=["demographics_dma_region_report"])
    workspace.world.disable_feature(workspace.account, "comscore")
    workspace.sync()
    workspace.world.enable_feature(workspace.account, "comscore", effective=workspace.day(1))
    workspace.sync()
    workspace.assert_true()


def test_reach_survives_the_thirteen_month_rule(make_workspace):
    name = "demographics_gender_report"
    workspace = make_workspace(ads=1, days=8, tables=[name])
    since, until = workspace.day(7), workspace.day(1)
    workspace.sync()
    before = workspace.table(name).filter(pl.col("date_start") <= until)
    workspace.wait(days=393)
    workspace.world.add_purchase(workspace.account, workspace.ad, since, "5")
    workspace.sync("--from", since, "--to", until)

    asks_for_reach = ["reach" in call.params["fields"] for call in workspace.report_calls()]
    assert sorted(asks_for_reach) == [False, True]
    after = workspace.table(name).filter(pl.col("date_start") <= until).sort("insight_id")
    assert after["reach", "frequency"].equals(before.sort("insight_id")["reach", "frequency"])
    assert after["reach"].null_count() == 0
    assert not after["actions"].equals(before.sort("insight_id")["actions"])


def test_all_days_of_an_idle_account_keeps_its_reach_past_thirteen_months(make_workspace):
    options = {"time_increment": "all_days", "breakdowns": ["gender"], "fields": ["reach"]}
    workspace = make_workspace(ads=1, days=1, tables={"ad_insights": options})
    workspace.world.pause(workspace.account, workspace.ad)
    workspace.sync()
    workspace.wait(days=400)
    assert "held back" not in workspace.sync()
    rows = workspace.table("ad_insights")
    assert (set(rows["date_stop"]), rows["reach"].null_count()) == ({workspace.day(0)}, 0)


@pytest.mark.parametrize("increment", [1, "monthly"])
def test_days_and_buckets_that_meta_no_longer_has_stay(make_workspace, increment):
    options = {"level": "account", "time_increment": increment}
    workspace = make_workspace(ads=1, days=17, tables={"ad_insights": options})
    workspace.wait(days=14)
    workspace.sync()
    march = workspace.table("ad_insights")
    workspace.wait(
        days=1110
    )  # The 14th of April, three years on: Meta has half of that March left.
    output = workspace.sync("--from", "2027-03-01", "--to", "2027-04-02")
    assert "older than the 37 months" in output

    whole_from = date(2027, 3, 15) if increment == 1 else date(2027, 4, 1)
    rows = workspace.table("ad_insights").sort("date_start")
    assert rows.filter(pl.col("_read_at") > march["_read_at"].max())["date_start"][0] == whole_from
    old = pl.col("date_start") < whole_from
    assert rows.filter(old).equals(march.filter(old).sort("date_start"))


def test_all_days_moves_up_past_37_months_and_keeps_ads_that_ran_before(make_workspace):
    options = {"level": "ad", "time_increment": "all_days", "fields": ["spend"]}
    workspace = make_workspace(ads=1, days=3, tables={"ad_insights": options})
    old = workspace.ad
    workspace.world.pause(workspace.account, old)
    workspace.sync()
    before = workspace.table("ad_insights")
    workspace.wait(days=1140)  # The 30th of April, three years on.
    new = workspace.world.add_ad(workspace.account)
    workspace.sync("--from", workspace.day(0))

    rows = workspace.table("ad_insights")
    assert rows.filter(ad_id=new)["date_start", "date_stop"].rows() == [
        (date(2027, 4, 1), workspace.day(0))
    ]
    assert _figures(rows.filter(ad_id=old, _is_retained=True)).equals(_figures(before))
