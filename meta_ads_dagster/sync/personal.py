"""Hashing, expiring and erasing the columns that a table marks as personal.

One function, `redacted`, says what rows may hold. New rows pass through it before they are
written, and stored ones whenever it would change them.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable
from datetime import datetime, time, timedelta
from functools import partial
from typing import Any

import polars as pl

from meta_ads_dagster.catalog.object_table import HASHED, ObjectTable
from meta_ads_dagster.catalog.table import Personal
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.log import commit_metadata
from meta_ads_dagster.lake.rows import by_file, exchange_files, scan_files, stored_rows
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.lake.tables import Lake, retry_conflicts
from meta_ads_dagster.sync.contacts import hashed, hashed_answers, hashed_in
from meta_ads_dagster.sync.objects.normalize import series_of
from meta_ads_dagster.wording import short_digest

ERASED = "_erased"
"""The lake's folder with a file named for each `erasure_key`. It outlives any table."""

_BATCH_ROWS = 10_000


def erasure_key(kind: str, value: str) -> str:
    """Stands for an id, e-mail address or phone number, whether that is stored hashed or not."""
    return hashlib.sha256(f"{kind} {hashed(kind, value)}".encode()).hexdigest()


def erased_keys(lake: Lake) -> set[str]:
    with storage_errors("read", lake.uri(ERASED)):
        return set(lake.folder(ERASED).list())


def add_erased(lake: Lake, keys: Iterable[str]) -> None:
    with storage_errors("write", lake.uri(ERASED)):
        for each in keys:
            lake.folder(ERASED).write(each, b"Keep this file, or the person is loaded again.\n")


def keys_of(table: ObjectTable, rows: pl.LazyFrame, *, every_phone: bool = False) -> pl.DataFrame:
    """Each row's `id` with each `key` that erases it, and that key's `kind`.

    People share phone numbers, so by default one counts only in a row without an address. Any
    further address is of the kind `answers`: it may be a colleague's, or just "none".
    """
    names = {column.personal: column.name for column in table.columns}
    email, answers = pl.col(names[Personal.EMAIL]), pl.col(names[Personal.ANSWERS])
    entry = pl.element().struct
    addresses = answers.list.filter(entry["kind"] == Personal.EMAIL.value).list.eval(entry["value"])
    further = rows.select("id", email, value=addresses).explode("value", empty_as_null=False)
    by_phone = rows.filter(email.is_null() | every_phone)
    parts = {
        "id": rows.select("id", value="id"),
        Personal.EMAIL.value: rows.select("id", value=email),
        Personal.PHONE.value: by_phone.select("id", value=names[Personal.PHONE]),
        Personal.ANSWERS.value: further.filter(pl.col("value") != email).select("id", "value"),
    }
    keys = []
    for kind, values in parts.items():
        found = values.drop_nulls().collect()
        key = partial(erasure_key, Personal.EMAIL if kind == Personal.ANSWERS else kind)
        keys.append(found.select("id", key=_each(found["value"], key), kind=pl.lit(kind)))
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
    for column in personal:
        values = plain[column.name]
        if column.personal in table.hashed:
            hashes.append(pl.lit(_each(values, partial(hashed, column.personal))))
        elif column.personal is Personal.ANSWERS:
            hashes.append(pl.lit(_each(values, partial(hashed_answers, table.hashed))))
        elif column.dtype == pl.String:
            hashes.append(pl.lit(_each(values, partial(hashed_in, table.hashed))))
    return pl.concat([rest, plain.with_columns(hashes)])


def redact_stored(
    lake: Lake,
    path: str,
    table: ObjectTable,
    now: datetime,
    *,
    always: bool = False,
    is_erased: bool = False,
) -> int:
    """Redacts the stored rows that need it, deletes the earlier files, and counts those rows.

    Args:
        always: Commit even if no row needs it, so that a sync that is under way looks again.
        is_erased: The rows were searched for erased people lately, which takes long.
    """
    # If a crash comes between the commit and the deletion, this file has the next call finish.
    unfinished, erased = f"unfinished-{short_digest(path)}", erased_keys(lake)

    def attempt() -> int:
        # A commit that follows ours has files of its own, and one that precedes it makes us retry.
        if not (snapshot := lake.open(path)):
            return 0
        rows = stored_rows(snapshot)
        has_answers = pl.any_horizontal(
            pl.col(column.name).is_not_null() for column in table.columns if column.personal
        )
        sought = () if is_erased and unfinished not in erased else erased
        is_due = _is_erased(table, rows, sought) | _lacks_hash(table)
        is_due |= _is_expired(table, now) & has_answers
        due = rows.filter(is_due).select("id", "account_id").collect()
        if not (due.height or always or unfinished in erased):
            return 0
        lake.folder(ERASED).write(unfinished, path.encode())
        earlier = [name for name in lake.folder(path).list() if re.match(r"[^_/][^/]*$", name)]
        old = list(by_file(snapshot, snapshot.files, lambda r: r.filter(is_due), pl.len()))
        new = (redacted(table, scan_files(snapshot, [f]).collect(), erased, now) for f in old)
        metadata = commit_metadata(Scope.of_rows(due.lazy(), by_day=False), is_redaction=True)
        after = exchange_files(snapshot, old, [pl.concat(new).lazy()] if old else [], metadata)
        lake.folder(path).delete(set(earlier).difference(file.path for file in after.files))
        lake.folder(ERASED).delete({unfinished} & erased_keys(lake))
        return due.height

    with storage_errors("redact", lake.uri(path)):
        return retry_conflicts(attempt)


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
    return pl.coalesce(table.cursor, "_read_at") < first


def _lacks_hash(table: ObjectTable) -> pl.Expr:
    has = (pl.col(HASHED).list.contains(kind).fill_null(False) for kind in table.hashed)
    return ~pl.all_horizontal(pl.col("id").is_not_null(), *has)


def _each(values: pl.Series, change: Callable[[Any], Any]) -> pl.Series:
    def changed(start: int) -> pl.Series:
        some = values.slice(start, _BATCH_ROWS).to_list()
        return series_of(values.name, [v if v is None else change(v) for v in some], values.dtype)

    return pl.concat(map(changed, range(0, len(values) + 1, _BATCH_ROWS)), rechunk=True)
