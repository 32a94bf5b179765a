"""`Days` against plain sets of dates."""

from datetime import date, timedelta
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from meta_ads_dagster.lake.days import Days

FIRST = date(2010, 1, 1)
ONE = timedelta(1)
# Close together so that stretches form, at the very beginning and across a leap day.
day = st.dates(FIRST, date(2010, 1, 12)) | st.dates(date(2028, 2, 22), date(2028, 3, 6))
any_day = day | st.dates(date(2009, 12, 25), FIRST) | st.sampled_from([date.min, date.max])
sets = st.frozensets(day)


def stretch(since, until):
    return {since + timedelta(n) for n in range((until - since).days + 1)}


@given(sets, any_day)
def test_it_holds_the_days_it_was_given_in_order(plain, other):
    days = Days.of(plain)
    assert list(days) == sorted(plain)
    assert (len(days), bool(days), other in days) == (len(plain), bool(plain), other in plain)
    if plain:
        assert (days.first, days.last) == (min(plain), max(plain))
    assert set(days.filled()) == (stretch(min(plain), max(plain)) if plain else set())


@given(sets, sets)
def test_set_operations(a, b):
    left, right = Days.of(a), Days.of(b)
    assert set(left | right) == set(Days.union([left, right])) == a | b
    assert set(left & right) == a & b
    assert set(left - right) == a - b
    assert (left == right) == (a == b)
    assert len({left, right, Days.of(a)}) == len({a, b})


@given(sets, any_day)
def test_cutting_at_a_day(plain, cut):
    assert set(Days.of(plain).since(cut)) == {day for day in plain if day >= cut}
    assert set(Days.of(plain).until(cut)) == {day for day in plain if day <= cut}


@given(day | st.dates(date(2009, 12, 25), FIRST), day | st.dates(date(2009, 12, 25), FIRST))
def test_between_includes_both_ends_and_nothing_before_2010(since, until):
    assert set(Days.between(since, until)) == stretch(max(since, FIRST), until)


@given(sets)
def test_spans_are_the_longest_unbroken_stretches(plain):
    spans = list(Days.of(plain).spans())
    assert set().union(*(stretch(*span) for span in spans)) == plain
    assert all(earlier[1] + ONE < later[0] for earlier, later in pairwise(spans))


@given(sets)
def test_text_round_trips(plain):
    assert set(Days.fromisoformat(Days.of(plain).isoformat())) == plain


def test_text_is_readable():
    days = Days.of(date(2027, 1, n) for n in (1, 2, 3, 9))
    assert days.isoformat() == "2027-01-01/2027-01-03 2027-01-09/2027-01-09"
    assert str(days) == "2027-01-01 to 2027-01-03, 2027-01-09"
