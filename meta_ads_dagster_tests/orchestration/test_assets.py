"""The assets as Dagster shows them before any run."""

import pytest

from meta_ads_dagster import build_definitions
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster_tests.orchestration.by_hand import key


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_definitions_load_without_a_token_and_describe_every_table(tmp_path):
    specs = build_definitions().resolve_all_asset_specs()
    assert {spec.key for spec in specs} == {key(config.path) for config in load_settings().tables}
    assert len({spec.description for spec in specs}) == len(specs)
    for spec in specs:
        assert spec.description.startswith("One row per")
        assert spec.partitions_def.get_first_partition_key() == "2023-11-01"
        assert "deltalake" in spec.kinds
        assert spec.metadata["dagster/uri"] == str(tmp_path / "lake" / spec.key.path[-1])
        assert all(column.description for column in spec.metadata["dagster/column_schema"].columns)
        if spec.key.path[-1] in REPORTS:
            assert [dep.asset_key for dep in spec.deps] == [key("account_totals")]


def test_no_type_is_so_wide_that_it_pushes_the_descriptions_out_of_sight():
    specs = build_definitions().resolve_all_asset_specs()
    columns = [c for spec in specs for c in spec.metadata["dagster/column_schema"].columns]
    assert "List(Struct)" in {column.type for column in columns if column.name == "actions"}
    assert [column.type for column in columns if len(column.type) > 24] == []


@pytest.mark.parametrize("prefix", ["paid-media", "a.b/c"])
def test_checks_find_their_outputs_whatever_the_key(prefix):
    def rename(spec, table):
        return spec.replace_attributes(key=[*prefix.split("/"), table.name])

    defs = build_definitions({"tables": ["ads"]}, customize_spec=rename)
    assert len(defs.resolve_job_def("meta_ads_sync").asset_layer.asset_graph.asset_check_keys) == 4
