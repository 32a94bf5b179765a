"""The step that loads the ad objects."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field

import polars as pl

from meta_ads_dagster.catalog import IS_LISTED, THUMBNAILS, ObjectTable
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.graph import AccessDenied, ReadFailed, Skipped
from meta_ads_dagster.lake import ACCOUNT, Days, Scope, Slice
from meta_ads_dagster.ledger import (
    Event,
    Mismatch,
    MismatchCause,
    Notice,
    Read,
    fields_read,
    name_some,
)
from meta_ads_dagster.sync.accounts import Account, each_account, visit_accounts
from meta_ads_dagster.sync.concurrency import Connect, together
from meta_ads_dagster.sync.context import SyncContext
from meta_ads_dagster.sync.objects.listing import Listed, list_objects, still_listed
from meta_ads_dagster.sync.objects.merge import (
    UNREAD,
    Reading,
    is_short_listing,
    merged,
)
from meta_ads_dagster.sync.objects.notices import notices_of, unread_fields
from meta_ads_dagster.sync.objects.rows import BadCell, parse_objects
from meta_ads_dagster.sync.publish import Load, Publish, StepResult, publish_loads
from meta_ads_dagster.sync.repair import read_every_column
from meta_ads_dagster.sync.spool import Spooled, open_spool, scan_spooled

_Config = TableConfig[ObjectTable]
_StoredIds = Mapping[str, Mapping[str, bool]]
"""By account and id, whether the object is listed."""
_ACCOUNTS_WITH_PICTURES_IN_MEMORY = 4


@dataclass(frozen=True)
class _Staged:
    """One account's objects of one table, or why there are none."""

    path: str
    account: str
    page: Spooled | None = None
    rows: int = 0
    missing: int = 0
    """How many objects were listed until now, and are not in this listing."""
    is_partial: bool = False
    notices: Mapping[str, str] = field(default_factory=dict)
    """Their messages, by cause."""
    error: Exception | None = None


def sync_objects(context: SyncContext, connect: Connect, publish: Publish) -> StepResult:
    """Loads the context's tables. The run's range does not matter: objects have no days."""
    configs = [config for config in context.settings.objects if config.path in context.paths]
    context, stored = context.read_stored(configs, _stored_ids)

    picture_slots = asyncio.Semaphore(_ACCOUNTS_WITH_PICTURES_IN_MEMORY)

    async def stage(account: Account, config: _Config) -> _Staged:
        async with picture_slots if config.table.node == THUMBNAILS.node else nullcontext():
            read = _stage(context, account, config, stored[config.path])
            return await account.tally.reading([config.path], read)

    async def read_account(account: Account) -> list[_Staged]:
        due = [config for config in configs if context.due(account.id).objects(config)]
        # The account's own row comes first: a denial there spares the calls for its edges.
        nodes = [config for config in due if config.table.edge is None]
        edges = [config for config in due if config.table.edge is not None]
        staged = await together(stage(account, config) for config in nodes)
        if denial := next((s.error for s in staged if isinstance(s.error, AccessDenied)), None):
            return staged + [_Staged(config.path, account.id, error=denial) for config in edges]
        return staged + await together(stage(account, config) for config in edges)

    with open_spool() as spool:
        by_account, events = visit_accounts(
            context, connect, spool, lambda accounts: each_account(accounts, read_account)
        )
        context, loads = context.after(events), []
        for config in configs:
            staged = [each for some in by_account for each in some if each.path == config.path]
            for each in staged:
                if each.error:
                    days = context.due(each.account).until_today
                    events += context.failure(config.path, each.account, days, each.error)
            read = [each for each in staged if not each.error]
            if read or not (staged or context.state.error(config)):
                loads.append(_load(context, config, read, stored[config.path]))
        return publish_loads(context, loads, events, publish)


def _stored_ids(context: SyncContext, config: _Config) -> _StoredIds:
    rows = config.table.current(context.state.rows(config))
    if context.accounts:
        rows = rows.filter(pl.col(ACCOUNT).is_in(list(context.accounts)))
    # This finds a damaged file before Meta is asked for only what has changed.
    read_every_column(rows)
    ids = rows.group_by(ACCOUNT).agg("id", IS_LISTED).collect().iter_rows()
    return {account: dict(zip(each, listed, strict=True)) for account, each, listed in ids}


async def _stage(
    context: SyncContext, account: Account, config: _Config, stored: _StoredIds
) -> _Staged:
    path, table, stored_ids = config.path, config.table, stored.get(account.id, {})
    if error := context.error(config):
        return _Staged(path, account.id, error=error)
    try:
        listed = await list_objects(account, config, context.due(account.id), stored_ids)
    except ReadFailed as error:
        return _Staged(path, account.id, error=error)
    rows, bad_cells = parse_objects(table, listed.listing.rows, account.id, context.read_at)
    # An activity has no id of Meta's, so a listing names it by its time.
    times = (str(row.get("event_time")) for row in listed.listing.rows)
    unread = _unread_columns(table, listed, bad_cells, times if table.append_only else rows["id"])
    page = account.spool.write(rows.with_columns(pl.Series(UNREAD, unread, pl.List(pl.String))))
    missing = {id_ for id_, is_listed in stored_ids.items() if is_listed}.difference(rows["id"])
    notices = dict(notices_of(listed.listing, bad_cells))
    if listed.only_new and table.node != THUMBNAILS.node:
        # What was wrong with the objects that were not read again is still wrong.
        earlier = context.due(account.id).history(config).notices
        notices |= {notice.cause: notice.message for notice in earlier}
    if not listed.is_partial and (left_out := await still_listed(account.client, table, missing)):
        notices["left_out"] = (
            f"Meta's listing left out {name_some(sorted(left_out))}, which it still has. Their "
            "stored rows stay until the next sync."
        )
        return _Staged(path, account.id, page, rows.height, 0, True, notices)
    if listed.is_partial:
        count = len({*stored_ids, *rows["id"]})
        # Without a new row, the stored ones need not be written again.
        return _Staged(path, account.id, page if rows.height else None, count, 0, True, notices)
    return _Staged(path, account.id, page, rows.height, len(missing), False, notices)


def _unread_columns(
    table: ObjectTable, listed: Listed, bad_cells: list[BadCell], ids: Iterable[str]
) -> list[list[str]]:
    fields: dict[str | None, set[str]] = defaultdict(set)
    lacking: list[Skipped | BadCell] = [*listed.listing.skipped, *bad_cells]
    for each in lacking:
        fields[each.object_id].add(each.field)
    for object_id in listed.light_only:
        fields[object_id] |= set(table.fields) - set(table.light_fields)
    return [table.columns_from(fields[None] | fields[object_id]) for object_id in ids]


def _load(context: SyncContext, config: _Config, read: list[_Staged], stored: _StoredIds) -> Load:
    path, table = config.path, config.table
    events: list[Event] = []
    incomplete, known_columns = [], {}
    for staged in read:
        account, due = staged.account, context.due(staged.account)
        days, today, fields = due.until_today, due.today, fields_read(table)
        events.append(
            context.event(Read, path, account, days, today=today, rows=staged.rows, fields=fields)
        )
        # Any later read ends a notice on this day. Today may move back once the zone is known.
        day = Days.of([days.first])
        for cause, message in staged.notices.items():
            events.append(context.event(Notice, path, account, day, cause=cause, message=message))
        history = due.history(config)
        if history.reads:
            lacking = table.columns_from(unread_fields(history.notices))
            known_columns[account] = history.reads[0].fields.difference(lacking)
        since = min((m.since for m in history.mismatches), default=context.read_at)
        listed = sum(stored.get(account, {}).values())
        if staged.is_partial:
            incomplete.append(account)
        elif not table.append_only and is_short_listing(
            listed, staged.missing, context.read_at - since
        ):
            incomplete.append(account)
            cause = MismatchCause.SHORT_LISTING
            events.append(
                context.event(Mismatch, path, account, days, today=today, since=since, cause=cause)
            )

    scope = Scope(
        {staged.account: Slice(context.read_at) for staged in read if staged.page is not None}
    )
    rows = context.state.rows(config).filter(scope.contains())
    if pages := [staged.page for staged in read if staged.page is not None]:
        snapshot = context.state.snapshots.get(path)
        new_columns = table.schema.keys() - (snapshot.schema if snapshot else table.schema).keys()
        reading = Reading(context.read_at, incomplete, known_columns, new_columns)
        rows = merged(table, rows, scan_spooled(pages, table.schema), reading)
    return Load(config, rows, scope, events)
