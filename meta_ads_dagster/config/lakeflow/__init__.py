"""Reads Databricks bundles and Lakeflow Connect pipelines in place of `meta_ads.yaml`.

- A `table` is one table, and a `schema` is all default ones, at `<lake>/<catalog>/<schema>/`.
- `source_schema` is the account. `META_ADS_ACCOUNT_IDS` only chooses among these.
- Of `table_configuration`, `scd_type`, `include_columns` and `exclude_columns` apply. `row_filter`,
  `primary_keys` and `sequence_by` do not.
- The defaults are Lakeflow's: `action_columns: json` and `time_increment: all_days`.
- A job's trigger and pause status set the refresh schedule, and its failure addresses get alerts.
  If cron cannot express a period, a shorter one is used. If it cannot express a Quartz expression,
  the default schedule is used. A notice says so.
- `include` and `${var.name}` are followed, for up to 1,000 files. `BUNDLE_VAR_name` wins over the
  default target's value.
- Objects with the same destination become one table, and must have the same options.
- `connection_name`, `channel`, clusters and permissions are ignored.
- A target's own pipelines and jobs are skipped, with a notice.
"""

from meta_ads_dagster.config.lakeflow.bundle import (
    Resources,
    is_databricks,
    read_folder,
    read_with_includes,
)
from meta_ads_dagster.config.lakeflow.pipelines import translate

__all__ = ["Resources", "is_databricks", "read_folder", "read_with_includes", "translate"]
