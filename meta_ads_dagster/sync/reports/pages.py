"""Reading a report's periods from Meta, page by page, into the spool."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

import polars as pl

from meta_ads_dagster.catalog import Report
from meta_ads_dagster.graph import Answer, InsightsQuery, Omission, Period, read_insights
from meta_ads_dagster.lake import DAY, NO_DAYS, Days
from meta_ads_dagster.planning import REACH_MONTHS, days_of, oldest_day
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.concurrency import together
from meta_ads_dagster.sync.reports.rows import KEY, BadCell, parse_page, wire_schema
from meta_ads_dagster.sync.spool import Spooled, scan_spooled


@dataclass(frozen=True)
class Part:
    """Days that were read completely, or could not be."""

    days: Days
    pages: Sequence[Spooled] = ()
    days_with_rows: Days = NO_DAYS
    bad_cells: Sequence[BadCell] = ()
    error: Exception | None = None
    omissions: Sequence[Omission] = ()


async def read_periods(
    account: Account,
    report: Report,
    periods: list[Period],
    *,
    fields: Iterable[str] | None = None,
    node: str | None = None,
    force_async: bool = False,
    can_wait: bool = False,
    can_omit: bool = False,
) -> list[Part]:
    """Reads the periods in the report's schema, asking for all its fields or only for some."""
    new_sink = partial(_Pages, account, report)
    answers = await together(
        read_insights(
            account.client,
            query,
            some,
            new_sink,
            node=node,
            force_async=force_async,
            can_wait=can_wait,
            can_omit=can_omit,
        )
        for query, some in queries_for(report, periods, account.today, fields)
    )
    return [_finish(answer) for half in answers for answer in half]


def queries_for(
    report: Report, periods: list[Period], today: date, fields: Iterable[str] | None = None
) -> list[tuple[InsightsQuery, list[Period]]]:
    """What to ask for these periods: two queries, if Meta has dropped fields of the older ones."""
    asked = tuple(report.fields if fields is None else fields)
    lasting = tuple(name for name in asked if name not in report.short_lived_fields)
    # One start date past the limit would cost the whole request its reach.
    limit = oldest_day(today, REACH_MONTHS)
    cut = sum(period.since < limit for period in periods) if lasting != asked else 0
    query = InsightsQuery(
        level=report.level,
        fields=asked,
        breakdowns=report.breakdowns,
        action_breakdowns=report.action_breakdowns,
        windows=report.windows,
        action_report_time=report.action_report_time,
        time_increment=report.time_increment,
        row_schema=wire_schema(report),
    )
    halves = [(query, periods[cut:]), (replace(query, fields=lasting), periods[:cut])]
    return [(query, some) for query, some in halves if some]


class _Pages:
    """One answer's pages. Of each row only its days and a hash of its key stay in memory."""

    def __init__(self, account: Account, report: Report) -> None:
        self._account = account
        self._report = report
        self._pages: list[Spooled] = []
        self._hashes = pl.Series(dtype=pl.UInt64)
        self._periods: set[Period] = set()
        self._bad_cells: list[BadCell] = []

    def add(self, page: pl.DataFrame) -> None:
        rows, bad_cells = parse_page(self._report, page, self._account.id, self._account.read_at)
        hashes = rows[KEY].hash()
        self._bad_cells += bad_cells
        if hashes.n_unique() < rows.height:
            self._bad_cells += _clashing_rows(self._report, rows)
        self._hashes.append(hashes)
        self._periods.update(map(Period._make, rows.select(DAY, "date_stop").unique().iter_rows()))
        self._pages.append(self._account.spool.write(rows))

    def discard(self) -> None:
        for page in self._pages:
            if isinstance(page, Path):
                page.unlink()

    def close(self, periods: Sequence[Period]) -> Part:
        """Keeps each row once, and only the rows of these periods."""
        days, ends = days_of(periods), dict(periods)
        kept = {p for p in self._periods if p.since in ends and p.until <= ends[p.since]}
        strays = [
            BadCell(since, DAY, "", f"a row for {since} to {until}, which was not asked for,")
            for since, until in self._periods - kept
            if since in days
        ]
        pages = self._pages
        if kept != self._periods or self._hashes.n_unique() < self._hashes.len():
            # Cursors are row offsets, so a result that changes between pages can repeat a row.
            wanted = pl.LazyFrame(list(kept), {DAY: pl.Date, "date_stop": pl.Date}, orient="row")
            rows = scan_spooled(pages, self._report.schema).join(
                wanted, on=[DAY, "date_stop"], how="semi", maintain_order="left"
            )
            pages = [file := self._account.spool.new_file()]
            rows.unique(KEY, keep="last").sink_parquet(file, compression="lz4")
            self.discard()
        bad_cells = [cell for cell in self._bad_cells if cell.day is None or cell.day in days]
        return Part(days, pages, Days.of(period.since for period in kept), bad_cells + strays)


def _finish(answer: Answer[_Pages]) -> Part:
    if answer.sink is None:
        return Part(days_of(answer.periods), error=answer.error)
    return replace(answer.sink.close(answer.periods), omissions=answer.omissions)


def _clashing_rows(report: Report, rows: pl.DataFrame) -> list[BadCell]:
    """Different rows under one key are no repeat, and only one of them can be stored."""
    clashing = rows.unique([KEY, "spend", "impressions"]).filter(pl.col(KEY).is_duplicated())
    return [
        BadCell(day, KEY, entity, "different rows with the same breakdown values")
        for entity, day in clashing.select(report.entity_column, DAY).unique().iter_rows()
    ]
