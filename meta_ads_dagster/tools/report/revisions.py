"""Says what Meta has changed since a client's last report, and what it may yet add to this one."""

from collections.abc import Iterator, Mapping

import polars as pl

from meta_ads_dagster.catalog.sent_reports import SENT
from meta_ads_dagster.marts.alerts.lag import known_share
from meta_ads_dagster.tools.report.measures import number, result_name, singular
from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.reconciliation import IN_DOUBT
from meta_ads_dagster.tools.report.sent import figures_to_keep, is_of_client, read_sent
from meta_ads_dagster.tools.report.sources import ReportLake
from meta_ads_dagster.wording import count

_SMALLEST_CHANGE = 0.001
"""As a share of the figure that was sent. Meta takes back a few cents of spend in most weeks."""
_OVERLAPPING = ("purchase", "lead")


def restatements(lake: ReportLake, period: Period, custom: Mapping[str, str]) -> Iterator[str]:
    """A sentence if the figures that were last sent have changed, and are confirmed.

    Args:
        custom: The custom conversions' names, by id.
    """
    if not lake.client:
        return
    sent = read_sent(lake.state.lake).filter(
        pl.col("account_id").is_in(list(lake.accounts)),
        pl.col("last_day") < period.first,
        is_of_client(lake),
        status=pl.lit(SENT),
    )
    if sent.is_empty():
        return
    then = Period(*sent.sort("last_day", "first_day").select("first_day", "last_day").row(-1))
    if lake.days(then).select(IN_DOUBT.any()).item():
        return
    before = sent.filter(first_day=then.first, last_day=then.last)
    now = figures_to_keep(lake, then).join(before, on="account_id", how="semi")
    parts = _changes(before, now, custom)
    added, removed = (" and ".join(text for n, text in parts if n * sign > 0) for sign in (1, -1))
    what = f"that {then.noun} ({then})"
    if added and removed:
        yield f"Since our last report, Meta has added {added} to {what}, and removed {removed}."
    elif added or removed:
        change = f"added {added} to" if added else f"removed {removed} from"
        yield f"Since our last report, Meta has {change} {what}."


def _changes(
    before: pl.DataFrame, now: pl.DataFrame, custom: Mapping[str, str]
) -> list[tuple[float, str]]:
    """Each change that is worth a mention, with its size in words."""
    both = before.join(now, on="account_id", suffix="_now").sort("account_currency")
    # After an edit of the conversions, a difference in them is not Meta's doing.
    alike = both.filter(pl.col("conversions_digest") == pl.col("conversions_digest_now"))

    def changed(rows: pl.DataFrame, name: str, by: str | pl.Expr) -> list[tuple[str, float]]:
        old, new = (pl.col(each).cast(pl.Float64) for each in (name, f"{name}_now"))
        sums = rows.group_by(by, maintain_order=True).agg(old.sum(), change=(new - old).sum())
        is_notable = pl.col("change").abs() >= (old * _SMALLEST_CHANGE).clip(1)
        return sums.filter(is_notable).drop(name).rows()

    def kinds(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.select("account_id", "results").explode("results", empty_as_null=False).unnest()

    parts = [
        (change, f"{number(abs(change), 'money', currency)} {currency} of {noun}")
        for rows, name, noun in ((alike, "purchase_value", "purchases"), (both, "spend", "spend"))
        for currency, change in changed(rows, name, "account_currency")
    ]
    results = kinds(before).join(kinds(now), on=["account_id", "result_indicator"], suffix="_now")
    counts = changed(results.sort("result_indicator"), "results", result_name(dict(custom)))
    for name in ("purchases", "leads"):
        counts += changed(alike, name, pl.lit(name.capitalize()).alias("label"))
    for label, change in counts:
        noun = singular(label)
        # One sale is purchase value, a result and a purchase, and is mentioned once.
        if not any(word in noun and word in text for _, text in parts for word in _OVERLAPPING):
            size = count(round(abs(change)), noun)
            parts.append((change, f"{size} ({label})" if noun == "result" else size))
    return parts


def late_conversions(rows: pl.LazyFrame, lag: pl.LazyFrame, period: Period) -> Iterator[str]:
    """A sentence for purchases and for leads, if `conversion_lag` expects 1% more of them.

    Args:
        rows: From `ad_performance_daily`, with the day on which the account was `read_on`.
    """
    days = {"whole": pl.col("date_start"), "last": pl.lit(period.last)}
    ages = {part: (pl.col("read_on") - day).dt.total_days() for part, day in days.items()}
    for name in ("purchases", "leads"):
        counted = pl.col(name)
        # Both are weighted by the whole period's counts, since the last day may have none yet.
        own = (
            rows.filter(period.contains(), counted > 0)
            .with_columns(action_type=f"{name}_action_type")
            .join(lag, on=["account_id", "action_type"], how="left")
            .select(counted, **{part: known_share(age) for part, age in ages.items()})
            .collect()
        )
        if (
            own.is_empty()
            or own.filter(pl.col("whole") > 0, pl.col("last") > 0).height < own.height
        ):
            continue
        whole, last = own.select(
            ((counted / pl.col(part)).sum() / counted.sum() - 1).alias(part) for part in days
        ).row(0)
        if whole >= 0.01:
            more = f", and {last:.0%} to its last day" if last - whole >= 0.01 else ""
            yield (
                f"Some {name} are counted late: Meta usually goes on to add about {whole:.0%} to a "
                f"{period.noun} like this{more}."
            )
