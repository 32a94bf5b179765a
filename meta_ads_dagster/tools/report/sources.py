"""Reads what a report needs from the lake, for the report's own accounts only."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime

import polars as pl

from meta_ads_dagster.config.credentials import load_lake
from meta_ads_dagster.config.derived import INPUT_TABLES
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.planning.request import Mode, SyncRequest, known_accounts
from meta_ads_dagster.planning.state import table_state
from meta_ads_dagster.sync.inputs import up_to_date_rows
from meta_ads_dagster.sync.lake_state import open_lake
from meta_ads_dagster.tools.report.figures import Sources
from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.reconciliation import account_days, check_days

_PERFORMANCE = "ad_performance_daily"
_TABLES = (
    *(_PERFORMANCE, "basic_ad_report", "budget_pacing_daily", "account_totals"),
    *("creative_directory", "creative_thumbnails", "custom_conversions", "ad_accounts"),
)


class ReportLake:
    """One version of each table that a report reads. No `accounts` stands for all."""

    def __init__(self, settings: Settings, accounts: Sequence[str], *, is_for_client: bool) -> None:
        self._performance = [c for c in settings.derived if c.table.name == _PERFORMANCE]
        if not self._performance:
            raise MetaAdsError(
                f"A report is made from {_PERFORMANCE}, which is not enabled. Add it and "
                "basic_ad_report to extra_tables, and run `meta-ads sync`."
            )
        configs = [config for config in settings.tables if config.table.name in _TABLES]
        self._state = open_lake(load_lake(settings), settings, configs)
        for error in self._state.errors.values():
            raise error
        ledger = self._state.ledger
        ids = accounts or known_accounts(settings, ledger) or ledger.accounts
        self._accounts = {id_: ledger.account_state(id_) for id_ in ids}
        if not (ids and any(c.sources[0] in self._state.snapshots for c in self._performance)):
            raise MetaAdsError(f"{_PERFORMANCE} is not built yet. Run `meta-ads sync` first.")
        (owner, *others) = {settings.client_of(id_) for id_ in ids}
        if owner and not others and (is_for_client or len(ids) > 1):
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
        days = [day for account in self._accounts for day in self._days(account, both.days)]
        checks = check_days(
            pl.LazyFrame(days, schema_overrides={"currency": pl.String}), performance, totals
        )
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

    def _rows(self, name: str, days: Days = EVERY_DAY) -> pl.LazyFrame:
        accounts = defaultdict(list)
        for account in self._accounts:
            if config := self._state.settings.table_for(name, account):
                accounts[config].append(account)
        parts = (
            up_to_date_rows(self._state, config, own, days) for config, own in accounts.items()
        )
        empty = pl.LazyFrame(schema=INPUT_TABLES[name].schema)
        return pl.concat([empty, *parts], how="diagonal_relaxed")

    def _days(self, account: str, days: Sequence[date]) -> Iterator[dict[str, object]]:
        """The states are those of the sources, since the report has all that follows from them."""
        settings, ledger = self._state.settings, self._state.ledger
        due = Due(
            settings, ledger, SyncRequest.at(Mode.REFRESH, datetime.now(UTC), ledger), account
        )
        config = settings.table_for(_PERFORMANCE, account) or self._performance[0]
        report = table_state(due, settings.table(config.sources[0]))
        return account_days(
            self._accounts[account], report, table_state(due, settings.totals), days
        )
