"""Sets the export's figures beside the lake's, for each period, entity, breakdown and metric."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from itertools import combinations

import polars as pl
import polars.selectors as cs

from meta_ads_dagster.catalog.report import LEVEL_NOUNS, LEVELS, Level, Report
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.catalog.table import IMPORTED_FROM, IS_RETAINED, MONEY, Table
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.schema import DAY
from meta_ads_dagster.tools.compare.export import AdsManagerExport
from meta_ads_dagster.tools.compare.headers import KNOWN_LABEL, header_of, label_of
from meta_ads_dagster.tools.compare.stored import ACTIONS, PERFORMANCE, Stored
from meta_ads_dagster.wording import name_some

DIFFERS = (pl.col("export") - pl.col("lake")).abs() > pl.col("tolerance")
"""Whether the two figures in a row of `Figures.side_by_side` differ."""
_PERIOD = ["since", "until"]
_LAKE_COLUMNS = {
    "spend": "spend",
    "impressions": "impressions",
    "link_clicks": "inline_link_clicks",
}
_WINDOW = "count_"
_POOL = "(other)"
_NO_TEXT = pl.lit(None, pl.String)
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


@dataclass
class Figures:
    """One account's part of an export, and the lake's answer to it."""

    export: AdsManagerExport
    stored: Stored
    account: str
    notes: list[str] = field(default_factory=list)
    tables: dict[str, TableConfig[Table]] = field(default_factory=dict)
    """The table that each metric was read from."""
    breakdowns: list[str] = field(default_factory=list)
    """Those of the export's breakdowns that were compared."""

    @cached_property
    def matchings(self) -> list[Matching]:
        """The levels that rows are matched by: the export's own, and without ids those above."""
        export, columns = self.export, self.export.rows.columns
        levels = [each for each in LEVELS[1:] if {f"{each}_id", f"{each}_name"} & {*columns}]
        if f"{export.level}_id" in columns:
            levels = levels[-1:]
        names = {each: self.stored.names(self.account, each, export.days) for each in levels}
        return [_matching(export, each, names[each]) for each in levels]

    @property
    def share_known(self) -> float:
        """The share of the export's entities that the account has."""
        if not self.matchings:
            return 1
        own = self.matchings[-1]
        keys = self.export.rows.select(own.export_key).to_series().unique()
        return len(set(keys).intersection(own.objects["key"])) / len(keys)

    def unloaded(self, config: TableConfig[Table]) -> Days:
        """The export's days that the table has not loaded."""
        state = self.stored.state(config, self.account)
        return self.export.days.until(state.today) - state.stored - state.withheld

    def side_by_side(self) -> pl.DataFrame:
        """A row for each figure that either side has, with what is known about its entity."""
        parts = [*self._delivery(), *self._results()]
        if not parts:
            raise MetaAdsError(f"Nothing in {self.export.path} can be compared. {self.notes[-1]}")
        return pl.concat(parts, how="diagonal")

    def _delivery(self) -> list[pl.DataFrame]:
        export = self.export
        metrics = [name for name in export.metrics if name in _LAKE_COLUMNS]
        if not metrics:
            return []
        # Rows are compared by the largest set of the export's breakdowns that one report has.
        sizes = range(len(export.breakdowns), -1, -1)
        subsets = (some for size in sizes for some in combinations(export.breakdowns, size))
        self.breakdowns = next((list(some) for some in subsets if self._report(some)), [])
        config = self._report(self.breakdowns)
        if self.breakdowns != export.breakdowns:
            self.notes.append(_no_breakdown(export.breakdowns, self.breakdowns))
        if config is None:
            raise MetaAdsError(
                f"The lake has no daily report by {LEVEL_NOUNS[export.level]} for account "
                f"{self.account}. Enable basic_ad_report, and run `meta-ads sync`."
            )
        if "link_clicks" in metrics and "inline_link_clicks" not in config.table.schema:
            metrics.remove("link_clicks")
            self.notes.append(f"Link clicks are not compared: {config.path} does not have them.")
        self.tables |= dict.fromkeys(metrics, config)
        rows = self._lake_rows(config, pl.col(IS_RETAINED).fill_null(False)).collect()
        exported, rows = self._with_labels(export.rows, rows)
        return [self._metric(name, exported, rows) for name in metrics]

    def _metric(self, name: str, exported: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
        """One metric's figures. A null is 0 in Meta's rows, and unknown in imported ones."""
        is_unknown = (pl.col("lake").is_null() & pl.col("is_imported")).any()
        rows = rows.with_columns(lake=_LAKE_COLUMNS[name])
        joined = self._joined(name, exported, rows, self.breakdowns, is_unknown=is_unknown)
        return self._without(joined, pl.col("is_unknown"), name, "the imported rows lack it")

    def _without(
        self, joined: pl.DataFrame, is_skipped: pl.Expr, metric: str, where: str
    ) -> pl.DataFrame:
        kept = joined.filter(~is_skipped.fill_null(False)).drop("is_unknown")
        if skipped := joined.height - kept.height:
            self.notes.append(
                f"The column {header_of(metric)} is not compared in {skipped:,} of "
                f"{joined.height:,} rows, where {where}."
            )
        return kept

    def _report(self, breakdowns: Sequence[str]) -> TableConfig[Report] | None:
        """The report that is nearest to the export's grain, among those with most of its days."""

        def distance(config: TableConfig[Report]) -> tuple[int, ...]:
            report = config.table
            return (
                "link_clicks" in self.export.metrics and "inline_link_clicks" not in report.schema,
                len(self.unloaded(config)),
                len(report.breakdowns),
                # A campaign's own row keeps the spend of ads that Meta no longer returns.
                LEVELS.index(report.level),
            )

        fitting = self.stored.reports(self.account, self.export.level, breakdowns)
        return min(fitting, key=distance, default=None)

    def _with_labels(
        self, exported: pl.DataFrame, lake: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Adds a key for each breakdown, which joins the export's labels to the API's codes.

        Ads Manager words and translates labels in its own way. Those that are not known are pooled,
        and so are the codes that then lack a partner. Each platform has its own pool of placements.
        """
        keys: list[str] = []
        for name in self.breakdowns:
            parents, key = list(keys), f"{name}_key"
            keys.append(key)
            exported, lake = (r.with_columns(_labels(r[name]).alias(key)) for r in (exported, lake))
            has_figures = pl.any_horizontal(pl.col(self.export.metrics) > 0)
            unknown = exported.filter(has_figures, ~pl.col(key).str.contains(KNOWN_LABEL))
            unknown = unknown.join(lake, on=keys, how="anti")
            unpaired = lake.join(exported, on=keys, how="anti")
            if parents:
                unpaired = unpaired.join(unknown, on=parents, how="semi")
            if unknown.is_empty() or unpaired.is_empty():
                continue
            labels = name_some([repr(label) for label in unknown[name].unique().sort()])
            self.notes.append(
                f"Under {header_of(name)}, the lake has no value called {labels}. Their rows are "
                f"compared as one, {_POOL}, with the values that the export does not name."
            )
            is_pooled = pl.struct(keys).is_in(
                pl.concat([unknown[keys], unpaired[keys]]).unique().to_struct().implode()
            )
            pooled = [
                pl.when(is_pooled).then(pl.lit(_POOL)).otherwise(c).alias(c) for c in (name, key)
            ]
            exported, lake = exported.with_columns(pooled), lake.with_columns(pooled)
        return exported, lake

    def _results(self) -> list[pl.DataFrame]:
        """The figures of Results, summed over any breakdown, since the lake has none for them."""
        export = self.export
        if "results" not in export.metrics:
            return []
        config = self.stored.find(PERFORMANCE, self.account)
        if config is None:
            self.notes.append(f"Results are not compared: enable {PERFORMANCE}, and sync.")
            return []
        if export.breakdowns and not export.rows["results"].sum():
            self.notes.append("Results are not compared: the export has none under its breakdown.")
            return []
        self.tables["results"] = config
        rows, windows = self._with_windows(self._lake_rows(config, pl.lit(False)))
        indicator = pl.col("result_indicator")
        joined = self._joined(
            "results",
            export.rows,
            rows.with_columns(lake="results").collect(),
            [],
            kinds=indicator.drop_nulls().n_unique(),
            is_reach=(indicator == "reach").any(),
            lake_rows=pl.len(),
            is_unknown=pl.col("results").is_null().any(),
            **{window: pl.col(window).sum() for window in windows},
        )
        # Ads Manager leaves Results empty in a row that has several kinds. Where the export is
        # split, as by objective, that can be one of the rows that are summed here. The others
        # still cannot have more than the lake has of all kinds.
        may_be_mixed = (pl.col("kinds") > 1) & pl.col("has_empty").fill_null(True)
        is_mixed = pl.col("is_mixed") | (may_be_mixed & (pl.col("export") <= pl.col("lake")))
        # One person can be reached on two days, by two ads or in two placements.
        is_reach = pl.col("is_reach") & (pl.max_horizontal("rows", "lake_rows") > 1)
        where = "Results are of several kinds, are reach, or are not in the lake"
        joined = self._without(joined, is_mixed | is_reach | pl.col("is_unknown"), "results", where)
        equal = (
            pl.when((pl.col(window) - pl.col("export").cast(pl.Float64)).abs() < 0.5).then(
                pl.lit(window.removeprefix(_WINDOW))
            )
            for window in windows
        )
        window = pl.coalesce(*equal, _NO_TEXT)
        return [joined.with_columns(window=window).drop(windows)]

    def _with_windows(self, rows: pl.LazyFrame) -> tuple[pl.LazyFrame, list[str]]:
        """Adds the count of each row's result under each attribution window."""
        config = self.stored.find(ACTIONS, self.account)
        if config is None:
            return rows, []
        windows = [name for name in config.table.schema if name.startswith(_WINDOW)]
        key = ["ad_id", DAY, "action_type"]
        actions = self.stored.rows(config, self.account, self.export.days)
        rows = rows.with_columns(action_type=pl.col("result_indicator").str.extract(r":(.*)"))
        return rows.join(actions.select(*key, *windows), on=key, how="left"), windows

    def _lake_rows(self, config: TableConfig[Table], is_gone: pl.Expr) -> pl.LazyFrame:
        rows = self.stored.rows(config, self.account, self.export.days)
        wanted = [*_LAKE_COLUMNS.values(), "results", "result_indicator", *self.export.breakdowns]
        ids = ("campaign_id", "adset_id", "ad_id")
        columns = [name for name in (DAY, *ids, *wanted) if name in config.table.schema]
        is_imported = pl.any_horizontal(
            False, cs.by_name(IMPORTED_FROM, require_all=False).is_not_null()
        )
        rows = rows.select(*columns, is_gone=is_gone, is_imported=is_imported).join(
            self.periods.lazy(), on=DAY
        )
        for matching in self.matchings:
            rows = matching.keyed(rows)
        return rows

    @cached_property
    def periods(self) -> pl.DataFrame:
        """Each day with its period in the export. A day that no row covers is a period itself."""
        periods = self.export.rows.select(_PERIOD).unique()
        covered = periods.with_columns(pl.date_ranges("since", "until").alias(DAY)).explode(DAY)
        days = pl.date_range(*self.export.span, timedelta(1), eager=True).alias(DAY)
        joined = days.to_frame().join(covered, on=DAY, how="left")
        return joined.with_columns(pl.col(_PERIOD).fill_null(pl.col(DAY)))

    def _joined(
        self,
        metric: str,
        exported: pl.DataFrame,
        lake: pl.DataFrame,
        breakdowns: list[str],
        **more: pl.Expr,
    ) -> pl.DataFrame:
        exported = exported.with_columns(each.export_key for each in self.matchings)
        entity = [each.key for each in self.matchings]
        keys = [*_PERIOD, *entity, *(f"{name}_key" for name in breakdowns)]

        def grouped(rows: pl.DataFrame, /, **sums: pl.Expr) -> pl.DataFrame:
            words = {"entity": self._entity(rows), "breakdown": _listed(breakdowns)}
            return rows.with_columns(**words).group_by(keys).agg(pl.first(*words), **sums)

        indicator = pl.col("result_indicator") if "result_indicator" in exported else _NO_TEXT
        theirs = grouped(
            exported,
            export=pl.col(metric).cast(MONEY).sum(),
            rows=pl.len(),
            is_mixed=(indicator.str.to_lowercase() == "mixed").any(),
            has_empty=((pl.col(metric).fill_null(0) == 0) & indicator.is_null()).any(),
        )
        value = pl.col("lake").cast(MONEY)
        ours = grouped(lake, lake=value.sum(), gone=value.filter("is_gone").sum(), **more)
        joined = theirs.join(ours, on=keys, how="full", coalesce=True)

        step = self.export.spend_step if metric == "spend" else Decimal("0.001")
        known = [pl.col(m.key).is_in(m.objects["key"].implode()) for m in self.matchings]
        is_exported = pl.col("rows").is_not_null()
        return joined.with_columns(
            *(pl.coalesce(name, f"{name}_right") for name in ("entity", "breakdown")),
            pl.col("export", "lake", "gone").fill_null(0).cast(MONEY),
            metric=pl.lit(metric),
            tolerance=(pl.col("rows").fill_null(1) * pl.lit(step / 2, MONEY)).cast(MONEY),
            is_exported=is_exported.any().over(entity) if entity else pl.lit(True),
            is_known=pl.all_horizontal(True, *known),
            window=_NO_TEXT,
        ).drop("entity_right", "breakdown_right", *keys[2:])

    def _entity(self, rows: pl.DataFrame) -> pl.Expr:
        parts = []
        for each in self.matchings:
            name, id_ = f"{each.level}_name", f"{each.level}_id"
            if each.by_id and name in rows:
                parts.append(pl.coalesce(pl.format("{} ({})", name, id_), id_))
            else:
                parts.append(pl.col(id_ if each.by_id else name))
        return pl.concat_str(parts, separator=" > ", ignore_nulls=True) if parts else pl.lit("")


def _labels(values: pl.Series) -> pl.Series:
    values = values.fill_null("")
    return values.replace({value: label_of(value) for value in values.unique()})


def _listed(names: list[str]) -> pl.Expr:
    return pl.concat_str(names, separator=", ", ignore_nulls=True) if names else pl.lit("")


def _no_breakdown(breakdowns: list[str], compared: list[str]) -> str:
    fitting = [r for r in REPORTS.values() if set(breakdowns) <= set(r.breakdowns)]
    name = min(fitting, key=lambda r: len(r.breakdowns)).name if fitting else "a custom report"
    return (
        f"The rows are summed over {', '.join(n for n in breakdowns if n not in compared)}, since "
        f"no loaded report has all of the export's breakdowns. To compare them, enable {name}."
    )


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
