"""A lifelike world has the habits that it claims, and each incident shows in its answers."""

from datetime import UTC, datetime, timedelta
from statistics import mean

import pytest

from meta_ads_dagster.demo import World, incidents

NOON = datetime(2027, 3, 10, 20, tzinfo=UTC).timestamp()


class Days:
    """One account whose clock can be moved."""

    def __init__(self, *, lifelike=True, days=30, ads=3):
        self.now = NOON
        self.world = World.generate(
            1, ads, days, 4, lambda: self.now, steady=True, lifelike=lifelike
        )
        [self.id] = self.world.account_ids
        self.account, self.today = self.world.account(self.id), self.world.today(self.id)

    def wait(self, days):
        self.now += days * 86400

    def figures(self, offset):
        day = self.today + timedelta(offset)
        fields = ["spend", "impressions", "actions"]
        rows = self.world.true_insights(
            self.id, level="account", fields=fields, since=day, until=day
        )
        row = rows[0] if rows else {}
        actions = {each["action_type"]: float(each["value"]) for each in row.get("actions", ())}
        return {name: float(row.get(name, 0)) for name in fields[:2]} | actions


def test_conversions_arrive_late_and_spend_does_not():
    days = Days(ads=12)
    early = days.figures(-1)
    days.wait(14)
    late = days.figures(-1)
    assert late["spend"] == early["spend"]
    assert late["omni_add_to_cart"] > early["omni_add_to_cart"]


def test_today_grows_by_the_hour():
    days = Days()
    so_far = days.figures(0)["spend"]
    days.wait(0.25)
    assert 0 < so_far < days.figures(0)["spend"]


def test_weekdays_differ_and_creatives_tire():
    days = Days(days=211)
    rows = days.world.true_frame(days.id, until=days.today - timedelta(1))
    spend = [[], [], [], [], [], [], []]
    for day, amount in rows.select("date_start", "spend").iter_rows():
        spend[day.toordinal() % 7].append(float(amount))
    means, planned = list(map(mean, spend)), days.account.habits.weekdays
    assert means[planned.index(max(planned))] > 1.1 * means[planned.index(min(planned))]

    def click_rate(offsets):
        own = [days.figures(offset) for offset in offsets]
        return sum(each["link_click"] for each in own) / sum(each["impressions"] for each in own)

    assert click_rate(range(-50, 0, 5)) < 0.9 * click_rate(range(-210, -160, 5))


@pytest.mark.parametrize("lifelike", [False, True])
@pytest.mark.parametrize(
    ("stage", "figure", "factor"),
    [
        (incidents.stop_delivery, "impressions", 0),
        (incidents.spike_spend, "spend", 10),
        (incidents.break_tracking, "omni_purchase", 0),
        (incidents.break_tracking, "spend", 1),
    ],
)
def test_an_incident_changes_only_its_own_days(lifelike, stage, figure, factor):
    days = Days(lifelike=lifelike)
    before = {offset: days.figures(offset) for offset in (-21, -20, -19)}
    stage(days.world, days.id, days.today - timedelta(20), days.today - timedelta(20))
    assert before[-20][figure] > 0
    expected = pytest.approx(factor * before[-20][figure], rel=0.01)
    assert days.figures(-20).get(figure, 0) == expected
    assert (days.figures(-21), days.figures(-19)) == (before[-21], before[-19])


@pytest.mark.parametrize("stage", [incidents.block_account, incidents.near_spend_cap])
def test_metas_stop_lasts_until_it_is_lifted(stage):
    days = Days()
    stage(days.world, days.id)
    days.wait(3)
    incidents.lift_stops(days.world, days.id)
    assert [days.figures(offset)["spend"] > 0 for offset in (0, 2, 3)] == [True, False, True]


def test_a_rejection_outranks_a_pause():
    days = Days()
    ad = days.world.ad_ids(days.id)[0]
    incidents.reject_ad(days.world, days.id, ad)
    days.world.pause(days.id, ad)
    assert days.account.objects["ads"][ad]["effective_status"] == "DISAPPROVED"
    incidents.lift_stops(days.world, days.id)
    assert days.account.objects["ads"][ad]["effective_status"] == "PAUSED"
