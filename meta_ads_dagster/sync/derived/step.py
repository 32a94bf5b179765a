"""The step that builds a table from what other tables hold."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog import REPORT_MONTH, DerivedTable
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.lake import ACCOUNT, ACCOUNT_AS_TEXT, NO_DAYS, Days, Scope, Slice
from meta_ads_dagster.ledger import Cause, Event, Notice, Read, Rebuild
from meta_ads_dagster.marts import RATES_TABLE
from meta_ads_dagster.planning import (
    Mode,
    followed_sources,
    known_accounts,
    needs_rebuild,
    unbuilt_days,
)
from meta_ads_dagster.sync.context import SyncContext
from meta_ads_dagster.sync.derived.rates import missing_rates, rate_inputs
from meta_ads_dagster.sync.derived.rows import derived_rows
from meta_ads_dagster.sync.derived.sources import (
    Stored,
    empty_column_warnings,
    outdated_days,
    source_rows,
)
from meta_ads_dagster.sync.publish import Load, Publish, StepResult, publish_loads
from meta_ads_dagster.sync.published_rates import RatesError
from meta_ads_dagster.sync.repair import read_every_column

_Config = TableConfig[DerivedTable]
_ROWS_PER_PASS = 1_000_000
_ROWS_BUILT_ONCE = 100_000
"""Up to this many stay in memory, so that comparing and writing them runs no join again."""


class _Work(NamedTuple):
    days: dict[str, Days]
    """By account, the days to build."""
    scope: Scope
    is_rebuild: bool
    unsynced: frozenset[str] = frozenset()
    """Further accounts, of which only the outdated days are built."""

    @property
    def accounts(self) -> list[str]:
        return sorted({*self.scope.slices, *self.unsynced})


def sync_derived(context: SyncContext, publish: Publish) -> StepResult:
    """Builds the days that a source has been read for since, or else the whole table."""
    configs = [config for config in context.settings.derived if config.path in context.paths]
    context, loads = context.read_stored(configs, _load)
    failures: list[Event] = []
    for config in configs:
        if error := _error(context, config):
            for account in context.accounts or context.ledger.accounts:
                days = unbuilt_days(context.ledger, config, account) or context.days
                failures += context.failure(config.path, account, days, error)
    return publish_loads(context, filter(None, loads.values()), failures, publish)


def _error(context: SyncContext, config: _Config) -> Exception | None:
    """Built without a source that exists but cannot be read, it would lose what it had from it."""
    unreadable = (context.state.errors.get(source) for source in config.sources)
    return context.error(config) or next(filter(None, unreadable), None)


def _load(context: SyncContext, config: _Config) -> Load | None:
    snapshots = context.state.snapshots
    if config.sources[0] not in snapshots or _error(context, config):
        return None
    work = _work(context, config)
    stored = source_rows(context.state, config, work.accounts)
    if config.table.keeps_rows:
        stored[config.path] = context.state.rows(config).filter(work.scope.contains())
    if config.table.supplied:
        return _load_rates(context, config, work, stored)
    return _build(context, config, work, stored)


def _load_rates(context: SyncContext, config: _Config, work: _Work, stored: Stored) -> Load:
    """A day without a rate is stored with a null, and stays failed until it has one."""
    settings, ledger, path = context.settings, context.ledger, config.path
    try:
        stored |= rate_inputs(settings, ledger, config, stored, work.accounts)
    except RatesError as error:
        failures = [e for a in work.days for e in context.failure(path, a, work.days[a], error)]
        return Load(config, config.table.schema.to_frame(eager=False), Scope({}), failures)

    missing = list(missing_rates(settings, config, stored, derived_rows(config, stored)))
    lacking = {account: days for account, days, _ in missing}
    # Every day is compared with a fresh build, so a day that failed and has a rate now is loaded.
    tried = {a: days | ledger.history(path, a).failed for a, days in work.days.items()}
    left = {account: days - lacking.get(account, Days()) for account, days in tried.items()}
    load = _build(context, config, work._replace(days={a: d for a, d in left.items() if d}), stored)
    events = list(load.events)
    for account, days, problem in missing:
        if account in work.days:
            events += context.failure(path, account, days, problem)
        else:
            # No read would ever end a failure of an account that is not synced.
            message = f"The lake also holds an account that is not synced. {problem}"
            events += _warn(context, config, work, Cause.RATES, message)
    return replace(load, events=events)


def _build(context: SyncContext, config: _Config, work: _Work, stored: Stored) -> Load:
    work = _with_outdated_days(context, config, work, stored)
    rows = derived_rows(config, stored).filter(work.scope.contains())
    month = pl.col(REPORT_MONTH) if config.table.is_partitioned else pl.lit("")
    counts = rows.group_by(ACCOUNT_AS_TEXT, month=month).len().collect(engine="streaming")
    if counts["len"].sum() <= _ROWS_BUILT_ONCE:
        rows = rows.collect(engine="streaming").lazy()
    by_account, by_month = (
        dict(counts.group_by(key).agg(pl.sum("len")).rows()) for key in (ACCOUNT, "month")
    )
    events = [*_events(context, config, work, by_account), *_notices(context, config, work, rows)]
    return Load(config, rows, work.scope, events, list(_pass_starts(by_month)))


def _pass_starts(rows_by_month: Mapping[str, int]) -> Iterator[str]:
    """A query with joins holds its rows in memory, so a long history is written in passes."""
    held = 0
    for month, count in sorted(rows_by_month.items()):
        if held and held + count > _ROWS_PER_PASS:
            yield month
            held = 0
        held += count


def _work(context: SyncContext, config: _Config) -> _Work:
    mode = context.request.mode
    if mode is Mode.FULL_REFRESH or needs_rebuild(context.ledger, config):
        return _rebuild(context, config)
    if mode is Mode.AUDIT:
        # This finds a damaged file among the months that no sync rewrites.
        accounts = list(context.accounts or context.ledger.accounts)
        read_every_column(context.state.rows(config).filter(ACCOUNT_AS_TEXT.is_in(accounts)))
    days, slices = {}, {}
    for account in context.ledger.accounts:
        if due := _due_days(context, config, account):
            days[account] = due
            slices[account] = Slice(context.read_at, due if config.table.is_partitioned else None)
    unsynced = set[str]()
    if days and (config.table.supplied or RATES_TABLE in config.table.needs):
        # A former or imported account has no run of its own, yet a new rate must reach its rows.
        unsynced = _held(context, config) - {*known_accounts(context.settings, context.ledger)}
    if not config.table.is_partitioned:
        slices |= dict.fromkeys(unsynced, Slice(context.read_at))
    return _Work(days, Scope(slices), is_rebuild=False, unsynced=frozenset(unsynced))


def _rebuild(context: SyncContext, config: _Config) -> _Work:
    loaded = {account: _loaded(context, config, account) for account in context.ledger.accounts}
    days = {account: some for account, some in loaded.items() if some}
    scope = Scope(dict.fromkeys({*_held(context, config), *days}, Slice(context.read_at)))
    return _Work(days, scope, is_rebuild=True)


def _held(context: SyncContext, config: _Config) -> set[str]:
    """The accounts that have rows, which the ledger may have forgotten or never known."""
    snapshots = context.state.snapshots
    # Imported days need rates too, and have no totals.
    sources = config.sources if config.table.supplied else followed_sources(config)
    stored = [context.state.rows(config), *(snapshots[p].scan() for p in sources if p in snapshots)]
    return set(pl.concat(r.select(ACCOUNT_AS_TEXT.unique()) for r in stored).collect()[ACCOUNT])


def _due_days(context: SyncContext, config: _Config, account: str) -> Days:
    if context.accounts is not None and account not in context.accounts:
        # No run is ever planned for a former account, so any run builds its days.
        is_former = account not in context.settings.accounts and not context.settings.all_accounts
        return unbuilt_days(context.ledger, config, account) if is_former else NO_DAYS
    unbuilt = unbuilt_days(context.ledger, config, account)
    if not context.request.mode.rereads:
        return unbuilt | context.due(account).resupplied(config)
    loaded = _loaded(context, config, account)
    return unbuilt | (loaded & context.days if config.table.has_days else loaded)


def _loaded(context: SyncContext, config: _Config, account: str) -> Days:
    sources = followed_sources(config)
    return Days.union(context.ledger.history(source, account).covered for source in sources)


def _with_outdated_days(
    context: SyncContext, config: _Config, work: _Work, stored: Stored
) -> _Work:
    """Adds the days whose rows a rename, or another change in what they look up, has outdated."""
    if work.is_rebuild or not work.scope or not config.table.has_lookups:
        return work
    slices = dict(work.scope.slices)
    built = context.state.rows(config).filter(pl.col(ACCOUNT).is_in(work.accounts))
    for account, outdated in outdated_days(config, built, stored).items():
        due = slices[account].days if account in slices else None
        slices[account] = Slice(context.read_at, (due or NO_DAYS) | outdated)
    return work._replace(scope=Scope(slices))


def _notices(
    context: SyncContext, config: _Config, work: _Work, rows: pl.LazyFrame
) -> Iterator[Event]:
    kept = [] if work.is_rebuild else [context.state.rows(config).filter(~work.scope.contains())]
    for column, message in empty_column_warnings(config.table, [rows, *kept]).items():
        yield from _warn(context, config, work, f"empty_{column}", message)


def _warn(
    context: SyncContext, config: _Config, work: _Work, cause: str, message: str
) -> Iterator[Event]:
    """A warning goes on each account's newest day, so that the next refresh renews or ends it."""
    for account, days in work.days.items():
        if days.last == context.ledger.history(config.sources[0], account).covered.last:
            newest = Days.of([days.last])
            yield context.event(Notice, config.path, account, newest, cause=cause, message=message)


def _events(
    context: SyncContext, config: _Config, work: _Work, counts: Mapping[str, int]
) -> Iterator[Event]:
    snapshots = context.state.snapshots
    versions = tuple(snapshots[p].version if p in snapshots else -1 for p in config.sources)
    for account, days in work.days.items():
        yield context.event(
            Read,
            config.path,
            account,
            days,
            today=context.due(account).today,
            rows=counts.get(account, 0),
            source_versions=versions,
        )
    if work.is_rebuild:
        yield context.event(Rebuild, config.path, "", Days(), options=config.table.options)
