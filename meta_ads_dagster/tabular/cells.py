"""Gives a file's cells their types, and refuses one that has no meaning or two."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import date
from enum import Enum

import polars as pl

from meta_ads_dagster.catalog.table import MONEY, TIMESTAMP
from meta_ads_dagster.tabular.reader import ROW, BadFile, TableFile, letters

FIGURES = ("value", "7d_click", "1d_view")
ACTION = pl.Struct({"action_type": pl.String(), **dict.fromkeys(FIGURES, pl.Float64())})
_LONGEST_TEXT = 100_000


class Kind(Enum):
    """What a column holds. The value says so in an error."""

    TEXT = f"a text of at most {_LONGEST_TEXT:,} bytes"
    ID = (
        "an id. A spreadsheet or a floating-point column rounds long ids: export the table again, "
        "with ids as integers or text"
    )
    COUNT = "a whole number"
    NUMBER = "a number"
    AMOUNT = "an amount"
    RATE = "a rate, such as 1234.5678"
    DAY = "a day, such as 2021-03-31"
    TIME = "a time, such as 2021-03-31 14:05:00"
    FLAG = "true or false"
    ACTIONS = "a JSON list of actions, each with its action_type and numbers"


DTYPES: Mapping[Kind, pl.DataType] = {
    Kind.TEXT: pl.String(),
    Kind.ID: pl.String(),
    Kind.COUNT: pl.Int64(),
    Kind.NUMBER: pl.Float64(),
    Kind.AMOUNT: MONEY,
    Kind.RATE: pl.Decimal(38, 18),
    Kind.DAY: pl.Date(),
    Kind.TIME: TIMESTAMP,
    Kind.FLAG: pl.Boolean(),
    Kind.ACTIONS: pl.List(ACTION),
}
_NUMERIC = (Kind.COUNT, Kind.NUMBER, Kind.AMOUNT, Kind.RATE)
# Snowflake, PostgreSQL and MySQL write a null as \N.
_NULL_TEXTS = [r"\N", r"\\N", "NULL"]
_NULL_VALUES = [*_NULL_TEXTS, "null", "NaN", "nan", "NaT", "None", "NA", "N/A", "n/a", "#N/A"]
_FLAGS = dict.fromkeys(("true", "t", "1", "yes"), True) | dict.fromkeys(
    ("false", "f", "0", "no"), False
)
_MOMENT = (
    r"(?i)^(?<day>[0-9]{5}(?:\.[0-9]+)?|[0-9]{8}|(?:[0-9a-z]+[-/., ]+){2}[0-9]{1,4})"
    r"(?:[T, ]+(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?<seconds>:[0-9]{2}(?:\.[0-9]+)?)?)?"
    r"\s?(?<half>[AP]M)? ?(?:Z|UTC|(?<hours>[-+][0-9]{2}):?(?<minutes>[0-9]{2})?)?$"
)
_SERIAL_DAY = r"^[3-7]\d{4}(?:\.\d+)?$"
_SERIAL_DAY_OF_1970 = 25_569
_UNUSUAL_KEY = r'(?-u)"(?:_|\d+_d|[\w -]*[A-Z -]|[a-z\d]+(?:type|click|view))[\w -]*"\s*:'
"""A JSON key that is not in plain snake case. Listing every key would take much longer."""
_EPOCH_MILLISECONDS = r"^[0-9]{13}$"


@dataclass(frozen=True, eq=False)
class _Convention:
    """Two ways to write a value. A file keeps to one, which any of its telling values proves."""

    proofs: Mapping[str, str]
    """For each way, a pattern of the values that can only be written that way."""
    hint: str


def _proof_of(point: str, group: str) -> str:
    fractions = rf"0?{point}\d+|\d{{4,}}{point}\d*|\d+{point}(?:\d{{1,2}}|\d{{4,}}|\d*[eE].*)"
    grouped = rf".*{group}\d{{2,3}}{group}\d{{3}}.*|.*(?:{group}|\s)\d{{3}}{point}\d*"
    return rf"^[-+]?(?:{fractions}|{grouped})$"


_DECIMAL_MARK = _Convention(
    {".": _proof_of(r"\.", ","), ",": _proof_of(",", r"\.")},
    hint="Write numbers with no thousands separator, and with two or four decimals, if any.",
)
_DAY_ORDER = _Convention(
    {"%d %m": r"^(?:1[3-9]|[23]\d)[-/]\d\d?[-/]", "%m %d": r"^\d\d?[-/](?:1[3-9]|[23]\d)[-/]"},
    hint="Write dates as 2021-03-31.",
)
_DAY_OR_MONTH_FIRST = r"^\d\d?[-/]\d\d?[-/]"
_DAY_WITH_POINTS = r"^\d\d?\. ?\d\d?\."


class CellParser:
    """Types the batches of one `TableFile`, in order."""

    def __init__(
        self,
        file: TableFile,
        kinds: Mapping[str, Kind],
        required: Collection[str] = (),
        earliest: date = date.min,
    ) -> None:
        self._file, self._kinds, self._required, self._earliest = file, kinds, required, earliest
        self._rows = pl.Series()
        self._proven: dict[_Convention, str] = {}

    def parse(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Every column of `kinds`, null if the file lacks it. Raises `BadFile`."""
        for name in self._required:
            if name not in batch.columns:
                raise BadFile(self._file.path, f"it has no column {name}. Add it.", column=name)
        self._rows = batch[ROW]
        texts = batch.select(self._cleaned(name) for name in batch.columns if name in self._kinds)
        numbers = [each for each in texts if self._kinds[each.name] in _NUMERIC]
        days = [each for each in texts if self._kinds[each.name] in (Kind.DAY, Kind.TIME)]
        order = self._way(_DAY_ORDER, days, _DAY_OR_MONTH_FIRST)
        mark = self._way(_DECIMAL_MARK, numbers, r",|\.\d{3}\b" if self._is_local(days) else ",")

        columns = []
        for name, kind in self._kinds.items():
            if name not in texts.columns:
                columns.append(pl.repeat(None, batch.height, dtype=DTYPES[kind], eager=True))
                continue
            text = texts[name]
            columns.append(typed := _typed(text, kind, mark, order))
            if name in self._required:
                self.refuse(text, text.is_null(), "is empty. Fill it in, or remove the row.")
            if typed.null_count() != text.null_count():
                self.refuse(text, typed.is_null() & text.is_not_null(), f"is not {kind.value}.")
            if kind is Kind.DAY:
                self.refuse(text, typed < self._earliest, f"is before {self._earliest}.")
        return pl.DataFrame(dict(zip(self._kinds, columns, strict=True)))

    def refuse(self, text: pl.Series, bad: pl.Series, problem: str) -> None:
        """Raises `BadFile` for the first `bad` cell in a column of the last batch, if any."""
        for index in bad.arg_true().head(1):
            value = "" if text[index] is None else f" {text[index]!r:.80}"
            problem = f"{text.name}{value} {problem}"
            raise BadFile(self._file.path, problem, row=self._rows[index], column=text.name)

    def _cleaned(self, name: str) -> pl.Expr:
        nulls = _NULL_TEXTS if self._kinds[name] is Kind.TEXT else _NULL_VALUES
        return pl.when(~pl.col(name).is_in(nulls)).then(name)

    def _is_local(self, days: list[pl.Series]) -> bool:
        """Whether it is a CSV file from a country where 12.500 may be twelve thousand or more."""
        is_day_first = self._proven.get(_DAY_ORDER) == "%d %m"
        is_day_first |= any(each.str.contains(_DAY_WITH_POINTS).any() for each in days)
        return self._file.separator == ";" or bool(self._file.separator and is_day_first)

    def _way(self, convention: _Convention, columns: list[pl.Series], pattern: str) -> str:
        """The way in which the file is written: the convention's first, unless it shows another.

        Args:
            pattern: Matches the values that cannot be read without knowing the way.
        """
        ambiguous = [each for each in columns if each.str.contains(pattern).any()]
        if not ambiguous:
            return self._proven.get(convention, next(iter(convention.proofs)))
        for way, proof in convention.proofs.items():
            for column in columns:
                proves = column.str.contains(proof)
                if proves.any() and self._proven.setdefault(convention, way) != way:
                    problem = "is written in another way than the file's other values."
                    self.refuse(column, proves, f"{problem} {convention.hint}")
        if convention not in self._proven:
            unclear = ambiguous[0].str.contains(pattern)
            self.refuse(ambiguous[0], unclear, f"can be read in two ways. {convention.hint}")
        return self._proven[convention]


def _typed(text: pl.Series, kind: Kind, decimal_mark: str, day_order: str) -> pl.Series:
    """The cells in their kind's type. One that does not fit becomes null."""
    if kind is Kind.TEXT:
        return text.set(text.str.len_bytes() > _LONGEST_TEXT, None)
    if kind in _NUMERIC:
        return _numbers(text, kind, decimal_mark)
    if kind is Kind.ACTIONS:
        return _actions(text)
    cell = pl.col(text.name)
    if kind is Kind.ID:
        # From about 9e15 on, a double may have lost its last digits.
        parsed = cell.str.extract(r"^(?:act_|')?(\d{1,18}|[1-8]?\d{1,15}\.0+)$").str.replace(
            r"\..*", ""
        )
    elif kind is Kind.FLAG:
        parsed = cell.str.to_lowercase().replace_strict(_FLAGS, default=None)
    else:
        return _once_each(text, lambda cells: _moments(cells, kind, day_order))
    return _once_each(text, lambda cells: cells.to_frame().select(parsed).to_series())


def _once_each(text: pl.Series, parse: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Parses each distinct cell once, since ids and days repeat often."""
    parsed = parse(distinct := text.drop_nulls().unique())
    return text.replace_strict(distinct, parsed, default=None, return_dtype=parsed.dtype)


def _numbers(text: pl.Series, kind: Kind, decimal_mark: str) -> pl.Series:
    if decimal_mark == "," or text.str.contains(r"[,\s'\x{2019}]").any():
        cell, group = pl.lit(text.str.strip_prefix("'")), "." if decimal_mark == "," else ","
        gap = rf"[{group}\s'\x{{2019}}]"
        # India writes 12,34,567.
        grouped = rf"^[-+]?\d{{1,3}}({gap}\d{{2,3}})*{gap}\d{{3}}([{decimal_mark}]\d*)?$"
        joined = pl.when(cell.str.contains(grouped)).then(cell.str.replace_all(gap, ""))
        plain = pl.coalesce(joined, pl.when(~cell.str.contains(gap)).then(cell))
        text = pl.select(plain.str.replace(",", ".")).to_series()
    if DTYPES[kind].is_decimal():
        return text.cast(DTYPES[kind], strict=False)
    number = pl.lit(text.cast(pl.Float64, strict=False))
    fits = number.is_finite() if kind is Kind.NUMBER else number == number.round()
    return pl.select(pl.when(fits).then(number).cast(DTYPES[kind], strict=False)).to_series()


def _days(text: pl.Series, day_order: str) -> pl.Series:
    cell = pl.col(text.name)
    # 21-03-15 may begin with its year. In other forms a year of two digits comes last.
    before_year = r"^(\d\d?[/.]\d\d?[/.]|\d\d?\W+\pL+\W+|\pL+\W+\d\d?\W+)"
    whole = cell.str.replace(before_year + r"(\d\d)$", "${1}20${2}")
    parts = whole.str.replace_all(r"\W+", " ")
    formats = {
        r"^\d{4}\W": "%Y %m %d",
        r"^\d{8}$": "%Y%m%d",
        r"^\d+\. ?\d+\. ?\d{4}$": "%d %m %Y",  # No country writes the month first with points.
        r"^\d+[-/]\d+[-/]\d{4}$": f"{day_order} %Y",
        r"^\d+\W+\pL+\W+\d{4}$": "%d %B %Y",
        r"^\pL.*\W\d{4}$": "%B %d %Y",
    }
    written = (
        pl.when(whole.str.contains(shape)).then(parts.str.to_date(form, strict=False))
        for shape, form in formats.items()
    )
    serial = cell.str.extract(_SERIAL_DAY, 0).cast(pl.Float64) - _SERIAL_DAY_OF_1970
    counted = serial.cast(pl.Int32).cast(pl.Date)
    return text.to_frame().select(pl.coalesce(counted, *written)).to_series()


def _moments(text: pl.Series, kind: Kind, day_order: str) -> pl.Series:
    """Parses days or times. A time without a zone is in UTC, as both connectors store theirs."""
    parts = text.str.strip_prefix("'").str.extract_groups(_MOMENT).struct.unnest()
    days = _once_each(parts["day"], lambda cells: _days(cells, day_order))
    if kind is Kind.DAY:
        return days
    hour, half = pl.col("hour").cast(pl.Int32), pl.col("half").str.to_uppercase()
    written = pl.format(
        "{} {}:{}{}{}{}",
        pl.lit(days),
        pl.coalesce(hour % 12 + 12 * (half == "PM"), hour, 0),
        pl.col("minute").fill_null("00"),
        pl.col("seconds").fill_null(":00"),
        pl.col("hours").fill_null("+00"),
        pl.col("minutes").fill_null("00"),
    ).str.to_datetime("%Y-%m-%d %H:%M:%S%.f%z", time_unit="us", time_zone="UTC", strict=False)
    serial = pl.col("day").str.extract(_SERIAL_DAY, 0).cast(pl.Float64) - _SERIAL_DAY_OF_1970
    milliseconds = pl.coalesce(
        pl.lit(text).str.extract(_EPOCH_MILLISECONDS, 0).cast(pl.Int64),
        (serial * 86_400).round().cast(pl.Int64) * 1000,
    )
    return parts.select(pl.coalesce((milliseconds * 1000).cast(TIMESTAMP), written)).to_series()


def _actions(text: pl.Series) -> pl.Series:
    """Parses action lists. Their keys vary as titles do, such as `_7d_click` or `ACTION_TYPE`."""
    spellings = {name: [name] for name in ACTION.to_schema()}
    names = {letters(name): name for name in spellings}
    keys = text.str.extract_all(_UNUSUAL_KEY).explode().drop_nulls().unique().sort()
    for key in keys.str.extract(r'"(.*)"'):
        if (name := names.get(letters(key))) and key not in spellings[name]:
            spellings[name].append(key)
    as_sent = pl.Struct({key: pl.String for each in spellings.values() for key in each})
    entry = pl.struct(
        pl.coalesce(map(pl.element().struct.field, each)).alias(name)
        for name, each in spellings.items()
    )
    try:
        entries = text.str.json_decode(pl.List(as_sent)).list.eval(entry).cast(pl.List(ACTION))
    except pl.exceptions.PolarsError:
        # Polars refuses the whole column, so halve it to find the first cell at fault.
        if len(text) == 1:
            return pl.Series([None], dtype=pl.List(ACTION))
        first, second = text[: len(text) // 2], text[len(text) // 2 :]
        parsed = _actions(first)
        is_clean = parsed.null_count() == first.null_count()
        return parsed.append(_actions(second) if is_clean else parsed.clear(len(second)))
    return entries
