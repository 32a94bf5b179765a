"""The SQL, or the dbt sources, that make the lake's tables known to another engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from meta_ads_dagster.config import Settings, load_lake
from meta_ads_dagster.operations.errors import OperationError
from meta_ads_dagster.tools.registration import dbt, sql
from meta_ads_dagster.tools.registration.tables import ExternalTable, Options

__all__ = ["Registration", "register_tables"]

_WRITERS: dict[str, Callable[[Sequence[ExternalTable], Options], str]] = {
    "unity": sql.unity,
    "spark": sql.spark,
    "duckdb": sql.duckdb,
    "snowflake": sql.snowflake,
    "bigquery": sql.bigquery,
    "athena": sql.athena,
    "dbt": dbt.sources,
}
_STORES = {
    "unity": ("Unity Catalog", ("s3://", "abfss://", "gs://")),
    "snowflake": ("Snowflake", ("s3://", "abfss://", "gs://")),
    "bigquery": ("BigQuery", ("gs://", "s3://")),
    "athena": ("Athena", ("s3://",)),
}


@dataclass(frozen=True)
class Registration:
    """The text to run or save, and what its reader should know first."""

    text: str
    warnings: tuple[str, ...]


def register_tables(
    settings: Settings,
    dialect: str = "unity",
    *,
    catalog: str | None = None,
    schema: str = "meta_ads",
    connection: str | None = None,
    key_prefix: str = "meta_ads",
) -> Registration:
    """Describes every table that is loaded. It runs nothing, and its SQL may be run repeatedly."""
    if dialect not in _WRITERS:
        raise OperationError(f"There is no dialect {dialect}. Use one of: {', '.join(_WRITERS)}.")
    lake = load_lake(settings)
    tables, missing, warnings = [], [], []
    for config in settings.tables:
        # Registering a folder without a table would put an empty one there, which is not ours.
        if stored := lake.open(config.path):
            fields = stored.delta.schema().fields
            comments = {field.name: field.metadata.get("comment", "") for field in fields}
            tables.append(ExternalTable(config.path, lake.uri(config.path), config.table, comments))
        else:
            missing.append(config.path)
    if not tables:
        raise OperationError(f"{lake.root} has no table yet. Run `meta-ads sync` first.")
    if missing:
        warnings.append(f"These tables are not loaded yet, and are left out: {', '.join(missing)}.")
    engine, schemes = _STORES.get(dialect, ("", ("",)))
    if not lake.root.startswith(schemes):
        warnings.append(
            f"{engine} cannot read a lake at {lake.root}. Set META_ADS_LAKE to a URI that begins "
            f"with {' or '.join(schemes)}, and sync or copy the lake there."
        )
    options = Options(lake.root, catalog, schema, connection, key_prefix)
    return Registration(_WRITERS[dialect](tables, options), tuple(warnings))
