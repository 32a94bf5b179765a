"""How far some tables can be trusted, in words that name only the reader's own accounts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime

from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import Cause
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.ledger.messages import name_days, name_tables, name_time
from meta_ads_dagster.operations.status import Status, lake_status
from meta_ads_dagster.planning.state import NOT_MATCHING, State, TableState
from meta_ads_dagster.tools.query.access import Access
from meta_ads_dagster.wording import duration, name_accounts

_MOST_LINES_PER_STATE = 4


def status_of(access: Access, lake: Lake, paths: Collection[str]) -> Status:
    """The status of the tables, and of the rates without which a converted sum lacks days."""
    settings = access.settings
    sources = {source for c in settings.derived if c.path in paths for source in c.sources}
    rates = (config.path for config in settings.rates if config.path in sources)
    return lake_status(settings, lake, datetime.now(UTC), access.accounts, {*paths, *rates})


def last_read(status: Status) -> str:
    """When the table and account that have waited longest were last read from Meta."""
    times = [t.last_read_at for each in status.accounts for t in each.tables if t.last_read_at]
    if not times:
        return "never"
    age = duration((status.at - min(times)).total_seconds())
    return f"{name_time(min(times))}, {age} ago"


def describe_states(status: Status, states: Collection[State] = NOT_MATCHING) -> list[str]:
    """For each of these states, the tables, accounts and days that are not trusted.

    Meta's own messages stay out, since one of them may speak of several clients.
    """
    tables = [table for account in status.accounts for table in account.tables]
    found = [line for state in states for line in _lines(tables, state)]
    for table in (each for each in tables if each.is_short):
        found.append(f"Far fewer rows than Meta counts: {table.path}; account {table.account}.")
    return found + [f"{path} cannot be refreshed." for path in status.table_errors]


def _lines(tables: Iterable[TableState], state: State) -> Iterator[str]:
    """A line for the tables and accounts that have the same days. The last one takes the rest."""
    by_table: dict[tuple[Days, str], list[TableState]] = defaultdict(list)
    for table in tables:
        if days := _days(table, state):
            by_table[days if table.has_days else NO_DAYS, table.path].append(table)
    alike: dict[tuple[Days, frozenset[str]], list[TableState]] = defaultdict(list)
    for (days, _), own in by_table.items():
        alike[days, frozenset(table.account for table in own)] += own

    def line(own: Sequence[TableState], prefix: str = "") -> str:
        days = Days.union(_days(table, state) for table in own if table.has_days)
        paths = name_tables(table.path for table in own)
        accounts = name_accounts(sorted({table.account for table in own}))
        when = f", {name_days(days)}" if days else ""
        return f"{state.capitalize()}{prefix}: {paths}; {accounts}{when}."

    groups = sorted(alike.values(), key=len, reverse=True)
    exact = len(groups) if len(groups) <= _MOST_LINES_PER_STATE else _MOST_LINES_PER_STATE - 1
    yield from map(line, groups[:exact])
    if rest := [table for own in groups[exact:] for table in own]:
        yield line(rest, ", for only some of these")


def _days(table: TableState, state: State) -> Days:
    # Other tables keep their rows after a failed read, whereas a missing rate leaves nulls.
    trusted = table.trusted - days_of_all(f for f in table.failures if f.cause is Cause.RATES)
    days = table.of(state) - trusted if table.has_days else table.of(state)
    # An account's new day is not missing until it is over.
    return days & table.missing if state is State.MISSING else days
