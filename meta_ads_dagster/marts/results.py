"""Ads Manager's Results: Meta's own figure, or else the one that the ad set's goal points to."""

import polars as pl

from meta_ads_dagster.catalog.table import SUM, Column
from meta_ads_dagster.marts.ad_days import COUNTS, CUSTOM_CONVERSION, CUSTOM_EVENT, figure

RESULT_COLUMNS = (
    Column(
        "results",
        pl.Float64(),
        "Ads Manager's Results. A count",
        SUM.qualified(" within one `result_indicator`, unless that is `reach`"),
    ),
    Column(
        "result_indicator",
        pl.String(),
        "What `results` counts, such as `actions:link_click`. Where Meta sends none, it follows "
        "from that day's `optimization_goal`.",
    ),
)

_THRUPLAYS = "video_thruplay_watched_actions"
_INDICATOR_OF_GOAL = {
    "LINK_CLICKS": "actions:link_click",
    "LANDING_PAGE_VIEWS": "actions:landing_page_view",
    "LEAD_GENERATION": "actions:lead",
    # Only Meta knows which of the leads have qualified, so this one has no count here.
    "QUALITY_LEAD": "conversion_leads:conversion_lead",
    "CONVERSATIONS": "actions:onsite_conversion.messaging_conversation_started_7d",
    "POST_ENGAGEMENT": "actions:post_engagement",
    "PAGE_LIKES": "actions:like",
    "APP_INSTALLS": "actions:mobile_app_install",
    "THRUPLAY": _THRUPLAYS,
    "REACH": "reach",
    "IMPRESSIONS": "impressions",
}
_PIXEL_GOALS = ("OFFSITE_CONVERSIONS", "VALUE")
# Meta's other events have no action type of this form, so their results stay unknown.
_PIXEL_EVENTS = {
    "INITIATED_CHECKOUT": "initiate_checkout",
    "CONTENT_VIEW": "view_content",
    **{
        event.upper(): event
        for event in (
            *("purchase", "lead", "add_to_cart", "add_to_wishlist", "add_payment_info"),
            *("complete_registration", "search"),
        )
    },
}


def _goal_indicator() -> pl.Expr:
    """The indicator that an ad set's `optimization_goal` and `promoted_object` point to."""

    def promoted(key: str) -> pl.Expr:
        return pl.col("promoted_object").str.json_path_match(f"$.{key}")

    event, goal = promoted("custom_event_type"), pl.col("optimization_goal")
    standard = event.replace_strict(_PIXEL_EVENTS, default=None)
    of_pixel = pl.coalesce(
        f"actions:{CUSTOM_CONVERSION}" + promoted("custom_conversion_id"),
        pl.when(event == "OTHER").then(
            f"conversions:{CUSTOM_EVENT}" + promoted("custom_event_str")
        ),
        pl.when(promoted("pixel_id").is_not_null()).then(
            "actions:offsite_conversion.fb_pixel_" + standard
        ),
    )
    return (
        pl.when(goal.is_in(_PIXEL_GOALS))
        .then(of_pixel)
        .otherwise(goal.replace_strict(_INDICATOR_OF_GOAL, default=None))
    )


def with_results(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Replaces Meta's list with `RESULT_COLUMNS`. It needs action maps and the ad set's goal."""
    sent, indicator = pl.col("results").list.first(), pl.col("sent_indicator")
    # Each attribution window that was asked for adds an entry beside the one in Ads Manager.
    entry = pl.element()
    is_default = entry.str.contains('"default"') | ~entry.str.contains("attribution_windows")
    entries = sent.str.extract_all(r'\{[^{}]*"value"[^{}]*\}')
    # Meta leaves a zero out. Figures for single windows overlap, so they give no total.
    value = pl.coalesce(
        entries.list.filter(is_default).list.first().str.json_path_match("$.value"),
        pl.when(indicator != "mixed", entries.list.len() == 0).then(pl.lit("0")),
    ).cast(pl.Float64, strict=False)

    goal = pl.col("goal_indicator")
    is_event = goal.str.starts_with("conversions:") & pl.col("conversions").is_not_null()
    by_goal = (
        pl.when(goal == _THRUPLAYS)
        .then("thruplays")
        .when(goal == "reach")
        .then("reach")
        .when(goal == "impressions")
        .then("impressions")
        .when(goal.str.starts_with("actions:") | is_event)
        .then(figure(COUNTS, goal.str.replace(r"^\w+:", "")))
    )
    # Parsing JSON is slow, so `promoted_object` is parsed only where Meta names no indicator.
    lacks_indicator = pl.col("results").is_not_null() & indicator.is_null()
    return (
        rows.with_columns(sent_indicator=sent.str.json_path_match("$.indicator"))
        .with_columns(pl.when(lacks_indicator).then("promoted_object"))
        .with_columns(goal_indicator=pl.when(lacks_indicator).then(_goal_indicator()))
        .with_columns(
            results=pl.when(goal.is_not_null()).then(by_goal).when(value.is_finite()).then(value),
            result_indicator=pl.coalesce(goal, indicator),
        )
    )
