"""Merging small files, deleting old ones, and purging accounts."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from polars.exceptions import PolarsError

from meta_ads_dagster.lake.commits import files_with
from meta_ads_dagster.lake.files import SMALL_FILE_ROWS, block_of
from meta_ads_dagster.lake.log import commit_metadata
from meta_ads_dagster.lake.rows import accounts_in, exchange_files, scan_files
from meta_ads_dagster.lake.schema import ACCOUNT_AS_TEXT
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.lake.tables import Lake, Snapshot, retry_conflicts

LONGEST_WRITE_HOURS = 6
"""A younger file that no commit names may belong to a write that is still under way."""
_HIDDEN = re.compile(r"(^|/)(?!_change_data/)[_.]")
"""As in Delta's vacuum, such a path is no data file."""
_COMMIT = re.compile(r"\d{20}\.json")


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
    """Merges one month in one commit, which bounds the memory and what a conflict can waste."""
    table = _newest(table)
    small = [f for f in table.files if f.month == month and (f.rows or 0) < SMALL_FILE_ROWS]
    alike = defaultdict(list)
    for file, accounts in accounts_in(table, small).items():
        block = block_of(file.days.last) if month else None
        alike[block, frozenset(map(groups.get, accounts))].append(file)
    merged = [files for files in alike.values() if len(files) > 1]
    if old := [file for files in merged for file in files]:
        rows = [scan_files(table, files) for files in merged]
        exchange_files(table, old, rows, changes_rows=False)
    return len(old)


def vacuum(table: Snapshot, keep: Collection[str] = ()) -> int:
    """Deletes the files that Delta's retention no longer keeps, those of failed commits too."""
    delta = _newest(table).open_delta()
    delta.cleanup_metadata()
    # deltalake's own vacuum cannot spare a file, and names those that are long gone.
    unused = set(delta.vacuum(dry_run=True, full=True)).difference(keep)
    folder = table.lake.folder(table.path)
    return folder.delete(unused.intersection(folder.list()) if unused else ())


def delete_accounts(table: Snapshot, accounts: Collection[str]) -> int:
    """Takes the accounts' rows out of the table's newest version, and returns their number.

    It commits even if there are none, so that a sync that has read these accounts loses.
    """
    scope = Scope.whole(accounts)

    def attempt() -> int:
        newest = _newest(table)
        rows = scan_files(newest, files := files_with(newest, scope))
        deleted: int = rows.select(scope.contains().sum()).collect(engine="streaming").item()
        kept = rows.filter(scope.contains().ne_missing(True))
        exchange_files(newest, files, [kept], commit_metadata(purged=accounts))
        return deleted

    return retry_conflicts(attempt)


def delete_old_versions(table: Snapshot) -> list[str]:
    """Deletes every file but the newest version's, and returns those spared for being too young.

    The table must have just had a commit, whose time by the store's own clock tells their age.
    """
    # The listing comes first, so that a file that is committed meanwhile is seen to be in use.
    files, table = (folder := table.lake.folder(table.path)).list(), _newest(table)
    long_ago = max(files.values()) - timedelta(hours=LONGEST_WRITE_HOURS)
    unused = {path for path in files if not _HIDDEN.search(path)} - {f.path for f in table.files}
    removed = {file.path for commit in table.commits_since(0) for file in commit.removed}
    spared = {path for path in unused - removed if files[path] > long_ago}
    folder.delete(unused - spared)
    return sorted(spared)


def clean_log(table: Snapshot, accounts: Collection[str] | None = None) -> None:
    """Takes these accounts' ids out of the log, or else deletes all commits but the newest.

    A new checkpoint replaces the earlier ones. The commits that named an account stay without its
    id, since other runs learn from them what has changed.
    """
    table = _newest(table)
    table.open_delta().create_checkpoint()
    log, newest = table.lake.folder(f"{table.path}/_delta_log"), f"{table.version:020}"
    old = {name for name in log.list() if "0" <= name < newest or name.startswith("damaged.")}
    commits = list(filter(_COMMIT.fullmatch, old)) if accounts else []
    log.delete(old.difference(commits))
    ids = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, accounts or ()))})(?![\w.-])")
    for name, content in zip(commits, log.read(commits), strict=True):
        if ids.search(text := content.decode()):
            actions = (_without_ids(json.loads(line), ids) for line in text.splitlines())
            log.write(name, "\n".join(map(json.dumps, actions)).encode())


def _without_ids(action: dict[str, Any], ids: re.Pattern[str]) -> dict[str, Any]:
    """The action without these ids, which stand in a file's statistics and in `commitInfo`."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(each) for key, each in value.items() if not ids.fullmatch(key)}
        return ids.sub("purged", value) if isinstance(value, str) else value

    for kind, details in action.items():
        if kind == "commitInfo":
            action[kind] = cleaned(details)
        elif ids.search(details.get("stats") or ""):
            del details["stats"]
    return action


def may_hold(lake: Lake, uri: str, accounts: Collection[str]) -> bool:
    """Whether a Parquet file has rows of these accounts, or cannot be shown to have none."""
    try:
        found = lake.scan_files([uri]).select(ACCOUNT_AS_TEXT.is_in(list(accounts)).any())
        return bool(found.collect().item())
    except (PolarsError, OSError):
        return True


def _newest(table: Snapshot) -> Snapshot:
    return table.lake.open(table.path) or table
