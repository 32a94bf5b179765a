"""One sync, from a caller's arguments to its plan. `sync_result` judges it at its end."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime

from meta_ads_dagster.config.accounts import Names
from meta_ads_dagster.config.credentials import load_connection
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.graph.errors import MetaError
from meta_ads_dagster.graph.running import with_graph
from meta_ads_dagster.lake.commits import next_archive_path
from meta_ads_dagster.lake.errors import DefinitionChanged
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import Event
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.store import append
from meta_ads_dagster.operations.estimate import Estimate, estimate
from meta_ads_dagster.operations.notes import account_notes, not_refreshed_notes
from meta_ads_dagster.operations.selection import days_ago, select_days, select_tables
from meta_ads_dagster.planning.due import default_start, first_day, start_date_notices
from meta_ads_dagster.planning.planner import PlannedRun, Planner
from meta_ads_dagster.planning.request import (
    NO_ACCOUNTS,
    Mode,
    SyncRequest,
    known_accounts,
    unrecorded_refreshes,
)
from meta_ads_dagster.sync.conversion import is_change_of_form, needs_archive
from meta_ads_dagster.sync.lake_state import LakeState, open_lake


@dataclass
class Sync:
    """A sync under way: its request and accounts, and its notes, events and errors so far."""

    settings: Settings
    lake: Lake
    before: Ledger
    """The ledger when the sync began."""
    request: SyncRequest
    accounts: list[str]
    notes: list[str]
    unlisted: Mapping[str, MetaError]
    """By variable, why a token could not list its accounts."""
    events: list[Event] = field(default_factory=list)
    """The ledger events of its runs."""
    errors: list[str] = field(default_factory=list)
    """The problems that are not among the events, such as a crash or a repeated key."""

    @property
    def has_every_account(self) -> bool:
        return set(self.accounts).issuperset(known_accounts(self.settings, self.before))

    def record_start(self) -> None:
        """Tells the ledger that a refresh has begun, if this is one."""
        mode, paths = self.request.mode, Planner(self.settings, self.before, self.request).chosen
        began = self.request.began
        events = unrecorded_refreshes(self.before, mode, began, paths, self.accounts)
        if events and mode in (Mode.REFRESH, Mode.AUDIT):
            append(self.lake, events, since=began)

    def planner(self) -> Planner:
        """A planner for the lake as it is now, which also knows the events that are not stored."""
        ledger = open_lake(self.lake, self.settings).ledger
        unstored = (event for event in self.events if not event.is_stored)
        return Planner(self.settings, ledger.after(unstored), self.request)


def prepare_sync(
    settings: Settings,
    lake: Lake,
    ledger: Ledger,
    mode: Mode,
    tables: Names,
    ids: list[str],
    since: date | str | None,
    until: date | str | None,
) -> Sync:
    """The sync of these accounts, or of the settings'. With `accounts: all`, Meta lists them."""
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

    ids, unlisted = (ids, {}) if ids else _accounts_of(settings, ledger)
    notes += account_notes(settings, ids)
    if Planner(settings, ledger, request).needs_audit(ids):
        request = replace(request, mode=Mode.AUDIT)
        notes.append("The last audit is over a week old, so this sync checks all of history.")
    return Sync(settings, lake, ledger, request, ids, notes, unlisted)


def _accounts_of(settings: Settings, ledger: Ledger) -> tuple[list[str], dict[str, MetaError]]:
    """The settings' accounts, and the error of each token that could not list its own."""
    listed, unlisted = [], {}
    if settings.all_accounts:
        graph = GraphClient(load_connection(settings))
        try:
            listed = with_graph(lambda: graph, GraphClient.account_ids)
        except MetaError:
            # The accounts in the ledger are still tried, so that their failure is on record.
            if not known_accounts(settings, ledger):
                raise
        unlisted = graph.token_errors
    if not (ids := known_accounts(settings, ledger, listed)):
        raise SettingsError(" ".join([*listing_errors(unlisted), NO_ACCOUNTS]))
    return ids, unlisted


def listing_errors(errors: Mapping[str, MetaError], told: Collection[str] = ()) -> list[str]:
    """A line for each token. It leaves out the error of those whose variables are in `told`."""
    return [
        f"The accounts of {name} could not be listed." + ("" if name in told else f" {error}")
        for name, error in errors.items()
    ]


@dataclass(frozen=True)
class SyncPlan:
    runs: Sequence[PlannedRun]
    estimate: Estimate
    table_errors: Mapping[str, str]
    """Why a planned table would fail before any call."""
    notes: Sequence[str]


def plan_sync(sync: Sync) -> SyncPlan:
    """What the sync would do, worked out with no call for a report and no write."""
    settings, state = sync.settings, open_lake(sync.lake, sync.settings)
    planner = Planner(settings, state.ledger, sync.request)
    runs, notes = planner.runs(sync.accounts), [*sync.notes, *listing_errors(sync.unlisted)]
    planned = {path for run in runs for path in run.paths}
    configs = [
        config for config in settings.tables if config.path in planned and not config.sources
    ]
    errors = {config.path: error for config in configs if (error := state.error(config))}
    if sync.request.mode is Mode.FULL_REFRESH:
        changed = [path for path, error in errors.items() if isinstance(error, DefinitionChanged)]
        notes = [*notes, *_changes(settings, state, changed)]
        errors = {path: error for path, error in errors.items() if path not in changed}
    table_errors = {path: str(error) for path, error in errors.items()}
    return SyncPlan(runs, estimate(planner, state, runs), table_errors, notes)


def _changes(settings: Settings, state: LakeState, paths: Sequence[str]) -> Iterator[str]:
    for path in paths:
        snapshot, table = state.snapshots[path], settings.table(path).table
        if is_change_of_form(snapshot, table):
            yield f"The stored rows of {path} would be converted to the new form."
        if needs_archive(snapshot, table):
            yield f"{path} as it is would be kept as {next_archive_path(state.lake, path)}."
