"""Dropping and merging the ledger's events that no longer change any answer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from meta_ads_dagster.config.table_config import TOTALS_TABLE
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.ledger.events import (
    AccountState,
    Audit,
    Build,
    Change,
    Cursor,
    Event,
    Failure,
    Mismatch,
    Purge,
    ReadAgain,
    Refresh,
    Start,
    Write,
    as_figures,
)
from meta_ads_dagster.ledger.history import (
    BACKOFF_STEPS,
    LOOKS_END_AFTER,
    ORDER,
    Ledger,
    days_of_all,
    latest_per_day,
)


def compacted(
    ledger: Ledger, lookbacks: Mapping[str, int], merge_before: datetime
) -> Iterator[Event]:
    """The fewest events from which the same states and the same due days follow.

    Args:
        lookbacks: By table, the days that a refresh reads again.
        merge_before: Newer reads stay apart, since a sync under way still asks which are its.
    """
    for (path, account), events in ledger.grouped.items():
        if path and account:
            yield from _of_account(ledger, path, account, lookbacks.get(path), merge_before)
            build = ledger.latest(Build, path)
            marks = ledger.events(Build, path, account)
            yield from (mark for mark in marks if build and ORDER(mark) > ORDER(build))
            continue
        yield from (event for event in events if isinstance(event, Start | Purge))
        yield from _last_refreshes(ledger.events(Refresh, path, account))
        if path:
            history = ledger.history(path, "")
            yield from (*history.notices, *_dated(history.failures))
            yield from latest_per_day(ledger.invalidations(path))
            yield from ledger.damaged_files(path)
        for newest in (AccountState, Audit, Write, Build):
            yield from ledger.events(newest, path, account)[:1]


def _of_account(
    ledger: Ledger, path: str, account: str, lookback: int | None, merge_before: datetime
) -> Iterator[Event]:
    history = ledger.history(path, account)
    yield from (*history.held, *history.notices, *history.missing_reads)
    yield from ledger.events(Cursor, path, account)[:1]
    yield from (loss for loss in history.missing_causes if loss.account_id)
    yield from (each for each in history.second_looks if not _has_ended(each))
    yield from _merged_mismatches(history.mismatches)
    yield from _dated(history.failures)
    yield from _changes_awaited(ledger, path, account, merge_before)

    # A merged read takes its newest part's place, and would clear the problems that came between.
    # So days with open problems are left out.
    others = (*history.held, *history.mismatches, *history.second_looks, *history.notices)
    apart = days_of_all((*others, *history.failures))
    totals, alike = ledger.history(TOTALS_TABLE, account), defaultdict(list)
    for read in history.reads:
        days = NO_DAYS
        if lookback is not None and read.at < merge_before and not history.withheld:
            days = read.days.until(read.today - timedelta(lookback + 1)) - apart
            days -= history.changed_after(read.revision)
            if path != TOTALS_TABLE:
                days -= totals.changed_after(read.totals_revision)
        if days:
            key = (read.fields, read.is_unconfirmed, read.is_imported)
            alike[key].append(replace(read, days=days))
        if rest := read.days - days:
            yield replace(read, days=rest)
    for reads in alike.values():
        yield replace(
            reads[0],
            days=days_of_all(reads),
            began=min(read.began for read in reads),
            today=max(read.today for read in reads),
            rows=max(read.rows for read in reads),
            totals_revision=max(read.totals_revision for read in reads),
            unsettled=Days.union(read.unsettled & read.days for read in reads),
        )


def _changes_awaited(ledger: Ledger, path: str, account: str, before: datetime) -> Iterator[Change]:
    """The changes to keep: some answer predates them, or one of a running sync might."""
    changes = latest_per_day(ledger.history(path, account).changes)
    marks = [(a.days, a.revision) for a in ledger.history(path, account).answers]
    if changes and path == TOTALS_TABLE:
        answers = (a for p in ledger.paths - {path} for a in ledger.history(p, account).answers)
        marks += ((a.days, a.totals_revision) for a in answers if a.totals_revision >= 0)
    for change in changes:
        older = Days.union(days for days, revision in marks if revision < change.revision)
        if days := change.days if change.at >= before else change.days & older:
            yield replace(change, days=days)


def _last_refreshes(newest_first: Sequence[Refresh]) -> Iterator[Refresh]:
    """The refreshes that no other covers."""
    kept: list[Refresh] = []
    for each in sorted(newest_first, key=lambda each: -each.began):
        if not any(other.covers(each) for other in kept):
            kept.append(each)
            yield each


def _dated(failures: Sequence[Failure]) -> Iterator[Failure]:
    """The failures to keep: the first, which dates a denial, and those that set the backoff."""
    times = sorted({failure.at for failure in failures})
    kept = {*times[:1], *times[-BACKOFF_STEPS:]}
    yield from (each for each in failures if each.at in kept)
    yield from (each for each in latest_per_day(failures) if each.at not in kept)


def _has_ended(event: ReadAgain) -> bool:
    return event.at - event.since >= LOOKS_END_AFTER


def _merged_mismatches(mismatches: Sequence[Mismatch]) -> Iterator[Mismatch]:
    """Merges old, settled mismatches, of which a short breakdown would have one a day."""
    alike = defaultdict(list)
    for each in mismatches:
        if _has_ended(each) and not each.needs_attention:
            alike[each.cause].append(each)
        else:
            yield each
    for group in alike.values():
        yield replace(
            group[0],
            days=days_of_all(group),
            share=max(each.share for each in group),
            figures=as_figures({day: sums for each in group for day, sums in each.by_day.items()}),
        )
