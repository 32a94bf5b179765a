"""Insights metrics as Meta writes them: JSON text with numbers as strings and absent keys."""

import json
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import polars as pl

from meta_ads_dagster.demo.delivery import MEASURES
from meta_ads_dagster.demo.results import results_member

CUSTOM_CONVERSION_ID = "120290000000001604"


@dataclass(frozen=True)
class _Action:
    """The measures that an action type counts, by how they were attributed."""

    day: tuple[str, ...] = ()
    week: tuple[str, ...] = ()
    view: tuple[str, ...] = ()
    has_value: bool = True

    def keys(self, windows: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        clicked = self.day + self.week
        known = {
            "value": clicked + self.view if self.has_value else (),
            "1d_click": self.day,
            "7d_click": clicked,
            "28d_click": clicked,
            "1d_view": self.view,
        }
        return {key: known[key] for key in ("value", *windows) if known.get(key)}


def _types(names: str, action: _Action) -> dict[str, _Action]:
    return dict.fromkeys(names.split(), action)


def _video(measure: str) -> dict[str, _Action]:
    return {"video_view": _Action(view=(measure,))}


_WEB = _Action(("buys_1d",), ("buys_7d",), ("buys_view",))
_APP = {"app_custom_event.fb_mobile_purchase": _Action(("app_buys",))}
_OMNI = {"omni_purchase": replace(_WEB, day=("buys_1d", "app_buys"))}
_PIXEL = {"offsite_conversion.fb_pixel_purchase": _WEB}
_CUSTOM = {f"offsite_conversion.custom.{CUSTOM_CONVERSION_ID}": _Action(("buys_1d",))}
_PURCHASES = {"purchase": _WEB, **_OMNI, **_PIXEL, **_APP, **_CUSTOM}
_LINK = _Action(("links",))
_ENGAGEMENT = _Action(("links", "reactions"), view=("views",))
_CONTACTS = {"contact_total": _Action(view=("contacts",), has_value=False)}
_PRICED = {
    "link_click": _LINK,
    "post_engagement": _ENGAGEMENT,
    "lead": _Action(("leads",)),
    **_OMNI,
}
_ACTIONS = {
    **_PRICED,
    **_PURCHASES,
    **_CONTACTS,
    **_video("views"),
    "page_engagement": _ENGAGEMENT,
    "post_reaction": _Action(("reactions",)),
    "landing_page_view": _Action(("landings",)),
    "offsite_conversion.fb_pixel_lead": _Action(("leads",)),
    **_types("add_to_cart omni_add_to_cart", _Action(("carts",))),
    **_types("mobile_app_install omni_app_install", _Action(("installs",))),
}
_CONVERSIONS = {"offsite_conversion.fb_pixel_custom.Première commande": _Action(("buys_view",))}

# Each list's action types, and the unit in which it gives them.
_LISTS: dict[str, tuple[dict[str, _Action], str]] = {
    "actions": (_ACTIONS, "count"),
    "unique_actions": ({"link_click": _LINK}, "people"),
    "action_values": (_PURCHASES, "money"),
    "cost_per_action_type": (_PRICED, "cost"),
    "conversions": (_CONVERSIONS | _CONTACTS, "count"),
    "conversion_values": (_CONVERSIONS, "money"),
    "cost_per_conversion": (_CONVERSIONS, "cost"),
    "purchase_roas": (_OMNI, "roas"),
    "website_purchase_roas": (_PIXEL, "roas"),
    "mobile_app_purchase_roas": (_APP, "roas"),
    "website_ctr": ({"link_click": _LINK}, "rate"),
    "outbound_clicks": ({"outbound_click": _LINK}, "count"),
    "outbound_clicks_ctr": ({"outbound_click": _LINK}, "rate"),
    "cost_per_outbound_click": ({"outbound_click": _LINK}, "cost"),
    "cost_per_thruplay": (_video("thruplays"), "cost"),
    "video_play_actions": (_video("plays"), "count"),
    "video_thruplay_watched_actions": (_video("thruplays"), "count"),
    "video_15_sec_watched_actions": (_video("thruplays"), "count"),
    "video_30_sec_watched_actions": (_video("p75"), "count"),
    "video_p95_watched_actions": (_video("p100"), "count"),
    **{f"video_p{n}_watched_actions": (_video(f"p{n}"), "count") for n in (25, 50, 75, 100)},
    "video_avg_time_watched_actions": (_video("p50"), "seconds"),
}
LIST_FIELDS = frozenset(_LISTS)

# The action type that an action breakdown splits (None for all), and each value's span in percent.
_SPLITS: dict[str, tuple[str | None, dict[str | None, tuple[int, int]]]] = {
    "action_reaction": ("post_reaction", {"love": (0, 25), "like": (25, 100), None: (0, 100)}),
    "action_video_type": (
        "video_view",
        {"click_to_play": (0, 10), "auto_play": (10, 100), "total": (0, 100)},
    ),
    "action_video_sound": ("video_view", {"sound_on": (0, 30), "sound_off": (30, 100)}),
    "action_carousel_card_id": ("link_click", {"7001": (0, 40), "7002": (40, 100)}),
    "action_carousel_card_name": ("link_click", {"Shoes": (0, 40), "Jackets": (40, 100)}),
    "action_device": (None, {"iphone": (0, 100)}),
    "action_destination": (None, {"shop.example.com": (0, 100)}),
    "action_target_id": (None, {"104000000000001": (0, 100)}),
}


def _decimal(number: pl.Expr) -> pl.Expr:
    """Up to six decimals without trailing zeros, and null for a division by zero."""
    text = number.cast(pl.Decimal(38, 6), strict=False).cast(pl.String)
    return text.str.strip_chars_end("0").str.strip_suffix(".")


def _people(events: pl.Expr) -> pl.Expr:
    """Grows more slowly than the events do, so it does not add up."""
    return (events / (1 + 0.04 * events.log1p())).ceil().cast(pl.Int64)


_SPEND, _IMPRESSIONS = pl.col("spend") / 1e6, pl.col("impressions")
_CLICKS, _LINKS = pl.col("links") + pl.col("other_clicks"), pl.col("links")
_REACH = pl.when(_IMPRESSIONS > 0).then(_people(_IMPRESSIONS))
_SCALARS = {
    "impressions": _IMPRESSIONS,
    "spend": _decimal(_SPEND),
    "clicks": _CLICKS,
    "reach": _REACH,
    "frequency": _decimal(_IMPRESSIONS / _REACH),
    "cpc": _decimal(_SPEND / _CLICKS),
    "cpm": _decimal(1000 * _SPEND / _IMPRESSIONS),
    "cpp": _decimal(1000 * _SPEND / _REACH),
    "ctr": _decimal(100 * _CLICKS / _IMPRESSIONS),
    "inline_link_clicks": pl.when(_IMPRESSIONS > 0).then(_LINKS),
    "inline_link_click_ctr": _decimal(100 * _LINKS / _IMPRESSIONS),
    "cost_per_inline_link_click": _decimal(_SPEND / _LINKS),
    "inline_post_engagement": _LINKS + pl.col("reactions"),
    "unique_clicks": _people(_CLICKS),
    "unique_inline_link_clicks": _people(_LINKS),
    "unique_ctr": _decimal(100 * _people(_CLICKS) / _REACH),
    "cost_per_unique_click": _decimal(_SPEND / _people(_CLICKS)),
}
_UNITS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "count": lambda amount: amount.cast(pl.String),
    "people": lambda amount: _people(amount).cast(pl.String),
    "money": lambda amount: _decimal(amount / 1e6),
    "cost": lambda amount: _decimal(_SPEND / amount),
    "roas": lambda amount: _decimal(amount / pl.col("spend")),
    "rate": lambda amount: _decimal(100 * amount / _IMPRESSIONS),
    "seconds": lambda amount: (1 + 12 * amount // pl.col("views")).cast(pl.String),
}


def _between(before: str, text: pl.Expr, after: str) -> pl.Expr:
    return pl.concat_str(pl.lit(before), text, pl.lit(after))


@dataclass(frozen=True)
class Metrics:
    """The metrics that a query asks for, and the form that their action lists take."""

    fields: tuple[str, ...]
    action_breakdowns: tuple[str, ...] = ("action_type",)
    windows: tuple[str, ...] = ()
    action_types: frozenset[str] | None = None
    zero_reach: bool = False
    goals_without_results: frozenset[str] = frozenset()
    split_types: frozenset[str] = frozenset()


class Writer:
    """The expressions that turn summed measures into the members of a row's JSON object."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        # Many action types repeat the same figures, so each piece of text is made once.
        self._stages: list[dict[Hashable, pl.Expr]] = [{}, {}, {}]
        self.members = [
            self._list(name) if name in _LISTS else self._scalar(name)
            for name in metrics.fields
            if name in _LISTS or name in _SCALARS
        ]
        # Meta answers `objective_results` under the key `results`.
        if {"results", "objective_results"}.intersection(metrics.fields):
            self.members.append(results_member(metrics.windows, metrics.goals_without_results))
        self.stages = [list(stage.values()) for stage in self._stages]
        used = {name for part in self.stages[0] + self.members for name in part.meta.root_names()}
        self.measures = used.intersection(MEASURES)

    def _once(self, stage: int, key: Hashable, expression: pl.Expr) -> pl.Expr:
        made = self._stages[stage]
        return pl.col(
            made.setdefault(key, expression.alias(f"{stage}.{len(made)}")).meta.output_name()
        )

    def _scalar(self, name: str) -> pl.Expr:
        if self._metrics.zero_reach and name in ("reach", "frequency"):
            return pl.lit(f'"{name}":"0"')
        return _between(f'"{name}":"', _SCALARS[name], '"')

    def _list(self, name: str) -> pl.Expr:
        actions, unit = _LISTS[name]
        wanted = self._metrics.action_types
        entries = [
            pl.concat_str(pl.lit(head), self._figures(keys, unit, span))
            for kind, action in actions.items()
            if (wanted is None or kind in wanted) and (keys := action.keys(self._metrics.windows))
            for head, span in self._heads(kind)
        ]
        joined = pl.concat_str(entries or [pl.lit("")], separator=",", ignore_nulls=True)
        text = self._once(2, name, joined)
        return pl.when(text != "").then(_between(f'"{name}":[', text, "]"))

    def _heads(self, kind: str) -> Iterator[tuple[str, tuple[int, int]]]:
        """The opening of each of an action type's entries, and the span that it counts."""
        common: dict[str, str | None] = {"action_type": kind}
        spans: dict[tuple[int, int], dict[str, str]] = {}
        for name in self._metrics.action_breakdowns:
            splits, values = _SPLITS.get(name, ("", {}))
            for value, span in values.items():
                if splits is None:
                    common[name] = value
                elif splits == kind:
                    spans.setdefault(span, {}).update({name: value} if value else {})
        parts = [(0, 40), (40, 100)] if kind in self._metrics.split_types else [(0, 100)]
        for span, labels in (spans or {part: {} for part in parts}).items():
            yield json.dumps(common | labels, separators=(",", ":"))[:-1], span

    def _figures(
        self, keys: dict[str, tuple[str, ...]], unit: str, span: tuple[int, int]
    ) -> pl.Expr:
        """The rest of an entry, or null if it counts nothing."""
        numbers = {key: self._number(measures, unit, span) for key, measures in keys.items()}
        pairs = [_between(f',"{key}":"', number, '"') for key, number in numbers.items()]
        counted = next(iter(numbers.values())).is_not_null()
        text = pl.when(counted).then(pl.concat_str(*pairs, pl.lit("}"), ignore_nulls=True))
        return self._once(1, (tuple(keys.items()), unit, span), text)

    def _number(self, measures: tuple[str, ...], unit: str, span: tuple[int, int]) -> pl.Expr:
        suffix = "_value" if unit in ("money", "roas") else ""
        amount = pl.sum_horizontal(name + suffix for name in measures)
        if span != (0, 100) and unit in ("count", "money"):
            amount = amount * span[1] // 100 - amount * span[0] // 100
        text = _UNITS[unit](pl.when(amount > 0).then(amount))
        return self._once(0, (measures, unit, span), text)


writer_for = lru_cache(maxsize=256)(Writer)
