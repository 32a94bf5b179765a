"""`meta-ads export`."""

import click


@click.command()
@click.option("--client", required=True, metavar="NAME", help="A client of the settings.")
@click.option("--to", required=True, metavar="PLACE", help="A folder, or a storage URI.")
def export(client: str, to: str) -> None:
    """Copy one client's rows of every table to Delta tables of their own. Needs no token.

    Run it again to bring the copy up to date.

    It replaces each table whole and deletes its earlier versions, so an account that has left the
    client is gone from the copy. It refuses a place inside the lake, or one that holds other tables
    of the same names.
    """
    from meta_ads_dagster.connector import MetaAds
    from meta_ads_dagster.wording import count

    result = MetaAds().export(client, to)
    for warning in result.warnings:
        click.echo(f"Note: {warning}", err=True)
    rows, tables = count(sum(result.rows.values()), "row"), count(len(result.rows), "table")
    click.echo(f"Exported {rows} of {result.client} in {tables} to {result.destination}.")
