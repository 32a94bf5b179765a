"""A table that is built from other tables in the lake, with no call to Meta."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import polars as pl

from meta_ads_dagster.catalog.table import Column, Table

Inputs = Mapping[str, pl.LazyFrame]

IS_HELD_BACK = "_is_held_back"
IS_HELD_BACK_COLUMN = Column(
    IS_HELD_BACK,
    pl.Boolean(),
    "True while Meta's latest answer for the account's day is held back, so that the row has the "
    "figures of an earlier one.",
)
"""The sync fills it in, so a table's `build` leaves it out."""
WINDOWS_READ = "_windows_read"
"""A column of a report as an input: the windows of the row's read, or null if imported."""
LOADED_DAYS = "loaded_days"
"""An input from the ledger: each `account_id` and `date_start` that is loaded, even if empty."""
DAYS_TO_BUILD = "days_to_build"
"""An input: each `account_id`, with the `first_day` and `last_day` whose rows are wanted."""
REPORTED_NAMES = "reported_names"
"""An input: each `account_id`, `level` and `id` in the report, with its latest `name` there."""


@dataclass(frozen=True)
class Addition:
    """Columns that a setting adds to a table, and that follow from a row's other columns.

    When only an addition has changed, a sync applies it to the stored rows and reads no report.
    """

    setting: str
    """A term of the table's definition, such as `currency=EUR`."""
    columns: tuple[Column, ...]
    add: Callable[[pl.LazyFrame, Inputs], pl.LazyFrame] = field(compare=False, repr=False)
    needs: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, kw_only=True)
class DerivedTable(Table):
    """`build` is handed the columns in `needs` and no others. One that the lake lacks is null.

    A table with days must join a lookup of campaigns, ad sets or ads by its `id` or `object_id`,
    and a daily lookup by its `date_start`. An edit there then makes only the matching days stale.

    The stored rows are rebuilt when `definition` changes, so a release that changes what `build`
    returns must change the definition too, as by raising a `revision=` in it.
    """

    needs: Mapping[str, tuple[str, ...]] = field(hash=False)
    """The columns that it reads, by the input's built-in name. The first input gives the rows."""
    build: Callable[[Inputs], pl.LazyFrame] = field(compare=False, repr=False)
    filters: Mapping[str, pl.Expr] = field(default_factory=dict, compare=False)
    """By lookup, the rows that it reads. Edits of the others then make nothing stale."""
    given_days: Literal["loaded", "trusted"] | None = None
    """Set if `build` also needs `LOADED_DAYS`, to tell an empty day from an unread one. With
    "trusted" that leaves out a day until the report and the objects have been read after it ended.
    """
    first_days_needed: Callable[[Inputs], pl.LazyFrame] | None = field(default=None, compare=False)
    """Set if a day's rows depend on earlier days. From the inputs for the `DAYS_TO_BUILD`, it
    returns each `account_id` with the `first_day` that `build` needs of the first input."""
    needs_reported_names: bool = False
    """Whether `build` needs `REPORTED_NAMES`. A new name then makes earlier days stale too."""
    pass_size: float = 1
    """Scales the source rows of a pass: up if the table sums them, down if it splits them."""
    additions: tuple[Addition, ...] = ()
    built_together: tuple[tuple[str, ...], ...] = ()
    """Groups of accounts whose rows depend on one another's."""
    keeps_rows: bool = False
    """Whether it has rows that its inputs cannot give again. `build` then also gets the stored
    rows, under the table's own name, and a change of definition stops it instead of emptying it."""
    options: str = ""
    """For such a table, the settings that shape its rows. A change builds it again."""
    never_empty: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Columns that should have a value in some row, each with the warning to give otherwise."""

    def with_addition(self, addition: Addition) -> Self:
        """The table with these columns, which another value of the setting makes stale."""
        table = replace(
            self,
            columns=(*self.columns, *addition.columns),
            needs={**self.needs, **addition.needs},
            additions=(*self.additions, addition),
        )
        if self.keeps_rows:
            return replace(table, options=f"{self.options} {addition.setting}".strip())
        return replace(table, definition=f"{self.definition} {addition.setting}")

    def with_added_columns(self, rows: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
        """Applies the additions to rows that have the `built_columns`."""
        rows = rows.select(self.built_columns)
        for addition in self.additions:
            rows = addition.add(rows, inputs)
        return rows.select(name for name in self.schema if name != IS_HELD_BACK)

    def accounts_to_build(self, accounts: Iterable[str]) -> set[str]:
        """These accounts, and those that are built together with them."""
        ids = set(accounts)
        return ids.union(*(group for group in self.built_together if not ids.isdisjoint(group)))

    @property
    def can_be_rebuilt(self) -> bool:
        return not self.keeps_rows

    @property
    def built_columns(self) -> list[str]:
        """The columns that `build` returns."""
        added = {column.name for addition in self.additions for column in addition.columns}
        return [name for name in self.schema if name not in added and name != IS_HELD_BACK]

    @property
    def added_inputs(self) -> set[str]:
        """The inputs that only the additions read."""
        return {name for addition in self.additions for name in addition.needs}

    @property
    def marks_held_back(self) -> bool:
        return IS_HELD_BACK in self.schema


@dataclass(frozen=True, kw_only=True)
class RatesTable(Table):
    """The exchange rates: a source like any other, read from a file or the ECB instead of Meta."""

    @property
    def can_be_rebuilt(self) -> bool:
        return True
