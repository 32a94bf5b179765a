"""`meta-ads report --send`, with a real mail server."""

import smtplib
import sys
from datetime import UTC, datetime

import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.demo.incidents import stop_delivery
from meta_ads_dagster.tools.report import sent
from meta_ads_dagster_tests import bad_answers as bad
from meta_ads_dagster_tests.marts.frames import march
from meta_ads_dagster_tests.orchestration.automation.inboxes import mail_server
from meta_ads_dagster_tests.tools.report.test_files import TABLES, agency, edit_client, spend

pytestmark = pytest.mark.slow

SEND = ("report", "--send", "--client", "acme")


@pytest.fixture
def mail():
    with mail_server() as server:
        yield server


def mailing_agency(make_workspace, **options):
    return agency(make_workspace, report_to="ann@client.test", report_format="html", **options)


def body(message):
    return message.get_body().get_content()


def stages():
    return [str(each.stage) for each in MetaAds().send_reports()]


def test_a_report_waits_for_a_read_six_hours_after_its_last_zone(make_workspace, mail):
    # The week ends in Los Angeles at 07:00 UTC, and in Berlin at 23:00 the day before.
    workspace = mailing_agency(make_workspace, now=datetime(2027, 3, 15, 12, 50, tzinfo=UTC))
    ids, clients = workspace.world.account_ids, workspace.config["clients"]
    workspace.configure(clients={name: clients[name] for name in ("Acme", "Crane")})
    edit_client(workspace, "Acme", accounts=ids[:2])
    workspace.sync()
    assert stages() == ["waiting", "sent"]
    workspace.wait(minutes=20)
    workspace.sync("--accounts", ids[0])
    assert stages() == ["waiting", "sent before"]
    workspace.wait(hours=18)
    assert "No sync has read it" in workspace.run(*SEND, status=1)
    workspace.sync()
    assert stages() == ["sent", "sent before"]
    assert [each["Subject"] for each in mail.received] == [
        f"{name}: Meta Ads report, 8 to 14 March 2027" for name in ("Crane", "Acme")
    ]


def test_a_period_goes_once_and_the_next_says_what_changed(make_workspace, mail):
    workspace = mailing_agency(make_workspace)
    workspace.configure(agency={"name": "Nörth, Star", "email": "reports@agency.test"})
    workspace.sync()
    line = f"- Spend: {spend(workspace, 0):,.2f} USD ("
    preview = workspace.run(*SEND, "--dry-run")
    assert all(text in preview for text in ("would be sent to ann@client.test", line))
    assert not mail.logins
    assert not (workspace.lake / "sent_reports").exists()

    workspace.run(*SEND)
    [message] = mail.received
    assert line in body(message)
    assert message["From"].addresses[0].display_name == "Nörth, Star"
    [attachment] = message.iter_attachments()
    assert attachment.get_filename() == "Acme 2027-03-08 to 2027-03-14.html"
    kept = MetaAds().sql("SELECT client, last_day, status, recipients, spend FROM sent_reports")
    assert kept.rows() == [("Acme", march(14), "sent", ["ann@client.test"], spend(workspace, 0))]
    assert "sent_reports" in MetaAds().sql("SHOW TABLES")["name"]
    assert "sent_reports" not in MetaAds().sql("SHOW TABLES", client="crane")["name"]
    clients = workspace.config["clients"]
    workspace.configure(clients={"Acme Ltd": clients["Acme"]})
    assert stages() == ["sent before"]
    workspace.configure(clients={"Acme Ltd": clients["Acme"], "Acme": clients["Crane"]})
    planned = {each.client: each.stage for each in MetaAds().send_reports(dry_run=True)}
    assert planned == {"Acme Ltd": "sent before", "Acme": "ready"}
    workspace.configure(clients={"Acme Ltd": clients["Acme"]})

    workspace.world.add_purchase(workspace.account, workspace.ad, march(13), 600)
    workspace.wait(days=7)
    workspace.sync()
    assert stages() == ["sent"]
    news = "Since our last report, Meta has added 600.00 USD of purchases to that week (8 to 14"
    assert news in body(mail.received[1])
    assert news in next(mail.received[1].iter_attachments()).get_content()

    assert "sent_reports: " in workspace.run("maintain")
    MetaAds().purge(client="acme ltd")
    assert workspace.table("sent_reports").is_empty()


def test_a_doubtful_day_holds_only_its_own_client(make_workspace, mail):
    workspace = mailing_agency(make_workspace)
    workspace.meta.fail_next(
        bad.scaled("0.9"),
        bad.ALWAYS,
        lambda call: bad.is_report(call) and call.account_id == workspace.account,
    )
    MetaAds().sync()
    assert stages() == ["overdue", "sent", "sent"]
    assert "below Meta's own total" in workspace.run(*SEND, status=1)
    workspace.wait(hours=25)
    MetaAds().sync()
    assert stages()[0] == "overdue"
    MetaAds().accept()
    assert stages()[0] == "sent"
    assert "so these totals are too low" in body(mail.received[-1])


def test_a_small_gap_that_has_settled_is_confirmed_and_compared(make_workspace, mail):
    workspace = mailing_agency(make_workspace)
    workspace.meta.fail_next(bad.scaled("0.995"), bad.ALWAYS, bad.is_report)
    MetaAds().sync(client="acme")
    assert "not sent" in workspace.run(*SEND, status=1)
    workspace.wait(hours=25)
    MetaAds().sync(client="acme")
    workspace.run(*SEND)
    [message] = mail.received
    assert "the week before)" in body(message)
    assert "too low" not in body(message)
    top, footer = next(message.iter_attachments()).get_content().split("<footer")
    assert "Every day is confirmed" in top
    assert "USD below Meta" in footer


def test_the_agency_learns_of_an_incident_and_of_a_missing_pdf(make_workspace, mail, monkeypatch):
    workspace = agency(make_workspace, days=45, report_to="o'brien@client.test")
    workspace.configure(tables=[*TABLES, "campaigns", "ad_sets", "ads", "ad_alerts"])
    stop_delivery(workspace.world, workspace.account, march(12), march(13))
    MetaAds().sync(client="acme")
    monkeypatch.setitem(sys.modules, "weasyprint", None)
    output = workspace.run(*SEND)
    assert "sent to o'brien@client.test. The period has urgent incidents: delivery_st" in output
    assert "The attachment is HTML. A PDF needs" in output
    assert next(mail.received[0].iter_attachments()).get_content_type() == "text/html"


def test_a_refusal_is_retried_but_silence_and_a_crash_are_not(make_workspace, mail, monkeypatch):
    workspace = mailing_agency(make_workspace)
    workspace.sync()
    mail.broken = True
    assert stages() == ["failed"] * 3
    mail.broken = False

    def fail_with(error, client):
        def data(self, message):
            raise error

        with monkeypatch.context() as patch:
            patch.setattr(smtplib.SMTP, "data", data)
            return MetaAds().send_reports(client=client)[0]

    assert fail_with(smtplib.SMTPDataError(452, "full"), "Acme").stage == "failed"
    assert fail_with(smtplib.SMTPServerDisconnected(), "Bolt/Co").stage == "unknown"
    with pytest.raises(SystemExit):
        fail_with(SystemExit(), "Crane")
    workspace.wait(minutes=11)
    assert stages() == ["sent", "unknown", "unknown"]
    assert len(mail.received) == 1


def test_of_two_processes_only_one_sends(make_workspace, mail, monkeypatch):
    workspace = mailing_agency(make_workspace)
    workspace.sync()
    commit = sent.exchange_files

    def commit_after_another_has_sent(*arguments):
        monkeypatch.setattr(sent, "exchange_files", commit)
        workspace.run(*SEND)
        return commit(*arguments)

    monkeypatch.setattr(sent, "exchange_files", commit_after_another_has_sent)
    assert "Another process came first" in workspace.run(*SEND)
    assert len(mail.received) == 1


def test_a_monthly_client_gets_the_last_month(make_workspace, mail):
    now = datetime(2027, 4, 2, tzinfo=UTC)
    workspace = mailing_agency(make_workspace, days=64, now=now, report_every="Month")
    workspace.sync("--client", "acme")
    workspace.run(*SEND)
    [message] = mail.received
    assert f"{spend(workspace, 0, march(1), march(31)):,.2f} USD" in body(message)
    assert "against February 2027" in next(message.iter_attachments()).get_content()


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ((), "--out or --send"),
        (("--send", "--out", "a.html"), "--out or --send"),
        (("--out", "a.html", "--dry-run"), "needs --send"),
        (("--send", "--accounts", "1"), "--client"),
        (("--send",), "Set report_to for a client"),
        (("--send", "--client", "crane"), "Set report_to for Crane"),
    ],
)
def test_a_mistake_sends_nothing(make_workspace, mail, arguments, hint):
    assert hint in agency(make_workspace).run("report", *arguments, status=2)


def test_a_last_day_that_one_sync_found_empty_waits_for_another(make_workspace, mail):
    workspace = mailing_agency(make_workspace, now=datetime(2027, 3, 13, 20, tzinfo=UTC))
    workspace.sync("--client", "acme")
    workspace.wait(days=2)
    without_sunday = bad.each_row(lambda row: row["date_start"] < "2027-03-14")
    workspace.meta.fail_next(without_sunday, bad.ALWAYS, bad.is_insights)
    workspace.sync("--client", "acme")
    assert "Only one sync has found no delivery on 2027-03-14" in workspace.run(*SEND)
    assert not mail.received

    workspace.meta.clear_faults()
    workspace.wait(hours=6)
    workspace.sync("--client", "acme")
    workspace.run(*SEND)
    assert f"- Spend: {spend(workspace, 0):,.2f} USD (" in body(mail.received[0])


def test_a_true_stop_on_the_last_day_is_sent_after_the_second_sync(make_workspace, mail):
    workspace = mailing_agency(make_workspace, now=datetime(2027, 3, 15, 20, tzinfo=UTC))
    stop_delivery(workspace.world, workspace.account, march(14))
    for count in (0, 1):
        workspace.sync("--client", "acme")
        workspace.run(*SEND)
        assert len(mail.received) == count
        workspace.wait(minutes=1)
