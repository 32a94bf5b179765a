"""Opens a derived table's sources, and finds the stored days that they have made stale."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import polars as pl

from meta_ads_dagster.catalog import IMPORTED_FROM, MEASURES, WINDOWS_READ, DerivedTable, Report
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.lake import ACCOUNT, DAY, Days, Scope, Slice, stored_rows
from meta_ads_dagster.ledger import NEVER, LakeState, fields_read
from meta_ads_dagster.sync.derived.rows import derived_inputs, derived_rows

_Config = TableConfig[DerivedTable]
Stored = dict[str, pl.LazyFrame]
"""The rows of each source that exists, by its folder."""


def source_rows(state: LakeState, config: _Config, accounts: Collection[str]) -> Stored:
    """All days of these accounts, since a name or a running sum may come from any other day."""
    stored = {}
    for source in config.inputs.values():
        if snapshot := state.snapshots.get(source.path):
            rows = stored_rows(snapshot).filter(pl.col(ACCOUNT).is_in(list(accounts)))
            if isinstance(source.table, Report):
                rows = _marked_as_read(state, source.path, source.table, rows, accounts)
            stored[source.path] = rows
    return stored


def outdated_days(config: _Config, built: pl.LazyFrame, stored: Stored) -> dict[str, Days]:
    """By account, the days on which the `built` rows no longer show what their lookups hold."""
    table, found = config.table, []
    if table.looked_up:
        names = list(dict.fromkeys((*table.key, *table.looked_up)))
        # Comparing a digest of each day takes far less memory than joining all rows.
        digest = pl.struct(names).hash() // 2**24
        old, new = (
            rows.group_by(ACCOUNT, DAY).agg(digest=digest.sum()).collect(engine="streaming")
            for rows in (built, derived_rows(config, stored))
        )
        both = pl.concat([old, new])
        found.append(both.filter(both.is_unique()).select(ACCOUNT, DAY))
    if table.outdated:
        rows = table.outdated(built, derived_inputs(config, stored))
        found.append(rows.select(ACCOUNT, DAY).unique().collect(engine="streaming"))
    days: dict[str, Days] = defaultdict(Days)
    for frame in found:
        for account, some in frame.group_by(ACCOUNT).agg(DAY).iter_rows():
            days[account] |= Days.of(some)
    return days


def empty_column_warnings(table: DerivedTable, parts: Iterable[pl.LazyFrame]) -> dict[str, str]:
    """The warning of each `never_empty` column in which these rows, if any, have no value."""
    if not table.never_empty:
        return {}
    names = list(table.never_empty)
    rows = pl.concat(part.select(names) for part in parts)
    counts = rows.select(pl.all().count(), _rows=pl.len()).collect(engine="streaming")
    if not counts["_rows"].item():
        return {}
    return {name: warning for name, warning in table.never_empty.items() if not counts[name].item()}


def _empty(dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.Map):
        return _empty(pl.List(pl.Struct({"key": dtype.key, "value": dtype.value}))).cast(dtype)
    return pl.lit([], dtype)


def _marked_as_read(
    state: LakeState, path: str, report: Report, rows: pl.LazyFrame, accounts: Collection[str]
) -> pl.LazyFrame:
    """Meta leaves an empty list out. Here a list is null only on days that did not ask for it."""
    reads = {account: state.ledger.history(path, account).reads for account in accounts}
    # An import writes empty lists and zeros out, so its nulls are what the export lacked.
    is_metas = pl.col(IMPORTED_FROM).is_null() if IMPORTED_FROM in rows.collect_schema() else True

    def was_read(field: str) -> pl.Expr:
        without = {
            account: Slice(NEVER, Days.union(r.days for r in own if field not in r.fields))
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
