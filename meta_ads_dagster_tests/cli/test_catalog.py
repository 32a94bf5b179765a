import json
import os

import deltalake
import pytest
from click.testing import CliRunner

from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.cli import main
from meta_ads_dagster.lake.tables import Lake

ADS = "`main`.`meta_ads`.`ads`"


def catalog(*arguments):
    return CliRunner().invoke(main, ["catalog", *arguments], catch_exceptions=False)


def test_loaded_tables_are_registered_and_only_read_unless_keys_are_asked_for(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    os.environ["META_ADS_LAKE"] = "Bob's ${lake}"
    (tmp_path / "meta_ads.yaml").write_text(
        "tables: {ads: , ad_sets: , campaigns: {destination: prod.shop.campaigns}}"
    )
    nothing = catalog()
    assert (nothing.exit_code, nothing.stdout) == (1, "")
    assert "Run `meta-ads sync` first" in nothing.stderr

    lake = Lake(str(tmp_path / "Bob's ${lake}"))
    lake.open_or_create("ads", OBJECTS["ads"])
    lake.open_or_create("prod/shop/campaigns", OBJECTS["campaigns"])
    result = catalog()
    assert "left out: ad_sets, account_totals" in result.stderr
    assert f"cannot read a lake at {lake.root}" in result.stderr
    _, schemas, ads, campaigns = result.stdout.split("\n\n")
    assert schemas.splitlines() == [
        "CREATE SCHEMA IF NOT EXISTS `main`.`meta_ads`;",
        "CREATE SCHEMA IF NOT EXISTS `prod`.`shop`;",
    ]
    assert ads.splitlines() == [
        f"CREATE TABLE IF NOT EXISTS {ADS}",
        "  USING DELTA",
        rf"  LOCATION '{tmp_path}/Bob\'s $\{{lake}}/ads';",
        f"MSCK REPAIR TABLE {ADS} SYNC METADATA;",
    ]
    assert catalog("--primary-keys").stdout.split("\n\n")[2].splitlines() == [
        *ads.splitlines(),
        f"ALTER TABLE {ADS} ALTER COLUMN `account_id` SET NOT NULL;",
        f"ALTER TABLE {ADS} ALTER COLUMN `id` SET NOT NULL;",
        f"ALTER TABLE {ADS} DROP PRIMARY KEY IF EXISTS;",
        f"ALTER TABLE {ADS} ADD CONSTRAINT `ads_pk` PRIMARY KEY (`account_id`, `id`);",
    ]
    assert campaigns.startswith("CREATE TABLE IF NOT EXISTS `prod`.`shop`.`campaigns`")

    spark = catalog("--dialect", "spark", "--schema", "a`; b").stdout
    assert "CREATE TABLE IF NOT EXISTS `spark_catalog`.`a``; b`.`ads`" in spark
    assert {statement.split()[0] for statement in spark.split(";\n")[1:-1]} == {"CREATE"}
    assert catalog("--catalog", " ").exit_code == 2


@pytest.mark.slow
def test_syncs_go_on_once_the_key_is_not_null(make_workspace):
    """The commit that `SET NOT NULL` makes is written here by hand."""
    workspace = make_workspace(days=2, tables=["basic_ad_report"])
    workspace.sync()
    log = workspace.lake / "basic_ad_report" / "_delta_log"
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    (metadata,) = (action["metaData"] for action in actions if "metaData" in action)
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0]["nullable"] = False
    commit = {"metaData": metadata | {"schemaString": json.dumps(schema)}}
    version = deltalake.DeltaTable(log.parent).version() + 1
    (log / f"{version:020}.json").write_text(json.dumps(commit))

    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(1), "1.23")
    workspace.sync()
    workspace.assert_true()
    assert not deltalake.DeltaTable(log.parent).schema().fields[0].nullable
