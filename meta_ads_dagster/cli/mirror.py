"""`meta-ads mirror`."""

import sys

import click


@click.command()
def mirror() -> None:
    """Bring the copy in PostgreSQL up to date, as each sync does. Needs no token.

    It needs the extra `mirror`, and META_ADS_MIRROR_URL. It copies the analyst tables and those
    under mirror_tables, each in one transaction, and only the accounts and days that have changed.
    It never touches a table that it did not create. A table without days is copied by account.

    \b
    The database is down   the lake is loaded, and the command exits with 1;
                           the next one catches up
    A wrong table name     the others are copied, and the command exits with 1;
                           `meta-ads check` names it
    A new column           is added in place, so views and grants survive;
                           queries wait while that table is copied again
    A removed column       stays, and is null
    A table that is off    still follows the lake until you drop it, as does an
                           earlier mirror_schema; leads are emptied
    A dropped table        is refilled, as is a truncated one
    Your foreign key       its target is never emptied: only rows that left the
                           lake are deleted, or an error names your table
    A name that is taken   by you or by another lake, such as the demo's, is
                           reported; drop that table, or set mirror_schema

    Money is `numeric`, and lists are `jsonb`. The folder `shop/ads` is the table `shop__ads`. A
    name over 63 bytes is cut and ends in a digest. PostgreSQL cannot store NUL, which becomes
    U+FFFD. The comment on each table's constraint `meta_ads_mirror` records its lake and version.
    Without it, as after `pg_dump --no-comments`, the table counts as yours.

    Deleted rows stay on PostgreSQL's disk until a vacuum, and in its backups.
    """
    from meta_ads_dagster.connector import MetaAds

    results = MetaAds().mirror()
    for result in results:
        click.echo(f"{'Failed: ' * bool(result.error)}{result}", err=bool(result.error))
    if any(result.error for result in results):
        sys.exit(1)
