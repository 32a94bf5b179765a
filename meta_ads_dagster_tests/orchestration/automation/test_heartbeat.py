"""META_ADS_HEARTBEAT_URL is requested after each refresh that succeeds, and at no other time."""

import logging

from meta_ads_dagster_tests.orchestration.automation.inboxes import WEBHOOK_SECRET

TABLES = ["campaigns", "basic_campaign_report"]


def test_the_daemon_beats_once_all_runs_of_a_refresh_have_succeeded(
    make_workspace, make_ticker, monitor
):
    automation = {"accounts_per_run": 1}
    workspace = make_workspace(accounts=2, ads=1, days=2, tables=TABLES, automation=automation)
    ticker = make_ticker()

    def beats_after(requests):
        ticker.run(requests)
        ticker.sensor("alerts")
        return monitor.heartbeats

    assert beats_after(ticker.sensor("repair")) == 0
    *others, last = ticker.schedule("refresh")
    queued = ticker.leave(last)
    assert beats_after(others) == 0
    ticker.instance.report_run_failed(queued)
    assert beats_after([]) == 0
    assert [beats_after([last]), beats_after([])] == [1, 1]

    workspace.wait(hours=6)
    workspace.world.deny(workspace.account)
    assert beats_after(ticker.schedule("refresh")) == 1


def test_the_daemon_tries_a_monitor_again_and_never_names_its_url(
    make_workspace, make_ticker, monitor, caplog
):
    caplog.set_level(logging.DEBUG)
    make_workspace(ads=1, days=2, tables=TABLES)
    ticker, monitor.broken = make_ticker(), True
    ticker.run(ticker.schedule("refresh"))
    ticker.sensor("alerts")
    assert "META_ADS_HEARTBEAT_URL answered 500" in ticker.tick.skip_message
    assert WEBHOOK_SECRET not in caplog.text + ticker.tick.skip_message + ticker.tick.cursor
    monitor.broken = False
    ticker.sensor("alerts")
    ticker.sensor("alerts")
    assert monitor.heartbeats == 1


def test_the_command_beats_once_after_a_refresh_that_succeeds(make_workspace, monitor):
    workspace = make_workspace(ads=1, days=2, tables=TABLES)
    workspace.sync()
    assert monitor.heartbeats == 1
    workspace.sync("--dry-run")
    workspace.sync("--from", "yesterday")
    workspace.world.deny(workspace.account)
    workspace.sync(status=1)
    assert monitor.heartbeats == 1

    workspace.world.allow(workspace.account)
    monitor.broken = True
    output = workspace.sync()
    assert ("No heartbeat was sent" in output, WEBHOOK_SECRET in output) == (True, False)


def test_a_command_that_leaves_out_tables_or_accounts_does_not_beat(make_workspace, monitor):
    workspace = make_workspace(accounts=2, ads=1, days=2, tables=TABLES)
    workspace.sync("--accounts", workspace.account)
    workspace.sync("--tables", "campaigns")
    assert monitor.heartbeats == 0
    workspace.sync("--accounts", ",".join(workspace.world.account_ids))
    assert monitor.heartbeats == 1
