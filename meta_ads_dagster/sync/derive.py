"""The step that builds the derived tables from the lake, with no call to Meta.

The backlog names the commits that a table has not followed yet. `stale_days` turns them into
accounts and days, `inputs_of` reads the declared columns for those, and the table's `build` returns
their rows. `Step.load` then writes only the days whose rows differ.
"""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from math import ceil

import polars as pl
from dateutil.relativedelta import relativedelta

from meta_ads_dagster.catalog.derived import IS_HELD_BACK, DerivedTable, Inputs
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.commits import Passes
from meta_ads_dagster.lake.damage import read_every_column
from meta_ads_dagster.lake.days import EVERY_DAY
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.schema import ACCOUNT, DAY
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.ledger.events import Build, Event, Notice
from meta_ads_dagster.planning.backlog import build_options
from meta_ads_dagster.planning.request import Mode
from meta_ads_dagster.sync.inputs import input_rows, inputs_of, names_input
from meta_ads_dagster.sync.lake_state import LakeState
from meta_ads_dagster.sync.load import Load
from meta_ads_dagster.sync.stale import stale_days
from meta_ads_dagster.sync.step import Run, Step, failure, open_step
from meta_ads_dagster.wording import short_digest

_Config = TableConfig[DerivedTable]

_ATTEMPTS = 8
_ROWS_PER_PASS = 250_000
_BYTES_PER_PASS = 20 * 2**20
"""Of the source's files. Rows with many actions take ten times the memory of those with none."""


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
    # If the count meets a damaged file, the step moves on to a version that lacks some rows.
    built = step.state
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
    """Records which source versions and day states the table was built from."""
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
    if mode is Mode.FULL_REFRESH:
        backlog = backlog._replace(is_whole=True, is_only_added=False)
    has_news = backlog.is_whole or backlog.changed_states or any(backlog.commits.values())
    if not (has_news or has_failed):
        return None

    stale = stale_days(state, config, backlog)
    names = names_input(state, config, stale.built) if stale.built else {}
    rows_of, scope = partial(_rows, state, config, stale.built, names), stale.all
    if parts := _passes(state, config, scope):
        copied = set(config.table.built_columns).difference(config.table.key)
        passes = Passes(parts, rows_of, lambda part: () if part & stale.built else copied)
        return Load(config, passes, scope)
    return Load(config, rows_of(scope).collect(engine="streaming").lazy(), scope)


def _rows(
    state: LakeState, config: _Config, to_build: Scope, names: Inputs, scope: Scope
) -> pl.LazyFrame:
    """The scope's rows. Outside `to_build`, only the columns of additions are worked out."""
    table = config.table
    if not scope:
        return pl.LazyFrame(schema=table.schema)
    parts = []
    if built := scope & to_build:
        rows = table.build({**inputs_of(state, config, built), **names})
        parts.append(rows.select(table.built_columns).filter(built.contains()))
    if kept := scope - to_build:
        rows = stored_rows(state.snapshots[config.path], None, kept.days)
        parts.append(rows.select(table.built_columns).filter(kept.contains()))
    added = {
        name: input_rows(state, config, name, scope, scope.days) for name in table.added_inputs
    }
    rows = table.with_added_columns(pl.concat(parts), added)
    if table.marks_held_back:
        held_back = state.held_back(config) & scope
        return rows.with_columns(held_back.contains().alias(IS_HELD_BACK))
    return rows


def _passes(state: LakeState, config: _Config, scope: Scope) -> list[Scope]:
    """The scope in parts that each fit in memory, or none if its days' source files are small."""
    source, days = state.snapshots[config.sources[0]], scope.days
    files = [file for file in source.files if file.days & days]
    in_files, size = sum(file.rows or 0 for file in files), sum(file.size for file in files)
    fitting = in_files * _BYTES_PER_PASS / max(size, 1)
    most = min(_ROWS_PER_PASS, fitting) * config.table.pass_size
    if not config.table.has_days or in_files <= most:
        return []
    rows = stored_rows(source, None, days).filter(scope.contains())
    counts = rows.group_by(ACCOUNT, month=pl.col(DAY).dt.month_start()).len().sort("month", ACCOUNT)
    parts = []
    for end in (*_pass_ends(counts.collect(engine="streaming"), scope, most), scope):
        parts.append(scope & end)
        scope -= end
    return list(filter(None, parts))


def _pass_ends(counts: pl.DataFrame, accounts: Iterable[str], most: float) -> Iterator[Scope]:
    """Where each pass but the last ends, as scopes that reach back to the earliest day.

    A pass has whole months, or an even share of a large month's accounts.

    Args:
        counts: Each `month` and `account_id` in order, with its number of rows in `len`.
    """
    held = 0
    for (month,), own in counts.group_by("month", maintain_order=True):
        count, before = int(own["len"].sum()), EVERY_DAY - EVERY_DAY.since(month)
        if held and held + count > most:
            yield Scope(dict.fromkeys(accounts, before))
            held = 0
        held += count
        share = (pl.col("len").cum_sum() - 1) // ceil(count / ceil(count / most))
        for some in own.group_by(share, maintain_order=True).agg(ACCOUNT)[ACCOUNT][:-1]:
            yield Scope(dict.fromkeys(some, EVERY_DAY.until(month + relativedelta(day=31))))


def _notices(state: LakeState, config: _Config) -> list[Event]:
    """A sync prints only new causes. These quote a setting, so a failed correction is a new one."""
    notice = partial(Notice, table_path=config.path, days=EVERY_DAY)
    return [
        notice(cause=f"empty_{column}_{short_digest(message)}", message=message)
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
