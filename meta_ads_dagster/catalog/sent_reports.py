"""`sent_reports`: the record of each mailed report. No sync writes it."""

import polars as pl

from meta_ads_dagster.catalog.table import (
    ACCOUNT_ID_COLUMN,
    MONEY,
    NO_SUM,
    TIMESTAMP,
    Column,
    Grain,
    Table,
)

SENT, UNKNOWN = "sent", "unknown"
KEPT_FIGURES = {
    "spend": MONEY,
    "purchase_value": MONEY,
    "purchases": pl.Float64(),
    "leads": pl.Float64(),
}
RESULTS = pl.List(pl.Struct({"result_indicator": pl.String, "results": pl.Float64}))
SENT_REPORTS = Table(
    name="sent_reports",
    description="One row per mailed report and account, with the figures that it gave. The first "
    "report that is sent creates it.",
    columns=(
        ACCOUNT_ID_COLUMN,
        Column("client", pl.String(), "The client's name at the time."),
        Column("first_day", pl.Date(), "The report's first day."),
        Column("last_day", pl.Date(), "The report's last day."),
        Column("status", pl.String(), "`unknown` until the mail server has taken it, then `sent`."),
        Column("sent_at", TIMESTAMP, "When sending started."),
        Column("recipients", pl.List(pl.String()), "The addresses that it went to."),
        Column("message_id", pl.String(), "The mail's `Message-ID`."),
        Column("account_currency", pl.String(), "The currency of the amounts."),
        *(
            Column(name, dtype, f"The period's `{name}` in `ad_performance_daily` then", NO_SUM)
            for name, dtype in KEPT_FIGURES.items()
        ),
        Column("results", RESULTS, "The `results` then, for each `result_indicator`."),
        Column(
            "conversions_digest", pl.String(), "Changes with what counts as a purchase or lead."
        ),
    ),
    key=("account_id", "client", "first_day", "last_day"),
    grain=Grain.OBJECT,
    definition="revision=1",
)
