"""Whose a form or a lead is. One that is another advertiser's is not stored."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import polars as pl

from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.sync.objects.page_use import accounts_by
from meta_ads_dagster.sync.objects.shared import ReadInput
from meta_ads_dagster.sync.personal import purged_ids

ANOTHER = "another"
"""Stands for an account that is known to be none of those that the table is kept for."""


def owners_of_forms(given: ReadInput, ads: pl.DataFrame, forms: pl.DataFrame) -> pl.DataFrame:
    """The `id` and account of the forms to store. One that no ad names keeps its account."""
    stored = dict(given.stored.select("id", ACCOUNT).collect().rows())
    owners = dict.fromkeys(purged_ids(given.lake, given.wanted), ANOTHER) | stored
    owners |= {id_: _owner(given, users) for id_, users in accounts_by(ads, "forms").items()}
    found = forms.select("id", account_id=looked_up("id", owners))
    return found.filter(pl.col(ACCOUNT).ne_missing(ANOTHER))


def owners_of_leads(
    given: ReadInput, ads: pl.DataFrame, leads: pl.DataFrame, used_by_others: Iterable[str]
) -> pl.DataFrame:
    """The leads to store, with their accounts, and whether the account `has_changed`.

    A paid lead belongs to its ad's account. An organic lead goes to the one client that uses its
    form, and only when it is first stored, so that neither a purge nor a new ad can hand it to
    another. It loses its account if another advertiser turns out to use the form too.

    Args:
        leads: Stored and new ones, with `is_new` and the account `of_ad`.
        used_by_others: The forms that earlier reads have found other advertisers' leads on.
    """
    purged = purged_ids(given.lake, given.wanted)
    # A paid lead without an ad is from an account that the token may not see.
    is_organic = pl.col("ad_id").is_null() & pl.col("is_organic").fill_null(True)
    # Once a client has left, the token may no longer see its ads.
    was_purged = pl.when(pl.col("form_id").is_in(list(purged))).then(pl.lit(ANOTHER))
    of_ad = pl.coalesce("of_ad", was_purged)

    users = defaultdict[str, set[str | None]](set)
    named = ads.select("forms", ACCOUNT).explode("forms", empty_as_null=False).unique().rows()
    paid = leads.filter(~is_organic).select("form_id", of_ad).unique().rows()
    for form, account in (*named, *paid, *((form, ANOTHER) for form in used_by_others)):
        users[form].add(account)
    owners = dict.fromkeys(purged, ANOTHER) | {
        id_: _owner(given, own) for id_, own in users.items()
    }
    found = (
        pl.when(pl.col("id").is_in(list(purged)))
        .then(pl.lit(ANOTHER))
        .when(is_organic)
        .then(looked_up("form_id", owners))
        .otherwise(of_ad)
    )
    is_ours = found.is_in(list(given.wanted))

    pairs = leads.filter(is_organic).select("form_id", ACCOUNT).drop_nulls().unique().rows()
    disputed = [form for form, own in pairs if not _is_one_client(given, {*users[form], own})]
    account = pl.coalesce(
        pl.when(~(is_organic & pl.col("form_id").is_in(disputed))).then(ACCOUNT),
        pl.when(is_ours & (pl.col("is_new") | ~is_organic)).then(found),
    )
    kept = leads.filter(~pl.col("is_new") | is_ours.fill_null(True))
    return kept.with_columns(account, has_changed=account.ne_missing(pl.col(ACCOUNT)))


def looked_up(column: str, values: dict[str, str | None]) -> pl.Expr:
    return pl.col(column).replace_strict(values, default=None, return_dtype=pl.String)


def _owner(given: ReadInput, users: Collection[str | None]) -> str | None:
    """The owner of a form that these accounts use. A None among them is an unknown account."""
    ours = [id_ for id_ in users if id_ and id_ in given.wanted]
    if not ours and None not in users:
        return ANOTHER
    return min(ours) if _is_one_client(given, users) else None


def _is_one_client(given: ReadInput, users: Collection[str | None]) -> bool:
    clients = {id_ and (given.settings.client_of(id_) or id_) for id_ in users}
    return len(clients) == 1 and None not in clients
