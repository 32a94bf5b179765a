"""The sensor and the job that mail each client its report, and say why when one cannot go."""

from datetime import UTC, datetime, timedelta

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
from meta_ads_dagster.ledger.events import NEVER
from meta_ads_dagster.ledger.store import LEDGER_PATH
from meta_ads_dagster.orchestration.automation.channels import NotDelivered, channels
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.runs import pending_runs
from meta_ads_dagster.tools.report.sending import Stage, plan_mailings, send_reports
from meta_ads_dagster.wording import short_digest

_BETWEEN_LOOKS = timedelta(minutes=15)
"""This holds while the ledger is unchanged. It is also the pause before a report is retried."""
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
    Stage.FAILED: ("No report can be sent", ""),
}
"""Each one's title and last line."""


class _Cursor(BaseModel):
    ledger_version: int = -1
    look_again_at: datetime = NEVER
    started: dict[str, datetime] = {}
    """By client and `report_every`, the time before which no period that ended is sent."""
    told: dict[str, list[str]] = {}
    """By channel, the reports that it has been told of."""


class _Clients(dg.Config):
    clients: list[str] = Field(min_length=1)


def report_automation(project: Project, status: dg.DefaultSensorStatus) -> dg.Definitions:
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
        clients = project.settings.clients
        keys = {name: f"{name} {c.report_every}" for name, c in clients.items() if c.report_to}
        cursor.started = {key: cursor.started.get(key, now - _CURRENT_FOR) for key in keys.values()}
        started = {name: cursor.started[key] for name, key in keys.items()}
        try:
            mailings = [each for each, _ in plan_mailings(project.settings, lake, started=started)]
            lines = {f"{m.client} {m.period} {m.stage}": (m.stage, str(m)) for m in mailings}
        except MetaAdsError as error:
            # What the channels were told stays true, so it is not forgotten and told again.
            known = {key: (Stage.WAITING, "") for told in cursor.told.values() for key in told}
            mailings, lines = [], known | {"error": (Stage.FAILED, str(error))}
        for name, latest in {each.client: each for each in mailings}.items():
            # A purge of the client's former account deletes the record of its last report.
            if latest.stage is Stage.SENT_BEFORE:
                cursor.started[keys[name]] = now
        for failure in _tell(project, lines, cursor):
            context.log.error(failure)
        context.update_cursor(cursor.model_dump_json())
        if not (ready := [each.client for each in mailings if each.stage is Stage.READY]):
            return dg.SkipReason(" ".join(text for _, text in lines.values()).strip())
        return dg.RunRequest(
            run_key=f"{short_digest(repr(ready))} {(now - NEVER) // _BETWEEN_LOOKS}",
            run_config=dg.RunConfig(ops={project.name("mail_reports"): _Clients(clients=ready)}),
        )

    return request_reports


def _tell(project: Project, lines: dict[str, tuple[Stage, str]], cursor: _Cursor) -> list[str]:
    """Tells each channel once of each line whose stage has an alert. Returns what failed."""
    errors = []
    for name, send in channels(project.settings.alerts).items():
        told = cursor.told[name] = [key for key in cursor.told.get(name, ()) if key in lines]
        for stage, (title, ending) in _ALERTS.items():
            news = {k: text for k, (own, text) in lines.items() if own is stage and k not in told}
            try:
                if news:
                    text = "\n".join([*news.values(), ending]).strip()
                    send(f"[{'/'.join(project.key_prefix)}] {title}", text)
                told += news
            except NotDelivered as error:
                errors.append(f"The {name} alert will be tried again: {error}")
    return errors
