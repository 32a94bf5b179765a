"""Insights over HTTP: the true answer, less what Meta hides or refuses."""

from collections import Counter
from datetime import date
from decimal import Decimal

import pytest

from meta_ads_dagster.demo import report
from meta_ads_dagster.demo.vocabulary import STATUSES

EVERYTHING = {"since": "2026-05-02", "until": "2026-06-15"}
EVERY_STATUS = {"field": "ad.effective_status", "operator": "IN", "value": sorted(STATUSES["ad"])}
DAILY = {"time_range": EVERYTHING, "time_increment": 1}
BY_AD = {"level": "ad", "fields": "ad_id,spend", "time_range": EVERYTHING}


def ads_in(rows):
    return {row["ad_id"] for row in rows}


def test_pages_and_jobs_give_the_true_answer(api, world, account, act, monkeypatch):
    fields = ["ad_id", "ad_name", "spend", "reach", "actions"]
    expected = world.true_insights(account, fields=fields, breakdowns=["age"])
    monkeypatch.setattr(report, "_AD_PART", 700)
    query = DAILY | {
        "level": "ad",
        "fields": fields,
        "breakdowns": "age",
        "filtering": [EVERY_STATUS],
    }
    assert len(api.get(f"{act}/insights", **query)["data"]) == 25
    assert api.rows(f"{act}/insights", limit=333, **query) == expected
    assert api.job_rows(f"{act}/insights", **query) == expected


def test_a_retired_field_is_left_out_of_every_row_without_an_error(api, meta, act):
    query = DAILY | {"level": "ad", "fields": "ad_id,spend,clicks,actions"}
    whole = api.rows(f"{act}/insights", limit=5000, **query)
    meta.retired_fields = {"clicks", "actions"}
    expected = [{k: v for k, v in row.items() if k not in meta.retired_fields} for row in whole]
    assert api.rows(f"{act}/insights", limit=5000, **query) == expected != whole
    assert api.job_rows(f"{act}/insights", **query) == expected
    meta.retired_fields.clear()
    assert api.job_rows(f"{act}/insights", **query) == whole


def test_a_breakdown_can_fall_short_on_every_day(api, meta, act):
    def spend_by_day(breakdowns):
        days = Counter()
        for row in api.job_rows(f"{act}/insights", breakdowns=breakdowns, **DAILY):
            days[row["date_start"]] += Decimal(row["spend"])
        return days

    whole = spend_by_day([])
    for share in ("0.03", "0.1", "0"):
        meta.breakdown_shortfall["age"] = float(share)
        short = {day: spend * (1 - Decimal(share)) for day, spend in whole.items()}
        assert spend_by_day(["age"]) == spend_by_day(["age", "gender"]) == short
        assert spend_by_day(["gender"]) == spend_by_day([]) == whole


def test_defaults(api, act):
    (row,) = api.rows(f"{act}/insights", breakdown="age")
    assert row.keys() == {"impressions", "spend", "date_start", "date_stop"}
    assert (row["date_start"], row["date_stop"]) == ("2026-05-16", "2026-06-14")
    (row,) = api.rows(f"{act}/insights", date_preset="last_week_sun_sat")
    assert (row["date_start"], row["date_stop"]) == ("2026-06-07", "2026-06-13")


def test_time_ranges_may_overlap_and_override_the_increment(api, act):
    june = {"since": "2026-06-01", "until": "2026-06-15"}
    rows = api.rows(f"{act}/insights", time_ranges=[EVERYTHING, june], time_increment=1)
    assert rows == [api.rows(f"{act}/insights", time_range=one)[0] for one in (EVERYTHING, june)]


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"fields": "spend,status"}, 100),
        ({"fields": "age"}, 100),
        ({"fields": "labels"}, 100),
        ({"fields": "spend{"}, 2500),
        ({"breakdowns": "dma"}, 100),
        ({"breakdowns": "placement"}, 100),
        ({"breakdowns": "age,gender,country"}, 100),
        ({"breakdowns": "platform_position"}, 100),
        ({"breakdowns": "impression_device"}, 100),
        ({"breakdowns": "age", "action_breakdowns": "action_reaction"}, 100),
        ({"breakdowns": "region", "fields": "video_p25_watched_actions"}, 100),
        ({"breakdowns": "link_url_asset", "fields": "cpc"}, 100),
        ({"action_attribution_windows": ["14d_click"]}, 100),
        ({"level": "ads"}, 100),
        ({"time_increment": 91}, 100),
        ({"date_preset": "last_30_days"}, 100),
        ({"time_range": {"since": 1780000000, "until": 1780000001}}, 100),
        ({"time_range": {"since": "2023-05-14", "until": "2023-05-15"}}, 3018),
        ({"filtering": [EVERY_STATUS | {"field": "campaign.effective_status"}]}, 100),
        ({"filtering": "[3]"}, 100),
        ({"after": "nonsense"}, 2642),
    ],
)
def test_refusals(api, act, params, code):
    assert api.error(f"{act}/insights", **params)[0] == code


def test_empty_results_have_two_shapes(api, act):
    oldest = {"since": "2023-05-15", "until": "2023-05-15"}
    assert api.get(f"{act}/insights", time_range=oldest) == {"data": []}
    job = api.start(f"{act}/insights", time_range=oldest)
    assert api.get(f"{job}/insights")["paging"] == {
        "cursors": {"before": "MAZDZD", "after": "LTEZD"}
    }


def test_deleted_and_archived_ads_need_a_filter_or_their_own_path(api, meta, world, account, act):
    ads = world.ad_ids(account)
    deleted, archived = ads[3], ads[5]
    assert ads_in(api.rows(f"{act}/insights", **BY_AD)) == set(ads) - {deleted, archived}
    assert ads_in(api.rows(f"{act}/insights", filtering=[EVERY_STATUS], **BY_AD)) == set(ads)
    meta.reports_deleted_objects = False
    assert set(ads) - ads_in(api.rows(f"{act}/insights", filtering=[EVERY_STATUS], **BY_AD)) == {
        deleted
    }
    assert ads_in(api.rows(f"{deleted}/insights", **BY_AD)) == {deleted}
    assert api.rows(f"{act}/insights", **DAILY) == world.true_insights(account, level="account")


def test_a_campaign_by_filter_or_by_path(api, world, account, act):
    campaign = world.true_objects(account, "campaigns")[0]["id"]
    only = [{"field": "campaign.id", "operator": "IN", "value": [campaign]}]
    rows = api.rows(f"{act}/insights", filtering=only, **BY_AD)
    assert ads_in(rows) == set(world.ad_ids(account)[8:])
    assert api.rows(f"{campaign}/insights", **BY_AD) == rows


def test_too_much_data(api, meta, act):
    meta.sync_row_limit = meta.async_row_limit = 45
    assert len(api.rows(f"{act}/insights", **DAILY)) == 45
    assert api.error(f"{act}/insights", level="ad", **DAILY) == (100, 1487534)
    meta.too_much_error = (1, None)
    assert "reduce the amount" in api.send(f"{act}/insights", level="ad", **DAILY).text
    status = api.get(api.start(f"{act}/insights", level="ad", **DAILY))
    assert (status["async_status"], status["error_subcode"]) == ("Job Failed", 1504045)


def test_a_job_takes_its_time_keeps_its_rows_and_expires(api, meta, world, account, act, clock):
    meta.job_seconds, expected = 100, world.true_insights(account, level="account")
    job = api.start(f"{act}/insights", **DAILY)
    world.move_today(account)
    clock.now += 50
    assert api.get(job)["async_percent_completion"] == 50
    assert api.error(f"{job}/insights") == (2601, 1815107)
    clock.now += 50
    assert api.get(job)["async_status"] == "Job Completed"
    assert api.rows(f"{job}/insights") == expected != api.rows(f"{act}/insights", **DAILY)
    clock.now += 30 * 86_400
    assert api.error(job) == (100, 33)


@pytest.mark.parametrize("world", [{"accounts": 1, "ads": 1, "days": 450}], indirect=True)
def test_old_reach_is_withheld_from_breakdowns_after_ten_jobs(api, act):
    def query(since, breakdowns="age"):
        span = {"since": since, "until": "2025-05-20"}
        return {"fields": "reach,spend", "breakdowns": breakdowns, "time_range": span}

    path = f"{act}/insights"
    assert "reach" in api.rows(path, **query("2025-05-15"))[0]
    assert "reach" not in api.rows(path, **query("2025-05-14"))[0]
    assert "reach" in api.rows(path, **query("2025-05-14", ""))[0]
    jobs = ["reach" in api.job_rows(path, **query("2025-05-14"))[0] for _ in range(11)]
    assert jobs == [True] * 10 + [False]


def test_an_opt_in_breakdown_answers_empty_until_enabled(api, world, account, act):
    path, query = f"{act}/insights", DAILY | {"breakdowns": "comscore_market"}
    world.disable_feature(account, "comscore")
    assert api.rows(path, **query) == api.job_rows(path, **query) == []
    assert "comscore" not in api.send(f"{path}/feature-settings").text
    world.enable_feature(account, "comscore", date(2026, 6, 1))
    assert "2026-06-01" in api.send(f"{path}/feature-settings").text
    assert api.rows(path, **query)[0]["date_start"] == "2026-06-01"
    assert api.job_rows(path, **query)[0]["date_start"] == "2026-05-02"


def test_fields_that_change_the_answer(api, meta, world, act):
    path = f"{act}/insights"
    assert api.rows(path, fields="spend,wish_bid") != api.rows(path, fields="spend")
    dormant = f"act_{world.add_account(dormant=True)}/insights"
    rows = api.rows(dormant, fields="spend,attribution_setting", **DAILY)
    assert [row["spend"] for row in rows] == ["0"] * 45
    meta.conversion_rows_need_actions = meta.withholds_actions_without_windows = True
    by_ad = DAILY | {"level": "ad", "limit": 5000}
    assert len(api.rows(path, fields="spend", **by_ad)) < len(
        api.rows(path, fields="actions", **by_ad)
    )
    assert "actions" not in api.rows(path, fields="actions")[0]
    assert "actions" in api.rows(path, fields="actions", action_attribution_windows=["1d_view"])[0]


def test_today_can_move_between_calls(api, meta, act):
    meta.today_moves = True
    first, second = (api.rows(f"{act}/insights", **DAILY) for _ in range(2))
    assert first[:-1] == second[:-1]
    assert first[-1] != second[-1]


def test_refused_fields_can_be_left_out_instead(api, meta, act):
    meta.strict_fields = False
    fields = "spend,nonsense,video_p25_watched_actions"
    row = api.rows(f"{act}/insights", fields=fields, breakdowns="region")[-1]
    assert row.keys() == {"spend", "region", "date_start", "date_stop"}
