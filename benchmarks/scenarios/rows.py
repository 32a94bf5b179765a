"""What many rows cost. The age and gender report has seven rows for each ad and day.

A row has about ten entries in its action lists, each in up to two attribution windows.
"""

from collections.abc import Iterator, Sequence
from statistics import median

from benchmarks import peers
from benchmarks.environments import Release
from benchmarks.meta import stand_in
from benchmarks.product import AGE_AND_GENDER, Workspace
from benchmarks.results import Row, number, share_of_last_release
from benchmarks.truth import true_report
from meta_ads_dagster.catalog.reports import REPORTS


def throughput(releases: Sequence[Release]) -> Iterator[Row]:
    """A first sync of the age and gender report, for 1,000 ads and 45 days, on a SQLite instance.

    Singer only extracts, and from 100 ads; its start-up is about 2% of its CPU. It is given pages
    of 5,000 rows and the product's attribution windows, though it has no setting for either. The
    programs take turns three times, and each one's median counts.
    """
    report, singer, cpu = REPORTS[AGE_AND_GENDER], [], {release: [] for release in releases}
    with stand_in(ads=100, days=45) as small, stand_in(ads=1000, days=45) as meta:
        for _ in range(3):
            singer.append(peers.singer(small, report, "100 ads"))
            for release in releases:
                workspace = Workspace(release, meta, tables=[AGE_AND_GENDER])
                workspace.keep_runs()
                cpu[release].append(workspace.sync("1,000 ads").cpu)
        rows = true_report(meta.world, report, meta.world.account_ids).height
    rates = {release: rows / median(turns) for release, turns in cpu.items()}
    yield Row(
        f"Rows per CPU second into Delta, {rows:,} rows",
        rates,
        at_least=share_of_last_release(rates, 1.4),
    )
    ratios = {release: rate / median(singer) for release, rate in rates.items()}
    yield Row(f"The same, over Singer's {number(median(singer))}", ratios, at_least=35)


def memory(releases: Sequence[Release]) -> Iterator[Row]:
    """A first sync of the age and gender report, for 10,000 ads and 45 days."""
    with stand_in(ads=10_000, days=45) as meta:
        peaks = {
            release: Workspace(release, meta, tables=[AGE_AND_GENDER]).sync("10,000 ads").peak_mib
            for release in releases
        }
    yield Row("Peak MiB of memory, 3.15 million rows", peaks, at_most=500)
