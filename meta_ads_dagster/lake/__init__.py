"""Delta tables: opening, writing, archiving and repairing them. Nothing here knows Meta."""

from meta_ads_dagster.lake.archives import archive, next_archive_path
from meta_ads_dagster.lake.changes import changed_scope
from meta_ads_dagster.lake.commits import (
    CLOCK_SKEW,
    Commit,
    TableBatch,
    commit,
    repeated_key,
    rewrite,
)
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.errors import DefinitionChanged, LakeError, storage_errors
from meta_ads_dagster.lake.maintenance import (
    LONGEST_WRITE_HOURS,
    compact,
    delete_accounts,
    delete_old_versions,
    may_hold,
    vacuum,
)
from meta_ads_dagster.lake.memory import remembered, remembering_tables
from meta_ads_dagster.lake.quoting import identifier, literal
from meta_ads_dagster.lake.reading import stored_rows
from meta_ads_dagster.lake.repair import damaged_files, remove_files, set_aside_damaged_log
from meta_ads_dagster.lake.schema import (
    ACCOUNT,
    ACCOUNT_AS_TEXT,
    DAY,
    conform,
    extended,
    struct_fields,
)
from meta_ads_dagster.lake.scope import Scope, Slice
from meta_ads_dagster.lake.scratch import scratch_folder
from meta_ads_dagster.lake.snapshot import Snapshot
from meta_ads_dagster.lake.tables import Lake, retry_conflicts
from meta_ads_dagster.lake.user_tables import (
    FrameRefused,
    ReplaceAll,
    ReplaceDays,
    UpsertByKey,
    WriteRule,
    write_user_table,
)
from meta_ads_dagster.lake.writing import exchange_files, write_files

__all__ = [
    "ACCOUNT",
    "ACCOUNT_AS_TEXT",
    "CLOCK_SKEW",
    "DAY",
    "LONGEST_WRITE_HOURS",
    "NO_DAYS",
    "Commit",
    "Days",
    "DefinitionChanged",
    "FrameRefused",
    "Lake",
    "LakeError",
    "ReplaceAll",
    "ReplaceDays",
    "Scope",
    "Slice",
    "Snapshot",
    "TableBatch",
    "UpsertByKey",
    "WriteRule",
    "archive",
    "changed_scope",
    "commit",
    "compact",
    "conform",
    "damaged_files",
    "delete_accounts",
    "delete_old_versions",
    "exchange_files",
    "extended",
    "identifier",
    "literal",
    "may_hold",
    "next_archive_path",
    "remembered",
    "remembering_tables",
    "remove_files",
    "repeated_key",
    "retry_conflicts",
    "rewrite",
    "scratch_folder",
    "set_aside_damaged_log",
    "storage_errors",
    "stored_rows",
    "struct_fields",
    "vacuum",
    "write_files",
    "write_user_table",
]
