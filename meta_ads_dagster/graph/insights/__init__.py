"""Reads Insights reports, and falls back to jobs and smaller requests when Meta cannot answer."""

from meta_ads_dagster.graph.insights.estimate import Cost, insights_cost
from meta_ads_dagster.graph.insights.fetcher import PageSink
from meta_ads_dagster.graph.insights.frames import MISSHAPEN
from meta_ads_dagster.graph.insights.narrowing import Omission
from meta_ads_dagster.graph.insights.queries import InsightsQuery, Period
from meta_ads_dagster.graph.insights.read import Answer, probe_insights, read_insights

__all__ = [
    "MISSHAPEN",
    "Answer",
    "Cost",
    "InsightsQuery",
    "Omission",
    "PageSink",
    "Period",
    "insights_cost",
    "probe_insights",
    "read_insights",
]
