"""Dagster's SQLite event log, without the cost of opening the database for every event.

This is the only module that leans on Dagster's internals. Nothing imports it: it takes effect only
where a `dagster.yaml` names it. It stores nothing of its own, so an instance can switch at any
time. Under a version of Dagster that it was not tested with, Dagster's own class is used. That
class's module is private in name only: Dagster documents it as a value for `dagster.yaml`.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import SqliteEventLogStorage

_TESTED_VERSIONS = ("1.13.27",)
_INDEX = "index"
_MOST_ENGINES = 8
"""Each run has a file of its own, and a webserver reads thousands of them."""
_BUSY_SECONDS = 30


class PooledSqliteEventLog(SqliteEventLogStorage):
    """Keeps an engine for each file, where Dagster's class makes a new one for each statement."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._engines: dict[str, sqlalchemy.Engine] = {}
        self._engines_lock = RLock()
        self._found: set[tuple[str, str]] = set()
        super().__init__(*args, **kwargs)

    @classmethod
    def config_type(cls) -> Any:
        return {"dagster_home": dg.StringSource}

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> Any:
        """The files are where Dagster's default storage keeps them."""
        folder = Path(config_value["dagster_home"], "history", "runs").expanduser()
        if dg.__version__ in _TESTED_VERSIONS:
            return cls(str(folder), inst_data=inst_data)
        return SqliteEventLogStorage.from_config_value(inst_data, {"base_dir": str(folder)})

    def run_connection(self, run_id: str | None = None) -> Any:
        return self._pooled(run_id) if run_id else super().run_connection(run_id)

    def index_connection(self) -> AbstractContextManager[sqlalchemy.Connection]:
        return self._pooled(_INDEX)

    def store_event(self, event: dg.EventLogEntry) -> None:
        super().store_event(event)
        # The UI follows a run by watching this file, which a write to its WAL leaves untouched.
        with suppress(OSError):
            os.utime(self.path_for_shard(event.run_id))

    def has_table(self, table_name: str) -> bool:
        """Dagster asks at each event. Only a yes is cached, since a migration may add the table."""
        if (table_name, "") not in self._found and super().has_table(table_name):
            self._found.add((table_name, ""))
        return (table_name, "") in self._found

    def _has_asset_key_col_on_connection(self, conn: Any, column_name: str) -> bool:
        key = ("asset_keys", column_name)
        if key not in self._found and super()._has_asset_key_col_on_connection(conn, column_name):
            self._found.add(key)
        return key in self._found

    def wipe(self) -> None:
        self._close(keep=0)
        super().wipe()

    def dispose(self) -> None:
        super().dispose()
        self._close(keep=0)

    @contextmanager
    def _pooled(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        with self._engines_lock:
            # Putting it back last keeps the engines in the order of their use.
            engine = self._engines.pop(shard) if shard in self._engines else self._open(shard)
            self._engines[shard] = engine
            self._close(keep=_MOST_ENGINES)
            with engine.begin() as connection:
                yield connection

    def _open(self, shard: str) -> sqlalchemy.Engine:
        with super().run_connection(shard):
            pass  # Dagster creates the file and its tables.
        engine = sqlalchemy.create_engine(
            self.conn_string_for_shard(shard), connect_args={"timeout": _BUSY_SECONDS}
        )
        # With a WAL, a power cut may then cost the last events, but cannot damage the file.
        sqlalchemy.event.listen(
            engine, "connect", lambda opened, _: opened.execute("PRAGMA synchronous=NORMAL")
        )
        return engine

    def _close(self, keep: int) -> None:
        with self._engines_lock:
            while len(self._engines) > keep:
                self._engines.pop(next(iter(self._engines))).dispose()
