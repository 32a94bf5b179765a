"""Clients, from the settings to the analyst tables, the commands and an export."""

import json
import shutil

import polars as pl
import pytest
from deltalake import DeltaTable

from meta_ads_dagster import MetaAds
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.errors import MetaAdsError

DAILY, CHANGES = "ad_performance_daily", "object_changes"


@pytest.mark.slow
def test_clients_from_sync_to_export(make_workspace):
    tables = ["basic_ad_report", "ad_accounts", "campaigns", DAILY, CHANGES]
    workspace = make_workspace(accounts=3, ads=2, days=3, tables=tables)
    one, two, three = workspace.world.account_ids
    own = {"accounts": [two], "conversions": {"visits": "link_click", "leads": "link_click"}}
    workspace.configure(clients={"Acme": [one], "Globex": own})
    workspace.sync()
    workspace.world.edit(
        three, workspace.world.true_objects(three, "campaigns")[0]["id"], name="Renamed"
    )
    workspace.sync("--tables", "campaigns", "--accounts", three)

    def clients():
        return dict(workspace.table(DAILY).select("account_id", "client").unique().iter_rows())

    assert clients() == {one: "Acme", two: "Globex", three: None}
    is_globex = pl.col("account_id") == two
    globex, others = (
        workspace.table(DAILY).filter(is_globex),
        workspace.table(DAILY).filter(~is_globex),
    )
    assert globex["visits"].sum() == globex["leads"].sum() == globex["link_clicks"].sum() > 0
    assert others["visits"].null_count() == others.height
    assert "link_click" not in others["leads_action_type"]

    name = MetaAds().status(accounts=three).accounts[0].name
    status = json.loads(
        workspace.run("status", "--json", "--client", "acme", "--accounts", name.upper())
    )
    assert {account["account_id"] for account in status["accounts"]} == {one, three}

    workspace.configure(clients={"Acme": [one, three], "Globex": own})
    workspace.sync("--tables", f"{DAILY},{CHANGES}")
    assert workspace.meta.calls == []
    assert workspace.table(CHANGES).select("new_value", "client").rows() == [("Renamed", "Acme")]
    assert clients() == {one: "Acme", two: "Globex", three: "Acme"}

    workspace.run("export", "--client", "acme", "--to", "out")
    for path in ("basic_ad_report", "campaigns", "account_totals", DAILY):
        exported = pl.read_delta(str(workspace.folder / "out" / path))
        expected = workspace.table(path).filter(~is_globex).select(exported.columns)
        key = MetaAds().settings.table(path).table.key
        assert exported.sort(key).equals(expected.sort(key))
    schema = DeltaTable(workspace.folder / "out" / DAILY).schema().to_json()
    assert "visits" not in schema

    workspace.configure(clients={"Acme": [one], "Globex": own}, exclude_tables="campaigns")
    warned = {warning.split()[0] for warning in MetaAds().export("Acme", "out").warnings}
    assert warned == {"campaigns", DAILY}
    files = (workspace.folder / "out").rglob("part-*.parquet")
    assert {id_ for file in files for id_ in pl.read_parquet(file)["account_id"]} == {one}
    with pytest.raises(MetaAdsError, match="not an export for"):
        MetaAds().export("Globex", "out")
    for place in (".", "lake", "lake/acme", " "):
        with pytest.raises(SettingsError):
            MetaAds().export("Acme", place)

    result = MetaAds().sync(client="Globex")
    assert {
        event.account_id for event in result.events if event.table_path == "basic_ad_report"
    } <= {two, ""}
    assert not any("campaigns" in note for note in result.notes)  # It is off by intent.
    workspace.run("purge", "--client", "globex", "--yes")
    assert two not in clients()

    # Neither a purge nor an export may depend on the ledger, or on what is still enabled.
    shutil.copytree(workspace.lake, workspace.folder / "other")
    other = (workspace.folder / "other").rename(workspace.lake / "other")
    for lost in ("_ledger", "ad_accounts"):
        shutil.rmtree(workspace.lake / lost)
    workspace.configure(tables=["basic_ad_report"], exclude_tables=None)
    workspace.run("purge", "--accounts", one, "--yes")
    workspace.run("export", "--client", "acme", "--to", "out")
    files = [
        *workspace.lake.rglob("part-*.parquet"),
        *(workspace.folder / "out").rglob("part-*.parquet"),
    ]
    holding = [file for file in files if one in pl.read_parquet(file)["account_id"]]
    assert holding
    assert all(other in file.parents for file in holding)
