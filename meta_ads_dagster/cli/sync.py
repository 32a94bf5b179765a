"""`meta-ads sync`."""

import sys
from typing import Any

import click

from meta_ads_dagster.cli.options import selection_options
from meta_ads_dagster.collector import pause_collector


@click.command()
@selection_options
@click.option("--from", "since", metavar="DAY", help="Read again from a date, today or yesterday.")
@click.option("--to", "until", metavar="DAY", help="With --from: up to this day, not today.")
@click.option("--full-refresh", is_flag=True, help="Read all again; apply changed definitions.")
@click.option("--audit", is_flag=True, help="Compare all history with Meta's totals, and repair.")
@click.option("--dry-run", is_flag=True, help="Show what is due and what it will cost.")
@click.option("--verbose", is_flag=True, help="Also show the rows written to each table.")
def sync(dry_run: bool, verbose: bool, **options: Any) -> None:
    """Load what is due.

    That is every day never read, the days inside the lookback, and those that Meta has restated.

    `today` and `yesterday` are in each account's time zone.

    A dry run writes nothing, and calls Meta only to list accounts under `accounts: all`. It
    estimates from what earlier syncs learned, at a second a call plus the waits for quota. It
    cannot foresee retries or restatements.

    A refresh reads all objects. But in an account with over 100 creatives, and for the free-form
    fields of over 500 ads or ad sets, it reads only what is new or edited, and the audit reads the
    rest. Deleted ads that a report leaves out are read by id: up to 50 in each account and run, and
    as many ad sets and campaigns. If Meta refuses a request as too heavy, all of the account's
    reports use a smaller size for a week. A sync gives up on:

    \b
    a response    after two minutes of silence, less than 5 kB a second,
                  ten minutes, or 128 MB
    a list        after 200 pages with nothing new, 20,000 pages, a million
                  objects or 20 million rows
    a job         after 15 minutes without progress, or six hours
    a bad object  after 400 calls to find it in one listing
    an account    after three failed calls in a row and 80 seconds of probes,
                  or after account_minutes
    a killed run  90 minutes after account_minutes have passed
    """
    pause_collector()
    from meta_ads_dagster.cli.sync_output import print_plan
    from meta_ads_dagster.connector import MetaAds

    if dry_run:
        print_plan(MetaAds().plan(**options))
    elif not sync_and_print(verbose=verbose, **options):
        sys.exit(1)


def sync_and_print(*, verbose: bool = False, **options: Any) -> bool:
    """Returns whether nothing failed."""
    from meta_ads_dagster.cli.sync_output import Progress, print_summary
    from meta_ads_dagster.connector import MetaAds

    meta = MetaAds()
    with Progress() as progress:
        result = meta.sync(on_run=progress.begin_run, **options)
    print_summary(result, meta.lake.root, verbose=verbose)
    return result.ok
