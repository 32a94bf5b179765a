"""Which analyst tables the settings turn on, where, and under which definition."""

import pytest

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.config.table_config import ANALYST_TABLES
from meta_ads_dagster.marts.conversions import CONVERSIONS
from meta_ads_dagster_tests.pages import ROOT


def marts(**config):
    return {mart.path: mart for mart in load_settings(config).derived}


def lakeflow(*tables):
    keys = ("source_schema", "source_table", "destination_schema", "destination_table")
    objects = [
        {"table": dict(zip(keys, table, strict=True), destination_catalog="main")}
        for table in tables
    ]
    found = marts(name="ads", ingestion_definition={"objects": objects})
    return {path: mart.sources for path, mart in found.items() if "ad_directory" in path}


def test_all_are_on_until_tables_are_named():
    assert tuple(marts()) == ANALYST_TABLES
    assert marts(tables=["ads", "basic_ad_report"]) == {}
    named = marts(tables=["ads", "campaigns", "ad_directory"])
    assert {path: mart.sources for path, mart in named.items()} == {
        "ad_directory": ("ads", "campaigns")
    }


def test_each_destination_has_its_own():
    assert lakeflow(
        ("1", "ads", "a", "ads"),
        ("1", "campaigns", "a", "campaigns"),
        ("2", "ads", "a", "other_ads"),
        ("2", "campaigns", "a", "other_campaigns"),
        ("1", "ads", "b", "ads"),
    ) == {
        "main/a/ad_directory": ("main/a/ads", "main/a/campaigns"),
        "main/a/ad_directory_other_ads": ("main/a/other_ads", "main/a/other_campaigns"),
        "main/b/ad_directory": ("main/b/ads",),
    }


def test_a_folder_that_is_taken_is_refused():
    with pytest.raises(SettingsError, match=r"main/a/ad_directory_x is .* another destination"):
        lakeflow(
            ("1", "ads", "a", "ads"),
            ("2", "ads", "a", "x"),
            ("2", "ad_sets", "a", "ad_directory_x"),
        )


def test_one_whose_input_is_off_is_refused():
    with pytest.raises(SettingsError, match="basic_ad_report"):
        marts(tables=["ads", "ad_actions_daily"])


@pytest.mark.parametrize("name", ["spend", "purchase_value", "demos_value"])
def test_a_conversion_may_not_take_a_columns_name(name):
    with pytest.raises(SettingsError, match=f"conversions: .* column {name}. Choose another name"):
        marts(conversions={"demos": ["lead"], name: ["lead"]})


def test_the_definition_changes_with_all_that_shapes_the_rows():
    def definition(mart, tables, **config):
        return marts(tables={mart: None, **tables}, **config)[mart].table.definition

    report, daily = {"basic_ad_report": None}, "ad_performance_daily"
    different = [
        definition(daily, report),
        definition(daily, report, conversions={"leads": ["a", "b"]}),
        definition(daily, report, conversions={"leads": ["b", "a"]}),
        definition(daily, {"basic_ad_report": {"exclude_columns": ["clicks"]}}),
        definition(daily, {"basic_ad_report": {"destination": "basic"}}),
        definition("ad_actions_daily", report),
        definition("ad_actions_daily", report, action_columns="map"),
        definition("ad_actions_daily", report | {"custom_conversions": None}),
    ]
    assert len(set(different)) == len(different)
    assert definition(daily, {"basic_ad_report": {"exclude_columns": ["cpm"]}}) == different[0]


def test_every_number_says_its_unit_and_whether_it_adds_up():
    labels = ("account_status", "variant_number", "variant_count", "age_min", "age_max")
    labels += ("age_limit_min", "age_limit_max", "link_number")
    for mart in marts(conversions={"demos": ["lead"]}).values():
        for column in mart.table.columns:
            if column.dtype.is_numeric() and column.name not in labels:
                assert any(unit in column.description for unit in ("count", "currency", "ratio"))
                assert column.summing, column.name


def test_an_amount_in_the_reporting_currency_is_summed_as_the_amount_is():
    clients = {"Own": {"accounts": [1], "conversions": {"demos": ["lead"]}}, "Other": [2]}
    settings = load_settings({"reporting_currency": "EUR", "clients": clients})
    endings = {
        ("ad_performance_daily", "spend"): "may be summed.",
        ("ad_performance_daily", "demos_value"): "may be summed. Clients may define it "
        "differently, and it is null for those that do not have it.",
        ("ad_actions_daily", "value"): "may be summed within one action type, never across types.",
        ("budget_pacing_daily", "week_spend"): "do not sum.",
    }
    for (path, name), ending in endings.items():
        described = {each.name: each.description for each in settings.table(path).table.columns}
        assert described[name].endswith(f"currency; {ending}")
        assert described[f"{name}_reporting"].endswith(f"reporting currency; {ending}")


def test_each_column_of_a_click_window_tells_of_the_change_in_attribution():
    settings = load_settings({"reporting_currency": "EUR"})
    for path in ("ad_performance_daily", "ad_actions_daily"):
        columns = settings.table(path).table.columns
        told = {column.name for column in columns if "March 2026" in column.description}
        assert told == {column.name for column in columns if "7d_click" in column.name} != set()
    described = {c.name: c.description for c in settings.table("basic_ad_report").table.columns}
    assert "March 2026" in described["actions"]


def test_the_docs_give_the_order_of_fallback():
    page = (ROOT / "docs" / "tables.md").read_text(encoding="utf-8")
    for name, types in CONVERSIONS.items():
        listed = ", ".join(f"`{each}`" for each in types)
        assert f"| `{name}` | `double` | The first that the row lists of {listed}." in page
