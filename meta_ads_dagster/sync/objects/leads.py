"""The reader of `leads`.

A form's cursor moves only once its last page is read and stored, so neither a failure nor a kill
can move it past a lead. The pages before a failure are stored too, since the failure may last.
"""

import json
import math
from datetime import datetime, time, timedelta

import polars as pl

from meta_ads_dagster.catalog.leads import LEAD_FORMS
from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.errors import AccessDenied, ReadFailed, Refused
from meta_ads_dagster.graph.http.bodies import Row
from meta_ads_dagster.graph.objects.listing import Listing
from meta_ads_dagster.graph.objects.salvage import Skipped
from meta_ads_dagster.graph.pages import LEADS_PER_PAGE
from meta_ads_dagster.graph.running import together
from meta_ads_dagster.lake.schema import ACCOUNT, conform
from meta_ads_dagster.ledger.events import Notice
from meta_ads_dagster.planning.request import Mode
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.objects import answers
from meta_ads_dagster.sync.objects.forms import KEPT_BY_META, Form, FormSearch
from meta_ads_dagster.sync.objects.normalize import parse_objects
from meta_ads_dagster.sync.objects.owners import ANOTHER, looked_up, owners_of_leads
from meta_ads_dagster.sync.objects.page_use import accounts_by
from meta_ads_dagster.sync.objects.shared import ReadInput, SharedRead, SharedReader
from meta_ads_dagster.wording import count, name_some

_OVERLAP = timedelta(hours=1)
"""Meta may list a lead late. One that is later still is found by the weekly audit."""
_OVERLAP_ENDS_AFTER = timedelta(days=1)
_COMPARED = timedelta(days=7)
_FEWEST_MISSING, _FEWEST_IF_NONE_CAME = 10, 3


class LeadsReader(SharedReader):
    """Reads each form's leads since its cursor, and compares their number with Insights."""

    async def read(self, given: ReadInput) -> SharedRead:
        search = await FormSearch.of_sync(given, LEAD_FORMS.fields)
        known = ("id", ACCOUNT, "form_id", "ad_id", "is_organic", "created_time")
        stored = given.stored.select(known).collect()
        pages = await self._new_leads(given, search, stored)
        # A list that grows while it is read repeats a lead at the top of the next page.
        empty = pl.DataFrame(schema=self.config.table.schema)
        rows = pl.concat([empty, *pages]).unique("id", keep="last")

        accounts = await _accounts_of_ads(given, search, stored, rows)
        # While an ad's account cannot be asked for, its leads wait, and its form's organic ones.
        has_answer = pl.col("ad_id").is_in(list(accounts))
        rows = rows.filter(has_answer.fill_null(has_answer.all().over("form_id")))
        news = conform(rows.drop(ACCOUNT).lazy(), stored.schema).collect()
        both = stored.update(news, on="id", how="full").with_columns(
            is_new=~pl.col("id").is_in(stored["id"].implode()), of_ad=looked_up("ad_id", accounts)
        )
        used_by_others = [form.id for form in search.forms.values() if form.cursor.other_ads]
        kept = owners_of_leads(given, search.ads, both, used_by_others)
        _note_unowned(given, search, kept)
        await together(_reconcile(given, search, account, both) for account in given.accounts)
        is_fresh = pl.col("id").is_in(rows["id"].implode())
        owners = kept.filter(is_fresh | pl.col("has_changed")).select("id", ACCOUNT)
        return search.result(rows, owners)

    async def trial(self, client: AccountClient) -> Listing:
        """Asks for one lead of a form of each Page, and keeps none."""
        search = await FormSearch.of_trial(client)
        for form in {form.page.id: form for form in search.forms.values()}.values():
            await form.page.leads(form.id, self._fields, None, len, first_page_only=True)
        listing = search.trial_result()
        if missing := await client.page("").missing_permissions():
            listing.skipped.insert(0, Skipped("whatever needs a missing permission", None, missing))
        return listing

    def calls(self, objects: int, mode: Mode) -> int:
        is_whole = mode.rereads or mode is Mode.AUDIT
        return 2 + is_whole * math.ceil(objects / LEADS_PER_PAGE)

    @property
    def _fields(self) -> tuple[str, ...]:
        return (*self.config.table.fields, *answers.FIELDS)

    async def _new_leads(
        self, given: ReadInput, search: FormSearch, stored: pl.DataFrame
    ) -> list[pl.DataFrame]:
        numbers = dict(stored["form_id"].value_counts().rows())
        questions = dict(given.needed[LEAD_FORMS.name].select("id", "questions").collect().rows())
        countries = dict(search.ads.select("ad_id", "country").rows())
        running = search.ads.filter("is_running")
        # An ad that still runs may get leads through an archived form.
        in_use = {*accounts_by(running, "forms"), *stored.join(running, on="ad_id")["form_id"]}

        async def read(form: Form) -> list[pl.DataFrame]:
            cursor, is_closed = form.cursor, form.is_archived and form.id not in in_use
            # Once an app leaves development mode, Meta shows older leads too.
            is_short = any(Notice.SHORTFALL in given.notices[each] for each in form.accounts)
            if is_short and numbers.get(form.id, 0) < LEADS_PER_PAGE:
                cursor.since = None
            elif is_closed and cursor.is_closed:
                return []
            asked = form.row.get("questions") or [*map(json.loads, questions.get(form.id) or ())]
            types = answers.question_types({"questions": asked})
            own = {"form_id": form.id, "page_id": form.row["page_id"]}
            of_locale = answers.country_of(form.row.get("locale"))
            pages: list[pl.DataFrame] = []

            def keep(leads: list[Row]) -> None:
                rows = [answers.with_answers(lead, types) | own for lead in leads]
                for row in rows:
                    row["phone_country"] = countries.get(str(row.get("ad_id"))) or of_locale
                frame, bad_cells = parse_objects(self.config.table, rows, "", given.now)
                for account in form.accounts if bad_cells else ():
                    message = f"{bad_cells[0].reason}, which does not fit its column."
                    search.outcomes[account].notices["bad_value"] = message
                pages.append(frame)

            try:
                if self.config.table.hashed and not asked:
                    raise Refused("Meta gave no questions, which say what to hash")
                async with form.page.channel.reads:
                    await form.page.leads(form.id, self._fields, cursor.since, keep)
            except ReadFailed as error:
                search.fail(form, error)
                return pages
            cursor.since, cursor.is_closed = _next_start(cursor.since, pages, given.now), is_closed
            return pages

        return [page for some in await together(map(read, search.forms.values())) for page in some]


def _next_start(
    since: datetime | None, pages: list[pl.DataFrame], now: datetime
) -> datetime | None:
    """Where the next read of a form begins, after one that began at `since` and gave these."""
    # A lead that is dated in the future would move the cursor past those that are yet to come.
    last = pl.col("created_time").filter(pl.col("created_time") <= now).max()
    newest: datetime | None = pl.concat(pages).select(last).item() if pages else None
    if newest is None:
        return since
    if since is None or since < newest - _OVERLAP:
        return newest - _OVERLAP
    # Nothing newer has come. A busy last hour would otherwise take several calls for 90 days.
    return max(since, newest) if now - newest > _OVERLAP_ENDS_AFTER else since


async def _accounts_of_ads(
    given: ReadInput, search: FormSearch, stored: pl.DataFrame, fresh: pl.DataFrame
) -> dict[str, str | None]:
    """The account of each ad. Meta is asked only about one that no table or cursor has."""
    pairs = pl.concat(each.select("ad_id", ACCOUNT) for each in (stored, search.ads))
    accounts = dict(pairs.drop_nulls("ad_id").group_by("ad_id").agg(pl.max(ACCOUNT)).rows())
    failed = set[str]()
    for ad, form_id in fresh.select("ad_id", "form_id").drop_nulls().unique().rows():
        form = search.forms[form_id]
        if ad in form.cursor.other_ads:
            accounts.setdefault(ad, ANOTHER)
        elif ad not in accounts and form_id not in failed:
            try:
                accounts[ad] = await search.clients[min(form.accounts)].account_of(ad)
            except (AccessDenied, Refused):
                accounts[ad] = None
            except ReadFailed as error:  # The lead may be one that must not be stored.
                search.fail(form, error)
                failed.add(form_id)
        if accounts.get(ad) and accounts[ad] not in given.wanted:
            form.cursor.other_ads |= {ad}
    return accounts


def _note_unowned(given: ReadInput, search: FormSearch, leads: pl.DataFrame) -> None:
    """Tells an agency of the recent leads that no client's export has."""
    is_recent = pl.col("created_time") > given.now - KEPT_BY_META
    unowned = leads.filter(is_recent, pl.col(ACCOUNT).is_null())["form_id"].value_counts()
    for id_, number in unowned.rows() if given.settings.clients else ():
        for account in search.forms[id_].accounts if id_ in search.forms else ():
            search.outcomes[account].notices[f"no client {id_}"] = (
                f"Form {id_} has {count(number, 'recent lead')} whose client is not certain. Such "
                "a lead has no account_id, and is in no client's export."
            )


async def _reconcile(
    given: ReadInput, search: FormSearch, account: Account, leads: pl.DataFrame
) -> None:
    """Says so if last week's leads fall well short of those that Insights count."""
    notices, unread = search.outcomes[account.id].notices, list(search.unread)
    # An ad that names no form may use any of its Page's.
    pages = [form.page.id for form in search.forms.values() if form.id in unread]
    is_unread = _has_any(pl.concat_list("pages", "forms"), unread) | (
        (pl.col("forms").list.len() == 0) & _has_any(pl.col("pages"), pages)
    )
    if not (
        ads := set(search.ads.filter("is_lead_ad", ~is_unread, account_id=account.id)["ad_id"])
    ):
        return
    try:
        all_counts = await search.counted(account.id, _COMPARED)
    except ReadFailed as error:
        notices["not_compared"] = f"The leads were not compared with Insights. {error}"
        return
    counted = {ad: number for ad, number in all_counts.items() if ad in ads}
    first, last = account.today - _COMPARED, account.today - timedelta(days=1)
    # Insights go by the day of the impression, and in the account's time zone.
    start = datetime.combine(first - timedelta(days=1), time(), given.now.tzinfo)
    found = dict(leads.filter(pl.col("created_time") >= start)["ad_id"].value_counts().rows())
    short = sorted(ad for ad, number in counted.items() if found.get(ad, 0) < number / 2)
    came, due = sum(found.get(ad, 0) for ad in short), round(sum(counted[ad] for ad in short))
    if due - came >= (_FEWEST_IF_NONE_CAME if ads.isdisjoint(found) else _FEWEST_MISSING):
        notices[Notice.SHORTFALL] = (
            f"Insights count {count(due, 'lead')} from {first} to {last} for "
            f"{count(len(short), 'ad')} ({name_some(short)}), but Meta gave {came:,}. An app "
            "in development mode gets only its own people's leads: set it to live at "
            "developers.facebook.com, since Meta deletes leads after 90 days."
        )


def _has_any(lists: pl.Expr, ids: list[str]) -> pl.Expr:
    return lists.list.eval(pl.element().is_in(ids)).list.any()
