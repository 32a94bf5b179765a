"""Writes a report as a workbook, with a sheet for each part of the page."""

import re
from typing import IO

import polars as pl

from meta_ads_dagster.sync.objects.normalize import WHOLE_UNIT_CURRENCIES
from meta_ads_dagster.tools.report.measures import MEASURES
from meta_ads_dagster.tools.report.reconciliation import labelled
from meta_ads_dagster.tools.report.summary import Report, blocks, cautions
from meta_ads_dagster.tools.workbook import write_workbook

_COUNT, _DECIMAL, _SHARE = "#,##0", "#,##0.00", "0.00%"
_FORMAT_OF_UNIT = {"count": _COUNT, "share": _SHARE, "multiple": _DECIMAL}
_MONEY = (
    pl.when(pl.col("Currency").is_in(sorted(WHOLE_UNIT_CURRENCIES)))
    .then(pl.lit(_COUNT))
    .otherwise(pl.lit(_DECIMAL))
)
_TITLES = {
    **{name: measure.label for name, measure in MEASURES.items()},
    "date_start": "Day",
    "result_name": "Kind of result",
    "meta_spend": "Meta's total",
    "sales_spend": "Spend on sales ads",
    "sales_value": "Purchase value of sales ads",
    "is_in_doubt": "Confirmed",
    "holder_type": "Level",
    "holder_id": "Campaign or ad set id",
    "holder_name": "Campaign or ad set",
    "period_budget": "Daily budgets, summed",
    "period_share_spent": "Share of daily budgets spent",
    "lifetime_share_spent": "Share of lifetime budget spent",
    "lifetime_share_elapsed": "Share of its time gone",
    "is_budget_certain": "Budget is certain",
    "is_creative_certain": "Creative is certain",
}


def write_sheets(report: Report, target: IO[bytes]) -> None:
    """Writes the workbook. Ids and names are text, and every row names its currency."""
    figures, period = report.figures, report.figures.period
    by = (figures.group_by or "").replace("_", " ")
    groups = figures.groups.with_columns(pl.col("group").fill_null(f"No {by}"))
    sheets = {
        "Summary": figures.headline.select(
            pl.lit(period.first).alias("from"), pl.lit(period.last).alias("to"), pl.all()
        ),
        **({"In one currency": figures.combined} if figures.combined.height else {}),
        "Results": figures.results,
        "Days": figures.days.with_columns(~pl.col("is_in_doubt")),
        "Results by day": figures.daily_results,
        **({f"By {by}"[:31]: groups} if by else {}),
        "Campaigns": figures.campaigns,
        "Creatives": figures.creatives,
        "Budgets": figures.budgets,
        "Checks": labelled(figures.checks),
    }
    sheets = {name: _in_words(frame) for name, frame in sheets.items()}
    formats = {
        _title(name): _number_format(name, dtype)
        for frame in sheets.values()
        for name, dtype in frame.schema.items()
        if dtype.is_numeric()
    }
    tiles = [
        (", ".join(block.accounts) or "All, converted", tile)
        for block in blocks(figures)
        for tile in block.tiles
    ]
    overview = pl.DataFrame(
        [
            (
                whose,
                tile.measure.label,
                tile.currency if tile.measure.unit == "money" else None,
                tile.value,
                tile.previous,
                tile.change,
            )
            for whose, tile in tiles
        ],
        {
            **dict.fromkeys(("Accounts", "Figure", "Currency"), pl.String),
            **dict.fromkeys(("This period", "Period before", "Change"), pl.Float64),
        },
        orient="row",
    )
    units = pl.Series(
        [_FORMAT_OF_UNIT.get(tile.measure.unit) for _, tile in tiles], dtype=pl.String
    )
    formats |= dict.fromkeys(("This period", "Period before"), pl.lit(units).fill_null(_MONEY))
    write_workbook(
        {"Overview": overview, **{name: frame.rename(_title) for name, frame in sheets.items()}},
        target,
        formats | {"Change": pl.lit("+0.0%;-0.0%;0.0%")},
        heading=[
            f"{report.title}: Meta Ads report, {period}, {report.comparison}",
            *cautions(figures),
            *report.notes,
            *(f"{whose}: {tile.note}" for whose, tile in tiles if tile.note),
        ],
    )


def _in_words(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame without Meta's or the lake's own codes."""
    codes = pl.selectors.by_name("holder_type", "budget_type", "format", require_all=False)
    words = codes.str.to_lowercase().replace("adset", "ad set").str.replace_all("_", " ")
    return frame.drop("result_indicator", strict=False).with_columns(
        words,
        pl.selectors.boolean().replace_strict({True: "yes", False: "no"}, default=None),
        # Meta's six decimals would make a large amount too long for Excel to hold as a number.
        pl.selectors.decimal().cast(pl.Float64),
    )


def _title(column: str) -> str:
    measure = column.removeprefix("previous_").removesuffix("_change")
    title = _TITLES.get(measure, measure.replace("_", " ").capitalize())
    if column.startswith("previous_"):
        return f"{title}, period before"
    return f"{title}, change" if column.endswith("_change") else title


def _number_format(column: str, dtype: pl.DataType) -> pl.Expr:
    if re.search(r"_(ctr|rate|change)$|_share_", column):
        return pl.lit(_SHARE)
    if dtype.is_integer() or column.endswith(("results", "purchases")):
        return pl.lit(_COUNT)
    return pl.lit(_DECIMAL) if column.endswith("roas") else _MONEY
