"""Merging the reads that planning can no longer tell apart.

Each daily refresh leaves one read in force for good: the last of the day that left the lookback.
Merged, the ledger keeps about ten reads for each table and account, however old the lake is.
The reads of a table with withheld days are not merged. Each audit reads those days again.
"""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta

from msgspec.structs import replace

from meta_ads_dagster.catalog import SETTLING_DAYS
from meta_ads_dagster.config import Settings
from meta_ads_dagster.lake import NO_DAYS, Days
from meta_ads_dagster.ledger import Audit, Event, History, Ledger, Read, Rebuild
from meta_ads_dagster.planning.derived import followed_sources, unbuilt_days
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.planning.request import Mode, SyncRequest


def with_merged_reads(settings: Settings, ledger: Ledger, until: datetime) -> Iterator[Event]:
    """The events in force up to this time, from which the same days follow as due."""
    merged: dict[tuple[str, str], Read] = {}
    request = SyncRequest(Mode.REFRESH, until)
    for account in ledger.accounts:
        due = Due(settings, ledger, request, account, until.date())
        merged |= {(read.table_path, account): read for read in _merged_reads(due)}
    yield from merged.values()

    enabled = {config.path for config in settings.derived}
    for event in ledger.in_force():
        if event.at > until:
            continue
        if isinstance(event, Read) and (read := merged.get((event.table_path, event.account_id))):
            if days := event.days - read.days:
                yield replace(event, days=days)
        # A table that is turned off has had no say in the merging, so it must be built anew.
        elif not isinstance(event, Rebuild) or event.table_path in enabled:
            yield event


def _merged_reads(due: Due) -> Iterator[Read]:
    """At most one for each table of the account."""
    settings, merged_days = due.settings, dict[str, Days]()
    for config in (settings.totals, *settings.reports, *settings.derived):
        history = due.history(config)
        reads = [read for read in history.reads[1:] if read.at <= due.request.started_at]
        if not (reads and config.table.has_days) or history.withheld:
            continue
        if config is settings.totals and not due.ledger.latest(Audit, account=due.account):
            continue  # The time of the oldest read says when the first audit is due.
        fields, sources = reads[0].fields, len(config.sources)
        reads = [r for r in reads if r.fields == fields and len(r.source_versions) == sources]
        if config.sources:
            # The merged build claims the oldest versions, which suffice only for these days.
            allowed = merged_days.get(config.sources[0], NO_DAYS)
            reads = [replace(read, days=read.days & allowed) for read in reads]
        else:
            reads = list(_at_rest(due, config.lookback_days, reads))
        dependents = (each for each in settings.derived if config.path in followed_sources(each))
        unbuilt = Days.union(unbuilt_days(due.ledger, each, due.account) for each in dependents)
        if read := _merge(reads, without=unbuilt | _days_with_problems(history)):
            merged_days[config.path] = read.days
            yield read


def _at_rest(due: Due, lookback_days: int, reads: Sequence[Read]) -> Iterator[Read]:
    """The reads, less the days that would no longer become due under a later read's date."""

    def first_unsettled(today: date) -> date:
        return today - timedelta(days=SETTLING_DAYS - 1)

    limit = first_unsettled(max((read.today for read in reads), default=due.today))
    for read in reads:
        lookback = read.days.since(read.today - timedelta(days=lookback_days))
        awaits_audit = read.days.since(first_unsettled(read.today)).until(limit - timedelta(days=1))
        days = read.days - lookback - awaits_audit - due.restated_since(read.at)
        yield replace(read, days=days)


def _days_with_problems(history: History) -> Days:
    """A later time on a read would make the problems of its days look solved."""
    problems = (*history.failures, *history.mismatches, *history.notices)
    return history.provisional | Days.union(problem.days for problem in problems)


def _merge(reads: Sequence[Read], without: Days) -> Read | None:
    """The oldest versions are kept, since a build must never pass for newer than it is."""
    if not (reads := [read for read in reads if read.days - without]):
        return None
    return replace(
        reads[0],
        run_id="",
        days=Days.union(read.days for read in reads) - without,
        today=max(read.today for read in reads),
        rows=max(read.rows for read in reads),
        version=min(read.version for read in reads),
        source_versions=tuple(map(min, zip(*(r.source_versions for r in reads), strict=True))),
    )
