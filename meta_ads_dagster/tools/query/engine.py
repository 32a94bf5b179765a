"""Runs a query on DuckDB, in memory, with a view of each table that the query names."""

import re
from collections.abc import Generator
from itertools import chain, pairwise

import duckdb
import polars as pl
from arro3.core import RecordBatchReader
from arro3.core import Table as ArrowTable

from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.schema import identifier
from meta_ads_dagster.lake.storage import scratch_folder
from meta_ads_dagster.tools.query.access import Access
from meta_ads_dagster.tools.query.views import LakeViews

_CONFIG = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # It would keep in memory all that a query reads from the lake.
    "enable_external_file_cache": False,
}
# `json_execute_serialized_sql` runs any statement on a new connection, which gets the global limit
# and so can run nothing. The lock also stops the functions that write a log or a profile.
_LOCKING = """
    SET TimeZone = 'UTC';
    SET enable_progress_bar = false;
    SET SESSION max_expression_depth = 1000;
    SET GLOBAL max_expression_depth = 0;
    SET lock_configuration = true;
"""
# DuckDB may write wherever it may read, so it gets no real folder, not even one to spill to.
_CONFINING = """
    SET temp_directory = '';
    SET allow_persistent_secrets = false;
    SET allowed_directories = ['lake://'];
    SET enable_external_access = false;
"""
_READING = re.compile(r"(\( )*(select|with|from|values|describe|summarize|show|pivot|unpivot)\b")
# DuckDB takes `WITH x AS (COPY ...) SELECT ...` for a SELECT, but only at the top level.
_WRITING = re.compile(r"\b(as|materialized) (\( )+(copy|insert|update|delete|merge) ")
_DESCRIBING = re.compile(r'(describe|show)( table)? [\w."/]+( \. [\w"]+)*( ;)*')
_LISTING = re.compile(r"\b(show (all|tables)|information_schema|duckdb_(views|columns))\b")
_UNKNOWN_TABLE = re.compile(r'Table with name "?(.+?)"? does not exist')
_FAILED_STREAM = re.compile(r"(?s)reading the stream registered as '_(.+?)' failed: (.*)")
# Polars cannot hold these types, or would show their bytes.
_SHOWN_AS_TEXT = re.compile(r"\b(INTERVAL|BIGNUM|BIT|VARIANT|UNION|TIME WITH TIME ZONE)\b")


def stream_query(
    access: Access, query: str, opened: set[str] | None = None
) -> Generator[pl.DataFrame, None, None]:
    """The result of one reading statement in batches, of which there is at least one.

    Args:
        opened: Gains the folder of each table that the query reads, before the first batch.
    """
    with (
        scratch_folder() as scratch,
        duckdb.connect(config={**_CONFIG, "temp_directory": str(scratch)}) as connection,
    ):
        views = LakeViews(connection, access)
        connection.execute(_CONFINING + _LOCKING if access.is_confined else _LOCKING)
        try:
            _require_reading(connection, query)
            relation = _for_polars(_bind(connection, views, access, query))
            if opened is not None:
                opened |= views.paths
            batches = RecordBatchReader.from_arrow(relation)
            empty = pl.DataFrame(ArrowTable.from_batches([], schema=batches.schema))
            # The empty frame gives an empty result its columns. It comes last, so that an error
            # is raised before any output.
            frames = chain(map(pl.DataFrame, batches), [empty])
            if views.descriptions and _DESCRIBING.fullmatch(_words(query)):
                described = pl.col("column_name").replace_strict(views.descriptions)
                yield pl.concat(frames).with_columns(description=described)
            else:
                yield from frames
        except MetaAdsError:
            raise
        # Once rows are flowing, an error comes through Arrow as a plain Exception.
        except Exception as error:
            if failed := _FAILED_STREAM.search(str(error)):
                # This removes any secret from the text, and says what to check.
                with storage_errors("read", f"{access.settings.lake}/{failed[1]}"):
                    raise OSError(failed[2]) from None
            raise views.storage_error or MetaAdsError(_one_line(error)) from None


def _require_reading(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    words = _words(query)
    if not _READING.match(words) or _WRITING.search(words):
        raise MetaAdsError(
            "A query only reads. Begin it with SELECT, WITH, FROM, VALUES, PIVOT, DESCRIBE, "
            "SUMMARIZE or SHOW. SHOW TABLES lists the tables."
        )
    statements = connection.extract_statements(query)
    # A PIVOT is a MULTI, since DuckDB first looks up its columns.
    if [statement.type.name for statement in statements] not in (["SELECT"], ["MULTI"]):
        raise MetaAdsError("A query only reads, and is a single statement.")


def _words(query: str) -> str:
    """The query's tokens in lower case, one space apart, without comments and texts."""
    text = query.encode()
    tokens = pairwise([*duckdb.tokenize(query), (len(text), None)])
    skipped = (duckdb.token_type.comment, duckdb.token_type.string_const)
    kept = (text[start:end].strip() for (start, kind), (end, _) in tokens if kind not in skipped)
    return b" ".join(kept).decode().lower()


def _bind(
    connection: duckdb.DuckDBPyConnection, views: LakeViews, access: Access, query: str
) -> duckdb.DuckDBPyRelation:
    """Binds the query, and creates a view of each table that DuckDB says is missing."""
    opened, words = set(), _words(query)
    while True:
        try:
            relation = connection.sql(query)
            break
        except (duckdb.CatalogException, duckdb.BinderException) as error:
            missing = _UNKNOWN_TABLE.search(str(error))
            if not missing or missing[1] in opened:
                raise
        opened.add(name := missing[1])
        # `main` is DuckDB's default schema, which its message leaves out.
        if f" main . {name.lower()} " in f"{words} ":
            name = f"main.{name}"
        views.create(name, access.open(name))
    if _LISTING.search(words):
        for name, table in access.loaded().items():
            views.create_empty(name, table)
    return relation


def _for_polars(relation: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """The relation with unique column names, and with types that Polars can hold."""
    columns: dict[str, str] = {}
    for position, (name, kind) in enumerate(zip(relation.columns, relation.types, strict=True), 1):
        while name in columns:
            name += "_"
        if str(kind) == "HUGEINT":
            # The sum of integers, which would otherwise arrive as a decimal.
            columns[name] = f"#{position}::BIGINT"
        elif _SHOWN_AS_TEXT.search(str(kind)):
            columns[name] = f"#{position}::VARCHAR"
        else:
            columns[name] = f"#{position}"
    return relation.select(", ".join(f"{value} AS {identifier(n)}" for n, value in columns.items()))


def _one_line(error: Exception) -> str:
    """Drops the excerpt of the query, and the advice to install an extension."""
    text = re.split(r"\n\s*(?:LINE \d+:|Please try installing)", str(error))[0]
    if "expression depth limit of 0" in text:
        return "A query only reads, and cannot run another statement."
    if "extension" in text:
        text = f"{text.strip().rstrip('.')}. Queries load no extension: use local CSV files."
    return " ".join(text.removeprefix("C Data interface error: ").split())
