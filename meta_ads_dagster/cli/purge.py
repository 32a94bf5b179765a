"""`meta-ads purge`."""

import sys
from contextlib import suppress

import click

from meta_ads_dagster.cli.options import account_options


@click.command()
@account_options
@click.option(
    "--lead",
    "leads",
    multiple=True,
    metavar="ID_OR_EMAIL",
    help="Erase this person's leads instead, and never load them again. A phone number with its + "
    "will do too. May be repeated.",
)
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
def purge(
    accounts: tuple[str, ...], client: tuple[str, ...], leads: tuple[str, ...], yes: bool
) -> None:
    """Remove ad accounts, or one person's leads, from the lake for good, old files included.

    Every table also loses its earlier versions, since their files hold the accounts' rows. The
    accounts also leave `_replaced/`, and their ids every `_delta_log`.

    List the accounts under exclude_accounts first, or the next sync loads them again. Take a client
    out of the settings only afterwards, since --client looks its accounts up there.

    --lead deletes the leads with the person's address, and those without an address that have
    their number. It refuses a number that several addresses share. Digits without a + are an id,
    and it exits with 1 if that lead has no address or number. If it is killed, the next sync or
    purge finishes it.

    An uncommitted file under 6 hours old may belong to a running sync and stays: the command then
    exits with 1, and can be run again later. Dagster's run history, which has ids and daily spend,
    and a bucket's own versions are not touched.
    """
    from meta_ads_dagster.connector import MetaAds
    from meta_ads_dagster.lake.errors import LakeError
    from meta_ads_dagster.lake.maintenance import LONGEST_WRITE_HOURS
    from meta_ads_dagster.ledger.history import Ledger
    from meta_ads_dagster.ledger.store import load_ledger
    from meta_ads_dagster.operations.purge import named_people, people_notes, purge_notes
    from meta_ads_dagster.operations.selection import select_account_ids
    from meta_ads_dagster.wording import count

    meta = MetaAds()
    lake, ledger = meta.lake, Ledger()
    with suppress(LakeError):  # The purge itself replaces a damaged ledger.
        ledger = load_ledger(lake)
    ids = select_account_ids(meta.settings, ledger, accounts, client)
    if bool(ids) == bool(leads):
        raise click.UsageError("Give --accounts or --client, or else --lead.")
    if people := named_people(leads):
        click.echo("\n".join(people_notes(meta.settings, lake, people)))
        what = "the person's leads, and the earlier versions of their table,"
    else:
        click.echo("\n".join(purge_notes(meta.settings, ledger, ids)))
        what = "their rows, and every table's earlier versions,"
    if not yes:
        click.confirm(f"Delete {what} from {lake.root} for good?", abort=True)

    results = meta.purge(ids, lead=leads)
    for result in results:
        if result.rows:
            click.echo(f"{result.path}: {count(result.rows, 'row')} deleted")
        if result.had_damage:
            click.echo(f"Note: {result.path} had a damaged or missing file, which was taken out.")
        if result.error:
            click.echo(f"Failed: {result.path}: {result.error} Then purge again.", err=True)
        if result.files_left:
            click.echo(
                f"Failed: {result.path}: {count(result.files_left, 'uncommitted file')} with the "
                "accounts' rows had to stay, as a sync may still be writing. Purge again in "
                f"{LONGEST_WRITE_HOURS} hours.",
                err=True,
            )
    if any(result.error or result.files_left for result in results):
        sys.exit(1)
    click.echo(f"Purged {count(sum(result.rows for result in results), 'row')} from {lake.root}.")
    if people:
        click.echo(f"No lead of {', '.join(each.text for each in people)} will be loaded again.")
