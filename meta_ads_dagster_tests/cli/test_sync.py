"""What `meta-ads sync` tells the user."""

import os
import re

import dagster as dg
import pytest


def test_it_ends_with_rows_calls_and_time(make_workspace):
    workspace = make_workspace(days=3, tables=["basic_ad_report"])
    output = workspace.sync("--verbose")
    rows, totals = (workspace.table(name).height for name in ("basic_ad_report", "account_totals"))
    assert re.search(rf"basic_ad_report +{rows}", output)
    assert re.search(
        rf"{rows + totals} rows, {len(workspace.meta.calls)} API calls, [\d.]+ s", output
    )


@pytest.mark.parametrize(
    ("variables", "options", "said"),
    [
        ({"META_ADS_ACCESS_TOKEN": ""}, [], "META_ADS_ACCESS_TOKEN"),
        ({}, ["--full-refresh", "--tables", ""], "--tables is empty"),
        ({"META_ADS_ACCOUNT_IDS": "act_12x"}, [], "'act_12x' is not an ad account id"),
        ({"META_ADS_API_URL": "http://example.invalid"}, [], "https"),
        ({}, ["--accounts", "12x"], "'12x' is not an ad account id"),
        ({}, ["--tables", "basic_ad_repor"], "Did you mean basic_ad_report?"),
        ({}, ["--tables", "ad_activities"], "ad_activities is not enabled"),
        ({}, ["--accounts", "act_55"], "exclude account 55"),
        ({"META_ADS_LAKE": "data\new\table"}, [], "single quotes"),
        ({}, ["--from", "2027-05-01"], "comes after today"),
        ({}, ["--from", "01/02/2027"], "more than one day"),
        ({}, ["--from", "2027-03-16", "--to", "2027-03-15"], "comes after --to"),
    ],
)
def test_bad_settings_are_one_line_and_nothing_is_done(make_workspace, variables, options, said):
    workspace = make_workspace(exclude_accounts=[55])
    os.environ.update(variables)
    (line,) = workspace.sync(*options, status=2).splitlines()
    assert said.lower() in line.lower()
    assert not workspace.meta.calls
    assert not workspace.lake.exists()


def test_a_dry_run_foresees_a_changed_definition_and_status_names_tables_turned_off(make_workspace):
    workspace = make_workspace(days=2, tables=["ad_insights", "campaigns"])
    workspace.sync()
    workspace.configure(tables={"ad_insights": {"level": "adset"}})
    assert "--full-refresh --tables ad_insights" in workspace.sync("--dry-run")
    assert "campaigns is not enabled" in workspace.run("status")


@pytest.mark.slow
def test_its_runs_are_on_the_users_instance(make_workspace):
    workspace = make_workspace(days=2, tables=["campaigns", "basic_ad_report"])
    (home := workspace.folder / "dagster").mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    os.environ["DAGSTER_HOME"] = str(home)
    workspace.sync()
    with dg.DagsterInstance.get() as instance:
        assert [run.is_success for run in instance.get_runs()] == [True, True]
        partitions = {
            name: instance.get_materialized_partitions(dg.AssetKey(["meta_ads", name]))
            for name in workspace.config["tables"]
        }
    assert partitions == {
        "campaigns": {"2027-03-16", "2027-03-17"},
        "basic_ad_report": {"2027-03-16", "2027-03-17"},
    }


def test_the_verdict_names_a_report_that_failed_alone(make_workspace):
    workspace = make_workspace(ads=1, days=3, steady=True, tables=["basic_ad_report"])
    workspace.configure(custom_reports={"refused": {"breakdowns": ["country", "age"]}})
    assert "3 could not be synced in refused." in workspace.sync(status=1)
