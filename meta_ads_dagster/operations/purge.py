"""Removing all that the lake holds of some ad accounts, or of some people."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.catalog.objects import personal_table
from meta_ads_dagster.catalog.table import Personal
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.lake.commits import commit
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
from meta_ads_dagster.ledger.store import LEDGER_PATH, append, load_ledger_for_writing
from meta_ads_dagster.operations.maintain import known_paths, open_own
from meta_ads_dagster.planning.request import known_accounts
from meta_ads_dagster.sync.contacts import bare_address, has_phone_digits, visible
from meta_ads_dagster.sync.lake_state import depth, found_paths
from meta_ads_dagster.sync.personal import (
    add_purged_ids,
    begin_erasure,
    erased_keys,
    erasure_key,
    keys_of,
    redact_stored,
)
from meta_ads_dagster.sync.repair import Writer, open_for_writing
from meta_ads_dagster.wording import count, name_some

_LOADED_AGAIN = (
    "A sync loaded the accounts during the purge, so some tables may hold them again. List the "
    "accounts under exclude_accounts."
)
_NO_CONTACT = "The lead is deleted, but had no address or number that leads to their other leads"
_KEYS = pl.Schema(dict.fromkeys(("id", "key", "kind", "account_id"), pl.String) | {"day": pl.Date})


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
                "again. List it under exclude_accounts."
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
    # Leads go before the ads, which show whose a new one is until the leads' ids are stored.
    depths |= {config.path: 0 for config in settings.objects if config.table.needs}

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
    for result in purge_tables({*known, *found_paths(lake)}):
        purged.add(result.path)
        yield result

    # A sync that began meanwhile has missed that marker. It may have created a table, and have
    # recorded days whose rows the purge has deleted since.
    _mark(lake, accounts)
    yield from purge_tables(set(found_paths(lake)) - purged)
    for again in _purge_table(lake, LEDGER_PATH, known, accounts):
        overlap = LakeError(_LOADED_AGAIN) if again.rows else None
        yield again._replace(rows=events + again.rows, error=overlap)


class Person(NamedTuple):
    """Someone to erase, as a user has given them."""

    kind: str
    text: str

    @property
    def key(self) -> str:
        return erasure_key(self.kind, self.text)


def named_people(people: Iterable[str | int]) -> list[Person]:
    """People who are each given by a lead's id, an address or a phone number, as its whole text."""

    def person(text: str) -> Person:
        # Meta's downloads put `l:` before an id, and `p:` before a number.
        if found := re.fullmatch(r"(?:l:)?(\d+)", text):
            return Person("id", found[1])
        if re.fullmatch(r"[^\s<>@]+@[^\s<>@]+", address := bare_address(text)):
            return Person(Personal.EMAIL, address)
        if (found := re.fullmatch(r"(?:p:)?(\(?\+[\d\W]+)", text)) and has_phone_digits(text):
            return Person(Personal.PHONE, found[1])
        raise SettingsError(
            "Give each person as one lead's id or e-mail address, or as a phone number that begins "
            "with + and its country code."
        )

    return [person(visible(str(each))) for each in people]


def people_notes(settings: Settings, lake: Lake, people: Sequence[Person]) -> Iterator[str]:
    """What to tell a user before these people are erased, so that a typo shows."""
    found = _Leads(settings, lake, None)
    for person in people:
        leads = found.of(person)[0]
        days = name_some(sorted({str(day) for day in leads["day"]}))
        owners = {settings.client_of(id_) or id_ or "no account" for id_ in leads["account_id"]}
        details = f" of {days} ({name_some(sorted(owners))})" if owners else ""
        yield f"{person.text}: {count(leads.height, 'stored lead')}{details}."
    yield "Note: an export keeps the person's leads until you export again."


def purge_people(settings: Settings, lake: Lake, people: Sequence[Person]) -> Iterator[Purged]:
    """Erases these people from every table of personal data, with its earlier versions.

    If it is killed once it has written anything, the next sync or purge finishes it.
    """
    load_ledger_for_writing(lake)  # It refuses a lake that a later release has written.
    found, erased = _Leads(settings, lake, partial(commit, lake)), erased_keys(lake)
    matches = {person: found.of(person) for person in people}
    all_keys = {key for _, keys in matches.values() for key in keys}
    # An id without a stored address or number is erased too, but fails the purge. A second key
    # records that, or a repeat would take it for a person who is already erased.
    unmatched = {
        person: erasure_key("unmatched", person.text)
        for person, (_, keys) in matches.items()
        if person.kind == "id" and keys == {person.key}
    }
    unmatched = {p: key for p, key in unmatched.items() if key in erased or p.key not in erased}
    all_keys.update(unmatched.values())
    begin_erasure(lake, [*found.tables, *found.errors], all_keys)
    yield from (Purged(path, error=error) for path, error in found.errors.items())
    for path, table in found.tables.items():
        try:
            rows = redact_stored(lake, path, table, datetime.now(UTC))
            yield Purged(path, rows, had_damage=path in found.damaged)
        except LakeError as error:
            yield Purged(path, error=error)
    for person in unmatched:
        problem = "No stored lead has this id" if matches[person][0].is_empty() else _NO_CONTACT
        cure = "To erase the person, give their address, or their phone number with its +."
        yield Purged(f"lead {person.text}", error=LakeError(f"{problem}. {cure}"))


class _Leads:
    """The stored leads in any of the lake's folders, with their erasure keys.

    Args:
        write: If given, each table is mended first, since an erasure deletes all set-aside files.
    """

    def __init__(self, settings: Settings, lake: Lake, write: Writer | None) -> None:
        if not (paths := ("://" in lake.root or Path(lake.root).is_dir()) and found_paths(lake)):
            raise SettingsError(f"{lake.root} has no tables. Check that it is the right lake.")
        self.tables: dict[str, ObjectTable] = {}
        self.errors: dict[str, LakeError] = {}
        self.damaged = set[str]()
        self._keys = pl.DataFrame(schema=_KEYS)
        configs = {config.path: config for config in settings.objects}
        for path in paths:
            config = configs.get(path)
            try:
                if write and config and config.table.is_personal:
                    self.damaged |= {path} if remove_damaged_files(lake, path) else set()
                    open_for_writing(lake, settings, [config], write)
                self._read(lake, path)
            except LakeError as error:
                if not config or config.table.is_personal:
                    self.errors[path] = error

    def _read(self, lake: Lake, path: str) -> None:
        if (snapshot := lake.open(path)) and (table := personal_table(snapshot.definition)):
            with storage_errors("read", snapshot.uri):
                rows = stored_rows(snapshot)
                leads = rows.select("id", "account_id", day=pl.col("created_time").dt.date())
                keys = keys_of(table, rows, every_phone=True).join(leads.collect(), on="id")
            self._keys, self.tables[path] = pl.concat([self._keys, keys]), table

    def of(self, person: Person) -> tuple[pl.DataFrame, set[str]]:
        """The person's leads, and the keys that erase them.

        An id or a number stands for its lead's address, and an address for the numbers that were
        given with it. A lead that only mentions the address goes too, but not its author's other
        leads. People share numbers, so a number erases only the leads without an address.
        """
        all_, kind = self._keys, pl.col("kind")
        is_address, is_phone = kind == Personal.EMAIL.value, kind == Personal.PHONE.value
        is_own = kind != Personal.ANSWERS.value

        def own_keys(keys: Iterable[str]) -> pl.DataFrame:
            found = all_.filter(is_own, pl.col("key").is_in(list(keys)))
            return all_.filter(is_own).join(found, on="id", how="semi")

        addresses = set(own_keys([person.key]).filter(is_address)["key"])
        if len(addresses) > 1:
            raise SettingsError(
                f"Leads with {len(addresses)} addresses have the number {person.text}, so nothing "
                "was erased. Give each address that is the person's."
            )
        keys = {person.key, *own_keys([person.key, *addresses])["key"]}
        erasing = all_.filter(~(is_phone & is_address.any().over("id")))
        return erasing.filter(pl.col("key").is_in(list(keys))).unique("id"), keys


def _mark(lake: Lake, accounts: Collection[str]) -> None:
    """Tells the syncs that are under way to drop what they have read of the accounts.

    A step looks for the marker once it has created a table, so tables are listed after it.
    """
    if lake.open(LEDGER_PATH):
        append(lake, [Purge(account_digest=account_digest(id_)) for id_ in accounts])


def _purge_table(
    lake: Lake, path: str, known: Collection[str], accounts: Collection[str]
) -> Iterator[Purged]:
    if snapshot := open_own(lake, path, known):
        with storage_errors("purge", snapshot.uri):
            add_purged_ids(snapshot, accounts)
            if table := personal_table(snapshot.definition):
                redact_stored(lake, path, table, datetime.now(UTC))  # It finishes a killed erasure.
            rows = delete_accounts(snapshot, accounts)
            spared = [f"{snapshot.uri}/{file}" for file in delete_old_versions(snapshot)]
            clean_log(snapshot, accounts)
        yield Purged(path, rows, sum(may_hold(lake, uri, accounts) for uri in spared))
