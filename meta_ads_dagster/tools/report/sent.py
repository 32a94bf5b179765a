"""Reads and writes `sent_reports`, which keeps a report from being mailed twice."""

from collections.abc import Sequence

import polars as pl

from meta_ads_dagster.catalog.sent_reports import KEPT_FIGURES, RESULTS, SENT, SENT_REPORTS
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.rows import exchange_files, scan_files
from meta_ads_dagster.lake.schema import conform
from meta_ads_dagster.lake.tables import Lake, retry_conflicts
from meta_ads_dagster.marts.conversions import CONVERSIONS
from meta_ads_dagster.tools.report.measures import total, with_summable_results
from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.sources import ReportLake
from meta_ads_dagster.wording import short_digest


def read_sent(lake: Lake) -> pl.DataFrame:
    with storage_errors("read", lake.uri(SENT_REPORTS.name)):
        table = lake.open(SENT_REPORTS.name)
        return scan_files(table, table.files).collect() if table else SENT_REPORTS.schema.to_frame()


def is_of_client(lake: ReportLake) -> pl.Expr:
    """Whether a row is of this client, even if its name or its accounts have changed since."""
    clients, name, account = lake.state.settings.clients, pl.col("client"), pl.col("account_id")
    others = [id_ for other, c in clients.items() if other != lake.client for id_ in c.accounts]
    has_recipient = pl.col("recipients").list.eval(pl.element().is_in(lake.options.report_to))
    is_renamed = ~name.is_in(list(clients)) | has_recipient.list.any()
    is_own = account.is_in(list(lake.accounts))
    return (is_renamed & is_own) | ((name == lake.client) & ~account.is_in(others))


def is_record_of(lake: ReportLake, period: Period) -> pl.Expr:
    is_period = (pl.col("first_day") == period.first) & (pl.col("last_day") == period.last)
    return is_period & is_of_client(lake)


def figures_to_keep(lake: ReportLake, period: Period) -> pl.DataFrame:
    """Each account's figures for the period, as they are now."""
    conversions = {**CONVERSIONS, **lake.state.settings.conversions, **lake.options.conversions}
    digest = short_digest(repr([conversions["purchases"], conversions["leads"]]))
    rows = with_summable_results(lake.performance(period).lazy()).collect()
    sums = rows.group_by("account_id").agg(*map(total, KEPT_FIGURES), has_rows=True)
    kinds = rows.group_by("account_id", "result_indicator").agg(total("results")).drop_nulls()
    results = kinds.group_by("account_id").agg(results=pl.struct("result_indicator", "results"))
    accounts = pl.DataFrame(
        [(id_, each.currency) for id_, each in lake.accounts.items()],
        ["account_id", "account_currency"],
        orient="row",
    )
    sums = sums.join(results, on="account_id", how="left")
    return accounts.join(sums, on="account_id", how="left").select(
        *accounts.columns,
        *(
            pl.when("has_rows").then(n).otherwise(0).cast(dtype)
            for n, dtype in KEPT_FIGURES.items()
        ),
        pl.col("results").cast(RESULTS),
        conversions_digest=pl.lit(digest),
    )


def record(lake: ReportLake, period: Period, rows: pl.DataFrame) -> bool:
    """Adds the rows, unless the report has some already. Of two processes, only one succeeds."""
    store = lake.state.lake

    def attempt() -> bool:
        table = store.open_or_create(SENT_REPORTS.name, SENT_REPORTS)
        stored = scan_files(table, table.files).collect()
        if stored.filter(is_record_of(lake, period)).height:
            return False
        # One file is quicker to read than one for each mail.
        both = pl.concat([stored.lazy(), conform(rows.lazy(), table.schema)])
        exchange_files(table, table.files, [both])
        return True

    with storage_errors("write", store.uri(SENT_REPORTS.name)):
        return retry_conflicts(attempt)


def settle(lake: Lake, message_id: str, recipients: Sequence[str]) -> None:
    """Marks the mail as sent to these addresses. With none, it is forgotten and can be retried."""
    is_it = pl.col("message_id") == message_id

    def attempt() -> None:
        table = lake.open_or_create(SENT_REPORTS.name, SENT_REPORTS)
        rows = scan_files(table, table.files)
        sent = rows.filter(is_it, bool(recipients)).with_columns(
            status=pl.lit(SENT), recipients=pl.lit(list(recipients), pl.List(pl.String))
        )
        exchange_files(table, table.files, [pl.concat([rows.filter(~is_it), sent])])

    with storage_errors("write", lake.uri(SENT_REPORTS.name)):
        retry_conflicts(attempt)
