"""Loading a table that is read for all accounts at once, and whose rows are merged by their id."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.errors import ReadFailed, Refused
from meta_ads_dagster.lake.damage import read_every_column
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.maintenance import compact
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.ledger.events import Cause, Cursor, Event, Notice, Read, fields_read
from meta_ads_dagster.planning.request import Mode, known_accounts
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.lake_state import LakeState, open_lake
from meta_ads_dagster.sync.load import Load
from meta_ads_dagster.sync.objects.by_account import UNTIL_THE_NEXT_READ
from meta_ads_dagster.sync.objects.readers import changed_since, reader_of
from meta_ads_dagster.sync.objects.shared import ReadInput, SharedRead, SharedReader, shared_load
from meta_ads_dagster.sync.step import Step, failure

_Config = TableConfig[ObjectTable]

_COMMIT_ATTEMPTS = 10
_MOST_FILES = 48
"""New rows get a file of their own, so a read every few minutes cannot wait for `maintain`."""
_MOST_ERRORS_SHOWN = 3


class ById:
    """The loader for `Merge.BY_ID`. The first account to ask starts the read for all."""

    def __init__(self, step: Step, config: _Config, accounts: list[str]) -> None:
        self.config, self._step, self._ids = config, step, accounts
        step.read(config, self._prepare)
        needed = [
            each for each in step.run.settings.objects if each.table.name in config.table.needs
        ]
        self._needed = open_lake(step.run.lake, step.run.settings, needed, step.ledger)
        self._lock = asyncio.Lock()
        self._result: tuple[ReadInput, SharedRead] | LakeError | None = None

    def _prepare(self, config: _Config) -> None:
        """Merges small files, and finds a damaged one before Meta is asked for only what is new."""
        step, snapshot = self._step, self._step.state.snapshots.get(config.path)
        if snapshot and len(snapshot.files) >= _MOST_FILES and not step.error(config):
            compact(snapshot)
            step.reopen(config)
        rows = step.state.rows(config)
        read_every_column(rows.select("id") if is_repeat(step, config) else rows)

    async def read(self, account: Account, accounts: Sequence[Account]) -> Exception | None:
        if error := _unloaded(self._needed, self.config, account.id):
            return error
        async with self._lock:
            if not self._result:
                try:
                    with storage_errors("read", self._step.run.lake.uri(self.config.path)):
                        self._result = await self._read_all(accounts)
                except LakeError as error:
                    self._result = error
        return None

    async def _read_all(self, accounts: Sequence[Account]) -> tuple[ReadInput, SharedRead]:
        step, config, state = self._step, self.config, self._needed
        settings, reader = step.run.settings, reader_of(config)
        assert isinstance(reader, SharedReader)
        due = (each for each in accounts if step.due(each.id).days(config))
        ready = [each for each in due if not _unloaded(state, config, each.id)]
        needed = {
            name: pl.concat(
                (c.table.current(state.rows(c)) for c in settings.objects if c.table.name == name),
                how="diagonal",
            )
            for name in config.table.needs
        }
        ledger, path, ids = step.ledger, config.path, [each.id for each in ready]
        given = ReadInput(
            settings=settings,
            lake=step.run.lake,
            wanted=frozenset(filter(config.is_for, known_accounts(settings, ledger, ids))),
            accounts=ready,
            from_scratch=frozenset(id_ for id_ in ids if not changed_since(config, step.due(id_))),
            cursors={id_: last.cursor for id_ in ids if (last := ledger.latest(Cursor, path, id_))},
            notices={id_: {n.cause for n in ledger.history(path, id_).notices} for id_ in ids},
            stored=step.state.rows(config),
            needed=needed,
            now=step.read_at,
        )
        return given, await reader.read(given)

    def load(self, *, has_failures: bool) -> None:
        step, config = self._step, self.config
        if isinstance(self._result, LakeError):
            due = {id_: days for id_ in self._ids if (days := step.due(id_).days(config))}
            step.fail(config.path, due, self._result)
        elif self._result:
            _load(step, config, *self._result)


def is_repeat(step: Step, config: _Config) -> bool:
    """Whether a refresh follows a load of the same day, and so may skip the daily checks."""
    ledger, path = step.ledger, config.path
    days = {last.at.date() for id_ in ledger.accounts if (last := ledger.latest(Cursor, path, id_))}
    failures = (each for id_ in ledger.accounts for each in ledger.history(path, id_).failures)
    has_failed = any(each.cause is Cause.LAKE for each in failures)
    return step.run.request.mode is Mode.REFRESH and step.read_at.date() in days and not has_failed


def _unloaded(state: LakeState, config: _Config, account: str) -> Exception | None:
    """The error if the first of the needed tables is not loaded for this account."""
    name = config.table.needs[0]
    if table := state.settings.table_for(name, account):
        history = state.ledger.history(table.path, account)
        if history.reads or history.missing_reads or state.error(table):
            return state.error(table)
    problem = f"It is found through {name}, which is not loaded for this account"
    return Refused(problem, hint=f"Sync {name} first.")


def _load(step: Step, config: _Config, given: ReadInput, read: SharedRead) -> None:
    """Commits the rows. If another commit comes first, it merges them again."""
    wanted = {account.id: step.due(account.id).wanted(config) for account in given.accounts}
    for _ in range(_COMMIT_ATTEMPTS):
        try:
            with storage_errors("read", step.run.lake.uri(config.path)):
                load = shared_load(step, config, read)
                load = replace(load, events=list(_events(step, load, given, read)))
            if not ((commit := step.load(load)) and commit.is_void):
                break
        except LakeError as error:
            if step.fail(config.path, wanted, error):
                return
        step.reopen(config)
    else:
        step.fail(config.path, wanted, LakeError(f"Other runs kept writing to {config.path}."))
    for account, days in wanted.items():
        if errors := sorted(read.outcomes[account].errors, key=str):
            step.note([failure(config.path, account, days, errors[0], _others(errors[1:]))])


def _events(step: Step, load: Load, given: ReadInput, read: SharedRead) -> Iterator[Event]:
    """Each account's cursor, read and notices.

    While a part keeps failing, no read is recorded, so that the backoff grows. Unless all has
    failed, one is recorded anyway if it was from scratch, or if the notices have changed, since
    only a read ends a notice.
    """
    config = load.config
    assert isinstance(load.rows, pl.LazyFrame)
    parts = [step.state.rows(config), load.rows] if load.appends else [load.rows]
    accounts = pl.concat(part.select(ACCOUNT) for part in parts).collect().to_series()
    totals = dict(accounts.value_counts().rows())
    for account in given.accounts:
        outcome, id_ = read.outcomes[account.id], account.id
        is_whole, days = id_ in given.from_scratch, step.due(id_).wanted(config)
        if not (is_whole or step.ledger.history(config.path, id_).reads):
            continue  # The table has lost rows meanwhile, so the next read must be from scratch.
        yield Cursor(account_id=id_, days=days, cursor=outcome.cursor)
        is_news = is_whole or not outcome.errors or outcome.notices.keys() != given.notices[id_]
        if outcome.has_answer and is_news:
            rows, fields = totals.get(id_, 0), fields_read(config.table)
            yield Read(account_id=id_, days=days, today=account.today, rows=rows, fields=fields)
            for cause, message in outcome.notices.items():
                yield Notice(account_id=id_, days=UNTIL_THE_NEXT_READ, cause=cause, message=message)


def _others(errors: list[ReadFailed]) -> str:
    shown = [f"{error.problem.rstrip('.')}." for error in errors[: _MOST_ERRORS_SHOWN - 1]]
    more = len(errors) - len(shown)
    return " ".join([*shown, *([f"{more:,} more reads failed."] if more else [])])
