"""The sensor and the job that mail the clients' reports."""

import os
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from meta_ads_dagster import MetaAds
from meta_ads_dagster.tools.report import sending
from meta_ads_dagster.tools.report.period import last_period
from meta_ads_dagster_tests.orchestration.automation.test_daemon import daemon
from meta_ads_dagster_tests.tools.report.test_files import NAMES, agency, edit_client, pdf_pages
from meta_ads_dagster_tests.tools.report.test_files import spend as true_spend

pytestmark = pytest.mark.slow

ADDRESSES = ("ann@acme.test", "bo@bolt.test", "cy@crane.test")


def turned_on(make_ticker):
    os.environ["META_ADS_SEND_REPORTS"] = "1"
    return make_ticker()


def subjects(mail):
    return [each["Subject"].removeprefix("[meta_ads] ") for each in mail.received]


def test_turning_it_on_sends_no_backlog(make_workspace, make_ticker, mail):
    workspace = agency(make_workspace, days=50, report_to="ann@acme.test", report_format="xlsx")
    workspace.configure(clients={"Acme": workspace.config["clients"]["Acme"]})
    workspace.sync("--client", "acme")
    ticker = make_ticker()
    assert not ticker.sensor("reports")
    os.environ["META_ADS_SEND_REPORTS"] = "1"
    address = os.environ.pop("META_ADS_ALERT_EMAIL_TO")
    ticker.reload()
    with pytest.raises(Exception, match="nobody would hear"):
        ticker.sensor("reports")
    os.environ["META_ADS_ALERT_EMAIL_TO"] = address
    ticker.reload()
    requests = ticker.sensor("reports")
    del os.environ["META_ADS_SEND_REPORTS"]
    assert not ticker.run(requests, "send_reports")[0].success
    os.environ["META_ADS_SEND_REPORTS"] = "1"
    ticker.run(requests, "send_reports")
    workspace.wait(minutes=16)
    assert not ticker.sensor("reports")

    # Neither the loss of its record nor a new cadence makes an ended period due.
    MetaAds().purge(client="acme")
    workspace.sync("--client", "acme")
    for every in ("week", "month"):
        edit_client(workspace, "Acme", report_every=every)
        ticker.reload()
        workspace.wait(minutes=16)
        assert not ticker.sensor("reports")
    skipped = "A report will not be sent by itself"
    assert subjects(mail) == ["Acme: Meta Ads report, 8 to 14 March 2027", skipped, skipped]


def test_a_failure_is_told_and_retried(make_workspace, make_ticker, mail):
    workspace = agency(make_workspace, report_to="ann@acme.test", report_format="xlsx")
    edit_client(workspace, "Crane", currency="CHF")
    workspace.configure(ecb_url=workspace.meta.url)
    ticker = turned_on(make_ticker)
    workspace.sync()
    ticker.run(ticker.sensor("reports"), "send_reports")
    ticker.sensor("alerts")
    assert [each["To"] for each in mail.received] == [*["ann@acme.test"] * 2, "ops@example.com"]
    assert "Crane, 8 to 14 March 2027: not sent" in mail.received[-1].get_content()
    keys = set()
    for _ in range(2):
        workspace.wait(minutes=16)
        [request] = ticker.sensor("reports")
        assert request.run_config["ops"]["meta_ads_mail_reports"]["config"]["clients"] == ["Crane"]
        keys.add(request.run_key)
    assert len(keys) == 2


def test_the_agency_hears_once_of_a_crash_and_of_a_report_that_never_goes(
    make_workspace, make_ticker, mail, monkeypatch
):
    workspace = agency(make_workspace, report_to="ann@acme.test", report_format="xlsx")
    ticker = turned_on(make_ticker)
    workspace.sync("--client", "acme")
    monkeypatch.setattr(sending, "settle", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        MetaAds().send_reports()
    for minutes in (0, 16, 16, 7 * 24 * 60):
        workspace.wait(minutes=minutes)
        assert not ticker.sensor("reports")
    assert subjects(mail) == [
        "Acme: Meta Ads report, 8 to 14 March 2027",
        "A report cannot be sent yet",
        "A report may not have arrived",
        "A report cannot be sent yet",
        "A report will not be sent by itself",
    ]
    assert mail.received[0]["Message-ID"].strip() in mail.received[2].get_content()
    assert mail.received[4].get_content().startswith("Bolt/Co, 8 to 14 March 2027: not sent")


def test_under_the_daemon_each_client_gets_exactly_its_own_report(
    make_workspace, make_ticker, mail
):
    # The daemon is on the real clock, so this takes a period that is not just ending.
    now, day = datetime.now(UTC).date(), timedelta(1)
    settled = (
        e for e in ("week", "month") if last_period(e, now - day) == last_period(e, now + day)
    )
    every = next(settled, None) or pytest.skip("Both a week and a month are just ending.")
    period = last_period(every, now)
    days = (now - period.previous.first).days + 9
    workspace = agency(make_workspace, days=days, now=None, report_every=every)
    for name, address in zip(NAMES, ADDRESSES, strict=True):
        edit_client(workspace, name, report_to=address)
    world, crane = workspace.world, workspace.world.account_ids[2]
    workspace.sync()
    world.withdraw_day(crane, period.last)
    assert MetaAds().sync(since=period.last, until=period.last).states["held back"]
    os.environ["META_ADS_SEND_REPORTS"] = "1"
    if every == "month":  # It may have ended over a week ago, and then counts as a backlog.
        with time_machine.travel(period.last + 3 * day):
            (ticker := make_ticker()).sensor("reports")
        mail.received.clear()

    def to(address, subject=""):
        return [m for m in mail.received if m["To"] == address and subject in m["Subject"]]

    def wait_for(condition):
        deadline = time.monotonic() + 400
        while not condition():
            if time.monotonic() > deadline:
                pytest.fail((workspace.folder / "dagster/daemon.log").read_text())
            time.sleep(1)

    def set_cursor(instance):
        """Gives the daemon's sensor the state of one that was turned on during the period."""
        states = instance.all_instigator_state()
        state = next((s for s in states if s.instigator_name == "meta_ads_reports"), None)
        if is_idle := state and state.instigator_data.cursor:
            data = state.instigator_data._replace(cursor=ticker.cursors["reports"])
            instance.update_instigator_state(state.with_data(data))
        return is_idle

    with daemon(workspace.folder) as instance:
        if every == "month":
            wait_for(lambda: set_cursor(instance))
        wait_for(lambda: to(ADDRESSES[0]) and to(ADDRESSES[1]))
        assert not to(ADDRESSES[2])
        MetaAds().accept()
        wait_for(lambda: to(ADDRESSES[2]))

    [alert] = to("ops@example.com", "A report cannot be sent yet")
    assert alert.get_content().startswith(
        f"Crane, {period}: not sent to cy@crane.test. Meta has not"
    )
    spends = [true_spend(workspace, n, period.first, period.last) for n in range(3)]
    amounts = (f"{spends[0]:,.2f}", f"{spends[1]:,.0f}", f"{spends[2]:,.2f}")
    marks = list(zip(NAMES, ("USD", "JPY", "EUR"), amounts, strict=True))
    for address, own in zip(ADDRESSES, marks, strict=True):
        [message] = to(address)
        [attachment] = message.iter_attachments()
        for text in (
            message.get_body().get_content(),
            " ".join(pdf_pages(attachment.get_content())),
        ):
            assert {mark for each in marks for mark in each if mark in text} == set(own)
    assert sorted(workspace.table("sent_reports")["client"]) == list(NAMES)
