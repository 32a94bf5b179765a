"""Each connector's tables, and how their columns are called here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.catalog.table import READ_AT, Table
from meta_ads_dagster.config.model import ANALYSTS_SOURCE
from meta_ads_dagster.tabular.cells import DTYPES, Kind

ConnectorName = Literal["fivetran", "airbyte"]

REPORT = REPORTS[ANALYSTS_SOURCE]
AD_DAY = ("account_id", "ad_id", "date_start")
ACTION_LISTS = REPORT.action_lists
BREAKDOWNS = tuple(sorted({name for report in REPORTS.values() for name in report.breakdowns}))
IS_DELETED = "_is_deleted"


@dataclass(frozen=True)
class SourceTable:
    """One of a connector's tables. `kinds` and `required` use this product's column names."""

    name: str
    kinds: Mapping[str, Kind]
    required: tuple[str, ...]


@dataclass(frozen=True)
class Connector:
    """Where a connector keeps the daily figures of ads, and the objects that they belong to."""

    name: ConnectorName
    report: SourceTable
    objects: Mapping[str, SourceTable]
    """By the name of the table here."""
    renames: Mapping[str, str]
    """From its name for a column to the name here. Of two for one column, the first counts."""
    action_tables: Mapping[str, SourceTable] = field(default_factory=dict)
    """The action lists that it keeps as tables, with a row for each entry."""

    @property
    def tables(self) -> tuple[SourceTable, ...]:
        return (self.report, *self.action_tables.values(), *self.objects.values())


def _kinds(table: Table) -> dict[str, Kind]:
    """The table's columns that hold one plain value and come from Meta."""
    by_type = {DTYPES[kind]: kind for kind in Kind if kind not in (Kind.ID, Kind.ACTIONS)}
    kinds = {
        column.name: Kind.ID if column.name.split("_")[-1] == "id" else by_type[column.dtype]
        for column in table.columns
        if column.dtype in by_type
        and not column.holds_json
        and column.name not in ("insight_id", "breakdown_hash", "report_month")
        and not column.name.startswith("_")
    }
    return kinds | {READ_AT: Kind.TIME, IS_DELETED: Kind.FLAG}


def _report(name: str, lists: tuple[str, ...] = ()) -> SourceTable:
    texts = dict.fromkeys(("adset_name", "campaign_name", *BREAKDOWNS), Kind.TEXT)
    return SourceTable(name, _kinds(REPORT) | texts | dict.fromkeys(lists, Kind.ACTIONS), AD_DAY)


def _actions(name: str) -> SourceTable:
    kinds = {
        "ad_id": Kind.ID,
        "date_start": Kind.DAY,
        "index": Kind.COUNT,
        "action_type": Kind.TEXT,
        **dict.fromkeys(("value", "7d_click", "1d_view"), Kind.NUMBER),
        READ_AT: Kind.TIME,
        IS_DELETED: Kind.FLAG,
    }
    return SourceTable(name, kinds, ("ad_id", "date_start", "action_type"))


def _objects(accounts: str | None, **names: str) -> dict[str, SourceTable]:
    tables = {own: SourceTable(name, _kinds(OBJECTS[own]), ("id",)) for own, name in names.items()}
    if accounts:
        kinds = {"id": Kind.ID, "currency": Kind.TEXT, READ_AT: Kind.TIME, IS_DELETED: Kind.FLAG}
        tables["ad_accounts"] = SourceTable(accounts, kinds, ("id",))
    return tables


FIVETRAN = Connector(
    "fivetran",
    report=_report("basic_ad"),
    action_tables={name: _actions(f"basic_ad_{name}") for name in ACTION_LISTS},
    objects=_objects(
        "account_history", ads="ad_history", ad_sets="ad_set_history", campaigns="campaign_history"
    ),
    renames={
        "date": "date_start",
        "ad_set_id": "adset_id",
        "_7_d_click": "7d_click",
        "_1_d_view": "1d_view",
        "_fivetran_synced": READ_AT,
        "_fivetran_deleted": IS_DELETED,
    },
)
AIRBYTE = Connector(
    "airbyte",
    report=_report("ads_insights", ACTION_LISTS),
    objects=_objects(None, ads="ads", ad_sets="ad_sets", campaigns="campaigns"),
    renames={"_airbyte_extracted_at": READ_AT, "_airbyte_emitted_at": READ_AT},
)
CONNECTORS: Mapping[str, Connector] = {each.name: each for each in (FIVETRAN, AIRBYTE)}
