"""Brings one table of the mirror up to date, in one transaction.

Each table that we create has a constraint that does nothing, whose comment says which version of
the lake it holds. That mark commits with the rows, and goes with the table if someone drops it.
"""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import msgspec
import polars as pl
import psycopg
from psycopg.copy import QueuedLibpqWriter
from psycopg.sql import quote
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from meta_ads_dagster.catalog.objects import personal_table
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.variables import MIRROR_URL
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.schema import ACCOUNT, DAY, identifier, literal
from meta_ads_dagster.lake.scope import NO_ACCOUNT, NO_SCOPE, Scope
from meta_ads_dagster.lake.tables import Lake, Snapshot
from meta_ads_dagster.tools.mirror.values import for_copy, postgres_name, postgres_type
from meta_ads_dagster.wording import short_digest

_MARK = "meta_ads_mirror"
_NOT_OURS = "was not created by meta-ads"
_DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "30", "application_name": "meta-ads"}
_LONGEST_WAIT = "60s"
"""The lock timeout. While a new column waits for a long query, all other queries wait too."""
_ROWS_PER_BATCH = 50_000
_TABLES = f"""
    SELECT nspname, relname, obj_description(k.oid, 'pg_constraint'), pg_relation_filenode(c.oid)
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = relnamespace
    LEFT JOIN pg_constraint k ON conrelid = c.oid AND conname = '{_MARK}'
    WHERE nspname = %s OR (conname IS NOT NULL AND pg_has_role(relowner, 'USAGE'))
"""
_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod), col_description(attrelid, attnum)
    FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
"""
_PRIMARY_KEY = "SELECT conname FROM pg_constraint WHERE conrelid = %s::regclass AND contype = 'p'"
_REFERRING = "SELECT conrelid::regclass::text FROM pg_constraint WHERE confrelid = %s::regclass"


class MirrorError(MetaAdsError):
    """PostgreSQL could not be reached, or refused a change. The table stays as it was."""


class _Mark(msgspec.Struct):
    """What a table of the mirror is a copy of."""

    lake: str
    path: str
    identity: str = ""
    version: int = 0
    files: str = ""
    """A digest of that version's files, since a restored lake uses its version numbers again."""
    key: tuple[str, ...] = ()
    file_node: int = 0
    """PostgreSQL's number for the table's file, which a TRUNCATE changes."""


@contextmanager
def open_mirror(url: str, lake: Lake) -> Iterator["Mirror"]:
    options: dict[str, Any] = _DEFAULTS | _connection_options(url) | {"client_encoding": "utf8"}
    with _postgres_errors(), psycopg.connect(autocommit=True, **options) as connection:
        yield Mirror(connection, lake)


def _connection_options(url: str) -> dict[str, Any]:
    """The address taken apart. PostgreSQL's own parser would quote the password in its errors."""
    with suppress(ArgumentError, ValueError):
        parts = make_url(url)
        # With a second @, a part of the password would be taken for the host.
        if parts.get_backend_name() in ("postgresql", "postgres") and url.count("@") <= 1:
            named = parts.translate_connect_args(username="user", database="dbname")
            return named | dict(parts.query)
    raise SettingsError(
        f"{MIRROR_URL} must have the form postgresql://user:password@host:port/database. "
        "In the user and password, write @ as %40 and % as %25."
    )


@contextmanager
def _postgres_errors() -> Iterator[None]:
    """Keeps only the first line of a server's error, since the others may quote a row."""
    try:
        yield
    except psycopg.Error as error:
        cause = (error.diag.message_primary or str(error)).partition("\n")[0].rstrip(".")
        raise MirrorError(
            f"The mirror was not updated: {cause}. Check {MIRROR_URL} and the database. The next "
            "sync, or `meta-ads mirror`, catches up."
        ) from None


class Mirror:
    """One lake's copies in a database."""

    def __init__(self, connection: psycopg.Connection[Any], lake: Lake) -> None:
        self._connection, self._lake = connection, lake

    def copies(self, schema: str) -> set[tuple[str, str]]:
        """The schema and the lake's folder of each copy, in this schema or an earlier one."""
        marks = ((where, mark) for (where, _), (mark, _) in self._tables(schema).items())
        return {(where, m.path) for where, m in marks if m and m.lake == self._lake.root}

    def update(self, schema: str, path: str, table: Table | None) -> tuple[int, int] | None:
        """Returns the rows written and deleted, or None if there is nothing to copy or delete.

        The copy of a table that the lake has lost is emptied, not dropped, so that views survive.

        Args:
            table: None if the settings do not name it. A copy of personal data is then emptied.
        """
        name = (schema, postgres_name(path))
        target = identifier(*name)
        with _postgres_errors(), self._connection.transaction():
            # A run opens the lake only once it has the lock, so none writes an older version.
            self._run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            self._run("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"{_MARK} {schema}"])
            self._run(f"SET LOCAL lock_timeout = '{_LONGEST_WAIT}'")
            snapshot, found = self._lake.open(path), self._tables(schema)
            old, file_node = found.get(name, (None, 0))
            if name in found and not self._is_copy_of(old, path, snapshot):
                origin = f"is a copy of {old.lake}/{old.path}" if old else _NOT_OURS
                raise MirrorError(
                    f"{'.'.join(name)} {origin}, so it was left as it is. Set mirror_schema "
                    "to another schema, or drop or rename that table."
                )
            if snapshot and old and not table and not personal_table(snapshot.definition):
                table = replace(snapshot.as_table(), key=old.key)
            if table and snapshot:
                if not old:
                    self._create(schema, target)
                with storage_errors("read", snapshot.uri):
                    written, deleted = self._copy(target, table, snapshot, old, file_node)
                files = _digest({file.path for file in snapshot.files})
                held = (snapshot.identity, snapshot.version, files, table.key)
                new = _Mark(self._lake.root, path, *held, self._tables(schema)[name][1])
            elif old and old.identity:
                if referrer := self._run(_REFERRING, [target]).fetchone():
                    raise MirrorError(
                        f"{'.'.join(name)} should be emptied, but {referrer[0]} has a foreign key "
                        "to it. Drop that key, or name the table under mirror_tables."
                    )
                written, deleted = 0, self._delete(target, None)
                new = _Mark(self._lake.root, path, key=old.key)
            else:
                return None
            if new != old:
                self._comment(f"CONSTRAINT {_MARK} ON {target}", msgspec.json.encode(new).decode())
            return written, deleted

    def _is_copy_of(self, mark: _Mark | None, path: str, snapshot: Snapshot | None) -> bool:
        """Whether the mark is of this lake's table. A moved lake is known by `identity`."""
        if not mark or mark.path != path:
            return False
        return mark.lake == self._lake.root or bool(snapshot and snapshot.identity == mark.identity)

    def _copy(
        self, target: str, table: Table, snapshot: Snapshot, old: _Mark | None, file_node: int
    ) -> tuple[int, int]:
        columns = {row[0]: row[1:] for row in self._run(_COLUMNS, [target])}
        changes = list(_column_changes(columns, table, snapshot.schema))
        has_new_key = not old or old.key != table.key
        scope = None  # It stands for the whole table.
        if old and old.file_node == file_node and not (changes or has_new_key):
            scope = self._changed(target, snapshot, old)
        is_referred_to = not has_new_key and self._run(_REFERRING, [target]).rowcount
        deleted = 0 if is_referred_to else self._delete(target, scope)
        if has_new_key:
            for (key,) in self._run(_PRIMARY_KEY, [target]).fetchall():
                self._run(f"ALTER TABLE {target} DROP CONSTRAINT {identifier(key)}")
        if changes:
            self._run(f"ALTER TABLE {target} {', '.join(changes)}")
        written, has_changed = 0, scope != NO_SCOPE
        if has_changed and is_referred_to:
            written, deleted = self._merge(target, table, snapshot, scope)
        elif has_changed:
            written = self._insert(target, snapshot, scope)
        if has_new_key:
            # An index is built much faster after the rows. Dashboards filter by day, as we do.
            key = sorted(table.key, key=lambda name: name != DAY)
            self._run(f"ALTER TABLE {target} ADD PRIMARY KEY ({_listed(key)})")
        if not old and DAY in snapshot.schema and DAY not in table.key:
            self._run(f"CREATE INDEX ON {target} ({_listed([DAY, ACCOUNT])})")
        comments = snapshot.comments | {c.name: c.description for c in table.columns}
        for name in snapshot.schema:
            if columns.get(postgres_name(name), (None, None))[1] != (comments[name] or None):
                self._comment(f"COLUMN {target}.{_listed([name])}", comments[name])
        if scope is None:
            self._comment(f"TABLE {target}", table.description)
        return written, deleted

    def _create(self, schema: str, target: str) -> None:
        # CREATE SCHEMA IF NOT EXISTS needs a privilege that the schema's owner may not have.
        if not self._run("SELECT FROM pg_namespace WHERE nspname = %s", [schema]).rowcount:
            self._run(f"CREATE SCHEMA {identifier(schema)}")
        self._run(f"CREATE TABLE {target} (CONSTRAINT {_MARK} CHECK (true))")

    def _changed(self, target: str, snapshot: Snapshot, old: _Mark) -> Scope | None:
        """What the commits since the last copy have touched, or None if they do not tell."""
        if old.identity != snapshot.identity:
            return None
        commits, files = snapshot.commits_since(old.version), {f.path for f in snapshot.files}
        for commit in reversed(commits):
            files = files.difference(commit.added) | {file.path for file in commit.removed}
        if _digest(files) != old.files or any(c.scope is None or c.damaged for c in commits):
            return None
        scope = Scope.union(commit.scope for commit in commits if commit.scope)
        if purges := [commit for commit in commits if commit.purged]:
            # A purge leaves only a digest of each account.
            ids = self._run(f"SELECT DISTINCT {ACCOUNT}::text FROM {target}")
            held = Scope.whole(id_ for (id_,) in ids if id_ is not None)
            scope |= Scope.union(purge.touched(held) for purge in purges)
        return scope

    def _merge(
        self, target: str, table: Table, snapshot: Snapshot, scope: Scope | None
    ) -> tuple[int, int]:
        """Upserts the rows and deletes only those that are gone, as a foreign key may cascade."""
        key, names = _listed(list(table.key)), snapshot.schema.names()
        self._run(f"CREATE TEMP TABLE staged (LIKE {target}) ON COMMIT DROP")
        written = self._insert("staged", snapshot, scope)
        same = " AND ".join(f"s.{_listed([n])} = t.{_listed([n])}" for n in table.key)
        gone = f"NOT EXISTS (SELECT FROM staged s WHERE {same})"
        deleted, values = self._delete(target, scope, gone), [_listed([n]) for n in names]
        self._run(
            f"INSERT INTO {target} ({_listed(names)}) SELECT {_listed(names)} FROM staged "
            f"ON CONFLICT ({key}) DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in values)}"
        )
        return written, deleted

    def _delete(self, target: str, scope: Scope | None, only: str = "true") -> int:
        """Deletes the scope's rows, or all. A TRUNCATE would block readers until the commit."""
        statement = f"DELETE FROM {target} t WHERE {only}"
        if scope is None:
            return self._run(statement).rowcount
        alike: dict[Days, list[str]] = defaultdict(list)
        for account, days in scope.items():
            alike[days].append(account)
        deleted = 0
        for days, accounts in alike.items():
            where = f"{ACCOUNT} IN ({', '.join(map(literal, accounts))})"
            if NO_ACCOUNT in accounts:
                where = f"({where} OR {ACCOUNT} IS NULL)"
            if days != EVERY_DAY:
                where += f" AND {DAY} IN ({', '.join(literal(str(day)) for day in days)})"
            deleted += self._run(f"{statement} AND {where}").rowcount
        return deleted

    def _insert(self, target: str, snapshot: Snapshot, scope: Scope | None) -> int:
        rows = stored_rows(snapshot, days=EVERY_DAY if scope is None else scope.days)
        rows = rows if scope is None else rows.filter(scope.contains())
        rows = rows.select(for_copy(name, dtype) for name, dtype in snapshot.schema.items())
        statement = f"COPY {target} ({_listed(snapshot.schema.names())}) FROM STDIN (FORMAT csv)"
        cursor = self._connection.cursor()
        # The queue lets PostgreSQL parse one batch while Polars writes the next.
        with cursor.copy(statement, writer=QueuedLibpqWriter(cursor)) as copy:
            for batch in rows.collect_batches(chunk_size=_ROWS_PER_BATCH):
                batch.write_csv(text := io.BytesIO(), include_header=False)
                copy.write(text.getbuffer())
        return cursor.rowcount

    def _tables(self, schema: str) -> dict[tuple[str, str], tuple[_Mark | None, int]]:
        """The mark and file number of each relation in the schema, and of our tables in others."""
        found = {}
        for where, name, comment, file_node in self._run(_TABLES, [schema]):
            mark = None
            with suppress(msgspec.DecodeError):
                mark = msgspec.json.decode(comment or "", type=_Mark)
            # A user's copy of one of our tables has its mark too, under another name.
            mark = mark if mark and postgres_name(mark.path) == name else None
            found[where, name] = (mark, file_node)
        return found

    def _comment(self, what: str, text: str) -> None:
        self._run(f"COMMENT ON {what} IS {quote(text, self._connection)}")

    def _run(self, statement: str, values: list[str] | None = None) -> psycopg.Cursor[Any]:
        return self._connection.execute(statement, values, prepare=False)


def _column_changes(stored: dict[str, Any], table: Table, schema: pl.Schema) -> Iterator[str]:
    """The clauses that give the table the lake's columns. Any other stays, for users' views."""
    for name, dtype in schema.items():
        column, kind = _listed([name]), postgres_type(dtype)
        if postgres_name(name) not in stored:
            # Comparing ids as bytes makes the key's index several times faster to build.
            is_id = kind == "text" and name in table.key
            yield f"ADD COLUMN {column} {kind}" + ' COLLATE "C"' * is_id
        elif stored[postgres_name(name)][0] != kind:
            yield f"ALTER COLUMN {column} TYPE {kind} USING NULL"


def _listed(names: list[str]) -> str:
    return ", ".join(identifier(postgres_name(name)) for name in names)


def _digest(files: set[str]) -> str:
    return short_digest(" ".join(sorted(files)))
