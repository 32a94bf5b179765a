"""`meta-ads report`."""

from pathlib import Path
from typing import Any

import click

from meta_ads_dagster.cli.options import account_options


@click.command()
@click.option("--out", required=True, type=Path, metavar="FILE", help="An .html or .xlsx file.")
@account_options
@click.option("--from", "since", metavar="DAY", help="The first day.")
@click.option("--to", "until", metavar="DAY", help="The last day. With --from alone: yesterday.")
def report(out: Path, **options: Any) -> None:
    """Write a report to send to a client. Needs no token.

    It holds the last whole week, Monday to Sunday, against the week before.

    Another period, of up to 1,200 days, is compared with as many days before it. `--to` alone ends
    a week. The HTML is one file that needs no network. It shows the 25 campaigns that spent most,
    and the two best and worst creatives for up to three kinds of result. A creative that spent
    under a tenth of the average is not ranked. The workbook has every campaign, creative and
    budget.

    It never adds different currencies, different kinds of result, or reach. If the accounts
    have several currencies and `reporting_currency` is set, their converted sum comes first. It
    names any day that is missing, unfinished or differs from Meta, and does not compare incomplete
    periods.
    """
    from meta_ads_dagster.connector import MetaAds

    written = MetaAds().report(out, **options)
    click.echo(f"Wrote {written.path}, for {written.since} to {written.until}.")
    if not written.ok:
        days = written.unconfirmed["date_start"].n_unique()
        click.echo(
            f"Warning: {days} of its days could not be confirmed against Meta, and the report "
            "says so. `meta-ads status` gives the cause.",
            err=True,
        )
