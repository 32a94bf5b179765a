"""Everything that the stand-in knows: the true answers, and the ways to change them."""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from copy import deepcopy
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, Self

import polars as pl

from meta_ads_dagster.demo.account import TIME_FORMAT, Account, Node
from meta_ads_dagster.demo.cache import FrameCache
from meta_ads_dagster.demo.delivery import FROM_CLICKS, MEASURES, PURCHASE_VALUES, PURCHASES, Effect
from meta_ads_dagster.demo.lifelike import Factors
from meta_ads_dagster.demo.metrics import Metrics
from meta_ads_dagster.demo.report import Query, Report, buckets
from meta_ads_dagster.demo.seeding import Seeder, first_accounts_date, log_activity
from meta_ads_dagster.demo.vocabulary import LEVELS, OPT_IN_FEATURES

Money = Decimal | float | str

# The JSON of the 21 prebuilt reports and `ad_insights`, with equal requests shared.
_BYTES_PER_AD_DAY = 39_000
_MANAGED = ("campaigns", "adsets", "ads")


def ads_for_size(size: int, accounts: int = 2, days: int = 45) -> int:
    """How many ads an account needs for a load of the default tables to move about `size` bytes."""
    return max(1, round(size / (accounts * days * _BYTES_PER_AD_DAY)))


class World:
    """Seeded ad accounts whose delivery goes on as the clock advances."""

    def __init__(
        self,
        ads: int,
        days: int,
        seed: int,
        clock: Callable[[], float],
        *,
        steady: bool,
        lifelike: bool,
        made_on: date,
    ) -> None:
        self.clock = clock
        self.made_on = made_on
        self.first_day = made_on - timedelta(days - 1)
        self._ads, self._days, self._seed, self._steady = ads, days, seed, steady
        self._lifelike = lifelike
        self._seeders: dict[str, Seeder] = {}
        self._cache = FrameCache()

    @classmethod
    def generate(
        cls,
        accounts: int = 2,
        ads: int = 12,
        days: int = 45,
        seed: int = 0,
        clock: Callable[[], float] = time.time,
        *,
        steady: bool = False,
        lifelike: bool = False,
        made_on: date | None = None,
    ) -> Self:
        """Accounts with `ads` ads each and `days` days of history, up to the first one's today.

        An account's first ad sells, and delivers every day. Its fourth is deleted and its sixth
        archived. With `steady`, every ad is active and delivers every day. With `lifelike`,
        accounts differ in size and are noisy, today grows by the hour, and conversions come late.
        With `made_on`, it is the world that was generated on that day, and has lived on since.
        """
        if ads < 1 or days < 1:
            raise ValueError("A world needs at least one ad and one day.")
        made_on = made_on or first_accounts_date(clock())
        world = cls(ads, days, seed, clock, steady=steady, lifelike=lifelike, made_on=made_on)
        for _ in range(accounts):
            world.add_account()
        return world

    @property
    def account_ids(self) -> list[str]:
        """The accounts' ids, without `act_`."""
        return list(self._seeders)

    def account(self, account_id: str) -> Account:
        """An account's state."""
        return self._seeders[account_id.removeprefix("act_")].account

    def today(self, account_id: str) -> date:
        """The date in the account's time zone."""
        return self.account(account_id).today()

    def ad_ids(self, account_id: str) -> list[str]:
        """The account's ads, oldest first."""
        return list(self.account(account_id).objects["ads"])

    def find(self, object_id: str) -> tuple[Account, str, Node] | None:
        """An object with its account and edge, unless Meta has forgotten it."""
        for seeder in list(self._seeders.values()):
            for edge, nodes in seeder.account.objects.items():
                if object_id in nodes and object_id not in seeder.account.gone:
                    return seeder.account, edge, nodes[object_id]
        return None

    def true_insights(
        self,
        account_id: str,
        *,
        level: str = "ad",
        since: date | None = None,
        until: date | None = None,
        fields: Sequence[str] = ("impressions", "spend"),
        breakdowns: Sequence[str] = (),
        action_breakdowns: Sequence[str] = ("action_type",),
        windows: Sequence[str] = (),
        time_increment: int | str = 1,
    ) -> list[Node]:
        """Rows in Meta's shape, for ads of every status, free of limits, retention and opt-ins."""
        metrics = Metrics(tuple(dict.fromkeys(fields)), tuple(action_breakdowns), tuple(windows))
        report = self._report(account_id, level, since, until, time_increment, metrics, breakdowns)
        return [json.loads(row) for row in report.rows()]

    def true_frame(
        self,
        account_id: str,
        *,
        level: str = "ad",
        since: date | None = None,
        until: date | None = None,
        breakdowns: Sequence[str] = (),
        time_increment: int | str = 1,
    ) -> pl.DataFrame:
        """The same rows' ids, dates, breakdown values (an asset's id), spend and impressions."""
        ids = Metrics(tuple(f"{name}_id" for name in LEVELS[: LEVELS.index(level) + 1]))
        return self._report(
            account_id, level, since, until, time_increment, ids, breakdowns
        ).frame()

    def true_objects(self, account_id: str, edge: str) -> list[Node]:
        """An edge's objects of every status, with unsigned media URLs; or `account`, itself."""
        account = self.account(account_id)
        return deepcopy([account.with_moving_fields(edge, node) for node in account.listed(edge)])

    def true_purchases(self, account_id: str) -> dict[tuple[str, date], tuple[int, Decimal]]:
        """The number and value of purchases, web and app together, by ad id and day."""
        return {
            key: (count, Decimal(sum(events[name] for name in PURCHASE_VALUES)) / 10**6)
            for key, events in self.true_events(account_id).items()
            if (count := sum(events[name] for name in PURCHASES))
        }

    def true_events(self, account_id: str) -> dict[tuple[str, date], dict[str, int]]:
        """The raw measures behind every answer, by ad id and day. Money is in millionths."""
        account, ad_ids = self.account(account_id), self.ad_ids(account_id)
        days = range(self.first_day.toordinal(), account.today().toordinal() + 1)
        rows = account.delivery().ad_days(range(len(ad_ids)), days)
        return {
            (ad_ids[row["ad"]], date.fromordinal(row["day"])): {n: row[n] for n in MEASURES}
            for row in rows.iter_rows(named=True)
            if ad_ids[row["ad"]] not in account.gone
        }

    def add_account(self, *, ads: int | None = None, dormant: bool = False) -> str:
        """Add an account with the same history as the others, or with no delivery at all."""
        seeder = Seeder(
            len(self._seeders),
            self._seed,
            self.first_day,
            self.clock,
            self._cache,
            lifelike=self._lifelike,
        )
        seeder.fill(ads or self._ads, self._days, steady=self._steady, dormant=dormant)
        self._seeders[seeder.account.id] = seeder
        return seeder.account.id

    def add_ad(self, account_id: str) -> str:
        """Create an ad, which delivers from today."""
        account = self.account(account_id)
        ad = self._seeders[account.id].add_ad(
            account.today(), has_gaps=False, created=account.now()
        )
        account.inherit_statuses()
        account.changed()
        return str(ad["id"])

    def add_purchase(self, account_id: str, ad_id: str, day: date, value: Money) -> None:
        """Attribute one more web purchase to an ad's day."""
        self._correct(account_id, ad_id, day, {"buys_7d": 1, "buys_7d_value": _micros(value)})

    def move_purchase(
        self, account_id: str, ad_id: str, day: date, to_ad_id: str, to_day: date
    ) -> None:
        """Attribute all purchases of an ad's day to another ad or day, which needs no spend."""
        before = self._measures(account_id, ad_id, day)
        moved = {name: before[name] for name in (*PURCHASES, *PURCHASE_VALUES)}
        self._correct(account_id, to_ad_id, to_day, moved)
        self._correct(account_id, ad_id, day, {name: -amount for name, amount in moved.items()})

    def set_purchase_value(self, account_id: str, ad_id: str, day: date, value: Money) -> None:
        """Set what the purchases of an ad's day are worth together. Their number stays."""
        before = self._measures(account_id, ad_id, day)
        count, left = sum(before[name] for name in PURCHASES), _micros(value)
        if not count:
            raise ValueError(f"Ad {ad_id} has no purchase on {day}. Add one first.")
        change = {}
        for name in filter(before.get, PURCHASES):
            part = left * before[name] // count
            change[f"{name}_value"] = part - before[f"{name}_value"]
            count, left = count - before[name], left - part
        self._correct(account_id, ad_id, day, change)

    def drop_invalid_clicks(self, account_id: str, ad_id: str, day: date, spend: Money) -> None:
        """Take away the clicks of an ad's day and the actions that followed, and set its spend."""
        before = self._measures(account_id, ad_id, day)
        self._correct(account_id, ad_id, day, {name: -before[name] for name in FROM_CLICKS})
        self.restate_spend(account_id, ad_id, day, spend)

    def restate_spend(self, account_id: str, ad_id: str, day: date, spend: Money) -> None:
        """Set the spend of an ad's day."""
        before = self._measures(account_id, ad_id, day)["spend"]
        self._correct(account_id, ad_id, day, {"spend": _micros(spend) - before})

    def withdraw(self, account_id: str, ad_id: str, day: date) -> None:
        """Take an ad's day out of every report and total."""
        before = self._measures(account_id, ad_id, day)
        self._correct(account_id, ad_id, day, {name: -before[name] for name in MEASURES})

    def withdraw_day(self, account_id: str, day: date) -> None:
        """Take the day of every ad out of every report and total."""
        for ad_id in self.ad_ids(account_id):
            self.withdraw(account_id, ad_id, day)

    def move_today(self, account_id: str) -> None:
        """Let the account's first ad deliver a little more today."""
        more = {"impressions": 100, "spend": _micros(1), "links": 1}
        self._correct(account_id, self.ad_ids(account_id)[0], self.today(account_id), more)

    def edit(self, account_id: str, object_id: str, *, touch: bool = True, **fields: Any) -> None:
        """Set an object's fields; None unsets one. Without `touch`, `updated_time` stays."""
        account = self.account(account_id)
        edge, node = account.locate(object_id)
        for name, value in fields.items():
            node[name] = value
            if value is None:
                del node[name]
        if touch and "updated_time" in node and "updated_time" not in fields:
            node["updated_time"] = account.now().strftime(TIME_FORMAT)
        for name in fields if touch and edge in _MANAGED else ():
            log_activity(account, edge, node, name, account.now())
        if "status" in fields:
            account.inherit_statuses()
        account.changed()

    def pause(self, account_id: str, object_id: str) -> None:
        """Pause a campaign, ad set or ad after today. Its children's `updated_time` stays."""
        self._stop(account_id, object_id)
        self.edit(account_id, object_id, status="PAUSED")

    def resume(self, account_id: str, object_id: str) -> None:
        """Switch on what was paused. Its ads deliver from today, unless something else is off."""
        self.edit(account_id, object_id, status="ACTIVE")
        account, today = self.account(account_id), self.today(account_id).toordinal()
        for ad in account.ads_under(object_id):
            flight = account.flights[ad]
            if account.owner(flight.ad_id, "ad")["effective_status"] == "ACTIVE":
                idle = Effect([ad], flight.last + 1, today - 1, lambda _: Factors(delivery=0))
                account.effects.append(idle)
                flight.last = date.max.toordinal()
        account.changed()

    def archive(self, account_id: str, object_id: str) -> None:
        """Archive a campaign, ad set or ad and its children. They keep what they delivered."""
        self._retire(account_id, object_id, "ARCHIVED")

    def delete(self, account_id: str, object_id: str) -> None:
        """Delete a campaign, ad set or ad and its children. They keep what they delivered."""
        self._retire(account_id, object_id, "DELETED")

    def forget(self, account_id: str, object_id: str) -> None:
        """Drop an object and its children from lists, lookups and rows. Parents keep the spend."""
        self.account(account_id).gone.update(self._stop(account_id, object_id))
        self.account(account_id).changed()

    def deny(self, account_id: str) -> None:
        """Take away the token's access to an account."""
        self.account(account_id).denied = True

    def allow(self, account_id: str) -> None:
        """Give the access back."""
        self.account(account_id).denied = False

    def enable_feature(self, account_id: str, feature: str, effective: date | None = None) -> None:
        """Opt in to a breakdown. Only async jobs see the days before `effective`."""
        self.disable_feature(account_id, feature)
        self.account(account_id).features[feature] = effective

    def disable_feature(self, account_id: str, feature: str) -> None:
        """Opt out of a breakdown, which then answers with no rows."""
        if feature not in OPT_IN_FEATURES.values():
            raise ValueError(f"{feature!r} is not one of {sorted(OPT_IN_FEATURES.values())}.")
        self.account(account_id).features.pop(feature, None)

    def _report(
        self,
        account_id: str,
        level: str,
        since: date | None,
        until: date | None,
        increment: int | str,
        metrics: Metrics,
        breakdowns: Sequence[str],
    ) -> Report:
        periods = buckets(since or self.first_day, until or self.today(account_id), increment)
        return Report(self.account(account_id), Query(level, periods, metrics, tuple(breakdowns)))

    def _measures(self, account_id: str, ad_id: str, day: date) -> Counter[str]:
        ad, number = self.ad_ids(account_id).index(ad_id), day.toordinal()
        delivery = self.account(account_id).delivery()
        return Counter(*delivery.ad_days(range(ad, ad + 1), range(number, number + 1)).to_dicts())

    def _correct(self, account_id: str, ad_id: str, day: date, change: dict[str, int]) -> None:
        account = self.account(account_id)
        account.corrections[self.ad_ids(account_id).index(ad_id), day.toordinal()].update(change)
        account.changed()

    def _stop(self, account_id: str, object_id: str) -> list[str]:
        """End an object's delivery after today, and return its id and its children's."""
        account = self.account(account_id)
        account.locate(object_id)
        family = {object_id} | {
            key
            for edge in _MANAGED
            for key, node in account.objects[edge].items()
            if object_id in (node.get("campaign_id"), node.get("adset_id"))
        }
        for flight in account.flights:
            if flight.ad_id in family:
                flight.last = min(flight.last, account.today().toordinal())
        return sorted(family)

    def _retire(self, account_id: str, object_id: str, status: str) -> None:
        for member in self._stop(account_id, object_id):
            if self.account(account_id).locate(member)[1]["status"] != "DELETED":
                self.edit(account_id, member, status=status)


def _micros(amount: Money) -> int:
    return int(Decimal(str(amount)) * 10**6)
