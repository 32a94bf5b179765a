"""What `meta-ads sync` shows when it is done."""

from rich import box
from rich.table import Table

from meta_ads_dagster.cli.terminal import plain_console, print_labelled
from meta_ads_dagster.operations.sync_result import SyncResult
from meta_ads_dagster.wording import count, duration_with_wait


def print_summary(result: SyncResult, lake: str, *, verbose: bool = False) -> None:
    """What went wrong, what the sync cost, and last its verdict."""
    console, rows = plain_console(), result.rows_by_table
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
