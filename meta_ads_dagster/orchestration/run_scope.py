"""What a run was asked to load, from its config, partitions and tags, and the state of that."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Literal, Self

import dagster as dg
from pydantic import Field

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.values import ZONE_EXTREMES, parse_account_ids
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import NEVER
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster.operations.asset_checks import UNIQUE_KEYS
from meta_ads_dagster.orchestration.project import Config, Project
from meta_ads_dagster.planning.due import Due, first_day
from meta_ads_dagster.planning.request import Mode, SyncRequest, known_accounts
from meta_ads_dagster.planning.state import TableState, table_states
from meta_ads_dagster.sync.lake_state import LakeState, open_lake

MODE_TAG = "meta_ads/mode"
"""A run has this tag if a schedule, the sensor or a command planned it."""
GROUP_TAG = "meta_ads/group"
"""The group of accounts, if a schedule or the sensor planned the run."""
PART_TAG = "meta_ads/part"
"""Whether a planned run loads the `objects` or the `reports`."""
COMMAND_TAG = "meta_ads/command_run"
"""The run's own id, if a command launched it. A copy of the run is thus told from the original."""
BEGAN_TAG = "meta_ads/command_began"
"""The ledger's version when the command began."""
REFRESH_ASKED_AT_TAG = "meta_ads/refresh_asked_at"
"""When the schedule requested the run. For a repair, when it requested the one that failed."""
UNWATCHED_TAG = "meta_ads/unwatched"
"""The run's instance is thrown away, so marking partitions and most checks would be wasted."""

_BACKFILL_TAG = "dagster/backfill"
_PARENT_TAG = "dagster/parent_run_id"
_MOST_DAYS_AGO = 1200
_DENIED_FOR_GOOD_AFTER = timedelta(days=1)


class SyncConfig(dg.Config):
    """Without config, a run reads its whole range again, for every account."""

    accounts: list[str] = Field(default=[], description="Ad account ids, if not all.")
    mode: Literal["reread", "refresh", "repair", "audit", "full_refresh", "accept"] = Field(
        default="reread", description="Which days of the range to read."
    )
    days: str | None = Field(
        default=None,
        description="The days to read and record, as first/last, in place of the run's partitions.",
    )
    since_days_ago: int | None = Field(
        default=None,
        ge=0,
        le=_MOST_DAYS_AGO,
        description="Read no day before this one. Each account's own today is 0.",
    )
    until_days_ago: int | None = Field(
        default=None, ge=0, le=_MOST_DAYS_AGO, description="Read no day after this one."
    )


@dataclass(frozen=True)
class RunScope:
    """The tables, checks, accounts and days of one run."""

    settings: Settings
    request: SyncRequest
    tables: Sequence[Config]
    checks: Collection[dg.AssetCheckKey]
    checked_tables: Sequence[Config]
    accounts: Sequence[str] | None
    """None stands for those of the settings."""
    days: Days
    """The days that the run was asked for. A run of checks alone may have none."""
    partitions: Days
    """The partitions that Dagster expects of the run."""
    all_partitions: Days
    is_planned: bool
    is_command: bool
    is_reexecution: bool
    is_watched: bool

    @classmethod
    def of(
        cls, context: dg.AssetExecutionContext, config: SyncConfig, project: Project, ledger: Ledger
    ) -> Self:
        """Raises `dg.Failure` if the config is at fault."""
        settings, tags, partitions = project.settings, context.run.tags, _partitions(context)
        keys, is_watched = context.selected_asset_keys, UNWATCHED_TAG not in tags
        checks = {
            check
            for check in context.selected_asset_check_keys
            if is_watched or check.name == UNIQUE_KEYS
        }
        try:
            days = partitions if config.days is None else _days(config.days)
            accounts = _accounts(config.accounts, settings)
            if keys:
                _require_some_day(config, days)
        except SettingsError as error:
            raise dg.Failure(str(error), allow_retries=False) from None
        return cls(
            settings,
            _request(context, config, ledger),
            tables=[table for table in settings.tables if project.key(table) in keys],
            checks=checks,
            checked_tables=[
                t for t in settings.tables if checks.intersection(project.checks_of(t))
            ],
            accounts=accounts,
            days=days,
            partitions=partitions,
            all_partitions=Days.between(first_day(settings), datetime.now(UTC).date()),
            is_planned=MODE_TAG in tags,
            is_command=COMMAND_TAG in tags,
            is_reexecution=_PARENT_TAG in tags,
            is_watched=is_watched,
        )

    def own_accounts(self, ledger: Ledger) -> list[str]:
        """The accounts that the run loads."""
        return self._not_purged(self.accounts or known_accounts(self.settings, ledger), ledger)

    def all_accounts(self, ledger: Ledger) -> list[str]:
        """Partitions and checks speak for all of these, or one run would hide another's error."""
        known = known_accounts(self.settings, ledger)
        return self._not_purged({*known, *(self.accounts or ())}, ledger)

    def _not_purged(self, accounts: Collection[str], ledger: Ledger) -> list[str]:
        return sorted(set(accounts) - ledger.purged_since(self.request.began, accounts))

    def days_to_read(self, ledger: Ledger) -> Days:
        """The newest partition stands for each account's own today, whatever its time zone."""
        started_at = self.request.now
        if started_at.date() not in self.partitions or self.days != self.partitions:
            return self.days
        states = [ledger.account_state(id_) for id_ in self.own_accounts(ledger)]
        todays = [state.date_at(datetime.now(UTC)) for state in states]
        if not states or any(state.described_at == NEVER for state in states):
            todays += ((started_at + offset).date() for offset in ZONE_EXTREMES)
        return (self.days | Days.of(todays)).filled()


@dataclass(frozen=True)
class LakeView:
    """Some tables at the end of a run, and their state for each account."""

    scope: RunScope
    lake: LakeState
    _states: dict[str, list[TableState]] = field(default_factory=dict)

    @classmethod
    def open(cls, scope: RunScope, lake: Lake, tables: Iterable[Config]) -> Self:
        with_upstream = scope.settings.with_upstream(table.path for table in tables)
        return cls(scope, open_lake(lake, scope.settings, with_upstream))

    def if_changed(self, tables: Iterable[Config]) -> Self | None:
        """A new view of these tables, unless the ledger is still as this one has it."""
        is_same = load_ledger(self.lake.lake).version == self.lake.ledger.version
        return None if is_same else self.open(self.scope, self.lake.lake, tables)

    def due(self, account: str) -> Due:
        return Due(self.scope.settings, self.lake.ledger, self.scope.request, account)

    def states(self, table: Config) -> list[TableState]:
        if table.path not in self._states:
            settings, ledger = self.scope.settings, self.lake.ledger
            accounts, now = self.scope.all_accounts(ledger), datetime.now(UTC)
            self._states[table.path] = table_states(settings, ledger, table, accounts, now)
        return self._states[table.path]

    def counted_states(self, table: Config) -> list[TableState]:
        """An account that has been denied for over a day is left out, unless all have been."""
        states, since = self.states(table), self.scope.request.now - _DENIED_FOR_GOOD_AFTER
        return [each for each in states if not (each.denial and each.denial.at < since)] or states

    def own_states(self, table: Config) -> list[TableState]:
        """Those of the counted accounts that the run loads."""
        own = set(self.scope.own_accounts(self.lake.ledger))
        return [state for state in self.counted_states(table) if state.account in own]


def _partitions(context: dg.AssetExecutionContext) -> Days:
    if context.has_partition_key or context.has_partition_key_range:
        return Days.between(*map(date.fromisoformat, context.partition_key_range))
    return NO_DAYS


def _request(context: dg.AssetExecutionContext, config: SyncConfig, ledger: Ledger) -> SyncRequest:
    mode, tags = Mode(config.mode), context.run.tags
    if mode is Mode.REPAIR and _PARENT_TAG in tags:
        # Whoever re-executes a run does not want to wait out the sensor's backoff.
        mode = Mode.REFRESH
    asked_at = tags.get(REFRESH_ASKED_AT_TAG)
    return SyncRequest(
        mode,
        datetime.now(UTC),
        _began(context, ledger),
        since_days_ago=config.since_days_ago,
        until_days_ago=config.until_days_ago,
        refresh_asked_at=datetime.fromisoformat(asked_at) if asked_at else NEVER,
    )


def _accounts(listed: list[str], settings: Settings) -> Sequence[str] | None:
    if not listed:
        settings.require_accounts()
        return None
    try:
        accounts = [parse_account_ids(each) for each in listed]
    except ValueError as error:
        raise SettingsError(f"accounts in the run config: {error}") from None
    if not all(accounts):
        raise SettingsError(
            "accounts in the run config has an empty entry. Fill it in, or remove the key to load "
            "every account."
        )
    ids = list(dict.fromkeys(id_ for some in accounts for id_ in some))
    settings.refuse_excluded(ids)
    return ids


def _require_some_day(config: SyncConfig, days: Days) -> None:
    if not days:
        raise SettingsError(
            "The run has no partition. Choose a partition or a range of them, as with "
            "--partition or --partition-range."
        )
    since, until = config.since_days_ago, config.until_days_ago
    if since is not None and until is not None and since < until:
        raise SettingsError(
            f"The run config's range is empty: since_days_ago {since} is a later day than "
            f"until_days_ago {until}. Swap the two."
        )


def _days(text: str) -> Days:
    first, _, last = text.partition("/")
    try:
        days = Days.between(*(date.fromisoformat(end.strip()) for end in (first, last or first)))
    except ValueError:
        days = NO_DAYS
    if not days or days.last > (datetime.now(UTC) + ZONE_EXTREMES[1]).date():
        raise SettingsError(
            f"days in the run config is {text!r}. Write the first and the last day as in "
            "2026-12-01/2026-12-31, up to today, or remove the key to read the run's partitions."
        )
    return days


def _began(context: dg.AssetExecutionContext, ledger: Ledger) -> int:
    """The ledger's version when the run's sync began. A re-execution begins a new one."""
    run = context.run
    if run.tags.get(COMMAND_TAG) == run.run_id:
        return int(run.tags[BEGAN_TAG])
    siblings = set()
    if _BACKFILL_TAG in run.tags and _PARENT_TAG not in run.tags:
        of_backfill = dg.RunsFilter(tags={_BACKFILL_TAG: run.tags[_BACKFILL_TAG]})
        siblings = {
            record.dagster_run.run_id for record in context.instance.get_run_records(of_backfill)
        }
    earlier = (event.began for event in ledger if event.run_id in siblings) if siblings else ()
    return min(earlier, default=ledger.version)
