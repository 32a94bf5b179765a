"""`creative_directory`: what each creative says and shows, with a row for each card or variant."""

from typing import Any

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable, Inputs
from meta_ads_dagster.catalog.table import ACCOUNT_ID_COLUMN, Column, Grain
from meta_ads_dagster.marts import creatives
from meta_ads_dagster.marts.creatives import GROUPS, LINK_FIELDS

_CONTENT = (
    *LINK_FIELDS,
    "body",
    "title",
    "call_to_action_type",
    "image_hash",
    "video_id",
    "object_type",
    "object_story_id",
    "product_set_id",
)
_NEEDS = {
    "ad_creatives": ("account_id", "id", "name", "effective_object_story_id", *_CONTENT),
    "ads": ("account_id", "id", "creative_id", GROUPS),
}
_VARIANT = pl.Struct(
    {"variant_number": pl.Int32, "variant_count": pl.Int32, "format": pl.String}
    | dict.fromkeys(creatives.Variant._fields, pl.String)
)


def _variants(row: dict[str, Any]) -> list[dict[str, Any]]:
    creative = creatives.decoded(row)
    variants = creatives.variants(creative)
    shared = {
        "variant_count": len(variants),
        "format": creatives.creative_format(creative, variants[0]),
    }
    return [
        {"variant_number": number} | shared | variant._asdict()
        for number, variant in enumerate(variants, 1)
    ]


def _of_each(rows: pl.Series) -> pl.Series:
    return pl.Series([_variants(row) for row in rows.to_list()], dtype=pl.List(_VARIANT))


def _build(inputs: Inputs) -> pl.LazyFrame:
    flexible = (
        inputs["ads"]
        .drop_nulls(GROUPS)
        .group_by("account_id", "creative_id")
        .agg(pl.col(GROUPS).sort_by("id").last())
    )
    variants = pl.struct(*_CONTENT, GROUPS).map_batches(
        _of_each, pl.List(_VARIANT), is_elementwise=True
    )
    return (
        inputs["ad_creatives"]
        .rename({"id": "creative_id"})
        .join(flexible, on=["account_id", "creative_id"], how="left")
        .select(
            "account_id",
            "creative_id",
            creative_name="name",
            post_id=pl.coalesce("effective_object_story_id", "object_story_id"),
            variant=variants,
        )
        .explode("variant")
        .unnest("variant")
        # A sync reads these rows several times, and the specs are parsed in Python.
        .collect(engine="streaming")
        .lazy()
    )


CREATIVE_DIRECTORY = DerivedTable(
    name="creative_directory",
    description="One row per creative and card or variant. Its texts, link and media, wherever "
    "Meta keeps them. Join on `variant_number = 1` to get one row for each creative.",
    columns=(
        ACCOUNT_ID_COLUMN,
        Column(
            "creative_id",
            pl.String(),
            "The creative: `id` in `ad_creatives` and `creative_thumbnails`.",
        ),
        Column(
            "variant_number",
            pl.Int32(),
            "From 1: a carousel's card, or the assets that a placement or language gets. Where "
            "Meta mixes alternatives freely, row n has the nth of each list, or else its first.",
        ),
        Column("variant_count", pl.Int32(), "How many rows the creative has."),
        Column("creative_name", pl.String(), "The creative's name."),
        Column(
            "format",
            pl.String(),
            "`image`, `video`, `carousel`, `catalog`, `dynamic` (several media), `flexible`, "
            "`post` (an existing post of which Meta tells no more) or `other`.",
        ),
        Column("primary_text", pl.String(), "The text above the media."),
        Column("headline", pl.String(), "The headline."),
        Column("description", pl.String(), "The text below the headline."),
        Column("call_to_action_type", pl.String(), "The button, such as `SHOP_NOW`."),
        Column(
            "landing_url",
            pl.String(),
            "The link, as written; null for a placeholder such as a lead ad's.",
        ),
        Column("image_hash", pl.String(), "The image, or a video's cover: `hash` in `ad_images`."),
        Column("video_id", pl.String(), "The video: `id` in `ad_videos`."),
        Column("post_id", pl.String(), "The page post that is shown, as `<page>_<post>`."),
    ),
    key=("account_id", "creative_id", "variant_number"),
    definition="revision=4",
    grain=Grain.OBJECT,
    needs=_NEEDS,
    build=_build,
)
