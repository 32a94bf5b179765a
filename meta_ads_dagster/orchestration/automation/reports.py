"""The sensor and the job that mail each client its report, and say why when one cannot go."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

import dagster as dg
from pydantic import BaseModel, Field

from meta_ads_dagster.config.accounts import client_named
from meta_ads_dagster.config.variables import (
    ALERT_EMAIL_TO,
    ALERT_WEBHOOK_URL,
    SEND_REPORTS,
    read_variable,
)
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import NEVER
from meta_ads_dagster.ledger.store import LEDGER_PATH
from meta_ads_dagster.operations.channels import channels
from meta_ads_dagster.orchestration.automation.delivery import Channel, Sent, for_each_channel
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.runs import pending_runs
from meta_ads_dagster.tools.report.sending import Mailing, Stage, plan_mailings, send_reports
from meta_ads_dagster.wording import short_digest

_BETWEEN_LOOKS = timedelta(minutes=15)
"""How often to look while the ledger is unchanged, and to retry a report that failed."""
_CURRENT_FOR = timedelta(days=7)
"""When sending is turned on, a period that ended longer ago is a backlog, and is not sent."""
_IS_OFF = f"Reports are mailed only where {SEND_REPORTS}=1."
_NO_CHANNEL = (
    "No report is mailed, since nobody would hear of one that cannot go. "
    f"Set {ALERT_EMAIL_TO} or {ALERT_WEBHOOK_URL}."
)
_ALERTS = {
    Stage.OVERDUE: ("A report cannot be sent yet", "It goes by itself once it is confirmed."),
    Stage.SKIPPED: (
        "A report will not be sent by itself",
        "If the client lacks it, run `meta-ads report --send` with --client, --from and --to.",
    ),
    Stage.UNKNOWN: ("A report may not have arrived", ""),
}
"""The stages that raise an alert, each with the alert's title and last line."""
_ERROR = "error"
"""The topic of the alert that no report can be planned."""


class _Cursor(BaseModel):
    ledger_version: int = -1
    look_again_at: datetime = NEVER
    started: dict[str, datetime] = {}
    """By client and `report_every`, the time before which no period that ended is sent."""
    sent: dict[str, dict[str, Sent]] = {}
    """The alerts, by channel and stage."""


class _Clients(dg.Config):
    clients: list[str] = Field(min_length=1)


def report_definitions(project: Project, status: dg.DefaultSensorStatus) -> dg.Definitions:
    """The job and its sensor, or nothing if no client has `report_to`."""
    if not any(client.report_to for client in project.settings.clients.values()):
        return dg.Definitions()
    job = _job(project)
    return dg.Definitions(jobs=[job], sensors=[_sensor(project, job, status)])


def _job(project: Project) -> dg.JobDefinition:
    @dg.op(name=project.name("mail_reports"), required_resource_keys={project.name("io_manager")})
    def mail_reports(context: dg.OpExecutionContext, config: _Clients) -> None:
        if read_variable(SEND_REPORTS) != "1":
            raise dg.Failure(_IS_OFF, allow_retries=False)
        settings, failures = project.settings, []
        try:
            clients = [client_named(settings, name) for name in config.clients]
            for mailing in send_reports(settings, project.lake(context.resources), clients):
                context.log.info(str(mailing))
                # The sensor sends the alerts for the other stages.
                if mailing.stage is Stage.FAILED or mailing.refused:
                    failures.append(str(mailing))
        except MetaAdsError as error:
            failures.append(str(error))
        if failures:
            raise dg.Failure("\n".join(failures), allow_retries=False)

    @dg.job(
        name=project.name("send_reports"),
        description="Mails these clients their latest report, if it is confirmed and has not gone.",
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        mail_reports()

    return job


def _sensor(
    project: Project, job: dg.JobDefinition, status: dg.DefaultSensorStatus
) -> dg.SensorDefinition:
    @dg.sensor(
        name=project.name("reports"),
        description="Requests a run when a client's report is ready, and alerts when one is late.",
        job_name=job.name,
        minimum_interval_seconds=60,
        default_status=status,
        required_resource_keys={project.name("io_manager")},
    )
    def request_reports(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if read_variable(SEND_REPORTS) != "1":
            # Turning it on again is a new start, with no backlog.
            context.update_cursor("{}")
            return dg.SkipReason(_IS_OFF)
        if not channels(project.settings.alerts):
            raise MetaAdsError(_NO_CHANNEL)
        if pending_runs(context.instance, project, job.name):
            return dg.SkipReason("The last run is not done.")
        now, cursor = datetime.now(UTC), _Cursor.model_validate_json(context.cursor or "{}")
        lake = project.lake(context.resources)
        version = ledger.version if (ledger := lake.open(LEDGER_PATH)) else -1
        if version == cursor.ledger_version and now < cursor.look_again_at:
            return dg.SkipReason("Nothing was loaded since the last look.")
        cursor.ledger_version, cursor.look_again_at = version, now + _BETWEEN_LOOKS
        try:
            mailings = _plan(project, lake, cursor, now)
            summary, send_news = " ".join(map(str, mailings)), partial(_send_alerts, mailings)
        except MetaAdsError as error:
            mailings, summary, send_news = [], str(error), partial(_send_error, str(error))
        for failure in for_each_channel(project, cursor.sent, send_news):
            context.log.error(failure)
        context.update_cursor(cursor.model_dump_json())
        if not (ready := [each.client for each in mailings if each.stage is Stage.READY]):
            return dg.SkipReason(summary)
        return dg.RunRequest(
            run_key=f"{short_digest(repr(ready))} {(now - NEVER) // _BETWEEN_LOOKS}",
            run_config=dg.RunConfig(ops={project.name("mail_reports"): _Clients(clients=ready)}),
        )

    return request_reports


def _plan(project: Project, lake: Lake, cursor: _Cursor, now: datetime) -> list[Mailing]:
    """Where each client's report stands. It also brings the cursor's `started` up to date."""
    clients = project.settings.clients
    keys = {name: f"{name} {c.report_every}" for name, c in clients.items() if c.report_to}
    cursor.started = {key: cursor.started.get(key, now - _CURRENT_FOR) for key in keys.values()}
    started = {name: cursor.started[key] for name, key in keys.items()}
    mailings = [each for each, _ in plan_mailings(project.settings, lake, started=started)]
    for name, latest in {each.client: each for each in mailings}.items():
        # A purge may delete the record of this report, which must not be sent again then.
        if latest.stage is Stage.SENT_BEFORE:
            cursor.started[keys[name]] = now
    return mailings


def _send_alerts(mailings: Sequence[Mailing], channel: Channel) -> None:
    channel.sent.pop(_ERROR, None)
    for stage, (title, ending) in _ALERTS.items():
        lines = {f"{m.client} {m.period}": str(m) for m in mailings if m.stage is stage}
        if unsent := channel.unsent(stage, lines):
            text = "\n".join([*(lines[subject] for subject in sorted(unsent)), ending])
            channel.send(stage, unsent, title, text.strip())


def _send_error(error: str, channel: Channel) -> None:
    if _ERROR not in channel.sent:
        channel.send(_ERROR, (), "No report can be sent", error)
