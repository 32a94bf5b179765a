"""The incidents in `ad_alerts`, for `meta-ads watch` and the alert channels."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

import polars as pl
from pydantic import BaseModel

from meta_ads_dagster.catalog.derived import DerivedTable
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.marts.alerts.incidents import ALERTS
from meta_ads_dagster.marts.alerts.rules import RULES, URGENT
from meta_ads_dagster.planning.backlog import source_days
from meta_ads_dagster.planning.request import known_accounts
from meta_ads_dagster.sync.inputs import up_to_date_rows
from meta_ads_dagster.sync.lake_state import open_lake
from meta_ads_dagster.wording import name_accounts, printable


class Incident(BaseModel, frozen=True):
    """A row of `ad_alerts`."""

    account_id: str
    account_name: str | None
    client: str | None
    rule: str
    severity: str
    object_type: str
    object_id: str
    object_name: str
    opened_on: date
    closed_on: date | None
    seen: float | None
    expected: float | None
    unit: str | None
    stake: float | None
    message: str
    url: str

    @property
    def key(self) -> str:
        return f"{self.account_id} {self.rule} {self.object_id} {self.opened_on}"

    @property
    def is_urgent(self) -> bool:
        return self.severity == URGENT

    @property
    def heading(self) -> str:
        """Where and when it is, as in `Shop (123): spend_spike since 2027-03-01`."""
        name = printable(self.account_name or "Account")
        where = self.object_name if self.object_type == "client" else f"{name} ({self.account_id})"
        when = f"from {self.opened_on} to {self.closed_on}"
        return f"{where}: {self.rule} {when if self.closed_on else f'since {self.opened_on}'}"


@dataclass(frozen=True)
class OpenIncidents:
    """What is open, worst first, and in `notes` what could not be judged."""

    incidents: Sequence[Incident]
    notes: Sequence[str]

    @property
    def is_urgent(self) -> bool:
        return any(each.is_urgent for each in self.incidents)

    def as_json(self) -> dict[str, Any]:
        rows = [each.model_dump(mode="json", exclude={"closed_on"}) for each in self.incidents]
        return {"is_urgent": self.is_urgent, "incidents": rows, "notes": list(self.notes)}


def open_incidents(
    settings: Settings, lake: Lake, accounts: Sequence[str], now: datetime
) -> OpenIncidents:
    """The open incidents of these accounts, or of all. A stale table is built in memory."""
    if not (configs := _configs(settings)):
        raise MetaAdsError(f"{ALERTS} is not enabled. To watch, {settings.how_to_enable(ALERTS)}.")
    state = open_lake(lake, settings, configs)
    for error in state.errors.values():
        raise error
    ids = accounts or known_accounts(settings, state.ledger)
    if not any(config.sources[0] in state.snapshots for config in configs):
        raise MetaAdsError("Nothing is loaded yet. Run `meta-ads sync` first.")
    with storage_errors("read", settings.lake):
        rows = (up_to_date_rows(state, c, list(filter(c.is_for, ids))) for c in configs)
        incidents = _worst_first(each.filter(pl.col("closed_on").is_null()) for each in rows)
    return OpenIncidents(incidents, list(unjudged_notes(settings, state.ledger, ids, now)))


def recent_incidents(settings: Settings, lake: Lake, ledger: Ledger, since: date) -> list[Incident]:
    """The stored incidents that are open, or that ended on that day or later."""
    is_recent = (pl.col("closed_on") >= since).fill_null(True)
    is_loaded = pl.col("account_id").is_in(known_accounts(settings, ledger))
    with storage_errors("read", settings.lake):
        snapshots = filter(None, (lake.open(config.path) for config in _configs(settings)))
        return _worst_first(stored_rows(each).filter(is_recent, is_loaded) for each in snapshots)


def _configs(settings: Settings) -> list[TableConfig[DerivedTable]]:
    return [config for config in settings.derived if config.table.name == ALERTS]


def _worst_first(tables: Iterable[pl.LazyFrame]) -> list[Incident]:
    """Each incident once, in whichever folder: the urgent first, then by the spend at stake."""
    rows = (row for table in tables for row in table.collect().iter_rows(named=True))
    incidents = {each.key: each for each in map(Incident.model_validate, rows)}
    rank = {name: place for place, name in enumerate(RULES)}
    return sorted(
        incidents.values(),
        key=lambda i: (not i.is_urgent, -(i.stake or 0), rank.get(i.rule, 0), i.opened_on, i.key),
    )


def unjudged_notes(
    settings: Settings, ledger: Ledger, accounts: Collection[str], now: datetime, days: int = 1
) -> Iterator[str]:
    """Says which rules could not be judged, and for which accounts none of the last `days` was."""
    if not (configs := _configs(settings)):
        return
    judged = Scope.union(source_days(settings, ledger, config, now).loaded for config in configs)

    def is_judged(account: str) -> bool:
        today = ledger.account_state(account).date_at(now)
        return bool(judged.of(account).since(today - timedelta(days)))

    if unjudged := [account for account in accounts if not is_judged(account)]:
        yield (
            f"Yesterday is not judged for {name_accounts(unjudged)}, since it is not loaded and "
            "confirmed. Run `meta-ads sync`, or see `meta-ads status`."
        )
    switches = [settings.watch, *(client.watch for client in settings.clients.values())]
    for config in (each for each in configs if any(map(each.is_for, accounts))):
        lacking = {
            name: [table for table in rule.needs if table not in config.inputs]
            for name, rule in RULES.items()
            if settings.watch.get(name) is not False or any(own.get(name) for own in switches)
        }
        if tables := sorted({table for own in lacking.values() for table in own}):
            yield (
                f"These rules are not judged: {', '.join(filter(lacking.get, lacking))}. Enable "
                f"{', '.join(tables)} beside {config.path}, or turn the rules off under watch."
            )
    for name, client in settings.clients.items():
        own = set(accounts).intersection(client.accounts)
        currencies = {ledger.account_state(account).currency for account in own} - {""}
        if client.monthly_budget and len(currencies) > 1 and not settings.reporting_currency:
            yield (
                f"The monthly_budget of {name} is not judged, since its accounts' currencies "
                "differ. Set reporting_currency."
            )
