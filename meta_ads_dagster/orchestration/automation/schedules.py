"""The schedules of syncs: the refresh, the audit, and the optional reads of today and leads."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import dagster as dg

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TOTALS_TABLE
from meta_ads_dagster.graph.errors import MetaError
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.orchestration.automation.meta_calls import list_accounts
from meta_ads_dagster.orchestration.project import Job, Project
from meta_ads_dagster.orchestration.run_scope import GROUP_TAG, MODE_TAG, REFRESH_TAG
from meta_ads_dagster.orchestration.runs import groups_of, pending_runs, queue_tags, run_request
from meta_ads_dagster.planning.planner import Planner
from meta_ads_dagster.planning.request import Mode, SyncRequest, known_accounts
from meta_ads_dagster.sync.lake_state import open_lake


class _Kind(NamedTuple):
    """A schedule of syncs, whose setting is `automation.<name>_cron`."""

    name: str
    mode: Mode
    description: str
    tables: tuple[str, ...] = ()
    """The built-in names of the only tables that it reads."""
    has_own_queue: bool = False
    """Whether it has one run for all accounts, which waits for no other. Accounts share Pages,
    so a run for each group would read the same forms again."""


_KINDS = (
    _Kind("refresh", Mode.REFRESH, "Loads the objects and the recent days that are due."),
    _Kind("audit", Mode.AUDIT, "Does a refresh, and compares all of history with Meta's totals."),
    _Kind(
        "today",
        Mode.REREAD,
        "Reads today's totals and basic_ad_report again, and builds on them.",
        (TOTALS_TABLE, "basic_ad_report"),
    ),
    _Kind("leads", Mode.REFRESH, "Reads the new leads.", ("leads",), has_own_queue=True),
)


def sync_schedules(
    project: Project, job: Job, status: dg.DefaultScheduleStatus
) -> list[dg.ScheduleDefinition]:
    """Each schedule requests the objects and the newest days. The repair sensor loads the rest."""
    crons = {kind: getattr(project.settings.automation, f"{kind.name}_cron") for kind in _KINDS}
    return [_schedule(project, job, kind, cron, status) for kind, cron in crons.items() if cron]


def _schedule(
    project: Project, job: Job, kind: _Kind, cron: str, status: dg.DefaultScheduleStatus
) -> dg.ScheduleDefinition:
    settings, name, mode = project.settings, kind.name, kind.mode

    @dg.schedule(
        name=project.name(name),
        description=kind.description,
        cron_schedule=cron,
        execution_timezone=settings.automation.timezone,
        job=job,
        default_status=status,
        required_resource_keys=project.resource_keys,
    )
    def request_newest(
        context: dg.ScheduleEvaluationContext,
    ) -> list[dg.RunRequest] | dg.SkipReason:
        listed, no_accounts = [], "There is no ad account to load."
        try:
            listed = list_accounts(project.api(context.resources)) if settings.all_accounts else []
        except MetaError as error:
            # The accounts in the ledger still get their runs, whose failure then raises an alert.
            no_accounts = f"Could not look for ad accounts. {error}"
            context.log.warning(no_accounts)
        ledger = open_lake(project.lake(context.resources), settings).ledger
        if not (accounts := known_accounts(settings, ledger, listed)):
            return dg.SkipReason(no_accounts)

        planner = Planner(settings, ledger, _request(settings, ledger, kind))
        pending = pending_runs(context.instance, project, job.name)
        busy = {run.tags.get(GROUP_TAG) for run in pending if run.tags.get(MODE_TAG) == mode.value}
        groups = (
            {project.name(name): accounts} if kind.has_own_queue else groups_of(project, accounts)
        )
        requests = [
            request
            for group, members in groups.items()
            if group not in busy
            for request in _newest_runs(project, planner, group, members)
        ]
        return requests or dg.SkipReason(
            f"The last {name} run is still under way." if busy else "Nothing is due."
        )

    return request_newest


def _request(settings: Settings, ledger: Ledger, kind: _Kind) -> SyncRequest:
    paths = frozenset(c.path for c in settings.tables if c.table.name in kind.tables)
    return SyncRequest(
        kind.mode,
        datetime.now(UTC),
        ledger.version,
        paths if kind.tables else None,
        since_days_ago=0 if kind.mode.rereads else None,
    )


def _newest_runs(
    project: Project, planner: Planner, group: str, members: Sequence[str]
) -> Iterator[dg.RunRequest]:
    plan, request = planner.runs(members), planner.request
    objects = [run for run in plan if run.reads_objects]
    newest = [run for run in plan if not run.reads_objects][:1]
    tags = queue_tags(group, request.mode)
    if request.tables is None:
        tags[REFRESH_TAG] = str(request.began)
    for number, run in enumerate(objects + newest):
        yield run_request(project, run, request, tags, f"{group}/{number}", one_partition=True)
