"""What goes wrong in an ad account, and the ordinary edits that look like it.

A change to delivery holds from `since` to `until`, or for good, and so may lie in the past.
`object_id` names a campaign, ad set or ad, and by default means all of the account's ads.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from meta_ads_dagster.demo.account import TIME_FORMAT
from meta_ads_dagster.demo.delivery import Effect
from meta_ads_dagster.demo.lifelike import Factors
from meta_ads_dagster.demo.world import World

_ACTIVE, _DISABLED, _PAYMENT_RISK = 1, 2, 3
_STOPPED = Factors(delivery=0)
_WEEK = 7


def change_delivery(
    world: World,
    account_id: str,
    factors: Factors | Callable[[int], Factors],
    since: date,
    until: date = date.max,
    object_id: str | None = None,
) -> None:
    """Multiply some ads' figures. A function is given the number of days that have passed."""
    account = world.account(account_id)
    by_day = factors if callable(factors) else lambda _: factors
    ads = account.ads_under(object_id) if object_id else None
    account.effects.append(Effect(ads, since.toordinal(), until.toordinal(), by_day))
    account.changed()


def stop_delivery(world: World, account_id: str, since: date, until: date = date.max) -> None:
    """The ads stay switched on, and deliver nothing."""
    change_delivery(world, account_id, _STOPPED, since, until)


def spike_spend(
    world: World, account_id: str, since: date, until: date = date.max, *, factor: float = 10
) -> None:
    """The ads spend a multiple of the usual, with no edit to explain it."""
    change_delivery(world, account_id, Factors(delivery=factor), since, until)


def break_tracking(
    world: World, account_id: str, since: date, until: date = date.max, *, only_last: bool = False
) -> None:
    """No event is reported any more, or with `only_last`, none at the end of the funnel."""
    factors = Factors(conversions=0, early_events=1 if only_last else 0)
    change_delivery(world, account_id, factors, since, until)


def raise_cost(
    world: World, account_id: str, campaign_id: str, since: date, until: date = date.max
) -> None:
    """A campaign's results cost twice as much."""
    change_delivery(world, account_id, Factors(conversions=0.5), since, until, campaign_id)


def tire_creative(
    world: World, account_id: str, ad_id: str, since: date, until: date = date.max
) -> None:
    """An ad loses 5% of its clicks each day, down to a third."""

    def tired(days: int) -> Factors:
        return Factors(clicks=max(0.95 ** (days + 1), 1 / 3))

    change_delivery(world, account_id, tired, since, until, ad_id)


def underspend(
    world: World, account_id: str, object_id: str, since: date, until: date = date.max
) -> None:
    """A campaign or ad set spends a quarter of the usual, as under a bid that is too low."""
    change_delivery(world, account_id, Factors(delivery=0.25), since, until, object_id)


def scale_budget(world: World, account_id: str, object_id: str, factor: float) -> None:
    """Someone multiplies a daily budget, and the spend follows from today."""
    _, node = world.account(account_id).locate(object_id)
    world.edit(account_id, object_id, daily_budget=str(round(int(node["daily_budget"]) * factor)))
    today = world.today(account_id)
    change_delivery(world, account_id, Factors(delivery=factor), today, object_id=object_id)


def end_schedule(world: World, account_id: str, object_id: str, last_day: date) -> None:
    """A campaign or ad set is set to end with this day. Its status stays `ACTIVE`."""
    account = world.account(account_id)
    edge, _ = account.locate(object_id)
    end = datetime.combine(last_day, time(23, 59), account.zone).strftime(TIME_FORMAT)
    field = "stop_time" if edge == "campaigns" else "end_time"
    world.edit(account_id, object_id, touch=True, **{field: end})
    change_delivery(world, account_id, _STOPPED, last_day + timedelta(1), object_id=object_id)


def block_account(world: World, account_id: str) -> None:
    """Meta disables the account, which delivers nothing after today."""
    world.edit(account_id, account_id, account_status=_DISABLED, disable_reason=_PAYMENT_RISK)
    _impose_stop(world, account_id, world.today(account_id))


def near_spend_cap(world: World, account_id: str, days_left: float = 1) -> None:
    """The account's cap leaves this many days of last week's spend. Then delivery stops."""
    account, today = world.account(account_id), world.today(account_id)
    week = world.true_frame(account_id, since=today - timedelta(_WEEK), until=today - timedelta(1))
    left = Decimal(week["spend"].sum()) / _WEEK * Decimal(days_left) * account.minor_units_per_unit
    spent = int(account.with_moving_fields("account", account.node)["amount_spent"])
    world.edit(account_id, account_id, spend_cap=str(spent + int(left)))
    _impose_stop(world, account_id, today + timedelta(int(days_left)))


def reject_ad(
    world: World,
    account_id: str,
    ad_id: str,
    reason: str = "Unacceptable Business Practices",
    explanation: str = "The ad may not promote misleading offers.",
    on: date | None = None,
) -> None:
    """Meta's review rejects an ad, which delivers nothing after the day `on`, or today.

    Whether that moves `updated_time` is unknown, so here it does not.
    """
    world.edit(
        account_id,
        ad_id,
        touch=False,
        effective_status="DISAPPROVED",
        ad_review_feedback={"global": {reason: explanation}},
    )
    _impose_stop(world, account_id, on or world.today(account_id), ad_id)


def lift_stops(world: World, account_id: str) -> None:
    """The account is enabled, its cap goes and its ads are approved. They deliver from today."""
    account, yesterday = world.account(account_id), world.today(account_id).toordinal() - 1
    world.edit(account_id, account_id, account_status=_ACTIVE, disable_reason=0, spend_cap="0")
    for ad in account.objects["ads"].values():
        if ad.pop("ad_review_feedback", None):
            del ad["effective_status"]
    account.inherit_statuses()
    account.effects[:] = (
        replace(each, last=min(each.last, yesterday)) if each.is_metas else each
        for each in account.effects
    )
    account.changed()


def _impose_stop(world: World, account_id: str, after: date, ad_id: str | None = None) -> None:
    change_delivery(world, account_id, _STOPPED, after + timedelta(1), object_id=ad_id)
    effects = world.account(account_id).effects
    effects[-1] = replace(effects[-1], is_metas=True)
