"""The state of the lake, for people."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from meta_ads_dagster.cli.terminal import PlainConsole
from meta_ads_dagster.lake.days import NO_DAYS
from meta_ads_dagster.ledger.events import Cause, DamagedFile, Extent
from meta_ads_dagster.ledger.messages import describe, name_days
from meta_ads_dagster.operations.status import AccountStatus, Status
from meta_ads_dagster.planning.due import Reason
from meta_ads_dagster.planning.state import State, TableState
from meta_ads_dagster.wording import count, name_some

_MOST_LINES = 12
_MOST_GROUPS = 8
_MOST_TABLES_NAMED = 3
_ROUTINE = (Reason.LOOKBACK, Reason.REFRESHED)
_NO_STRETCHES = dict.fromkeys(reversed(State), NO_DAYS)

_Lines = tuple[tuple[str, tuple[str, ...]], ...]
"""Each state that an account's tables are in, with those tables."""


def print_status(status: Status) -> None:
    console = PlainConsole()
    console.print(f"Lake: {status.lake}")
    tables = [table for account in status.accounts for table in account.tables]
    is_empty = not any(table.last_read_at or table.failures or table.notices for table in tables)
    if is_empty:
        console.print(
            "Nothing is loaded yet. Test the settings with `meta-ads check`, then load with "
            "`meta-ads sync`. To try it without a token, run `meta-ads demo`, and then this "
            "command inside .demo/."
        )
    sections = [] if is_empty else list(_account_groups(status))

    # A derived table repeats the problems of its source.
    held = {id(each): each for table in tables for each in table.held}.values()
    mismatches = {id(each): each for table in tables for each in table.mismatches}.values()
    notices = [n for table in tables for n in table.notices if not isinstance(n, DamagedFile)]
    sections += [
        ("Denied accounts (their rows stay)", "red", _denials(status)),
        ("Open failures", "red", [*_failures(status), *describe(status.damage)]),
        ("Held back", "yellow", describe(held)),
        ("Mismatches", "yellow", describe(each for each in mismatches if each.needs_attention)),
        (
            "Settled or accepted mismatches",
            "cyan",
            describe(m for m in mismatches if not m.needs_attention),
        ),
        ("Notes", "cyan", [*status.notices, *describe(notices)]),
    ]
    for heading, style, lines in sections:
        if lines:
            console.print(f"\n{heading}", style=f"bold {style}")
            console.print(*(f"  {line}" for line in lines[:_MOST_LINES]), sep="\n")
        if more := lines[_MOST_LINES:]:
            console.print(f"  and {len(more):,} more; see --accounts, --tables or --json")
    if not is_empty:
        colour = "yellow" if status.needs_attention else "green"
        console.print(f"\n{status.verdict}", style=f"bold {colour}")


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
        unwell = sum(each.needs_attention for each in rest)
        yield _heading(rest), "", [f"{unwell:,} of them need attention; see --accounts or --json"]


def _state(table: TableState, account: AccountStatus) -> str:
    """Each day under its one state, and what is due beyond what every refresh reads."""
    due = {why: days for why, days in account.due[table.path].items() if why not in _ROUTINE}
    if not table.has_days:
        parts = ["loaded" if table.last_read_at else "not loaded", *due]
        return "; ".join(dict.fromkeys([*parts, *[Reason.FAILED] * bool(table.failures)]))
    # Today is always read before it ends, and is not missing until then.
    today = table.of(State.UNFINISHED).since(account.today)
    stretches = _NO_STRETCHES | dict(table.days)
    stretches[State.LOADED] |= today
    stretches[State.UNFINISHED] -= today
    stretches[State.MISSING] &= table.missing
    parts = [f"{s} {name_days(days, account.today)}" for s, days in stretches.items() if days]
    if withheld := name_days(table.withheld, account.today):
        parts.append(
            f"Meta gave no rows of this opt-in breakdown on {withheld}, so any stored stay"
        )
    if reasons := [f"{count(len(days), 'day')} ({why})" for why, days in due.items()]:
        parts.append(f"due: {', '.join(reasons)}")
    return "; ".join(parts) or "not loaded"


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
    """How long ago the least recently read of these tables was read."""
    if not (times := [table.last_read_at for table in tables if table.last_read_at]):
        return ""
    minutes = max(int((now - min(times)).total_seconds() // 60), 0)
    hours, days = minutes // 60, minutes // (24 * 60)
    age = f"{minutes} min" if hours < 2 else f"{hours} h" if days < 2 else f"{days} days"
    return f" (read {age} ago)"


def _denials(status: Status) -> list[str]:
    denials = [account.denial for account in status.accounts if account.denial]
    by_day = defaultdict(list)
    for denial in sorted(denials, key=lambda denial: denial.at):
        by_day[denial.at.date()].append(denial.account_id)
    since = [f"denied since {day}: {name_some(ids)}" for day, ids in by_day.items()]
    return [*(denial.message for denial in denials[:1]), *since]


def _failures(status: Status) -> list[str]:
    """The open failures, without those that a denial or a table's present error tells."""
    failures = [
        failure
        for account in status.accounts
        for table in account.tables
        for failure in table.failures
        if not (account.denial and failure.cause is Cause.ACCESS)
        and not (failure.table_path in status.table_errors and failure.cause.extent is Extent.TABLE)
    ]
    errors = (f"{path}: {error}" for path, error in status.table_errors.items())
    return [*errors, *describe(failures)]
