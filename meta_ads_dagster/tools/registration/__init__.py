"""The SQL, or the dbt sources, that make the lake's tables known to another engine."""

from meta_ads_dagster.tools.registration.run import Registration, register_tables

__all__ = ["Registration", "register_tables"]
