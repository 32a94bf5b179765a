"""Insights rows, from the text that Meta sends to typed rows.

A value with one meaning is read, however it is written. Any other becomes null, and is reported.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from functools import cache, lru_cache
from typing import NamedTuple, cast

import polars as pl

from meta_ads_dagster.catalog.action_lists import json_without_nulls
from meta_ads_dagster.catalog.breakdowns import ASSET_PARTS
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import IS_RETAINED, READ_AT, REPORT_MONTH, TIMESTAMP, Grain
from meta_ads_dagster.graph.insights.frames import MISSHAPEN
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.schema import ACCOUNT, DAY
from meta_ads_dagster.sync.reports.requests import SharedReport, json_column
from meta_ads_dagster.wording import printable

KEY = "insight_id"
PAGE = "_page"
"""The number of the page that a row came on, which tells the answers in a batch apart."""

_DATES = (DAY, "date_stop")
_LARGEST = 1e17
"""No real figure comes near it, and a larger one would not fit a column of money."""
_EXACT = pl.Decimal(38, 20)


class BadCell(NamedTuple):
    """A value that is stored as null, or whose row is left out."""

    day: date | None
    column: str
    entity: str
    value: str
    page: int = 0


class SentPage(NamedTuple):
    """A page in `wire_schema`, and the account that it was read through."""

    rows: pl.DataFrame
    account: str
    number: int = 0


class ParsedPages(NamedTuple):
    rows: pl.DataFrame
    """In the report's schema, with struct actions, and with each row's `PAGE`."""
    bad_cells: list[BadCell]


@cache
def wire_schema(report: Report) -> pl.Schema:
    """A row as Meta sends it, for `pl.read_json`. Every number is text.

    A list of free-form objects, such as `results`, is declared as a list of their JSON texts.
    """

    def texts(keys: Iterable[str]) -> pl.Struct:
        return pl.Struct(dict.fromkeys(keys, pl.String))

    # One order of keys, so that JSON texts do not depend on which reports share the request.
    entry = texts(sorted(report.action_entry.to_schema(), key=lambda key: (key[0].isdigit(), key)))
    schema = pl.Schema(dict.fromkeys((*report.fields, *report.breakdowns), pl.String))
    for column in report.columns:
        if column.name in report.action_lists:
            schema[column.name] = pl.List(entry)
        elif column.name in report.metrics and column.holds_json:
            schema[column.name] = column.dtype
    for name, key in report.response_keys.items():
        schema[key] = schema[name]
    for name in ASSET_PARTS.keys() & report.breakdowns:
        schema[name] = texts(ASSET_PARTS[name])
    return schema


def parse_pages(report: Report, pages: Sequence[SentPage], read_at: datetime) -> ParsedPages:
    # What the rows say of their account is replaced by the account they were read through.
    accounts = pl.Series(ACCOUNT, [page.account for page in pages], pl.String)
    numbers = pl.Series(PAGE, [page.number for page in pages], pl.Int64)
    origins = (
        pl.concat([each.new_from_index(at, page.rows.height) for at, page in enumerate(pages)])
        for each in (accounts, numbers)
    )
    sent = pl.concat([page.rows for page in pages], how="diagonal", rechunk=True)
    return _parser(report).parse(sent.with_columns(each.rechunk() for each in origins), read_at)


class _PageParser:
    """Parses the pages of one report.

    Planning an expression costs more than running it on a batch. So columns are cast as series,
    and the few expressions are built once.
    """

    def __init__(self, report: Report) -> None:
        self.report = report
        self.casts = {
            name: report.schema[name]
            for name in report.fields
            if name not in _DATES and report.schema[name] not in (pl.String, pl.List(pl.String))
        }
        self.action_lists = report.action_lists
        self.entry_numbers = [key for key, dtype in report.action_entry if dtype == pl.Float64]
        start, stop = (_date(pl.col(name)) for name in _DATES)
        is_daily = report.grain is Grain.DAY
        self.dates = [start.fill_null(stop), stop.fill_null(start)] if is_daily else [start, stop]
        self.texts = _text_columns(report)
        self.map_lists: list[str] = []
        if isinstance(report, SharedReport):
            lists = self.action_lists
            self.texts += [_as_sent(name) for name in lists if name in report.json_lists]
            self.map_lists = [name for name in lists if name in report.map_lists]

    def parse(self, raw: pl.DataFrame, read_at: datetime) -> ParsedPages:
        raw, bad = self._rows_with_a_key(raw)
        if MISSHAPEN in raw.columns:
            bad += self._misshapen_cells(raw)
        if raw.is_empty():
            return ParsedPages(pl.DataFrame(schema={**self.report.schema, PAGE: pl.Int64}), bad)
        for name, key in self.report.response_keys.items():
            raw = raw.with_columns(pl.coalesce(name, key))
        columns = {column.name: column for column in raw.select_seq(self.texts)}
        for name, dtype in self.casts.items():
            if name in self.action_lists:
                columns[name], cells = self._cast_entries(raw, name)
                bad += cells
                continue
            columns[name] = _cast(raw[name], dtype)
            if columns[name].null_count() != raw[name].null_count():
                bad += self._bad_cells(raw, raw[name], _was_lost(raw[name], columns[name]))
        bad += self._entries_without_a_type(raw)

        digests = pl.Series(
            list(map(_digest, columns["breakdown_hash"].to_list())), dtype=pl.String
        )
        columns |= {"breakdown_hash": digests, KEY: columns[KEY] + digests}
        columns[READ_AT] = pl.Series([read_at], dtype=TIMESTAMP).new_from_index(0, raw.height)
        typed = [columns[name].alias(name) for name in self.report.schema]
        return ParsedPages(pl.DataFrame([*typed, raw[PAGE]]), bad)

    def _rows_with_a_key(self, sent: pl.DataFrame) -> tuple[pl.DataFrame, list[BadCell]]:
        """Reads the dates, and leaves out the rows whose entity or days cannot be told."""
        raw = sent.with_columns_seq(self.dates)
        entity, start, stop = raw[self.report.entity_column], raw[DAY], raw["date_stop"]
        is_period = start == stop if self.report.grain is Grain.DAY else start <= stop
        is_sound = not (entity.has_nulls() or is_period.has_nulls()) and is_period.all()
        if is_sound and cast(date, start.min() or date.max) >= Days.EARLIEST:
            return raw, []
        is_period = (is_period & (start >= Days.EARLIEST)).fill_null(False)
        sent = sent.with_columns(entity)
        bad = self._bad_cells(sent, entity, entity.is_null())
        bad += self._bad_cells(sent, sent[DAY], ~is_period)
        return raw.filter(is_period & entity.is_not_null()), bad

    def _misshapen_cells(self, raw: pl.DataFrame) -> list[BadCell]:
        """The values that had the wrong JSON type, and so arrive as null."""
        rows = raw.select(DAY, self.report.entity_column, MISSHAPEN, PAGE).iter_rows()
        return [
            BadCell(day, each["field"], entity, f"{printable(each['value']):.80}", page)
            for day, entity, cells, page in rows
            for each in cells or ()
        ]

    def _cast_entries(self, raw: pl.DataFrame, name: str) -> tuple[pl.Series, list[BadCell]]:
        """Casts an action list, and names each number that it cannot read."""
        typed = raw[name].cast(self.casts[name], strict=False)
        if raw[name].null_count() == raw.height:
            return typed, []
        sent, read = _entries(raw[name]), _entries(typed)
        if all(_is_sound(sent[key], read[key]) for key in self.entry_numbers):
            return typed, []
        numbers = [_number(pl.field(key), pl.Float64()) for key in self.entry_numbers]
        typed = raw[name].list.eval(pl.element().struct.with_fields(numbers))
        origins, read = raw.explode(name, empty_as_null=False, keep_nulls=False), _entries(typed)
        cells = [
            cell
            for key in self.entry_numbers
            for cell in self._bad_cells(
                origins, sent[key].alias(name), _was_lost(sent[key], read[key])
            )
        ]
        return typed.cast(self.casts[name], strict=False), cells

    def _entries_without_a_type(self, raw: pl.DataFrame) -> Iterator[BadCell]:
        """A map has no place for them."""
        for name in self.map_lists:
            types = raw[name].list.eval(pl.element().struct.field("action_type"))
            yield from self._bad_cells(raw, types, types.list.contains(None))

    def _bad_cells(self, raw: pl.DataFrame, values: pl.Series, is_bad: pl.Series) -> list[BadCell]:
        if not is_bad.any():
            return []
        rows = raw.filter(is_bad)
        dates = _cast(rows[DAY].cast(pl.String), pl.Date())
        days = (day if day and day >= Days.EARLIEST else None for day in dates)
        ids, sent = rows[self.report.entity_column], values.filter(is_bad).to_list()
        return [
            BadCell(day, values.name, str(id_), f"{value!a:.80}", page)
            for day, id_, value, page in zip(days, ids, sent, rows[PAGE], strict=True)
        ]


_parser = cache(_PageParser)


def _entries(lists: pl.Series) -> pl.DataFrame:
    return lists.explode(empty_as_null=False, keep_nulls=False).struct.unnest()


def _cast(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The values that have one meaning, and nulls for the rest."""
    if dtype == pl.Date:
        return text.to_frame().select_seq(_date(pl.first())).to_series()
    typed = text.cast(dtype, strict=False)
    if _is_sound(text, typed):
        return typed
    return text.to_frame().select(_number(pl.first(), dtype)).to_series()


def _date(text: pl.Expr) -> pl.Expr:
    day = text.str.strip_chars().str.head(10).str.to_date("%Y-%m-%d", strict=False)
    # Polars also reads the years 0 and 10000, which Python cannot hold.
    return pl.when(day.is_between(date.min, date.max)).then(day)


def _is_sound(text: pl.Series, typed: pl.Series) -> bool:
    """The quick test that a cast has lost nothing, and has let no NaN or infinity through."""
    # Unlike `abs`, these three run no query. Only the sum shows a NaN.
    numbers = typed.cast(pl.Float64)
    figures = cast(list[float | None], [numbers.min(), numbers.max(), numbers.sum()])
    in_range = all(abs(figure or 0) < _LARGEST for figure in figures)
    return in_range and typed.null_count() == text.null_count()


def _number(text: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    text = text.str.strip_chars()
    fits = text.cast(pl.Float64, strict=False).abs() < _LARGEST
    if dtype.is_integer():
        # A count may come as "1.0", but not as "1.5".
        exact = text.cast(_EXACT, strict=False)
        return pl.when(fits & (exact == exact.floor())).then(exact.cast(dtype, strict=False))
    return pl.when(fits).then(text.cast(dtype, strict=False))


def _was_lost(text: pl.Series, typed: pl.Series) -> pl.Series:
    """Empty text means no value, and so does the "0" that an account has as its creation date."""
    return typed.is_null() & ~text.str.strip_chars().is_in(["", "0"]).fill_null(True)


def _text_columns(report: Report) -> list[pl.Expr]:
    """The columns that need no cast. The two keys still lack the digest."""
    texts = {
        name: pl.col(name)
        for name in (*report.fields, *report.breakdowns)
        if report.schema.get(name) == pl.String
    }
    identifying = {name: name for name in report.breakdowns}
    for name in ASSET_PARTS.keys() & report.breakdowns:
        identifying[name] = f"{name}_id"
        texts |= {f"{name}_{part}": pl.col(name).struct.field(part) for part in ASSET_PARTS[name]}

    # Stored keys depend on these two formats: they must never change.
    labelled = (_labelled(name, texts[identifying[name]]) for name in sorted(report.breakdowns))
    return [
        *(text.alias(name) for name, text in texts.items()),
        *(pl.col(name) for name in report.metrics if report.schema[name] == pl.List(pl.String)),
        pl.concat_str(pl.lit(""), *labelled).alias("breakdown_hash"),
        _key_prefix(report),
        pl.col(_DATES),
        pl.col(DAY).cast(pl.String).str.head(7).alias(REPORT_MONTH),
        pl.lit(False).alias(IS_RETAINED),
    ]


def _key_prefix(report: Report) -> pl.Expr:
    return pl.format("{}_{}_{}_", "account_id", report.entity_column, "date_start").alias(KEY)


def unsplit_keys(report: Report) -> list[pl.Expr]:
    """`insight_id` and `breakdown_hash` for rows of a report that has no breakdown."""
    digest = pl.lit(_digest("")).alias("breakdown_hash")
    return [_key_prefix(report) + digest, digest]


def _labelled(name: str, value: pl.Expr) -> pl.Expr:
    """`age=5:25-34;`, or `age;` if missing. With the length, no value can pose as two."""
    return pl.format(f"{name}={{}}:{{}};", value.str.len_bytes(), value).fill_null(f"{name};")


@lru_cache(maxsize=10_000)
def _digest(labelled_values: str) -> str:
    return hashlib.sha256(labelled_values.encode()).hexdigest()[:16]


def _as_sent(name: str) -> pl.Expr:
    """An action list as JSON texts, less the keys that Polars filled with null."""
    return pl.col(name).list.eval(json_without_nulls(pl.element())).alias(json_column(name))
