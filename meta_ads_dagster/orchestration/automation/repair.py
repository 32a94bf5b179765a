"""The sensor that loads whatever is due and the schedules leave."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import dagster as dg
from pydantic import BaseModel

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.graph.errors import ReadFailed, TokenRejected
from meta_ads_dagster.ledger.events import NEVER, Cause, Failure, HeldBack, Mismatch, Refresh
from meta_ads_dagster.ledger.history import Ledger, backoff_after
from meta_ads_dagster.ledger.messages import name_time
from meta_ads_dagster.operations.notes import account_notes, not_refreshed_notes
from meta_ads_dagster.orchestration.automation.meta_calls import check_tokens, list_accounts
from meta_ads_dagster.orchestration.automation.problems import open_problems
from meta_ads_dagster.orchestration.project import Job, Project
from meta_ads_dagster.orchestration.resource import MetaAdsResource
from meta_ads_dagster.orchestration.run_scope import GROUP_TAG, MODE_TAG, REFRESH_TAG
from meta_ads_dagster.orchestration.runs import (
    FINISHED,
    groups_of,
    pending_runs,
    queue_tags,
    run_request,
    unrecorded_refreshes_of,
)
from meta_ads_dagster.planning.planner import PlannedRun, Planner
from meta_ads_dagster.planning.request import NO_ACCOUNTS, Mode, SyncRequest, known_accounts
from meta_ads_dagster.sync.lake_state import open_lake
from meta_ads_dagster.wording import name_accounts, short_digest

_BETWEEN_PLANS = timedelta(minutes=10)
_BETWEEN_LISTINGS = timedelta(hours=1)
_AFTER_AN_ERROR = timedelta(minutes=2)
_FAILED_RUNS_SEEN = 100

_Candidate = tuple[PlannedRun, SyncRequest]


class _Attempts(BaseModel):
    """How often one planned run was requested. A crash leaves the ledger nothing to back off by."""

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


def repair_sensor(
    project: Project, job: Job, status: dg.DefaultSensorStatus
) -> dg.SensorDefinition:
    """Requests one run at a time for each group, so that a refresh waits for one run at most."""

    @dg.sensor(
        name=project.name("repair"),
        description="Loads new accounts and tables, older days, restated days and failed days.",
        job=job,
        default_status=status,
        required_resource_keys=project.resource_keys,
    )
    def request_due(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        now, requests = datetime.now(UTC), list[dg.RunRequest]()
        cursor = _Cursor.model_validate_json(context.cursor or "{}")
        situation = _situation(context, project, job.name)
        # Most ticks skip this, and so touch neither the lake nor Meta.
        if situation != cursor.planned_for or now >= cursor.plan_again_at:
            cursor.plan_again_at, cursor.planned_for = now + _BETWEEN_PLANS, situation
            try:
                requests, lines = _plan(context, project, job.name, cursor, now)
            except TokenRejected as error:
                # The token was why the runs failed, so they need not wait once it works.
                cursor.attempts, cursor.plan_again_at = {}, now + _AFTER_AN_ERROR
                lines = [f"No run is requested until a token works. {error}"]
            cursor.status = " ".join(
                [*lines, f"The next look is at {name_time(cursor.plan_again_at)}."]
            )
        idle = None if requests else " ".join([cursor.status, *project.settings.notices])
        return dg.SensorResult(requests, skip_reason=idle, cursor=cursor.model_dump_json())

    return request_due


def _plan(
    context: dg.SensorEvaluationContext, project: Project, job: str, cursor: _Cursor, now: datetime
) -> tuple[list[dg.RunRequest], list[str]]:
    """The runs to request, and the state of things in words. Raises `TokenRejected`."""
    settings, api = project.settings, project.api(context.resources)
    lake, errors = project.lake(context.resources), list[str]()
    if settings.all_accounts:
        errors += _list_accounts(api, cursor, now)

    # The runs are listed first. Otherwise one that ends in between would be requested again.
    pending = pending_runs(context.instance, project, job)
    busy = {run.tags.get(GROUP_TAG) for run in pending}
    ledger = open_lake(lake, settings).ledger
    unrecorded = _refreshes_of_dead_runs(context.instance, project, job, ledger)
    ledger = ledger.after(unrecorded)
    failures, flawed = open_problems(settings, ledger, now)
    waiting = _waiting_for_a_token(api, settings, ledger, failures, errors)
    if waiting:
        cursor.plan_again_at = now + _AFTER_AN_ERROR

    accounts = known_accounts(settings, ledger, cursor.listed)
    requests, groups = list[dg.RunRequest](), groups_of(project, accounts)
    cursor.attempts = {group: cursor.attempts.get(group, {}) for group in groups}
    planner = Planner(settings, ledger, SyncRequest.at(Mode.REPAIR, now, ledger))
    for group, members in groups.items():
        # A run without a group was launched by hand, and may be reading any account.
        if group in busy or None in busy:
            continue
        ready = [account for account in members if account not in waiting]
        # A run builds a derived table for every account, so no two groups need one each for that.
        left = {config.path for config in settings.derived} if pending or requests else ()
        candidates = _candidates(planner, ready, failures)
        if chosen := _next_run(candidates, cursor.attempts[group], now, left):
            tags = queue_tags(group, Mode.REPAIR)
            if began := [each.began for each in unrecorded if each.account_id in members]:
                tags[REFRESH_TAG] = str(max(began))
            requests.append(run_request(project, *chosen, tags))

    lines = [*errors, *_waits(ledger, failures, cursor, now)]
    lines += _still_open(len(pending) + len(requests), flawed)
    lines = lines or ["Everything is loaded." if groups else NO_ACCOUNTS]
    notes = [*account_notes(settings, accounts), *not_refreshed_notes(settings, lake, ledger)]
    return requests, [*lines, *notes]


def _candidates(
    repair: Planner, accounts: Sequence[str], failures: Sequence[Failure]
) -> Iterator[_Candidate]:
    """A group's due runs, beginning with those of an audit that did not finish."""
    # An audit ignores backoffs, so the accounts that are backing off are left out here.
    backing_off = {each.account_id for each in failures if each.cause is not Cause.TOKEN}
    unaudited = [id_ for id_ in accounts if repair.due(id_).audit_is_unfinished]
    audit = replace(repair, request=replace(repair.request, mode=Mode.AUDIT))
    runs = audit.runs([id_ for id_ in unaudited if id_ not in backing_off])
    yield from ((run, audit.request) for run in runs if not run.reads_objects)
    yield from ((run, repair.request) for run in repair.runs(accounts))


def _refreshes_of_dead_runs(
    instance: dg.DagsterInstance, project: Project, job: str, ledger: Ledger
) -> list[Refresh]:
    """The `Refresh` events of the scheduled runs that died before they could store them."""
    wanted = dg.RunsFilter(
        job_name=job,
        statuses=[dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED],
        tags={MODE_TAG: [Mode.REFRESH.value, Mode.AUDIT.value]},
    )
    runs = (each.dagster_run for each in instance.get_run_records(wanted, limit=_FAILED_RUNS_SEEN))
    return [event for run in runs for event in unrecorded_refreshes_of(project, run, ledger)]


def _waiting_for_a_token(
    api: MetaAdsResource,
    settings: Settings,
    ledger: Ledger,
    failures: Sequence[Failure],
    errors: list[str],
) -> set[str]:
    """The accounts whose token is still rejected. Raises `TokenRejected` if every token is."""
    accounts = {failure.account_id for failure in failures if failure.cause is Cause.TOKEN}
    try:
        states = check_tokens(api, settings) if accounts else {}
    except ReadFailed as error:
        errors.append(f"Could not ask Meta about the token. {error}")
        return set()
    dead = {name: state for name, state in states.items() if isinstance(state, TokenRejected)}
    if dead and len(dead) == len(states):
        raise next(iter(dead.values()))
    last_tokens = {account: ledger.account_state(account).memory.token for account in accounts}
    return {account for account, token in last_tokens.items() if dead and token in (None, *dead)}


def _list_accounts(api: MetaAdsResource, cursor: _Cursor, now: datetime) -> list[str]:
    """Brings the cursor's listing up to date, and returns the error if Meta gave none."""
    if now < cursor.listed_at + _BETWEEN_LISTINGS and cursor.listed_with == api.token_digest():
        return []
    try:
        cursor.listed = list_accounts(api)
    except ReadFailed as error:
        cursor.plan_again_at = now + _AFTER_AN_ERROR
        return [f"Could not look for new ad accounts. {error}"]
    if cursor.listed:
        cursor.listed_at, cursor.listed_with = now, api.token_digest()
    return []


def _waits(
    ledger: Ledger, failures: Sequence[Failure], cursor: _Cursor, now: datetime
) -> Iterator[str]:
    """Says what is backing off and until when, and moves the next plan up to that time."""
    for cause in dict.fromkeys(failure.cause for failure in failures):
        pairs = {(each.table_path, each.account_id) for each in failures if each.cause is cause}
        histories = [ledger.history(*pair) for pair in pairs]
        again_at = min(history.failures[0].at + history.backoff for history in histories)
        ids = sorted({account for _, account in pairs} - {""})
        whose = f" for {name_accounts(ids)}" if ids else ""
        if again_at > now and cause is not Cause.TOKEN:
            cursor.plan_again_at = min(cursor.plan_again_at, again_at)
            yield f"{cause.headline}{whose}. The next try is at {name_time(again_at)}."
        else:
            yield f"Some days failed{whose}: {cause.headline}."
    attempts = (tried for group in cursor.attempts.values() for tried in group.values())
    if times := [tried.again_at for tried in attempts if tried.again_at and tried.again_at > now]:
        cursor.plan_again_at = min(cursor.plan_again_at, *times)
        yield f"A run left its days unloaded. The next try is at {name_time(min(times))}."


def _still_open(runs: int, flawed: Sequence[HeldBack | Mismatch]) -> Iterator[str]:
    if runs:
        yield "A run is under way." if runs == 1 else f"{runs} runs are under way."
    if flawed:
        accounts = name_accounts(sorted({each.account_id for each in flawed}))
        yield f"Some days of {accounts} are held back or do not reconcile. Refreshes retry them."


def _situation(context: dg.SensorEvaluationContext, project: Project, job: str) -> str:
    """A digest that changes when a run ends, or with the accounts, tables or tokens."""
    ours = dg.RunsFilter(job_name=job, statuses=FINISHED)
    # A backfill's runs belong to another job.
    failed = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE])
    run_ids = [
        record.dagster_run.run_id
        for runs in (ours, failed)
        for record in context.instance.get_run_records(runs, limit=1, order_by="update_timestamp")
    ]
    tokens = project.api(context.resources).token_digest()
    return short_digest(repr([run_ids, project.settings.accounts, list(project.specs), tokens]))


def _next_run(
    candidates: Iterator[_Candidate],
    attempts: dict[str, _Attempts],
    now: datetime,
    left_to_others: Collection[str],
) -> _Candidate | None:
    """The most urgent run that is not waiting out a backoff. Brings `attempts` up to date.

    Args:
        left_to_others: The tables that are no reason for a run while another is under way.
    """
    runs = {
        short_digest(repr([request.mode, *sorted(run.due.items())])): (run, request)
        for run, request in candidates
    }
    for digest, tried in list(attempts.items()):
        if digest not in runs:
            del attempts[digest]
        elif tried.again_at is None:
            tried.again_at = now + backoff_after(tried.count)
    for digest, run in runs.items():
        tried = attempts.get(digest, _Attempts())
        is_needed = any(path not in left_to_others for path, _ in run[0].due)
        if is_needed and tried.again_at and tried.again_at <= now:
            attempts[digest] = _Attempts(count=tried.count + 1, again_at=None)
            return run
    return None
