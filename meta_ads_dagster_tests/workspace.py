"""A user's folder, with a stand-in for Meta behind it."""

import os
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import polars as pl
import yaml
from click.testing import CliRunner

from meta_ads_dagster.cli import main
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster_tests import truth

# A Wednesday, at an hour when the first accounts' time zones all have that date.
NOW = datetime(2027, 3, 17, 9, tzinfo=UTC)


def days_between(since, until):
    return {since + timedelta(offset) for offset in range((until - since).days + 1)}


def damage_data_files(report_folder):
    for file in report_folder.glob("report_month=*/*.parquet"):
        file.write_text("damaged")


class Workspace:
    def __init__(self, folder, world, meta, clock, config):
        self.folder, self.world, self.meta, self._clock = folder, world, meta, clock
        self.lake = folder / "lake"
        self.config = {"accounts": world.account_ids, "start_date": world.first_day}
        self.configure(**config)
        os.environ.update(META_ADS_ACCESS_TOKEN=meta.token, META_ADS_API_URL=meta.url)

    @property
    def account(self):
        return self.world.account_ids[0]

    @property
    def ad(self):
        """One that delivers every day."""
        return self.world.ad_ids(self.account)[0]

    def day(self, days_back):
        return self.world.today(self.account) - timedelta(days_back)

    def configure(self, **changes):
        """Change `meta_ads.yaml`. None takes a key out."""
        self.config = {k: v for k, v in (self.config | changes).items() if v is not None}
        (self.folder / "meta_ads.yaml").write_text(yaml.safe_dump(self.config))

    def wait(self, **duration):
        self._clock.shift(timedelta(**duration))

    def run(self, *arguments, status=0, input=None):
        """Run `meta-ads` in this process. `meta.calls` then has the calls of this command."""
        self.meta.calls.clear()
        result = CliRunner().invoke(main, [*map(str, arguments)], input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def sync(self, *arguments, status=0):
        return self.run("sync", *arguments, status=status)

    def start(self, *arguments, **options):
        """Run `meta-ads` in a process of its own, on the real clock."""
        command = [sys.executable, "-m", "meta_ads_dagster", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, **pipes | options)

    def table(self, path):
        return pl.read_delta(str(self.lake / path))

    def report_calls(self):
        """The requests for reports, as against those for totals, pages of jobs and objects."""
        return [
            call
            for call in self.meta.calls
            if call.edge == "insights" and call.params.get("level") not in (None, "account")
        ]

    def days_asked(self, calls=None):
        """The days that these requests, or any request for a report, asked for."""
        return {
            day
            for call in calls or self.report_calls()
            for span in call.json("time_ranges") or [call.json("time_range")]
            for day in days_between(*(date.fromisoformat(span[end]) for end in ("since", "until")))
        }

    def assert_true(self, *paths, accounts=None):
        """These tables, or all reports and objects, equal the stand-in's true answer."""
        settings = load_settings()
        targets = {target.path: target for target in (*settings.objects, *settings.reports)}
        for path in paths or targets:
            target = targets[path]
            ids = accounts or target.accounts or self.world.account_ids
            truth.assert_equals(self.table(path), self.world, target, ids)
