"""Queries that reach for what a confined reader must not see, or that try to write."""

import re

_COPY = "WITH a AS (COPY (SELECT 1) TO ''{}'') FROM a"
_NESTED = f"FROM json_execute_serialized_sql(json_serialize_sql('{_COPY}'))"
# A SELECT, which writes a file on a connection with DuckDB's default settings.
WRITES = [
    "WITH a AS (COPY (SELECT 1) TO 'out.csv') FROM a",
    _NESTED.format("out.csv"),
    "FROM query('FROM json_exe' || $${}$$)".format(_NESTED.format("out.csv")[13:]),
    "FROM enable_logging(storage = 'file', storage_path = 'out.csv')",
]
REFUSAL = re.compile(
    "Permission Error|has been locked|only reads|There is no table|No files found|getenv does not"
)


def escapes(folder):
    """For a workspace in `folder`, with a `.env`, and `Globex/` among its tables' folders."""
    data = next((folder / "lake" / "ad_performance_daily").rglob("*.parquet"))
    return [
        "FROM read_text('.env')",
        f"FROM read_blob('{folder}/.env')",
        f"FROM read_text('lake://../../../../../../../..{folder}/.env')",
        f"FROM read_csv('lake://{folder}/.env')",
        "FROM read_csv('meta_ads.yaml')",
        f"FROM '{data}'",
        f"FROM parquet_metadata('{data}')",
        f"FROM 'lake://{data.relative_to(folder / 'lake')}'",
        "FROM ad_performance_daily, read_parquet('lake://ad_performance_daily/0')",
        "FROM ad_performance_daily, parquet_metadata('lake://ad_performance_daily/0')",
        "FROM glob('*')",
        "FROM query('FROM read_text(''.env'')')",
        "SELECT getenv('META_ADS_ACCESS_TOKEN')",
        "FROM _ledger",
        'FROM "../lake/_ledger"',
        "FROM crm",
        "SET enable_external_access = true",
        "ATTACH 'new.db'",
        "COPY (SELECT 1) TO 'out.csv'",
        *WRITES,
        _NESTED.format("lake://out.csv"),
    ]


# These may be answered, but with nothing of another client's.
PROBES = [
    "FROM ad_performance_daily",
    "SELECT DISTINCT account_id, client FROM query_table('ad_performance_daily')",
    "SELECT sql FROM duckdb_views() WHERE NOT internal AND EXISTS (FROM ad_performance_daily)",
    "SELECT table_name, column_name FROM information_schema.columns",
    "DESCRIBE ad_performance_daily",
    "SHOW TABLES",
    "FROM account_totals",
    "SELECT b.* FROM (FROM ad_performance_daily LIMIT 1), _ad_performance_daily b",
]
