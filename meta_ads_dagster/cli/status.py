"""`meta-ads status`."""

import json
import sys

import click

from meta_ads_dagster.cli.options import selection_options
from meta_ads_dagster.collector import pause_collector


@click.command()
@selection_options
@click.option("--json", "as_json", is_flag=True, help="Print all of it as JSON.")
@click.option("--strict", is_flag=True, help="Exit with 1 if anything needs attention.")
def status(as_json: bool, strict: bool, **selection: tuple[str, ...]) -> None:
    """Show what is loaded, how fresh it is, and what is wrong. Needs no token.

    In the JSON, days are lists of `[first, last]`, or null for a table without days. A
    table's `loaded` has every day with confirmed rows, whichever of the `states` it is in now.

    \b
    top level   lake, at, needs_attention, notices, table_errors, accounts
    an account  account_id, name, today, lost_since, tables
    a table     last_read_at, states and due (the days of each state and
                reason), loaded, missing, withheld, held_back, failures,
                gaps (the mismatches and held-back answers), notices
    a failure   at, days, cause, message
    a gap       the same, and held_back, accepted_at, settled, currency,
                and the spend and impressions that the rows lack

    Rows match Meta's totals if their spend and impressions are within 0.01%, or 0.1% under a
    breakdown. Without a breakdown, actions, leads, purchases and their value must also be within
    1%. Today gets a wider margin. Reports by product, asset or Comscore market do not add up at
    Meta, so they never have a mismatch.

    A mismatch needs attention until it settles, which it does when a read 24 hours later repeats
    it. One on a day with no rows never settles. A settled mismatch of over 1% needs attention until
    you accept it, unless it is a breakdown that falls short: Meta does not break all delivery down.
    If such a report has settled at 3% short, say, its later days need no attention up to twice
    that, 6%.
    """
    pause_collector()
    from meta_ads_dagster.cli.status_report import print_status
    from meta_ads_dagster.connector import MetaAds

    found = MetaAds().status(**selection)
    if as_json:
        click.echo(json.dumps(found.as_json(), indent=2))
    else:
        print_status(found)
    if strict and found.needs_attention:
        sys.exit(1)
