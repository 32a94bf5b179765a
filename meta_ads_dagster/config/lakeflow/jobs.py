"""Turns the Databricks job that runs a pipeline into a schedule and alert recipients."""

import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from meta_ads_dagster.config.documents import Document
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.sections import Emails, Section, Text, TimeZone, Word, one_of, single
from meta_ads_dagster.config.values import parse_cron

_MINUTES = {"MINUTES": 1, "HOURS": 60, "DAYS": 24 * 60, "WEEKS": 7 * 24 * 60}
# The periods that cron repeats evenly, in minutes.
_CRONS = {
    60: "0 * * * *",
    **{hours * 60: f"0 */{hours} * * *" for hours in (2, 3, 4, 6, 8, 12)},
    _MINUTES["DAYS"]: "0 0 * * *",
    _MINUTES["WEEKS"]: "0 0 * * 0",
}


class _Periodic(Section):
    interval: Annotated[int, single(str), Field(ge=1)]
    unit: Annotated[str, one_of(*_MINUTES)]


class _Trigger(Section):
    model_config = ConfigDict(extra="ignore")

    periodic: _Periodic | None = None
    pause_status: Word = "unpaused"


class _Schedule(Section):
    quartz_cron_expression: Text
    timezone_id: TimeZone = "UTC"
    pause_status: Word = "unpaused"


class _Notifications(Section):
    model_config = ConfigDict(extra="ignore")

    on_failure: Emails = ()


class _Job(Section):
    model_config = ConfigDict(extra="ignore")

    trigger: _Trigger | None = None
    schedule: _Schedule | None = None
    email_notifications: _Notifications = Field(default_factory=_Notifications)


def read_jobs(
    documents: list[Document], pipeline_keys: set[str], notices: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the `automation` options and the failure addresses of the pipelines' jobs."""
    automation: dict[str, Any] = {}
    recipients: list[str] = []
    for document in documents:
        if not _runs_one_of(pipeline_keys, document):
            continue
        job = _Job.read(document)
        recipients += job.email_notifications.on_failure
        if timing := job.schedule or job.trigger:
            if automation:
                remarks = ["its timing is not used. All tables follow the first job's."]
            else:
                automation, remarks = _automation(timing)
            notices += [f"{document.place}: {remark}" for remark in remarks]
    return automation, recipients


def _runs_one_of(pipeline_keys: set[str], job: Document) -> bool:
    tasks = (job / "tasks").items()
    for task in tasks:
        if pipeline_id := (task / "pipeline_task" / "pipeline_id").data:
            # A literal id could be any pipeline's, so the job is taken to run one of ours.
            named = re.search(r"resources\.pipelines\.([\w-]+)\.id", str(pipeline_id))
            if not named or named[1].lower() in pipeline_keys:
                return True
    return not tasks


def _automation(timing: _Schedule | _Trigger) -> tuple[dict[str, Any], list[str]]:
    options: dict[str, Any] = {"enabled": timing.pause_status != "paused"}
    remarks = [] if options["enabled"] else ["it is paused, so the schedules start out stopped."]
    if isinstance(timing, _Schedule):
        options["timezone"] = timing.timezone_id
        with suppress(SettingsError):
            options["refresh_cron"] = _from_quartz(timing.quartz_cron_expression)
    elif timing.periodic:
        minutes = timing.periodic.interval * _MINUTES[timing.periodic.unit]
        period = max((each for each in _CRONS if each <= minutes), default=min(_CRONS))
        options["refresh_cron"] = _CRONS[period]
        if period != minutes:
            wanted = f"{timing.periodic.interval} {timing.periodic.unit.lower()}"
            remarks.append(f"its period of {wanted} became the cron schedule '{_CRONS[period]}'.")
    if "refresh_cron" not in options:
        remarks.append("cron cannot express its timing, so the default schedule is used.")
    return options, remarks


def _from_quartz(expression: str) -> str:
    """Quartz starts with seconds, may end with a year, and counts Sunday as 1 where cron has 0."""
    match expression.replace("?", "*").split():
        case [_, minute, hour, day, month, weekday] | [_, minute, hour, day, month, weekday, "*"]:
            weekday = re.sub(r"(?<![/#\d])[1-7]", lambda found: str(int(found[0]) - 1), weekday)
            return parse_cron(f"{minute} {hour} {day} {month} {weekday}")
    raise SettingsError(f"{expression!r} is not a Quartz schedule for every year.")
