"""What keeps the tables right unattended: schedules, sensors and alerts."""

from collections.abc import Callable

import dagster as dg

from meta_ads_dagster.orchestration.automation.alerts import alert_sensor
from meta_ads_dagster.orchestration.automation.repair import repair_sensor
from meta_ads_dagster.orchestration.automation.schedules import (
    maintenance_job,
    maintenance_schedule,
    sync_schedules,
)
from meta_ads_dagster.orchestration.project import Job, Project


def automation_definitions(
    project: Project, job: Job, load_settings_again: Callable[[], object], *, running: bool
) -> dg.Definitions:
    """These use the assets' job and resources, so they must be merged with them."""
    schedules = dg.DefaultScheduleStatus.RUNNING if running else dg.DefaultScheduleStatus.STOPPED
    sensors = dg.DefaultSensorStatus.RUNNING if running else dg.DefaultSensorStatus.STOPPED
    maintain = maintenance_job(project)
    return dg.Definitions(
        jobs=[maintain],
        schedules=[
            *sync_schedules(project, job, schedules),
            maintenance_schedule(project, maintain, schedules),
        ],
        sensors=[
            repair_sensor(project, job, sensors),
            alert_sensor(project, [job.name, maintain.name], sensors, load_settings_again),
        ],
    )
