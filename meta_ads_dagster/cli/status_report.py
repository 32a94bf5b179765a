"""The state of the lake, for people."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from meta_ads_dagster.cli.terminal import plain_console, printable
from meta_ads_dagster.ledger.events import Cause, DamagedFile
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.ledger.messages import describe, name_days
from meta_ads_dagster.operations.status import AccountStatus, Status
from meta_ads_dagster.planning.state import State, TableState
from meta_ads_dagster.wording import count, name_some

_MOST_LINES = 12
_MOST_GROUPS = 8
_MOST_TABLES_NAMED = 3

_Lines = tuple[tuple[str, tuple[str, ...]], ...]
"""Each state that an account's tables are in, with those tables."""


def print_status(status: Status) -> None:
    console = plain_console()
    console.print(f"Lake: {status.lake}")
    tables = [table for account in status.accounts for table in account.tables]
    if not any(table.last_read_at or table.failures or table.notices for table in tables):
        console.print(
            "Nothing is loaded yet. Test the settings with `meta-ads check`, then load with "
            "`meta-ads sync`. To try it without a token, run `meta-ads demo`, and then this "
            "command inside .demo/."
        )
        sections = []
    else:
        sections = list(_account_groups(status))

    # A derived table repeats the findings of its source.
    held = {id(each): each for table in tables for each in table.held}.values()
    mismatches = {id(each): each for table in tables for each in table.mismatches}.values()
    notices = [n for table in tables for n in table.notices if not isinstance(n, DamagedFile)]
    sections += [
        ("Lost accounts, whose rows stay", "red", _losses(status)),
        ("Open failures", "red", [*_failures(status), *describe(status.damage)]),
        ("Held back", "yellow", describe(held)),
        ("Mismatches", "yellow", describe(each for each in mismatches if each.needs_attention)),
        ("Settled mismatches", "cyan", describe(m for m in mismatches if not m.needs_attention)),
        ("Notes", "cyan", [*status.notices, *describe(notices)]),
    ]
    for heading, style, lines in sections:
        if lines:
            console.print(f"\n{printable(heading)}", style=f"bold {style}")
            console.print(*(f"  {printable(line)}" for line in lines[:_MOST_LINES]), sep="\n")
        if more := lines[_MOST_LINES:]:
            console.print(f"  and {len(more):,} more; see --accounts, --tables or --json")


def _account_groups(status: Status) -> Iterator[tuple[str, str, list[str]]]:
    """Accounts in the same state share a section, and their tables in the same state a line."""
    alike: dict[_Lines, list[AccountStatus]] = defaultdict(list)
    for account in status.accounts:
        paths = defaultdict(list)
        for table in account.tables:
            paths[_state(table, account)].append(table.path)
        alike[tuple((state, tuple(some)) for state, some in paths.items())].append(account)

    groups = sorted(alike.items(), key=lambda group: -len(group[1]))
    for lines, accounts in groups[:_MOST_GROUPS]:
        tables = [table for account in accounts for table in account.tables]
        texts = [
            f"{_table_names(some)}: {state}{_age([t for t in tables if t.path in some], status.at)}"
            for state, some in lines
        ]
        yield _heading(accounts), "", texts
    if rest := [account for _, accounts in groups[_MOST_GROUPS:] for account in accounts]:
        unwell = sum(any(table.needs_attention for table in each.tables) for each in rest)
        yield _heading(rest), "", [f"{unwell:,} of them need attention; see --accounts or --json"]


def _state(table: TableState, account: AccountStatus) -> str:
    if not table.has_days:
        parts = ["loaded" if table.last_read_at else "not loaded"]
        return "; ".join(parts + ["last read failed"] * bool(table.failures))
    stretches = {
        "loaded": table.loaded - table.of(State.IMPORTED),
        "imported": table.of(State.IMPORTED),
        "missing": table.missing,
        "failed": days_of_all(table.failures),
        "held back": table.held_back,
        "unconfirmed": table.of(State.UNCONFIRMED),
        "mismatch on": table.of(State.MISMATCHED),
        "withheld by Meta": table.withheld,
    }
    parts = [f"{name} {name_days(days)}" for name, days in stretches.items() if days]
    if due := [
        f"{count(len(days), 'day')} ({why})" for why, days in account.due[table.path].items()
    ]:
        parts.append(f"due: {', '.join(due)}")
    return "; ".join(parts).replace(str(account.today), "today") or "not loaded"


def _heading(accounts: list[AccountStatus]) -> str:
    names = [f"{each.name} ({each.id})" if each.name else each.id for each in accounts]
    return (
        f"Account {names[0]}" if len(names) == 1 else f"{len(names)} accounts: {name_some(names)}"
    )


def _table_names(paths: tuple[str, ...]) -> str:
    if len(paths) <= _MOST_TABLES_NAMED:
        return ", ".join(paths)
    return f"{paths[0]}, {paths[1]} and {count(len(paths) - 2, 'more table')}"


def _age(tables: list[TableState], now: datetime) -> str:
    """That of the table that was read longest ago."""
    if not (times := [table.last_read_at for table in tables if table.last_read_at]):
        return ""
    minutes = max(int((now - min(times)).total_seconds() // 60), 0)
    hours, days = minutes // 60, minutes // (24 * 60)
    age = f"{minutes} min" if hours < 2 else f"{hours} h" if days < 2 else f"{days} days"
    return f" (read {age} ago)"


def _losses(status: Status) -> list[str]:
    losses = [account.lost for account in status.accounts if account.lost]
    by_day = defaultdict(list)
    for loss in sorted(losses, key=lambda loss: loss.at):
        by_day[loss.at.date()].append(loss.account_id)
    since = [f"denied since {day}: {name_some(ids)}" for day, ids in by_day.items()]
    return [*(loss.message for loss in losses[:1]), *since]


def _failures(status: Status) -> list[str]:
    failures = [
        failure
        for account in status.accounts
        for table in account.tables
        for failure in table.failures
        if not (account.lost and failure.cause is Cause.ACCESS)
        and failure.message != status.table_errors.get(failure.table_path)
    ]
    return [
        *(f"{path}: {error}" for path, error in status.table_errors.items()),
        *describe(failures),
    ]
