import os
from pathlib import Path

import pytest

from meta_ads_dagster.config.credentials import load_connection
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings

NAMED = "META_ADS_ACCESS_TOKEN_EMEA=abc\nMETA_ADS_APP_ID_EMEA=7\nMETA_ADS_APP_SECRET_EMEA=def\n"


def tokens():
    connection = load_connection(load_settings())
    return [(each.name, each.text, each.app_id, each.app_secret) for each in connection.tokens]


@pytest.mark.parametrize(
    "text", [NAMED, NAMED.lower(), "\ufeff" + NAMED.replace("\n", " \r\n").replace("=", " = ")]
)
def test_a_named_token_is_enough_and_has_its_own_app(text):
    Path(".env").write_bytes(text.encode())
    assert tokens() == [("EMEA", "abc", "7", "def")]

    os.environ.update(
        META_ADS_ACCESS_TOKEN="main", META_ADS_APP_SECRET="own", META_ADS_ACCESS_TOKEN_apac="xyz"
    )
    assert tokens() == [
        ("", "main", None, "own"),
        ("APAC", "xyz", None, None),
        ("EMEA", "abc", "7", "def"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("=abc", '="hunter2 hunter3"', "META_ADS_ACCESS_TOKEN_EMEA"),
        ("=7", "=hunter2", "META_ADS_APP_ID_EMEA"),
        ("ACCESS_TOKEN_EMEA=abc", "ACESS_TOKEN_EMEA=hunter2", "META_ADS_ACESS_TOKEN_EMEA"),
    ],
)
def test_a_mistake_names_the_variable_and_not_its_value(old, new, named):
    Path(".env").write_text(NAMED.replace(old, new))

    with pytest.raises(SettingsError, match=named) as raised:
        tokens()

    assert "hunter2" not in str(raised.value)
