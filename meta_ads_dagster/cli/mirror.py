"""`meta-ads mirror`."""

import sys

import click


@click.command()
def mirror() -> None:
    """Bring the copy in PostgreSQL up to date, as each sync does. Needs no token.

    It needs the extra `mirror`, and META_ADS_MIRROR_URL. It copies the analyst tables and those
    under mirror_tables, each in one transaction, and only the accounts and days that have changed.
    It never touches a table that it did not create.
    """
    from meta_ads_dagster.connector import MetaAds

    results = MetaAds().mirror()
    for result in results:
        click.echo(f"{'Failed: ' * bool(result.error)}{result}", err=bool(result.error))
    if any(result.error for result in results):
        sys.exit(1)
