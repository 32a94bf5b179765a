"""The true answers agree with each other, and change only when told to."""

import json
from collections import Counter
from datetime import date, timedelta
from decimal import Decimal

import pytest

from meta_ads_dagster.demo import World, ads_for_size, report

ADDITIVE = ["spend", "impressions", "clicks", "actions", "action_values"]
WINDOWS = ["7d_click", "1d_view"]


def sums(rows, *keys):
    total = Counter()
    for row in rows:
        key = tuple(row[name] for name in keys)
        for name in ADDITIVE:
            figure = row.get(name, [])
            for entry in figure if isinstance(figure, list) else [{"value": figure}]:
                for window in ("value", *WINDOWS):
                    amount = Decimal(entry.get(window, 0))
                    total[key, name, entry.get("action_type"), window] += amount
    return +total


def truth(world, account, **options):
    return world.true_insights(account, fields=["ad_id", *ADDITIVE], windows=WINDOWS, **options)


@pytest.mark.parametrize(
    "breakdowns",
    ["age", "age gender", "country", "device_platform", "publisher_platform platform_position"],
)
def test_breakdowns_add_up_to_the_ads_day(world, account, breakdowns):
    since = world.today(account) - timedelta(14)
    parts = truth(world, account, since=since, breakdowns=breakdowns.split())
    whole = truth(world, account, since=since)
    assert len(parts) > len(whole)
    assert sums(parts, "ad_id", "date_start") == sums(whole, "ad_id", "date_start")


@pytest.mark.parametrize("level", ["adset", "campaign", "account"])
def test_ads_add_up_to_each_level(world, account, level):
    above = truth(world, account, level=level)
    assert sums(above, "date_start") == sums(truth(world, account), "date_start")
    assert not any("ad_id" in row for row in above)


def test_what_does_not_add_up_at_meta_does_not_here(world, account):
    def total(field, **options):
        return sum(
            int(r.get(field, 0)) for r in world.true_insights(account, fields=[field], **options)
        )

    assert total("reach", breakdowns=["age"]) > total("reach") > total("reach", level="account")
    assert total("reach") > total("reach", time_increment="monthly")
    for name in ("product_id", "comscore_market", "link_url_asset"):
        assert 0 < total("impressions", breakdowns=[name]) < total("impressions")
    assert total("impressions", breakdowns=["region"]) == total("impressions")
    assert "purchase" not in json.dumps(truth(world, account, breakdowns=["region"]))


def test_one_purchase_is_listed_under_three_types(world, account):
    purchases, figures = (
        world.true_purchases(account),
        sums(truth(world, account), "ad_id", "date_start"),
    )
    ad = world.ad_ids(account)[0]
    day = next(day for owner, day in purchases if owner == ad)
    for kind in ("purchase", "omni_purchase", "offsite_conversion.fb_pixel_purchase"):
        listed = tuple(figures[(ad, str(day)), name, kind, "value"] for name in ADDITIVE[3:])
        assert listed == purchases[ad, day]
    counts = (n for key, n in figures.items() if key[1:] == ("actions", "omni_purchase", "value"))
    assert sum(counts) == sum(count for count, _ in purchases.values())


def test_rows_have_metas_awkward_shapes(world, account):
    rows = world.true_insights(
        account, fields=["spend", "reach", "cpc", "actions"], windows=WINDOWS
    )
    idle = [row for row in rows if row["spend"] == "0"]
    assert idle
    assert all(row.keys() == {"spend", "actions", "date_start", "date_stop"} for row in idle)
    assert any("value" not in entry for row in rows for entry in row["actions"])
    assert any("region" not in row for row in world.true_insights(account, breakdowns=["region"]))


def test_ratios_follow_from_the_counts(world, account):
    fields = ["spend", "impressions", "clicks", "cpc", "cpm", "ctr"]
    for row in world.true_insights(account, level="account", fields=fields, breakdowns=["age"]):
        spend, impressions, clicks, *ratios = (float(row[name]) for name in fields)
        expected = [spend / clicks, 1000 * spend / impressions, 100 * clicks / impressions]
        assert ratios == pytest.approx(expected, abs=1e-6)


def test_reactions_are_split_and_keep_their_total(world, account):
    (row,) = world.true_insights(
        account,
        level="account",
        fields=["actions"],
        action_breakdowns=["action_reaction"],
        time_increment="all_days",
    )
    counts = {
        e.get("action_reaction"): int(e["value"])
        for e in row["actions"]
        if e["action_type"] == "post_reaction"
    }
    assert counts["like"] + counts["love"] == counts[None]


def test_days_stay_as_they_were_while_the_clock_moves(world, account, clock):
    before = truth(world, account)
    clock.now += 40 * 86_400
    after = truth(world, account, until=date(2030, 1, 1))
    assert after[: len(before)] == before
    assert after[-1]["date_start"] == "2026-07-25"


def test_a_seed_decides_the_figures(world, account, clock):
    assert truth(World.generate(clock=clock), account) == truth(world, account)
    assert truth(World.generate(clock=clock, seed=1), account) != truth(world, account)


@pytest.mark.parametrize("hours", [0, 11, 13, 18])
def test_the_first_account_has_as_many_days_as_were_asked_for_at_any_hour(clock, hours):
    clock.now += hours * 3600
    world = World.generate(accounts=1, ads=1, days=3, clock=clock)
    assert len(world.true_insights(world.account_ids[0])) == 3


def test_each_account_has_its_own_today(clock):
    world = World.generate(accounts=5, ads=1, days=3, clock=clock)
    last_days = [world.true_insights(account)[-1]["date_start"] for account in world.account_ids]
    assert last_days == ["2026-06-15"] * 3 + ["2026-06-16", "2026-06-15"]
    assert all("." not in row["spend"] for row in world.true_insights(world.account_ids[1]))


def test_buckets_count_from_since_and_are_cut_at_until(world, account):
    def periods(increment):
        span = {"since": date(2026, 5, 27), "until": date(2026, 6, 5)}
        rows = world.true_insights(account, level="account", time_increment=increment, **span)
        return [(row["date_start"][5:], row["date_stop"][5:]) for row in rows]

    assert periods(7) == [("05-27", "06-02"), ("06-03", "06-05")]
    assert periods("monthly") == [("05-27", "05-31"), ("06-01", "06-05")]
    assert periods("all_days") == [("05-27", "06-05")]


def test_corrections_reach_the_ad_and_the_totals(world, account, monkeypatch):
    monkeypatch.setattr(report, "_AD_PART", 5)
    ad, day = world.ad_ids(account)[0], date(2026, 5, 20)
    count, value = world.true_purchases(account).get((ad, day), (0, 0))
    world.add_purchase(account, ad, day, "19.99")
    world.restate_spend(account, ad, day, 12.34)
    assert world.true_purchases(account)[ad, day] == (count + 1, value + Decimal("19.99"))
    rows = truth(world, account, since=day, until=day)
    assert [row["spend"] for row in rows if row["ad_id"] == ad] == ["12.34"]
    assert sums(rows) == sums(truth(world, account, since=day, until=day, level="account"))
    world.withdraw(account, ad, day)
    assert truth(world, account, since=day, until=day) == rows[1:]


def row_of(world, account, ad, day, *fields):
    rows = world.true_insights(account, since=day, until=day, fields=["ad_id", *fields])
    return next((row for row in rows if row["ad_id"] == ad), None)


def by_type(row, field):
    return {entry["action_type"]: entry.get("value") for entry in row.get(field, [])}


def test_the_only_purchase_of_a_paused_day_moves_to_an_ad_without_spend(world, account, clock):
    ad, deleted = world.ad_ids(account)[0], world.ad_ids(account)[3]
    world.pause(account, world.account(account).owner(ad, "campaign")["id"])
    clock.now += 3 * 86_400
    paused, before = date(2026, 6, 17), date(2026, 6, 16)
    world.add_purchase(account, ad, paused, 500)
    assert world.true_frame(account, since=paused, until=paused).filter(ad_id=ad).height == 1

    world.move_purchase(account, ad, paused, deleted, before)

    assert world.true_frame(account, since=paused, until=paused).filter(ad_id=ad).is_empty()
    row = row_of(world, account, deleted, before, *ADDITIVE, "purchase_roas")
    assert (row["spend"], row["impressions"]) == ("0", "0")
    assert by_type(row, "actions")["purchase"] == "1"
    assert by_type(row, "action_values")["purchase"] == "500"
    assert "purchase_roas" not in row


def test_moved_purchases_join_those_that_are_there(world, account):
    before = world.true_purchases(account)
    source, target = sorted(before, key=before.get)[-2:]
    world.move_purchase(account, *source, *source)
    assert world.true_purchases(account) == before
    world.move_purchase(account, *source, *target)
    count, value = before.pop(source)
    before[target] = before[target][0] + count, before[target][1] + value
    assert world.true_purchases(account) == before


@pytest.mark.parametrize("value", ["0", "100.01"])
def test_a_purchases_value_is_corrected_and_its_count_stays(world, account, value):
    before = world.true_purchases(account)
    ad, day = max(before, key=before.get)
    world.set_purchase_value(account, ad, day, value)
    assert world.true_purchases(account) == before | {
        (ad, day): (before[ad, day][0], Decimal(value))
    }
    row = row_of(world, account, ad, day, "action_values")
    assert by_type(row, "action_values").get("omni_purchase", "0") == value
    by_age = truth(world, account, since=day, until=day, breakdowns=["age"])
    assert sums(by_age) == sums(truth(world, account, since=day, until=day, level="account"))
    world.withdraw(account, ad, day)
    with pytest.raises(ValueError, match="no purchase"):
        world.set_purchase_value(account, ad, day, value)


def test_invalid_clicks_take_their_actions_along(world, account):
    ad, day = world.ad_ids(account)[0], date(2026, 5, 20)
    world.add_purchase(account, ad, day, 500)
    before = row_of(world, account, ad, day, *ADDITIVE)
    world.drop_invalid_clicks(account, ad, day, 1)
    row = row_of(world, account, ad, day, *ADDITIVE, "cpc")
    assert (row["spend"], row["clicks"], row["impressions"]) == ("1", "0", before["impressions"])
    assert "cpc" not in row
    assert by_type(row, "actions")["video_view"] == by_type(before, "actions")["video_view"]
    rows = [row for row in truth(world, account, since=day, until=day) if row["ad_id"] == ad]
    after_a_click = {kind for _, _, kind, window in sums(rows) if window == "7d_click"}
    assert after_a_click == {"post_reaction", "post_engagement", "page_engagement"}


def test_a_withdrawn_day_is_in_no_report_or_total(world, account):
    day = date(2026, 5, 20)
    world.forget(account, world.ad_ids(account)[1])
    before = truth(world, account, level="account")
    world.withdraw_day(account, day)
    after = truth(world, account, level="account")
    assert after == [row for row in before if row["date_start"] != str(day)] != before
    assert world.true_frame(account, since=day, until=day, breakdowns=["age"]).is_empty()


def test_a_forgotten_ad_leaves_its_spend_in_the_totals(world, account):
    ad, totals = world.ad_ids(account)[0], truth(world, account, level="account")
    world.forget(account, ad)
    assert ad not in json.dumps([truth(world, account), world.true_objects(account, "ads")])
    assert truth(world, account, level="account") == totals


def test_a_pause_is_inherited_without_touching_the_children(world, account, clock):
    before, today = world.true_objects(account, "ads")[-1], world.today(account)
    world.pause(account, before["campaign_id"])
    assert world.true_objects(account, "ads")[-1] == before | {
        "effective_status": "CAMPAIGN_PAUSED"
    }
    clock.now += 5 * 86_400
    assert [r for r in truth(world, account) if r["ad_id"] == before["id"]][-1][
        "date_start"
    ] == str(today)


def test_new_accounts_and_ads(world, account):
    dormant, ad = world.add_account(dormant=True), world.add_ad(account)
    assert world.true_insights(dormant) == []
    assert world.true_frame(dormant).is_empty()
    assert [r["date_start"] for r in truth(world, account) if r["ad_id"] == ad] == ["2026-06-15"]


def test_the_frame_has_the_same_rows(world, account):
    fields = ["ad_id", "spend", "impressions"]
    frame = world.true_frame(account, breakdowns=["region"]).select(*fields, "region", "date_start")
    assert frame.rows() == [
        (
            r["ad_id"],
            Decimal(r["spend"]),
            int(r["impressions"]),
            r.get("region"),
            date.fromisoformat(r["date_start"]),
        )
        for r in world.true_insights(account, fields=fields, breakdowns=["region"])
    ]


def test_a_steady_world_has_seven_rows_for_each_ad_and_day(clock):
    world = World.generate(accounts=1, ads=150, days=30, steady=True, clock=clock)
    frame = world.true_frame(world.account_ids[0], breakdowns=["age", "gender"])
    assert frame.height == frame.n_unique(["ad_id", "date_start", "age", "gender"]) == 150 * 30 * 7


def test_a_size_gives_the_ads_for_about_thirty_rows_of_a_kilobyte_a_day():
    assert ads_for_size(1) == 1
    assert 2 * 45 * ads_for_size(128 * 2**20) * 30 * 1300 == pytest.approx(128 * 2**20, rel=0.1)
