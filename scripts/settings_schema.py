"""The JSON Schema of `meta_ads.yaml`. Run this module to print it."""

import json
from collections.abc import Iterable
from typing import Any, get_args

from meta_ads_dagster.catalog.breakdowns import ACTION_BREAKDOWNS, BREAKDOWNS, WINDOWS
from meta_ads_dagster.catalog.report import Level
from meta_ads_dagster.config.model import Config
from meta_ads_dagster.config.table_config import BUILT_IN, WITHOUT_OPTIONS


def json_schema() -> dict[str, Any]:
    """Return the model's schema, with the catalog's names for editors to complete."""
    schema = Config.model_json_schema()
    shared = schema["$defs"]
    shared["Breakdowns"] = _list_of(BREAKDOWNS)
    shared["ActionBreakdowns"] = _list_of(ACTION_BREAKDOWNS)
    shared["Windows"] = _list_of(WINDOWS)
    for options in (shared["TableOptions"]["properties"], shared["ReportOptions"]["properties"]):
        options["level"]["anyOf"][0] = {"enum": list(get_args(Level))}
        options["breakdowns"]["anyOf"][0] = _ref("Breakdowns")
        options["action_breakdowns"]["anyOf"][0] = _ref("ActionBreakdowns")
        options["action_attribution_windows"]["anyOf"][0] = _ref("Windows")

    names = [*BUILT_IN, *WITHOUT_OPTIONS]
    shared["Table"] = {"anyOf": [_ref("TableOptions"), {"type": "null"}]}
    shared["Tables"] = {
        "type": "object",
        "properties": dict.fromkeys(names, _ref("Table")),
        # A custom report may be listed too, without options.
        "additionalProperties": {"type": "null"},
    }
    keys = schema["properties"]
    keys["tables"]["anyOf"][:1] = [_ref("Tables"), _list_of(names, _ref("Tables"))]
    keys["extra_tables"] = {
        "description": keys["extra_tables"]["description"],
        "anyOf": keys["tables"]["anyOf"],
    }
    accounts = shared["Client"]["properties"]["accounts"]["anyOf"]
    keys["clients"]["additionalProperties"] = {"anyOf": [_ref("Client"), *accounts]}
    keys["custom_reports"]["additionalProperties"] = {
        "anyOf": [_ref("ReportOptions"), {"type": "null"}]
    }
    keys["storage_options"]["additionalProperties"] = {"type": ["string", "number", "boolean"]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _ref(name: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{name}"}


def _list_of(names: Iterable[str], *other_items: dict[str, str]) -> dict[str, Any]:
    """The names are examples, not an enum: aliases and any letter case are valid too."""
    item = {"anyOf": [{"type": "string", "examples": list(names)}, *other_items]}
    return {"anyOf": [{"type": "array", "items": item}, {"type": "string"}]}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
