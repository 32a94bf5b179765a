"""Mails each client its report, once, when every day in it is confirmed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from enum import StrEnum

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
from meta_ads_dagster.tools.report.formats import NoPdf, make_report, render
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
from meta_ads_dagster.wording import name_some

_SETTLING = timedelta(hours=6)
"""Meta is still adding to a day for some hours after it ends."""
_LATE = timedelta(hours=24)
_LONGEST_SENDING = timedelta(minutes=10)
_TIMEOUT_SECONDS = 60


class Stage(StrEnum):
    """Where a client's report stands."""

    WAITING = "waiting"
    """It is too early to send, and nothing is wrong."""
    OVERDUE = "overdue"
    """It should have gone by now, but a day is not confirmed."""
    SKIPPED = "skipped"
    """The automation will not send it, so someone has to."""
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
        return self.stage not in (Stage.OVERDUE, Stage.FAILED, Stage.UNKNOWN) and not self.refused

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
    started: Mapping[str, datetime] | None = None,
) -> Iterator[tuple[Mailing, ReportLake]]:
    """Where the report of each of these clients, or of all, stands. It reads no ad's rows.

    Args:
        started: By client, from when the automation is to send. It skips a period that had ended
            by then, and also lists the period before if it should have sent that one.
    """
    names = clients or [name for name, client in settings.clients.items() if client.report_to]
    if not names:
        raise SettingsError("There is nobody to send to. Set report_to for a client.")
    if without := [name for name in names if not settings.clients[name].report_to]:
        raise SettingsError(f"There is nobody to send to. Set report_to for {name_some(without)}.")
    state, sent, now = open_for_reports(settings, lake), read_sent(lake), datetime.now(UTC)
    for name in names:
        own, latest = client_lake(state, name, now, since, until)
        first_day = own.date_at(started[name]) if started else date.min
        is_previous_due = started and latest.previous.last >= first_day
        for period in (latest.previous, latest) if is_previous_due else (latest,):
            if recorded := _recorded(sent.filter(is_record_of(own, period)), now):
                stage = recorded
            elif period.last < first_day:
                stage = Stage.SKIPPED, "It ended before sending was turned on for this client."
            elif period != latest:
                stage = Stage.SKIPPED, f"The next {period.noun} ended before it could be sent."
            else:
                stage = _readiness(own, period)
            yield Mailing(name, period, own.options.report_to, *stage), own


def _recorded(rows: pl.DataFrame, now: datetime) -> tuple[Stage, str] | None:
    if rows.is_empty():
        return None
    status, at, message_id = rows["status", "sent_at", "message_id"].row(0)
    if status == SENT:
        return Stage.SENT_BEFORE, f"It was sent at {name_time(at)}."
    if now - at < _LONGEST_SENDING:
        return Stage.WAITING, f"Sending started at {name_time(at)}, and has no outcome yet."
    return Stage.UNKNOWN, f"Sending started at {name_time(at)}. {_what_to_do(message_id)}"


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
    unread = empty = troubled = NO_DAYS
    for report, totals in lake.table_states():
        for table in (report, totals):
            troubled |= found_since_the_end(*table.held, *table.mismatches, *table.failures)
        # A late read of the totals is enough: had they changed, the report's days would no longer
        # count as loaded. Days before the lookback need no new read.
        recent = days.since(min(totals.today - timedelta(config.lookback_days), period.last))
        history = lake.state.ledger.history(config.path, totals.account)
        unread |= recent - found_since_the_end(*history.reads)
        # One sync's answers may share a fault, so a day that went empty waits for another sync.
        empty |= days & days_of_all(
            look for look in history.second_looks if look.at == look.since and not look.by_day
        )
    checks = lake.days(period).filter(~pl.col("is_trusted"))
    if found := doubts(checks, period, names_accounts=len(lake.accounts) > 1):
        reason = " ".join([*(f"{each.cause}." for each in found), where_to_look(checks)])
    elif unread:
        reason = "No sync has read it six hours or more after its end. Run `meta-ads sync`."
    elif empty:
        reason = f"Only one sync has found no delivery on {empty}. Run `meta-ads sync` again."
    else:
        return Stage.READY, ""
    return Stage.OVERDUE if troubled or is_over(lake.now, _LATE) else Stage.WAITING, reason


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
    report, notes = make_report(lake, period, group_by), _incidents(lake, period)
    if report.figures.combined["spend"].has_nulls():
        currency = report.figures.combined["currency"][0]
        raise MetaAdsError(f"Some days have no rate into {currency}. Add it to exchange_rates.")
    try:
        content = render(lake, report, format_ := lake.options.report_format or "pdf")
    except NoPdf as error:
        if lake.options.report_format:
            raise
        content = render(lake, report, format_ := "html")
        notes.append(f"The attachment is HTML. {error}")
    name = f"{file_name_of(mailing.client)} {period.first} to {period.last}.{format_}"
    message = report_mail(report, sender, recipients, name, content)
    if dry_run:
        body = next(message.iter_parts()).get_content()
        text = f"Subject: {message['Subject']}\nAttached: {name}\n\n{body}"
        return replace(mailing, reason=" ".join(notes), text=text)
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
    if refused:
        notes.append(f"The mail server refused {', '.join(refused)}. Check report_to.")
    try:
        settle(lake.state.lake, message_id, [each for each in recipients if each not in refused])
    except MetaAdsError as error:
        notes.append(f"Its record stays unknown. {error}")
    return replace(mailing, stage=Stage.SENT, reason=" ".join(notes), refused=refused)


def _incidents(lake: ReportLake, period: Period) -> list[str]:
    """A sentence for the agency if `ad_alerts` has urgent incidents in the period."""
    lasted = (pl.col("closed_on") > period.first).fill_null(True)
    rows = lake.optional_rows("ad_alerts", lasted, pl.col("opened_on") <= period.last)
    rules = rows.filter(severity="urgent").collect()["rule"].unique().sort().to_list()
    return [f"The period has urgent incidents: {name_some(rules)}."] if rules else []
