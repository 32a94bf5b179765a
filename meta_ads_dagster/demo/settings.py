"""How the stand-in behaves. Each setting may be changed while it serves."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from meta_ads_dagster.demo.errors import GraphError


@dataclass
class Token:
    """A further token, as of another Business Manager."""

    accounts: set[str]
    expires_at: float | None = None
    app_id: str | None = None  # If another app issued it.
    app_secret: str | None = None


@dataclass(kw_only=True, slots=True)
class Settings:
    """The defaults are a well-behaved Meta on the Full tier."""

    token: str = "EAAStandInToken0aZ9bY8cX7dW6eV5"
    app_id: str = "107000000000001"
    app_secret: str = "5ec2e7f0a1b2c3d4e5f60718293a4b5c"
    require_proof: bool = False
    token_expires_at: float | None = None  # Epoch seconds on the world's clock.
    token_revoked: bool = False
    scopes: tuple[str, ...] = ("ads_read",)
    # With Facebook Login for Business: by `config_id`, whether it gives a system user's token.
    login_configurations: dict[str, bool] = field(default_factory=dict)
    token_can_debug_itself: bool = True
    echo_token: bool = False  # In `paging.next` and error messages, even if it came in a header.
    token_accounts: set[str] | None = None  # Those that `token` can read, if not all.
    more_tokens: dict[str, Token] = field(default_factory=dict)
    # By token, the accounts whose Insights it is denied (code 200), but not their objects.
    insights_denied: dict[str, set[str]] = field(default_factory=dict)
    oldest_version: int = 23
    upgrades_old_versions: bool = False  # Answer them from the oldest, with a warning.

    # The time of quotas and jobs, which may run fast. The default is the world's clock.
    clock: Callable[[], float] | None = None
    sleep: Callable[[float], None] = time.sleep  # Waits out latency and slow failures.
    latency: float = 0.0
    slow_failure_seconds: float = 0.0  # Until a heavy query fails.
    job_seconds: float = 0.0
    numeric_job_ids: bool = False

    page_cap: int = 5000
    sync_row_limit: int | None = 20_000
    # No subcode is "reduce the amount". With None, each query gets the next of Meta's wordings.
    too_much_error: tuple[int, int | None] | None = (100, 1487534)
    async_row_limit: int | None = None
    # By edge (or `insights`), the largest page that is not told to "reduce the amount of data".
    heavy_page_limits: dict[str, int] = field(default_factory=dict)

    tier: Literal["full", "limited"] = "full"
    score_limit: int | None = None  # In place of the tier's.
    score_decay: Literal["linear", "window"] = "linear"
    # Calls an hour by `ads_insights`, `ads_management` or `custom_audience`, if not the tier's.
    hourly_limits: dict[str, int] = field(default_factory=dict)
    app_limit: int | None = None  # Calls in five minutes, over all accounts.
    # The time that an account's calls may take in an hour, in each use case.
    hourly_seconds: float | None = None
    shows_score: bool = True  # Otherwise `x-ad-account-usage` stays at 0.
    omitted_headers: set[str] = field(default_factory=set)

    # Otherwise unknown fields, and those that a breakdown excludes, are left out with no error.
    strict_fields: bool = True
    forbidden_fields: set[str] = field(default_factory=lambda: {"owner", "business"})
    refused_fields: dict[str, GraphError] = field(default_factory=dict)  # Of any object.
    forbidden_edges: dict[str, GraphError] = field(default_factory=dict)
    unreadable_creatives: set[str] = field(default_factory=set)  # Their `object_story_spec` fails.
    incomplete_creatives: set[str] = field(default_factory=set)  # Anything but their id fails.
    # By object id and day, the fields that fail Insights at that object's level.
    broken_insights: dict[tuple[str, date], set[str]] = field(default_factory=dict)
    retired_fields: set[str] = field(default_factory=set)  # No Insights row has them. No error.
    # By breakdown, the share of delivery (to a thousandth) that reports with it always leave out.
    breakdown_shortfall: dict[str, float] = field(default_factory=dict)
    split_action_types: set[str] = field(default_factory=set)  # Each is listed twice, in parts.
    today_moves: bool = False  # Before every Insights query.

    # Where the evidence on Meta is unclear or mixed, these choose between its answers.
    lists_deleted_objects: bool = True  # Otherwise DELETED in `filtering` is 100/1815001.
    reports_deleted_objects: bool = True  # Otherwise only `/<id>/insights` has their rows.
    reports_archived_by_default: bool = False
    conversion_rows_need_actions: bool = False
    withholds_actions_without_windows: bool = False  # Above the level of ad sets.
    goals_without_results: set[str] = field(default_factory=set)  # Keys of `RESULTS`.
    async_needs_opt_in: bool = True
    polls_cost_quota: bool = True

    fault_rate: float = 0.0
    fault_seed: int = 0

    # Each download of a picture: the creative's id, and the request's path and headers.
    picture_requests: list[tuple[str, str]] = field(default_factory=list)


def realistic() -> dict[str, Any]:
    """Settings as hard as a new app finds Meta. The times and row limits are our estimates."""
    return {
        "tier": "limited",
        "score_decay": "window",
        "shows_score": False,
        "hourly_seconds": 1800.0,
        "page_cap": 500,
        "heavy_page_limits": {"adcreatives": 50},
        "latency": 0.4,
        "job_seconds": 20.0,
        "sync_row_limit": 2000,
        "too_much_error": None,
        "slow_failure_seconds": 30.0,
    }


PROFILES = {"realistic": realistic}
