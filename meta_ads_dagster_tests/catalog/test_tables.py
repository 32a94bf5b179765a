"""What holds for every table, and for every field that can be added to one."""

import importlib
import pickle

import polars as pl
import pytest
from deltalake import DeltaTable

from meta_ads_dagster.catalog.insights_fields import MEASURES, REFUSED
from meta_ads_dagster.catalog.object_fields import KINDS
from meta_ads_dagster.catalog.object_table import configure_object
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.report_options import configure_report, custom_report
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.catalog.totals import account_totals

TABLES = [*OBJECTS.values(), *REPORTS.values(), account_totals(["7d_click"])]
WIDEST = [
    *(configure_object(table, fields=KINDS[table.node]) for table in OBJECTS.values()),
    *(
        configure_report(
            custom_report(form, fields=sorted(MEASURES.keys() - {"objective_results"})),
            action_columns=form,
        )
        for form in ("struct", "json", "map")
    ),
]


def sdk_types(node):
    module = importlib.import_module(f"facebook_business.adobjects.{node.lower()}")
    return getattr(module, node)._field_types


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)
def test_a_table_says_its_grain_and_describes_each_column(table):
    assert table.description.startswith("One row per ")
    assert list(table.schema) == [column.name for column in table.columns]
    assert set(table.key) <= set(table.schema)
    assert [c.name for c in table.columns if c.description.startswith("Meta's `")] == []
    assert pickle.loads(pickle.dumps(table)) in {table}


@pytest.mark.parametrize("table", WIDEST, ids=lambda table: table.name)
def test_every_field_can_be_stored_on_the_oldest_delta_protocol(table, tmp_path):
    pl.DataFrame(schema=table.schema).write_delta(tmp_path)

    protocol = DeltaTable(tmp_path).protocol()
    assert (protocol.min_reader_version, protocol.min_writer_version) == (1, 2)
    assert pl.scan_delta(tmp_path).collect_schema() == table.schema


def test_insights_fields_have_the_shape_that_metas_sdk_gives_them():
    types = sdk_types("AdsInsights")
    for name, measure in MEASURES.items():
        assert measure.per_action == (types[name] == "list<AdsActionStats>"), name
        is_list = measure.per_action or isinstance(measure.dtype, pl.List)
        assert is_list == types[name].startswith("list"), name
    assert REFUSED.keys().isdisjoint(MEASURES)


@pytest.mark.parametrize("node", [node for node in KINDS if node != "Thumbnail"])
def test_object_fields_have_the_shape_that_metas_sdk_gives_them(node):
    types = sdk_types(node)
    for name, kind in KINDS[node].items():
        assert isinstance(kind.dtype, pl.List) == types[name].startswith("list"), name
        assert (kind.dtype == pl.Boolean) == (types[name] == "bool"), name


def test_the_default_tables_are_those_that_lakeflow_has():
    assert sum(table.default for table in OBJECTS.values()) == 9
    assert sum(table.default for table in REPORTS.values()) == 21 + 1
    assert {table.name for table in TABLES if not table.default} >= {
        "ad_activities",
        "asset_link_url_report",
        "delivery_hourly_report",
        "delivery_placement_report",
        "monthly_campaign_report",
    }
