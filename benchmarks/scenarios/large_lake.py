"""What an import costs, and a refresh and the other commands once it has made the lake large."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from benchmarks.environments import CURRENT, Release
from benchmarks.meta import change_today, stand_in
from benchmarks.process import PROGRAMS, Sandbox
from benchmarks.product import Workspace
from benchmarks.results import BenchmarkFailed, Cost, Row, share_of_last_release
from meta_ads_dagster.demo import StandIn, World

_ACCOUNTS, _ADS = 20, 200
_DAYS = (500, 750, 1250)
"""Of the three exports, which bring the lake to 2, 5 and 10 million old rows."""
_PERFORMANCE = "ad_performance_daily"
_QUERY = f"SELECT campaign_id, sum(spend), sum(purchases) FROM {_PERFORMANCE} GROUP BY 1"

_Costs = Iterator[tuple[str, Cost]]


def large_lake(releases: Sequence[Release]) -> Iterator[Row]:
    """All default tables of 20 accounts with 200 ads each, in a lake that three imports fill.

    The last two days come from a sync. The old rows come from Fivetran's CSV files, in which every
    month is spread over the whole file. The first import is the one that is measured. The third
    comes with a reporting currency, and with a client for every two accounts. The rename, the rates
    and the naming pattern are each taken up by a refresh. The last release takes about 14 CPU
    minutes, and this version 6.
    """
    cpu: dict[str, dict[Release, float]] = defaultdict(dict)
    for release in releases:
        with stand_in(accounts=_ACCOUNTS, ads=_ADS, days=2) as meta:
            for work, cost in _Lake(release, meta).costs():
                cpu[work][release] = cost.cpu

    def ratios(work: str, base: str) -> dict[Release, float]:
        return {release: cpu[work][release] / cpu[base][release] for release in releases}

    work = "CPU of a refresh over 5 million old rows, over that with none"
    yield Row(work, ratios("refresh over old rows", "refresh"), at_most=1.2)
    work = "CPU of an `import` of 2 million rows, over that of a bare script"
    yield Row(work, ratios("import", "bare import"), at_most=3)
    for work in ("a refresh after a rename", "a refresh after new rates"):
        target = share_of_last_release(cpu[work], 1 / 3)
        yield Row(f"CPU seconds of {work}, 10 million rows", cpu[work], at_most=target)
    for work in ("a refresh after a new naming pattern", "sql", "report", "compare", "export"):
        name = work if " " in work else f"`{work}`"
        yield Row(f"CPU seconds of {name}, 10 million rows", cpu[work])


class _Lake(Workspace):
    """One release's lake, and what it should hold."""

    def __init__(self, release: Release, meta: StandIn) -> None:
        super().__init__(release, meta)
        # An import leaves to a sync the days that Meta still has.
        self._last_imported = meta.world.first_day - timedelta(1140)
        self._days = 0
        self._exported = pl.DataFrame()

    def costs(self) -> _Costs:
        ids = self.meta.world.account_ids
        self.run("first load", "sync")
        yield self._refresh("refresh")
        yield "import", self._import(_DAYS[0])
        yield "bare import", self._bare_import()
        self._import(_DAYS[1])
        yield self._refresh("refresh over old rows")

        clients = {f"client{n}": ids[n : n + 2] for n in range(0, len(ids), 2)}
        self.configure(clients=clients, reporting_currency="XTS", exchange_rates="rates.csv")
        self._write_rates(1.5)
        self._import(_DAYS[2])
        yield from self._changes()
        if self.release == CURRENT:
            yield from self._naming()
            yield from self._commands()

    def _changes(self) -> _Costs:
        world = self.meta.world
        ad = world.ad_ids(account := world.account_ids[0])[0]
        world.edit(account, ad, name="Renamed")
        yield self._refresh("a refresh after a rename")
        self._check_every_row((pl.col("ad_name") == "Renamed") == (pl.col("ad_id") == ad))
        self._write_rates(2)
        yield self._refresh("a refresh after new rates")
        self._check_every_row(pl.col("spend_reporting") == pl.col("spend") * 2)

    def _naming(self) -> _Costs:
        self.configure(naming={"campaign": ["{theme} {number}"]})
        yield self._refresh("a refresh after a new naming pattern")
        self._check_every_row(pl.format("{} {}", "theme", "number") == pl.col("campaign_name"))

    def _commands(self) -> _Costs:
        account, last = self.meta.world.account_ids[0], self._last_imported
        month = self._table().filter(pl.col("date_start").is_between(last - timedelta(30), last))
        month.filter(account_id=account).select(
            pl.col("date_start").alias("Day"),
            pl.col("ad_id").alias("Ad ID"),
            pl.col("impressions").alias("Impressions"),
        ).sink_csv(self.folder / "ads_manager.csv")
        week = ("--from", str(last - timedelta(6)), "--to", str(last))
        for command, *arguments in (
            ("sql", _QUERY),
            ("report", "--client", "client0", *week, "--out", "week.html"),
            ("compare", "ads_manager.csv", "--accounts", account),
            ("export", "--client", "client0", "--to", "exported"),
        ):
            yield command, self.run(command, command, *arguments)

    def _refresh(self, work: str) -> tuple[str, Cost]:
        change_today(self.meta)
        cost = self.run(work, "sync")
        world = self.meta.world
        true = pl.concat(world.true_frame(account, level="ad") for account in world.account_ids)
        spend = pl.col("spend").sum().cast(pl.Float64).round(2)
        for table in (_PERFORMANCE, "budget_pacing_daily"):
            synced = self._table(table).filter(pl.col("date_start") >= world.first_day)
            _expect(table, synced.select(spend).collect(), true.select(spend))
        self._check_imported(self.lake, "date_start")
        return work, cost

    def _import(self, days: int) -> Cost:
        """Imports this many days, which end where the earlier imports begin."""
        last = self._last_imported - timedelta(self._days)
        sums = _write_export(self.folder / "fivetran", self.meta.world, last, days)
        self._days, self._exported = self._days + days, pl.concat([self._exported, sums]).sum()
        cost = self.run(f"import of {sums['len'].item():,} rows", "import", "fivetran", "fivetran")
        self._check_imported(self.lake, "date_start")
        return cost

    def _bare_import(self) -> Cost:
        bare = Sandbox("Bare script", self.meta)
        script = PROGRAMS / "bare_import.py"
        cost = bare.measure("import", [sys.executable, script, self.folder / "fivetran"])
        self._check_imported(bare.folder / "lake", "date")
        return cost

    def _write_rates(self, rate: float) -> None:
        currencies = self._table("ad_accounts").select(pl.col("currency").unique())
        first = self._last_imported - timedelta(sum(_DAYS))
        days = pl.LazyFrame().select(
            date=pl.date_range(first, self.meta.world.first_day + timedelta(4))
        )
        rates = days.join(currencies, how="cross").with_columns(rate=rate)
        rates.sink_csv(self.folder / "rates.csv")

    def _table(self, name: str = _PERFORMANCE) -> pl.LazyFrame:
        return pl.scan_delta(self.lake / name)

    def _check_imported(self, lake: Path, day: str) -> None:
        if self._days:
            rows = pl.scan_delta(lake / _PERFORMANCE).filter(pl.col(day) <= self._last_imported)
            sums = rows.select(pl.len(), pl.col("impressions", "purchases").sum())
            _expect(_PERFORMANCE, sums.collect(engine="streaming"), self._exported)

    def _check_every_row(self, rule: pl.Expr) -> None:
        if wrong := self._table().select(rule.ne_missing(True).sum()).collect().item():
            raise BenchmarkFailed(f"In {wrong:,} rows of {_PERFORMANCE}, this is false: {rule}")


def _expect(table: str, found: pl.DataFrame, true: pl.DataFrame) -> None:
    if found.rows() != true.rows():
        raise BenchmarkFailed(f"{table} has {found} and should have {true}")


def _write_export(folder: Path, world: World, last: date, days: int) -> pl.DataFrame:
    """Returns the export's rows, impressions and purchases."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    owners = [(account, ad) for account in world.account_ids for ad in world.ad_ids(account)]
    ads = pl.LazyFrame(owners, ["account_id", "ad_id"], orient="row")
    dates = pl.LazyFrame().select(date=pl.date_range(last - timedelta(days - 1), last))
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
    return rows.select(pl.len(), impressions.sum(), purchases=pl.len()).collect()
