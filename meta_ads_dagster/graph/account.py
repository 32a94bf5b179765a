"""One ad account: its objects, its quota and its deadline."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import partial

from meta_ads_dagster.graph.errors import AccessDenied, OutOfTime, ReadFailed, Refused, TooMuchData
from meta_ads_dagster.graph.filters import DELETED, LEVEL_OF_EDGE, Filter, every_status, one_of
from meta_ads_dagster.graph.http.bodies import Row, parse_object
from meta_ads_dagster.graph.http.channel import Channel
from meta_ads_dagster.graph.http.faults import DELETED_NOT_LISTED
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.http.transport import Params
from meta_ads_dagster.graph.http.usage import Tier
from meta_ads_dagster.graph.objects.listing import Listing, read_listing
from meta_ads_dagster.graph.objects.pictures import Picture, download_pictures
from meta_ads_dagster.graph.objects.salvage import Skipped
from meta_ads_dagster.graph.objects.source import Source
from meta_ads_dagster.graph.pages import PageClient

_IDS_PER_CALL = 250  # Keeps the URL under 8 kB.
_LIGHT_PAGE = 5000
_CREATIVES = "adcreatives"
_CREATIVES_TOO_HEAVY = "adcreatives too heavy"
# Meta's thumbnails are 64 pixels wide unless asked for otherwise.
_LARGE_THUMBNAILS = "creative.thumbnail_width(600).thumbnail_height(600)"


class AccountClient:
    """Reads one ad account. Get one from `GraphClient.account`."""

    def __init__(
        self,
        account_id: str,
        channel: Channel,
        time_limit: float | None,
        open_page: Callable[[str, "AccountClient"], PageClient],
    ) -> None:
        self.id = account_id
        self.path = f"act_{account_id}"
        self.channel = channel
        self.other_channels: list[Channel] = []
        self._open_page = open_page
        self._deadline = math.inf if time_limit is None else channel.clock.now() + time_limit
        self._has_begun = False
        self._lists_deleted = True

    @property
    def memory(self) -> AccountMemory:
        """What to hand to the next client of this account."""
        return self.channel.memory

    @property
    def calls(self) -> int:
        """Requests sent for this account, failed ones included."""
        return sum(channel.calls for channel in (self.channel, *self.other_channels))

    @property
    def waited(self) -> float:
        """Seconds during which this account's calls were held back."""
        return self.channel.throttle.waited

    @property
    def tier(self) -> Tier | None:
        """The access tier, once a header has shown it."""
        return self.memory.tier

    @property
    def version_warning(self) -> str | None:
        """What to tell the user, if Meta has warned of the API version or answered from another."""
        return self.channel.version_warning

    def begin_window(self) -> None:
        """Raises `OutOfTime` past the deadline, but never the first time: each run must advance."""
        if self._has_begun and self.channel.clock.now() >= self._deadline:
            raise OutOfTime(f"The time for {self.path} in this run was up before these days")
        self._has_begun = True

    def page(self, page_id: str) -> PageClient:
        """The client of a Facebook Page that the account's ads use."""
        return self._open_page(page_id, self)

    async def account_of(self, ad_id: str) -> str | None:
        """The account of an ad, which may be another than this one."""
        ad = await self.channel.call(ad_id, {"fields": "account_id"}, parse_object)
        return str(ad.get("account_id") or "") or None

    async def node(self, fields: Sequence[str]) -> Listing:
        """The account itself, as one row."""
        # Reading its name is the dependable test of access to an account.
        return await read_listing(Source(self.channel, self.path, "name"), fields, 1)

    async def objects(
        self,
        edge: str,
        fields: Sequence[str],
        *,
        filtering: Iterable[Filter] = (),
        params: Params | None = None,
        page_size: int = 500,
        expansion: str | None = None,
        first_page_only: bool = False,
    ) -> Listing:
        """Every object of an edge, archived and deleted ones included where Meta allows.

        Args:
            expansion: a field of the edge, such as `creative`, whose objects to list instead.
            first_page_only: try the edge out rather than read it.
        """
        filters = list(filtering)
        anchor = "id" if "id" in fields or not fields else fields[0]

        async def read(*statuses: Filter) -> Listing:
            query = {**(params or {}), "filtering": [*statuses, *filters] or None}
            source = Source(self.channel, f"{self.path}/{edge}", anchor, query, expansion)
            return await read_listing(
                source,
                fields,
                page_size,
                first_page_only=first_page_only,
                drops_heavy_fields=edge != _CREATIVES,
            )

        level = LEVEL_OF_EDGE.get(edge)
        if level is None:
            return await read()
        if self._lists_deleted:
            try:
                return await read(every_status(level))
            except Refused as error:
                if error.subcode != DELETED_NOT_LISTED:
                    raise
                self._lists_deleted = False
        return await read(every_status(level, deleted=False))

    async def creatives(
        self, fields: Sequence[str], *, page_size: int = 500, first_page_only: bool = False
    ) -> Listing:
        """Every creative or, where Meta will not list them, those that an ad uses."""
        read = partial(
            self.objects, fields=fields, page_size=page_size, first_page_only=first_page_only
        )
        now = self.channel.clock.now()
        reason = f"Meta finds {self.path}/{_CREATIVES} too heavy at every page size"
        if not self.memory.recall(_CREATIVES_TOO_HEAVY, now):
            try:
                return await read(_CREATIVES)
            except TooMuchData:
                self.memory.learn(_CREATIVES_TOO_HEAVY, 1, now)
            except (AccessDenied, Refused) as error:
                reason = error.problem
        return replace(await read("ads", expansion="creative"), partial_reason=reason)

    async def creatives_in_use(self, *, first_page_only: bool = False) -> list[tuple[str, Row]]:
        """The id of each ad's creative, with the ad's `id` and `updated_time`."""
        ads = await self.objects(
            "ads",
            ("id", "creative", "updated_time"),
            page_size=1 if first_page_only else _LIGHT_PAGE,
            first_page_only=first_page_only,
        )
        for each in ads.skipped:
            if each.field == "creative" and each.object_id is None:
                raise Refused(each.reason, hint=AccessDenied.hint)
        return [
            (str(ad["creative"]["id"]), ad)
            for ad in ads.rows
            if "id" in ad and isinstance(ad.get("creative"), dict) and "id" in ad["creative"]
        ]

    async def creatives_of(
        self, ad_ids: Iterable[str], fields: Sequence[str], expansion: str = "creative"
    ) -> Listing:
        """The creatives of these ads."""
        rows: dict[str, Row] = {}
        skipped: list[Skipped] = []
        for some in _id_filters("ad", ad_ids):
            listing = await self.objects("ads", fields, filtering=[some], expansion=expansion)
            rows.update((row["id"], row) for row in listing.rows)
            skipped += listing.skipped
        return Listing(list(rows.values()), list(dict.fromkeys(skipped)))

    async def thumbnails(self, ad_ids: Iterable[str]) -> dict[str | None, Picture | ReadFailed]:
        """By id, the picture of each of these ads' creatives, or why it could not be had.

        The key None has a refusal that concerns them all.
        """
        listing = await self.creatives_of(ad_ids, ("id", "thumbnail_url"), _LARGE_THUMBNAILS)
        urls = {
            str(r["id"]): str(r["thumbnail_url"]) for r in listing.rows if r.get("thumbnail_url")
        }
        pictures = await download_pictures(self.channel.connection, urls.values())
        refused = {each.object_id: Refused(each.reason) for each in listing.skipped}
        found: dict[str | None, Picture | ReadFailed] = {
            id_: pictures[url] for id_, url in urls.items()
        }
        return found | refused

    async def living(self, level: str, ids: Iterable[str]) -> set[str]:
        """Those of these campaigns, ad sets or ads that still exist and are not deleted."""
        asked = set(ids)
        found: set[str] = set()
        for some in _id_filters(level, asked):
            rows = await self._statuses(level, [every_status(level, deleted=False), some])
            found.update(row["id"] for row in rows if row.get("effective_status") != DELETED)
        return found.intersection(asked)

    async def deleted(self, level: str) -> list[Row]:
        """The `id`, `created_time` and `updated_time` of deleted objects, if Meta lists them."""
        only_deleted = one_of(f"{level}.effective_status", [DELETED])
        try:
            rows = await self._statuses(level, [only_deleted], "created_time", "updated_time")
        except (AccessDenied, Refused):
            return []
        return [row for row in rows if row.pop("effective_status", None) == DELETED]

    async def enabled_features(self) -> dict[str, date | None]:
        """The opt-in breakdowns that are on, each with its first day. Empty if Meta won't say."""
        try:
            listing = await self.objects("insights/feature-settings", ())
        except (AccessDenied, Refused):
            return {}
        return {
            row["feature_name"]: _day(row.get("insights_effective_date"))
            for row in listing.rows
            if "feature_name" in row and str(row.get("status")).lower() == "enabled"
        }

    async def _statuses(self, level: str, filters: list[Filter], *more: str) -> list[Row]:
        source = Source(self.channel, f"{self.path}/{level}s", "id", {"filtering": filters})
        return (await read_listing(source, ("id", "effective_status", *more), _LIGHT_PAGE)).rows


def _id_filters(level: str, ids: Iterable[str]) -> Iterator[Filter]:
    asked = sorted(set(ids))
    for start in range(0, len(asked), _IDS_PER_CALL):
        yield one_of(f"{level}.id", asked[start : start + _IDS_PER_CALL])


def _day(value: object) -> date | None:
    try:
        return date.fromisoformat(str(value)[:10])
    except ValueError:
        return None
