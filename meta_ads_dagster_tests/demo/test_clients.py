"""Clients that we did not write, or that run in another process."""

import json
import subprocess
import sys

import httpx
import pytest
from facebook_business.adobjects.adaccount import AdAccount
from facebook_business.api import FacebookAdsApi
from facebook_business.session import FacebookSession

from meta_ads_dagster.demo import StandIn


@pytest.fixture
def sdk(meta, monkeypatch):
    monkeypatch.setattr(FacebookSession, "GRAPH", meta.url)
    meta.require_proof = True
    session = FacebookSession(meta.app_id, meta.app_secret, meta.token)
    with session.requests:
        yield FacebookAdsApi(session)


def test_metas_sdk_pages_objects(sdk, meta, world, account, act):
    creatives = AdAccount(act, api=sdk).get_ad_creatives(fields=["name"], params={"limit": 5})
    expected = world.true_objects(account, "adcreatives")
    assert [creative["name"] for creative in creatives] == [node["name"] for node in expected]
    assert len(meta.calls) == 3


def test_metas_sdk_runs_an_async_report(sdk, world, account, act):
    fields = ["spend", "actions"]
    params = {"date_preset": "maximum", "time_increment": 1, "breakdowns": ["gender"]}
    job = AdAccount(act, api=sdk).get_insights(fields=fields, params=params, is_async=True)
    assert job.api_get()["async_status"] == "Job Completed"
    rows = [row.export_all_data() for row in job.get_result()]
    assert rows == world.true_insights(
        account, level="account", fields=fields, breakdowns=["gender"]
    )


def test_metas_sdk_sends_a_batch_whose_parts_each_count(sdk, meta, world):
    batch, answers = sdk.new_batch(), []
    for account in [*world.account_ids, "404"]:
        AdAccount(f"act_{account}", api=sdk).api_get(
            fields=["currency"],
            batch=batch,
            success=lambda response: answers.append(response.json()["currency"]),
            failure=lambda response: answers.append(response.error().api_error_subcode()),
        )
    batch.execute()
    assert answers == ["USD", "JPY", 33]
    assert len(meta.calls) == 3


def test_old_versions_are_refused(api, meta, act):
    assert api.send(f"{meta.url}/v23.0/{act}").headers["facebook-api-version"] == "v23.0"
    assert api.error(f"{meta.url}/v22.0/{act}") == (2635, None)


def test_a_misspelt_setting_is_an_error(world):
    with pytest.raises(AttributeError):
        StandIn(world).fault_rat = 0.2


def test_it_serves_from_a_process_of_its_own():
    command = [sys.executable, "-m", "meta_ads_dagster.demo", "--ads", "3", "--page-cap", "2"]
    command += ["--scopes", "ads_read"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server, httpx.Client() as http:
        try:
            details = json.loads(server.stdout.readline())
            url = f"{details['url']}/v27.0/act_{details['account_ids'][0]}/ads"
            assert len(http.get(url, params={"access_token": details["token"]}).json()["data"]) == 2
            assert http.delete(details["control_url"]).json()["calls"] == 1
            assert http.get(details["control_url"]).json()["calls"] == 0
            url = f"{details['url']}/v27.0/me/permissions"
            rows = http.get(url, params={"access_token": details["token"]}).json()["data"]
            assert [row["permission"] for row in rows if row["status"] == "granted"] == ["ads_read"]
        finally:
            server.terminate()


def test_only_the_second_token_reads_the_last_account():
    command = [sys.executable, "-m", "meta_ads_dagster.demo", "--accounts", "2", "--second-token"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server, httpx.Client() as http:
        try:
            details = json.loads(server.stdout.readline())
            answers = [
                http.get(f"{details['url']}/v27.0/act_{id_}", params={"access_token": details[key]})
                for key in ("token", "second_token")
                for id_ in details["account_ids"]
            ]
            assert [answer.is_success for answer in answers] == [True, False, False, True]
        finally:
            server.terminate()
