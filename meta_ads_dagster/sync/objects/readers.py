"""Asking Meta for the objects of one table, in as few calls as will do.

Each table in the catalog names one of these readers.
"""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import ClassVar, NamedTuple

from meta_ads_dagster.catalog.object_table import ObjectTable, Reader
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.errors import AccessDenied, ReadFailed, Refused
from meta_ads_dagster.graph.filters import updated_after
from meta_ads_dagster.graph.objects.listing import Listing
from meta_ads_dagster.graph.objects.pictures import Picture
from meta_ads_dagster.graph.objects.salvage import Skipped
from meta_ads_dagster.ledger.events import fields_read
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.planning.request import Mode
from meta_ads_dagster.sync.accounts import Account, described
from meta_ads_dagster.sync.objects.forms import FormsReader
from meta_ads_dagster.sync.objects.leads import LeadsReader
from meta_ads_dagster.sync.objects.normalize import timestamp_or_none
from meta_ads_dagster.sync.objects.shared import SharedReader

MOST_PICTURES_PER_SYNC = 500
"""For one account. They are held in memory, and the newest ads come first."""

_PAGE_SIZE = 500
_LIGHT_PAGE_SIZE = 5000
_TRIAL_PAGE_SIZE = 5
_FEW_CREATIVES = 100
# Meta may record a change a while after it was made, and our clock may be ahead of Meta's.
_OVERLAP = timedelta(days=1)
_INCREMENTAL_MODES = (Mode.REFRESH, Mode.REPAIR)


class Listed(NamedTuple):
    listing: Listing
    light_only: Collection[str] = ()
    """The ids of the objects that were not edited, and so have only their light fields."""
    only_new: bool = False
    """Whether it leaves out objects that are stored already."""
    keeps_notices: bool = False
    """Whether what was wrong with those objects is still wrong."""

    @property
    def is_partial(self) -> bool:
        """Whether an object may be missing from it and still be listed by Meta."""
        return self.only_new or self.listing.partial_reason is not None


@dataclass(frozen=True)
class ListingReader:
    """Lists all of an edge. The other readers differ from it only where they must."""

    config: TableConfig[ObjectTable]

    comes_first: ClassVar[bool] = False
    """Whether a denial here spares the calls for the account's other tables."""
    accounts_at_once: ClassVar[int | None] = None
    """Set if its rows are so large that only a few accounts' may be in memory."""
    lists_again: ClassVar[bool] = True
    """Whether a second listing is worth its calls, if a whole one lacks a stored object."""

    @property
    def table(self) -> ObjectTable:
        return self.config.table

    @property
    def edge(self) -> str:
        return self.table.edge or ""

    async def read(self, account: Account, due: Due, stored_ids: Collection[str]) -> Listed:
        return Listed(await self._list(account.client, _PAGE_SIZE))

    async def trial(self, client: AccountClient) -> Listing:
        """The first few objects, asked for as a sync would. Raises `MetaError`."""
        return await self._list(client, _TRIAL_PAGE_SIZE, first_page_only=True)

    async def still_listed(self, client: AccountClient, ids: set[str]) -> set[str]:
        """The ids that a second listing has. A page may skip objects while others change."""
        if self.lists_again:
            with suppress(ReadFailed):
                again = await client.objects(self.edge, ["id"], page_size=_LIGHT_PAGE_SIZE)
                return ids.intersection(row["id"] for row in again.rows)
        return set()

    def calls(self, objects: int, mode: Mode) -> int:
        """About how many calls it takes to read an account that had this many objects."""
        return max(math.ceil(objects / _PAGE_SIZE), 1)

    async def _list(
        self, client: AccountClient, size: int, *, first_page_only: bool = False
    ) -> Listing:
        fields = self.table.fields
        return await client.objects(
            self.edge, fields, page_size=size, first_page_only=first_page_only
        )


def changed_since(config: TableConfig[ObjectTable], due: Due) -> datetime | None:
    """The moment before which nothing needs reading again, if there is one."""
    history = due.history(config)
    if not history.reads or history.held or due.request.mode not in _INCREMENTAL_MODES:
        return None
    last = history.reads[0]
    # A field that was just added has to be read for every object.
    is_whole = last.fields >= fields_read(config.table) and last.at <= due.request.now
    return last.at - _OVERLAP if is_whole else None


class _AccountReader(ListingReader):
    comes_first = True
    lists_again = False

    async def read(self, account: Account, due: Due, stored_ids: Collection[str]) -> Listed:
        listing = await self.trial(account.client)
        account.state = described(account.state, listing.rows, account.read_at)
        return Listed(listing)

    async def trial(self, client: AccountClient) -> Listing:
        return await client.node(self.table.fields)


class _EditedReader(ListingReader):
    """Reads heavy fields only of what was edited, and light ones of all, in large pages.

    A status that is inherited from a parent changes without `updated_time` moving.
    """

    async def read(self, account: Account, due: Due, stored_ids: Collection[str]) -> Listed:
        # What fits in one page is cheapest read whole.
        if len(stored_ids) > _PAGE_SIZE and (since := changed_since(self.config, due)):
            client, table, edge = account.client, self.table, self.edge
            light = await client.objects(edge, table.light_fields, page_size=_LIGHT_PAGE_SIZE)
            recent = [updated_after(edge, int(since.timestamp()))]
            edited = await client.objects(
                edge, table.fields, filtering=recent, page_size=_PAGE_SIZE
            )
            unedited = {row["id"] for row in light.rows} - {row["id"] for row in edited.rows}
            if unedited.issubset(stored_ids):
                rows = [row for row in light.rows if row["id"] in unedited] + edited.rows
                return Listed(Listing(rows, light.skipped + edited.skipped), unedited)
        return await super().read(account, due, stored_ids)

    def calls(self, objects: int, mode: Mode) -> int:
        if objects > _PAGE_SIZE and mode in _INCREMENTAL_MODES:
            return math.ceil(objects / _LIGHT_PAGE_SIZE) + 1
        return super().calls(objects, mode)


class _CreativesReader(ListingReader):
    """Creatives hardly change, so of many only those of new or edited ads are read.

    Meta fills in a new creative's post and status a while after it is made.
    """

    lists_again = False

    async def read(self, account: Account, due: Due, stored_ids: Collection[str]) -> Listed:
        if len(stored_ids) > _FEW_CREATIVES and (since := changed_since(self.config, due)):
            # A token that may not read the ads may still read the creatives.
            with suppress(AccessDenied, Refused):
                ads = {
                    creative_id: ad["id"]
                    for creative_id, ad in await account.client.creatives_in_use()
                    if creative_id not in stored_ids
                    or (timestamp_or_none(ad.get("updated_time")) or since) > since
                }
                new = await account.client.creatives_of(ads.values(), self.table.fields)
                return Listed(new, only_new=True, keeps_notices=True)
        return await super().read(account, due, stored_ids)

    def calls(self, objects: int, mode: Mode) -> int:
        is_incremental = objects > _FEW_CREATIVES and mode in _INCREMENTAL_MODES
        return 2 if is_incremental else super().calls(objects, mode)

    async def _list(
        self, client: AccountClient, size: int, *, first_page_only: bool = False
    ) -> Listing:
        fields = self.table.fields
        return await client.creatives(fields, page_size=size, first_page_only=first_page_only)


class _PicturesReader(ListingReader):
    """Gives a row for each creative in use that has no stored picture yet."""

    accounts_at_once = 4

    async def read(self, account: Account, due: Due, stored_ids: Collection[str]) -> Listed:
        return Listed(await self._fetch(account.client, stored_ids), only_new=True)

    async def trial(self, client: AccountClient) -> Listing:
        return await self._fetch(client, (), first_page_only=True)

    def calls(self, objects: int, mode: Mode) -> int:
        return 2

    async def _fetch(
        self, client: AccountClient, stored_ids: Collection[str], *, first_page_only: bool = False
    ) -> Listing:
        in_use = await client.creatives_in_use(first_page_only=first_page_only)
        ads = {creative_id: ad["id"] for creative_id, ad in in_use if creative_id not in stored_ids}
        pictures = await client.thumbnails(list(ads.values())[:MOST_PICTURES_PER_SYNC])
        listing = Listing([], [])
        for creative_id, picture in pictures.items():
            if isinstance(picture, Picture):
                row = {"content_type": picture.content_type, "image": picture.content}
                listing.rows.append({"id": creative_id} | row)
            else:
                listing.skipped.append(Skipped("image", creative_id, picture.problem))
        reason = f"A sync fetches up to {MOST_PICTURES_PER_SYNC} pictures, and the next goes on"
        for creative_id in list(ads)[MOST_PICTURES_PER_SYNC:]:
            listing.skipped.append(Skipped("image", creative_id, reason))
        return listing


class _EventsReader(ListingReader):
    async def read(self, account: Account, due: Due, stored_ids: Collection[str]) -> Listed:
        start = datetime.combine(due.start(self.config), time(), UTC) - _OVERLAP
        params = {"since": int((changed_since(self.config, due) or start).timestamp())}
        listing = await account.client.objects(self.edge, self.table.fields, params=params)
        return Listed(listing, only_new=True)

    def calls(self, objects: int, mode: Mode) -> int:
        return 1 if mode in _INCREMENTAL_MODES else super().calls(objects, mode)


_READERS: dict[Reader, type[ListingReader | SharedReader]] = {
    Reader.ACCOUNT: _AccountReader,
    Reader.LISTING: ListingReader,
    Reader.EDITED: _EditedReader,
    Reader.CREATIVES: _CreativesReader,
    Reader.PICTURES: _PicturesReader,
    Reader.EVENTS: _EventsReader,
    Reader.FORMS: FormsReader,
    Reader.LEADS: LeadsReader,
}


def reader_of(config: TableConfig[ObjectTable]) -> ListingReader | SharedReader:
    return _READERS[config.table.reader](config)
