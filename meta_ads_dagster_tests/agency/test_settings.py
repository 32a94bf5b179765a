"""Choosing tables by difference, clients, and naming accounts."""

import pytest

from meta_ads_dagster.config.accounts import select_accounts
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings

CLIENTS = {"Acme GmbH": [1, "act_2"], "Smith, Jones": {"accounts": 3}}
NAMES = {"1": "Acme US", "2": "Acme, Inc.", "3": "Shop", "4": "shop", "5": "2024", "6": ""}


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def paths(**config):
    return {table.path for table in load_settings(config).tables}


def test_tables_are_added_and_left_out_by_difference():
    default = paths()
    assert paths(extra_tables="monthly_campaign_report") == default | {"monthly_campaign_report"}
    assert paths(exclude_tables=["ad_images", "AD_DIRECTORY"]) == default - {
        "ad_images",
        "ad_directory",
    }
    assert "ad_performance_daily" not in paths(exclude_tables="basic_ad_report")
    assert paths(tables="ads", extra_tables="ad_directory") == {
        "ads",
        "ad_directory",
        "account_totals",
    }
    assert paths(custom_reports={"mine": None}, exclude_tables="mine") == default


def test_extra_tables_set_options_on_a_table_that_is_on():
    extra = {"ads": {"scd_type": "SCD_TYPE_2"}}
    assert paths(extra_tables=extra) == paths()
    settings = load_settings({"tables": {"ads": {"destination": "a"}}, "extra_tables": extra})
    assert settings.table("a").table.keeps_history


def test_only_a_table_that_is_not_enabled_is_no_longer_refreshed():
    settings = load_settings({"exclude_tables": "ads"})
    assert settings.not_refreshed("campaigns") is None
    assert "exclude_tables" in settings.not_refreshed("ads")
    assert "extra_tables" in settings.not_refreshed("monthly_campaign_report")


@pytest.mark.parametrize(
    ("config", "place"),
    [
        ({"extra_tables": "campains"}, "extra_tables.campains"),
        ({"extra_tables": {"ads": {"level": "ad"}}}, "extra_tables.ads.level"),
        ({"exclude_tables": "campains"}, "exclude_tables.campains"),
        ({"exclude_tables": "account_totals"}, "exclude_tables.account_totals"),
        ({"exclude_tables": "ads", "extra_tables": "ads"}, "exclude_tables.ads"),
        ({"exclude_tables": "ads", "extra_tables": "ad_directory"}, "ad_directory"),
        ({"clients": {"a": 1, "b": [2, 1]}}, "clients"),
        ({"clients": {"a": 1, "A": 2}}, "clients"),
        ({"clients": {"a": None}}, "clients"),
        ({"clients": ["a"]}, "clients"),
        ({"clients": {"a": "all"}}, "clients.a.accounts"),
        ({"clients": {"a": {"accounts": 1, "conversions": {"spend": "x"}}}}, "column spend"),
        ({"clients": {"a": 1}, "conversions": {"client": "x"}}, "conversions"),
        ({"reporting_currency": "EUR", "conversions": {"spend_reporting": "x"}}, "conversions"),
        ({"reporting_currency": "euro"}, "reporting_currency"),
        ({"exchange_rates": "rates.csv"}, "exchange_rates"),
        ({"extra_tables": "exchange_rates"}, "reporting_currency"),
    ],
)
def test_a_mistake_names_its_place(config, place):
    with pytest.raises(SettingsError, match=place):
        load_settings(config)


def test_clients_give_the_accounts_unless_those_are_listed():
    settings = load_settings({"clients": CLIENTS})
    assert (settings.accounts, settings.notices) == (("1", "2", "3"), ())
    assert [settings.client_of(id_) for id_ in "234"] == ["Acme GmbH", "Smith, Jones", None]

    settings = load_settings({"clients": CLIENTS, "accounts": [1, 3]})
    assert settings.accounts == ("1", "3")
    assert ["2" in notice for notice in settings.notices] == [True]


@pytest.mark.parametrize(
    ("accounts", "clients", "expected"),
    [
        ((), None, []),
        ("act_9 1,2", (), ["9", "1", "2"]),
        ([7, " acme  us"], (), ["7", "1"]),
        ("Acme, Inc.", (), ["2"]),
        ("Acme US, 3", (), ["1", "3"]),
        ("2024", (), ["5"]),
        ((), "smith, jones", ["3"]),
        ("1", ["ACME GMBH"], ["1", "2"]),
    ],
)
def test_accounts_are_chosen_by_id_name_or_client(accounts, clients, expected):
    settings = load_settings({"clients": CLIENTS})
    assert select_accounts(settings, NAMES, accounts, clients) == expected


@pytest.mark.parametrize(
    ("accounts", "clients"), [("Shop", ()), ("Acme", ()), ([""], ()), ((), "nobody"), ((), [" "])]
)
def test_a_name_that_fits_no_account_or_two_is_refused(accounts, clients):
    with pytest.raises(SettingsError):
        select_accounts(load_settings({"clients": CLIENTS}), NAMES, accounts, clients)


def test_a_new_account_without_a_client_gets_a_note(make_workspace):
    workspace = make_workspace(accounts=2, ads=1, days=2, tables=["campaigns"])
    known, new = workspace.world.account_ids
    workspace.configure(accounts="all", clients={"Acme": [known]})
    assert f"No client has account {new}," in workspace.sync()
    workspace.configure(clients={"Acme": [known], "Globex": [new]})
    assert "Note" not in workspace.sync()


def test_excluded_tables_and_their_analyst_tables_get_no_note(make_workspace):
    sources = ["ads", "ad_sets", "campaigns", "basic_ad_report"]
    workspace = make_workspace(ads=1, days=2, tables=[*sources, "ad_performance_daily"])
    workspace.sync()
    workspace.configure(tables=["ad_images"])
    assert "`tables` turns off" in workspace.sync()
    workspace.configure(exclude_tables=sources)
    assert "Note" not in workspace.sync() + workspace.run("status")
    refusal = workspace.sync("--tables", "ad_performance_daily", status=2)
    assert "take basic_ad_report out of exclude_tables" in refusal


def test_a_client_is_purged_while_excluded_and_is_not_guessed_at_once_gone(make_workspace):
    workspace = make_workspace(accounts=3, ads=1, days=2, tables=["campaigns"])
    stays, leaves, left = ids = workspace.world.account_ids
    clients = {"Acme": [stays], "Globex": [leaves]}
    workspace.configure(accounts=None, clients=clients | {"Initech": [left]})
    workspace.sync()
    workspace.configure(clients=clients, exclude_accounts=[leaves])

    refusal = workspace.run("purge", "--client", "Initech", "--yes", status=2)
    assert "--accounts" in refusal
    assert [id_ for id_ in ids if id_ in refusal] == [left]
    workspace.run("purge", "--client", "Globex", "--yes")
    workspace.sync()
    assert set(workspace.table("campaigns")["account_id"]) == {stays, left}
