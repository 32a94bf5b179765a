"""Turns the parts of campaigns', ad sets' and ads' names into columns."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import polars as pl
from polars.exceptions import ComputeError

from meta_ads_dagster.catalog.derived import Addition, DerivedTable, Inputs
from meta_ads_dagster.catalog.table import Column
from meta_ads_dagster.wording import name_some, short_digest

NAMED_TABLES = ("ad_performance_daily", "ad_directory")
NAME_COLUMNS = {"ad": "ad_name", "ad_set": "adset_name", "campaign": "campaign_name"}
"""Each level's column of names. Where two levels give one column, the earlier one here counts."""

_NAMED_GROUP = re.compile(r"\(\?P?<\w")
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_SKIPPED = "_"


@dataclass(frozen=True)
class Pattern:
    """A regular expression in Polars' syntax, and the group that gives each column."""

    regex: str
    groups: Mapping[str, str]
    text: str = field(repr=False)
    """As the user wrote it."""

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        """Reads a pattern with placeholders, or one with named groups. Raises `ValueError`."""
        regex = text if _NAMED_GROUP.search(text) else _as_regex(text)
        try:
            parts = pl.Series([""]).str.extract_groups(regex).struct.fields
        except ComputeError as error:
            reason = re.findall(r"error: (.*)", str(error))[-1:] or [str(error)]
            raise ValueError(f"{text!r} cannot be a pattern: {reason[0]}.") from None
        names = [name for name in parts if not name.isdigit()]
        if len(groups := {name.lower(): name for name in names}) < len(names):
            raise ValueError(f"{text!r} has two groups whose names differ only in letter case.")
        return cls(regex, groups, text)

    def fits(self, name: pl.Expr) -> pl.Expr:
        return name.str.contains(self.regex)

    def part(self, name: pl.Expr, column: str) -> pl.Expr:
        if column not in self.groups:
            return pl.lit(None, pl.String)
        return name.str.extract_groups(self.regex).struct.field(self.groups[column])


def _as_regex(pattern: str) -> str:
    """Each placeholder ends where the next separator first fits, so the last one takes the rest."""
    pieces = _PLACEHOLDER.split(pattern)
    separators, names = pieces[::2], [name.strip().lower() for name in pieces[1::2]]
    if brace := re.search("[{}]", "".join(separators)):
        raise ValueError(f"{pattern!r} has a {brace[0]} without its other brace.")
    if not set(names) - {_SKIPPED}:
        raise ValueError(
            f"{pattern!r} needs placeholders in braces, as in '{{funnel}}_{{market}}', "
            "or named groups, as in '(?P<market>DE|FR)'."
        )
    if not all(separators[1:-1]):
        raise ValueError(f"{pattern!r} has two placeholders with nothing between them.")
    for name in names:
        if not re.fullmatch(r"_|[a-z]\w*", name, re.ASCII):
            raise ValueError(f"{{{name}}} cannot be a column. Use letters, digits and underscores.")
    groups = [".*?" if name == _SKIPPED else f"(?P<{name}>.*?)" for name in names]
    texts = map(_separator, separators)
    return "(?i)^" + "".join(map("".join, zip(texts, [*groups, "$"], strict=True)))


def _separator(text: str) -> str:
    """Spaces beside a pipe or bracket are optional. Others count, as in `Anti-scale - Q4`."""
    pieces = re.split(r" ?([][|()]) ?", _tidy_text(f"x{text}x")[1:-1])
    return " ?".join(map(pl.escape_regex, pieces))


@dataclass(frozen=True)
class Convention:
    """How some accounts' names are read."""

    patterns: Mapping[str, Sequence[Pattern]] = field(default_factory=dict)
    """By level, in the order in which they are tried."""
    aliases: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By column, the value to store for each one that is found, in any letter case."""

    @property
    def columns(self) -> list[str]:
        tried = (each for level in reversed(NAME_COLUMNS) for each in self.patterns.get(level, ()))
        return list(dict.fromkeys(column for each in tried for column in each.groups))

    def fits(self, level: str) -> pl.Expr:
        """Whether a row's name at this level fits any pattern."""
        fitting = (pattern.fits(_name(level)) for pattern in self.patterns[level])
        return pl.any_horizontal(fitting).fill_null(False)

    @cached_property
    def values(self) -> list[pl.Expr]:
        """Each of its columns, for rows with `tidy_names`."""
        levels = [level for level in NAME_COLUMNS if self.patterns.get(level)]
        return [
            pl.coalesce(self._value_at(level, column) for level in levels).alias(column)
            for column in self.columns
        ]

    def _value_at(self, level: str, column: str) -> pl.Expr:
        name, value = pl.col(NAME_COLUMNS[level]), pl.lit(None, pl.String)
        for pattern in reversed(self.patterns[level]):
            value = pl.when(pattern.fits(name)).then(pattern.part(name, column)).otherwise(value)
        value = value.str.strip_chars()
        if aliases := self.aliases.get(column):
            pairs = [*((target, target) for target in aliases.values()), *aliases.items()]
            targets = {_tidy_text(found).lower(): target for found, target in pairs}
            value = value.str.to_lowercase().replace_strict(targets, default=value)
        return value.replace("", None)


def tidy_names() -> list[pl.Expr]:
    return [_name(level) for level in NAME_COLUMNS]


def _name(level: str) -> pl.Expr:
    """Names that look alike give the same values, however their spaces and accents were typed."""
    name = pl.col(NAME_COLUMNS[level]).str.normalize("NFC")
    return name.str.replace_all(r"\s+", " ").str.strip_chars()


def _tidy_text(text: str) -> str:
    """What `_name` does, for text from the settings."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def with_name_parts(
    table: DerivedTable, common: Convention, own: Mapping[tuple[str, ...], Convention]
) -> DerivedTable:
    """The table with a column for each placeholder. The accounts in `own` have their own rules."""
    conventions = [common, *own.values()]
    names = list(dict.fromkeys(name for each in conventions for name in each.columns))
    if table.name not in NAMED_TABLES or not names:
        return table
    meaning = "A part of today's campaign, ad set or ad name; null if no `naming` pattern gives it."
    addition = Addition(
        f"naming={short_digest(repr((common, sorted(own.items()))))}",
        tuple(Column(name, pl.String(), meaning) for name in names),
        partial(_with_parts, partial(_parts, names, common, own), names),
    )
    warnings = {name: _empty_warning(name, conventions) for name in names}
    return replace(table, never_empty={**table.never_empty, **warnings}).with_addition(addition)


def _empty_warning(column: str, conventions: Sequence[Convention]) -> str:
    tried = (each for c in conventions for level in c.patterns.values() for each in level)
    texts = dict.fromkeys(repr(each.text) for each in tried if column in each.groups)
    return (
        f"The column {column} is empty, since no name gives it a value under the naming pattern "
        f"{name_some(list(texts))}. Compare that with the names in ad_directory."
    )


def _with_parts(
    parts: partial[pl.Series], names: Sequence[str], rows: pl.LazyFrame, _: Inputs
) -> pl.LazyFrame:
    found = pl.struct("account_id", *NAME_COLUMNS.values()).map_batches(
        parts, pl.Struct(dict.fromkeys(names, pl.String)), is_elementwise=True
    )
    return rows.with_columns(found.alias("_parts")).unnest("_parts")


def _parts(
    names: Sequence[str],
    common: Convention,
    own: Mapping[tuple[str, ...], Convention],
    batch: pl.Series,
) -> pl.Series:
    """Parses each distinct name once, since an ad's names are the same on all its days."""
    rows = batch.struct.unnest()
    conventions = [common, *own.values()]
    numbers = {account: n for n, accounts in enumerate(own, 1) for account in accounts}
    number = pl.col("account_id").replace_strict(numbers, default=0, return_dtype=pl.Int64)
    distinct = rows.unique().select(*tidy_names(), _as_typed=pl.struct(pl.all()), _number=number)
    parts = [pl.DataFrame(schema={"_as_typed": batch.dtype, **dict.fromkeys(names, pl.String)})]
    for (n,), some in distinct.group_by("_number"):
        parts.append(some.select_seq("_as_typed", *conventions[n].values))
    parsed = pl.concat(parts, how="diagonal").unnest("_as_typed")
    found = rows.join(parsed, rows.columns, nulls_equal=True, maintain_order="left")
    return found.select(names).to_struct()
