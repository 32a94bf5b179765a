"""`meta-ads accept`."""

import sys
from typing import Any

import click

from meta_ads_dagster.cli.options import account_options


@click.command()
@click.option("--tables", multiple=True, metavar="A,B", help="Only these tables, and the totals.")
@account_options
@click.option("--from", "since", metavar="DAY", help="Only from a date, today or yesterday.")
@click.option("--to", "until", metavar="DAY", help="With --from: only up to this day.")
@click.option("--dry-run", is_flag=True, help="Show what would be accepted, and change nothing.")
def accept(**options: Any) -> None:
    """Publish Meta's answers that are held back, without waiting any longer.

    The days are read again, and an answer that is still as it was replaces the stored rows. Those
    go to `_replaced/<table>` in the lake, so nothing is lost. Mismatches that Meta has repeated for
    a day, and days lost with a damaged file, stay visible but need no more attention.
    """
    from meta_ads_dagster.cli.progress import Progress
    from meta_ads_dagster.cli.sync_summary import print_summary
    from meta_ads_dagster.cli.terminal import print_labelled
    from meta_ads_dagster.connector import MetaAds

    meta = MetaAds()
    with Progress() as progress:
        result = meta.accept(on_run=progress.begin_run, **options)
    if not result.changes:
        click.echo("Nothing is held back.")
        return
    print_labelled("Would accept" if options["dry_run"] else "Accepting", "cyan", result.changes)
    if options["dry_run"]:
        click.echo(f"The old rows would go to {meta.lake.uri('_replaced')}. Nothing was changed.")
    print_labelled("Old rows", "cyan", result.replaced)
    if result.sync:
        print_summary(result.sync, meta.lake.root)
    if not result.ok:
        sys.exit(1)
