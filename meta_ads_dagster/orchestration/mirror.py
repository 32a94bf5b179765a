"""The mirror's assets, their job, and the sensor that runs it after each sync.

They have a run of their own, since Dagster skips the steps that follow one in which an account has
failed, and since a database that is down must not fail the load.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import dagster as dg

from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.operations.selection import has_mirror, mirrored_tables
from meta_ads_dagster.orchestration.project import Job, Project
from meta_ads_dagster.orchestration.runs import pending_runs
from meta_ads_dagster.tools.mirror import mirror_lake
from meta_ads_dagster.tools.mirror.values import postgres_name
from meta_ads_dagster.wording import short_digest

_VERSIONS_TAG = "meta_ads/table_versions"
_BETWEEN_RETRIES = timedelta(minutes=10)
_LONGEST_PAUSE = timedelta(hours=1)
"""The mirror runs this often even without a change, to refill a table that someone dropped."""
_DESCRIPTION = "Copies what has changed in the lake to PostgreSQL."


def mirror_definitions(project: Project, status: dg.DefaultSensorStatus) -> dg.Definitions:
    """The definitions, or none if there is no mirror."""
    if not (has_mirror(project.settings) and mirrored_tables(project.settings)):
        return dg.Definitions()
    assets = _assets(project)
    job = dg.define_asset_job(
        project.name("mirror"),
        selection=[assets],
        description=_DESCRIPTION,
        executor_def=dg.in_process_executor,
    )
    return dg.Definitions([assets], jobs=[job], sensors=[_sensor(project, job, status)])


def _assets(project: Project) -> dg.AssetsDefinition:
    settings = project.settings
    specs = {
        config.path: dg.AssetSpec(
            key=[*project.key_prefix, "mirror", postgres_name(config.path)],
            description=config.table.description,
            group_name=f"{project.name('').rstrip('_')}/mirror",
            kinds={"postgres"},
            deps=[project.key(config)],
            skippable=True,
            metadata={
                "dagster/table_name": f"{settings.mirror_schema}.{postgres_name(config.path)}"
            },
        )
        for config in mirrored_tables(settings)
    }

    @dg.multi_asset(
        name=project.name("mirror_tables"),
        description=_DESCRIPTION,
        specs=list(specs.values()),
        can_subset=True,
        required_resource_keys={project.name("io_manager")},
    )
    def mirror_tables(context: dg.AssetExecutionContext) -> Iterator[Any]:
        paths = [path for path, spec in specs.items() if spec.key in context.selected_asset_keys]
        errors = []
        try:
            for result in mirror_lake(settings, project.lake(context.resources), paths):
                if result.error:
                    errors.append(str(result))
                elif result.path in specs:
                    counts = {
                        "meta_ads/rows_written": result.rows_written,
                        "meta_ads/rows_deleted": result.rows_deleted,
                    }
                    yield dg.MaterializeResult(asset_key=specs[result.path].key, metadata=counts)
        except MetaAdsError as error:
            errors.append(str(error))
        if errors:
            raise dg.Failure("\n".join(errors), allow_retries=False)

    return mirror_tables


def _sensor(project: Project, job: Job, status: dg.DefaultSensorStatus) -> dg.SensorDefinition:
    @dg.sensor(
        name=project.name("update_mirror"),
        description="Updates the mirror when one of its tables has changed, and after a failure.",
        job=job,
        minimum_interval_seconds=60,
        default_status=status,
        required_resource_keys={project.name("io_manager")},
    )
    def request_run(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if pending_runs(context.instance, project, job.name):
            return dg.SkipReason("The last run is not done.")
        lake, versions = project.lake(context.resources), []
        for config in mirrored_tables(project.settings):
            # The run reports a table that cannot be opened, and copies the others.
            with suppress(LakeError):
                if table := lake.open(config.path):
                    versions.append((table.identity, table.version))
        if not versions:
            return dg.SkipReason("Nothing has been loaded yet.")
        tags = {_VERSIONS_TAG: short_digest(str(versions))}
        for last in context.instance.get_run_records(dg.RunsFilter(job_name=job.name), limit=1):
            run, age = last.dagster_run, datetime.now(UTC) - last.update_timestamp
            if not run.is_success and age < _BETWEEN_RETRIES:
                return dg.SkipReason("The last run failed, and will be tried again.")
            if run.is_success and age < _LONGEST_PAUSE and tags.items() <= run.tags.items():
                return dg.SkipReason("The mirror is up to date.")
        return dg.RunRequest(tags=tags)

    return request_run
