"""The tables, accounts and days that a caller names, checked against the settings."""

import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta

from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.config.accounts import Names, UnknownClient, select_accounts
from meta_ads_dagster.config.errors import SettingsError, suggest
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import ANALYST_TABLES
from meta_ads_dagster.config.values import ZONE_EXTREMES, parse_day
from meta_ads_dagster.graph.errors import printable
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster.marts.currency import RATES_TABLE
from meta_ads_dagster.wording import name_accounts, name_some

_MOST_NOTES = 3


def select_tables(settings: Settings, names: Names) -> frozenset[str] | None:
    """The folders of the named tables, or None if none is named.

    A table may be given by its folder or by its name, which stands for all tables of that name.
    """
    paths: set[str] = set()
    known: dict[str, set[str]] = {}
    for config in settings.tables:
        for name in (config.path, config.path.rpartition("/")[2], config.table.name):
            known.setdefault(name.lower(), set()).add(config.path)
    for name in re.findall(r"[^\s,;]+", _joined(names).lower()):
        if name in known:
            paths |= known[name]
        elif name == RATES_TABLE:
            raise SettingsError(f"The table {name} is not enabled. Set reporting_currency.")
        elif name in OBJECTS or name in REPORTS or name in ANALYST_TABLES:
            excluded = settings.excluded_by(name)
            hint = (
                f"Take {excluded} out of exclude_tables" if excluded else "Add it to extra_tables"
            )
            raise SettingsError(f"The table {name} is not enabled. {hint} in meta_ads.yaml.")
        else:
            hint = suggest(name, known, otherwise="See docs/tables.md.")
            raise SettingsError(f"There is no table {name!r}. {hint}")
    # Text without a name comes from a shell variable that is not set, and must not mean all.
    if not paths and (names or isinstance(names, str)):
        raise SettingsError("--tables is empty. Name a table, or leave it out for all tables.")
    return frozenset(paths) or None


def select_account_ids(
    settings: Settings, lake: Lake, accounts: Names, client: Names = None
) -> list[str]:
    """The ids of these accounts, given by id or name, and of this client's. None named: empty."""
    has_names = re.search(r"[^\d\s,;]", re.sub(r"(?i)act_", "", _joined(accounts)))
    ledger = load_ledger(lake) if has_names else Ledger()
    names = {id_: ledger.account_state(id_).name for id_ in ledger.accounts_named}
    try:
        return select_accounts(settings, names, accounts, client) or []
    except UnknownClient as error:
        raise SettingsError(str(error), *_former_clients(settings, load_ledger(lake))) from None


def _former_clients(settings: Settings, ledger: Ledger) -> list[str]:
    """Only the settings know all of a client's accounts, so this lists them and does not choose."""
    if not (ids := [id_ for id_ in ledger.accounts_named if not settings.client_of(id_)]):
        return []
    return [
        "If the client has left the settings, give its accounts with --accounts instead. "
        "These accounts of the lake have no client:",
        *(f"  {id_} {printable(ledger.account_state(id_).name)}".rstrip() for id_ in ids),
    ]


def account_notes(settings: Settings, accounts: Iterable[str]) -> list[str]:
    """What to say of the accounts of a sync that the settings do not name."""
    unnamed = sorted(set(accounts).difference(settings.accounts))
    if unnamed and settings.accounts and not settings.all_accounts:
        return [f"Account {name_some(unnamed)} is not in the settings, so only this sync loads it."]
    if ids := without_client(settings, unnamed):
        return [
            f"No client has {name_accounts(ids)}, so those rows are in no client's report or "
            "export. Add each to a client, or to exclude_accounts."
        ]
    return []


def without_client(settings: Settings, accounts: Iterable[str]) -> list[str]:
    """Those that `accounts: all` has found, if there are clients and none has them."""
    found = set(accounts).difference(settings.accounts) if settings.clients else ()
    return sorted(id_ for id_ in found if not settings.client_of(id_))


def not_refreshed_notes(settings: Settings, lake: Lake, ledger: Ledger) -> list[str]:
    """A note for each table that was once loaded, is still in the lake, and is not enabled.

    `exclude_tables` names what the user means to be off, so those tables need no note.
    """
    paths = sorted(path for path in ledger.paths_loaded if not settings.excluded_by(path))
    notes = {path: settings.not_refreshed(path) for path in paths}
    stale = {path: note for path, note in notes.items() if note and _is_there(lake, path)}
    if len(stale) <= _MOST_NOTES:
        return list(stale.values())
    return [
        f"{len(stale)} tables are not enabled, so they are no longer refreshed: "
        f"{name_some(list(stale))}. `tables` turns off all that it does not name. To add a table "
        "or set its options, use extra_tables instead."
    ]


def _is_there(lake: Lake, path: str) -> bool:
    try:
        return lake.open(path) is not None
    except LakeError:
        return True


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


def _joined(names: Names) -> str:
    return str(names) if isinstance(names, str | int) else ",".join(map(str, names or ()))
