"""What it costs Dagster to record a long history."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from benchmarks.environments import Release
from benchmarks.meta import stand_in
from benchmarks.process import PROGRAMS, Sandbox
from benchmarks.product import PREBUILT, Workspace, open_instance
from benchmarks.results import BenchmarkFailed, Row


def history(releases: Sequence[Release]) -> Iterator[Row]:
    """A first sync of 37 months for one account of 4 ads, on a SQLite instance.

    Assets that do nothing then record the partitions of this version in as many runs, on a SQLite
    instance with Dagster's defaults. Each release's CPU is divided by that one figure. Both costs
    grow with the number of tables, so three reports and the totals stand for all.
    """
    cpu, homes = {}, []
    with stand_in(ads=4, days=1120) as meta:
        for release in releases:
            workspace = Workspace(release, meta, tables=PREBUILT[:3])
            homes.append(workspace.keep_runs())
            cpu[release] = workspace.sync("first load").cpu
        bare = Sandbox("Empty assets", meta)
        (bare.folder / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
        bare.variables["DAGSTER_HOME"] = str(bare.folder)
        runs = json.dumps(_runs(homes[-1]))
        empty = bare.measure("the same runs", [sys.executable, PROGRAMS / "empty_assets.py", runs])
    if _partitions(homes[-1]) != _partitions(bare.folder):
        raise BenchmarkFailed("The empty assets recorded other partitions than the product.")
    shares = {release: seconds / empty.cpu for release, seconds in cpu.items()}
    yield Row("CPU of 37 months on SQLite, over that of empty assets", shares, at_most=0.25)


def _runs(home: Path) -> list[dict[str, Any]]:
    """Each run's range of days and the assets that it materialized, oldest first."""
    runs = []
    with open_instance(home) as instance:
        for run in reversed(instance.get_runs()):
            events = instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
            recorded = [event.asset_materialization for event in events]
            if days := sorted({each.partition for each in recorded}):
                keys = sorted({each.asset_key.to_user_string() for each in recorded})
                runs.append({"keys": keys, "first": days[0], "last": days[-1]})
    return runs


def _partitions(home: Path) -> dict[dg.AssetKey, set[str]]:
    with open_instance(home) as instance:
        recorded = {
            key: instance.get_materialized_partitions(key) for key in instance.get_asset_keys()
        }
    return {key: days for key, days in recorded.items() if days}
