"""Hands tables over: as Delta tables of their own, or as files that anyone can open."""

from meta_ads_dagster.tools.export.run import Export, export_tables

__all__ = ["Export", "export_tables"]
