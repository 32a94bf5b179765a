"""Carrying over what is stored, and Meta has forgotten or was not asked for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import NamedTuple

import polars as pl

from meta_ads_dagster.catalog.breakdowns import WINDOWS
from meta_ads_dagster.catalog.table import IMPORTED_FROM, Grain
from meta_ads_dagster.graph.errors import ReadFailed
from meta_ads_dagster.graph.insights.narrowing import Omission
from meta_ads_dagster.graph.running import together
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.schema import ACCOUNT, DAY, struct_fields
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.ledger.events import ZERO, Sums
from meta_ads_dagster.planning.buckets import REACH_MONTHS, oldest_day
from meta_ads_dagster.sync.accounts import Account
from meta_ads_dagster.sync.reports.normalize import KEY
from meta_ads_dagster.sync.reports.pages import Part
from meta_ads_dagster.sync.reports.staged import AccountTotals, Answer, Staged, with_retained
from meta_ads_dagster.sync.reports.sums import (
    FIGURE_COLUMNS,
    FIGURES,
    Tolerance,
    row_figures,
    within,
)

_STORED = " stored"


class _Vanished(NamedTuple):
    """An ad, ad set or campaign that has stored rows in a bucket, and no new ones."""

    account: str
    id: str
    day: date
    """The first day of the stored rows."""
    sums: Sums
    is_still_reported: bool
    """Whether the answer has rows of it in another bucket."""


async def carry_over(
    accounts: Sequence[Account], tables: Sequence[Staged], totals: Mapping[str, AccountTotals]
) -> list[Staged]:
    """The tables, with the stored rows and values that must outlive the new answer.

    If an ad still exists, Meta has withdrawn its rows, so ours go too. Those of a deleted ad stay,
    unless a report of its level adds up without them.
    """
    vanished = [_vanished(table) for table in tables]
    needless = {
        (table.request.level, *each[:3])
        for table, own in zip(tables, vanished, strict=True)
        for each in _needless(table, own, totals)
    }
    candidates = [
        [v for v in own if not v.is_still_reported and (t.request.level, *v[:3]) not in needless]
        for t, own in zip(tables, vanished, strict=True)
    ]
    questions: dict[tuple[str, str], set[str]] = defaultdict(set)
    for table, own in zip(tables, candidates, strict=True):
        for each in own:
            if each.day >= table.answers[each.account].buckets.oldest:
                questions[each.account, table.request.level].add(each.id)
    clients = {account.id: account.client for account in accounts}

    async def ask(account: str, level: str) -> set[str] | ReadFailed:
        try:
            return await clients[account].living(level, questions[account, level])
        except ReadFailed as error:
            return error

    living = dict(zip(questions, await together(ask(*key) for key in questions), strict=True))
    return [
        _carried(
            table,
            all_,
            own,
            {a: ids for (a, lvl), ids in living.items() if lvl == table.request.level},
        )
        for table, all_, own in zip(tables, vanished, candidates, strict=True)
    ]


def _vanished(table: Staged) -> list[_Vanished]:
    report = table.config.table
    days = {
        # Without its opt-in a breakdown answers with no rows, and the stored ones simply stay.
        account: each.days & (each.with_rows if report.opt_in_feature else each.asked)
        for account, each in table.answers.items()
        if account in table.stored_sums
    }
    if report.level == "account" or not (scope := table.scope_of(days)):
        return []
    entity = [ACCOUNT, report.entity_column]
    bucket = entity if report.grain is Grain.LIFETIME else [*entity, DAY]
    fresh = table.fresh.select(bucket).unique()
    stored = table.stored.filter(scope.contains()).join(fresh, bucket, "anti")
    # As a rule there is none, and the ids show that without the action lists being read.
    if stored.select(ACCOUNT).head(1).collect(engine="streaming").is_empty():
        return []
    found = (
        stored.with_columns(row_figures(report))
        .group_by(*entity, DAY)
        .agg(pl.col(FIGURE_COLUMNS).sum())
        .join(fresh.select(entity).unique().with_columns(_seen=True), entity, "left")
    )
    return [
        _Vanished(account, id_, day, Sums(*sums), bool(seen))
        for account, id_, day, *sums, seen in found.collect(engine="streaming").iter_rows()
        # The row of an earlier moving bucket is replaced by the new bucket.
        if not report.last_days or day in table.answers[account].days
    ]


def _needless(
    table: Staged, vanished: Sequence[_Vanished], totals: Mapping[str, AccountTotals]
) -> Iterator[_Vanished]:
    """The deleted ads whose stored rows can go, because the new rows add up without them."""
    tolerance, by_bucket = Tolerance.of(table.config.table), defaultdict(list)
    for each in vanished:
        for period in table.answers[each.account].buckets.periods(Days.of([each.day])):
            by_bucket[each.account, period].append(each)
    for (account, period), own in by_bucket.items():
        expected, rows = totals[account].of(period), within(table.sums.get(account, {}), period)
        # Any report adds up on a day without delivery.
        is_comparable = expected == ZERO or tolerance.compared
        if expected is None or not is_comparable or period.until >= totals[account].today:
            continue
        new, old = rows.sums if rows else ZERO, Sums.of(each.sums for each in own)
        if all(
            tolerance.is_near(new, expected, f) and expected[f] - new[f] < old[f] / 2
            for f in FIGURES
            if old[f]
        ):
            yield from own


def _carried(
    table: Staged,
    vanished: Sequence[_Vanished],
    candidates: Sequence[_Vanished],
    living: Mapping[str, set[str] | ReadFailed],
) -> Staged:
    forgotten: list[_Vanished] = []
    for account in {each.account for each in candidates}:
        answer, own = (
            table.answers[account],
            [each for each in candidates if each.account == account],
        )
        if isinstance(alive := living.get(account, set()), ReadFailed):
            table = table.with_answers([answer.with_parts([Part(answer.days, error=alive)])])
            continue
        # A day without any row is explained only if all of its ads are gone. Otherwise the audit
        # must see that it is empty.
        empty = answer.days - answer.with_rows
        on_empty = (v for v in vanished if v.account == account and v.day in empty)
        is_explained = not any(v.is_still_reported or v.id in alive for v in on_empty)
        gone = [v for v in own if v.id not in alive and (is_explained or v.day not in empty)]
        days = answer.buckets.widen(Days.of(each.day for each in gone))
        table = table.with_answers(
            [replace(answer, with_deleted_ads=answer.with_deleted_ads | days)]
        )
        forgotten += gone
    if not (table.scope and table.stored_sums):
        return table

    stored = table.stored.filter(table.scope.contains())
    rows = _with_stored_windows(table, _with_stored_columns(table, stored), stored)
    if forgotten:
        schema = {ACCOUNT: pl.String, table.request.entity_column: pl.String, DAY: pl.Date}
        keys = pl.LazyFrame([each[:3] for each in forgotten], schema, orient="row")
        rows = with_retained(rows, stored.join(keys, list(schema), "semi"))
    rows = _with_omitted(table, rows, stored)
    omitted = {(a.account, o.object_id) for a in table.answers.values() for o in omissions_of(a)}
    gone_for_good = (
        each for each in set(vanished).difference(forgotten) if each[:2] not in omitted
    )
    dropped = Scope.union(Scope({each.account: Days.of([each.day])}) for each in gone_for_good)
    if rows is table.fresh and not dropped:
        return table
    return replace(table, carried_over=rows, dropped=dropped)


def _with_stored_columns(table: Staged, stored: pl.LazyFrame) -> pl.LazyFrame:
    """Keeps the columns that the settings no longer name, and reach once Meta has dropped it."""
    report, rows = table.config.table, table.fresh
    fresh_names = {*report.schema, IMPORTED_FROM}
    taken_out = [name for name in stored.collect_schema() if name not in fresh_names]
    if taken_out:
        rows = rows.join(stored.select(KEY, *taken_out), on=KEY, how="left")
    # Past 13 months Meta leaves reach out under a breakdown, so the stored figure is the last.
    limits = [
        limit
        for each in table.answers.values()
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


def _with_stored_windows(table: Staged, rows: pl.LazyFrame, stored: pl.LazyFrame) -> pl.LazyFrame:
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


def _with_omitted(table: Staged, rows: pl.LazyFrame, stored: pl.LazyFrame) -> pl.LazyFrame:
    """The rows, with the stored values and rows that Meta could not be asked for."""
    cells: dict[str, list[pl.Expr]] = {}
    unanswered = []
    for answer in table.answers.values():
        for omission in omissions_of(answer):
            concerned = (
                (pl.col(ACCOUNT) == answer.account)
                & (pl.col(table.request.entity_column) == omission.object_id)
                & pl.col(DAY).is_in([period.since for period in omission.periods])
            )
            for name in omission.fields:
                cells.setdefault(name, []).append(concerned)
            # A row with only late conversions may not come back unless actions are asked for.
            unanswered.append(
                concerned & (pl.col("impressions") == 0) if omission.fields else concerned
            )
    if not unanswered:
        return rows
    for name, masks in cells.items():
        old = stored.filter(pl.any_horizontal(masks)).select(KEY, name)
        rows = rows.join(old, on=KEY, how="left", suffix=_STORED)
        rows = rows.with_columns(pl.coalesce(name, name + _STORED)).drop(name + _STORED)
    kept = stored.filter(pl.any_horizontal(unanswered)).join(rows, on=KEY, how="anti")
    return with_retained(rows, kept)


def omissions_of(answer: Answer) -> Iterator[Omission]:
    """Those that concern this table, among those of the request that it shares."""
    own = set(answer.config.table.fields)
    for omission in (each for part in answer.parts for each in part.omissions):
        fields = tuple(name for name in omission.fields if name in own)
        if fields or not omission.fields:
            yield Omission(omission.object_id, omission.periods, fields)
