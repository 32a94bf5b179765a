"""What `meta-ads sync --dry-run` shows."""

from collections import defaultdict

from meta_ads_dagster.cli.terminal import plain_console, print_labelled
from meta_ads_dagster.config.table_config import TOTALS_TABLE
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.ledger.messages import name_days
from meta_ads_dagster.operations.plan import SyncPlan
from meta_ads_dagster.planning.due import Reason
from meta_ads_dagster.planning.planner import PlannedRun
from meta_ads_dagster.wording import count, duration_with_wait, name_accounts, name_some

_MOST_LINES_PER_RUN = 8


def print_plan(plan: SyncPlan) -> None:
    """Each run with what it is there for, then the cost of all."""
    console, runs, estimate = plain_console(), plan.runs, plan.estimate
    print_labelled("Note", "cyan", plan.notes)
    if not runs:
        console.print("Nothing is due.")
        return
    for number, (run, calls) in enumerate(zip(runs, estimate.calls_by_run, strict=True), 1):
        console.print(f"Run {number}: {run!s}, {count(calls, 'call')}", style="bold")
        lines = _due_lines(run)
        for line in lines[:_MOST_LINES_PER_RUN]:
            console.print(f"  {line}")
        if more := lines[_MOST_LINES_PER_RUN:]:
            console.print(f"  and {count(len(more), 'more line')}; narrow it with --accounts")

    tier = (estimate.tier or "limited").title()
    console.print(
        f"Expect about {count(sum(estimate.calls_by_run), 'API call')} and "
        f"{duration_with_wait(estimate.seconds, estimate.seconds_throttled)}, on the {tier} tier"
        f"{'' if estimate.tier else ' (assumed until a sync has seen it)'}."
    )
    if estimate.is_guess:
        console.print(
            "For a table that an account has never loaded, that assumes one call a request and "
            "delivery on every day. A large account takes more, and one with a short history fewer."
        )
    console.print("Days that turn out to be restated will add to this. Nothing was written.")
    for path, error in plan.table_errors.items():
        console.print(f"Would fail, at no cost: {path}: {error}", style="red")


def _due_lines(run: PlannedRun) -> list[str]:
    """One line for the tables and accounts that have the same days due for the same reason."""
    accounts: dict[tuple[Days, Reason, str], list[str]] = defaultdict(list)
    for (path, account), reasons in run.reasons.items():
        # The totals go with every report, and a plan names only one of the days that they compare.
        if path != TOTALS_TABLE or {path for path, _ in run.reasons} == {TOTALS_TABLE}:
            for reason, days in reasons.items():
                accounts[NO_DAYS if run.reads_objects else days, reason, path].append(account)
    paths: dict[tuple[Days, Reason, tuple[str, ...]], list[str]] = defaultdict(list)
    for (days, reason, path), ids in accounts.items():
        paths[days, reason, tuple(ids)].append(path)
    return [
        (f"{name_days(days)} ({count(len(days), 'day')}, {reason})" if days else reason)
        + f": {name_some(paths[days, reason, ids])}; {name_accounts(ids)}"
        for days, reason, ids in sorted(paths, key=lambda key: -len(key[0]))
    ]
