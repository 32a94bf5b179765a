"""What `object_changes` makes of the changes that the object tables have noted."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from meta_ads_dagster_tests.marts.frames import build

WITH_ACTIVITIES = {"tables": ["ad_accounts", "campaigns", "ad_activities", "object_changes"]}


def at(hour):
    return datetime(2027, 3, 17, hour, tzinfo=UTC)


def change(attribute="daily_budget", old="5000", new="7550", **times):
    values = {"attribute": attribute, "old_value": old, "new_value": new}
    return values | {"old_seen_at": at(6), "seen_at": at(12), "updated_time": None} | times


def changes(*noted, divisor=100, activities=()):
    return build(
        "object_changes",
        WITH_ACTIVITIES,
        ad_accounts=[{"id": "act_1", "currency": "XXX", "currency_divisor": divisor}],
        campaigns=[{"id": "7", "name": "Winter", "_changes": list(noted)}, {"id": "8"}],
        ad_activities=activities,
    )


@pytest.mark.parametrize(
    ("divisor", "expected"),
    [
        (100, (None, "75.50", None, Decimal("75.5"))),
        (1, (None, "7550", None, Decimal(7550))),
        (None, (None, None, None, None)),
    ],
)
def test_amounts_are_in_major_units_or_unknown(divisor, expected):
    rows = changes(change(old=None), change("name", "12", "Winter"), divisor=divisor)

    assert rows.select("old_value", "new_value", "old_amount", "new_amount").rows() == [
        expected,
        ("12", "Winter", None, None),
    ]


def activity(hour, actor, event_type="update_campaign_budget", object_id="7"):
    who = {"actor_id": "0" if actor == "Meta" else "5", "actor_name": actor}
    return {"event_time": at(hour), "event_type": event_type, "object_id": object_id} | who


@pytest.mark.parametrize(
    ("activities", "updated", "expected"),
    [
        ([activity(7, "Ann"), activity(9, "Bo"), activity(10, "Meta")], 11, ("Bo", 9)),
        ([activity(10, "Meta")], 11, ("Meta", 10)),
        ([activity(5, "Ann"), activity(13, "Bo")], 11, (None, 11)),
        (
            [activity(7, "Ann", "update_campaign_name"), activity(8, "Bo", object_id="8")],
            2,
            (None, 12),
        ),
    ],
)
def test_the_person_and_time_come_from_the_activity_that_fits(activities, updated, expected):
    rows = changes(change(updated_time=at(updated)), activities=activities)

    assert rows.select("actor_name", "changed_at").rows() == [(expected[0], at(expected[1]))]


def test_a_change_that_two_syncs_saw_is_one_row():
    assert changes(change(seen_at=at(13)), change())["seen_at"].to_list() == [at(12)]
