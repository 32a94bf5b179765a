"""What a step hands in to be committed, and which part of it differs from the stored rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import polars as pl

from meta_ads_dagster.catalog.table import READ_AT, TIMESTAMP, Column, Table
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.commits import Passes, changed_scope
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.scope import NO_SCOPE, Scope
from meta_ads_dagster.lake.tables import Snapshot
from meta_ads_dagster.ledger.events import Event, Read
from meta_ads_dagster.ledger.history import Ledger, days_of_all
from meta_ads_dagster.sync.conversion import as_stored

_REPLACED_AT = Column("_replaced_at", TIMESTAMP, "When a sync or an import replaced the row.")


@dataclass(frozen=True)
class Load:
    """One table's rows, and the scope in which they are all the rows that there are."""

    config: TableConfig[Table]
    rows: pl.LazyFrame | Passes
    scope: Scope
    events: Sequence[Event] = ()
    """They are recorded only for the days that this step wins."""
    keep: Scope = NO_SCOPE
    """The days whose old rows go to `_replaced`."""
    appends: bool = False
    """Whether the rows are all new, and join the stored ones in place of replacing them."""

    @property
    def reads(self) -> list[Read]:
        return [event for event in self.events if isinstance(event, Read)]

    def changed(self, base: Snapshot, ledger: Ledger) -> Scope:
        """The part of the scope whose stored rows differ from these."""
        if not isinstance(self.rows, pl.LazyFrame):
            return self.scope  # The commit compares each pass while it has the rows in memory.
        config, other_fields = self.config, {}
        # Under other fields a null means something else, so what is derived from it must follow.
        for read in (read for read in self.reads if read.fields):
            earlier = ledger.history(config.path, read.account_id).reads
            if days := days_of_all(e for e in earlier if e.fields and e.fields != read.fields):
                other_fields[read.account_id] = days if config.table.is_partitioned else EVERY_DAY
        # A derived table's `_read_at` is its source's, which moves only when that row has changed.
        ignoring = [] if config.sources else [READ_AT]
        stored = stored_rows(base, config.table, self.scope.days)
        differing = changed_scope(self.rows, stored, self.scope, ignoring)
        return differing | (self.scope & Scope(other_fields))


def as_replaced(
    base: Snapshot, table: Table, days: Days, now: datetime
) -> tuple[Table, pl.LazyFrame]:
    """The table's twin in `_replaced`, and the stored rows of these days as it keeps them."""
    stored = as_stored(table, base.schema)
    description = f"Rows of {base.path} as they were before they were replaced."
    twin = replace(stored, description=description, columns=(*stored.columns, _REPLACED_AT), key=())
    stamp = pl.lit(now, TIMESTAMP).alias(_REPLACED_AT.name)
    return twin, stored_rows(base, table, days).with_columns(stamp)
