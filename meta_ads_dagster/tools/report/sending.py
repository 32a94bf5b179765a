"""Mails each client its report, once, when every day in it is confirmed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from enum import StrEnum
from importlib.util import find_spec

import polars as pl

from meta_ads_dagster.catalog.sent_reports import SENT, UNKNOWN
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.variables import SMTP_HOST
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import Event
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.ledger.messages import name_time
from meta_ads_dagster.operations.mail import MailRefused, MailUncertain, mail_server
from meta_ads_dagster.tools.report.files import file_name_of
from meta_ads_dagster.tools.report.formats import make_report, render
from meta_ads_dagster.tools.report.mail import report_mail
from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.reconciliation import doubts, where_to_look
from meta_ads_dagster.tools.report.sent import (
    figures_to_keep,
    is_record_of,
    read_sent,
    record,
    settle,
)
from meta_ads_dagster.tools.report.sources import ReportLake, client_lake, open_for_reports

_SETTLING = timedelta(hours=6)
"""Meta is still adding to a day for some hours after it ends."""
_LATE = timedelta(hours=24)
_LONGEST_SENDING = timedelta(minutes=10)
_TIMEOUT_SECONDS = 60


class Stage(StrEnum):
    """Where a client's report stands."""

    WAITING = "waiting"
    """It is too early to send, and nothing is wrong."""
    HELD = "held"
    """It should have gone by now, but a day is not confirmed."""
    READY = "ready"
    SENT = "sent"
    SENT_BEFORE = "sent before"
    FAILED = "failed"
    """Nothing was sent, and the next attempt may succeed."""
    UNKNOWN = "unknown"
    """It may have arrived, so it is never sent again."""


@dataclass(frozen=True)
class Mailing:
    """One client's report for one period."""

    client: str
    period: Period
    recipients: Sequence[str]
    stage: Stage
    reason: str = ""
    text: str = ""
    """In a dry run, the mail's subject, attachment and body."""
    refused: Sequence[str] = ()
    """The addresses that the mail server refused, while it took the others."""

    @property
    def ok(self) -> bool:
        """Whether nobody needs to act."""
        return self.stage not in (Stage.HELD, Stage.FAILED, Stage.UNKNOWN) and not self.refused

    def __str__(self) -> str:
        to = ", ".join(each for each in self.recipients if each not in self.refused)
        outcome = {
            Stage.READY: f"would be sent to {to}",
            Stage.SENT: f"sent to {to}",
            Stage.SENT_BEFORE: "already sent",
            Stage.UNKNOWN: f"may or may not have reached {to}",
        }.get(self.stage, f"not sent to {to}")
        return f"{self.client}, {self.period}: {outcome}. {self.reason}".rstrip()


def plan_mailings(
    settings: Settings,
    lake: Lake,
    clients: Sequence[str] = (),
    since: date | str | None = None,
    until: date | str | None = None,
) -> Iterator[tuple[Mailing, ReportLake]]:
    """Where the report of each of these clients, or of all, stands. It reads no ad's rows.

    Only the latest period counts unless days are given, so there is never a backlog.
    """
    names = clients or [name for name, client in settings.clients.items() if client.report_to]
    for name in names or ["a client"]:
        if not (names and settings.clients[name].report_to):
            raise SettingsError(f"There is nobody to send to. Set report_to for {name}.")
    state, sent, now = open_for_reports(settings, lake), read_sent(lake), datetime.now(UTC)
    for name in names:
        own, period = client_lake(state, name, now, since, until)
        stage = _recorded(sent.filter(is_record_of(own, period)), now) or _readiness(own, period)
        yield Mailing(name, period, own.options.report_to, *stage), own


def _recorded(rows: pl.DataFrame, now: datetime) -> tuple[Stage, str] | None:
    if rows.is_empty():
        return None
    status, at, message_id = rows["status", "sent_at", "message_id"].row(0)
    if status == SENT:
        return Stage.SENT_BEFORE, f"It went on {name_time(at)}."
    if now - at < _LONGEST_SENDING:
        return Stage.WAITING, f"A sending began on {name_time(at)}, and has no outcome yet."
    return Stage.UNKNOWN, f"A sending began on {name_time(at)}. {_what_to_do(message_id)}"


def _what_to_do(message_id: str) -> str:
    return (
        f"It is not sent again. Look for {message_id} in the mail server's log, and if it is not "
        "there, write the report with --out and send it yourself."
    )


def _readiness(lake: ReportLake, period: Period) -> tuple[Stage, str]:
    def is_over(at: datetime, since: timedelta = _SETTLING) -> bool:
        return lake.date_at(at - since) > period.last

    def found_since_the_end(*events: Event) -> Days:
        return days & days_of_all(each for each in events if is_over(each.at))

    if not is_over(lake.now):
        return Stage.WAITING, "The period has not been over for six hours in every time zone."
    days, config = Days.between(period.first, period.last), lake.state.settings.totals
    unread, troubled = NO_DAYS, NO_DAYS
    for report, totals in lake.table_states():
        for table in (report, totals):
            troubled |= found_since_the_end(*table.held, *table.mismatches, *table.failures)
        # The totals vouch for the report, which stops being loaded when they change. A refresh
        # reads only their lookback, so a month's first days keep an earlier read.
        recent = days.since(min(totals.today - timedelta(config.lookback_days), period.last))
        reads = lake.state.ledger.history(config.path, totals.account).reads
        unread |= recent - found_since_the_end(*reads)
    checks = lake.days(period).filter(~pl.col("is_accepted"))
    if found := doubts(checks, period, names_accounts=len(lake.accounts) > 1):
        reason = " ".join([*(f"{each.cause}." for each in found), where_to_look(checks)])
    elif unread:
        reason = "No sync has read it six hours or more after its end. Run `meta-ads sync`."
    else:
        return Stage.READY, ""
    return Stage.HELD if troubled or is_over(lake.now, _LATE) else Stage.WAITING, reason


def send_reports(
    settings: Settings,
    lake: Lake,
    clients: Sequence[str] = (),
    since: date | str | None = None,
    until: date | str | None = None,
    *,
    group_by: str | None = None,
    dry_run: bool = False,
) -> Iterator[Mailing]:
    """Sends the reports that are ready. One client's failure does not stop the others."""
    alerts = settings.alerts
    sender = settings.agency.email or alerts.email_from or next(iter(alerts.email_to), None)
    if not (sender and (alerts.smtp_host or dry_run)):
        raise SettingsError(
            f"A report needs a mail server and a sender. Set {SMTP_HOST}, and email under agency."
        )
    for mailing, own in plan_mailings(settings, lake, clients, since, until):
        if mailing.stage is Stage.READY:
            try:
                with storage_errors("read", lake.root):
                    mailing = _send(mailing, own, sender, group_by, dry_run)
            except MetaAdsError as error:
                mailing = replace(mailing, stage=Stage.FAILED, reason=str(error))
        yield mailing


def _send(
    mailing: Mailing, lake: ReportLake, sender: str, group_by: str | None, dry_run: bool
) -> Mailing:
    period, recipients = mailing.period, mailing.recipients
    report = make_report(lake, period, group_by)
    if report.figures.combined["spend"].has_nulls():
        currency = report.figures.combined["currency"][0]
        raise MetaAdsError(f"Some days have no rate into {currency}. Add it to exchange_rates.")
    format_ = lake.options.report_format or ("pdf" if find_spec("weasyprint") else "html")
    name = f"{file_name_of(mailing.client)} {period.first} to {period.last}.{format_}"
    message = report_mail(report, sender, recipients, name, render(lake, report, format_))
    if dry_run:
        body = next(message.iter_parts()).get_content()
        return replace(mailing, text=f"Subject: {message['Subject']}\nAttached: {name}\n\n{body}")
    message_id = str(message["Message-ID"]).strip()
    rows = figures_to_keep(lake, period).with_columns(
        client=pl.lit(mailing.client),
        first_day=period.first,
        last_day=period.last,
        status=pl.lit(UNKNOWN),
        sent_at=datetime.now(UTC),
        recipients=pl.lit(list(recipients)),
        message_id=pl.lit(message_id),
    )
    # The login comes before the record, so that a server that is down leaves no doubt.
    with mail_server(lake.state.settings.alerts, _TIMEOUT_SECONDS) as send:
        if not record(lake, period, rows):
            return replace(mailing, stage=Stage.SENT_BEFORE, reason="Another process came first.")
        try:
            refused = send(message)
        except MailUncertain as error:
            return replace(
                mailing, stage=Stage.UNKNOWN, reason=f"{error} {_what_to_do(message_id)}"
            )
        except MailRefused:
            settle(lake.state.lake, message_id, ())
            raise
    reason = f"The mail server refused {', '.join(refused)}. Check report_to." if refused else ""
    try:
        settle(lake.state.lake, message_id, [each for each in recipients if each not in refused])
    except MetaAdsError as error:
        reason = f"{reason} Its record stays unknown. {error}".lstrip()
    return replace(mailing, stage=Stage.SENT, reason=reason, refused=refused)
