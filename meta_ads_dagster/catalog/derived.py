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


@dataclass(frozen=True, kw_only=True)
class DerivedTable(Table):
    """`build` is handed the columns in `needs` and no others. One that the lake lacks is null.

    A table with days joins a lookup by its `id` or `object_id` if that is a campaign's, ad set's or
    ad's, and by its `date_start`. So an edit of such a lookup makes only the matching days stale.

    The stored rows are rebuilt when `definition` changes, so a release that changes what `build`
    returns must change the definition too, as by raising a `revision=` in it.
    """

    needs: Mapping[str, tuple[str, ...]] = field(hash=False)
    """The columns that it reads, by the input's built-in name. The first input gives the rows."""
    build: Callable[[Inputs], pl.LazyFrame] = field(compare=False, repr=False)
    filters: Mapping[str, pl.Expr] = field(default_factory=dict, compare=False)
    """By lookup, the rows that it reads. Edits of the others then make nothing stale."""
    given_days: Literal["loaded", "trusted"] | None = None
    """Set if one day's rows depend on other days. An account is then always built whole, and
    `build` also gets `LOADED_DAYS`, to tell an empty day from an unread one. With "trusted" that
    leaves out a day until the report and the objects have been read after it ended."""
    built_together: tuple[tuple[str, ...], ...] = ()
    """Groups of accounts whose rows depend on one another's."""
    keeps_rows: bool = False
    """Whether it has rows that its inputs cannot give again. `build` then also gets the stored
    rows, under the table's own name, and a change of definition stops it instead of emptying it."""
    options: str = ""
    """For such a table, the settings that shape its rows. A change builds it again."""
    never_empty: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Columns that should have a value in some row, each with the warning to give otherwise."""

    def shaped_by(self, option: str) -> Self:
        """The table, marked so that another value of this setting rebuilds its rows."""
        if self.keeps_rows:
            return replace(self, options=f"{self.options} {option}".strip())
        return replace(self, definition=f"{self.definition} {option}")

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
        return [name for name in self.schema if name != IS_HELD_BACK]

    @property
    def is_built_by_day(self) -> bool:
        """Whether some of an account's days can be built without the others."""
        return self.has_days and not self.given_days

    @property
    def marks_held_back(self) -> bool:
        return IS_HELD_BACK in self.schema


@dataclass(frozen=True, kw_only=True)
class RatesTable(Table):
    """The exchange rates: a source like any other, read from a file or the ECB instead of Meta."""

    @property
    def can_be_rebuilt(self) -> bool:
        return True
