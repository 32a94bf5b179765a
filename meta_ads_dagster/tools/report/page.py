"""Writes a report as one HTML file that needs no network."""

import base64
from collections.abc import Iterator, Mapping
from datetime import date
from functools import cache
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from meta_ads_dagster.planning.state import State
from meta_ads_dagster.tools.report.figures import DAILY, MOST_ROWS, Figures
from meta_ads_dagster.tools.report.measures import MEASURES, isolated, number
from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.plots import plot_by_day
from meta_ads_dagster.tools.report.reconciliation import IN_DOUBT, doubts
from meta_ads_dagster.tools.report.summary import Block, Report, blocks, cautions

Row = dict[str, Any]

_RANKED_KINDS, _MOST_CARDS, _PLOTS = 3, 2, 4


def featured_creatives(figures: Figures) -> pl.DataFrame:
    """The best and the worst for each currency's main results, told apart by `is_best`."""
    rivals = ["currency", "result_indicator"]
    rank, count = pl.col("rank"), pl.col("rank").max().over(rivals)
    each_end = pl.min_horizontal(count // 2, _MOST_CARDS)
    ranked = figures.creatives.drop_nulls("rank").with_columns(rivals=count)
    kinds = figures.results.join(ranked, on=rivals, how="semi", maintain_order="left")
    kinds = kinds.group_by("currency", maintain_order=True).head(_RANKED_KINDS).select(rivals)
    is_best = (rank <= each_end.clip(1)) & (pl.col("results") > 0)
    featured = ranked.with_columns(is_best=is_best).filter(
        pl.col("is_best") | (rank > count - each_end)
    )
    return kinds.join(featured, on=rivals, maintain_order="left_right")


def render_page(report: Report, pictures: Mapping[str, tuple[str, bytes]]) -> str:
    """The page. `pictures` are types and bytes, by creative id or as `logo` and `agency_logo`."""
    figures, period = report.figures, report.figures.period
    checks = figures.checks.filter(period.contains())
    accounts, found = checks["account_id"].n_unique(), blocks(figures)
    is_imported = pl.col("state") == State.IMPORTED
    is_slightly_off = (pl.col("state") == State.MISMATCHED) & ~IN_DOUBT
    return _template().render(
        report=report,
        period=period,
        cautions=cautions(figures),
        most_rows=MOST_ROWS,
        group_by=(figures.group_by or "").replace("_", " "),
        converted=[block for block in found if block.is_converted],
        sections=[_section(figures, block) for block in found if not block.is_converted],
        pictures={id_: _data_uri(*picture) for id_, picture in pictures.items()},
        accounts=accounts,
        unconfirmed_days=checks.filter(IN_DOUBT | is_imported)["date_start"].n_unique(),
        imported_days=checks.filter(is_imported)["date_start"].n_unique(),
        small_gaps=doubts(checks, period, names_accounts=accounts > 1, among=is_slightly_off),
        doubts=doubts(figures.checks, period.with_previous, names_accounts=accounts > 1),
    )


@cache
def _template() -> Template:
    """Compiling it costs as much as a report's figures, so all clients share it."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, name=_name, day=lambda day: str(Period(day, day)))
    return environment.get_template("page.html")


def _section(figures: Figures, block: Block) -> Row:
    def rows(frame: pl.DataFrame) -> list[Row]:
        return frame.filter(currency=block.currency).to_dicts()

    (headline,) = rows(figures.headline)
    return {
        "block": block,
        "currency": block.currency,
        "sells": headline["roas"] is not None,
        "is_compared": headline["previous_spend"] is not None,
        "results": rows(figures.results),
        **_plots(figures, block),
        "campaigns": rows(figures.campaign_lines),
        "campaign_count": figures.campaigns.filter(currency=block.currency).height,
        "groups": rows(figures.group_lines),
        "group_count": figures.groups.filter(currency=block.currency).height,
        "creatives": rows(featured_creatives(figures)),
        "budgets": rows(figures.budgets),
    }


def _plots(figures: Figures, block: Block) -> Row:
    """The charts of the first tiles that can be summed by day, and whether any day is shaded."""
    period, days = figures.period, figures.days.filter(currency=block.currency)
    by_label = {
        MEASURES[name].label: dict(days.select("date_start", name).rows()) for name in DAILY
    }
    daily = figures.daily_results.filter(currency=block.currency).drop_nulls("results")
    for (name,), own in daily.group_by("result_name"):
        counts = own.group_by("date_start").agg(pl.sum("results")).rows()
        by_label.setdefault(str(name), dict.fromkeys(days["date_start"], 0) | dict(counts))
    doubtful = set(period.days).difference(days.filter(is_in_doubt=False)["date_start"])

    def plots() -> Iterator[tuple[str, Mapping[date, float | None]]]:
        for tile in block.tiles:
            if values := by_label.pop(tile.measure.label, None):
                yield ", ".join(filter(None, (tile.measure.label, tile.unit))), values
        yield from ((label, by_label[label]) for label in ("Impressions",) if label in by_label)

    shown = list(plots())[:_PLOTS] if period.length > 1 else []
    return {
        "plots": [(label, Markup(plot_by_day(own, period, doubtful))) for label, own in shown],
        "has_doubts": bool(doubtful),
    }


def _name(text: str) -> Markup:
    """A name that may wrap after an underscore, and keeps its own direction of writing."""
    return escape(isolated(text)).replace("_", Markup("_<wbr>"))


def _data_uri(content_type: str, image: bytes) -> str:
    return f"data:{content_type};base64,{base64.b64encode(image).decode()}"
