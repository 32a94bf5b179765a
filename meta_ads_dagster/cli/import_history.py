"""`meta-ads import`."""

import sys
from pathlib import Path
from typing import Any

import click

from meta_ads_dagster.cli.options import account_options


@click.command("import")
@click.argument("connector", type=click.Choice(["fivetran", "airbyte"], case_sensitive=False))
@click.argument("folder", type=click.Path(path_type=Path))
@account_options
@click.option("--dry-run", is_flag=True, help="Show what would come in, and write nothing.")
def import_history(connector: str, folder: Path, **options: Any) -> None:
    """Bring in another connector's history, for the days that Meta no longer has.

    FOLDER holds the connector's tables as CSV, XLSX, Parquet, JSON Lines or Delta. Rows from Meta
    are never replaced, and importing twice changes nothing. It needs no token.

    A day that Meta still has is left to a sync. Where the lake has Meta's rows, the summary
    compares the two. A day from the other connector stays. One from an earlier import of the same
    connector is replaced whole, and its old rows go to `_replaced/`. Every account in the export
    comes in, but those under `exclude_accounts`.

    Keep the connector's own column names. What the export lacks, such as `clicks` in Fivetran's
    `basic_ad`, is null, not 0. So is a list or a window that is empty for a whole month. With
    `reporting_currency`, the rates must reach back to the first day.

    \b
    fivetran basic_ad, and if you have them: basic_ad_actions,
             basic_ad_action_values, basic_ad_cost_per_action_type,
             ad_history, ad_set_history, campaign_history, account_history
    airbyte  ads_insights, typed or raw, and if you have them: ads, ad_sets,
             campaigns
    A table  a local file or folder with its name, in any case, with any
             prefix or part number: BASIC_AD_0_0_0.csv.gz, basic_ad/
    CSV      plain or gzip; UTF-8 or UTF-16; commas, semicolons, tabs or
             bars; up to 50 title rows; decimal commas and local dates
    Limits   16 MB a row and 100 kB a name; 100 MB for one JSON array;
             a gzip file may unpack to 200 times its size
    Room     temporary space for twice the data as Parquet

    Every row is checked before anything is written. A rounded id, an ambiguous value such as 1,234,
    a row that is cut short or a day before 2010 stops the import, with the file and row.
    """
    from meta_ads_dagster.cli.import_summary import print_import
    from meta_ads_dagster.connector import MetaAds

    result = MetaAds().import_history(connector, folder, **options)
    print_import(result)
    if not result.ok:
        sys.exit(1)
