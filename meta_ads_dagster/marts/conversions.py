"""The conversion columns of `ad_performance_daily`, each counted from one action type a row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from meta_ads_dagster.catalog.table import MONEY, SUM, Column
from meta_ads_dagster.marts.ad_days import (
    COUNTS,
    CUSTOM_CONVERSION,
    CUSTOM_EVENT,
    EVENT_LISTS,
    VALUES,
    figure,
    fitted,
    window_figure,
    window_note,
)
from meta_ads_dagster.marts.lookups import look_up

# The widest type comes first. Those after it list the same events again, or a part of them.
CONVERSIONS = {
    "purchases": (
        "omni_purchase",
        "purchase",
        "offsite_conversion.fb_pixel_purchase",
        "app_custom_event.fb_mobile_purchase",
    ),
    "leads": ("lead", "offsite_conversion.fb_pixel_lead", "onsite_conversion.lead_grouped"),
    "add_to_carts": (
        "omni_add_to_cart",
        "add_to_cart",
        "offsite_conversion.fb_pixel_add_to_cart",
        "app_custom_event.fb_mobile_add_to_cart",
    ),
    "app_installs": ("omni_app_install", "mobile_app_install", "app_install"),
    "landing_page_views": ("omni_landing_page_view", "landing_page_view"),
    "video_views": ("video_view",),
}
_WITHOUT_WINDOWS = ("landing_page_views", "video_views")

_BUILT_IN_TYPES = {each for types in CONVERSIONS.values() for each in types}
_ACTION_TYPE = re.compile(
    r"link_click|omni_\w+|(onsite_conversion|app_custom_event)\.\w+"
    r"|offsite_conversion\.(custom\.\d+|fb_pixel_\w+)"
)
_BY_NAME = "custom_conversion_types"


@dataclass(frozen=True)
class Conversion:
    """A row's count and value both come from the first of `choices` that the row lists.

    A choice is an action type, a custom pixel event's name or a custom conversion's name.
    """

    name: str
    choices: tuple[str, ...]
    windows: Sequence[str] = ()

    @property
    def type_column(self) -> str:
        return f"{self.name}_action_type"

    @property
    def names(self) -> list[str]:
        """The choices that may be names, since they are not plainly Meta's own action types."""
        return [c for c in self.choices if not (c in _BUILT_IN_TYPES or _ACTION_TYPE.fullmatch(c))]

    def columns(self) -> list[Column]:
        chosen = f"The action type that `{self.name}` comes from; null if the row lists none."
        return [
            *(column for column, _ in self._figures()),
            Column(self.type_column, pl.String(), chosen),
        ]

    def chosen_type(self) -> pl.Expr:
        """The `type_column`, for rows from `with_action_maps` and `with_custom_conversions`."""
        return pl.coalesce(self._candidates()).alias(self.type_column)

    def figures(self) -> Iterator[pl.Expr]:
        """The other columns, for rows that have the `type_column`."""
        is_known = pl.col(self.type_column).is_not_null() | pl.lit(not self.names)
        # A name may be that of a custom pixel event, which only the event list would show.
        is_known |= pl.col(EVENT_LISTS[COUNTS]).is_not_null()
        for column, value in self._figures():
            yield fitted(pl.when(is_known).then(value), column.dtype).alias(column.name)

    def _candidates(self) -> Iterator[pl.Expr]:
        def if_listed(action_type: str) -> pl.Expr:
            listed = pl.col(COUNTS, VALUES).map.contains_key(pl.lit(action_type))
            return pl.when(pl.any_horizontal(listed)).then(pl.lit(action_type))

        for choice in self.choices:
            yield if_listed(choice)
            if choice in self.names:
                yield if_listed(CUSTOM_EVENT + choice)
                named = pl.col(_BY_NAME).map.get(pl.lit(choice.lower()))
                yield pl.col(COUNTS).map.keys().list.set_intersection(named).list.max()

    def _figures(self) -> Iterator[tuple[Column, pl.Expr]]:
        chosen, name = pl.col(self.type_column), self.name
        count, amount = "A count", "In the account's currency"
        has_value = name == "purchases" or name not in CONVERSIONS
        value = "purchase_value" if name == "purchases" else f"{name}_value"
        order = ", ".join(f"`{choice}`" for choice in self.choices)
        first = f"The first that the row lists of {order}. {count}"
        yield Column(name, pl.Float64(), first, SUM), figure(COUNTS, chosen)
        if has_value:
            yield (
                Column(value, MONEY, f"The value of `{name}`. {amount}", SUM),
                figure(VALUES, chosen),
            )
        for window in () if name in _WITHOUT_WINDOWS else self.windows:
            within = f"in the `{window}` window."
            column = partial(Column, summing=SUM, note=window_note(window))
            yield (
                column(f"{name}_{window}", pl.Float64(), f"`{name}` {within} {count}"),
                window_figure(COUNTS, chosen, window),
            )
            if has_value:
                yield (
                    column(f"{value}_{window}", MONEY, f"`{value}` {within} {amount}"),
                    window_figure(VALUES, chosen, window),
                )


def with_custom_conversions(rows: pl.LazyFrame, custom_conversions: pl.LazyFrame) -> pl.LazyFrame:
    """Gives each row its account's custom conversions, as a map from name to action types."""
    name = pl.col("name").str.strip_chars().str.to_lowercase()
    by_name = (
        custom_conversions.drop_nulls("name")
        .group_by("account_id", key=name)
        .agg(value=CUSTOM_CONVERSION + pl.col("id"))
        .group_by("account_id")
        .agg(pl.struct("key", "value").alias(_BY_NAME))
        .with_columns(pl.col(_BY_NAME).cast(pl.Map(pl.String, pl.List(pl.String))))
    )
    return look_up(rows, by_name, "account_id")
