"""What the other commands cost, on a small and a large lake."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from benchmarks.environments import CURRENT, Release
from benchmarks.meta import change_today, stand_in
from benchmarks.product import Workspace
from benchmarks.results import BenchmarkFailed, Cost, Row
from meta_ads_dagster.demo import World

_ADS = 45
_TABLES = ["ad_accounts", "campaigns", "ad_sets", "ads", "basic_ad_report", "ad_performance_daily"]
_QUERY = "SELECT campaign_id, sum(spend), sum(purchases) FROM ad_performance_daily GROUP BY 1"


def commands(_: Sequence[Release]) -> Iterator[Row]:
    """Each command of this version, with 2 accounts and 2 months, and with 200 and 37.

    Each account has 45 ads. The lake's last three days come from a sync and the others from an
    import of Fivetran's CSV files, in which every month is spread over the whole file. A client
    has two accounts. The rename and the rate are each taken up by a refresh.
    """
    for accounts, days in ((2, 60), (200, 1120)):
        for work, cost in _on_lake(accounts, days):
            size = f"{accounts * _ADS * days:,} rows, {cost.peak_mib:,.0f} MiB"
            yield Row(f"CPU seconds of {work}, {size}", {CURRENT: cost.cpu})


def _on_lake(accounts: int, days: int) -> Iterator[tuple[str, Cost]]:
    with stand_in(accounts=accounts, ads=_ADS, days=3) as meta:
        world, ids = meta.world, meta.world.account_ids
        workspace = Workspace(CURRENT, meta, tables=_TABLES, clients={"acme": ids[:2]})

        def run(work: str, *arguments: str) -> tuple[str, Cost]:
            return work, workspace.run(work, *arguments)

        workspace.run("first load", "sync")
        expected = _write_export(workspace.folder / "fivetran", world, days)
        yield run("`import`", "import", "fivetran", "fivetran")
        stored = pl.scan_delta(workspace.lake / "ad_performance_daily")
        imported = stored.filter(pl.col("date_start") < world.first_day)
        found = imported.select(pl.len(), pl.col("impressions", "purchases").sum()).collect().row(0)
        if found != expected:
            raise BenchmarkFailed(f"The lake has {found} where the export has {expected}.")

        yield run("`sql`", "sql", _QUERY)
        week = [
            "--from",
            str(_last_imported(world) - timedelta(6)),
            "--to",
            str(_last_imported(world)),
        ]
        yield run("`report`", "report", "--client", "acme", *week, "--out", "week.html")
        last_month = pl.col("date_start") >= _last_imported(world) - timedelta(30)
        imported.filter(last_month, account_id=ids[0]).select(
            pl.col("date_start").alias("Day"),
            pl.col("ad_id").alias("Ad ID"),
            pl.col("impressions").alias("Impressions"),
        ).sink_csv(workspace.folder / "ads_manager.csv")
        yield run("`compare`", "compare", "ads_manager.csv", "--accounts", ids[0])
        yield run("`export`", "export", "--client", "acme", "--to", "acme")

        change_today(meta)
        yield run("a refresh", "sync")
        world.edit(ids[0], world.ad_ids(ids[0])[0], name="Renamed")
        yield run("a rename", "sync")
        workspace.configure(reporting_currency="XTS", exchange_rates="rates.csv")
        _write_rates(workspace, 1.5)
        workspace.run("a reporting currency", "sync")
        _write_rates(workspace, 1.6)
        yield run("a new rate", "sync")


def _last_imported(world: World) -> date:
    """An import leaves to a sync the days that Meta still has."""
    return world.first_day - timedelta(1140)


def _write_export(folder: Path, world: World, days: int) -> tuple[int, ...]:
    """Returns the export's rows, impressions and purchases."""
    folder.mkdir()
    owners = [(account, ad) for account in world.account_ids for ad in world.ad_ids(account)]
    ads = pl.LazyFrame(owners, ["account_id", "ad_id"], orient="row")
    first, last = _last_imported(world) - timedelta(days - 1), _last_imported(world)
    dates = pl.LazyFrame().select(date=pl.date_range(first, last))
    rows = ads.join(dates, how="cross", maintain_order="left_right").with_row_index("row")
    impressions = pl.col("row").cast(pl.Int64) * 7919 % 9973 + 1
    common = ["date", "ad_id", pl.lit("2021-06-29 14:22:06.401").alias("_fivetran_synced")]
    rows.select(
        *common,
        "account_id",
        ad_name=pl.format("Spring sale, video {}", pl.col("row") // days),
        impressions=impressions,
        inline_link_clicks=impressions // 90,
        reach=impressions * 3 // 4,
        spend=(impressions / 80).round(2),
    ).sink_csv(folder / "basic_ad.csv")
    rows.filter(pl.col("row") % 2 == 0).select(
        *common, index=0, action_type=pl.lit("purchase"), value=2, _7_d_click=1
    ).sink_csv(folder / "basic_ad_actions.csv")
    return rows.select(pl.len(), impressions.sum(), purchases=pl.len()).collect().row(0)


def _write_rates(workspace: Workspace, rate: float) -> None:
    first_day = workspace.meta.world.first_day
    currencies = pl.read_delta(workspace.lake / "ad_accounts").select(pl.col("currency").unique())
    dates = pl.select(date=pl.date_range(first_day - timedelta(2300), first_day + timedelta(3)))
    dates.join(currencies, how="cross").with_columns(rate=rate).write_csv(
        workspace.folder / "rates.csv"
    )
