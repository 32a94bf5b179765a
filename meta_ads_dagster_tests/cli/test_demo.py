"""`meta-ads demo`."""

import email
import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, chdir
from pathlib import Path

import polars as pl
import pytest
import yaml

from meta_ads_dagster import MetaAds
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster_tests.pages import ROOT, examples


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
    assert "`meta-ads demo accept`" in said
    assert said.count("`meta-ads ") == said.count("`meta-ads demo")
    ours, example = (
        yaml.safe_load(file.read_text())
        for file in (Path(".demo/dagster/dagster.yaml"), ROOT / "examples/dagster.yaml")
    )
    assert all(ours[key] == example[key] for key in ("concurrency", "run_monitoring"))
    wrote = workspace.run("demo", "report", "--out", "a.html", "--from", "yesterday")
    assert str(Path(".demo/a.html").absolute()) in wrote
    refusal = workspace.run("demo", "report", "--out", "a.html", status=1)
    assert "`meta-ads demo sync`" in refusal
    assert "Every day matches Meta" not in Path(".demo/report.html").read_text(encoding="utf-8")
    assert not workspace.meta.calls
    assert not workspace.lake.exists()
    for table in (*OBJECTS.values(), *REPORTS.values()):
        assert not table.default or pl.read_delta(f".demo/lake/{table.name}").height, table.name
    with chdir(".demo"):
        answers = [MetaAds().sql(query) for query in examples("analysis.md", "sql")[:11]]
    assert not any(answer.is_empty() for answer in answers)

    settings = Path(".demo/meta_ads.yaml")
    (lean,) = examples("getting-started.md", "yaml", "A lean set of tables")
    settings.write_text(settings.read_text().partition("thumbnails")[0] + lean)
    shutil.rmtree(".demo/lake")
    assert "no longer refreshed" not in workspace.run("demo", "sync")
    folders = {each.name for each in Path(".demo/lake").glob("[a-z]*")}
    assert folders == {*yaml.safe_load(lean)["tables"], "account_totals"}


@pytest.mark.slow
def test_its_mirror_is_the_one_in_its_own_env_file(make_workspace):
    workspace = make_workspace()
    workspace.run("demo", "--accounts", 1, "--ads", 1, "--days", 1)
    os.environ["META_ADS_MIRROR_URL"] = "no URL"
    assert f"in {Path('.demo/.env').absolute()}." in workspace.run("demo", "mirror", status=2)
    Path(".demo/.env").write_text("META_ADS_MIRROR_URL=no URL\n")
    assert "must have the form" in workspace.run("demo", "mirror", status=2)


def follow(workspace, heading):
    """Runs the commands of a section of the demo's page, and returns what `meta-ads` said."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = str(spare.getsockname()[1])
    (block,) = examples("demo.md", "sh", heading)
    said = []
    with ExitStack() as stack:
        for line in block.replace("8025", port).splitlines():
            program, *arguments = shlex.split(line)
            if program == "meta-ads":
                said.append(workspace.run(*arguments, status=int("watch" in arguments)))
            elif line.endswith("&"):
                server = stack.enter_context(subprocess.Popen([sys.executable, *arguments[:-1]]))
                stack.callback(server.terminate)
            elif program != "kill":
                subprocess.run(line, shell=True, check=True)
    return said


@pytest.mark.slow
def test_its_page_can_be_followed(make_workspace):
    workspace = make_workspace()
    workspace.run("demo", "--accounts", 1, "--ads", 10, "--days", 17)
    [watch] = follow(workspace, "The report and the incident")
    assert "ad_rejected" in watch

    sync, status, dry_run, accept, replaced, mended = follow(workspace, "A held-back day")
    assert "1 was held back" in sync
    assert "held back" in status.lower()
    assert "`meta-ads demo accept`" in status
    assert "Would accept" in dry_run
    assert "Accepted" in accept
    assert str(workspace.day(1)) in replaced
    assert "All 17 days match Meta" in mended

    follow(workspace, "A client's report by mail")
    [mail] = Path(".demo/mail/new").iterdir()
    assert email.message_from_bytes(mail.read_bytes())["To"] == "ann@acme.example"
    assert "Retargeting" in follow(workspace, "A naming pattern")[-1]
    _, leads, purge = follow(workspace, "Leads")
    assert "@example.com" in leads
    assert not pl.read_delta(".demo/lake/lead_forms").is_empty()
    assert pl.read_delta(".demo/lake/leads")["phone"].str.contains("^[0-9a-f]{64}$").all()
    assert "leads: 1 row deleted" in purge
    assert "No lead of person1@example.com will be loaded again".lower() in purge.lower()
    assert not workspace.lake.exists()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--size", "lots"], "128MiB"),
        (["--size", "1MiB", "--ads", 3], "not both"),
        (["--size", "900GiB"], "Raise --accounts"),
        (["status"], "First make .demo/"),
    ],
)
def test_bad_options_are_refused(make_workspace, options, said):
    assert said in make_workspace().run("demo", *options, status=2)


def test_it_leaves_a_folder_that_is_not_its_own(make_workspace):
    workspace = make_workspace()
    Path(".demo").mkdir()
    Path(".demo/notes.txt").touch()
    assert "Move it away" in workspace.run("demo", status=2)
    assert Path(".demo/notes.txt").exists()
