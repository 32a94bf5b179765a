"""Small answers of many accounts are typed together, and each keeps its own rows and faults."""

import json
from datetime import UTC, date, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.graph.insights.frames import parse_frame
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster.sync.reports.normalize import wire_schema
from meta_ads_dagster.sync.reports.pages import SpooledPages, scan_parts
from meta_ads_dagster.sync.spool import Batcher, open_spool

REPORT = REPORTS["basic_ad_report"]
DAY = date(2026, 5, 1)


def page(*rows):
    common = {"date_start": str(DAY), "date_stop": str(DAY), "impressions": "1"}
    body = json.dumps({"data": [common | row for row in rows]}).encode()
    return parse_frame(body, wire_schema(REPORT)).rows


@pytest.fixture
def answer():
    with open_spool() as spool:

        def answer(account, *pages):
            sink = SpooledPages(REPORT, account, datetime(2026, 5, 3, tzinfo=UTC), spool)
            for each in pages:
                sink.add(each)
            return sink.close([Period(DAY, DAY)], ())

        yield answer


def found(*parts):
    spend = pl.col("spend").cast(pl.Int64)
    return sorted(scan_parts(REPORT, parts).select("account_id", "ad_id", spend).collect().rows())


def test_answers_share_a_batch_and_keep_their_own_rows_and_bad_values(answer):
    clean = answer("1", page({"ad_id": "10", "spend": "1"}))
    unreadable = answer("2", page({"ad_id": "20", "spend": "lots"}))
    misshapen = answer("3", page({"ad_id": "30", "spend": "3", "clicks": {"a": 1}}))
    answer("1", page({"ad_id": "99", "spend": "9"}))  # An attempt that failed later.

    parts = clean, unreadable, misshapen
    assert len({id(batch) for part in parts for batch in part.content().batches}) == 1
    assert found(clean) == [("1", "10", 1)]
    assert found(*parts) == [("1", "10", 1), ("2", "20", None), ("3", "30", 3)]
    assert [[(c.column, c.entity) for c in part.content().bad_cells] for part in parts] == [
        [],
        [("spend", "20")],
        [("clicks", "30")],
    ]


def test_a_row_on_two_pages_is_a_repeat_and_two_on_one_page_clash(answer):
    old, new = {"ad_id": "10", "spend": "1"}, {"ad_id": "10", "spend": "2"}
    repeated, clashing = answer("1", page(old), page(new)), answer("2", page(old, new))
    other = answer("3", page(old))

    assert found(repeated, clashing, other) == [("1", "10", 2), ("2", "10", 2), ("3", "10", 1)]
    assert [len(part.content().bad_cells) for part in (repeated, clashing, other)] == [0, 1, 0]


def test_a_repeat_is_found_in_a_batch_that_has_long_been_on_disk(answer):
    ads = [{"ad_id": str(number), "spend": "1"} for number in range(12_000)]
    part = answer("1", page(*ads[:6000]), page(*ads[6000:]), page({"ad_id": "0", "spend": "2"}))

    assert found(part) == sorted(("1", str(n), 1 if n else 2) for n in range(12_000))


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 5000), st.booleans()), max_size=60))
def test_each_answer_is_converted_once_whenever_its_result_is_asked_for(steps):
    converted, results = [], []
    batcher = Batcher(lambda numbers: converted.extend(numbers) or [-n for n in numbers])
    for number, (rows, is_asked_at_once) in enumerate(steps):
        results.append(batcher.add(number, rows))
        if is_asked_at_once:
            assert results[-1]() == -number

    assert [result() for result in results] == [-number for number in range(len(steps))]
    assert converted == list(range(len(steps)))
