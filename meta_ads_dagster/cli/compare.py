"""`meta-ads compare`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from meta_ads_dagster.cli.options import account_options
from meta_ads_dagster.wording import count

if TYPE_CHECKING:
    import polars as pl

    from meta_ads_dagster.tools.compare import Comparison

_MOST_PER_CAUSE = 40


@click.command()
@click.argument("export", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@account_options
@click.option(
    "--format",
    "output",
    type=click.Choice(["table", "csv", "json"], case_sensitive=False),
    default="table",
    show_default=True,
    help="csv and json give every difference, and nothing else.",
)
def compare(export: Path, accounts: tuple[str, ...], client: tuple[str, ...], output: str) -> None:
    """Compare a CSV or XLSX export from Ads Manager with the lake. Needs no token.

    It compares spend, impressions, link clicks and Results, at the export's own level, days and
    breakdown. Exit status: 0 they agree; 1 they differ; 2 the export cannot be compared.

    A difference gets a cause where the lake shows one:

    \b
    not_loaded      the lake has not loaded the day
    deleted         it equals the delivery of deleted or archived ads
    not_exported    the export lacks, on every day, an entity that is not deleted
    unknown_entity  the lake has nothing with that id or name
    restated        it equals a change that Meta has made to its totals
    attribution     the export's Results are those of the window shown
    held_back       Meta's latest answer for the day is held back
    mismatch        the lake's rows do not match Meta's own totals
    unexplained     none of these

    Entities match by id, or else by a present or earlier name, and those that share a name are
    summed. Counts must be equal. Amounts may differ by half a cent a row, or by half a unit if all
    are whole. Rows are summed over a breakdown that the lake lacks, and labels that it does not
    know are compared as one. Mixed Results, and reach over several ads or days, are left out. A
    note says so.

    Headers may be in English, Portuguese, Spanish, French, German or Traditional Chinese; the
    Portuguese and Spanish ones were checked on published exports. A file may have 100 MB (500 MB
    unpacked) and 10 million cells. It may have title rows, semicolons, decimal commas, local dates
    and a spreadsheet's serial days. An ambiguous value is refused.
    """
    from meta_ads_dagster.cli.terminal import print_labelled, with_own_commands
    from meta_ads_dagster.connector import MetaAds
    from meta_ads_dagster.errors import MetaAdsError
    from meta_ads_dagster.tools.query.formats import WRITERS

    try:
        comparison = MetaAds().compare(export, accounts=accounts, client=client)
    except MetaAdsError as error:  # The usual status 1 would say that the figures differ.
        click.echo(f"Error: {with_own_commands(error)}", err=True)
        sys.exit(2)
    if output == "table":
        _print(comparison)
    else:
        WRITERS[output]([comparison.differences], sys.stdout.buffer)
    print_labelled("Note", "cyan", comparison.notes)
    sys.exit(0 if comparison.ok else 1)


def _print(comparison: "Comparison") -> None:
    from meta_ads_dagster.cli.terminal import with_own_commands

    click.echo("\n".join(comparison.scopes) + "\n")
    _table(comparison.totals, comparison)
    for cause, explanation in comparison.explanations.items():
        own = comparison.differences.filter(cause=cause.value).drop("cause")
        click.echo(f"\n{cause.value}: {with_own_commands(explanation)}\n")
        _table(own.head(_MOST_PER_CAUSE), comparison)
        if own.height > _MOST_PER_CAUSE:
            click.echo(f"And {own.height - _MOST_PER_CAUSE:,} more. --format csv gives all.")
    differing = comparison.differences.height
    verdict = f"differ in {count(differing, 'figure')}" if differing else "agree"
    click.echo(f"\nThe export and the lake {verdict}.")


def _table(frame: "pl.DataFrame", comparison: "Comparison") -> None:
    """Prints the rows without their empty columns, and with cents only for spend."""
    import polars as pl

    from meta_ads_dagster.tools.query.formats import table_text

    idle = [c.name for c in frame if c.dtype == pl.String and not c.fill_null("").ne("").any()]
    if len(comparison.scopes) == 1:
        idle.append("account_id")
    if "since" in frame and frame["since"].equals(frame["until"]):
        frame = frame.drop("until").rename({"since": "day"})
    numbers = [column.name for column in frame if column.dtype.is_numeric()]
    amounts = pl.col(pl.Decimal).round(2).cast(pl.Decimal(38, 2)).cast(pl.String)
    is_spend = pl.col("metric") == "spend"
    shown = pl.when(is_spend).then(amounts).otherwise(amounts.str.strip_suffix(".00"))
    click.echo(table_text(frame.drop(idle).with_columns(shown), numbers))
