"""Bringing another connector's history into the lake.

staging ─▶ mapping ─▶ plan ─▶ run (commit, record, derive)

Nothing is written until every row has been read and checked.
"""

from meta_ads_dagster.tools.importing.result import ImportOutcome, ImportResult
from meta_ads_dagster.tools.importing.run import import_history

__all__ = ["ImportOutcome", "ImportResult", "import_history"]
