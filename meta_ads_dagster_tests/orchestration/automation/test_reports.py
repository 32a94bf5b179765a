"""The sensor and the job that mail the clients' reports."""

import os
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.tools.report import sending
from meta_ads_dagster.tools.report.period import last_period
from meta_ads_dagster_tests.orchestration.automation.test_daemon import daemon
from meta_ads_dagster_tests.tools.report.test_files import NAMES, agency, edit_client, pdf_pages
from meta_ads_dagster_tests.tools.report.test_files import spend as true_spend

pytestmark = pytest.mark.slow

ADDRESSES = ("ann@acme.test", "bo@bolt.test", "cy@crane.test")


def test_nothing_goes_without_the_variable_and_failures_are_told(make_workspace, make_ticker, mail):
    workspace = agency(make_workspace, report_to="ann@acme.test", report_format="xlsx")
    edit_client(workspace, "Crane", currency="CHF")
    workspace.configure(ecb_url=workspace.meta.url)
    workspace.sync()
    ticker = make_ticker()
    assert not ticker.sensor("reports")
    os.environ["META_ADS_SEND_REPORTS"] = "1"
    [request] = ticker.sensor("reports")
    del os.environ["META_ADS_SEND_REPORTS"]
    assert not ticker.run([request], "send_reports")[0].success
    assert not mail.received

    os.environ["META_ADS_SEND_REPORTS"] = "1"
    assert not ticker.sensor("reports")
    workspace.wait(minutes=16)
    ticker.run(ticker.sensor("reports"), "send_reports")
    ticker.sensor("alerts")
    assert [each["To"] for each in mail.received] == [*["ann@acme.test"] * 2, "ops@example.com"]
    assert "Crane, 8 to 14 March 2027: not sent" in mail.received[-1].get_content()


def test_the_agency_hears_once_of_a_crash_and_of_a_held_report(
    make_workspace, make_ticker, mail, monkeypatch
):
    workspace = agency(make_workspace, report_to="ann@acme.test", report_format="xlsx")
    workspace.configure(agency={"email": "desk@agency.test"})
    workspace.sync("--client", "acme")
    del os.environ["META_ADS_ALERT_EMAIL_TO"]
    os.environ["META_ADS_SEND_REPORTS"] = "1"
    monkeypatch.setattr(sending, "settle", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        MetaAds().send_reports()
    ticker = make_ticker()
    for _ in range(3):
        assert not ticker.sensor("reports")
        workspace.wait(minutes=16)
    assert [(each["To"], each["Subject"]) for each in mail.received] == [
        ("ann@acme.test", "Acme: Meta Ads report, 8 to 14 March 2027"),
        ("desk@agency.test", "[meta_ads] A report cannot be sent yet"),
        ("desk@agency.test", "[meta_ads] A report may not have arrived"),
    ]
    assert mail.received[0]["Message-ID"].strip() in mail.received[2].get_content()


def test_under_the_daemon_each_client_gets_exactly_its_own_report(make_workspace, mail):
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

    def to(address, subject=""):
        return [m for m in mail.received if m["To"] == address and subject in m["Subject"]]

    def wait_for(condition):
        deadline = time.monotonic() + 400
        while not condition():
            if time.monotonic() > deadline:
                pytest.fail((workspace.folder / "dagster/daemon.log").read_text())
            time.sleep(1)

    with daemon(workspace.folder):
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
