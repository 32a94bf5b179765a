"""Where the resource takes its secrets and its other fields from."""

import json
import os
from pathlib import Path

import dagster as dg
import pytest
from dotenv import dotenv_values

from meta_ads_dagster import DeltaIOManager, MetaAds, MetaAdsResource, build_definitions
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.graph.errors import TokenRejected

ADS = {"tables": ["ads"]}
OLD, NEW, META = "http://127.0.0.1:1", "http://127.0.0.1:2", "https://graph.facebook.com"


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prefilled(resource):
    """The config that the launchpad shows, and sends back."""
    field = resource.get_resource_definition().config_schema.as_field()
    assert not any(each.is_secret for each in field.config_type.fields.values())
    return json.loads(field.default_value_as_json_str)


@pytest.mark.parametrize("token", ["EAAsecret", dg.EnvVar("AGENCY_TOKEN")], ids=["text", "EnvVar"])
def test_the_launchpads_config_holds_no_secret_and_works_as_it_is(token):
    os.environ["AGENCY_TOKEN"] = "EAAsecret"
    resource = MetaAdsResource(access_token=token, app_secret="app-secret")
    config = prefilled(resource)
    for secret in ("EAAsecret", "app-secret"):
        assert secret not in f"{config} {resource!r}"

    @dg.asset
    def seen(meta: MetaAdsResource):
        return meta.connection().access_token, meta.connection().app_secret

    run_config = {"resources": {"meta": {"config": config}}}
    result = dg.materialize_to_memory([seen], run_config, resources={"meta": resource})
    assert result.output_for_node("seen") == ("EAAsecret", "app-secret")


@pytest.mark.parametrize(
    ("is_dev", "env_file", "expected"),
    [
        ("1", "", "exported"),
        ("1", "\ufeffMETA_ADS_ACCESS_TOKEN=new\r\n", "new"),
        ("", "META_ADS_ACCESS_TOKEN=new", "exported"),
    ],
)
def test_the_env_file_wins_only_over_dagsters_own_copy_of_it(tmp_path, is_dev, env_file, expected):
    os.environ.update(META_ADS_ACCESS_TOKEN="exported", DAGSTER_IS_DEV_CLI=is_dev)
    resource = build_definitions(ADS).resources["meta_ads_api"]
    (tmp_path / ".env").write_text(env_file)
    assert resource.connection().access_token == expected


def write_env(**variables):
    Path(".env").write_text("".join(f"META_ADS_{k}={v}\n" for k, v in variables.items()))


def start_dagster(is_dev=True, **variables):
    """Every command of Dagster's begins by copying `.env` over the environment."""
    write_env(**variables)
    os.environ.update(dotenv_values(".env"), DAGSTER_IS_DEV_CLI="1" if is_dev else "")


def api(config=ADS, **options):
    return build_definitions(config, **options).resources["meta_ads_api"]


def sent(resource, config=None):
    """The address and the tokens that an asset gets, from Dagster's copy of the resource."""

    @dg.asset
    def seen(meta: MetaAdsResource):
        return meta.connection().api_url, [token.text for token in meta.connection().tokens]

    run_config = {"resources": {"meta": {"config": config}}} if config else None
    result = dg.materialize_to_memory([seen], run_config, resources={"meta": resource})
    return result.output_for_node("seen")


@pytest.mark.parametrize("process", ["the same", "a new one", "a new one with .env copied again"])
@pytest.mark.parametrize(
    ("is_dev", "variable"),
    [(True, "ACCESS_TOKEN"), (True, "APP_SECRET"), (False, "ACCESS_TOKEN_EMEA")],
)
def test_a_secret_pasted_as_the_address_is_deleted_never_goes_there(is_dev, variable, process):
    start_dagster(is_dev, API_URL=OLD, ACCESS_TOKEN="made-up")
    resource = api()
    assert sent(resource) == (OLD, ["made-up"])

    write_env(**{variable: "real"})
    if "copied again" in process:
        os.environ.update(dotenv_values(".env"))
    with pytest.raises(TokenRejected, match=f"META_ADS_{variable} is not sent to {OLD}.*restart"):
        sent(resource if process == "the same" else api())

    del os.environ["META_ADS_API_URL"]
    assert sent(api())[0] == META


@pytest.mark.parametrize("place", ["the settings file", "the resource", "nowhere"])
def test_a_new_token_never_goes_to_an_address_that_was_read_before_it(place):
    start_dagster(ACCESS_TOKEN="first")
    Path("meta_ads.yaml").write_text(f"api_url: {OLD}" if place == "the settings file" else "")
    resource = api(None, resource=MetaAdsResource(api_url=OLD) if place == "the resource" else None)
    assert sent(resource) == (META if place == "nowhere" else OLD, ["first"])
    old_run = prefilled(resource)

    Path("meta_ads.yaml").unlink()
    start_dagster(ACCESS_TOKEN="second", API_URL=NEW)

    for arguments in [resource], [api(None), old_run]:
        with pytest.raises(TokenRejected, match="is not sent"):
            sent(*arguments)
    assert sent(api(None)) == (NEW, ["second"])


@pytest.mark.parametrize("is_dev", [True, False])
def test_a_deleted_token_never_goes_to_the_address_that_took_its_place(is_dev):
    start_dagster(is_dev, ACCESS_TOKEN_EMEA="real")
    write_env(API_URL=NEW, ACCESS_TOKEN="made-up")
    with pytest.raises(TokenRejected, match="META_ADS_ACCESS_TOKEN_EMEA is not sent"):
        sent(api())


def test_a_token_is_replaced_at_once_beside_its_address():
    start_dagster(API_URL=OLD, ACCESS_TOKEN="first")
    resource = api()
    write_env(API_URL=f"{OLD}/", ACCESS_TOKEN="second")
    assert sent(resource) == (OLD, ["second"])


@pytest.mark.parametrize("is_dev", [True, False])
def test_python_does_not_send_a_pasted_token_to_the_deleted_address_either(make_workspace, is_dev):
    workspace = make_workspace(ads=1, days=1, **ADS)
    del os.environ["META_ADS_API_URL"], os.environ["META_ADS_ACCESS_TOKEN"]
    (start_dagster if is_dev else write_env)(API_URL=workspace.meta.url, ACCESS_TOKEN="made-up")
    before = MetaAds()
    write_env(ACCESS_TOKEN="real")
    with pytest.raises(SettingsError, match="is not sent"):
        (MetaAds() if is_dev else before).sync()
    assert workspace.meta.calls == []


def test_a_missing_token_names_its_variable():
    with pytest.raises(TokenRejected, match="AGENCY_TOKEN"):
        MetaAdsResource(access_token=dg.EnvVar("AGENCY_TOKEN")).get_client()


def test_a_resource_takes_from_the_settings_what_it_was_not_given():
    config = ADS | {"api_version": "v26.0", "max_wait_minutes": 3}
    own = MetaAdsResource(access_token=dg.EnvVar("AGENCY_TOKEN"), max_wait_minutes=20)
    resource = build_definitions(config, resource=own).resources["meta_ads_api"]
    assert (resource.api_version, resource.max_wait_minutes) == ("v26.0", 20)


@pytest.mark.parametrize(("root", "uri"), [("s3://bucket", "s3://bucket/ads"), ("", None)])
def test_the_uri_has_the_value_of_an_env_var(root, uri):
    os.environ["MY_LAKE"] = root
    defs = build_definitions(ADS, io_manager=DeltaIOManager(root_uri=dg.EnvVar("MY_LAKE")))
    specs = {spec.key.path[-1]: spec for spec in defs.resolve_all_asset_specs()}
    assert specs["ads"].metadata.get("dagster/uri") == uri
