"""Shapes each analyst table by the settings, and places it beside its sources."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from meta_ads_dagster.catalog.derived import DerivedTable
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.catalog.totals import account_totals
from meta_ads_dagster.config.errors import SettingsError, suggest
from meta_ads_dagster.config.model import ANALYSTS_SOURCE, Config, Options
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import BUILT_IN, TOTALS_TABLE, TableConfig
from meta_ads_dagster.marts import analyst_tables
from meta_ads_dagster.marts.ad_days import REPORT
from meta_ads_dagster.marts.alerts.incidents import Watch, Watched
from meta_ads_dagster.marts.alerts.lag import CONVERSION_LAG
from meta_ads_dagster.marts.clients import with_client, with_variants
from meta_ads_dagster.marts.conversions import CONVERSIONS
from meta_ads_dagster.marts.currency import RATES_TABLE, exchange_rates, with_reporting_currency
from meta_ads_dagster.marts.naming import with_name_parts

INPUT_TABLES: Mapping[str, Table] = {
    **BUILT_IN,
    **{t.name: t for t in (account_totals(), exchange_rates(""), *analyst_tables({}))},
}
_ONE_FOR_THE_LAKE = {TOTALS_TABLE, RATES_TABLE, CONVERSION_LAG.name}
"""The lake has one of each of these, which serves the tables of every folder."""


def derived_configs(
    config: Config, sources: Sequence[TableConfig[Table]]
) -> list[TableConfig[Table]]:
    """The rates, and the derived tables that are enabled: one beside each source of its rows."""
    _refuse_unused_aliases(config)
    derived: list[TableConfig[Table]] = []
    if config.reporting_currency:
        # The totals and the report give the days that need a rate. Each input may give a currency.
        by_name = {source.table.name: source for source in reversed(sources)}
        inputs = {n: by_name[n] for n in (TOTALS_TABLE, REPORT.name, "ad_accounts") if n in by_name}
        rates = exchange_rates(config.reporting_currency)
        derived.append(replace(by_name[TOTALS_TABLE], table=rates, path=rates.name, inputs=inputs))
    for table in filter(config.enables, _defined(config, sources, config.exclude_accounts)):
        placed = list(_place(table, [*sources, *derived]))
        if table.name in config.named_tables and not placed:
            first = next(iter(table.needs))
            raise SettingsError(
                f"tables: {table.name} is built from {first}, which is not enabled. "
                f"Enable {first}, or take {table.name} out."
            )
        derived += placed
    for taken in {each.path for each in derived} & {source.path for source in sources}:
        raise SettingsError(f"{taken} is an analyst table's folder. Choose another destination.")
    return derived


def tables_of_client(settings: Settings, client: str) -> list[TableConfig[Table]]:
    """Every table, with the columns that it would have if there were no other client."""
    alone = settings.model_copy(update={"clients": {client: settings.clients[client]}})
    own = {
        table.name: table for table in _defined(alone, settings.tables, settings.excluded_accounts)
    }
    return [replace(c, table=own.get(c.table.name, c.table)) for c in settings.tables]


def _defined(
    options: Options, sources: Sequence[TableConfig[Table]], excluded_accounts: Sequence[str]
) -> list[DerivedTable]:
    """The analyst tables, with the columns that these options add. Raises `SettingsError`."""
    reports = [BUILT_IN[ANALYSTS_SOURCE], *(source.table for source in sources)]
    own = [each for each in reports if isinstance(each, Report) and each.name == ANALYSTS_SOURCE]
    windows = list(dict.fromkeys(window for report in own for window in report.window_keys))
    watched = {
        n: Watched(c.accounts, c.watch, c.monthly_budget) for n, c in options.clients.items()
    }
    watch = Watch(options.watch, watched, excluded_accounts)
    tables = _with_clients_conversions(options, windows, watch)
    if client_of := {id_: name for name, c in options.clients.items() for id_ in c.accounts}:
        tables = [with_client(table, client_of) for table in tables]
    if currency := options.reporting_currency:
        tables = [with_reporting_currency(table, currency) for table in tables]
    hint = f", or change one of the built-in conversions: {', '.join(CONVERSIONS)}"
    _refuse_repeated_columns(tables, "conversions", hint)
    named = {
        c.accounts: options.naming_of(n) for n, c in options.clients.items() if c.naming.stated()
    }
    tables = [with_name_parts(table, options.naming_of(None), named) for table in tables]
    _refuse_repeated_columns(tables, "naming")
    return tables


def _refuse_repeated_columns(tables: Sequence[DerivedTable], key: str, hint: str = "") -> None:
    for table in tables:
        [(name, times)] = Counter(column.name for column in table.columns).most_common(1)
        if times > 1:
            raise SettingsError(
                f"{key}: {table.name} already has a column {name}. Choose another name{hint}."
            )


def _refuse_unused_aliases(options: Options) -> None:
    conventions = [options.naming_of(client) for client in (None, *options.clients)]
    columns = {column for each in conventions for column in each.columns}
    for name in sorted({name for each in conventions for name in each.aliases} - columns):
        hint = suggest(name, sorted(columns), otherwise="Put each alias under its column's name.")
        raise SettingsError(f"naming.aliases: no pattern gives a column {name}. {hint}")


def _with_clients_conversions(
    options: Options, windows: Sequence[str], watch: Watch
) -> list[DerivedTable]:
    def defined(conversions: Mapping[str, tuple[str, ...]]) -> Sequence[DerivedTable]:
        return analyst_tables({**options.conversions, **conversions}, windows, watch)

    clients = [client for client in options.clients.values() if client.conversions]
    own = {client.accounts: defined(client.conversions) for client in clients}
    widest = defined({name: types for c in clients for name, types in c.conversions.items()})
    return [
        with_variants(table, {ids: tables[n] for ids, tables in own.items()}, widest[n])
        for n, table in enumerate(defined({}))
    ]


def _place(
    table: DerivedTable, sources: Sequence[TableConfig[Table]]
) -> Iterator[TableConfig[DerivedTable]]:
    first, *others = table.needs
    candidates = [source for source in sources if source.table.name == first]
    for main in candidates:
        inputs = {first: main}
        for name in others:
            named = (source for source in sources if source.table.name == name)
            is_shared = not _ONE_FOR_THE_LAKE.isdisjoint((name, first))
            if beside := [each for each in named if is_shared or _together(each, main)]:
                inputs[name] = beside[0]
        origin = PurePosixPath(main.path)
        shares_folder = sum(_folder(other) == origin.parent for other in candidates) > 1
        suffix = f"_{origin.name}" if shares_folder and origin.name != first else ""
        yield derived_config(table, str(origin.with_name(table.name + suffix)), inputs)


def derived_config(
    table: DerivedTable, path: str, inputs: Mapping[str, TableConfig[Table]]
) -> TableConfig[DerivedTable]:
    """The table in this folder, for the accounts and days of its first input."""
    main = next(iter(inputs.values()))
    return TableConfig(
        table=replace(table, definition=_definition(table, inputs)),
        path=path,
        accounts=main.accounts,
        start_date=main.start_date,
        lookback_days=main.lookback_days,
        inputs=inputs,
    )


def _definition(table: DerivedTable, inputs: Mapping[str, TableConfig[Table]]) -> str:
    """The table's definition with its inputs', so that a change of either rebuilds the rows."""
    if table.keeps_rows:
        return table.definition
    terms = [table.definition]
    for name, source in inputs.items():
        enabled = [column for column in table.needs[name] if column in source.table.schema]
        terms.append(f"{name}={source.path}({','.join(enabled)})")
        if isinstance(source.table, Report):
            terms.append(f"action_columns={source.table.action_columns}")
    return " ".join(terms)


def _folder(config: TableConfig[Table]) -> PurePosixPath:
    return PurePosixPath(config.path).parent


def _together(one: TableConfig[Table], other: TableConfig[Table]) -> bool:
    """Whether the two are in one folder and have an account in common."""
    apart = one.accounts and other.accounts and set(one.accounts).isdisjoint(other.accounts)
    return _folder(one) == _folder(other) and not apart
