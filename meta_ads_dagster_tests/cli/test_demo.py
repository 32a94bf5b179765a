"""`meta-ads demo`."""

import os
from contextlib import chdir
from pathlib import Path

import polars as pl
import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster_tests.pages import examples


@pytest.mark.slow
def test_it_loads_every_table_into_its_own_lake_whatever_the_settings_say(make_workspace):
    # The cookbook's `current_date` is on the real clock.
    workspace = make_workspace(now=None)
    os.environ["META_ADS_LAKE"] = str(workspace.lake)
    Path(".env").write_text(f"META_ADS_LAKE={workspace.lake}\nMETA_ADS_ACCOUNT_IDS=5\n")
    said = workspace.run("demo", "--accounts", 1, "--ads", 2, "--days", 4)
    assert "3 of 4 days match Meta. 1 was restated (+48.73 USD). 1 was held back." in said
    assert said.count("Urgent: ") == said.count("Meta has rejected the ad") == 1
    assert "It marks the unconfirmed days." in said
    assert "Every day matches Meta" not in Path(".demo/report.html").read_text(encoding="utf-8")
    assert not workspace.meta.calls
    assert not workspace.lake.exists()
    for table in (*OBJECTS.values(), *REPORTS.values()):
        assert not table.default or pl.read_delta(f".demo/lake/{table.name}").height, table.name
    with chdir(".demo"):
        answers = [MetaAds().sql(query) for query in examples("analysis.md", "sql")[:11]]
    assert not any(answer.is_empty() for answer in answers)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--size", "lots"], "128MiB"),
        (["--size", "1MiB", "--ads", 3], "not both"),
        (["--size", "900GiB"], "Raise --accounts"),
    ],
)
def test_a_bad_size_is_refused(make_workspace, options, said):
    assert said in make_workspace().run("demo", *options, status=2)


def test_it_leaves_a_folder_that_is_not_its_own(make_workspace):
    workspace = make_workspace()
    Path(".demo").mkdir()
    Path(".demo/notes.txt").touch()
    assert "Move it away" in workspace.run("demo", status=2)
    assert Path(".demo/notes.txt").exists()
