"""Ads Manager's Results: what each goal counts, and the list in which Meta sends it."""

import polars as pl

MIXED = "mixed"

# Each goal's indicator, and the measures that it counts after a click and after a view.
# `leadgen.other` is in no row's `actions`, so it cannot be worked out from them.
RESULTS: dict[str, tuple[str, tuple[str, ...], tuple[str, ...]]] = {
    "sales": (
        "actions:offsite_conversion.fb_pixel_purchase",
        ("buys_1d", "buys_7d"),
        ("buys_view",),
    ),
    "leads": ("actions:leadgen.other", ("leads",), ()),
    "app": ("actions:mobile_app_install", ("installs",), ()),
    "quality_leads": ("conversion_leads:conversion_lead", ("contacts",), ()),
}
# An ad set that is edited to one of these counts something else than its campaign's goal does.
GOAL_OF_OPTIMIZATION = {"QUALITY_LEAD": "quality_leads"}


def results_member(windows: tuple[str, ...], silent_goals: frozenset[str]) -> pl.Expr:
    """The `results` member of a row that has a `goal` column, or null for `silent_goals`."""
    goal = pl.col("goal")
    member = pl.when(goal == MIXED).then(pl.lit(f'"results":[{{"indicator":"{MIXED}"}}]'))
    lists = [member]
    for name, (indicator, clicked, viewed) in RESULTS.items():
        if name in silent_goals:
            continue
        # The default comes last, so a reader that takes the first entry gets a window's figure.
        counted = {"7d_click": clicked, "1d_view": viewed}
        entries = [_entry(counted[window], window) for window in windows if counted.get(window)]
        default = _entry(clicked + viewed, "default")
        values = pl.concat_str(*entries, default, separator=",", ignore_nulls=True)
        text = pl.concat_str(
            pl.lit(f'"results":[{{"indicator":"{indicator}"'),
            pl.when(default.is_not_null()).then(pl.lit(',"values":[') + values + pl.lit("]")),
            pl.lit("}]"),
            ignore_nulls=True,
        )
        lists.append(pl.when(goal == name).then(text))
    return pl.coalesce(lists)


def _entry(measures: tuple[str, ...], window: str) -> pl.Expr:
    count = pl.sum_horizontal(measures)
    text = pl.concat_str(
        pl.lit('{"value":"'), count, pl.lit(f'","attribution_windows":["{window}"]}}')
    )
    return pl.when(count > 0).then(text)
