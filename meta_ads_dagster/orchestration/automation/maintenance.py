"""The job that does what `meta-ads maintain` does, and its schedule."""

import dagster as dg

from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.operations.maintain import maintain_lake
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.runs import pending_runs

_DESCRIPTION = "Merges small files, and deletes those unused for a week."


def maintenance_definitions(project: Project, status: dg.DefaultScheduleStatus) -> dg.Definitions:
    @dg.op(name=project.name("tidy_tables"), required_resource_keys={project.name("io_manager")})
    def tidy_tables(context: dg.OpExecutionContext) -> None:
        io_manager, failures = project.io_manager(context.resources), []
        try:
            for result in maintain_lake(project.settings, io_manager.lake, io_manager.write):
                context.log.info(str(result))
                if result.error:
                    failures.append(str(result))
        except LakeError as error:
            failures.append(str(error))
        if failures:
            raise dg.Failure("\n".join(failures), allow_retries=False)

    @dg.job(
        name=project.name("maintain"), description=_DESCRIPTION, executor_def=dg.in_process_executor
    )
    def job() -> None:
        tidy_tables()

    @dg.schedule(
        name=project.name("maintenance"),
        description=_DESCRIPTION,
        job=job,
        cron_schedule=project.settings.automation.maintenance_cron,
        execution_timezone=project.settings.automation.timezone,
        default_status=status,
    )
    def request_run(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if pending_runs(context.instance, project, job.name):
            return dg.SkipReason("The last run is not done.")
        return dg.RunRequest()

    return dg.Definitions(jobs=[job], schedules=[request_run])
