"""What every table has: a grain, a key, and typed and described columns."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields, replace
from enum import Enum, StrEnum
from functools import cached_property

import polars as pl

from meta_ads_dagster.catalog.choices import CatalogError, choose

READ_AT = "_read_at"
IMPORTED_FROM = "_imported_from"
IS_LISTED = "_is_listed"
IS_RETAINED = "_is_retained"
REPORT_MONTH = "report_month"
START_AT = "__START_AT"
END_AT = "__END_AT"

# A timestamp without a zone would raise the Delta protocol beyond what many readers accept.
TIMESTAMP = pl.Datetime("us", "UTC")
# Meta gives six places under breakdowns, and a year's spend in dong can pass twelve digits.
MONEY = pl.Decimal(24, 6)


class Grain(Enum):
    """The stretch of time that one row covers."""

    OBJECT = "object"
    """None: the row describes an object or an event."""
    DAY = "day"
    PERIOD = "period"
    """A week, a month or a number of days."""
    LIFETIME = "lifetime"
    """All days."""


class Personal(StrEnum):
    """The kind of personal data that a column holds."""

    EMAIL = "email"
    PHONE = "phone"
    NAME = "name"
    COUNTRY = "country"
    """The country of a phone number that has no country code."""
    ANSWERS = "answers"
    """A list of structs with a `value`, and a `kind` that is one of the first three or null."""
    OTHER = "other"


@dataclass(frozen=True)
class Summing:
    """Whether a column's values add up across rows, and the words that qualify that."""

    is_allowed: bool
    qualifier: str = ""

    def qualified(self, words: str) -> "Summing":
        """The same rule, with more words at its end."""
        return replace(self, qualifier=self.qualifier + words)

    def __str__(self) -> str:
        return ("may be summed" if self.is_allowed else "do not sum") + self.qualifier


SUM, NO_SUM = Summing(True), Summing(False)
SUM_BY_ACTION_TYPE = SUM.qualified(" within one action type, never across types")


@dataclass(frozen=True)
class Column:
    """A stored column. `holds_json` marks text, or a list of texts, that is JSON."""

    name: str
    dtype: pl.DataType
    meaning: str
    """Whole sentences. With `summing`, it ends in the unit, without a full stop."""
    summing: Summing | None = None
    holds_json: bool = False
    note: str = ""
    personal: Personal | None = None

    @property
    def description(self) -> str:
        """What the docs, Dagster and the table's own comments say of it."""
        text = f"{self.meaning}; {self.summing}." if self.summing else self.meaning
        return f"{text} {self.note}".rstrip()


@dataclass(frozen=True, kw_only=True)
class Table:
    """A stored table. Rows written under different `definition`s must never be mixed."""

    name: str
    description: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    grain: Grain
    definition: str = ""
    default: bool = True
    keeps_history: bool = False
    """Whether it has a row for each version (SCD type 2)."""
    has_fixed_accounts: bool = True
    """Whether each row has an account and keeps it, so that commits for other accounts miss it."""
    is_read_often: bool = False
    """Whether it may be read every few minutes, which changes the state of no other table."""

    @property
    def is_personal(self) -> bool:
        """Whether it holds personal data, so that a tool shows or copies it only when asked."""
        return any(column.personal for column in self.columns)

    @property
    def has_days(self) -> bool:
        """Whether each row has a `date_start`."""
        return self.grain is not Grain.OBJECT

    @property
    def is_partitioned(self) -> bool:
        """Whether it is stored in partitions by `report_month`."""
        return self.grain in (Grain.DAY, Grain.PERIOD)

    @cached_property
    def schema(self) -> pl.Schema:
        """Every stored column and its type, in order."""
        return pl.Schema({column.name: column.dtype for column in self.columns})

    @property
    def can_be_rebuilt(self) -> bool:
        """Whether a sync can make every row again without Meta, so that none needs keeping."""
        return False

    def column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)

    def current(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """The table's rows without their earlier versions."""
        return rows.filter(pl.col(END_AT).is_null()) if self.keeps_history else rows

    def with_columns(self, columns: Iterable[Column]) -> "Table":
        """A plain table that has these columns, and is otherwise stored as this one is."""
        attributes = {field.name: getattr(self, field.name) for field in fields(Table)}
        return replace(Table(**attributes), columns=tuple(columns))

    def _derive(self, **attributes: object) -> None:
        """Sets attributes that follow from the others, so `dataclasses.replace` renews them."""
        for name, value in attributes.items():
            object.__setattr__(self, name, value)


ACCOUNT_ID_COLUMN = Column(
    "account_id", pl.String(), "The ad account that the row was read through, without `act_`."
)
READ_AT_COLUMN = Column(
    READ_AT,
    TIMESTAMP,
    "When the row was read from Meta. A refresh that finds the account's day, or its objects, "
    "unchanged leaves it as it is.",
)
IMPORTED_FROM_COLUMN = Column(
    IMPORTED_FROM, pl.String(), "The connector that the row was imported from; null for Meta's."
)
VERSION_COLUMNS = (
    Column(START_AT, TIMESTAMP, "When this version was first read."),
    Column(END_AT, TIMESTAMP, "When the next version was first read; null for the current one."),
)


def unselected_columns(
    table: Table,
    optional: Collection[str],
    include: Iterable[str] | None,
    exclude: Iterable[str] | None,
) -> frozenset[str]:
    """Those of a table's `optional` columns that `include_columns` or `exclude_columns` drop."""
    noun = f"a column of {table.name} (`fields` adds one)"
    if include is not None and exclude is not None:
        raise CatalogError("exclude_columns", "Give include_columns or exclude_columns, not both.")
    if include is not None:
        included = choose(include, table.schema, option="include_columns", noun=noun)
        return frozenset(optional).difference(included)
    excluded = choose(exclude or (), table.schema, option="exclude_columns", noun=noun)
    for name in excluded:
        if name not in optional:
            raise CatalogError(
                "exclude_columns",
                f"{name!r} always stays in {table.name}: it is needed to identify, check or "
                "update the rows. Take it off the list.",
            )
    return frozenset(excluded)
