"""Objects over HTTP."""

from decimal import Decimal

import pytest

from meta_ads_dagster.demo import SIGNED_FIELDS, GraphError
from meta_ads_dagster.demo.vocabulary import LEVEL_OF_EDGE, NODE_TYPES, STATUSES


def with_every_status(edge):
    level = LEVEL_OF_EDGE.get(edge, "ad")
    return [
        {"field": f"{level}.effective_status", "operator": "IN", "value": sorted(STATUSES[level])}
    ]


def ids(rows):
    return {row["id"] for row in rows}


@pytest.mark.parametrize("edge", sorted(NODE_TYPES.keys() - {"account"}))
def test_each_edge_gives_its_true_objects_under_real_field_names(api, world, account, act, edge):
    expected = world.true_objects(account, edge)
    fields = sorted({name for node in expected for name in node})
    rows = api.rows(
        f"{act}/{edge}", fields=fields, filtering=with_every_status(edge), since=0, limit=5
    )
    for row in rows:
        row |= {name: row[name].partition("?")[0] for name in SIGNED_FIELDS & row.keys()}
    assert len(rows) > 1
    assert rows == expected


def test_retired_objects_are_hidden_unless_asked_for(api, meta, world, account, act):
    ads = world.ad_ids(account)
    assert set(ads) - ids(api.rows(f"{act}/ads")) == {ads[3], ads[5]}
    assert ids(api.rows(f"{act}/ads", effective_status=["ARCHIVED"])) == {ads[5]}
    assert api.error(f"{act}/ads", effective_status=["DELETED"]) == (100, 1815001)
    meta.lists_deleted_objects = False
    assert api.error(f"{act}/ads", filtering=with_every_status("ads")) == (100, 1815001)
    assert api.get(ads[3], fields="status")["status"] == "DELETED"
    world.forget(account, ads[3])
    assert api.error(ads[3]) == (100, 33)


def test_deleting_a_campaign_deletes_its_ads(api, world, account, act):
    campaign = world.true_objects(account, "campaigns")[0]["id"]
    assert ids(api.rows(f"{campaign}/ads")) == set(world.ad_ids(account)[8:])
    world.delete(account, campaign)
    assert api.rows(f"{campaign}/ads") == []
    assert len(api.rows(f"{act}/activities")) == 1 + 2 + 4


def test_incremental_reads_follow_updated_time(api, world, account, act, clock):
    touched, untouched = world.ad_ids(account)[:2]
    world.edit(account, touched, name="New")
    world.edit(account, untouched, name="Quietly new", touch=False)
    for moment, expected in ((int(clock.now) - 1, {touched}), (int(clock.now), set())):
        later = [{"field": "ad.updated_time", "operator": "GREATER_THAN", "value": moment}]
        assert ids(api.rows(f"{act}/ads", filtering=later)) == expected
        assert ids(api.rows(f"{act}/ads", updated_since=moment)) == expected
    assert len(api.rows(f"{act}/campaigns", updated_since=int(clock.now))) == 3


@pytest.mark.parametrize(("number", "minor_units", "before"), [(0, 100, 48_000), (1, 1, 7_200_000)])
def test_amount_spent_follows_delivery(api, world, clock, number, minor_units, before):
    account = world.account_ids[number]
    seen = set()
    for _ in range(2):
        shown = api.get(f"act_{account}", fields="amount_spent")["amount_spent"]
        delivered = sum(Decimal(row["spend"]) for row in world.true_insights(account))
        assert int(shown) == (before + delivered) * minor_units
        seen.add(shown)
        clock.now += 86_400
    assert len(seen) == 2


def test_budget_remaining_follows_delivery_and_updated_time_does_not(api, world, account, clock):
    ad = world.ad_ids(account)[4]
    adset = world.account(account).owner(ad, "adset")["id"]
    campaign = world.account(account).owner(world.ad_ids(account)[0], "campaign")["id"]

    def spent(level, key, since=None):
        rows = world.true_frame(account, level=level, since=since).filter(**{f"{level}_id": key})
        return rows["spend"].sum() * 100

    def left(key):
        node = api.get(key, fields="budget_remaining,updated_time")
        assert node["updated_time"] == "2026-06-15T05:00:00-0700"
        return int(node["budget_remaining"])

    world.edit(account, campaign, daily_budget="100000")
    world.edit(account, adset, daily_budget="0", lifetime_budget="9000000")
    clock.now += 86_400
    today = world.today(account)
    before = left(campaign)
    assert before == 100_000 - spent("campaign", campaign, today) < 100_000
    world.move_today(account)
    assert left(campaign) == before - 100
    assert left(adset) == 9_000_000 - spent("adset", adset)
    world.restate_spend(account, ad, today, 100_000)
    assert left(adset) == 0


def test_refusals(api, meta, world, account, act):
    assert api.error(f"{act}/ads", fields="creative_id") == (100, None)
    assert api.error(f"{act}/advideos", fields="account_id") == (100, None)
    assert api.error(f"{act}/adset") == (2500, None)
    assert api.error(act, fields="owner") == (200, None)
    assert api.error(account) == (100, 33)
    assert api.send("/", ids=act).status_code == 500
    meta.forbidden_edges["advideos"] = GraphError(1, 2853001)
    assert api.error(f"{act}/advideos") == (1, 2853001)
    meta.heavy_page_limits["ads"] = 10
    assert api.error(f"{act}/ads", limit=11) == (1, None)
    assert len(api.rows(f"{act}/ads", limit=10)) == 10
    world.deny(account)
    assert api.error(act) == (200, None)
    assert ids(api.rows("me/adaccounts")) == {f"act_{world.account_ids[1]}"}


def test_an_unreadable_creative_fails_only_its_own_page(api, meta, world, account, act):
    meta.unreadable_creatives.add(world.true_objects(account, "adcreatives")[4]["id"])
    path = f"{act}/adcreatives"
    assert len(api.get(path, fields="object_story_spec", limit=4)["data"]) == 4
    assert api.error(path, fields="object_story_spec", limit=5) == (100, 2446211)
    assert len(api.rows(path, fields="name")) == 12


def test_media_urls_differ_on_each_read(api, act):
    assert api.rows(f"{act}/adimages", fields="url") != api.rows(f"{act}/adimages", fields="url")
