"""Merging old reads changes nothing that planning or `status` works out from the ledger."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from meta_ads_dagster.config import load_settings
from meta_ads_dagster.lake import Days
from meta_ads_dagster.ledger import (
    AccountState,
    Audit,
    Cause,
    Failure,
    Invalidation,
    Ledger,
    Mismatch,
    MismatchCause,
    Read,
    Rebuild,
    Restatement,
    Write,
    fields_read,
)
from meta_ads_dagster.operations.status import account_status
from meta_ads_dagster.planning import (
    Mode,
    Planner,
    SyncRequest,
    needs_rebuild,
    unbuilt_days,
    with_merged_reads,
)

BEGIN = datetime(2026, 3, 1, 12, tzinfo=UTC)
REPORT, TOTALS, DERIVED = "basic_ad_report", "account_totals", "ad_actions_daily"
TICK = timedelta(seconds=1)


def settings_with(*tables, lookback=7):
    start = BEGIN.date() - timedelta(60)
    chosen = {"tables": list(tables), "custom_insights_lookback_window": lookback}
    return load_settings({"accounts": [1], "start_date": start, **chosen})


def first_events(settings):
    return [
        AccountState(at=BEGIN, account_id="1", timezone_name="UTC"),
        Write(at=BEGIN, table_path=REPORT, identity="x"),
        Rebuild(at=BEGIN, table_path=DERIVED, options=settings.table(DERIVED).table.options),
    ]


def sync(settings, ledger, now, mode, version, luck):
    """The events of a sync that reads what is due, and meets the trouble that `luck` gives it."""
    due, events = Planner(settings, ledger, SyncRequest(mode, now)).due("1"), []
    own = {"at": now, "account_id": "1"}

    def some_days():
        last = due.today - timedelta(luck.randrange(70))
        return Days.between(last - timedelta(luck.randrange(3)), last)

    if mode is Mode.AUDIT:
        events.append(Audit(**own, today=due.today))
    for config in (settings.totals, *settings.reports):
        days, where = due.report(config), {**own, "table_path": config.path}
        if luck.random() < 0.2 and (bad := days & some_days()):
            events.append(Failure(**where, days=bad, cause=Cause.BAD_VALUE, message=""))
            days -= bad
        if luck.random() < 0.3 and (bad := days & some_days()):
            held = luck.random() < 0.5
            facts = {"today": due.today, "since": now, "cause": MismatchCause.DELETED}
            events.append(Mismatch(**where, days=bad, is_held_back=held, **facts))
            days -= bad if held else Days()
        fields = fields_read(config.table)
        events.append(Read(**where, days=days, today=due.today, fields=fields, version=version))
    if luck.random() < 0.3:
        events.append(Restatement(at=now + TICK, account_id="1", days=some_days()))
    if luck.random() < 0.05:
        events.append(
            Invalidation(
                at=now + TICK, table_path=REPORT, account_id="1", days=some_days(), message="Lost."
            )
        )
    if luck.random() > 0.3:
        derived = settings.table(DERIVED)
        days = unbuilt_days(ledger.after(events), derived, "1")
        built = {
            "days": days,
            "today": due.today,
            "source_versions": (version,) * len(derived.sources),
        }
        events.append(Read(**own, table_path=DERIVED, **built))
    return [event for event in events if event.days or isinstance(event, Audit)]


class NoTrouble(random.Random):
    def random(self):
        return 0.99


def compacted(settings, ledger, now):
    until = now - timedelta(days=1)
    return Ledger(
        [*with_merged_reads(settings, ledger, until), *(e for e in ledger if e.at > until)]
    )


def findings(settings, ledger, now):
    planners = [Planner(settings, ledger, SyncRequest(mode, now)) for mode in Mode]
    status = account_status(planners[0].due("1"), settings.tables)
    is_overdue = planners[0].due("1").audit_is_overdue
    return (
        is_overdue,
        [planner.runs(["1"]) for planner in planners],
        [(t.loaded, t.missing, t.last_read_at, t.failures, t.mismatches) for t in status.tables],
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_ledger_that_is_compacted_again_and_again_plans_as_the_whole_one(seed):
    luck = random.Random(seed)
    settings = settings_with(REPORT, DERIVED, lookback=luck.choice([0, 3, 7, 28]))
    whole = small = Ledger(first_events(settings))
    now = BEGIN
    for version in range(70):
        now += timedelta(hours=luck.choice([6, 6, 24, 24, 24, 100]))
        small = compacted(settings, small, now)
        assert findings(settings, small, now) == findings(settings, whole, now)
        mode = luck.choice([Mode.REFRESH] * 6 + [Mode.AUDIT, Mode.REPAIR])
        events = sync(settings, whole, now, mode, version, luck)
        whole, small = whole.after(events), small.after(events)


def ledger_after(settings, days):
    ledger = Ledger(first_events(settings))
    for version in range(days):
        now, mode = BEGIN + timedelta(version), Mode.REFRESH if version % 7 else Mode.AUDIT
        ledger = ledger.after(sync(settings, ledger, now, mode, version, NoTrouble()))
    return ledger, now


def test_a_table_keeps_a_dozen_reads_after_half_a_year():
    settings = settings_with(REPORT, DERIVED)
    ledger, now = ledger_after(settings, 180)
    small = compacted(settings, ledger, now)
    assert len(ledger.history(REPORT, "1").reads) > 40
    assert max(len(small.events(Read, path, "1")) for path in (REPORT, TOTALS, DERIVED)) <= 12


def test_a_derived_table_that_was_off_during_a_compaction_is_built_anew():
    settings = settings_with(REPORT, DERIVED)
    ledger, now = ledger_after(settings, 5)
    derived = settings.table(DERIVED)
    assert not needs_rebuild(compacted(settings, ledger, now), derived)
    assert needs_rebuild(compacted(settings_with(REPORT), ledger, now), derived)


def test_a_slow_runs_commit_is_built_although_a_later_run_found_nothing_changed():
    settings, days = settings_with(REPORT, DERIVED), Days.of([BEGIN.date()])
    derived = settings.table(DERIVED)
    own = {"account_id": "1", "days": days, "today": BEGIN.date()}
    ledger = Ledger(
        [
            *first_events(settings),
            Read(at=BEGIN, table_path=REPORT, version=5, **own),
            Read(at=BEGIN + TICK, table_path=REPORT, version=4, **own),
            Read(
                at=BEGIN + TICK,
                table_path=DERIVED,
                source_versions=(4,) * len(derived.sources),
                **own,
            ),
        ]
    )
    for each in (ledger, compacted(settings, ledger, BEGIN + timedelta(3))):
        assert unbuilt_days(each, derived, "1") == days


def test_merging_does_not_put_off_the_first_audit():
    settings, now = settings_with(REPORT, DERIVED), BEGIN
    ledger = Ledger(first_events(settings))
    for version in range(8):
        events = sync(settings, ledger, now, Mode.REFRESH, version, NoTrouble())
        now += timedelta(1)
        ledger = compacted(settings, ledger.after(events), now)
    assert Planner(settings, ledger, SyncRequest(Mode.REFRESH, now)).due("1").audit_is_overdue
