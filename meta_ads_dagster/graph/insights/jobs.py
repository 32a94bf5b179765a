"""Runs one async Insights job to its end."""

import re

from meta_ads_dagster.graph.errors import AccessDenied, Interrupted, MetaError, Stalled
from meta_ads_dagster.graph.http.bodies import Malformed, Row, parse_object
from meta_ads_dagster.graph.http.channel import Channel
from meta_ads_dagster.graph.http.faults import NO_SUCH_OBJECT, PAUSES, Reaction, job_fault
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.http.transport import Params
from meta_ads_dagster.graph.http.usage import INSIGHTS

_USUAL_SECONDS = 2.0
_SHORTEST_PAUSE = 0.5
_LONGEST_PAUSE = 60.0
_SECONDS_WITHOUT_PROGRESS = 900.0
_LONGEST_JOB = 6 * 3600.0
_POLLS_BEFORE_A_JOB_EXISTS = 5
_WORTH_RESUBMITTING = (
    Reaction.RETRY,
    Reaction.RETRY_THEN_SHRINK,
    Reaction.AWAIT_RESULTS,
    Reaction.RESTART,
    # The next call shows whether the token is dead, and moves on to another.
    Reaction.REJECT_TOKEN,
)


async def run_job(channel: Channel, path: str, params: Params) -> str:
    """Submits a job, waits for it, and returns the path of its results.

    Raises:
        Interrupted: if the job failed or expired, and another might not.
        Stalled: if it stopped advancing. A slow job that advances gets six hours.
        TooMuchData: if Meta says that the report is too large.
    """
    clock = channel.clock
    while True:
        job_id = await channel.call(path, params, _parse_id, method="POST", can_shrink=True)
        subject = f"Job {job_id} for {path}"
        submitted_at = clock.now()
        job = await _poll(channel, job_id, subject)
        if job["async_status"] == "Job Completed":
            channel.memory.job_seconds = _duration(job, observed=clock.now() - submitted_at)
            return f"{job_id}/insights"
        fault = channel.redacted(job_fault(job))
        if fault.reaction in _WORTH_RESUBMITTING:
            raise Interrupted(fault.error(subject).problem)
        if fault.reaction not in PAUSES:
            raise channel.give_up(fault, subject)
        channel.throttle.block(INSIGHTS, fault, submitted_at)


def usual_job_seconds(memory: AccountMemory) -> float:
    """How long after it is submitted a job of this account is likely to be done."""
    usual = memory.job_seconds
    return _USUAL_SECONDS if usual is None else usual * 1.1 + _SHORTEST_PAUSE


async def _poll(channel: Channel, job_id: str, subject: str) -> Row:
    """Returns the job once it has ended, well or badly.

    The account's jobs share one estimate of how long a job takes. They are polled one at a time,
    so a poll that comes too early puts off the polls of the others.
    """
    clock, memory = channel.clock, channel.memory
    slept, polled_after, polls = 0.0, 0.0, 0
    progress, progress_at = 0.0, clock.now()

    def next_poll() -> float:
        return min(max(usual_job_seconds(memory), 2 * polled_after), polled_after + _LONGEST_PAUSE)

    while True:
        due = max(next_poll(), slept)
        await clock.sleep(due - slept)
        slept = due
        async with channel.polling:
            if slept < next_poll():
                continue
            polled_after, polls = slept, polls + 1
            try:
                job = await channel.call(job_id, {}, _parse_job, of_job=True)
            except AccessDenied as error:
                # Meta can take a moment to know of a job whose id it has just handed out.
                if error.subcode == NO_SUCH_OBJECT and polls < _POLLS_BEFORE_A_JOB_EXISTS:
                    continue
                raise lost_job(error) from None
        status, percent = job["async_status"], job["async_percent_completion"]
        # Neither the status nor the percentage alone means that the results are there.
        if status in ("Job Failed", "Job Skipped") or (status, percent) == ("Job Completed", 100):
            return job
        longer = min(2 * usual_job_seconds(memory), _LONGEST_PAUSE)
        memory.job_seconds = max(memory.job_seconds or 0, longer)
        if percent > progress and slept < _LONGEST_JOB:
            progress, progress_at = percent, clock.now()
        elif (idle := clock.now() - progress_at) > _SECONDS_WITHOUT_PROGRESS:
            raise Stalled(f"{subject} has been at {percent:.0f}% ({status}) for {idle:.0f} s")


def lost_job(error: AccessDenied) -> MetaError:
    """Meta words a job that has vanished like an object that we may not read."""
    return Interrupted(error.problem) if error.subcode == NO_SUCH_OBJECT else error


def _duration(job: Row, observed: float) -> float:
    """How long a job took. We saw it end only at a poll, so Meta's own times are better."""
    began, ended = job.get("time_ref"), job.get("time_completed")
    if isinstance(began, int) and isinstance(ended, int) and began <= ended:
        return min(ended - began, observed)
    return observed / 2


def _parse_id(body: bytes) -> str:
    job_id = str(parse_object(body).get("report_run_id") or "")
    if not re.fullmatch(r"\w+", job_id):
        raise Malformed
    return job_id


def _parse_job(body: bytes) -> Row:
    job = parse_object(body)
    percent = job.setdefault("async_percent_completion", 0)
    if not isinstance(job.get("async_status"), str) or not isinstance(percent, int | float):
        raise Malformed
    return job
