"""Removing all that the lake holds of some ad accounts."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from meta_ads_dagster.config import Settings
from meta_ads_dagster.lake import (
    Lake,
    LakeError,
    account_digest,
    delete_accounts,
    delete_old_versions,
    may_hold,
    remove_damaged_files,
    storage_errors,
)
from meta_ads_dagster.ledger import LEDGER_PATH, Purge, append
from meta_ads_dagster.operations.maintain import known_paths, open_own
from meta_ads_dagster.sync.repair import Writer, open_for_writing

_LOADED_AGAIN = (
    "A sync loaded the accounts during the purge, so some tables may hold them again. Take the "
    "accounts out of the settings."
)


class Purged(NamedTuple):
    """What became of one table."""

    path: str
    rows: int = 0
    files_left: int = 0
    """They hold the accounts' rows, and a write that is under way may yet commit them."""
    error: LakeError | None = None


def purge_accounts(
    settings: Settings, lake: Lake, write: Writer, accounts: Collection[str]
) -> Iterator[Purged]:
    """Deletes the accounts' rows from each table and archive, and then all earlier versions.

    The ledger goes first, so that a crash cannot leave days that are claimed but missing. For the
    same reason its error is raised, whereas a table's does not stop the rest.
    """
    known = known_paths(settings, open_for_writing(lake, settings.tables, write).ledger)
    events = sum(each.rows for each in _purge_ledger(lake, known, accounts))
    # The tables are listed after the marker, which a step looks for once it has created one.
    paths = sorted({*known, *_found_paths(lake)})

    # Derived tables go last, so that a build beside the purge finds nothing to write back.
    derived = {config.path for config in settings.derived}
    for path in sorted(paths, key=derived.__contains__):
        try:
            yield from _purge_table(lake, path, paths, accounts)
        except LakeError as error:
            yield Purged(path, error=error)

    # A sync that began meanwhile has recorded days whose rows the purge may have deleted since.
    for again in _purge_ledger(lake, paths, accounts):
        overlap = LakeError(_LOADED_AGAIN) if again.rows else None
        yield again._replace(rows=events + again.rows, error=overlap)


def _purge_ledger(
    lake: Lake, known: Collection[str], accounts: Collection[str]
) -> Iterator[Purged]:
    if lake.open(LEDGER_PATH):
        # This tells the syncs that are under way to drop what they have read of the accounts.
        append(lake, [Purge(account_digest=account_digest(id_)) for id_ in accounts])
    yield from _purge_table(lake, LEDGER_PATH, known, accounts)


def _found_paths(lake: Lake) -> list[str]:
    """A ledger that was lost or damaged names no archive, and no table that has been turned off."""
    found = [path for path in lake.table_paths() if path != LEDGER_PATH]
    other_lakes = tuple(p.removesuffix(LEDGER_PATH) for p in found if p.endswith(f"/{LEDGER_PATH}"))
    return [path for path in found if not path.startswith(other_lakes)]


def _purge_table(
    lake: Lake, path: str, known: Collection[str], accounts: Collection[str]
) -> Iterator[Purged]:
    if not (snapshot := open_own(lake, path, known)):
        return
    try:
        with storage_errors("purge", lake.uri(path)):
            rows = delete_accounts(snapshot, accounts)
            spared = [lake.uri(f"{path}/{file}") for file in delete_old_versions(snapshot)]
    except LakeError:
        # A damaged file cannot be rewritten without the accounts' rows, so it goes whole.
        if path == LEDGER_PATH or not remove_damaged_files(lake, path):
            raise
        yield from _purge_table(lake, path, known, accounts)
    else:
        yield Purged(path, rows, sum(may_hold(lake, uri, accounts) for uri in spared))
