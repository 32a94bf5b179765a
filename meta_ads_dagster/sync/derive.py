"""Building the derived tables, with no call to Meta. Each follows its sources' commits."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import polars as pl
from polars.exceptions import PolarsError

from meta_ads_dagster.catalog import (
    END_AT,
    IMPORTED_FROM,
    IS_HELD_BACK,
    MEASURES,
    WINDOWS_READ,
    DerivedTable,
    Report,
)
from meta_ads_dagster.config import INPUT_TABLES, TableConfig
from meta_ads_dagster.lake import (
    ACCOUNT,
    ACCOUNT_AS_TEXT,
    DAY,
    EVERY_DAY,
    NO_SCOPE,
    Days,
    Scope,
    read_every_column,
    rows_before_and_after,
    stored_rows,
)
from meta_ads_dagster.ledger import (
    Backlog,
    Build,
    Event,
    LakeState,
    Ledger,
    Notice,
    build_options,
    days_of_all,
    fields_read,
)
from meta_ads_dagster.planning import Mode
from meta_ads_dagster.sync.step import Load, Run, Step, failure, open_step

_Config = TableConfig[DerivedTable]
Inputs = dict[str, pl.LazyFrame]

_ATTEMPTS = 8
_SOURCE_ROWS_PER_PASS = 250_000
_SOURCE_ROWS_BUILT_ONCE = 50_000
"""Up to this many, the built rows stay in memory, so that no join runs twice."""


def sync_derived(run: Run, configs: Iterable[_Config]) -> None:
    """Builds what is stale, for any account, and writes the days that differ."""
    for wave in _waves(configs):
        for _ in range(_ATTEMPTS):
            with open_step(run, wave) as step:
                # A build costs no call, so one that another commit has come between is done again.
                if not (wave := [config for config in wave if not _build(step, config)]):
                    break


def _waves(configs: Iterable[_Config]) -> Iterator[list[_Config]]:
    """The tables that can be built together, each after its sources."""
    left = list(configs)
    while left:
        waiting = {config.path for config in left}
        wave = [config for config in left if waiting.isdisjoint(config.sources)]
        left = [config for config in left if not waiting.isdisjoint(config.sources)]
        yield wave


def _build(step: Step, config: _Config) -> bool:
    """Returns whether the table is done with."""
    load = step.read(config, lambda config: None if _error(step, config) else _load(step, config))
    if error := _error(step, config):
        step.note([failure(config.path, "", EVERY_DAY, error)])
    if load is None or (commit := step.load(load)) is None:
        return True
    if commit.is_void or any(other.scope != NO_SCOPE or other.purged for other in commit.others):
        return False
    ledger, path = step.ledger, config.path
    sources = json.dumps({source: ledger.revision(source) for source in config.sources})
    held_back = step.state.held_back(config).items()
    step.note([Build(table_path=path, sources=sources, options=build_options(config))])
    step.note(Build(table_path=path, account_id=id_, days=days) for id_, days in held_back)
    step.note(step.read(config, lambda config: _notices(step.state, config)))
    return True


def _error(step: Step, config: _Config) -> Exception | None:
    """Built without a source that exists but cannot be read, it would lose what it had from it."""
    unreadable = (step.state.errors.get(source) for source in config.sources)
    return step.error(config) or next(filter(None, unreadable), None)


def _load(step: Step, config: _Config) -> Load | None:
    """None if the table is up to date, or has no source yet."""
    state, mode, table = step.state, step.run.request.mode, config.table
    if config.sources[0] not in state.snapshots:
        return None
    if mode is Mode.AUDIT:
        read_every_column(state.rows(config))  # No build rewrites the older months.
    backlog = state.backlog(config)
    if backlog.is_whole or mode is Mode.FULL_REFRESH:
        scope = Scope.whole(accounts_with_rows(state, config))
    elif (
        backlog.held_back
        or any(backlog.commits.values())
        or state.ledger.history(config.path, "").failures
    ):
        scope = _stale(state, config, backlog)
    else:
        return None

    by_day = table.has_days and not table.has_running_sums
    scope = scope if by_day else Scope.whole(scope)
    days = scope.days if by_day else EVERY_DAY
    rows = pl.LazyFrame(schema=table.schema)
    if scope:
        # An object's latest name may stand on any later day.
        inputs = inputs_of(state, config, scope, EVERY_DAY.since(days.first))
        rows = table.build(inputs).select(table.built_columns).filter(scope.contains())
        if table.marks_held_back:
            rows = rows.with_columns(state.held_back(config).contains().alias(IS_HELD_BACK))
    by_month = Counter[str]()
    for file in state.snapshots[config.sources[0]].files:
        by_month[file.month or ""] += (file.rows or 0) if file.days & days else 0
    if not by_day or by_month.total() <= _SOURCE_ROWS_BUILT_ONCE:
        return Load(config, rows.collect(engine="streaming").lazy(), scope)
    return Load(config, rows, scope, split_at=list(_pass_starts(by_month)))


def _pass_starts(rows_by_month: Mapping[str, int]) -> Iterator[str]:
    """A query with joins holds its rows in memory, so a long history is built in passes."""
    held = 0
    for month, count in sorted(rows_by_month.items()):
        if held and held + count > _SOURCE_ROWS_PER_PASS:
            yield month
            held = 0
        held += count


def _stale(state: LakeState, config: _Config, backlog: Backlog) -> Scope:
    """The days that the commits since the last build may have changed."""
    table, (first, *lookups) = config.table, config.inputs
    stale = [backlog.scope(config.path), backlog.held_back]
    if table.has_days:
        stale.append(backlog.scope(config.sources[0]))
    keys: list[pl.DataFrame] = []
    for name in (first, *lookups) if table.latest_names or not table.has_days else lookups:
        path = config.inputs[name].path
        if not (touched := backlog.scope(path)):
            continue
        both = rows_before_and_after(state.snapshots[path], backlog.commits[path])
        before, after = (_declared(config, name, rows.filter(touched.contains())) for rows in both)
        try:
            if name == first and table.has_days:
                keys += _renamed(state, config, before, after)
            elif name in table.joins and not table.has_running_sums:
                key, column = table.joins[name]
                keys.append(_differing(before, after, key).rename({key: column}))
            else:
                stale.append(Scope.whole(_differing(before, after)[ACCOUNT]))
        except (PolarsError, OSError):
            stale.append(Scope.whole(touched))  # A vacuum has deleted the earlier files.
    for changed in (each for each in keys if each.height):
        rows = changed.lazy()
        if DAY not in changed.columns:
            rows = state.rows(config.inputs[first]).join(rows, changed.columns, "semi")
        stale.append(Scope.of_rows(rows))
    return Scope.union(stale)


def _differing(before: pl.LazyFrame, after: pl.LazyFrame, *keys: str) -> pl.DataFrame:
    """The accounts and keys of the rows that only one of the two has."""
    digest = pl.struct(pl.all()).hash().alias("_digest")
    both = pl.concat(rows.select(ACCOUNT, *keys, digest).unique() for rows in (before, after))
    return both.filter(pl.struct(pl.all()).is_unique()).select(ACCOUNT, *keys).unique().collect()


def _renamed(
    state: LakeState, config: _Config, before: pl.LazyFrame, after: pl.LazyFrame
) -> Iterator[pl.DataFrame]:
    """The objects that no lookup names, and whose latest name in the first input may differ."""
    table = config.table
    for id_, name in table.latest_names.items():
        latest = pl.col(name).sort_by(DAY, name).drop_nulls().last()
        old, new = (rows.group_by(ACCOUNT, id_).agg(latest) for rows in (before, after))
        changed = _differing(old, new, id_)
        for lookup, (key, column) in table.joins.items():
            if changed.height and column == id_ and "name" in table.needs[lookup]:
                named = _input(state, config, lookup, changed[ACCOUNT]).drop_nulls("name")
                named = named.select(ACCOUNT, pl.col(key).alias(id_))
                changed = changed.join(named.collect(), [ACCOUNT, id_], "anti")
        yield changed


def accounts_with_rows(state: LakeState, config: _Config) -> set[str]:
    """Those of the table and of its sources, which the ledger may have forgotten or never known."""
    paths = config.sources[:1] if config.table.has_days else config.sources
    sources = (stored_rows(state.snapshots[path]) for path in paths if path in state.snapshots)
    ids = pl.concat(
        rows.select(ACCOUNT_AS_TEXT.unique()) for rows in (state.rows(config), *sources)
    )
    return set(ids.collect(engine="streaming")[ACCOUNT])


def inputs_of(
    state: LakeState, config: _Config, accounts: Collection[str], days: Days = EVERY_DAY
) -> Inputs:
    """These accounts' current rows of each input, and for a table that keeps its rows, its own.

    Args:
        days: Those to take from the first input.
    """
    table, (first, *lookups) = config.table, config.table.needs
    inputs = {name: _input(state, config, name, accounts) for name in lookups}
    inputs[first] = _input(state, config, first, accounts, days)
    if table.keeps_rows:
        own = state.rows(config).filter(ACCOUNT_AS_TEXT.is_in(list(accounts)))
        inputs[table.name] = own.select(table.schema.names())
    return inputs


def _input(
    state: LakeState, config: _Config, name: str, accounts: Iterable[str], days: Days = EVERY_DAY
) -> pl.LazyFrame:
    source, ids = config.inputs.get(name), sorted(set(accounts))
    if source is None or source.path not in state.snapshots:
        return _declared(config, name, None)
    rows = stored_rows(state.snapshots[source.path], None, days).filter(pl.col(ACCOUNT).is_in(ids))
    if isinstance(source.table, Report):
        rows = _marked_as_read(state.ledger, source.path, source.table, rows, ids)
    return _declared(config, name, rows)


def _declared(config: _Config, name: str, rows: pl.LazyFrame | None) -> pl.LazyFrame:
    """An input's current rows, with just the columns that the table declares."""
    needed = config.table.needs[name]
    # A field that the input has only when it is asked for has no type among its defaults.
    untyped = dict.fromkeys(needed, pl.Null())
    types = pl.Schema({**untyped, **INPUT_TABLES[name].schema, WINDOWS_READ: pl.List(pl.String)})
    if rows is None:
        return pl.LazyFrame(schema=types).select(needed)
    schema = rows.collect_schema()
    if END_AT in schema:
        rows = rows.filter(pl.col(END_AT).is_null())
    # A column that was turned off may still be stored, with values that have gone stale.
    usable = {*config.inputs[name].table.schema, WINDOWS_READ}.intersection(schema)
    return rows.select(c if c in usable else pl.lit(None, types[c]).alias(c) for c in needed)


def _marked_as_read(
    ledger: Ledger, path: str, report: Report, rows: pl.LazyFrame, accounts: Sequence[str]
) -> pl.LazyFrame:
    """Meta leaves an empty list out. Here a list is null only on days that did not ask for it."""
    reads = {account: ledger.history(path, account).reads for account in accounts}
    # An import writes empty lists and zeros out, so its nulls are what the export lacked.
    is_metas = pl.col(IMPORTED_FROM).is_null() if IMPORTED_FROM in rows.collect_schema() else True

    def was_read(field: str) -> pl.Expr:
        without = {
            account: days_of_all(r for r in own if r.fields and field not in r.fields)
            for account, own in reads.items()
        }
        return ~Scope(without).contains() & is_metas

    columns = []
    for name, dtype in rows.collect_schema().items():
        if name in MEASURES and dtype.is_nested():
            # With a series as the literal, a later filter by day would not reach the scan.
            filled = pl.col(name).fill_null(_empty(dtype))
            columns.append(pl.when(was_read(name)).then(filled).otherwise(name))
    windows = [
        pl.when(was_read(window)).then(pl.lit(window))
        for window in report.window_keys
        if window in fields_read(report)
    ]
    marked = pl.when(is_metas).then(pl.concat_list(windows or pl.lit(None, pl.String)))
    return rows.with_columns(*columns, marked.alias(WINDOWS_READ))


def _empty(dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.Map):
        return _empty(pl.List(pl.Struct({"key": dtype.key, "value": dtype.value}))).cast(dtype)
    return pl.lit([], dtype)


def _notices(state: LakeState, config: _Config) -> list[Event]:
    return [
        Notice(table_path=config.path, days=EVERY_DAY, cause=f"empty_{column}", message=message)
        for column, message in empty_columns(config.table, state.rows(config)).items()
    ]


def empty_columns(table: DerivedTable, rows: pl.LazyFrame) -> dict[str, str]:
    """The warning of each `never_empty` column in which these rows, if any, have no value."""

    def has_any(rows: pl.LazyFrame) -> bool:
        return not rows.head(1).collect(engine="streaming").is_empty()

    empty = {
        n: text for n, text in table.never_empty.items() if not has_any(rows.select(n).drop_nulls())
    }
    return empty if empty and has_any(rows.select(ACCOUNT)) else {}
