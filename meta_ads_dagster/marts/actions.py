"""`ad_actions_daily`: the action lists of an ad's day, as rows."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from meta_ads_dagster.catalog.derived import IS_HELD_BACK_COLUMN, WINDOWS_READ, DerivedTable, Inputs
from meta_ads_dagster.catalog.table import (
    MONEY,
    READ_AT,
    REPORT_MONTH,
    SUM_BY_ACTION_TYPE,
    Column,
    Grain,
)
from meta_ads_dagster.marts.ad_days import (
    ACTION_LISTS,
    AD_DAY,
    COUNTS,
    CUSTOM_CONVERSION,
    CUSTOM_EVENT,
    LABELS,
    REPORT,
    VALUES,
    figure,
    fitted,
    window_figure,
    window_note,
    with_action_maps,
)
from meta_ads_dagster.marts.lookups import look_up

_TRAILING = (READ_AT, REPORT_MONTH)
_MEASURES = {
    "count": (COUNTS, pl.Float64(), "How many", "A count"),
    "value": (VALUES, MONEY, "Their value", "In the account's currency"),
}
_ACTION_TYPE = pl.col("action_type")


def actions(windows: Sequence[str]) -> DerivedTable:
    """With a count and a value for each of the report's attribution windows."""
    return DerivedTable(
        name="ad_actions_daily",
        description="One row per account, ad, day and action type. The types overlap: filter on "
        "one before adding up.",
        columns=(
            *map(REPORT.column, LABELS),
            Column("action_type", pl.String(), "Meta's action type, such as `omni_purchase`."),
            Column(
                "action_name",
                pl.String(),
                "A custom conversion's name today, or a custom pixel event's; otherwise the "
                "action type.",
            ),
            Column("custom_conversion_id", pl.String(), "`id` in `custom_conversions`, or null."),
            *(column for column, _ in _figures(windows)),
            *map(REPORT.column, _TRAILING),
            IS_HELD_BACK_COLUMN,
        ),
        key=(*AD_DAY, "action_type"),
        definition=f"revision=2 windows={','.join(windows)}",
        grain=Grain.DAY,
        needs={
            REPORT.name: (*LABELS, *ACTION_LISTS, WINDOWS_READ, *_TRAILING),
            "custom_conversions": ("account_id", "id", "name"),
        },
        build=partial(_build, windows),
        pass_size=0.5,
    )


def _figures(windows: Sequence[str]) -> Iterator[tuple[Column, pl.Expr]]:
    for window in (None, *windows):
        basis = f"in the `{window}` window" if window else "under the ad set's attribution setting"
        for measure, (source, dtype, meaning, unit) in _MEASURES.items():
            name = f"{measure}_{window}" if window else measure
            described = f"{meaning}, {basis}. {unit}"
            yield (
                Column(name, dtype, described, SUM_BY_ACTION_TYPE, note=window_note(window)),
                window_figure(source, _ACTION_TYPE, window)
                if window
                else figure(source, _ACTION_TYPE),
            )


def _build(windows: Sequence[str], inputs: Inputs) -> pl.LazyFrame:
    counted, valued = (pl.col(name).map.keys().fill_null([]) for name in (COUNTS, VALUES))
    rows = (
        with_action_maps(inputs[REPORT.name], windows)
        .with_columns(action_type=counted.list.set_union(valued))
        .explode("action_type", empty_as_null=False)
        .with_columns(
            *(fitted(value, c.dtype).alias(c.name) for c, value in _figures(windows)),
            custom_conversion_id=_ACTION_TYPE.str.extract(
                rf"^{re.escape(CUSTOM_CONVERSION)}(\d+)$"
            ),
        )
    )
    return _with_names(rows, inputs)


def _with_names(rows: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
    names = inputs["custom_conversions"].select("account_id", "name", custom_conversion_id="id")
    return look_up(rows, names, ["account_id", "custom_conversion_id"]).with_columns(
        action_name=pl.coalesce("name", _ACTION_TYPE.str.strip_prefix(CUSTOM_EVENT))
    )
