"""The step that loads the object tables. Each table names its reader, and how it is merged."""

import logging
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Protocol

from meta_ads_dagster.catalog.object_table import Merge, ObjectTable
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.errors import AccessDenied
from meta_ads_dagster.graph.running import together
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.ledger.events import DamagedFile
from meta_ads_dagster.sync.accounts import Account, accounts_of, each_account, visit_accounts
from meta_ads_dagster.sync.objects.by_account import ByAccount
from meta_ads_dagster.sync.objects.by_id import ById, is_repeat
from meta_ads_dagster.sync.objects.readers import reader_of
from meta_ads_dagster.sync.personal import forgotten_tables, former_tables, redact_stored
from meta_ads_dagster.sync.spool import open_spool
from meta_ads_dagster.sync.step import Connect, Run, Step, failure, open_step

log = logging.getLogger(__name__)

_Config = TableConfig[ObjectTable]


class _Loader(Protocol):
    """Takes one table through a step."""

    config: _Config

    async def read(self, account: Account, accounts: Sequence[Account]) -> Exception | None:
        """Reads for one of the step's `accounts`, and returns the error if nothing was read."""

    def load(self, *, has_failures: bool) -> None:
        """Commits what was read."""


_LOADERS: dict[Merge, Callable[[Step, _Config, list[str]], _Loader]] = {
    Merge.BY_ACCOUNT: ByAccount,
    Merge.BY_ID: ById,
}


def sync_objects(run: Run, configs: Collection[_Config], connect: Connect) -> None:
    """Reads and loads the tables that are due. Objects have no days, so any range will do."""
    with open_step(run, configs) as step, open_spool() as spool:
        # This comes first, so that personal data expires even if Meta does not answer.
        personal = [each for each in configs if each.table.is_personal]
        redacted = sum(step.read(config, partial(_redact, step)) for config in personal)
        limited = [each for each in personal if each.table.hashed or each.table.keep_days]
        search = any(redacted or not is_repeat(step, each) for each in limited)
        unredacted = _redact_former(step, search=search)
        ids = accounts_of(step, connect)
        loaders = [_LOADERS[config.table.merge](step, config, ids) for config in configs]
        errors: dict[tuple[str, str], Exception | None] = {}

        async def read_account(accounts: list[Account], account: Account) -> None:
            due, denial = step.due(account.id), None
            own = [each for each in loaders if due.days(each.config)]
            first = [each for each in own if reader_of(each.config).comes_first]

            async def read(loader: _Loader) -> Exception | None:
                path = loader.config.path
                error: Exception | None = denial or step.error(loader.config)
                if not error:
                    error = await account.reading([path], loader.read(account, accounts))
                errors[path, account.id] = error
                return error

            found = await together(map(read, first))
            denial = next((error for error in found if isinstance(error, AccessDenied)), None)
            await together(read(each) for each in own if each not in first)

        visit_accounts(
            step, connect, ids, spool, lambda all_: each_account(all_, partial(read_account, all_))
        )
        for loader in loaders:
            config = loader.config
            failures = [
                failure(config.path, id_, step.due(id_).wanted(config), error)
                for id_ in ids
                if (error := errors.get((config.path, id_)))
            ]
            step.note(failures)
            loader.load(has_failures=bool(failures))
        # This fails the table only now, since it must not stop rows that Meta will delete.
        for config in personal if unredacted else ():
            days = {id_: own for id_ in ids if (own := step.due(id_).wanted(config))}
            step.fail(config.path, days, LakeError(unredacted))
        if unredacted and not personal:
            log.warning("%s", unredacted)


def _redact(step: Step, config: _Config) -> int:
    if config.path not in step.state.snapshots or step.error(config):
        return 0
    # A purge erases the stored rows itself, but a damaged file may bring some back.
    search = not is_repeat(step, config) or bool(step.ledger.events(DamagedFile, config.path))
    rows = redact_stored(step.run.lake, config.path, config.table, step.read_at, search=search)
    step.reopen(config)
    return rows


def _redact_former(step: Step, *, search: bool) -> str:
    """Redacts the former destinations, and returns what went wrong, if anything did.

    Args:
        search: Also look for those that the ledger does not know.
    """
    settings, lake = step.run.settings, step.run.lake
    former, errors = former_tables(settings, step.ledger), list[LakeError]()
    try:
        former |= forgotten_tables(settings, step.ledger, lake) if search else {}
    except LakeError as error:
        errors.append(error)
    for path, tables in former.items():
        try:
            for table in tables:
                redact_stored(lake, path, table, step.read_at)
        except LakeError as error:
            errors.append(error)
    return " ".join(
        f"The personal data in a former destination was not hashed, expired or erased. {error} "
        "Restore its files, or delete the folder if you no longer need its leads."
        for error in errors
    )
