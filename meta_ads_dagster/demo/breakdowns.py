"""Which breakdowns go together, and how an ad's day is shared out among their values."""

import json
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import polars as pl

from meta_ads_dagster.demo.delivery import OFF_META, WHOLE

VARIANTS = 3
HOURLY = frozenset(
    f"hourly_stats_aggregated_by_{whose}_time_zone" for whose in ("advertiser", "audience")
)
_ASSETS: dict[str, dict[str, str]] = {
    "link_url_asset": {"website_url": "https://shop.example.com/offer-{}"},
    "image_asset": {"hash": "{:032}", "url": "https://cdn.example.com/{}.jpg", "name": "Image {}"},
    "video_asset": {"video_id": "90{}", "url": "https://cdn.example.com/{}.mp4"},
    "body_asset": {"text": "Free returns, take {}"},
    "title_asset": {"text": "New in, take {}"},
    "description_asset": {"text": "Made to last, take {}"},
    "call_to_action_asset": {"name": "SHOP_NOW"},
}
ASSETS = frozenset(_ASSETS)

# A cell is its weight, then its value for each breakdown of the family. Ads come in variants,
# which weigh the cells differently.
Cell = tuple[Any, ...]
_FAMILIES: dict[tuple[str, ...], list[Cell]] = {
    ("age", "gender"): [
        (12, "18-24", "female"),
        (9, "18-24", "male"),
        (22, "25-34", "female"),
        (18, "25-34", "male"),
        (16, "35-44", "female"),
        (13, "35-44", "male"),
        (3, "Unknown", "unknown"),
    ],
    ("country", "region"): [
        (40, "US", "California"),
        (30, "US", "New York"),
        (20, "CA", "Québec"),
        (4, "CA", None),  # Meta can leave a breakdown's key out of a row.
    ],
    ("publisher_platform", "platform_position", "device_platform", "impression_device"): [
        (30, "facebook", "feed", "mobile_app", "iphone"),
        (12, "facebook", "feed", "desktop", "desktop"),
        (25, "instagram", "instagram_reels", "mobile_app", "android_smartphone"),
        (20, "instagram", "instagram_stories", "mobile_app", "iphone"),
    ],
    ("comscore_market",): [(45, "Atlanta, GA"), (30, "New York, NY")],
    ("product_id",): [(50, "4100200300, Trail shoe"), (30, "4100200301, Rain jacket, blue")],
    ("frequency_value",): [(70, "1"), (20, "2"), (10, "3")],
    **{
        (name,): [(6 + hour % 12, f"{hour:02}:00:00 - {hour:02}:59:59") for hour in range(24)]
        for name in HOURLY
    },
    **{
        (name,): [
            (40, {"id": f"630000000000{n}"} | {key: text.format(n) for key, text in shape.items()})
            for n in (1, 2)
        ]
        for name, shape in _ASSETS.items()
    },
}
# These cover only a part of the delivery, so they do not add up.
_PARTIAL = ASSETS | {"comscore_market", "product_id"}
_WITHOUT_OFF_META = HOURLY | {"region", "comscore_market"}


def _sets(*combinations: str) -> set[frozenset[str]]:
    return {frozenset(combination.split()) for combination in combinations}


_PLACEMENTS = _sets(
    "publisher_platform",
    "publisher_platform platform_position",
    "publisher_platform impression_device",
    "publisher_platform platform_position impression_device",
)
_STORED = _PLACEMENTS | _sets(
    "age gender",
    "publisher_platform device_platform",
    "publisher_platform device_platform platform_position",
)
_CAROUSEL = _sets("", "impression_device", "country", "age", "gender", "age gender")
_ALLOWED_WITH_ACTION_BREAKDOWN = {
    "action_device": _PLACEMENTS | _sets("", "impression_device"),
    "action_carousel_card_id": _CAROUSEL,
    "action_carousel_card_name": _CAROUSEL,
}


def can_combine(breakdowns: Collection[str], action_breakdowns: Collection[str]) -> bool:
    """Whether Meta stores this combination."""
    rows = frozenset(breakdowns)
    if "media_type" in rows and action_breakdowns:
        return False
    special = set(action_breakdowns) - {"action_type", "action_target_id", "action_destination"}
    if len({name.removesuffix("_id").removesuffix("_name") for name in special}) > 1:
        return False
    if special:
        return rows in _ALLOWED_WITH_ACTION_BREAKDOWN.get(special.pop(), _sets(""))
    stands_alone = len(rows) <= 1 and not rows & {"platform_position", "impression_device"}
    return stands_alone or rows in _STORED


@cache
def cells(breakdowns: tuple[str, ...], shortfall: float = 0) -> pl.DataFrame:
    """For each variant, the cells' values as JSON, and the part of the whole that each takes."""
    family = next((names for names in _FAMILIES if set(breakdowns) <= set(names)), breakdowns)
    members = _FAMILIES.get(family, [(1, *["unknown"] * len(family))]) if breakdowns else [(1,)]
    covered = round(WHOLE * (0.8 if _PARTIAL.intersection(breakdowns) else 1) * (1 - shortfall))
    rows = []
    for variant in range(VARIANTS):
        weights = [cell[0] * (3 + variant * n % 4) for n, cell in enumerate(members)]
        bounds = [covered * sum(weights[:n]) // sum(weights) for n in range(len(members) + 1)]
        for cell, low, high in zip(members, bounds, bounds[1:], strict=False):
            values = [cell[1 + family.index(name)] for name in breakdowns]
            rows.append((variant, low, high, *(value and json.dumps(value) for value in values)))
    return pl.DataFrame(rows, schema=["variant", "low", "high", *breakdowns], orient="row")


def share(measure: str, breakdowns: Sequence[str]) -> pl.Expr:
    """A cell's part of a measure. The parts of an ad's day add up to it exactly."""
    if measure in OFF_META and _WITHOUT_OFF_META.intersection(breakdowns):
        return pl.col(measure) * 0
    if measure in OFF_META and "product_id" in breakdowns:
        return pl.col(measure)  # Conversions are not split by product: each row repeats them.
    count = pl.col(measure.removesuffix("_value"))
    below, up_to = ((count * pl.col(end) + pl.col("phase")) // WHOLE for end in ("low", "high"))
    if not measure.endswith("_value"):
        return (up_to - below).alias(measure)
    value = pl.col(measure)  # A purchase's value goes to the cell that has the purchase.
    return (value * up_to // count - value * below // count).fill_null(0)
