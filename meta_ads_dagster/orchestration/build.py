"""Putting the definitions together."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from meta_ads_dagster.config import (
    ACCESS_TOKEN,
    APP_SECRET,
    has_token,
    load_settings,
    read_variable,
)
from meta_ads_dagster.orchestration.automation import automation_definitions
from meta_ads_dagster.orchestration.io_manager import DeltaIOManager
from meta_ads_dagster.orchestration.project import Project, SpecHook
from meta_ads_dagster.orchestration.resource import MetaAdsResource
from meta_ads_dagster.orchestration.syncing import Syncer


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
    if io_manager:
        root = io_manager.root_uri
        lake = (read_variable(root.env_var_name) or "") if isinstance(root, dg.EnvVar) else root
        settings = settings.model_copy(update={"lake": lake})
    if resource:
        resource = resource.with_defaults_from(settings)
        notices = (*settings.notices, *resource.conflicts_with(settings))
        settings = settings.model_copy(update={"notices": notices})
    prefix = key_prefix.split("/") if isinstance(key_prefix, str) else key_prefix
    syncer = Syncer(Project(settings, prefix, customize_spec))
    can_connect = bool(resource) or has_token()
    has_accounts = bool(settings.accounts or settings.all_accounts)
    running = settings.automation.enabled and can_connect and has_accounts
    assets = dg.Definitions(
        [syncer.assets],
        jobs=[syncer.job],
        resources=resources_for(syncer.project, resource, io_manager),
    )
    automation = automation_definitions(syncer, lambda: load_settings(config), running=running)
    return dg.Definitions.merge(assets, automation)


def resources_for(
    project: Project, api: MetaAdsResource | None = None, io_manager: DeltaIOManager | None = None
) -> dict[str, Any]:
    """The project's resources by key. Any that is not given is made from the settings."""
    settings = project.settings
    api = api or MetaAdsResource(
        access_token=dg.EnvVar(ACCESS_TOKEN), app_secret=dg.EnvVar(APP_SECRET)
    ).with_defaults_from(settings)
    io_manager = io_manager or DeltaIOManager(
        root_uri=settings.lake, storage_options=settings.storage_options
    )
    return {project.name("api"): api, project.name("io_manager"): io_manager}
