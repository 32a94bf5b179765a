"""Gives each chosen table its folder, accounts and dates, and checks that no two collide."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from meta_ads_dagster.catalog import SETTLING_DAYS, ObjectTable, Report, Table, account_totals
from meta_ads_dagster.config.choices import Choice, build_table, lookback_of
from meta_ads_dagster.config.derived import derived_configs
from meta_ads_dagster.config.errors import Mistakes
from meta_ads_dagster.config.fivetran import fivetran_configs
from meta_ads_dagster.config.model import Config
from meta_ads_dagster.config.table_config import DEFAULT_LOOKBACK_DAYS, TOTALS_TABLE, TableConfig


def table_configs(
    choices: list[Choice], config: Config, mistakes: Mistakes
) -> list[TableConfig[Table]]:
    """Return one table config per folder. Choices that differ only in their accounts share one."""
    tables: dict[str, TableConfig[Table]] = {}
    owners: dict[str, Choice] = {}
    for choice in choices:
        with mistakes.gather():
            table = _table_config(choice, config)
            # Dagster joins the parts of an asset key like this where it needs a single name.
            name = table.path.replace("/", "__")
            if name in tables:
                table = _merge(tables[name], table, owners[name], choice)
            tables[name] = table
            owners.setdefault(name, choice)

    folders = {table.path for table in tables.values()}
    for name, table in tables.items():
        for outer in folders.intersection(map(str, PurePosixPath(table.path).parents)):
            problem = f"{table.path} is inside the table {outer}. Choose another destination."
            mistakes.add(owners[name].place.mistake(problem))
    return list(tables.values())


def _table_config(choice: Choice, config: Config) -> TableConfig[Table]:
    options = choice.options
    if options.accounts == ():
        raise choice.place_of("accounts").mistake("is empty. List an account, or remove the key.")
    lookback = lookback_of(choice, config)
    return TableConfig(
        table=build_table(choice, config),
        path=options.destination or choice.name,
        accounts=options.accounts,
        start_date=options.start_date or config.start_date,
        lookback_days=DEFAULT_LOOKBACK_DAYS if lookback is None else lookback,
    )


def _merge(
    first: TableConfig[Table], second: TableConfig[Table], owner: Choice, choice: Choice
) -> TableConfig[Table]:
    if replace(first, accounts=second.accounts) != second:
        raise choice.place.mistake(
            f"its destination is taken by a different table ({owner.place}). "
            "Give both the same options, or give one another destination."
        )
    if first.accounts is None or second.accounts is None:
        return replace(first, accounts=None)
    return replace(first, accounts=tuple(dict.fromkeys(first.accounts + second.accounts)))


def assign_accounts(
    tables: list[TableConfig[Table]], config: Config, notices: list[str]
) -> tuple[list[TableConfig[Table]], tuple[str, ...]]:
    """Return the tables that have an account to load, and all the accounts that are named."""

    def allowed(accounts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each for each in accounts if each not in excluded))

    excluded = set(config.exclude_accounts)
    shared = () if config.accounts == "all" else allowed(config.accounts)
    named = allowed((*shared, *(each for table in tables for each in table.accounts or ())))
    # A table without a list of its own must not gain the accounts that only other tables name.
    inherited = None if config.accounts == "all" or named == shared else shared

    assigned = [
        replace(table, accounts=inherited if table.accounts is None else allowed(table.accounts))
        for table in tables
    ]
    if inherited == () and (idle := [each.path for each in tables if each.accounts is None]):
        notices.append(
            f"No account is set for {', '.join(idle)}, so nothing is loaded there. "
            "Set META_ADS_ACCOUNT_IDS, or accounts at the top of the file."
        )
    return [table for table in assigned if table.accounts != ()], named


def with_totals_and_derived(
    chosen: Sequence[TableConfig[Table]], config: Config
) -> tuple[TableConfig[Table], ...]:
    """Return every table in the order of `Settings.tables`."""
    objects = [each for each in chosen if isinstance(each.table, ObjectTable)]
    reports = [each for each in chosen if isinstance(each.table, Report)]
    windows = (w for each in chosen if isinstance(each.table, Report) for w in each.table.windows)
    totals = TableConfig(
        account_totals(windows), TOTALS_TABLE, None, config.start_date, SETTLING_DAYS
    )
    derived = derived_configs(config, [*objects, totals, *reports])
    return (*objects, totals, *reports, *derived, *fivetran_configs(config, chosen))


def unknown_name_notices(tables: Sequence[TableConfig[Table]]) -> list[str]:
    """Return a notice for each field or breakdown that is passed on to Meta unchecked."""
    return [
        f"{each.path}: {name} is not in this release's list of Meta's names. "
        "It is sent as written, and its values are stored as text."
        for each in tables
        if isinstance(each.table, Report)
        for name in each.table.unknown_names
    ]
