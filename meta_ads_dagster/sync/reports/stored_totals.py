"""The totals that the lake holds: what they were at any time, and what has been restated."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any

import polars as pl

from meta_ads_dagster.catalog import END_AT, START_AT, Totals
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.lake import ACCOUNT, DAY, Days
from meta_ads_dagster.ledger import LakeState
from meta_ads_dagster.sync.reports.audit import Sums
from meta_ads_dagster.sync.reports.sums import MEASURE_COLUMNS, row_measures

_Row = Mapping[str, Any]

_FIGURES = ("spend", "impressions", "clicks")
_LISTS = ("actions", "action_values")
# Meta promises no order within a list, and an absent count is a count of nothing.
_DIGEST = pl.struct(pl.col(_FIGURES).fill_null(0), pl.col(_LISTS).list.sort()).hash()


@dataclass(frozen=True)
class StoredTotals:
    """One account's stored totals."""

    current: pl.DataFrame
    versions: pl.DataFrame
    """The sums of every version, the current ones included."""

    @cached_property
    def sums(self) -> dict[date, Sums]:
        rows = self.versions.filter(pl.col(END_AT).is_null()).select(DAY, *MEASURE_COLUMNS)
        return {day: Sums(*sums) for day, *sums in rows.iter_rows()}

    def as_of(self, moment: datetime, days: Iterable[date]) -> Sums | None:
        """What the totals of these days said at that moment; None if they said nothing."""
        if moment not in self._by_moment:
            holds = (pl.col(START_AT) <= moment) & (pl.col(END_AT) > moment).fill_null(True)
            rows = self.versions.filter(holds).select(DAY, *MEASURE_COLUMNS).iter_rows()
            self._by_moment[moment] = {day: sums for day, *sums in rows}
        known = self._by_moment[moment]
        found = [known[day] for day in days if day in known]
        return Sums.of(found) if found else None

    @cached_property
    def _by_moment(self) -> dict[datetime, dict[date, Any]]:
        return {}


def load_stored_totals(
    state: LakeState, config: TableConfig[Totals], accounts: Iterable[str] | None
) -> Mapping[str, StoredTotals]:
    """By account. One that has none gets empty ones."""
    rows = state.rows(config)
    if accounts is not None:
        rows = rows.filter(pl.col(ACCOUNT).is_in(list(accounts)))
    current, versions = pl.collect_all(
        [
            rows.filter(pl.col(END_AT).is_null()),
            rows.select(ACCOUNT, DAY, START_AT, END_AT, *row_measures(config.table)),
        ]
    )
    empty = StoredTotals(current.clear(), versions.clear())
    by_account = current.partition_by(ACCOUNT, as_dict=True)
    stored = {
        str(key[0]): StoredTotals(by_account.get(key, empty.current), own)
        for key, own in versions.partition_by(ACCOUNT, as_dict=True).items()
    }
    return defaultdict(lambda: empty, stored)


def current_sums(
    state: LakeState, config: TableConfig[Totals], days: Days
) -> Mapping[str, Mapping[date, Sums]]:
    """By account and day, what the totals now say around these days, or on all without any."""
    rows = config.table.current(state.rows(config, days))
    sums: dict[str, dict[date, Sums]] = defaultdict(dict)
    for account, day, *own in (
        rows.select(ACCOUNT, DAY, *row_measures(config.table)).collect().rows()
    ):
        sums[account][day] = Sums(*own)
    return sums


def compare_readings(stored: pl.DataFrame, fresh: pl.DataFrame) -> tuple[Days, Days]:
    """Compares two readings of the same days, in the same schema.

    Returns:
        The days on which a figure that both asked for differs. Then those of the other days on
        which the stored reading has attribution windows that the fresh one lacks.
    """
    old, new = (set(rows.select(DAY, _DIGEST.alias("_")).iter_rows()) for rows in (stored, fresh))
    differing = list({day for day, _ in old ^ new})
    before, now = (
        {row[DAY]: row for row in rows.filter(pl.col(DAY).is_in(differing)).iter_rows(named=True)}
        if stored.height
        else {}
        for rows in (stored, fresh)
    )
    both = before.keys() & now.keys()
    same = {day for day in both if not _is_restated(before[day], now[day])}
    wider = (day for day in same if _figure_keys(before[day]) - _figure_keys(now[day]))
    return Days.of(set(differing) - same), Days.of(wider)


def _is_restated(before: _Row, now: _Row) -> bool:
    """Asking for another attribution window adds figures, and restates none."""
    if any((before[name] or 0) != (now[name] or 0) for name in _FIGURES):
        return True
    shared = _figure_keys(before) & _figure_keys(now) | {"value"}
    return any(_figures(before[name], shared) != _figures(now[name], shared) for name in _LISTS)


def _figure_keys(row: _Row) -> set[str]:
    entries = (entry for name in _LISTS for entry in row[name] or () if entry)
    return {key for entry in entries for key, value in entry.items() if isinstance(value, float)}


def _figures(entries: list[_Row] | None, keys: set[str]) -> set[tuple[str, str, float]]:
    return {(e["action_type"], key, e[key]) for e in entries or () if e for key in keys if e[key]}
