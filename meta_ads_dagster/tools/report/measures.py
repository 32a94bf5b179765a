"""What a report sums, the ratios that it takes of those sums, and the names of Meta's results."""

import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import polars as pl

from meta_ads_dagster.sync.objects.normalize import WHOLE_UNIT_CURRENCIES

Unit = Literal["money", "count", "share", "multiple"]


@dataclass(frozen=True)
class Measure:
    """`direction` is 1 if more is better, -1 if less is, and 0 if neither is."""

    label: str
    unit: Unit
    direction: int


MEASURES = {
    "spend": Measure("Spend", "money", 0),
    "purchase_value": Measure("Purchase value", "money", 1),
    "roas": Measure("Return on ad spend", "multiple", 1),
    "purchases": Measure("Purchases", "count", 1),
    "cost_per_purchase": Measure("Cost per purchase", "money", -1),
    "impressions": Measure("Impressions", "count", 1),
    "link_clicks": Measure("Link clicks", "count", 1),
    "link_ctr": Measure("Link click rate", "share", 1),
    "cost_per_link_click": Measure("Cost per link click", "money", -1),
    "cpm": Measure("Cost per 1,000 (CPM)", "money", -1),
}
SUMMED = (
    "spend",
    "impressions",
    "link_clicks",
    "purchases",
    "purchase_value",
    "video_plays",
    "video_views",
    "thruplays",
)
SALES = {"sales_spend": "spend", "sales_value": "purchase_value", "sales_purchases": "purchases"}
"""The sums of the ads that aim at sales, each with the figure that it is a part of."""
_SALES_OBJECTIVES = ("OUTCOME_SALES", "CONVERSIONS", "PRODUCT_CATALOG_SALES")

# These results count people, who are the same from one day and ad to the next.
COUNTS_PEOPLE = r"^(reach|estimated_ad_recallers)$|unique"
_RESULT_NAMES = {
    "offsite_conversion.fb_pixel_purchase": "Website purchases",
    "offsite_conversion.fb_pixel_lead": "Website leads",
    "offsite_conversion.fb_pixel_add_to_cart": "Website adds to cart",
    "offsite_conversion.fb_pixel_initiate_checkout": "Website checkouts",
    "offsite_conversion.fb_pixel_complete_registration": "Website registrations",
    "offsite_conversion.fb_pixel_view_content": "Website content views",
    "onsite_conversion.messaging_conversation_started_7d": "Conversations started",
    "omni_purchase": "Purchases",
    "leadgen.other": "Form leads",
    "lead": "Leads",
    "link_click": "Link clicks",
    "landing_page_view": "Landing page views",
    "omni_landing_page_view": "Landing page views",
    "mobile_app_install": "App installs",
    "omni_app_install": "App installs",
    "post_engagement": "Post engagements",
    "like": "Page likes",
    "profile_visit_view": "Profile visits",
    "video_thruplay_watched_actions": "ThruPlays",
    "video_continuous_2_sec_watched_actions": "2-second continuous video plays",
    "video_view": "3-second video plays",
    "conversion_lead": "Conversion leads",
    "estimated_ad_recallers": "Estimated ad recall lift",
    "click_to_call_native_call_placed": "Calls placed",
    "rsvp": "Event responses",
    "mixed": "Several kinds",
}
# What makes words of any other name, in this order.
_REWORDINGS = {
    r"^offsite_conversion\.custom\.": "custom conversion ",
    r"^video_(\d+)_sec_watched_actions$": "$1-second video plays",
    r"^video_p(\d+)_watched_actions$": "video plays to $1%",
    r"^\w+\.fb_pixel_": "website ",
    r"^\w+\.fb_mobile_": "in-app ",
    r"^(\w+\.|omni_)|_(actions|\d+d|grouped|total)$": "",
    r"[_.:]": " ",
}


def total(name: str) -> pl.Expr:
    """The sum, or null if any row's figure is unknown, since a partial sum would mislead."""
    return pl.when(pl.col(name).null_count() == 0).then(pl.col(name).sum()).alias(name)


def ratio(numerator: str, denominator: str) -> pl.Expr:
    """Null where the denominator is zero."""
    above, below = (pl.col(name).cast(pl.Float64) for name in (numerator, denominator))
    return pl.when(below > 0).then(above / below)


def change(name: str) -> pl.Expr:
    """The relative change from the column `previous_<name>`."""
    return (ratio(name, f"previous_{name}") - 1).alias(f"{name}_change")


def ratios() -> dict[str, pl.Expr]:
    """The ratios among `MEASURES`, from the `SUMMED` and `SALES` columns."""
    # Purchases that Meta has no value for do not make a return of zero.
    is_valued = (pl.col("sales_value") > 0) | pl.col("sales_purchases").eq(0)
    return {
        "roas": pl.when(is_valued).then(ratio("sales_value", "sales_spend")),
        "cost_per_purchase": ratio("sales_spend", "sales_purchases"),
        "link_ctr": ratio("link_clicks", "impressions"),
        "cost_per_link_click": ratio("spend", "link_clicks"),
        "cpm": ratio("spend", "impressions") * 1000,
    }


def lacks_value() -> pl.Expr:
    """Whether a row's day has purchases but no purchase value, where other days have one."""
    day, value = ["currency", "date_start"], pl.col("purchase_value").sum()
    return (pl.sum("purchases") > 0).and_(value == 0).over(day) & (value > 0).over("currency")


def with_sales(rows: pl.DataFrame) -> pl.DataFrame:
    """Ad days with the `SALES` columns, which are zero unless the ad aims at sales.

    Meta's sales objective also serves leads and other events, so alone it decides only in an
    account that has purchase value.
    """
    counts = pl.col("result_indicator").fill_null("")
    sells = pl.any_horizontal(
        counts.str.contains("(?i)purchase"),
        pl.col("optimization_goal") == "VALUE",
        pl.col("objective").is_in(_SALES_OBJECTIVES)
        & ~counts.str.contains("lead")
        & (pl.col("purchase_value").sum().over("account_id") > 0),
    )
    return rows.with_columns(
        pl.when(sells).then(source).otherwise(0).alias(name) for name, source in SALES.items()
    )


def with_summable_results(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Ad days whose `results` may be summed within one `result_indicator`.

    On a day without results Meta may not say what the ad set counts, so its other days decide.
    """
    indicator, results = pl.col("result_indicator"), pl.col("results")
    usual = indicator.filter(results > 0).min().over("account_id", "adset_id")
    inherits = results.fill_null(0).eq(0) & usual.is_not_null()
    return rows.with_columns(
        result_indicator=pl.when(inherits).then(usual).otherwise(indicator)
    ).with_columns(results=pl.when(~indicator.str.contains(COUNTS_PEOPLE)).then(results))


def result_name(custom_conversions: dict[str, str]) -> pl.Expr:
    """What to call a `result_indicator`, given the custom conversions' names by id."""
    custom = {f"offsite_conversion.custom.{id_}": name for id_, name in custom_conversions.items()}
    # Each list of video plays has the same action type, so there the list says what is counted.
    kind = pl.col("result_indicator").str.replace(r"^(video_\w+):video_view$|^\w+:", "$1")
    event = kind.str.extract(r"fb_pixel_custom\.(.+)")
    words = kind
    for pattern, replacement in _REWORDINGS.items():
        words = words.str.replace_all(pattern, replacement)
    plain = words.str.head(1).str.to_uppercase() + words.str.slice(1)
    known = kind.replace_strict(_RESULT_NAMES | custom, default=None)
    return pl.coalesce(known, event, plain).alias("result_name")


def singular(result: str) -> str:
    """`lead` for `Leads`. A name that is not Meta's may have no singular, and gives `result`."""
    if result not in _RESULT_NAMES.values() or not result.endswith("s"):
        return "result"
    one = result.removesuffix("s")
    return one.lower() if one == one.capitalize() else one


def number(value: float | Decimal | None, unit: Unit, currency: str = "") -> str:
    """The figure as a client reads it, without its currency."""
    if value is None:
        return "\N{EN DASH}"
    if unit == "share":
        return f"{value:.{2 if 0 < value < 0.1 else 0}%}"
    if unit == "multiple":
        return f"{value:,.2f}\N{MULTIPLICATION SIGN}"
    # A cost of less than a yen would round to nothing.
    is_whole = unit == "count" or (currency in WHOLE_UNIT_CURRENCIES and not 0 < value < 1)
    return f"{value:,.{0 if is_whole else 2}f}"


def isolated(name: str) -> str:
    """The name, with marks that keep Arabic or Hebrew from reordering the text around it."""
    is_right_to_left = any(unicodedata.bidirectional(each) in ("R", "AL") for each in name)
    return (
        f"\N{FIRST STRONG ISOLATE}{name}\N{POP DIRECTIONAL ISOLATE}" if is_right_to_left else name
    )
