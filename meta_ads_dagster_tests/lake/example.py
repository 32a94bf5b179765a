"""A small report table, and reads of it that are spelled out as dictionaries."""

from datetime import date, timedelta

import polars as pl
from hypothesis import strategies as st

from meta_ads_dagster.catalog.table import Column, Grain, Table
from meta_ads_dagster.lake.commits import TableBatch, commit
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.scope import Scope

PATH = "report"
ACCOUNTS = ["1", "2", "3"]
DAYS = [date(2026, 1, 29) + timedelta(n) for n in range(6)]
"""Three in January and three in February."""
ACTIONS = pl.List(pl.Struct({"action_type": pl.String, "value": pl.Float64}))
REPORT = Table(
    grain=Grain.DAY,
    name=PATH,
    description="One row per ad and day.",
    key=("account_id", "date_start", "ad_id"),
    definition="level=ad",
    columns=(
        Column("account_id", pl.String(), "The account."),
        Column("date_start", pl.Date(), "The day."),
        Column("ad_id", pl.String(), "The ad."),
        Column("clicks", pl.Int64(), "Clicks."),
        Column("spend", pl.Decimal(24, 6), "Spend."),
        Column("actions", ACTIONS, "Actions."),
        Column("_read_at", pl.Datetime("us", "UTC"), "When it was read."),
        Column("report_month", pl.String(), "The month."),
    ),
)


def scope_of(days_by_account):
    """None stands for the whole account."""
    return Scope(
        {id_: EVERY_DAY if days is None else Days.of(days) for id_, days in days_by_account.items()}
    )


def cells(days_by_account):
    """The pairs of account and day that a scope made from this covers."""
    return {
        (account, day)
        for account, days in days_by_account.items()
        for day in (DAYS if days is None else days)
    }


coverages = st.dictionaries(
    st.sampled_from(ACCOUNTS), st.frozensets(st.sampled_from(DAYS)) | st.none()
)


def frame(clicks, layout=REPORT, **same):
    """Rows from `{(account, day, ad): clicks}`."""
    rows = [
        {"account_id": account, "date_start": day, "ad_id": ad, "clicks": count}
        | {"report_month": f"{day:%Y-%m}", **same}
        for (account, day, ad), count in clicks.items()
    ]
    return pl.LazyFrame(rows, schema=layout.schema)


def read(lake, clicks, covered=None, *, layout=REPORT, **same):
    """A batch, judged against the table as it is now. By default it covers just its rows' days."""
    if covered is None:
        covered = {key[0]: {day for id_, day, _ in clicks if id_ == key[0]} for key in clicks}
    rows = frame(clicks, layout, **same)
    return TableBatch(PATH, layout, rows, scope_of(covered), lake.open(PATH))


def write(lake, *arguments, **options):
    return commit(lake, read(lake, *arguments, **options)).snapshot


def stored(lake):
    """The table as `{(account, day, ad): clicks}`, read without the product's code."""
    rows = pl.read_delta(lake.uri(PATH)).select(*REPORT.key, "clicks").rows()
    clicks = {row[:3]: row[3] for row in rows}
    assert len(clicks) == len(rows), "a key is repeated"
    return clicks


def full(clicks):
    """A row for every account and day."""
    return {(account, day, "a"): clicks for account in ACCOUNTS for day in DAYS}
