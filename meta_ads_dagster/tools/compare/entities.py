"""Gives the export's rows and the lake's the same keys: ids where it has them, or else names."""

from dataclasses import dataclass
from datetime import date

import polars as pl

from meta_ads_dagster.catalog import LEVEL_NOUNS, LEVELS, Level
from meta_ads_dagster.tools.compare.export import AdsManagerExport
from meta_ads_dagster.tools.compare.stored import Stored

# Saved in a Western code page, a name has a question mark for each emoji.
_SYMBOLS = r"^'|[?\p{So}\p{Cf}\p{Emoji_Modifier}\x{FE0F}\x{20E3}]"


@dataclass(frozen=True)
class Matching:
    """One level of an export. Its rows join the lake's on the column `key`."""

    level: Level
    by_id: bool
    objects: pl.DataFrame
    """For each id in the lake: its key, its name and whether it is deleted."""

    @property
    def key(self) -> str:
        return f"{self.level}_key"

    @property
    def export_key(self) -> pl.Expr:
        key = pl.col(f"{self.level}_id") if self.by_id else _folded(pl.col(f"{self.level}_name"))
        return key.alias(self.key)

    def keyed(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """The lake's rows with their key, their name and `is_gone` for this level."""
        id_ = pl.col(f"{self.level}_id")
        found = rows.join(self.objects.lazy(), left_on=id_, right_on="id", how="left")
        return found.with_columns(
            pl.coalesce("key", id_).alias(self.key),
            pl.coalesce("name", id_).alias(f"{self.level}_name"),
            is_gone=pl.col("is_gone") | pl.col("is_gone_right").fill_null(False),
        ).drop("key", "name", "is_gone_right")

    def __str__(self) -> str:
        return f"{LEVEL_NOUNS[self.level]} {'id' if self.by_id else 'name'}"


def match_levels(
    export: AdsManagerExport, stored: Stored, account: str, since: date, until: date
) -> list[Matching]:
    """The export's own level comes last. With its ids, the levels above it are not needed."""
    columns = export.rows.columns
    levels = [each for each in LEVELS[1:] if {f"{each}_id", f"{each}_name"}.intersection(columns)]
    if f"{export.level}_id" in columns:
        levels = levels[-1:]
    return [_matching(export, each, stored.names(account, each, since, until)) for each in levels]


def share_known(export: AdsManagerExport, matchings: list[Matching]) -> float:
    """The share of the export's entities that the account has."""
    if not matchings:
        return 1
    own = matchings[-1]
    keys = export.rows.select(own.export_key).to_series().unique()
    return len(set(keys).intersection(own.objects["key"])) / len(keys)


def _matching(export: AdsManagerExport, level: Level, names: pl.DataFrame) -> Matching:
    if f"{level}_id" in export.rows.columns:
        objects = names.unique("id", keep="first").with_columns(key="id")
        return Matching(level, True, objects)
    exported = export.rows.select(_folded(pl.col(f"{level}_name"))).to_series().unique()
    key, is_today = pl.col("key"), pl.col("id").is_first_distinct()
    names = names.drop_nulls("name").with_columns(key=_folded(pl.col("name")))
    # An object that was renamed after the export goes by its old name, unless another has it now.
    is_free = is_today | ~key.is_in(key.filter(is_today).implode())
    is_exported = key.is_in(exported.implode()) & is_free
    ranked = names.sort(is_exported, descending=True, maintain_order=True)
    return Matching(level, False, ranked.unique("id", keep="first"))


def _folded(name: pl.Expr) -> pl.Expr:
    plain = name.fill_null("").str.normalize("NFKC").str.replace_all(_SYMBOLS, "")
    return plain.str.replace_all(r"\s+", " ").str.strip_chars().str.to_lowercase()
