"""What the lake would hold after each night's sync, without HTTP and Delta, which take hours."""

from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import polars as pl

from meta_ads_dagster.catalog.derived import DAYS_TO_BUILD, LOADED_DAYS, DerivedTable
from meta_ads_dagster.config.derived import INPUT_TABLES
from meta_ads_dagster.demo import World
from meta_ads_dagster.demo.account import TIME_FORMAT, Account
from meta_ads_dagster.demo.lifelike import DRAWN
from meta_ads_dagster.marts.alerts.lag import CONVERSION_LAG
from meta_ads_dagster.marts.pacing import PACING

Row = dict[str, Any]
_LOOKBACK_DAYS = 7
_TABLES = {"account": "ad_accounts", "campaigns": "campaigns", "adsets": "ad_sets", "ads": "ads"}
_AMOUNTS = ("daily_budget", "lifetime_budget", "budget_remaining", "spend_cap", "amount_spent")
_TIMES = ("created_time", "updated_time", "start_time", "stop_time", "end_time")
# Each column of `ad_performance_daily`, its action type, and the stand-in's figures that it counts.
_CONVERSIONS = {
    "purchases": ("omni_purchase", ("buys_1d", "buys_7d", "buys_view", "app_buys")),
    "leads": ("lead", ("leads",)),
    "app_installs": ("omni_app_install", ("installs",)),
    "add_to_carts": ("omni_add_to_cart", ("carts",)),
    "landing_page_views": ("landing_page_view", ("landings",)),
}
_RESULTS = {"sales": "purchases", "leads": "leads", "app": "app_installs"}
_REPORT = "ad_performance_daily"


class Lake:
    def __init__(self, world: World) -> None:
        self._world = world
        self.ad_days = pl.DataFrame()
        self._fresh: list[Row] = []
        self._totals: dict[tuple[str, date], list[Row]] = defaultdict(list)
        self._objects: dict[str, dict[str, Row]] = defaultdict(dict)
        self._changes: list[Row] = []

    def sync(self, account_id: str) -> None:
        """Reads an account as of the world's clock."""
        account = self._world.account(account_id)
        is_first = f"act_{account_id}" not in self._objects["ad_accounts"]
        since = (
            self._world.first_day if is_first else account.today() - timedelta(_LOOKBACK_DAYS + 1)
        )
        self._read_objects(account)
        self._read_days(account, since)

    def inputs(self, table: DerivedTable, today: date) -> dict[str, pl.LazyFrame]:
        """What the sync would hand the table's `build`."""
        if self._fresh:
            rows = pl.concat([self.ad_days, _frame(self._fresh, _REPORT)], how="diagonal")
            self.ad_days, self._fresh = rows.unique(["ad_id", "date_start"], keep="last"), []
        last = today - timedelta(table.given_days == "trusted")
        days = pl.LazyFrame({"date_start": pl.date_range(self._world.first_day, last, eager=True)})
        accounts = pl.LazyFrame({"account_id": self._world.account_ids})
        found = {LOADED_DAYS: accounts.join(days, how="cross")}
        found[DAYS_TO_BUILD] = accounts.with_columns(
            first_day=self._world.first_day, last_day=today
        )
        for name, columns in table.needs.items():
            rows = self._table(name, today)
            types = INPUT_TABLES[name].schema
            found[name] = (
                rows.lazy()
                .select(
                    (pl.col(c) if c in rows.columns else pl.lit(None))
                    .cast(types[c], strict=False)
                    .alias(c)
                    for c in columns
                )
                .head(rows.height)
            )
        return found

    def _table(self, name: str, today: date) -> pl.DataFrame:
        for table in (PACING, CONVERSION_LAG):
            if name == table.name:
                return table.build(self.inputs(table, today)).collect()
        if name in (_REPORT, "basic_ad_report"):
            return self.ad_days
        if name == "account_totals":
            return _frame([row for versions in self._totals.values() for row in versions], name)
        return _frame(
            self._changes if name == "object_changes" else list(self._objects[name].values()), name
        )

    def _read_days(self, account: Account, since: date) -> None:
        days = range(since.toordinal(), account.today().toordinal() + 1)
        rate = account.minor_units_per_dollar / account.minor_units_per_unit
        totals: dict[date, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for place, day, *figures in account.delivery().drawn(range(len(account.flights)), days):
            flight, drawn = account.flights[place], dict(zip(DRAWN, figures, strict=True))
            ad, result = account.owner(flight.ad_id, "ad"), _RESULTS[flight.goal]
            row = {key: ad[key] for key in ("account_id", "campaign_id", "adset_id")}
            row |= {"ad_id": flight.ad_id, "date_start": date.fromordinal(day)}
            row |= {"impressions": drawn["impressions"], "link_clicks": drawn["links"]}
            for name, (action_type, counted) in _CONVERSIONS.items():
                row[name] = float(sum(drawn[each] for each in counted))
                row[f"{name}_action_type"] = action_type if row[name] else None
                totals[row["date_start"]][action_type] += row[name]
            row |= {
                "results": row[result],
                "result_indicator": f"actions:{_CONVERSIONS[result][0]}",
            }
            self._fresh.append(row | {"spend": round(drawn["dollars"] * rate, 2)})
        now = account.now().astimezone(UTC)
        for day, counts in totals.items():
            actions = [{"action_type": kind, "value": n} for kind, n in counts.items() if n]
            versions = self._totals[account.id, day]
            if (
                not versions
                or versions[-1]["actions"] != actions
                or day == account.today() - timedelta(1)
            ):
                for version in versions[-1:]:
                    version["__END_AT"] = now
                key = {"account_id": account.id, "date_start": day}
                versions.append(key | {"actions": actions, "__START_AT": now, "__END_AT": None})

    def _read_objects(self, account: Account) -> None:
        now = account.now().astimezone(UTC)
        for edge, table in _TABLES.items():
            for node in account.listed(edge):
                # Adding up what was spent is slow, and only a cap needs it.
                node = (
                    account.with_moving_fields(edge, node)
                    if node.get("spend_cap", "0") != "0"
                    else node
                )
                row = {key: value for key, value in node.items() if isinstance(value, str | int)}
                row |= {key: int(node[key]) for key in _AMOUNTS if key in node}
                row |= {
                    key: datetime.strptime(node[key], TIME_FORMAT).astimezone(UTC)
                    for key in _TIMES
                    if key in node
                }
                row |= {"_is_listed": True, "currency_divisor": account.minor_units_per_unit}
                row |= {
                    "_read_at": now,
                    "rejection": "DISAPPROVED" if "ad_review_feedback" in node else None,
                }
                if before := self._objects[table].get(node["id"]):
                    self._note_changes(before, row)
                self._objects[table][node["id"]] = row

    def _note_changes(self, before: Row, now: Row) -> None:
        for attribute in ("status", "daily_budget", "rejection"):
            if before.get(attribute) != now.get(attribute):
                change = {
                    "account_id": now["account_id"],
                    "object_id": now["id"],
                    "attribute": attribute,
                    "old_updated_time": before.get("updated_time"),
                }
                is_edit = now["updated_time"] > before["_read_at"]
                change |= {"changed_at": now["updated_time" if is_edit else "_read_at"]}
                change |= {
                    "old_seen_at": before["_read_at"],
                    "seen_at": now["_read_at"],
                    "object_name": now["name"],
                }
                for side, row in (("old", before), ("new", now)):
                    value = row[attribute]
                    amount = (
                        Decimal(value) / now["currency_divisor"] if isinstance(value, int) else None
                    )
                    change |= {
                        f"{side}_value": value and str(amount or value),
                        f"{side}_amount": amount,
                    }
                self._changes.append(change)


def _frame(rows: list[Row], name: str) -> pl.DataFrame:
    given = {key for row in rows for key in row}
    types = {key: dtype for key, dtype in INPUT_TABLES[name].schema.items() if key in given}
    types |= {"spend": pl.Float64} if "spend" in types else {}
    types |= (
        {"actions": pl.List(pl.Struct({"action_type": pl.String, "value": pl.Float64}))}
        if "actions" in types
        else {}
    )
    return pl.DataFrame(rows, types)
