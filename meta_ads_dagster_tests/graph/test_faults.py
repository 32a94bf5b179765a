"""Meta's error bodies, and what comes of each."""

import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meta_ads_dagster.graph.errors import (
    AccessDenied,
    MetaError,
    Refused,
    Throttled,
    TokenRejected,
    TooMuchData,
    Unavailable,
)
from meta_ads_dagster.graph.http.bodies import parse_object
from meta_ads_dagster.graph.http.faults import Reaction, job_fault, response_fault
from meta_ads_dagster_tests.graph.clocks import START
from meta_ads_dagster_tests.graph.scripted import TOO_MUCH, error, in_turn
from meta_ads_dagster_tests.graph.strategies import json_values

# HTTP status, code, subcode and message, as Meta documents them and users have published them.
PERMANENT = [
    (400, 190, 463, "Error validating access token: Session has expired", TokenRejected),
    (400, 190, None, "Invalid OAuth access token - Cannot parse access token", TokenRejected),
    (401, 102, None, "Session key invalid or no longer valid", TokenRejected),
    (400, 104, None, "Incorrect signature", TokenRejected),
    (400, 100, None, "Invalid appsecret_proof provided in the API argument", TokenRejected),
    (
        400,
        190,
        None,
        "Any of the pages_read_engagement permission(s) must be granted",
        AccessDenied,
    ),
    (403, 200, None, "(#200) Ad account owner has NOT grant ads_read permission", AccessDenied),
    (400, 10, None, "(#10) Application does not have permission for this action", AccessDenied),
    (400, 3, None, "(#3) Application does not have the capability", AccessDenied),
    (400, 100, None, "(#100) Missing permissions", AccessDenied),
    (400, 100, None, "(#100) Permission Denied", AccessDenied),
    (400, 100, 3191001, "Invalid parameter", AccessDenied),
    (400, 100, 33, "Unsupported get request. Object with ID 'act_1' does not exist", AccessDenied),
    (400, 1, 2853001, "An unknown error occurred", AccessDenied),
    (400, 100, None, "(#100) labels, location are not valid for fields param", Refused),
    (400, 100, None, "(#100) Tried accessing nonexisting field (permissions)", Refused),
    (400, 100, None, "(#100) dma breakdown is no longer supported", Refused),
    (500, 100, None, "The ids query parameter is deprecated in v26.0+.", Refused),
    (400, 100, 1815001, "Cannot Request for Deleted Objects", Refused),
    (400, 100, 2446289, "Ad Creative Is Incomplete", Refused),
    (400, 2, 1504041, "Service temporarily unavailable", Refused),
    (400, 2, 1504042, "Service temporarily unavailable", Refused),
    (400, 2500, None, "Unknown path components: /adset", Refused),
    (400, 2635, None, "(#2635) You are calling a deprecated version of the Ads API", Refused),
    (400, 3018, None, "(#3018) The start date cannot be beyond 37 months", Refused),
    (400, 368, None, "The action attempted has been deemed abusive", Throttled),
]
# The same, then the least wait before a retry and the error if the fault never passes.
PASSING = [
    (500, 1, 99, "An unknown error occurred", 0, Unavailable),
    (400, 2, 1504044, "Service temporarily unavailable", 0, Unavailable),
    (503, 2, None, "An unexpected error has occurred. Please retry your request", 0, Unavailable),
    (200, 2, None, "An unexpected error has occurred. Please retry your request", 0, Unavailable),
    (400, 2601, 1815107, "Error accessing adreport job", 0, Unavailable),
    (500, 1, None, TOO_MUCH, 0, TooMuchData),
    (500, 100, None, TOO_MUCH, 0, TooMuchData),
    (400, 100, 1487534, "Invalid parameter", 0, TooMuchData),
    (400, 100, 1504018, "Your request timed out", 0, TooMuchData),
    (400, 17, 2446079, "User request limit reached", 300, Throttled),
    (400, 613, None, "Calls to this api have exceeded the rate limit", 300, Throttled),
    (400, 80004, 2446079, "There have been too many calls to this ad-account", 300, Throttled),
    (400, 32, None, "Page request limit reached", 300, Throttled),
    (403, 4, 1504022, "Application request limit reached", 120, Throttled),
]


def get(graph):
    return graph._channel.call("act_1", {}, parse_object)


@pytest.mark.parametrize(("status", "code", "subcode", "message", "outcome"), PERMANENT)
def test_a_permanent_error_is_raised_after_one_call(
    server, status, code, subcode, message, outcome
):
    with pytest.raises(outcome) as raised:
        server.run(in_turn(error(code, subcode, message, status, type="OAuthException")), get)

    assert len(server.requests) == 1
    for part in ("GET act_1", message, f"code {code}", "fbtrace_id Atrace", raised.value.hint):
        assert part in str(raised.value)
    assert len(raised.value.hint) > 20


@pytest.mark.parametrize(("status", "code", "subcode", "message", "wait", "outcome"), PASSING)
def test_a_passing_error_is_retried_up_to_a_bound(
    server, status, code, subcode, message, wait, outcome
):
    fault = error(code, subcode, message, status, is_transient=False)

    assert server.run(in_turn(fault, {"id": "1"}), get) == {"id": "1"}
    assert wait < server.requests[1].at - START < wait + 5
    with pytest.raises(outcome, match=f"code {code}"):
        server.run(in_turn(fault), get)


def test_an_unknown_code_is_retried_only_if_meta_calls_it_transient(server):
    assert server.run(in_turn(error(7777, is_transient=True), {"id": "1"}), get) == {"id": "1"}
    with pytest.raises(Refused, match="Ungültig - Bitte prüfen"):
        server.run(
            in_turn(error(7777, error_user_title="Ungültig", error_user_msg="Bitte prüfen")), get
        )


error_objects = st.dictionaries(
    st.sampled_from(["code", "error_subcode", "message", "error_user_msg", "error_code"]),
    json_values | st.sampled_from([1, 4, 100, 190, "17"]),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.integers(200, 599),
    st.binary()
    | (json_values | st.fixed_dictionaries({"error": error_objects | json_values})).map(
        lambda value: json.dumps(value).encode()
    ),
)
def test_any_response_gives_an_error_of_one_printable_line(status, body):
    raised = response_fault(status, body).error("GET x")

    assert isinstance(raised, MetaError)
    assert len(str(raised).encode().splitlines()) == 1
    assert not any(unicodedata.category(character) == "Cc" for character in str(raised))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(error_objects, st.integers(200, 599))
def test_the_subcode_decides_before_anything_else(fields, status):
    fields = {**fields, "error_subcode": 1487534}

    assert response_fault(status, json.dumps({"error": fields}).encode()).reaction is (
        Reaction.SHRINK_QUERY
    )
    assert job_fault({**fields, "async_status": "Job Failed"}).reaction is Reaction.SHRINK_QUERY
