"""What it costs to read a long ledger."""

import json
from collections.abc import Iterator, Sequence
from datetime import timedelta

from benchmarks.environments import Release
from benchmarks.meta import stand_in
from benchmarks.product import Workspace
from benchmarks.results import BenchmarkFailed, Row


def ledger(releases: Sequence[Release]) -> Iterator[Row]:
    """The repair sensor's tick and `status`, for 200 accounts, all default tables and 37 months.

    The ledger is made up: a backfill, and a year of refreshes and weekly audits. Its newest syncs
    are not compacted, as many as syncs leave at worst. Nothing is due. The tables themselves hold
    only a few days of one account.
    """
    ticks, statuses = {}, {}
    with stand_in(accounts=200, ads=2, days=3) as meta:
        accounts = meta.world.account_ids
        start = meta.world.today(accounts[0]) - timedelta(1120)
        for release in releases:
            # This one is in Tokyo. Summer time would move a made-up audit to another day.
            workspace = Workspace(release, meta, accounts=[accounts[1]])
            workspace.sync("making the tables")
            workspace.configure(accounts=accounts, start_date=start)
            workspace.run_program("making the ledger", "age_ledger.py", start, *accounts)
            workspace.keep_runs()
            workspace.run_program("definitions and a tick", "daemon.py", "tick", "meta_ads_repair")
            tick = json.loads(workspace.output.read_text())
            if tick["runs"]:
                raise BenchmarkFailed("The sensor found days due that the ledger should cover.")
            ticks[release], statuses[release] = tick["cpu"], workspace.run("status", "status").cpu
    yield Row("CPU seconds of a sensor tick that plans, 200 accounts", ticks)
    yield Row("CPU seconds of `status`, 200 accounts", statuses, at_most=1)
