"""The audit's verdicts, as a table of cases."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.ledger.events import ZERO, Flaw, Mismatch, Sums
from meta_ads_dagster.sync.reports.audit import AuditInput, judge, needs_attention, standing
from meta_ads_dagster.sync.reports.sums import DELIVERY, Tolerance

PUBLISH, KEEP, MISMATCH, WAIT, STAY = "publish", "keep", "mismatch", "wait", "stay"
WHOLE = Sums(spend=100, impressions=10_000, actions=500, purchases=20, revenue=900)
NO_VALUES = WHOLE._replace(revenue=0)


def share(part):
    return Sums(*(part * figure for figure in WHOLE))


BREAKDOWN = {"tolerance": Tolerance(DELIVERY, 0.001)}
PART = {"tolerance": Tolerance((), 0.001)}
TOTALS = {"is_totals": True}
TODAY = {"tolerance": Tolerance(margin=Sums(*[float("inf")] * len(ZERO))), "may_grow": True}
MONTH_SO_FAR = {"tolerance": Tolerance(margin=share(0.05)), "may_grow": True}
NO_REACH = {"empty_columns": ["reach"]}

LATE = WHOLE._replace(actions=506, purchases=22, revenue=1000)


def plays(stored, new):
    return {"changed_columns": {"video_play_actions": (stored, new)}}


def outcome(evidence):
    verdict = judge(evidence)
    if verdict.is_held_back:
        return STAY if verdict.needs_accept else WAIT
    return MISMATCH if verdict.flaw else KEEP if verdict.keeps_old_rows else PUBLISH


CASES = {
    # name: new, stored, totals, totals when stored, what else is known, outcome
    "a first answer that reconciles": (WHOLE, None, WHOLE, None, {}, PUBLISH),
    "a cent of rounding": (WHOLE._replace(spend=100.01), None, WHOLE, None, {}, PUBLISH),
    "a day without delivery": (None, None, ZERO, None, {}, PUBLISH),
    "a first answer that is short": (share(0.5), None, WHOLE, None, {}, MISMATCH),
    "a first answer that is empty": (None, None, WHOLE, None, {}, MISMATCH),
    "a first answer without values": (NO_VALUES, None, WHOLE, None, {}, MISMATCH),
    "rows on a day without totals": (WHOLE, None, ZERO, None, {}, MISMATCH),
    "a restatement": (share(0.5), WHOLE, share(0.5), WHOLE, {}, PUBLISH),
    # The stored rows add up, and the new ones do not.
    "half of the rows": (share(0.5), WHOLE, WHOLE, WHOLE, {}, STAY),
    "one row in a thousand": (share(0.999), WHOLE, WHOLE, WHOLE, {}, STAY),
    "twice the rows": (share(2), WHOLE, WHOLE, WHOLE, {}, STAY),
    "no rows": (None, WHOLE, WHOLE, WHOLE, {}, STAY),
    "half of the rows for a day": (
        share(0.5),
        WHOLE,
        WHOLE,
        WHOLE,
        {"waited_for": Flaw.SHORT},
        STAY,
    ),
    "half of the rows, accepted": (
        *(share(0.5), WHOLE, WHOLE, WHOLE),
        {"waited_for": Flaw.SHORT, "is_accepted": True},
        MISMATCH,
    ),
    "another answer than the accepted one": (
        *(None, WHOLE, WHOLE, WHOLE),
        {"waited_for": Flaw.SHORT, "is_accepted": True},
        STAY,
    ),
    "a breakdown that falls short": (share(0.97), WHOLE, WHOLE, WHOLE, BREAKDOWN, STAY),
    "a short answer while the totals fail": (share(0.85), WHOLE, None, WHOLE, {}, WAIT),
    "a month that has halved": (share(0.5), WHOLE, WHOLE, WHOLE, MONTH_SO_FAR, STAY),
    # Many empty days.
    "seven empty days": (None, WHOLE, None, None, TOTALS | {"empty_days": 7}, WAIT),
    "eight empty days": (None, WHOLE, None, None, TOTALS | {"empty_days": 8}, STAY),
    "eight empty days for a day": (
        *(None, WHOLE, None, None),
        TOTALS | {"empty_days": 8, "waited_for": Flaw.EMPTY},
        STAY,
    ),
    "a report of accepted empty totals": (
        *(None, WHOLE, ZERO, WHOLE),
        {"empty_days": 30, "is_accepted": True},
        KEEP,
    ),
    # Sharp changes.
    "no values": (NO_VALUES, WHOLE, WHOLE, WHOLE, {}, WAIT),
    "no values beside a restatement": (
        *(NO_VALUES._replace(spend=110), WHOLE, WHOLE._replace(spend=110), WHOLE, {}),
        WAIT,
    ),
    "no values, as in the totals": (NO_VALUES, WHOLE, NO_VALUES, WHOLE, {}, KEEP),
    "a withdrawn day, as in the totals": (None, WHOLE, ZERO, WHOLE, {}, KEEP),
    "empty totals that never had the day": (None, WHOLE, ZERO, None, {}, WAIT),
    "failed totals and the same rows": (WHOLE, WHOLE, None, WHOLE, {}, PUBLISH),
    "failed totals and half of the rows": (share(0.5), WHOLE, None, WHOLE, {}, WAIT),
    "a column that has gone": (WHOLE, WHOLE, WHOLE, WHOLE, NO_REACH, WAIT),
    "a column that stays gone": (
        *(WHOLE, WHOLE, WHOLE, WHOLE),
        NO_REACH | {"waited_for": Flaw.EMPTY_COLUMN},
        KEEP,
    ),
    "a column gone beside a restatement": (share(1.1), WHOLE, share(1.1), WHOLE, NO_REACH, WAIT),
    "a breakdown that loses its values": (NO_VALUES, WHOLE, WHOLE, WHOLE, BREAKDOWN, WAIT),
    "a part that halves alone": (share(0.15), share(0.3), WHOLE, WHOLE, PART, WAIT),
    "a part that doubles alone": (share(0.6), share(0.3), WHOLE, WHOLE, PART, WAIT),
    "a part that is 15% short": (share(0.255), share(0.3), WHOLE, WHOLE, PART, WAIT),
    "a part that is 5% over": (share(0.315), share(0.3), WHOLE, WHOLE, PART, WAIT),
    "a part that is short again": (
        *(share(0.255), share(0.3), WHOLE, WHOLE),
        PART | {"replaced": share(0.3)},
        WAIT,
    ),
    "a breakdown that loses a tenth of its purchases": (
        *(WHOLE._replace(purchases=18), WHOLE, WHOLE, WHOLE, BREAKDOWN),
        WAIT,
    ),
    "doubled plays": (WHOLE, WHOLE, WHOLE, WHOLE, plays(900, 1800), WAIT),
    "halved plays beside late purchases": (LATE, WHOLE, LATE, WHOLE, plays(900, 450), WAIT),
    "doubled plays after any replacement": (
        *(WHOLE, WHOLE, WHOLE, WHOLE),
        plays(900, 1800) | {"replaced": WHOLE},
        WAIT,
    ),
    "plays that stay doubled": (
        *(WHOLE, WHOLE, WHOLE, WHOLE),
        plays(900, 1800) | {"waited_for": Flaw.EXCESS},
        KEEP,
    ),
    "a value that doubles alone": (
        *(WHOLE, WHOLE, WHOLE, WHOLE),
        {"changed_columns": {"conversion_values": (50, 100)}},
        WAIT,
    ),
    "a part that vanishes alone": (None, share(0.3), WHOLE, WHOLE, PART, WAIT),
    "a part that stays halved": (
        *(share(0.15), share(0.3), WHOLE, WHOLE),
        PART | {"waited_for": Flaw.SHORT},
        KEEP,
    ),
    "another flaw than yesterday's": (
        *(None, share(0.3), WHOLE, WHOLE),
        PART | {"waited_for": Flaw.SHORT},
        WAIT,
    ),
    "the replaced figures come back": (
        *(share(0.3), share(0.15), WHOLE, WHOLE),
        PART | {"replaced": share(0.3)},
        KEEP,
    ),
    "today has halved": (share(0.5), WHOLE, WHOLE, WHOLE, TODAY, WAIT),
    "totals without values": (NO_VALUES, WHOLE, None, None, TOTALS, WAIT),
    "totals that stay without values": (
        *(NO_VALUES, WHOLE, None, None),
        TOTALS | {"waited_for": Flaw.CONVERSIONS},
        KEEP,
    ),
    # Anything else.
    "totals that fall to a tenth": (share(0.1), WHOLE, None, None, TOTALS, PUBLISH),
    "totals that grow tenfold": (share(10), WHOLE, None, None, TOTALS, PUBLISH),
    "short, but less so": (share(0.9), share(0.5), WHOLE, WHOLE, {}, MISMATCH),
    "short, and a little more so": (share(0.95), share(0.97), WHOLE, WHOLE, BREAKDOWN, MISMATCH),
    "a stale answer": (WHOLE, WHOLE, share(1.1), WHOLE, {}, MISMATCH),
    "as short as before, and restated": (share(0.8), share(0.89), share(0.9), WHOLE, {}, MISMATCH),
    "the whole after a half": (WHOLE, share(0.5), WHOLE, WHOLE, {}, PUBLISH),
    "the whole after an inflated one": (WHOLE, share(2), WHOLE, WHOLE, BREAKDOWN, PUBLISH),
    "the whole of a part after an inflated one": (WHOLE, share(2), WHOLE, WHOLE, PART, PUBLISH),
    "a breakdown that never has values": (NO_VALUES, NO_VALUES, WHOLE, WHOLE, BREAKDOWN, PUBLISH),
    "values that appear": (WHOLE, NO_VALUES, WHOLE, WHOLE, BREAKDOWN, PUBLISH),
    "a part that stays a part": (share(0.3), share(0.3), WHOLE, WHOLE, PART, PUBLISH),
    "a part that moves by a trifle": (share(0.299), share(0.3), WHOLE, WHOLE, PART, PUBLISH),
    "a part that takes a restatement": (share(0.27), share(0.3), share(0.97), WHOLE, PART, PUBLISH),
    "purchases that leave a part": (
        *(Sums(90, 9000, 450, 16, 700), share(0.9), WHOLE, WHOLE, PART),
        PUBLISH,
    ),
    "plays that move a little": (WHOLE, WHOLE, WHOLE, WHOLE, plays(900, 870), PUBLISH),
    "one more of two plays": (WHOLE, WHOLE, WHOLE, WHOLE, plays(2, 3), PUBLISH),
    "plays of the missing half": (WHOLE, share(0.5), WHOLE, WHOLE, plays(450, 900), PUBLISH),
    "today's plays": (WHOLE, WHOLE, WHOLE, WHOLE, TODAY | plays(450, 900), PUBLISH),
    "late conversions and their value": (
        *(LATE, WHOLE, LATE, WHOLE),
        {"changed_columns": {"conversions": (2, 5), "conversion_values": (50, 900)}},
        PUBLISH,
    ),
    "a part that has no rows yet": (None, None, WHOLE, None, PART, PUBLISH),
    "a part that is withdrawn": (None, share(0.3), share(0.7), WHOLE, PART, KEEP),
    "a double count that is restated": (share(1), share(2), share(0.5), WHOLE, PART, PUBLISH),
    "one purchase fewer in a part": (
        *(Sums(30, 3000, 150, 1), Sums(30, 3000, 151, 2), WHOLE, WHOLE, PART),
        PUBLISH,
    ),
    "a part of a day that had just begun": (
        *(share(2), Sums(2, 200), WHOLE, Sums(90, 9000)),
        PART | {"may_grow": True},
        PUBLISH,
    ),
    "today has grown": (share(1.3), share(0.5), WHOLE, share(0.5), TODAY, PUBLISH),
    "a month that lags a little": (share(0.97), None, WHOLE, None, MONTH_SO_FAR, PUBLISH),
    "a first month that is half": (share(0.5), None, WHOLE, None, MONTH_SO_FAR, MISMATCH),
}


@pytest.mark.parametrize("name", CASES)
def test_verdict(name):
    *sums, options, expected = CASES[name]
    assert outcome(AuditInput(*sums, **options)) == expected


shares = st.integers(1, 300).map(lambda percent: percent / 100)
kinds = st.sampled_from([{}, BREAKDOWN, PART])


@given(shares, st.sampled_from([{}, BREAKDOWN]))
def test_rows_that_add_up_are_replaced_only_by_rows_that_do(new, options):
    is_published = not judge(AuditInput(share(new), WHOLE, WHOLE, WHOLE, **options)).is_held_back
    assert is_published == (new == 1)


@given(shares, shares, kinds)
def test_rows_that_equal_the_totals_are_published_whatever_is_stored(stored, was, options):
    assert outcome(AuditInput(WHOLE, share(stored * was), WHOLE, share(was), **options)) == PUBLISH


@given(st.none() | shares, shares, shares, kinds, st.integers(0, 20), st.booleans())
def test_whatever_is_held_back_ends_by_waiting_or_accepting(new, stored, now, options, days, gone):
    evidence = AuditInput(new and share(new), share(stored), share(now), WHOLE, **options)
    evidence = evidence._replace(empty_days=days, empty_columns=["reach"] * (gone and bool(new)))
    if (first := judge(evidence)).is_held_back:
        later = judge(evidence._replace(waited_for=first.flaw, is_accepted=first.needs_accept))
        assert (later.is_held_back, later.keeps_old_rows) == (False, True)


NOW = datetime(2027, 1, 2, tzinfo=UTC)
PLAIN, BY_AGE = REPORTS["basic_ad_report"], REPORTS["demographics_age_report"]


@pytest.mark.parametrize(
    ("report", "new", "was_short", "hours", "usual", "expected"),
    [
        (BY_AGE, 0.97, None, 0, 0, (False, True)),
        (BY_AGE, 0.97, 0.03, 23, 0, (False, True)),
        (BY_AGE, 0.97, 0.03, 24, 0, (True, False)),
        (BY_AGE, 0.95, None, 0, 0.06, (False, False)),
        (BY_AGE, 0.90, None, 0, 0.06, (False, True)),
        (BY_AGE, 1.05, None, 0, 0.06, (False, True)),
        (BY_AGE, 0.90, 0.03, 99, 0.06, (False, True)),
        (BY_AGE, None, 1, 99, 0, (False, True)),
        (PLAIN, 0.995, 0.005, 24, 0, (True, False)),
        (PLAIN, 0.97, 0.03, 99, 0, (True, True)),
    ],
)
def test_whether_a_mismatch_has_settled_and_needs_attention(
    report, new, was_short, hours, usual, expected
):
    evidence = AuditInput(new and share(new), None, WHOLE, **BREAKDOWN)
    verdict, since = judge(evidence), NOW - timedelta(hours=hours)
    earlier = was_short and Mismatch(cause=verdict.flaw, since=since, share=was_short)
    found = standing(evidence, verdict, earlier, NOW)
    assert (found.is_settled, needs_attention(report, found, usual)) == expected
