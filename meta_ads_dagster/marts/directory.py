"""`ad_directory`: all that there is to look up about an ad, in one row."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable, Inputs
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.table import IS_LISTED, MONEY, NO_SUM, Column, Grain
from meta_ads_dagster.marts import reviews, urls
from meta_ads_dagster.marts.creatives import GROUPS, LINK_FIELDS, tagged_links

_STATE = ("name", "status", "effective_status", "issues_info")
_BUDGETS = ("daily_budget", "lifetime_budget")
_KEY = ("account_id", "id")
_NEEDS = {
    "ads": (
        *(*_KEY, *_STATE, "adset_id", "campaign_id", "creative_id"),
        *("ad_review_feedback", GROUPS, IS_LISTED),
    ),
    "ad_sets": (*_KEY, *_STATE, *_BUDGETS, "learning_stage_info"),
    "campaigns": (*_KEY, *_STATE, *_BUDGETS, "objective"),
    "ad_accounts": ("account_id", "name", "account_status", "currency", "currency_divisor"),
    "ad_creatives": (*_KEY, *LINK_FIELDS, "url_tags"),
}


def _build(inputs: Inputs) -> pl.LazyFrame:
    def prefixed(table: str, level: str) -> pl.LazyFrame:
        own = ("id", *_STATE, *_BUDGETS, "objective")
        rows = inputs[table].with_columns(reviews.issues().alias(f"{level}_issues"))
        return rows.rename({name: f"{level}_{name}" for name in own}, strict=False)

    accounts = inputs["ad_accounts"].rename(
        {"name": "account_name", "currency": "account_currency"}
    )
    creatives = inputs["ad_creatives"].rename({"id": "creative_id"})
    budgets = pl.col(f"{level}_{name}" for level in ("adset", "campaign") for name in _BUDGETS)
    return (
        prefixed("ads", "ad")
        .join(prefixed("ad_sets", "adset"), on=["account_id", "adset_id"], how="left")
        .join(prefixed("campaigns", "campaign"), on=["account_id", "campaign_id"], how="left")
        .join(accounts, on="account_id", how="left")
        .join(creatives, on=["account_id", "creative_id"], how="left")
        .with_columns(tagged_links().list.first().struct.unnest())
        .with_columns(
            (budgets.replace(0, None).cast(MONEY) / pl.col("currency_divisor")).cast(MONEY),
            *urls.utm_parameters(),
            ad_review_feedback=reviews.review_feedback(),
            adset_learning_stage=pl.col("learning_stage_info").str.json_path_match("$.status"),
        )
        .with_columns(urls.filled_utm_parameters())
    )


def _level_columns(level: str, noun: str) -> Iterator[Column]:
    yield Column(f"{level}_id", pl.String(), f"The {noun}'s id.")
    yield Column(f"{level}_name", pl.String(), f"The {noun}'s name today.")
    yield Column(f"{level}_status", pl.String(), f"The {noun}'s own status, such as `DELETED`.")
    yield Column(
        f"{level}_effective_status",
        pl.String(),
        f"The {noun}'s status once its parents and Meta's review are taken into account.",
    )
    yield Column(
        f"{level}_issues",
        pl.String(),
        f"What Meta says keeps the {noun} from delivering, with ` | ` between issues, or null.",
    )


def _budget_columns(level: str, noun: str) -> Iterator[Column]:
    for name in _BUDGETS:
        yield Column(
            f"{level}_{name}",
            MONEY,
            f"The {noun}'s {name.replace('_', ' ')}; null if it has none. In major units of the "
            "account's currency",
            NO_SUM.qualified(", as each of its ads repeats it"),
        )


_COLUMNS = (
    OBJECTS["ads"].column("account_id"),
    *_level_columns("ad", "ad"),
    Column(
        "ad_review_feedback",
        pl.String(),
        "The reasons for which Meta's review rejected the ad, with ` | ` between them, or null.",
    ),
    *_level_columns("adset", "ad set"),
    Column(
        "adset_learning_stage",
        pl.String(),
        "`LEARNING`, `SUCCESS`, `FAIL` (learning limited), or null if Meta gives none.",
    ),
    *_level_columns("campaign", "campaign"),
    replace(OBJECTS["campaigns"].column("objective"), name="campaign_objective"),
    Column("account_name", pl.String(), "The account's name today."),
    OBJECTS["ad_accounts"].column("account_status"),
    replace(OBJECTS["ad_accounts"].column("currency"), name="account_currency"),
    *_budget_columns("adset", "ad set"),
    *_budget_columns("campaign", "campaign"),
    OBJECTS["ads"].column("creative_id"),
    Column("landing_url", pl.String(), "The ad's first real link, as written, or null."),
    Column("url_tags", pl.String(), "That link's tags: those of its assets, then the creative's."),
    *urls.UTM_COLUMNS,
    OBJECTS["ads"].column(IS_LISTED),
)

DIRECTORY = DerivedTable(
    name="ad_directory",
    description="One row per ad, archived and deleted ones too. Today's names, statuses and "
    "budgets, and where the ad links to.",
    columns=_COLUMNS,
    key=("account_id", "ad_id"),
    definition=f"revision=4 macros={','.join(urls.MACROS)}",
    grain=Grain.OBJECT,
    needs=_NEEDS,
    build=_build,
)
