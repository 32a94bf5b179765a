"""How many calls the 21 prebuilt reports take, for a small account and 29 days."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks import peers
from benchmarks.environments import Release
from benchmarks.meta import change_today, stand_in
from benchmarks.product import PREBUILT, Workspace
from benchmarks.results import BenchmarkFailed, Row
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.demo import PROFILES

_SIZE = {"ads": 40, "days": 29}
_SPEED = 25
_NO_REASON: dict[str, Any] = {
    "page_cap": 500,
    "job_seconds": 3,
    "sync_row_limit": 2000,
    "too_much_error": (1, 99),
}


def realistic(releases: Sequence[Release]) -> Iterator[Row]:
    """A first sync of 40 ads on the `realistic` profile, and the next when only today has changed.

    The product and the stand-in share a clock for quotas and jobs that runs 25 times as fast. If
    the first sync stops for lack of quota, the calls of a second count towards the first load.
    """
    first, again = {}, {}
    for release in releases:
        first[release], again[release] = _two_syncs(release)
    yield from _against_airbyte("`realistic`", first, 20, PROFILES["realistic"]())
    yield Row("Calls of the next sync, `realistic` profile", again, at_most=40)


def calls(releases: Sequence[Release]) -> Iterator[Row]:
    """A first sync of 40 ads on the default profile, with instant jobs and ample quota."""
    with stand_in(**_SIZE) as meta:
        first = {r: Workspace(r, meta, tables=PREBUILT).sync("first load").calls for r in releases}
    yield from _against_airbyte("default", first, 100, {})


def failures(releases: Sequence[Release]) -> Iterator[Row]:
    """A first sync and the next, where Meta gives no reason for failing a heavy request.

    Pages have 500 rows, jobs take 3 s, and a synchronous request for over 2,000 rows gets "An
    unknown error occurred". Meta grants the Full tier only if under 15% of an app's calls fail.
    The stand-in's breakdowns have few values, so it takes 48 ads to fill about 112 pages.
    """
    first, again = {}, {}
    for release in releases:
        with stand_in(ads=48, days=29, **_NO_REASON) as meta:
            workspace = Workspace(release, meta, tables=PREBUILT)
            workspace.sync("first load")
            first[release] = [call.status for call in meta.calls]
            change_today(meta)
            workspace.sync("next sync")
            again[release] = [call.status for call in meta.calls]
    for work, statuses, most_calls, most_failed in (
        ("a first load with unexplained failures over 2,000 rows", first, 150, 4),
        ("its next sync", again, 40, 0),
    ):
        made = {release: len(each) for release, each in statuses.items()}
        failed = {release: len(each) - each.count(200) for release, each in statuses.items()}
        yield Row(f"Calls of {work}", made, at_most=most_calls)
        yield Row(f"Failed calls of {work}", failed, at_most=most_failed)


def _two_syncs(release: Release) -> tuple[int, int]:
    origin = time.time()

    def sync(work: str) -> tuple[int, bool]:
        """The calls of a sync an hour after the last, and whether it loaded everything."""
        nonlocal origin
        origin -= 3600 / (_SPEED - 1)
        try:
            workspace.run_program(work, "sync_quickly.py", origin, _SPEED)
        except BenchmarkFailed:
            if "Traceback" in workspace.errors.read_text():
                raise
            print(f"  {release.name}, {work}: stopped after {len(meta.calls)} calls", flush=True)
            return len(meta.calls), False
        return len(meta.calls), True

    with stand_in(**_SIZE, **PROFILES["realistic"]()) as meta:
        meta.clock = lambda: origin + (time.time() - origin) * _SPEED
        meta.sleep = lambda seconds: time.sleep(seconds / _SPEED)
        workspace = Workspace(release, meta, tables=PREBUILT)
        first, is_done = sync("first load")
        if not is_done:
            first += sync("the rest of it")[0]
        workspace.check()
        change_today(meta)
        again = sync("next sync")[0]
        workspace.check()
    return first, again


def _against_airbyte(
    profile: str, own: dict[Release, int], times: int, settings: dict[str, Any]
) -> Iterator[Row]:
    with stand_in(**_SIZE, **settings) as meta:
        airbyte = peers.airbyte(meta, [REPORTS[name] for name in PREBUILT], "first load").calls
    yield Row(f"Calls of a first load, {profile} profile", own)
    ratios = {release: airbyte / count for release, count in own.items()}
    yield Row(f"Airbyte's {airbyte:,} calls, over those", ratios, at_least=times)
