"""What a run was asked to load: its config, its partitions and its tags, read as one value."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal, Self

import dagster as dg
from pydantic import Field

from meta_ads_dagster.config import ZONE_EXTREMES, Settings, SettingsError, parse_account_ids
from meta_ads_dagster.lake import NO_DAYS, Days
from meta_ads_dagster.ledger import NEVER, Ledger
from meta_ads_dagster.planning import Mode, SyncRequest, first_day, known_accounts

MODE_TAG = "meta_ads/mode"
"""A run has this tag if a schedule, the sensor or a command planned it."""
PART_TAG = "meta_ads/part"
"""Whether a planned run loads the `objects` or the `reports`."""
COMMAND_TAG = "meta_ads/command_run"
"""The run's own id, if a command launched it. A copy of the run is thus told from the original."""
BEGAN_TAG = "meta_ads/command_began"
"""The ledger's version when the command began."""
REFRESH_ASKED_AT_TAG = "meta_ads/refresh_asked_at"
"""For a repair, when a refresh was requested that then failed."""
UNWATCHED_TAG = "meta_ads/unwatched"
"""The run's instance is thrown away, so marking partitions and most checks would be wasted."""

_BACKFILL_TAG = "dagster/backfill"
_PARENT_TAG = "dagster/parent_run_id"
_MOST_DAYS_AGO = 1200


class SyncConfig(dg.Config):
    """Without config, a run reads its whole range again, for every account."""

    accounts: list[str] = Field(default=[], description="Ad account ids, if not all.")
    mode: Literal["reread", "refresh", "repair", "audit", "full_refresh", "accept"] = Field(
        default="reread", description="Which days of the range to read."
    )
    days: str | None = Field(
        default=None,
        description="The days to read and mark, as first/last, in place of the run's partitions.",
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
    request: SyncRequest
    accounts: Sequence[str] | None
    """None stands for those of the settings."""
    days: Days
    """The days that the run was asked for. A run of checks alone may have none."""
    partitions: Days
    """The partitions that Dagster expects of the run."""
    all_partitions: Days
    is_planned: bool
    is_command: bool
    is_watched: bool

    @classmethod
    def of(
        cls,
        context: dg.AssetExecutionContext,
        config: SyncConfig,
        settings: Settings,
        ledger: Ledger,
    ) -> Self:
        """Raises `dg.Failure` if the config is at fault."""
        run, mode = context.run, Mode(config.mode)
        if mode is Mode.REPAIR and _PARENT_TAG in run.tags:
            # Whoever re-executes a run does not want to wait out the sensor's backoff.
            mode = Mode.REFRESH
        partitions, asked_at = NO_DAYS, run.tags.get(REFRESH_ASKED_AT_TAG)
        if context.has_partition_key or context.has_partition_key_range:
            partitions = Days.between(*map(date.fromisoformat, context.partition_key_range))
        try:
            accounts = _accounts(config.accounts, settings)
            _require_some_day(config)
            days = partitions if config.days is None else _days(config.days)
        except SettingsError as error:
            raise dg.Failure(str(error), allow_retries=False) from None
        return cls(
            SyncRequest(
                mode,
                datetime.now(UTC),
                _began(context, ledger),
                since_days_ago=config.since_days_ago,
                until_days_ago=config.until_days_ago,
                refresh_asked_at=datetime.fromisoformat(asked_at) if asked_at else NEVER,
            ),
            accounts,
            days,
            partitions,
            Days.between(first_day(settings), datetime.now(UTC).date()),
            is_planned=MODE_TAG in run.tags,
            is_command=COMMAND_TAG in run.tags,
            is_watched=UNWATCHED_TAG not in run.tags,
        )

    def own_accounts(self, settings: Settings, ledger: Ledger) -> list[str]:
        """The accounts that the run loads."""
        return self._not_purged(self.accounts or known_accounts(settings, ledger), ledger)

    def all_accounts(self, settings: Settings, ledger: Ledger) -> list[str]:
        """Partitions and checks speak for all of these, or one run would hide another's error."""
        return self._not_purged({*known_accounts(settings, ledger), *(self.accounts or ())}, ledger)

    def _not_purged(self, accounts: Collection[str], ledger: Ledger) -> list[str]:
        return sorted(set(accounts) - ledger.purged_since(self.request.began, accounts))

    def days_to_read(self, settings: Settings, ledger: Ledger) -> Days:
        """The newest partition stands for each account's own today, whatever its time zone."""
        started_at = self.request.now
        if started_at.date() not in self.partitions or self.days != self.partitions:
            return self.days
        states = [ledger.account_state(id_) for id_ in self.own_accounts(settings, ledger)]
        todays = [state.date_at(datetime.now(UTC)) for state in states]
        if not states or any(state.described_at == NEVER for state in states):
            todays += ((started_at + offset).date() for offset in ZONE_EXTREMES)
        return (self.days | Days.of(todays)).filled()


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


def _require_some_day(config: SyncConfig) -> None:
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
