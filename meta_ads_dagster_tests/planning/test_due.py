"""What is due, from made-up ledgers. Days are counted back from today."""

from datetime import UTC, datetime, timedelta

import pytest

from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.scope import account_digest
from meta_ads_dagster.ledger.compaction import compacted
from meta_ads_dagster.ledger.events import (
    EVENTS_PER_COMMIT,
    AccountState,
    Audit,
    Cause,
    Change,
    Failure,
    Flaw,
    HeldBack,
    Invalidation,
    Mismatch,
    Purge,
    Read,
    Refresh,
    SecondLook,
    Write,
    fields_read,
)
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.planning.due import Reason
from meta_ads_dagster.planning.planner import Planner
from meta_ads_dagster.planning.request import Mode, SyncRequest

NOW = datetime(2026, 6, 20, 12, tzinfo=UTC)
REPORT, TOTALS, DERIVED = "basic_ad_report", "account_totals", "ad_actions_daily"
REFRESH, REPAIR, AUDIT = Mode.REFRESH, Mode.REPAIR, Mode.AUDIT


def days(first, last=None):
    return Days.between(*((NOW - timedelta(back)).date() for back in (first, last or 0)))


def day(back):
    return days(back, back)


def settings_from(start):
    return load_settings({"accounts": [1], "start_date": start, "tables": [REPORT, DERIVED]})


@pytest.fixture(scope="module")
def settings():
    return settings_from(days(99).first)


def ago(hours):
    return NOW - timedelta(hours=hours)


def version(hours):
    """Each hour has a hundred versions, of the ledger and of every table."""
    return round(100_000 - 100 * hours)


def event(kind, hours, some=None, path=REPORT, **fields):
    marks = {"revision": version(hours), "began": version(hours), "at": ago(hours)}
    where = {"table_path": path, "account_id": "1", "days": some or Days()}
    if kind in (Read, HeldBack, Audit):
        fields["today"] = ago(hours).date()
    if kind in (Read, HeldBack):
        fields.setdefault("totals_revision", version(hours))
    if kind is Read:
        fields["unsettled"] = some.since(ago(hours + 27 * 24).date())
    return kind(**marks | where | fields)


FIELDS = fields_read(settings_from("2026-01-01").table(REPORT).table)


def read(hours, some, path=REPORT, **fields):
    return event(Read, hours, some, path, **{"fields": FIELDS} | fields)


def mismatch(hours, some, since, **fields):
    return event(Mismatch, hours, some, since=ago(since), cause=Flaw.SHORT, **fields)


def held(hours, some, since):
    return event(HeldBack, hours, some, since=ago(since), cause=Flaw.EMPTY)


def replaced(hours, some, since):
    return event(SecondLook, hours, some, since=ago(since))


def restated(hours, some):
    return event(Change, hours, some, TOTALS)


def failure(hours, some, cause=Cause.UNAVAILABLE):
    return event(Failure, hours, some, cause=cause, message="")


def refresh(hours, tables=(REPORT, TOTALS)):
    return event(Refresh, hours, path="", tables=frozenset(tables))


def planner(settings, events, mode=REFRESH, **options):
    in_utc = AccountState(at=ago(0), account_id="1", timezone_name="UTC")
    ledger = events if isinstance(events, Ledger) else Ledger().after([in_utc, *events])
    return Planner(settings, ledger, SyncRequest(mode, NOW, version(0), **options))


LOADED, LOOKBACK = read(6, days(99)), {Reason.LOOKBACK: days(7)}
SETTLED = {"is_settled": True, "needs_attention": False}
DAY = day(40)
CASES = {
    "an empty ledger": ([], REFRESH, {Reason.NEVER_READ: days(99)}),
    "a refresh": ([LOADED], REFRESH, LOOKBACK),
    "a repair": ([LOADED], REPAIR, {}),
    "a reread": ([LOADED], Mode.REREAD, {Reason.REQUESTED: days(99)}),
    "a read of this sync": ([read(0, days(99))], Mode.REREAD, {}),
    "an outage": (
        [read(240, days(99, 10))],
        REFRESH,
        {Reason.NEVER_READ: days(9), Reason.LOOKBACK: days(17, 10)},
    ),
    "an earlier start": ([read(6, days(50))], REPAIR, {Reason.NEVER_READ: days(99, 51)}),
    "a new field": (
        [read(6, days(99), fields=FIELDS - {"clicks"})],
        REPAIR,
        {Reason.NEW_FIELD: days(99, 1)},
    ),
    "a field taken out": ([read(6, days(99), fields=FIELDS | {"cpp"})], REPAIR, {}),
    "a restatement": ([LOADED, restated(1, DAY)], REPAIR, {Reason.RESTATED: DAY}),
    "a restatement that was read": ([LOADED, restated(6, DAY)], REPAIR, {}),
    "a restatement that a slower run did not see": (
        [restated(3, DAY), read(1, days(99), totals_revision=version(5))],
        REPAIR,
        {Reason.RESTATED: DAY},
    ),
    "a commit without its reads": (
        [LOADED, event(Change, 1, DAY)],
        REPAIR,
        {Reason.LOOK_AGAIN: DAY},
    ),
    "a commit whose reads came late": ([event(Change, 6, DAY), LOADED], REPAIR, {}),
    "a read that was recorded after a later commit's": (
        [read(1, days(99)), read(6, DAY), mismatch(6, DAY, 6)],
        REFRESH,
        LOOKBACK,
    ),
    "days that have settled": (
        [read(72, days(99, 3))],
        AUDIT,
        {Reason.NEVER_READ: days(2), Reason.LOOKBACK: days(10, 3), Reason.SETTLED: days(30, 28)},
    ),
    "a failure": ([LOADED, failure(1, DAY)], REFRESH, {Reason.FAILED: DAY, **LOOKBACK}),
    "a failure in its backoff": ([LOADED, failure(0.1, DAY)], REPAIR, {}),
    "a failure past its backoff": ([LOADED, failure(0.2, DAY)], REPAIR, {Reason.FAILED: DAY}),
    "a failure in this sync": ([failure(0, days(9))], REFRESH, {}),
    "a day too large": (
        [failure(0, day(0), Cause.TOO_MUCH_DATA)],
        REFRESH,
        {Reason.NEVER_READ: days(99, 1)},
    ),
    "a failure made good": ([failure(7, DAY), LOADED], REPAIR, {}),
    "a new mismatch": (
        [LOADED, mismatch(6, DAY, 6)],
        REFRESH,
        {Reason.MISMATCHED: DAY, **LOOKBACK},
    ),
    "a mismatch before a refresh": ([LOADED, mismatch(6, DAY, 6)], REPAIR, {}),
    "a mismatch after one": (
        [LOADED, mismatch(6, DAY, 6), refresh(2), read(1, days(7))],
        REPAIR,
        {Reason.MISMATCHED: DAY},
    ),
    "an old mismatch": ([LOADED, mismatch(6, DAY, 48)], REFRESH, LOOKBACK),
    "an old mismatch, audited": (
        [LOADED, mismatch(6, DAY, 999)],
        AUDIT,
        {Reason.MISMATCHED: DAY, **LOOKBACK},
    ),
    "a settled mismatch, audited": ([LOADED, mismatch(6, DAY, 99, **SETTLED)], AUDIT, LOOKBACK),
    "a held-back day made good": ([held(7, DAY, 7), LOADED], AUDIT, LOOKBACK),
    "a held-back restatement": ([LOADED, restated(1, DAY), held(1, DAY, 48)], REFRESH, LOOKBACK),
    "a wait that has ended": (
        [LOADED, held(5, DAY, 25)],
        REFRESH,
        {Reason.HELD_BACK: DAY, **LOOKBACK},
    ),
    "a wait that has not": ([LOADED, held(3, DAY, 23)], REFRESH, LOOKBACK),
    "a day to accept": ([LOADED, held(3, DAY, 23)], Mode.ACCEPT, {Reason.REQUESTED: DAY}),
    "a mismatch too new to accept": ([LOADED, mismatch(6, DAY, 7)], Mode.ACCEPT, {}),
    "replaced rows, too soon": ([LOADED, replaced(6, DAY, 30)], REFRESH, LOOKBACK),
    "replaced rows, after as long again": (
        [read(25, days(99, 1)), replaced(25, DAY, 49), read(6, days(8))],
        REFRESH,
        {**LOOKBACK, Reason.LOOK_AGAIN: DAY},
    ),
    "replaced rows, after a month": (
        [read(700, days(99, 60)), replaced(700, day(70), 1400), read(6, days(59))],
        REFRESH,
        LOOKBACK,
    ),
    "an unconfirmed day": (
        [LOADED, read(6, DAY, is_unconfirmed=True)],
        REFRESH,
        {Reason.UNCONFIRMED: DAY, **LOOKBACK},
    ),
    "a restored table": (
        [LOADED, event(Invalidation, 1, EVERY_DAY, account_id="")],
        REPAIR,
        {Reason.ROWS_GONE: days(99)},
    ),
    "a damaged month": (
        [LOADED, event(Invalidation, 1, days(80, 50))],
        REPAIR,
        {Reason.ROWS_GONE: days(80, 50)},
    ),
    "a loss made good": ([event(Invalidation, 7, EVERY_DAY), LOADED], REPAIR, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_due_days_of_a_report(settings, name):
    events, mode, expected = CASES[name]
    whole = planner(settings, events, mode)
    assert whole.due("1").reasons(settings.table(REPORT)) == expected
    small = Ledger(compacted(whole.ledger, {REPORT: 7, TOTALS: 28}, ago(0.01)))
    assert planner(settings, small, mode).due("1").reasons(settings.table(REPORT)) == expected


@pytest.mark.parametrize(
    ("tables", "later", "mode", "expected"),
    [
        ([REPORT], [], REPAIR, {Reason.LEFT_UNREAD: days(7)}),
        ([REPORT], [], REFRESH, {Reason.LEFT_UNREAD: days(7)}),
        ([REPORT], [read(0.5, days(2))], REPAIR, {Reason.LEFT_UNREAD: days(7, 3)}),
        ([REPORT], [read(0.5, days(7))], REPAIR, {}),
        ([TOTALS], [], REPAIR, {}),
        ([TOTALS], [], REFRESH, LOOKBACK),
    ],
)
def test_what_a_refresh_has_left_unread_stays_due(settings, tables, later, mode, expected):
    begun = refresh(1, tables)
    whole = planner(settings, [LOADED, *later, begun], mode).ledger
    for ledger in (whole, Ledger(compacted(whole, {REPORT: 7}, ago(0.01)))):
        assert planner(settings, ledger, mode).due("1").reasons(settings.table(REPORT)) == expected


@pytest.mark.parametrize(
    ("is_unconfirmed", "mode", "expected"),
    [(False, REFRESH, days(28)), (False, AUDIT, days(99)), (True, REFRESH, days(99))],
)
def test_the_due_days_of_the_totals(settings, is_unconfirmed, mode, expected):
    events = [read(6, days(99), TOTALS, is_unconfirmed=is_unconfirmed)]
    assert planner(settings, events, mode).due("1").days(settings.totals) == expected


@pytest.mark.parametrize(
    ("events", "options", "expected"),
    [
        ([], {}, False),
        ([event(Audit, 160, path="")], {}, False),
        ([event(Audit, 170, path="")], {}, True),
        ([event(Audit, 170, path="")], {"tables": frozenset([REPORT])}, False),
        ([event(Audit, 999, path=""), event(Audit, 24, path="")], {}, False),
    ],
)
def test_a_plain_sync_audits_once_a_week(settings, events, options, expected):
    assert planner(settings, events, **options).needs_audit(["1"]) is expected


def test_a_first_load_takes_the_newest_days_first_and_then_a_year_at_a_time():
    runs = planner(settings_from("2024-03-10"), []).runs(["1"])
    assert [str(run.days) for run in runs] == [
        "2026-05-01 to 2026-06-20",
        "2025-05-01 to 2026-04-30",
        "2024-05-01 to 2025-04-30",
        "2024-03-10 to 2024-04-30",
    ]
    assert {run.paths for run in runs} == {(TOTALS, DERIVED, REPORT)}


def test_a_sync_that_began_before_a_purge_drops_the_account(settings):
    def runs(hours):
        place = version(hours) * EVENTS_PER_COMMIT
        purge = Purge(sequence=place, account_digest=account_digest("1"))
        return planner(settings, Ledger([purge])).runs(["1"])

    assert (bool(runs(1)), runs(-1)) == (True, [])


LOADED_TABLES = [Write(table_path=REPORT, identity="a"), read(6, days(99), TOTALS), LOADED]


@pytest.mark.parametrize(
    ("events", "unbuilt", "is_due"),
    [
        (LOADED_TABLES, {}, False),
        (LOADED_TABLES, {"": Days()}, True),
        (LOADED_TABLES, {"1": DAY}, True),
        (LOADED_TABLES, {"2": DAY}, False),
        (LOADED_TABLES[1:], {"": Days()}, False),
    ],
)
def test_a_stale_derived_table_needs_a_run_of_one_day(settings, events, unbuilt, is_due):
    plain = planner(settings, events, REPAIR)
    ledger = plain.ledger.with_unbuilt({DERIVED: unbuilt})
    runs = Planner(settings, ledger, plain.request).runs(["1"])
    expected = {(DERIVED, "1"): {Reason.SOURCE_CHANGED: day(0)}}
    assert [run.reasons for run in runs] == [expected] * is_due
