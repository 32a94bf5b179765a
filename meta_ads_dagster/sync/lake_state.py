"""Opens some tables together with the ledger, as every step and command does first."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import msgspec
import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig, is_config_of
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.log import LogEntry
from meta_ads_dagster.lake.memory import remembered
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.lake.tables import Lake, Snapshot
from meta_ads_dagster.ledger.corrections import account_for, last_write
from meta_ads_dagster.ledger.events import GENERATION, DamagedFile, Event, Purge, Write
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.store import LEDGER_PATH, load_ledger
from meta_ads_dagster.planning.backlog import Backlog, SourceDays, backlog_of, source_days


@dataclass(frozen=True)
class LakeState:
    """Some tables, each opened once, and a ledger that claims nothing that they lack."""

    lake: Lake
    settings: Settings
    ledger: Ledger
    snapshots: Mapping[str, Snapshot]
    """By folder. A table that does not exist, or is among `errors`, has none."""
    errors: Mapping[str, LakeError]
    """Why a table could not be opened."""
    corrections: Sequence[Event] = ()
    """The events that the stored ledger lacks."""
    _source_days: dict[str, SourceDays] = field(default_factory=dict, init=False)

    def error(self, config: TableConfig[Table]) -> LakeError | None:
        """Why the table cannot take rows of the settings' definition, if it cannot."""
        if snapshot := self.snapshots.get(config.path):
            return snapshot.conflict(config.table) or snapshot.unwritable
        return self.errors.get(config.path)

    def rows(self, config: TableConfig[Table], days: Days = EVERY_DAY) -> pl.LazyFrame:
        """The `stored_rows`, or none if they are not of the settings' definition."""
        snapshot = self.snapshots.get(config.path)
        if snapshot is None or snapshot.conflict(config.table):
            return pl.LazyFrame(schema=config.table.schema)
        return stored_rows(snapshot, config.table, days)

    def commits_since(self, path: str, revision: int) -> list[LogEntry]:
        """The table's commits after a revision. If it has begun anew, one without a scope."""
        now, snapshot = self.ledger.revision(path), self.snapshots.get(path)
        if revision == now:
            return []
        if snapshot is None or max(revision, 0) // GENERATION != now // GENERATION:
            return [LogEntry(now % GENERATION)]
        return snapshot.commits_since(max(revision, 0) % GENERATION)

    def held_back(self, config: TableConfig[DerivedTable]) -> Scope:
        return self._days(config).held_back

    def loaded(self, config: TableConfig[DerivedTable]) -> Scope:
        return self._days(config).loaded

    def backlog(self, config: TableConfig[DerivedTable]) -> Backlog:
        return backlog_of(config, self.ledger, self.commits_since, self._days(config))

    def _days(self, config: TableConfig[DerivedTable]) -> SourceDays:
        if config.path not in self._source_days:
            found = source_days(self.settings, self.ledger, config, datetime.now(UTC))
            self._source_days[config.path] = found
        return self._source_days[config.path]

    def is_overtaken_by_purge(self) -> bool:
        """Whether a purge has deleted the files of a version that was opened here."""
        for path, opened in self.snapshots.items():
            with suppress(LakeError):
                newest = self.lake.open(path) or opened
                commits = newest.commits_since(opened.version)
                if any(commit.purged or commit.is_redaction for commit in commits):
                    return True
        return False

    def without(self, path: str, error: LakeError) -> "LakeState":
        """The state in which one more table has turned out to be unreadable."""
        snapshots = {other: each for other, each in self.snapshots.items() if other != path}
        return replace(self, snapshots=snapshots, errors={**self.errors, path: error})


def open_lake(
    lake: Lake,
    settings: Settings,
    configs: Iterable[TableConfig[Table]] | None = None,
    ledger: Ledger | None = None,
) -> LakeState:
    """Opens these tables, or all, and what they are built from. It writes nothing."""
    # The ledger comes first, so that the tables have every commit that it names.
    ledger = load_ledger(lake) if ledger is None else ledger
    tables = _with_sources(settings.tables if configs is None else configs)
    snapshots, errors, corrections = {}, {}, list[Event]()
    # Derived tables are opened before their sources. A purge goes the other way, so a build
    # either sees purged sources or loses its commit.
    for path in sorted(tables, key=lambda path: -depth(tables[path])):
        try:
            if snapshot := _open_unless_remembered(lake, ledger, path):
                snapshots[path] = snapshot
            with storage_errors("read", lake.uri(path)):
                news = account_for(path, last_write(ledger, path), snapshot)
            corrections += (*news, *_rebuilt_files(ledger, tables[path], news))
        except LakeError as error:
            snapshots.pop(path, None)
            errors[path] = error
    state = LakeState(lake, settings, ledger.after(corrections), snapshots, errors, corrections)
    unbuilt = {
        config.path: state.backlog(config).unbuilt(config, exists=config.path in snapshots)
        for config in tables.values()
        if is_config_of(config, DerivedTable)
    }
    return replace(state, ledger=state.ledger.with_unbuilt(unbuilt))


def found_paths(lake: Lake) -> list[str]:
    """The tables in the lake's folder, which a ledger that was lost or damaged would not name."""
    found = [path for path in lake.table_paths() if path != LEDGER_PATH]
    other_lakes = tuple(p.removesuffix(LEDGER_PATH) for p in found if p.endswith(f"/{LEDGER_PATH}"))
    return [path for path in found if not path.startswith(other_lakes)]


def depth(config: TableConfig[Table]) -> int:
    """The length of the longest chain of tables that ends in this one."""
    return 1 + max(map(depth, config.inputs.values()), default=0)


def remember_snapshot(ledger: Ledger, snapshot: Snapshot) -> None:
    """Lets this sync use the snapshot for as long as the ledger names no other."""
    _snapshots(snapshot.lake, ledger)[snapshot.path] = snapshot


def forget_snapshots(lake: Lake, ledger: Ledger) -> None:
    """Makes this sync open every table again, after a commit that the ledger has not heard of."""
    _snapshots(lake, ledger).clear()


def _snapshots(lake: Lake, ledger: Ledger) -> dict[str, Snapshot]:
    """The remembered snapshots. A purge deletes their files, so it starts a new set."""
    return remembered(lake.root, f"snapshots after {len(ledger.events(Purge))} purges")


def _open_unless_remembered(lake: Lake, ledger: Ledger, path: str) -> Snapshot | None:
    seen, known = _snapshots(lake, ledger).get(path), ledger.latest(Write, path)
    if (
        seen
        and known
        and (seen.identity, seen.version) == (known.identity, known.revision % GENERATION)
    ):
        return seen
    if snapshot := lake.open(path):
        remember_snapshot(ledger, snapshot)
    return snapshot


def _with_sources(configs: Iterable[TableConfig[Table]]) -> dict[str, TableConfig[Table]]:
    found: dict[str, TableConfig[Table]] = {}
    for config in configs:
        if config.path not in found:
            found |= {config.path: config, **_with_sources(config.inputs.values())}
    return found


def _rebuilt_files(
    ledger: Ledger, config: TableConfig[Table], news: Sequence[Event]
) -> Iterator[DamagedFile]:
    """Closes the damaged files of a derived table that can be built again, as nothing is lost."""
    if config.table.can_be_rebuilt:
        for file in (*ledger.damaged_files(config.path), *news):
            if isinstance(file, DamagedFile):
                yield msgspec.structs.replace(file, is_over=True)
