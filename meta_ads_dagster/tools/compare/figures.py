"""Sets the export's figures beside the lake's, for each period, entity, breakdown and metric."""

from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal

import polars as pl

from meta_ads_dagster.catalog import IS_RETAINED, LEVEL_NOUNS, MONEY, REPORTS, Table
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.lake import DAY
from meta_ads_dagster.operations.errors import OperationError
from meta_ads_dagster.tools.compare.entities import Matching, match_levels
from meta_ads_dagster.tools.compare.export import AdsManagerExport
from meta_ads_dagster.tools.compare.headers import label_of
from meta_ads_dagster.tools.compare.stored import ACTIONS, PERFORMANCE, Stored

_PERIOD = ["since", "until"]
_LAKE_COLUMNS = {
    "spend": "spend",
    "impressions": "impressions",
    "link_clicks": "inline_link_clicks",
}
_WINDOW = "count_"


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

    def __post_init__(self) -> None:
        dates = pl.concat([self.export.rows[_PERIOD], self.export.summary[_PERIOD]]).drop_nulls()
        self.since: date = dates["since"].sort()[0]
        self.until: date = dates["until"].sort()[-1]
        self.matchings: list[Matching] = match_levels(
            self.export, self.stored, self.account, self.since, self.until
        )

    def side_by_side(self) -> pl.DataFrame:
        """A row for each figure that either side has, with what is known about its entity."""
        parts = [*self._delivery(), *self._results()]
        if not parts:
            raise OperationError(f"Nothing in {self.export.path} can be compared. {self.notes[-1]}")
        return pl.concat(parts, how="diagonal")

    def _delivery(self) -> list[pl.DataFrame]:
        export = self.export
        metrics = [name for name in export.metrics if name in _LAKE_COLUMNS]
        if not metrics:
            return []
        config = self.stored.report(self.account, export.level, export.breakdowns, metrics)
        self.breakdowns = export.breakdowns if config else []
        if config is None:
            config = self.stored.report(self.account, export.level, (), metrics)
            self.notes.append(_no_breakdown(export.breakdowns))
        if config is None:
            raise OperationError(
                f"The lake has no daily report by {LEVEL_NOUNS[export.level]} for account "
                f"{self.account}. Enable basic_ad_report, and run `meta-ads sync`."
            )
        if "link_clicks" in metrics and "inline_link_clicks" not in config.table.schema:
            metrics.remove("link_clicks")
            self.notes.append(f"Link clicks are not compared: {config.path} does not have them.")
        self.tables |= dict.fromkeys(metrics, config)
        rows = self._lake_rows(config, pl.col(IS_RETAINED).fill_null(False)).collect()
        self.breakdowns = [name for name in self.breakdowns if self._shares_labels(name, rows)]
        return [
            self._joined(name, rows.with_columns(lake=_LAKE_COLUMNS[name]), self.breakdowns)
            for name in metrics
        ]

    def _shares_labels(self, name: str, rows: pl.DataFrame) -> bool:
        """Ads Manager translates some breakdowns' values, which then have no partner."""
        exported = self.export.rows.filter(pl.any_horizontal(pl.col(self.export.metrics) > 0))
        theirs, ours = (set(_labels(each[name])) for each in (exported, rows))
        if name in ("age", "gender") or not (theirs - ours and ours - theirs):
            return True
        example = next(v for v in exported[name].fill_null("") if label_of(v) not in ours)
        self.notes.append(
            f"The rows are summed over {name}, since the lake has no value such as {example!r}."
        )
        return False

    def _results(self) -> list[pl.DataFrame]:
        """Results are compared without the breakdown, as the lake has them only so."""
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
            rows.with_columns(lake="results").collect(),
            [],
            kinds=indicator.drop_nulls().n_unique(),
            # One person can be reached on two days or by two ads.
            is_unknown=((indicator == "reach").any() & ((pl.len() > 1) | bool(export.breakdowns)))
            | pl.col("results").is_null().any(),
            **{window: pl.col(window).sum() for window in windows},
        )
        # Ads Manager leaves Results empty where they are of several kinds.
        is_mixed = pl.col("is_mixed") | ((pl.col("kinds") > 1) & (pl.col("export") == 0))
        is_skipped = (is_mixed | pl.col("is_unknown")).fill_null(False)
        if skipped := joined.filter(is_skipped).height:
            self.notes.append(
                f"Results are not compared in {skipped:,} of {joined.height:,} rows, where they "
                "are of several kinds, are reach, or are not in the lake."
            )
        equal = (
            pl.when((pl.col(window) - pl.col("export").cast(pl.Float64)).abs() < 0.5).then(
                pl.lit(window.removeprefix(_WINDOW))
            )
            for window in windows
        )
        window = pl.coalesce(*equal, pl.lit(None, pl.String))
        joined = joined.filter(~is_skipped).with_columns(window=window)
        return [joined.drop("kinds", "is_unknown", *windows)]

    def _with_windows(self, rows: pl.LazyFrame) -> tuple[pl.LazyFrame, list[str]]:
        """Adds the count of each row's result under each attribution window."""
        config = self.stored.find(ACTIONS, self.account)
        if config is None:
            return rows, []
        windows = [name for name in config.table.schema if name.startswith(_WINDOW)]
        key = ["ad_id", DAY, "action_type"]
        actions = self.stored.days(config, self.account, self.since, self.until)
        rows = rows.with_columns(action_type=pl.col("result_indicator").str.extract(r":(.*)"))
        return rows.join(actions.select(*key, *windows), on=key, how="left"), windows

    def _lake_rows(self, config: TableConfig[Table], is_gone: pl.Expr) -> pl.LazyFrame:
        rows = self.stored.days(config, self.account, self.since, self.until)
        wanted = [*_LAKE_COLUMNS.values(), "results", "result_indicator", *self.export.breakdowns]
        ids = ("campaign_id", "adset_id", "ad_id")
        columns = [name for name in (DAY, *ids, *wanted) if name in config.table.schema]
        rows = rows.select(*columns, is_gone=is_gone).join(self._periods().lazy(), on=DAY)
        for matching in self.matchings:
            rows = matching.keyed(rows)
        return rows

    def _periods(self) -> pl.DataFrame:
        """Each day with its period in the export. A day that no row covers is a period itself."""
        periods = self.export.rows.select(_PERIOD).unique()
        covered = periods.with_columns(pl.date_ranges("since", "until").alias(DAY)).explode(DAY)
        days = pl.date_range(self.since, self.until, timedelta(1), eager=True).alias(DAY)
        joined = days.to_frame().join(covered, on=DAY, how="left")
        return joined.with_columns(pl.col(_PERIOD).fill_null(pl.col(DAY)))

    def _joined(
        self, metric: str, lake: pl.DataFrame, breakdowns: list[str], **more: pl.Expr
    ) -> pl.DataFrame:
        exported = self.export.rows.with_columns(each.export_key for each in self.matchings)
        entity = [each.key for each in self.matchings]
        keys = [*_PERIOD, *entity, *(f"{name}_key" for name in breakdowns)]

        def grouped(rows: pl.DataFrame, /, **sums: pl.Expr) -> pl.DataFrame:
            rows = rows.with_columns(_labels(rows[b]).alias(f"{b}_key") for b in breakdowns)
            words = {"entity": self._entity(rows), "breakdown": _listed(breakdowns)}
            return rows.with_columns(**words).group_by(keys).agg(pl.first(*words), **sums)

        indicator = pl.col("result_indicator") if "result_indicator" in exported else pl.lit("")
        theirs = grouped(
            exported,
            export=pl.col(metric).cast(MONEY).sum(),
            rows=pl.len(),
            is_mixed=(indicator == "mixed").any(),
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
            window=pl.lit(None, pl.String),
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


def _no_breakdown(breakdowns: list[str]) -> str:
    fitting = [r for r in REPORTS.values() if set(breakdowns) <= set(r.breakdowns)]
    name = min(fitting, key=lambda r: len(r.breakdowns)).name if fitting else "a custom report"
    return (
        f"The rows are summed over {', '.join(breakdowns)}, since no loaded report has that "
        f"breakdown. To compare it too, enable {name}."
    )
