"""What the commands do, as functions that return values.

Libraries that are slow to load, such as DuckDB, are imported by the functions that use them.
"""

from meta_ads_dagster.operations.asset_checks import (
    CheckOutcome,
    check_complete,
    check_keys,
    check_totals,
    reconciled_report,
)
from meta_ads_dagster.operations.check import CheckReport, Grade, check_setup
from meta_ads_dagster.operations.compare import (
    Comparison,
    UnknownAccount,
    compare_export,
)
from meta_ads_dagster.operations.day_figures import DayFigures, figures_by_day
from meta_ads_dagster.operations.errors import BadExport, OperationError
from meta_ads_dagster.operations.export import Export, ExportError, export_client
from meta_ads_dagster.operations.importing import (
    ImportOutcome,
    ImportResult,
    import_history,
)
from meta_ads_dagster.operations.maintain import Maintained, maintain_lake
from meta_ads_dagster.operations.plan import SyncPlan, plan_sync
from meta_ads_dagster.operations.prepare import prepare_sync, select_mode
from meta_ads_dagster.operations.purge import Purged, purge_accounts
from meta_ads_dagster.operations.query import QueryError, run_query, scan_table, stream_query
from meta_ads_dagster.operations.registration import Registration, register_tables
from meta_ads_dagster.operations.report import WrittenReport, write_report
from meta_ads_dagster.operations.selection import (
    not_refreshed_notes,
    select_account_ids,
    select_tables,
)
from meta_ads_dagster.operations.status import (
    AccountStatus,
    Status,
    TableStatus,
    account_status,
    lake_status,
)
from meta_ads_dagster.operations.sync_result import SyncResult, judge_sync
from meta_ads_dagster.operations.table_state import TableState, table_states
from meta_ads_dagster.operations.wording import count, describe_run, duration_with_wait
from meta_ads_dagster.operations.workbook import MOST_SHEET_ROWS, write_workbook

__all__ = [
    "MOST_SHEET_ROWS",
    "AccountStatus",
    "BadExport",
    "CheckOutcome",
    "CheckReport",
    "Comparison",
    "DayFigures",
    "Export",
    "ExportError",
    "Grade",
    "ImportOutcome",
    "ImportResult",
    "Maintained",
    "OperationError",
    "Purged",
    "QueryError",
    "Registration",
    "Status",
    "SyncPlan",
    "SyncResult",
    "TableState",
    "TableStatus",
    "UnknownAccount",
    "WrittenReport",
    "account_status",
    "check_complete",
    "check_keys",
    "check_setup",
    "check_totals",
    "compare_export",
    "count",
    "describe_run",
    "duration_with_wait",
    "export_client",
    "figures_by_day",
    "import_history",
    "judge_sync",
    "lake_status",
    "maintain_lake",
    "not_refreshed_notes",
    "plan_sync",
    "prepare_sync",
    "purge_accounts",
    "reconciled_report",
    "register_tables",
    "run_query",
    "scan_table",
    "select_account_ids",
    "select_mode",
    "select_tables",
    "stream_query",
    "table_states",
    "write_report",
    "write_workbook",
]
