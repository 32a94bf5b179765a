"""`object_changes`: every edit of an account, campaign, ad set or ad that a sync has seen.

A sync notes each change in the `_changes` column of the object's own row, in the same commit as
the new value, so no crash can separate the two. This table collects those notes and keeps them.
"""

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable, Inputs
from meta_ads_dagster.catalog.object_table import CHANGES, OTHER, TRACKED_AMOUNTS
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.table import (
    ACCOUNT_ID_COLUMN,
    IS_LISTED,
    MONEY,
    NO_SUM,
    TIMESTAMP,
    Column,
    Grain,
)

_NAME = "object_changes"
_KEY = ("account_id", "object_id", "attribute", "seen_at")
_OBJECT = ["account_id", "object_id"]
_TYPES = {"ad_accounts": "account", "campaigns": "campaign", "ad_sets": "ad_set", "ads": "ad"}
_ACTIVITY = ("account_id", "object_id", "event_time", "event_type", "actor_id", "actor_name")
_NEEDS = {
    "ad_accounts": ("account_id", "id", "name", CHANGES, "currency", "currency_divisor"),
    **dict.fromkeys(("campaigns", "ad_sets", "ads"), ("account_id", "id", "name", CHANGES)),
    "ad_activities": _ACTIVITY,
}
REJECTION = "rejection"
_ATTRIBUTE_OF_COLUMN = {
    "account_status": "status",
    "stop_time": "end_time",
    "effective_status": REJECTION,
    IS_LISTED: "is_listed",
}
# The `event_type`s that change each attribute. Their labels and details are in the user's language.
EVENT_TYPES = {
    "name": "_name$",
    "status": "_run_status|^ad_account_update_status$",
    "is_listed": "_run_status",
    "daily_budget": "_budget$",
    "lifetime_budget": "_budget$",
    "spend_cap": "_spend_cap$|_spend_limit$",
    "bid_amount": "_bidding$|_bid_info$|_bid_strategy$",
    "bid_strategy": "_bidding$|_bid_type$|_bid_strategy$",
    "start_time": "_duration$|_schedule$",
    "end_time": "_duration$|_schedule$",
    "optimization_goal": "_goal$",
    "promoted_object": "_goal$",
    "is_adset_budget_sharing_enabled": "_budget_flex_",
    "is_budget_schedule_enabled": "_budget_scheduling_|_high_demand_periods$",
    "targeting": "_targets?_spec$",
    "creative_id": "_ad_creative$",
    REJECTION: "^ad_review_",
    OTHER: "^update_",
}
_META_ITSELF = "0"


def _build(inputs: Inputs) -> pl.LazyFrame:
    objects = pl.concat(
        inputs[table].select(
            "account_id",
            # Older notes lack a field. Only a lenient cast matches fields by name.
            pl.col(CHANGES).cast(OBJECTS[table].schema[CHANGES], strict=False),
            object_type=pl.lit(object_type),
            object_id=pl.col("id").str.strip_prefix("act_"),
            object_name="name",
        )
        for table, object_type in _TYPES.items()
    )
    noted = (
        objects.explode(CHANGES)
        .drop_nulls(CHANGES)
        .unnest(CHANGES)
        .with_columns(pl.col("attribute").replace(_ATTRIBUTE_OF_COLUMN))
    )
    noted = _with_actors(_in_major_units(noted, inputs["ad_accounts"]), inputs["ad_activities"])
    names = objects.select(*_OBJECT, todays_name="object_name")
    columns = [column.name for column in _COLUMNS]
    alike = [*_OBJECT, "attribute", "new_value"]
    last_seen_at = pl.col("seen_at").shift().over(alike, order_by="seen_at")
    return (
        pl.concat([inputs[_NAME].select(columns), noted.select(columns)])
        # A stored row is replaced only by one that has a currency or an actor that it lacks.
        .sort(
            pl.col("account_currency").is_null(),
            pl.col("actor_id").is_null(),
            "seen_at",
            maintain_order=True,
        )
        .unique(_KEY, keep="first", maintain_order=True)
        # A change is seen twice by syncs that run side by side, or after a table is restored.
        .filter((pl.col("old_seen_at") >= last_seen_at).fill_null(True))
        .join(names, on=_OBJECT, how="left")
        .with_columns(object_name=pl.coalesce("todays_name", "object_name"))
    )


def _in_major_units(changes: pl.LazyFrame, accounts: pl.LazyFrame) -> pl.LazyFrame:
    """An amount stays null until the account's currency is known."""
    divisor, is_amount = pl.col("currency_divisor"), pl.col("attribute").is_in(TRACKED_AMOUNTS)
    currencies = accounts.select(
        "account_id", divisor, account_currency=pl.when(divisor.is_not_null()).then("currency")
    )
    changes = changes.join(currencies, on="account_id", how="left")
    for side in ("old", "new"):
        value = pl.col(f"{side}_value")
        amount = (pl.when(is_amount).then(value).cast(MONEY) / divisor).cast(MONEY)
        in_cents = amount.cast(pl.Decimal(MONEY.precision, 2)).cast(pl.String)
        text = pl.when(is_amount & (divisor != 1)).then(in_cents).when(~is_amount | (divisor == 1))
        changes = changes.with_columns(
            amount.alias(f"{side}_amount"), text.then(value).alias(f"{side}_value")
        )
    return changes


def with_fitting_events(changes: pl.LazyFrame, activities: pl.LazyFrame) -> pl.LazyFrame:
    """A row for each activity between a change's two reads that can have set its `attribute`."""
    pattern = pl.col("attribute").replace_strict(EVENT_TYPES, return_dtype=pl.String)
    # The alerts hold their ids as categories.
    bare_id = pl.col("object_id").cast(pl.String).str.strip_prefix("act_")
    events = activities.with_columns(bare_id.cast(changes.collect_schema()["object_id"]))
    return changes.join(events, on=_OBJECT).filter(
        _is_between_reads("event_time"), pl.col("event_type").str.contains(pattern)
    )


def _is_between_reads(time: str) -> pl.Expr:
    return pl.col(time).is_between(pl.col("old_seen_at").dt.truncate("1s"), "seen_at")


def _with_actors(changes: pl.LazyFrame, activities: pl.LazyFrame) -> pl.LazyFrame:
    """Adds `changed_at` and the last fitting activity. A person outranks Meta's review."""
    events = (
        with_fitting_events(changes.select(*_KEY, "old_seen_at"), activities)
        .sort(pl.col("actor_id").fill_null(_META_ITSELF) != _META_ITSELF, "event_time")
        .unique(_KEY, keep="last")
        .select(*_KEY, "event_time", "actor_id", "actor_name")
    )
    edited_at = pl.when(_is_between_reads("updated_time")).then("updated_time")
    return changes.join(events, on=_KEY, how="left").with_columns(
        changed_at=pl.max_horizontal("old_seen_at", pl.coalesce("event_time", edited_at, "seen_at"))
    )


_COLUMNS = (
    ACCOUNT_ID_COLUMN,
    Column("object_type", pl.String(), "`account`, `campaign`, `ad_set` or `ad`."),
    Column("object_id", pl.String(), "The object's id."),
    Column("object_name", pl.String(), "The object's name today."),
    Column(
        "attribute",
        pl.String(),
        f"What changed: {', '.join(f'`{a}`' for a in EVENT_TYPES)}. The last has no values: it is "
        "an edit of something else, or one that was undone before the next sync. A `rejection` "
        "is `DISAPPROVED`, `WITH_ISSUES` or null.",
    ),
    Column(
        "changed_at",
        TIMESTAMP,
        "When it changed: the activity's time, or else the object's `updated_time` if that lies "
        "between the two reads, or else `seen_at`.",
    ),
    Column(
        "old_value", pl.String(), "The value before; null if unset. Amounts are in major units."
    ),
    Column("new_value", pl.String(), "The value after; null if unset. Amounts are in major units."),
    Column(
        "old_amount",
        MONEY,
        "`old_value` of a budget, cap or bid, in the account's currency",
        NO_SUM,
    ),
    Column(
        "new_amount",
        MONEY,
        "`new_value` of a budget, cap or bid, in the account's currency",
        NO_SUM,
    ),
    Column("account_currency", pl.String(), "The currency of the amounts."),
    Column(
        "actor_id", pl.String(), "Who made the change, if `ad_activities` is enabled and tells."
    ),
    Column("actor_name", pl.String(), "That person's name."),
    Column("old_seen_at", TIMESTAMP, "When a sync last read the object before the change."),
    Column("seen_at", TIMESTAMP, "When a sync first saw the new value."),
    Column("old_updated_time", TIMESTAMP, "The object's `updated_time` at `old_seen_at`."),
)

OBJECT_CHANGES = DerivedTable(
    name=_NAME,
    description="One row per change to an account, campaign, ad set or ad that a sync has seen. "
    "Several edits between two syncs are one change.",
    columns=_COLUMNS,
    key=_KEY,
    definition="changes, format 1",
    grain=Grain.OBJECT,
    keeps_rows=True,
    needs=_NEEDS,
    build=_build,
)
