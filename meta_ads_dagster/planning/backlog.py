"""The one rule for stale derived rows: they follow from what has changed since the last build."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import NamedTuple

from meta_ads_dagster.catalog.derived import DerivedTable
from meta_ads_dagster.catalog.objects import LEVEL_TABLES
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.days import EVERY_DAY, NO_DAYS, Days
from meta_ads_dagster.lake.log import LogEntry
from meta_ads_dagster.lake.scope import NO_SCOPE, Scope
from meta_ads_dagster.ledger.events import LARGE_SHARE, Build
from meta_ads_dagster.ledger.history import Ledger, days_of_all
from meta_ads_dagster.planning.buckets import FIRST_DAY
from meta_ads_dagster.planning.due import Due
from meta_ads_dagster.planning.request import Mode, SyncRequest
from meta_ads_dagster.planning.state import marked_held_back, table_state
from meta_ads_dagster.wording import short_digest

_Config = TableConfig[DerivedTable]


class SourceDays(NamedTuple):
    """What a build is told of the state of its first source's days, if it asks."""

    held_back: Scope
    loaded: Scope
    """The days on which a lack of rows means that there was no delivery."""


class Backlog(NamedTuple):
    """What a derived table has yet to follow."""

    commits: Mapping[str, Sequence[LogEntry]]
    """By folder, the commits to its sources and to itself since it was last built."""
    changed_states: Scope
    """The days on which the `SourceDays` differ from those of the last build."""
    is_whole: bool
    """Whether any row may be stale, since the commits or the settings do not tell which."""
    is_only_added: bool = False
    """With `is_whole`: whether only the columns of the table's `additions` may be stale."""

    def scope(self, path: str) -> Scope:
        return Scope.union(commit.scope for commit in self.commits.get(path, ()) if commit.scope)

    def unbuilt(self, config: _Config, *, exists: bool) -> dict[str, Days]:
        """The table's entry in `Ledger.unbuilt`."""
        if not (exists and self.commits):
            return {"": EVERY_DAY}
        changed = self.scope(config.sources[0]) if config.table.has_days else NO_SCOPE
        stale = Scope.union([self.changed_states, *map(self.scope, self.commits)])
        found = {account: changed.of(account) for account in stale}
        if self.is_whole:
            own = (*self.commits[config.sources[0]], *self.commits[config.path])
            has_missing_rows = any(each.scope is None or each.damaged for each in own)
            found[""] = EVERY_DAY if has_missing_rows else NO_DAYS
        return found


def backlog_of(
    config: _Config,
    ledger: Ledger,
    commits_since: Callable[[str, int], Sequence[LogEntry]],
    days: SourceDays,
) -> Backlog:
    """Compares the table's last build with its sources' commits, and with their days' states."""
    path = config.path
    if not (build := ledger.latest(Build, path)):
        return Backlog({}, NO_SCOPE, is_whole=True)
    built_from = json.loads(build.sources) | {path: build.revision}
    commits = {p: commits_since(p, built_from.get(p, -1)) for p in (*config.sources, path)}
    unscoped = {
        source
        for source, own in commits.items()
        if any(each.scope is None or each.damaged or each.purged for each in own)
    }
    latest = filter(None, (ledger.latest(Build, path, id_) for id_ in ledger.accounts))
    marks = [m for m in latest if (m.revision, m.sequence) > (build.revision, build.sequence)]
    held = Scope({mark.account_id: mark.days for mark in marks}) ^ days.held_back
    loaded = Scope({mark.account_id: mark.loaded for mark in marks}) ^ days.loaded
    then, now = build.options, build_options(config)
    is_only_added = then.split()[:1] == now.split()[:1] and unscoped <= _added_sources(config)
    return Backlog(commits, held | loaded, bool(unscoped) or then != now, is_only_added)


def source_days(settings: Settings, ledger: Ledger, config: _Config, now: datetime) -> SourceDays:
    """The states of every account's days, as `status` gives them."""
    table, request = config.table, SyncRequest.at(Mode.REFRESH, now, ledger)
    held_back, loaded = {}, {}
    for account in ledger.accounts if table.marks_held_back or table.given_days else ():
        due = Due(settings, ledger, request, account)
        held_back[account] = marked_held_back(due, config)
        if table.given_days:
            source = table_state(due, settings.table(config.sources[0]))
            loaded[account] = source.stored - days_of_all((*source.held, *source.mismatches))
            if table.given_days == "trusted":
                # The user may accept rows that lack much of what the totals say was delivered.
                far_off = days_of_all(m for m in source.mismatches if m.share >= LARGE_SHARE)
                loaded[account] = (source.trusted - far_off).until(
                    _last_day_of_objects(due, config)
                )
    return SourceDays(Scope(held_back), Scope(loaded))


def _last_day_of_objects(due: Due, config: _Config) -> date:
    """Objects that were read before a day ended may lack the pause that explains its figures."""
    objects = (config.inputs[name] for name in LEVEL_TABLES.values() if name in config.inputs)
    read_on = (max((r.today for r in due.history(c).reads), default=FIRST_DAY) for c in objects)
    return min(read_on, default=date.max) - timedelta(days=1)


def build_options(config: _Config) -> str:
    """All that shapes a derived table's rows, besides its sources' rows.

    The first word is a digest that leaves the table's additions out. Their settings follow it.
    """
    table, added = config.table, _added_sources(config)
    settings = [addition.setting for addition in table.additions]
    inputs = tuple(f"{name}={c.path}(" for name, c in config.inputs.items() if c.path in added)
    # Nothing else may drop out, not even a space, as a new definition replaces all stored rows.
    terms = table.definition.split(" ")
    definition = " ".join(t for t in terms if t not in settings and not t.startswith(inputs))
    sources = [path for path in config.sources if path not in added]
    shape = (definition, table.options, table.built_columns, sources)
    return " ".join([short_digest(repr(shape)), *settings])


def _added_sources(config: _Config) -> set[str]:
    return {each.path for name, each in config.inputs.items() if name in config.table.added_inputs}
