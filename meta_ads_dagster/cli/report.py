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

    Where clients are set, choose one with `--client`, or put `{client}` in `--out`.

    `--send` mails a report once, when every day in it is confirmed. It exits with 1 if one is
    overdue, has failed or may not have arrived.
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
    results = meta.reports(out, **options)
    for each in results:
        if isinstance(each, MetaAdsError):
            click.echo(f"Error: {each}", err=True)
            continue
        click.echo(f"Wrote {each.path}, for {each.since} to {each.until}.")
        if each.warning:
            click.echo(f"Warning: {each.warning}", err=True)
    return not any(isinstance(each, MetaAdsError) for each in results)


def _send(meta: "MetaAds", dry_run: bool, options: dict[str, Any]) -> bool:
    mailings = meta.send_reports(dry_run=dry_run, **options)
    for each in mailings:
        click.echo(each)
        if each.text:
            click.echo(f"\n{indent(each.text, '    ')}")
    return all(each.ok for each in mailings)
