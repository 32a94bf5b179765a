"""From the tables that a config chooses to `Settings.tables`.

The catalog applies each table's options. Then each gets its folder, accounts and dates, and no two
may collide.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from meta_ads_dagster.catalog.choices import CatalogError
from meta_ads_dagster.catalog.derived import DerivedTable
from meta_ads_dagster.catalog.leads import LEADS
from meta_ads_dagster.catalog.object_table import ObjectTable, configure_object
from meta_ads_dagster.catalog.objects import OBJECTS, THUMBNAILS
from meta_ads_dagster.catalog.report import SETTLING_DAYS, Report
from meta_ads_dagster.catalog.report_options import configure_report, custom_report
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.catalog.totals import account_totals
from meta_ads_dagster.config.derived import derived_config, derived_configs
from meta_ads_dagster.config.errors import Mistakes, Place, SettingsError, suggest
from meta_ads_dagster.config.model import (
    ANALYSTS_SOURCE,
    Config,
    ReportShape,
    TableOptions,
    misplaced_key_hint,
)
from meta_ads_dagster.config.table_config import (
    BUILT_IN,
    DEFAULT_LOOKBACK_DAYS,
    TOTALS_TABLE,
    WITHOUT_OPTIONS,
    TableConfig,
)
from meta_ads_dagster.marts.currency import RATES_TABLE
from meta_ads_dagster.marts.fivetran import FIVETRAN_FOLDER, FIVETRAN_TABLES

DEFAULT_TABLES = tuple(name for name, table in BUILT_IN.items() if table.default)
CONFIGURABLE_REPORT = "ad_insights"
SHAPE_OPTIONS = tuple(ReportShape.model_fields)
_CLICK_WINDOW_DAYS = (28, 7, 1)


@dataclass(frozen=True)
class Choice:
    """One table as a file asks for it. A name that is not built in is a custom report's."""

    name: str
    options: TableOptions
    place: Place
    option_places: Mapping[str, Place] = field(default_factory=dict)
    """Where an option was written, if not directly under `place`."""

    def place_of(self, option: str) -> Place:
        """Return where to report a mistake in `option`."""
        return self.option_places.get(option, self.place / option)


def choices_of(config: Config, place: Place) -> Iterator[Choice]:
    """Yield the objects and reports that the config enables."""
    listed, extra = config.tables or {}, config.extra_tables
    names = [*(DEFAULT_TABLES if config.tables is None else listed), *extra]
    for name in dict.fromkeys([*names, *_needed(config)]):
        if name in BUILT_IN and name not in config.exclude_tables:
            added = extra[name].stated() if name in extra else {}
            options = listed.get(name, TableOptions()).model_copy(update=added)
            here = place / "extra_tables" / name
            own = here if name in extra and name not in listed else place / "tables" / name
            yield Choice(name, options, own, {option: here / option for option in added})
    if config.thumbnails and THUMBNAILS.name not in (*listed, *extra, *config.exclude_tables):
        yield Choice(THUMBNAILS.name, TableOptions(), place / "thumbnails")
    for name, report in config.custom_reports.items():
        if name not in BUILT_IN and name not in config.exclude_tables:
            options = TableOptions.model_construct(**report.stated())
            yield Choice(name, options, place / "custom_reports" / name)


def _needed(config: Config) -> dict[str, str]:
    """Return the tables that come with the named ones, each with one that it comes with."""
    named = sorted(config.named_tables.intersection(OBJECTS))
    return {need: name for name in named for need in OBJECTS[name].needs}


def misnamed_tables(config: Config, place: Place) -> Iterator[tuple[Place, str]]:
    """Yield what is wrong with the names that `choices_of` passes over."""
    known = [*BUILT_IN, *WITHOUT_OPTIONS, *config.custom_reports]
    lists = {
        "tables": config.tables or {},
        "extra_tables": config.extra_tables,
        "exclude_tables": dict.fromkeys(config.exclude_tables, TableOptions()),
    }
    for key, tables in lists.items():
        for name, options in tables.items():
            spot = place / key / name
            if name in WITHOUT_OPTIONS and options.stated():
                yield spot, "takes no options. It follows the tables that it is built from."
            elif name in config.custom_reports and name not in BUILT_IN and options.stated():
                yield spot, "is a custom report. Move its options to custom_reports."
            elif name == RATES_TABLE and key != "exclude_tables" and not config.reporting_currency:
                yield spot, "needs reporting_currency. Set that, or remove this table."
            elif name not in known:
                otherwise = "See docs/tables.md, or define it under custom_reports."
                hint = misplaced_key_hint(name) or suggest(name, known, otherwise=otherwise)
                yield spot, f"unknown table. {hint}"
    for name in config.exclude_tables:
        spot = place / "exclude_tables" / name
        if name == TOTALS_TABLE:
            yield spot, "is always loaded, since the reports are checked against it. Remove it."
        elif name == RATES_TABLE and config.reporting_currency:
            yield spot, "is needed for reporting_currency. Remove one of the two."
        elif user := _needed(config).get(name):
            yield spot, f"is needed for {user}. Remove one of the two."
        elif name in config.extra_tables:
            yield spot, "is under extra_tables too. Remove one of the two."
    if config.automation.leads_cron and not config.enables(LEADS):
        yield place / "automation" / "leads_cron", "needs leads under extra_tables. Add it there."
    for name in config.custom_reports:
        if name in BUILT_IN:
            yield place / "custom_reports" / name, "is a built-in table's name. Choose another."


def _lookback_of(choice: Choice, config: Config) -> int | None:
    """Return the lookback that was set for a table or for all, if any."""
    own = choice.options.custom_insights_lookback_window
    return config.custom_insights_lookback_window if own is None else own


def build_table(choice: Choice, config: Config) -> ObjectTable | Report:
    """Return the table with its options applied, or raise the mistake in them."""
    built_in = BUILT_IN.get(choice.name)
    try:
        if not (built_in and built_in.is_personal):
            _refuse(choice, ("hash", "keep_days"), "is for personal data, as in leads. Remove it.")
        if isinstance(built_in, ObjectTable):
            return _object(built_in, choice)
        return _report(built_in, choice, config)
    except CatalogError as error:
        raise choice.place_of(error.option).mistake(str(error)) from None


def _object(table: ObjectTable, choice: Choice) -> ObjectTable:
    options = choice.options
    for_reports = [*SHAPE_OPTIONS, "action_columns", "custom_insights_lookback_window"]
    # Only a log of events has days to start from.
    if not table.append_only:
        for_reports.append("start_date")
    _refuse(choice, for_reports, f"is for reports, and {table.name} holds objects. Remove it.")
    return configure_object(
        table,
        fields=options.fields or (),
        include_columns=options.include_columns,
        exclude_columns=options.exclude_columns,
        keeps_history=options.scd_type == "SCD_TYPE_2",
        hashed=options.hash or (),
        keep_days=options.keep_days,
    )


def _report(built_in: Report | None, choice: Choice, config: Config) -> Report:
    options = choice.options
    if options.scd_type == "SCD_TYPE_2":
        raise CatalogError("scd_type", "SCD_TYPE_2 is for objects. A report has a row per day.")
    if built_in and built_in.name != CONFIGURABLE_REPORT:
        problem = f"is fixed in {built_in.name}. Use a custom report to choose it."
        further = {"action_attribution_windows"} if built_in.name == ANALYSTS_SOURCE else set()
        _refuse(choice, set(SHAPE_OPTIONS) - further, problem)
        report, added = built_in, options.fields or ()
    else:
        windows = options.action_attribution_windows
        added = ()
        report = custom_report(
            choice.name,
            level=options.level or "ad",
            breakdowns=options.breakdowns or (),
            action_breakdowns=options.action_breakdowns,
            time_increment=options.time_increment or 1,
            action_report_time=options.action_report_time,
            windows=_windows_within(_lookback_of(choice, config)) if windows is None else windows,
            fields=options.fields,
        )
    return configure_report(
        report,
        fields=added,
        windows=options.action_attribution_windows or (),
        include_columns=options.include_columns,
        exclude_columns=options.exclude_columns,
        action_columns=options.action_columns or config.action_columns,
    )


def _windows_within(lookback: int | None) -> tuple[str, ...]:
    """Return the longest click window whose late conversions the lookback still sees."""
    days = next((days for days in _CLICK_WINDOW_DAYS if days <= (lookback or 0)), None)
    return (f"{days}d_click", "1d_view") if days else ()


def _refuse(choice: Choice, options: Collection[str], problem: str) -> None:
    for option in choice.options.stated():
        if option in options:
            raise CatalogError(option, problem)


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
    lookback = _lookback_of(choice, config)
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
    return (*objects, totals, *reports, *derived, *_fivetran_configs(config, chosen))


def unknown_name_notices(tables: Sequence[TableConfig[Table]]) -> list[str]:
    """Return a notice for each field or breakdown that is passed on to Meta unchecked."""
    return [
        f"{each.path}: {name} is not in this release's list of Meta's names. "
        "It is sent as written, and its values are stored as text."
        for each in tables
        if isinstance(each.table, Report)
        for name in each.table.unknown_names
    ]


def with_fivetran_sources(choices: Iterable[Choice], config: Config, place: Place) -> list[Choice]:
    """Return the choices, with the tables and fields that Fivetran's tables need added."""
    chosen = {choice.name: choice for choice in choices}
    for table in FIVETRAN_TABLES if config.fivetran_schema else ():
        for name, columns in table.needs.items():
            if name in config.exclude_tables:
                continue
            choice = chosen.setdefault(
                name, Choice(name, TableOptions(), place / "fivetran_schema")
            )
            if name in OBJECTS and (added := [c for c in columns if c not in OBJECTS[name].schema]):
                fields = (*(choice.options.fields or ()), *added)
                options = choice.options.model_copy(update={"fields": fields})
                chosen[name] = replace(choice, options=options)
    return list(chosen.values())


def _fivetran_configs(
    config: Config, sources: Sequence[TableConfig[Table]]
) -> Iterator[TableConfig[DerivedTable]]:
    """Yield Fivetran's tables, which share one folder wherever their sources are."""
    if not config.fivetran_schema:
        return
    for source in sources:
        if source.path.partition("/")[0] == FIVETRAN_FOLDER:
            raise SettingsError(
                f"fivetran_schema keeps its tables in the folder {FIVETRAN_FOLDER}, so "
                f"{source.path} cannot be there. Choose another destination."
            )
    by_name = {source.table.name: source for source in sources}
    for table in FIVETRAN_TABLES:
        if next(iter(table.needs)) in by_name:
            inputs = {name: by_name[name] for name in table.needs if name in by_name}
            yield derived_config(table, f"{FIVETRAN_FOLDER}/{table.name}", inputs)
