"""Reads what a report needs from the lake, for the report's own accounts only."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime

import polars as pl

from meta_ads_dagster.config.derived import INPUT_TABLES
from meta_ads_dagster.config.errors import SettingsError, suggest
from meta_ads_dagster.config.model import Client
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.schema import ACCOUNT, DAY
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.operations.selection import select_day
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.planning.request import Mode, SyncRequest
from meta_ads_dagster.planning.state import TableState, table_state
from meta_ads_dagster.sync.inputs import up_to_date_rows
from meta_ads_dagster.sync.lake_state import LakeState, open_lake
from meta_ads_dagster.sync.published_rates import RatesError
from meta_ads_dagster.sync.rates import read_rates
from meta_ads_dagster.tools.report.figures import Sources
from meta_ads_dagster.tools.report.measures import SUMMED
from meta_ads_dagster.tools.report.period import Period, choose_period, last_period
from meta_ads_dagster.tools.report.reconciliation import DAY_SCHEMA, account_days, check_days

log = logging.getLogger(__name__)

PERFORMANCE = "ad_performance_daily"
_TABLES = (
    *(PERFORMANCE, "basic_ad_report", "budget_pacing_daily", "account_totals", "conversion_lag"),
    *("creative_directory", "creative_thumbnails", "custom_conversions", "campaigns", "ad_alerts"),
)
_COLUMNS = (
    *(ACCOUNT, "account_name", "account_currency", DAY, "campaign_id", "campaign_name", "adset_id"),
    *("ad_id", "ad_name", "creative_id", "is_creative_certain", "optimization_goal", *SUMMED),
    *("results", "result_indicator", "leads", "purchases_action_type", "leads_action_type"),
)
"""The only columns that are read. Users name the others, which could collide with a report's."""


def open_for_reports(settings: Settings, lake: Lake) -> LakeState:
    """One version of each table that reports read."""
    if not any(config.table.name == PERFORMANCE for config in settings.derived):
        raise MetaAdsError(
            f"A report is made from {PERFORMANCE}, which is not enabled. Add it and "
            "basic_ad_report to extra_tables, and run `meta-ads sync`."
        )
    return open_lake(lake, settings, (c for c in settings.tables if c.table.name in _TABLES))


class ReportLake:
    """The lake as one report sees it. `client` is None if the accounts are not one client's."""

    def __init__(
        self, state: LakeState, accounts: Sequence[str], client: str | None, now: datetime
    ) -> None:
        self.state, self.client, self.now = state, client, now
        self.options = state.settings.clients[client] if client else Client()
        self.accounts = {id_: state.ledger.account_state(id_) for id_ in accounts}
        self._configs = [c for c in state.settings.derived if c.table.name == PERFORMANCE]

    @property
    def title(self) -> str:
        """The client's name, unless the report is of only some of its accounts."""
        (first, *others), excluded = self.accounts.values(), self.state.settings.excluded_accounts
        if self.client and set(self.options.accounts) <= {*self.accounts, *excluded}:
            return self.client
        if others:
            return self.client or f"{len(self.accounts)} ad accounts"
        return first.name or f"Account {first.account_id}"

    def date_at(self, moment: datetime) -> date:
        """The earliest of the accounts' dates, so that the days before it are over for all."""
        return min(state.date_at(moment) for state in self.accounts.values())

    def period(self, since: date | str | None, until: date | str | None) -> Period:
        """The days that were named, or the last week or month that has ended here or in UTC."""
        if since or until:
            today = self.date_at(self.now)
            first, last = (select_day(day, today) if day else None for day in (since, until))
            return choose_period(first, last, today)
        # On Monday morning in Europe, nobody means the week before the one that is just ending.
        dates = (each.date_at(self.now) for each in self.accounts.values() if each.timezone_name)
        return last_period(self.options.report_every, max([self.now.date(), *dates]))

    def sources(self, period: Period, group_by: str | None) -> Sources:
        both, group_by = period.with_previous, self._column(group_by or self.options.report_by)
        performance = self.performance(both, group_by)
        if not any(config.sources[0] in self.state.snapshots for config in self._configs):
            raise MetaAdsError(f"{PERFORMANCE} is not built yet. Run `meta-ads sync` first.")
        totals = self.rows("account_totals").filter(both.contains())
        checks = check_days(self.days(both).lazy(), performance.lazy(), totals)
        if checks.filter(period.contains())["spend"].is_null().all():
            raise MetaAdsError(
                f"The lake has nothing for {period}. Run `meta-ads sync`, or choose other days."
            )
        currencies = set(checks["currency"].drop_nulls())
        target = self.options.currency or (
            self.state.settings.reporting_currency if len(currencies) > 1 else None
        )
        converted_to = target if currencies - {target} else None
        objectives = self.rows("campaigns").select(ACCOUNT, "objective", campaign_id="id")
        creatives = self.optional_rows("creative_directory", pl.col("variant_number") == 1)
        names = self.optional_rows("custom_conversions").select("id", "name").drop_nulls().collect()
        return Sources(
            performance=self._with_rates(performance, both, converted_to).join(
                objectives, on=[ACCOUNT, "campaign_id"], how="left"
            ),
            checks=checks,
            pacing=self.optional_rows("budget_pacing_daily", period.contains()),
            creatives=creatives.select(
                ACCOUNT, "creative_id", "format", "headline", text="primary_text"
            ),
            custom_conversions=dict(names.rows()),
            converted_to=converted_to,
            group_by=group_by,
        )

    def performance(self, period: Period, group_by: str | None = None) -> pl.DataFrame:
        """The ads' days, with the column `group_by` as `group`."""
        rows = self.rows(PERFORMANCE, EVERY_DAY.since(period.first)).filter(period.contains())
        rate = ["exchange_rate"] if self.state.settings.reporting_currency else []
        return rows.select(*_COLUMNS, *rate, group=group_by or pl.lit("")).collect()

    def pictures(self, creative_ids: Sequence[str | None]) -> dict[str, tuple[str, bytes]]:
        """Each stored picture's content type and bytes, by creative id."""
        is_shown = pl.col("id").is_in(list(filter(None, creative_ids)))
        rows = self.optional_rows("creative_thumbnails", is_shown).drop_nulls("image")
        found = rows.select("id", "content_type", "image").collect()
        return {id_: (kind, image) for id_, kind, image in found.iter_rows()}

    def rows(self, name: str, days: Days = EVERY_DAY) -> pl.LazyFrame:
        """A table's current rows, or none if it is not enabled. Raises `LakeError`."""
        accounts = defaultdict(list)
        for account in self.accounts:
            if config := self.state.settings.table_for(name, account):
                accounts[config].append(account)
        needed = list(accounts)
        for config in needed:
            if error := self.state.errors.get(config.path):
                raise error
            needed += config.inputs.values()
        parts = (up_to_date_rows(self.state, config, own, days) for config, own in accounts.items())
        empty = pl.LazyFrame(schema=INPUT_TABLES[name].schema)
        return pl.concat([empty, *parts], how="diagonal_relaxed")

    def optional_rows(self, name: str, *filters: pl.Expr) -> pl.LazyFrame:
        """The rows of a table that no total depends on, or none if it cannot be read."""
        try:
            with storage_errors("read", name):
                return self.rows(name).filter(True, *filters).collect().lazy()
        except LakeError as error:
            log.warning("Note: the report is made without %s. %s", name, error)
            return pl.LazyFrame(schema=INPUT_TABLES[name].schema)

    def days(self, period: Period) -> pl.DataFrame:
        """The state of each account's days in the period, from the ledger alone."""
        rows = (
            day
            for report, totals in self.table_states()
            for day in account_days(self.accounts[report.account], report, totals, period.days)
        )
        return pl.DataFrame(list(rows), DAY_SCHEMA)

    def last_reads(self) -> pl.LazyFrame:
        """Each account's own date at its last read, as `read_on`."""
        reads = [
            (report.account, self.accounts[report.account].date_at(report.last_read_at or self.now))
            for report, _ in self.table_states()
        ]
        return pl.LazyFrame(reads, [ACCOUNT, "read_on"], orient="row")

    def table_states(self) -> Iterator[tuple[TableState, TableState]]:
        """The state of each account's `basic_ad_report` and totals."""
        settings, ledger = self.state.settings, self.state.ledger
        for account in self.accounts:
            due = Due(settings, ledger, SyncRequest.at(Mode.REFRESH, self.now, ledger), account)
            config = settings.table_for(PERFORMANCE, account) or self._configs[0]
            report = settings.table(config.sources[0])
            yield table_state(due, report), table_state(due, settings.totals)

    def _column(self, name: str | None) -> str | None:
        columns = self.state.settings.naming_of(self.client).columns
        if name and name.strip().lower() not in columns:
            none = None if columns else "Write a pattern for it under naming in meta_ads.yaml."
            hint = suggest(name, columns, otherwise=none)
            raise SettingsError(f"The names of {self.title} give no column {name!r}. {hint}")
        return name and name.strip().lower()

    def _with_rates(self, rows: pl.DataFrame, period: Period, currency: str | None) -> pl.LazyFrame:
        """The rows with their `exchange_rate` into the currency.

        The lake has the rates into the reporting currency. Any others come from the same source.
        """
        settings = self.state.settings
        if currency is None or currency == settings.reporting_currency:
            return rows.lazy()
        currencies = {id_: each.currency for id_, each in self.accounts.items() if each.currency}
        currencies["target"] = currency
        days = Scope(dict.fromkeys(currencies, Days.between(period.first, period.last)))
        try:
            rates = read_rates(settings, settings.reporting_currency or currency, days, currencies)
        except RatesError as error:
            raise MetaAdsError(f"The totals cannot be converted to {currency}. {error}") from None
        rate = pl.col("exchange_rate")
        crossed = rate / rate.filter(pl.col(ACCOUNT) == "target").first().over(DAY)
        crossed = pl.when(account_currency=pl.lit(currency)).then(1).otherwise(crossed)
        rates = rates.select(ACCOUNT, DAY, exchange_rate=crossed)
        own = rows.drop("exchange_rate", strict=False).lazy()
        return own.join(rates, on=[ACCOUNT, DAY], how="left")


def client_lake(
    state: LakeState, client: str, now: datetime, since: date | str | None, until: date | str | None
) -> tuple[ReportLake, Period]:
    """A whole client's view of the lake, and its report's period.

    An account under `exclude_accounts` is not missing, so it is left out once its rows have ended.
    """
    lake = ReportLake(state, state.settings.clients[client].accounts, client, now)
    period = lake.period(since, until)
    if excluded := lake.accounts.keys() & state.settings.excluded_accounts:
        excluded -= set(lake.days(period).filter("is_stored")[ACCOUNT])
        kept = [id_ for id_ in lake.accounts if id_ not in excluded]
        lake = ReportLake(state, kept or list(lake.accounts), client, now)
    return lake, period
