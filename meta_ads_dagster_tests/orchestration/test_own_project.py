"""The connector inside somebody else's Dagster project, as docs/dagster.md sets it up."""

import importlib
import pickle
from pathlib import Path

import dagster as dg
import polars as pl
import pytest
import yaml

import meta_ads_dagster
from meta_ads_dagster import MetaAdsComponent, build_definitions
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.config.table_config import ANALYST_TABLES
from meta_ads_dagster_tests.pages import example_file

DAILY = ["basic_ad_report", "ad_performance_daily"]


def from_page(name):
    names = {"__name__": "example"}
    exec(example_file("dagster.md", name), names)
    return names


def keys(defs):
    return {key.to_user_string() for key in defs.resolve_all_asset_keys()}


def days(workspace, first, last):
    return {
        "dagster/asset_partition_range_start": str(workspace.day(first)),
        "dagster/asset_partition_range_end": str(workspace.day(last)),
    }


def test_the_public_surface(tmp_path, monkeypatch):
    """Users' code, alerts and run history hold on to these names."""
    monkeypatch.chdir(tmp_path)
    exported = [
        "DeltaIOManager",
        "MetaAds",
        "MetaAdsComponent",
        "MetaAdsResource",
        "build_definitions",
    ]
    assert meta_ads_dagster.__all__ == exported
    assert all(getattr(meta_ads_dagster, name).__doc__ for name in exported)
    assert set(exported) <= set(dir(meta_ads_dagster))

    defs = importlib.import_module("meta_ads_dagster.definitions").defs()
    tables = [name for name, table in (OBJECTS | REPORTS).items() if table.default]
    assert len(tables) == 31
    assert keys(defs) == {
        f"meta_ads/{name}" for name in (*tables, "account_totals", *ANALYST_TABLES)
    }
    assert {spec.group_name for spec in defs.resolve_all_asset_specs()} == {
        "meta_ads/objects",
        "meta_ads/reports",
        "meta_ads/marts",
    }
    assert set(defs.resources) == {"meta_ads_api", "meta_ads_io_manager"}
    named = {
        kind: sorted(each.name.removeprefix("meta_ads_") for each in getattr(defs, kind))
        for kind in ("jobs", "schedules", "sensors")
    }
    assert named == {
        "jobs": ["maintain", "sync"],
        "schedules": ["audit", "maintenance", "refresh"],
        "sensors": ["alerts", "repair"],
    }
    assert list(tmp_path.iterdir()) == []


def test_the_pages_two_prefixes_share_a_code_location(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "meta_ads.yaml").write_text("tables: [this file is not read]")
    defs = from_page("definitions.py")["defs"]
    dg.Definitions.validate_loadable(defs)
    assert {"shop/ad_directory", "agency/ad_directory"} <= keys(defs)


def both_and_their_own():
    """Every step's process calls this."""
    config = yaml.safe_load(Path("meta_ads.yaml").read_text())
    first, second = config.pop("accounts")

    @dg.asset(
        ins={
            "one": dg.AssetIn(["shop", "ad_performance_daily"]),
            "other": dg.AssetIn(["agency", "meta", "basic_ad_report"]),
        }
    )
    def spend(one: pl.LazyFrame, other: pl.DataFrame) -> list:
        return [one.collect()["spend"].sum(), other["spend"].sum()]

    wanted = dg.AssetSelection.assets(spend).upstream().without_checks()
    return dg.Definitions.merge(
        dg.Definitions(
            assets=[spend],
            jobs=[dg.define_asset_job("theirs", wanted)],
            resources={"io_manager": dg.FilesystemIOManager(base_dir="own")},
        ),
        build_definitions(config | {"accounts": [first], "lake": "a"}, key_prefix="shop"),
        build_definitions(config | {"accounts": [second], "lake": "b"}, key_prefix="agency/meta"),
    ).resolve_job_def("theirs")


@pytest.mark.slow
def test_twice_beside_own_assets_with_a_process_for_each_step(make_workspace):
    workspace = make_workspace(accounts=2, ads=2, days=3, now=None, tables=DAILY)
    with (
        dg.instance_for_test() as instance,
        dg.execute_job(
            dg.reconstructable(both_and_their_own), instance, tags=days(workspace, 2, 1)
        ) as result,
    ):
        assert result.success
        assert len({event.pid for event in result.get_step_success_events()}) == 3
    assert pickle.loads((workspace.folder / "own" / "spend").read_bytes()) == [
        workspace.world.true_frame(account, since=workspace.day(2), until=workspace.day(1))[
            "spend"
        ].sum()
        for account in workspace.world.account_ids
    ]


def test_a_hook_changes_keys_groups_and_owners(make_workspace):
    workspace = make_workspace(days=3, tables=DAILY)
    component = from_page("components.py")["MarketingAds"](config="meta_ads.yaml")
    context = dg.ComponentTree.for_test().load_context
    ours = component.build_defs(context)
    assert keys(ours) == {f"marketing/{name}" for name in (*DAILY, "account_totals")}
    report, mart = (dg.AssetKey(["marketing", name]) for name in DAILY)
    specs = {spec.key: spec for spec in ours.resolve_all_asset_specs()}
    assert [dep.asset_key for dep in specs[mart].deps] == [report]
    assert {(spec.group_name, *spec.owners) for spec in specs.values()} == {
        ("marketing", "team:growth")
    }

    run_config = yaml.safe_load(example_file("dagster.md", "run_config.yaml"))
    run_config["ops"]["meta_ads_tables"]["config"]["accounts"] = [workspace.account]
    job = ours.resolve_job_def("meta_ads_sync")
    result = job.execute_in_process(run_config, tags=days(workspace, 2, 0))
    assert {e.asset_key for e in result.get_asset_materialization_events()} == set(specs)
    checks = [each for each in result.get_asset_check_evaluations() if each.asset_key == report]
    assert {check.check_name for check in checks} == {"complete", "unique_keys", "matches_totals"}
    workspace.assert_true("basic_ad_report")
    assert workspace.table(DAILY[1]).height == workspace.table(DAILY[0]).height


@pytest.mark.parametrize("config", [{"tables": ["ads"]}, "settings/ads.yaml"])
def test_the_component_takes_settings_or_their_file(tmp_path, monkeypatch, config):
    (tmp_path / "settings").mkdir()
    (tmp_path / "settings" / "ads.yaml").write_text("tables: [ads]")
    monkeypatch.chdir(tmp_path)
    component = MetaAdsComponent(config=config, key_prefix="paid/meta")
    defs = component.build_defs(dg.ComponentTree.for_test().load_context)
    assert keys(defs) == {"paid/meta/ads", "paid/meta/account_totals"}
