"""The readers of lead forms and of leads.

A form's cursor is its newest stored lead. Its leads are stored only once its last page is read, so
neither a failure nor a kill can move the cursor past a lead.
"""

import json
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import ClassVar

import polars as pl

from meta_ads_dagster.catalog.leads import LEAD_FORMS
from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.table import READ_AT
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.errors import AccessDenied, ReadFailed, Refused
from meta_ads_dagster.graph.http.bodies import Row
from meta_ads_dagster.graph.objects.listing import Listing
from meta_ads_dagster.graph.objects.salvage import Skipped
from meta_ads_dagster.graph.pages import LEADS_PER_PAGE, MissingPermission, PageClient
from meta_ads_dagster.graph.running import together
from meta_ads_dagster.lake.schema import ACCOUNT, conform
from meta_ads_dagster.ledger.events import Notice
from meta_ads_dagster.ledger.history import History
from meta_ads_dagster.planning.request import Mode, known_accounts
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.objects import answers
from meta_ads_dagster.sync.objects.normalize import parse_objects
from meta_ads_dagster.sync.objects.page_use import COLUMNS, accounts_by, ads_with_pages, sole_owner
from meta_ads_dagster.sync.objects.shared import Outcome, ReadInput, SharedRead
from meta_ads_dagster.wording import count, name_some

_OVERLAP = timedelta(hours=1)
"""Meta may list a lead late. One that is later still is found by the weekly audit."""
_KEPT_BY_META = timedelta(days=90)
_CLOSED = ("ARCHIVED", "DELETED")
_FEWEST_MISSING, _FEWEST_IF_NONE_CAME = 10, 3
_FORM_LEADS = "onsite_conversion.lead_grouped"


@dataclass
class _Form:
    row: Row
    page: PageClient
    accounts: set[str]
    """The accounts being read whose ads use its Page, or the form itself."""

    @property
    def id(self) -> str:
        return str(self.row["id"])


@dataclass
class _Search:
    """Finds the forms behind some accounts' ads."""

    ads: pl.DataFrame
    clients: dict[str, AccountClient]
    fields: tuple[str, ...]
    forms: dict[str, _Form] = field(default_factory=dict)
    outcomes: dict[str, Outcome] = field(default_factory=lambda: defaultdict(Outcome))
    unread: set[str] = field(default_factory=set)
    """The Pages and forms that could not be read."""

    async def run(self, from_scratch: Collection[str], earlier: pl.DataFrame | None = None) -> None:
        """Lists each Page's forms, and asks for any other that an ad names.

        Args:
            earlier: The `page_id` and account of stored rows, and whether they show that the Page
                `is_busy`. A Page may still have leads when no ad uses it any more.
        """
        ads = self.ads.filter(pl.col(ACCOUNT).is_in(list(self.clients)))
        pages, busy = accounts_by(ads, "pages"), set()
        for page_id, account, is_busy in () if earlier is None else earlier.iter_rows():
            if page_id and account in self.clients:
                pages.setdefault(page_id, set()).add(account)
            busy |= {page_id} if is_busy else set()

        async def find(page_id: str, form_id: str | None, accounts: set[str]) -> None:
            page = self.clients[min(accounts)].page(page_id)
            try:
                read = page.forms(self.fields) if not form_id else page.form(form_id, self.fields)
                rows = await read
            except ReadFailed as error:
                subject = f"form {form_id}" if form_id else f"Page {page_id}"
                id_, failing = form_id or page_id, accounts
                if type(error) is AccessDenied and id_ not in busy:
                    failing = {each for each in accounts if await self._expects_leads(each, id_)}
                self.note(subject, error, accounts, failing)
                self.unread.add(id_)
                return
            for row in rows if isinstance(rows, list) else [rows]:
                if row.get("id"):
                    self.forms[str(row["id"])] = _Form(row, page, set(accounts))

        await together(find(id_, None, own) for id_, own in pages.items())
        named = ads.filter(pl.col("is_running") | pl.col(ACCOUNT).is_in(list(from_scratch)))
        page_ids = named.select("forms", pl.col("pages").list.first().fill_null(""))
        page_of = dict(page_ids.explode("forms", empty_as_null=False).iter_rows())
        users = accounts_by(named, "forms")
        await together(find(page_of[id_], id_, users[id_]) for id_ in users.keys() - self.forms)
        for id_ in users.keys() & self.forms:
            self.forms[id_].accounts |= users[id_]

    async def _expects_leads(self, account: str, id_: str) -> bool:
        """Whether the account has a lead ad on this Page or form that runs, or has unexpired leads.

        Ads also use Pages that have no forms, such as a partner's, whose refusal loses nothing.
        """
        uses_it = pl.concat_list("pages", "forms").list.contains(id_)
        ads = self.ads.filter("is_lead_ad", uses_it, account_id=account)
        if ads.is_empty() or ads["is_running"].any():
            return not ads.is_empty()
        today = datetime.now(UTC).date()
        try:
            counted = await _counted(self.clients[account], ads, today - _KEPT_BY_META, today)
        except ReadFailed:
            return True
        return any(counted.values())

    def fail(self, form: _Form, error: ReadFailed) -> None:
        self.note(f"the leads of form {form.id}", error, form.accounts, form.accounts)
        self.unread.add(form.id)
        for account in form.accounts:
            self.outcomes[account].finished.discard(form.id)

    def note(
        self, subject: str, error: ReadFailed, accounts: Iterable[str], failing: Collection[str]
    ) -> None:
        """Tells each account that a Page or a form was not read, which fails only some."""
        problem = f"Could not read {subject}: {error.problem}"
        # A Page's refusal is no denial of the account. Without a code, equal words share one line.
        named = (Refused if type(error) is AccessDenied else type(error))(problem, hint=error.hint)
        for account in accounts:
            if account in failing:
                self.outcomes[account].errors.append(named)
            else:
                message = f"{named} No lead ad has used it lately."
                self.outcomes[account].notices[subject] = message


@dataclass(frozen=True)
class PagesReader(ABC):
    """Reads from the Pages behind the accounts' ads, for all accounts at once."""

    config: TableConfig[ObjectTable]

    comes_first: ClassVar[bool] = False

    @abstractmethod
    async def read(self, given: ReadInput) -> SharedRead: ...

    async def trial(self, client: AccountClient) -> Listing:
        """The forms behind the account's newest ads. Raises what would fail a sync."""
        return _tried(await self._trial_search(client))

    def calls(self, objects: int, mode: Mode) -> int:
        return 2

    async def _search(self, given: ReadInput, fields: tuple[str, ...]) -> _Search:
        clients = {account.id: account.client for account in given.accounts}
        search = _Search(ads_with_pages(given.needed), clients, fields)
        is_recent = pl.col("created_time") > given.now - _KEPT_BY_META
        forms = given.needed.get(LEAD_FORMS.name, given.stored)
        earlier = (
            forms.select("page_id", ACCOUNT, is_busy=False),
            given.stored.filter(is_recent).select("page_id", ACCOUNT, is_busy=True),
        )
        await search.run(given.from_scratch, pl.concat(earlier).unique().collect())
        return search

    async def _trial_search(self, client: AccountClient) -> _Search:
        async def newest(name: str) -> pl.LazyFrame:
            table, of_ads = OBJECTS[name], name == "ad_creatives"
            fields = [f for f in table.fields if {f, f"{f}_id"}.intersection(COLUMNS[name])]
            listing = await client.objects(
                "ads" if of_ads else table.edge or "",
                fields,
                expansion="creative" if of_ads else None,
                first_page_only=True,
            )
            return parse_objects(table, listing.rows, client.id, datetime.now().astimezone())[
                0
            ].lazy()

        ads = ads_with_pages({name: await newest(name) for name in COLUMNS})
        search = _Search(ads, {client.id: client}, LEAD_FORMS.fields)
        await search.run([client.id])
        return search


class FormsReader(PagesReader):
    """Lists the forms of each Page that an ad uses."""

    async def read(self, given: ReadInput) -> SharedRead:
        search = await self._search(given, self.config.table.fields)
        forms = [form.row for form in search.forms.values()]
        rows, _ = parse_objects(self.config.table, forms, "", given.now)
        # A form that no ad names any more stays with its account.
        users = accounts_by(search.ads, "forms")
        accounts = dict(given.stored.select("id", ACCOUNT).collect().rows())
        accounts |= {id_: sole_owner(own, given.settings.client_of) for id_, own in users.items()}
        owner = pl.col("id").replace_strict(accounts, default=None, return_dtype=pl.String)
        wanted = _wanted_accounts(given, self.config)
        owners = rows.select("id", account_id=pl.when(owner.is_in(wanted)).then(owner))
        return SharedRead(rows, owners, search.outcomes)


class LeadsReader(PagesReader):
    """Reads each form's leads since its cursor, and compares their number with Insights."""

    async def read(self, given: ReadInput) -> SharedRead:
        table, search = self.config.table, await self._search(given, LEAD_FORMS.fields)
        known = ("id", ACCOUNT, "page_id", "form_id", "ad_id", "is_organic", "created_time")
        stored = given.stored.select(*known, READ_AT).collect()
        pages = await self._new_leads(given, search, stored)
        # A list that grows while it is read repeats a lead at the top of the next page.
        rows = pl.concat([pl.DataFrame(schema=table.schema), *pages]).unique("id", keep="last")

        accounts = await _accounts_of_ads(search, stored, rows)
        rows = rows.filter(~pl.col("form_id").is_in(list(search.unread)))
        news = conform(rows.drop(ACCOUNT).lazy(), stored.schema).collect()
        both = stored.update(news, on="id", how="full").with_columns(
            is_new=~pl.col("id").is_in(stored["id"].implode()),
            is_fresh=pl.col("id").is_in(rows["id"].implode()),
            of_ad=pl.col("ad_id").replace_strict(accounts, default=None, return_dtype=pl.String),
        )
        kept = _with_owners(given, self.config, search.ads, both)
        owners = kept.filter(pl.col("is_fresh") | pl.col("moves")).select("id", ACCOUNT)
        _note_unowned(given, search, kept)
        await together(self._reconcile(given, search, each, both) for each in given.accounts)
        return SharedRead(rows, owners, search.outcomes)

    async def trial(self, client: AccountClient) -> Listing:
        """One lead of a form of each Page. It keeps none."""
        search = await self._trial_search(client)
        for form in {form.page.id: form for form in search.forms.values()}.values():
            await form.page.leads(form.id, self._fields, None, len, first_page_only=True)
        listing = _tried(search)
        if missing := await client.page("").missing_permissions():
            listing.skipped.insert(0, Skipped("whatever needs a missing permission", None, missing))
        return listing

    def calls(self, objects: int, mode: Mode) -> int:
        is_whole = mode.rereads or mode is Mode.AUDIT
        return 2 + is_whole * math.ceil(objects / LEADS_PER_PAGE)

    @property
    def _fields(self) -> tuple[str, ...]:
        return (*self.config.table.fields, *answers.FIELDS)

    def _history(self, given: ReadInput, account: str) -> History:
        return given.ledger.history(self.config.path, account)

    async def _new_leads(
        self, given: ReadInput, search: _Search, stored: pl.DataFrame
    ) -> list[pl.DataFrame]:
        # A lead that is dated in the future would move the cursor past those that are yet to come.
        past = stored.filter(pl.col("created_time") <= pl.col(READ_AT))
        by_form = past.group_by("form_id").agg(pl.col("created_time").max(), pl.len())
        cursors = {form: (newest, number) for form, newest, number in by_form.iter_rows()}
        questions = dict(given.needed[LEAD_FORMS.name].select("id", "questions").collect().rows())
        running = search.ads.filter("is_running")
        # An ad that still runs may get leads through an archived form.
        in_use = {*accounts_by(running, "forms"), *stored.join(running, on="ad_id")["form_id"]}

        async def read(form: _Form) -> list[pl.DataFrame]:
            histories = [self._history(given, account) for account in form.accounts]
            newest, number = cursors.get(form.id, (None, 0))
            # Once an app leaves development mode, Meta shows older leads too.
            looks_again = number < LEADS_PER_PAGE and any(map(_has_shortfall, histories))
            is_whole = looks_again or bool(form.accounts & given.from_scratch)
            is_closed = form.row.get("status") in _CLOSED and form.id not in in_use
            is_read = is_closed and all(
                h.reads and form.id in h.reads[0].finished for h in histories
            )
            since = None if is_whole or not newest else min(newest, given.now) - _OVERLAP
            asked = form.row.get("questions") or [*map(json.loads, questions.get(form.id) or ())]
            types, pages = answers.question_types({"questions": asked}), []
            own = {"form_id": form.id, "page_id": form.row["page_id"]}

            def parsed(leads: list[Row]) -> pl.DataFrame:
                rows = [answers.with_answers(lead, types) | own for lead in leads]
                frame, bad_cells = parse_objects(self.config.table, rows, "", given.now)
                for account in form.accounts if bad_cells else ():
                    message = f"{bad_cells[0].reason}, which does not fit its column."
                    search.outcomes[account].notices["bad_value"] = message
                return frame

            try:
                if is_whole or not is_read:
                    if self.config.table.hashed and not asked:
                        raise Refused("Meta gave no questions, which say what to hash")
                    async with form.page.channel.reads:
                        pages = await form.page.leads(form.id, self._fields, since, parsed)
            except ReadFailed as error:
                search.fail(form, error)
                return []
            for account in form.accounts if is_closed else ():
                search.outcomes[account].finished.add(form.id)
            return pages

        return [page for some in await together(map(read, search.forms.values())) for page in some]

    async def _reconcile(
        self, given: ReadInput, search: _Search, account: Account, leads: pl.DataFrame
    ) -> None:
        """Compares last week's leads with Insights, once a day and while they fall short."""
        history, outcome = self._history(given, account.id), search.outcomes[account.id]
        is_done = history.reads and history.reads[0].today == account.today
        if is_done and not (account.id in given.from_scratch or _has_shortfall(history)):
            return
        # An ad that names no form may use any of its Page's.
        unread = list(search.unread)
        pages = [form.page.id for form in search.forms.values() if form.id in unread]
        is_unread = _has_any(pl.concat_list("pages", "forms"), unread) | (
            (pl.col("forms").list.len() == 0) & _has_any(pl.col("pages"), pages)
        )
        lead_ads = search.ads.filter("is_lead_ad", ~is_unread, account_id=account.id)
        if lead_ads.is_empty():
            return
        first, last = account.today - timedelta(days=7), account.today - timedelta(days=1)
        try:
            counted = await _counted(account.client, lead_ads, first, last)
        except ReadFailed as error:
            message = f"The leads were not compared with Insights. {error}"
            outcome.notices["not_compared"] = message
            return
        # Insights go by the day of the impression, and in the account's time zone.
        start = datetime.combine(first - timedelta(days=1), time(), given.now.tzinfo)
        found = dict(leads.filter(pl.col("created_time") >= start)["ad_id"].value_counts().rows())
        short = sorted(ad for ad, number in counted.items() if found.get(ad, 0) < number / 2)
        came, due = sum(found.get(ad, 0) for ad in short), round(sum(counted[ad] for ad in short))
        has_any = any(ad in found for ad in counted)
        if due - came >= (_FEWEST_MISSING if has_any else _FEWEST_IF_NONE_CAME):
            message = (
                f"Insights count {count(due, 'lead')} from {first} to {last} for "
                f"{count(len(short), 'ad')} ({name_some(short)}), but Meta gave {came:,}. An app "
                "in development mode gets only its own people's leads: set it to live at "
                "developers.facebook.com, since Meta deletes leads after 90 days."
            )
            outcome.notices[Notice.SHORTFALL] = message


def _wanted_accounts(given: ReadInput, config: TableConfig[ObjectTable]) -> list[str]:
    known = known_accounts(given.settings, given.ledger, (each.id for each in given.accounts))
    return [id_ for id_ in known if config.is_for(id_)]


def _with_owners(
    given: ReadInput, config: TableConfig[ObjectTable], ads: pl.DataFrame, leads: pl.DataFrame
) -> pl.DataFrame:
    """The leads with their accounts and whether that `moves`, less other advertisers' new ones.

    A paid lead is its ad's account's. An organic lead goes to the one client that uses its form,
    and only when it is first stored, so that neither a purge nor a new ad can hand it to another.
    It loses its account if another advertiser turns out to use the form too.
    """
    client_of, users = given.settings.client_of, defaultdict[str, set[str | None]](set)
    # A paid lead without an ad is from an account that the token may not see.
    is_organic = pl.col("ad_id").is_null() & pl.col("is_organic").fill_null(True)
    named = ads.select("forms", ACCOUNT).explode("forms", empty_as_null=False).unique().rows()
    paid = leads.filter(~is_organic).select("form_id", "of_ad").unique().rows()
    for form, account in (*named, *paid):
        users[form].add(account)
    owners = {form: sole_owner(own, client_of) for form, own in users.items()}
    of_form = pl.col("form_id").replace_strict(owners, default=None, return_dtype=pl.String)
    found = pl.when(is_organic).then(of_form).otherwise("of_ad")
    is_ours = found.is_in(_wanted_accounts(given, config))

    pairs = leads.filter(is_organic).select("form_id", ACCOUNT).drop_nulls().unique().rows()
    disputed = [form for form, own in pairs if not sole_owner({*users[form], own}, client_of)]
    account = pl.coalesce(
        pl.when(~(is_organic & pl.col("form_id").is_in(disputed))).then(ACCOUNT),
        pl.when(is_ours & (pl.col("is_new") | ~is_organic)).then(found),
    )
    kept = leads.filter(~pl.col("is_new") | is_ours.fill_null(True))
    return kept.with_columns(account, moves=account.ne_missing(pl.col(ACCOUNT)))


def _note_unowned(given: ReadInput, search: _Search, leads: pl.DataFrame) -> None:
    """Tells an agency of the recent leads that no client's export has."""
    is_recent = pl.col("created_time") > given.now - _KEPT_BY_META
    unowned = leads.filter(is_recent, pl.col(ACCOUNT).is_null())["form_id"].value_counts()
    for id_, number in unowned.rows() if given.settings.clients else ():
        for account in search.forms[id_].accounts if id_ in search.forms else ():
            search.outcomes[account].notices[f"no client {id_}"] = (
                f"Form {id_} has {count(number, 'recent lead')} whose client is not certain. Such "
                "a lead has no account_id, and is in no client's export."
            )


async def _accounts_of_ads(
    search: _Search, stored: pl.DataFrame, fresh: pl.DataFrame
) -> dict[str, str | None]:
    """The account of each ad. Meta is asked only about one that the lake has never seen."""
    pairs = pl.concat(each.select("ad_id", ACCOUNT) for each in (stored, search.ads))
    accounts = dict(pairs.drop_nulls("ad_id").group_by("ad_id").agg(pl.max(ACCOUNT)).rows())
    for ad, form_id in fresh.select("ad_id", "form_id").unique().rows():
        if ad and ad not in accounts and form_id not in search.unread:
            form = search.forms[form_id]
            try:
                accounts[ad] = await search.clients[min(form.accounts)].account_of(ad)
            except (AccessDenied, Refused):
                accounts[ad] = None
            except ReadFailed as error:  # The lead may be one that must not be stored.
                search.fail(form, error)
    return accounts


async def _counted(
    client: AccountClient, ads: pl.DataFrame, first: date, last: date
) -> dict[str, float]:
    """The form leads that Insights count for each of these ads."""
    actions = await client.actions_by_ad(ads["ad_id"], first, last)
    # `lead` includes pixel leads, but a false alarm costs less than leads that expire unseen.
    return {ad: own.get(_FORM_LEADS, own.get("lead", 0)) for ad, own in actions.items()}


def _has_any(lists: pl.Expr, ids: list[str]) -> pl.Expr:
    return lists.list.eval(pl.element().is_in(ids)).list.any()


def _has_shortfall(history: History) -> bool:
    return any(notice.cause == Notice.SHORTFALL for notice in history.notices)


def _tried(search: _Search) -> Listing:
    """What `check` is to show of a search."""
    for outcome in search.outcomes.values():
        if outcome.errors:
            raise max(outcome.errors, key=lambda error: isinstance(error, MissingPermission))
    notices = (notice for outcome in search.outcomes.values() for notice in outcome.notices.items())
    return Listing([], [Skipped(subject, None, message) for subject, message in notices])
