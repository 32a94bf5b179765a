"""Which days of a derived table the commits since its last build may have changed."""

from datetime import timedelta
from typing import NamedTuple

import polars as pl
from polars.exceptions import PolarsError

from meta_ads_dagster.catalog.derived import DerivedTable
from meta_ads_dagster.catalog.objects import LEVEL_TABLES
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.rows import rows_before_and_after, stored_rows
from meta_ads_dagster.lake.schema import ACCOUNT, ACCOUNT_AS_TEXT
from meta_ads_dagster.lake.scope import NO_SCOPE, Scope
from meta_ads_dagster.marts.as_of import ACTIVITIES
from meta_ads_dagster.marts.lookups import reported_names
from meta_ads_dagster.planning.backlog import Backlog
from meta_ads_dagster.sync.inputs import declared, input_rows, unlisted
from meta_ads_dagster.sync.lake_state import LakeState

_Config = TableConfig[DerivedTable]
_OBJECT = [ACCOUNT, "id"]


class Stale(NamedTuple):
    """The days of a table whose rows may be out of date."""

    all: Scope
    built: Scope
    """Those to build from the sources. On the others, only the columns of additions are stale."""


def stale_days(state: LakeState, config: _Config, backlog: Backlog) -> Stale:
    """A table without days is stale for whole accounts."""
    table = config.table
    whole = Scope.whole(_accounts(state, config) if backlog.is_whole else ())
    if backlog.is_whole and not (backlog.is_only_added and table.has_days):
        built, added = whole, NO_SCOPE
    else:
        through = {name: _stale_through(state, config, name, backlog) for name in config.inputs}
        added = Scope.union([whole, *(through.pop(name, NO_SCOPE) for name in table.added_inputs)])
        # A commit to the table itself is another run's build, or one that was never recorded.
        built = Scope.union([backlog.scope(config.path), backlog.changed_states, *through.values()])
    if not table.has_days:
        built, added = Scope.whole(table.accounts_to_build(built | added)), NO_SCOPE
    elif table.first_days_needed:
        built = built.onward()
    return Stale(built | added, built)


def _accounts(state: LakeState, config: _Config) -> set[str]:
    """The accounts in the table and in its sources, of which the ledger may not know all."""
    paths = config.sources[:1] if config.table.has_days else config.sources
    sources = (stored_rows(state.snapshots[path]) for path in paths if path in state.snapshots)
    ids = pl.concat(
        rows.select(ACCOUNT_AS_TEXT.unique()) for rows in (state.rows(config), *sources)
    )
    return {*ids.collect(engine="streaming")[ACCOUNT], *state.loaded(config)}


def _stale_through(state: LakeState, config: _Config, name: str, backlog: Backlog) -> Scope:
    """The days that one input's commits have made stale, judged by its declared columns alone."""
    table, source, path = config.table, config.inputs[name], config.inputs[name].path
    touched = backlog.scope(path)
    gives_names = path == config.sources[0] and table.needs_reported_names
    # A commit to a daily table names only the days that it has changed.
    if not touched or (source.table.has_days and not gives_names):
        return touched
    try:
        versions = rows_before_and_after(state.snapshots[path], backlog.commits[path])
        before, after = (declared(config, name, r.filter(touched.contains())) for r in versions)
        if gives_names:
            renamed = _renamed(state, config, name, touched, before)
            return touched | _days_with(state, config, renamed)
        key = "id" if name in LEVEL_TABLES.values() else "object_id"
        if table.has_days and key in table.needs[name]:
            edited = _differing(before, after, key).rename({key: "id"})
            days = _days_with(state, config, edited) | _days_since_creation(state, config, edited)
            if name == ACTIVITIES and edited.height:
                days |= _with_new_first_activity(state, config, before, after)
            return days
        return Scope.whole(_differing(before, after)[ACCOUNT])
    except (PolarsError, OSError):
        return Scope.whole(touched)  # A vacuum has deleted the earlier files.


def _differing(before: pl.LazyFrame, after: pl.LazyFrame, *keys: str) -> pl.DataFrame:
    """The accounts and keys of the rows that only one of the two has."""
    digest = pl.struct(pl.all()).hash().alias("_digest")
    both = pl.concat(rows.select(ACCOUNT, *keys, digest).unique() for rows in (before, after))
    return both.filter(pl.struct(pl.all()).is_unique()).select(ACCOUNT, *keys).unique().collect()


def _with_new_first_activity(
    state: LakeState, config: _Config, before: pl.LazyFrame, after: pl.LazyFrame
) -> Scope:
    """The accounts whose activities now begin earlier, and with them each object's record."""
    new = _differing(before, after, "event_time")
    logged = input_rows(state, config, ACTIVITIES, new[ACCOUNT])
    firsts = logged.group_by(ACCOUNT).agg(pl.min("event_time")).collect()
    return Scope.whole(firsts.join(new, new.columns)[ACCOUNT])


def _renamed(
    state: LakeState, config: _Config, name: str, touched: Scope, before: pl.LazyFrame
) -> pl.DataFrame:
    """The objects that take their name from the report, and whose latest name there is new."""
    later = touched.onward()
    after = input_rows(state, config, name, later, later.days).filter(later.contains())
    before = pl.concat([before, after.filter(~touched.contains())])
    old, new = (reported_names(rows).collect(engine="streaming") for rows in (before, after))
    return unlisted(state, config, _differing(old.lazy(), new.lazy(), "id"))


def _days_with(state: LakeState, config: _Config, objects: pl.DataFrame) -> Scope:
    """The days on which the first input has a row of these objects, given by account and id."""
    if objects.is_empty():
        return NO_SCOPE
    accounts, ids = (column.unique().to_list() for column in objects)
    name, source = next(iter(config.inputs.items()))
    levels = [id_ for level in LEVEL_TABLES if (id_ := f"{level}_id") in config.table.needs[name]]
    rows = state.rows(source).filter(pl.col(ACCOUNT).is_in(accounts))
    return Scope.of_rows(rows.filter(pl.any_horizontal(pl.col(levels).is_in(ids))))


def _days_since_creation(state: LakeState, config: _Config, objects: pl.DataFrame) -> Scope:
    """The days on which these objects existed, if the table has rows for days without delivery."""
    if objects.is_empty() or not config.table.given_days:
        return NO_SCOPE
    listed = pl.concat(
        input_rows(state, config, name, objects[ACCOUNT]).select(*_OBJECT, "created_time")
        for name in LEVEL_TABLES.values()
        if name in config.table.needs
    )
    # The day before in UTC is early enough in every time zone.
    created_on = (pl.col("created_time").dt.date() - timedelta(days=1)).fill_null(Days.EARLIEST)
    firsts = listed.join(objects.lazy(), _OBJECT).group_by(ACCOUNT).agg(created_on.min())
    return Scope({account: EVERY_DAY.since(day) for account, day in firsts.collect().rows()})
