"""Which Pages and lead forms the accounts' ads use."""

from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from meta_ads_dagster.catalog.table import IS_LISTED
from meta_ads_dagster.lake.schema import ACCOUNT, conform

_TEXT = pl.String()
COLUMNS = {
    "ads": ("id", "adset_id", "creative_id", "effective_status", "creative_asset_groups_spec"),
    "ad_sets": ("id", "optimization_goal", "promoted_object", "targeting"),
    "ad_creatives": (
        *("id", "object_story_spec", "asset_feed_spec", "call_to_action"),
        *("effective_object_story_id", "object_story_id", "actor_id"),
    ),
}
"""What is read of each table. A column that the settings leave out is null."""
_STOPPED = ("PAUSED", "ADSET_PAUSED", "CAMPAIGN_PAUSED", "ARCHIVED", "DELETED", "DISAPPROVED")
_LEAD_GOALS = ("LEAD_GENERATION", "QUALITY_LEAD")


def ads_with_pages(tables: Mapping[str, pl.LazyFrame]) -> pl.DataFrame:
    """Each ad's account, `pages` and `forms`, and whether it `is_running` and `is_lead_ad`.

    An ad that targets only one country also has that `country`.
    """

    def rows(name: str) -> pl.LazyFrame:
        texts = dict.fromkeys((ACCOUNT, *COLUMNS[name]), _TEXT)
        return conform(tables[name], pl.Schema({**texts, IS_LISTED: pl.Boolean()}))

    def ids(key: str, *columns: str) -> pl.Expr:
        """A spec has the key at one of many depths."""
        text = pl.concat_str(columns, ignore_nulls=True)
        return text.str.extract_all(rf'"{key}":"?\d+').list.eval(pl.element().str.extract(r"(\d+)"))

    posts = pl.col("effective_object_story_id", "object_story_id", "actor_id")
    creatives = rows("ad_creatives").select(
        ACCOUNT,
        creative_id="id",
        pages=pl.concat_list(ids("page_id", "object_story_spec"), posts.str.extract(r"^(\d+)")),
        forms=ids("lead_gen_form_id", "object_story_spec", "asset_feed_spec", "call_to_action"),
    )
    places = pl.col("targeting").str.json_path_match("$.geo_locations")
    countries = places.str.extract_all('"[A-Z]{2}"').list.unique()
    ad_sets = rows("ad_sets").select(
        ACCOUNT,
        "optimization_goal",
        adset_id="id",
        promoted=ids("page_id", "promoted_object"),
        country=pl.when(countries.list.len() == 1).then(countries.list.first().str.slice(1, 2)),
    )
    forms = pl.concat_list(
        pl.col("forms").fill_null([]), ids("lead_gen_form_id", "creative_asset_groups_spec")
    )
    pages = pl.concat_list(pl.col("pages", "promoted").fill_null([]))
    is_stopped = pl.col("effective_status").is_in(_STOPPED) | ~pl.col(IS_LISTED)
    has_goal = pl.col("optimization_goal").is_in(_LEAD_GOALS)
    return (
        rows("ads")
        .join(creatives, on=[ACCOUNT, "creative_id"], how="left")
        .join(ad_sets, on=[ACCOUNT, "adset_id"], how="left")
        .select(
            ACCOUNT,
            "country",
            ad_id="id",
            pages=pages.list.drop_nulls().list.unique(maintain_order=True),
            forms=forms.list.unique(),
            is_running=~is_stopped.fill_null(False),
            is_lead_ad=has_goal.fill_null(False) | (forms.list.len() > 0),
        )
        .unique("ad_id")
        .collect()
    )


def accounts_by(ads: pl.DataFrame, column: str) -> dict[str, set[str]]:
    """For each of these ads' `pages` or `forms`, the accounts that use it."""
    found = defaultdict(set)
    pairs = ads.select(column, ACCOUNT).explode(column, empty_as_null=False).unique()
    for id_, account in pairs.iter_rows():
        found[id_].add(account)
    return dict(found)
