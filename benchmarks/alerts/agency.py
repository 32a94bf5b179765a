"""Lifelike accounts that people edit from day to day. Every second one also has incidents."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import partial
from random import Random

from meta_ads_dagster.demo import World, incidents

QUARTER = (date(2027, 4, 1), date(2027, 6, 30))
FIRST_SYNC = QUARTER[0] - timedelta(28)
_HISTORY_DAYS, _ADS = 42, 12
_DOLLARS_PER_VOLUME = 0.015
_DAYS_BETWEEN_INCIDENTS = 30

# Each kind of incident, the rule that should find it, and how many days it lasts.
KINDS = {
    "No delivery": ("delivery_stopped", 4),
    "Spend 3 to 10 times as high": ("spend_spike", 2),
    "No event is tracked": ("conversions_stopped", 7),
    "Only the last event is lost": ("conversions_stopped", 7),
    "Account disabled": ("account_blocked", 4),
    "One day left under the cap": ("spend_cap_near", 4),
    "Ad rejected": ("ad_rejected", 4),
    "An ad loses 5% of its clicks a day": ("creative_fatigue", 21),
    "A campaign's results cost double": ("cost_per_result_rise", 14),
    "A quarter of a budget is spent": ("budget_off_pace", 14),
    "A schedule ends in 3 days": ("budget_ending", 4),
}


@dataclass(frozen=True)
class Incident:
    kind: str
    rule: str
    account: str
    object_id: str
    first: date
    last: date


class Agency:
    """`live` lets an account's day pass."""

    def __init__(self, accounts: int, seed: int) -> None:
        self._now = datetime.combine(FIRST_SYNC, time(20)).timestamp()
        self.world = World.generate(
            accounts,
            _ADS,
            _HISTORY_DAYS,
            seed,
            lambda: self._now,
            steady=True,
            lifelike=True,
            made_on=FIRST_SYNC,
        )
        self.incidents: list[Incident] = []
        self.quiet = self.world.account_ids[::2]
        self._random, self._kinds = Random(f"agency {seed}"), list[str]()
        self._planned: dict[tuple[str, date], list[Callable[[], object]]] = defaultdict(list)
        self._levels: dict[str, float] = defaultdict(lambda: 1)
        self._busy_until: dict[str, date] = defaultdict(lambda: date.min)
        self._next_incident = {
            account: QUARTER[0] + timedelta(self._random.randrange(9))
            for account in self.world.account_ids[1::2]
        }
        self.monthly_budgets = {id_: 30 * self._usual_spend(id_) for id_ in self.world.account_ids}
        for account in self.world.account_ids:
            self._fit_budgets(account, touch=False)

    def set_clock(self, account: str, day: date, hour: int) -> None:
        self._now = datetime.combine(day, time(hour), self.world.account(account).zone).timestamp()

    def live(self, account: str, day: date) -> None:
        self.set_clock(account, day, 12)
        for act in self._planned.pop((account, day), ()):
            act()
        if day <= self._busy_until[account]:
            return
        is_due = day >= self._next_incident.get(account, date.max)
        if not is_due:
            self._edit(account, day)
        elif not any(key[0] == account for key in self._planned):
            self._stage(account, day)

    def _edit(self, account: str, day: date) -> None:
        """What people do in an account in which nothing is wrong."""
        world, random = self.world, self._random
        campaigns = sorted({self._owner(account, ad, "campaign") for ad in self._running(account)})
        if not campaigns:
            return
        if random.random() < 1 / 10:
            holder, factor = (
                self._holder(account, self._an_ad(account)),
                1.8 ** random.uniform(-1, 1),
            )
            self._levels[holder] *= factor
            incidents.scale_budget(world, account, holder, factor)
        if random.random() < 1 / 14:
            world.pause(account, self._an_ad(account))
            world.add_ad(account)
            self._fit_budgets(account)
        if random.random() < 1 / 60:
            # A sale, or a holiday.
            last, factor = day + timedelta(random.randrange(3)), 1.8 ** random.uniform(-1, 1)
            incidents.spike_spend(world, account, day, last, factor=factor)
        chance = random.random()
        paused = campaigns if chance < 1 / 90 else [random.choice(campaigns)] * (chance < 1 / 22)
        resumed = day + timedelta(random.randint(2, 14))
        for campaign in paused:
            world.pause(account, campaign)
            self._planned[account, resumed].append(partial(world.resume, account, campaign))

    def _stage(self, account: str, day: date) -> None:
        world, random = self.world, self._random
        self._kinds = self._kinds or random.sample(list(KINDS), len(KINDS))
        kind, ad = self._kinds[-1], self._an_ad(account)
        (rule, days), holder = KINDS[kind], self._holder(account, ad)
        last, campaign = day + timedelta(days - 1), self._owner(account, ad, "campaign")
        if last > QUARTER[1]:
            return
        self._kinds.pop()
        during = {"since": day, "until": last}
        object_id, stage = {
            "delivery_stopped": (account, partial(incidents.stop_delivery, **during)),
            "spend_spike": (
                account,
                partial(incidents.spike_spend, **during, factor=3 * (10 / 3) ** random.random()),
            ),
            "conversions_stopped": (
                account,
                partial(incidents.break_tracking, **during, only_last=kind.startswith("Only")),
            ),
            "account_blocked": (account, incidents.block_account),
            "spend_cap_near": (account, incidents.near_spend_cap),
            "ad_rejected": (ad, partial(incidents.reject_ad, ad_id=ad)),
            "creative_fatigue": (ad, partial(incidents.tire_creative, ad_id=ad, **during)),
            "cost_per_result_rise": (
                campaign,
                partial(incidents.raise_cost, campaign_id=campaign, **during),
            ),
            "budget_off_pace": (holder, partial(incidents.underspend, object_id=holder, **during)),
            "budget_ending": (
                holder,
                partial(incidents.end_schedule, object_id=holder, last_day=last),
            ),
        }[rule]
        stage(world, account)
        self.incidents.append(Incident(kind, rule, account, object_id, day, last))
        self._planned[account, last + timedelta(1)].append(
            partial(incidents.lift_stops, world, account)
        )
        self._busy_until[account] = last
        self._next_incident[account] = day + timedelta(_DAYS_BETWEEN_INCIDENTS)

    def _running(self, account: str) -> list[str]:
        ads = self.world.account(account).objects["ads"]
        ended = {each.object_id for each in self.incidents if each.rule == "budget_ending"}
        return [
            id_
            for id_, ad in ads.items()
            if ad["effective_status"] == "ACTIVE" and self._holder(account, id_) not in ended
        ]

    def _an_ad(self, account: str) -> str:
        return self._random.choice(self._running(account))

    def _owner(self, account: str, ad: str, level: str) -> str:
        return self.world.account(account).owner(ad, level)["id"]

    def _holder(self, account: str, ad: str) -> str:
        has_own = "daily_budget" in self.world.account(account).owner(ad, "adset")
        return self._owner(account, ad, "adset" if has_own else "campaign")

    def _usual_spend(self, account_id: str) -> float:
        account = self.world.account(account_id)
        dollars = sum(flight.volume for flight in account.flights) * _DOLLARS_PER_VOLUME
        return dollars * account.minor_units_per_dollar / account.minor_units_per_unit

    def _fit_budgets(self, account_id: str, *, touch: bool = True) -> None:
        """Each budget is what its ads usually spend."""
        account, volumes = self.world.account(account_id), defaultdict[str, int](int)
        for flight in account.flights:
            if account.owner(flight.ad_id, "ad")["status"] == "ACTIVE":
                volumes[self._holder(account_id, flight.ad_id)] += flight.volume
        for holder, volume in volumes.items():
            dollars = volume * _DOLLARS_PER_VOLUME * self._levels[holder]
            budget = round(dollars * account.minor_units_per_dollar)
            if abs(budget / int(account.locate(holder)[1]["daily_budget"]) - 1) > 0.02:
                self.world.edit(account_id, holder, touch=touch, daily_budget=str(budget))
