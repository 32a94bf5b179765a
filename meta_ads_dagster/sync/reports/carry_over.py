"""Carrying over what is stored, and Meta has forgotten or was not asked for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

import polars as pl

from meta_ads_dagster.catalog import IMPORTED_FROM, WINDOWS
from meta_ads_dagster.graph import ReadFailed
from meta_ads_dagster.lake import ACCOUNT, DAY, Days, struct_fields
from meta_ads_dagster.planning import REACH_MONTHS, oldest_day
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.concurrency import together
from meta_ads_dagster.sync.reports.omitted import with_omitted
from meta_ads_dagster.sync.reports.pages import Part
from meta_ads_dagster.sync.reports.rows import KEY
from meta_ads_dagster.sync.reports.stage import StagedTable, with_retained

_Entities = Mapping[str, set[str]]
"""The ids of ads, ad sets or campaigns, by account."""

_STORED = " stored"


async def carry_over(
    accounts: Sequence[Account], tables: Sequence[StagedTable]
) -> list[StagedTable]:
    """The tables, with the stored rows and values that must outlive the new answer.

    A living entity without rows had them withdrawn. One that is deleted or gone did not.
    """
    vanished = [_vanished(table) for table in tables]
    questions: dict[tuple[str, str], set[str]] = defaultdict(set)
    for table, (recent, _, of_blank_days) in zip(tables, vanished, strict=True):
        for account, ids in (*recent.items(), *of_blank_days.items()):
            questions[account, table.request.level] |= ids
    clients = {account.id: account.client for account in accounts}

    async def living(account: str, level: str) -> set[str] | ReadFailed:
        try:
            return await clients[account].living(level, questions[account, level])
        except ReadFailed as error:
            return error

    answers = dict(zip(questions, await together(living(*key) for key in questions), strict=True))
    carried = []
    for table, (recent, too_old, of_blank_days) in zip(tables, vanished, strict=True):
        forgotten = defaultdict(set, too_old)
        for account, ids in recent.items():
            answer, fetched = answers[account, table.request.level], table.fetched[account]
            if isinstance(answer, ReadFailed):
                table = table.with_fetched([fetched.with_parts([Part(fetched.days, error=answer)])])
            else:
                forgotten[account] |= ids - answer
        for account, ids in of_blank_days.items():
            answer = answers[account, table.request.level]
            if not (isinstance(answer, ReadFailed) or ids & answer):
                forgotten[account] |= ids
        carried.append(_with_stored(table, forgotten))
    return carried


def _vanished(table: StagedTable) -> tuple[_Entities, _Entities, _Entities]:
    """The entities with stored rows and no fresh ones.

    Returns:
        The recent ones, those past Meta's limit, and those of days without any fresh row. Such a
        day is explained only if all of these are gone, and is otherwise left to the audit.
    """
    known = {a: each for a, each in table.fetched.items() if a in table.stored_sums}
    answered = {account: each.with_rows & each.days for account, each in known.items()}
    recent: dict[str, set[str]] = defaultdict(set)
    too_old: dict[str, set[str]] = defaultdict(set)
    of_blank_days: dict[str, set[str]] = defaultdict(set)
    for account, id_, first_day in _without_fresh_rows(table, answered):
        is_too_old = first_day < known[account].buckets.oldest
        (too_old if is_too_old else recent)[account].add(id_)
    if not table.request.opt_in_feature:
        blank = {a: (each.asked & each.days) - each.with_rows for a, each in known.items()}
        for account, id_, _ in _without_fresh_rows(table, blank):
            of_blank_days[account].add(id_)
    return recent, too_old, of_blank_days


def _without_fresh_rows(
    table: StagedTable, days: Mapping[str, Days]
) -> Iterator[tuple[str, str, date]]:
    """The account, id and first stored day of each such entity of these days."""
    if table.request.level == "account" or not (scope := table.scope_of(days)):
        return
    entity = pl.col(table.request.entity_column).alias("entity")
    fresh = table.fresh.select(ACCOUNT, entity).unique()
    stored = table.stored.filter(scope.contains()).group_by(ACCOUNT, entity)
    vanished = stored.agg(pl.col(DAY).min()).join(fresh, on=[ACCOUNT, "entity"], how="anti")
    for account, id_, first_day in vanished.collect(engine="streaming").iter_rows():
        # The row of an earlier moving bucket is replaced by the new bucket.
        if not table.config.table.last_days or first_day in table.fetched[account].days:
            yield account, id_, first_day


def _with_stored(table: StagedTable, forgotten: _Entities) -> StagedTable:
    if not (table.scope and table.stored_sums):
        return table
    stored = table.stored.filter(table.scope.contains())
    rows = _with_stored_windows(table, _with_stored_columns(table, stored), stored)
    entity = pl.col(table.request.entity_column)
    kept = [
        (pl.col(ACCOUNT) == a) & entity.is_in(sorted(ids)) for a, ids in forgotten.items() if ids
    ]
    if kept:
        rows = with_retained(rows, stored.filter(pl.any_horizontal(kept)))
    rows = with_omitted(table, rows, stored)
    return table if rows is table.fresh else replace(table, carried_over=rows)


def _with_stored_columns(table: StagedTable, stored: pl.LazyFrame) -> pl.LazyFrame:
    """Keeps the columns that the settings no longer name, and reach once Meta has dropped it."""
    report, rows = table.config.table, table.fresh
    fresh_names = {*report.schema, IMPORTED_FROM}
    taken_out = [name for name in stored.collect_schema() if name not in fresh_names]
    if taken_out:
        rows = rows.join(stored.select(KEY, *taken_out), on=KEY, how="left")
    # Past 13 months Meta leaves reach out under a breakdown, so the stored figure is the last.
    limits = [
        limit
        for each in table.fetched.values()
        if each.days and each.days.first < (limit := oldest_day(each.buckets.today, REACH_MONTHS))
    ]
    if not (limits and (names := report.short_lived_fields)):
        return rows
    signs = ["date_stop", "impressions"]
    old = stored.filter(pl.col(DAY) < max(limits)).select(KEY, *signs, *names)
    # A bucket that has grown by days without delivery has the reach that it had.
    still_holds = pl.any_horizontal(pl.col(name) == pl.col(name + _STORED) for name in signs)
    return (
        rows.join(old, on=KEY, how="left", suffix=_STORED)
        .with_columns(
            pl.coalesce(name, pl.when(still_holds).then(name + _STORED)) for name in names
        )
        .drop(name + _STORED for name in (*signs, *names))
    )


def _with_stored_windows(
    table: StagedTable, rows: pl.LazyFrame, stored: pl.LazyFrame
) -> pl.LazyFrame:
    """Keeps the figures of the attribution windows that the settings no longer name."""
    report, schema = table.config.table, stored.collect_schema()
    asked = report.action_entry.to_schema()
    labels = [KEY, *(key for key, dtype in asked.items() if dtype == pl.String)]
    # The entries come from the fresh rows. Taken from `rows`, each list would double the query.
    for name in report.action_lists:
        if report.action_columns == "json":
            windows = set(WINDOWS) - set(asked)
            rows = _with_stored_json_keys(rows, table.fresh, stored, name, labels[1:], windows)
            continue
        keys = struct_fields(schema[name])
        if taken_out := [key for key in keys if key not in asked]:
            new, old = (_entries(each, name).unnest(name) for each in (table.fresh, stored))
            old = old.select(*labels, *taken_out).unique(labels)
            entries = new.join(old, on=labels, how="left", nulls_equal=True, maintain_order="left")
            rows = _with_list(rows, entries, pl.struct(*keys).alias(name))
    return rows


def _with_stored_json_keys(
    rows: pl.LazyFrame,
    fresh: pl.LazyFrame,
    stored: pl.LazyFrame,
    name: str,
    labels: list[str],
    keys: set[str],
) -> pl.LazyFrame:
    """Copies these members of each stored JSON entry to the end of the fresh one."""
    text, members = pl.col(name), rf',"(?:{"|".join(sorted(keys))})":"[^"]*"'
    old = _entries(stored, name).filter(text.str.contains(members))
    if old.head(1).collect().is_empty():
        return rows
    identity = [text.str.json_path_match(f"$.{label}").alias(label) for label in labels]
    old = old.select(KEY, *identity, kept=text.str.extract_all(members).list.join(""))
    entries = _entries(fresh, name).with_columns(identity)
    on = [KEY, *labels]
    entries = entries.join(
        old.unique(on), on=on, how="left", nulls_equal=True, maintain_order="left"
    )
    whole = text.str.strip_suffix("}") + pl.col("kept").fill_null("") + "}"
    return _with_list(rows, entries, whole.alias(name))


def _entries(rows: pl.LazyFrame, name: str) -> pl.LazyFrame:
    return rows.select(KEY, name).drop_nulls().explode(name, empty_as_null=False)


def _with_list(rows: pl.LazyFrame, entries: pl.LazyFrame, entry: pl.Expr) -> pl.LazyFrame:
    lists = entries.group_by(KEY).agg(entry)
    return rows.drop(entry.meta.output_name()).join(lists, on=KEY, how="left")
