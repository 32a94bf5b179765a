"""Putting the definitions together, as a function and as a component for `defs.yaml`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import dagster as dg
from pydantic import Field

from meta_ads_dagster.catalog.table import Table
from meta_ads_dagster.config.credentials import has_token
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.variables import ACCESS_TOKEN, APP_SECRET, read_variable
from meta_ads_dagster.orchestration.assets import build_assets
from meta_ads_dagster.orchestration.automation.alerts import alert_sensor
from meta_ads_dagster.orchestration.automation.maintenance import maintenance_definitions
from meta_ads_dagster.orchestration.automation.repair import repair_sensor
from meta_ads_dagster.orchestration.automation.reports import report_definitions
from meta_ads_dagster.orchestration.automation.schedules import sync_schedules
from meta_ads_dagster.orchestration.io_manager import DeltaIOManager
from meta_ads_dagster.orchestration.mirror import mirror_definitions
from meta_ads_dagster.orchestration.project import Job, Project, SpecHook
from meta_ads_dagster.orchestration.resource import MetaAdsResource

_DESCRIPTION = "Loads Meta Ads into Delta. A run that is launched by hand reads every day again."


def build_definitions(
    config: str | Path | Mapping[str, Any] | None = None,
    *,
    key_prefix: str | Sequence[str] = "meta_ads",
    customize_spec: SpecHook | None = None,
    resource: MetaAdsResource | None = None,
    io_manager: DeltaIOManager | None = None,
) -> dg.Definitions:
    """The assets, checks, jobs, schedules and sensors for Meta Ads. It needs no network or token.

    Args:
        config: A config file, or its content. Left out: the variables and `./meta_ads.yaml`.
        key_prefix: Begins every asset key, and the name of every job, schedule and resource.
        customize_spec: Gets each asset's spec and its table, and returns the spec to use.
        resource: Replaces the one made from the `META_ADS_*` variables. The fields that it
            leaves out come from the settings.
        io_manager: Replaces the one made from `lake` and `storage_options`.

    Example:
        defs = dg.Definitions.merge(my_defs, build_definitions("meta_ads.yaml"))
    """
    settings = load_settings(config)
    resource = resource and resource.with_defaults_from(settings)
    prefix = key_prefix.split("/") if isinstance(key_prefix, str) else key_prefix
    project = Project(_overridden(settings, resource, io_manager), prefix, customize_spec)
    definitions, job = assets_and_job(project, resource, io_manager)

    can_connect = bool(resource) or has_token()
    has_accounts = bool(settings.accounts or settings.all_accounts)
    running = settings.automation.enabled and can_connect and has_accounts
    schedules = dg.DefaultScheduleStatus.RUNNING if running else dg.DefaultScheduleStatus.STOPPED
    sensors = dg.DefaultSensorStatus.RUNNING if running else dg.DefaultSensorStatus.STOPPED
    definitions = dg.Definitions.merge(
        definitions,
        maintenance_definitions(project, schedules),
        mirror_definitions(project, sensors),
        report_definitions(project, sensors),
    )
    job_names = [each.name for each in definitions.jobs or ()]
    automation = dg.Definitions(
        schedules=sync_schedules(project, job, schedules),
        sensors=[
            repair_sensor(project, job, sensors),
            alert_sensor(project, job_names, sensors, lambda: load_settings(config)),
        ],
    )
    return dg.Definitions.merge(definitions, automation)


class MetaAdsComponent(dg.Component, dg.Model, dg.Resolvable):
    """Keeps Meta Ads objects and Insights in Delta tables.

    It adds the assets, checks, jobs, schedules and sensors of `build_definitions`. The token comes
    from the variable `META_ADS_ACCESS_TOKEN`.

    Example:
        ```yaml
        type: meta_ads_dagster.MetaAdsComponent
        attributes:
          config: meta_ads.yaml
        ```
    """

    config: Annotated[str | dict[str, Any] | None, dg.Resolver.default()] = Field(
        default=None,
        description="A config file, from the project's root, or its content. "
        "Left out: the META_ADS_* variables and ./meta_ads.yaml.",
    )
    key_prefix: str = Field(
        default="meta_ads",
        description="Begins every asset key, and the name of every job, schedule and resource.",
    )

    @classmethod
    def get_spec(cls) -> dg.ComponentTypeSpec:
        return dg.ComponentTypeSpec(description=cls.__doc__, tags=["meta", "deltalake"])

    def get_asset_spec(self, spec: dg.AssetSpec, table: Table) -> dg.AssetSpec:
        """Override this to change the key, group, owners, tags or metadata of a table's asset."""
        return spec

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        config = context.project_root / self.config if isinstance(self.config, str) else self.config
        return build_definitions(
            config, key_prefix=self.key_prefix, customize_spec=self.get_asset_spec
        )


def assets_and_job(
    project: Project, api: MetaAdsResource | None = None, io_manager: DeltaIOManager | None = None
) -> tuple[dg.Definitions, Job]:
    """The definitions without automation. A resource that is not given comes from the settings."""
    settings, assets = project.settings, build_assets(project)
    job = dg.define_asset_job(
        project.name("sync"),
        selection=[assets],
        description=" ".join([*settings.notices, _DESCRIPTION]),
        executor_def=dg.in_process_executor,
    )
    api = api or MetaAdsResource(
        access_token=dg.EnvVar(ACCESS_TOKEN), app_secret=dg.EnvVar(APP_SECRET)
    ).with_defaults_from(settings)
    io_manager = io_manager or DeltaIOManager(
        root_uri=settings.lake, storage_options=settings.storage_options
    )
    resources = {project.name("api"): api, project.name("io_manager"): io_manager}
    return dg.Definitions([assets], jobs=[job], resources=resources), job


def _overridden(
    settings: Settings, api: MetaAdsResource | None, io_manager: DeltaIOManager | None
) -> Settings:
    """The settings with the IO manager's lake, and with a notice of what the resource overrides."""
    lake, notices = settings.lake, settings.notices
    if io_manager:
        root = io_manager.root_uri
        lake = (read_variable(root.env_var_name) or "") if isinstance(root, dg.EnvVar) else root
    if api:
        notices = (*notices, *api.conflicts_with(settings))
    return settings.model_copy(update={"lake": lake, "notices": notices})
