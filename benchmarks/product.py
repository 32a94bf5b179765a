"""A release of the product, set up in a folder as a user would."""

import shutil
from pathlib import Path
from typing import Any

import dagster as dg
import yaml

from benchmarks.environments import Release
from benchmarks.process import PROGRAMS, Sandbox
from benchmarks.results import Cost
from benchmarks.truth import check_lake
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.demo import StandIn

PREBUILT = [name for name, report in REPORTS.items() if report.default and name != "ad_insights"]
AGE_AND_GENDER = "demographics_age_and_gender_report"


class Workspace(Sandbox):
    """A folder with a `meta_ads.yaml`: by default, for all the stand-in's accounts and days."""

    def __init__(self, release: Release, meta: StandIn, **config: Any) -> None:
        super().__init__(release.name, meta)
        self.release, self.lake = release, self.folder / "lake"
        self.variables["PYTHONPATH"] = str(release.root)
        self._config: dict[str, Any] = {
            "accounts": meta.world.account_ids,
            "start_date": meta.world.first_day,
            "lake": str(self.lake),
        }
        self.configure(**config)

    def configure(self, **changes: Any) -> None:
        self._config |= changes
        (self.folder / "meta_ads.yaml").write_text(yaml.safe_dump(self._config))

    def keep_runs(self) -> Path:
        """Makes a SQLite instance with the release's own `dagster.yaml`, and returns its home."""
        home = self.folder / "dagster_home"
        home.mkdir()
        shutil.copy(self.release.root / "examples" / "dagster.yaml", home)
        self.variables["DAGSTER_HOME"] = str(home)
        return home

    def run(self, work: str, *arguments: str) -> Cost:
        """Runs `meta-ads`."""
        return self.measure(work, [self.release.python, "-m", "meta_ads_dagster", *arguments])

    def run_program(self, work: str, name: str, *arguments: object) -> Cost:
        """Runs one of `programs/` with this release."""
        return self.measure(work, [self.release.python, PROGRAMS / name, *map(str, arguments)])

    def sync(self, work: str) -> Cost:
        cost = self.run(work, "sync")
        self.check()
        return cost

    def check(self) -> None:
        """Raises unless the lake is true."""
        # A scenario that moves the clock may have a start date that is still to come.
        config = {name: value for name, value in self._config.items() if name != "start_date"}
        check_lake(self.meta.world, load_settings(config), self.variables)


def open_instance(home: Path) -> dg.DagsterInstance:
    """The instance in this folder, read with Dagster's own storage."""
    return dg.DagsterInstance.from_config(str(home), config_filename="none.yaml")
