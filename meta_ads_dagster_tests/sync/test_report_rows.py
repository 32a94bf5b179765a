import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meta_ads_dagster.catalog.insights_fields import MEASURES
from meta_ads_dagster.catalog.report_options import configure_report, custom_report
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.catalog.totals import account_totals
from meta_ads_dagster.sync.reports.normalize import PAGE, SentPage, parse_pages, wire_schema
from meta_ads_dagster.sync.reports.requests import project, request_key, shared_report

READ_AT = datetime(2026, 5, 2, 6, tzinfo=UTC)
BASIC = REPORTS["basic_ad_report"]
BY_AGE_AND_GENDER = REPORTS["demographics_age_and_gender_report"]
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def row(**values):
    sent = {"ad_id": "120240576453910604", "date_start": "2026-05-01", "date_stop": "2026-05-01"}
    return {key: value for key, value in (sent | values).items() if value is not ...}


def parse_with_bad_cells(report, rows):
    raw = pl.read_json(json.dumps(rows).encode(), schema=wire_schema(report))
    page, bad = parse_pages(report, [SentPage(raw, "7")], READ_AT)
    assert page.drop(PAGE).schema == report.schema
    return page.drop(PAGE), bad


def parse(report, rows):
    page, bad = parse_with_bad_cells(report, rows)
    assert bad == []
    return page


def load(reports, rows):
    page = parse(shared_report(reports), rows).lazy()
    tables = [project(report, page).collect() for report in reports]
    assert [table.schema for table in tables] == [report.schema for report in reports]
    return tables


def test_a_row_is_typed_and_what_is_absent_is_null():
    sent = row(account_id="8", spend="8.467706", impressions="5000000000", ctr="0", ad_name="Été")
    [stored] = parse(BASIC, [sent]).to_dicts()

    assert {name: value for name, value in stored.items() if value is not None} == {
        "insight_id": "7_120240576453910604_2026-05-01_e3b0c44298fc1c14",
        "breakdown_hash": "e3b0c44298fc1c14",
        "date_start": date(2026, 5, 1),
        "date_stop": date(2026, 5, 1),
        "account_id": "7",
        "ad_id": "120240576453910604",
        "ad_name": "Été",
        "spend": Decimal("8.467706"),
        "impressions": 5_000_000_000,
        "ctr": 0.0,
        "_read_at": READ_AT,
        "_is_retained": False,
        "report_month": "2026-05",
    }


@pytest.mark.parametrize(
    ("values", "digest"),
    [
        ({"age": "25-34", "gender": "female"}, "54a30e3419c83f3d"),
        ({"gender": "female", "age": "25-34"}, "54a30e3419c83f3d"),
        ({"age": None, "gender": "female"}, "9c7318e87298adcc"),
        ({"region": "Île-de-France"}, "bbb2fd61b504d2ea"),
        ({"link_url_asset": {"id": "9", "website_url": "https://a.example"}}, "9e5a7ecd7903050b"),
        ({"link_url_asset": {"id": "9", "website_url": "https://b.example"}}, "9e5a7ecd7903050b"),
    ],
)
def test_keys_never_change_between_releases(values, digest):
    page = parse(custom_report("r", breakdowns=values), [row(**values)])

    assert page["breakdown_hash"].item() == digest
    assert page["insight_id"].item() == f"7_120240576453910604_2026-05-01_{digest}"


def test_a_finished_bucket_has_the_key_of_its_partial_self():
    weekly = custom_report("r", time_increment=7)
    page = parse(weekly, [row(date_stop="2026-05-03"), row(date_stop="2026-05-07")])
    assert page["insight_id"].n_unique() == 1


@seeded
@given(st.lists(st.tuples(*[st.none() | st.text("a:;=1", max_size=3)] * 2), unique=True))
def test_different_breakdown_values_have_different_keys(pairs):
    page = parse(BY_AGE_AND_GENDER, [row(age=age, gender=gender) for age, gender in pairs])

    assert page.select("age", "gender").rows() == pairs
    assert page["insight_id"].n_unique() == len(pairs)


numbers = st.decimals(0, 10**12, places=6).map(str)
texts = st.text() | st.sampled_from(['","value":null', "null", "a,", '{"action_type":null,', "\\"])
entries = st.fixed_dictionaries(
    {}, optional={"action_type": texts, "value": numbers, "7d_click": numbers, "1d_view": numbers}
)
rows = st.fixed_dictionaries(
    {},
    optional={
        "ad_name": texts,
        "spend": numbers,
        "clicks": st.integers(0, 10**16).map(str),
        "cpc": numbers,
        "actions": st.none() | st.lists(entries, max_size=3),
    },
)


@seeded
@given(st.lists(rows, max_size=5))
def test_nothing_sent_is_lost_or_invented(sent):
    reports = [BASIC, configure_report(BASIC, action_columns="json")]
    structs, jsons = load(reports, [row(**values) for values in sent])

    for name, convert in {"ad_name": str, "spend": Decimal, "clicks": int, "cpc": float}.items():
        assert structs[name].to_list() == [convert(r[name]) if name in r else None for r in sent]
    lists = zip(sent, structs["actions"].to_list(), jsons["actions"].to_list(), strict=True)
    for values, as_structs, as_json in lists:
        actions = values.get("actions")
        assert (as_json and [json.loads(text) for text in as_json]) == actions
        assert as_structs == (
            actions
            and [
                {"action_type": entry.get("action_type")}
                | {
                    key: float(entry[key]) if key in entry else None
                    for key in ("value", "7d_click", "1d_view")
                }
                for entry in actions
            ]
        )


@pytest.mark.parametrize(
    ("column", "sent", "expected"),
    [
        ("impressions", "1.5", None),
        ("impressions", str(2**63), None),
        ("spend", "1,50", None),
        ("spend", "1e30", None),
        ("cpc", "NaN", None),
        ("cpc", "inf", None),
        ("action_values", [{"value": "1"}, {"value": "2", "1d_view": "x"}], [1, 2]),
        ("action_values", [{"value": "1e19"}, {"value": " 2"}], [None, 2]),
        ("actions", [{"value": "nan"}], [None]),
    ],
)
def test_a_value_that_does_not_fit_costs_only_its_cell(column, sent, expected):
    good = [row(actions=[{"value": "1"}, {"value": "2"}], spend="3"), row(actions=[]), row()]
    page, bad = parse_with_bad_cells(BASIC, [*good, row(ad_id="42", clicks="5", **{column: sent})])

    assert [cell[:3] for cell in bad] == [(date(2026, 5, 1), column, "42")]
    assert page.head(3).equals(parse(BASIC, good))
    value = page[column].to_list()[3]
    assert (value and [entry["value"] for entry in value], page["clicks"][3]) == (expected, 5)


@pytest.mark.parametrize(
    ("column", "sent", "expected"),
    [
        ("clicks", "1.0", 1),
        ("clicks", "1e3", 1000),
        ("clicks", " 2 ", 2),
        ("clicks", "", None),
        ("spend", "1.2345678", Decimal("1.234568")),
        ("spend", "1.0E-6", Decimal("0.000001")),
        ("spend", 3, 3),
        ("date_stop", ..., date(2026, 5, 1)),
        ("date_start", "soon", date(2026, 5, 1)),
        ("date_start", "2026-05-01T00:00:00+0000", date(2026, 5, 1)),
    ],
)
def test_a_value_with_one_meaning_is_read(column, sent, expected):
    page = parse(BASIC, [row(**{column: sent}), row()])
    assert page[column][0] == expected
    assert page["insight_id"].n_unique() == 1


@pytest.mark.parametrize(
    "values",
    [
        *(
            {"date_start": day, "date_stop": day}
            for day in ["2026-02-30", "26-05-01", "May 1", "0000-01-01", "+10000-1-1", ...]
        ),
        {"date_stop": "2026-05-02"},
        {"ad_id": ...},
    ],
)
def test_a_row_without_a_key_is_left_out_alone(values):
    page, bad = parse_with_bad_cells(BASIC, [row(**values), row(ad_id="42")])
    assert (page["ad_id"].to_list(), len(bad)) == (["42"], 1)


def test_an_accounts_rows_have_no_creation_date():
    report = custom_report("r", level="account", fields=["created_time"])
    page = parse(report, [row(created_time="0"), row(created_time="2026-01-02")])
    assert page["created_time"].to_list() == [None, date(2026, 1, 2)]


def test_free_form_lists_are_stored_as_their_json_texts():
    curve = ['{"action_type":"video_view","value":[100,40]}']
    report = custom_report("r", fields=["video_play_curve_actions"])
    [table] = load([report], [row(video_play_curve_actions=curve)])
    assert table["video_play_curve_actions"].to_list() == [curve]


def test_an_assets_parts_get_columns():
    asset = {"id": "9", "website_url": "https://shop.example"}
    page = parse(REPORTS["asset_link_url_report"], [row(link_url_asset=asset), row()])
    stored = page.select("link_url_asset_id", "link_url_asset_website_url").rows()
    assert stored == [("9", "https://shop.example"), (None, None)]


@pytest.mark.parametrize(
    "report",
    [
        *REPORTS.values(),
        account_totals().request,
        custom_report("everything", fields=MEASURES, time_increment="all_days"),
        configure_report(REPORTS["asset_link_url_report"], include_columns=[]),
    ],
    ids=lambda report: report.name,
)
@pytest.mark.parametrize("count", [0, 1])
def test_every_report_takes_empty_pages_and_bare_rows(report, count):
    [table] = load([report], [row(campaign_id="1", adset_id="2")] * count)
    assert table.height == count


def test_the_prebuilt_reports_need_17_requests():
    prebuilt = [r for r in REPORTS.values() if r.default and r.name != "ad_insights"]
    assert (len(prebuilt), len(set(map(request_key, prebuilt)))) == (21, 17)


def test_reports_that_would_change_each_others_rows_share_no_request():
    with pytest.raises(ValueError, match="No one request"):
        shared_report([BASIC, configure_report(BASIC, fields=["attribution_setting"])])


def test_sharing_a_request_changes_no_table():
    def variant(breakdowns, windows, **options):
        report = custom_report("r", breakdowns=breakdowns, windows=windows, fields=["actions"])
        return configure_report(report, **options)

    reports = [
        variant(["age", "gender"], ["1d_view", "7d_click"], exclude_columns=["ad_name"]),
        variant(["gender", "age"], ["7d_click", "1d_view"], fields=["cpc"]),
        variant(["age", "gender"], ["7d_click", "1d_view"], action_columns="json"),
        variant(["age", "gender"], ["7d_click", "1d_view"], action_columns="map"),
    ]
    actions = [{"action_type": "lead", "value": "2.50", "7d_click": "2", "1d_view": "1"}]
    sent = [row(age="65+", ad_name="A", cpc="2", actions=actions), row(actions=[]), row(age="13")]

    for report, table in zip(reports, load(reports, sent), strict=True):
        assert table.to_dicts() == load([report], sent)[0].to_dicts()


def test_a_map_has_each_action_types_value():
    actions = [{"action_type": "purchase", "value": "2.5"}, {"action_type": "lead", "1d_view": "1"}]
    sent = [row(actions=actions), row(actions=[]), row()]
    [table] = load([configure_report(BASIC, action_columns="map")], sent)
    assert table["actions"].to_list() == [{"purchase": 2.5, "lead": None}, {}, None]


def test_a_map_never_drops_an_entry_without_an_action_type_silently():
    sent = [row(actions=[{"action_type": "lead", "value": "1"}, {"value": "2"}])]
    report = shared_report([configure_report(BASIC, action_columns="map")])
    assert [cell.column for cell in parse_with_bad_cells(report, sent)[1]] == ["actions"]
