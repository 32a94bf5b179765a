import os
from datetime import date
from pathlib import Path

import pytest

from meta_ads_dagster.config.credentials import load_connection, load_lake
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.config.model import Alerts
from meta_ads_dagster.config.variables import export_env_file, read_variable

TOKEN = "EAAB" + "x7Q" * 20
CLEAN = "META_ADS_ACCESS_TOKEN=abc\nMETA_ADS_ACCOUNT_IDS=11,22\nMETA_ADS_START_DATE=2025-01-31\n"


def test_nothing_is_needed_to_load():
    settings = load_settings()

    assert settings.lake == str(Path.cwd() / "lake")
    assert (len(settings.objects), len(settings.reports)) == (9, 22)
    assert {(t.accounts, t.start_date, t.lookback_days) for t in settings.reports} == {
        (None, None, 7)
    }
    assert (settings.api_url, settings.api_version) == ("https://graph.facebook.com", "v27.0")
    assert settings.notices == ()
    with pytest.raises(SettingsError, match="META_ADS_ACCOUNT_IDS"):
        settings.require_accounts()
    with pytest.raises(SettingsError, match="META_ADS_ACCESS_TOKEN is not set"):
        load_connection(settings)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.lower().encode(),
        CLEAN.replace("=", " = ").replace("\n", "  # a comment\n").encode(),
        CLEAN.replace("=", '=" ').replace("\n", ' "\n').encode(),
        CLEAN.replace("META_", "export META_").encode(),
        CLEAN.replace("11,22", "ACT_11; act_22;").encode(),
        f"another program's line\n{CLEAN}".encode(),
    ],
)
def test_env_files_as_people_save_them(write, content):
    write(content, ".env")
    settings = load_settings()

    assert settings.accounts == ("11", "22")
    assert settings.reports[0].start_date == date(2025, 1, 31)
    assert load_connection(settings).access_token == "abc"


def test_real_variables_win_over_the_env_file_unless_empty(write):
    write(CLEAN + "AWS_REGION_FOR_TEST=eu-west-1", ".env")
    os.environ.update(META_ADS_ACCOUNT_IDS="33", META_ADS_ACCESS_TOKEN=" ")

    assert load_settings().accounts == ("33",)
    assert read_variable("META_ADS_ACCESS_TOKEN") == "abc"


def test_loading_leaves_the_environment_alone_and_the_command_exports_the_rest(write):
    write(CLEAN + "NO_PROXY_FOR_TEST=1", ".env")
    before = dict(os.environ)
    load_connection(load_settings())
    assert os.environ == before

    export_env_file()
    assert os.environ == before | {"NO_PROXY_FOR_TEST": "1"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "new"),
        ({"META_ADS_ACCESS_TOKEN": "own"}, "own"),
        ({"META_ADS_ACCESS_TOKEN": "abc", "DAGSTER_IS_DEV_CLI": "1"}, "new"),
    ],
)
def test_a_new_token_in_the_env_file_is_used_at_once(write, environment, expected):
    write(CLEAN, ".env")
    os.environ.update(environment)
    settings = load_settings()
    write("META_ADS_ACCESS_TOKEN=new", ".env")
    assert load_connection(settings).access_token == expected


@pytest.mark.parametrize(
    ("lake", "expected"),
    [
        ("s3://bucket/lake", {"AWS_SECRET_ACCESS_KEY": "hunter2"}),
        ("gs://bucket/lake", {"GOOGLE_APPLICATION_CREDENTIALS": "key.json"}),
        ("lake", {}),
    ],
)
def test_the_lake_gets_its_stores_credentials_from_the_env_file(write, lake, expected):
    lines = ["AWS_SECRET_ACCESS_KEY=hunter2", "AWS_REGION=theirs", "AWS_ACCESS_KEY_ID=overridden"]
    write("\n".join([*lines, "GOOGLE_APPLICATION_CREDENTIALS=key.json"]), ".env")
    os.environ["AWS_ACCESS_KEY_ID"] = "own"
    settings = load_settings({"lake": lake, "storage_options": {"region": "ours"}})

    assert load_lake(settings).storage_options == {"region": "ours", **expected}
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(
    ("line", "facts"),
    [
        ("META_ADS_ACCOUNT_IDS=11", ["META_ADS_ACCOUNT_IDS", ".env", "line 1", "22"]),
        ("META_ADS_ACCOUNT_IDS=all", ["META_ADS_ACCOUNT_IDS", "line 1"]),
        ("META_ADS_SMTP_PORT=26", ["META_ADS_SMTP_PORT", "line 2, alerts.smtp_port"]),
        ("META_ADS_ACCOUNT_IDS=22,act_11", None),
        ("META_ADS_LAKE=other", None),
    ],
)
def test_a_variable_that_overrides_the_file_is_a_notice(write, load, line, facts):
    write(line, ".env")
    notices = load("accounts: [11, 22]\nalerts: {smtp_port: 25}").notices
    assert len(notices) == bool(facts)
    assert all(fact in notices[0] for fact in facts or ())


def test_a_virtual_environment_called_env_is_not_read():
    Path(".env").mkdir()
    assert load_settings().accounts == ()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            b"A=1\n\nMETA_ADS_ACCOUNT_ID=1",
            ".env, line 3: META_ADS_ACCOUNT_ID is not a setting. "
            "Did you mean META_ADS_ACCOUNT_IDS?",
        ),
        (b'META_ADS_ACCOUNT_IDS="1","2"', ".env, line 1: cannot be read. Write NAME=value"),
        (b"META_ADS_ACCOUNT_IDS=1,\n2", ".env, line 2: cannot be read"),
        (b"META_ADS_ACCESS_TOKEN: s3cr3t", ".env, line 1: cannot be read"),
        (b"META_ADS_ACCESS_TOKEN:s3cr3t", ".env, line 1: META_ADS_ACCESS_TOKEN is not a setting"),
        (CLEAN.encode("utf-16"), ".env: is not UTF-8 text. Save it as UTF-8."),
    ],
)
def test_an_env_file_that_would_lose_a_setting_is_refused(write, mistakes, content, expected):
    write(content, ".env")
    [line] = mistakes()
    assert line.startswith(expected)
    assert "s3cr3t" not in line


def test_variables_override_the_file(write):
    write(
        """
        accounts: [1]
        lake: theirs
        start_date: 2024-01-01
        alerts: {email_to: a@example.com, smtp_host: old.example.com}
        tables: {basic_ad_report: , ad_insights: {start_date: 2024-06-01}}
        """,
        "settings/shop.yaml",
    )
    os.environ.update(
        META_ADS_CONFIG="settings/shop.yaml",
        META_ADS_ACCOUNT_IDS="All",
        META_ADS_LAKE="ours",
        META_ADS_START_DATE="2025-01-01",
        META_ADS_API_URL="http://127.0.0.1:9/",
        META_ADS_API_VERSION="26",
        META_ADS_APP_ID="77",
        META_ADS_SMTP_HOST="new.example.com",
        META_ADS_SMTP_PORT="25",
        META_ADS_SMTP_USER="me",
        META_ADS_ALERT_EMAIL_FROM="b@example.com",
    )
    settings = load_settings()

    assert (settings.accounts, settings.all_accounts) == ((), True)
    assert settings.lake == str(Path.cwd() / "ours")
    assert [t.start_date for t in settings.reports] == [date(2025, 1, 1), date(2024, 6, 1)]
    assert (settings.api_url, settings.api_version) == ("http://127.0.0.1:9", "v26.0")
    assert settings.app_id == "77"
    assert settings.alerts == Alerts(
        email_to=("a@example.com",),
        email_from="b@example.com",
        smtp_host="new.example.com",
        smtp_port=25,
        smtp_user="me",
    )


def test_an_explicit_config_wins_and_the_variables_fill_its_gaps(write):
    write("tables: [ads]")
    os.environ.update(
        META_ADS_ACCOUNT_IDS="not an id", META_ADS_LAKE="other", META_ADS_START_DATE="2025-01-01"
    )
    settings = load_settings({"accounts": [11], "lake": Path("shop")})

    assert (settings.accounts, settings.lake) == (("11",), str(Path.cwd() / "shop"))
    assert len(settings.objects) == 9
    assert settings.reports[0].start_date == date(2025, 1, 1)


def test_every_bad_variable_is_one_line_that_names_it(mistakes):
    os.environ.update(
        META_ADS_ACCOUNT_IDS="act_12x",
        META_ADS_START_DATE="01/02/2026",
        META_ADS_LAKE="ftp://host/lake",
        META_ADS_API_URL="graph.facebook.com",
        META_ADS_SMTP_PORT="smtp",
    )
    assert sorted(line.partition(": ")[0] for line in mistakes()) == [
        "META_ADS_ACCOUNT_IDS",
        "META_ADS_API_URL",
        "META_ADS_LAKE",
        "META_ADS_SMTP_PORT",
        "META_ADS_START_DATE",
    ]


def test_a_missing_config_file_is_a_mistake(mistakes):
    os.environ["META_ADS_CONFIG"] = "gone.yaml"
    assert mistakes() == [
        "gone.yaml: no such config file or folder. Check the path, or META_ADS_CONFIG."
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"access_token: {TOKEN}",
        f"accounts: {TOKEN}",
        f"tables: [{TOKEN}]",
        f"start_date: [{TOKEN}",
        f"META_ADS_ACCESS_TOKEN={TOKEN}",
        "accounts: Smtp-Pass-1",
        "tables: [Smtp-Pass-1]",
        "lake: s3://key:hunter2@bucket/lake",
        "lake: abfss://c@host/lake?sig=hunter2",
        "api_url: https://me:hunter2@example.com",
        "alerts: {smtp_password: hunter2}",
        "storage_options: {AWS_SECRET_ACCESS_KEY: hunter2}",
        "storage_options: {endpoint: 'https://me:hunter2@example.com'}",
    ],
)
def test_a_misplaced_secret_is_refused_and_not_repeated(mistakes, text):
    os.environ["META_ADS_SMTP_PASSWORD"] = "Smtp-Pass-1"
    message = "\n".join(mistakes(text)).lower()
    assert not any(secret in message for secret in ("x7qx7q", "hunter2", "smtp-pass-1"))


def test_the_settings_hold_no_secret():
    os.environ.update(META_ADS_ACCESS_TOKEN=TOKEN, META_ADS_APP_SECRET="hunter2")
    settings = load_settings()

    assert TOKEN not in repr(settings)
    assert "hunter2" not in repr(settings)
    assert load_connection(settings).app_secret == "hunter2"


@pytest.mark.parametrize(
    "variables",
    [
        {"META_ADS_ACCESS_TOKEN": "hunter2", "META_ADS_API_URL": "http://example.com"},
        {"META_ADS_ACCESS_TOKEN": "hunter2\nhunter2"},
    ],
)
def test_an_unsafe_connection_is_a_settings_error(variables):
    os.environ.update(variables)
    settings = load_settings()
    with pytest.raises(SettingsError) as raised:
        load_connection(settings)
    assert "hunter2" not in str(raised.value)
