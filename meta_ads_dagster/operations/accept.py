"""What `accept` would publish, and what became of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import polars as pl

from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.config.table_config import is_config_of
from meta_ads_dagster.lake.commits import REPLACED
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.scope import NO_SCOPE, Scope
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import DamagedFile, Flaw, HeldBack, Mismatch
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.ledger.messages import describe, name_days, name_tables
from meta_ads_dagster.ledger.store import append
from meta_ads_dagster.operations.sync_result import SyncResult
from meta_ads_dagster.planning.due import can_be_accepted
from meta_ads_dagster.planning.planner import Planner
from meta_ads_dagster.planning.request import SyncRequest
from meta_ads_dagster.sync.lake_state import LakeState
from meta_ads_dagster.wording import count

Answer = HeldBack | Mismatch


@dataclass(frozen=True)
class Acceptance:
    """What `accept` has done. In a dry run, what it would do."""

    answers: Sequence[Answer] = ()
    """The accepted answers: those that were held back, and lasting mismatches."""
    damage: Sequence[DamagedFile] = ()
    """The files that were taken out of their tables, and need no more attention."""
    stakes: Sequence[str] = ()
    """What becomes of the stored rows, and any sign that an answer is wrong."""
    superseded: Sequence[Answer] = ()
    """The answers that Meta no longer gives. Its new ones were published in the usual way."""
    left: Sequence[Answer] = ()
    """The answers that still wait, since Meta failed or gave another that is held back."""
    replaced: Sequence[str] = ()
    """The tables that now hold the old rows."""
    sync: SyncResult | None = None
    """The sync that read those days again, if there was one."""

    @property
    def ok(self) -> bool:
        return not self.left and (self.sync is None or self.sync.ok)

    @property
    def changes(self) -> list[str]:
        """A line for each kind of change."""
        return [*describe(self.answers, with_ending=False), *describe(self.damage)]

    def lines(self, *, dry_run: bool = False) -> Iterator[str]:
        """The lines that `meta-ads accept` prints."""
        yield from (f"{'Would accept' if dry_run else 'Accepted'}: {line}" for line in self.changes)
        yield from self.stakes
        for line in describe(self.superseded, with_ending=False):
            yield f"Nothing to accept, as Meta now gives a sound answer in place of this: {line}"
        yield from (f"Not accepted: {line}" for line in describe(self.left, with_ending=False))


def to_accept(
    state: LakeState, request: SyncRequest, accounts: Sequence[str], *, with_damage: bool
) -> Acceptance:
    """What the request covers, and what accepting it would do to the stored rows."""
    planner = Planner(state.settings, state.ledger, request)
    answers, rows, warnings = list[Answer](), 0, dict[str, Days]()
    configs = [config for config in planner.settings.tables if config.path in planner.chosen]
    for config in configs:
        held = {}
        for due in map(planner.due, accounts):
            wanted = due.wanted(config)
            wanted = request.among(wanted, due.today) if config.table.has_days else wanted
            answers += (own := _on(filter(can_be_accepted, due.history(config).flawed), wanted))
            held[due.account] = days_of_all(each for each in own if isinstance(each, HeldBack))
            if is_config_of(config, Report) and config.table.adds_up:
                # Only an answer that the totals contradict is held back without an end.
                endless = (e for e in own if isinstance(e, HeldBack) and not e.accepted_at)
                if days := days_of_all(endless) - due.history(due.settings.totals).held_back:
                    warnings[due.account] = warnings.get(due.account, NO_DAYS) | days
        if config.table.has_days and (scope := Scope(held)):
            with storage_errors("read", state.lake.uri(config.path)):
                stored = config.table.current(state.rows(config, scope.days))
                rows += stored.filter(scope.contains()).select(pl.len()).collect().item()
    stakes = [
        f"Warning: account {account}: Meta's own total on {name_days(days)} matches the stored "
        "rows, and not this answer. The answer is probably wrong."
        for account, days in warnings.items()
    ]
    if rows:
        stakes.append(f"Accepting replaces {count(rows, 'stored row')}, kept in {REPLACED}/.")
    files = (file for config in configs for file in state.ledger.damaged_files(config.path))
    damage = [
        file
        for file in (files if with_damage else ())
        if file.needs_attention and request.among(file.days, request.now.date())
    ]
    return Acceptance(answers, damage, stakes)


def accept_damage(lake: Lake, damage: Sequence[DamagedFile]) -> None:
    """Marks the files as needing no more attention. One that comes back is still put back."""
    if damage:
        append(lake, (msgspec.structs.replace(file, needs_attention=False) for file in damage))


def accepted(planned: Acceptance, before: LakeState, after: Planner) -> Acceptance:
    """Divides the planned answers into the accepted, the superseded and those still waiting."""
    lake, tables = before.lake, sorted({each.table_path for each in planned.answers})
    kept = {path: _replaced_days(lake, path, after) for path in tables}
    answers, superseded, left = list[Answer](), list[Answer](), list[Answer]()
    for each in planned.answers:
        was, now = (
            view.ledger.history(each.table_path, each.account_id) for view in (before, after)
        )
        waiting = days_of_all(e for e in now.flawed if can_be_accepted(e))
        if isinstance(each, Mismatch):
            taken = days_of_all(now.mismatches)
        elif each.cause is Flaw.SHORT_LISTING:
            is_as_short = now.reads and was.reads and now.reads[0].rows <= was.reads[0].rows
            taken = each.days if is_as_short else NO_DAYS
        else:
            taken = kept[each.table_path].of(each.account_id)
            # The old rows of a longer bucket are known by its first day.
            taken |= days_of_all(look for look in now.second_looks if look.by_day.keys() & {*taken})
        left += _on([each], waiting)
        answers += _on([each], taken - waiting)
        superseded += _on([each], each.days - taken - waiting)
    paths = [path for path, scope in kept.items() if scope]
    stakes = [
        f"The old rows of {name_tables(paths)} are in {lake.uri(REPLACED)}. Query them as in "
        f'`meta-ads sql "FROM {REPLACED}.{example.replace("/", ".")}"`.'
        for example in paths[-1:]
    ]
    replaced = [lake.uri(f"{REPLACED}/{path}") for path in paths]
    return Acceptance(answers, planned.damage, stakes, superseded, left, replaced)


def _replaced_days(lake: Lake, path: str, after: Planner) -> Scope:
    """The days whose old rows this sync has put in `_replaced`."""
    if not (
        after.settings.table(path).table.has_days and (kept := lake.open(f"{REPLACED}/{path}"))
    ):
        return NO_SCOPE
    with storage_errors("read", kept.uri):
        return Scope.of_rows(stored_rows(kept).filter(pl.col("_replaced_at") >= after.request.now))


def _on(answers: Iterable[Answer], days: Days) -> list[Answer]:
    """The answers, cut to these days."""
    return [msgspec.structs.replace(e, days=e.days & days) for e in answers if e.days & days]
