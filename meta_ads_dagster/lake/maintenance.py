"""Merging a table's small files, and deleting those that it no longer needs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import partial

from polars.exceptions import PolarsError

from meta_ads_dagster.lake.files import FILE_ROWS, block_of
from meta_ads_dagster.lake.reading import accounts_in, scan_files
from meta_ads_dagster.lake.schema import ACCOUNT, ACCOUNT_AS_TEXT
from meta_ads_dagster.lake.scope import sql_in
from meta_ads_dagster.lake.snapshot import Snapshot
from meta_ads_dagster.lake.tables import Lake, retry_conflicts
from meta_ads_dagster.lake.writing import exchange_files

LONGEST_WRITE_HOURS = 6
"""A younger file that no commit names may belong to a write that is still under way."""


def compact(table: Snapshot, groups: Sequence[Collection[str]] = ()) -> int:
    """Merges the small files that hold the same block of days, and returns how many there were.

    Args:
        groups: Accounts that are loaded together. The files of different groups stay apart, or
            each group's refresh would rewrite the others' rows.
    """
    numbers = {account: number for number, group in enumerate(groups) for account in group}
    months = Counter(file.month for file in table.files)
    return sum(
        retry_conflicts(partial(_compact_month, table, month, numbers))
        for month, files in months.items()
        if files > 1
    )


def _compact_month(table: Snapshot, month: str | None, groups: dict[str, int]) -> int:
    """A commit for each month bounds both the memory and what a conflict can waste."""
    table.delta.update_incremental()
    table = table.after_write()
    small = [f for f in table.files if f.month == month and (f.rows or 0) < FILE_ROWS / 2]
    alike = defaultdict(list)
    for file, accounts in accounts_in(table, small).items():
        block = block_of(file.days.last) if month else None
        alike[block, frozenset(map(groups.get, accounts))].append(file)
    merged = [files for files in alike.values() if len(files) > 1]
    if old := [file for files in merged for file in files]:
        rows = [scan_files(table, files) for files in merged]
        exchange_files(table, old, rows, changes_rows=False)
    return len(old)


def vacuum(table: Snapshot) -> int:
    """Delete the files that Delta's retention no longer keeps, those of failed commits included."""
    table.delta.cleanup_metadata()
    return len(table.delta.vacuum(dry_run=False, full=True))


def delete_accounts(table: Snapshot, accounts: Collection[str]) -> int:
    """Take the accounts' rows out of the table's newest version, and return their number."""

    def attempt() -> int:
        table.delta.update_incremental()
        metrics = table.delta.delete(
            sql_in(ACCOUNT, accounts), commit_properties=table.next_commit()
        )
        return int(metrics["num_deleted_rows"])

    return retry_conflicts(attempt)


def delete_old_versions(table: Snapshot) -> list[str]:
    """Delete every file but the newest version's, and return those spared for being too young."""
    vacuum_now = partial(table.delta.vacuum, enforce_retention_duration=False)
    # Only a full vacuum touches the files that no commit names.
    vacuum_now(0, dry_run=False)
    vacuum_now(LONGEST_WRITE_HOURS, dry_run=False, full=True)
    # A dry run also names the files that commits have removed, even those that are gone.
    return sorted(set(vacuum_now(0, dry_run=True, full=True)) - set(vacuum_now(0, dry_run=True)))


def may_hold(lake: Lake, uri: str, accounts: Collection[str]) -> bool:
    """Whether a Parquet file has rows of these accounts, or cannot be shown to have none."""
    try:
        found = lake.scan_files([uri]).select(ACCOUNT_AS_TEXT.is_in(list(accounts)).any())
        return bool(found.collect().item())
    except (PolarsError, OSError):
        return True
