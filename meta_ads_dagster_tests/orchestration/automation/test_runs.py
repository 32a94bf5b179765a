"""Which runs the schedules and the repair sensor ask for, and when."""

import os
import shutil
from datetime import UTC, date, datetime
from unittest.mock import Mock

import dagster as dg
import pytest

from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.sync import tables
from meta_ads_dagster_tests.orchestration.by_hand import marked

REPORT = "basic_campaign_report"


def days_of(request):
    if days := next(iter(request.run_config["ops"].values()))["config"].get("days"):
        return Days.fromisoformat(days)
    ends = (request.tags[f"dagster/asset_partition_range_{end}"] for end in ("start", "end"))
    return Days.between(*map(date.fromisoformat, ends))


def accounts_of(request):
    return next(iter(request.run_config["ops"].values()))["config"]["accounts"]


def priority(request):
    return int(request.tags["dagster/priority"])


@pytest.mark.slow
def test_the_refresh_takes_the_newest_days_and_the_sensor_the_rest(make_workspace, make_ticker):
    workspace = make_workspace(days=64, tables=["campaigns", REPORT])
    ticker = make_ticker()
    objects, newest = ticker.schedule("refresh")
    assert [key.path[-1] for key in objects.asset_selection] == ["campaigns"]
    assert days_of(newest) == Days.between(date(2027, 2, 1), workspace.day(0))
    workspace.sync("--from", days_of(newest).first)  # The same work, at a fraction of the cost.

    [older] = ticker.sensor("repair")
    assert days_of(older) == Days.between(workspace.world.first_day, date(2027, 1, 31))
    assert priority(older) < priority(newest)
    assert older.tags["meta_ads/group"] == newest.tags["meta_ads/group"]
    ticker.run([older])
    assert not ticker.sensor("repair")
    workspace.assert_true()

    workspace.wait(hours=1)
    workspace.world.add_purchase(workspace.account, workspace.ad, workspace.day(60), "19.99")
    ticker.run(ticker.schedule("audit"))
    workspace.meta.calls.clear()
    ticker.run(ticker.sensor("repair"))
    assert workspace.days_asked() == {workspace.day(60)}
    workspace.assert_true()


def test_one_run_rebuilds_a_derived_table_for_all_groups(make_workspace, make_ticker):
    tables, automation = ["basic_ad_report", "ad_performance_daily"], {"accounts_per_run": 1}
    workspace = make_workspace(accounts=2, ads=1, days=2, tables=tables, automation=automation)
    workspace.sync()
    workspace.configure(naming={"ad": "{label}"})
    ticker = make_ticker()
    [request] = ticker.sensor("repair")
    ticker.run([request])
    rows = workspace.table("ad_performance_daily")
    assert (rows["account_id"].n_unique(), rows["label"].null_count()) == (2, 0)
    assert not ticker.sensor("repair")


def test_each_group_has_its_own_runs_and_they_do_not_pile_up(make_workspace, make_ticker):
    workspace = make_workspace(accounts=5, tables=[REPORT], automation={"accounts_per_run": 2})
    ticker, ids = make_ticker(), sorted(workspace.world.account_ids)
    first, second, third = requests = ticker.schedule("refresh")
    assert [accounts_of(request) for request in requests] == [ids[:2], ids[2:4], ids[4:]]
    assert len({request.tags["meta_ads/group"] for request in requests}) == 3

    ticker.leave(first)
    assert [accounts_of(r) for r in ticker.schedule("refresh")] == [ids[2:4], ids[4:]]
    assert len(ticker.schedule("audit")) == 3
    repairs = ticker.sensor("repair")
    assert [accounts_of(request) for request in repairs] == [ids[2:4], ids[4:]]
    for repair in repairs:
        ticker.leave(repair)
    workspace.wait(hours=1)
    assert not ticker.sensor("repair")
    assert [r.tags["meta_ads/group"] for r in ticker.schedule("refresh")] == [
        second.tags["meta_ads/group"],
        third.tags["meta_ads/group"],
    ]


def test_a_run_past_its_time_limit_stops_blocking(make_workspace, make_ticker):
    workspace = make_workspace(accounts=2, tables=[REPORT], automation={"accounts_per_run": 1})
    ticker = make_ticker()
    dead, alive = ticker.schedule("refresh")
    ticker.leave(dead)
    workspace.wait(hours=3)
    ticker.leave(alive)
    for requests in (ticker.schedule("refresh"), ticker.sensor("repair")):
        assert [accounts_of(request) for request in requests] == [accounts_of(dead)]


def test_a_request_names_its_checks_and_no_time(make_workspace, make_ticker):
    """The UI launches a previewed tick with just the checks that the request names."""
    make_workspace(days=2, tables=[REPORT])
    [request] = make_ticker().schedule("refresh")
    names = {key.name for key in request.asset_check_keys if key.asset_key.path[-1] == REPORT}
    assert names == {"complete", "unique_keys", "matches_totals"}
    assert set(request.run_config["ops"]["meta_ads_tables"]["config"]) == {
        "accounts",
        "days",
        "mode",
    }


def test_the_same_run_again_reads_what_failed(make_workspace, make_ticker):
    workspace = make_workspace(days=2, tables=[REPORT])
    ticker = make_ticker()
    workspace.world.deny(workspace.account)
    [request] = ticker.sensor("repair")
    assert [result.success for result in ticker.run([request, request])] == [False, False]
    workspace.world.allow(workspace.account)
    request.tags["dagster/parent_run_id"] = "the first"
    assert ticker.run([request])[0].success
    workspace.assert_true()


@pytest.mark.slow
def test_the_sensor_says_what_it_waits_for_and_takes_a_new_token_at_once(
    make_workspace, make_ticker
):
    workspace = make_workspace(days=2, tables=[REPORT])
    workspace.sync()
    ticker = make_ticker()
    del os.environ["META_ADS_ACCESS_TOKEN"]
    env_file, address = workspace.folder / ".env", f"META_ADS_API_URL={workspace.meta.url}\n"
    env_file.write_text(f"{address}META_ADS_ACCESS_TOKEN=dead")
    ticker.run(ticker.schedule("refresh"))
    for _ in range(2):
        assert not ticker.sensor("repair")
        assert "token" in ticker.tick.skip_message
        assert "2027-03-17 09:02 UTC" in ticker.tick.skip_message

    env_file.write_text(f"{address}META_ADS_ACCESS_TOKEN={workspace.meta.token}")
    assert ticker.run(ticker.sensor("repair"))[0].success
    ticker.run(ticker.sensor("repair"))
    assert not ticker.sensor("repair")
    assert ticker.tick.skip_message.startswith("Everything is loaded")


@pytest.mark.parametrize("trouble", ["a dead token", "a crash", "a cancellation"])
def test_what_a_failed_refresh_was_to_read_stays_due(make_workspace, make_ticker, trouble):
    workspace = make_workspace(days=4, steady=True, tables=["campaigns", REPORT])
    workspace.sync()
    ticker = make_ticker()
    workspace.wait(hours=6)
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(1), "999.99")
    campaign = workspace.world.true_objects(workspace.account, "campaigns")[0]["id"]
    workspace.world.edit(workspace.account, campaign, name="Renamed")
    assert not ticker.sensor("repair")

    workspace.meta.token_revoked = trouble == "a dead token"
    for request in ticker.schedule("refresh"):
        if trouble == "a dead token":
            assert not ticker.run([request])[0].success
        elif trouble == "a crash":
            ticker.crash(request)
        else:
            ticker.instance.report_run_canceled(ticker.leave(request))
    workspace.meta.token_revoked = False

    assert [ticker.run(ticker.sensor("repair"))[0].success for _ in range(2)] == [True, True]
    workspace.assert_true()
    assert not ticker.sensor("repair")
    assert ticker.tick.skip_message.startswith("Everything is loaded")


@pytest.mark.parametrize("trouble", ["a dead token", "no listing", "a crash", "an interrupt"])
def test_what_a_failed_command_was_to_read_stays_due(
    make_workspace, make_ticker, monkeypatch, trouble
):
    workspace = make_workspace(ads=1, days=4, steady=True, tables=["campaigns", REPORT])
    workspace.configure(accounts="all" if trouble == "no listing" else [workspace.account])
    workspace.sync()
    workspace.wait(hours=6)
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(1), "999.99")

    workspace.meta.token_revoked = trouble in ("a dead token", "no listing")
    with monkeypatch.context() as patch:
        if not workspace.meta.token_revoked:
            error = (
                ZeroDivisionError if trouble == "a crash" else dg.DagsterExecutionInterruptedError
            )
            patch.setattr(tables, "sync_objects", Mock(side_effect=error))
        output = workspace.sync(status=130 if trouble == "an interrupt" else 1)
    assert "match" not in output
    if not workspace.meta.token_revoked:
        assert "4 days (left unread by the last refresh)" in workspace.run("status")
    workspace.meta.token_revoked = False

    ticker = make_ticker()
    assert [ticker.run(ticker.sensor("repair"))[0].success for _ in range(2)] == [True, True]
    workspace.assert_true()
    assert not ticker.sensor("repair")
    assert ticker.tick.skip_message.startswith("Everything is loaded")
    assert "refresh" not in workspace.run("status")


def test_a_dead_run_is_taken_up_although_its_accounts_have_a_new_group(make_workspace, make_ticker):
    workspace = make_workspace(accounts=2, ads=1, days=3, steady=True, tables=[REPORT])
    workspace.sync()
    ticker = make_ticker()
    for account in workspace.world.account_ids:
        ad = workspace.world.ad_ids(account)[0]
        workspace.world.restate_spend(account, ad, workspace.day(1), "999.99")
    ticker.crash(*ticker.schedule("refresh"))
    workspace.configure(automation={"accounts_per_run": 1})
    ticker.reload()
    ticker.run(ticker.sensor("repair"))
    workspace.assert_true()
    assert not ticker.sensor("repair")


def test_a_run_that_died_under_an_earlier_ledger_makes_nothing_due(make_workspace, make_ticker):
    workspace = make_workspace(ads=1, days=2, tables=[REPORT])
    for _ in range(3):
        workspace.sync()
    ticker = make_ticker()
    ticker.crash(*ticker.schedule("refresh"))
    shutil.rmtree(workspace.lake)
    workspace.sync()
    assert not ticker.sensor("repair")


def test_a_refresh_that_fails_for_one_account_is_not_repeated_for_another(
    make_workspace, make_ticker
):
    workspace = make_workspace(accounts=2, ads=1, days=12, tables=[REPORT])
    workspace.sync()
    ticker = make_ticker()
    workspace.wait(days=1)
    workspace.world.deny(workspace.account)
    assert not ticker.run(ticker.schedule("refresh"))[0].success
    assert not ticker.sensor("repair")


def test_a_crashed_audit_is_taken_up(make_workspace, make_ticker):
    workspace = make_workspace(ads=1, days=40, tables=[REPORT])
    workspace.sync()
    ticker = make_ticker()
    workspace.wait(hours=6)
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(38), "999.99")
    ticker.crash(*ticker.schedule("audit"))
    for _ in range(3):
        ticker.run(ticker.sensor("repair"))
    workspace.assert_true()
    assert ticker.tick.skip_message.startswith("Everything is loaded")


def test_the_sensor_does_not_blame_meta_for_a_token_that_was_never_sent(
    make_workspace, make_ticker
):
    workspace = make_workspace(days=2, tables=[REPORT])
    workspace.configure(accounts="all")
    ticker = make_ticker()
    del os.environ["META_ADS_ACCESS_TOKEN"]
    (workspace.folder / ".env").write_text("META_ADS_ACCESS_TOKEN=real")
    assert not ticker.sensor("repair")
    assert "META_ADS_ACCESS_TOKEN is not sent" in ticker.tick.skip_message
    assert "Meta" not in ticker.tick.skip_message
    assert not workspace.meta.calls


def test_a_table_is_left_to_the_queued_run_that_will_record_it(make_workspace, make_ticker):
    """Checks that an earlier run adds would hide the queued run's own."""
    workspace = make_workspace(ads=1, days=3, tables=["campaigns", REPORT])
    ticker = make_ticker()
    ticker.run(ticker.schedule("refresh"))
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(1), "999.99")
    workspace.sync()
    objects, reports = ticker.schedule("refresh")
    queued = ticker.leave(reports, dg.DagsterRunStatus.NOT_STARTED)
    assert not marked(*ticker.run([objects]), REPORT)
    ticker.instance.report_run_canceled(queued)
    assert list(marked(*ticker.run([objects]), REPORT)) == [workspace.day(1)]


def test_a_failed_listing_is_told_and_soon_tried_again(make_workspace, make_ticker):
    workspace = make_workspace(days=2, tables=[REPORT])
    workspace.configure(accounts="all")
    ticker = make_ticker()
    workspace.meta.fail_next("unavailable", times=float("inf"))
    assert not ticker.sensor("repair")
    assert "ad accounts" in ticker.tick.skip_message
    workspace.meta.clear_faults()
    workspace.wait(minutes=2)
    assert [accounts_of(request) for request in ticker.sensor("repair")] == [[workspace.account]]


@pytest.mark.slow
def test_a_run_that_crashes_waits_ever_longer_and_holds_up_no_other(make_workspace, make_ticker):
    workspace = make_workspace(tables=["campaigns", REPORT], days=3)
    ticker = make_ticker()
    ticker.run(ticker.schedule("refresh")[:1])
    workspace.configure(tables=["campaigns", "ad_sets", REPORT])
    ticker.reload()
    [objects] = ticker.sensor("repair")
    assert [key.path[-1] for key in objects.asset_selection] == ["ad_sets"]
    ticker.crash(objects)
    ticker.run(ticker.sensor("repair"))
    workspace.assert_true(REPORT)

    launched_at = []
    for minute in range(0, 80, 5):
        for request in ticker.sensor("repair"):
            launched_at.append(minute)
            ticker.crash(request)
            assert not ticker.sensor("repair")
        workspace.wait(minutes=5)
    assert launched_at == [10, 30, 70]


@pytest.mark.slow
def test_a_denied_account_is_tried_again_after_its_backoff(make_workspace, make_ticker):
    workspace = make_workspace(accounts=2, days=3, tables=[REPORT])
    ticker = make_ticker()
    workspace.world.deny(workspace.account)
    ticker.run(ticker.sensor("repair"))
    assert not ticker.sensor("repair")
    assert (
        f"{workspace.account}. The next try is at 2027-03-17 09:10 UTC" in ticker.tick.skip_message
    )
    workspace.world.allow(workspace.account)
    workspace.wait(minutes=11)
    [retry] = ticker.sensor("repair")
    assert accounts_of(retry) == [workspace.account]
    ticker.run([retry])
    workspace.assert_true()


def test_quiet_ticks_cost_nothing_and_a_new_account_is_found(
    make_workspace, make_ticker, monkeypatch
):
    workspace = make_workspace(days=3, tables=[REPORT])
    workspace.configure(accounts="all")
    ticker = make_ticker()
    ticker.run(ticker.sensor("repair"))
    assert not ticker.sensor("repair")

    new = workspace.world.add_account()
    workspace.meta.calls.clear()
    with monkeypatch.context() as patch:
        patch.delattr(Lake, "open")
        assert not ticker.sensor("repair")
    assert not workspace.meta.calls
    workspace.wait(hours=1)
    assert [accounts_of(request) for request in ticker.sensor("repair")] == [[new]]


def test_maintenance_runs_as_a_job_and_does_not_pile_up(make_workspace, make_ticker):
    workspace = make_workspace(days=3, tables=[REPORT])
    workspace.sync()
    ticker = make_ticker()
    [request] = ticker.schedule("maintenance")
    assert len(Lake(str(workspace.lake)).open("_ledger").files) > 1
    assert ticker.run([request], "maintain")[0].success
    assert len(Lake(str(workspace.lake)).open("_ledger").files) == 1
    ticker.leave(request, dg.DagsterRunStatus.STARTING, "maintain")
    assert not ticker.schedule("maintenance")


@pytest.mark.slow
def test_the_sensor_takes_up_a_lookback_that_a_long_pause_has_left_behind(
    make_workspace, make_ticker
):
    workspace = make_workspace(ads=1, days=2, tables=[REPORT])
    workspace.sync()
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(0), "999")
    workspace.wait(days=63)
    ticker = make_ticker()
    assert ticker.run(ticker.schedule("refresh"))[0].success
    ticker.run(ticker.sensor("repair"))
    workspace.assert_true()
    assert not ticker.sensor("repair")


@pytest.mark.slow
def test_the_today_schedule_reads_each_accounts_today_and_leaves_no_repair(
    make_workspace, make_ticker
):
    # Tokyo is already a day ahead of Los Angeles and of UTC.
    workspace = make_workspace(
        accounts=2,
        ads=1,
        days=3,
        now=datetime(2027, 3, 17, 20, tzinfo=UTC),
        tables=[REPORT, "basic_ad_report", "ad_performance_daily"],
        automation={"today_cron": "*/30 * * * *"},
    )
    workspace.sync()
    workspace.wait(minutes=30)
    for account in workspace.world.account_ids:
        workspace.world.move_today(account)
    ticker = make_ticker()
    workspace.meta.calls.clear()
    [run] = ticker.run(ticker.schedule("today"))
    assert run.success
    assert len(workspace.meta.calls) == 4
    assert workspace.days_asked() == {date(2027, 3, 17), date(2027, 3, 18)}
    spend = sum(
        workspace.world.true_frame(each)["spend"].sum() for each in workspace.world.account_ids
    )
    assert workspace.table("ad_performance_daily")["spend"].sum() == spend
    assert not ticker.sensor("repair")
