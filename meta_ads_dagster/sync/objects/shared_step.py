"""The step that loads the shared tables, after the tables that they need."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.errors import ReadFailed, Refused
from meta_ads_dagster.lake.damage import read_every_column
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.maintenance import compact
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.ledger.events import Event, Notice, Read, fields_read
from meta_ads_dagster.sync.accounts import Account, accounts_of, visit_accounts
from meta_ads_dagster.sync.lake_state import LakeState, open_lake
from meta_ads_dagster.sync.objects.readers import changed_since, shared_reader
from meta_ads_dagster.sync.objects.shared import SharedRead, Visit, shared_load
from meta_ads_dagster.sync.objects.step import UNTIL_THE_NEXT_READ
from meta_ads_dagster.sync.personal import redact_stored
from meta_ads_dagster.sync.spool import open_spool
from meta_ads_dagster.sync.step import Connect, Run, Step, failure, open_step

_Config = TableConfig[ObjectTable]

_COMMIT_ATTEMPTS = 10
_MOST_FILES = 48
"""New rows get a file of their own, so a read every few minutes cannot wait for `maintain`."""
_MOST_ERRORS_SHOWN = 3


def sync_shared(run: Run, configs: Collection[_Config], connect: Connect) -> None:
    """Reads each table for all of the accounts for which it is due, and loads it in one commit."""
    with open_step(run, configs) as step, open_spool() as spool:
        for config in configs:
            # This comes first, so that personal data expires even if Meta does not answer.
            step.read(config, partial(_prepare, step))
        needs = {name for config in configs for name in config.table.needs}
        needed = [config for config in run.settings.objects if config.table.name in needs]
        state = open_lake(run.lake, run.settings, needed, step.ledger)

        async def read_all(accounts: list[Account]) -> list[tuple[Visit, SharedRead] | None]:
            return [await _read(step, config, state, accounts) for config in configs]

        reads = visit_accounts(step, connect, accounts_of(step, connect), spool, read_all)
        for config, read in zip(configs, reads, strict=True):
            if read:
                _load(step, config, *read)


def _prepare(step: Step, config: _Config) -> None:
    """Redacts the stored rows, and finds a damaged file before Meta is asked for what is new."""
    if (snapshot := step.state.snapshots.get(config.path)) and not step.error(config):
        if config.table.is_personal:
            redact_stored(step.run.lake, config.path, config.table, step.read_at)
        if len(snapshot.files) >= _MOST_FILES:
            compact(snapshot)
        step.reopen(config)
    read_every_column(step.state.rows(config))


async def _read(
    step: Step, config: _Config, state: LakeState, accounts: list[Account]
) -> tuple[Visit, SharedRead] | None:
    settings, ready = step.run.settings, []
    for account in (each for each in accounts if step.due(each.id).days(config)):
        if error := step.error(config) or _unloaded(state, config, account.id):
            step.note(
                [failure(config.path, account.id, step.due(account.id).wanted(config), error)]
            )
        else:
            ready.append(account)
    if not ready:
        return None
    needed = {
        name: pl.concat(
            (c.table.current(state.rows(c)) for c in settings.objects if c.table.name == name),
            how="diagonal",
        )
        for name in config.table.needs
    }
    from_scratch = frozenset(a.id for a in ready if not changed_since(config, step.due(a.id)))
    stored = step.state.rows(config)
    visit = Visit(settings, step.ledger, ready, from_scratch, stored, needed, step.read_at)
    try:
        with storage_errors("read", step.run.lake.uri(config.path)):
            return visit, await shared_reader(config).read(visit)
    except LakeError as error:
        step.fail(config.path, {a.id: step.due(a.id).wanted(config) for a in ready}, error)
        return None


def _unloaded(state: LakeState, config: _Config, account: str) -> Exception | None:
    """The error if the first of the needed tables is not loaded for this account."""
    name = config.table.needs[0]
    if table := state.settings.table_for(name, account):
        history = state.ledger.history(table.path, account)
        if history.reads or history.missing_reads or state.error(table):
            return state.error(table)
    problem = f"It is found through {name}, which is not loaded for this account"
    return Refused(problem, hint=f"Sync {name} first.")


def _load(step: Step, config: _Config, visit: Visit, read: SharedRead) -> None:
    """Commits the rows. Having lost to another commit, it joins them to that one's."""
    wanted = {account.id: step.due(account.id).wanted(config) for account in visit.accounts}
    events = list(_events(step, config, visit, read))
    for _ in range(_COMMIT_ATTEMPTS):
        try:
            with storage_errors("read", step.run.lake.uri(config.path)):
                load = replace(shared_load(step, config, read), events=events)
            if not ((commit := step.load(load)) and commit.is_void):
                break
        except LakeError as error:
            if step.fail(config.path, wanted, error):
                return
        step.reopen(config)
    else:
        step.fail(config.path, wanted, LakeError(f"Other runs kept writing to {config.path}."))
    for account, days in wanted.items():
        if errors := sorted(read.findings[account].errors, key=str):
            step.note([failure(config.path, account, days, errors[0], _others(errors[1:]))])


def _events(step: Step, config: _Config, visit: Visit, read: SharedRead) -> Iterator[Event]:
    """Each account's read and notices.

    If a part has failed, no read is recorded, so that the backoff grows. A read from scratch is
    recorded anyway, so that the other parts are not read whole again.
    """
    stored = step.state.rows(config).select("id", ACCOUNT).collect()
    totals = dict(stored.update(read.owners, on="id", how="full")[ACCOUNT].value_counts().rows())
    for account in visit.accounts:
        findings, id_ = read.findings[account.id], account.id
        still_open = {each.cause for each in visit.ledger.history(config.path, id_).notices}
        if id_ in visit.from_scratch or not findings.errors:
            still_open.clear()
            yield Read(
                account_id=id_,
                days=step.due(id_).wanted(config),
                today=account.today,
                rows=totals.get(id_, 0),
                fields=fields_read(config.table),
                finished=frozenset(findings.finished),
            )
        for cause, message in findings.notices.items():
            if cause not in still_open:
                yield Notice(account_id=id_, days=UNTIL_THE_NEXT_READ, cause=cause, message=message)


def _others(errors: list[ReadFailed]) -> str:
    shown = [f"{error.problem.rstrip('.')}." for error in errors[: _MOST_ERRORS_SHOWN - 1]]
    more = len(errors) - len(shown)
    return " ".join([*shown, *([f"{more:,} more Pages or forms failed."] if more else [])])
