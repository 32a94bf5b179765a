"""An Ads Manager export as typed rows, in either of its layouts."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from pathlib import Path

import polars as pl

from meta_ads_dagster.catalog.report import LEVEL_NOUNS, LEVELS, Level
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.tabular.cells import CellParser, Kind
from meta_ads_dagster.tabular.reader import ROW, BadFile, Layout, TableFile
from meta_ads_dagster.tools.compare.headers import (
    BREAKDOWNS,
    METRICS,
    column_of,
    currency_of,
    header_of,
    label_of,
)

_MOST_MB = 100
_LAYOUT = Layout(
    column_of,
    advice="Export it from Ads Manager as CSV or XLSX, with Day or Reporting starts, and with "
    "Amount spent, Impressions, Link clicks or Results. Headers may be in English, Portuguese, "
    "Spanish, French, German or Traditional Chinese.",
    # Ads Manager writes UTF-8. Excel saves a CSV again in the code page of the user's language.
    code_pages=["cp1252", "cp950"],
    is_edited=True,
    repeats_columns=True,
    # Ads Reporting's formatted sheet has the same rows, with subtotals among them.
    sheet="Raw Data Report",
)
_ENTITIES = tuple(f"{level}_{part}" for level in LEVELS for part in ("id", "name"))
_KINDS = {
    **dict.fromkeys(("since", "until"), Kind.DAY),
    "spend": Kind.AMOUNT,
    "impressions": Kind.COUNT,
    "link_clicks": Kind.COUNT,
    "results": Kind.NUMBER,
}
_DATES = ("since", "until", "day", "period")
_CELLS = pl.exclude(ROW)
_EXCEL_DIGITS = 15
_ROWS_THAT_SHOW_ROUNDING = 5
_ISO_RANGE = r"^(\d{4}-\d\d-\d\d)\D+(\d{4}-\d\d-\d\d)$"
_TOTAL = r"(?i)^(grand |sub)?(total|totals|totale|sum|summe|gesamt|gesamtergebnis|總計):?$"


@dataclass(frozen=True)
class AdsManagerExport:
    path: Path
    rows: pl.DataFrame
    """`since`, `until`, and those ids, names, breakdowns and metrics that the file has."""
    summary: pl.DataFrame
    """The summary row, if the file has one."""
    level: Level
    currency: str | None
    spend_step: Decimal
    """What the file's amounts are rounded to."""
    notes: tuple[str, ...]

    @cached_property
    def span(self) -> tuple[date, date]:
        """The first and the last day."""
        rows = pl.concat([self.rows, self.summary], how="diagonal")
        return rows.select(pl.min("since"), pl.max("until")).row(0)

    @property
    def days(self) -> Days:
        return Days.between(*self.span)

    @property
    def metrics(self) -> list[str]:
        return [name for name in METRICS if name in self.rows.columns]

    @property
    def breakdowns(self) -> list[str]:
        return [name for name in BREAKDOWNS if name in self.rows.columns]


def read_export(path: Path) -> AdsManagerExport:
    """Raises `BadFile` for a file that is no export, or whose values are ambiguous."""
    file = TableFile(path, _LAYOUT)
    cells = file.read(_MOST_MB)
    if file.titles.keys().isdisjoint(METRICS) or file.titles.keys().isdisjoint(_DATES):
        raise BadFile(path, f"it has no column with days, or none with figures. {_LAYOUT.advice}")
    cells = cells.filter(pl.any_horizontal(_CELLS.is_not_null()), ~_is_subtotal(cells))
    summary, rows = _split(path, _typed(file, cells.with_columns(is_summary=_is_summary(cells))))

    level = next((each for each in LEVELS[::-1] if _columns_of(rows, each)), LEVELS[0])
    notes = []
    for name in (f"{each}_id" for each in LEVELS if f"{each}_id" in rows.columns):
        ids = rows[name].str.extract(r"^(?:act_|[a-z]{1,2}:|'|=\")?(\d+)(?:\.0+|\")?$")
        if _are_exact(ids):
            rows = rows.with_columns(ids)
            continue
        rows, noun = rows.drop(name), LEVEL_NOUNS[name.removesuffix("_id")]
        if level != "account" and not _columns_of(rows, level):
            raise BadFile(
                path,
                f"a spreadsheet has rounded the {noun} ids, and there are no {noun} names to go "
                "by. Use the file as Ads Manager wrote it.",
                column=header_of(name),
            )
        notes.append(f"The {noun} ids are not used, since a spreadsheet has rounded them.")

    currency, step = currency_of(file.titles.get("spend", "")), _spend_step(rows)
    return AdsManagerExport(path, rows, summary, level, currency, step, tuple(notes))


def _columns_of(rows: pl.DataFrame, level: Level) -> set[str]:
    return {f"{level}_id", f"{level}_name"}.intersection(rows.columns)


def _is_summary(cells: pl.DataFrame) -> pl.Expr:
    """A summary row has no entity, breakdown or day."""
    names = [name for name in (*_ENTITIES, *BREAKDOWNS, "day", "period") if name in cells.columns]
    return pl.all_horizontal(True, *(pl.col(name).is_null() for name in names))


def _is_subtotal(cells: pl.DataFrame) -> pl.Expr:
    """A pivot table's row with `All` for a breakdown, or a line that someone added below."""
    names = [name for name in (*BREAKDOWNS, "day", "period") if name in cells.columns]
    marks = [
        pl.col(name).is_in([v for v in cells[name].drop_nulls().unique() if label_of(v) == "all"])
        for name in names
    ]
    dates = [pl.col(name) for name in _DATES if name in cells.columns]
    is_dated = pl.any_horizontal(each.str.contains(r"\d").fill_null(False) for each in dates)
    is_total = pl.any_horizontal(_CELLS.str.contains(_TOTAL))
    is_figure = pl.any_horizontal(pl.col(*set(METRICS) & set(cells.columns)).str.contains(r"^\d"))
    is_remark = (pl.sum_horizontal(_CELLS.is_not_null()) == 1) & ~is_figure.fill_null(False)
    return pl.any_horizontal(*marks, is_remark, is_total & ~is_dated).fill_null(False)


def _typed(file: TableFile, cells: pl.DataFrame) -> pl.DataFrame:
    """Types the cells. A Day, Week or Month wins over Reporting starts and Reporting ends."""
    dates = {}
    for group, name in enumerate(("since", "until"), 1):
        known = [pl.col(each) for each in ("day", name) if each in cells.columns]
        if "period" in cells.columns:
            known.insert("day" in cells.columns, pl.col("period").str.extract(_ISO_RANGE, group))
        if not known:
            problem = "it has no Reporting ends column, so its days are not known. Add it."
            raise BadFile(file.path, problem, column=header_of(name))
        dates[name] = pl.coalesce(known)
    metrics = [name for name in METRICS if name in cells.columns]
    # A spreadsheet may add a currency's sign, and Ads Manager writes a dash for nothing.
    signs = r"^[A-Z]{0,3}\s*\p{Sc}\s*|\s*\p{Sc}$|\s+[A-Z]{3}$|^\p{Pd}$"
    plain = pl.col(metrics).str.replace_all(signs, "").replace("", None)
    headers = {name: header_of(name) for name in (*metrics, *dates)}
    texts = cells.select(ROW, plain, **dates).with_columns(_CELLS.str.normalize("NFKC"))
    kinds = {header: _KINDS[name] for name, header in headers.items()}
    typed = CellParser(file, kinds, earliest=Days.EARLIEST).parse(texts.rename(headers))
    typed.columns = list(headers)
    return cells.drop("day", "period", strict=False).with_columns(typed)


def _split(path: Path, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The summary row, and the others."""
    since, until = pl.col("since"), pl.col("until")
    spans_all = ((since <= since.min()) & (until >= until.max())).fill_null(True)
    is_outer = (pl.col(ROW) == pl.col(ROW).min()) | (pl.col(ROW) == pl.col(ROW).max())
    candidates = pl.col("is_summary") & spans_all & is_outer & (pl.len() > 1)
    summary = rows.filter(candidates).head(1)
    has_dimensions = not rows["is_summary"].all()
    if summary.height and not has_dimensions and not _adds_up(summary, rows):
        # Without names, only its figures tell a summary from a row of an unknown breakdown.
        summary = summary.clear() if rows.n_unique(["since", "until"]) == 1 else summary
    rows = rows.filter(~pl.col(ROW).is_in(summary[ROW].to_list()))
    if rows.is_empty():
        raise BadFile(path, "it has no rows. Export days on which ads were delivered.")
    for (row,) in rows.filter((since <= until).fill_null(False).not_()).select(ROW).head(1).rows():
        raise BadFile(path, "its dates are missing, or end before they start.", row=row)
    periods = rows.unique(["since", "until"]).sort("since", "until")
    for (row,) in periods.filter(since <= until.shift()).select(ROW).head(1).rows():
        raise BadFile(
            path,
            "its days overlap those of another row. Export one date range, without Compare.",
            row=row,
        )
    return summary.drop(ROW, "is_summary"), rows.drop(ROW, "is_summary")


def _adds_up(summary: pl.DataFrame, rows: pl.DataFrame) -> bool:
    name = next(name for name in METRICS if name in rows.columns)
    return abs(2 * float(summary[name].sum()) - float(rows[name].sum())) < 1


def _are_exact(ids: pl.Series) -> bool:
    """A spreadsheet keeps 15 digits, and writes the rest as zeros or as an exponent."""
    long = ids.filter(ids.str.len_chars() > _EXCEL_DIGITS)
    has_lost_digits = long.str.contains(rf"^\d{{{_EXCEL_DIGITS}}}0+$").all()
    return not ids.has_nulls() and not (len(long) and has_lost_digits)


def _spend_step(rows: pl.DataFrame) -> Decimal:
    """A cent, unless the file's amounts show that they were rounded further."""
    amounts = set(rows.get_column("spend", default=pl.Series()).drop_nulls()) - {0}
    if len(amounts) >= _ROWS_THAT_SHOW_ROUNDING:
        for step in (Decimal(1), Decimal("0.1")):
            if not any(amount % step for amount in amounts):
                return step
    return Decimal("0.01")
