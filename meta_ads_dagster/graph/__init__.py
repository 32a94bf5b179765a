"""Talks to Meta's Graph API: paging, pacing, retries and async jobs."""

from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.client import GraphClient, TokenClient, TokenInfo
from meta_ads_dagster.graph.errors import (
    AccessDenied,
    BadValue,
    MetaError,
    OutOfTime,
    ReadFailed,
    Refused,
    Throttled,
    TokenLost,
    TokenRejected,
    TooMuchData,
    Unavailable,
    printable,
)
from meta_ads_dagster.graph.filters import updated_after
from meta_ads_dagster.graph.http import (
    AccountMemory,
    Clock,
    Connection,
    Recording,
    Tier,
    Token,
    is_loopback,
)
from meta_ads_dagster.graph.insights import (
    MISSHAPEN,
    Answer,
    Cost,
    InsightsQuery,
    Omission,
    Period,
    insights_cost,
    probe_insights,
    read_insights,
)
from meta_ads_dagster.graph.oauth import App, Grant
from meta_ads_dagster.graph.objects import Listing, Picture, Skipped

__all__ = [
    "MISSHAPEN",
    "AccessDenied",
    "AccountClient",
    "AccountMemory",
    "Answer",
    "App",
    "BadValue",
    "Clock",
    "Connection",
    "Cost",
    "Grant",
    "GraphClient",
    "InsightsQuery",
    "Listing",
    "MetaError",
    "Omission",
    "OutOfTime",
    "Period",
    "Picture",
    "ReadFailed",
    "Recording",
    "Refused",
    "Skipped",
    "Throttled",
    "Tier",
    "Token",
    "TokenClient",
    "TokenInfo",
    "TokenLost",
    "TokenRejected",
    "TooMuchData",
    "Unavailable",
    "insights_cost",
    "is_loopback",
    "printable",
    "probe_insights",
    "read_insights",
    "updated_after",
]
