"""`ad_set_targeting`: each ad set's targeting as columns."""

from collections.abc import Callable
from typing import Any

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable, Inputs
from meta_ads_dagster.catalog.table import ACCOUNT_ID_COLUMN, Column, Grain
from meta_ads_dagster.marts.specs import decode, first, nodes, texts

_Reader = Callable[[Any], Any]

_TEXTS = pl.List(pl.String)
_PLATFORMS = ("facebook", "instagram", "messenger", "audience_network", "threads", "whatsapp")
_AREAS = (
    "zips|geo_markets|places|custom_locations|neighborhoods|subneighborhoods|subcities|"
    "metro_areas|large_geo_areas|medium_geo_areas|small_geo_areas|electoral_districts"
)
_GENDERS = {"1": "male", "2": "female"}


def _at(*paths: str) -> _Reader:
    return lambda spec: texts(spec, *paths)


def _names(*paths: str) -> _Reader:
    """Meta leaves out the name of a thing that is deleted or not shared with the token."""

    def read(spec: Any) -> list[str]:
        names = (first(each, "name", "address_string", "key", "id") for each in nodes(spec, *paths))
        return list(dict.fromkeys(filter(None, names)))

    return read


def _age(value: Any) -> int | None:
    text = str(value)
    return int(text) if text.isdecimal() and len(text) <= 3 else None


def _age_limits(spec: Any) -> tuple[int | None, int | None]:
    return _age(first(spec, "age_min") or 18), _age(first(spec, "age_max") or 65)


def _ages(spec: Any) -> tuple[int | None, int | None]:
    """The ages that an Advantage+ audience suggests in `age_range`, within its limits."""
    chosen, (low, high) = list(filter(None, map(_age, nodes(spec, "age_range")))), _age_limits(spec)
    # A range that lies wholly outside the limits is left over from an earlier setting.
    if len(chosen) == 2 and low and high and low <= max(chosen) and min(chosen) <= high:
        return max(min(chosen), low), min(max(chosen), high)
    return low, high


def _genders(spec: Any) -> list[str]:
    chosen = [_GENDERS[code] for code in texts(spec, "genders") if code in _GENDERS]
    return sorted(chosen or _GENDERS.values())


def _placements(spec: Any) -> list[str]:
    """A platform that is chosen without positions has all of them."""
    return [
        f"{platform}:{position}"
        for platform in texts(spec, "publisher_platforms") or _PLATFORMS
        for position in texts(spec, f"{platform}_positions")
        or (["all"] if platform in texts(spec, "publisher_platforms") else [])
    ]


_PARTS: list[tuple[Column, _Reader]] = [
    (
        Column("countries", _TEXTS, "The countries that are targeted whole or in part, as codes."),
        _at("geo_locations.countries", f"geo_locations.regions|cities|{_AREAS}.country"),
    ),
    (
        Column("country_groups", _TEXTS, "Groups of countries, such as `europe` or `worldwide`."),
        _at("geo_locations.country_groups"),
    ),
    (Column("regions", _TEXTS, "The regions, by name."), _names("geo_locations.regions")),
    (Column("cities", _TEXTS, "The cities, by name."), _names("geo_locations.cities")),
    (
        Column("other_locations", _TEXTS, "Postal codes, markets, places and other areas."),
        _names(f"geo_locations.{_AREAS}"),
    ),
    (
        Column("excluded_countries", _TEXTS, "The countries that are excluded whole."),
        _at("excluded_geo_locations.countries"),
    ),
    (
        Column("excluded_locations", _TEXTS, "The regions, cities and areas that are excluded."),
        _names(f"excluded_geo_locations.regions|cities|{_AREAS}"),
    ),
    (
        Column("age_min", pl.Int32(), "The lowest age that is chosen or suggested; 18 unless set."),
        lambda spec: _ages(spec)[0],
    ),
    (
        Column("age_max", pl.Int32(), "The highest such age; 65 means 65 and over."),
        lambda spec: _ages(spec)[1],
    ),
    (
        Column("age_limit_min", pl.Int32(), "The age below which Meta never delivers."),
        lambda spec: _age_limits(spec)[0],
    ),
    (
        Column("age_limit_max", pl.Int32(), "The age above which Meta never delivers; 65 is none."),
        lambda spec: _age_limits(spec)[1],
    ),
    (Column("genders", _TEXTS, "`female`, `male`, or both where it is not limited."), _genders),
    (
        Column("custom_audience_ids", _TEXTS, "The audiences: `id` in `custom_audiences`."),
        _at("custom_audiences.id", "flexible_spec.custom_audiences.id"),
    ),
    (
        Column("custom_audiences", _TEXTS, "Those audiences, by name."),
        _names("custom_audiences", "flexible_spec.custom_audiences"),
    ),
    (
        Column("excluded_custom_audience_ids", _TEXTS, "The audiences that are excluded."),
        _at("excluded_custom_audiences.id", "exclusions.custom_audiences.id"),
    ),
    (
        Column("excluded_custom_audiences", _TEXTS, "The excluded audiences, by name."),
        _names("excluded_custom_audiences", "exclusions.custom_audiences"),
    ),
    (
        Column("interests", _TEXTS, "By name. `ad_sets.targeting` says which must all apply."),
        _names("interests", "flexible_spec.interests"),
    ),
    (
        Column("behaviors", _TEXTS, "The behaviors, by name."),
        _names("behaviors", "flexible_spec.behaviors"),
    ),
    (
        Column("has_advantage_audience", pl.Boolean(), "Whether Meta may go beyond the audience."),
        lambda spec: first(spec, "targeting_automation.advantage_audience") == "1",
    ),
    (
        Column("has_automatic_placements", pl.Boolean(), "Whether Meta chooses the placements."),
        lambda spec: not _placements(spec),
    ),
    (
        Column("publisher_platforms", _TEXTS, "The platforms that were chosen, if any."),
        _at("publisher_platforms"),
    ),
    (
        Column(
            "placements",
            _TEXTS,
            "Those that were chosen, as `instagram:story` or `facebook:all`. Reports have other "
            "names for the positions.",
        ),
        _placements,
    ),
    (
        Column("device_platforms", _TEXTS, "`mobile` or `desktop`, if any were chosen."),
        _at("device_platforms"),
    ),
]
_TARGETING = pl.Struct({column.name: column.dtype for column, _ in _PARTS})


def _parts(specs: pl.Series) -> pl.Series:
    rows = [
        {column.name: read(spec) if spec else None for column, read in _PARTS}
        for spec in map(decode, specs.to_list())
    ]
    return pl.Series(rows, dtype=_TARGETING)


def _build(inputs: Inputs) -> pl.LazyFrame:
    return (
        inputs["ad_sets"]
        .rename({"id": "adset_id", "name": "adset_name"})
        .with_columns(pl.col("targeting").map_batches(_parts, _TARGETING, is_elementwise=True))
        .unnest("targeting")
    )


TARGETING = DerivedTable(
    name="ad_set_targeting",
    description="One row per ad set, archived and deleted ones too. Today's targeting. An empty "
    "list means that nothing was chosen, and null that Meta gave no targeting.",
    columns=(
        ACCOUNT_ID_COLUMN,
        Column("adset_id", pl.String(), "The ad set: `id` in `ad_sets`."),
        Column("adset_name", pl.String(), "The ad set's name today."),
        Column("campaign_id", pl.String(), "The campaign: `id` in `campaigns`."),
        *(column for column, _ in _PARTS),
    ),
    key=("account_id", "adset_id"),
    definition="revision=3",
    grain=Grain.OBJECT,
    needs={"ad_sets": ("account_id", "id", "name", "campaign_id", "targeting")},
    build=_build,
)
