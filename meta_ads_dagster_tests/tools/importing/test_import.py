"""Imports into a real lake, and what later syncs make of them."""

from datetime import date
from decimal import Decimal

import polars as pl
import pytest
from deltalake import DeltaTable

from meta_ads_dagster import MetaAds
from meta_ads_dagster.sync.step import Step
from meta_ads_dagster.tabular.reader import BadFile

TABLES = ["basic_ad_report", "ads", "ad_sets", "campaigns", "ad_performance_daily"]
OLDEST = date(2024, 2, 18)
"""The first day that Meta still has on the tests' date."""
FORMER = "555"


def write(folder, **tables):
    folder.mkdir(exist_ok=True)
    for name, text in tables.items():
        (folder / f"{name}.csv").write_text("\n".join(line.strip() for line in text.splitlines()))
    return folder


def history(account):
    """Ad 71 has a history. Ad 72 is only in the report, and ad 73 is a former client's."""
    return {
        "basic_ad": f"""date,account_id,ad_id,ad_name,impressions,inline_link_clicks,spend
            2016-05-31,{account},71,Old,100,3,10.10
            2016-06-01,{account},71,Old,200,4,20.20
            2024-02-17,{account},72,Lost,300,5,30.30
            {OLDEST},{account},72,Lost,400,6,40.40
            2020-01-01,{FORMER},73,Theirs,500,7,50.50""",
        "basic_ad_actions": """ad_id,date,index,action_type,value,_7_d_click
            71,2016-05-31,0,purchase,3,2""",
        "ad_history": f"""id,account_id,ad_set_id,campaign_id,name,updated_time
            71,{account},61,51,Renamed,2016-07-01T00:00:00
            71,{account},61,51,Old,2016-05-01T00:00:00""",
        "campaign_history": f"""id,account_id,name,daily_budget,updated_time
            51,{account},Spring 2016,5000,2016-05-01 08:00:00""",
        "account_history": f"id,currency\n{FORMER},CHF",
    }


def old_days(workspace, path, *columns):
    rows = workspace.table(path).filter(pl.col("date_start") <= OLDEST).sort("date_start")
    return rows.select(columns).rows()


def versions(workspace):
    return {
        log.parent: DeltaTable(log.parent).version() for log in workspace.lake.rglob("_delta_log")
    }


def assert_history_is_whole(workspace):
    assert old_days(workspace, "basic_ad_report", "ad_id", "spend", "clicks", "_imported_from") == [
        ("71", Decimal("10.10"), None, "fivetran"),
        ("71", Decimal("20.20"), None, "fivetran"),
        ("73", Decimal("50.50"), None, "fivetran"),
        ("72", Decimal("30.30"), None, "fivetran"),
    ]
    # The export has actions and no action values, so only the latter are unknown.
    columns = ("campaign_id", "link_clicks", "purchases", "purchase_value")
    assert old_days(workspace, "ad_performance_daily", *columns) == [
        ("51", 3, 3, None),
        ("51", 4, 0, None),
        (None, 7, 0, None),
        (None, 5, 0, None),
    ]
    ads = workspace.table("ads").filter(pl.col("_imported_from").is_not_null()).sort("id")
    assert ads.select("id", "name", "adset_id", "_is_listed").rows() == [
        ("71", "Renamed", "61", False),
        ("72", "Lost", None, False),
        ("73", "Theirs", None, False),
    ]


@pytest.mark.slow
def test_only_days_that_meta_has_forgotten_come_in_and_only_once(make_workspace):
    workspace = make_workspace(ads=1, days=3, steady=True, tables=TABLES)
    workspace.sync()
    metas = workspace.table("basic_ad_report").sort("date_start")
    tables, (same, other) = history(workspace.account), metas.head(2).rows(named=True)
    for row, more in ((same, 0), (other, 2)):
        cells = (row["date_start"], workspace.account, workspace.ad, "", row["impressions"], 0)
        tables["basic_ad"] += "\n" + ",".join(map(str, (*cells, row["spend"] + more)))
    folder, before = write(workspace.folder / "export", **tables), versions(workspace)

    planned = MetaAds().import_history("fivetran", folder, dry_run=True)
    assert versions(workspace) == before
    assert planned.days.filter(account_id=workspace.account)["outcome"].to_list() == [
        *["imported"] * 3,
        "not_synced",
        *["from_meta"] * 2,
    ]
    assert planned.differences.select("date_start", "spend_difference").rows() == [
        (other["date_start"], 2)
    ]
    assert (planned.rows, planned.objects) == (4, {"ads": 3, "ad_sets": 1, "campaigns": 1})

    output = workspace.run("import", "fivetran", folder)
    assert not workspace.meta.calls
    for fact in ("3 days", "60.60", "50.50 CHF", "+2.00", str(OLDEST), "basic_ad_action_values"):
        assert fact in output
    assert_history_is_whole(workspace)
    stored = workspace.table("basic_ad_report").sort("date_start")
    assert stored.filter(pl.col("_imported_from").is_null()).drop("_imported_from").equals(metas)
    assert stored["insight_id"][0] == f"{workspace.account}_71_2016-05-31_{same['breakdown_hash']}"

    before = versions(workspace)
    assert not MetaAds().import_history("fivetran", folder).changes_lake
    assert versions(workspace) == before
    workspace.sync()
    assert_history_is_whole(workspace)


@pytest.mark.slow
def test_history_imported_before_any_sync_outlives_every_kind_of_sync(make_workspace):
    workspace = make_workspace(
        ads=1, days=2, tables=TABLES, action_columns="json", fivetran_schema=True
    )
    tables = history(workspace.account)
    tables["ad_history"] += f"\n{workspace.ad},{workspace.account},1,1,Still listed,2020-01-01"
    folder = write(workspace.folder / "export", **tables)
    workspace.run("import", "fivetran", folder)

    workspace.sync("--audit")
    assert_history_is_whole(workspace)
    scd_2 = {"ads": {"scd_type": "SCD_TYPE_2"}}
    workspace.configure(action_columns="map", tables=dict.fromkeys(TABLES) | scd_2)
    workspace.sync("--full-refresh")
    workspace.run("status")
    assert_history_is_whole(workspace)
    assert old_days(workspace, "fivetran/basic_ad_actions", "ad_id", "value") == [(71, 3)]
    assert int(FORMER) in workspace.table("fivetran/account_history")["id"]

    workspace.run("purge", "--accounts", FORMER, "--yes")
    for table in versions(workspace):
        assert FORMER not in pl.read_delta(str(table))["account_id"].cast(pl.String)


def test_a_later_export_replaces_its_days_and_the_old_rows_are_kept(make_workspace):
    tables = ["basic_ad_report", "ads", "ad_actions_daily"]
    workspace = make_workspace(tables=tables, exclude_accounts=[FORMER])

    def imported(name, connector="fivetran", **tables):
        result = MetaAds().import_history(connector, write(workspace.folder / name, **tables))
        return result.days["outcome"].to_list()

    def stored(path, *columns):
        return sorted(workspace.table(path).select(columns).rows())

    header = "date,account_id,ad_id,spend\n"
    first = {
        "basic_ad": f"""{header}2020-01-01,1,7,1
            2020-01-01,1,8,2
            2020-01-02,1,7,3
            2020-01-01,{FORMER},9,4""",
        "basic_ad_actions": """ad_id,date,action_type,value,_7_d_click
            7,2020-01-01,lead,2,
            7,2020-01-02,lead,6,""",
        "ad_history": "id,account_id,name\n7,1,Boots",
    }
    assert imported("first", **first) == ["imported", "imported", "left_out"]
    assert not (workspace.lake / "_replaced").exists()

    assert imported("later", basic_ad=f"{header}2020-01-01,1,7,5") == ["imported"]
    assert imported("again", basic_ad=f"{header}2020-01-01,1,7,5") == ["unchanged"]
    insights = "date_start,account_id,ad_id,spend\n2020-01-01,1,8,7"
    assert imported("other", "airbyte", ads_insights=insights) == ["from_other_connector"]

    assert old_days(workspace, "basic_ad_report", "ad_id", "spend") == [("7", 5), ("7", 3)]
    columns = ("action_type", "count", "count_7d_click", "count_1d_view", "value")
    assert old_days(workspace, "ad_actions_daily", *columns) == [("lead", 6, None, None, None)]
    assert stored("_replaced/basic_ad_report", "ad_id", "spend") == [("7", 1), ("8", 2)]
    assert stored("ads", "id", "name") == [("7", "Boots"), ("8", None)]

    imported("renamed", **first | {"ad_history": "id,account_id,name\n7,1,Shoes"})
    assert stored("ads", "id", "name") == [("7", "Shoes"), ("8", None)]
    assert ("7", "Boots") in stored("_replaced/ads", "id", "name")


def test_a_fault_in_the_last_month_leaves_the_lake_untouched(make_workspace):
    workspace = make_workspace(tables=TABLES)
    rows = "date,account_id,ad_id,spend\n2020-01-01,1,7,1\n2020-02-01,1,7,1\n2020-02-01,1,7,2"
    with pytest.raises(BadFile):
        MetaAds().import_history("fivetran", write(workspace.folder / "export", basic_ad=rows))
    workspace.run("import", "airbyte", workspace.folder / "export", status=2)
    assert not workspace.lake.exists()


def test_an_account_that_is_purged_during_an_import_does_not_come_back(make_workspace, monkeypatch):
    workspace = make_workspace(ads=1, days=2, tables=TABLES)
    workspace.sync()
    folder, meta = write(workspace.folder / "export", **history(workspace.account)), MetaAds()
    real, purges = Step.load, [lambda: meta.purge(FORMER)]

    def after_a_purge(*arguments):
        while purges:
            purges.pop()()
        return real(*arguments)

    monkeypatch.setattr(Step, "load", after_a_purge)
    meta.import_history("fivetran", folder)
    for path in ("basic_ad_report", "ads", "ad_performance_daily"):
        assert set(workspace.table(path)["account_id"]) == {workspace.account}


def test_spend_on_a_day_that_was_synced_without_delivery_is_a_difference(make_workspace):
    workspace = make_workspace(ads=1, days=3, steady=True, tables=["basic_ad_report"])
    workspace.configure(start_date=workspace.day(9))
    workspace.sync()
    rows = f"""date,account_id,ad_id,impressions,spend
        {workspace.day(8)},{workspace.account},71,100,1.00
        {workspace.day(10)},{workspace.account},71,100,2.00"""
    result = MetaAds().import_history("fivetran", write(workspace.folder / "export", basic_ad=rows))
    assert result.differences["date_start", "spend_difference"].rows() == [(workspace.day(8), 1)]
    assert result.first_unsynced_day == workspace.day(10)


@pytest.mark.parametrize("connector", ["airbyte", "fivetran"])
def test_a_list_is_null_in_a_month_in_which_no_ad_has_it(make_workspace, connector):
    workspace = make_workspace(tables=["basic_ad_report", "ad_performance_daily"])
    days = ["2020-01-31", "2020-02-01", "2020-02-02"]
    listed = ["", '"[{""action_type"":""omni_purchase"",""value"":3}]"', ""]
    folder = write(
        workspace.folder / "export",
        ads_insights="date_start,account_id,ad_id,actions,action_values\n"
        + "".join(f"{day},1,7,{each},\n" for day, each in zip(days, listed, strict=True)),
        basic_ad="date,account_id,ad_id\n" + "".join(f"{day},1,7\n" for day in days),
        basic_ad_actions="date,ad_id,action_type,value\n2020-02-01,7,omni_purchase,3",
    )
    result = MetaAds().import_history(connector, folder)
    rows = workspace.table("ad_performance_daily").sort("date_start")
    assert rows["purchases", "purchase_value"].rows() == [(None, None), (3, None), (0, None)]
    assert any("action_values" in note for note in result.notes)


def test_a_type_that_stands_twice_without_an_index_is_refused(make_workspace):
    workspace = make_workspace(tables=["basic_ad_report"])
    write(
        workspace.folder / "export",
        basic_ad="date,account_id,ad_id\n2020-01-01,1,7",
        basic_ad_actions="date,ad_id,action_type,value\n2020-01-01,7,lead,2\n2020-01-01,7,lead,3",
    )
    assert "with its column index" in workspace.run("import", "fivetran", "export", status=2)


def test_an_import_says_which_days_it_replaces(make_workspace):
    workspace = make_workspace(tables=["basic_ad_report"])
    header = "date,account_id,ad_id,spend\n"
    write(workspace.folder / "first", basic_ad=f"{header}2020-01-01,1,7,12.5")
    write(workspace.folder / "later", basic_ad=f"{header}2020-01-01,1,7,9\n2020-01-02,1,7,1")
    assert "eplace" not in workspace.run("import", "fivetran", "first")
    for option, verb in ((["--dry-run"], "Would replace"), ([], "Replaced")):
        output = workspace.run("import", "fivetran", "later", *option)
        assert f"{verb} an earlier import's 1 day (2020-01-01), spend 12.50" in output
        assert "_replaced/" in output
