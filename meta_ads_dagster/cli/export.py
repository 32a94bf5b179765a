"""`meta-ads export`."""

import click


@click.command()
@click.option("--client", metavar="NAME", help="A client of the settings. Delta needs one.")
@click.option("--all-clients", is_flag=True, help="Put every client's rows into the same files.")
@click.option("--to", required=True, metavar="PLACE", help="A folder, or a storage URI.")
@click.option(
    "--format",
    "output",
    type=click.Choice(["delta", "csv", "parquet", "xlsx"], case_sensitive=False),
    default="delta",
    show_default=True,
)
@click.option("--tables", multiple=True, metavar="A,B", help="Further tables to write as files.")
def export(
    client: str | None, all_clients: bool, to: str, output: str, tables: tuple[str, ...]
) -> None:
    """Hand over one client's rows, as Delta tables or as files. Needs no token.

    `delta` copies every table. The other formats give a file for each analyst table, and
    columns.html, which explains them. Their values are written as by `meta-ads sql`.

    Run it again to bring the copy up to date. It replaces all that it wrote before, so an account
    that has left the client is gone from the copy. It refuses a place inside the lake, or one that
    holds other tables or files of the same names.
    """
    from meta_ads_dagster.cli.terminal import print_labelled
    from meta_ads_dagster.connector import MetaAds
    from meta_ads_dagster.wording import count

    meta = MetaAds()
    if output != "delta" and meta.settings.clients and (client is not None) == all_clients:
        raise click.UsageError(
            "The files could show several clients' figures. Give either --client or --all-clients."
        )
    result = meta.export(client, to, format=output, tables=tables)
    print_labelled("Note", "cyan", result.warnings)
    rows, written = count(sum(result.rows.values()), "row"), count(len(result.rows), "table")
    whose = f" of {result.client}" if result.client else ""
    click.echo(f"Exported {rows}{whose} in {written} to {result.destination}.")
