"""`python -m benchmarks [SCENARIO ...]`: measures, and prints the figures beside their targets."""

import argparse
import os
import platform
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from benchmarks.environments import CURRENT, Release, last_release
from benchmarks.results import Row, table
from benchmarks.scenarios import IN_THE_TABLE, SCENARIOS


def main() -> None:
    """Exits with 1 if a program failed or a table was wrong. A missed target is only printed."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    choices = ", ".join(SCENARIOS)
    parser.add_argument(
        "names", nargs="*", metavar="SCENARIO", help=f"{choices}; default: all but the last two"
    )
    parser.add_argument("--skip-last-release", action="store_true", help="about twice as quick")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in SCENARIOS]:
        parser.error(f"There is no scenario {unknown[0]!r}. Choose from {choices}.")

    releases = [CURRENT] if options.skip_last_release else [last_release(), CURRENT]
    rows, failed = [], []
    for name in options.names or IN_THE_TABLE:
        try:
            rows += _run(name, releases)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    print(f"\n{table(rows)}\n\nMeasured {_machine()}.")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


def _run(name: str, releases: Sequence[Release]) -> list[Row]:
    print(name, flush=True)
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        tempfile.tempdir = scratch  # So that every folder of the scenario goes with it.
        try:
            return list(SCENARIOS[name](releases))
        finally:
            tempfile.tempdir = None
            print(f"  Took {time.monotonic() - began:.0f} s.", flush=True)


def _machine() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("dagster", "polars", "deltalake"))
    return (
        f"{datetime.now(UTC).date()} on {platform.system()} {platform.machine()} with "
        f"{os.cpu_count()} cores, Python {platform.python_version()}, {libraries}"
    )


if __name__ == "__main__":
    main()
