import os
import re
from datetime import date
from pathlib import Path

import pytest

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.config.model import Automation
from meta_ads_dagster.config.table_config import ANALYST_TABLES

CLEAN = """\
accounts: [123, 456]
start_date: 2025-01-01
tables:
  campaigns: {scd_type: SCD_TYPE_2}
  basic_ad_report:
  ad_insights: {level: adset, breakdowns: [age, gender], time_increment: monthly}
custom_reports:
  weekly: {level: campaign, breakdowns: [country], time_increment: 7}
"""


def by_path(settings):
    return {target.path: target for target in (*settings.objects, *settings.reports)}


def test_a_file_chooses_and_shapes_tables(load):
    settings = load(CLEAN)
    campaigns, basic, insights, weekly = by_path(settings).values()

    assert list(by_path(settings)) == ["campaigns", "basic_ad_report", "ad_insights", "weekly"]
    assert (settings.accounts, settings.derived) == (("123", "456"), ())
    assert campaigns.table.keeps_history
    assert (basic.start_date, basic.table.action_columns) == (date(2025, 1, 1), "struct")
    shapes = [
        (t.table.level, t.table.breakdowns, t.table.time_increment) for t in (insights, weekly)
    ]
    assert shapes == [("adset", ("age", "gender"), "monthly"), ("campaign", ("country",), 7)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.upper(),
        CLEAN.lower(),
        f"---\n{CLEAN}---\n",
        CLEAN + "lake:\nalerts:\nautomation: {timezone: }\n",
        CLEAN.replace("[123, 456]", "ACT_123; act_456,"),
        CLEAN.replace("[123, 456]", "['123', \" 456 \", 123,]"),
        CLEAN.replace("2025-01-01", "'2025/01/01'"),
        CLEAN.replace("[age, gender]", "'Age, Gender,'").replace(": 7", ": '7'"),
        CLEAN.replace("  campaigns", "- campaigns")
        .replace("  basic_ad_report:", "- basic_ad_report")
        .replace("  ad_insights", "- ad_insights"),
        CLEAN.replace("ad_insights: {", "ad_insights: &a {").replace(
            "weekly: {", "weekly: {<<: *a, "
        ),
    ],
)
def test_files_as_people_save_them(load, content):
    assert load(content) == load(CLEAN)


def test_a_mapping_and_json_give_the_same_as_yaml(load, write):
    expected = load("accounts: [1]\nstart_date: 2025-01-01\ntables: ads, ad_insights")
    json = write(
        '{\n\t"accounts": [1], "start_date": "2025-01-01", "tables": "ads ad_insights"}', "c.json"
    )
    mapping = {"accounts": (1,), "start_date": date(2025, 1, 1), "tables": ["ads", "ad_insights"]}
    assert load_settings(json) == load_settings(mapping) == expected


def test_an_empty_file_is_pointed_out(load):
    assert load("# lake: a").notices == ("meta_ads.yaml is empty, so the defaults apply.",)


def test_ids_keep_their_digits(load):
    ids = ("0123", "123456789012345678")
    assert load("accounts: [0123, 123456789012345678]").accounts == ids
    with pytest.raises(SettingsError, match=r"config, accounts: .* is not an ad account id"):
        load_settings({"accounts": [123456789012345678.0]})


def test_columns_and_fields(load):
    ads, basic, mine = by_path(
        load("""
        action_columns: json
        tables:
          ads: {fields: preview_shareable_link, exclude_columns: tracking_specs}
          basic_ad_report: {fields: cpp, include_columns: [cpp, actions], action_columns: map}
        custom_reports:
          mine:
            fields: [clicks]
            action_breakdowns: action_device
            action_report_time: conversion
        """)
    ).values()

    assert "preview_shareable_link" in ads.table.fields
    assert "tracking_specs" not in ads.table.fields
    assert (set(basic.table.metrics), basic.table.action_columns) == ({"cpp", "actions"}, "map")
    assert (mine.table.metrics, mine.table.action_columns) == (("clicks",), "json")
    assert mine.table.action_breakdowns == ("action_device",)
    assert mine.table.action_report_time == "conversion"


@pytest.mark.parametrize(
    ("lookback", "windows"),
    [
        (0, ()),
        (6, ("1d_click", "1d_view")),
        (7, ("7d_click", "1d_view")),
        (27, ("7d_click", "1d_view")),
        (90, ("28d_click", "1d_view")),
    ],
)
def test_a_lookback_gives_windows_to_a_configurable_report_without_any(load, lookback, windows):
    basic, insights, own, none = load(f"""
        custom_insights_lookback_window: {lookback}
        tables: [basic_ad_report, ad_insights]
        custom_reports:
          own: {{action_attribution_windows: 1d_ev, custom_insights_lookback_window: 3}}
          none: {{action_attribution_windows: []}}
        """).reports

    assert (insights.lookback_days, insights.table.windows) == (lookback, windows)
    assert basic.table.windows == ("7d_click", "1d_view")
    assert (own.lookback_days, own.table.windows) == (3, ("1d_ev",))
    assert none.table.windows == ()


def test_without_a_lookback_no_windows_are_sent(load):
    assert load("tables: [ad_insights]").reports[0].table.windows == ()


def test_custom_reports_come_on_top_of_the_default_tables(load):
    settings = load("custom_reports: {mine: }")
    assert (len(settings.objects), len(settings.reports), len(settings.derived)) == (
        9,
        23,
        len(ANALYST_TABLES),
    )


def test_analyst_tables_and_conversions(load):
    settings = load("""
        tables: [ad_directory, account_totals, ads, mine]
        custom_reports: {mine: {destination: Shop.weekly}}
        conversions: {Demos: "offsite_conversion.fb_pixel_custom.Book Demo, lead"}
        """)
    assert [table.path for table in settings.tables] == [
        "ads",
        "account_totals",
        "shop/weekly",
        "ad_directory",
    ]
    assert settings.conversions == {
        "demos": ("offsite_conversion.fb_pixel_custom.Book Demo", "lead")
    }


@pytest.mark.parametrize(
    ("top", "named", "of_ads", "of_campaigns"),
    [
        ("accounts: [1, 2, 3]", ("1", "2", "3"), None, ("2", "3")),
        ("accounts: [1, 2]", ("1", "2", "3"), ("1", "2"), ("2", "3")),
        ("accounts: [1, 2]\nexclude_accounts: 3", ("1", "2"), None, ("2",)),
        ("accounts: all\nexclude_accounts: 2", ("3",), None, ("3",)),
    ],
)
def test_a_table_gains_no_account_from_another(load, top, named, of_ads, of_campaigns):
    settings = load(top + "\ntables: {ads: , campaigns: {accounts: [2, 3]}}")
    assert settings.accounts == named
    assert [target.accounts for target in settings.objects] == [of_ads, of_campaigns]


def test_a_table_left_without_accounts_is_dropped_with_a_notice(load):
    settings = load("tables: {ads: , campaigns: {accounts: 2}}")
    assert list(by_path(settings)) == ["campaigns"]
    assert settings.notices[0].startswith("No account is set for ads")


def test_excluding_every_account_is_named_as_the_cause(load):
    with pytest.raises(SettingsError, match="after exclude_accounts"):
        load("accounts: 1\nexclude_accounts: 1").require_accounts()


@pytest.mark.parametrize(
    ("lake", "expected"),
    [
        ("data", "{cwd}/settings/data"),
        ("../data/", "{cwd}/data"),
        ("~/data", "{cwd}/home/data"),
        ("S3://Bucket/Meta/", "s3://Bucket/Meta"),
        ("abfss://lake@shop.example.com/meta", "abfss://lake@shop.example.com/meta"),
    ],
)
def test_the_lake(write, lake, expected):
    os.environ["HOME"] = str(Path.cwd() / "home")
    path = write(f"lake: {lake}", "settings/meta_ads.yaml")
    assert load_settings(path).lake == expected.format(cwd=Path.cwd())


def test_operating_options(load):
    settings = load("""
        storage_options: {AWS_REGION: eu-west-1, allow_http: true, aws_sse_kms_key_id: k}
        automation:
          enabled: no
          refresh_cron: "@daily"
          audit_cron: 30  4 * * mon
          timezone: america/new york
          accounts_per_run: 5
        alerts: {email_to: "a@example.com; b@example.com"}
        account_minutes: 0.5
        max_wait_minutes: 0
        """)
    assert settings.storage_options == {
        "AWS_REGION": "eu-west-1",
        "allow_http": "true",
        "aws_sse_kms_key_id": "k",
    }
    assert settings.automation == Automation(
        enabled=False,
        refresh_cron="0 0 * * *",
        audit_cron="30 4 * * MON",
        timezone="America/New_York",
        accounts_per_run=5,
    )
    assert settings.alerts.email_to == ("a@example.com", "b@example.com")
    assert settings.notices == ("No alert is sent by e-mail until META_ADS_SMTP_HOST is set.",)
    assert (settings.account_minutes, settings.max_wait_minutes) == (0.5, 0)


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("lake: a\nacounts: 1", "line 2, acounts", "unknown key. Did you mean accounts?"),
        ("lake: a\nlake: b", "line 2", "the key 'lake' is repeated"),
        ("tables: [ads, Ads]", "line 1, tables", "ads is repeated"),
        ("tables:\n- ads\n- campains", "line 3, tables.campains", "Did you mean campaigns?"),
        ("tables: []", "line 1, tables", "is empty"),
        ("tables:\n- ads:\n    feilds: x", "line 3, tables.ads.feilds", "Did you mean fields?"),
        ("tables:\n  ads: true", "line 2, tables.ads", "expected lines of `key: value`"),
        ("tables:\n  ads: {level: ad}", "line 2, tables.ads.level", "is for reports"),
        ("tables:\n  ads: {accounts: []}", "line 2, tables.ads.accounts", "is empty"),
        ("tables:\n  ads: {scd_type: scd_2}", "line 2, tables.ads.scd_type", "SCD_TYPE_2?"),
        ("tables:\n  ad_directory: {accounts: 1}", "line 2, tables.ad_directory", "no options"),
        (
            "tables:\n  basic_ad_report:\n    breakdowns: [age]",
            "line 3, tables.basic_ad_report.breakdowns",
            "Use a custom report",
        ),
        (
            "tables:\n  ad_insights: {scd_type: SCD_TYPE_2}",
            "line 2, tables.ad_insights.scd_type",
            "is for objects",
        ),
        (
            "custom_reports:\n  a:\n    level: ad\n    breakdowns: [contry]",
            "line 4, custom_reports.a.breakdowns",
            "'country'",
        ),
        (
            "custom_reports:\n  a: {time_increment: 0}",
            "line 2, custom_reports.a.time_increment",
            "from 1 to 90",
        ),
        ("custom_reports:\n  ads:", "line 2, custom_reports.ads", "built-in"),
        ("custom_reports:\n  ad_directory:", "line 2, custom_reports.ad_directory", "built-in"),
        ("custom_reports:\n  ../a:", "line 2, custom_reports.../a", "cannot be a name"),
        ("custom_reports:\n  a: {destination: ADS}", "line 2, custom_reports.a", "is taken"),
        ("custom_reports:\n  a: {destination: ads/a}", "line 2, custom_reports.a", "inside"),
        ("conversions:\n  leads: []", "line 2, conversions.leads", "at least one action type"),
        ("start_date: 2999-01-01", "line 1, start_date", "in the future"),
        ("lake: dbfs:/mnt/lake", "line 1, lake", "s3://bucket/path"),
        ("lake: s3:/bucket", "line 1, lake", "s3://bucket/path"),
        ("api_url: https://example.com/v27.0", "line 1, api_url", "META_ADS_API_VERSION"),
        ("account_minutes: 0", "line 1, account_minutes", "must be greater than 0"),
        ("automation: {timezone: Europe/Berln}", "line 1, automation.timezone", "Europe/Berlin?"),
        *(
            (f"alerts: {{email_to: {to}}}", "line 1, alerts.email_to", "not an e-mail address")
            for to in ("ops", "a@b.test.", "a@b..test", "a@b.test(CEO", "a@b\u200b.test")
        ),
        ("lake: a\n---\nlake: b", "line 3", "a second document"),
    ],
)
def test_a_mistake_is_one_line_with_its_place_and_cure(mistakes, text, place, words):
    [line] = mistakes(text)
    assert line.startswith(f"meta_ads.yaml, {place}: ")
    assert words in line


def test_independent_mistakes_are_reported_together(mistakes):
    assert len(mistakes("acounts: 1\nstart_date: soon\ntables: {ads: {colour: red}}")) == 3
    assert len(mistakes("tables: {adz: , ads: {fields: x}, ad_insights: {level: x}}")) == 3


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "lake: a\r\n\r\naccounts [1]\r\n# A comment.\r\ntables: ads\r\n",
            [
                "line 3, column 1: while scanning a simple key, at 'accounts [1]'",
                "line 4, column 1: could not find expected ':', at '# A comment.'",
            ],
        ),
        (
            "tables:\n\xa0\xa0ads\nlake: a",
            [
                r"line 2, column 1: while scanning a simple key, at '\xa0\xa0ads'",
                "line 3, column 1: could not find expected ':', at 'lake: a'",
            ],
        ),
        (
            "lake: a\t\naccounts: 1",
            [r"line 1, column 8: found character '\t' that cannot start any token, at 'lake: a\t'"],
        ),
        (
            "lake: 'a\naccounts: 1\n",
            [
                """line 1, column 7: while scanning a quoted scalar, at 'lake: 'a'""",
                "line 3, column 1: found unexpected end of stream, at the end of the file",
            ],
        ),
        (
            r'a: "\U99999999"',
            [r"""line 1, column 7: found a number that is out of range, at 'a: "\U99999999"'"""],
        ),
        (
            "# The token is in .env.\nclients:\n  Turkey: a: b",
            ["line 3, column 12: mapping values are not allowed here, at '  Turkey: a: b'"],
        ),
        (
            "lake: a\n accounts: 1",
            ["line 2, column 10: mapping values are not allowed here, at ' accounts: 1'"],
        ),
    ],
)
def test_a_yaml_slip_shows_the_parsers_words_and_lines(mistakes, text, said):
    assert mistakes(text) == ["meta_ads.yaml: not valid YAML.", *(f"  {line}" for line in said)]


@pytest.mark.parametrize(
    "line",
    [
        "smtp_password: hunter2: x",
        "smtp_password hunter2",
        "smtp_password: *hunter2",
        "smtp_password: !hunter2!x",
        "smtp_password:\n\thunter2",
        "apiKey: |\n  first\n\n hunter2",
        "\theartbeat_url: monitor.example.com/hunter2",
        "slack: https://hooks.example.com/services/hunter2: a",
        "AWS_SECRET_ACCESS_KEY: 'wJal/hunter2",
        "lake: 's3://user:hunter2@bucket",
        f"# {'.' * 100}\r{'.' * 105} hunter2{'A' * 40}: : x",
    ],
)
def test_a_line_that_is_shown_holds_no_secret(mistakes, line):
    shown = "\n".join(mistakes(f"accounts: 1\n{line}\ntables: ads"))
    assert "<hidden>" in shown
    assert "hunter2" not in shown


@pytest.mark.parametrize(
    ("text", "line", "kind"),
    [
        ("tables:\n  - ads\n   - campaigns", 3, "indentation"),
        ("accounts:\r\n  - 1\r\n\r\n   - 2", 4, "indentation"),
        ("tables:\n  ads:\n   campaigns:", 3, "indentation"),
        ("tables:\n  ads:\n  scd_type: SCD_TYPE_2", 3, "indentation"),
        ("tables:\n ads:\n start_date: 2025-01-01", 3, "indentation"),
        ("automation:\ntimezone: UTC", 2, "indentation"),
        ("accounts: 1\r\nlake: \x1b[1ma", 2, r"the character '\\x1b'"),
    ],
)
def test_a_slip_that_the_parser_does_not_mark_is_reported_at_its_line(mistakes, text, line, kind):
    [found] = mistakes(text)
    assert re.match(rf"meta_ads.yaml, line {line}\b.*{kind}", found)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * (2**20 + 1), "over the limit of 1 MiB"),
        (
            "k0: &k0 [x]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(60)),
            "aliases expanded",
        ),
        (f"a: &a {'x' * 500_000}\naccounts: [{'*a,' * 1000}]", "aliases expanded"),
        ("a: &a [*a]", "alias inside itself"),
        ("- " * 5000, "nested too deeply"),
        ("# caf\xe9".encode("cp1252"), "Save it as UTF-8"),
    ],
    ids=["large", "many aliases", "long aliases", "cycle", "deep", "not UTF-8"],
)
def test_a_file_past_the_limits_is_refused(mistakes, text, words):
    [line] = mistakes(text)
    assert words in line
