"""Each engine's statements for an external Delta table. Column types come from the Delta log."""

import re
from collections.abc import Callable, Iterator, Sequence

from meta_ads_dagster.lake.schema import identifier, literal
from meta_ads_dagster.tools.registration.tables import ExternalTable, Name, Options

Tables = Sequence[ExternalTable]

_FROM_LOG = "The columns, their types and all comments come from each table's Delta log."
_NOT_RUN = "This follows {0}'s documentation. It has not been run on {0}."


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
