"""Finds the tables that an engine can register, and warns of those that it cannot."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from meta_ads_dagster.config.credentials import load_lake
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.tools.registration.dialects import DIALECTS, ExternalTable, Options

_STORES = {
    "unity": ("Unity Catalog", ("s3://", "abfss://", "gs://")),
    "snowflake": ("Snowflake", ("s3://", "abfss://", "gs://")),
    "bigquery": ("BigQuery", ("gs://", "s3://")),
    "athena": ("Athena", ("s3://",)),
}
_BIGQUERY_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
"""Its external tables do not take the flexible names that its own tables do."""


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
    primary_keys: bool = False,
) -> Registration:
    """Describes every table that is loaded. It runs nothing, and its SQL may be run repeatedly."""
    if dialect not in DIALECTS:
        raise MetaAdsError(f"There is no dialect {dialect}. Use one of: {', '.join(DIALECTS)}.")
    if primary_keys and dialect != "unity":
        raise MetaAdsError("Only the unity dialect declares primary keys.")
    lake = load_lake(settings)
    tables, missing, warnings = [], [], []
    unfit: dict[str, str] = {}
    for config in settings.tables:
        # Registering a folder without a table would put an empty one there, which is not ours.
        if stored := lake.open(config.path):
            odd = [n for n in _names(pl.Struct(stored.schema)) if not _BIGQUERY_NAME.fullmatch(n)]
            if dialect == "bigquery" and odd:
                unfit[config.path] = odd[0]
                continue
            tables.append(ExternalTable(config.path, stored.uri, config.table, stored.comments))
        else:
            missing.append(config.path)
    if unfit:
        warnings.append(
            "BigQuery's external tables cannot have a column or field with a name such as "
            f"{min(unfit.values())}, so these are left out: {', '.join(unfit)}. For a report, set "
            "`action_columns: json` and run `meta-ads sync --full-refresh`."
        )
    if not tables:
        empty = f"{lake.root} has no table yet. Run `meta-ads sync` first."
        raise MetaAdsError(warnings[0] if unfit else empty)
    if missing:
        warnings.append(f"These tables are not loaded yet, and are left out: {', '.join(missing)}.")
    engine, schemes = _STORES.get(dialect, ("", ("",)))
    if not lake.root.startswith(schemes):
        warnings.append(
            f"{engine} cannot read a lake at {lake.root}. Set META_ADS_LAKE to a URI that begins "
            f"with {' or '.join(schemes)}, and sync or copy the lake there."
        )
    options = Options(lake.root, catalog, schema, connection, key_prefix, primary_keys)
    return Registration(DIALECTS[dialect](tables, options), tuple(warnings))


def _names(dtype: object) -> Iterator[str]:
    """The names of the fields in a type, at any depth."""
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield field.name
            yield from _names(field.dtype)
    elif isinstance(dtype, pl.List):
        yield from _names(dtype.inner)
