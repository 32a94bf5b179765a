"""What `accept` would publish, and what became of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import msgspec

from meta_ads_dagster.lake.commits import REPLACED
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import DamagedFile, HeldBack, Mismatch, SecondLook
from meta_ads_dagster.ledger.messages import describe, summarize
from meta_ads_dagster.ledger.store import append
from meta_ads_dagster.operations.sync_result import SyncResult
from meta_ads_dagster.planning.due import can_be_accepted
from meta_ads_dagster.planning.planner import Planner


@dataclass(frozen=True)
class Acceptance:
    """In a dry run, it says what would be accepted."""

    answers: Sequence[HeldBack | Mismatch]
    """The answers that were held back, and the lasting mismatches."""
    damage: Sequence[DamagedFile]
    """The files that were taken out of their tables."""
    sync: SyncResult | None = None
    """The sync that read those days again, if there was one."""
    replaced: Sequence[str] = ()
    """The tables that now hold the old rows."""

    @property
    def ok(self) -> bool:
        """Whether all was accepted. Meta may fail, or give another answer that is held back."""
        return self.sync is None or (self.sync.ok and not self.sync.held_back_answers)

    @property
    def changes(self) -> list[str]:
        """A line for each kind of change."""
        return [*summarize(self.answers), *describe(self.damage)]


def to_accept(planner: Planner, accounts: Sequence[str], named: Collection[str]) -> Acceptance:
    """What the request covers. `named` are the accounts that the user has chosen, if any."""
    request, doubts = planner.request, list[HeldBack | Mismatch]()
    configs = [config for config in planner.settings.tables if config.path in planner.chosen]
    for due in map(planner.due, accounts):
        for config in configs:
            history, wanted = due.history(config), due.wanted(config)
            if config.table.has_days:
                wanted = request.among(wanted, due.today)
            own: list[HeldBack | Mismatch] = [*history.held, *history.mismatches]
            for each in filter(can_be_accepted, own):
                if days := each.days & wanted:
                    doubts.append(msgspec.structs.replace(each, days=days))
    files = (file for config in configs for file in planner.ledger.damaged_files(config.path))
    # A file is the table's, so it is accepted only if no account is named.
    damage = [
        f
        for f in files
        if f.needs_attention and not named and request.among(f.days, request.now.date())
    ]
    return Acceptance(doubts, damage)


def accept_damage(lake: Lake, damage: Sequence[DamagedFile]) -> None:
    """The files need no more attention. One that does come back is still put back."""
    if damage:
        append(lake, (msgspec.structs.replace(file, needs_attention=False) for file in damage))


def accepted(planned: Acceptance, sync: SyncResult, lake: Lake) -> Acceptance:
    paths = {e.table_path for e in sync.events if isinstance(e, SecondLook) and e.by_day}
    return replace(
        planned, sync=sync, replaced=[lake.uri(f"{REPLACED}/{p}") for p in sorted(paths)]
    )
