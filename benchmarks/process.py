"""Running a whole process against the stand-in, and measuring it."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.results import BenchmarkFailed, Cost
from meta_ads_dagster.demo import StandIn

PROGRAMS = Path(__file__).parent / "programs"

# Nothing else is inherited, so no program sees the developer's token, proxy or Dagster instance.
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR")


class Sandbox:
    """An empty folder, and the variables that point a program at the stand-in."""

    def __init__(self, name: str, meta: StandIn) -> None:
        self.name, self.meta = name, meta
        self.folder = Path(tempfile.mkdtemp())
        self.output, self.errors = self.folder / "stdout", self.folder / "stderr"
        """What the last command printed."""
        self.variables = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "META_ADS_API_URL": meta.url,
            "META_ADS_ACCESS_TOKEN": meta.token,
            "DAGSTER_DISABLE_TELEMETRY": "1",
            "OTEL_SDK_DISABLED": "true",
        }

    def measure(self, work: str, command: Sequence[str | Path]) -> Cost:
        """Runs the command to its end. Each request inside a batch counts as a call."""
        self.meta.calls.clear()
        spent = self.folder / "cost"
        with self.output.open("w") as stdout, self.errors.open("w") as stderr:
            status = subprocess.call(
                [sys.executable, "-S", PROGRAMS / "meter.py", spent, *command],
                cwd=self.folder,
                env=self.variables,
                stdout=stdout,
                stderr=stderr,
            )
        if status:
            tails = (file.read_text()[-2000:] for file in (self.output, self.errors))
            raise BenchmarkFailed("\n".join([f"{self.name}, {work}: status {status}.", *tails]))
        cost = Cost(**json.loads(spent.read_text()), calls=len(self.meta.calls))
        print(f"  {self.name}, {work}: {cost}", flush=True)
        return cost
