"""The top of a report, which the page, the workbook and the mail share: its notes and its tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import polars as pl

from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.tools.report.figures import Figures
from meta_ads_dagster.tools.report.measures import (
    COUNTS_PEOPLE,
    MEASURES,
    SALES,
    Measure,
    Unit,
    lacks_value,
    number,
    singular,
)
from meta_ads_dagster.tools.report.period import spell_days
from meta_ads_dagster.tools.report.reconciliation import IN_DOUBT, doubts
from meta_ads_dagster.wording import name_some

_MOST_TILES, _KINDS_IN_TILES, _MOST_CAUTIONS = 8, 2, 4
_DELIVERY = ("link_clicks", "link_ctr", "impressions", "cpm", "cost_per_link_click")


@dataclass(frozen=True, kw_only=True)
class Report:
    """A report before it is given a format."""

    title: str
    figures: Figures
    made_on: date
    agency: str | None = None
    notes: Sequence[str] = ()
    """What Meta has restated since the last report, and what it may yet add to this one."""

    @property
    def comparison(self) -> str:
        """The words that follow the period in a heading."""
        period = self.figures.period
        if self.figures.headline["previous_spend"].is_not_null().any():
            return f"against {period.previous}"
        return f"not compared with the {period.noun} before"


@dataclass(frozen=True)
class Tile:
    """One headline figure."""

    measure: Measure
    currency: str
    value: Any
    previous: Any
    change: float | None
    note: str = ""

    def text(self, value: Any) -> str:
        return number(value, self.measure.unit, self.currency)

    @property
    def unit(self) -> str:
        return self.currency if self.measure.unit == "money" and self.value is not None else ""


@dataclass(frozen=True)
class Block:
    """The tiles of one currency's accounts, or of all accounts together."""

    currency: str
    accounts: list[str]
    tiles: list[Tile]
    is_converted: bool = False


def blocks(figures: Figures) -> list[Block]:
    """The converted totals, if there are any, and then each currency, the largest first."""
    names = figures.checks.unique("account_id", maintain_order=True)
    found = [
        Block(row["currency"], [], _tiles(row, figures.combined_results), is_converted=True)
        for row in figures.combined.to_dicts()
    ]
    for row in figures.headline.sort("impressions", "currency", descending=True).to_dicts():
        own = {"currency": row["currency"]}
        accounts = names.filter(**own)["account_name"].to_list()
        found.append(Block(row["currency"], accounts, _tiles(row, figures.results.filter(**own))))
    return found


def _tiles(headline: dict[str, Any], results: pl.DataFrame) -> list[Tile]:
    """The tiles in order: what most of the money bought, the spend, and then what still fits."""
    currency = headline["currency"]

    def tile(name: str, row: dict[str, Any] = headline, measure: Measure | None = None) -> Tile:
        figures = (row[name], row[f"previous_{name}"], row[f"{name}_change"])
        return Tile(measure or MEASURES[name], currency, *figures)

    def of_some(whole: Tile, ads: str, above: Any, below: Any, unit: Unit) -> Tile:
        """A ratio over only some ads is no quotient of other tiles, so a note gives its terms."""
        if whole.value is None:
            return whole
        terms = [f"{number(above, 'money', currency)} {currency}", number(below, unit, currency)]
        quotient = " \N{DIVISION SIGN} ".join(terms) + f" {currency}" * (unit == "money")
        return replace(whole, note=f"{whole.measure.label} counts only the ads {ads}: {quotient}.")

    def of_sales(name: str, above: str, below: str, unit: Unit) -> Tile:
        if all(headline[own] == headline[whole] for own, whole in SALES.items()):
            return tile(name)
        return of_some(tile(name), "that aim at sales", headline[above], headline[below], unit)

    def bought(kind: dict[str, Any]) -> list[Tile]:
        one = singular(kind["result_name"])
        # A result is only some of the purchases, which would mislead beside the value of all.
        if one.endswith("purchase") and headline["purchases"]:
            cost = of_sales("cost_per_purchase", "sales_spend", "sales_purchases", "count")
            return [tile("purchases"), cost]
        cost = tile("cost_per_result", kind, Measure(f"Cost per {one}", "money", -1))
        if kind["spend"] != headline["spend"]:
            cost = of_some(cost, "with that goal", kind["spend"], kind["results"], "count")
        return [tile("results", kind, Measure(kind["result_name"], "count", 1)), cost]

    sales = []
    if headline["roas"] is not None:
        sales = [tile("purchase_value"), of_sales("roas", "sales_value", "sales_spend", "money")]
    kinds = results.drop_nulls("results").head(_KINDS_IN_TILES).to_dicts()
    main, other = (
        [each for kind in part for each in bought(kind)] for part in (kinds[:1], kinds[1:])
    )
    if sales and headline["sales_spend"] >= sum(kind["spend"] or 0 for kind in kinds[:1]):
        tiles = [*sales, tile("spend"), *main, *other]
    else:
        tiles = [*main, tile("spend"), *sales, *other]
    # An ad set may count link clicks, which need no second tile.
    labels = {each.measure.label for each in tiles}
    rest = ("purchase_value", *_DELIVERY) if headline["purchase_value"] else _DELIVERY
    tiles += (tile(name) for name in rest if MEASURES[name].label not in labels)
    return list(dict.fromkeys(tiles))[:_MOST_TILES]


def cautions(figures: Figures) -> list[str]:
    """A sentence for each reason why the totals may be wrong, or are not compared."""
    checks, period = figures.checks, figures.period
    several = checks["account_id"].n_unique() > 1
    found = [
        f"{cause}, so these totals {effect}."
        for cause, effect in doubts(checks, period, names_accounts=several)
    ]
    # Where this period is in doubt, the one before it no longer matters.
    others = checks.join(checks.filter(period.contains(), IN_DOUBT), on="currency", how="anti")
    found += (
        f"{cause}, so there is no comparison with the {period.noun} before."
        for cause, _ in doubts(others, period.previous, names_accounts=several)
    )
    if len(found) > _MOST_CAUTIONS:
        more = len(found) - _MOST_CAUTIONS + 1
        found[_MOST_CAUTIONS - 1 :] = [f"There are {more} more gaps in the data."]
    if days := Days.of(figures.days.filter(lacks_value(), ~pl.col("is_in_doubt"))["date_start"]):
        found.append(
            f"Meta gives no value for the purchases of {spell_days(days)}, so purchase value and "
            "return on ad spend may be too low, and are not compared."
        )
    is_uncounted = pl.col("results").is_null() & ~pl.col("result_indicator").str.contains(
        COUNTS_PEOPLE
    )
    if names := figures.results.filter(is_uncounted)["result_name"].unique().sort().to_list():
        found.append(
            f"{name_some(names)}: Meta's count is missing on some days, so it is left out."
        )
    if figures.combined["spend"].has_nulls():
        found.append("Some days have no exchange rate, so the converted amounts are left out.")
    return found
