"""A report to send to a client, as a web page or a workbook, from the lake alone."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.operations.selection import select_day
from meta_ads_dagster.planning.state import State
from meta_ads_dagster.tools.report.figures import report_figures
from meta_ads_dagster.tools.report.period import choose_period
from meta_ads_dagster.tools.report.reconciliation import labelled
from meta_ads_dagster.tools.report.sheets import write_sheets
from meta_ads_dagster.tools.report.sources import ReportLake

__all__ = ["WrittenReport", "write_report"]


@dataclass(frozen=True)
class WrittenReport:
    """Where a report is, and the days that it covers."""

    path: Path
    since: date
    until: date
    unconfirmed: pl.DataFrame
    """Each account's days that do not match Meta or are not fully loaded, with their `status`."""

    @property
    def ok(self) -> bool:
        """Whether every day in the report matches Meta."""
        return self.unconfirmed.is_empty()


def write_report(
    settings: Settings,
    path: Path,
    ids: Sequence[str],
    is_for_client: bool,
    since: date | str | None = None,
    until: date | str | None = None,
) -> WrittenReport:
    """Writes the format that the path's suffix names. It covers the last whole week by default."""
    suffix = path.suffix.lower()
    if suffix not in (".html", ".htm", ".xlsx"):
        raise SettingsError(
            f"A report cannot be written as {path}. End its name in .html or .xlsx."
        )
    now = datetime.now(UTC)
    lake = ReportLake(settings, ids, is_for_client=is_for_client)
    today = lake.today(now)
    first, last = (select_day(day, today) if day else None for day in (since, until))
    period = choose_period(first, last, today)
    with storage_errors("read", settings.lake):
        figures = report_figures(lake.sources(period), period)
        if suffix == ".xlsx":
            write_sheets(figures, buffer := io.BytesIO())
            content = buffer.getvalue()
        else:
            # Matplotlib takes half a second to load.
            from meta_ads_dagster.tools.report.page import featured_creatives, render_page

            content = render_page(
                figures,
                title=lake.title,
                made_on=today,
                pictures=lake.pictures(featured_creatives(figures)["creative_id"].to_list()),
                decimals=lake.decimals(),
            ).encode()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise MetaAdsError(
            f"The report could not be written to {path}: {error.strerror}. Close the file if it "
            "is open, or choose another place."
        ) from None
    unconfirmed = figures.checks.filter(period.contains(), pl.col("state") != State.LOADED)
    return WrittenReport(path, period.first, period.last, labelled(unconfirmed))
