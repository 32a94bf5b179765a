"""The ledger's events: what a sync read, failed to read or found out."""

import hashlib
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import StrEnum
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from meta_ads_dagster.catalog import MEASURES, Report, Table
from meta_ads_dagster.graph import AccountMemory
from meta_ads_dagster.lake import NO_DAYS, Days

NEVER = datetime.min.replace(tzinfo=UTC)
_EARLIEST_ZONE_HOURS = 14


class Cause(StrEnum):
    """Why a read failed."""

    TOKEN = "token"
    ACCESS = "access"
    REFUSED = "refused"
    THROTTLED = "throttled"
    UNAVAILABLE = "unavailable"
    TOO_MUCH_DATA = "too_much_data"
    BAD_VALUE = "bad_value"
    DEFINITION = "definition"
    LAKE = "lake"
    RATES = "rates"


class MismatchCause(StrEnum):
    """Why an answer probably does not reconcile."""

    EMPTY_ANSWER = "empty_answer"
    EMPTY_TOTALS = "empty_totals"
    FELL_SHORT = "fell_short"
    CONVERSIONS = "no_purchases"
    EXCESS = "excess"
    BREAKDOWN = "breakdown"
    DELETED = "deleted"
    SHORT_LISTING = "short_listing"


class Event(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """An event that concerns no one table or account leaves that field empty."""

    at: datetime
    run_id: str = ""
    table_path: str = ""
    account_id: str = ""
    days: Days = NO_DAYS


class Read(Event, frozen=True, kw_only=True):
    """The table holds what Meta answered for these days. `at` is when the read began."""

    today: date
    rows: int = 0
    fields: frozenset[str] = frozenset()
    """The fields and attribution windows that were asked for."""
    version: int = -1
    """The Delta commit that holds the rows."""
    source_versions: tuple[int, ...] = ()
    """For a derived table, the Delta versions of its sources that it was built from."""
    is_withheld: bool = False
    """The days had delivery, yet an opt-in breakdown answered with no rows."""
    is_provisional: bool = False
    """The totals were empty, and no other answer has confirmed that yet."""


class Failure(Event, frozen=True, kw_only=True):
    """These days could not be loaded."""

    cause: Cause
    message: str


class Mismatch(Event, frozen=True, kw_only=True):
    """Meta's answer for one bucket did not reconcile. The amounts are the totals less the rows."""

    today: date
    cause: MismatchCause
    since: datetime
    """When this bucket first failed to reconcile."""
    spend: Decimal = Decimal()
    impressions: int = 0
    conversion_value: Decimal = Decimal()
    currency: str = ""
    is_held_back: bool = False
    """The answer was not written, and the stored rows stay."""
    stored_rows_match: bool = False
    """The rows that stay do reconcile with the totals."""


class Restatement(Event, frozen=True, kw_only=True):
    """The account's totals for these days changed, so earlier reads of them are out of date."""

    spend: Decimal | None = None
    """The change in spend. None if the days had no finished earlier reading to compare with."""
    currency: str = ""


class Notice(Event, frozen=True, kw_only=True):
    """Something that a read of these days had to say. A later read of them ends it."""

    cause: str
    message: str


class Invalidation(Event, frozen=True, kw_only=True):
    """The table no longer holds what earlier reads put there.

    Without an account it concerns all accounts, and without days all days.
    """

    message: str = ""
    spared_read_at: datetime | None = None
    """When the step that found the loss began. That step writes its own rows afterwards."""

    def voids(self, event: Event) -> bool:
        """Whether the event describes the table as it was before the loss."""
        return event.at < self.at and event.at != self.spared_read_at


class Write(Event, frozen=True, kw_only=True):
    """A version of a table that the ledger accounts for. No identity means no table."""

    identity: str = ""
    version: int = -1
    files_digest: str = ""


class Rebuild(Event, frozen=True, kw_only=True):
    """A derived table was built anew from all that its sources hold."""

    options: str = ""


class Audit(Event, frozen=True, kw_only=True):
    """The account's totals were compared for all of its history."""

    today: date


class Start(Event, frozen=True, kw_only=True):
    """The first day of tables that have no start date, as the first sync pinned it."""


class Purge(Event, frozen=True, kw_only=True):
    """An account was purged. Its id is among the things that a purge removes, hence the digest."""

    account_digest: str


class AccountState(Event, frozen=True, kw_only=True):
    """What is remembered about an ad account from one run to the next."""

    name: str = ""
    currency: str = ""
    timezone_name: str = ""
    timezone_offset_hours_utc: float = _EARLIEST_ZONE_HOURS
    """Until Meta has told, the account may be wherever the day begins first."""
    described_at: datetime = NEVER
    surveyed_days: Days = NO_DAYS
    """The days for which Meta was asked a second time whether the account had delivery."""
    active_days: Days = NO_DAYS
    """Those of `surveyed_days` on which it had."""
    memory: AccountMemory = msgspec.field(default_factory=AccountMemory)
    calls: int = 0
    """Made in the step that wrote this."""
    seconds_throttled: float = 0

    def date_at(self, moment: datetime) -> date:
        """Meta's days are those of the account's own time zone."""
        try:
            return moment.astimezone(ZoneInfo(self.timezone_name)).date()
        except (ZoneInfoNotFoundError, ValueError):
            offset = timedelta(hours=self.timezone_offset_hours_utc)
            return moment.astimezone(timezone(offset)).date()


def account_digest(account: str) -> str:
    return hashlib.sha256(account.encode()).hexdigest()[:16]


@cache
def fields_read(table: Table) -> frozenset[str]:
    """What a read for this table asks Meta for, as `Read.fields` keeps it."""
    if not isinstance(table, Report):
        return frozenset(name for name in table.schema if not name.startswith("_"))
    keeps_windows = table.action_lists and table.action_columns != "map"
    keys = table.action_entry.to_schema() if keeps_windows else ()
    return frozenset((*(name for name in table.schema if name in MEASURES), *keys))
