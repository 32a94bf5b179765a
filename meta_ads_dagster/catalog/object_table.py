"""A table of ad objects, whose columns and request follow from the fields that it stores."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum

import polars as pl

from meta_ads_dagster.catalog.choices import CatalogError, choose
from meta_ads_dagster.catalog.object_fields import KINDS, VOLATILE, field_column
from meta_ads_dagster.catalog.table import (
    ACCOUNT_ID_COLUMN,
    END_AT,
    IS_LISTED,
    READ_AT,
    READ_AT_COLUMN,
    START_AT,
    TIMESTAMP,
    VERSION_COLUMNS,
    Column,
    Grain,
    Personal,
    Table,
    unselected_columns,
)

# What an activity's id is derived from. Names are left out: Meta may give today's.
ACTIVITY_IDENTITY = (
    "event_time",
    "event_type",
    "object_id",
    "actor_id",
    "application_id",
    "extra_data",
)

HASHED = "_hashed"
CHANGES = "_changes"
CHANGES_KEPT_DAYS = 90
TRACKED_AMOUNTS = ("daily_budget", "lifetime_budget", "spend_cap", "bid_amount")
OTHER = "other"
"""The attribute of a change that only `updated_time` shows."""
REJECTED = ("DISAPPROVED", "WITH_ISSUES")
"""The values of `effective_status` that are Meta's verdict. Only changes of these are tracked."""
# Meta changes these without moving `updated_time`. An ad's `creative` is only a reference.
_ALWAYS_READ = {"issues_info", "ad_review_feedback", "learning_stage_info", "creative"}
_TRACKED = (
    *("name", "status", "account_status", *TRACKED_AMOUNTS, "bid_strategy"),
    *("start_time", "stop_time", "end_time", "optimization_goal", "promoted_object"),
    *("is_adset_budget_sharing_enabled", "is_budget_schedule_enabled", "targeting", "creative_id"),
    *("effective_status", IS_LISTED),
)
_CHANGE = pl.Struct(
    dict.fromkeys(("attribute", "old_value", "new_value"), pl.String)
    | dict.fromkeys(("old_seen_at", "seen_at", "updated_time", "old_updated_time"), TIMESTAMP)
)

_CHANGES = Column(
    CHANGES,
    pl.List(_CHANGE),
    f"The changes of the last {CHANGES_KEPT_DAYS} days, which `object_changes` is built from.",
)
_HASHED = Column(HASHED, pl.List(pl.String), "The kinds of values that `hash` has replaced.")
_HASHABLE = (Personal.EMAIL.value, Personal.PHONE.value, Personal.NAME.value)
_OWNER = replace(ACCOUNT_ID_COLUMN, meaning="Its ad account; null unless that is certain.")
_ID = Column("id", pl.String(), "Meta's id for it.")
_DERIVED_ID = Column("id", pl.String(), "Derived from the event, since Meta gives it no id.")
_IS_LISTED = Column(IS_LISTED, pl.Boolean(), "False once Meta has stopped listing it.")
_DERIVED = {
    "creative_id": Column("creative_id", pl.String(), "The creative: `id` in `ad_creatives`."),
    "currency_divisor": Column(
        "currency_divisor", pl.Int32(), "Minor units in one unit of the currency: 100 or 1."
    ),
}
_DERIVED_FROM = {"creative_id": "creative", "currency_divisor": "currency"}


class Reader(Enum):
    """How a table's objects are asked for. `sync/objects/readers.py` names a class for each."""

    ACCOUNT = "the account's own row"
    LISTING = "all of an edge"
    EDITED = "all of an edge, with free-form fields only of the edited ones if they are many"
    CREATIVES = "all of an edge, or only those of new and edited ads if they are many"
    PICTURES = "those of the creatives that have none yet"
    EVENTS = "those of an edge since the last read"
    FORMS = "those of the Pages that the ads use"
    LEADS = "those of each form since its last read"


class Merge(Enum):
    """How what was read joins the stored rows. `sync/objects/step.py` names a class for each."""

    BY_ACCOUNT = "each account is read by itself, and its objects are compared with its rows"
    BY_ID = "all accounts are read at once; a row is stored once for all, and is never dropped"


@dataclass(frozen=True, kw_only=True)
class ObjectTable(Table):
    """The objects of Meta's type `node`, listed on an account's `edge` (None: the account).

    `attributes` are the columns beyond the key and the bookkeeping.
    """

    noun: str
    summary: str
    node: str
    edge: str | None
    attributes: tuple[str, ...]
    reader: Reader = Reader.LISTING
    merge: Merge = Merge.BY_ACCOUNT
    cursor: str | None = None
    """The column by which its reader finds what is new, so that it cannot be excluded."""
    required: tuple[str, ...] = ()
    """Further columns that its reader needs, and that cannot be excluded either."""
    append_only: bool = False
    """Whether its rows are events without an id. Other objects are merged by their id."""
    tracks_changes: bool = False
    own_columns: tuple[Column, ...] = ()
    """Those that its reader works out, which are no fields of Meta's."""
    needs: tuple[str, ...] = ()
    """Tables that are enabled with it. The first must be loaded before this one is read."""
    final_with: str | None = None
    """Once a stored row has a value in this column, no read changes its personal columns."""
    ids_kept_on_purge: pl.Expr | None = field(default=None, compare=False, repr=False)
    """Gives the ids that a purge notes of an account's rows. Other accounts may share the source,
    and without the account's ads nothing else would show their reads whose these are."""
    hashed: tuple[str, ...] = ()
    """The kinds of personal values that are stored only as hashes."""
    keep_days: int | None = None
    """How long after its `cursor` a row keeps its personal columns."""

    grain: Grain = field(default=Grain.OBJECT, init=False, repr=False)
    has_fixed_accounts: bool = field(init=False, compare=False, repr=False)
    description: str = field(init=False, compare=False, repr=False)
    columns: tuple[Column, ...] = field(init=False, compare=False, repr=False)
    key: tuple[str, ...] = field(init=False, compare=False, repr=False)
    definition: str = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        history, by_account = self.keeps_history, self.merge is Merge.BY_ACCOUNT
        grain = f"One row per {'version of each ' if history else ''}{self.noun}."
        current = f" Filter on `{END_AT} IS NULL` for the current ones." if history else ""
        key = ("account_id", "id") if by_account else ("id",)
        self._derive(
            has_fixed_accounts=by_account,
            description=f"{grain} {self.summary}{current}",
            columns=(
                ACCOUNT_ID_COLUMN if by_account else _OWNER,
                _DERIVED_ID if self.append_only else _ID,
                *(_DERIVED.get(name) or field_column(self.node, name) for name in self.attributes),
                *self.own_columns,
                READ_AT_COLUMN,
                *([_IS_LISTED] if by_account else []),
                *([_HASHED] if any(column.personal for column in self.own_columns) else []),
                *([_CHANGES] if self.tracks_changes else []),
                *(VERSION_COLUMNS if history else ()),
            ),
            key=(*key, START_AT) if history else key,
            definition=f"edge={self.edge or 'account'} scd_type=SCD_TYPE_{2 if history else 1}",
        )

    @property
    def can_keep_history(self) -> bool:
        """Whether its rows are objects that are compared at each read, and so can have versions."""
        return self.merge is Merge.BY_ACCOUNT and not self.append_only

    @property
    def fields(self) -> tuple[str, ...]:
        """What to ask Meta for."""
        identity = ACTIVITY_IDENTITY if self.append_only else ("id",)
        sources = (_DERIVED_FROM.get(name, name) for name in self.attributes)
        return tuple(dict.fromkeys((*identity, *sources)))

    @property
    def light_fields(self) -> tuple[str, ...]:
        """`fields` without the free-form ones that make a page heavy."""
        heavy = {column.name for column in self.columns if column.holds_json} - _ALWAYS_READ
        return tuple(name for name in self.fields if name not in heavy)

    @property
    def tracked_columns(self) -> tuple[str, ...]:
        """The columns whose changes go to `object_changes`."""
        return tuple(name for name in _TRACKED if self.tracks_changes and name in self.schema)

    def columns_from(self, fields: Collection[str]) -> list[str]:
        """The columns that get their values from these fields."""
        return [name for name in self.attributes if _DERIVED_FROM.get(name, name) in fields]

    @property
    def content_columns(self) -> tuple[str, ...]:
        """The columns whose change makes a new version of an object."""
        ignored = {*self.key, READ_AT, END_AT, CHANGES, *VOLATILE}
        return tuple(name for name in self.schema if name not in ignored)


def configure_object(
    table: ObjectTable,
    *,
    fields: Iterable[str] = (),
    include_columns: Iterable[str] | None = None,
    exclude_columns: Iterable[str] | None = None,
    keeps_history: bool = False,
    hashed: Iterable[str] = (),
    keep_days: int | None = None,
) -> ObjectTable:
    """`table` with `fields` added, then its columns selected. Raises `CatalogError`."""
    if keeps_history and not table.can_keep_history:
        why = ", since its rows never change" if table.append_only else ""
        problem = f"{table.name} keeps no versions{why}. Leave scd_type at SCD_TYPE_1."
        raise CatalogError("scd_type", problem)
    known = [*KINDS[table.node], *table.schema]
    named = choose(fields, known, option="fields", noun=f"a readable field of {table.name}")
    attributes = (*table.attributes, *(name for name in named if name not in table.schema))
    kinds = choose(hashed, _HASHABLE, option="hash", noun="a kind of value that can be hashed")
    table = replace(table, attributes=attributes, keeps_history=keeps_history)
    table = replace(table, hashed=tuple(sorted(kinds)), keep_days=keep_days)

    optional = set(attributes) - {table.cursor, *table.required}
    dropped = unselected_columns(table, optional, include_columns, exclude_columns)
    return replace(table, attributes=tuple(name for name in attributes if name not in dropped))
