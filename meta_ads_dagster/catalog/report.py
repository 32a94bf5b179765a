"""An Insights report, whose columns, key and request follow from its grain and metrics."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from meta_ads_dagster.catalog import breakdowns as splits
from meta_ads_dagster.catalog.insights_fields import DESCRIPTIONS, MEASURES, OBJECTS, TEXT
from meta_ads_dagster.catalog.table import (
    ACCOUNT_ID_COLUMN,
    IS_RETAINED,
    NO_SUM,
    READ_AT_COLUMN,
    REPORT_MONTH,
    SUM,
    SUM_BY_ACTION_TYPE,
    Column,
    Grain,
    Summing,
    Table,
)

Level = Literal["account", "campaign", "adset", "ad"]
TimeIncrement = int | Literal["monthly", "all_days"]
ActionColumns = Literal["struct", "json", "map"]

LEVELS: tuple[Level, ...] = ("account", "campaign", "adset", "ad")

SETTLING_DAYS = 28
"""Meta may restate a day for this long."""
LEVEL_NOUNS = {"account": "account", "campaign": "campaign", "adset": "ad set", "ad": "ad"}
_RESPONSE_KEYS = {"objective_results": "results"}
_ATTRIBUTED = ("actions", "action_values", "conversions", "conversion_values")

_KEY_COLUMNS = (
    Column(
        "insight_id",
        pl.String(),
        "The key: made of the account, the entity, `date_start` and `breakdown_hash`.",
    ),
    Column("breakdown_hash", pl.String(), "A digest of the row's breakdown values."),
)
_IS_RETAINED = Column(
    IS_RETAINED, pl.Boolean(), "True if Meta no longer returns the row, which is kept as last read."
)
_REPORT_MONTH = Column(
    REPORT_MONTH, pl.String(), "The month of `date_start`, as `YYYY-MM`: the partition column."
)


@dataclass(frozen=True, kw_only=True)
class Report(Table):
    """An Insights query and the table that stores its answer.

    `metrics` are the fields beyond those that every report of the level has. `omitted` are the
    `labels` that are not stored.
    """

    summary: str = ""
    level: Level = "ad"
    breakdowns: tuple[str, ...] = ()
    action_breakdowns: tuple[str, ...] = ("action_type",)
    windows: tuple[str, ...] = ()
    action_report_time: str | None = None
    time_increment: TimeIncrement = 1
    last_days: int | None = None
    """With `all_days`: the one bucket is this many whole days, up to yesterday, and moves daily."""
    action_columns: ActionColumns = "struct"
    metrics: tuple[str, ...] = ()
    omitted: frozenset[str] = frozenset()

    grain: Grain = field(init=False, compare=False, repr=False)
    description: str = field(init=False, compare=False, repr=False)
    columns: tuple[Column, ...] = field(init=False, compare=False, repr=False)
    key: tuple[str, ...] = field(init=False, compare=False, repr=False)
    definition: str = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        grains = {1: Grain.DAY, "all_days": Grain.LIFETIME}
        self._derive(grain=grains.get(self.time_increment, Grain.PERIOD))
        self._derive(
            description=f"One row per {self._grain_in_words()}. {self.summary}".strip(),
            columns=tuple(column for column in self._columns() if column.name not in self.omitted),
            key=("insight_id",),
            definition=(
                f"level={self.level} breakdowns={','.join(sorted(self.breakdowns)) or 'none'} "
                # Without any, Meta still lists actions by type.
                f"action_breakdowns={','.join(sorted(self.action_breakdowns)) or 'action_type'} "
                f"time_increment={self.time_increment} action_columns={self.action_columns}"
            ),
        )

    @property
    def fields(self) -> tuple[str, ...]:
        """What to ask Meta for. Even ids come back only when asked for."""
        return tuple(name for name in self.schema if name in MEASURES or name in self.metrics)

    @property
    def response_keys(self) -> dict[str, str]:
        """The fields that Meta returns under another key, each with that key."""
        return {name: key for name, key in _RESPONSE_KEYS.items() if name in self.metrics}

    @property
    def unknown_names(self) -> tuple[str, ...]:
        """The fields and breakdowns that the catalog does not know. They are stored as text."""
        return (
            *(name for name in self.metrics if name not in MEASURES),
            *(name for name in self.breakdowns if name not in splits.BREAKDOWNS),
            *(name for name in self.action_breakdowns if name not in splits.ACTION_BREAKDOWNS),
        )

    @property
    def entity_column(self) -> str:
        """The id of what a row is about."""
        return f"{self.level}_id"

    @property
    def levels(self) -> tuple[Level, ...]:
        """The report's level and those above it, from the account down."""
        return LEVELS[: LEVELS.index(self.level) + 1]

    @property
    def labels(self) -> tuple[str, ...]:
        """The columns besides `metrics` that only describe a row, and so may be left out."""
        asset_details = (
            f"{name}_{part}"
            for name in self.breakdowns
            for part in splits.ASSET_PARTS.get(name, ())
            if part != "id"
        )
        return ("account_currency", f"{self.level}_name", *asset_details)

    @property
    def action_lists(self) -> tuple[str, ...]:
        """The metrics that have a number for each action type."""
        return tuple(name for name in self.metrics if MEASURES.get(name, TEXT).per_action)

    @property
    def window_keys(self) -> tuple[str, ...]:
        """The keys that the attribution windows add to each entry of an action list."""
        # Meta has no key called `default`: it stands for these two windows.
        keys = (
            key
            for window in self.windows
            for key in (("7d_click", "1d_view") if window == "default" else (window,))
        )
        return tuple(dict.fromkeys(keys))

    @property
    def action_entry(self) -> pl.Struct:
        """One element of an action list, as `action_columns: struct` stores it."""
        return pl.Struct(
            dict.fromkeys(("action_type", *sorted(self.action_breakdowns)), pl.String())
            | dict.fromkeys(("value", *self.window_keys), pl.Float64())
        )

    @property
    def adds_up(self) -> bool:
        """Whether spend and impressions should add up to the account's totals."""
        return splits.EXHAUSTIVE.issuperset(self.breakdowns)

    @property
    def has_off_meta_conversions(self) -> bool:
        """Whether its rows count web and app purchases."""
        return splits.WITHOUT_OFF_META.isdisjoint(self.breakdowns)

    @property
    def opt_in_feature(self) -> str | None:
        """The feature without which Meta may answer with no rows."""
        return next(filter(None, map(splits.OPT_IN_FEATURES.get, self.breakdowns)), None)

    @property
    def history_months(self) -> int:
        """How far back Meta answers."""
        limits = filter(None, map(splits.HISTORY_MONTHS.get, self.breakdowns))
        return min(limits, default=splits.FULL_HISTORY_MONTHS)

    @property
    def short_lived_fields(self) -> tuple[str, ...]:
        """The fields that Meta silently leaves out for days more than 13 months ago."""
        if not self.breakdowns:
            return ()
        return tuple(
            name
            for name in self.metrics
            if name in ("reach", "frequency", "cpp") or "unique_" in name
        )

    def _grain_in_words(self) -> str:
        periods = {1: "day", 7: "week", "monthly": "calendar month"}
        parts = [LEVEL_NOUNS[self.level]]
        if self.time_increment != "all_days":
            parts.append(periods.get(self.time_increment, f"{self.time_increment}-day period"))
        *first, last = [*parts, *self.breakdowns]
        grain = f"{', '.join(first)} and {last}" if first else last
        if self.last_days:
            return f"{grain}, over the last {self.last_days} whole days"
        return f"{grain}, over all days" if self.time_increment == "all_days" else grain

    def _columns(self) -> Iterator[Column]:
        yield from _KEY_COLUMNS
        yield from map(self._field_column, ("date_start", "date_stop"))
        yield ACCOUNT_ID_COLUMN
        ids = (f"{level}_id" for level in self.levels[1:])
        yield from map(self._field_column, ("account_currency", *ids, f"{self.level}_name"))
        for name in self.breakdowns:
            yield from _breakdown_columns(name)
        yield from map(self._field_column, ("spend", "impressions", *self.metrics))
        yield READ_AT_COLUMN
        yield _IS_RETAINED
        if self.is_partitioned:
            yield _REPORT_MONTH

    def _field_column(self, name: str) -> Column:
        measure = MEASURES.get(name, TEXT)
        meaning, summing = DESCRIPTIONS.get(name, f"Meta's `{name}`."), None
        if measure.unit:
            meaning, summing = f"{meaning} {measure.unit}", self._summing(name)
        if not measure.per_action:
            return Column(name, measure.dtype, meaning, summing, holds_json=measure == OBJECTS)
        dtypes = {
            "struct": pl.List(self.action_entry),
            "json": pl.List(pl.String),
            "map": pl.Map(pl.String, measure.dtype),
        }
        is_json = self.action_columns == "json"
        note = splits.ATTRIBUTION_CHANGE if name in _ATTRIBUTED else ""
        return Column(name, dtypes[self.action_columns], meaning, summing, is_json, note)

    def _summing(self, name: str) -> Summing:
        measure = MEASURES[name]
        if not measure.summable:
            return NO_SUM
        rule = SUM_BY_ACTION_TYPE if measure.per_action else SUM
        if measure.per_action and self.action_breakdowns not in ((), ("action_type",)):
            rule = rule.qualified(", and the list may hold a total beside its parts")
        if not self.adds_up:
            rule = rule.qualified(", but a sum over this breakdown need not match the total")
        return rule


def _breakdown_columns(name: str) -> list[Column]:
    if name in splits.ASSET_PARTS:
        return [
            Column(f"{name}_{part}", pl.String(), f"The `{part}` of the `{name}` that was shown.")
            for part in splits.ASSET_PARTS[name]
        ]
    return [Column(name, pl.String(), splits.DESCRIPTIONS.get(name, f"Meta's `{name}` breakdown."))]
