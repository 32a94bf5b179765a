"""Loading tables, one step at a time. A step is write, audit, publish:

    SyncContext.open ─▶ sync_objects | sync_reports | sync_derived ─▶ publish_loads ─▶ StepResult

`reports/` lists the stages that a report's rows go through, and `reports/audit.py` is the only
place that decides whether they replace the stored ones. `objects/` and `derived/` have the other
two steps. `publish` commits what any step has loaded, and records it in the ledger.
"""

from meta_ads_dagster.sync.accounts import (
    DESCRIPTION_FIELDS,
    DESCRIPTION_LIFETIME,
    accounts_to_load,
    described,
)
from meta_ads_dagster.sync.concurrency import Connect, together, with_graph
from meta_ads_dagster.sync.context import SyncContext
from meta_ads_dagster.sync.conversion import converted_rows, is_change_of_form, needs_archive
from meta_ads_dagster.sync.derived import (
    derived_rows,
    empty_column_warnings,
    source_rows,
    sync_derived,
)
from meta_ads_dagster.sync.objects import listing_calls, sync_objects, try_objects
from meta_ads_dagster.sync.publish import StepResult, undo_purged
from meta_ads_dagster.sync.repair import repair_table
from meta_ads_dagster.sync.reports import (
    Difference,
    RequestGroup,
    hint_for,
    opt_in_hint,
    parse_page,
    queries_for,
    reconcile_stored,
    request_groups,
    sync_reports,
    unsplit_keys,
    worth_asking,
)
from meta_ads_dagster.sync.reports.audit import DELIVERY_TOLERANCE, MONEY_ROUNDING

__all__ = [
    "DELIVERY_TOLERANCE",
    "DESCRIPTION_FIELDS",
    "DESCRIPTION_LIFETIME",
    "MONEY_ROUNDING",
    "Connect",
    "Difference",
    "RequestGroup",
    "StepResult",
    "SyncContext",
    "accounts_to_load",
    "converted_rows",
    "derived_rows",
    "described",
    "empty_column_warnings",
    "hint_for",
    "is_change_of_form",
    "listing_calls",
    "needs_archive",
    "opt_in_hint",
    "parse_page",
    "queries_for",
    "reconcile_stored",
    "repair_table",
    "request_groups",
    "source_rows",
    "sync_derived",
    "sync_objects",
    "sync_reports",
    "together",
    "try_objects",
    "undo_purged",
    "unsplit_keys",
    "with_graph",
    "worth_asking",
]
