"""The ledger of an installation that has run for a year, made up without the year's syncs."""

import shutil
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Any
from uuid import uuid4

from msgspec.structs import replace

from meta_ads_dagster.catalog.report import SETTLING_DAYS
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.config.table_config import TOTALS_TABLE
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.compaction import compacted
from meta_ads_dagster.ledger.events import Audit, Build, Change, Event, Read
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.store import LEDGER_PATH, append, load_ledger
from meta_ads_dagster.planning.buckets import FIRST_DAY
from meta_ads_dagster.sync.lake_state import open_lake

_BETWEEN_SYNCS = timedelta(hours=6)
_SYNCS_A_WEEK, _WEEKS, _LOOKBACK = 28, 52, 7
_NOT_COMPACTED = 8


def age_ledger(workspace: Any, start: date) -> None:
    """Replace the ledger of one account's sync with a year's for all.

    The year has a backfill from `start`, a refresh every six hours and a weekly audit. Its last two
    days are not compacted, which is as long as syncs ever leave them. Every account gets the synced
    one's state, time zone included. Every event names the version that its table now has.
    """
    lake = Lake(str(workspace.lake))
    real = load_ledger(lake)
    first = datetime.now(UTC) - timedelta(weeks=_WEEKS, minutes=1)
    syncs = [
        list(_sync(real, start, number, first + number * _BETWEEN_SYNCS))
        for number in range(_WEEKS * _SYNCS_A_WEEK + 1)
    ]
    older = [event for sync in syncs[:-_NOT_COMPACTED] for event in sync]
    settings = load_settings()
    lookbacks = {config.path: config.lookback_days for config in settings.tables}
    merged = compacted(Ledger().after(older), lookbacks, older[-1].at)
    commits = [sorted(merged, key=lambda event: event.sequence), *syncs[-_NOT_COMPACTED:]]

    shutil.rmtree(workspace.lake / LEDGER_PATH)
    append(lake, sorted((e for e in real if not e.account_id), key=lambda event: event.sequence))
    accounts = workspace.meta.world.account_ids
    for events in commits:
        append(lake, [replace(event, account_id=id_) for id_ in accounts for event in events])

    # The derived tables count as built from all of those days.
    state = open_lake(lake, settings)
    marks = (
        Build(
            table_path=config.path, account_id=id_, revision=real.revision(config.path), loaded=days
        )
        for config in settings.derived
        for id_, days in state.loaded(config).items()
    )
    append(lake, marks)


def _sync(real: Ledger, start: date, number: int, at: datetime) -> Iterator[Event]:
    """What the sync of that number records for one account. The first is the backfill."""
    [account] = real.accounts
    state = real.account_state(account)
    today, audits = state.date_at(at), number % _SYNCS_A_WEEK == 0
    common = {"at": at, "run_id": str(uuid4()), "account_id": account, "began": -1}

    def back(first: int, last: int = 0) -> Days:
        return Days.between(today - timedelta(first), today - timedelta(last))

    everything = Days.between(start, today)
    # A lookback counts from the day of the sync before.
    turned = (today - state.date_at(at - _BETWEEN_SYNCS)).days
    reports, totals = back(_LOOKBACK + turned), back(SETTLING_DAYS + turned)
    if audits:
        settled = back(SETTLING_DAYS + 6, SETTLING_DAYS)
        reports, totals = reports | settled if number else everything, everything
        yield Audit(**common, today=today)
    yield Change(
        **common, table_path=TOTALS_TABLE, revision=real.revision(TOTALS_TABLE), days=back(1)
    )
    yield replace(state, **common)
    for path, read in {each.table_path: each for each in real if isinstance(each, Read)}.items():
        if read.days.first == FIRST_DAY:
            days = Days.between(FIRST_DAY, today)
        else:
            days = totals if path == TOTALS_TABLE else reports
        unsettled = days & back(SETTLING_DAYS - 1) if read.unsettled else read.unsettled
        yield replace(read, **common, days=days, today=today, rows=10, unsettled=unsettled)
