"""The pages of an answer, from their arrival until they are read as one frame.

Most pages are small, so those of all accounts are typed and spooled in batches.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.graph.insights.narrowing import Omission
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster.lake.commits import repeated_key
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.schema import DAY
from meta_ads_dagster.planning.buckets import days_of
from meta_ads_dagster.sync.reports.normalize import KEY, PAGE, BadCell, SentPage, parse_pages
from meta_ads_dagster.sync.spool import Spool, Spooled, scan_spooled


class _Content(NamedTuple):
    """Where an answer's rows are spooled, and what they were found to have."""

    batches: Sequence[Spooled] = ()
    pages: Sequence[int] = ()
    """The answer's own pages in those batches."""
    days_with_rows: Days = NO_DAYS
    bad_cells: Sequence[BadCell] = ()


@dataclass(frozen=True)
class Part:
    """Days that were read completely, or could not be."""

    days: Days
    content: Callable[[], _Content] = _Content
    """Calling it ends a batch, so it is best left until every account has been read."""
    error: Exception | None = None
    omissions: Sequence[Omission] = ()


def scan_parts(report: Report, parts: Iterable[Part]) -> pl.LazyFrame:
    """The rows of these answers to the report."""
    return _scan(report, [part.content() for part in parts]).drop(PAGE)


def _scan(report: Report, contents: Sequence[_Content]) -> pl.LazyFrame:
    batches = (batch for each in contents for batch in each.batches)
    own = pl.Series([page for each in contents for page in each.pages], dtype=pl.Int64)
    rows = scan_spooled(batches, pl.Schema({**report.schema, PAGE: pl.Int64()}))
    return rows.filter(pl.col(PAGE).is_in(own.implode()))


class _TypedPage(NamedTuple):
    """What stays in memory of a spooled page until the step ends, so nothing for each row."""

    batch: Spooled
    number: int
    bad_cells: list[BadCell]
    periods: list[Period]
    has_repeats: bool
    """Whether two of its own rows have the same key."""


class SpooledPages:
    """The sink for the pages of one answer."""

    def __init__(self, report: Report, account: str, read_at: datetime, spool: Spool) -> None:
        self._report, self._account, self._spool = report, account, spool
        self._batcher = spool.batcher(report, partial(_typed, report, read_at, spool))
        self._pages: list[Callable[[], _TypedPage]] = []

    def add(self, page: pl.DataFrame) -> None:
        sent = SentPage(page, self._account, next(self._spool.numbers))
        self._pages.append(self._batcher.add(sent, page.height))

    def close(self, periods: Sequence[Period], omissions: Sequence[Omission]) -> Part:
        return Part(days_of(periods), cache(partial(self._content, periods)), omissions=omissions)

    def _content(self, periods: Sequence[Period]) -> _Content:
        """Keeps each row once, and only the rows of these periods."""
        pages, days, ends = [page() for page in self._pages], days_of(periods), dict(periods)
        found = {period for page in pages for period in page.periods}
        kept = {p for p in found if p.since in ends and p.until <= ends[p.since]}
        bad_cells = [c for page in pages for c in page.bad_cells if c.day is None or c.day in days]
        bad_cells += (
            BadCell(since, DAY, "", f"a row for {since} to {until}, which was not asked for,")
            for since, until in found - kept
            if since in days
        )
        batches, numbers = [page.batch for page in pages], [page.number for page in pages]
        content = _Content(batches, numbers, Days.of(period.since for period in kept), bad_cells)
        # Cursors are row offsets, so a result that changes between pages can repeat a row.
        has_repeats = any(page.has_repeats for page in pages) or (
            len(pages) > 1 and repeated_key(_scan(self._report, [content]), [KEY])
        )
        if kept == found and not has_repeats:
            return content
        wanted = pl.LazyFrame(list(kept), {DAY: pl.Date, "date_stop": pl.Date}, orient="row")
        rows = _scan(self._report, [content]).join(
            wanted, on=[DAY, "date_stop"], how="semi", maintain_order="left"
        )
        # The batches still hold the old rows, so the remaining ones become a page of their own.
        number = next(self._spool.numbers)
        rows = rows.unique(KEY, keep="last").with_columns(pl.lit(number, pl.Int64).alias(PAGE))
        return content._replace(batches=[self._spool.stream(rows)], pages=[number])


def _typed(
    report: Report, read_at: datetime, spool: Spool, pages: list[SentPage]
) -> list[_TypedPage]:
    """Types and spools a batch of pages."""
    rows, bad = parse_pages(report, pages, read_at)
    with_repeats = set[int]()
    if rows[KEY].hash().n_unique() < rows.height:
        repeated = rows.filter(pl.struct(PAGE, KEY).is_duplicated())
        with_repeats, bad = set(repeated[PAGE]), bad + _clashing_rows(report, repeated)
    batch = spool.write(rows)
    typed = {
        page.number: _TypedPage(batch, page.number, [], [], page.number in with_repeats)
        for page in pages
    }
    for cell in bad:
        typed[cell.page].bad_cells.append(cell)
    for number, *period in rows.select(PAGE, DAY, "date_stop").unique().iter_rows():
        typed[number].periods.append(Period(*period))
    return list(typed.values())


def _clashing_rows(report: Report, rows: pl.DataFrame) -> list[BadCell]:
    """Different rows under one key in one page are no repeat, and only one can be stored."""
    distinct = rows.unique([PAGE, KEY, "spend", "impressions"])
    clashing = distinct.filter(pl.struct(PAGE, KEY).is_duplicated())
    return [
        BadCell(day, KEY, entity, "different rows with the same breakdown values", page)
        for entity, day, page in clashing[[report.entity_column, DAY, PAGE]].unique().iter_rows()
    ]
