"""How much of the recent spend has names that fit the `naming` patterns."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from decimal import Decimal
from math import floor
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.lake.days import EVERY_DAY
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.schema import ACCOUNT, DAY
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.marts.naming import NAME_COLUMNS
from meta_ads_dagster.sync.inputs import up_to_date_rows
from meta_ads_dagster.sync.lake_state import open_lake

_DAYS = 90
_MOST_NAMES_SHOWN = 5


class Fit(NamedTuple):
    """One level's spend, for one client and currency."""

    subject: str
    currency: str
    spend: Decimal
    misfits: Sequence[tuple[str | None, Decimal]]
    """The names that fit no pattern, with their spend, largest first."""

    @property
    def is_whole(self) -> bool:
        return bool(self.spend) and not self.misfits

    def __str__(self) -> str:
        if not self.spend:
            return f"The lake has no spend in the last {_DAYS} days. Check again after a sync."
        share = floor(1000 * (1 - sum(spend for _, spend in self.misfits) / self.spend)) / 10
        text = f"{share:g}% of the last {_DAYS} days' spend in {self.currency} fits a pattern."
        largest = [f"{name!r} ({spend:,.0f})" for name, spend in self.misfits[:_MOST_NAMES_SHOWN]]
        return f"{text} The largest names that do not: {', '.join(largest)}." if largest else text


def naming_fits(settings: Settings, lake: Lake, today: date) -> Iterator[Fit]:
    """Tries today's patterns on the stored names, so it needs no sync after a change."""
    conventions = {client: settings.naming_of(client) for client in (None, *settings.clients)}
    if not any(each.patterns for each in conventions.values()):
        return
    spend = _spend_by_name(settings, lake, today - timedelta(days=_DAYS))
    if spend.is_empty():
        yield Fit("naming", "", Decimal(), [])
    for (client, currency), rows in spend.group_by("client", "currency", maintain_order=True):
        for level in reversed(list(conventions[client].patterns)):
            misfits = (
                rows.filter(~conventions[client].fits(level))
                .group_by(NAME_COLUMNS[level])
                .agg(pl.sum("spend"))
                .sort("spend", NAME_COLUMNS[level], descending=[True, False])
            )
            subject = f"naming.{level}{f' for {client}' if client else ''}"
            yield Fit(subject, currency, Decimal(rows["spend"].sum()), misfits.rows())


def _spend_by_name(settings: Settings, lake: Lake, since: date) -> pl.DataFrame:
    configs = [config for config in settings.derived if config.table.name == "ad_performance_daily"]
    state = open_lake(lake, settings, configs)
    sums = []
    for config in configs:
        ids = [
            a for a in state.ledger.accounts if settings.table_for(config.table.name, a) is config
        ]
        clients = {id_: settings.client_of(id_) for id_ in ids}
        client = pl.col(ACCOUNT).replace_strict(clients, default=None, return_dtype=pl.String)
        sums.append(
            up_to_date_rows(state, config, ids, EVERY_DAY.since(since))
            .filter(pl.col(DAY) >= since, pl.col("spend") > 0)
            .group_by(*NAME_COLUMNS.values(), client=client, currency="account_currency")
            .agg(pl.sum("spend"))
        )
    with storage_errors("read", lake.root):
        return pl.concat(sums).sort("client", "currency").collect() if sums else pl.DataFrame()
