"""The lake's tables as dbt sources, each tied to its Dagster asset."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import yaml

from meta_ads_dagster.tools.registration.tables import ExternalTable, Options

_HEADER = "# Written by `meta-ads catalog --dialect dbt`. Run that again instead of editing it.\n"


def sources(tables: Sequence[ExternalTable], options: Options) -> str:
    """One source for each schema."""
    schemas = defaultdict(list)
    for table in tables:
        name = table.name(options.catalog, options.schema)
        source = table.name_within(None, options.schema).schema
        schemas[source, name.catalog, name.schema].append(_table(table, name.table, options))
    document = [
        {"name": _text(source)}
        | ({"database": _text(catalog)} if catalog else {})
        | {"schema": _text(schema), "loader": "meta-ads-dagster", "tables": entries}
        for (source, catalog, schema), entries in schemas.items()
    ]
    text = yaml.safe_dump({"version": 2, "sources": document}, sort_keys=False, width=100)
    return _HEADER + text.rstrip()


def _table(table: ExternalTable, name: str, options: Options) -> dict[str, Any]:
    key = table.table.key
    tests = ["not_null", "unique"] if len(key) == 1 else ["not_null"]
    meta = {
        "dagster": {"asset_key": f"{options.key_prefix}/{table.path}".split("/")},
        "primary_key": list(key),
        # dbt-duckdb reads the table with these two, and other adapters ignore them.
        "plugin": "delta",
        "delta_table_path": _text(table.uri),
    }
    columns = [
        {"name": column, "description": _text(comment)}
        | ({"data_tests": list(tests)} if column in key else {})
        for column, comment in table.comments.items()
    ]
    description = _text(table.description)
    return {"name": name, "description": description, "config": {"meta": meta}, "columns": columns}


def _text(text: str) -> str:
    """dbt renders the file as Jinja, and descriptions mention macros such as `{{ad.name}}`."""
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)
