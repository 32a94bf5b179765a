"""The sensor that tells people what is wrong, each cause once, and sends the heartbeat."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import dagster as dg
from pydantic import BaseModel

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.variables import ACCESS_TOKEN, HEARTBEAT_URL, read_variable
from meta_ads_dagster.graph.errors import AccessDenied, MetaError, Refused, TokenRejected
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.ledger.events import EVENTS_PER_COMMIT, NEVER, Cause
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster.operations.channels import (
    NotDelivered,
    channels,
    send_heartbeat,
)
from meta_ads_dagster.orchestration.automation.delivery import Channel, Sent, for_each_channel
from meta_ads_dagster.orchestration.automation.incidents import (
    INCIDENTS,
    Subscription,
    read_incidents,
    send_incidents,
)
from meta_ads_dagster.orchestration.automation.meta_calls import (
    check_tokens,
    list_accounts,
)
from meta_ads_dagster.orchestration.automation.problems import (
    Problem,
    expiry_problem,
    failure_problem,
    failure_problems,
    flaw_problems,
    no_client_problems,
    open_problems,
    problem,
    shortfall_problems,
    token_problem,
)
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.run_errors import run_error
from meta_ads_dagster.orchestration.run_scope import GROUP_TAG, MODE_TAG, PART_TAG, REFRESH_TAG
from meta_ads_dagster.planning.request import NO_ACCOUNTS, Mode
from meta_ads_dagster.tools.watch import OpenIncidents
from meta_ads_dagster.wording import count

_DAY = timedelta(days=1)
_BETWEEN_LEDGER_READS = timedelta(minutes=30)
"""The ledger is read after each run, and also this often, since a command may have written."""
_BETWEEN_TOKEN_RETRIES = timedelta(minutes=5)
_RUN_MEMORY = timedelta(days=8)
"""A failed run is forgotten after this long, by which time a weekly schedule has run again."""
_RUNS_PER_TICK = 100
_SETTINGS = "settings"
_NEVER_STARTED = (
    "The run never started. Either its worker was lost, or the code location could not be loaded, "
    "as after a mistake in meta_ads.yaml or .env. `meta-ads check` names any such mistake."
)


class _Token(BaseModel):
    digest: str
    problem: Problem | None = None
    """Its rejection or coming expiry, when Meta was last asked."""
    is_rejected: bool = False
    works_since: int = -1
    """The ledger's version when it was found to work again. Earlier failures are over."""


class _Cursor(BaseModel):
    runs_seen_until: dict[str, float] = {}
    """By event type."""
    failed_runs: dict[str, tuple[datetime, Problem]] = {}
    """By `_work_of` the run, so that only a success of the same work clears the failure."""
    look_again_at: datetime = NEVER
    ledger_version: int = -1
    in_ledger: list[Problem] = []
    tokens: dict[str, _Token] = {}
    """By variable."""
    ask_meta_at: datetime = NEVER
    no_accounts: Problem | None = None
    sent: dict[str, dict[str, Sent]] = {}
    """By channel and topic. A problem's topic is its cause."""
    open_incidents: int = 0
    unjudged: list[str] = []
    """The notes on what the rules could not judge."""
    subscriptions: dict[str, Subscription] = {}
    """By channel."""
    is_heartbeat_due: bool = False


def alert_sensor(
    project: Project,
    job_names: Sequence[str],
    status: dg.DefaultSensorStatus,
    load_settings_again: Callable[[], object],
) -> dg.SensorDefinition:
    """Compares what is wrong now with what each channel has been sent."""

    @dg.sensor(
        name=project.name("alerts"),
        description="Sends an alert for each problem and each incident, and the heartbeat.",
        minimum_interval_seconds=60,
        default_status=status,
        required_resource_keys=project.resource_keys,
    )
    def send_alerts(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        senders = channels(project.settings.alerts)
        if not (senders or read_variable(HEARTBEAT_URL)):
            return dg.SkipReason("Neither e-mail, a webhook nor a heartbeat is set up.")
        now, cursor = datetime.now(UTC), _Cursor.model_validate_json(context.cursor or "{}")
        some_ended = _note_ended_runs(context.instance, project, job_names, cursor, now)
        if _note_new_tokens(project.api(context.resources).token_digests(), cursor) or (
            some_ended and any(token.is_rejected for token in cursor.tokens.values())
        ):
            cursor.ask_meta_at = now
        cursor.subscriptions = {
            name: cursor.subscriptions.get(name) or Subscription(since=(now - _DAY).date())
            for name in senders
        }
        incidents = None
        if some_ended or now >= min(cursor.look_again_at, cursor.ask_meta_at):
            incidents = _read_lake(context, project, cursor, now)
        problems = _open_problems(cursor, load_settings_again)

        errors = _deliver(project, problems, incidents, cursor, now)
        for error in errors:
            context.log.error(error)
        context.update_cursor(cursor.model_dump_json())
        titles = [each.title for each in problems.values()]
        if cursor.open_incidents:
            titles.append(f"`meta-ads watch` lists {count(cursor.open_incidents, 'open incident')}")
        titles += (note.removesuffix(".") for note in cursor.unjudged)
        summary = "; ".join(titles) or "Nothing is wrong"
        return dg.SkipReason(". ".join([summary, *errors]))

    return send_alerts


def _open_problems(
    cursor: _Cursor, load_settings_again: Callable[[], object]
) -> dict[str, Problem]:
    """One problem for each cause. For a token, the ledger's wins, since it names the accounts."""
    open_: dict[str, Problem] = {}
    of_tokens = (token.problem for token in cursor.tokens.values())
    for each in filter(None, (*cursor.in_ledger, *of_tokens, cursor.no_accounts)):
        open_.setdefault(each.cause, each)
    try:
        load_settings_again()
    except SettingsError as error:
        # Each run loads the settings anew. If it cannot, Dagster's own error does not say why.
        lines = [*str(error).splitlines(), "No run can start until this is corrected."]
        open_[_SETTINGS] = problem(_SETTINGS, "The settings have a mistake", lines)
    if open_.keys() & {_SETTINGS, Cause.LAKE} or open_.keys() >= cursor.tokens.keys():
        # Bad settings, a lake that is down or the loss of every token explain the failed runs.
        cursor.failed_runs = {}
    return open_ | {each.cause: each for _, each in cursor.failed_runs.values()}


def _deliver(
    project: Project,
    problems: dict[str, Problem],
    incidents: OpenIncidents | None,
    cursor: _Cursor,
    now: datetime,
) -> list[str]:
    """Sends the alerts and the heartbeat that are due, and returns what could not be sent.

    Args:
        incidents: None unless this tick has read them.
    """

    def send_news(channel: Channel) -> None:
        _send_problems(channel, problems, now)
        if incidents:
            subscription = cursor.subscriptions[channel.name]
            send_incidents(channel, subscription, project.settings, incidents, now)

    if (errors := for_each_channel(project, cursor.sent, send_news)) and incidents:
        cursor.look_again_at = now
    try:
        if cursor.is_heartbeat_due:
            send_heartbeat()
        cursor.is_heartbeat_due = False
    except NotDelivered as error:
        errors.append(f"The heartbeat will be tried again: {error}")
    return errors


def _send_problems(channel: Channel, problems: dict[str, Problem], now: datetime) -> None:
    """Sends each new problem. One that reaches more accounts is sent again at most once a day."""
    for cause in channel.sent.keys() - {*problems, INCIDENTS}:
        del channel.sent[cause]
    for cause, each in problems.items():
        last = channel.sent.get(cause)
        if not last or (channel.unsent(cause, each.subjects) and now >= last.at + _DAY):
            channel.send(cause, each.subjects, each.title, each.text)


def _note_ended_runs(
    instance: dg.DagsterInstance,
    project: Project,
    job_names: Sequence[str],
    cursor: _Cursor,
    now: datetime,
) -> bool:
    """Notes the runs that have ended since the last tick, and returns whether any has."""
    ends = []
    for kind in (dg.DagsterEventType.RUN_SUCCESS, dg.DagsterEventType.RUN_FAILURE):
        since = cursor.runs_seen_until.setdefault(kind.value, (now - _DAY).timestamp())
        wanted = dg.RunStatusChangeRecordsFilter(kind, after_timestamp=since)
        changes = instance.fetch_run_status_changes(wanted, _RUNS_PER_TICK, ascending=True)
        for change in changes.records:
            ends.append(change.event_log_entry)
            cursor.runs_seen_until[kind.value] = change.event_log_entry.timestamp

    cursor.failed_runs = {k: v for k, v in cursor.failed_runs.items() if now < v[0] + _RUN_MEMORY}
    for end in sorted(ends, key=lambda end: end.timestamp):
        record, event = instance.get_run_record_by_id(end.run_id), end.get_dagster_event()
        if record and (end.job_name in job_names or _concerns(project, record.dagster_run, event)):
            _note_end(record, event, cursor, now)
            cursor.is_heartbeat_due |= _completes_a_refresh(instance, record.dagster_run)
    return any(end.job_name in job_names or end.get_dagster_event().is_failure for end in ends)


def _concerns(project: Project, run: dg.DagsterRun, end: dg.DagsterEvent) -> bool:
    """Whether a run of another job, such as a backfill's, has loaded these tables or failed to."""
    data: Any = end.event_specific_data
    if run.is_failure and data and data.first_step_failure_event:
        return bool(data.first_step_failure_event.step_key == project.op_name)
    if not run.asset_selection:
        return run.is_success
    return any(spec.key in run.asset_selection for spec in project.specs.values())


def _note_end(record: dg.RunRecord, end: dg.DagsterEvent, cursor: _Cursor, now: datetime) -> None:
    run = record.dagster_run
    work = _work_of(run)
    cursor.failed_runs.pop(work, None)
    if run.is_failure and (reasons := run_error(end).problems):
        if not record.start_time:
            reasons = [_NEVER_STARTED, *reasons]
        lines = [*reasons, f"The log is in Dagster, under run {run.run_id}."]
        title = f"A run of {run.job_name} failed"
        cursor.failed_runs[work] = (now, problem(f"run/{run.job_name}", title, lines))


def _completes_a_refresh(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Whether this run and all that the schedule requested with it have succeeded."""
    began = run.tags.get(REFRESH_TAG)
    if not (run.is_success and began and run.tags.get(MODE_TAG) == Mode.REFRESH.value):
        return False
    tags = {MODE_TAG: Mode.REFRESH.value, REFRESH_TAG: began}
    records = instance.get_run_records(dg.RunsFilter(job_name=run.job_name, tags=tags))
    runs = [record.dagster_run for record in records]
    return {_work_of(each) for each in runs if each.is_success} == set(map(_work_of, runs))


def _work_of(run: dg.DagsterRun) -> str:
    """A name that is the same for a run, its retries, and those that take its place later."""
    return " ".join([run.job_name, *(run.tags.get(t, "") for t in (GROUP_TAG, MODE_TAG, PART_TAG))])


def _note_new_tokens(digests: dict[str, str], cursor: _Cursor) -> bool:
    """Returns whether a token was added, replaced or removed. A new one gets alerts of its own."""
    before, cursor.tokens = cursor.tokens, {}
    for name, digest in digests.items():
        cursor.tokens[name] = token = before.get(name) or _Token(digest=digest)
        if token.digest != digest:
            # It counts as rejected until Meta has been asked.
            cursor.tokens[name] = _Token(digest=digest, is_rejected=True)
            for sent in cursor.sent.values():
                sent.pop(name, None)
    return cursor.tokens != before


def _read_lake(
    context: dg.SensorEvaluationContext, project: Project, cursor: _Cursor, now: datetime
) -> OpenIncidents | None:
    """Reads the ledger and the incidents, and asks Meta about the tokens if that is due."""
    cursor.look_again_at, settings = now + _BETWEEN_LEDGER_READS, project.settings
    try:
        ledger = load_ledger(project.lake(context.resources))
    except LakeError as error:
        others = [each for each in cursor.in_ledger if each.cause != Cause.LAKE]
        cursor.in_ledger = [failure_problem(Cause.LAKE, [str(error)]), *others]
        _ask_meta(context, project, cursor, now)
        return None
    failures, flawed = open_problems(settings, ledger, now)
    unseen = (cursor.ledger_version + 1) * EVENTS_PER_COMMIT
    if any(each.cause is Cause.TOKEN and each.sequence >= unseen for each in failures):
        cursor.ask_meta_at = now
    if ledger.version < cursor.ledger_version:
        # The ledger was replaced, and counts its versions from the start.
        for token in cursor.tokens.values():
            token.works_since = -1
    cursor.ledger_version = ledger.version
    _ask_meta(context, project, cursor, now)
    works_since = {name: token.works_since for name, token in cursor.tokens.items()}
    cursor.in_ledger = [
        *failure_problems(failures, works_since),
        *flaw_problems(flawed),
        *shortfall_problems(settings, ledger),
        *no_client_problems(settings, ledger),
    ]
    try:
        found = read_incidents(settings, project.lake(context.resources), ledger, now)
    except LakeError as error:
        context.log.warning("Could not read the incidents. %s", error)
        return None
    cursor.open_incidents = sum(not each.closed_on for each in found.incidents)
    cursor.unjudged = list(found.notes)
    return found


def _ask_meta(
    context: dg.SensorEvaluationContext, project: Project, cursor: _Cursor, now: datetime
) -> None:
    """Asks Meta about the tokens, if that is due: daily, or every few minutes while none works."""
    if now < cursor.ask_meta_at:
        return
    api, settings = project.api(context.resources), project.settings
    cursor.ask_meta_at, states, denial = now + _BETWEEN_TOKEN_RETRIES, {}, None
    try:
        states = check_tokens(api, settings)
        all_work = not any(isinstance(state, TokenRejected) for state in states.values())
        if settings.all_accounts and all_work and not list_accounts(api):
            denial = NO_ACCOUNTS
    except TokenRejected as error:
        states |= dict.fromkeys(error.variables or [ACCESS_TOKEN], error)
    except (AccessDenied, Refused) as error:
        denial = str(error)
    except MetaError as error:
        context.log.warning("Could not ask Meta about the token. %s", error)
        return
    cursor.no_accounts = failure_problem(Cause.ACCESS, [denial]) if denial else None
    for name, token in cursor.tokens.items():
        state = states.get(name)
        # A token that Meta calls valid can still fail in a run, as with a wrong app secret.
        # So its failures are over only if it was rejected or replaced before.
        if token.is_rejected and not isinstance(state, TokenRejected):
            token.works_since = cursor.ledger_version
        token.is_rejected = isinstance(state, TokenRejected)
        if isinstance(state, TokenRejected):
            token.problem = token_problem(name, [str(state)])
        else:
            token.problem = expiry_problem(name, state, now) if state else None
    if not all(token.is_rejected for token in cursor.tokens.values()):
        # While any token works, runs go on, and a rejection shows in the ledger when one ends.
        cursor.ask_meta_at = now + _DAY
