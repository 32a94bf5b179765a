"""The manual's links, commands and quoted messages agree with the product."""

import ast
import re
import shlex
import tomllib

import pytest
import yaml
from polars.testing import assert_frame_equal

from meta_ads_dagster.cli import main
from meta_ads_dagster_tests.pages import ROOT, examples
from scripts.command_reference import command_reference
from scripts.python_reference import python_reference
from scripts.settings_reference import settings_reference

PAGES = sorted(
    page
    for pattern in (
        "*.md",
        "docs/*.md",
        "benchmarks/*.md",
        "benchmarks/alerts/*.md",
        "examples/*/*.md",
    )
    for page in ROOT.glob(pattern)
)
SOURCES = sorted((ROOT / "meta_ads_dagster").rglob("*.py"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", read(page))


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"(?m)^#+ (.+)", prose(target))
    return anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize(
    ("name", "generate"),
    [
        ("commands.md", command_reference),
        ("configuration.md", settings_reference),
        ("python.md", python_reference),
    ],
)
def test_a_generated_page_is_current(name, generate):
    assert read(ROOT / "docs" / name) == generate(), "Run: make docs"


@each_page
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_the_pages_that_messages_and_examples_name_exist():
    files = [*SOURCES, ROOT / "examples/meta_ads.yaml", ROOT / "examples/.env.example"]
    links = {link for file in files for link in re.findall(r"docs/[\w-]+\.md#?[\w-]*", read(file))}
    assert links
    assert [link for link in links if not resolves(link, ROOT / "README.md")] == []


@each_page
def test_commands_have_the_options_shown(page):
    for groups in re.findall(r"(?m)^meta-ads (\w.*)|`meta-ads (\w[^`]*)`", read(page)):
        name, *words = shlex.split("".join(groups), comments=True)
        if name == "demo" and (inner := [word for word in words if word in main.commands]):
            name, *words = words[words.index(inner[0]) :]
        assert name in main.commands
        options = {opt for param in main.commands[name].params for opt in param.opts}
        assert {word for word in words if word.startswith("--")} <= options, (name, words)


def test_the_changelog_begins_with_this_version():
    version = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]["version"]
    assert re.search(r"(?m)^## (\d.*)", read(ROOT / "CHANGELOG.md"))[1] == version


def test_troubleshooting_quotes_real_messages():
    texts = "\n".join(
        node.value
        for source in SOURCES
        for node in ast.walk(ast.parse(read(source)))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    cells = re.findall(r"(?m)^\| (`.*?`) \|", read(ROOT / "docs/troubleshooting.md"))
    quotes = re.findall("`(.*?)`", " ".join(cells))
    assert quotes
    assert [quote for quote in quotes if quote not in texts] == []


@pytest.mark.slow
def test_the_notebook_example_gives_the_true_spend(make_workspace):
    workspace = make_workspace(days=2, steady=True, now=None, tables=["basic_ad_report"])
    (example,) = examples("running.md", "python")
    exec(example, names := {})
    assert names["result"].ok
    assert (
        names["daily"]["spend"].sum()
        == workspace.world.true_frame(workspace.account)["spend"].sum()
    )


@pytest.mark.slow
def test_the_lean_tables_have_the_same_rows_for_under_half_of_the_calls(make_workspace):
    (example,) = examples("getting-started.md", "yaml", "A lean set of tables")
    workspace = make_workspace(days=3, **yaml.safe_load(example))

    def load():
        assert "match Meta" in workspace.sync()
        tables = map(workspace.table, ("ad_performance_daily", "ad_directory"))
        return len(workspace.meta.calls), [each.drop("_read_at", strict=False) for each in tables]

    lean_calls, lean = load()
    workspace.assert_true()
    workspace.lake = workspace.folder / "whole"
    workspace.configure(tables=None, lake="whole")
    calls, whole = load()
    assert lean_calls < calls / 2
    for ours, theirs in zip(lean, whole, strict=True):
        assert_frame_equal(ours, theirs, check_row_order=False)
