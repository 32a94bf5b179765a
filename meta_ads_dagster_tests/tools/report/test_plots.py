"""A chart's bars, line and scale say what the figures say."""

from datetime import date
from xml.etree.ElementTree import fromstring

import pytest

from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.plots import plot_by_day

WEEK = Period(date(2027, 3, 8), date(2027, 3, 14))
BLUE, ORANGE, SHADE, GRID = "#3b6fd4", "#c77a12", "#fdf1dc", "#e6e9ef"


def drawn(now, before=(), doubtful=()):
    values = dict(zip(WEEK.days, now, strict=False))
    values |= dict(zip(WEEK.previous.days, before, strict=False))
    return fromstring(plot_by_day(values, WEEK, doubtful))


def numbers(svg, fill, name):
    return [float(each.get(name)) for each in svg.findall(f"*[@fill='{fill}']")]


@pytest.mark.parametrize(
    ("highest", "scale"),
    [
        (0, "0 1"),
        (3, "0 1 2 3"),
        (11, "0 5 10"),
        (110, "0 25 50 75 100"),
        (1900, "0 500 1k 1.5k"),
        (4.9e9, "0 2B 4B"),
    ],
)
def test_the_scale_has_a_few_round_numbers(highest, scale):
    labels = drawn([highest]).findall("*[@text-anchor='end']")
    assert " ".join(each.text for each in labels) == scale


def test_bars_and_the_line_reach_their_values_on_the_scale():
    svg = drawn([100, 0, None, 50, 25], [75, 25, None, 100], doubtful=WEEK.days[4:6])
    level = dict(zip(range(0, 101, 25), numbers(svg, GRID, "y"), strict=True))

    def at(*values):
        return pytest.approx([level[each] for each in values], abs=0.5)

    assert numbers(svg, BLUE, "y") == at(100, 50)
    assert numbers(svg, ORANGE, "y") == at(25)
    assert numbers(svg, "white", "cy") == at(75, 25, 100)
    # A day without a figure breaks the line.
    assert [len(each.get("points").split()) for each in svg.findall("{*}polyline")] == [2, 1]
    [start], [width] = numbers(svg, SHADE, "x"), numbers(svg, SHADE, "width")
    assert numbers(svg, BLUE, "x")[1] < start < numbers(svg, ORANGE, "x")[0] < start + width / 2
