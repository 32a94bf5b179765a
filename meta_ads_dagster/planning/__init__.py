"""What is due and why, how it is cut into runs, and each day's state. It does no I/O."""

from meta_ads_dagster.planning.buckets import FIRST_DAY, REACH_MONTHS, Buckets, days_of, oldest_day
from meta_ads_dagster.planning.due import (
    Due,
    Reason,
    Reasons,
    can_be_accepted,
    default_start,
    first_day,
    start_date_notices,
)
from meta_ads_dagster.planning.planner import PlannedRun, Planner
from meta_ads_dagster.planning.request import (
    NO_ACCOUNTS,
    Mode,
    SyncRequest,
    account_groups,
    known_accounts,
)
from meta_ads_dagster.planning.state import (
    State,
    TableState,
    denial,
    table_state,
    table_states,
    worst_states,
)

__all__ = [
    "FIRST_DAY",
    "NO_ACCOUNTS",
    "REACH_MONTHS",
    "Buckets",
    "Due",
    "Mode",
    "PlannedRun",
    "Planner",
    "Reason",
    "Reasons",
    "State",
    "SyncRequest",
    "TableState",
    "account_groups",
    "can_be_accepted",
    "days_of",
    "default_start",
    "denial",
    "first_day",
    "known_accounts",
    "oldest_day",
    "start_date_notices",
    "table_state",
    "table_states",
    "worst_states",
]
