"""The rows of an Insights query, computed a part at a time so that memory stays bounded."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from itertools import groupby

import polars as pl

from meta_ads_dagster.demo.account import Account, Node
from meta_ads_dagster.demo.breakdowns import ASSETS, VARIANTS, cells, share
from meta_ads_dagster.demo.delivery import PURCHASES
from meta_ads_dagster.demo.metrics import Metrics, writer_for
from meta_ads_dagster.demo.results import GOAL_OF_OPTIMIZATION, MIXED
from meta_ads_dagster.demo.vocabulary import LEVELS

Bucket = tuple[date, date]

# How many cells of ads' days make a part. Above the level of ads, they shrink to far fewer rows.
_AD_PART, _SUMMED_PART = 20_000, 200_000
_SIGNS_OF_LIFE = ("impressions", "spend", *PURCHASES)


def buckets(since: date, until: date, increment: int | str) -> tuple[Bucket, ...]:
    """The periods of a `time_increment`, counted from `since` and cut at `until`."""

    def number(day: date) -> int:
        if increment == "monthly":
            return day.year * 12 + day.month
        return 0 if increment == "all_days" else (day - since).days // int(increment)

    days = (since + timedelta(n) for n in range((until - since).days + 1))
    periods = (list(group) for _, group in groupby(days, number))
    return tuple((period[0], period[-1]) for period in periods)


@dataclass(frozen=True)
class Query:
    """What to report on."""

    level: str
    buckets: tuple[Bucket, ...]
    metrics: Metrics
    breakdowns: tuple[str, ...] = ()
    min_impressions: int = 0
    shortfall: float = 0  # The share of delivery that no value of the breakdowns gets.


class Report:
    """A query's answer as of the moment it was made, over some of an account's ads or all."""

    def __init__(
        self, account: Account, query: Query, ad_ids: Collection[str] | None = None
    ) -> None:
        self.query = query
        self._cache = account.cache
        self._delivery = account.delivery()
        self._today = account.today()
        self._heights: dict[int, int] = {}

        # The place in `labels` of the object that each ad counts towards, if it counts.
        places: dict[str, int] = {}
        labels: list[str] = []
        goals: dict[str, str] = {}
        owners: list[int | None] = []
        for flight in account.flights:
            owner = account.owner(flight.ad_id, query.level)["id"]
            counts = owner not in account.gone and (ad_ids is None or flight.ad_id in ad_ids)
            if counts and owner not in places:
                places[owner] = len(labels)
                labels.append(_label(account, flight.ad_id, query))
            optimization = account.owner(flight.ad_id, "adset").get("optimization_goal", "")
            goal = GOAL_OF_OPTIMIZATION.get(optimization, flight.goal)
            if counts and goals.setdefault(owner, goal) != goal:
                goals[owner] = MIXED
            owners.append(places[owner] if counts else None)
        self.object_ids = places.keys()
        self._owners = pl.Series(owners, dtype=pl.Int64)
        self._labels = pl.Series(labels, dtype=pl.String)
        self._goals = pl.Series(list(goals.values()), dtype=pl.String)
        self._cells = cells(query.breakdowns).height // VARIANTS
        self._parts = list(self._divide()) if labels else []

    def exceeds(self, limit: int | None) -> bool:
        """Whether there are more than `limit` rows."""
        if limit is None or len(self._labels) * len(self.query.buckets) * self._cells <= limit:
            return False
        total = 0
        for number in range(len(self._parts)):
            if number not in self._heights:
                self._heights[number] = self._sums(number, ()).collect(engine="in-memory").height
            total += self._heights[number]
            if total > limit:
                return True
        return False

    def rows(self, offset: int = 0, limit: int = 2**62) -> list[str]:
        """Rows as JSON text, in the order of their dates."""
        found: list[str] = []
        for number in range(len(self._parts)):
            if number not in self._heights or offset < self._heights[number]:
                found += self._text(number).slice(offset, limit - len(found)).to_list()
            if len(found) == limit:
                break
            offset = max(0, offset - self._heights[number])
        return found

    def frame(self) -> pl.DataFrame:
        """Each row's labels, dates and breakdown values, with its spend and impressions."""
        names = [*self.query.metrics.fields, "date_start", "date_stop"]
        members = pl.concat_str(pl.lit("{"), "label", "dates", pl.lit("}"))
        parts = [
            self._sums(number, ())
            .select(
                members.str.json_decode(pl.Struct(dict.fromkeys(names, pl.String))).struct.unnest(),
                *(
                    pl.col(name).str.json_path_match("$.id" if name in ASSETS else "$")
                    for name in self.query.breakdowns
                ),
                (pl.col("spend").cast(pl.Decimal(38, 6)) / 10**6).cast(pl.Decimal(38, 6)),
                "impressions",
            )
            .collect()
            for number in range(len(self._parts))
        ]
        schema = pl.Schema(
            dict.fromkeys([*names, *self.query.breakdowns], pl.String())
            | {"spend": pl.Decimal(38, 6), "impressions": pl.Int64()}
        )
        rows = pl.concat([schema.to_frame(), *parts])
        return rows.with_columns(pl.col("date_start", "date_stop").str.to_date("%Y-%m-%d"))

    def _divide(self) -> Iterator[tuple[range, tuple[Bucket, ...]]]:
        periods = tuple(bucket for bucket in self.query.buckets if bucket[0] <= self._today)
        ads, by_ad = len(self._owners), self.query.level == "ad"
        days = max(((last - first).days + 1 for first, last in periods), default=1)
        room = max(1, (_AD_PART if by_ad else _SUMMED_PART) // (self._cells * days))
        periods_at_once, ads_at_once = max(1, room // ads), room if by_ad else ads
        for start in range(0, len(periods), periods_at_once):
            for ad in range(0, ads, ads_at_once):
                some = range(ad, min(ad + ads_at_once, ads))
                yield some, periods[start : start + periods_at_once]

    def _sums(self, number: int, measures: Collection[str]) -> pl.LazyFrame:
        """One part's rows, as sums of the measures."""
        query, (ads, periods) = self.query, self._parts[number]
        calendar = pl.DataFrame(
            [
                (day, f'"date_start":"{first}","date_stop":"{last}"')
                for first, last in periods
                for day in range(first.toordinal(), min(last, self._today).toordinal() + 1)
            ],
            schema={"day": pl.Int64, "dates": pl.String},
            orient="row",
        )
        days = calendar["day"].sort()
        rows = self._delivery.ad_days(ads, range(days[0], days[-1] + 1)).lazy()
        names = sorted({*measures, *_SIGNS_OF_LIFE})
        if query.breakdowns:
            rows = rows.join(cells(query.breakdowns, query.shortfall).lazy(), on="variant")
            rows = rows.with_columns(_share(name, query.breakdowns) for name in names)
        rows = rows.with_columns(owner=pl.lit(self._owners).gather("ad")).drop_nulls("owner")
        keys = ["dates", "owner", *query.breakdowns]
        rows = rows.join(calendar.lazy(), on="day").group_by(keys).agg(pl.col(names).sum())
        rows = rows.filter(
            pl.sum_horizontal(_SIGNS_OF_LIFE) > 0, pl.col("impressions") >= query.min_impressions
        )
        if keys == ["dates", "owner"] and _has_empty_days(query):
            every = calendar.lazy().select(pl.col("dates").unique())
            rows = every.join(rows, on="dates", how="left").fill_null(0)
        return rows.sort(keys).with_columns(
            label=pl.lit(self._labels).gather("owner"), goal=pl.lit(self._goals).gather("owner")
        )

    def _text(self, number: int) -> pl.Series:
        text = self._cache.get((self, number), lambda: self._write(number)).to_series()
        self._heights[number] = len(text)
        return text

    def _write(self, number: int) -> pl.DataFrame:
        writer = writer_for(self.query.metrics)
        rows = self._sums(number, writer.measures)
        for stage in writer.stages:
            rows = rows.with_columns(stage)
        values = [pl.lit(f'"{name}":') + pl.col(name) for name in self.query.breakdowns]
        members = pl.concat_str(*writer.members, *values, "dates", separator=",", ignore_nulls=True)
        text = pl.concat_str(pl.lit("{"), "label", members, pl.lit("}"))
        # The plan is already lean, and for a small report optimising it costs more than running it.
        return rows.select(text).collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())


_share = cache(share)


def _has_empty_days(query: Query) -> bool:
    """Asked for this field, Meta gives an account a row of zeros for each day without delivery."""
    return query.level == "account" and "attribution_setting" in query.metrics.fields


def _label(account: Account, ad_id: str, query: Query) -> str:
    """The members of a row that describe its object, each followed by a comma."""
    known: Node = {"account_currency": account.node["currency"]}
    for level in LEVELS[: LEVELS.index(query.level) + 1]:
        node = account.owner(ad_id, level)
        known[f"{level}_id"], known[f"{level}_name"] = node["id"].removeprefix("act_"), node["name"]
        for name in ("objective", "buying_type", "optimization_goal"):
            known[name] = node.get(name, known.get(name))
        for name in ("created_time", "updated_time"):
            known[name] = "0" if level == "account" else node[name][:10]
    known["attribution_setting"] = "1d_view_7d_click"
    return "".join(
        f'"{name}":{json.dumps(known[name])},' for name in query.metrics.fields if known.get(name)
    )
