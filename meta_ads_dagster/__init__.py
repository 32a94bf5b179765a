"""Meta Ads objects and Insights in Delta tables, as Dagster assets.

A report's row goes through these packages, in this order:

1. `planning` works out which days are due, from `config` (the settings) and `ledger` (the state).
2. `orchestration` runs them as Dagster assets, for the UI, the schedules, `cli` and `connector`.
3. `graph` reads the row from Meta, with the fields that `catalog` defines.
4. `sync.reports` has a file for each stage. Its `audit` decides whether the stored rows go.
5. `sync.step` commits the row to `lake` through the IO manager, and records that in `ledger`.
6. `sync.derive` builds the tables of `marts` from it, and `tools` reads them for people.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meta_ads_dagster.connector import MetaAds
    from meta_ads_dagster.orchestration import (
        DeltaIOManager,
        MetaAdsComponent,
        MetaAdsResource,
        build_definitions,
    )

__all__ = ["DeltaIOManager", "MetaAds", "MetaAdsComponent", "MetaAdsResource", "build_definitions"]


def __getattr__(name: str) -> Any:
    """Importing Dagster takes a second, which `meta-ads --help` should not have to wait."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "connector" if name == "MetaAds" else "orchestration"
    return getattr(import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    """`dg` looks here for components."""
    return [*globals(), *__all__]
