"""What each ad did on each day: a function of the ad and the day, plus effects and corrections."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from operator import mul

import polars as pl

from meta_ads_dagster.demo.cache import FrameCache
from meta_ads_dagster.demo.lifelike import DRAWN, Factors, Habits

# Shares of an ad's day are given in parts of this whole.
WHOLE = 1000


@dataclass
class Flight:
    """When and how an ad delivers. Days are ordinals, as in `date.toordinal`."""

    ad_id: str
    goal: str
    video: bool
    variant: int
    salt: int
    volume: int
    has_gaps: bool
    first: int
    last: int = date.max.toordinal()


@dataclass(frozen=True)
class Effect:
    """Factors on some ads' days. `ads` are places among the flights, and None stands for all."""

    ads: Collection[int] | None
    first: int
    last: int
    factors: Callable[[int], Factors]
    """By the number of days since the first."""
    is_metas: bool = False
    """Whether it is a stop that Meta has imposed, and may lift."""


def _draw(number: int) -> pl.Expr:
    """One of the ad and day's random numbers, from 0 to 1."""
    multiplier = pow(0xD1342543DE82EF95, number + 1, 2**64)
    return (pl.col("noise") * pl.lit(multiplier, pl.UInt64)).cast(pl.Float64) / 2.0**64


def _count(mean: pl.Expr, draw: int) -> pl.Expr:
    return (mean * 2 * _draw(draw) + _draw(draw + 20)).cast(pl.Int64)


def _conversions(mean: pl.Expr, goal: str, draw: int) -> pl.Expr:
    return _count(mean * _goal(goal) * pl.col("conversions"), draw)


def _price(count: str, draw: int) -> pl.Expr:
    minor_units = (pl.col(count) * (35 + 60 * _draw(draw)) * pl.col("rate")).cast(pl.Int64)
    return minor_units * pl.col("micros")


def _goal(name: str) -> pl.Expr:
    return pl.col("goal") == name


_NOISE = pl.col("noise")
_IMPRESSIONS, _LINKS, _VIEWS = pl.col("impressions"), pl.col("links"), pl.col("views")
_DELIVERY, _CLICKS, _EARLY_EVENTS = pl.col("delivery"), pl.col("clicks"), pl.col("early_events")
_IDLE = pl.col("has_gaps") & (_draw(0) < 0.08)
_WEEKEND = pl.col("day") % 7 % 6 == 0

# Each step may use the columns of the steps before it. Money is in millionths.
_MIXING = [
    {"noise": pl.col("salt") + pl.col("day").cast(pl.UInt64) * pl.lit(0x9E3779B97F4A7C15)},
    {"noise": _NOISE.xor(_NOISE // 2**30) * pl.lit(0xBF58476D1CE4E5B9)},
    {"noise": _NOISE.xor(_NOISE // 2**27)},
]
_MEASURING = [
    {
        "impressions": (
            pl.col("volume") * (1 + 0.3 * _WEEKEND) * (0.8 + 0.4 * _draw(1)) * ~_IDLE * _DELIVERY
        ).cast(pl.Int64)
    },
    {
        "spend": (_IMPRESSIONS * (0.011 + 0.008 * _draw(2)) * pl.col("rate")).cast(pl.Int64)
        * pl.col("micros"),
        "links": (_IMPRESSIONS * (0.006 + 0.012 * _draw(3)) * _CLICKS).cast(pl.Int64),
        "reactions": _count(_IMPRESSIONS * 0.004, 4),
        "views": (_IMPRESSIONS * (0.15 + 0.1 * _draw(5)) * pl.col("video")).cast(pl.Int64),
    },
    {
        "other_clicks": _LINKS // 2,
        "landings": (_LINKS * 4 // 5 * _EARLY_EVENTS).cast(pl.Int64),
        "carts": _count(_LINKS * 0.15 * _goal("sales") * _EARLY_EVENTS, 6),
        "buys_1d": _conversions(_LINKS * 0.03, "sales", 7),
        # People buy days after their click, so an ad that is idle can still have a row.
        "buys_7d": _conversions(0.7 * _DELIVERY, "sales", 8),
        "buys_view": _conversions(_LINKS * 0.01, "sales", 9),
        "leads": _conversions(_LINKS * 0.1, "leads", 10),
        "contacts": _conversions(_LINKS * 0.02, "leads", 11),
        "installs": _conversions(_LINKS * 0.2, "app", 12),
        "app_buys": _conversions(_LINKS * 0.02, "app", 13),
        "plays": _VIEWS * 3,
        "thruplays": _VIEWS * 2 // 5,
        **{f"p{part}": _VIEWS * (115 - part) // 110 for part in (25, 50, 75, 100)},
    },
    {
        f"{count}_value": _price(count, 14 + number)
        for number, count in enumerate(("buys_1d", "buys_7d", "buys_view", "app_buys"))
    },
]

MEASURES = tuple(name for step in _MEASURING for name in step)
PURCHASES = ("buys_1d", "buys_7d", "buys_view", "app_buys")
PURCHASE_VALUES = tuple(f"{count}_value" for count in PURCHASES)
OFF_META = frozenset(
    {"landings", "carts", "leads", "contacts", "installs", *PURCHASES, *PURCHASE_VALUES}
)
# Clicks, and what Meta attributes to a click and not to a view.
FROM_CLICKS = (OFF_META | {"links", "other_clicks"}) - {"contacts", "buys_view", "buys_view_value"}


class Delivery:
    """An account's delivery, frozen: later changes to the account do not reach it."""

    def __init__(
        self,
        flights: Sequence[Flight],
        corrections: Mapping[tuple[int, int], Counter[str]],
        effects: Sequence[Effect],
        *,
        habits: Habits | None,
        now: datetime,
        minor_units_per_dollar: int,
        micros_per_minor_unit: int,
        cache: FrameCache,
    ) -> None:
        self._cache, self._effects, self._habits = cache, tuple(effects), habits
        self._hour = now.toordinal() * 24 + now.hour
        self._lifelike = [replace(flight) for flight in flights] if habits else []
        self._flights = pl.DataFrame(
            [vars(flight) for flight in flights], schema_overrides={"salt": pl.UInt64}
        ).with_columns(
            ad=pl.int_range(pl.len()), rate=minor_units_per_dollar, micros=micros_per_minor_unit
        )
        self._corrections = pl.DataFrame(
            [(*key, *(change[name] for name in MEASURES)) for key, change in corrections.items()],
            schema=dict.fromkeys(("ad", "day", *MEASURES), pl.Int64),
            orient="row",
        )

    def ad_days(self, ads: range, days: range) -> pl.DataFrame:
        """The measures by `ad` (its place among the flights) and `day`."""
        return self._cache.get(
            (self, ads, days), lambda: self._plan(ads, days).collect(engine="in-memory")
        )

    def spend(self, days: range) -> dict[int, int]:
        """What each ad spent in these days, by its place among the flights."""
        rows = self._plan(range(self._flights.height), days)
        return dict(rows.group_by("ad").agg(pl.col("spend").sum()).collect().iter_rows())

    def drawn(self, ads: range, days: range) -> Iterator[tuple[float, ...]]:
        """In a lifelike account, `ad`, `day` and the `DRAWN` figures that Meta knows by now."""
        factors = self._factors(ads, days)
        for ad, flight in zip(ads, self._lifelike[ads.start : ads.stop], strict=False):
            assert self._habits
            for day in range(max(days.start, flight.first), min(days.stop, flight.last + 1)):
                figures = self._habits.ad_day(
                    flight.salt,
                    flight.volume,
                    flight.goal,
                    day,
                    day - flight.first,
                    factors.get((ad, day), Factors()),
                    max(self._hour - day * 24, 0),
                )
                yield ad, day, *figures

    def _factors(self, ads: range, days: range) -> dict[tuple[int, int], Factors]:
        """For the ads' days that an effect touches."""
        found: dict[tuple[int, int], Factors] = {}
        for effect in self._effects:
            for day in range(max(days.start, effect.first), min(days.stop, effect.last + 1)):
                own = effect.factors(day - effect.first)
                for ad in ads if effect.ads is None else effect.ads:
                    found[ad, day] = Factors(*map(mul, found.get((ad, day), Factors()), own))
        return found

    def _plan(self, ads: range, days: range) -> pl.LazyFrame:
        flights = self._flights[ads.start : ads.stop].lazy()
        calendar = pl.LazyFrame({"day": days}, schema={"day": pl.Int64})
        frame = flights.join(calendar, how="cross").filter(
            pl.col("day").is_between("first", "last")
        )
        given: Collection[str] = ()
        if self._habits:
            drawn = _by_ad_and_day(list(self.drawn(ads, days)), DRAWN)
            frame = frame.join(drawn, on=["ad", "day"]).with_columns(
                pl.col(name for name in DRAWN if name != "dollars").cast(pl.Int64),
                spend=(pl.col("dollars") * pl.col("rate")).cast(pl.Int64) * pl.col("micros"),
            )
            given = (*DRAWN, "spend")
        elif factors := [(*key, *each) for key, each in self._factors(ads, days).items()]:
            frame = frame.join(_by_ad_and_day(factors, Factors._fields), ["ad", "day"], "left")
            frame = frame.with_columns(pl.col(Factors._fields).fill_null(1))
        else:
            frame = frame.with_columns(**dict.fromkeys(Factors._fields, 1.0))
        for step in _MIXING + _MEASURING:
            frame = frame.with_columns(**{k: v for k, v in step.items() if k not in given})
        frame = frame.select("ad", "day", *MEASURES)
        if not self._corrections.is_empty():
            corrections = self._corrections.lazy().filter(
                pl.col("day").is_between(days.start, days.stop, closed="left")
            )
            frame = pl.concat([frame, corrections]).group_by("ad", "day").sum()
        # The phase decides which cell of a breakdown gets an odd click or purchase.
        phase = (pl.col("ad") * 389 + pl.col("day") * 617) % WHOLE
        return frame.join(flights.select("ad", "variant"), on="ad").with_columns(phase=phase)


def _by_ad_and_day(rows: Sequence[tuple[float, ...]], names: Sequence[str]) -> pl.LazyFrame:
    schema = {"ad": pl.Int64, "day": pl.Int64, **dict.fromkeys(names, pl.Float64)}
    return pl.LazyFrame(rows, schema=schema, orient="row")
