"""Each dialect, read back by a parser. The Unity and Spark texts are in cli/test_catalog.py."""

import duckdb
import jinja2
import pytest
import sqlglot
import yaml
from sqlglot import exp

from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.config.credentials import load_lake
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.tools.registration import register_tables

ODD = "a'`\"; b"


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    root = tmp_path_factory.mktemp("lake") / "Bob's {{lake}}"
    tables = {"ads": {}, "campaigns": {"destination": "prod/shop/campaigns"}}
    settings = load_settings({"lake": str(root), "tables": tables})
    load_lake(settings).open_or_create("ads", OBJECTS["ads"])
    load_lake(settings).open_or_create("prod/shop/campaigns", OBJECTS["campaigns"])
    return settings


@pytest.mark.parametrize(
    ("dialect", "names", "location"),
    [
        ("spark", [("db", ODD, "ads"), ("prod", "shop", "campaigns")], "{lake}/ads"),
        ("duckdb", [("db", ODD, "ads"), ("db", "prod_shop", "campaigns")], "{lake}/ads"),
        ("snowflake", [("DB", ODD, "ADS"), ("PROD", "SHOP", "CAMPAIGNS")], "ads/"),
        ("bigquery", [("db", ODD, "ads"), ("db", "prod_shop", "campaigns")], "{lake}/ads"),
        ("athena", [("", ODD, "ads"), ("", "prod_shop", "campaigns")], "{lake}/ads/"),
    ],
)
def test_names_and_locations_survive_a_parser(settings, dialect, names, location):
    text = register_tables(settings, dialect, catalog="db", schema=ODD).text
    # sqlglot lacks this clause of BigQuery's.
    text = text.replace("WITH CONNECTION `us.meta_ads_lake`", "")
    created = [
        statement
        for statement in sqlglot.parse(text, dialect)
        if isinstance(statement, exp.Create) and statement.kind in ("TABLE", "VIEW")
    ]
    tables = [statement.find(exp.Table) for statement in created]
    assert [(table.catalog, table.db, table.name) for table in tables] == names
    texts = [literal.name for literal in created[0].find_all(exp.Literal)]
    assert location.format(lake=settings.lake) in texts


@pytest.mark.parametrize(
    ("dialect", "reaches_a_folder"),
    [("unity", False), ("snowflake", False), ("athena", False), ("spark", True), ("dbt", True)],
)
def test_a_warehouse_is_told_that_the_lake_is_local(settings, dialect, reaches_a_folder):
    warnings = register_tables(settings, dialect).warnings
    assert any(settings.lake in warning for warning in warnings) != reaches_a_folder


def test_duckdb_runs_its_script_twice(settings):
    """A macro stands in for the delta extension, which is a download."""
    columns = dict.fromkeys([*OBJECTS["ads"].schema, *OBJECTS["campaigns"].schema])
    with duckdb.connect(config={"autoload_known_extensions": False}) as connection:
        selected = ", ".join(f'uri AS "{column}"' for column in columns)
        connection.execute(f"CREATE MACRO delta_scan(uri) AS TABLE SELECT {selected}")
        for _ in range(2):
            connection.execute(register_tables(settings, "duckdb").text)
        assert connection.sql("SELECT id FROM meta_ads.ads").fetchall() == [
            (f"{settings.lake}/ads",)
        ]


def test_dbt_sources_carry_descriptions_keys_and_asset_keys(settings):
    own, shop = yaml.safe_load(register_tables(settings, "dbt", key_prefix="a/b").text)["sources"]
    assert (shop["name"], shop["database"], shop["schema"]) == ("prod_shop", "prod", "shop")
    meta = shop["tables"][0]["config"]["meta"]
    assert meta["dagster"] == {"asset_key": ["a", "b", "prod", "shop", "campaigns"]}
    rendered = jinja2.Template(meta["delta_table_path"]).render()
    assert rendered == f"{settings.lake}/prod/shop/campaigns"

    columns = own["tables"][0]["columns"]
    assert [(column["name"], column["description"]) for column in columns] == [
        (column.name, column.description) for column in OBJECTS["ads"].columns
    ]
    assert {c["name"] for c in columns if "data_tests" in c} == set(OBJECTS["ads"].key)


@pytest.mark.parametrize(("form", "is_left_out"), [("struct", True), ("json", False)])
def test_bigquery_is_given_no_name_that_starts_with_a_digit(tmp_path, form, is_left_out):
    names = ["basic_ad_report", "ad_actions_daily"]
    settings = load_settings({"lake": str(tmp_path), "tables": names, "action_columns": form})
    for name in names:
        load_lake(settings).open_or_create(name, settings.table(name).table)
    registration = register_tables(settings, "bigquery")
    assert "`meta_ads`.`ad_actions_daily`" in registration.text
    assert ("`meta_ads`.`basic_ad_report`" not in registration.text) == is_left_out
    assert any("basic_ad_report" in warning for warning in registration.warnings) == is_left_out
    assert "`meta_ads`.`basic_ad_report`" in register_tables(settings, "athena").text


def test_an_unknown_dialect_is_refused(settings):
    with pytest.raises(MetaAdsError):
        register_tables(settings, "oracle")
