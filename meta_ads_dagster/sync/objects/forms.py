"""Finding the lead forms behind the accounts' ads, and the reader of `lead_forms`."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

import msgspec
import polars as pl

from meta_ads_dagster.catalog.leads import LEAD_FORMS
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.errors import AccessDenied, ReadFailed, Refused
from meta_ads_dagster.graph.http.bodies import Row
from meta_ads_dagster.graph.insights.fetcher import PageList
from meta_ads_dagster.graph.insights.queries import InsightsQuery, Period
from meta_ads_dagster.graph.insights.read import read_insights
from meta_ads_dagster.graph.objects.listing import Listing
from meta_ads_dagster.graph.objects.salvage import Skipped
from meta_ads_dagster.graph.pages import MissingPermission, PageClient
from meta_ads_dagster.graph.running import together
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.planning.request import Mode
from meta_ads_dagster.sync.objects.normalize import parse_objects
from meta_ads_dagster.sync.objects.owners import owners_of_forms
from meta_ads_dagster.sync.objects.page_use import COLUMNS, accounts_by, ads_with_pages
from meta_ads_dagster.sync.objects.shared import Outcome, ReadInput, SharedRead, SharedReader
from meta_ads_dagster.wording import name_some

KEPT_BY_META = timedelta(days=90)

_ACTIONS = pl.List(pl.Struct({"action_type": pl.String, "value": pl.String}))
_ACTIONS_BY_AD = InsightsQuery(
    level="ad",
    fields=("ad_id", "actions"),
    breakdowns=(),
    action_breakdowns=("action_type",),
    windows=(),
    action_report_time=None,
    time_increment="all_days",
    row_schema=pl.Schema({"ad_id": pl.String(), "actions": _ACTIONS}),
)
# `lead` includes pixel leads, but a false alarm costs less than leads that expire unseen.
_LEAD_ACTIONS = ("onsite_conversion.lead_grouped", "lead")


class FormCursor(msgspec.Struct, omit_defaults=True):
    """How far a form was read."""

    page_id: str
    since: datetime | None = None
    """Where the next read of its leads begins. None reads them all."""
    is_closed: bool = False
    """It could get no more leads when it was last read."""
    other_ads: frozenset[str] = frozenset()
    """Other advertisers' ads that its leads came from. No table has those leads."""


class _AccountCursor(msgspec.Struct):
    """What one read leaves to the next, in the ledger."""

    today: date
    forms: dict[str, FormCursor] = {}
    counts: dict[date, dict[str, float]] = {}
    """What Insights said today: by the first day asked for, the leads of each ad."""


@dataclass
class Form:
    row: Row
    page: PageClient
    accounts: set[str]
    """The accounts being read whose ads use its Page, or the form itself."""
    cursor: FormCursor = field(init=False)
    """A reader moves it. It is kept only if nothing fails for the form."""

    @property
    def id(self) -> str:
        return str(self.row["id"])

    @property
    def is_archived(self) -> bool:
        return self.row.get("status") in ("ARCHIVED", "DELETED")


@dataclass
class FormSearch:
    """The forms behind some accounts' ads, and what could not be read of them."""

    ads: pl.DataFrame
    clients: dict[str, AccountClient]
    fields: tuple[str, ...]
    cursors: dict[str, _AccountCursor]
    forms: dict[str, Form] = field(default_factory=dict)
    outcomes: dict[str, Outcome] = field(default_factory=lambda: defaultdict(Outcome))
    failed: dict[str, dict[str, ReadFailed]] = field(default_factory=lambda: defaultdict(dict))
    """By account, what could not be read, with its error."""
    unread: set[str] = field(default_factory=set)
    """The Pages and forms that could not be read."""

    @classmethod
    async def of_sync(cls, given: ReadInput, fields: tuple[str, ...]) -> "FormSearch":
        clients = {account.id: account.client for account in given.accounts}
        cursors = {each.id: _cursor(given, each.id, each.today) for each in given.accounts}
        search = cls(ads_with_pages(given.needed), clients, fields, cursors)
        # A Page may still have leads when no ad uses it any more.
        recent = given.stored.filter(pl.col("created_time") > given.now - KEPT_BY_META)
        busy, stored = (
            rows.select("page_id", ACCOUNT).drop_nulls("page_id").unique().collect().rows()
            for rows in (recent, given.needed.get(LEAD_FORMS.name, given.stored))
        )
        await search._run(given.from_scratch, [*busy, *stored], {page for page, _ in busy})
        return search

    @classmethod
    async def of_trial(cls, client: AccountClient) -> "FormSearch":
        """A search from the account's newest ads, for `check`."""
        now = datetime.now(UTC)

        async def newest(name: str) -> pl.LazyFrame:
            table, of_ads = OBJECTS[name], name == "ad_creatives"
            fields = [f for f in table.fields if {f, f"{f}_id"}.intersection(COLUMNS[name])]
            listing = await client.objects(
                "ads" if of_ads else table.edge or "",
                fields,
                expansion="creative" if of_ads else None,
                first_page_only=True,
            )
            return parse_objects(table, listing.rows, client.id, now)[0].lazy()

        ads = ads_with_pages({name: await newest(name) for name in COLUMNS})
        cursors = {client.id: _AccountCursor(now.date())}
        search = cls(ads, {client.id: client}, LEAD_FORMS.fields, cursors)
        await search._run([client.id], [], ())
        return search

    async def counted(self, account: str, period: timedelta) -> dict[str, float]:
        """The leads that Insights count for each lead ad, in this period up to yesterday.

        Meta is asked once a day.
        """
        cursor = self.cursors[account]
        if (first := cursor.today - period) not in cursor.counts:
            days = Period(first, cursor.today - timedelta(days=1))
            [answer] = await read_insights(self.clients[account], _ACTIONS_BY_AD, [days], PageList)
            if answer.error:
                raise answer.error
            lead_ads = self.ads.filter("is_lead_ad", account_id=account)["ad_id"]
            cursor.counts[first] = _lead_counts(answer.sink or [], lead_ads)
        return cursor.counts[first]

    def fail(self, form: Form, error: ReadFailed) -> None:
        self._note(f"the leads of form {form.id}", error, form.accounts, form.accounts)
        self.unread.add(form.id)

    def result(self, rows: pl.DataFrame, owners: pl.DataFrame) -> SharedRead:
        """The read, with each account's cursor moved past the forms that did not fail."""
        answered = set(owners[ACCOUNT].unique())
        for form in self.forms.values():
            for account in () if form.id in self.unread else form.accounts:
                self.cursors[account].forms[form.id] = form.cursor
                answered.add(account)
        for account, cursor in self.cursors.items():
            outcome = self.outcomes[account]
            outcome.errors = _by_cause(self.failed[account])
            outcome.has_answer = account in answered or not outcome.errors
            outcome.cursor = msgspec.json.encode(cursor).decode()
        return SharedRead(rows, owners, self.outcomes)

    def trial_result(self) -> Listing:
        """What `check` is to show. Raises what would fail a sync."""
        if errors := [error for own in self.failed.values() for error in _by_cause(own)]:
            raise max(errors, key=lambda error: isinstance(error, MissingPermission))
        notices = (notice for each in self.outcomes.values() for notice in each.notices.items())
        return Listing([], [Skipped(subject, None, message) for subject, message in notices])

    async def _run(
        self,
        from_scratch: Collection[str],
        more_pages: Iterable[tuple[str, str]],
        busy_pages: Collection[str],
    ) -> None:
        """Lists each Page's forms, and asks for any other that an ad or a cursor names.

        Args:
            more_pages: Pages to list besides those of the ads, each with an account.
            busy_pages: Those that are known to have unexpired leads.
        """
        ads = self.ads.filter(pl.col(ACCOUNT).is_in(list(self.clients)))
        pages = accounts_by(ads, "pages")
        for page_id, account in more_pages:
            if account in self.clients:
                pages.setdefault(page_id, set()).add(account)
        errors = await together(self._find(id_, None, own) for id_, own in pages.items())
        for (id_, accounts), error in zip(pages.items(), errors, strict=True):
            if error:
                await self._refused("Page", id_, error, accounts, is_busy=id_ in busy_pages)

        named = ads.filter(pl.col("is_running") | pl.col(ACCOUNT).is_in(list(from_scratch)))
        page_ids = named.select("forms", pl.col("pages").list.first().fill_null(""))
        page_of = dict(page_ids.explode("forms", empty_as_null=False).iter_rows())
        users = accounts_by(named, "forms")
        in_ads, listed = set(users), {id_: pages[id_] for id_ in pages.keys() - self.unread}
        # Meta may take a form off its Page's list on archiving it, before its last leads are read.
        for account, cursor in self.cursors.items():
            for id_, known in cursor.forms.items():
                if account in listed.get(known.page_id, ()) and not known.is_closed:
                    users.setdefault(id_, set()).add(account)
                    page_of.setdefault(id_, known.page_id)
        unlisted = sorted(users.keys() - self.forms)
        errors = await together(self._find(page_of[id_], id_, users[id_]) for id_ in unlisted)
        for id_, error in zip(unlisted, errors, strict=True):
            if type(error) is AccessDenied and id_ not in in_ads:
                # It was deleted, so one notice is enough.
                self._note(f"form {id_}", error, users[id_], failing=())
                for account in users[id_]:
                    del self.cursors[account].forms[id_]
            elif error:
                await self._refused("form", id_, error, users[id_])

        for form in self.forms.values():
            form.accounts |= users.get(form.id, set())
            form.cursor = self._cursor_of(form)

    async def _find(
        self, page_id: str, form_id: str | None, accounts: set[str]
    ) -> ReadFailed | None:
        """Adds this form, or else all of the Page's."""
        page = self.clients[min(accounts)].page(page_id)
        try:
            if form_id:
                rows = [await page.form(form_id, self.fields)]
            else:
                rows = await page.forms(self.fields)
        except ReadFailed as error:
            return error
        self.forms |= {str(r["id"]): Form(r, page, set(accounts)) for r in rows if r.get("id")}
        return None

    def _cursor_of(self, form: Form) -> FormCursor:
        """How far the form was read for all of its accounts."""
        new = FormCursor(str(form.row["page_id"] or ""))
        known = [self.cursors[account].forms.setdefault(form.id, new) for account in form.accounts]
        times = [each.since for each in known if each.since]
        return FormCursor(
            new.page_id,
            min(times) if len(times) == len(known) else None,
            all(each.is_closed for each in known),
            frozenset.intersection(*(each.other_ads for each in known)),
        )

    async def _refused(
        self, noun: str, id_: str, error: ReadFailed, accounts: set[str], *, is_busy: bool = False
    ) -> None:
        """A denial fails only the accounts that expect leads. Ads also use partners' Pages."""
        failing = accounts
        if type(error) is AccessDenied and not is_busy:
            failing = {each for each in accounts if await self._expects_leads(each, id_)}
        self._note(f"{noun} {id_}", error, accounts, failing)
        self.unread.add(id_)

    async def _expects_leads(self, account: str, id_: str) -> bool:
        """Whether the account has a lead ad on this Page or form that runs, or has had leads."""
        uses_it = pl.concat_list("pages", "forms").list.contains(id_)
        ads = self.ads.filter("is_lead_ad", uses_it, account_id=account)
        if ads.is_empty() or ads["is_running"].any():
            return not ads.is_empty()
        try:
            return not (await self.counted(account, KEPT_BY_META)).keys().isdisjoint(ads["ad_id"])
        except ReadFailed:
            return True

    def _note(
        self, subject: str, error: ReadFailed, accounts: Iterable[str], failing: Collection[str]
    ) -> None:
        """Gives the `failing` accounts an error, and the others a notice."""
        for account in accounts:
            if account in failing:
                self.failed[account][subject] = error
            else:
                message = f"{_named([subject], error)} No lead ad has used it lately."
                self.outcomes[account].notices[subject] = message


class FormsReader(SharedReader):
    """Lists the forms of each Page that an ad uses."""

    async def read(self, given: ReadInput) -> SharedRead:
        search = await FormSearch.of_sync(given, self.config.table.fields)
        for form in search.forms.values():
            form.cursor.is_closed = form.is_archived
        forms = [form.row for form in search.forms.values()]
        rows, _ = parse_objects(self.config.table, forms, "", given.now)
        return search.result(rows, owners_of_forms(given, search.ads, rows))

    async def trial(self, client: AccountClient) -> Listing:
        return (await FormSearch.of_trial(client)).trial_result()

    def calls(self, objects: int, mode: Mode) -> int:
        return 2


def _by_cause(failed: Mapping[str, ReadFailed]) -> list[ReadFailed]:
    """One error for all that has failed for the same reason."""
    alike = defaultdict(list)
    for subject in sorted(failed):
        alike[failed[subject].problem].append(subject)
    return [_named(subjects, failed[subjects[0]]) for subjects in alike.values()]


def _named(subjects: list[str], error: ReadFailed) -> ReadFailed:
    # `AccessDenied` would stand for the whole account. The code is left out, so that accounts
    # with the same message share one line of the output.
    kind = Refused if type(error) is AccessDenied else type(error)
    return kind(f"Could not read {name_some(subjects)}: {error.problem}", hint=error.hint)


def _cursor(given: ReadInput, account: str, today: date) -> _AccountCursor:
    """The account's stored cursor. A read from scratch keeps only which forms there are."""
    if not (text := given.cursors.get(account)):
        return _AccountCursor(today)
    last = msgspec.json.decode(text, type=_AccountCursor)
    if account in given.from_scratch:
        return _AccountCursor(today, {id_: FormCursor(f.page_id) for id_, f in last.forms.items()})
    return last if last.today == today else _AccountCursor(today, last.forms)


def _lead_counts(pages: Iterable[pl.DataFrame], ads: pl.Series) -> dict[str, float]:
    """For each of these ads that has leads in these pages of Insights, their number."""
    entry = pl.element().struct
    counts = (
        pl.col("actions").list.filter(entry["action_type"] == name).list.first().struct["value"]
        for name in _LEAD_ACTIONS
    )
    leads = pl.coalesce(counts).cast(pl.Float64, strict=False)
    is_wanted = pl.col("ad_id").is_in(ads.implode()) & leads.is_finite() & (leads > 0)
    return dict(
        row for page in pages for row in page.filter(is_wanted).select("ad_id", leads).rows()
    )
