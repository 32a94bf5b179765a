"""`meta-ads catalog`."""

from typing import Any

import click

_DIALECTS = ["unity", "spark", "duckdb", "snowflake", "bigquery", "athena", "dbt"]


def _name(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and not text.strip():
        raise click.BadParameter("is empty. Give a name, or leave the option out.")
    return text and text.strip()


@click.command()
@click.option(
    "--dialect",
    type=click.Choice(_DIALECTS, case_sensitive=False),
    default="unity",
    show_default=True,
    help="dbt gives a sources file, and the others give SQL.",
)
@click.option(
    "--catalog",
    callback=_name,
    help="The catalog, database or project. [default: main in Unity, otherwise the current one]",
)
@click.option("--schema", callback=_name, default="meta_ads", show_default=True)
@click.option(
    "--connection",
    callback=_name,
    help="Snowflake's external volume, or BigQuery's connection as PROJECT.REGION.ID.",
)
@click.option(
    "--key-prefix",
    callback=_name,
    default="meta_ads",
    show_default=True,
    help="For dbt: the key_prefix of your Dagster assets.",
)
@click.option(
    "--primary-keys",
    is_flag=True,
    help="For unity: declare each table's key. That commits to the tables, so stop any sync first.",
)
def catalog(dialect: str, **options: Any) -> None:
    """Print what registers the lake's tables in a warehouse, in DuckDB or in dbt.

    A table whose destination has a schema, or a catalog and a schema, keeps them. Needs no token.

    Run the statements again after a table or a column is added. They only read the lake, unless you
    add `--primary-keys`.

    \b
    Dialect    Needs                                        Checked
    duckdb     the delta extension                          run
    dbt        registered tables, or dbt-duckdb's plugin    built in CI
    unity      an external location                         not run
    spark      Delta Lake for Spark                         only parsed
    snowflake  an external volume at the lake's root        only parsed
    bigquery   a BigLake connection                         only parsed
    athena     S3, and engine version 3                     only parsed

    In DuckDB, BigQuery and Athena, the destination `main/shop/ads` becomes `main_shop.ads`.

    BigQuery's external tables cannot have a field whose name starts with a digit, such as
    `7d_click` in an action list. Its script leaves out those tables and names them. The analyst
    tables have no such field, and nor do reports with `action_columns: json`.
    """
    from meta_ads_dagster.cli.terminal import print_labelled
    from meta_ads_dagster.connector import MetaAds

    registration = MetaAds().catalog(dialect, **options)
    print_labelled("Warning", "yellow", registration.warnings)
    click.echo(registration.text)
