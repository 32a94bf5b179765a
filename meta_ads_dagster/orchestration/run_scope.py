"""What a run was asked to load, from its config, partitions and tags."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal, Self

import dagster as dg
from pydantic import Field

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.values import ZONE_EXTREMES
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.ledger.events import NEVER
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.messages import name_days
from meta_ads_dagster.operations.selection import select_account_ids
from meta_ads_dagster.orchestration.project import UNIQUE_KEYS, Config, Project
from meta_ads_dagster.planning.due import first_day
from meta_ads_dagster.planning.request import Mode, SyncRequest, known_accounts

MODE_TAG = "meta_ads/mode"
"""A run has this tag if a schedule, the sensor or a command planned it."""
GROUP_TAG = "meta_ads/group"
"""The group of accounts, if a schedule or the sensor planned the run."""
PART_TAG = "meta_ads/part"
"""Whether a planned run loads the `objects` or the `reports`."""
REFRESH_TAG = "meta_ads/refresh_began_at_ledger_version"
"""The ledger's version when a schedule requested the refresh or audit that this run is to do.
If the run dies before it has told the ledger, the repair sensor reads it here."""

_BACKFILL_TAG = "dagster/backfill"
_PARENT_TAG = "dagster/parent_run_id"
_MOST_DAYS_AGO = 1200


class SyncConfig(dg.Config):
    """Without config, a run reads its whole range again, for every account."""

    accounts: list[str] = Field(
        default=[], description="Ad accounts by id or name, if not all. An excluded one is refused."
    )
    mode: Literal["reread", "refresh", "repair", "audit", "full_refresh", "accept"] = Field(
        default="reread",
        description="Which days of the range to read: all with reread, those that are due with "
        "refresh, and what a refresh has left due with repair. The modes audit, full_refresh and "
        "accept do what the commands do.",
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
    """Whether a schedule, the sensor or a command requested the run, and not a person."""
    is_reexecution: bool
    is_persistent: bool
    """False in a command's ephemeral instance, where nobody would see partitions or checks."""

    @classmethod
    def of(
        cls, context: dg.AssetExecutionContext, config: SyncConfig, project: Project, ledger: Ledger
    ) -> Self:
        """Raises `SettingsError` if the config is at fault."""
        command = project.command
        settings, tags, partitions = project.settings, context.run.tags, _partitions(context)
        keys, is_persistent = context.selected_asset_keys, not command or command.is_persistent
        checks = {
            check
            for check in context.selected_asset_check_keys
            if is_persistent or check.name == UNIQUE_KEYS
        }
        began = command.began if command else _began(context, ledger)
        days = partitions if config.days is None else _days(config.days)
        scope = cls(
            settings,
            _request(config, began, is_reexecution=_PARENT_TAG in tags),
            tables=[table for table in settings.tables if project.key(table) in keys],
            checks=checks,
            checked_tables=[
                t for t in settings.tables if checks.intersection(project.checks_of(t))
            ],
            accounts=_accounts(config.accounts, settings, ledger),
            days=days,
            partitions=partitions,
            all_partitions=Days.between(first_day(settings), datetime.now(UTC).date()),
            is_planned=MODE_TAG in tags,
            is_reexecution=_PARENT_TAG in tags,
            is_persistent=is_persistent,
        )
        if keys and not scope.is_planned:
            scope._require_some_day(ledger)
        return scope

    def own_accounts(self, ledger: Ledger) -> list[str]:
        """The accounts that the run loads."""
        return self._not_purged(self.accounts or known_accounts(self.settings, ledger), ledger)

    def all_accounts(self, ledger: Ledger) -> list[str]:
        """The accounts that partitions and checks speak for, whichever the run loads."""
        known = known_accounts(self.settings, ledger)
        return self._not_purged({*known, *(self.accounts or ())}, ledger)

    def _not_purged(self, accounts: Collection[str], ledger: Ledger) -> list[str]:
        return sorted(set(accounts) - ledger.purged_since(self.request.began, accounts))

    def days_to_read(self, ledger: Ledger) -> Days:
        """The run's days. The newest partition stands for each account's own today."""
        if self.request.now.date() not in self.partitions or self.days != self.partitions:
            return self.days
        return (self.days | self._todays(ledger)).filled()

    def _todays(self, ledger: Ledger) -> Days:
        """The dates that today has, or may have, in the accounts' time zones."""
        states = [ledger.account_state(id_) for id_ in self.own_accounts(ledger)]
        todays = [state.date_at(datetime.now(UTC)) for state in states]
        if not states or any(state.described_at == NEVER for state in states):
            todays += ((self.request.now + offset).date() for offset in ZONE_EXTREMES)
        return Days.of(todays).filled()

    def _require_some_day(self, ledger: Ledger) -> None:
        if not self.days:
            raise SettingsError(
                "The run has no partition. Choose a partition or a range of them, as with "
                "--partition or --partition-range."
            )
        days = self.days_to_read(ledger).since(start := self.all_partitions.first)
        if not any(self.request.among(days, today) for today in self._todays(ledger)):
            bounds = (f"{name} {n}" for name, n in self.request.bounds.items())
            raise SettingsError(
                f"The run's range is empty: no day of {name_days(self.days)} fits "
                f"{' and '.join(bounds) if days else f'the start date, {start}'}. "
                "Change the run config, or choose other partitions."
            )


def _partitions(context: dg.AssetExecutionContext) -> Days:
    if context.has_partition_key or context.has_partition_key_range:
        return Days.between(*map(date.fromisoformat, context.partition_key_range))
    return NO_DAYS


def _request(config: SyncConfig, began: int, *, is_reexecution: bool) -> SyncRequest:
    mode = Mode(config.mode)
    if mode is Mode.REPAIR and is_reexecution:
        # Whoever re-executes a run does not want to wait out the sensor's backoff.
        mode = Mode.REFRESH
    since, until = config.since_days_ago, config.until_days_ago
    return SyncRequest(mode, datetime.now(UTC), began, since_days_ago=since, until_days_ago=until)


def _accounts(listed: list[str], settings: Settings, ledger: Ledger) -> Sequence[str] | None:
    if not listed:
        settings.require_accounts()
        return None
    if not all(each.strip(" \t,;") for each in listed):
        raise SettingsError(
            "accounts in the run config has an empty entry. Fill it in, or remove the key to load "
            "every account."
        )
    try:
        ids = select_account_ids(settings, ledger, listed)
    except ValueError as error:
        raise SettingsError(f"accounts in the run config: {error}") from None
    settings.refuse_excluded(ids)
    return ids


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
    """The ledger's version when the run's backfill began, or else when the run itself did."""
    run = context.run
    siblings = set()
    if _BACKFILL_TAG in run.tags and _PARENT_TAG not in run.tags:
        of_backfill = dg.RunsFilter(tags={_BACKFILL_TAG: run.tags[_BACKFILL_TAG]})
        siblings = {
            record.dagster_run.run_id for record in context.instance.get_run_records(of_backfill)
        }
    earlier = (event.began for event in ledger if event.run_id in siblings) if siblings else ()
    return min(earlier, default=ledger.version)
