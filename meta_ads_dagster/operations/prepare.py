"""Turns the arguments of a sync into a request and its accounts."""

from dataclasses import replace
from datetime import UTC, date, datetime
from typing import NamedTuple

from meta_ads_dagster.config.accounts import Names
from meta_ads_dagster.config.credentials import load_connection
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.operations.selection import (
    account_notes,
    days_ago,
    not_refreshed_notes,
    select_days,
    select_tables,
)
from meta_ads_dagster.planning.due import default_start, first_day, start_date_notices
from meta_ads_dagster.planning.planner import Planner
from meta_ads_dagster.planning.request import NO_ACCOUNTS, Mode, SyncRequest, known_accounts
from meta_ads_dagster.sync.accounts import accounts_to_load


class PreparedSync(NamedTuple):
    """A request, its accounts, and what to tell the user of them."""

    request: SyncRequest
    accounts: list[str]
    notes: list[str]
    errors: list[str]


def select_mode(since: object, until: object, full_refresh: bool, audit: bool) -> Mode:
    """Raises `SettingsError` if the arguments do not go together."""
    if until and not since:
        raise SettingsError("--to needs --from (in Python, until needs since).")
    given = {Mode.REREAD: since, Mode.FULL_REFRESH: full_refresh, Mode.AUDIT: audit}
    if len(modes := [mode for mode, is_given in given.items() if is_given]) > 1:
        raise SettingsError("Give only one of --from, --full-refresh and --audit.")
    return modes[0] if modes else Mode.REFRESH


def prepare_sync(
    settings: Settings,
    lake: Lake,
    ledger: Ledger,
    mode: Mode,
    tables: Names,
    ids: list[str],
    since: date | str | None,
    until: date | str | None,
) -> PreparedSync:
    """Without `ids`, it takes the settings' accounts, and asks Meta for them under `all`."""
    now = datetime.now(UTC)
    notes = [*settings.notices, *not_refreshed_notes(settings, lake, ledger)]
    settings.refuse_excluded(ids)
    if not ids:
        settings.require_accounts()
    if ledger.pinned_start is None or mode.rereads:
        notes += start_date_notices(settings, now.date())

    request = SyncRequest(mode, now, ledger.version, select_tables(settings, tables))
    if since:
        start = first_day(settings, default_start(ledger, now))
        days, adjustments = select_days(since, until, start, now)
        request = replace(
            request, days=days, since_days_ago=days_ago(since), until_days_ago=days_ago(until)
        )
        notes += adjustments

    ids, errors = (ids, []) if ids else _accounts_of(settings, ledger)
    notes += account_notes(settings, ids)
    if Planner(settings, ledger, request).needs_audit(ids):
        request = replace(request, mode=Mode.AUDIT)
        notes.append("The last audit is over a week old, so this sync checks all of history.")
    return PreparedSync(request, ids, notes, errors)


def _accounts_of(settings: Settings, ledger: Ledger) -> tuple[list[str], list[str]]:
    """The settings' accounts, and an error for each token that could not list its own."""
    ids, errors = known_accounts(settings, ledger), []
    if settings.all_accounts:
        graph = GraphClient(load_connection(settings))
        ids = accounts_to_load(settings, ledger, lambda: graph)
        for variable, error in graph.token_errors.items():
            errors.append(f"The accounts of {variable} could not be listed. {error}")
    if not ids:
        raise SettingsError(" ".join([*errors, NO_ACCOUNTS]))
    return ids, errors
