"""What happens to the demo's world: its budgets, a restated day, a bad answer and an incident."""

from collections import Counter
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from meta_ads_dagster.demo.account import TIME_FORMAT, Node
from meta_ads_dagster.demo.faults import rewrite
from meta_ads_dagster.demo.incidents import reject_ad
from meta_ads_dagster.demo.server import StandIn
from meta_ads_dagster.demo.wire import Call
from meta_ads_dagster.demo.world import World

# Roughly what one unit of an ad's volume costs on an average day.
_DOLLARS_PER_VOLUME = 0.0155
_LIFETIME_DAYS_LEFT = 30
_RESTATED_DAYS_AGO, _RESTATED_BY = 4, Decimal("48.73")


def fit_budgets(world: World) -> None:
    """Bring the budgets close to what the ads spend, and make one of them a lifetime budget."""
    for account in map(world.account, world.account_ids):
        dollars: Counter[str] = Counter()
        for flight in account.flights:
            if account.owner(flight.ad_id, "ad")["status"] == "ACTIVE":
                for level in ("campaign", "adset"):
                    holder = account.owner(flight.ad_id, level)["id"]
                    dollars[holder] += round(flight.volume * _DOLLARS_PER_VOLUME)
        adsets = list(account.objects["adsets"].values())
        for node in (*account.objects["campaigns"].values(), *adsets):
            if "daily_budget" in node:
                tens = dollars[node["id"]] // 10 + 1
                node["daily_budget"] = str(10 * tens * account.minor_units_per_dollar)
        for node in [node for node in adsets if "daily_budget" in node][1:2]:
            last = world.made_on + timedelta(_LIFETIME_DAYS_LEFT)
            days = (last - date.fromisoformat(node["start_time"][:10])).days
            node["lifetime_budget"] = str(int(node["daily_budget"]) * days)
            node["daily_budget"] = "0"
            node["end_time"] = datetime.combine(last, time(12), account.zone).strftime(TIME_FORMAT)
        account.changed()


def restate_a_day(world: World) -> date:
    """Meta raises the first ad's spend on a finished day, which is returned."""
    account = world.account_ids[0]
    day = max(world.made_on - timedelta(_RESTATED_DAYS_AGO), world.first_day)
    ad = world.ad_ids(account)[0]
    rows = world.true_frame(account, since=day, until=day).filter(ad_id=ad)
    world.restate_spend(account, ad, day, Decimal(rows["spend"].sum()) + _RESTATED_BY)
    return day


def reject_an_ad(world: World) -> None:
    """Meta's review rejects the last account's first ad."""
    account = world.account_ids[-1]
    reject_ad(world, account, world.ad_ids(account)[0], on=world.made_on)


def give_one_bad_answer(meta: StandIn, world: World) -> date:
    """Meta's next plain report of ads lacks the rows of one day, which is returned."""
    day = max(world.today(world.account_ids[0]) - timedelta(1), world.first_day)

    def without_the_day(page: Node) -> None:
        page["data"] = [row for row in page["data"] if row["date_start"] != str(day)]

    def is_the_report(call: Call) -> bool:
        return call.account_id == world.account_ids[0] and "results" in call.names("fields")

    meta.fail_next(rewrite(without_the_day), when=is_the_report)
    return day
