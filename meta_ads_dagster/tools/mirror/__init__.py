"""Keeps a copy of the analyst tables in PostgreSQL, which every BI tool reads."""

from meta_ads_dagster.tools.mirror.run import Mirrored, mirror_errors, mirror_lake

__all__ = ["Mirrored", "mirror_errors", "mirror_lake"]
