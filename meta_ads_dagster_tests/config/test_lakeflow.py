import json
import os
import re
from datetime import date
from pathlib import Path

import pytest
import yaml

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.config.model import Automation

PIPELINE = Path(__file__).with_name("pipeline.yaml")


def by_path(settings):
    return {target.path: target for target in (*settings.objects, *settings.reports)}


def table(name, account="1", **keys):
    return {"table": {"source_schema": account, "source_table": name, **keys}}


def options(**keys):
    return {"connector_options": {"meta_ads_options": keys}}


def pipeline(*objects, **definition):
    return {
        "catalog": "c",
        "schema": "s",
        "ingestion_definition": {"objects": list(objects), **definition},
    }


def with_jobs(**jobs):
    return load_settings(
        {"resources": {"pipelines": {"ads": pipeline(table("ads"))}, "jobs": jobs}}
    )


def test_a_pipeline_file_loads_as_it_is():
    settings = load_settings(PIPELINE)
    targets = by_path(settings)
    shop_a = [target for path, target in targets.items() if path.startswith("main/shop_a/")]
    insights, by_country = targets["main/shop_b/ad_insights"], targets["main/shop_b/by_country"]

    assert (settings.accounts, len(targets), len(shop_a)) == (("111", "222"), 33, 31)
    assert {target.accounts for target in shop_a} == {("111",)}
    assert {target.table.action_columns for target in settings.reports} == {"json"}
    assert targets["main/shop_a/basic_ad_report"].table.time_increment == 1
    assert (insights.accounts, insights.start_date) == (("222",), date(2026, 1, 1))
    assert (insights.table.breakdowns, insights.table.windows) == (("age", "gender"), ())
    assert insights.table.time_increment == "all_days"
    assert (by_country.table.name, by_country.table.time_increment) == ("by_country", 1)
    assert by_country.table.windows == ("7d_click", "1d_view")
    assert settings.automation == Automation(refresh_cron="0 0 * * *")
    assert settings.alerts.email_to == ("ops@example.com",)


@pytest.mark.parametrize("wrap", [lambda spec: spec, lambda spec: {"spec": spec, "state": "IDLE"}])
def test_the_apis_json_gives_the_same_tables(write, wrap):
    spec = yaml.safe_load(PIPELINE.read_text())["resources"]["pipelines"]["ads"]
    path = write(json.dumps(wrap(spec), indent="\t").encode("utf-8-sig"), "pipeline.json")
    assert by_path(load_settings(path)) == by_path(load_settings(PIPELINE))


@pytest.mark.parametrize("named", ["bundle", "bundle/databricks.yml"])
def test_a_bundle_with_variables_and_other_resources(write, named):
    write(
        """
        bundle: {name: shop}
        include: [resources/*.yml]
        variables:
          catalog: {default: main}
          schema: {default: "ads_${bundle.target}"}
          account: {description: The ad account.}
        targets:
          dev: {default: true, variables: {catalog: dev-lake}}
          prod: {resources: {jobs: {refresh: {name: other}}}}
        """,
        "bundle/databricks.yml",
    )
    pipelines = {
        "ads": pipeline(table("ads", "${var.account}"))
        | {"catalog": "${var.catalog}", "schema": "${var.schema}"},
        "crm": pipeline(table("Account", "objects")),
        "search": pipeline(table("keyword_report", "123")),
        "video": pipeline(table("ads", "123"), source_type="TIKTOK_ADS"),
        "cleanup": {"libraries": []},
    }
    jobs = {
        name: {
            "trigger": {"periodic": {"interval": hours, "unit": "HOURS"}},
            "tasks": [{"pipeline_task": {"pipeline_id": f"${{resources.pipelines.{name}.id}}"}}],
        }
        for name, hours in [("crm", 1), ("ads", 12)]
    }
    write(yaml.dump({"resources": {"pipelines": pipelines}}), "bundle/resources/pipelines.yml")
    write(yaml.dump({"resources": {"jobs": jobs}}, sort_keys=False), "bundle/resources/jobs.yml")

    with pytest.raises(SettingsError, match=r"pipelines\.yml, line \d+.*BUNDLE_VAR_<name>"):
        load_settings(named)
    os.environ["BUNDLE_VAR_account"] = "act_7"  # noqa: SIM112
    settings = load_settings(named)

    assert [(t.path, t.accounts) for t in settings.objects] == [("dev_lake/ads_dev/ads", ("7",))]
    assert settings.automation.refresh_cron == "0 */12 * * *"
    assert "targets.prod.resources" in settings.notices[0]
    assert re.findall(r"(\w+): skipped", str(settings.notices)) == ["crm", "search", "video"]


def test_a_folder_of_resource_files(write):
    job = {"settings": {"schedule": {"quartz_cron_expression": "0 15 6 * * ?"}}}
    write(json.dumps(pipeline(table("ads"))), "export/pipeline.json")
    write(json.dumps(job), "export/job.json")
    assert load_settings("export").automation.refresh_cron == "15 6 * * *"

    Path("export/pipeline.json").unlink()
    with pytest.raises(SettingsError, match="export: holds no Meta Ads pipeline"):
        load_settings("export")


def test_a_schemas_options_reach_the_tables_that_they_fit():
    schema = {
        "source_schema": "1",
        "table_configuration": {"exclude_columns": ["targeting", "cpm"]},
        **options(start_date="2025-01-01", custom_insights_lookback_window=28, level="campaign"),
    }
    own = table(
        "ads", "2", destination_table="flat", table_configuration={"scd_type": "SCD_TYPE_1"}
    )
    settings = load_settings(
        pipeline({"schema": schema}, own, table_configuration={"scd_type": "SCD_TYPE_2"})
    )
    tables = {path: target.table for path, target in by_path(settings).items()}

    assert {(t.start_date, t.lookback_days) for t in settings.reports} == {(date(2025, 1, 1), 28)}
    assert (tables["c/s/ad_insights"].level, tables["c/s/basic_ad_report"].level) == (
        "campaign",
        "ad",
    )
    assert [t.path for t in settings.objects if not t.table.keeps_history] == ["c/s/flat"]
    assert "targeting" not in tables["c/s/ad_sets"].schema
    assert "cpm" not in tables["c/s/basic_ad_report"].schema


def test_nested_options_supersede_flat_ones_and_empty_lists_are_unset():
    shape = {"level": "adset", "action_attribution_windows": []}
    report = options(
        level="account", custom_insights_lookback_window=1, custom_report_options=shape
    )
    [target] = load_settings(pipeline(table("ad_insights", **report))).reports
    assert (target.table.level, target.table.windows) == ("adset", ("1d_click", "1d_view"))


def test_a_custom_report_never_passes_for_a_built_in_table():
    config = pipeline(table("custom_report", destination_table="basic_ad_report"))
    [target] = load_settings(config).reports
    assert (target.path, target.table.name) == ("c/s/basic_ad_report", "custom_report")


def test_equal_tables_share_a_destination():
    settings = load_settings(
        pipeline(table("ads", "1"), table("ADS", "act_2"), table("ad_accounts", "default"))
    )
    assert settings.accounts == ("1", "2")
    assert [(t.path, t.accounts) for t in settings.objects] == [
        ("c/s/ads", ("1", "2")),
        ("c/s/ad_accounts", None),
    ]


@pytest.mark.parametrize(
    ("variable", "accounts", "tables", "notices"),
    [("222", ("222",), 2, 1), ("111,9", ("111",), 31, 2), ("all", ("111", "222"), 33, 0)],
)
def test_the_accounts_variable_narrows_a_pipeline(variable, accounts, tables, notices):
    os.environ.update(
        META_ADS_CONFIG=str(PIPELINE), META_ADS_ACCOUNT_IDS=variable, META_ADS_SMTP_HOST="mail"
    )
    settings = load_settings()

    assert (settings.accounts, settings.all_accounts) == (accounts, False)
    assert (len(by_path(settings)), len(settings.notices)) == (tables, notices)
    assert load_settings(PIPELINE).accounts == ("111", "222")


def test_the_accounts_variable_must_leave_something(mistakes):
    os.environ.update(META_ADS_CONFIG=str(PIPELINE), META_ADS_ACCOUNT_IDS="9")
    [line] = mistakes()
    assert line.startswith("META_ADS_ACCOUNT_IDS: ")
    assert "has no table for 9" in line


def test_our_own_keys_are_not_silently_ignored_in_a_pipeline_file(mistakes):
    [line] = mistakes("lake: elsewhere\n" + PIPELINE.read_text())
    assert line.startswith("meta_ads.yaml, line 1, lake: is not read in a Lakeflow file.")


def every(interval, unit):
    return {"trigger": {"periodic": {"interval": interval, "unit": unit}}}


def quartz(expression, **keys):
    return {"schedule": {"quartz_cron_expression": expression, **keys}}


@pytest.mark.parametrize(
    ("job", "cron", "is_exact"),
    [
        (every(1, "HOURS"), "0 * * * *", True),
        (every(24, "hours"), "0 0 * * *", True),
        (every(1, "WEEKS"), "0 0 * * 0", True),
        (every(5, "HOURS"), "0 */4 * * *", False),
        (every(3, "DAYS"), "0 0 * * *", False),
        (every(15, "MINUTES"), "0 * * * *", False),
        (quartz("0 30 6 ? * 2-6"), "30 6 * * 1-5", True),
        (quartz("44 0 0/6 ? * 1,7 *"), "0 0/6 * * 0,6", True),
        (quartz("0 0 6 ? * 6#3"), "0 6 * * 5#3", True),
        (quartz("0 0 6 ? * MON-FRI"), "0 6 * * MON-FRI", True),
        (quartz("0 0 6 15W * ?"), "0 */6 * * *", False),
        ({"trigger": {"file_arrival": {"url": "/Volumes/a"}}}, "0 */6 * * *", False),
    ],
)
def test_a_jobs_timing_becomes_the_schedule(job, cron, is_exact):
    settings = with_jobs(refresh=job)
    assert settings.automation.refresh_cron == cron
    assert len(settings.notices) == (0 if is_exact else 1)


def test_a_paused_job_and_a_second_one():
    paused = quartz("0 0 6 * * ?", timezone_id="Asia/Tokyo", pause_status="PAUSED")
    settings = with_jobs(first=paused, second=every(1, "HOURS"))

    assert settings.automation == Automation(
        enabled=False, refresh_cron="0 6 * * *", timezone="Asia/Tokyo"
    )
    assert "jobs.first: it is paused" in settings.notices[0]
    assert "jobs.second: its timing is not used" in settings.notices[1]


def test_a_pipelines_own_notifications_and_row_filter():
    notifications = [
        {"email_recipients": ["a@example.com"], "alerts": ["on-update-failure"]},
        {"email_recipients": ["b@example.com"], "alerts": ["on-update-success"]},
    ]
    config = pipeline(table("ads", table_configuration={"row_filter": "id > 1"}))
    settings = load_settings(config | {"notifications": notifications})

    assert settings.alerts.email_to == ("a@example.com",)
    assert "row_filter: not applied" in settings.notices[0]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([], r"objects: expected a list"),
        ([{"report": {}}], r"objects\[0\]: expected `table:` or `schema:`"),
        ([table("adsets")], r"\[0\].table.source_table: .* Did you mean ad_sets\?"),
        ([table("ads", "shop")], r"source_schema: 'shop' is not an ad account id"),
        ([{"table": {"source_table": "ads"}}], r"source_schema: is missing"),
        ([table("ads", destination_schema="../up")], r"destination_schema: .* cannot be a name"),
        ([table("ads", destination_tabel="a")], r"Did you mean destination_table\?"),
        ([table("basic_ad_report", **options(level="ad"))], r"options.level: .* custom report"),
        (
            [table("custom_report", **options(custom_report_options={"breakdowns": ["agee"]}))],
            r"custom_report_options.breakdowns: .*'age'",
        ),
        (
            [table("ad_insights"), table("ad_insights", "2", **options(level="adset"))],
            r"\[1\].table: its destination is taken .*\[0\].table",
        ),
        (
            [{"schema": {"source_schema": "1", "table_configuration": {"include_columns": "nme"}}}],
            r"include_columns: 'nme' is not a column of any .* Did you mean name\?",
        ),
    ],
)
def test_a_mistake_names_its_place_in_the_pipeline(mistakes, objects, expected):
    with pytest.raises(SettingsError, match=expected):
        load_settings(pipeline(*objects))
    [line] = mistakes(yaml.dump(pipeline(*objects)))
    assert line.startswith("meta_ads.yaml, line ")


def test_a_bundle_may_refer_to_its_own_schema(write):
    path = write(
        """
        bundle: {name: shop}
        variables: {suffix: {default: "${bundle.target}"}}
        targets: {prod: }
        resources:
          schemas:
            landing: {catalog_name: main, name: "ads_${var.suffix}"}
          pipelines:
            ads:
              ingestion_definition:
                objects:
                  - table:
                      source_schema: act_7
                      source_table: campaigns
                      destination_catalog: ${resources.schemas.landing.catalog_name}
                      destination_schema: ${resources.schemas.landing.name}
        """,
        "databricks.yml",
    )
    assert [table.path for table in load_settings(path).objects] == ["main/ads_prod/campaigns"]
