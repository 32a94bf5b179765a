"""The step that builds the derived tables from the lake, with no call to Meta.

The backlog names the commits that a table has not followed yet. `_stale` turns them into accounts
and days, `inputs_of` reads the declared columns for those, and the table's `build` returns their
rows. `Step.load` then writes only the days whose rows differ.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

import polars as pl
from polars.exceptions import PolarsError

from meta_ads_dagster.catalog.derived import IS_HELD_BACK, DerivedTable
from meta_ads_dagster.catalog.objects import LEVEL_TABLES
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.damage import read_every_column
from meta_ads_dagster.lake.days import EVERY_DAY
from meta_ads_dagster.lake.rows import rows_before_and_after, stored_rows
from meta_ads_dagster.lake.schema import ACCOUNT, ACCOUNT_AS_TEXT, DAY
from meta_ads_dagster.lake.scope import NO_SCOPE, Scope
from meta_ads_dagster.ledger.events import Build, Event, Notice
from meta_ads_dagster.planning.backlog import Backlog, build_options
from meta_ads_dagster.planning.request import Mode
from meta_ads_dagster.sync.inputs import declared, input_rows, inputs_of
from meta_ads_dagster.sync.lake_state import LakeState
from meta_ads_dagster.sync.load import Load
from meta_ads_dagster.sync.step import Run, Step, failure, open_step

_Config = TableConfig[DerivedTable]

_ATTEMPTS = 8
_SOURCE_ROWS_PER_PASS = 250_000
_SOURCE_ROWS_BUILT_ONCE = 50_000
"""Up to this many, the built rows stay in memory, so that no join runs twice."""


def sync_derived(run: Run, configs: Iterable[_Config]) -> None:
    """Builds what is stale, for any account, and writes the days that differ."""
    for wave in _waves(configs):
        for _ in range(_ATTEMPTS):
            with open_step(run, wave) as step:
                # A build costs no call, so one that loses to another run's commit starts again.
                wave = [config for config in wave if not _build(step, config)]
            if not wave:
                break


def _waves(configs: Iterable[_Config]) -> Iterator[list[_Config]]:
    """The tables in groups that can be built together. A group comes after its sources."""
    left = list(configs)
    while left:
        waiting = {config.path for config in left}
        yield [config for config in left if waiting.isdisjoint(config.sources)]
        left = [config for config in left if not waiting.isdisjoint(config.sources)]


def _build(step: Step, config: _Config) -> bool:
    """Brings one table up to date, or notes why it cannot. False if another commit came first."""
    load = step.read(config, lambda config: _load(step, config))
    if error := input_error(step, config):
        step.note([failure(config.path, "", EVERY_DAY, error)])
    if load is None or (commit := step.load(load)) is None:
        return True
    if commit.is_void or any(other.changes_rows for other in commit.others):
        return False
    built = step.state  # A read that meets a damaged file moves the step past this version.
    rows = step.read(config, lambda config: _count(step.state, config, load.scope))
    step.note(_built_from(built, config, rows))
    step.note(step.read(config, lambda config: _notices(step.state, config)))
    return True


def input_error(step: Step, config: TableConfig[Table]) -> Exception | None:
    """Why the table cannot be built. Without an unreadable source, it would lose values."""
    unreadable = (step.state.errors.get(source) for source in config.sources)
    return step.error(config) or next(filter(None, unreadable), None)


def _count(state: LakeState, config: _Config, scope: Scope) -> int:
    rows = state.rows(config, scope.days).filter(scope.contains())
    return int(rows.select(pl.len()).collect(engine="streaming").item()) if scope else 0


def _built_from(state: LakeState, config: _Config, rows: int) -> Iterator[Build]:
    """The events from which the next backlog starts."""
    build = partial(Build, table_path=config.path, revision=state.ledger.revision(config.path))
    revisions = json.dumps({source: state.ledger.revision(source) for source in config.sources})
    yield build(sources=revisions, options=build_options(config), rows=rows)
    held_back, loaded = state.held_back(config), state.loaded(config)
    for account in held_back | loaded:
        yield build(account_id=account, days=held_back.of(account), loaded=loaded.of(account))


def _load(step: Step, config: _Config) -> Load | None:
    """The rows of the stale days. None if the table is up to date, or cannot be built."""
    state, mode = step.state, step.run.request.mode
    if input_error(step, config) or config.sources[0] not in state.snapshots:
        return None
    if mode is Mode.AUDIT:
        read_every_column(state.rows(config))  # No build would meet a damaged file of old days.
    backlog, has_failed = state.backlog(config), state.ledger.history(config.path, "").failures
    if backlog.is_whole or mode is Mode.FULL_REFRESH:
        scope = Scope.whole([*_accounts_with_rows(state, config), *state.loaded(config)])
    elif backlog.changed_states or any(backlog.commits.values()) or has_failed:
        scope = _stale(state, config, backlog)
    else:
        return None

    if not config.table.is_built_by_day:
        scope = Scope.whole(config.table.accounts_to_build(scope))
    rows, source_rows = _rows(state, config, scope), _source_rows_by_month(state, config, scope)
    if not config.table.is_built_by_day or source_rows.total() <= _SOURCE_ROWS_BUILT_ONCE:
        return Load(config, rows.collect(engine="streaming").lazy(), scope)
    return Load(config, rows, scope, split_at=list(_pass_starts(source_rows)))


def _rows(state: LakeState, config: _Config, scope: Scope) -> pl.LazyFrame:
    table = config.table
    if not scope:
        return pl.LazyFrame(schema=table.schema)
    # The later days are read too, since an object's latest name may be on any of them.
    inputs = inputs_of(state, config, scope, EVERY_DAY.since(scope.days.first))
    rows = table.build(inputs).select(table.built_columns).filter(scope.contains())
    if table.marks_held_back:
        return rows.with_columns(state.held_back(config).contains().alias(IS_HELD_BACK))
    return rows


def _source_rows_by_month(state: LakeState, config: _Config, scope: Scope) -> Counter[str]:
    counts, days = Counter[str](), scope.days
    for file in state.snapshots[config.sources[0]].files:
        if file.days & days:
            counts[file.month or ""] += file.rows or 0
    return counts


def _pass_starts(rows_by_month: Counter[str]) -> Iterator[str]:
    """The months at which a further pass starts. A query with joins holds its rows in memory."""
    held = 0
    for month, count in sorted(rows_by_month.items()):
        if held and held + count > _SOURCE_ROWS_PER_PASS:
            yield month
            held = 0
        held += count


def _stale(state: LakeState, config: _Config, backlog: Backlog) -> Scope:
    """The days that the commits since the last build may have changed."""
    # A commit to the table itself is a build that died before it was recorded, or another run's.
    stale = [backlog.scope(config.path), backlog.changed_states]
    for name, source in config.inputs.items():
        if touched := backlog.scope(source.path):
            try:
                stale.append(_stale_through(state, config, name, backlog))
            except (PolarsError, OSError):
                stale.append(Scope.whole(touched))  # A vacuum has deleted the earlier files.
    return Scope.union(stale)


def _stale_through(state: LakeState, config: _Config, name: str, backlog: Backlog) -> Scope:
    """The days that one input's commits have made stale, judged by its declared columns alone."""
    table, path = config.table, config.inputs[name].path
    touched = backlog.scope(path)
    gives_days = table.has_days and path == config.sources[0]
    if gives_days and not _reported_names(table):
        return touched
    versions = rows_before_and_after(state.snapshots[path], backlog.commits[path])
    before, after = (declared(config, name, rows.filter(touched.contains())) for rows in versions)
    if gives_days:
        later = input_rows(state, config, name, touched, EVERY_DAY.since(touched.days.first))
        untouched = later.filter(~touched.contains())
        renamed = _renamed(state, config, pl.concat([before, untouched]), later)
        return Scope.union([touched, *(_days_with(state, config, ids) for ids in renamed)])
    if table.is_built_by_day and DAY in table.needs[name]:
        return Scope.of_rows(_differing(before, after, DAY).lazy())
    key = "id" if name in LEVEL_TABLES.values() else "object_id"
    if table.is_built_by_day and key in table.needs[name]:
        return _days_with(state, config, _differing(before, after, key))
    return Scope.whole(_differing(before, after)[ACCOUNT])


def _differing(before: pl.LazyFrame, after: pl.LazyFrame, *keys: str) -> pl.DataFrame:
    """The accounts and keys of the rows that only one of the two has."""
    digest = pl.struct(pl.all()).hash().alias("_digest")
    both = pl.concat(rows.select(ACCOUNT, *keys, digest).unique() for rows in (before, after))
    return both.filter(pl.struct(pl.all()).is_unique()).select(ACCOUNT, *keys).unique().collect()


def _days_with(state: LakeState, config: _Config, objects: pl.DataFrame) -> Scope:
    """The days on which the first input has a row of these objects, given by account and id."""
    if objects.is_empty():
        return NO_SCOPE
    accounts, ids = (column.unique().to_list() for column in objects)
    levels = pl.selectors.by_name([f"{level}_id" for level in LEVEL_TABLES], require_all=False)
    rows = state.rows(next(iter(config.inputs.values()))).filter(pl.col(ACCOUNT).is_in(accounts))
    return Scope.of_rows(rows.filter(pl.any_horizontal(levels.is_in(ids))))


def _reported_names(table: DerivedTable) -> dict[str, str]:
    """By lookup, its level, if the first input has names for the objects that the lookup lacks."""
    own = next(iter(table.needs.values()))
    return {
        t: level for level, t in LEVEL_TABLES.items() if t in table.needs and f"{level}_name" in own
    }


def _renamed(
    state: LakeState, config: _Config, before: pl.LazyFrame, after: pl.LazyFrame
) -> Iterator[pl.DataFrame]:
    """For each level, the objects whose latest name differs, less those that a lookup names."""
    for lookup, level in _reported_names(config.table).items():
        name = f"{level}_name"
        latest = pl.col(name).sort_by(DAY, name).drop_nulls().last()
        old, new = (r.group_by(ACCOUNT, id=f"{level}_id").agg(latest) for r in (before, after))
        if (renamed := _differing(old, new, "id")).height:
            named = input_rows(state, config, lookup, renamed[ACCOUNT]).drop_nulls("name").collect()
            yield renamed.join(named, on=[ACCOUNT, "id"], how="anti")


def _accounts_with_rows(state: LakeState, config: _Config) -> set[str]:
    """The accounts in the table and in its sources, of which the ledger may not know all."""
    paths = config.sources[:1] if config.table.has_days else config.sources
    sources = (stored_rows(state.snapshots[path]) for path in paths if path in state.snapshots)
    ids = pl.concat(
        rows.select(ACCOUNT_AS_TEXT.unique()) for rows in (state.rows(config), *sources)
    )
    return set(ids.collect(engine="streaming")[ACCOUNT])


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
