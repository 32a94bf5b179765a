from datetime import date

import pytest

from meta_ads_dagster.graph.errors import AccessDenied, Unavailable
from meta_ads_dagster.graph.filters import updated_after
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster_tests.graph.scripted import TOO_MUCH, error, in_turn, page

FIELDS = ["id", "name", "object_story_spec", *(f"field{letter}" for letter in "abcdefghijklm")]
HEAVY = error(1, message=TOO_MUCH, status=500)


def row(number, fields):
    return {name: str(number) if name == "id" else f"{name} {number}" for name in fields}


def rows(count, fields=FIELDS):
    return [row(number, fields) for number in range(count)]


def edge(count, fault=lambda request: None):
    def script(request):
        if refusal := fault(request):
            return refusal
        answer = page(request, range(count))
        return answer | {"data": [row(number, request.fields) for number in answer["data"]]}

    return script


def listing(name="adcreatives", memory=None, **options):
    return lambda graph: graph.account("1", memory).objects(name, FIELDS, **options)


def lost(result):
    return sorted((skipped.field, skipped.object_id) for skipped in result.skipped)


def test_only_a_missing_next_ends_a_list_and_a_repeated_row_comes_once(server):
    def more(data, after):
        return {"data": data, "paging": {"cursors": {"after": after}, "next": "unused"}}

    a, b, c = rows(3)
    last = {"data": [b, c], "paging": {"cursors": {"after": "C"}}}

    result = server.run(in_turn(more([a, b], "A"), more([], "B"), last), listing())

    assert result.rows == [a, b, c]
    assert [request.params.get("after") for request in server.requests] == [None, "A", "B"]


def test_a_cursor_that_never_advances_is_an_error(server):
    stuck = {"data": rows(1), "paging": {"cursors": {"after": "A"}, "next": "unused"}}

    with pytest.raises(Unavailable, match="cursor does not advance"):
        server.run(in_turn(stuck), listing())


def test_a_stale_cursor_restarts_the_list_without_its_old_pages(server):
    gone = {"data": [{"id": "gone"}], "paging": {"cursors": {"after": "A"}, "next": "unused"}}

    assert server.run(
        in_turn(gone, error(2642), error(2642), {"data": rows(2)}), listing()
    ).rows == rows(2)
    assert "after" not in server.requests[-1].params


@pytest.mark.parametrize(
    ("name", "level", "statuses"),
    [("campaigns", "campaign", 6), ("adsets", "adset", 7), ("ads", "ad", 12)],
)
def test_every_status_is_asked_for_beside_other_filters(server, name, level, statuses):
    server.run(edge(1), listing(name, filtering=[updated_after(name, 1700000000.5)]))

    [request] = server.requests
    assert {"ARCHIVED", "DELETED"} < set(request.filter(f"{level}.effective_status"))
    assert len(request.filter(f"{level}.effective_status")) == statuses
    assert request.filter(f"{level}.updated_time") == 1700000000


def test_deleted_objects_are_left_out_if_meta_refuses_them(server):
    def refuse(request):
        return "DELETED" in request.filter("ad.effective_status") and error(100, 1815001)

    result = server.run(edge(2, refuse), listing("ads"))

    assert result.rows == rows(2)
    assert server.run(edge(2, refuse), lambda graph: graph.account("1").deleted("ad")) == []


def test_pages_shrink_at_the_same_cursor_and_the_size_is_kept_for_a_week(server):
    memory = AccountMemory()
    script = edge(700, lambda request: request.offset and request.limit > 125 and HEAVY)

    assert server.run(script, listing("adimages", memory=memory)).rows == rows(700)
    asked = [(request.offset, request.limit) for request in server.requests]
    assert asked == [(0, 500), (500, 500), (500, 125), (625, 125)]

    for days_later, first_limit in ((6, 125), (2, 500)):
        server.clock.time += days_later * 86400
        server.run(edge(1), listing("adimages", memory=memory))
        assert server.requests[0].limit == first_limit


def test_pages_grow_back_after_a_blip_and_rarely_try_to_after_a_real_limit(server):
    server.run(edge(400, in_turn(HEAVY, HEAVY, None)), listing(page_size=40))
    assert server.requests[-1].limit == 40

    server.run(edge(400, lambda request: request.limit > 10 and HEAVY), listing(page_size=40))
    assert sum(request.limit > 10 for request in server.requests) == 3


def test_a_throttle_does_not_shrink_the_page(server):
    server.run(edge(600, in_turn(None, error(80004, 2446079), None)), listing("adimages"))

    assert [(r.offset, r.limit) for r in server.requests] == [(0, 500), (500, 500), (500, 500)]


@pytest.mark.parametrize(
    ("forbidden", "refusal", "most_calls"),
    [
        (["fieldk"], error(200, message="(#200) Permissions error"), 23),
        (["fieldk"], error(200, message="(#200) Requires a permission for 'fieldk'"), 18),
        (["fieldk"], error(100, message="(#100) Missing perms"), 23),
        (["fieldk"], error(100, message="Tried accessing nonexisting field (fieldk)"), 18),
        (["fieldk"], error(12345, message="Ein unbekannter Fehler"), 23),
        (["object_story_spec"], error(100, 33), 18),
        (["name"], error(10), 23),
        (["fielda", "fieldm", "object_story_spec"], error(200), 50),
        (["object_story_spec"], HEAVY, 60),
        (["object_story_spec"], error(1, status=500), 90),
    ],
)
def test_a_refused_field_costs_that_field_and_then_one_call_a_listing(
    server, forbidden, refusal, most_calls
):
    script = edge(30, lambda request: set(forbidden) & set(request.fields) and refusal)
    work = listing("customaudiences", AccountMemory(), page_size=10)

    for calls in (most_calls, 3 + len(forbidden) * (4 if refusal.status == 500 else 1)):
        result = server.run(script, work)
        assert result.rows == rows(30, [name for name in FIELDS if name not in forbidden])
        assert lost(result) == [(name, None) for name in forbidden]
        assert refusal.body["error"]["message"] in result.skipped[0].reason
        assert len(server.requests) <= calls

    assert server.run(edge(30), work).rows == rows(30)
    server.run(edge(30), work)
    assert len(server.requests) == 3


def test_a_field_forbidden_on_one_page_is_recorded_for_its_objects(server):
    def deny(request):
        return breaks([2, 3], ["name"], error(10))(request)

    result = server.run(edge(6, deny), listing(page_size=2))

    assert lost(result) == [("name", "2"), ("name", "3")]
    assert [row["id"] for row in result.rows if "name" in row] == ["0", "1", "4", "5"]


def test_a_forbidden_field_of_the_account_is_not_a_denied_account(server):
    def script(request):
        if "owner" in request.fields:
            return error(200, message="(#200) Requires business_management permission")
        return rows(1, request.fields)[0]

    result = server.run(script, lambda graph: graph.account("1").node(["id", "owner", "name"]))

    assert (result.rows, lost(result)) == (rows(1, ["id", "name"]), [("owner", None)])
    assert len(server.requests) <= 5


@pytest.mark.parametrize("work", [listing(), lambda graph: graph.account("1").node(FIELDS)])
def test_a_denied_account_is_not_a_forbidden_field(server, work):
    with pytest.raises(AccessDenied, match="NOT grant"):
        server.run(in_turn(error(200, message="Ad account owner has NOT grant ads_read")), work)

    assert len(server.requests) <= 3


@pytest.mark.parametrize(
    ("code", "words"), [(270, "both"), (273, "view-only"), (274, "authorized")]
)
def test_a_role_or_tier_that_is_too_low_has_its_own_hint(server, code, words):
    with pytest.raises(AccessDenied) as caught:
        server.run(in_turn(error(code)), listing("ads"))

    assert caught.value.code == code
    assert words in caught.value.hint


def test_an_outage_is_no_fields_fault(server):
    with pytest.raises(Unavailable):
        server.run(in_turn(error(2, status=503)), listing(page_size=1))


def breaks(broken, fields, fault):
    def spoil(request):
        on_page = any(0 <= number - request.offset < request.limit for number in broken)
        return on_page and set(fields) & set(request.fields) and fault

    return spoil


@pytest.mark.parametrize("broken", [[0], [99], [100], [37, 38, 120], [149]])
@pytest.mark.parametrize(
    ("fields", "subcode"), [(["object_story_spec"], 2446211), (FIELDS[1:], 2446289)]
)
def test_a_broken_object_costs_no_other(server, broken, fields, subcode):
    script = edge(150, breaks(broken, fields, error(100, subcode)))

    result = server.run(script, listing(page_size=100))

    assert lost(result) == sorted((name, str(number)) for name in fields for number in broken)
    assert result.rows == [
        {name: value for name, value in row.items() if number not in broken or name not in fields}
        for number, row in enumerate(rows(150))
    ]
    assert len(server.requests) <= 12 + 15 * len(broken)


@pytest.mark.parametrize(
    "broken", [range(10), range(495, 505), range(0, 1900, 190), range(1890, 1900)], ids=str
)
@pytest.mark.parametrize("fields", [["object_story_spec"], FIELDS[1:]], ids=len)
def test_ten_broken_objects_among_1900_cost_ten(server, broken, fields):
    result = server.run(edge(1900, breaks(broken, fields, error(100))), listing())

    assert lost(result) == sorted((name, str(number)) for name in fields for number in broken)
    assert sum("object_story_spec" in row for row in result.rows) == 1890
    assert len(result.rows) == 1900
    assert len(server.requests) <= 180


def test_a_broken_first_object_and_a_forbidden_field_are_told_apart(server):
    def script(request):
        return ("fieldc" in request.fields and error(200)) or incomplete(request)

    incomplete = breaks([0], FIELDS[1:], error(100, 2446289))

    result = server.run(edge(40, script), listing())

    assert result.rows == [{"id": "0"}, *rows(40, [f for f in FIELDS if f != "fieldc"])[1:]]


@pytest.mark.parametrize(("broken", "most_calls"), [(range(0, 400, 3), 450), (range(1, 400), 70)])
def test_the_search_for_broken_objects_is_bounded_and_records_what_it_left(
    server, broken, most_calls
):
    script = edge(400, breaks(broken, ["object_story_spec"], error(100, 1443048)))

    result = server.run(script, listing())

    lacking = [row["id"] for row in result.rows if "object_story_spec" not in row]
    assert lost(result) == sorted(("object_story_spec", number) for number in lacking)
    assert sum("name" in row for row in result.rows) == 400
    assert len(server.requests) <= most_calls


def events(*names):
    return [{"event_time": name} for name in names]


@pytest.mark.parametrize("page_size", [1, 2, 3, 10])
def test_identical_events_are_all_kept_wherever_the_pages_break(server, page_size):
    log = events(*"abbcccd")

    result = server.run(
        lambda request: page(request, log),
        lambda graph: graph.account("1").objects("activities", ["event_time"], page_size=page_size),
    )

    assert result.rows == log


def test_an_event_that_a_growing_list_repeats_is_kept_once(server):
    def script(request):
        return page(request, events(*("abcd" if len(server.requests) == 1 else "zabcd")))

    result = server.run(
        script, lambda graph: graph.account("1").objects("activities", ["event_time"], page_size=2)
    )

    assert result.rows == events(*"abcd")


def test_an_object_too_heavy_for_a_page_of_one_costs_its_heavy_field(server):
    result = server.run(edge(9, breaks([4], ["object_story_spec"], HEAVY)), listing(page_size=8))

    assert (len(result.rows), lost(result)) == (9, [("object_story_spec", "4")])


def test_living_asks_for_many_ids_at_once(server):
    def script(request):
        kinds = ["ACTIVE", "ARCHIVED", "DELETED"]
        found = [int(number) for number in request.filter("adset.id") if int(number) % 4 < 3]
        return page(request, [{"id": str(n), "effective_status": kinds[n % 4]} for n in found])

    alive = server.run(
        script, lambda graph: graph.account("1").living("adset", map(str, range(600)))
    )

    assert alive == {str(number) for number in range(600) if number % 4 < 2}
    assert [request.path for request in server.requests] == ["act_1/adsets"] * 3


def test_deleted_lists_nothing_else_even_if_the_filter_is_ignored(server):
    data = [{"id": "1", "effective_status": "ACTIVE"}, {"id": "2", "effective_status": "DELETED"}]

    assert server.run(in_turn({"data": data}), lambda graph: graph.account("1").deleted("ad")) == [
        {"id": "2"}
    ]


def test_enabled_features(server):
    def work(graph):
        return graph.account("1").enabled_features()

    data = [
        {"feature_name": "comscore", "status": "enabled", "insights_effective_date": "2026-07-01"},
        {"feature_name": "impression_device", "status": "enabled"},
        {"feature_name": "frequency_value", "status": "pending"},
    ]

    assert server.run(in_turn({"data": data}), work) == {
        "comscore": date(2026, 7, 1),
        "impression_device": None,
    }
    assert server.run(in_turn(error(2500)), work) == {}
