"""Writes a report's figures as a workbook, with a sheet for each part of the page."""

import re
from typing import IO

import polars as pl

from meta_ads_dagster.tools.report.figures import Figures
from meta_ads_dagster.tools.report.measures import MEASURES
from meta_ads_dagster.tools.report.reconciliation import labelled
from meta_ads_dagster.tools.workbook import write_workbook

_SHARES = r"_(ctr|rate|change)$|_share_"
_TITLES = {
    **{name: measure.label for name, measure in MEASURES.items()},
    "date_start": "Day",
    "result_name": "Kind of result",
    "meta_spend": "Meta's total",
    "is_budget_certain": "Budget is certain",
    "is_creative_certain": "Creative is certain",
}


def write_sheets(figures: Figures, target: IO[bytes]) -> None:
    """Writes the workbook. Ids and names are text, and every row names its currency."""
    period = figures.period
    summary = figures.headline.select(
        pl.lit(period.first).alias("from"), pl.lit(period.last).alias("to"), pl.all()
    )
    sheets = {
        "Summary": summary,
        **({"In one currency": figures.combined} if figures.combined.height else {}),
        "Results": figures.results,
        "Days": figures.days,
        "Results by day": figures.daily_results,
        "Campaigns": figures.campaigns,
        "Creatives": figures.creatives,
        "Budgets": figures.budgets,
        "Checks": labelled(figures.checks),
    }
    # Meta's six decimals would make a large amount too long for Excel to hold as a number.
    amounts = pl.selectors.decimal().cast(pl.Float64)
    sheets = {name: frame.with_columns(amounts) for name, frame in sheets.items()}
    formats = {
        _title(name): _number_format(name, dtype)
        for frame in sheets.values()
        for name, dtype in frame.schema.items()
        if dtype.is_numeric()
    }
    write_workbook({name: frame.rename(_title) for name, frame in sheets.items()}, target, formats)


def _title(column: str) -> str:
    measure = column.removeprefix("previous_").removesuffix("_change")
    title = _TITLES.get(measure, measure.replace("_", " ").capitalize())
    if column.startswith("previous_"):
        return f"{title}, period before"
    return f"{title}, change" if column.endswith("_change") else title


def _number_format(column: str, dtype: pl.DataType) -> str:
    if re.search(_SHARES, column):
        return "0.00%"
    return "#,##0" if dtype.is_integer() or column.endswith("results") else "#,##0.00"
