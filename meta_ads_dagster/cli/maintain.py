"""`meta-ads maintain`."""

import sys

import click


@click.command()
def maintain() -> None:
    """Merge small files, and delete those unused for a week.

    It needs no token, and is safe beside a running sync. It changes no row, except that it takes
    a damaged file out of its table, so that the next sync reads those days again. It never deletes
    such a file, and puts its rows back once it can be read.

    A sync does the same with a damaged or missing file that it meets, and the audit finds those of
    older days. If another program has restored or changed a table, none of its files is deleted
    until a sync has read those days again.
    """
    from meta_ads_dagster.cli.terminal import with_own_commands
    from meta_ads_dagster.connector import MetaAds

    meta = MetaAds()
    for result in (results := meta.maintain()):
        line = with_own_commands(result)
        click.echo(f"Failed: {line}" if result.error else line, err=bool(result.error))
    if not results:
        click.echo(f"{meta.lake.root} has no tables yet.")
    if any(result.error for result in results):
        sys.exit(1)
