"""`meta-ads accept`."""

import sys
from typing import Any

import click

from meta_ads_dagster.cli.options import selection_options
from meta_ads_dagster.collector import pause_collector


@click.command()
@selection_options
@click.option("--from", "since", metavar="DAY", help="Only from a date, today or yesterday.")
@click.option("--to", "until", metavar="DAY", help="With --from: only up to this day.")
@click.option("--dry-run", is_flag=True, help="Show what would be accepted, and change nothing.")
def accept(**options: Any) -> None:
    """Publish Meta's answers that are held back, without waiting any longer.

    The days are read again, and an answer that is still as it was replaces the stored rows. Those
    go to `_replaced/<table>` in the lake, so nothing is lost. Mismatches that Meta has repeated for
    a day, and days lost with a damaged file, stay visible but need no more attention.

    A sync holds back an answer for 24 hours if it changes sharply, and Meta's totals do not explain
    the change. For most figures, sharply means by a fifth. On a finished day it means by 1% in two
    cases, where no mismatch would reveal a fault: for the spend and impressions of a report by
    product, asset or Comscore market, and for the conversions of a breakdown whose stored rows
    matched the totals.

    After rows have gone to `_replaced`, their day is read again after 1, 2, 4 and more days, for
    four weeks. An answer that brings the old figures back is published at once.
    """
    pause_collector()
    from meta_ads_dagster.cli.sync_output import Progress, print_summary
    from meta_ads_dagster.cli.terminal import PlainConsole
    from meta_ads_dagster.connector import MetaAds

    meta = MetaAds()
    with Progress() as progress:
        result = meta.accept(on_run=progress.begin_run, **options)
    dry_run = options.pop("dry_run")
    if lines := list(result.lines(dry_run=dry_run)):
        PlainConsole().print(*lines, *["Nothing was changed."] * dry_run, sep="\n")
    else:
        click.echo(f"Nothing is held back{' in what you chose' * any(options.values())}.")
    if result.sync:
        print_summary(result.sync, meta.lake.root)
    if not result.ok:
        sys.exit(1)
