"""Launching runs as a person would, and seeing what Dagster then shows."""

import asyncio
from datetime import date

import dagster as dg
import polars as pl
from dagster._core.loader import LoadingContextForTest

from meta_ads_dagster import build_definitions
from meta_ads_dagster_tests import bad_answers as bad

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def key(name):
    return dg.AssetKey(["meta_ads", name])


def materialize(since, until, *more_assets, selection=None, instance=None, tags=None, **config):
    job = dg.define_asset_job("everything", selection, executor_def=dg.in_process_executor)
    defs = dg.Definitions.merge(build_definitions(), dg.Definitions(more_assets, jobs=[job]))
    days = {"start": since, "end": until} if since else {}
    return defs.resolve_job_def("everything").execute_in_process(
        {"ops": {"meta_ads_tables": {"config": config}}} | QUIET,
        instance,
        tags={f"dagster/asset_partition_range_{end}": str(d) for end, d in days.items()}
        | (tags or {}),
        raise_on_error=False,
    )


def marked(result, name):
    """The metadata of each day that the run marked."""
    events = (e for e in result.get_asset_materialization_events() if e.asset_key == key(name))
    return _metadata_by_day(event.materialization for event in events)


def shown(instance, name):
    """The metadata of each day's latest materialization, as the partitions and plots show it."""
    records = instance.fetch_materializations(key(name), limit=10_000, ascending=True).records
    return _metadata_by_day(record.asset_materialization for record in records)


def _metadata_by_day(materializations):
    return {
        date.fromisoformat(each.partition): {k: value.value for k, value in each.metadata.items()}
        for each in materializations
    }


def shown_figures(instance, name):
    """The rows, and the spend by currency, of each day that Dagster has recorded."""
    return {
        day: (
            metadata["dagster/partition_row_count"],
            {k[-3:]: v for k, v in metadata.items() if k.startswith("meta_ads/spend_")},
        )
        for day, metadata in shown(instance, name).items()
    }


def stored_figures(workspace, name, days):
    """The same from the table itself."""
    table, figures = workspace.table(name), {}
    is_current = pl.col("__END_AT").is_null() if "__END_AT" in table.columns else True
    for day in days:
        rows = table.filter(date_start=day)
        spend = rows.group_by("account_currency").agg(pl.when(is_current).then("spend").sum())
        figures[day] = rows.height, {code: float(sum_) for code, sum_ in spend.rows() if code}
    return figures


def shown_checks(instance, name):
    """By check: passed, WARN or ERROR, or None where the UI says "Not evaluated"."""
    keys = build_definitions().resolve_assets_def(key(name)).check_keys
    found = {check.name: None for check in keys if check.asset_key == key(name)}
    for check, record in instance.event_log_storage.get_latest_asset_check_execution_by_key(
        [dg.AssetCheckKey(key(name), each) for each in found]
    ).items():
        # The database stamps a check by the real clock, not the test's.
        record = record._replace(create_timestamp=record.event.timestamp)
        if asyncio.run(record.targets_latest_materialization(LoadingContextForTest(instance))):
            outcome = record.evaluation
            found[check.name] = "passed" if outcome.passed else outcome.severity.value
    return found


def leave_out(workspace, *days, account=None):
    """From now on, Meta's reports lack these days, so that they are held back."""
    workspace.meta.clear_faults()
    workspace.meta.fail_next(
        bad.each_row(lambda row: row["date_start"] not in map(str, days)),
        bad.ALWAYS,
        lambda call: bad.is_report(call) and account in (None, call.account_id),
    )


def checks(result):
    found = result.get_asset_check_evaluations()
    return {(check.asset_key.path[-1], check.check_name): check for check in found}


def failed_checks(result):
    return {name: check for name, check in checks(result).items() if not check.passed}


def failure_text(result):
    events = result.get_step_failure_events()
    return "\n".join(event.step_failure_data.user_failure_data.description for event in events)


def colours(instance, name):
    """Each partition's status in the UI, oldest first: green, red, or a dot for missing."""
    partitions = build_definitions().resolve_assets_def(key(name)).partitions_def
    keys = partitions.get_partition_keys()
    statuses = instance.get_status_by_partition(key(name), keys, partitions) or dict.fromkeys(keys)
    letters = {dg.AssetPartitionStatus.MATERIALIZED: "G", dg.AssetPartitionStatus.FAILED: "R"}
    return "".join(letters.get(statuses[day], ".") for day in keys)
