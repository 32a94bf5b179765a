"""The Python reference, docs/python.md, from the docstrings of the public classes and functions."""

import inspect
import re
from collections.abc import Callable, Mapping
from textwrap import dedent
from typing import Any

from pydantic.fields import FieldInfo

from meta_ads_dagster import (
    DeltaIOManager,
    MetaAds,
    MetaAdsComponent,
    MetaAdsResource,
    build_definitions,
)
from meta_ads_dagster.orchestration import checks
from meta_ads_dagster.orchestration.run_scope import SyncConfig
from scripts.markdown import grid


def python_reference() -> str:
    """The reference, as Markdown."""
    methods = [
        each
        for name, each in vars(MetaAds).items()
        if inspect.isfunction(each) and not name.startswith("_")
    ]
    parts = [
        "# Python",
        "<!-- Generated from the docstrings by `make docs`. -->",
        "Import these from `meta_ads_dagster`.",
        f"## `MetaAds`\n\n{_text(MetaAds)}",
        *(_function("###", method) for method in methods),
        _function("##", build_definitions),
        *(
            f"## `{each.__name__}`\n\n{_text(each)}\n\n{_fields(each.model_fields)}"
            for each in (MetaAdsComponent, MetaAdsResource, DeltaIOManager)
        ),
        f"## Asset checks\n\n{_text(checks)}",
        f"## Run config\n\n{_text(SyncConfig)}\n\n{_fields(SyncConfig.model_fields)}",
    ]
    return "\n\n".join(parts) + "\n"


def _function(level: str, function: Callable[..., Any]) -> str:
    name, parameters = function.__name__, inspect.signature(function).parameters
    names = [each.name for each in parameters.values() if each.name != "self"]
    by_name = [each.name for each in parameters.values() if each.kind is each.KEYWORD_ONLY]
    if by_name:
        names.insert(names.index(by_name[0]), "*")
    return f"{level} `{name}`\n\n`{name}({', '.join(names)})`\n\n{_text(function)}"


def _text(documented: object) -> str:
    """A docstring without its example, and with its arguments as a list."""
    text = (inspect.getdoc(documented) or "").partition("\n\nExample:")[0]
    summary, _, arguments = text.partition("\nArgs:\n")
    return "\n".join([summary, re.sub(r"(?m)^(\w+):", r"- `\1`:", dedent(arguments))]).strip()


def _fields(fields: Mapping[str, FieldInfo]) -> str:
    rows = ((f"`{name}`", field.description or "") for name, field in fields.items())
    return grid(("Field", "Meaning"), rows)


if __name__ == "__main__":
    print(python_reference(), end="")
