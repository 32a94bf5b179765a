import json

import polars as pl
import pytest
from hypothesis import given, settings

from meta_ads_dagster.graph.http.bodies import Malformed, parse_rows
from meta_ads_dagster.graph.insights.frames import MISSHAPEN, parse_frame
from meta_ads_dagster_tests.graph.strategies import text_with_half_emoji

SCHEMA = pl.Schema({"name": pl.String, "actions": pl.List(pl.Struct({"value": pl.String}))})
PAGE = b'{"data":[{"name":"a"}],"paging":{"cursors":{"after":"X"},"next":"u"}}'
PARSERS = [parse_rows, lambda body: parse_frame(body, SCHEMA)]


@pytest.mark.parametrize("parse", PARSERS)
def test_a_broken_page_is_never_an_empty_one(parse):
    cut_short = [PAGE[:length] for length in range(len(PAGE))]
    others = [
        b"<html>Sorry, something went wrong</html>",
        b"{}",
        b"[]",
        b"true",
        b'[{"data":[]}]',
        b'{"data":null}',
        b'{"data":{}}',
        b'{"data":[null]}',
        b'{"data":[[{"name":"a"}]]}',
        b'{"data":[{"name":"\xff"}]}',
        b'{"data":[{"name":"a"},"b"]}',
        b'{"data":[],"error":{"message":"no code"}}',
        b'{"data":[],"error":"text"}',
        b'{"data":[],"paging":{"next":"but no cursor"}}',
        b'{"data":[],"paging":"text"}',
        b'{"data":[{"name":' + b"[" * 100_000 + b"]" * 100_000 + b"}]}",
    ]

    assert parse(PAGE).after == "X"
    for body in cut_short + others:
        with pytest.raises(Malformed):
            parse(body)


@pytest.mark.parametrize("parse", PARSERS)
@pytest.mark.parametrize("paging", ["", ',"paging":{"cursors":{"after":"LTEZD"}}'])
def test_both_shapes_of_an_empty_result_end_the_list(parse, paging):
    rows, after = parse(f'{{"data":[]{paging}}}'.encode())

    assert (len(rows), after) == (0, None)


def test_absent_keys_are_null_and_an_empty_list_stays_empty():
    body = b'{"data":[{"actions":[]},{"name":120240576453910604,"new":1},{"actions":[{"x":"1"}]}]}'

    assert parse_frame(body, SCHEMA).rows.rows() == [
        (None, []),
        ("120240576453910604", None),
        (None, [{"value": None}]),
    ]


@pytest.mark.parametrize("count", [1, 199, 200, 201, 1000, 1001])
def test_a_long_page_keeps_every_row_in_order(count):
    rows = [{"name": f'{n}"}},{{', "actions": [{"value": str(n)}] * (n % 3)} for n in range(count)]
    body = json.dumps({"data": rows}, indent=1).encode()

    assert parse_frame(body, SCHEMA).rows.to_dicts() == rows


@pytest.mark.parametrize(
    ("field", "value", "kept"),
    [
        ("name", {"id": "1"}, None),
        ("name", [], None),
        ("actions", "3", None),
        ("actions", {"value": "3"}, None),
        ("actions", [{"value": [1]}, {"value": 2}], [{"value": None}, {"value": "2"}]),
        ("actions", ["x", {"value": "2"}], [{"value": "2"}]),
    ],
)
def test_a_value_of_the_wrong_type_costs_only_itself(field, value, kept):
    good = {"name": "a", "actions": [{"value": "1"}]}
    body = json.dumps({"data": [good] * 300 + [good | {field: value}]}).encode()

    rows = parse_frame(body, SCHEMA).rows

    assert rows.drop(MISSHAPEN).to_dicts() == [good] * 300 + [good | {field: kept}]
    assert [[each["field"] for each in row] for row in rows[MISSHAPEN]] == [[]] * 300 + [[field]]


def test_free_form_objects_become_compact_json():
    data = [{"results": [{"a": ["é", 1]}, 2]}, {"results": {"b": None}}, {"name": "results"}]
    schema = pl.Schema({"results": pl.List(pl.String)})

    rows = parse_frame(json.dumps({"data": data}).encode(), schema).rows

    assert rows["results"].to_list() == [['{"a":["é",1]}', "2"], ['{"b":null}'], None]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(text_with_half_emoji)
def test_half_an_emoji_becomes_the_replacement_character(name):
    body = json.dumps({"data": [{"name": name}]}).encode()
    expected = name.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    assert parse_frame(body, SCHEMA).rows["name"].to_list() == [expected]
    assert parse_rows(body).rows == [{"name": expected}]
