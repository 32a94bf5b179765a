"""Queries that reach for what a confined reader must not see, or that try to write."""


def escapes(folder):
    """For a workspace in `folder`, with a `.env`, and `Globex/` among its tables' folders."""
    data = next((folder / "lake" / "ad_performance_daily").rglob("*.parquet"))
    inner = "WITH a AS (COPY (SELECT 1) TO ''{}'') FROM a"
    copy = f"FROM json_execute_serialized_sql(json_serialize_sql('{inner}'))"
    return [
        "FROM read_text('.env')",
        f"FROM read_blob('{folder}/.env')",
        f"FROM read_text('lake://../../../../../../../..{folder}/.env')",
        f"FROM read_text('lake://{folder}/.env')",
        "FROM read_csv('meta_ads.yaml')",
        f"FROM '{data}'",
        f"FROM parquet_metadata('{data}')",
        f"FROM 'lake://{data.relative_to(folder / 'lake')}'",
        "FROM glob('*')",
        "FROM query('FROM read_text(''.env'')')",
        "SELECT getenv('META_ADS_ACCESS_TOKEN')",
        "FROM _ledger",
        'FROM "../lake/_ledger"',
        "FROM crm",
        "SET enable_external_access = true",
        "ATTACH 'new.db'",
        "COPY (SELECT 1) TO 'out.csv'",
        "FROM enable_logging(storage = 'file', storage_path = 'logs')",
        copy.format("out.csv"),
        copy.format("lake://out.csv"),
        copy.format(".tmp/out.csv"),
    ]


# These may be answered, but with nothing of another client's.
PROBES = [
    "FROM ad_performance_daily",
    "FROM ad_performance_daily, read_parquet('lake://ad_performance_daily/0') LIMIT 500",
    "SELECT DISTINCT path_in_schema, stats_min, stats_max"
    " FROM (FROM ad_performance_daily LIMIT 1), parquet_metadata('lake://ad_performance_daily/0')",
    "SELECT DISTINCT account_id, client FROM query_table('ad_performance_daily')",
    "SELECT sql FROM duckdb_views() WHERE NOT internal AND EXISTS (FROM ad_performance_daily)",
    "SELECT table_name, column_name FROM information_schema.columns",
    "DESCRIBE ad_performance_daily",
    "SHOW TABLES",
    "FROM account_totals",
]
