"""The source tables of Fivetran's dbt package, under its names and with its types."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable, Inputs
from meta_ads_dagster.catalog.object_table import configure_object
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.catalog.table import READ_AT, REPORT_MONTH, TIMESTAMP, Column, Grain, Table
from meta_ads_dagster.marts.ad_days import REPORT, action_figures
from meta_ads_dagster.marts.creatives import landing_url

FIVETRAN_FOLDER = "fivetran"


def _integer_id(name: str, description: str) -> Column:
    """Fivetran stores ids as integers."""
    return Column(name, pl.Int64(), description)


def _copied(table: Table, names: str) -> Iterator[Column]:
    """The columns that Fivetran has under the same name. It stores amounts as doubles."""
    for column in map(table.column, names.split()):
        yield replace(column, dtype=pl.Float64()) if column.dtype.is_decimal() else column


def _typed(rows: pl.LazyFrame, columns: tuple[Column, ...]) -> pl.LazyFrame:
    return rows.select(pl.col(column.name).cast(column.dtype) for column in columns)


_SYNCED = Column("_fivetran_synced", TIMESTAMP, "When the row was last read from Meta.")
_ACCOUNT_ID = _integer_id("account_id", "The ad account: `id` in `account_history`.")

# Five tables of objects. Each holds an object's current version, as one row.

_ID = _integer_id("id", "Meta's id for it.")
_CAMPAIGN_ID = _integer_id("campaign_id", "The campaign: `id` in `campaign_history`.")
_FIVETRAN_ID = Column("_fivetran_id", pl.String(), "The account's id and the object's.")
_STATE = "name status effective_status created_time updated_time"
_ACCOUNT_STATUSES = {
    1: "ACTIVE",
    2: "DISABLED",
    3: "UNSETTLED",
    7: "PENDING_RISK_REVIEW",
    8: "PENDING_SETTLEMENT",
    9: "IN_GRACE_PERIOD",
    100: "PENDING_CLOSURE",
    101: "CLOSED",
}

_Computed = Mapping[Column, pl.Expr]


def _history(
    name: str, source: str, same: str, computed: _Computed, reported: Mapping[str, str]
) -> DerivedTable:
    """The columns in `same` are copied. Report rows give those in `reported` too."""
    table = configure_object(OBJECTS[source], fields=same.split())
    computed = {_ID: pl.col("id"), **computed}
    columns = (*computed, _ACCOUNT_ID, *_copied(table, same), _SYNCED)
    read = {name for value in computed.values() for name in value.meta.root_names()}
    needs = {source: tuple(sorted({"account_id", "id", READ_AT, *same.split(), *read}))}
    if reported:
        needs[REPORT.name] = tuple(
            sorted({"account_id", "date_start", READ_AT, *reported.values()})
        )

    def build(inputs: Inputs) -> pl.LazyFrame:
        rows = inputs[source].with_columns(pl.col("id").str.strip_prefix("act_"))
        if reported:
            rows = _with_reported(rows, inputs[REPORT.name], reported)
        rows = rows.with_columns(
            *(value.alias(column.name) for column, value in computed.items()),
            pl.col(READ_AT).alias(_SYNCED.name),
        )
        if "updated_time" in same:
            # The package orders versions by this column, and tests that it is never null.
            rows = rows.with_columns(pl.coalesce("updated_time", "created_time", READ_AT))
        return _typed(rows, columns)

    return DerivedTable(
        name=name,
        description=f"One row per {table.noun}, as it is today. Fivetran's form of `{source}`.",
        columns=columns,
        key=("account_id", "id"),
        definition="revision=2",
        grain=Grain.OBJECT,
        needs=needs,
        build=build,
    )


def _with_reported(
    objects: pl.LazyFrame, report: pl.LazyFrame, reported: Mapping[str, str]
) -> pl.LazyFrame:
    """Meta reports on deleted objects that it does not list. Without a row, joins lose them."""
    key = ["account_id", "id"]
    unlisted = (
        report.select("account_id", "date_start", READ_AT, **reported)
        .drop_nulls("id")
        .join(objects.select(key), on=key, how="anti")
        .sort("date_start")
        .unique(key, keep="last")
        .with_columns(pl.col(READ_AT).fill_null(pl.col("date_start").cast(TIMESTAMP)))
        .drop("date_start")
    )
    return pl.concat([objects, unlisted], how="diagonal")


def _url_tags() -> pl.Expr:
    """Fivetran splits the query string into a JSON list. The values stay as they were written."""
    pair = pl.element().str.splitn("=", 2).struct
    tag = pl.struct(key=pair["field_0"], value=pair["field_1"], type=pl.lit("AD"))
    pairs = pl.col("url_tags").str.strip_chars(" \t\r\n?").str.extract_all(r"[^&\s][^&]*")
    tags = pairs.list.eval(tag.struct.json_encode())
    return pl.when(pairs.list.len() > 0).then(pl.format("[{}]", tags.list.join(",")))


def _spec(name: str, spec: str, path: str, *, is_json: bool = False) -> _Computed:
    column = Column(name, pl.String(), f"`{path}` in `{spec}`.", holds_json=is_json)
    return {column: pl.col(spec).str.json_path_match(f"$.{path}")}


def _creative_columns() -> _Computed:
    story = "object_story_spec"
    template_link = pl.col(story).str.json_path_match("$.template_data.link")
    columns = {
        _FIVETRAN_ID: pl.format("{}_{}", "account_id", "id"),
        _integer_id("video_id", "The video."): pl.col("video_id").str.to_integer(strict=False),
        Column("page_link", pl.String(), "The first link, unless it is a catalog ad's."): pl.when(
            template_link.is_null()
        ).then(landing_url()),
        Column("template_page_link", pl.String(), "A catalog ad's link."): template_link,
        Column(
            "url_tags",
            pl.String(),
            "A JSON list of each tag's `key`, `value` and `type`.",
            holds_json=True,
        ): _url_tags(),
        **_spec("asset_feed_spec_link_urls", "asset_feed_spec", "link_urls", is_json=True),
        **_spec("video_call_to_action_value_link", story, "video_data.call_to_action.value.link"),
    }
    for part in ("caption", "description", "link", "message", "child_attachments"):
        name, is_json = f"object_story_link_data_{part}", part == "child_attachments"
        columns |= _spec(name, story, f"link_data.{part}", is_json=is_json)
    for system in ("android", "ios", "ipad", "iphone"):
        path = f"template_data.app_link_spec.{system}"
        columns |= _spec(f"template_app_link_spec_{system}", story, path, is_json=True)
    return columns


_HISTORY_TABLES = (
    _history(
        "account_history",
        "ad_accounts",
        """name currency timezone_name timezone_offset_hours_utc business_country_code
        business_state min_daily_budget amount_spent spend_cap created_time""",
        {
            _FIVETRAN_ID: pl.col("account_id"),
            Column("account_status", pl.String(), "Such as `ACTIVE` or `DISABLED`."): pl.col(
                "account_status"
            )
            .cast(pl.String)
            .replace({str(code): status for code, status in _ACCOUNT_STATUSES.items()}),
        },
        {"id": "account_id", "currency": "account_currency"},
    ),
    _history(
        "campaign_history",
        "campaigns",
        f"""{_STATE} objective buying_type bid_strategy daily_budget lifetime_budget spend_cap
        start_time stop_time""",
        {
            Column(
                "budget_remaining", pl.Float64(), "What was left of the budget, in minor units."
            ): pl.col("budget_remaining")
        },
        {"id": "campaign_id"},
    ),
    _history(
        "ad_set_history",
        "ad_sets",
        f"""{_STATE} optimization_goal billing_event bid_strategy bid_amount daily_budget
        lifetime_budget budget_remaining destination_type start_time end_time""",
        {_CAMPAIGN_ID: pl.col("campaign_id")},
        {"id": "adset_id", "campaign_id": "campaign_id"},
    ),
    _history(
        "ad_history",
        "ads",
        f"{_STATE} conversion_domain",
        {
            _integer_id("ad_set_id", "The ad set: `id` in `ad_set_history`."): pl.col("adset_id"),
            _CAMPAIGN_ID: pl.col("campaign_id"),
            _integer_id("creative_id", "`id` in `creative_history`."): pl.col("creative_id"),
        },
        {"id": "ad_id", "name": "ad_name", "adset_id": "adset_id", "campaign_id": "campaign_id"},
    ),
    _history(
        "creative_history",
        "ad_creatives",
        """name status title body object_type call_to_action_type image_hash image_url thumbnail_url
        link_url object_story_id effective_object_story_id instagram_permalink_url""",
        _creative_columns(),
        {},
    ),
)

# Nine tables of daily figures: four reports, and their action lists as rows.

_METRICS = """
    spend impressions reach frequency inline_link_clicks inline_link_click_ctr
    cost_per_inline_link_click cpc cpm ctr
"""
_PLACE = f"date_start {REPORT_MONTH}"
"""The lake replaces and partitions rows by these two, which Fivetran does not have."""
_RENAMED = {"_fivetran_id": "breakdown_hash", "date": "date_start", _SYNCED.name: READ_AT}
_WINDOWS = {"_7_d_click": "7d_click", "_1_d_view": "1d_view"}
_SUMMING = "May be summed within one action type, never across types."


def _key_columns(report: Report) -> tuple[Column, ...]:
    """What joins a report's rows to their actions."""
    ad = [_integer_id("ad_id", "The ad: `id` in `ad_history`.")] if report.level == "ad" else []
    return (
        Column("_fivetran_id", pl.String(), "A digest of the row's breakdown values."),
        _ACCOUNT_ID,
        *ad,
        Column("date", pl.Date(), "The day, in the account's time zone."),
    )


def _needs(report: Report, others: Iterable[str]) -> tuple[str, ...]:
    ids = ("account_id", report.entity_column)
    return tuple(dict.fromkeys((*ids, *_RENAMED.values(), REPORT_MONTH, *others)))


def _figures(name: str, report: Report, noun: str) -> DerivedTable:
    is_by_ad = report.level == "ad"
    labels = ("ad_name",) if is_by_ad else report.breakdowns
    columns = (
        *_key_columns(report),
        *_copied(report, " ".join(labels)),
        *([Column("adset_name", pl.String(), "The ad set's name when built.")] if is_by_ad else []),
        *_copied(report, _METRICS),
        _SYNCED,
        *_copied(report, _PLACE),
    )
    needs = {report.name: _needs(report, (*labels, *_METRICS.split()))}
    if is_by_ad:
        needs[report.name] += ("adset_id",)
        needs["ad_sets"] = ("account_id", "id", "name")

    def build(inputs: Inputs) -> pl.LazyFrame:
        rows = inputs[report.name].with_columns(**_RENAMED)
        if is_by_ad:
            names = inputs["ad_sets"].rename({"id": "adset_id", "name": "adset_name"})
            rows = rows.join(names, on=["account_id", "adset_id"], how="left")
        return _typed(rows, columns)

    return DerivedTable(
        name=name,
        description=f"One row per {noun}. Fivetran's form of `{report.name}`.",
        columns=columns,
        key=tuple(column.name for column in _key_columns(report)),
        grain=Grain.DAY,
        needs=needs,
        build=build,
    )


def _actions(parent: str, report: Report, action_list: str) -> DerivedTable:
    key = (*_key_columns(report), Column("index", pl.Int64(), "Its place in the list, from 0."))
    columns = (
        *key,
        Column("action_type", pl.String(), "Meta's action type, such as `omni_purchase`."),
        Column("value", pl.Float64(), f"Under the ad set's attribution setting. {_SUMMING}"),
        *(
            Column(name, pl.Float64(), f"In the `{window}` window. {_SUMMING}")
            for name, window in _WINDOWS.items()
        ),
        Column("inline", pl.Float64(), "Always null: Meta has retired this window."),
        _SYNCED,
        *_copied(report, _PLACE),
    )

    def build(inputs: Inputs) -> pl.LazyFrame:
        entry = pl.col("entry").struct
        rows = inputs[report.name]
        entries = action_figures(action_list, rows.collect_schema()[action_list], report.windows)
        rows = (
            rows.with_columns(entry=entries, **_RENAMED)
            .drop(action_list)
            .filter(pl.col("entry").list.len() > 0)
            .with_columns(index=pl.int_ranges(pl.col("entry").list.len()))
            .explode("entry", "index")
            .with_columns(
                *(entry[window].alias(name) for name, window in _WINDOWS.items()),
                action_type=entry["action_type"],
                value=entry["value"],
                inline=None,
            )
        )
        return _typed(rows, columns)

    joined_on = ", ".join(f"`{column.name}`" for column in _key_columns(report))
    return DerivedTable(
        name=f"{parent}_{action_list}",
        description=f"One row per entry of `{action_list}`. Join `{parent}` on {joined_on}.",
        columns=columns,
        key=tuple(column.name for column in key),
        grain=Grain.DAY,
        needs={report.name: _needs(report, [action_list])},
        build=build,
    )


_BY_AGE = REPORTS["account_age_and_gender_report"]
_BY_COUNTRY = REPORTS["account_country_report"]
_BY_REGION = REPORTS["account_region_report"]

_REPORT_TABLES = (
    _figures("basic_ad", REPORT, "ad and day"),
    _actions("basic_ad", REPORT, "actions"),
    _actions("basic_ad", REPORT, "action_values"),
    _figures("demographics_age_and_gender", _BY_AGE, "account, day, age and gender"),
    _actions("demographics_age_and_gender", _BY_AGE, "actions"),
    _figures("demographics_country", _BY_COUNTRY, "account, day and country"),
    _actions("demographics_country", _BY_COUNTRY, "actions"),
    _figures("demographics_region", _BY_REGION, "account, day and region"),
    _actions("demographics_region", _BY_REGION, "actions"),
)
FIVETRAN_TABLES = (*_HISTORY_TABLES, *_REPORT_TABLES)
