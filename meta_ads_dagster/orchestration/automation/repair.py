"""The sensor that loads whatever is due and the schedules leave."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import dagster as dg
from pydantic import BaseModel

from meta_ads_dagster.config import Settings
from meta_ads_dagster.graph import MetaError, TokenRejected
from meta_ads_dagster.ledger import (
    NEVER,
    Audit,
    Cause,
    Failure,
    Ledger,
    backoff_after,
    name_accounts,
    open_lake,
)
from meta_ads_dagster.operations.selection import not_refreshed_notes
from meta_ads_dagster.orchestration.automation.meta_calls import check_tokens, list_accounts
from meta_ads_dagster.orchestration.automation.problems import TITLES, open_findings
from meta_ads_dagster.orchestration.automation.runs import (
    FINISHED,
    GROUP_TAG,
    groups_of,
    pending_runs,
    queue_tags,
)
from meta_ads_dagster.orchestration.resource import MetaAdsResource
from meta_ads_dagster.orchestration.run_scope import MODE_TAG, REFRESH_ASKED_AT_TAG
from meta_ads_dagster.orchestration.syncing import Syncer
from meta_ads_dagster.planning import (
    NO_ACCOUNTS,
    Mode,
    PlannedRun,
    Planner,
    SyncRequest,
    known_accounts,
)

_BETWEEN_PLANS = timedelta(minutes=10)
_BETWEEN_LISTINGS = timedelta(hours=1)
_AFTER_AN_ERROR = timedelta(minutes=2)
_FAILED_RUNS_SEEN = 100


class _Attempts(BaseModel):
    """Those of one planned run. A run that crashes leaves the plan as it was, so they count."""

    count: int = 0
    again_at: datetime | None = NEVER
    """None until the last attempt is seen to have ended."""


class _Cursor(BaseModel):
    plan_again_at: datetime = NEVER
    planned_for: str = ""
    status: str = ""
    """What the last plan found, which the ticks until the next one repeat."""
    listed_at: datetime = NEVER
    listed_with: str = ""
    listed: list[str] = []
    attempts: dict[str, dict[str, _Attempts]] = {}
    """By group, and by the digest of the planned run."""


def repair_sensor(syncer: Syncer, status: dg.DefaultSensorStatus) -> dg.SensorDefinition:
    """Requests one run at a time for a group, so that its refresh never waits for more."""
    project = syncer.project

    @dg.sensor(
        name=project.name("repair"),
        description="Loads new accounts and tables, older days, restated days and failed days.",
        job=syncer.job,
        default_status=status,
        required_resource_keys=project.resource_keys,
    )
    def request_due(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        now, requests = datetime.now(UTC), list[dg.RunRequest]()
        cursor = _Cursor.model_validate_json(context.cursor or "{}")
        situation = _situation(syncer, context.instance, project.api(context.resources))
        # Most ticks skip this, and so touch neither the lake nor Meta.
        if situation != cursor.planned_for or now >= cursor.plan_again_at:
            cursor.plan_again_at, cursor.planned_for = now + _BETWEEN_PLANS, situation
            try:
                requests, lines = _plan(context, syncer, cursor, now)
            except TokenRejected as error:
                # The token was why the runs failed, so they need not wait once it is mended.
                cursor.attempts, cursor.plan_again_at = {}, now + _AFTER_AN_ERROR
                lines = [f"{TITLES[Cause.TOKEN]}, so no run is requested. {error}"]
            cursor.status = " ".join(
                [*lines, f"The next look is at {_time(cursor.plan_again_at)}."]
            )
        idle = None if requests else " ".join([cursor.status, *project.settings.notices])
        return dg.SensorResult(requests, skip_reason=idle, cursor=cursor.model_dump_json())

    return request_due


def _plan(
    context: dg.SensorEvaluationContext, syncer: Syncer, cursor: _Cursor, now: datetime
) -> tuple[list[dg.RunRequest], list[str]]:
    """The runs to request, and the state of things in words. Raises `TokenRejected`."""
    project, settings = syncer.project, syncer.project.settings
    api = project.api(context.resources)
    errors = _list_accounts(api, cursor, now) if settings.all_accounts else []

    # Before the ledger is loaded, or a run that ends in between would be requested again.
    pending = pending_runs(context.instance, project, syncer.job.name)
    busy = {run.tags.get(GROUP_TAG) for run in pending}
    ledger = open_lake(project.lake(context.resources), settings.tables).ledger
    failures, mismatches = open_findings(settings, ledger, now)
    waiting: set[str] = set()
    if stopped := {failure.account_id for failure in failures if failure.cause is Cause.TOKEN}:
        try:
            if waiting := _still_without_token(api, settings, ledger, stopped):
                cursor.plan_again_at = now + _AFTER_AN_ERROR
        except TokenRejected:
            raise
        except MetaError as error:
            errors.append(f"Could not ask Meta about the token. {error}")

    requests, failed = [], _failed_schedules(context.instance, syncer)
    groups = groups_of(project, known_accounts(settings, ledger, cursor.listed))
    cursor.attempts = {group: cursor.attempts.get(group, {}) for group in groups}
    for group, members in groups.items():
        # A run without a group was launched by hand, and may be reading any account.
        if group in busy or None in busy:
            continue
        members = [account for account in members if account not in waiting]
        # What a failed refresh or audit was to read stays due, whatever made it fail.
        asked_at = max(failed.get((group, mode), NEVER) for mode in (Mode.REFRESH, Mode.AUDIT))
        request = SyncRequest(Mode.REPAIR, now, ledger.version, refresh_asked_at=asked_at)
        troubled = {failure.account_id for failure in failures if failure.cause is not Cause.TOKEN}
        audited_at = failed.get((group, Mode.AUDIT), NEVER)
        if unaudited := [
            a for a in members if a not in troubled and _last_audit(ledger, a) < audited_at
        ]:
            request, members = replace(request, mode=Mode.AUDIT), unaudited
        plan = Planner(settings, ledger, request).runs(members)
        if request.mode is Mode.AUDIT:
            plan = [run for run in plan if not run.reads_objects]
        if run := _next_run(plan, cursor.attempts[group], now):
            tags = queue_tags(group, Mode.REPAIR) | {REFRESH_ASKED_AT_TAG: asked_at.isoformat()}
            requests.append(syncer.request(run, request, tags))

    lines = [*errors, *_waits(ledger, failures, cursor, now)]
    if under_way := len(pending) + len(requests):
        lines.append(
            "A run is under way." if under_way == 1 else f"{under_way} runs are under way."
        )
    if mismatches:
        accounts = name_accounts(sorted({mismatch.account_id for mismatch in mismatches}))
        lines.append(
            f"Some days of {accounts} are held back or do not reconcile. Refreshes retry them."
        )
    lines = lines or ["Everything is loaded." if groups else NO_ACCOUNTS]
    lines += not_refreshed_notes(settings, project.lake(context.resources), ledger)
    return requests, lines


def _failed_schedules(
    instance: dg.DagsterInstance, syncer: Syncer
) -> dict[tuple[str | None, Mode], datetime]:
    """By group and mode, when the last refresh or audit was requested that did not succeed."""
    wanted = dg.RunsFilter(
        job_name=syncer.job.name,
        statuses=[dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED],
        tags={MODE_TAG: [Mode.REFRESH.value, Mode.AUDIT.value]},
    )
    records = reversed(instance.get_run_records(wanted, limit=_FAILED_RUNS_SEEN))
    tagged = ((record.dagster_run.tags, record.create_timestamp) for record in records)
    return {(tags.get(GROUP_TAG), Mode(tags[MODE_TAG])): at for tags, at in tagged}


def _last_audit(ledger: Ledger, account: str) -> datetime:
    """An account that was never loaded needs no audit."""
    audit = ledger.latest(Audit, account=account)
    return audit.at if audit else datetime.now(UTC)


def _still_without_token(
    api: MetaAdsResource, settings: Settings, ledger: Ledger, accounts: set[str]
) -> set[str]:
    """Those of these accounts whose token is dead. Raises `TokenRejected` if every token is."""
    states = check_tokens(api, settings)
    dead = {name: state for name, state in states.items() if isinstance(state, TokenRejected)}
    if len(dead) == len(states):
        raise next(iter(dead.values()))
    return {
        account
        for account in accounts
        if dead and ledger.account_state(account).memory.token in (None, *dead)
    }


def _list_accounts(api: MetaAdsResource, cursor: _Cursor, now: datetime) -> list[str]:
    """Brings the cursor's listing up to date, and returns the error if Meta gave none."""
    if now < cursor.listed_at + _BETWEEN_LISTINGS and cursor.listed_with == api.token_digest():
        return []
    try:
        cursor.listed = list_accounts(api)
    except TokenRejected:
        raise
    except MetaError as error:
        cursor.plan_again_at = now + _AFTER_AN_ERROR
        return [f"Could not look for new ad accounts. {error}"]
    if cursor.listed:
        cursor.listed_at, cursor.listed_with = now, api.token_digest()
    return []


def _waits(
    ledger: Ledger, failures: Sequence[Failure], cursor: _Cursor, now: datetime
) -> Iterator[str]:
    """Says what is backing off and until when, and has the next plan made by then."""
    for cause in dict.fromkeys(failure.cause for failure in failures):
        pairs = {(each.table_path, each.account_id) for each in failures if each.cause is cause}
        histories = [ledger.history(*pair) for pair in pairs]
        again_at = min(history.failures[0].at + history.backoff for history in histories)
        ids = sorted({account for _, account in pairs} - {""})
        whose = f" for {name_accounts(ids)}" if ids else ""
        if again_at > now and cause is not Cause.TOKEN:
            cursor.plan_again_at = min(cursor.plan_again_at, again_at)
            yield f"{TITLES[cause]}{whose}. The next try is at {_time(again_at)}."
        else:
            yield f"Some days failed{whose}: {TITLES[cause]}."
    attempts = (tried for group in cursor.attempts.values() for tried in group.values())
    if times := [tried.again_at for tried in attempts if tried.again_at and tried.again_at > now]:
        cursor.plan_again_at = min(cursor.plan_again_at, *times)
        yield f"A run left its days unloaded. The next try is at {_time(min(times))}."


def _situation(syncer: Syncer, instance: dg.DagsterInstance, api: MetaAdsResource) -> str:
    """Changes when a run ends, when an account or a table is added, and with the token."""
    ours = dg.RunsFilter(job_name=syncer.job.name, statuses=FINISHED)
    # A backfill's runs belong to another job.
    failed = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE])
    run_ids = [
        record.dagster_run.run_id
        for runs in (ours, failed)
        for record in instance.get_run_records(runs, limit=1, order_by="update_timestamp")
    ]
    settings = syncer.project.settings
    return _digest([run_ids, settings.accounts, list(syncer.project.specs), api.token_digest()])


def _next_run(
    plan: list[PlannedRun], attempts: dict[str, _Attempts], now: datetime
) -> PlannedRun | None:
    """The most urgent run that is not waiting out a backoff. Brings `attempts` up to date."""
    runs = {_digest(sorted(run.due.items())): run for run in plan}
    for digest, tried in list(attempts.items()):
        if digest not in runs:
            del attempts[digest]
        elif tried.again_at is None:
            tried.again_at = now + backoff_after(tried.count)
    for digest, run in runs.items():
        tried = attempts.get(digest, _Attempts())
        if tried.again_at and tried.again_at <= now:
            attempts[digest] = _Attempts(count=tried.count + 1, again_at=None)
            return run
    return None


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
