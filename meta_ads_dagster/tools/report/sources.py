"""Reads what a report needs from the lake, for the report's own accounts only."""

from collections.abc import Sequence
from datetime import UTC, date, datetime

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.accounts import Names, select_accounts
from meta_ads_dagster.config.credentials import load_lake
from meta_ads_dagster.config.derived import INPUT_TABLES
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig, is_config_of
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.planning.request import known_accounts
from meta_ads_dagster.planning.state import State, table_states, worst_states
from meta_ads_dagster.sync.derive import inputs_of
from meta_ads_dagster.sync.lake_state import open_lake
from meta_ads_dagster.tools.report.figures import Sources
from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.reconciliation import AccountDays, check_days

_PERFORMANCE = "ad_performance_daily"
_TABLES = (
    *(_PERFORMANCE, "basic_ad_report", "budget_pacing_daily", "account_totals"),
    *("creative_directory", "creative_thumbnails", "custom_conversions", "ad_accounts"),
)


class ReportLake:
    """One version of each table that a report reads."""

    def __init__(self, settings: Settings, accounts: Names, client: Names) -> None:
        self._configs = [config for config in settings.tables if config.table.name in _TABLES]
        self._settings = settings
        self._performance = [c for c in settings.derived if c.table.name == _PERFORMANCE]
        if not self._performance:
            raise MetaAdsError(
                f"A report is made from {_PERFORMANCE}, which is not enabled. Add it and "
                "basic_ad_report to extra_tables, and run `meta-ads sync`."
            )
        self._state = open_lake(load_lake(settings), settings, self._configs)
        for error in self._state.errors.values():
            raise error
        ledger = self._state.ledger
        names = {id_: ledger.account_state(id_).name for id_ in ledger.accounts}
        chosen = select_accounts(settings, names, accounts, client)
        ids = chosen or known_accounts(settings, ledger) or ledger.accounts
        self._accounts = {id_: ledger.account_state(id_) for id_ in ids}
        if not (self._accounts and any(c.path in self._state.snapshots for c in self._performance)):
            raise MetaAdsError(f"{_PERFORMANCE} is not built yet. Run `meta-ads sync` first.")
        (owner, *others) = {settings.client_of(id_) for id_ in ids}
        if owner and not others and (client or len(ids) > 1):
            self.title = owner
        elif len(ids) == 1:
            self.title = self._accounts[ids[0]].name or f"Account {ids[0]}"
        else:
            self.title = f"{len(ids)} ad accounts"

    def today(self, now: datetime) -> date:
        """The earliest of the accounts' dates, so that the days before it are over for all."""
        return min(state.date_at(now) for state in self._accounts.values())

    def sources(self, period: Period) -> Sources:
        both = period.with_previous
        recent = self._rows(_PERFORMANCE, EVERY_DAY.since(both.first))
        performance = recent.filter(both.contains()).collect().lazy()
        totals = self._rows("account_totals").filter(both.contains())
        checks = check_days(list(map(self._days, self._accounts)), both.days, performance, totals)
        in_period = checks.filter(period.contains())
        if in_period["spend"].is_null().all():
            raise MetaAdsError(
                f"The lake has nothing for {period}. Run `meta-ads sync`, or choose other days."
            )
        creatives = self._rows("creative_directory").filter(variant_number=1)
        names = self._rows("custom_conversions").select("id", "name").drop_nulls().collect()
        return Sources(
            performance=performance,
            checks=checks,
            pacing=self._rows("budget_pacing_daily"),
            creatives=creatives.select(
                ACCOUNT, "creative_id", "format", "headline", text="primary_text"
            ),
            custom_conversions=dict(names.rows()),
        )

    def pictures(self, creative_ids: Sequence[str | None]) -> dict[str, tuple[str, bytes]]:
        """Each stored picture's content type and bytes, by creative id."""
        stored = self._rows("creative_thumbnails").drop_nulls("image")
        rows = stored.filter(pl.col("id").is_in(list(filter(None, creative_ids))))
        found = rows.select("id", "content_type", "image").collect()
        return {id_: (kind, image) for id_, kind, image in found.iter_rows()}

    def decimals(self) -> dict[str, int]:
        """Zero for each currency that Meta counts in whole units."""
        whole = self._rows("ad_accounts").filter(currency_divisor=1).collect()
        return dict.fromkeys(whole["currency"], 0)

    def _is_outdated(self, config: TableConfig[Table]) -> bool:
        """After an upgrade or a change of settings, the report builds such a table for itself."""
        snapshot = self._state.snapshots.get(config.path)
        return bool(snapshot and snapshot.conflict(config.table))

    def _rows(self, name: str, days: Days = EVERY_DAY) -> pl.LazyFrame:
        """The current rows. An account that several destinations hold is read from the first."""
        parts = [pl.LazyFrame(schema=INPUT_TABLES[name].schema)]
        left = set(self._accounts)
        for config in self._configs:
            if config.table.name == name and (own := set(filter(config.is_for, left))):
                if is_config_of(config, DerivedTable) and self._is_outdated(config):
                    rows = config.table.build(inputs_of(self._state, config, own, days))
                    rows = rows.select(config.table.built_columns)
                else:
                    rows = self._state.rows(config, days).filter(pl.col(ACCOUNT).is_in(sorted(own)))
                parts.append(config.table.current(rows))
                left -= own
        return pl.concat(parts, how="diagonal_relaxed")

    def _days(self, account: str) -> AccountDays:
        ledger, state = self._state.ledger, self._accounts[account]
        config = next((c for c in self._performance if c.is_for(account)), self._performance[0])
        shown = self._settings.table(config.sources[0]) if self._is_outdated(config) else config
        [own, totals] = (
            next(
                iter(table_states(self._settings, ledger, each, [account], datetime.now(UTC))), None
            )
            for each in (shown, self._settings.totals)
        )
        states = worst_states(filter(None, (own, totals))) if own else {}
        # A failed read leaves the earlier rows, but a day that has none is simply not loaded.
        if own and (never := own.of(State.FAILED) - own.loaded):
            states = {State.MISSING: never | states.pop(State.MISSING, never), **states}
        return AccountDays(
            id=account, name=state.name or account, currency=state.currency or None, states=states
        )
