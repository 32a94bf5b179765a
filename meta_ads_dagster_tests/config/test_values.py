from datetime import UTC, date, datetime

import dagster as dg
import pytest
import time_machine
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.values import (
    parse_account_ids,
    parse_cron,
    parse_day,
    parse_destination,
    parse_start_date,
)

seeded = settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@pytest.mark.parametrize(
    "text",
    ["11,22", "act_11; ACT_22;", " 11  22 ", "11,\n22,11", '["act_11", "22"]', "11,\xa022"],
)
def test_account_ids_as_people_type_them(text):
    assert parse_account_ids(text) == ("11", "22")


@pytest.mark.parametrize("text", ["act_", "1.23457E+15", "12a", "-5", "١٢٣", "1' OR 1=1", "1,all"])
def test_what_is_not_an_account_id_is_refused(text):
    with pytest.raises(SettingsError, match=r"not an ad account id|'all' cannot"):
        parse_account_ids(text)


@pytest.mark.parametrize(
    "text",
    [
        "2025-01-31",
        " 2025/1/31 ",
        "20250131",
        "2025-01-31T00:00:00Z",
        "2025-01-31 00:00:00",
        "31.01.2025",
        "1/31/2025",
        "Jan 31, 2025",
        "31 January 2025",
    ],
)
def test_a_day_with_one_reading(text):
    assert parse_day(text) == date(2025, 1, 31)


@pytest.mark.parametrize("text", ["01/02/2026", "1.2.2026", "January 2026", "2026", "2026-01"])
def test_a_day_with_several_readings_is_refused(text):
    with pytest.raises(SettingsError, match=r"more than one day\. Write it as YYYY-MM-DD"):
        parse_day(text)


@pytest.mark.parametrize("text", ["2025-13-01", "2025-02-30", "31/01/25", "45688", "today", ""])
def test_what_is_not_a_day_is_refused(text):
    with pytest.raises(SettingsError, match="is not a date"):
        parse_day(text)


@seeded
@given(st.dates(min_value=date(2000, 1, 1), max_value=date(2099, 1, 1)))
def test_a_day_is_never_misread(day):
    for form in ("%d/%m/%Y", "%m/%d/%Y"):
        if day.day > 12 or day.day == day.month:
            assert parse_day(day.strftime(form)) == day
        else:
            with pytest.raises(SettingsError):
                parse_day(day.strftime(form))
    for form in ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"):
        assert parse_day(day.strftime(form)) == day


def test_a_start_date_must_have_begun_somewhere():
    with time_machine.travel(datetime(2026, 3, 1, 10, 0, tzinfo=UTC), tick=False):
        assert parse_start_date("2026-03-02") == date(2026, 3, 2)
    with (
        time_machine.travel(datetime(2026, 3, 1, 9, 59, tzinfo=UTC), tick=False),
        pytest.raises(SettingsError, match="2026-03-02 is in the future"),
    ):
        parse_start_date("2026-03-02")


@pytest.mark.parametrize("text", ["Shop_A/ads", "shop_a.ads", "shop_a\\ads", " shop_a / ads/ "])
def test_destinations_as_people_type_them(text):
    assert parse_destination(text) == "shop_a/ads"


@pytest.mark.parametrize(
    "text",
    ["../ads", "/ads", "a/../b", "s3://b/ads", "C:\\ads", "_ledger", "a b", "x/Account_Totals"],
)
def test_an_unsafe_destination_is_refused(text):
    with pytest.raises(SettingsError):
        parse_destination(text)


@pytest.mark.parametrize("text", ["* * * *", "0 0 6 * * *", "61 * * * *", "0 0 30 2 *", "daily"])
def test_what_is_not_a_cron_schedule_is_refused(text):
    with pytest.raises(SettingsError, match="not a cron schedule"):
        parse_cron(text)


@pytest.mark.filterwarnings("ignore:Found a cron schedule with an interval greater")
@pytest.mark.parametrize("position", range(5))
def test_dagster_accepts_every_cron_schedule_that_we_do(position):
    terms = "* 0 1 7 31 */6 0/15 1/2 1-5 1-5/2 1,3 5-1 L LW 5L 1W 1#2 1#2,3 L/2 ? MON-FRI JAN,DEC"
    accepted = []
    for term in terms.split():
        fields = ["*"] * 5
        fields[position] = term
        try:
            accepted.append(parse_cron(" ".join(fields)))
        except SettingsError:
            continue
    assert len(accepted) > 7
    for cron in accepted:
        dg.ScheduleDefinition(name="refresh", job_name="refresh", cron_schedule=cron)
