"""The readers of lead forms and of leads.

A form's cursor is its newest stored lead. Its leads are stored only once its last page is read, so
neither a failure nor a kill can move the cursor past a lead.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from typing import ClassVar

import polars as pl

from meta_ads_dagster.catalog.leads import LEAD_FORMS
from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.errors import AccessDenied, ReadFailed
from meta_ads_dagster.graph.http.bodies import Row
from meta_ads_dagster.graph.objects.listing import Listing
from meta_ads_dagster.graph.objects.salvage import Skipped
from meta_ads_dagster.graph.pages import LEADS_PER_PAGE, MissingPermission, PageClient
from meta_ads_dagster.graph.running import together
from meta_ads_dagster.lake.schema import ACCOUNT, conform
from meta_ads_dagster.ledger.history import History
from meta_ads_dagster.planning.request import Mode, known_accounts
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.objects import answers
from meta_ads_dagster.sync.objects.normalize import parse_objects
from meta_ads_dagster.sync.objects.page_use import COLUMNS, accounts_by, ads_with_pages, sole_owner
from meta_ads_dagster.sync.objects.shared import Findings, SharedRead, Visit
from meta_ads_dagster.wording import count, name_some

_OVERLAP = timedelta(hours=1)
"""Meta may list a lead late. One that is later still is found by the weekly audit."""
_KEPT_BY_META = timedelta(days=90)
_CLOSED = ("ARCHIVED", "DELETED")
_SHORTFALL = "few_leads"
_FEWEST_MISSING = 10
_LEAD_ACTIONS = ("onsite_conversion.lead_grouped", "lead")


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
    findings: dict[str, Findings] = field(default_factory=lambda: defaultdict(Findings))

    async def run(self, from_scratch: Collection[str], busy_pages: Collection[str] = ()) -> None:
        """Lists each Page's forms, and asks for any other that an ad names.

        Ads also use Pages that have no forms, such as a partner's. So a refusal is a failure only
        where leads are to be expected: from a running lead ad, or in the `busy_pages`.
        """
        ads = self.ads.filter(pl.col(ACCOUNT).is_in(list(self.clients)))
        running = ads.filter("is_running", "is_lead_ad")
        expected = accounts_by(running, "pages") | accounts_by(running, "forms")

        async def find(page_id: str, form_id: str | None, accounts: set[str]) -> None:
            page = self.clients[min(accounts)].page(page_id)
            try:
                read = page.forms(self.fields) if not form_id else page.form(form_id, self.fields)
                rows = await read
            except ReadFailed as error:
                subject = f"form {form_id}" if form_id else f"Page {page_id}"
                is_minor = type(error) is AccessDenied and (form_id or page_id) not in busy_pages
                failing = expected.get(form_id or page_id, set()) if is_minor else accounts
                self.note(subject, error, accounts, failing)
                return
            for row in rows if isinstance(rows, list) else [rows]:
                if row.get("id"):
                    self.forms[str(row["id"])] = _Form(row, page, set(accounts))

        await together(find(id_, None, own) for id_, own in accounts_by(ads, "pages").items())
        named = ads.filter(pl.col("is_running") | pl.col(ACCOUNT).is_in(list(from_scratch)))
        page_ids = named.select("forms", pl.col("pages").list.first().fill_null(""))
        page_of = dict(page_ids.explode("forms", empty_as_null=False).iter_rows())
        users = accounts_by(named, "forms")
        await together(find(page_of[id_], id_, users[id_]) for id_ in users.keys() - self.forms)
        for id_ in users.keys() & self.forms:
            self.forms[id_].accounts |= users[id_]

    def note(
        self, subject: str, error: ReadFailed, accounts: Iterable[str], failing: Collection[str]
    ) -> None:
        """Tells each account that a Page or a form was not read, which fails only some."""
        problem = f"Could not read {subject}: {error.problem}"
        named = type(error)(problem, hint=error.hint, code=error.code, subcode=error.subcode)
        for account in accounts:
            if account in failing:
                self.findings[account].errors.append(named)
            else:
                message = f"{named} No running lead ad uses it."
                self.findings[account].notices[subject] = message


@dataclass(frozen=True)
class FormsReader:
    """Lists the forms of each Page that an ad uses."""

    config: TableConfig[ObjectTable]

    comes_first: ClassVar[bool] = False

    async def read(self, visit: Visit) -> SharedRead:
        search = await self._search(visit, self.config.table.fields)
        forms = [form.row for form in search.forms.values()]
        rows, _ = parse_objects(self.config.table, forms, "", visit.now)
        stored = visit.stored.select("id", ACCOUNT, "page_id").collect()
        # A form belongs to whoever an organic lead of it would.
        both, no_ad = _with_fresh(stored, rows), pl.lit(None, pl.String)
        both = both.with_columns(form_id="id", ad_id=no_ad, of_ad=no_ad, is_ad_less=True)
        owners = _Owners(visit, self.config, search.ads).of(both)
        return SharedRead(rows, owners, search.findings)

    async def trial(self, client: AccountClient) -> Listing:
        """The forms behind the account's newest ads. Raises what would fail a sync."""
        return _tried(await self._trial_search(client))

    def calls(self, objects: int, mode: Mode) -> int:
        return 2

    async def _search(self, visit: Visit, fields: tuple[str, ...]) -> _Search:
        clients = {account.id: account.client for account in visit.accounts}
        search = _Search(ads_with_pages(visit.needed), clients, fields)
        recent = visit.stored.filter(pl.col("created_time") > visit.now - _KEPT_BY_META)
        busy_pages = recent.select(pl.col("page_id").unique()).collect().to_series()
        await search.run(visit.from_scratch, set(busy_pages))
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


class LeadsReader(FormsReader):
    """Reads each form's leads since its cursor, and compares their number with Insights."""

    async def read(self, visit: Visit) -> SharedRead:
        table, search = self.config.table, await self._search(visit, LEAD_FORMS.fields)
        known = ("id", ACCOUNT, "page_id", "form_id", "ad_id", "is_organic", "created_time")
        stored = visit.stored.select(known).collect()
        pages = await self._new_leads(visit, search, stored)
        # A list that grows while it is read repeats a lead at the top of the next page.
        rows = pl.concat([pl.DataFrame(schema=table.schema), *pages]).unique("id", keep="last")

        both = _with_fresh(stored, rows)
        accounts = await _accounts_of_ads(search, stored, both)
        both = both.with_columns(
            of_ad=pl.col("ad_id").replace_strict(accounts, default=None, return_dtype=pl.String),
            # A paid lead without an ad is from an account that the token may not see.
            is_ad_less=pl.col("ad_id").is_null() & pl.col("is_organic").fill_null(True),
        )
        owners = _Owners(visit, self.config, search.ads).of(both)
        await together(self._reconcile(visit, search, each, both) for each in visit.accounts)
        return SharedRead(rows, owners, search.findings)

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

    def _history(self, visit: Visit, account: str) -> History:
        return visit.ledger.history(self.config.path, account)

    async def _new_leads(
        self, visit: Visit, search: _Search, stored: pl.DataFrame
    ) -> list[pl.DataFrame]:
        by_form = stored.group_by("form_id").agg(pl.col("created_time").max(), pl.len())
        cursors = {form: (newest, number) for form, newest, number in by_form.iter_rows()}
        running = search.ads.filter("is_running")
        # An ad that still runs may get leads through an archived form.
        in_use = {*accounts_by(running, "forms"), *stored.join(running, on="ad_id")["form_id"]}

        async def read(form: _Form) -> list[pl.DataFrame]:
            histories = [self._history(visit, account) for account in form.accounts]
            newest, number = cursors.get(form.id, (None, 0))
            # Once an app leaves development mode, Meta shows older leads too.
            looks_again = number < LEADS_PER_PAGE and any(map(_has_shortfall, histories))
            is_whole = looks_again or bool(form.accounts & visit.from_scratch)
            is_closed = form.row.get("status") in _CLOSED and form.id not in in_use
            is_read = is_closed and all(
                h.reads and form.id in h.reads[0].finished for h in histories
            )
            since = None if is_whole or not newest else min(newest, visit.now) - _OVERLAP
            types, pages = answers.question_types(form.row), []
            own = {"form_id": form.id, "page_id": form.row["page_id"]}

            def parsed(leads: list[Row]) -> pl.DataFrame:
                rows = [answers.with_answers(lead, types) | own for lead in leads]
                frame, bad_cells = parse_objects(self.config.table, rows, "", visit.now)
                for account in form.accounts if bad_cells else ():
                    message = f"{bad_cells[0].reason}, which does not fit its column."
                    search.findings[account].notices["bad_value"] = message
                return frame

            try:
                if is_whole or not is_read:
                    async with form.page.channel.reads:
                        pages = await form.page.leads(form.id, self._fields, since, parsed)
            except ReadFailed as error:
                search.note(f"the leads of form {form.id}", error, form.accounts, form.accounts)
                return []
            for account in form.accounts if is_closed else ():
                search.findings[account].finished.add(form.id)
            return pages

        return [page for some in await together(map(read, search.forms.values())) for page in some]

    async def _reconcile(
        self, visit: Visit, search: _Search, account: Account, leads: pl.DataFrame
    ) -> None:
        """Compares last week's leads with Insights, once a day and while they fall short."""
        history, findings = self._history(visit, account.id), search.findings[account.id]
        is_done = history.reads and history.reads[0].today == account.today
        if is_done and not (account.id in visit.from_scratch or _has_shortfall(history)):
            return
        lead_ads = list(search.ads.filter("is_lead_ad", account_id=account.id)["ad_id"])
        if findings.errors or not lead_ads:
            return
        first, last = account.today - timedelta(days=7), account.today - timedelta(days=1)
        try:
            actions = await account.client.actions_by_ad(lead_ads, first, last)
        except ReadFailed as error:
            message = f"The leads were not compared with Insights. {error}"
            findings.notices["not_compared"] = message
            return
        # Insights go by the day of the impression, and in the account's time zone.
        start = datetime.combine(first - timedelta(days=1), time(), visit.now.tzinfo)
        found = dict(leads.filter(pl.col("created_time") >= start)["ad_id"].value_counts().rows())
        counted = {
            ad: next((own[type_] for type_ in _LEAD_ACTIONS if type_ in own), 0)
            for ad, own in actions.items()
        }
        short = sorted(ad for ad, number in counted.items() if found.get(ad, 0) < number / 2)
        given, due = sum(found.get(ad, 0) for ad in short), round(sum(counted[ad] for ad in short))
        if due - given >= _FEWEST_MISSING:
            message = (
                f"Insights count {count(due, 'lead')} from {first} to {last} for "
                f"{count(len(short), 'ad')} ({name_some(short)}), but Meta gave {given:,}. An app "
                "in development mode gets only its own people's leads: set it to live at "
                "developers.facebook.com, since Meta deletes leads after 90 days."
            )
            findings.notices[_SHORTFALL] = message


class _Owners:
    """Gives each row its account, where that is certain."""

    def __init__(self, visit: Visit, config: TableConfig[ObjectTable], ads: pl.DataFrame) -> None:
        settings, self._ads = visit.settings, ads
        self._client_of = settings.client_of
        known = known_accounts(settings, visit.ledger, (each.id for each in visit.accounts))
        self._wanted = [id_ for id_ in known if config.is_for(id_)]
        self._unwanted = list({*known, *settings.excluded_accounts}.difference(self._wanted))
        self._unread = {
            id_
            for id_ in known
            for each in settings.tables_named("ads", id_)
            if not visit.ledger.grouped.get((each.path, id_))
        }

    def of(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The `id` and `account_id` of the fresh rows that are wanted, and of those that move.

        A row with an ad is that ad's account's. One without is the client's that alone uses its
        form, or else its Page. It loses its account if another client turns out to use it too. It
        gains one only as it is read, or a purge would hand it to the client that is left.
        """
        by_form, by_page = (accounts_by(self._ads, column) for column in ("forms", "pages"))
        seen = pl.col("of_ad").filter(pl.col("ad_id").is_not_null()).unique()
        owners, certain = {}, []
        for form, page, accounts in rows.group_by("form_id").agg(pl.last("page_id"), seen).rows():
            users = {*by_form.get(form, ()), *accounts} or {*by_page.get(page, ())}
            owners[form] = sole_owner(users, self._client_of)
            if sole_owner(users | self._unread, self._client_of):
                certain.append(form)
        may_have_one = pl.col(ACCOUNT).is_not_null() | (
            pl.col("is_fresh") & pl.col("form_id").is_in(certain)
        )
        of_form = pl.col("form_id").replace_strict(owners, default=None, return_dtype=pl.String)
        owner = pl.when("is_ad_less", may_have_one).then(of_form).otherwise("of_ad")
        account = pl.when(owner.is_in(self._wanted) | (owner == pl.col(ACCOUNT))).then(owner)
        is_wanted = pl.col("is_fresh") & ~owner.is_in(self._unwanted).fill_null(False)
        moves = account.ne_missing(pl.col(ACCOUNT))
        return rows.filter(is_wanted | moves).select("id", account.alias(ACCOUNT))


def _with_fresh(stored: pl.DataFrame, fresh: pl.DataFrame) -> pl.DataFrame:
    """These columns of the stored and the fresh rows, with the stored account and `is_fresh`."""
    news = conform(fresh.drop(ACCOUNT).lazy(), stored.schema).collect()
    both = stored.update(news, on="id", how="full")
    return both.with_columns(is_fresh=pl.col("id").is_in(fresh["id"].implode()))


async def _accounts_of_ads(
    search: _Search, stored: pl.DataFrame, leads: pl.DataFrame
) -> dict[str, str | None]:
    """The account of each ad. Meta is asked only about one that the lake has never seen."""
    pairs = pl.concat(each.select("ad_id", ACCOUNT) for each in (stored, search.ads))
    accounts = dict(pairs.drop_nulls("ad_id").group_by("ad_id").agg(pl.max(ACCOUNT)).rows())
    for ad, form in leads.filter("is_fresh").select("ad_id", "form_id").unique().rows():
        if ad and ad not in accounts:
            accounts[ad] = None
            with suppress(ReadFailed):
                accounts[ad] = await search.clients[min(search.forms[form].accounts)].account_of(ad)
    return accounts


def _has_shortfall(history: History) -> bool:
    return any(notice.cause == _SHORTFALL for notice in history.notices)


def _tried(search: _Search) -> Listing:
    """What `check` is to show of a search."""
    for findings in search.findings.values():
        if findings.errors:
            raise max(findings.errors, key=lambda error: isinstance(error, MissingPermission))
    notices = (
        notice for findings in search.findings.values() for notice in findings.notices.items()
    )
    return Listing([], [Skipped(subject, None, message) for subject, message in notices])
