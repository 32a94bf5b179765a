"""What `meta-ads sync` shows: its plan in a dry run, its progress, and its summary."""

import os
from collections import defaultdict
from contextlib import ExitStack
from typing import Self

import rich.progress
from rich import box
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from meta_ads_dagster.cli.terminal import PlainConsole, print_labelled
from meta_ads_dagster.collector import resume_collector
from meta_ads_dagster.config.table_config import TOTALS_TABLE
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.ledger.messages import name_days, name_tables
from meta_ads_dagster.operations.sync import SyncPlan
from meta_ads_dagster.operations.sync_result import SyncResult
from meta_ads_dagster.planning.due import Reason
from meta_ads_dagster.planning.planner import PlannedRun
from meta_ads_dagster.sync.progress import forwarded_log
from meta_ads_dagster.wording import count, duration_with_wait, name_accounts

_STDERR = 2
_MOST_LINES_PER_RUN = 8


def print_plan(plan: SyncPlan) -> None:
    """Each run with what it is there for, then the cost of all."""
    console, runs, estimate = PlainConsole(), plan.runs, plan.estimate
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
        + f": {name_tables(paths[days, reason, ids])}; {name_accounts(ids)}"
        for days, reason, ids in sorted(paths, key=lambda key: -len(key[0]))
    ]


class Progress:
    """Shows the package's log on standard error: waits, retries and accounts done."""

    def __enter__(self) -> Self:
        self._cleanup = ExitStack()
        # While a run is under way, Dagster points the descriptor itself at its own log files.
        stream = self._cleanup.enter_context(os.fdopen(os.dup(_STDERR), "w"))
        self._console = PlainConsole(file=stream)
        self._progress = rich.progress.Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._progress.add_task("Planning")
        self._runs = 0
        self._cleanup.enter_context(self._progress)
        self._cleanup.enter_context(forwarded_log(self._show))
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def begin_run(self, run: PlannedRun, more: int) -> None:
        resume_collector()
        self._runs += 1
        # A run may find restated days, so the number of runs is not known in advance.
        self._console.print(f"Run {self._runs}: {run!s}" + (f", {more} more planned" * bool(more)))
        self._progress.update(self._task, description=f"Loading {run!s}")

    def _show(self, level: int, message: str) -> None:
        self._console.print(f"  {message}", style="dim")


def print_summary(result: SyncResult, lake: str, *, verbose: bool = False) -> None:
    """What went wrong, what the sync cost, and last its verdict."""
    console, rows = PlainConsole(), result.rows_by_table
    if verbose and rows:
        table = Table("Table", box=box.SIMPLE_HEAD, pad_edge=False)
        table.add_column("Rows", justify="right")
        for path in sorted(rows):
            table.add_row(path, f"{rows[path]:,}")
        console.print(table, soft_wrap=False)
    print_labelled("Note", "cyan", result.notes)
    print_labelled("Mismatch", "yellow", result.mismatches)
    print_labelled("Held back", "yellow", result.held_back_answers)
    print_labelled("Failed", "red", result.failures)
    print_labelled("Error", "red", result.errors)

    console.print(
        f"{count(sum(rows.values()), 'row')}, {count(result.calls, 'API call')}, "
        f"{duration_with_wait(result.seconds, result.seconds_throttled)}. Lake: {lake}"
    )
    colour = "red" if not result.ok else "green" if result.matches else "yellow"
    console.print(result.verdict, style=f"bold {colour}")
