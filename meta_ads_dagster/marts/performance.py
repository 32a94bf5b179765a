"""`ad_performance_daily`: an ad's day, with today's names and each conversion counted once."""

from collections.abc import Mapping, Sequence
from functools import partial

import polars as pl

from meta_ads_dagster.catalog.derived import IS_HELD_BACK_COLUMN, WINDOWS_READ, DerivedTable, Inputs
from meta_ads_dagster.catalog.report import LEVEL_NOUNS
from meta_ads_dagster.catalog.table import READ_AT, REPORT_MONTH, SUM, Column, Grain
from meta_ads_dagster.marts import as_of, lookups
from meta_ads_dagster.marts.ad_days import (
    ACTION_LISTS,
    AD_DAY,
    COUNTS,
    LABELS,
    REPORT,
    figure,
    with_action_maps,
)
from meta_ads_dagster.marts.conversions import CONVERSIONS, Conversion, with_custom_conversions
from meta_ads_dagster.marts.results import RESULT_COLUMNS, with_results

_DELIVERY = ("spend", "impressions", "clicks")
_TRAILING = (READ_AT, REPORT_MONTH)
_LOOKED_UP = (
    *(
        Column(f"{level}_name", pl.String(), f"The {noun}'s name today, on every day's row.")
        for level, noun in LEVEL_NOUNS.items()
    ),
    Column(
        "creative_id",
        pl.String(),
        "The ad's creative at the end of that day, or the earliest one on record.",
    ),
    Column(
        "is_creative_certain",
        pl.Boolean(),
        "False if the ad may have had another creative on that day, since it was edited later and "
        "neither a sync nor `ad_activities` shows what changed, or when.",
    ),
    Column(
        "optimization_goal",
        pl.String(),
        "What the ad set was optimised for at the end of that day, or the earliest on record.",
    ),
)
# Each column's list in the report, the action type in that list, and its meaning.
_LISTED = {
    "outbound_clicks": ("outbound_clicks", "outbound_click", "Clicks that led away from Meta"),
    "video_plays": ("video_play_actions", "video_view", "Times that a video started to play"),
    "thruplays": (
        "video_thruplay_watched_actions",
        "video_view",
        "Plays of 15 seconds, or to the end of a shorter video",
    ),
    **{
        f"video_p{percent}": (
            f"video_p{percent}_watched_actions",
            "video_view",
            f"Plays that reached {percent}% of the video",
        )
        for percent in (25, 50, 75, 100)
    },
}
_LISTS = tuple(source for source, _, _ in _LISTED.values())
_LEADING = (
    *map(REPORT.column, LABELS),
    *_LOOKED_UP,
    *map(REPORT.column, _DELIVERY),
    Column(
        "link_clicks",
        pl.Int64(),
        "The report's `inline_link_clicks`, or where Meta leaves that out, its `link_click` "
        "actions. A count",
        SUM,
    ),
    *RESULT_COLUMNS,
    *(
        Column(name, pl.Int64(), f"{meaning}. A count", SUM)
        for name, (_, _, meaning) in _LISTED.items()
    ),
)
_OBJECT = ("account_id", "id", "name")
_GOAL = ("optimization_goal", "promoted_object")
_NEEDS = {
    REPORT.name: (
        *LABELS,
        *_DELIVERY,
        *("campaign_name", "adset_name", "ad_name", "inline_link_clicks", "reach", "results"),
        *ACTION_LISTS,
        *_LISTS,
        WINDOWS_READ,
        *_TRAILING,
    ),
    "ad_accounts": lookups.ACCOUNT_COLUMNS,
    "campaigns": _OBJECT,
    "ad_sets": (*_OBJECT, *_GOAL),
    "ads": (*as_of.OBJECT_COLUMNS, "name", "creative_id"),
    "custom_conversions": _OBJECT,
    **as_of.NEEDS,
}
# Without these, each edit of a budget would make all the days of its campaign stale.
_FILTERS = {
    as_of.CHANGES: (pl.col("object_type") == "ad") | pl.col("attribute").is_in(_GOAL),
    as_of.ACTIVITIES: ~pl.col("object_type").fill_null("").str.starts_with("CAMPAIGN"),
}


def performance(own: Mapping[str, tuple[str, ...]], windows: Sequence[str]) -> DerivedTable:
    """With the user's conversions in place of the built-in ones of that name, or after them."""
    conversions = [Conversion(*each, windows) for each in {**CONVERSIONS, **own}.items()]
    return DerivedTable(
        name="ad_performance_daily",
        description="One row per account, ad and day. Spend, delivery, results and conversions, "
        "as sums, under today's names.",
        columns=(
            *_LEADING,
            *(column for each in conversions for column in each.columns()),
            *map(REPORT.column, _TRAILING),
            IS_HELD_BACK_COLUMN,
        ),
        key=AD_DAY,
        definition=" ".join(
            [
                "revision=5",
                *(f"{c.name}={list(c.choices)}" for c in conversions),
                f"windows={','.join(windows)}",
            ]
        ),
        grain=Grain.DAY,
        needs=_NEEDS,
        build=partial(_build, conversions, windows),
        filters=_FILTERS,
        needs_reported_names=True,
        never_empty={
            each.type_column: f"conversions.{each.name} matches no row, so that column counts "
            f"nothing. Check the spelling of {', '.join(each.choices)} against action_type and "
            "action_name in ad_actions_daily."
            for each in conversions
            if each.name in own
        },
    )


def _build(conversions: list[Conversion], windows: Sequence[str], inputs: Inputs) -> pl.LazyFrame:
    rows = with_action_maps(_with_lookups(inputs), windows, _LISTS)
    counts = {name: figure(source, pl.lit(kind)) for name, (source, kind, _) in _LISTED.items()}
    counts["link_clicks"] = pl.coalesce("inline_link_clicks", figure(COUNTS, pl.lit("link_click")))
    return (
        rows.with_columns(c.cast(pl.Int64, strict=False).alias(name) for name, c in counts.items())
        .pipe(with_results)
        .with_columns(conversion.chosen_type() for conversion in conversions)
        .with_columns(each for conversion in conversions for each in conversion.figures())
    )


def _with_lookups(inputs: Inputs) -> pl.LazyFrame:
    ads, creative = inputs["ads"], ["creative_id"]
    goals = inputs["ad_sets"].select("account_id", *_GOAL, adset_id="id")
    return (
        lookups.with_names(inputs[REPORT.name], inputs)
        .pipe(lookups.look_up, goals, ["account_id", "adset_id"])
        .pipe(as_of.as_of_day, inputs, "adset_id", _GOAL)
        .pipe(
            lookups.look_up,
            ads.select("account_id", *creative, ad_id="id"),
            ["account_id", "ad_id"],
        )
        .pipe(as_of.as_of_day, inputs, "ad_id", creative)
        .pipe(as_of.with_certainty, inputs, ads, "ad_id", creative, "is_creative_certain")
        .with_columns(pl.col("is_creative_certain") & pl.col(creative).is_not_null())
        .pipe(with_custom_conversions, inputs["custom_conversions"])
    )
