"""`meta-ads report`."""

import sys
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from meta_ads_dagster.cli.options import account_options
from meta_ads_dagster.errors import MetaAdsError

if TYPE_CHECKING:
    from meta_ads_dagster.connector import MetaAds


@click.command()
@click.option(
    "--out",
    type=Path,
    metavar="FILE",
    help="An .html, .pdf or .xlsx file. With {client} in its name, one for each client.",
)
@click.option("--send", is_flag=True, help="Mail each client's report to its report_to.")
@click.option("--dry-run", is_flag=True, help="With --send: show who would get what.")
@account_options
@click.option("--from", "since", metavar="DAY", help="The first day.")
@click.option("--to", "until", metavar="DAY", help="The last day. With --from alone: yesterday.")
@click.option("--by", metavar="COLUMN", help="Also sum by this column from the naming patterns.")
def report(out: Path | None, send: bool, dry_run: bool, **options: Any) -> None:
    """Write or mail a report for a client. Needs no token.

    It holds the last week, Monday to Sunday, or the last month if that is the client's
    `report_every`. Another period may have up to 1,200 days. `--to` alone ends a week.

    A week has ended once it is Monday in UTC or in any of the client's accounts. Whole months are
    compared with the months before, and other periods with as many days.

    Where clients are set, choose one with `--client`, or put `{client}` in `--out`. One client's
    error then stops no other's file.

    \b
    Doubt      If a day of either period is missing, held back, unfinished or
               differs from Meta, that currency's figures are not compared, and
               the report says why. A settled difference of at most 1% is
               compared, and named in the footer.
    Tiles      The kind of result with the most spend comes first. Return on ad
               spend and cost per purchase count only ads that are optimised for
               purchases or value, or aim at sales and do not count leads.
    Currency   Currencies are added up only in the client's currency, at the
               rates that the ECB or your file has now, or in reporting_currency.
    Creatives  The two best and worst by cost per result, for up to three kinds
               of result, of those that spent a tenth of the average or more.
    Changes    Each figure of the last mailed report that Meta has moved by 0.1%
               or more, and how much the last days usually still grow.
    --by       Values that differ only in letter case are one group.
    Rows       The 25 that spent most. A workbook has all.
    PDF        A letter that no font has is an error; such an emoji is left out.

    `--send` mails a report once every day in it is confirmed, and a sync has read its accounts six
    hours or more after the period ended in all of their time zones. A mismatch holds it until it
    has settled at 1% or less, or is accepted. If delivery stopped on the last day, a second sync
    must agree. An excluded account is left out of the periods after its last stored day. It exits
    with 1 if a report is overdue, has failed or may not have arrived.

    Dagster's sensor sends only the latest period, and none that ended over a week before you turned
    it on. It raises an alert for a report that:

    \b
    Is overdue   It has an unconfirmed day, a day after its period. It is sent
                 once you have fixed the cause.
    Was skipped  Send it with --send, --from and --to.
    Failed       The server refused it, or it could not be made. It is tried
                 again after 15 minutes.
    May be lost  The server did not answer, or the process died. It is not sent
                 again, so look for its Message-ID in the server's log.
    """
    if send == bool(out):
        raise click.UsageError("Give either --out or --send.")
    if dry_run and not send:
        raise click.UsageError("--dry-run needs --send.")
    if send and options.pop("accounts"):
        raise click.UsageError("--send mails whole clients. Choose them with --client.")
    from meta_ads_dagster.connector import MetaAds

    if not (_write(MetaAds(), out, options) if out else _send(MetaAds(), dry_run, options)):
        sys.exit(1)


def _write(meta: "MetaAds", out: Path, options: dict[str, Any]) -> bool:
    from meta_ads_dagster.cli.terminal import with_own_commands

    results = meta.reports(out, **options)
    for each in results:
        if isinstance(each, MetaAdsError):
            click.echo(f"Error: {with_own_commands(each)}", err=True)
            continue
        click.echo(f"Wrote {each.path.absolute()}, for {each.since} to {each.until}.")
        if each.warning:
            click.echo(f"Warning: {with_own_commands(each.warning)}", err=True)
    return not any(isinstance(each, MetaAdsError) for each in results)


def _send(meta: "MetaAds", dry_run: bool, options: dict[str, Any]) -> bool:
    from meta_ads_dagster.cli.terminal import with_own_commands

    mailings = meta.send_reports(dry_run=dry_run, **options)
    for each in mailings:
        click.echo(with_own_commands(each))
        if each.text:
            click.echo(f"\n{indent(each.text, '    ')}")
    return all(each.ok for each in mailings)
