"""Works out a report's figures from the analyst tables. It does no I/O.

Every table of figures has a `currency` column, and nothing is summed across currencies.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from meta_ads_dagster.catalog.table import MONEY
from meta_ads_dagster.tools.report.measures import (
    MEASURES,
    SALES,
    SUMMED,
    change,
    lacks_value,
    ratio,
    ratios,
    result_name,
    total,
    with_sales,
    with_summable_results,
)
from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.reconciliation import IN_DOUBT

MOST_ROWS = 25
"""A page shows this many rows of a table, and sums up the rest."""
DAILY = ("spend", "impressions", "link_clicks", "purchase_value", "purchases")
"""The figures that are also summed by day."""
_MIXED = "mixed"
_RESULT = ("result_indicator", "result_name")
_AMOUNTS = ("spend", "purchase_value", "sales_spend", "sales_value")
_RANKED_FROM = 0.1
"""A creative is ranked once it has spent this share of the average among its rivals."""


@dataclass(frozen=True, kw_only=True)
class Sources:
    """The rows that a report is made from, for its accounts and both of its periods."""

    performance: pl.LazyFrame
    """From `ad_performance_daily`, with each row's `group` and its campaign's `objective`."""
    checks: pl.DataFrame
    """Each account's days, from `check_days`."""
    pacing: pl.LazyFrame
    """The period's rows of `budget_pacing_daily`."""
    creatives: pl.LazyFrame
    """One row per `account_id` and `creative_id`, with `format`, `headline` and `text`."""
    custom_conversions: Mapping[str, str] = field(default_factory=dict)
    converted_to: str | None = None
    """The currency to add the accounts up in, at the `exchange_rate` of `performance`."""
    group_by: str | None = None
    """What the `group` of `performance` stands for. None gives no table of groups."""


@dataclass(frozen=True, kw_only=True)
class Figures:
    """All that a report shows, whichever format it is written in."""

    period: Period
    headline: pl.DataFrame
    combined: pl.DataFrame
    """The headline of all accounts in one currency, if there is one to convert to."""
    combined_results: pl.DataFrame
    results: pl.DataFrame
    days: pl.DataFrame
    daily_results: pl.DataFrame
    campaigns: pl.DataFrame
    campaign_lines: pl.DataFrame
    """The `MOST_ROWS` that spent most, then the others together, and the total."""
    group_by: str | None
    groups: pl.DataFrame
    group_lines: pl.DataFrame
    creatives: pl.DataFrame
    budgets: pl.DataFrame
    checks: pl.DataFrame


def report_figures(sources: Sources, period: Period) -> Figures:
    """The period's figures, against the period before for each currency with no day in doubt."""
    # A report can be stored without its currency column, and its accounts must still stay apart.
    known = dict(sources.checks.select("account_id", "currency").rows())
    account = pl.col("account_id")
    of_account = account.replace_strict(known, default=None, return_dtype=pl.String)
    currency = pl.coalesce("account_currency", of_account, "the currency of " + account)
    rows = (
        with_summable_results(sources.performance.filter(period.with_previous.contains()))
        .with_columns(result_name(dict(sources.custom_conversions)), currency=currency)
        .collect()
        .pipe(with_sales)
        .pipe(_with_one_spelling)
        .with_columns(is_stopped=False)
    )
    checks = sources.checks
    doubtful = checks.filter(IN_DOUBT)["currency"].unique()
    # An account that was never read may have any currency.
    is_compared = ~pl.col("currency").is_in(doubtful.to_list()) & (not doubtful.has_nulls())
    now = rows.filter(period.contains())
    has_values = ~lacks_value().any().over("currency")
    values = (pl.when(has_values).then(name) for name in ("purchase_value", "sales_value"))
    before = rows.with_columns(values).filter(period.previous.contains(), is_compared)
    # A campaign that has stopped explains a fall, so it stays in view with zeros.
    stopped = before.join(
        now, on=["account_id", "campaign_id", "group"], how="anti", nulls_equal=True
    )
    zeros = pl.col(*SUMMED, *SALES, "results", "^exchange_rate$").fill_null(0) * 0
    stopped = stopped.with_columns(zeros, is_stopped=True)
    with_stopped = pl.concat([now, stopped], how="vertical_relaxed")
    both = (with_stopped, before)
    converted = [
        _converted(each, sources.converted_to)
        for each in (with_stopped, before if doubtful.is_empty() else before.clear())
    ]
    grouped = both if sources.group_by else (now.clear(), now.clear())
    campaign = ["account_id", "campaign_id"]
    campaigns = _table(*both, campaign, _latest("account_name"), _latest("campaign_name"))
    groups = _table(*grouped, ["group"])
    return Figures(
        period=period,
        headline=_headline(*both),
        combined=_headline(*converted),
        combined_results=_results(*converted),
        results=_results(*both),
        days=_days(rows, checks).filter(period.contains() | is_compared),
        daily_results=_daily_results(rows).filter(period.contains() | is_compared),
        campaigns=campaigns,
        campaign_lines=_lines(*both, campaigns, campaign),
        group_by=sources.group_by,
        groups=groups,
        group_lines=_lines(*grouped, groups, ["group"]),
        creatives=_creatives(now, sources.creatives.collect()),
        budgets=_budgets(sources.pacing.collect(), checks),
        checks=checks,
    )


def _with_one_spelling(rows: pl.DataFrame) -> pl.DataFrame:
    """Groups such as `US` and `us` are one, under the spelling that spent most."""
    group = pl.col("group")
    spelling = group.sort_by("_spent", group).last().over(group.str.to_lowercase())
    return rows.with_columns(_spent=pl.sum("spend").over(group)).select(
        pl.exclude("_spent", "group"), spelling
    )


def _sums(rows: pl.DataFrame, by: list[str], *more: pl.Expr) -> pl.DataFrame:
    return rows.group_by(by).agg(*more, *map(total, [*SUMMED, *SALES])).with_columns(**ratios())


def _compared(now: pl.DataFrame, before: pl.DataFrame, by: list[str], *names: str) -> pl.DataFrame:
    previous = before.select(*by, pl.col(names).name.prefix("previous_"))
    return now.join(previous, on=by, how="left", nulls_equal=True).with_columns(map(change, names))


def _by_spend(rows: pl.DataFrame, *ties: str) -> pl.DataFrame:
    return rows.sort(pl.col("currency"), -pl.col("spend"), *ties, nulls_last=True)


def _headline(now: pl.DataFrame, before: pl.DataFrame) -> pl.DataFrame:
    by = ["currency"]
    compared = _compared(_sums(now, by), _sums(before, by), by, *MEASURES)
    columns = (each for m in MEASURES for each in (m, f"previous_{m}", f"{m}_change"))
    return compared.select(*by, *columns, *SALES).sort(by)


def _converted(rows: pl.DataFrame, currency: str | None) -> pl.DataFrame:
    """The rows in that currency, if there is one. A row without a rate makes its sums unknown."""
    if not currency:
        return rows.clear()
    amounts = (pl.col(_AMOUNTS) * pl.col("exchange_rate")).round(MONEY.scale).cast(MONEY)
    return rows.with_columns(amounts, currency=pl.lit(currency))


def _results(now: pl.DataFrame, before: pl.DataFrame) -> pl.DataFrame:
    by = ["currency", *_RESULT]

    def summed(rows: pl.DataFrame) -> pl.DataFrame:
        sums = rows.drop_nulls(_RESULT).group_by(by).agg(total("spend"), total("results"))
        return sums.with_columns(cost_per_result=ratio("spend", "results"))

    compared = _compared(summed(now), summed(before), by, "results", "cost_per_result")
    return _by_spend(compared, *_RESULT)


def _days(rows: pl.DataFrame, checks: pl.DataFrame) -> pl.DataFrame:
    """Each day's sums. A day that is stored without rows is zero, and any other has no row."""
    by = ["currency", "date_start"]
    stored = checks.group_by(by).agg(pl.col("is_stored").all(), is_in_doubt=IN_DOUBT.any())
    sums = rows.group_by(by).agg(*map(total, DAILY), has_rows=True)
    days = stored.join(sums, on=by, how="left").filter(pl.col("is_stored") | pl.col("has_rows"))
    figures = (pl.when("has_rows").then(name).otherwise(0) for name in DAILY)
    return days.select(*by, *figures, "is_in_doubt").sort(by)


def _daily_results(rows: pl.DataFrame) -> pl.DataFrame:
    by = ["currency", "date_start", *_RESULT]
    return rows.drop_nulls(_RESULT).group_by(by).agg(total("results")).sort(by)


def _table(
    now: pl.DataFrame, before: pl.DataFrame, keys: list[str], *names: pl.Expr
) -> pl.DataFrame:
    """The figures for each value of the keys, the largest spender first."""
    by = ["currency", *keys]
    is_single = pl.col("result_indicator").n_unique() == 1

    def single(value: pl.Expr, otherwise: str | None = None) -> pl.Expr:
        return pl.when(is_single).then(value).otherwise(pl.lit(otherwise))

    sums = _sums(
        # What a stopped campaign used to count does not mix with what the others count now.
        now.filter(~pl.col("is_stopped") | pl.col("is_stopped").all().over(by)),
        by,
        *names,
        single(pl.col("result_indicator").first(), _MIXED),
        single(pl.col("result_name").first(), "Several kinds"),
        single(total("results")),
    ).with_columns(cost_per_result=ratio("spend", "results"))
    compared = _compared(sums, _sums(before, by), by, "spend")
    return _by_spend(compared, *keys).select(
        *by,
        *(name.meta.output_name() for name in names),
        *("spend", "previous_spend", "spend_change", *_RESULT, "results", "cost_per_result"),
        *(name for name in MEASURES if name != "spend"),
    )


def _lines(
    now: pl.DataFrame, before: pl.DataFrame, table: pl.DataFrame, keys: list[str]
) -> pl.DataFrame:
    """The top of the table, and two rows whose `line` is `others` and `total`."""
    top = table.group_by("currency", maintain_order=True).head(MOST_ROWS)
    others, others_before = (
        rows.join(top, on=["currency", *keys], how="anti", nulls_equal=True)
        for rows in (now, before)
    )
    sums = [
        _table(others, others_before, []).with_columns(line=pl.lit("others")),
        _table(now, before, []).with_columns(line=pl.lit("total")),
    ]
    return pl.concat([top, *sums], how="diagonal")


def _creatives(now: pl.DataFrame, directory: pl.DataFrame) -> pl.DataFrame:
    """The creatives, ranked by cost per result among those that count the same result.

    Those with no result come last, the largest spender at the very end.
    """
    rivals = ["currency", *_RESULT]
    spend, is_video = pl.col("spend").cast(pl.Float64), pl.col("video_plays") > 0
    is_ranked = (
        (spend > 0)
        & (spend >= _RANKED_FROM * spend.mean().over(rivals))
        & (pl.col("results").sum().over(rivals) > 0)
        & pl.col("results").is_not_null()
    )
    # An ad stands for its creative when that is unknown.
    rows = now.with_columns(unknown=pl.when(pl.col("creative_id").is_null()).then("ad_id"))
    return (
        _sums(
            rows,
            [*rivals, "account_id", "creative_id", "unknown"],
            _latest("ad_name"),
            _latest("campaign_name"),
            pl.col("ad_id").n_unique().alias("ads"),
            (pl.col("is_creative_certain") | pl.col("creative_id").is_null()).all(),
            total("results"),
        )
        .with_columns(
            cost_per_result=ratio("spend", "results"),
            hook_rate=pl.when(is_video).then(ratio("video_views", "impressions")),
            hold_rate=pl.when(is_video).then(ratio("thruplays", "video_views")),
            is_ranked=is_ranked,
        )
        .join(directory, on=["account_id", "creative_id"], how="left")
        .sort(*rivals, "cost_per_result", "spend", "creative_id", "unknown", nulls_last=True)
        .select(
            *rivals,
            pl.when("is_ranked").then(pl.col("is_ranked").cum_sum().over(rivals)).alias("rank"),
            *("account_id", "creative_id", "ad_name", "ads", "campaign_name"),
            *("format", "headline", "text", "spend", "results", "cost_per_result"),
            *("impressions", "link_ctr", "hook_rate", "hold_rate", "is_creative_certain"),
        )
    )


def _budgets(pacing: pl.DataFrame, checks: pl.DataFrame) -> pl.DataFrame:
    """Each budget: a daily one summed over the period, and a lifetime one as of its end."""
    by = ["currency", "account_id", "holder_type", "holder_id", "budget_type"]
    lifetime = (
        "lifetime_budget",
        "lifetime_spend",
        "lifetime_share_spent",
        "lifetime_share_elapsed",
    )
    budgets = (
        pacing.with_columns(currency="account_currency")
        .group_by(by)
        .agg(
            *map(_latest, ("holder_name", "campaign_name")),
            total("spend"),
            total("daily_budget").alias("period_budget"),
            *map(_latest, lifetime),
            pl.col("is_budget_certain").all(),
        )
        .with_columns(period_share_spent=ratio("spend", "period_budget"))
    )
    names = checks.select("account_id", "account_name").unique()
    named = budgets.join(names, on="account_id", how="left")
    first = ("currency", "account_id", "account_name")
    return _by_spend(named, "holder_id", "budget_type").select(*first, pl.exclude(first))


def _latest(name: str) -> pl.Expr:
    return pl.col(name).sort_by("date_start", name).last()
