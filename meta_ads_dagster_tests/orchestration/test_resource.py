"""Where the resource takes its secrets and its other fields from."""

import json
import os

import dagster as dg
import pytest

from meta_ads_dagster import DeltaIOManager, MetaAdsResource, build_definitions
from meta_ads_dagster.graph import TokenRejected

ADS = {"tables": ["ads"]}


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
        ("1", "META_ADS_ACCESS_TOKEN=new\nMETA_ADS_API_URL=http://127.0.0.1:1", "exported"),
        ("", "META_ADS_ACCESS_TOKEN=new", "exported"),
    ],
)
def test_the_env_file_wins_only_over_dagsters_own_copy_of_it(tmp_path, is_dev, env_file, expected):
    os.environ.update(META_ADS_ACCESS_TOKEN="exported", DAGSTER_IS_DEV_CLI=is_dev)
    resource = build_definitions(ADS).resources["meta_ads_api"]
    (tmp_path / ".env").write_text(env_file)
    assert resource.connection().access_token == expected


def test_a_token_for_another_api_is_never_sent_to_the_first(tmp_path):
    resource = build_definitions(ADS).resources["meta_ads_api"]
    (tmp_path / ".env").write_text("META_ADS_ACCESS_TOKEN=new\nMETA_ADS_API_URL=http://127.0.0.1:1")
    with pytest.raises(TokenRejected, match="another API"):
        resource.connection()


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
