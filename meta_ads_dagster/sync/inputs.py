"""Reads what a derived table is built from: the columns that it declares, and no others."""

from collections.abc import Collection, Iterable

import polars as pl

from meta_ads_dagster.catalog.derived import (
    DAYS_TO_BUILD,
    LOADED_DAYS,
    REPORTED_NAMES,
    WINDOWS_READ,
    DerivedTable,
)
from meta_ads_dagster.catalog.insights_fields import MEASURES
from meta_ads_dagster.catalog.objects import LEVEL_TABLES
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import END_AT, IMPORTED_FROM, Table
from meta_ads_dagster.config.derived import INPUT_TABLES
from meta_ads_dagster.config.table_config import TableConfig, is_config_of
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.schema import ACCOUNT, DAY
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.ledger.events import fields_read
from meta_ads_dagster.ledger.history import Ledger, days_of_all
from meta_ads_dagster.marts.lookups import reported_names
from meta_ads_dagster.sync.lake_state import LakeState

_Config = TableConfig[DerivedTable]
_OBJECT = [ACCOUNT, "id"]


def inputs_of(state: LakeState, config: _Config, scope: Scope) -> dict[str, pl.LazyFrame]:
    """What a table's `build` is handed for the rows of this scope, besides `names_input`."""
    table, (first, *lookups) = config.table, config.table.needs
    inputs = {name: input_rows(state, config, name, scope, scope.days) for name in lookups}
    inputs[DAYS_TO_BUILD] = pl.LazyFrame(
        [(account, days.first, days.last) for account, days in scope.items()],
        {ACCOUNT: pl.String, "first_day": pl.Date, "last_day": pl.Date},
        orient="row",
    )
    if table.keeps_rows:
        stored = state.rows(config).select(table.schema.names())
        inputs[table.name] = stored.filter(scope.contains())

    def with_first_input(days: Scope) -> dict[str, pl.LazyFrame]:
        rows = input_rows(state, config, first, days, days.days).filter(days.contains())
        return {**inputs, first: rows, LOADED_DAYS: days_as_rows(state.loaded(config) & days)}

    if table.first_days_needed:
        needed_from = table.first_days_needed(with_first_input(scope)).collect(engine="streaming")
        scope = Scope({id_: Days.between(day, scope[id_].last) for id_, day in needed_from.rows()})
    return with_first_input(scope)


def names_input(state: LakeState, config: _Config, scope: Scope) -> dict[str, pl.LazyFrame]:
    """The input `REPORTED_NAMES`, if the table needs it. All passes of a build share it."""
    if not config.table.needs_reported_names:
        return {}

    def names_on(days: Scope) -> pl.DataFrame:
        rows = input_rows(state, config, next(iter(config.table.needs)), days, days.days)
        return reported_names(rows.filter(days.contains())).collect(engine="streaming")

    later = scope.onward()
    names = names_on(later)
    # An object whose rows on these days have no name may have one on an earlier day.
    nameless = unlisted(state, config, names.filter(pl.col("name").is_null()).drop_nulls("id"))
    if earlier := Scope.whole(nameless[ACCOUNT]) - later:
        names = names.update(names_on(earlier).join(nameless, _OBJECT, "semi"), [*_OBJECT, "level"])
    return {REPORTED_NAMES: names.lazy()}


def unlisted(state: LakeState, config: _Config, objects: pl.DataFrame) -> pl.DataFrame:
    """Those of these objects that take their name from the report, as no lookup has one."""
    if objects.is_empty():
        return objects
    named = (
        input_rows(state, config, lookup, objects[ACCOUNT]).drop_nulls("name").select(_OBJECT)
        for lookup in LEVEL_TABLES.values()
    )
    return objects.join(pl.concat(named).collect(), _OBJECT, "anti")


def up_to_date_rows(
    state: LakeState, config: TableConfig[Table], accounts: Collection[str], days: Days = EVERY_DAY
) -> pl.LazyFrame:
    """A table's current rows, for a reader. A stale derived table is built in memory."""
    is_stale = not {"", *accounts}.isdisjoint(state.ledger.unbuilt.get(config.path, ()))
    if not (is_config_of(config, DerivedTable) and (is_stale or state.error(config))):
        rows = state.rows(config, days).filter(pl.col(ACCOUNT).is_in(sorted(accounts)))
        return config.table.current(rows)
    table, needed = config.table, config.table.accounts_to_build(accounts)
    scope = Scope(dict.fromkeys(needed, days.filled() if table.has_days else EVERY_DAY))
    inputs = inputs_of(state, config, scope) | names_input(state, config, scope)
    for name, source in config.inputs.items():
        if is_config_of(source, DerivedTable):
            inputs[name] = declared(config, name, up_to_date_rows(state, source, needed))
    rows = table.with_added_columns(table.build(inputs), inputs)
    return rows.filter((scope & Scope.whole(accounts)).contains())


def days_as_rows(scope: Scope) -> pl.LazyFrame:
    spans = [(account, *span) for account, days in scope.items() for span in days.spans()]
    return (
        pl.LazyFrame(spans, {ACCOUNT: pl.String, "first": pl.Date, "last": pl.Date}, orient="row")
        .select(ACCOUNT, pl.date_ranges("first", "last").alias(DAY))
        .explode(DAY, empty_as_null=False)
    )


def input_rows(
    state: LakeState, config: _Config, name: str, accounts: Iterable[str], days: Days = EVERY_DAY
) -> pl.LazyFrame:
    """One input's declared columns for these accounts, and for these days if it has days."""
    source, ids = config.inputs.get(name), sorted(set(accounts))
    if source is None or source.path not in state.snapshots:
        return declared(config, name, None)
    rows = stored_rows(state.snapshots[source.path], None, days).filter(pl.col(ACCOUNT).is_in(ids))
    if isinstance(source.table, Report):
        rows = _marked_as_read(state.ledger, source.path, source.table, rows, ids)
    return declared(config, name, rows)


def declared(config: _Config, name: str, rows: pl.LazyFrame | None) -> pl.LazyFrame:
    """An input's rows, with just the columns that the table declares. None has no rows.

    They are the current versions, unless the table declares `END_AT`.
    """
    needed = config.table.needs[name]
    # An opt-in field is not in its table's default schema, so its type is unknown here.
    untyped = dict.fromkeys(needed, pl.Null())
    types = pl.Schema({**untyped, **INPUT_TABLES[name].schema, WINDOWS_READ: pl.List(pl.String)})
    if rows is None:
        return pl.LazyFrame(schema=types).select(needed)
    schema = rows.collect_schema()
    if END_AT in schema and END_AT not in needed:
        rows = rows.filter(pl.col(END_AT).is_null())
    # A column that was turned off may still be stored, with values that have gone stale.
    usable = {*config.inputs[name].table.schema, WINDOWS_READ}.intersection(schema)
    rows = rows.select(c if c in usable else pl.lit(None, types[c]).alias(c) for c in needed)
    return rows.filter(config.table.filters.get(name, True))


def _marked_as_read(
    ledger: Ledger, path: str, report: Report, rows: pl.LazyFrame, accounts: Iterable[str]
) -> pl.LazyFrame:
    """Adds `WINDOWS_READ`, and makes each null list empty if the day's read asked for it.

    Meta leaves an empty list out, so only the ledger can tell one from a list that was not read.
    """
    reads = {account: ledger.history(path, account).reads for account in accounts}
    # An import writes empty lists and zeros out, so its nulls are what the export lacked.
    is_metas = pl.col(IMPORTED_FROM).is_null() if IMPORTED_FROM in rows.collect_schema() else True

    def was_read(field: str) -> pl.Expr:
        without = {
            account: days_of_all(r for r in own if r.fields and field not in r.fields)
            for account, own in reads.items()
        }
        return ~Scope(without).contains() & is_metas

    lists = (
        pl.when(was_read(name)).then(pl.col(name).fill_null(_empty(dtype))).otherwise(name)
        for name, dtype in rows.collect_schema().items()
        if name in MEASURES and dtype.is_nested()
    )
    windows = [
        pl.when(was_read(window)).then(pl.lit(window))
        for window in report.window_keys
        if window in fields_read(report)
    ]
    marked = pl.when(is_metas).then(pl.concat_list(windows or pl.lit(None, pl.String)))
    return rows.with_columns(*lists, marked.alias(WINDOWS_READ))


def _empty(dtype: pl.DataType) -> pl.Expr:
    """An empty list or map. It is no `Series`, past which Polars would push no filter down."""
    if isinstance(dtype, pl.Map):
        return _empty(pl.List(pl.Struct({"key": dtype.key, "value": dtype.value}))).cast(dtype)
    return pl.lit([], dtype)
