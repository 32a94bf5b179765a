"""The built wheel, installed outside the checkout. Only `make test-wheel` runs it: it is slow."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from meta_ads_dagster_tests.pages import ROOT, example_file, examples
from meta_ads_dagster_tests.tools.assistant import make_agency, visit

UV = shutil.which("uv", path=Path(sys.executable).parent) or "uv"


def run(*command, cwd, venv=None):
    environment = dict(os.environ, DAGSTER_DG_UPDATE_CHECK_ENABLED="0", COLUMNS="200")
    if venv:
        environment |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def install(*requirements, venv):
    options = ["--python", venv, "--compile-bytecode", "--constraint", ROOT / "constraints.txt"]
    run(UV, "pip", "install", *options, *requirements, cwd=venv)


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(UV, "build", "--out-dir", folder, cwd=ROOT)
    run(UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    install(*folder.glob("*.whl"), venv=folder / "venv")
    return folder / "venv"


@pytest.fixture(autouse=True)
def _quiet_dagster(_own_environment, tmp_path_factory):
    home = tmp_path_factory.mktemp("dagster")
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    os.environ["DAGSTER_HOME"] = str(home)


def test_the_demo_runs(venv, tmp_path):
    run("meta-ads", "demo", "--days", "5", cwd=tmp_path, venv=venv)
    query = "SELECT count(*) AS ads FROM ad_directory"
    answer = run("meta-ads", "sql", "--format", "csv", query, cwd=tmp_path / ".demo", venv=venv)
    assert answer.split() == ["ads", "24"]


def test_an_assistant_drives_the_server(venv, make_workspace):
    [wheel] = venv.parent.glob("*.whl")
    install(f"{wheel}[mcp]", venv=venv)
    visit(make_agency(make_workspace), venv / "bin" / "meta-ads")


def test_a_project_made_by_the_docs_steps(venv, make_workspace):
    workspace = make_workspace(days=3, now=None)
    day = workspace.day(1)
    install("create-dagster", "dagster-dg-cli", venv=venv)
    run("create-dagster", "project", "shop", "--no-uv-sync", cwd=workspace.folder, venv=venv)
    project = workspace.folder / "shop"
    install("--no-deps", "--editable", project, venv=venv)
    for name in ("defs/meta_ads/defs.yaml", "defs/spend.py"):
        path = project / "src" / "shop" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(example_file("dagster.md", name))
    (project / ".env").write_text(f"META_ADS_ACCOUNT_IDS={workspace.account}\n")

    def shell(heading):
        (commands,) = examples("dagster.md", "sh", heading)
        return run("sh", "-ec", commands.replace("2026-12-01", str(day)), cwd=project, venv=venv)

    listed = shell("The component")
    assert "meta_ads/ad_performance_daily" in listed
    assert "Warning" not in listed
    assert "meta_ads_dagster.MetaAdsComponent" in run(
        "dg", "list", "components", cwd=project, venv=venv
    )

    shell("Downstream assets")
    stored = Path(os.environ["DAGSTER_HOME"], "storage", "spend_by_account")
    truth = workspace.world.true_frame(workspace.account, since=day, until=day)["spend"].sum()
    assert pickle.loads(stored.read_bytes()).rows() == [(workspace.account, truth)]


def test_dg_loads_this_repository():
    own = Path(sys.prefix)
    assert "Warning" not in run("dg", "check", "defs", cwd=ROOT, venv=own)
    assert "meta_ads/ad_directory" in run("dg", "list", "defs", cwd=ROOT, venv=own)
