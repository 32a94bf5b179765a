"""The ledger's events: what a sync read, failed to read or found out."""

import json
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum, StrEnum, auto
from functools import cache
from typing import ClassVar, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from meta_ads_dagster.catalog.insights_fields import MEASURES
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.lake.days import NO_DAYS, Days

NEVER = datetime.min.replace(tzinfo=UTC)
WAIT = timedelta(hours=24)
"""How long Meta must stand by a held-back answer before it is published."""
LARGE_SHARE = 0.2
"""From this share on, a figure's change is sharp, and a mismatch leaves nothing to judge by."""
GENERATION = 10**9
"""A revision is a table's Delta version, plus this for each time that the table began anew."""
EVENTS_PER_COMMIT = 10**7
_EARLIEST_ZONE_HOURS = 14


class Sums(NamedTuple):
    """What the rows of one account and day, or longer bucket, add up to."""

    spend: float = 0
    impressions: float = 0
    actions: float = 0
    """Of all types together. The types overlap, so this serves only to compare."""
    purchases: float = 0
    revenue: float = 0
    leads: float = 0
    clicks: float = 0

    @classmethod
    def of(cls, parts: Iterable["Sums"]) -> "Sums":
        return cls(*map(sum, zip(*parts, strict=True)))


ZERO = Sums()


class Extent(Enum):
    """How much a cause of failure takes with it."""

    ACCOUNT = auto()
    TABLE = auto()
    DAYS = auto()


class Cause(StrEnum):
    """Why a read failed."""

    TOKEN = "token"
    ACCESS = "access"
    REFUSED = "refused"
    THROTTLED = "throttled"
    OUT_OF_TIME = "out_of_time"
    UNAVAILABLE = "unavailable"
    TOO_MUCH_DATA = "too_much_data"
    DEFINITION = "definition"
    LAKE = "lake"
    RATES = "rates"

    @property
    def extent(self) -> Extent:
        return _CAUSES[self][0]

    @property
    def headline(self) -> str:
        return _CAUSES[self][1]


_CAUSES = {
    Cause.TOKEN: (Extent.ACCOUNT, "The access token does not work"),
    Cause.ACCESS: (Extent.ACCOUNT, "Meta denies access to some ad accounts"),
    Cause.THROTTLED: (Extent.ACCOUNT, "Meta's rate limit stopped a load"),
    Cause.OUT_OF_TIME: (Extent.ACCOUNT, "A load ran out of time"),
    Cause.UNAVAILABLE: (Extent.ACCOUNT, "Meta is not answering"),
    Cause.REFUSED: (Extent.TABLE, "Meta refuses a request"),
    Cause.DEFINITION: (Extent.TABLE, "A table's definition has changed"),
    Cause.LAKE: (Extent.TABLE, "The lake cannot be read or written"),
    Cause.TOO_MUCH_DATA: (Extent.DAYS, "A report is too large for Meta"),
    Cause.RATES: (Extent.DAYS, "Exchange rates are missing"),
}


class Flaw(StrEnum):
    """What is wrong with an answer."""

    EMPTY = "empty_answer"
    EMPTY_COLUMN = "empty_column"
    SHORT = "fell_short"
    EXCESS = "excess"
    CONVERSIONS = "no_purchases"
    BREAKDOWN = "breakdown"
    """It falls short, while another report of its level does not."""
    DELETED = "deleted"
    """It falls short, and the account has deleted ads that Meta gives no rows for."""
    SHORT_LISTING = "short_listing"


class Event(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """An event that concerns no one table or account leaves that field empty.

    Of two events, the later one has the higher revision, or else the higher sequence. A clock
    only measures waits.
    """

    table_path: str = ""
    account_id: str = ""
    days: Days = NO_DAYS
    revision: int = -1
    """The table's revision for which the event holds."""
    sequence: int = 0
    """Its place in the ledger: the ledger's Delta version, times `EVENTS_PER_COMMIT`, and up."""
    began: int = -1
    """The ledger's Delta version when the step began that recorded it."""
    at: datetime = NEVER
    run_id: str = ""

    @property
    def is_stored(self) -> bool:
        """The events of an account that Meta does not know are reported, and never stored."""
        return bool(self.sequence)


class Read(Event, frozen=True, kw_only=True):
    """The table holds what Meta answered for these days."""

    today: date
    rows: int = 0
    fields: frozenset[str] = frozenset()
    """The fields and attribution windows that were asked for."""
    totals_revision: int = -1
    """For a report, the revision of the totals that judged it."""
    unsettled: Days = NO_DAYS
    """The days that Meta could still restate."""
    is_withheld: bool = False
    """The days had delivery, yet an opt-in breakdown answered with no rows."""
    is_unconfirmed: bool = False
    """It is a first answer that is empty or lacks a figure, and no other has agreed yet."""
    is_imported: bool = False
    """The rows are another connector's."""

    @property
    def is_survey(self) -> bool:
        """Whether it only asked which days had delivery, and so stored no rows."""
        return not (self.fields or self.is_imported)


class Cursor(Event, frozen=True, kw_only=True):
    """How far the table's reader has come, in the reader's own format. Only the newest counts."""

    cursor: str


class ReadAgain(Event, frozen=True, kw_only=True):
    """A reason to read these days again, at doubling intervals."""

    since: datetime
    """When an answer first gave this reason."""
    figures: str = "{}"
    """JSON: `Sums` by each bucket's first day."""

    @property
    def by_day(self) -> dict[date, Sums]:
        found = ((date.fromisoformat(day), sums) for day, sums in json.loads(self.figures).items())
        return {day: Sums(*sums) for day, sums in found if day in self.days}


def as_figures(by_day: Mapping[date, Sums]) -> str:
    """The reverse of `ReadAgain.by_day`."""
    rounded = {str(day): [round(each, 6) or 0 for each in sums] for day, sums in by_day.items()}
    return json.dumps(rounded, separators=(",", ":"))


class HeldBack(ReadAgain, frozen=True, kw_only=True):
    """The stored rows stay in place of Meta's answer. The figures are what the answer lacks."""

    today: date
    totals_revision: int = -1
    cause: Flaw
    columns: str = ""
    """Those that the answer leaves empty, or whose sums it changes sharply."""
    accepted_at: datetime | None = None
    """From when the same answer is published. None if only `meta-ads accept` publishes it."""
    currency: str = ""


class Mismatch(ReadAgain, frozen=True, kw_only=True):
    """The published rows do not add up to the totals. The figures are the totals less the rows."""

    cause: Flaw
    share: float = 0
    """The largest difference, as a share of its total."""
    is_settled: bool = False
    needs_attention: bool = True
    currency: str = ""


class SecondLook(ReadAgain, frozen=True, kw_only=True):
    """The answer was published, but a lasting fault at Meta may have caused it.

    The figures are those of the rows that it replaced, if there were any.
    """


class Failure(Event, frozen=True, kw_only=True):
    """These days could not be loaded."""

    cause: Cause
    message: str
    code: int | None = None
    """With `subcode`, Meta's own name for the error."""
    subcode: int | None = None
    variables: frozenset[str] = frozenset()
    """For a rejected token, the variables that hold it."""

    @property
    def likeness(self) -> tuple[object, ...]:
        """Equal for failures that one remedy ends, in whichever accounts they are."""
        codes = (self.cause, self.code, self.subcode, self.variables)
        if self.cause.extent is Extent.ACCOUNT:
            return codes
        # Meta's messages differ from call to call, whereas the connector's own do not.
        return *codes, self.message if self.code is None else self.table_path


class Notice(Event, frozen=True, kw_only=True):
    """Something that a read of these days had to say. A later read of them ends it."""

    cause: str
    message: str
    fields: frozenset[str] = frozenset()
    """Those that the read lacked, for one object or for all."""

    SHORTFALL: ClassVar[str] = "shortfall"
    """The cause that needs attention: Meta gives far fewer rows than it counts elsewhere."""


class Change(Event, frozen=True, kw_only=True):
    """A commit changed these days, so whatever was read or judged before it is due.

    It is a restatement of the totals, or a commit whose run has not recorded its reads. It also
    makes the rest of an answer due, once a part of that answer has turned out to be wrong.
    """

    spend: Decimal | None = None
    """For a restatement of days that had been read after their end, the change in spend."""
    revenue: Decimal | None = None
    currency: str = ""


class Invalidation(Event, frozen=True, kw_only=True):
    """The table no longer holds what earlier reads put there. No account means every account."""

    message: str = ""


class DamagedFile(Invalidation, frozen=True, kw_only=True):
    """A data file was taken out of the table. If it comes back, so do its rows and their reads."""

    file: str
    is_over: bool = False
    """It has come back."""
    needs_attention: bool = True
    """False once the user has accepted the loss."""


class Write(Event, frozen=True, kw_only=True):
    """A version of a table that the ledger accounts for. No identity means no table."""

    identity: str = ""
    files_digest: str = ""
    is_migrated: bool = False
    """It comes from an earlier format, which names no imports, so the table is asked for them."""


class Build(Event, frozen=True, kw_only=True):
    """A derived table is up to date with these revisions of its sources.

    With an account, it only names what the build was told: the days that are held back, and in
    `loaded` those that are loaded.
    """

    loaded: Days = NO_DAYS
    rows: int = 0
    sources: str = "{}"
    """JSON: each source's revision, by its folder."""
    options: str = ""
    """A digest of all else that shapes the rows."""


class Refresh(Event, frozen=True, kw_only=True):
    """A refresh of these tables began. It is stored before anything is read.

    Whatever stops the refresh, a lookback that was read before `began` thus stays due.
    """

    tables: frozenset[str]
    is_audit: bool = False

    def covers(self, other: "Refresh") -> bool:
        """Whether this one makes due all that the other does."""
        is_wider = self.tables >= other.tables and self.is_audit >= other.is_audit
        return is_wider and self.began >= other.began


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


@cache
def fields_read(table: Table) -> frozenset[str]:
    """What a read for this table asks Meta for, as `Read.fields` keeps it."""
    if not isinstance(table, Report):
        return frozenset(name for name in table.schema if not name.startswith("_"))
    keeps_windows = table.action_lists and table.action_columns != "map"
    keys = table.action_entry.to_schema() if keeps_windows else ()
    return frozenset((*(name for name in table.schema if name in MEASURES), *keys))
