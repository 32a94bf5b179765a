"""Filters that Meta's object edges and Insights share."""

from collections.abc import Iterable
from typing import Any

Filter = dict[str, Any]

DELETED = "DELETED"
LEVEL_OF_EDGE = {"campaigns": "campaign", "adsets": "adset", "ads": "ad"}

# A status that an object cannot have fails the request, so each level has its own list.
_CAMPAIGN = ("ACTIVE", "ARCHIVED", DELETED, "IN_PROCESS", "PAUSED", "WITH_ISSUES")
_AD_SET = (*_CAMPAIGN, "CAMPAIGN_PAUSED")
_AD_ONLY = ("ADSET_PAUSED", "DISAPPROVED", "PENDING_BILLING_INFO", "PENDING_REVIEW", "PREAPPROVED")
_STATUSES = {"campaign": _CAMPAIGN, "adset": _AD_SET, "ad": (*_AD_SET, *_AD_ONLY)}


def one_of(field: str, values: Iterable[str]) -> Filter:
    """Keeps what has one of these values."""
    return {"field": field, "operator": "IN", "value": sorted(values)}


def none_of(field: str, values: Iterable[str]) -> Filter:
    """Keeps what has none of these values."""
    return one_of(field, values) | {"operator": "NOT_IN"}


def every_status(level: str, *, deleted: bool = True) -> Filter:
    """Without this, Meta leaves out archived and deleted objects, and their spend."""
    statuses = (status for status in _STATUSES[level] if deleted or status != DELETED)
    return one_of(f"{level}.effective_status", statuses)


def created_after(epoch: float) -> Filter:
    """Keeps the leads that came strictly after this time."""
    return {"field": "time_created", "operator": "GREATER_THAN", "value": int(epoch)}


def updated_after(edge: str, epoch: float) -> Filter:
    """Keeps the `campaigns`, `adsets` or `ads` that were edited strictly after this time."""
    field = f"{LEVEL_OF_EDGE[edge]}.updated_time"
    return {"field": field, "operator": "GREATER_THAN", "value": int(epoch)}
