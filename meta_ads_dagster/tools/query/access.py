"""What a reader may see of the lake: which tables, and which of their rows and columns."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from meta_ads_dagster.catalog.objects import personal_table
from meta_ads_dagster.catalog.sent_reports import SENT_REPORTS
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.accounts import client_named
from meta_ads_dagster.config.credentials import load_lake
from meta_ads_dagster.config.derived import tables_of_client
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.commits import REPLACED
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.schema import ACCOUNT_AS_TEXT
from meta_ads_dagster.lake.tables import Snapshot
from meta_ads_dagster.marts.clients import CLIENT
from meta_ads_dagster.tools.query.names import open_table


@dataclass
class Access:
    """One client's view of the lake, or everyone's."""

    settings: Settings
    client: str | None = None
    shows_personal: bool = True
    is_confined: bool = False
    """Whether a query reaches only `tables`, and no file. With a client, that is always so."""

    def __post_init__(self) -> None:
        # An empty name, as from a shell variable that is not set, must not mean all clients.
        if self.client is not None:
            self.client, self.is_confined = client_named(self.settings, self.client), True

    @property
    def accounts(self) -> tuple[str, ...]:
        """The client's accounts, or none if there is no client."""
        return self.settings.clients[self.client].accounts if self.client else ()

    @cached_property
    def tables(self) -> list[TableConfig[Table]]:
        """The tables that may be seen, without the columns that only other clients have."""
        return [
            config
            for config in self._defined.values()
            if (self.shows_personal or not config.table.is_personal)
            and (not self.client or any(map(config.is_for, self.accounts)))
        ]

    @cached_property
    def _defined(self) -> dict[str, TableConfig[Table]]:
        settings = self.settings
        tables = tables_of_client(settings, self.client) if self.client else settings.tables
        return {config.path: config for config in tables}

    def open(self, name: str) -> Snapshot:
        """The table that a user's name stands for."""
        personal = (c.table.name for c in self._defined.values() if c.table.is_personal)
        if not self.shows_personal and name.lower().rpartition(".")[2] in personal:
            raise MetaAdsError(
                f"{name} holds personal data, which is hidden unless the server is started with "
                "--allow-leads."
            )
        return open_table(self.settings, name, self.tables if self.is_confined else None)

    def loaded(self) -> dict[str, Snapshot]:
        """The tables that a listing shows, by the names that a query gives them."""
        paths = [folder + c.path for folder in ("", f"{REPLACED}/") for c in self.tables]
        if not self.is_confined:
            paths.append(SENT_REPORTS.name)
        opened = map(load_lake(self.settings).open, paths)
        return {table.path.replace("/", "."): table for table in opened if table}

    def columns(self, source: Snapshot) -> dict[str, str]:
        """The stored columns that may be seen, each with its description."""
        if not self.shows_personal and personal_table(source.definition):
            # The settings have since given its folder to another table.
            raise MetaAdsError(f"{source.path} holds personal data, which is hidden.")
        stored = source.comments
        config = self._defined.get(source.path.removeprefix(f"{REPLACED}/"))
        columns = config.table.columns if config else ()
        described = {c.name: c.description for c in columns if c.name in stored}
        # A derived table also has the columns of other clients' conversions and names.
        return described if self.client and config and config.sources else stored | described

    def rows(self, source: Snapshot) -> pl.LazyFrame:
        """The stored rows that may be seen."""
        rows = stored_rows(source).select(columns := list(self.columns(source)))
        if self.client and CLIENT.name in columns:
            # Until the next sync, an account that has changed hands has its former client's name.
            rows = rows.with_columns(pl.lit(self.client).alias(CLIENT.name))
        if self.client and {"object_type", "object_id"}.issubset(columns):
            # An alert on a client's budget stays with its account, which may have changed hands.
            is_on_a_client = pl.col("object_type").eq_missing("client")
            rows = rows.filter(~is_on_a_client | (pl.col("object_id") == self.client))
        return rows.filter(ACCOUNT_AS_TEXT.is_in(self.accounts)) if self.client else rows

    def count(self, source: Snapshot) -> int:
        with storage_errors("read", source.uri):
            return int(self.rows(source).select(pl.len()).collect(engine="streaming").item())
