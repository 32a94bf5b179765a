"""Reads Meta's usage and version headers. Any can be missing, on successes and on errors."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from meta_ads_dagster.wording import printable

Tier = Literal["limited", "full"]

# Meta renamed the tiers, and its headers kept the old names.
_TIERS: dict[str, Tier] = {"development_access": "limited", "standard_access": "full"}
_METERS = ("call_count", "total_cputime", "total_time")
LONGEST_BLOCK = 24 * 3600.0
INSIGHTS = "ads_insights"
_USE_CASES = {
    "insights": INSIGHTS,
    "customaudiences": "custom_audience",
    "leads": "leadgen",
    "leadgen_forms": "pages",
}


def use_case_of(path: str) -> str:
    """The hourly quota that a call counts against. Meta keeps one for each use case."""
    return _USE_CASES.get("".join(path.split("/")[1:2]), "ads_management")


@dataclass(frozen=True)
class Usage:
    """What one response tells of the quotas. Shares are percentages, and None when not shown.

    Attributes:
        score: the share of the account's five-minute score that is spent.
        use_case: the fullest of the account's meters for the call's use case.
        app: the fullest of the quotas that all accounts share.
        blocked_for: seconds until Meta takes calls of this use case again, or 0.
    """

    tier: Tier | None = None
    score: float | None = None
    use_case: float | None = None
    app: float | None = None
    blocked_for: float = 0.0


def read_usage(headers: Mapping[str, str], account_id: str | None, use_case: str) -> Usage:
    """Takes the worst of each quota, and ignores whatever it cannot make sense of."""
    score = _object(headers.get("x-ad-account-usage"))
    insights = _object(headers.get("x-fb-ads-insights-throttle"))
    app = _object(headers.get("x-app-usage"))
    business = _object(headers.get("x-business-use-case-usage"))
    groups = [business[account_id]] if account_id in business else business.values()
    cases = [
        case
        for group in groups
        if isinstance(group, list)
        for case in group
        if isinstance(case, dict)
    ]

    names = {str(source.get("ads_api_access_tier")) for source in (score, insights, *cases)}
    cases = [case for case in cases if case.get("type") == use_case] or cases
    minutes = _highest(case.get("estimated_time_to_regain_access") for case in cases) or 0
    seconds = _highest([headers.get("retry-after")]) or 0
    return Usage(
        tier=next((tier for name, tier in _TIERS.items() if name in names), None),
        score=_highest([score.get("acc_id_util_pct")]),
        use_case=_highest(
            [insights.get("acc_id_util_pct"), *(case.get(m) for case in cases for m in _METERS)]
        ),
        app=_highest([insights.get("app_id_util_pct"), *(app.get(m) for m in _METERS)]),
        blocked_for=min(max(minutes * 60, seconds), LONGEST_BLOCK),
    )


def version_warning(headers: Mapping[str, str], asked: str) -> str | None:
    """What to tell the user if Meta warns of the API version, or answered from another."""
    used = headers.get("facebook-api-version", asked)
    said = []
    if used != asked:
        said.append(f"Meta answered from API version {used[:20]}, although {asked} was asked for.")
    if warning := headers.get("x-ad-api-version-warning"):
        said.append(f"Meta warns about API version {asked}: {warning[:500].rstrip('.')}.")
    hint = "Set META_ADS_API_VERSION to a version that Meta still serves."
    return printable(" ".join([*said, hint])) if said else None


def _object(header: str | None) -> dict[Any, Any]:
    try:
        value = json.loads(header) if header else None
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _highest(values: Iterable[object]) -> float | None:
    numbers = []
    for value in values:
        try:
            numbers.append(float(str(value)))
        except ValueError:
            continue
    return max((number for number in numbers if 0 <= number < math.inf), default=None)
