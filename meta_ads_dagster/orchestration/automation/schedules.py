"""The refresh, the audit, and the optional read of today's figures."""

from datetime import UTC, datetime

import dagster as dg

from meta_ads_dagster.config import Settings
from meta_ads_dagster.graph import MetaError
from meta_ads_dagster.ledger import Ledger, open_lake
from meta_ads_dagster.orchestration.automation.meta_calls import list_accounts
from meta_ads_dagster.orchestration.automation.runs import (
    GROUP_TAG,
    groups_of,
    pending_runs,
    queue_tags,
)
from meta_ads_dagster.orchestration.run_scope import MODE_TAG
from meta_ads_dagster.orchestration.syncing import Syncer
from meta_ads_dagster.planning import Mode, Planner, SyncRequest, known_accounts

_DESCRIPTIONS = {
    Mode.REFRESH: "Loads the objects and the recent days that are due.",
    Mode.AUDIT: "Does a refresh, and compares all of history with Meta's totals.",
    Mode.REREAD: "Reads today's totals and basic_ad_report again, and builds on them.",
}


def sync_schedules(syncer: Syncer, status: dg.DefaultScheduleStatus) -> list[dg.ScheduleDefinition]:
    """Each requests the objects and the newest days. The repair sensor takes up the rest."""
    automation = syncer.project.settings.automation
    crons = {Mode.REFRESH: automation.refresh_cron, Mode.AUDIT: automation.audit_cron}
    if automation.today_cron:
        crons[Mode.REREAD] = automation.today_cron
    return [_schedule(syncer, mode, cron, status) for mode, cron in crons.items()]


def _request(settings: Settings, ledger: Ledger, mode: Mode) -> SyncRequest:
    if mode is not Mode.REREAD:
        return SyncRequest.at(mode, datetime.now(UTC), ledger)
    paths = (c.path for c in settings.reports if c.table.name == "basic_ad_report")
    tables = frozenset({settings.totals.path, *paths})
    return SyncRequest(mode, datetime.now(UTC), ledger.version, tables, since_days_ago=0)


def _schedule(
    syncer: Syncer, mode: Mode, cron: str, status: dg.DefaultScheduleStatus
) -> dg.ScheduleDefinition:
    project, settings = syncer.project, syncer.project.settings
    name = "today" if mode is Mode.REREAD else mode.value

    @dg.schedule(
        name=project.name(name),
        description=_DESCRIPTIONS[mode],
        cron_schedule=cron,
        execution_timezone=settings.automation.timezone,
        job=syncer.job,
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
        ledger = open_lake(project.lake(context.resources), settings.tables).ledger
        if not (accounts := known_accounts(settings, ledger, listed)):
            return dg.SkipReason(no_accounts)

        planner = Planner(settings, ledger, _request(settings, ledger, mode))
        pending = pending_runs(context.instance, project, syncer.job.name)
        busy = {run.tags.get(GROUP_TAG) for run in pending if run.tags.get(MODE_TAG) == mode.value}
        requests = []
        for group, members in groups_of(project, accounts).items():
            plan = [] if group in busy else planner.runs(members)
            objects = [run for run in plan if run.reads_objects]
            newest = [run for run in plan if not run.reads_objects][:1]
            for number, run in enumerate(objects + newest):
                # With one partition, a run marks only the days that turn out to have changed.
                tags, key = queue_tags(group, mode), f"{group}/{number}"
                requests.append(syncer.request(run, planner.request, tags, key, one_partition=True))
        return requests or dg.SkipReason(
            f"The last {name} run is still under way." if busy else "Nothing is due."
        )

    return request_newest
