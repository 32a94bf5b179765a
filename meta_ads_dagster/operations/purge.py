"""Removing all that the lake holds of some ad accounts, or of some people."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.catalog.objects import personal_table
from meta_ads_dagster.catalog.table import Personal
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.lake.damage import remove_damaged_files
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.maintenance import (
    clean_log,
    delete_accounts,
    delete_old_versions,
    may_hold,
)
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.scope import account_digest
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import Purge
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.store import LEDGER_PATH, append
from meta_ads_dagster.operations.maintain import known_paths, open_own
from meta_ads_dagster.planning.request import known_accounts
from meta_ads_dagster.sync.lake_state import depth
from meta_ads_dagster.sync.personal import PATTERNS, add_erased, mark, marks_of, redact_stored
from meta_ads_dagster.sync.repair import Writer, open_for_writing

_LOADED_AGAIN = (
    "A sync loaded the accounts during the purge, so some tables may hold them again. List the "
    "accounts under exclude_accounts."
)


class Purged(NamedTuple):
    """What became of one table."""

    path: str
    rows: int = 0
    files_left: int = 0
    """Files with the accounts' rows that had to stay, since a running write may commit them."""
    error: LakeError | None = None
    had_damage: bool = False
    """A file was damaged or missing, and was deleted with any other accounts' rows in it."""


def purge_notes(settings: Settings, ledger: Ledger, accounts: Sequence[str]) -> Iterator[str]:
    """What to tell a user before these accounts are purged."""
    for id_ in accounts:
        name = ledger.account_state(id_).name
        never = "was never synced, but the lake may hold imported rows of it"
        history = "has been loaded" if id_ in ledger.accounts else never
        yield f"Account {id_} {f'({name!r}) ' if name else ''}{history}."
        if id_ in known_accounts(settings, ledger, accounts):
            yield (
                f"Note: the settings still cover account {id_}, so the next sync would load it "
                "again. List it under exclude_accounts, or take it out of the accounts."
            )
        if owner := settings.client_of(id_):
            yield f"Note: an export for {owner} keeps its rows until you export again."


def purge_accounts(
    settings: Settings, lake: Lake, write: Writer, accounts: Collection[str]
) -> Iterator[Purged]:
    """Deletes the accounts' rows from each table and archive, all earlier versions, and the ids.

    The ledger goes first, so that a crash cannot leave days that are claimed but missing. For the
    same reason its error is raised, whereas a table's does not stop the rest.
    """
    known = known_paths(settings, open_for_writing(lake, settings, settings.tables, write).ledger)
    # A table goes after its sources, so that a build beside the purge finds nothing to write back.
    depths = {config.path: depth(config) for config in settings.tables}

    def purge_tables(paths: Collection[str]) -> Iterator[Purged]:
        for path in sorted(paths, key=lambda path: (depths.get(path, 1), path)):
            try:
                yield from purge_table(path, paths)
            except LakeError as error:
                yield Purged(path, error=error)

    def purge_table(path: str, paths: Collection[str]) -> Iterator[Purged]:
        try:
            yield from _purge_table(lake, path, paths, accounts)
        except LakeError:
            # A damaged file cannot be rewritten without the accounts' rows, so it goes whole.
            if not remove_damaged_files(lake, path):
                raise
            # If it was only out of reach for a moment, this puts its rows back before it goes.
            open_for_writing(lake, settings, [c for c in settings.tables if c.path == path], write)
            yield from (each._replace(had_damage=True) for each in purge_table(path, paths))

    _mark(lake, accounts)
    events = sum(each.rows for each in _purge_table(lake, LEDGER_PATH, known, accounts))
    purged = set[str]()
    for result in purge_tables({*known, *_found_paths(lake)}):
        purged.add(result.path)
        yield result

    # A sync that began meanwhile has missed that marker. It may have created a table, and have
    # recorded days whose rows the purge has deleted since.
    _mark(lake, accounts)
    yield from purge_tables(set(_found_paths(lake)) - purged)
    for again in _purge_table(lake, LEDGER_PATH, known, accounts):
        overlap = LakeError(_LOADED_AGAIN) if again.rows else None
        yield again._replace(rows=events + again.rows, error=overlap)


def person_marks(people: Iterable[str | int]) -> set[str]:
    """The marks of people who are each given by a lead's id or an e-mail address."""
    marks = set()
    for text in (str(each).strip() for each in people):
        if text.removeprefix("l:").isdecimal():  # Meta's own downloads put `l:` before an id.
            marks.add(mark("id", text.removeprefix("l:")))
        elif len(found := PATTERNS[Personal.EMAIL].findall(text)) == 1:
            marks.add(mark(Personal.EMAIL, found[0]))
        else:
            raise SettingsError("Give each person to erase as one lead's id or one e-mail address.")
    return marks


def purge_people(settings: Settings, lake: Lake, marks: set[str]) -> Iterator[Purged]:
    """Erases these people from every table of personal data, with its earlier versions.

    Their marks are stored first, so that any later sync finishes a purge that has crashed.
    """
    configured = {config.path: config.table for config in settings.objects}
    tables: dict[str, ObjectTable] = {}
    if not (paths := _found_paths(lake) if "://" in lake.root or Path(lake.root).is_dir() else []):
        raise SettingsError(f"{lake.root} has no tables. Check that it is the right lake.")
    add_erased(lake, marks)
    for path in paths:
        try:
            if (snapshot := lake.open(path)) and (table := personal_table(snapshot.definition)):
                tables[path] = table
                with storage_errors("read", snapshot.uri):
                    found = marks_of(table, stored_rows(snapshot))
                # A lead's id leads to its person's address, and that to their other leads.
                is_theirs = pl.col("mark").is_in(list(marks)).any().over("id")
                add_erased(lake, set(found.filter(is_theirs, "is_own")["mark"]) - marks)
        except LakeError as error:
            if path in tables or path not in configured or configured[path].is_personal:
                yield Purged(path, error=error)
    for path, table in tables.items():
        try:
            yield Purged(path, redact_stored(lake, path, table, datetime.now(UTC), always=True))
        except LakeError as error:
            yield Purged(path, error=error)


def _mark(lake: Lake, accounts: Collection[str]) -> None:
    """Tells the syncs that are under way to drop what they have read of the accounts.

    A step looks for the marker once it has created a table, so tables are listed after it.
    """
    if lake.open(LEDGER_PATH):
        append(lake, [Purge(account_digest=account_digest(id_)) for id_ in accounts])


def _found_paths(lake: Lake) -> list[str]:
    """The tables in the lake's folder, which a ledger that was lost or damaged would not name."""
    found = [path for path in lake.table_paths() if path != LEDGER_PATH]
    other_lakes = tuple(p.removesuffix(LEDGER_PATH) for p in found if p.endswith(f"/{LEDGER_PATH}"))
    return [path for path in found if not path.startswith(other_lakes)]


def _purge_table(
    lake: Lake, path: str, known: Collection[str], accounts: Collection[str]
) -> Iterator[Purged]:
    if snapshot := open_own(lake, path, known):
        with storage_errors("purge", snapshot.uri):
            rows = delete_accounts(snapshot, accounts)
            spared = [f"{snapshot.uri}/{file}" for file in delete_old_versions(snapshot)]
            clean_log(snapshot, accounts)
        yield Purged(path, rows, sum(may_hold(lake, uri, accounts) for uri in spared))
