"""Draws one figure by day as SVG: the period as bars, and the period before as a line."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date
from itertools import groupby
from math import ceil, floor, log10
from xml.etree.ElementTree import Element, SubElement, tostring

from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.tools.report.period import Period

_BAR, _LINE, _GRID, _TEXT = "#3b6fd4", "#1c2433", "#e6e9ef", "#5d6778"
_DOUBT, _DOUBT_EDGE = "#fdf1dc", "#c77a12"
_MOST_LABELS, _MOST_MARKERS, _MOST_STEPS = 7, 14, 5
_SIZE = "0 0 346 151"
_LEFT, _WIDTH, _TOP, _HEIGHT = 35, 294, 6, 118
_BAR_WIDTH = 0.62
"""As a share of a day's width."""


def plot_by_day(
    values: Mapping[date, float | None], period: Period, doubtful: Collection[date]
) -> str:
    """An `<svg>` element that scales to its container. The doubtful days are shaded."""
    days, day_width = period.days, _WIDTH / period.length

    def series(of: Period) -> list[float | None]:
        """The month before may be longer, and is then cut."""
        found = map(values.get, of.days[: period.length])
        return [None if value is None else max(0.0, float(value)) for value in found]

    now, before = series(period), series(period.previous)
    top = max(1, *(each or 0 for each in (*now, *before))) * 1.05

    def x(place: float) -> float:
        return _LEFT + (place + 0.5) * day_width

    def y(value: float) -> float:
        return _TOP + _HEIGHT * (1 - value / top)

    svg = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "viewBox": _SIZE})

    def add(tag: str, text: str | None = None, **attributes: float | str) -> None:
        written = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.2f}"
            for name, value in attributes.items()
        }
        SubElement(svg, tag, written).text = text

    def label(text: str, across: float, down: float, anchor: str) -> None:
        add("text", text, x=across, y=down, text_anchor=anchor, font_size="9", fill=_TEXT)

    for first, last in Days.of(doubtful).spans():
        start, width = x(days.index(first) - 0.5), ((last - first).days + 1) * day_width
        add("rect", x=start, y=_TOP, width=width, height=_HEIGHT, fill=_DOUBT)
    for level in _levels(top):
        add("rect", x=_LEFT, y=y(level) - 0.4, width=_WIDTH, height=0.8, fill=_GRID)
        label(_short(level), _LEFT - 5, y(level) + 3, "end")
    second_line = "%a" if period.length <= 90 else "%Y"
    for place, (day, value) in enumerate(zip(days, now, strict=True)):
        # Some PDF readers draw a bar without height as a line.
        if value:
            start, fill = x(place - _BAR_WIDTH / 2), _DOUBT_EDGE if day in doubtful else _BAR
            size = {"width": _BAR_WIDTH * day_width, "height": y(0) - y(value)}
            add("rect", None, x=start, y=y(value), fill=fill, **size)
        if place % ceil(period.length / _MOST_LABELS) == 0:
            label(f"{day.day} {day:%b}", x(place), y(0) + 12, "middle")
            label(f"{day:{second_line}}", x(place), y(0) + 22, "middle")
    points = [None if value is None else (x(n), y(value)) for n, value in enumerate(before)]
    for is_known, run in groupby(points, key=bool):
        if is_known:
            path = " ".join(f"{across:.2f},{down:.2f}" for across, down in filter(None, run))
            add("polyline", points=path, fill="none", stroke=_LINE, stroke_width=1.1)
    for across, down in filter(None, points if period.length <= _MOST_MARKERS else ()):
        add("circle", cx=across, cy=down, r=2, fill="white", stroke=_LINE)
    return tostring(svg, encoding="unicode")


def _levels(top: float) -> Iterator[int]:
    """The round, whole numbers up to `top` at which the grid has its lines."""
    unit = 10 ** max(floor(log10(top / _MOST_STEPS)), 0)
    steps = (unit * tenths // 10 for tenths in (10, 20, 25, 50, 100))
    step = next(each for each in steps if each * _MOST_STEPS >= top)
    yield from range(0, floor(top) + 1, step)


def _short(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
