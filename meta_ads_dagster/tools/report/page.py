"""Writes a report as one HTML file that needs no network."""

import base64
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import Decimal
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from meta_ads_dagster.planning.state import State
from meta_ads_dagster.tools.report.figures import Figures
from meta_ads_dagster.tools.report.measures import MEASURES, Unit
from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.plots import plot_by_day
from meta_ads_dagster.tools.report.reconciliation import labelled

Row = dict[str, Any]

_MOST_ROWS, _MOST_KINDS, _MOST_CARDS, _PLOTS = 25, 3, 2, 4


def featured_creatives(figures: Figures) -> pl.DataFrame:
    """The best and the worst for each currency's main results, told apart by `is_best`."""
    rivals = ["currency", "result_indicator"]
    rank, count = pl.col("rank"), pl.col("rank").max().over(rivals)
    each_end = pl.min_horizontal(count // 2, _MOST_CARDS)
    ranked = figures.creatives.drop_nulls("rank").with_columns(rivals=count)
    kinds = figures.results.join(ranked, on=rivals, how="semi", maintain_order="left")
    kinds = kinds.group_by("currency", maintain_order=True).head(_MOST_KINDS).select(rivals)
    featured = ranked.with_columns(is_best=rank <= each_end.clip(1)).filter(
        pl.col("is_best") | (rank > count - each_end)
    )
    return kinds.join(featured, on=rivals, maintain_order="left_right")


def render_page(
    figures: Figures,
    *,
    title: str,
    made_on: date,
    pictures: Mapping[str, tuple[str, bytes]],
    decimals: Mapping[str, int],
) -> str:
    """The page. `pictures` are types and bytes by creative id, and `decimals` are by currency."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, day=lambda day: str(Period(day, day)))
    checks = figures.checks.filter(figures.period.contains())
    return environment.get_template("page.html").render(
        title=title,
        period=figures.period,
        made_on=made_on,
        measures=MEASURES,
        most_rows=_MOST_ROWS,
        combined=figures.combined.to_dicts(),
        decimals=decimals,
        sections=[
            _section(figures, currency) | {"decimals": decimals.get(currency, 2)}
            for currency in figures.headline.sort("impressions", "currency", descending=True)[
                "currency"
            ]
        ],
        pictures={id_: _data_uri(*picture) for id_, picture in pictures.items()},
        accounts=checks["account_id"].n_unique(),
        unmatched_days=checks.filter(pl.col("state") != State.LOADED)["date_start"].n_unique(),
        problems=list(_problems(figures.checks)),
    )


def _section(figures: Figures, currency: str) -> Row:
    def rows(frame: pl.DataFrame) -> list[Row]:
        return frame.filter(pl.col("currency").eq_missing(currency)).to_dicts()

    (headline,) = rows(figures.headline)
    sells = bool(headline["purchase_value"] or headline["previous_purchase_value"])
    days, results = rows(figures.days), rows(figures.results)

    def by_day(name: str) -> tuple[str, Mapping[date, float | None]]:
        measure = MEASURES[name]
        label = f"{measure.label}, {currency}" if measure.unit == "money" else measure.label
        return label, {day["date_start"]: day[name] for day in days}

    def results_by_day(kind: Row) -> tuple[str, Mapping[date, float | None]]:
        daily = rows(figures.daily_results.filter(result_indicator=kind["result_indicator"]))
        counts = {day["date_start"]: day["results"] for day in daily}
        return kind["result_name"], {d["date_start"]: counts.get(d["date_start"], 0) for d in days}

    series = [
        by_day("spend"),
        *([by_day("purchase_value")] if sells else []),
        *(results_by_day(kind) for kind in results[:2] if kind["results"]),
        by_day("link_clicks"),
        by_day("impressions"),
    ]
    return {
        "currency": currency,
        "accounts": list(
            {row["account_id"]: row["account_name"] for row in rows(figures.checks)}.values()
        ),
        "headline": headline,
        "sells": sells,
        "results": results,
        "plots": [
            (label, Markup(plot_by_day(values, figures.period)))
            for label, values in list(dict(series).items())[:_PLOTS]
        ],
        "campaigns": rows(figures.campaigns),
        "creatives": rows(featured_creatives(figures)),
        "budgets": rows(figures.budgets),
    }


def _problems(checks: pl.DataFrame) -> Iterator[Row]:
    """Each account's stretches of days with the same fault, in either period."""
    stretch = pl.struct("account_id", "state").rle_id().alias("stretch")
    stretches = (
        checks.with_columns(labelled(checks)["status"])
        .group_by(stretch, maintain_order=True)
        .agg(
            pl.col("account_name", "currency", "state", "status").first(),
            pl.col("spend", "meta_spend").sum(),
            first=pl.col("date_start").min(),
            last=pl.col("date_start").max(),
        )
        .filter(pl.col("state") != State.LOADED)
    )
    for row in stretches.iter_rows(named=True):
        days = Period(row["first"], row["last"])
        yield row | {"days": days, "differs": row["state"] == State.MISMATCHED}


def _number(value: float | Decimal | None, unit: Unit, decimals: int = 2) -> str:
    if value is None:
        return "\N{EN DASH}"
    if unit == "share":
        return f"{value:.{2 if 0 < value < 0.1 else 0}%}"
    if unit == "multiple":
        return f"{value:,.2f}\N{MULTIPLICATION SIGN}"
    if unit == "count":
        return f"{value:,.0f}"
    # A cost of a few yen would round to nothing.
    return f"{value:,.{max(decimals, 1) if 0 < value < 100 and value % 1 else decimals}f}"


def _data_uri(content_type: str, image: bytes) -> str:
    return f"data:{content_type};base64,{base64.b64encode(image).decode()}"
