import json

import pytest

from meta_ads_dagster_tests.marts.frames import build


def targeting(*specs):
    ad_sets = [{"id": str(n), "targeting": s and json.dumps(s)} for n, s in enumerate(specs)]
    rows = build("ad_set_targeting", ad_sets=ad_sets).drop("account_id", "adset_id")
    return [{k: v for k, v in row.items() if v not in (None, [])} for row in rows.to_dicts()]


def test_targeting_becomes_columns():
    spec = {
        "age_min": 25,
        "age_max": 44,
        "genders": [2],
        "geo_locations": {
            "countries": ["DE"],
            "regions": [{"key": "3847", "name": "Texas", "country": "US"}],
            "cities": [{"key": "123", "name": "Lyon", "country": "FR", "radius": 20}],
            "zips": [{"key": "DE:10115", "country": "DE"}],
        },
        "excluded_geo_locations": {"countries": ["AT"], "cities": [{"name": "Bonn"}]},
        "custom_audiences": [{"id": "61", "name": "Buyers"}, {"id": 62}],
        "excluded_custom_audiences": [{"id": "63", "name": "Staff"}],
        "flexible_spec": [{"interests": [{"name": "Tea"}]}, {"behaviors": [{"name": "Travel"}]}],
        "publisher_platforms": ["facebook", "instagram"],
        "instagram_positions": ["stream", "story"],
        "device_platforms": ["mobile"],
        "targeting_automation": {"advantage_audience": 1},
    }

    assert targeting(spec) == [
        {
            "countries": ["DE", "US", "FR"],
            "regions": ["Texas"],
            "cities": ["Lyon"],
            "other_locations": ["DE:10115"],
            "excluded_countries": ["AT"],
            "excluded_locations": ["Bonn"],
            "age_min": 25,
            "age_max": 44,
            "age_limit_min": 25,
            "age_limit_max": 44,
            "genders": ["female"],
            "custom_audience_ids": ["61", "62"],
            "custom_audiences": ["Buyers", "62"],
            "excluded_custom_audience_ids": ["63"],
            "excluded_custom_audiences": ["Staff"],
            "interests": ["Tea"],
            "behaviors": ["Travel"],
            "has_advantage_audience": True,
            "has_automatic_placements": False,
            "publisher_platforms": ["facebook", "instagram"],
            "placements": ["facebook:all", "instagram:stream", "instagram:story"],
            "device_platforms": ["mobile"],
        }
    ]


def test_what_is_not_set_has_metas_default_and_what_is_unknown_is_null():
    defaults = {
        "age_min": 18,
        "age_max": 65,
        "age_limit_min": 18,
        "age_limit_max": 65,
        "genders": ["female", "male"],
        "has_advantage_audience": False,
        "has_automatic_placements": True,
    }
    worldwide = {"genders": [0], "geo_locations": {"country_groups": ["worldwide"]}}
    odd = {"geo_locations": ["US"], "custom_audiences": "none", "flexible_spec": [None, 3]}

    assert targeting(worldwide, odd, None) == [
        defaults | {"country_groups": ["worldwide"]},
        defaults,
        {},
    ]
    assert targeting() == []


@pytest.mark.parametrize(
    ("spec", "ages"),
    [
        ({"age_min": 18, "age_max": 65, "age_range": [25, 35]}, (25, 35, 18, 65)),
        ({"age_min": 21, "age_range": ["30", "30"]}, (30, 30, 21, 65)),
        ({"age_min": 25, "age_range": [21, 35]}, (25, 35, 25, 65)),
        # A range that lies outside the limits is left over from an earlier setting.
        ({"age_min": 40, "age_max": 50, "age_range": [25, 35]}, (40, 50, 40, 50)),
        ({"age_range": [25]}, (18, 65, 18, 65)),
        ({"age_range": [{}, "old"]}, (18, 65, 18, 65)),
    ],
)
def test_an_advantage_audience_shows_its_suggested_ages_and_its_limits(spec, ages):
    (row,) = targeting(spec)
    assert (row["age_min"], row["age_max"], row["age_limit_min"], row["age_limit_max"]) == ages
