"""Compacting the ledger changes nothing that planning or a day's state works out from it."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.ledger.compaction import compacted
from meta_ads_dagster.ledger.events import (
    AccountState,
    Audit,
    Cause,
    Change,
    Failure,
    Flaw,
    HeldBack,
    Invalidation,
    Mismatch,
    Read,
    Refresh,
    SecondLook,
    fields_read,
)
from meta_ads_dagster.ledger.history import Ledger, days_of_all
from meta_ads_dagster.planning.planner import Planner
from meta_ads_dagster.planning.request import Mode, SyncRequest, unrecorded_refreshes
from meta_ads_dagster.planning.state import table_state

BEGIN = datetime(2026, 3, 1, 12, tzinfo=UTC)
REPORT, TOTALS = "basic_ad_report", "account_totals"
IN_UTC = AccountState(at=BEGIN, account_id="1", timezone_name="UTC")


def settings_with(lookback=7):
    start = BEGIN.date() - timedelta(60)
    chosen = {"tables": [REPORT], "custom_insights_lookback_window": lookback}
    return load_settings({"accounts": [1], "start_date": start, **chosen})


def sync(settings, ledger, now, mode, version, luck):
    """The events of a sync that reads what is due, and meets the trouble that `luck` gives it."""
    due, events = Planner(settings, ledger, SyncRequest(mode, now, version)).due("1"), []
    own = {"at": now, "account_id": "1", "began": version, "revision": version}

    def some_days():
        last = due.today - timedelta(luck.randrange(70))
        return Days.between(last - timedelta(luck.randrange(3)), last)

    if mode is not Mode.REPAIR:
        paths = luck.choice([[REPORT, TOTALS], [TOTALS]])
        events += unrecorded_refreshes(ledger, mode, ledger.version, paths, ["1"])
        if luck.random() < 0.1:
            return events
    if mode is Mode.AUDIT:
        events.append(Audit(**own, today=due.today))
    for config in (settings.totals, *settings.reports):
        days, where, doubts = due.days(config), {**own, "table_path": config.path}, []
        answer = {"today": due.today, "totals_revision": version}
        since = now - timedelta(days=luck.choice([0, 2, 30]))
        if luck.random() < 0.2 and (bad := days & some_days()):
            events.append(Failure(**where, days=bad, cause=Cause.TOO_MUCH_DATA, message=""))
            days -= bad
        if luck.random() < 0.2 and (bad := days & some_days()):
            events.append(HeldBack(**where, **answer, days=bad, since=since, cause=Flaw.EMPTY))
            days -= bad
        if luck.random() < 0.3:
            settled = {"needs_attention": luck.random() < 0.5, "cause": Flaw.SHORT}
            doubts.append(Mismatch(**where, days=days & some_days(), since=since, **settled))
        if luck.random() < 0.2:
            doubts.append(SecondLook(**where, days=days & some_days(), since=since))
        young = days.since(due.today - timedelta(27))
        fields = fields_read(config.table)
        events += [Read(**where, **answer, days=days, fields=fields, unsettled=young), *doubts]
    later = own | {"revision": version + 1}
    if luck.random() < 0.3:
        events.append(Change(**later, table_path=luck.choice([TOTALS, REPORT]), days=some_days()))
    if luck.random() < 0.08:
        lost = later | {"account_id": luck.choice(["", "1"]), "message": "Lost."}
        events.append(Invalidation(**lost, table_path=REPORT, days=some_days()))
    return [event for event in events if event.days or isinstance(event, Audit | Refresh)]


class NoTrouble(random.Random):
    def random(self):
        return 0.99


def after(ledger, events):
    return Ledger(ledger.after(events), ledger.version + 2)


def compact(settings, ledger, now):
    lookbacks = {config.path: config.lookback_days for config in settings.tables}
    return Ledger(compacted(ledger, lookbacks, now - timedelta(days=1)), ledger.version)


def findings(settings, ledger, now):
    planners = [Planner(settings, ledger, SyncRequest(mode, now, 10**6)) for mode in Mode]
    states = [table_state(planners[0].due("1"), config) for config in settings.tables]
    return (
        [planner.runs(["1"]) for planner in planners],
        planners[0].due("1").audit_is_unfinished,
        [(s.days, s.stored, s.last_read_at, s.needs_attention) for s in states],
        [list(map(days_of_all, (s.failures, s.held, s.mismatches, s.notices))) for s in states],
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_ledger_that_is_compacted_again_and_again_plans_as_the_whole_one(seed):
    luck = random.Random(seed)
    settings = settings_with(lookback=luck.choice([0, 3, 7, 28]))
    whole = small = Ledger([IN_UTC], 0)
    now = BEGIN
    for version in range(0, 140, 2):
        now += timedelta(hours=luck.choice([6, 6, 24, 24, 24, 100]))
        small = compact(settings, small, now)
        assert findings(settings, small, now) == findings(settings, whole, now)
        mode = luck.choice([Mode.REFRESH] * 6 + [Mode.AUDIT, Mode.REPAIR])
        events = sync(settings, whole, now, mode, version, luck)
        whole, small = after(whole, events), after(small, events)


def test_a_table_keeps_a_few_events_after_half_a_year():
    settings, ledger = settings_with(), Ledger([IN_UTC], 0)
    for version in range(180):
        now, mode = BEGIN + timedelta(version), Mode.REFRESH if version % 7 else Mode.AUDIT
        events = sync(settings, ledger, now, mode, version, NoTrouble())
        grown = Days.of([now.date() - timedelta(1)])
        change = Change(table_path=TOTALS, account_id="1", days=grown, revision=version, at=now)
        ledger = after(ledger, [*events, change])
    assert len(ledger.history(REPORT, "1").reads) > 40
    assert len(list(compact(settings, ledger, now))) <= 12
