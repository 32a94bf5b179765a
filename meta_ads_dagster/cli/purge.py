"""`meta-ads purge`."""

import sys

import click

from meta_ads_dagster.cli.options import account_options


@click.command()
@account_options
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
def purge(accounts: tuple[str, ...], client: tuple[str, ...], yes: bool) -> None:
    """Remove ad accounts from the lake for good, old files included.

    Every table also loses its earlier versions, since their files hold the accounts' rows. The
    accounts also leave `_replaced/`, and their ids every `_delta_log`.

    List the accounts under exclude_accounts first, or the next sync loads them again. Take a client
    out of the settings only afterwards, since --client looks its accounts up there.

    An uncommitted file under 6 hours old may belong to a running sync and stays: the command then
    exits with 1, and can be run again later. Dagster's run history, which has ids and daily spend,
    and a bucket's own versions are not touched.
    """
    from meta_ads_dagster.connector import MetaAds
    from meta_ads_dagster.lake.maintenance import LONGEST_WRITE_HOURS
    from meta_ads_dagster.ledger.store import load_ledger_for_writing
    from meta_ads_dagster.planning.request import known_accounts
    from meta_ads_dagster.wording import count

    meta = MetaAds()
    if not (ids := meta.account_ids(accounts, client)):
        raise click.UsageError("Give --accounts or --client.")
    settings, lake, ledger = meta.settings, meta.lake, load_ledger_for_writing(meta.lake)
    for id_ in ids:
        name = ledger.account_state(id_).name
        never = "was never synced, but the lake may hold imported rows of it"
        loaded = "has been loaded" if id_ in ledger.accounts else never
        click.echo(f"Account {id_} {f'({name!r}) ' if name else ''}{loaded}.")
        if id_ in known_accounts(settings, ledger, ids):
            click.echo(
                f"Note: the settings still cover account {id_}, so the next sync would load it "
                "again. List it under exclude_accounts, or take it out of the accounts."
            )
        if owner := settings.client_of(id_):
            click.echo(f"Note: an export for {owner} keeps its rows until you export again.")
    if not yes:
        click.confirm(
            f"Delete their rows, and every table's earlier versions, from {lake.root} for good?",
            abort=True,
        )

    results = meta.purge(ids)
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
