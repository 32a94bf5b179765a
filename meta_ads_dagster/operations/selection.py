"""The tables, accounts and days that a caller names, checked against the settings."""

import re
from datetime import date, datetime, timedelta

from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.accounts import Names, UnknownClient, as_texts, select_accounts
from meta_ads_dagster.config.errors import SettingsError, suggest
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import ANALYST_TABLES, TableConfig
from meta_ads_dagster.config.values import ZONE_EXTREMES, parse_day
from meta_ads_dagster.config.variables import ENV_FILE, MIRROR_URL, read_variable
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.marts.currency import RATES_TABLE
from meta_ads_dagster.planning.request import Mode
from meta_ads_dagster.wording import printable


def select_tables(settings: Settings, names: Names) -> frozenset[str] | None:
    """The folders of the named tables, or None if none is named.

    A table may be given by its folder or by its name, which stands for all tables of that name.
    """
    paths: set[str] = set()
    known: dict[str, set[str]] = {}
    for config in settings.tables:
        for name in (config.path, config.path.rpartition("/")[2], config.table.name):
            known.setdefault(name.lower(), set()).add(config.path)
    for name in re.findall(r"[^\s,;]+", ",".join(as_texts(names)).lower()):
        if name in known:
            paths |= known[name]
        elif name in (*OBJECTS, *REPORTS, *ANALYST_TABLES, RATES_TABLE):
            hint = settings.how_to_enable(name)
            raise SettingsError(f"The table {name} is not enabled. To enable it, {hint}.")
        else:
            hint = suggest(name, known, otherwise="See docs/tables.md.")
            raise SettingsError(f"There is no table {name!r}. {hint}")
    # Text without a name comes from a shell variable that is not set, and must not mean all.
    if not paths and as_texts(names):
        raise SettingsError("--tables is empty. Name a table, or leave it out for all tables.")
    return frozenset(paths) or None


def analyst_tables_and(settings: Settings, names: Names) -> list[TableConfig[Table]]:
    """The analyst tables that are enabled, and the named tables."""
    named = select_tables(settings, names) or ()
    return [c for c in settings.tables if c.table.name in ANALYST_TABLES or c.path in named]


def has_mirror(settings: Settings) -> bool:
    """Whether there is one. `mirror_tables` counts, so that a lost URL cannot hide an erasure."""
    return bool(read_variable(MIRROR_URL) or settings.mirror_tables)


def mirror_url() -> str:
    if not (url := read_variable(MIRROR_URL)):
        raise SettingsError(
            "The mirror has no URL, so no change or erasure reaches it. Put "
            f"{MIRROR_URL}=postgresql://user:password@host/database in {ENV_FILE.absolute()}."
        )
    return url


def mirrored_tables(settings: Settings) -> list[TableConfig[Table]]:
    """The tables to copy to the mirror. A wrong name under `mirror_tables` stops no other."""
    wrong = misnamed_mirror_tables(settings)
    return analyst_tables_and(settings, [n for n in settings.mirror_tables if n not in wrong])


def misnamed_mirror_tables(settings: Settings) -> dict[str, str]:
    """The error of each name under `mirror_tables` that is not an enabled table's."""
    errors = {}
    for name in settings.mirror_tables:
        try:
            select_tables(settings, name)
        except SettingsError as error:
            errors[name] = str(error)
    return errors


def select_account_ids(
    settings: Settings, ledger: Ledger, accounts: Names, client: Names = None
) -> list[str]:
    """The ids of these accounts, given by id or name, and of this client's accounts."""
    names = {id_: ledger.account_state(id_).name for id_ in ledger.accounts_named}
    try:
        return select_accounts(settings, names, accounts, client)
    except UnknownClient as error:
        raise SettingsError(str(error), *_former_clients(settings, ledger)) from None


def _former_clients(settings: Settings, ledger: Ledger) -> list[str]:
    """Lines that list the accounts without a client, one of which the user may have meant."""
    if not (ids := [id_ for id_ in ledger.accounts_named if not settings.client_of(id_)]):
        return []
    return [
        "If the client has left the settings, give its accounts with --accounts instead. "
        "These accounts of the lake have no client:",
        *(f"  {id_} {printable(ledger.account_state(id_).name)}".rstrip() for id_ in ids),
    ]


def select_mode(since: object, until: object, full_refresh: bool, audit: bool) -> Mode:
    """The mode that a sync's options ask for. Raises `SettingsError` if they conflict."""
    if until and not since:
        raise SettingsError("--to needs --from (in Python, until needs since).")
    given = {Mode.REREAD: since, Mode.FULL_REFRESH: full_refresh, Mode.AUDIT: audit}
    if len(modes := [mode for mode, is_given in given.items() if is_given]) > 1:
        raise SettingsError("Give only one of --from, --full-refresh and --audit.")
    return modes[0] if modes else Mode.REFRESH


def days_ago(day: date | str | None) -> int | None:
    """0 for `today` and 1 for `yesterday`, whose dates depend on the account. Otherwise None."""
    return {"today": 0, "yesterday": 1}.get(str(day).strip().lower())


def select_day(day: date | str, today: date) -> date:
    """The day that a date, `today` or `yesterday` names."""
    ago = days_ago(day)
    return parse_day(str(day)) if ago is None else today - timedelta(days=ago)


def select_days(
    since: date | str, until: date | str | None, start: date, now: datetime
) -> tuple[Days, list[str]]:
    """The days from `since` to `until` or today, and a note if they had to begin at `start`.

    `today` and `yesterday` give all the dates that they may have in any time zone.
    """
    if (days_ago(since), days_ago(until)) == (0, 1):
        raise SettingsError("--from today comes after --to.")
    earliest, latest = ((now + offset).date() for offset in ZONE_EXTREMES)
    first, last = select_day(since, earliest), select_day(until or "today", latest)
    if days_ago(since) is not None:
        first = max(first, start)
    if first > min(last, latest):
        raise SettingsError(f"--from {first} comes after {'today' if first > latest else '--to'}.")
    hint = "To load earlier days, set META_ADS_START_DATE or start_date."
    if last < start:
        raise SettingsError(f"--to {last} comes before the start date, {start}. {hint}")
    note = f"--from {first} is before the start date, so it becomes {start}. {hint}"
    return Days.between(first, min(last, latest)), [note] if first < start else []
