"""Says what Meta has changed since a client's last report, and what it may yet add to this one."""

from collections.abc import Iterator

import polars as pl

from meta_ads_dagster.catalog.sent_reports import SENT
from meta_ads_dagster.marts.alerts.lag import known_share
from meta_ads_dagster.tools.report.measures import number
from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.reconciliation import IN_DOUBT
from meta_ads_dagster.tools.report.sent import figures_to_keep, read_sent
from meta_ads_dagster.tools.report.sources import ReportLake
from meta_ads_dagster.wording import count


def restatements(lake: ReportLake, period: Period) -> Iterator[str]:
    """A sentence if the figures that were last sent have changed, and are confirmed."""
    if not lake.client:
        return
    sent = read_sent(lake.state.lake).filter(
        pl.col("account_id").is_in(list(lake.accounts)),
        pl.col("last_day") < period.first,
        client=pl.lit(lake.client),
        status=pl.lit(SENT),
    )
    if sent.is_empty():
        return
    then = Period(*sent.sort("last_day", "first_day")["first_day", "last_day"].row(-1))
    if lake.days(then).select(IN_DOUBT.any()).item():
        return
    both = sent.filter(first_day=then.first, last_day=then.last).join(
        figures_to_keep(lake, then), on="account_id", suffix="_now"
    )
    # After an edit of the conversions, a difference in them is not Meta's doing.
    is_alike = pl.col("conversions_digest") == pl.col("conversions_digest_now")
    changes = both.group_by("account_currency").agg(
        (pl.col("spend_now") - pl.col("spend")).sum().alias("spend"),
        *(
            (pl.col(f"{name}_now") - pl.col(name)).filter(is_alike).sum().alias(name)
            for name in ("purchase_value", "purchases", "leads")
        ),
    )
    parts = []
    for row in changes.sort("account_currency").iter_rows(named=True):
        for name, noun in (("purchase_value", "purchases"), ("spend", "spend")):
            amount = number(abs(row[name]), "money", currency := row["account_currency"])
            parts.append((round(row[name], 2), f"{amount} {currency} of {noun}"))
    purchases, leads = (round(changes[name].sum()) for name in ("purchases", "leads"))
    if not changes["purchase_value"].abs().sum():
        parts.append((purchases, count(abs(purchases), "purchase")))
    parts.append((leads, count(abs(leads), "lead")))
    added, removed = (" and ".join(text for n, text in parts if n * sign > 0) for sign in (1, -1))
    what = f"that {then.noun} ({then})"
    if added and removed:
        yield f"Since our last report, Meta has added {added} to {what}, and removed {removed}."
    elif added or removed:
        change = f"added {added} to" if added else f"removed {removed} from"
        yield f"Since our last report, Meta has {change} {what}."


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
