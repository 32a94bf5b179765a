"""Gives an exported file's cells their types, and refuses one that has no meaning or two."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import polars as pl

from meta_ads_dagster.catalog import MONEY, TIMESTAMP
from meta_ads_dagster.lake import Days
from meta_ads_dagster.operations.errors import BadExport

WINDOWS = ("7d_click", "1d_view")
FIGURES = ("value", *WINDOWS)
ACTION = pl.Struct({"action_type": pl.String(), **dict.fromkeys(FIGURES, pl.Float64())})


class Kind(Enum):
    """What a column holds. The value says so in an error."""

    TEXT = "text"
    ID = (
        "an id. A spreadsheet or a floating-point column rounds long ids: export the table again, "
        "with ids as integers or text"
    )
    COUNT = "a whole number"
    NUMBER = "a number"
    AMOUNT = "an amount"
    DAY = f"a day since {Days.EARLIEST.year}, such as 2021-03-31"
    TIME = "a time, such as 2021-03-31 14:05:00"
    FLAG = "true or false"
    ACTIONS = "a JSON list of actions, each with its action_type and numbers"


DTYPES: Mapping[Kind, pl.DataType] = {
    Kind.TEXT: pl.String(),
    Kind.ID: pl.String(),
    Kind.COUNT: pl.Int64(),
    Kind.NUMBER: pl.Float64(),
    Kind.AMOUNT: MONEY,
    Kind.DAY: pl.Date(),
    Kind.TIME: TIMESTAMP,
    Kind.FLAG: pl.Boolean(),
    Kind.ACTIONS: pl.List(ACTION),
}
_NUMERIC = (Kind.COUNT, Kind.NUMBER, Kind.AMOUNT)
# Snowflake, PostgreSQL and MySQL write a null as \N.
_NULL_TEXTS = ["", r"\N", r"\\N", "NULL"]
_NULL_VALUES = [*_NULL_TEXTS, "null", "NaN", "nan", "NaT", "None", "NA", "N/A", "n/a"]
_FLAGS = dict.fromkeys(("true", "t", "1", "yes"), True) | dict.fromkeys(
    ("false", "f", "0", "no"), False
)
_MOMENT = (
    r"(?i)^(?<day>\d{8}|\d+[-/.]\d+[-/.]\d+)"
    r"(?:[T ]+(?<time>\d{1,2}:\d\d)(?<seconds>:\d\d(?:\.\d+)?)?)?"
    r" ?(?:Z|UTC|(?<hours>[-+]\d\d):?(?<minutes>\d\d)?)?$"
)
_EPOCH_MILLISECONDS = r"^\d{13}$"


@dataclass(frozen=True)
class _Convention:
    """Two ways to write a value. A file keeps to one, which any of its telling values proves."""

    proofs: Mapping[str, str]
    """For each way, a pattern of the values that can only be written that way."""
    doubtful: str
    hint: str


_DECIMAL_MARK = _Convention(
    {
        ".": r"^-?(?:0?\.\d+|\d{4,}\.\d*|.*,\d{3}\.\d*|\d+\.(?:\d{1,2}|\d{4,})|.*,\d{3},.*)$",
        ",": r"^-?(?:0?,\d+|\d{4,},\d*|.*\.\d{3},\d*|\d+,(?:\d{1,2}|\d{4,})|.*\.\d{3}\..*)$",
    },
    doubtful=r",",
    hint="Export numbers with a decimal point and no thousands separator.",
)
_DAY_ORDER = _Convention(
    {"%d/%m/%Y": r"^(?:1[3-9]|[23]\d)/\d\d?/\d{4}", "%m/%d/%Y": r"^\d\d?/(?:1[3-9]|[23]\d)/\d{4}"},
    doubtful=r"^\d\d?/\d\d?/\d{4}",
    hint="Export dates as 2021-03-31.",
)


class CellParser:
    """Types the batches of one file, in order."""

    def __init__(self, path: Path, kinds: Mapping[str, Kind], required: Collection[str]) -> None:
        self._path, self._kinds, self._required = path, kinds, required
        self._rows_before = 0
        self._proven: dict[str, str] = {}

    def parse(self, batch: pl.DataFrame) -> pl.DataFrame:
        """The batch with every column of `kinds`, null if the file lacks it. Raises `BadExport`."""
        for name in self._required:
            if name not in batch.columns:
                problem = f"it has no column {name}. Export the table with all of its columns."
                raise BadExport(self._path, problem, column=name)
        texts = batch.select(self._cleaned(name) for name in batch.columns if name in self._kinds)
        mark = self._way(_DECIMAL_MARK, texts, _NUMERIC)
        order = self._way(_DAY_ORDER, texts, (Kind.DAY, Kind.TIME))

        columns = []
        for name, kind in self._kinds.items():
            if name not in texts.columns:
                columns.append(pl.repeat(None, texts.height, dtype=DTYPES[kind], eager=True))
                continue
            text = texts[name]
            columns.append(typed := _typed(text, kind, mark, order))
            if name in self._required:
                self._refuse(text, text.is_null(), "is empty. Fill it in, or remove the row.")
            if typed.null_count() != text.null_count():
                bad = typed.is_null() & text.is_not_null()
                self._refuse(text, bad, f"is not {kind.value}.")
        self._rows_before += batch.height
        return pl.DataFrame(dict(zip(self._kinds, columns, strict=True)))

    def _cleaned(self, name: str) -> pl.Expr:
        text = pl.col(name).str.strip_chars()
        nulls = _NULL_TEXTS if self._kinds[name] is Kind.TEXT else _NULL_VALUES
        return pl.when(~text.is_in(nulls)).then(text)

    def _way(self, convention: _Convention, texts: pl.DataFrame, kinds: Collection[Kind]) -> str:
        """The way in which the file is written: the convention's first, unless it shows another."""
        columns = [column for column in texts if self._kinds[column.name] in kinds]
        doubtful = [each for each in columns if each.str.contains(convention.doubtful).any()]
        if not doubtful:
            return self._proven.get(convention.hint, next(iter(convention.proofs)))
        for way, proof in convention.proofs.items():
            for column in columns:
                proves = column.str.contains(proof)
                if proves.any() and self._proven.setdefault(convention.hint, way) != way:
                    problem = "is written in another way than the file's other values."
                    self._refuse(column, proves, f"{problem} {convention.hint}")
        if convention.hint not in self._proven:
            unclear = doubtful[0].str.contains(convention.doubtful)
            self._refuse(doubtful[0], unclear, f"can be read in two ways. {convention.hint}")
        return self._proven[convention.hint]

    def _refuse(self, text: pl.Series, bad: pl.Series, problem: str) -> None:
        for index in bad.arg_true().head(1):
            value = "" if text[index] is None else f" {text[index]!r:.80}"
            row = self._rows_before + index + 1
            raise BadExport(self._path, f"{text.name}{value} {problem}", row=row, column=text.name)


def _typed(text: pl.Series, kind: Kind, decimal_mark: str, day_order: str) -> pl.Series:
    """A cell that does not fit its kind becomes null."""
    if kind is Kind.TEXT:
        return text
    if kind in _NUMERIC:
        return _numbers(text, kind, decimal_mark)
    if kind is Kind.ACTIONS:
        return _actions(text)
    # Ids and days repeat so often that it pays to parse each once.
    cell = pl.col(text.name)
    if kind is Kind.ID:
        # From about 9e15 on, a double may have lost its last digits.
        parsed = cell.str.extract(r"^(?:act_|')?(\d{1,18}|[1-8]?\d{1,15}\.0+)$").str.replace(
            r"\..*", ""
        )
    elif kind is Kind.FLAG:
        parsed = cell.str.to_lowercase().replace_strict(_FLAGS, default=None)
    elif kind is Kind.DAY:
        day = _day(cell.str.extract_groups(_MOMENT).struct["day"], day_order)
        parsed = pl.when(day >= Days.EARLIEST).then(day)
    else:
        parsed = _time(cell, day_order)
    distinct = text.drop_nulls().unique().to_frame().with_columns(_parsed=parsed)
    return text.replace_strict(
        distinct[text.name], distinct["_parsed"], default=None, return_dtype=DTYPES[kind]
    )


def _numbers(text: pl.Series, kind: Kind, decimal_mark: str) -> pl.Series:
    if decimal_mark == "," or text.str.contains(r"[,\s']").any():
        groups = "." if decimal_mark == "," else ","
        text = text.str.replace_all(rf"[{groups}\s'](\d{{3}})", "$1").str.replace(",", ".")
    if kind is Kind.AMOUNT:
        return text.cast(MONEY, strict=False)
    number = pl.lit(text.cast(pl.Float64, strict=False))
    fits = number.is_finite() if kind is Kind.NUMBER else number == number.round()
    return pl.select(pl.when(fits).then(number).cast(DTYPES[kind], strict=False)).to_series()


def _day(text: pl.Expr, day_order: str) -> pl.Expr:
    formats = {
        "%Y-%m-%d": r"^\d{4}-",
        "%Y/%m/%d": r"^\d{4}/",
        "%Y%m%d": r"^\d{8}$",
        "%d.%m.%Y": r"\.\d{4}$",
        day_order: r"/\d{4}$",
    }
    return pl.coalesce(
        pl.when(text.str.contains(shape)).then(text.str.to_date(form, strict=False))
        for form, shape in formats.items()
    )


def _time(text: pl.Expr, day_order: str) -> pl.Expr:
    """A time without a zone is in UTC, which is how both connectors store theirs."""
    part = text.str.extract_groups(_MOMENT).struct
    written = pl.format(
        "{} {}{}{}{}",
        _day(part["day"], day_order),
        part["time"].fill_null("00:00"),
        part["seconds"].fill_null(":00"),
        part["hours"].fill_null("+00"),
        part["minutes"].fill_null("00"),
    ).str.to_datetime("%Y-%m-%d %H:%M:%S%.f%z", time_unit="us", time_zone="UTC", strict=False)
    counted = (text.str.extract(_EPOCH_MILLISECONDS, 0).cast(pl.Int64) * 1000).cast(TIMESTAMP)
    return pl.coalesce(counted, written)


def _actions(text: pl.Series) -> pl.Series:
    as_sent = pl.List(pl.Struct(dict.fromkeys(ACTION.to_schema(), pl.String)))
    try:
        entries = text.str.json_decode(as_sent).cast(pl.List(ACTION))
    except pl.exceptions.PolarsError:
        # Polars refuses the whole column, so halve it to find the first cell at fault.
        if len(text) == 1:
            return pl.Series([None], dtype=pl.List(ACTION))
        first, second = text[: len(text) // 2], text[len(text) // 2 :]
        parsed = _actions(first)
        is_clean = parsed.null_count() == first.null_count()
        return parsed.append(_actions(second) if is_clean else parsed.clear(len(second)))
    return entries
