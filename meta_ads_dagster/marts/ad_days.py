"""What the daily analyst tables take from `basic_ad_report`, in whichever form it is stored."""

from collections.abc import Sequence

import polars as pl

from meta_ads_dagster.catalog.action_lists import action_entries, summed_by_type
from meta_ads_dagster.catalog.breakdowns import ATTRIBUTION_CHANGE
from meta_ads_dagster.catalog.derived import WINDOWS_READ
from meta_ads_dagster.catalog.reports import REPORTS

REPORT = REPORTS["basic_ad_report"]
AD_DAY = ("account_id", "ad_id", "date_start")
LABELS = ("date_start", "account_id", "campaign_id", "adset_id", "ad_id", "account_currency")

COUNTS, VALUES = "actions", "action_values"
# Only these two lists have custom pixel events by name. The two above lump them together.
EVENT_LISTS = {COUNTS: "conversions", VALUES: "conversion_values"}
ACTION_LISTS = (*EVENT_LISTS, *EVENT_LISTS.values())

CUSTOM_CONVERSION = "offsite_conversion.custom."
CUSTOM_EVENT = "offsite_conversion.fb_pixel_custom."

_LARGEST_AMOUNT = 1e18


def with_action_maps(
    report: pl.LazyFrame, windows: Sequence[str], others: Sequence[str] = ()
) -> pl.LazyFrame:
    """The report with `COUNTS`, `VALUES` and the `others` as maps from action type to figures.

    The first two take in their `EVENT_LISTS`. A list that was not read stays null.
    """
    schema = report.collect_schema()
    keys, field = ("value", *windows), pl.element().struct.field
    figures = pl.Struct(dict.fromkeys(keys, pl.Float64))

    def pairs(name: str) -> pl.Expr:
        entries = summed_by_type(pl.col(name), name, keys)
        return entries.list.eval(
            pl.struct(key=field("action_type"), value=pl.struct(map(field, keys)))
        )

    # A map keeps the last of two equal keys, so a type that both lists have counts once.
    merged = {
        name: pl.when(pl.col(name).is_not_null()).then(
            pl.concat_list(pairs(events).fill_null([]), pairs(name))
        )
        for name, events in EVENT_LISTS.items()
    }
    lists = merged | {name: pairs(name) for name in others}
    typed = (action_figures(name, schema[name], windows) for name in (*ACTION_LISTS, *others))
    return report.with_columns(typed).with_columns(
        each.cast(pl.Map(pl.String, figures)).alias(name) for name, each in lists.items()
    )


def figure(action_list: str, action_type: pl.Expr, name: str = "value") -> pl.Expr:
    """One figure from a map. Meta leaves zeros out, so a type that is not listed is zero."""
    listed = pl.col(action_list).map.get(action_type).struct.field(name)
    return pl.when(pl.col(action_list).is_not_null()).then(listed.fill_null(0))


def window_figure(action_list: str, action_type: pl.Expr, window: str) -> pl.Expr:
    """Like `figure`, and null for a row that was read without that attribution window."""
    windows, entry = pl.col(WINDOWS_READ), pl.col(action_list).map.get(action_type)
    # An imported row has no record of its windows. Its entries have each one that is known.
    is_given = entry.is_null() | entry.struct.field(window).is_not_null()
    is_known = windows.list.contains(window).fill_null(is_given)
    return pl.when(is_known).then(figure(action_list, action_type, window))


def window_note(window: str | None) -> str:
    """What the description of a window's column has to add."""
    return ATTRIBUTION_CHANGE if window and window.endswith(("_click", "_ev")) else ""


def fitted(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The value as this type, or null if it does not fit, so that one cell cannot stop a build."""
    if isinstance(dtype, pl.Decimal):
        # Even a lenient cast raises when a decimal overflows.
        value = pl.when(value.cast(pl.Float64).abs() < _LARGEST_AMOUNT).then(value)
    return value.cast(dtype, strict=False)


def action_figures(name: str, dtype: pl.DataType, windows: Sequence[str]) -> pl.Expr:
    """An action list as structs of `action_type`, `value` and each window."""
    entry = pl.Struct({"action_type": pl.String, **dict.fromkeys(("value", *windows), pl.Float64)})
    has_type = pl.element().struct.field("action_type").is_not_null()
    return action_entries(name, dtype, entry).list.filter(has_type)
