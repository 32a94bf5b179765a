"""Loading a table whose objects are read for each account, and replace that account's rows."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import msgspec
import polars as pl

from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.catalog.table import IS_LISTED
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.errors import ReadFailed
from meta_ads_dagster.graph.objects.listing import Listing
from meta_ads_dagster.graph.objects.salvage import Skipped
from meta_ads_dagster.lake.damage import read_every_column
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.ledger.events import Event, Flaw, HeldBack, Notice, Read, fields_read
from meta_ads_dagster.planning.buckets import FIRST_DAY
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.planning.request import Mode
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.load import Load
from meta_ads_dagster.sync.objects.merge import UNREAD, MergeInput, merged
from meta_ads_dagster.sync.objects.normalize import Columns, convert_objects, frame_of
from meta_ads_dagster.sync.objects.readers import Listed, ListingReader, reader_of
from meta_ads_dagster.sync.spool import Spool, Spooled, scan_spooled
from meta_ads_dagster.sync.step import Step
from meta_ads_dagster.wording import count, name_some

_Config = TableConfig[ObjectTable]
_StoredIds = Mapping[str, bool]
"""By id, whether the object is listed."""

_SHORT_LISTING_WAIT = timedelta(days=7)
UNTIL_THE_NEXT_READ = Days.of([FIRST_DAY])
"""The days of a notice. Every read of objects covers this day, and so ends the notice."""


@dataclass(frozen=True)
class _Answer:
    """One account's objects of one table."""

    due: Due
    batch: Callable[[], Spooled] | None
    """Gives the spooled batch that has its rows, among those of other accounts."""
    is_complete: bool
    """Whether an object that it lacks is no longer listed."""
    events: Sequence[Event]


class ByAccount:
    """The loader for `Merge.BY_ACCOUNT`."""

    def __init__(self, step: Step, config: _Config, accounts: list[str]) -> None:
        reader = reader_of(config)
        assert isinstance(reader, ListingReader)
        self.config, self._step, self._reader = config, step, reader
        step.convert(config)
        self._stored = step.read(config, lambda config: _stored_ids(step, config, accounts))
        self._slots = asyncio.Semaphore(reader.accounts_at_once or len(accounts))
        self._answers: list[_Answer] = []

    async def read(self, account: Account, accounts: Sequence[Account]) -> Exception | None:
        due, stored = self._step.due(account.id), self._stored.get(account.id, {})
        try:
            async with self._slots:
                self._answers.append(answer := await _read(self._reader, account, due, stored))
                if answer.batch and self._reader.accounts_at_once:
                    answer.batch()  # Its rows go to disk before the next account is read.
        except ReadFailed as error:
            return error
        return None

    def load(self, *, has_failures: bool) -> None:
        if self._answers or not (has_failures or self._step.state.error(self.config)):
            answers = sorted(self._answers, key=lambda answer: answer.due.account)
            self._step.load(_load(self._step, self.config, answers))


def _stored_ids(step: Step, config: _Config, accounts: list[str]) -> dict[str, _StoredIds]:
    rows = config.table.current(step.state.rows(config)).filter(pl.col(ACCOUNT).is_in(accounts))
    # This finds a damaged file before Meta is asked for only what has changed.
    read_every_column(rows)
    ids = rows.group_by(ACCOUNT).agg("id", IS_LISTED).collect().iter_rows()
    return {account: dict(zip(each, listed, strict=True)) for account, each, listed in ids}


async def _read(reader: ListingReader, account: Account, due: Due, stored: _StoredIds) -> _Answer:
    table, history = reader.table, due.history(reader.config)
    listed = await reader.read(account, due, stored)
    columns, bad_cells = convert_objects(table, listed.listing.rows, account.id, account.read_at)
    # An activity has no id of Meta's, so a listing names it by its time.
    times = (str(row.get("event_time")) for row in listed.listing.rows)
    ids = columns["id"]
    columns[UNREAD] = _unread_columns(table, listed, bad_cells, times if table.append_only else ids)

    notices = {notice.cause: notice for notice in _notices(listed.listing, bad_cells)}
    if listed.keeps_notices:
        notices |= {notice.cause: notice for notice in history.notices}
    were_listed = {id_ for id_, is_listed in stored.items() if is_listed}
    missing = set() if listed.is_partial else were_listed.difference(ids)
    if left_out := missing and await reader.still_listed(account.client, missing):
        message = (
            f"Meta's listing left out {name_some(sorted(left_out))}, which it still has. Their "
            "stored rows stay until the next sync."
        )
        notices["left_out"], missing = Notice(cause="left_out", message=message), set()

    days, today = Days.between(FIRST_DAY, account.today), account.today
    total = len({*stored, *ids}) if listed.is_partial else len(ids)
    events: list[Event] = [Read(days=days, today=today, rows=total, fields=fields_read(table))]
    since = min((each.since for each in history.held), default=account.read_at)
    # If half of the objects vanish at once, the listing is more likely at fault than the account.
    is_short = bool(missing) and 2 * len(missing) >= len(were_listed)
    is_short &= (
        account.read_at - since < _SHORT_LISTING_WAIT and due.request.mode is not Mode.ACCEPT
    )
    if is_short:
        until = since + _SHORT_LISTING_WAIT
        cause = Flaw.SHORT_LISTING
        events.append(HeldBack(days=days, today=today, since=since, cause=cause, accepted_at=until))
    events += (msgspec.structs.replace(n, days=UNTIL_THE_NEXT_READ) for n in notices.values())
    batcher = account.spool.batcher(reader.config.path, partial(_spooled, table, account.spool))
    return _Answer(
        due,
        # Without a new row, the stored ones need not be written again.
        batcher.add(columns, len(ids)) if ids or not listed.is_partial else None,
        not (listed.is_partial or left_out or is_short),
        [msgspec.structs.replace(event, account_id=account.id) for event in events],
    )


def _spooled(table: ObjectTable, spool: Spool, listings: list[Columns]) -> list[Spooled]:
    rows = frame_of(listings, {**table.schema, UNREAD: pl.List(pl.String)})
    return [spool.write(rows)] * len(listings)


def _load(step: Step, config: _Config, answers: Sequence[_Answer]) -> Load:
    table, with_rows = config.table, [each for each in answers if each.batch]
    scope = Scope.whole(each.due.account for each in with_rows)
    rows = step.state.rows(config).filter(scope.contains())
    if with_rows:
        known_columns, last_read_at = {}, {}
        for each in with_rows:
            if (history := each.due.history(config)).reads:
                lacking = table.columns_from({f for n in history.notices for f in n.fields})
                known_columns[each.due.account] = history.reads[0].fields.difference(lacking)
                if history.last_read_at and not (history.notices or history.held):
                    last_read_at[each.due.account] = history.last_read_at
        snapshot = step.state.snapshots.get(config.path)
        given = MergeInput(
            step.read_at,
            [each.due.account for each in with_rows if not each.is_complete],
            known_columns,
            last_read_at,
            table.schema.keys() - (snapshot.schema if snapshot else table.schema).keys(),
        )
        batches = [each.batch() for each in with_rows if each.batch]
        rows = merged(table, rows, scan_spooled(batches, table.schema), given)
    return Load(config, rows, scope, [event for each in answers for event in each.events])


def _unread_columns(
    table: ObjectTable, listed: Listed, bad_cells: list[Skipped], ids: Iterable[str]
) -> list[list[str]]:
    fields: dict[str | None, set[str]] = defaultdict(set)
    for each in (*listed.listing.skipped, *bad_cells):
        fields[each.object_id].add(each.field)
    for object_id in listed.light_only:
        fields[object_id] |= set(table.fields) - set(table.light_fields)
    return [table.columns_from(fields[None] | fields[object_id]) for object_id in ids]


def _notices(listing: Listing, bad_cells: Sequence[Skipped]) -> Iterator[Notice]:
    """One notice for each kind of missing value, however many objects it hit."""
    if skipped := listing.skipped:
        yield Notice(
            cause="unreadable",
            message=f"Meta would not give {_named(skipped)}; stored values stay. "
            + skipped[0].reason,
            fields=frozenset(each.field for each in skipped),
        )
    if bad_cells:
        more = f", and {len(bad_cells) - 1:,} more such values" if len(bad_cells) > 1 else ""
        yield Notice(
            cause="bad_value",
            message=f"{bad_cells[0].reason}{more}. A value that does not fit its column is left "
            "as it was stored, or null.",
            fields=frozenset(each.field for each in bad_cells),
        )
    if reason := listing.partial_reason:
        message = f"Only the creatives that an ad uses were read. {reason}"
        yield Notice(cause="through_ads", message=message)


def _named(skipped: list[Skipped]) -> str:
    parts = []
    if for_all := sorted({each.field for each in skipped if each.object_id is None}):
        parts.append(name_some(for_all))
    if ids := sorted({each.object_id for each in skipped if each.object_id}):
        fields = name_some(sorted({each.field for each in skipped if each.object_id}))
        parts.append(f"{fields} of {count(len(ids), 'object')} ({name_some(ids)})")
    return ", nor ".join(parts)
