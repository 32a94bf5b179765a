"""A stand-in for Meta's Graph API on loopback, for the demo, the tests and the benchmarks.

It imports nothing from the rest of the package, so that it cannot share its mistakes.
"""

from meta_ads_dagster.demo import incidents
from meta_ads_dagster.demo.errors import GraphError
from meta_ads_dagster.demo.faults import FAULTS, PASSING_FAULTS, Fault, raw, redirect, rewrite
from meta_ads_dagster.demo.leads import LEAD_SCOPES
from meta_ads_dagster.demo.seeding import first_accounts_date
from meta_ads_dagster.demo.server import CONTROL_PATH, StandIn
from meta_ads_dagster.demo.settings import PROFILES, Token
from meta_ads_dagster.demo.story import (
    fit_budgets,
    give_one_bad_answer,
    reject_an_ad,
    restate_a_day,
)
from meta_ads_dagster.demo.vocabulary import SIGNED_FIELDS
from meta_ads_dagster.demo.wire import Call, Response
from meta_ads_dagster.demo.world import World, ads_for_size

__all__ = [
    "CONTROL_PATH",
    "FAULTS",
    "LEAD_SCOPES",
    "PASSING_FAULTS",
    "PROFILES",
    "SIGNED_FIELDS",
    "Call",
    "Fault",
    "GraphError",
    "Response",
    "StandIn",
    "Token",
    "World",
    "ads_for_size",
    "first_accounts_date",
    "fit_budgets",
    "give_one_bad_answer",
    "incidents",
    "raw",
    "redirect",
    "reject_an_ad",
    "restate_a_day",
    "rewrite",
]
