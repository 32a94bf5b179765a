"""Which step loads which table."""

from collections.abc import Callable, Collection
from functools import partial

from meta_ads_dagster.graph.errors import MetaError
from meta_ads_dagster.sync.derive import sync_derived
from meta_ads_dagster.sync.objects.step import sync_objects
from meta_ads_dagster.sync.rates import sync_rates
from meta_ads_dagster.sync.reports.step import sync_reports
from meta_ads_dagster.sync.step import Connect, Run


def load_tables(run: Run, paths: Collection[str], connect: Connect) -> list[MetaError]:
    """Loads these tables, each after its sources. Returns the errors that stopped a whole step."""
    settings, steps, errors = run.settings, list[Callable[[], None]](), []
    objects = [config for config in settings.objects if config.path in paths]
    for has_needs in (False, True):
        if some := [config for config in objects if bool(config.table.needs) == has_needs]:
            steps.append(partial(sync_objects, run, some, connect))
    reports = [config for config in settings.reports if config.path in paths]
    if reports or settings.totals.path in paths:
        steps.append(partial(sync_reports, run, reports, connect))
    if rates := [config for config in settings.rates if config.path in paths]:
        steps.append(partial(sync_rates, run, rates))
    steps.append(partial(sync_derived, run, [c for c in settings.derived if c.path in paths]))
    for step in steps:
        try:
            step()
        except MetaError as error:
            errors.append(error)
    return errors
