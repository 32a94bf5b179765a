"""Writes `second_release.tar.xz`: a small lake, as the second release (e00f5e3) stored it.

    git worktree add --detach ../second-release e00f5e3
    PYTHONPATH=../second-release .venv/bin/python meta_ads_dagster_tests/upgrade/second_release.py

The archive holds `lake/`, the last `meta_ads.yaml`, and that release's `status --json`.
"""

import json
import os
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import time_machine

from meta_ads_dagster.demo import StandIn, World
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster_tests import bad_answers as bad
from meta_ads_dagster_tests.graph.clocks import ImpatientClock
from meta_ads_dagster_tests.workspace import NOW, Workspace

ARCHIVE = Path(__file__).resolve().with_suffix(".tar.xz")
WORLD = {"accounts": 3, "ads": 3, "days": 24, "seed": 0, "steady": True}
SETTINGS = {
    "tables": [
        "ad_accounts",
        "campaigns",
        "ad_sets",
        "ads",
        "basic_ad_report",
        "ad_performance_daily",
        "object_changes",
    ]
}
MISMATCH_DAYS_BACK, HELD_DAYS_BACK = 17, 4
"""Both count from the day of the last sync."""
IMPORTED_ONLY = "555"


def play(workspace, run):
    """Changes the stand-in and the settings around the commands, which `run` is given."""
    world, meta = workspace.world, workspace.meta
    kept, _, purged = world.account_ids
    renamed, never_seen, _ = world.ad_ids(kept)

    # Meta counts one day of this ad in the totals, but has no row for it: a mismatch.
    for days_back in set(range(WORLD["days"])) - {MISMATCH_DAYS_BACK - 2}:
        world.withdraw(kept, never_seen, workspace.day(days_back))
    world.forget(kept, never_seen)
    run("sync")

    (export := workspace.folder / "fivetran").mkdir()
    (export / "basic_ad.csv").write_text(
        "date,account_id,ad_id,ad_name,impressions,spend\n"
        f"2016-05-31,{kept},71,Old,100,10.10\n"
        f"2016-06-01,{kept},71,Old,200,20.20\n"
        f"2020-01-01,{IMPORTED_ONLY},73,Theirs,500,50.50\n"
    )
    run("import", "fivetran", export)

    # These leave a change of an object, and a day that is held back.
    workspace.wait(days=2)
    workspace.configure(accounts=[kept])
    world.edit(kept, renamed, name="Renamed")
    held = str(workspace.day(HELD_DAYS_BACK))
    meta.fail_next(bad.each_row(lambda row: row["date_start"] != held), bad.ALWAYS, bad.is_report)
    run("sync")
    meta.clear_faults()

    # The ledger has not heard of these two commands' commits, and the second compacts it.
    run("purge", "--accounts", purged, "--yes")
    run("maintain")


def _anonymous(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def _write_archive():
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    GraphClient.clock = ImpatientClock()
    with tempfile.TemporaryDirectory() as folder, chdir(folder), time_machine.travel(NOW) as clock:
        world = World.generate(**WORLD)
        with StandIn(world) as meta:
            workspace = Workspace(Path(folder), world, meta, clock, SETTINGS)
            play(workspace, workspace.run)
            status = json.loads(workspace.run("status", "--json")) | {"lake": "lake"}
        Path("status.json").write_text(json.dumps(status))
        # The commit that creates a table notes its location, which no reader uses.
        for commit in Path("lake").glob("*/_delta_log/*.json"):
            commit.write_bytes(commit.read_bytes().replace(folder.encode(), b""))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for name in ("lake", "meta_ads.yaml", "status.json"):
                archive.add(name, filter=_anonymous)


if __name__ == "__main__":
    _write_archive()
