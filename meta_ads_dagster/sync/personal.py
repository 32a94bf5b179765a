"""Hashing, expiring and erasing the columns that a table marks as personal.

One function, `redacted`, says what rows may hold. New rows pass through it before they are
written, and stored ones whenever it would change them.

The lake's folder `_erased` outlives any table and the ledger. It has three kinds of files:
- `<key>`: the `erasure_key` of a person's id, address or number.
- `unfinished-<table>-<random>`: a redaction of that table has begun. It holds the new keys, if any.
- `account-<digest>`: the `ids_kept_on_purge` of a purged account's rows.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import datetime, time, timedelta
from functools import partial
from typing import Any
from uuid import uuid4

import polars as pl
from deltalake.exceptions import CommitFailedError

from meta_ads_dagster.catalog.object_table import HASHED, ObjectTable
from meta_ads_dagster.catalog.objects import OBJECTS, object_table, personal_table
from meta_ads_dagster.catalog.table import READ_AT, Personal
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.log import commit_metadata
from meta_ads_dagster.lake.rows import by_file, exchange_files, scan_files, stored_rows
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.lake.scope import Scope, account_digest
from meta_ads_dagster.lake.storage import Folder
from meta_ads_dagster.lake.tables import Lake, Snapshot, retry_conflicts
from meta_ads_dagster.ledger.events import Read
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.planning.request import known_accounts
from meta_ads_dagster.sync.contacts import hashed, hashed_answers, hashed_in
from meta_ads_dagster.sync.lake_state import found_paths
from meta_ads_dagster.sync.objects.normalize import series_of
from meta_ads_dagster.wording import short_digest

_ERASED = "_erased"
_OF_ACCOUNT = "account-"
_BATCH_ROWS = 10_000


def erasure_key(kind: str, value: str, country: str | None = None) -> str:
    """Stands for an id, e-mail address or phone number, whether that is stored hashed or not."""
    return hashlib.sha256(f"{kind} {hashed(kind, value, country)}".encode()).hexdigest()


def erased_keys(lake: Lake) -> set[str]:
    with storage_errors("read", lake.uri(_ERASED)):
        return _keys_among(lake.folder(_ERASED).list())


def begin_erasure(lake: Lake, paths: Iterable[str], keys: set[str]) -> None:
    """Stores the keys. From the first write on, `redact_stored` finishes the erasure of a table."""
    folder, new = lake.folder(_ERASED), keys - erased_keys(lake)
    with storage_errors("write", lake.uri(_ERASED)):
        for path in paths:
            _mark_unfinished(folder, path, new)
        _add_keys(folder, new)


def purged_ids(lake: Lake, but: Iterable[str]) -> set[str]:
    """The ids that `add_purged_ids` has stored, for all accounts but these."""
    folder, spared = lake.folder(_ERASED), {_OF_ACCOUNT + account_digest(id_) for id_ in but}
    with storage_errors("read", lake.uri(_ERASED)):
        return _words(folder, {n for n in folder.list() if n.startswith(_OF_ACCOUNT)} - spared)


def add_purged_ids(snapshot: Snapshot, accounts: Collection[str]) -> None:
    """Stores the `ids_kept_on_purge` of these accounts' rows, if the table has any."""
    table, lake = object_table(snapshot.definition), snapshot.lake
    if table is None or table.ids_kept_on_purge is None:
        return
    rows = stored_rows(snapshot).filter(pl.col(ACCOUNT).is_in(list(accounts)))
    found = rows.group_by(ACCOUNT).agg(table.ids_kept_on_purge.unique()).collect()
    with storage_errors("write", lake.uri(_ERASED)):
        for account, ids in found.rows():
            folder, name = lake.folder(_ERASED), _OF_ACCOUNT + account_digest(account)
            earlier = _words(folder, folder.list().keys() & {name})
            folder.write(name, "\n".join(sorted({*earlier, *ids})).encode())


def former_tables(settings: Settings, ledger: Ledger) -> dict[str, list[ObjectTable]]:
    """The folders with personal data that the settings no longer name, and how to redact each."""
    found = {}
    for path in sorted(ledger.paths.difference(config.path for config in settings.tables)):
        reads = [read for id_ in ledger.accounts if (read := ledger.latest(Read, path, id_))]
        for table in (each for each in OBJECTS.values() if each.is_personal):
            columns = {column.name for column in table.columns if column.personal}
            if accounts := {read.account_id for read in reads if read.fields >= columns}:
                found[path] = _successors(settings, ledger, table, accounts)
    return found


def forgotten_tables(
    settings: Settings, ledger: Ledger, lake: Lake
) -> dict[str, list[ObjectTable]]:
    """Such folders that the ledger does not know, as after its loss. It lists the whole lake."""
    found, named = {}, {*former_tables(settings, ledger), *(each.path for each in settings.tables)}
    for path in sorted(set(found_paths(lake)) - named):
        snapshot = None
        with suppress(LakeError):  # It may be another program's.
            snapshot = lake.open(path)
        if snapshot and (table := personal_table(snapshot.definition)):
            with storage_errors("read", snapshot.uri):
                ids = stored_rows(snapshot).select(ACCOUNT).drop_nulls().unique().collect()
            accounts = {*ids[ACCOUNT]} or {*known_accounts(settings, ledger)}
            found[path] = _successors(settings, ledger, table, accounts)
    return found


def _successors(
    settings: Settings, ledger: Ledger, table: ObjectTable, accounts: set[str]
) -> list[ObjectTable]:
    """A folder follows the `hash` and `keep_days` of the tables that now get its accounts' rows."""
    known = accounts.intersection(known_accounts(settings, ledger))
    alike = (each for each in settings.objects if each.table.name == table.name)
    return [each.table for each in alike if any(map(each.is_for, known))] or [table]


def keys_of(table: ObjectTable, rows: pl.LazyFrame, *, every_phone: bool = False) -> pl.DataFrame:
    """Each row's `id` with each `key` that erases it, and that key's `kind`.

    People share phone numbers, so by default one counts only in a row without an address. Any
    further address is of the kind `answers`: it may be a colleague's, or just "none".
    """
    email, answers = _column(table, Personal.EMAIL), _column(table, Personal.ANSWERS)
    entry, country = pl.element().struct, _column(table, Personal.COUNTRY)
    addresses = answers.list.filter(entry["kind"] == Personal.EMAIL.value).list.eval(entry["value"])
    further = rows.with_columns(value=addresses).explode("value", empty_as_null=False)
    by_phone = rows.filter(email.is_null() | every_phone)
    parts = {
        "id": rows.with_columns(value="id"),
        Personal.EMAIL.value: rows.with_columns(value=email),
        Personal.PHONE.value: by_phone.with_columns(value=_column(table, Personal.PHONE)),
        Personal.ANSWERS.value: further.filter(pl.col("value") != email),
    }
    keys = []
    for kind, values in parts.items():
        found = values.select("id", "value", country=country).drop_nulls("value").collect()
        key = partial(erasure_key, Personal.EMAIL if kind == Personal.ANSWERS else kind)
        own = _each(key, found["value"], found["country"])
        keys.append(found.select("id", key=own, kind=pl.lit(kind)))
    return pl.concat(keys)


def redacted(
    table: ObjectTable, rows: pl.DataFrame, erased: Collection[str], now: datetime
) -> pl.DataFrame:
    """The rows without erased people, without expired answers, and with the hashes asked for."""
    if not table.is_personal:
        return rows
    personal = [column for column in table.columns if column.personal]
    rows = rows.filter(~_is_erased(table, rows.lazy(), erased)).with_columns(
        pl.when(~_is_expired(table, now)).then(pl.col(column.name for column in personal))
    )
    plain, rest = rows.filter(_lacks_hash(table)), rows.filter(~_lacks_hash(table))
    if plain.is_empty():
        return rows
    hashes = [pl.col(HASHED).fill_null([]).list.set_union(list(table.hashed)).list.sort()]
    countries = plain.select(_column(table, Personal.COUNTRY)).to_series()
    for column in personal:
        values = plain[column.name]
        if column.personal in table.hashed:
            hashes.append(pl.lit(_each(partial(hashed, column.personal), values, countries)))
        elif column.personal is Personal.ANSWERS:
            hashes.append(pl.lit(_each(partial(hashed_answers, table.hashed), values, countries)))
        elif column.dtype == pl.String:
            hashes.append(pl.lit(_each(partial(hashed_in, table.hashed), values)))
    return pl.concat([rest, plain.with_columns(hashes)])


def redact_stored(
    lake: Lake, path: str, table: ObjectTable, now: datetime, *, search: bool = False
) -> int:
    """Redacts the stored rows that need it, deletes the earlier files, and counts those rows.

    Args:
        search: Look for erased people even if no erasure is unfinished. That takes long.
    """
    folder = lake.folder(_ERASED)

    def attempt() -> int:
        if not (snapshot := lake.open(path)) or snapshot.definition != table.definition:
            return 0
        names = folder.list()
        unfinished = {name for name in names if name.startswith(_unfinished(path))}
        try:
            erased = _keys_among(names) | _words(folder, unfinished)
        except FileNotFoundError:
            raise CommitFailedError("Another run has just finished a redaction.") from None
        _add_keys(folder, erased.difference(names))

        rows = stored_rows(snapshot)
        has_values = pl.any_horizontal(
            pl.col(column.name).is_not_null() for column in table.columns if column.personal
        )
        is_due = _is_erased(table, rows, erased if search or unfinished else ())
        is_due |= _lacks_hash(table) | (_is_expired(table, now) & has_values)
        due = rows.filter(is_due).select("id", ACCOUNT).collect()
        # An erasure commits even if no row is due, so that a sync under way checks its rows again.
        if not (due.height or unfinished):
            return 0
        unfinished.add(_mark_unfinished(folder, path))
        # A run that is still writing one of these files loses to our commit, and writes anew.
        earlier = [name for name in lake.folder(path).list() if re.match(r"[^_/][^/]*$", name)]
        old = list(by_file(snapshot, snapshot.files, lambda r: r.filter(is_due), pl.len()))
        new = (redacted(table, scan_files(snapshot, [f]).collect(), erased, now) for f in old)
        metadata = commit_metadata(Scope.of_rows(due.lazy(), by_day=False), is_redaction=True)
        after = exchange_files(snapshot, old, [pl.concat(new).lazy()] if old else [], metadata)
        lake.folder(path).delete(set(earlier).difference(file.path for file in after.files))
        folder.delete(unfinished.intersection(folder.list()))
        return due.height

    with storage_errors("redact", lake.uri(path)):
        return retry_conflicts(attempt)


def _unfinished(path: str) -> str:
    return f"unfinished-{short_digest(path)}-"


def _mark_unfinished(folder: Folder, path: str, keys: Iterable[str] = ()) -> str:
    folder.write(name := _unfinished(path) + uuid4().hex, "\n".join(keys).encode())
    return name


def _add_keys(folder: Folder, keys: Iterable[str]) -> None:
    for key in keys:
        folder.write(key, b"Keep this file, or the person is loaded again.\n")


def _keys_among(names: Iterable[str]) -> set[str]:
    return {name for name in names if "-" not in name}


def _words(folder: Folder, names: Collection[str]) -> set[str]:
    return {word for content in folder.read(names) for word in content.decode().split()}


def _column(table: ObjectTable, kind: Personal) -> pl.Expr:
    return pl.col(next(column.name for column in table.columns if column.personal is kind))


def _is_erased(table: ObjectTable, rows: pl.LazyFrame, erased: Collection[str]) -> pl.Expr:
    if not erased:
        return pl.col("id").is_null()
    found = keys_of(table, rows).filter(pl.col("key").is_in(list(erased)))
    return pl.col("id").is_in(found["id"].implode())


def _is_expired(table: ObjectTable, now: datetime) -> pl.Expr:
    """Rows expire at the next midnight, so that the files are rewritten only once a day."""
    if table.keep_days is None:
        return pl.lit(False)
    first = datetime.combine(now.date() - timedelta(table.keep_days), time(), now.tzinfo)
    return pl.coalesce(table.cursor, READ_AT) < first


def _lacks_hash(table: ObjectTable) -> pl.Expr:
    has = (pl.col(HASHED).list.contains(kind).fill_null(False) for kind in table.hashed)
    return ~pl.all_horizontal(pl.col("id").is_not_null(), *has)


def _each(change: Callable[..., Any], values: pl.Series, *more: pl.Series) -> pl.Series:
    """Each value that is not null as `change` gives it, from it and those beside it in `more`."""

    def changed(start: int) -> pl.Series:
        rows = zip(*(s.slice(start, _BATCH_ROWS).to_list() for s in (values, *more)), strict=True)
        new = [None if row[0] is None else change(*row) for row in rows]
        return series_of(values.name, new, values.dtype)

    return pl.concat(map(changed, range(0, len(values) + 1, _BATCH_ROWS)), rechunk=True)
