"""`ad_links`: every link and set of UTM parameters that an ad has had.

A shop has recorded what a link said at the time of the click. So this table keeps its rows, and
fills the name macros with each name on record.
"""

from datetime import timedelta
from typing import Any

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable, Inputs
from meta_ads_dagster.catalog.objects import LEVEL_TABLES
from meta_ads_dagster.catalog.table import ACCOUNT_ID_COLUMN, TIMESTAMP, Column, Grain
from meta_ads_dagster.marts import creatives, lookups, urls
from meta_ads_dagster.marts.creatives import GROUPS, LINK_FIELDS
from meta_ads_dagster.marts.object_changes import EVENT_TYPES

_NAME = "ad_links"
_AD = ["account_id", "ad_id"]
_USE = [*_AD, "creative_id"]
_PARENTS = ["adset_id", "campaign_id"]
_LINK = ["landing_url", *urls.UTM]
_LINKS = pl.List(pl.Struct(dict.fromkeys(("landing_url", "url_tags"), pl.String)))
_ONE_EDIT = timedelta(minutes=10)
"""An edit's activity and the ad's `updated_time` need not agree to the second."""

AD_TIMES = ("created_time", "updated_time")
ACTIVITY_COLUMNS = ("account_id", "object_id", "event_time", "event_type")
"""What `ads_with_known_since` needs, beside the changes."""


def _build(inputs: Inputs) -> pl.LazyFrame:
    ads, uses = inputs["ads"].rename({"id": "ad_id"}), _creatives_used(inputs)
    found = _with_links(uses.join(ads.select(*_AD, *_PARENTS), on=_AD, how="left"), ads, inputs)
    is_empty = pl.all_horizontal(pl.col(_LINK).is_null())
    # A stored row that was built before its creative or a name was loaded gives way.
    stored = inputs[_NAME].filter(~_has_macro(*urls.MACROS))
    return (
        pl.concat(
            rows.select(*_USE, *_PARENTS, *_LINK) for rows in (_filled(found, inputs), stored)
        )
        .unique([*_USE, *_LINK], keep="first")
        .filter(~is_empty | is_empty.all().over(_USE))
        .join(uses, on=_USE)
        .sort("known_since", *_USE, *_LINK)
        .with_columns(link_number=pl.int_range(1, pl.len() + 1, dtype=pl.Int32).over(_AD))
    )


def _creatives_used(inputs: Inputs) -> pl.LazyFrame:
    """Each ad with each creative that it has had, and since when that is known."""
    swaps = inputs[lookups.OBJECT_CHANGES].filter(attribute="creative_id")
    swaps = swaps.rename({"object_id": "ad_id"})
    first_swaps = swaps.group_by(_AD).agg(pl.col("old_value").sort_by("changed_at").first())
    earliest = ads_with_known_since(inputs).join(first_swaps, on=_AD, how="left")
    uses = [
        earliest.select(*_AD, "known_since", creative_id=pl.coalesce("old_value", "creative_id")),
        swaps.select(*_AD, creative_id="new_value", known_since="changed_at"),
        swaps.select(*_AD, creative_id="old_value", known_since="old_seen_at"),
        earliest.select(*_USE, known_since="updated_time"),
        inputs[_NAME].select(*_USE, "known_since"),
    ]
    every = pl.concat(uses, how="diagonal").drop_nulls("creative_id")
    return every.group_by(_USE).agg(pl.col("known_since").min())


def ads_with_known_since(inputs: Inputs) -> pl.LazyFrame:
    """The ads, each with the time from which the records show which creative it had.

    The activities reach further back than the changes: to the last swap before those begin, or to
    their own beginning. They count only if they are recent enough to leave no gap.
    """
    ads = lookups.with_followed_since(inputs["ads"], inputs).rename({"id": "ad_id"})
    time, followed = pl.col("event_time"), pl.col("followed_since")
    is_swap = pl.col("event_type").str.contains(EVENT_TYPES["creative_id"])
    last_swap = time.filter(is_swap, time <= followed + _ONE_EDIT).max()
    logged = (
        inputs["ad_activities"]
        .rename({"object_id": "ad_id"})
        .with_columns(log_start=time.min().over("account_id"))
        .join(ads.select(*_AD, followed), on=_AD)
        .group_by(_AD)
        .agg(
            logged_since=pl.when((time >= followed - _ONE_EDIT).any()).then(
                pl.coalesce(last_swap, pl.col("log_start").first())
            )
        )
    )
    since = pl.min_horizontal(followed, "logged_since")
    return ads.join(logged, on=_AD, how="left").with_columns(
        known_since=pl.when(since < pl.col("created_time")).then("created_time").otherwise(since)
    )


def _with_links(uses: pl.LazyFrame, ads: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
    """A row for each link, with its UTM parameters as they were written."""
    links = pl.struct(*LINK_FIELDS, GROUPS, "url_tags").map_batches(
        _links_of_each, _LINKS, is_elementwise=True
    )
    return (
        uses.join(ads.select(*_USE, GROUPS), on=_USE, how="left")
        .join(
            inputs["ad_creatives"].rename({"id": "creative_id"}),
            on=["account_id", "creative_id"],
            how="left",
        )
        .select(*uses.collect_schema(), link=links)
        .explode("link")
        .unnest("link")
        .with_columns(urls.utm_parameters())
    )


def _links_of_each(rows: pl.Series) -> pl.Series:
    def links(row: dict[str, Any]) -> list[dict[str, str | None]]:
        found = creatives.tagged_links(creatives.decoded(row))
        return [{"landing_url": url, "url_tags": tags} for url, tags in found.items()]

    return pl.Series([links(row) for row in rows.to_list()], dtype=_LINKS)


def _filled(rows: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
    """A row that has a name macro is repeated for each name on record."""
    renames = inputs[lookups.OBJECT_CHANGES].filter(attribute="name")
    former = [
        renames.select("account_id", id="object_id", name=side)
        for side in ("old_value", "new_value")
    ]
    for level, table in LEVEL_TABLES.items():
        names = (
            pl.concat([inputs[table].select("account_id", "id", "name"), *former])
            .drop_nulls()
            .unique()
            .rename({"id": "_named", "name": f"{level}_name"})
        )
        named = pl.when(_has_macro(f"{level}.name")).then(f"{level}_id")
        rows = rows.with_columns(_named=named).join(names, on=["account_id", "_named"], how="left")
    return rows.with_columns(urls.filled_utm_parameters())


def _has_macro(*names: str) -> pl.Expr:
    macros = [f"{{{{{name}}}}}" for name in names]
    return pl.any_horizontal(pl.col(urls.UTM).str.contains_any(macros).fill_null(False))


LINKS = DerivedTable(
    name=_NAME,
    description="One row per ad and each link and set of UTM parameters that it has had, under "
    "each name on record. Only `purge` removes rows. Several ads can share a value, so group "
    "before joining.",
    columns=(
        ACCOUNT_ID_COLUMN,
        Column("ad_id", pl.String(), "The ad: `id` in `ads`."),
        Column("link_number", pl.Int32(), "Tells an ad's rows apart. A new row may renumber them."),
        Column("adset_id", pl.String(), "The ad set: `id` in `ad_sets`."),
        Column("campaign_id", pl.String(), "The campaign: `id` in `campaigns`."),
        Column("creative_id", pl.String(), "A creative that the ad has had."),
        Column(
            "known_since",
            TIMESTAMP,
            "The earliest time at which the ad is known to have had that creative.",
        ),
        Column("landing_url", pl.String(), "A link of that creative, as written, or null."),
        *urls.UTM_COLUMNS,
    ),
    key=("account_id", "ad_id", "link_number"),
    definition="links, format 1",
    grain=Grain.OBJECT,
    keeps_rows=True,
    needs={
        "ads": ("account_id", "id", "name", *_PARENTS, "creative_id", GROUPS, *AD_TIMES),
        **dict.fromkeys(("ad_sets", "campaigns"), ("account_id", "id", "name")),
        "ad_creatives": ("account_id", "id", *LINK_FIELDS, "url_tags"),
        lookups.OBJECT_CHANGES: (*lookups.CHANGE_COLUMNS, "old_value", "new_value"),
        "ad_activities": ACTIVITY_COLUMNS,
    },
    build=_build,
)
