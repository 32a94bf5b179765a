"""`ad_links`: every link and set of UTM parameters that an ad has had.

A shop has recorded what a link said at the time of the click. So this table keeps its rows, and
fills the name macros with each name on record.
"""

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable, Inputs
from meta_ads_dagster.catalog.objects import LEVEL_TABLES
from meta_ads_dagster.catalog.table import ACCOUNT_ID_COLUMN, TIMESTAMP, Column, Grain
from meta_ads_dagster.marts import as_of, urls
from meta_ads_dagster.marts.creatives import GROUPS, LINK_FIELDS, tagged_links

_NAME = "ad_links"
_AD = ["account_id", "ad_id"]
_USE = [*_AD, "creative_id"]
_PARENTS = ["adset_id", "campaign_id"]
_LINK = ["landing_url", *urls.UTM]


def _build(inputs: Inputs) -> pl.LazyFrame:
    ads, uses = inputs["ads"].rename({"id": "ad_id"}), _creatives_used(inputs)
    found = _with_links(uses.join(ads.select(*_AD, *_PARENTS), on=_AD, how="left"), ads, inputs)
    is_empty = pl.all_horizontal(pl.col(_LINK).is_null())
    # A stored row is replaced if it was built before its creative or a name was loaded.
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
    swaps = inputs[as_of.CHANGES].filter(attribute="creative_id")
    swaps = swaps.rename({"object_id": "ad_id"})
    first_swaps = swaps.group_by(_AD).agg(pl.col("old_value").sort_by("changed_at").first())
    ads = as_of.with_known_since(inputs["ads"], inputs, ["creative_id"]).rename({"id": "ad_id"})
    earliest = ads.join(first_swaps, on=_AD, how="left")
    uses = [
        earliest.select(*_AD, "known_since", creative_id=pl.coalesce("old_value", "creative_id")),
        swaps.select(*_AD, creative_id="new_value", known_since="changed_at"),
        swaps.select(*_AD, creative_id="old_value", known_since="old_seen_at"),
        earliest.select(*_USE, known_since="updated_time"),
        inputs[_NAME].select(*_USE, "known_since"),
    ]
    every = pl.concat(uses, how="diagonal").drop_nulls("creative_id")
    return every.group_by(_USE).agg(pl.col("known_since").min())


def _with_links(uses: pl.LazyFrame, ads: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
    """A row for each link, with its UTM parameters as they were written."""
    creatives = inputs["ad_creatives"].rename({"id": "creative_id"})
    return (
        uses.join(ads.select(*_USE, GROUPS), on=_USE, how="left")
        .join(creatives, on=["account_id", "creative_id"], how="left")
        .select(*uses.collect_schema(), link=tagged_links())
        .explode("link")
        .unnest("link")
        .with_columns(urls.utm_parameters())
    )


def _filled(rows: pl.LazyFrame, inputs: Inputs) -> pl.LazyFrame:
    """The rows with their macros filled in, once for each name on record."""
    renames = inputs[as_of.CHANGES].filter(attribute="name")
    former = [
        renames.select("account_id", id="object_id", name="old_value"),
        renames.select("account_id", id="object_id", name="new_value"),
        inputs[as_of.ACTIVITIES].select("account_id", id="object_id", name="object_name"),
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
        "ads": (*as_of.OBJECT_COLUMNS, "name", *_PARENTS, "creative_id", GROUPS),
        **dict.fromkeys(("ad_sets", "campaigns"), ("account_id", "id", "name")),
        "ad_creatives": ("account_id", "id", *LINK_FIELDS, "url_tags"),
        as_of.CHANGES: (*as_of.NEEDS[as_of.CHANGES], "new_value"),
        as_of.ACTIVITIES: (*as_of.NEEDS[as_of.ACTIVITIES], "object_name"),
    },
    build=_build,
)
