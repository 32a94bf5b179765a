"""Each engine's statements for an external Delta table, and dbt's sources."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.lake.schema import identifier, literal


@dataclass(frozen=True)
class Options:
    """Where the tables go. A destination's own catalog and schema come first."""

    lake: str
    catalog: str | None
    schema: str
    connection: str | None
    """Snowflake's external volume, or BigQuery's connection."""
    key_prefix: str
    """Begins each Dagster asset key."""
    primary_keys: bool
    """Whether Unity Catalog gets each table's key, for which it commits to the table."""


class Name(NamedTuple):
    catalog: str | None
    schema: str
    table: str


@dataclass(frozen=True)
class ExternalTable:
    """A table as another engine should see it."""

    path: str
    uri: str
    table: Table
    comments: Mapping[str, str]
    """Each stored column's description."""

    @property
    def description(self) -> str:
        return f"{self.table.description} Key: {', '.join(self.table.key)}."

    def name(self, catalog: str | None, schema: str) -> Name:
        """The name in an engine whose catalogs a destination can stand for."""
        *outer, table = self.path.split("/", 2)
        return Name(
            outer[0] if len(outer) == 2 else catalog,
            outer[-1] if outer else schema,
            table.replace("/", "_"),
        )

    def name_within(self, catalog: str | None, schema: str) -> Name:
        """The name in an engine whose catalog is a file, a project or an account."""
        own = self.name(None, schema)
        return Name(catalog, "_".join(filter(None, own[:2])), own.table)


Tables = Sequence[ExternalTable]

_FROM_LOG = "The columns, their types and all comments come from each table's Delta log."
_NOT_RUN = "This follows {0}'s documentation. It has not been run on {0}."
_DBT_HEADER = (
    "# Written by `meta-ads catalog --dialect dbt`. Run that again instead of editing it.\n"
)


def spark(tables: Tables, options: Options) -> str:
    names = [table.name(options.catalog or "spark_catalog", options.schema) for table in tables]
    return _script([_FROM_LOG], tables, names, _backticks, _spark_table)


def unity(tables: Tables, options: Options) -> str:
    def statements(table: ExternalTable, name: str) -> Iterator[str]:
        yield from _spark_table(table, name)
        # Unity keeps its own copy of the schema, which misses the columns that a sync adds.
        yield f"MSCK REPAIR TABLE {name} SYNC METADATA"
        if not options.primary_keys:
            return
        key = [_backticks(column) for column in table.table.key]
        yield from (f"ALTER TABLE {name} ALTER COLUMN {column} SET NOT NULL" for column in key)
        yield f"ALTER TABLE {name} DROP PRIMARY KEY IF EXISTS"
        constraint = _backticks(f"{table.name(None, options.schema).table}_pk")
        yield f"ALTER TABLE {name} ADD CONSTRAINT {constraint} PRIMARY KEY ({', '.join(key)})"

    names = [table.name(options.catalog or "main", options.schema) for table in tables]
    notes = [_FROM_LOG, _NOT_RUN.format("Databricks")]
    if options.primary_keys:
        notes.append("SET NOT NULL commits to each table. Run this while no sync is running.")
    return _script(notes, tables, names, _backticks, statements)


def _spark_table(table: ExternalTable, name: str) -> Iterator[str]:
    # Delta refuses a column list unless it equals the stored one, down to each column's metadata.
    # A COMMENT would commit to the table, which on S3 is not safe beside another writer.
    yield f"CREATE TABLE IF NOT EXISTS {name}\n  USING DELTA\n  LOCATION {_spark_text(table.uri)}"


def duckdb(tables: Tables, options: Options) -> str:
    def statements(table: ExternalTable, name: str) -> Iterator[str]:
        yield f"CREATE OR REPLACE VIEW {name} AS\n  SELECT * FROM delta_scan({literal(table.uri)})"
        yield f"COMMENT ON VIEW {name} IS {literal(table.description)}"
        for column, comment in table.comments.items():
            yield f"COMMENT ON COLUMN {name}.{identifier(column)} IS {literal(comment)}"

    notes = ["The views show each table's newest version. They need DuckDB's delta extension."]
    if "://" in options.lake:
        notes.append("Give DuckDB the store's credentials with CREATE SECRET first.")
    names = [table.name_within(options.catalog, options.schema) for table in tables]
    return _script(notes, tables, names, identifier, statements)


def snowflake(tables: Tables, options: Options) -> str:
    volume = options.connection or "meta_ads_lake"

    def statements(table: ExternalTable, name: str) -> Iterator[str]:
        yield (
            f"CREATE ICEBERG TABLE IF NOT EXISTS {name}\n"
            f"  EXTERNAL_VOLUME = {_escaped(volume)}\n"
            "  CATALOG = 'meta_ads_delta'\n"
            f"  BASE_LOCATION = {_escaped(table.path + '/')}\n"
            "  AUTO_REFRESH = TRUE\n"
            f"  COMMENT = {_escaped(table.description)}"
        )

    notes = [
        _NOT_RUN.format("Snowflake"),
        f"First create the external volume {volume}, with the lake as its STORAGE_BASE_URL.",
    ]
    integration = (
        "CREATE CATALOG INTEGRATION IF NOT EXISTS meta_ads_delta\n"
        "  CATALOG_SOURCE = OBJECT_STORE\n  TABLE_FORMAT = DELTA\n  ENABLED = TRUE"
    )
    names = [table.name(options.catalog, options.schema) for table in tables]
    return _script(notes, tables, names, _snowflake_name, statements, first=[integration])


def bigquery(tables: Tables, options: Options) -> str:
    connection = _bigquery_name(options.connection or "us.meta_ads_lake")

    def statements(table: ExternalTable, name: str) -> Iterator[str]:
        yield (
            f"CREATE EXTERNAL TABLE IF NOT EXISTS {name}\n"
            f"  WITH CONNECTION {connection}\n"
            "  OPTIONS (\n"
            "    format = 'DELTA_LAKE',\n"
            f"    uris = [{_escaped(table.uri)}],\n"
            f"    description = {_escaped(table.description)}\n"
            "  )"
        )

    notes = [
        _NOT_RUN.format("BigQuery"),
        f"First create the connection {connection} in the bucket's location, with read access.",
    ]
    names = [table.name_within(options.catalog, options.schema) for table in tables]
    return _script(notes, tables, names, _bigquery_name, statements)


def athena(tables: Tables, options: Options) -> str:
    def statements(table: ExternalTable, name: str) -> Iterator[str]:
        yield (
            f"CREATE EXTERNAL TABLE IF NOT EXISTS {name}\n"
            f"  LOCATION {_escaped(table.uri + '/')}\n"
            "  TBLPROPERTIES ('table_type' = 'DELTA')"
        )

    notes = [
        _NOT_RUN.format("Athena"),
        "Athena takes one statement at a time, on engine version 3.",
    ]
    names = [table.name_within(None, options.schema) for table in tables]
    return _script(notes, tables, names, _backticks, statements, schema_kind="DATABASE")


def _script(
    notes: list[str],
    tables: Tables,
    names: list[Name],
    quote: Callable[..., str],
    statements: Callable[[ExternalTable, str], Iterator[str]],
    first: Sequence[str] = (),
    schema_kind: str = "SCHEMA",
) -> str:
    schemas = dict.fromkeys(quote(*filter(None, name[:2])) for name in names)
    blocks = [[*first, *(f"CREATE {schema_kind} IF NOT EXISTS {schema}" for schema in schemas)]]
    for table, name in zip(tables, names, strict=True):
        blocks.append(list(statements(table, quote(*filter(None, name)))))
    header = "\n".join(f"-- {' '.join(note.split())}" for note in notes)
    return "\n\n".join([header, *(";\n".join(block) + ";" for block in blocks)])


def _backticks(*parts: str) -> str:
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def _bigquery_name(*parts: str) -> str:
    return ".".join(_escaped(part, "`") for part in parts)


def _snowflake_name(*parts: str) -> str:
    """Snowflake reads a name without quotes as upper case."""
    return identifier(*(p.upper() if re.fullmatch(r"[A-Za-z_]\w*", p) else p for p in parts))


def _escaped(text: str, quote: str = "'") -> str:
    escaped = text.replace("\\", "\\\\").replace(quote, f"\\{quote}").replace("\n", "\\n")
    return f"{quote}{escaped}{quote}"


def _spark_text(text: str) -> str:
    # Spark fills in `${name}` even between quotes.
    return _escaped(text).replace("${", "$\\{")


def dbt(tables: Tables, options: Options) -> str:
    """One source for each schema, with each table tied to its Dagster asset."""
    schemas = defaultdict(list)
    for table in tables:
        name = table.name(options.catalog, options.schema)
        source = table.name_within(None, options.schema).schema
        schemas[source, name.catalog, name.schema].append(_dbt_table(table, name.table, options))
    document = [
        {"name": _jinja(source)}
        | ({"database": _jinja(catalog)} if catalog else {})
        | {"schema": _jinja(schema), "loader": "meta-ads-dagster", "tables": entries}
        for (source, catalog, schema), entries in schemas.items()
    ]
    text = yaml.safe_dump({"version": 2, "sources": document}, sort_keys=False, width=100)
    return _DBT_HEADER + text.rstrip()


def _dbt_table(table: ExternalTable, name: str, options: Options) -> dict[str, Any]:
    key = table.table.key
    tests = ["not_null", "unique"] if len(key) == 1 else ["not_null"]
    meta = {
        "dagster": {"asset_key": f"{options.key_prefix}/{table.path}".split("/")},
        "primary_key": list(key),
        # dbt-duckdb reads the table with these two, and other adapters ignore them.
        "plugin": "delta",
        "delta_table_path": _jinja(table.uri),
    }
    columns = [
        {"name": column, "description": _jinja(comment)}
        | ({"data_tests": list(tests)} if column in key else {})
        for column, comment in table.comments.items()
    ]
    description = _jinja(table.description)
    return {"name": name, "description": description, "config": {"meta": meta}, "columns": columns}


def _jinja(text: str) -> str:
    """The text with Jinja escaped, since descriptions mention macros such as `{{ad.name}}`."""
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)


DIALECTS = {
    each.__name__: each for each in (unity, spark, duckdb, snowflake, bigquery, athena, dbt)
}
