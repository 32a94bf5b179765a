"""The sensor and the job that mail each client its report, and say why when one cannot go."""

from datetime import UTC, datetime, timedelta

import dagster as dg
from pydantic import BaseModel

from meta_ads_dagster.config.variables import SEND_REPORTS, read_variable
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.ledger.events import NEVER
from meta_ads_dagster.ledger.store import LEDGER_PATH
from meta_ads_dagster.orchestration.automation.channels import NotDelivered, channels
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.runs import pending_runs
from meta_ads_dagster.tools.report.sending import Mailing, Stage, plan_mailings, send_reports

_BETWEEN_LOOKS = timedelta(minutes=15)
"""This holds while the ledger is unchanged. It is also the pause before a report is retried."""
_IS_OFF = f"Reports are mailed only where {SEND_REPORTS}=1."
_ALERTS = {
    Stage.HELD: (
        "A report cannot be sent yet",
        "It goes by itself once it is confirmed. If the next period ends first, send it with "
        "`meta-ads report --send`, --from and --to.",
    ),
    Stage.UNKNOWN: ("A report may not have arrived", ""),
}
"""Each one's title and last line."""


class _Cursor(BaseModel):
    ledger_version: int = -1
    look_again_at: datetime = NEVER
    requested: dict[str, datetime] = {}
    """When a run was last requested, by report."""
    told: dict[str, list[str]] = {}
    """By channel, the reports that it has been told of."""


def report_automation(project: Project, status: dg.DefaultSensorStatus) -> dg.Definitions:
    """The job and its sensor, or nothing if no client has `report_to`."""
    if not any(client.report_to for client in project.settings.clients.values()):
        return dg.Definitions()
    job = _job(project)
    return dg.Definitions(jobs=[job], sensors=[_sensor(project, job, status)])


def _job(project: Project) -> dg.JobDefinition:
    @dg.op(name=project.name("mail_reports"), required_resource_keys={project.name("io_manager")})
    def mail_reports(context: dg.OpExecutionContext) -> None:
        if read_variable(SEND_REPORTS) != "1":
            raise dg.Failure(_IS_OFF, allow_retries=False)
        failures = []
        try:
            for mailing in send_reports(project.settings, project.lake(context.resources)):
                context.log.info(str(mailing))
                # The sensor tells of the others.
                if mailing.stage is Stage.FAILED or mailing.refused:
                    failures.append(str(mailing))
        except MetaAdsError as error:
            failures.append(str(error))
        if failures:
            raise dg.Failure("\n".join(failures), allow_retries=False)

    @dg.job(
        name=project.name("send_reports"),
        description="Mails each client's report that is confirmed and has not gone yet.",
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
        description="Requests a run when a client's report is ready, and alerts when one is held.",
        job_name=job.name,
        minimum_interval_seconds=60,
        default_status=status,
        required_resource_keys={project.name("io_manager")},
    )
    def request_reports(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if read_variable(SEND_REPORTS) != "1":
            return dg.SkipReason(_IS_OFF)
        if pending_runs(context.instance, project, job.name):
            return dg.SkipReason("The last run is not done.")
        now, cursor = datetime.now(UTC), _Cursor.model_validate_json(context.cursor or "{}")
        lake = project.lake(context.resources)
        version = ledger.version if (ledger := lake.open(LEDGER_PATH)) else -1
        if version == cursor.ledger_version and now < cursor.look_again_at:
            return dg.SkipReason("Nothing was loaded since the last look.")
        cursor.ledger_version, cursor.look_again_at = version, now + _BETWEEN_LOOKS
        try:
            mailings = {_key(each): each for each, _ in plan_mailings(project.settings, lake)}
        except MetaAdsError as error:
            # The run meets the same error, and its failure raises an alert.
            context.log.error(str(error))
            context.update_cursor(cursor.model_dump_json())
            return dg.RunRequest()
        for failure in _tell(project, mailings, cursor):
            context.log.error(failure)
        recent = {key: at for key, at in cursor.requested.items() if now < at + _BETWEEN_LOOKS}
        ready = {key for key, each in mailings.items() if each.stage is Stage.READY} - recent.keys()
        cursor.requested = recent | dict.fromkeys(ready, now)
        context.update_cursor(cursor.model_dump_json())
        return dg.RunRequest() if ready else dg.SkipReason(" ".join(map(str, mailings.values())))

    return request_reports


def _key(mailing: Mailing) -> str:
    return f"{mailing.client} {mailing.period.last} {mailing.stage}"


def _tell(project: Project, mailings: dict[str, Mailing], cursor: _Cursor) -> list[str]:
    """Tells each channel once of each report that is held or unknown. Returns what failed."""
    errors = []
    for name, send in channels(project.settings.alerts).items():
        told = cursor.told[name] = [key for key in cursor.told.get(name, ()) if key in mailings]
        for stage, (title, ending) in _ALERTS.items():
            news = [
                key for key, each in mailings.items() if each.stage is stage and key not in told
            ]
            try:
                if news:
                    text = "\n".join([*(str(mailings[key]) for key in news), ending]).strip()
                    send(f"[{'/'.join(project.key_prefix)}] {title}", text)
                told += news
            except NotDelivered as error:
                errors.append(f"The {name} alert will be tried again: {error}")
    return errors
