"""Results, names, creatives, custom conversions and windows in the daily tables."""

import json
from decimal import Decimal

import pytest

from meta_ads_dagster.catalog.derived import WINDOWS_READ
from meta_ads_dagster_tests.marts.frames import FORMS, ad_day, build, change, march, stored_as

DAILY = "ad_performance_daily"
EVENT = "offsite_conversion.fb_pixel_custom."


def test_results_are_metas_default_entry_or_else_follow_the_goal():
    def sent(indicator="actions:x", **values):
        entries = [
            {"value": value} | ({} if window == "plain" else {"attribution_windows": [window]})
            for window, value in values.items()
        ]
        result = {"indicator": indicator} | ({"values": entries} if entries else {})
        return [json.dumps(result, separators=(",", ":"))]

    pixel = {"pixel_id": "1"}
    cases = [
        # What Meta sent, the ad set's goal and promoted object, and what is stored.
        (sent(default="4"), "REACH", None, (4, "actions:x")),
        (sent(click="9", default="4", view="1"), None, None, (4, "actions:x")),
        (sent(click="9", plain="5", view="1"), None, None, (5, "actions:x")),
        (sent(plain="5"), None, None, (5, "actions:x")),
        (sent(click="4", view="1"), None, None, (None, "actions:x")),
        (sent(), "LINK_CLICKS", None, (0, "actions:x")),
        (sent(default="NaN"), None, None, (None, "actions:x")),
        (sent("mixed"), None, None, (None, "mixed")),
        (None, "LEAD_GENERATION", None, (None, None)),
        ([], "LEAD_GENERATION", None, (7, "actions:lead")),
        ([], "QUALITY_LEAD", None, (None, "conversion_leads:conversion_lead")),
        ([], "LINK_CLICKS", None, (0, "actions:link_click")),
        ([], "THRUPLAY", None, (6, "video_thruplay_watched_actions")),
        ([], "REACH", None, (80, "reach")),
        ([], "SOMETHING_NEW", None, (None, None)),
        ([], "VALUE", {"custom_conversion_id": "9"}, (2, "actions:offsite_conversion.custom.9")),
        (
            [],
            "OFFSITE_CONVERSIONS",
            pixel | {"custom_event_type": "OTHER", "custom_event_str": "Demo"},
            (3, f"conversions:{EVENT}Demo"),
        ),
        (
            [],
            "OFFSITE_CONVERSIONS",
            pixel | {"custom_event_type": "CONTENT_VIEW"},
            (0, "actions:offsite_conversion.fb_pixel_view_content"),
        ),
        ([], "OFFSITE_CONVERSIONS", pixel | {"custom_event_type": "DONATE"}, (None, None)),
    ]
    lists = {
        "actions": {"lead": 7.0, "offsite_conversion.custom.9": 2.0},
        "conversions": {f"{EVENT}Demo": 3.0},
        "video_thruplay_watched_actions": {"video_view": 6.0},
    }
    by_id = {f"{number:02}": case for number, case in enumerate(cases)}
    rows = build(
        DAILY,
        basic_ad_report=[
            ad_day(id_, **lists) | {"adset_id": id_, "reach": 80, "results": case[0]}
            for id_, case in by_id.items()
        ],
        ad_sets=[
            {"id": id_, "optimization_goal": goal, "promoted_object": json.dumps(promoted)}
            for id_, (_, goal, promoted, _) in by_id.items()
        ],
    )
    assert rows.select("results", "result_indicator").rows() == [case[3] for case in cases]


def test_results_that_follow_the_goal_follow_that_days():
    day = ad_day("1", actions={"lead": 5.0, "link_click": 36.0}) | {"adset_id": "8"}
    rows = build(
        DAILY,
        basic_ad_report=[day, day | {"date_start": march(2)}],
        ad_sets=[{"id": "8", "optimization_goal": "LINK_CLICKS"}],
        object_changes=[
            change("8", "optimization_goal", march(2, 9), "LEAD_GENERATION", object_type="ad_set")
        ],
    )
    assert rows.select("results", "result_indicator", "optimization_goal").rows() == [
        (5, "actions:lead", "LEAD_GENERATION"),
        (36, "actions:link_click", "LINK_CLICKS"),
    ]


def test_names_are_todays_even_for_objects_that_meta_no_longer_lists():
    def read(day, name):
        names = dict.fromkeys(("campaign_name", "adset_name", "ad_name"), name)
        ids = {"campaign_id": "7", "adset_id": "8", "date_start": march(day)}
        return ad_day("9") | ids | names

    rows = build(
        DAILY,
        basic_ad_report=[read(2, "Newer"), read(1, "Older"), read(3, None)],
        campaigns=[{"id": "7", "name": "Listed"}, {"account_id": "2", "id": "7", "name": "No"}],
        ad_accounts=[{"name": "Shop"}],
    )
    names = rows.select("account_name", "campaign_name", "adset_name", "ad_name")
    assert names.rows() == [("Shop", "Listed", "Newer", "Newer")] * 3


@pytest.mark.parametrize(("zone", "expected"), [("Asia/Tokyo", "AABBD"), ("Nowhere", "ABBBD")])
def test_a_swapped_creative_keeps_its_own_days(zone, expected):
    rows = build(
        DAILY,
        basic_ad_report=[
            ad_day(ad) | {"date_start": march(day)} for ad in "12" for day in range(1, 6)
        ],
        ads=[{"id": "1", "creative_id": "D"}, {"id": "2", "creative_id": "Z"}],
        ad_accounts=[{"timezone_name": zone}],
        object_changes=[
            change("1", "creative_id", march(5, 2), "C"),
            change("1", "creative_id", march(2, 20), "A"),
            change("1", "creative_id", march(5, 1), "B"),
            change("2", "name", march(3, 1), "Old name"),
        ],
    )
    assert "".join(rows["creative_id"]) == expected + "ZZZZZ"


def event(day, kind, ad="1"):
    return {"object_id": ad, "event_time": march(day, 12), "event_type": f"update_ad_{kind}"}


def seen(attribute, last_read, at):
    """A change to an ad that was last edited on the day of the read before."""
    times = dict.fromkeys(("old_seen_at", "old_updated_time"), march(last_read, 6))
    return change("1", attribute, march(at, 12), "A", **times)


@pytest.mark.parametrize(
    ("edited", "changes", "activities", "certain"),
    [
        (None, [], [], ""),
        (4, [], [], "456"),
        (6, [seen("name", 3, 6)], [], "3456"),
        (6, [seen("creative_id", 6, 6), seen("name", 2, 2)], [], "23456"),
        # Between two reads that lie days apart, only an activity tells when the swap was.
        (5, [seen("creative_id", 3, 5), seen("name", 1, 1)], [], "1256"),
        (5, [seen("creative_id", 2, 5)], [event(5, "creative")], "23456"),
        (5, [seen("creative_id", 1, 5)], [event(3, "creative"), event(5, "creative")], "1256"),
        (5, [seen("other", 1, 5)], [event(3, "creative"), event(5, "creative")], "1256"),
        (5, [seen("other", 1, 5)], [], "123456"),
        (5, [], [event(2, "creative", "other"), event(5, "friendly_name")], "23456"),
        (5, [], [event(1, "creative"), event(3, "creative"), event(5, "run_status")], "3456"),
        (5, [], [event(1, "run_status"), event(5, "creative")], "56"),
        # The log does not have the last edit, which may have been a swap.
        (5, [], [event(1, "run_status")], "56"),
    ],
)
def test_a_days_creative_is_certain_only_if_the_records_show_it(
    edited, changes, activities, certain
):
    rows = build(
        DAILY,
        {"extra_tables": ["ad_activities"]},
        basic_ad_report=[ad_day("1") | {"date_start": march(day)} for day in range(1, 7)],
        ads=[{"id": "1", "creative_id": "B", "updated_time": edited and march(edited, 12)}],
        object_changes=changes,
        ad_activities=activities,
    )
    assert "".join(str(d.day) for d in rows.filter("is_creative_certain")["date_start"]) == certain


@pytest.mark.parametrize("form", FORMS)
def test_custom_events_and_custom_conversions_are_found_by_name(form):
    own = {"demos": ["Book demo"], "full": [f"{EVENT}Book demo"], "baskets": ["big BASKET"]}
    custom = "offsite_conversion.custom.77"
    row = ad_day(
        "1",
        form,
        actions={EVENT[:-1]: 9.0, custom: 2.0, "contact_total": 1.0},
        action_values={custom: 300.0},
        conversions={f"{EVENT}Book demo": 4.0, "contact_total": 1.0},
        conversion_values={f"{EVENT}Book demo": 40.0},
    )
    inputs = {
        "basic_ad_report": [row, ad_day("2", form), ad_day("3", form) | {"conversions": None}],
        "custom_conversions": [{"id": id_, "name": "Big basket "} for id_ in ("76", "77")],
    }
    rows = build(DAILY, stored_as(form) | {"conversions": own}, **inputs)
    assert rows.select("demos", "demos_value", "full", "baskets", "baskets_value").rows() == [
        (4, 40, 4, 2, 300),
        (0, 0, 0, 0, 0),
        (None,) * 5,
    ]
    actions = build("ad_actions_daily", stored_as(form), **inputs)
    counts = dict(actions.select("action_name", "count").rows())
    assert counts == {"contact_total": 1, "Big basket ": 2, EVENT[:-1]: 9, "Book demo": 4}


def test_what_was_not_read_or_does_not_fit_is_null_and_what_was_not_listed_is_zero():
    tables = {"basic_ad_report": {"action_attribution_windows": ["28d_click"]}, DAILY: None}
    bought = {"omni_purchase": {"value": 3.0, "28d_click": 4.0}}
    read = ad_day("1", actions=bought, action_values=bought, video_play_actions={"video_view": 5.0})
    before = read | {"ad_id": "2", WINDOWS_READ: ["7d_click"], "video_play_actions": None}
    huge = ad_day(
        "3", action_values={"omni_purchase": 1e19}, video_play_actions={"video_view": 1e30}
    )
    rows = build(DAILY, {"tables": tables}, basic_ad_report=[read, before, huge, ad_day("4")])
    columns = ("purchase_value", "purchases_28d_click", "purchase_value_28d_click", "video_plays")
    assert rows.select(columns).rows() == [
        (3, 4, Decimal(4), 5),
        (3, None, None, None),
        (None, 0, 0, None),
        (0, 0, 0, 0),
    ]
