"""Writing a user's own frame to a Delta table in the lake."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import deltalake
import polars as pl
from arro3.core import Schema as ArrowSchema

from meta_ads_dagster.lake.errors import LakeError, storage_errors
from meta_ads_dagster.lake.schema import identifier
from meta_ads_dagster.lake.tables import Lake, retry_conflicts, sole_commit


class FrameRefused(LakeError):
    """The frame or its destination is at fault, so another attempt would fail too."""


@dataclass(frozen=True)
class ReplaceAll:
    """The frame is the whole table."""


@dataclass(frozen=True)
class ReplaceDays:
    """The frame has all rows whose `column` lies from `first` to `last`."""

    column: str
    first: date
    last: date


@dataclass(frozen=True)
class UpsertByKey:
    """The frame's rows replace the stored rows that have the same key."""

    key: Sequence[str]


WriteRule = ReplaceAll | ReplaceDays | UpsertByKey


def write_user_table(lake: Lake, path: str, rows: pl.DataFrame, rule: WriteRule, owner: str) -> int:
    """Writes the rows in one commit, and returns the table's new row count.

    Args:
        owner: Becomes the Delta table's name. A table with another name is never written to.
    """
    if any(not part or part[0] in "._" for part in path.split("/")):
        raise FrameRefused(f"{path!r} cannot be a table's folder. Begin each part with a letter.")
    _check_rows(rows, rule)
    with storage_errors("write", lake.uri(path)):
        return retry_conflicts(lambda: _attempt(lake, path, rows, rule, owner))


def _check_rows(rows: pl.DataFrame, rule: WriteRule) -> None:
    if untyped := [name for name, dtype in rows.schema.items() if dtype == pl.Null]:
        raise FrameRefused(f"The column {untyped[0]} has no type. Cast it to one.")
    if isinstance(rule, UpsertByKey):
        if absent := [name for name in rule.key if name not in rows.schema]:
            raise FrameRefused(f"The frame lacks the key column {absent[0]}. Correct the key.")
        if repeated := rows.select(rule.key).filter(pl.struct(rule.key).is_duplicated()).height:
            raise FrameRefused(
                f"{repeated} rows share their key ({', '.join(rule.key)}) with another row. "
                "Remove the duplicates, or add a column to the key."
            )
    elif isinstance(rule, ReplaceDays):
        if rows.schema.get(rule.column) != pl.Date:
            raise FrameRefused(
                f"The frame needs a Date column {rule.column}, which says each row's partition. "
                "Add it, name another column, or name a key to upsert by."
            )
        inside = pl.col(rule.column).is_between(rule.first, rule.last).fill_null(False)
        if outside := rows.filter(~inside).height:
            raise FrameRefused(
                f"{outside} rows have a {rule.column} outside the run's days, {rule.first} to "
                f"{rule.last}. Filter them out, or name a key to upsert by."
            )


def _attempt(lake: Lake, path: str, rows: pl.DataFrame, rule: WriteRule, owner: str) -> int:
    schema = deltalake.Schema.from_arrow(ArrowSchema.from_arrow(rows.schema))
    delta = _open_or_create(lake, path, schema, owner)
    if isinstance(rule, ReplaceAll):
        deltalake.write_deltalake(
            delta, rows, mode="overwrite", schema_mode="overwrite", commit_properties=sole_commit()
        )
        return delta.count()

    stored = pl.Schema(delta.schema())
    for name, dtype in pl.Schema(schema).items():
        # deltalake would cast without a word, and so cut 1.5 to 1.
        if stored.get(name, dtype) != dtype:
            raise FrameRefused(
                f"The column {name} is {dtype}, but {path} stores it as {stored[name]}. Cast it, "
                "or write to another table."
            )
    if added := [field for field in schema.fields if field.name not in stored]:
        delta.alter.add_columns(added, commit_properties=sole_commit())
    rows = rows.cast(pl.Schema(schema)).match_to_schema(
        pl.Schema(delta.schema()), missing_columns="insert"
    )
    if isinstance(rule, ReplaceDays):
        day = identifier(rule.column)
        predicate = f"{day} >= '{rule.first}' AND {day} <= '{rule.last}'"
        deltalake.write_deltalake(
            delta, rows, mode="overwrite", predicate=predicate, commit_properties=sole_commit()
        )
    else:
        # With `=`, a row with a null in its key would be inserted again by every run.
        same = (
            f"(old.{name} IS NOT DISTINCT FROM new.{name})" for name in map(identifier, rule.key)
        )
        merge = delta.merge(rows, " AND ".join(same), "new", "old", commit_properties=sole_commit())
        merge.when_matched_update_all().when_not_matched_insert_all().execute()
    return delta.count()


def _open_or_create(
    lake: Lake, path: str, schema: deltalake.Schema, owner: str
) -> deltalake.DeltaTable:
    if snapshot := lake.open(path):
        delta = snapshot.open_delta()
    else:
        delta = deltalake.DeltaTable.create(
            lake.uri(path),
            schema,
            mode="ignore",
            name=owner,
            storage_options=lake.storage_options,
            commit_properties=sole_commit(),
        )
    if (name := delta.metadata().name) != owner:
        raise FrameRefused(
            f"{lake.uri(path)} holds a table of {name or 'the connector or another program'}, so "
            f"{owner} was not written there. Give it another folder."
        )
    return delta
