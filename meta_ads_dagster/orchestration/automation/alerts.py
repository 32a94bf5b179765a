"""The sensor that tells people what is wrong, each cause once, and sends the heartbeat."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

import dagster as dg
from pydantic import BaseModel

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.variables import ACCESS_TOKEN, HEARTBEAT_URL, read_variable
from meta_ads_dagster.graph.errors import AccessDenied, MetaError, Refused, TokenRejected
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.ledger.events import NEVER, Cause
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster.orchestration.automation.channels import (
    NotDelivered,
    Send,
    channels,
    send_heartbeat,
)
from meta_ads_dagster.orchestration.automation.meta_calls import (
    TokenState,
    check_tokens,
    list_accounts,
)
from meta_ads_dagster.orchestration.automation.problems import (
    Problem,
    failure_problem,
    no_client_problems,
    open_findings,
    problem,
    problems_of,
    token_problem,
    tokens_of,
)
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.run_scope import (
    GROUP_TAG,
    MODE_TAG,
    PART_TAG,
    REFRESH_ASKED_AT_TAG,
)
from meta_ads_dagster.orchestration.runs import run_error
from meta_ads_dagster.planning.request import NO_ACCOUNTS, Mode

_DAY = timedelta(days=1)
_BETWEEN_LEDGER_READS = timedelta(minutes=30)
"""This holds while no run ends. A sync from the command line may write to the ledger unseen."""
_BETWEEN_TOKEN_RETRIES = timedelta(minutes=5)
_RUN_MEMORY = timedelta(days=8)
"""A failure is over once it has not come back for longer than the weekly schedules pause."""
_RUNS_PER_TICK = 100
_SETTINGS = "settings"
_NEVER_STARTED = (
    "The run never started. Either its worker was lost, or the code location could not be loaded, "
    "as after a mistake in meta_ads.yaml or .env. `meta-ads check` names any such mistake."
)


class _Sent(BaseModel):
    at: datetime
    subjects: list[str]


class _Token(BaseModel):
    digests: dict[str, str] = {}
    """By variable, as are the times and the causes of rejections."""
    checked_at: datetime = NEVER
    check_again_at: datetime = NEVER
    mended: dict[str, datetime] = {}
    """Rejections from before this are over, even if their days have not been read again."""
    problems: list[Problem] = []

    @property
    def rejected(self) -> set[str]:
        return {each.cause for each in self.problems if each.cause in self.digests}


class _Cursor(BaseModel):
    runs_seen_until: dict[str, float] = {}
    """By event type."""
    failed_runs: dict[str, tuple[datetime, Problem]] = {}
    """By the work that went wrong, so that only a success of the same work clears it."""
    ledger_read_at: datetime = NEVER
    in_ledger: list[Problem] = []
    tokens_failed_at: dict[str, datetime] = {}
    token: _Token = _Token()
    sent: dict[str, dict[str, _Sent]] = {}
    """By channel and cause."""
    is_heartbeat_due: bool = False

    def open_problems(self) -> dict[str, Problem]:
        """Those of the ledger and the token, by cause."""
        failed_at = self.tokens_failed_at.items()
        mended = {name for name, at in failed_at if at < self.token.mended.get(name, NEVER)}
        in_ledger = [each for each in self.in_ledger if each.cause not in mended]
        found: dict[str, Problem] = {}
        for each in (*in_ledger, *self.token.problems):
            found.setdefault(each.cause, each)
        return found


def alert_sensor(
    project: Project,
    job_names: Sequence[str],
    status: dg.DefaultSensorStatus,
    load_settings_again: Callable[[], object],
) -> dg.SensorDefinition:
    """Compares what is wrong now with what each channel has been sent."""

    @dg.sensor(
        name=project.name("alerts"),
        description="Sends an alert for each cause of trouble, and the heartbeat.",
        minimum_interval_seconds=60,
        default_status=status,
        required_resource_keys=project.resource_keys,
    )
    def send_alerts(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        senders = channels(project.settings.alerts)
        if not (senders or read_variable(HEARTBEAT_URL)):
            return dg.SkipReason("Neither e-mail, a webhook nor a heartbeat is set up.")
        now, cursor = datetime.now(UTC), _Cursor.model_validate_json(context.cursor or "{}")
        some_ended = _note_ended_runs(context.instance, job_names, cursor, now)
        if some_ended or now >= cursor.ledger_read_at + _BETWEEN_LEDGER_READS:
            _read_ledger(context, project, cursor, now)
        _check_token(context, project, cursor, now, some_ended)
        open_ = _open_problems(cursor, load_settings_again)

        # Raising would lose the cursor, and so repeat what another channel has sent.
        errors = list(_deliver(senders, "/".join(project.key_prefix), open_, cursor, now))
        for error in errors:
            context.log.error(error)
        context.update_cursor(cursor.model_dump_json())
        summary = "; ".join(each.title for each in open_.values()) or "Nothing is wrong"
        return dg.SkipReason(". ".join([summary, *errors]))

    return send_alerts


def _open_problems(
    cursor: _Cursor, load_settings_again: Callable[[], object]
) -> dict[str, Problem]:
    open_ = cursor.open_problems()
    try:
        load_settings_again()
    except SettingsError as error:
        # Each run loads the settings anew, and Dagster does not say that it failed at that.
        lines = [*str(error).splitlines(), "No run can start until this is corrected."]
        open_[_SETTINGS] = problem(_SETTINGS, "The settings have a mistake", lines)
    if open_.keys() & {_SETTINGS, Cause.LAKE} or open_.keys() >= cursor.token.digests.keys():
        # These stop whole runs, and so are why the runs failed.
        cursor.failed_runs = {}
    return open_ | {each.cause: each for _, each in cursor.failed_runs.values()}


def _deliver(
    senders: dict[str, Send], sender: str, open_: dict[str, Problem], cursor: _Cursor, now: datetime
) -> Iterator[str]:
    """Sends the alerts and the heartbeat that are due, and yields what could not be sent."""
    for name, send in senders.items():
        cursor.sent[name] = {c: sent for c, sent in cursor.sent.get(name, {}).items() if c in open_}
        try:
            _send_news(send, sender, open_, cursor.sent[name], now)
        except NotDelivered as error:
            yield f"The {name} alert will be tried again: {error}"
    try:
        if cursor.is_heartbeat_due:
            send_heartbeat()
        cursor.is_heartbeat_due = False
    except NotDelivered as error:
        yield f"The heartbeat will be tried again: {error}"


def _send_news(
    send: Send, sender: str, open_: dict[str, Problem], sent: dict[str, _Sent], now: datetime
) -> None:
    """A cause that spreads is sent again only after a day, since groups meet it one by one."""
    for cause, each in open_.items():
        if before := sent.get(cause):
            before.subjects = [subject for subject in before.subjects if subject in each.subjects]
            if len(before.subjects) == len(each.subjects) or now < before.at + _DAY:
                continue
        send(f"[{sender}] {each.title}", each.text)
        sent[cause] = _Sent(at=now, subjects=each.subjects)


def _note_ended_runs(
    instance: dg.DagsterInstance, job_names: Sequence[str], cursor: _Cursor, now: datetime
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
    ours = sorted((end for end in ends if end.job_name in job_names), key=lambda end: end.timestamp)

    cursor.failed_runs = {k: v for k, v in cursor.failed_runs.items() if now < v[0] + _RUN_MEMORY}
    for end in ours:
        if record := instance.get_run_record_by_id(end.run_id):
            _note_outcome(record, end.get_dagster_event(), cursor, now)
            cursor.is_heartbeat_due |= _completes_a_refresh(instance, record.dagster_run)
    # A backfill's runs belong to another job, and their failures are in the ledger.
    return bool(ours) or any(end.get_dagster_event().is_failure for end in ends)


def _note_outcome(
    record: dg.RunRecord, end: dg.DagsterEvent, cursor: _Cursor, now: datetime
) -> None:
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
    asked_at = run.tags.get(REFRESH_ASKED_AT_TAG)
    if not (run.is_success and asked_at and run.tags.get(MODE_TAG) == Mode.REFRESH.value):
        return False
    tags = {MODE_TAG: Mode.REFRESH.value, REFRESH_ASKED_AT_TAG: asked_at}
    records = instance.get_run_records(dg.RunsFilter(job_name=run.job_name, tags=tags))
    runs = [record.dagster_run for record in records]
    return {_work_of(each) for each in runs if each.is_success} == set(map(_work_of, runs))


def _work_of(run: dg.DagsterRun) -> str:
    """The same for a run, its retries, and the runs that take its place later."""
    return " ".join([run.job_name, *(run.tags.get(t, "") for t in (GROUP_TAG, MODE_TAG, PART_TAG))])


def _read_ledger(
    context: dg.SensorEvaluationContext, project: Project, cursor: _Cursor, now: datetime
) -> None:
    cursor.ledger_read_at = now
    try:
        ledger = load_ledger(project.lake(context.resources))
    except LakeError as error:
        others = [each for each in cursor.in_ledger if each.cause != Cause.LAKE]
        cursor.in_ledger = [failure_problem(Cause.LAKE, [str(error)]), *others]
        return
    failures, doubts = open_findings(project.settings, ledger, now)
    cursor.in_ledger = problems_of([*failures, *doubts])
    cursor.in_ledger += no_client_problems(project.settings, ledger)
    cursor.tokens_failed_at = {
        variable: failure.at
        for failure in sorted(failures, key=lambda failure: failure.at)
        if failure.cause is Cause.TOKEN
        for variable in tokens_of(failure)
    }


def _check_token(
    context: dg.SensorEvaluationContext,
    project: Project,
    cursor: _Cursor,
    now: datetime,
    some_ended: bool,
) -> None:
    """Asks Meta once a day, and at once if a token may have been rejected, mended or changed."""
    api, settings, token = project.api(context.resources), project.settings, cursor.token
    digests, failed_at = api.token_digests(), max(cursor.tokens_failed_at.values(), default=NEVER)
    is_due = now >= token.check_again_at or failed_at > token.checked_at
    if not (digests != token.digests or is_due or (some_ended and token.rejected)):
        return
    replaced = {name for name, digest in token.digests.items() if digests.get(name) != digest}
    maybe_mended = token.rejected | replaced
    for sent in cursor.sent.values():
        for variable in replaced:
            sent.pop(variable, None)
    token.digests, token.checked_at = digests, now
    token.check_again_at = now + _BETWEEN_TOKEN_RETRIES
    problems: list[Problem] = []
    try:
        problems += _token_problems(check_tokens(api, settings), now)
        all_work = not any(each.cause in digests for each in problems)
        if settings.all_accounts and all_work and not list_accounts(api):
            problems.append(failure_problem(Cause.ACCESS, [NO_ACCOUNTS]))
    except TokenRejected as error:
        problems += (
            token_problem(name, [str(error)]) for name in error.variables or [ACCESS_TOKEN]
        )
    except (AccessDenied, Refused) as error:
        problems.append(failure_problem(Cause.ACCESS, [str(error)]))
    except MetaError as error:
        context.log.warning("Could not ask Meta about the token. %s", error)
        return
    token.problems = problems
    token.mended |= dict.fromkeys(maybe_mended - token.rejected, now)
    if token.rejected != digests.keys():
        # While any token works, runs go on, and the end of each brings another look.
        token.check_again_at = now + _DAY


def _token_problems(states: dict[str, TokenState], now: datetime) -> Iterator[Problem]:
    for variable, state in states.items():
        if isinstance(state, TokenRejected):
            yield token_problem(variable, [str(state)])
        elif state and state.expires_at and state.expires_soon(now):
            which = "" if variable == ACCESS_TOKEN else f" in {variable}"
            text = (
                f"It expires on {state.expires_at:%Y-%m-%d at %H:%M} UTC. Put a new one in "
                f"{variable}. A system user's token need never expire."
            )
            yield problem(f"expiry/{variable}", f"The token{which} expires soon", [text])
