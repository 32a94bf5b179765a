"""Every table as data: its grain, its key, its typed and described columns, and its request."""

from meta_ads_dagster.catalog.table import Table

__all__ = ["Table"]
