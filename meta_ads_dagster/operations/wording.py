"""Numbers, times and runs as words, for messages."""

from datetime import timedelta

from meta_ads_dagster.planning.planner import PlannedRun


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else str(timedelta(seconds=round(seconds)))


def duration_with_wait(seconds: float, throttled: float) -> str:
    wait = f", of which {duration(throttled)} waiting for Meta's quota" if throttled else ""
    return duration(seconds) + wait


def describe_run(run: PlannedRun) -> str:
    """For example: objects (9 tables, 2 accounts)."""
    size = f"{count(len(run.paths), 'table')}, {count(len(run.accounts), 'account')}"
    return f"{'objects' if run.reads_objects else run.days} ({size})"
