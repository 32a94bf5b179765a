"""Compares an export from Ads Manager with the lake.

`export` reads the file, and `accounts` finds whose rows it has. `figures` sets each figure beside
what is `stored`, `causes` explains those that differ, and `comparison` puts it all together.
"""

from meta_ads_dagster.tools.compare.causes import DifferenceCause
from meta_ads_dagster.tools.compare.comparison import Comparison, compare_export

__all__ = ["Comparison", "DifferenceCause", "compare_export"]
