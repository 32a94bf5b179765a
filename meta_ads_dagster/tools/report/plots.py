"""Draws one figure by day as SVG: the period as bars, and the period before as a line."""

import io
import re
from collections.abc import Collection, Mapping
from datetime import date
from math import ceil, nan
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.tools.report.period import Period

_BAR, _LINE, _GRID, _TEXT = "#3b6fd4", "#1c2433", "#e6e9ef", "#5d6778"
_DOUBT, _DOUBT_EDGE = "#fdf1dc", "#c77a12"
_MOST_LABELS, _MOST_MARKERS = 7, 14
# Text stays text, in the page's font, and the same figures always give the same file.
_STYLE: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "report", "font.size": 9}


def plot_by_day(
    values: Mapping[date, float | None], period: Period, doubtful: Collection[date]
) -> str:
    """An `<svg>` element that scales to its container. The doubtful days are shaded."""
    days, places = period.days, range(period.length)

    def series(of: Period) -> list[float]:
        """A value for each place. The month before may be longer or shorter."""
        found = [nan if (value := values.get(day)) is None else float(value) for day in of.days]
        return (found + [nan] * period.length)[: period.length]

    with matplotlib.rc_context(matplotlib.rcParamsDefault), matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.8, 2.1))
        axes = figure.add_axes((0.1, 0.18, 0.85, 0.78))
        colors = [_DOUBT_EDGE if day in doubtful else _BAR for day in days]
        # Some PDF readers draw a bar without height as a line.
        axes.bar(
            places, [each or nan for each in series(period)], width=0.62, color=colors, linewidth=0
        )
        for first, last in Days.of(doubtful).spans():
            ends = (days.index(first) - 0.5, days.index(last) + 0.5)
            axes.axvspan(*ends, color=_DOUBT, linewidth=0, zorder=0)
        axes.plot(
            places,
            series(period.previous),
            color=_LINE,
            linewidth=1.1,
            marker="o" if period.length <= _MOST_MARKERS else "",
            markersize=4,
            markerfacecolor="white",
        )
        labelled = places[:: ceil(period.length / _MOST_LABELS)]
        second_line = "%a" if period.length <= 90 else "%Y"
        axes.set_xticks(
            labelled, [f"{days[n].day} {days[n]:%b}\n{days[n]:{second_line}}" for n in labelled]
        )
        axes.set_xlim(-0.6, period.length - 0.4)
        axes.set_ylim(0, max(axes.get_ylim()[1], 1))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: _short(value)))
        axes.grid(axis="y", color=_GRID)
        axes.set_axisbelow(True)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0, colors=_TEXT, pad=5)
        text = io.StringIO()
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=blank)
    svg = text.getvalue()
    return re.sub(r"font-family: [^;\"]*;?", "", svg[svg.index("<svg") :])


def _short(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
