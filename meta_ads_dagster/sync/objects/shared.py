"""What a reader for all accounts at once is given and gives back, and how that is merged by id.

Such a reader has a source that accounts may share, such as a Facebook Page.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar

import polars as pl

from meta_ads_dagster.catalog.object_table import HASHED, ObjectTable
from meta_ads_dagster.catalog.table import READ_AT
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.errors import ReadFailed
from meta_ads_dagster.graph.objects.listing import Listing
from meta_ads_dagster.lake.schema import ACCOUNT, conform
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.planning.request import Mode
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.load import Load
from meta_ads_dagster.sync.personal import erased_keys, redacted
from meta_ads_dagster.sync.step import Step


@dataclass(frozen=True)
class ReadInput:
    settings: Settings
    lake: Lake
    wanted: frozenset[str]
    """The ids of all accounts that the table is kept for."""
    accounts: Sequence[Account]
    """Those that are due."""
    from_scratch: frozenset[str]
    """The ids of those for which everything is to be read, and not only what is new."""
    cursors: Mapping[str, str]
    """By account, the `Outcome.cursor` of its last read, if it has had one."""
    notices: Mapping[str, set[str]]
    """By account, the causes of that read's notices."""
    stored: pl.LazyFrame
    needed: Mapping[str, pl.LazyFrame]
    """By name, all accounts' current rows of the tables that it `needs`."""
    now: datetime


@dataclass
class Outcome:
    """What a read has to say about one account."""

    errors: list[ReadFailed] = field(default_factory=list)
    has_answer: bool = True
    """False if all that was asked for has failed."""
    notices: dict[str, str] = field(default_factory=dict)
    """Each message, by its cause."""
    cursor: str = ""
    """How far the reader has come, in its own format. It is stored after the rows."""


@dataclass
class SharedRead:
    rows: pl.DataFrame
    """Those that Meta gave. A null among them keeps the stored value."""
    owners: pl.DataFrame
    """The `id` and `account_id` of those to store, and of stored ones whose account has changed."""
    outcomes: Mapping[str, Outcome]


@dataclass(frozen=True)
class SharedReader(ABC):
    """The reader of a table with `Merge.BY_ID`."""

    config: TableConfig[ObjectTable]

    comes_first: ClassVar[bool] = False

    @abstractmethod
    async def read(self, given: ReadInput) -> SharedRead: ...

    @abstractmethod
    async def trial(self, client: AccountClient) -> Listing:
        """Asks for a little, as a sync would, and raises what would fail one."""

    @abstractmethod
    def calls(self, objects: int, mode: Mode) -> int:
        """About how many calls it takes to read an account that had this many objects."""


def shared_load(step: Step, config: TableConfig[ObjectTable], read: SharedRead) -> Load:
    """The rows that are new or differ, joined to the stored ones, of which none is dropped."""
    table, stored = config.table, step.state.rows(config)
    schema = stored.collect_schema()
    old = stored.filter(pl.col("id").is_in(read.owners["id"].implode())).collect()
    new = old.update(conform(read.rows.lazy(), schema).collect(), on="id", how="full")
    new = new.drop(ACCOUNT).join(read.owners, on="id").select(schema.names())
    if table.is_personal:
        # The stored values stay, since a later read could only lack some, or undo a redaction.
        personal = (column.name for column in table.columns if column.personal)
        final = old.drop_nulls(table.final_with).select("id", HASHED, *personal)
        new = new.update(final, on="id", include_nulls=True)
        new = redacted(table, new, erased_keys(step.run.lake), step.read_at)

    content = pl.struct(pl.exclude(READ_AT)).hash()
    new = new.filter(~content.is_in(old.select(content).to_series().implode()))
    is_replaced = pl.col("id").is_in(new["id"].implode())
    replaced = old.filter(is_replaced)
    scope = Scope.of_rows(pl.concat([new, replaced]).lazy(), by_day=False)
    if replaced.is_empty():
        return Load(config, new.lazy(), scope, appends=True)
    return Load(config, pl.concat([stored.filter(~is_replaced), new.lazy()]), scope)
