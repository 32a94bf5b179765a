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
    type=click.Choice(["table", "csv", "json", "xlsx"], case_sensitive=False),
    default="table",
    show_default=True,
)
def sql(query: str, output: str) -> None:
    """Query the lake's tables by name. Needs no token.

    QUERY is one reading statement in DuckDB's SQL, or - to take it from standard input.

    \b
    meta-ads sql "SHOW TABLES"
    meta-ads sql "SELECT account_currency, sum(spend) FROM ad_performance_daily GROUP BY 1"
    meta-ads sql --format xlsx "FROM ad_directory" > ads.xlsx

    The table in `main/shop/ads` is `main.shop.ads`, or `ads` if no other has that name. Its
    replaced rows are `_replaced.ads`. Times are in UTC, and a filter on `report_month` skips whole
    files. A query can join local CSV, JSON and Parquet files, but no URL. It can read any file that
    you can, so run only SQL that you trust.

    \b
    table  the first 1,000 rows
    csv    all rows; text that a spreadsheet would run gets a leading '
    json   an array of objects; decimals keep all their digits
    xlsx   up to 1,048,575 rows; ids and numbers over 15 digits are text
    """
    from meta_ads_dagster.cli.query_output import WRITERS
    from meta_ads_dagster.config.load import load_settings
    from meta_ads_dagster.tools.query.engine import stream_query

    if output == "xlsx" and sys.stdout.isatty():
        raise click.UsageError("A workbook cannot be shown here. Add `> result.xlsx`.")
    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    with closing(stream_query(load_settings(), query)) as batches:
        # Most errors come before the first batch, and so before any output.
        WRITERS[output](chain([next(batches)], batches), sys.stdout.buffer)
