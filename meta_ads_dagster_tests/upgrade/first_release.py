"""Writes `first_release.tar.xz`: a small lake, as the first release (fc1e376) stored it.

    git worktree add --detach ../first-release fc1e376
    PYTHONPATH=../first-release .venv/bin/python meta_ads_dagster_tests/upgrade/first_release.py

The archive holds `lake/`, the last `meta_ads.yaml`, and that release's `status --json`.
"""

import json
import os
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import time_machine

from meta_ads_dagster.demo import GraphError, StandIn, World
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster_tests.graph.clocks import ImpatientClock
from meta_ads_dagster_tests.workspace import NOW, Workspace

ARCHIVE = Path(__file__).resolve().with_suffix(".tar.xz")
WORLD = {"accounts": 2, "ads": 4, "days": 24, "seed": 0, "steady": True}
SETTINGS = {
    "tables": {
        "ad_accounts": None,
        "campaigns": None,
        "ad_sets": None,
        "ads": {"scd_type": "SCD_TYPE_2"},
        "ad_creatives": None,
        "ad_videos": None,
        "ad_activities": None,
        "basic_ad_report": None,
        "ad_performance_daily": None,
        "ad_actions_daily": None,
        "ad_directory": None,
    },
    "custom_reports": {
        "by_country": {
            "level": "campaign",
            "breakdowns": ["country"],
            "fields": ["reach", "actions"],
            "action_columns": "json",
        }
    },
}
MISMATCH_DAYS_BACK = 15
_ACTIVITY = {
    "event_time": "2027-03-16T20:00:00+0000",
    "event_type": "update_ad_run_status",
    "actor_id": "106000000000001",
    "actor_name": "Zoë",
    "extra_data": '{"type":"run_status","old_value":"Active","new_value":"Inactive"}',
}


def play(workspace, sync):
    """Changes the stand-in and the settings around three calls of `sync`."""
    world, meta = workspace.world, workspace.meta
    kept, former = world.account_ids
    renamed, never_seen, vanished, _ = world.ad_ids(kept)

    # Meta counts one day of this ad in the totals, but has no row for it: a mismatch.
    for days_back in set(range(-2, WORLD["days"])) - {MISMATCH_DAYS_BACK}:
        world.withdraw(kept, never_seen, workspace.day(days_back))
    world.forget(kept, never_seen)
    for account in world.account_ids:
        twin = _ACTIVITY | {"object_id": world.ad_ids(account)[0]}
        world.account(account).objects["activities"] = {
            "first": twin,
            "second": twin | {"actor_name": "Zoe"},
            "third": twin | {"event_type": "update_ad_creative"},
        }
    sync(status=0)

    # These leave a second version, a restated day, retained rows, a notice and failures.
    workspace.wait(hours=1)
    world.edit(kept, renamed, touch=False, name="Renamed")
    world.restate_spend(kept, renamed, workspace.day(12), "12.34")
    world.forget(kept, vanished)
    world.deny(former)
    meta.forbidden_fields = {"url_tags"}
    meta.forbidden_edges = {"advideos": GraphError(1, 2853001, status=400)}
    sync(status=1)

    workspace.wait(hours=1)
    workspace.configure(accounts=[kept])
    sync(status=1)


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
            play(workspace, workspace.sync)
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
