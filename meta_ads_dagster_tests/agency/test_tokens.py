"""Several tokens on one lake."""

import os

import dagster as dg
import pytest

from meta_ads_dagster import MetaAds, MetaAdsResource
from meta_ads_dagster.demo import Token
from meta_ads_dagster.ledger.events import Cause
from meta_ads_dagster.ledger.messages import describe
from meta_ads_dagster.ledger.store import load_ledger

REPORT = "basic_campaign_report"
TOKENS = {name: f"EAA{name.title()}Token0123456789" for name in ("NORTH", "SOUTH", "WEST")}


@pytest.mark.slow
def test_a_dead_or_malformed_token_fails_only_its_own_accounts(make_workspace):
    workspace = make_workspace(
        accounts=4, ads=1, days=3, tables=[REPORT], meta={"echo_token": True}
    )
    workspace.configure(accounts="all")
    ids, meta = workspace.world.account_ids, workspace.meta
    north, south, west = Token({*ids[:2]}), Token({*ids[1:3]}), Token({ids[3]})
    meta.more_tokens = dict(zip(TOKENS.values(), (north, south, west), strict=True))
    del os.environ["META_ADS_ACCESS_TOKEN"]
    os.environ.update({f"META_ADS_ACCESS_TOKEN_{name}": text for name, text in TOKENS.items()})
    workspace.sync()
    workspace.assert_true()

    north.expires_at = 1
    os.environ["META_ADS_ACCESS_TOKEN_WEST"] = f"“{TOKENS['WEST']}”"
    workspace.world.restate_spend(
        ids[1], workspace.world.ad_ids(ids[1])[0], workspace.day(1), "4200"
    )
    workspace.wait(minutes=5)
    output = workspace.sync(status=1)

    workspace.assert_true()
    ledger = load_ledger(MetaAds().lake)
    failures = [each for id_ in ids for each in ledger.history(REPORT, id_).failures]
    assert {(each.account_id, each.cause) for each in failures} == {
        (ids[0], Cause.TOKEN),
        (ids[3], Cause.TOKEN),
    }
    first, second = describe(failures)
    assert ("TOKEN_NORTH" in first, "TOKEN_WEST" in second) == (True, True)
    assert ledger.account_state(ids[1]).memory.token == "META_ADS_ACCESS_TOKEN_SOUTH"
    checked = {each.subject: each.grade for each in MetaAds().check().results}
    assert [checked[f"META_ADS_ACCESS_TOKEN_{n}"] for n in TOKENS] == ["failed", "ok", "failed"]
    assert [checked[f"account {id_}"] for id_ in ids] == ["failed", "ok", "ok", "failed"]
    stored = str(workspace.table("_ledger").rows())
    assert not any(text in output + stored for text in TOKENS.values())

    north.expires_at = None
    os.environ["META_ADS_ACCESS_TOKEN_WEST"] = TOKENS["WEST"]
    workspace.sync()


def test_the_resource_takes_the_named_variables_only_with_the_unnamed_one():
    os.environ.update(META_ADS_ACCESS_TOKEN_NORTH="north", OWN="own", OTHER="other")
    named = {"eu": {"access_token": dg.EnvVar("OTHER"), "app_secret": "given-as-text"}}
    own = MetaAdsResource(access_token=dg.EnvVar("OWN"), named_tokens=named)

    def tokens(resource):
        return [(each.name, each.text, each.app_secret) for each in resource.connection().tokens]

    assert tokens(MetaAdsResource()) == [("NORTH", "north", None)]
    assert tokens(MetaAdsResource(access_token=dg.EnvVar("OWN"))) == [("", "own", None)]
    assert tokens(own) == [("", "own", None), ("EU", "other", "given-as-text")]
    assert "given-as-text" not in repr(own)
    with pytest.raises(ValueError, match="named_tokens"):
        MetaAdsResource(named_tokens={"eu": {"token": "x"}})


def test_a_sync_reads_insights_with_the_token_that_may_and_remembers_it(make_workspace):
    workspace = make_workspace(ads=1, days=3, tables=[REPORT, "campaigns"])
    meta, north = workspace.meta, TOKENS["NORTH"]
    meta.more_tokens[north] = Token({workspace.account})
    meta.insights_denied = {meta.token: {workspace.account}, north: {workspace.account}}
    os.environ["META_ADS_ACCESS_TOKEN_NORTH"] = north
    output = " ".join(workspace.sync(status=1).split())
    assert "tried were META_ADS_ACCESS_TOKEN, META_ADS_ACCESS_TOKEN_NORTH" in output

    del meta.insights_denied[north]
    workspace.sync()
    workspace.assert_true()

    workspace.sync()
    assert workspace.report_calls()
    assert {call.status for call in meta.calls} == {200}
