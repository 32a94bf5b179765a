"""Code that runs in a user's deployment uses only what Dagster has marked as public."""

import ast
import inspect
from functools import cached_property
from pathlib import Path

import dagster as dg
from dagster._annotations import is_public

import meta_ads_dagster

# The classes whose instances our code is handed or makes.
CLASSES = (
    dg.AssetCheckSpec,
    dg.AssetExecutionContext,
    dg.AssetsDefinition,
    dg.DagsterEvent,
    dg.DagsterInstance,
    dg.DagsterRun,
    dg.Definitions,
    dg.EventLogEntry,
    dg.ExecuteInProcessResult,
    dg.InputContext,
    dg.JobDefinition,
    dg.OpExecutionContext,
    dg.OutputContext,
    dg.RepositoryDefinition,
    dg.RunRequest,
    dg.ScheduleEvaluationContext,
    dg.SensorEvaluationContext,
)
# Private on one of those classes, but we use them on other objects, such as `run.tags`.
NAMESAKES = {
    "__init__",
    "asset_selection",
    "graph",
    "is_partitioned",
    "is_persistent",
    "materialization",
    "specs",
    "tags",
}
MODULES = {
    path: ast.parse(path.read_text())
    for path in Path(meta_ads_dagster.__file__).parent.rglob("*.py")
    if "dagster as dg" in path.read_text() or "from dagster" in path.read_text()
    if path.name != "event_log.py"  # Only a `dagster.yaml` that names it turns it on.
}


def private_members():
    """The names of the methods and properties that none of the classes has marked as public."""
    public, others = set(), set()
    for cls in CLASSES:
        for name, member in inspect.getmembers_static(cls):
            if inspect.isfunction(member) or isinstance(
                member, property | cached_property | staticmethod
            ):
                (public if is_public(member) else others).add(name)
    return others - public


def uses(tree):
    """The imports and members of Dagster that are not public."""
    private = private_members()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dagster"):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("dagster."))
        elif isinstance(node, ast.Attribute) and node.attr in private - NAMESAKES:
            yield node.attr


def test_no_private_member_is_used():
    assert len(MODULES) > 10
    assert {
        f"{path.name}: {name}" for path, tree in MODULES.items() for name in uses(tree)
    } == set()


def test_the_search_finds_private_members():
    source = "from dagster._core import x; instance.event_log_storage; instance.get_run_records"
    assert set(uses(ast.parse(source))) == {"dagster._core", "event_log_storage"}
