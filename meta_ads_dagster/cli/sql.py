"""`meta-ads sql`."""

import sys
from contextlib import closing
from itertools import chain

import click


@click.command()
@click.argument("query")
@click.option(
    "--format",
    "output",
    type=click.Choice(["table", "csv", "json", "parquet", "xlsx"], case_sensitive=False),
    default="table",
    show_default=True,
)
@click.option("--client", metavar="NAME", help="See only this client's rows, and no file.")
def sql(query: str, output: str, client: str | None) -> None:
    """Query the lake's tables by name. Needs no token.

    QUERY is one reading statement in DuckDB's SQL, or - to take it from standard input.

    \b
    meta-ads sql "SHOW TABLES"
    meta-ads sql "DESCRIBE ad_performance_daily"
    meta-ads sql "SELECT account_currency, sum(spend) FROM ad_performance_daily GROUP BY 1"
    meta-ads sql --format xlsx "FROM ad_directory" > ads.xlsx

    The table in `main/shop/ads` is `main.shop.ads`, or `ads` if no other has that name. Its
    replaced rows are `_replaced.ads`. Times are in UTC, and a filter on `report_month` skips whole
    files. A query can join local CSV, JSON and Parquet files, but no URL. It can read any file that
    you can, so run only SQL that you trust. With --client, it reaches only that client's rows of
    the enabled tables.

    \b
    table    the first 1,000 rows
    csv      all rows; text that a spreadsheet would run gets a leading '
    json     an array of objects; decimals keep all their digits
    parquet  all rows, with their types
    xlsx     up to 1,048,575 rows; ids and numbers over 15 digits are text
    """
    from meta_ads_dagster.config.load import load_settings
    from meta_ads_dagster.tools.query.access import Access
    from meta_ads_dagster.tools.query.engine import stream_query
    from meta_ads_dagster.tools.query.formats import WRITERS

    if output in ("parquet", "xlsx") and sys.stdout.isatty():
        raise click.UsageError(
            f"Parquet and Excel output cannot be printed. Add `> result.{output}`."
        )
    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    with closing(stream_query(Access(load_settings(), client), query)) as batches:
        # Most errors come before the first batch, and so before any output.
        WRITERS[output](chain([next(batches)], batches), sys.stdout.buffer)
