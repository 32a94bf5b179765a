"""Turning planned runs into Dagster's run requests, for schedules, sensors and commands alike."""

from datetime import UTC, datetime

import dagster as dg

from meta_ads_dagster.orchestration.assets import build_assets
from meta_ads_dagster.orchestration.checks import check_names
from meta_ads_dagster.orchestration.project import Project
from meta_ads_dagster.orchestration.run_scope import MODE_TAG, PART_TAG
from meta_ads_dagster.planning import PlannedRun, SyncRequest

_DESCRIPTION = "Loads Meta Ads into Delta. A run that is launched by hand reads every day again."


class Syncer:
    """A project's assets, and the job that runs them."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.assets = build_assets(project)
        self.job = dg.define_asset_job(
            project.name("sync"),
            selection=[self.assets],
            description=" ".join([*project.settings.notices, _DESCRIPTION]),
            executor_def=dg.in_process_executor,
        )

    def request(
        self,
        run: PlannedRun,
        request: SyncRequest,
        tags: dict[str, str],
        run_key: str | None = None,
        *,
        one_partition: bool = False,
    ) -> dg.RunRequest:
        """The planned run, as Dagster takes it.

        Args:
            one_partition: Dagster announces every partition of a range, which costs as much as
                marking it. A run of one partition gets its days as config and marks them itself.
        """
        project = self.project
        tables = [project.settings.table(path) for path in run.paths]
        config: dict[str, object] = {"accounts": run.accounts, "mode": request.mode.value}
        for bound in ("since_days_ago", "until_days_ago"):
            if (days_ago := getattr(request, bound)) is not None:
                config[bound] = days_ago
        # An account that is ahead of UTC has a day for which there is no partition yet.
        first, last = (
            min(day, datetime.now(UTC).date()) for day in (run.days.first, run.days.last)
        )
        if one_partition:
            config["days"], first = run.days.isoformat(), last
        return dg.RunRequest(
            run_key=run_key,
            asset_selection=[project.specs[table.path].key for table in tables],
            asset_check_keys=[
                dg.AssetCheckKey(project.specs[table.path].key, name)
                for table in tables
                for name in check_names(project.settings, table)
            ],
            run_config={"ops": {project.op_name: {"config": config}}},
            tags={
                "dagster/asset_partition_range_start": first.isoformat(),
                "dagster/asset_partition_range_end": last.isoformat(),
                MODE_TAG: request.mode.value,
                PART_TAG: "objects" if run.reads_objects else "reports",
                **tags,
            },
        )
