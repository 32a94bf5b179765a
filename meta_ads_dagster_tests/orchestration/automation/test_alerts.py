import logging
import os
import time
from datetime import timedelta

import dagster as dg
import polars as pl
import pytest

from meta_ads_dagster import DeltaIOManager
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.demo import GraphError, Token
from meta_ads_dagster.operations import channels
from meta_ads_dagster_tests import bad_answers as bad
from meta_ads_dagster_tests.orchestration.automation.inboxes import SMTP_PASSWORD, WEBHOOK_SECRET
from meta_ads_dagster_tests.orchestration.by_hand import QUIET, key, leave_out

REPORT = "basic_campaign_report"


def news(ticker, webhook):
    """What one tick of the sensor sends."""
    webhook.received.clear()
    ticker.sensor("alerts")
    return list(webhook.received)


def refresh(workspace, ticker, **wait):
    workspace.wait(**wait or {"hours": 1})
    return ticker.run(ticker.schedule("refresh"))


@pytest.mark.slow
def test_denied_accounts_give_one_alert_until_they_are_back(make_workspace, make_ticker, webhook):
    workspace = make_workspace(accounts=3, days=2, tables=["campaigns", REPORT])
    ticker, (first, second, third) = make_ticker(), workspace.world.account_ids
    workspace.world.deny(first)
    workspace.world.deny(second)
    assert [result.success for result in refresh(workspace, ticker)] == [False, False]
    [alert] = news(ticker, webhook)
    assert alert.startswith("[meta_ads] Meta denies access to some ad accounts\n")
    assert (first in alert, second in alert, third in alert) == (True, True, False)
    assert alert.count("business settings") == 1

    workspace.configure(tables=[REPORT])
    ticker.reload()
    workspace.world.deny(third)
    refresh(workspace, ticker)
    assert not news(ticker, webhook)
    workspace.wait(days=1)
    [alert] = news(ticker, webhook)
    assert third in alert
    workspace.wait(days=1)
    assert not news(ticker, webhook)

    for account in workspace.world.account_ids:
        workspace.world.allow(account)
    refresh(workspace, ticker)
    assert not news(ticker, webhook)
    workspace.world.deny(first)
    refresh(workspace, ticker)
    assert len(news(ticker, webhook)) == 1


@pytest.mark.parametrize("loaded_before", [True, False])
def test_a_dead_token_gives_one_alert_under_all(
    make_workspace, make_ticker, webhook, loaded_before
):
    workspace = make_workspace(
        accounts=2, days=2, tables=[REPORT], automation={"accounts_per_run": 1}
    )
    workspace.configure(accounts="all")
    ticker = make_ticker()
    if loaded_before:
        workspace.sync()
        assert not news(ticker, webhook)
    workspace.meta.token_revoked = True
    assert len(refresh(workspace, ticker)) == (2 if loaded_before else 0)
    [alert] = news(ticker, webhook)
    assert "The access token does not work" in alert
    assert workspace.meta.token not in alert + ticker.cursors["alerts"]
    workspace.wait(days=1)
    assert not news(ticker, webhook)


@pytest.mark.slow
def test_each_of_several_tokens_has_its_own_alert_and_its_accounts_wait(
    make_workspace, make_ticker, webhook
):
    workspace = make_workspace(accounts=2, ads=1, days=2, tables=[REPORT])
    first, second = workspace.world.account_ids
    north, spare = Token({second}), Token(set(), expires_at=time.time() + 3600 * 24 * 5)
    workspace.meta.token_accounts = {first}
    workspace.meta.more_tokens = {"EAANorth": north, "EAASpare": spare, "EAANew": Token({second})}
    os.environ.update(
        META_ADS_ACCESS_TOKEN_NORTH="EAANorth", META_ADS_ACCESS_TOKEN_SPARE="EAASpare"
    )
    ticker = make_ticker()
    refresh(workspace, ticker)
    [alert] = news(ticker, webhook)
    assert "META_ADS_ACCESS_TOKEN_SPARE expires soon" in alert

    north.expires_at = 1
    refresh(workspace, ticker)
    [alert] = news(ticker, webhook)
    assert ("TOKEN_NORTH" in alert, second in alert, first in alert) == (True, True, False)
    assert not ticker.sensor("repair")

    spare.expires_at = 1
    workspace.wait(days=1)
    assert ["TOKEN_SPARE" in alert for alert in news(ticker, webhook)] == [True]

    os.environ["META_ADS_ACCESS_TOKEN_NORTH"] = "EAANew"
    assert not news(ticker, webhook)
    assert "NORTH" not in ticker.tick.skip_message
    assert all(result.success for result in ticker.run(ticker.sensor("repair")))
    assert any(call.token == "EAANew" and call.edge == "insights" for call in workspace.meta.calls)


def test_expiry_is_asked_daily_and_told_once(make_workspace, make_ticker, webhook):
    workspace = make_workspace(tables=[REPORT])
    workspace.meta.token_expires_at = time.time() + timedelta(days=14, hours=12).total_seconds()
    ticker, told = make_ticker(), []
    for _ in range(5):
        told.append(news(ticker, webhook))
        workspace.wait(hours=12)
    assert [len(alerts) for alerts in told] == [0, 0, 1, 0, 0]
    assert "expires on 2027-03-31 at 21:00 UTC" in told[2][0]
    assert len(workspace.meta.calls) == 3


@pytest.mark.slow
def test_a_mismatch_alerts(make_workspace, make_ticker, webhook):
    workspace = make_workspace(days=4, steady=True, tables=["basic_ad_report"])
    ticker = make_ticker()
    refresh(workspace, ticker)
    assert not news(ticker, webhook)

    workspace.world.forget(workspace.account, workspace.ad)
    workspace.world.add_purchase(
        workspace.account, workspace.world.ad_ids(workspace.account)[1], workspace.day(1), "1"
    )
    workspace.configure(start_date=workspace.day(3), tables=["basic_ad_report", "ad_insights"])
    workspace.meta.reports_deleted_objects = False
    workspace.sync()
    ticker.reload()
    workspace.wait(hours=1)
    [alert] = news(ticker, webhook)
    assert "do not add up" in alert
    assert workspace.account in alert


def test_held_back_days_alert(make_workspace, make_ticker, webhook):
    workspace = make_workspace(days=3, steady=True, tables=[REPORT])
    workspace.sync()
    workspace.meta.fail_next(bad.EMPTY, bad.ALWAYS, bad.is_report)
    ticker = make_ticker()
    refresh(workspace, ticker)
    [alert] = news(ticker, webhook)
    assert "held back" in alert.splitlines()[0]
    assert str(workspace.day(2)) in alert


@pytest.mark.slow
def test_one_stuck_day_silences_no_later_alert(make_workspace, make_ticker, webhook):
    workspace = make_workspace(ads=2, days=6, steady=True, tables=[REPORT])
    ticker, stuck, later = make_ticker(), workspace.day(4), workspace.day(2)
    refresh(workspace, ticker)
    leave_out(workspace, stuck)
    refresh(workspace, ticker)
    [alert] = news(ticker, webhook)
    assert str(stuck) in alert
    for _ in range(2):
        refresh(workspace, ticker, days=1)
        assert not news(ticker, webhook)

    leave_out(workspace, stuck, later)
    refresh(workspace, ticker)
    [alert] = news(ticker, webhook)
    title, first_line, *_ = alert.splitlines()
    assert ("held back" in title, str(later) in first_line) == (True, True)


@pytest.mark.slow
def test_a_settled_shortfall_under_a_breakdown_alerts_no_one(make_workspace, make_ticker, webhook):
    meta = {"breakdown_shortfall": {"age": 0.03}}
    tables = [REPORT, "demographics_age_report"]
    workspace = make_workspace(ads=2, days=4, steady=True, tables=tables, meta=meta)
    ticker = make_ticker()
    refresh(workspace, ticker)
    assert ["do not add up" in alert for alert in news(ticker, webhook)] == [True]
    for _ in range(3):
        [result] = refresh(workspace, ticker, hours=25)
        assert not news(ticker, webhook)
    assert ticker.tick.skip_message == "Nothing is wrong"
    assert all(check.passed for check in result.get_asset_check_evaluations())
    assert workspace.table(tables[1])["spend"].sum() < workspace.table(REPORT)["spend"].sum()


@pytest.mark.slow
def test_two_dead_tokens_are_told_apart_and_one_is_mended_alone(
    make_workspace, make_ticker, webhook
):
    workspace = make_workspace(accounts=2, ads=1, days=2, tables=[REPORT])
    first, second = workspace.world.account_ids
    north, south = Token({first}), Token({second})
    workspace.meta.more_tokens = {"EAANorth": north, "EAASouth": south}
    del os.environ["META_ADS_ACCESS_TOKEN"]
    os.environ.update(
        META_ADS_ACCESS_TOKEN_NORTH="EAANorth", META_ADS_ACCESS_TOKEN_SOUTH="EAASouth"
    )
    ticker = make_ticker()
    refresh(workspace, ticker)
    north.expires_at = south.expires_at = 1
    refresh(workspace, ticker)
    names = ("NORTH", first, "SOUTH", second)
    told = [[name for name in names if name in alert] for alert in sorted(news(ticker, webhook))]
    assert told == [["NORTH", first], ["SOUTH", second]]

    for token, account in ((north, first), (south, second)):
        assert not ticker.sensor("repair")
        token.expires_at = None
        workspace.wait(minutes=2)
        [request] = ticker.sensor("repair")
        assert request.run_config["ops"]["meta_ads_tables"]["config"]["accounts"] == [account]
        assert ticker.run([request])[0].success
        assert not news(ticker, webhook)
        status = workspace.run("status")
        assert ("NORTH" in status, "SOUTH" in status) == (False, token is north)


def test_an_account_without_a_client_is_told_of_once(make_workspace, make_ticker, webhook):
    workspace = make_workspace(ads=1, days=2, tables=[REPORT])
    workspace.configure(accounts="all", clients={"Acme": [workspace.account]})
    ticker = make_ticker()
    refresh(workspace, ticker)
    assert not news(ticker, webhook)
    new = workspace.world.add_account()
    refresh(workspace, ticker)
    [alert] = news(ticker, webhook)
    assert (f"No client has account {new}" in alert, workspace.account in alert) == (True, False)
    workspace.wait(days=2)
    assert not news(ticker, webhook)


def test_a_token_that_is_mended_and_fails_again_alerts_again(make_workspace, make_ticker, webhook):
    workspace = make_workspace(days=2, tables=[REPORT])
    ticker, alerts = make_ticker(), []
    for is_revoked in (True, False, True):
        workspace.meta.token_revoked = is_revoked
        if is_revoked:
            refresh(workspace, ticker)
        workspace.wait(minutes=5)
        alerts.append(news(ticker, webhook))
        assert ("token" in ticker.tick.skip_message) == is_revoked
    assert [len(some) for some in alerts] == [1, 0, 1]
    assert ".env" in alerts[0][0]


def test_a_failed_run_alerts_with_its_root_cause(make_workspace, make_ticker, webhook, monkeypatch):
    workspace = make_workspace(days=2, tables=[REPORT])
    ticker = make_ticker()
    monkeypatch.setattr(DeltaIOManager, "write", lambda self, batch: 1 / 0)
    refresh(workspace, ticker)
    [alert] = news(ticker, webhook)
    assert "ZeroDivisionError: division by zero" in alert


@pytest.mark.slow
@pytest.mark.parametrize("error", ["unavailable", GraphError(100)], ids=str)
def test_a_failure_that_reaches_a_second_account_alerts_a_day_later(
    make_workspace, make_ticker, webhook, error
):
    workspace = make_workspace(accounts=2, ads=1, days=3, steady=True, tables=[REPORT])
    ticker, (first, second) = make_ticker(), workspace.world.account_ids
    refresh(workspace, ticker)
    failing, told = {first}, []
    workspace.meta.fail_next(
        error, bad.ALWAYS, lambda call: bad.is_report(call) and call.account_id in failing
    )
    for _ in range(3):
        refresh(workspace, ticker, hours=25)
        told.append([second in alert for alert in news(ticker, webhook)])
        failing.add(second)
    assert told == [[False], [True], []]


def test_a_run_by_hand_alerts_if_it_crashes_in_these_tables(
    make_workspace, make_ticker, webhook, instance, monkeypatch
):
    workspace = make_workspace(ads=1, days=2, tables=[REPORT])
    ticker = make_ticker()

    @dg.asset(deps=[key(REPORT)])
    def own_asset():
        raise ValueError

    job = dg.Definitions.merge(ticker.defs, dg.Definitions([own_asset]))
    job = job.resolve_implicit_global_asset_job_def()

    def news_of_a_run():
        day = str(workspace.day(1))
        result = job.execute_in_process(QUIET, instance, partition_key=day, raise_on_error=False)
        assert not result.success
        return news(ticker, webhook)

    assert not news_of_a_run()
    monkeypatch.setattr(DeltaIOManager, "write", lambda self, batch: 1 / 0)
    [alert] = news_of_a_run()
    assert "ZeroDivisionError" in alert


def test_a_token_that_meta_calls_valid_alerts_if_runs_fail_with_it(
    make_workspace, make_ticker, webhook
):
    workspace = make_workspace(ads=1, days=2, tables=[REPORT])
    ticker = make_ticker()
    workspace.meta.fail_next(GraphError(190), bad.ALWAYS, lambda call: call.account_id)
    refresh(workspace, ticker)
    assert ["token does not work" in alert for alert in news(ticker, webhook)] == [True]
    refresh(workspace, ticker, days=2)
    assert not news(ticker, webhook)
    assert "token" in ticker.tick.skip_message


def test_a_mistake_in_the_file_is_named_in_place_of_the_crash(make_workspace, make_ticker, webhook):
    workspace = make_workspace(days=2, tables=[REPORT])
    ticker = make_ticker()
    [request] = ticker.schedule("refresh")
    workspace.configure(lookbak_days=3)
    ticker.crash(request)
    [alert] = news(ticker, webhook)
    assert "lookbak_days" in alert
    workspace.configure(lookbak_days=None)
    assert not news(ticker, webhook)


def test_a_run_that_never_started_points_to_the_settings(make_workspace, make_ticker, webhook):
    """While the mistake lasts, the daemon may be unable to load this sensor too."""
    make_workspace(days=2, tables=[REPORT])
    ticker = make_ticker()
    ticker.crash(*ticker.schedule("refresh"))
    [alert] = news(ticker, webhook)
    assert "a mistake in meta_ads.yaml" in alert.splitlines()[1]


def test_days_still_to_be_read_give_no_alert(make_workspace, make_ticker, webhook):
    workspace = make_workspace(days=6, steady=True, tables=[REPORT], account_minutes=1e-9)
    workspace.meta.sync_row_limit = workspace.meta.async_row_limit = 2
    ticker = make_ticker()
    [result] = refresh(workspace, ticker)
    assert "complete" in [
        c.check_name for c in result.get_asset_check_evaluations() if not c.passed
    ]
    assert not news(ticker, webhook)


@pytest.mark.slow
def test_a_crash_alerts_again_only_after_the_same_work_succeeded(
    make_workspace, make_ticker, webhook
):
    make_workspace(days=2, tables=["campaigns", REPORT])
    ticker = make_ticker()
    objects, reports = ticker.schedule("refresh")
    ticker.crash(reports)
    [alert] = news(ticker, webhook)
    assert alert.startswith("[meta_ads] A run of meta_ads_sync failed\n")
    assert "The worker was killed." in alert
    ticker.run([objects])
    assert not news(ticker, webhook)
    ticker.crash(reports)
    assert not news(ticker, webhook)
    ticker.run([reports])
    assert not news(ticker, webhook)
    ticker.crash(reports)
    assert len(news(ticker, webhook)) == 1


def test_an_unreadable_ledger_gives_one_alert(make_workspace, make_ticker, webhook):
    workspace = make_workspace(days=2, tables=[REPORT])
    ticker = make_ticker()
    requests = ticker.schedule("refresh")
    pl.DataFrame({"another": ["program's"]}).write_delta(workspace.lake / "_ledger")
    assert not ticker.run(requests)[0].success
    [alert] = news(ticker, webhook)
    assert "The lake cannot be read" in alert


@pytest.mark.parametrize("broken", ["mail", "webhook"])
def test_only_the_failed_channel_is_retried(
    make_workspace, make_ticker, mail, webhook, broken, caplog
):
    caplog.set_level(logging.DEBUG)
    workspace = make_workspace(tables=[REPORT])
    workspace.meta.token_expires_at = time.time() + 3600
    ticker = make_ticker()
    failing, working = (mail, webhook) if broken == "mail" else (webhook, mail)
    failing.broken = True
    ticker.sensor("alerts")
    assert (len(failing.received), len(working.received)) == (0, 1)
    assert "will be tried again" in ticker.tick.skip_message
    for secret in (SMTP_PASSWORD, WEBHOOK_SECRET):
        assert secret not in caplog.text + ticker.tick.skip_message + ticker.tick.cursor

    failing.broken = False
    ticker.sensor("alerts")
    ticker.sensor("alerts")
    assert (len(failing.received), len(working.received)) == (1, 1)
    assert set(mail.logins) == {("meta-ads", SMTP_PASSWORD)}


@pytest.fixture
def senders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda: channels.channels(load_settings().alerts)


def test_text_stays_text(mail, webhook, senders):
    text = "<!channel> Größe & <https://example.com|more>"
    for send in senders().values():
        send("Title\r\nBcc: other@example.com", text)
    assert webhook.received[0].endswith(
        "&lt;!channel&gt; Größe &amp; &lt;https://example.com|more&gt;"
    )
    [message] = mail.received
    assert (message["Subject"], message["Bcc"]) == ("Title Bcc: other@example.com", None)
    assert message.get_content().strip() == text


def test_no_secret_travels_unencrypted_to_another_machine(mail, webhook, senders, monkeypatch):
    monkeypatch.setattr(channels, "is_loopback", lambda host: False)
    monkeypatch.setattr("meta_ads_dagster.operations.mail.is_loopback", lambda host: False)
    for send in senders().values():
        with pytest.raises(channels.NotDelivered, match=r"TLS|https"):
            send("Title", "Text")
    assert (mail.logins, mail.received, webhook.received) == ([], [], [])


@pytest.mark.parametrize("url", ["http://127.0.0.1:port/{}", "127.0.0.1/{}", "{}"])
def test_a_malformed_url_is_not_repeated(senders, url):
    os.environ["META_ADS_ALERT_WEBHOOK_URL"] = url.format(WEBHOOK_SECRET)
    with pytest.raises(channels.NotDelivered, match="META_ADS_ALERT_WEBHOOK_URL") as caught:
        senders()["webhook"]("Title", "Text")
    assert WEBHOOK_SECRET not in str(caught.value)
