"""The tables of lead forms and their leads."""

import polars as pl

from meta_ads_dagster.catalog.choices import names
from meta_ads_dagster.catalog.object_table import Merge, ObjectTable, Reader
from meta_ads_dagster.catalog.table import Column, Personal

_TEXT = pl.String()
_ADS = ("ads", "ad_sets", "ad_creatives")

LEAD_FORMS = ObjectTable(
    name="lead_forms",
    noun="lead form",
    summary="The forms of the Pages that the accounts' ads use, archived ones included.",
    node="LeadgenForm",
    edge="leadgen_forms",
    reader=Reader.FORMS,
    default=False,
    merge=Merge.BY_ID,
    needs=_ADS,
    attributes=names("page_id name status locale questions created_time"),
    required=names("page_id questions created_time"),
    ids_kept_on_purge=pl.col("id"),
)

LEADS = ObjectTable(
    name="leads",
    noun="lead",
    summary="It stays after Meta deletes it, which it does after 90 days.",
    node="Lead",
    edge="leads",
    reader=Reader.LEADS,
    cursor="created_time",
    default=False,
    merge=Merge.BY_ID,
    needs=(*_ADS, LEAD_FORMS.name),
    attributes=names("created_time form_id ad_id adset_id campaign_id is_organic platform"),
    required=names("form_id ad_id is_organic"),
    final_with="is_test",
    is_read_often=True,
    # A paid lead's own ad shows whose it is.
    ids_kept_on_purge=pl.col("form_id").append(pl.col("id").filter(pl.col("ad_id").is_null())),
    own_columns=(
        Column("page_id", _TEXT, "The Facebook Page of its form."),
        Column("is_test", pl.Boolean(), "Whether it is a test lead; null if Meta gave no answers."),
        Column("email", _TEXT, "The e-mail address.", personal=Personal.EMAIL),
        Column("phone", _TEXT, "The phone number.", personal=Personal.PHONE),
        Column(
            "phone_country",
            _TEXT,
            "The country that `hash` and `purge` assume for a number without a country code: the "
            "only one that the ad targets, or else that of the form's `locale`.",
            personal=Personal.COUNTRY,
        ),
        Column("name", _TEXT, "The full name, or the first and last.", personal=Personal.NAME),
        Column(
            "answers",
            pl.List(pl.Struct({"question": _TEXT, "kind": _TEXT, "value": _TEXT})),
            "An entry for each value given. `kind` is `email`, `phone`, `name` or null. A custom "
            "answer is `email` if it is an address, and `phone` if it is an international number, "
            "or has 6 digits or more where a phone is asked for. One such as 'none' is only here.",
            personal=Personal.ANSWERS,
        ),
        Column(
            "consents",
            pl.List(pl.Struct({"checkbox_key": _TEXT, "is_checked": pl.Boolean()})),
            "The form's consent boxes, and whether each was ticked.",
            personal=Personal.OTHER,
        ),
    ),
)
