"""The validated settings, whichever variables and files they came from."""

from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any

from pydantic import GetPydanticSchema

from meta_ads_dagster.catalog.derived import DerivedTable, RatesTable
from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.catalog.totals import Totals
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.model import Options
from meta_ads_dagster.config.table_config import (
    ANALYST_SOURCES,
    ANALYST_TABLES,
    BUILT_IN,
    TableConfig,
    TableT,
    is_config_of,
)
from meta_ads_dagster.marts.currency import RATES_TABLE

_UNCHECKED = GetPydanticSchema(lambda _, handler: handler(Any))


class Settings(Options):
    """Everything that a sync needs to know, except the secrets.

    It has the `Options` as they were written, and the lake, accounts and tables worked out.
    """

    lake: str
    """An absolute folder, or an `s3://`, `abfss://` or `gs://` URI."""
    accounts: tuple[str, ...] = ()
    """Every account named anywhere and not excluded, without `act_`."""
    all_accounts: bool = False
    """Whether to add every account that the token can read, less `excluded_accounts`."""
    excluded_accounts: tuple[str, ...] = ()
    tables: Annotated[tuple[TableConfig[Table], ...], _UNCHECKED] = ()
    """Every table that is enabled: the objects, the totals, the reports, the derived tables."""
    excluded_tables: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    """What to tell the user once per sync."""

    @cached_property
    def objects(self) -> tuple[TableConfig[ObjectTable], ...]:
        """The tables of ad objects."""
        return self._of_type(ObjectTable)

    @cached_property
    def totals(self) -> TableConfig[Totals]:
        """`account_totals`, which is always kept."""
        return self._of_type(Totals)[0]

    @cached_property
    def reports(self) -> tuple[TableConfig[Report], ...]:
        """The Insights reports, without the totals."""
        return self._of_type(Report)

    @cached_property
    def rates(self) -> tuple[TableConfig[RatesTable], ...]:
        """`exchange_rates`, if there is a reporting currency."""
        return self._of_type(RatesTable)

    @cached_property
    def derived(self) -> tuple[TableConfig[DerivedTable], ...]:
        """The tables that are built from others."""
        return self._of_type(DerivedTable)

    def table(self, path: str) -> TableConfig[Table]:
        """The table in this folder of the lake. Raises `KeyError` if none is enabled there."""
        return self._by_path[path]

    def tables_named(self, name: str, account: str) -> list[TableConfig[Table]]:
        """The tables of this built-in name that are kept for the account, in any folder."""
        return [each for each in self.tables if each.table.name == name and each.is_for(account)]

    def table_for(self, name: str, account: str) -> TableConfig[Table] | None:
        """The first table of this built-in name that is kept for the account."""
        return next(iter(self.tables_named(name, account)), None)

    @cached_property
    def _by_path(self) -> dict[str, TableConfig[Table]]:
        return {config.path: config for config in self.tables}

    def upstream(self, config: TableConfig[Table]) -> tuple[str, ...]:
        """The tables that it depends on: a derived table's sources, or a report's totals."""
        return (self.totals.path,) if is_config_of(config, Report) else config.sources

    def with_upstream(self, paths: Iterable[str]) -> list[TableConfig[Table]]:
        """These tables, and all that they depend on, directly or not."""
        needed = set(paths)
        for config in reversed(self.tables):
            if config.path in needed:
                needed.update(self.upstream(config))
        return [config for config in self.tables if config.path in needed]

    def with_downstream(self, paths: Iterable[str]) -> list[TableConfig[Table]]:
        """These tables, and all that are built from them, directly or not."""
        found = set(paths)
        for config in self.tables:
            if found.intersection(config.sources):
                found.add(config.path)
        return [config for config in self.tables if config.path in found]

    def _of_type(self, kind: type[TableT]) -> tuple[TableConfig[TableT], ...]:
        return tuple(config for config in self.tables if is_config_of(config, kind))

    def excluded_by(self, path: str) -> str | None:
        """The name under `exclude_tables` that turns this table off: its own, or its source's."""
        name = path.rpartition("/")[2]
        if name in self.excluded_tables:
            return name
        return self.excluded_by(ANALYST_SOURCES[name]) if name in ANALYST_SOURCES else None

    def how_to_enable(self, path: str) -> str:
        """What to change in the settings to turn this table on."""
        if path == RATES_TABLE:
            return "set reporting_currency"
        if name := self.excluded_by(path):
            return f"take {name} out of exclude_tables"
        is_known = path in BUILT_IN or path in ANALYST_TABLES
        return "add it to extra_tables" if is_known else "put it back in the settings"

    def not_refreshed(self, path: str) -> str | None:
        """What to say of a table that is in the lake, if these settings no longer refresh it."""
        if path in self._by_path:
            return None
        return (
            f"{path} is not enabled, so it is no longer refreshed. To refresh it, "
            f"{self.how_to_enable(path)}. If nothing needs it, delete its folder."
        )

    def client_of(self, account: str) -> str | None:
        """The client that has this account, if any."""
        return next((name for name, c in self.clients.items() if account in c.accounts), None)

    def refuse_excluded(self, accounts: Iterable[str]) -> None:
        """Raise `SettingsError` if one of these accounts is never to be loaded."""
        for account in sorted(set(accounts).intersection(self.excluded_accounts)):
            raise SettingsError(
                f"The settings exclude account {account}. To load it, take it out of "
                "exclude_accounts."
            )

    def require_accounts(self) -> None:
        """Raise `SettingsError` unless there is an account to load."""
        if self.accounts or self.all_accounts:
            return
        if self.excluded_accounts:
            raise SettingsError(
                "No ad account is left after exclude_accounts. Exclude fewer, or set "
                "META_ADS_ACCOUNT_IDS to other ids or to all."
            )
        raise SettingsError(
            "No ad account is set. Set META_ADS_ACCOUNT_IDS to your account ids or to all, "
            "or list them under accounts in meta_ads.yaml."
        )
