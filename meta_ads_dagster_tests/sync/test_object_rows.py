import json
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meta_ads_dagster.catalog.object_fields import KINDS
from meta_ads_dagster.catalog.object_table import configure_object
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.sync.objects.normalize import content, parse_objects

READ_AT = datetime(2026, 5, 2, 6, tzinfo=UTC)
WIDEST = {name: configure_object(t, fields=KINDS[t.node]) for name, t in OBJECTS.items()}
PAUSE = {
    "event_time": "2026-05-01T10:00:00+0000",
    "event_type": "update_ad_run_status",
    "object_id": "5",
    "object_name": "Spring",
}
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def parse(table, rows):
    return parse_objects(table, rows, "7", READ_AT)[0]


def stored(table, field, value):
    return parse(WIDEST[table], [{"id": "1", field: value}])[field].to_list()[0]


def activity_ids(rows, table=OBJECTS["ad_activities"]):
    return parse(table, rows)["id"].to_list()


@pytest.mark.parametrize("name", OBJECTS)
@pytest.mark.parametrize("rows", [[], [{"id": "1"}]])
def test_every_table_takes_an_empty_listing_and_a_bare_object(name, rows):
    frame = parse(WIDEST[name], rows)
    assert (frame.schema, frame.height) == (WIDEST[name].schema, len(rows))


def test_an_object_belongs_to_the_account_that_it_was_read_through():
    table = configure_object(OBJECTS["ads"], keeps_history=True, include_columns=["creative_id"])
    sent = {"id": 120240576453910604, "account_id": "8", "creative": {"id": "3"}, "unknown": 1}

    assert parse(table, [sent]).to_dicts() == [
        {
            "account_id": "7",
            "id": "120240576453910604",
            "creative_id": "3",
            "updated_time": None,
            "_read_at": READ_AT,
            "_is_listed": True,
            "_changes": None,
        }
    ]


def test_an_object_listed_twice_is_kept_as_last_seen():
    rows = [{"id": "1", "name": "old"}, {"id": "2", "name": "b"}, {"id": "1", "name": "new"}]
    assert parse(OBJECTS["ads"], rows).select("id", "name").rows() == [("1", "new"), ("2", "b")]


def test_the_divisor_is_metas_not_isos():
    rows = [{"id": code, "currency": code} for code in ("USD", "JPY", "HUF", "BHD")] + [{"id": "x"}]
    divisors = parse(OBJECTS["ad_accounts"], rows)["currency_divisor"]
    assert divisors.to_list() == [100, 1, 1, 100, None]


@pytest.mark.parametrize(
    "sent",
    [
        "2026-10-22T22:03:15+0530",
        "2026-10-22T09:33:15-0700",
        "2026-10-22t16:33:15 0000",
        "2026-10-22T16:33:15z",
        1792686795,
        "1792686795",
    ],
)
def test_every_way_of_writing_a_time(sent):
    assert stored("campaigns", "start_time", sent) == datetime(2026, 10, 22, 16, 33, 15, tzinfo=UTC)


@pytest.mark.parametrize(
    "sent", ["1970-01-01T05:29:59+0530", "1969-12-31T16:00:00-0800", 0, -1, ""]
)
def test_an_unset_time_is_null(sent):
    assert stored("campaigns", "start_time", sent) is None


@pytest.mark.parametrize(
    ("table", "field", "sent", "expected"),
    [
        ("campaigns", "daily_budget", "50000000000", 50_000_000_000),
        ("campaigns", "spend_cap", "", None),
        ("campaigns", "special_ad_categories", [], []),
        ("campaigns", "name", "Sale \ud83d", "Sale \ufffd"),
        ("campaigns", "name", "Sale \U0001f600", "Sale \U0001f600"),
        ("ad_accounts", "timezone_offset_hours_utc", 5.5, 5.5),
        ("ad_sets", "targeting", {"b": "C:\\é\ud83d", "a": [1]}, '{"a":[1],"b":"C:\\\\é\ufffd"}'),
        ("ad_sets", "attribution_spec", [{"window_days": 7}], ['{"window_days":7}']),
        ("ad_sets", "bid_info", {"CLICKS": 150}, {"CLICKS": 150}),
        ("ad_sets", "bid_info", [], {}),
        ("custom_audiences", "approximate_count_lower_bound", -1, -1),
        ("custom_conversions", "rule", '{"b": 1, "a": 2}', '{"b": 1, "a": 2}'),
        ("custom_conversions", "is_archived", False, False),
    ],
)
def test_a_value_is_stored_in_its_type(table, field, sent, expected):
    assert stored(table, field, sent) == expected


@pytest.mark.parametrize(
    ("field", "sent"),
    [
        ("daily_budget", "12.5"),
        ("daily_budget", 12.5),
        ("daily_budget", True),
        ("daily_budget", str(2**63)),
        ("campaign_id", 1.2024057645391061e17),
        ("start_time", "2026-10-22T16:33:15"),
        ("start_time", "soon"),
        ("start_time", 10**18),
        ("is_dynamic_creative", "false"),
        ("pacing_type", "standard"),
        ("name", {"text": "a"}),
    ],
)
def test_a_value_that_does_not_fit_costs_only_its_cell(field, sent):
    rows, bad = parse_objects(WIDEST["ad_sets"], [{"id": "1", field: sent}], "7", READ_AT)
    assert rows["id", field].rows() == [("1", None)]
    assert bad == [(field, "1", f"Meta sent {sent!r} as {field} of object '1'")]


def test_an_object_without_an_id_is_left_out_alone():
    rows, bad = parse_objects(OBJECTS["ads"], [{"name": "a"}, {"id": "2"}], "7", READ_AT)
    assert (rows["id"].to_list(), [cell.field for cell in bad]) == (["2"], ["id"])


documents = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.slow
@seeded
@given(st.dictionaries(st.text(), documents, max_size=4))
def test_a_free_form_object_is_stored_whole_whatever_its_key_order(targeting):
    text = stored("ad_sets", "targeting", targeting)

    assert json.loads(text) == targeting
    assert stored("ad_sets", "targeting", dict(reversed(targeting.items()))) == text


@seeded
@given(st.integers(1, 2**32), st.integers(-12 * 4, 14 * 4))
def test_a_time_is_the_same_instant_in_any_zone(epoch, quarter_hours):
    local = datetime.fromtimestamp(epoch, timezone(timedelta(minutes=15 * quarter_hours)))
    assert stored("ads", "created_time", f"{local:%Y-%m-%dT%H:%M:%S%z}").timestamp() == epoch


@seeded
@given(st.sampled_from(sorted(KINDS["AdSet"])), documents)
def test_any_value_is_stored_or_reported_never_dropped(field, value):
    rows, bad = parse_objects(WIDEST["ad_sets"], [{"id": "1", field: value}], "7", READ_AT)
    result = bad or rows[field].to_list()[0] if bad or rows[field].count() else None
    is_time = WIDEST["ad_sets"].schema[field].is_temporal()
    assert result is not None or value == "" or (is_time and int(str(value).strip() or 0) <= 0)


def test_activity_ids_never_change_between_releases():
    digest = "3ced0c44d8db7e486b61d7841174fd8b"
    assert activity_ids([PAUSE, PAUSE]) == [f"{digest}_1", f"{digest}_2"]


def test_an_activitys_id_ignores_names_signatures_and_selected_columns():
    def upload(link, **rest):
        return [PAUSE | {"extra_data": json.dumps({"new": link}).replace("/", "\\/"), **rest}]

    first = upload("https://a.xx.fbcdn.net/v/1.jpg?stp=x&oh=1")
    again = upload("https://b.xx.fbcdn.net/v/1.jpg?stp=x&oh=2", object_name="Renamed")
    narrow = configure_object(OBJECTS["ad_activities"], include_columns=[])

    assert activity_ids(first) == activity_ids(again, narrow)
    assert activity_ids(first) != activity_ids(upload("https://a.xx.fbcdn.net/v/2.jpg?stp=x&oh=1"))


@seeded
@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from("ab"))), st.integers(1, 4))
def test_overlapping_reads_agree_on_activity_ids(events, since):
    rows = [{"event_time": second, "object_id": owner} for second, owner in events]
    ids = activity_ids(rows)
    overlap = [row for row in reversed(rows) if row["event_time"] >= since]

    assert len(set(ids)) == len(rows)
    assert set(activity_ids(overlap)) == {
        key for key, row in zip(ids, rows, strict=True) if row["event_time"] >= since
    }


def test_content_ignores_expiring_links_but_not_what_they_point_to():
    def comparable(picture, link="https://shop.example/?oe=1"):
        spec = {"link_data": {"picture": picture, "link": link}}
        row = {"id": "1", "thumbnail_url": picture, "object_story_spec": spec, "adlabels": [spec]}
        table = WIDEST["ad_creatives"]
        return parse(table, [row]).select(content(table)).to_dicts()

    first = "https://scontent-fra3-1.xx.fbcdn.net/v/t45/1_n.jpg?oh=aa&oe=69A1"
    assert comparable(first) == comparable("https://scontent.xx.fbcdn.net/v/t45/1_n.jpg?oh=b&oe=2")
    assert comparable(first) != comparable(first.replace("1_n", "2_n"))
    assert comparable(first) != comparable(first, link="https://shop.example/?oe=2")
