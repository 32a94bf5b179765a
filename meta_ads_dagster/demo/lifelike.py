"""Delivery with the habits of a live account: weekdays, drift, noise and late conversions.

The noise is set so that the middle account is about as noisy as one whose figures were published.
No figures on late conversions were found, so their range is wide.
"""

import math
from bisect import bisect
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import NamedTuple, Self

_DOLLARS_PER_IMPRESSION = 0.015
_LINKS_PER_IMPRESSION = 0.009
_DRIFT_DAYS = 12
_REPEATS = 0.3
"""The chance that someone who has converted does so once more, so that conversions bunch."""
_SETTLED_HOURS = 28 * 24
# By goal, each conversion and how many there are of it for one result.
_FUNNELS = {
    "sales": {"carts": 3, "buys_1d": 0.6, "buys_7d": 0.2, "buys_view": 0.2},
    "leads": {"leads": 1, "contacts": 0.2},
    "app": {"installs": 1, "app_buys": 0.1},
}
_DOLLARS_PER_RESULT = {"sales": (15, 100), "leads": (5, 40), "app": (2, 10)}
_CONVERSIONS = tuple(name for funnel in _FUNNELS.values() for name in funnel)
DRAWN = ("impressions", "dollars", "links", "landings", *_CONVERSIONS)
# What happens on a website before the conversion that an ad is optimised for.
EARLY_EVENTS = ("landings", "carts")


class Factors(NamedTuple):
    """What an incident or an edit multiplies on one ad's day."""

    delivery: float = 1
    clicks: float = 1
    conversions: float = 1
    early_events: float = 1


@dataclass(frozen=True)
class Habits:
    """What is particular to one account."""

    salt: int
    size: float
    """A factor on each ad's volume."""
    noise: float
    """A factor on every spread."""
    weekdays: tuple[float, ...]
    landing_share: float
    dearness: float
    """Where its cost per result lies in the goal's range, from 0 to 1."""
    late_share: float
    """The share of a day's conversions that Meta does not know yet when the day ends."""
    late_hours: float
    """Their mean delay from then."""

    @classmethod
    def draw(cls, random: Random) -> Self:
        swing = random.uniform(0.05, 0.25)
        weekdays = [random.lognormvariate(0, swing) for _ in range(7)]
        uploads_them = random.random() < 0.1
        return cls(
            salt=random.getrandbits(64),
            size=_between(0.08, 7, random.random()),
            noise=random.uniform(0.7, 1.4),
            weekdays=tuple(7 * each / sum(weekdays) for each in weekdays),
            landing_share=random.uniform(0.25, 0.8),
            dearness=random.random(),
            late_share=1 if uploads_them else random.uniform(0.1, 0.6),
            late_hours=random.uniform(16, 72),
        )

    def ad_day(
        self, salt: int, volume: int, goal: str, day: int, age: int, factors: Factors, hours: float
    ) -> tuple[float, ...]:
        """The `DRAWN` figures of an ad that is `age` days old, `hours` after the day began."""
        delivered, arrivals = _whole_day(self, salt, volume, goal, day, age, factors)
        impressions, dollars, links, landings = (each * min(hours / 24, 1) for each in delivered)
        hours = hours if hours < _SETTLED_HOURS else math.inf
        known = (bisect(times, hours) for times in arrivals)
        return (int(impressions), dollars, int(links), int(landings), *known)


@lru_cache(maxsize=2**15)
def _whole_day(
    habits: Habits, salt: int, volume: int, goal: str, day: int, age: int, factors: Factors
) -> tuple[tuple[float, ...], list[list[float]]]:
    """What the ad delivers, and for each conversion the hour at which Meta learns of it."""

    def of_account(name: str, daily: float, drift: float) -> float:
        return _wander(f"{habits.salt}/{name}", day, daily * habits.noise, drift * habits.noise)

    def of_ad(name: str, daily: float, drift: float) -> float:
        return _wander(f"{salt}/{name}", day, daily, drift)

    random = Random(f"{salt}/{day}")
    dollars = volume * _DOLLARS_PER_IMPRESSION * habits.weekdays[day % 7] * factors.delivery
    dollars *= of_account("spend", 0.1, 0.33) * of_ad("spend", 0.3, 0.25)
    impressions = dollars / _DOLLARS_PER_IMPRESSION * of_account("price", 0.12, 0.33)
    # Every creative tires, each at its own rate, and keeps at least half of its appeal.
    fresh = 0.5 + 0.5 * math.exp(-age * Random(salt).uniform(0, 0.02))
    appeal = fresh * of_ad("appeal", 0.1, 0.18) * factors.clicks
    clicked = impressions * _LINKS_PER_IMPRESSION * appeal * of_account("clicks", 0.12, 0.25)
    links = _poisson(random, clicked)
    landed = links * habits.landing_share * factors.early_events
    results = dollars / _between(*_DOLLARS_PER_RESULT[goal], habits.dearness) * appeal
    results *= of_account("demand", 0.15, 0.15)
    late_share = min(habits.late_share * of_account("delay", 0.3, 0), 1)

    def arrivals(name: str) -> list[float]:
        factor = factors.early_events if name in EARLY_EVENTS else factors.conversions
        hours: list[float] = []
        mean = results * _FUNNELS[goal].get(name, 0) * factor
        for _ in range(_poisson(random, mean * (1 - _REPEATS))):
            is_late = random.random() < late_share
            at = 24 + random.expovariate(1 / habits.late_hours) if is_late else 24 * random.random()
            hours.append(at)
            while random.random() < _REPEATS:
                hours.append(at)
        return sorted(hours)

    delivered = (impressions, dollars, links, min(_poisson(random, landed), links))
    return delivered, [arrivals(name) for name in _CONVERSIONS]


def _wander(key: str, day: int, daily: float, drift: float) -> float:
    """A factor around 1 with a part that is new each day, and one that moves over weeks."""
    knot, offset = divmod(day, _DRIFT_DAYS)
    part = offset / _DRIFT_DAYS
    slow = (1 - part) * _normal(f"{key}/~{knot}") + part * _normal(f"{key}/~{knot + 1}")
    return math.exp(daily * _normal(f"{key}/{day}") + drift * slow)


@lru_cache(maxsize=2**15)
def _normal(key: str) -> float:
    return Random(key).gauss()


def _poisson(random: Random, mean: float) -> int:
    if mean > 50:
        return max(round(random.gauss(mean, math.sqrt(mean))), 0)
    count, time = 0, random.expovariate(1)
    while time < mean:
        count, time = count + 1, time + random.expovariate(1)
    return count


def _between(low: float, high: float, place: float) -> float:
    """On a logarithmic scale."""
    return float(low * (high / low) ** place)
