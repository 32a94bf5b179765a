"""How far some tables can be trusted, in words that name only the reader's own accounts."""

from collections.abc import Collection
from datetime import UTC, datetime

from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import Cause
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.ledger.messages import name_days, name_tables, name_time
from meta_ads_dagster.operations.status import Status, lake_status
from meta_ads_dagster.planning.state import NOT_MATCHING, State, TableState
from meta_ads_dagster.tools.query.access import Access
from meta_ads_dagster.wording import duration, name_accounts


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
    """A line for each of these states, with its tables, accounts and days that are not trusted.

    Meta's own messages stay out, since one of them may speak of several clients.
    """
    tables = [table for account in status.accounts for table in account.tables]
    found = []
    for state in states:
        if own := [table for table in tables if _days(table, state)]:
            days = Days.union(_days(table, state) for table in own if table.has_days)
            paths = name_tables(sorted({table.path for table in own}))
            accounts = name_accounts(sorted({table.account for table in own}))
            when = f", {name_days(days)}" if days else ""
            found.append(f"{state.capitalize()}: {paths}; {accounts}{when}.")
    for table in (each for each in tables if each.is_short):
        found.append(f"Far fewer rows than Meta counts: {table.path}; account {table.account}.")
    return found + [f"{path} cannot be refreshed." for path in status.table_errors]


def _days(table: TableState, state: State) -> Days:
    # Other tables keep their rows after a failed read, whereas a missing rate leaves nulls.
    trusted = table.trusted - days_of_all(f for f in table.failures if f.cause is Cause.RATES)
    days = table.of(state) - trusted if table.has_days else table.of(state)
    # An account's new day is not missing until it is over.
    return days & table.missing if state is State.MISSING else days
