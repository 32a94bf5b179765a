"""The IO manager that writes and loads Delta tables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date, time, timedelta
from typing import Any, Self

import dagster as dg
import polars as pl
from pydantic import Field

from meta_ads_dagster.config.credentials import with_storage_credentials
from meta_ads_dagster.lake.commits import Commit, TableBatch, commit
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.lake.memory import remembering_tables
from meta_ads_dagster.lake.schema import DAY
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.lake.user_tables import FrameRefused, write_user_table

TABLE_PATH = "meta_ads/path"
"""The asset metadata that names a table's folder in the lake."""
TABLE_KEY = "meta_ads/key"
"""The asset metadata that names the columns by which rows are upserted."""
DAY_COLUMN = "meta_ads/day_column"
"""The asset metadata that names the column with each row's partition."""


class DeltaIOManager(dg.ConfigurableIOManager):
    """Writes Delta tables, each change in one commit, and loads them for downstream assets.

    Your own asset may return a Polars frame. With `meta_ads/key` in the asset's metadata, the rows
    are upserted by that key. Otherwise they replace the run's days, going by `date_start` or by
    the `meta_ads/day_column`, or the whole table if the asset has no partitions.

    The table's folder is `meta_ads/path`, or else the last part of the asset key. New columns are
    added. Repeated keys, rows outside the run's days, a change of type in part of a table, and
    another writer's table are refused. `maintain` and `purge` leave these tables alone.
    `meta-ads sql` can query them, although `SHOW TABLES` does not list them.

    An input is a `polars.LazyFrame`, or a `polars.DataFrame` if it is annotated so. It has the
    rows of the partitions asked for; for a table without days, such as `ads`, that is all of them.

    Example:
        @dg.asset(
            ins={"report": dg.AssetIn(["meta_ads", "basic_ad_report"])},
            io_manager_key="meta_ads_io_manager",
        )
        def spend_by_ad(report: pl.LazyFrame) -> pl.LazyFrame:
            return report.group_by("ad_id").agg(pl.col("spend").sum())
    """

    root_uri: str = Field(description="A folder, or an s3://, abfss:// or gs:// URI.")
    storage_options: dict[str, str] = Field(
        default={},
        description="For deltalake. Credentials come from the usual variables, or as EnvVars here.",
    )

    @property
    def lake(self) -> Lake:
        return Lake(self.root_uri, with_storage_credentials(self.root_uri, self.storage_options))

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        """The steps of one run share the tables that they have opened."""
        with remembering_tables():
            yield self

    def write(self, batch: TableBatch) -> Commit:
        """Commits one of the connector's own batches. Raises `LakeError`."""
        return commit(self.lake, batch)

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """Writes the frame of a user's own asset."""
        if not (isinstance(obj, pl.DataFrame | pl.LazyFrame) and context.has_asset_key):
            raise dg.Failure(
                f"DeltaIOManager writes an asset's Polars frame, and got a {type(obj).__name__} "
                f"from {context.step_key}. Return a frame, or use another IO manager.",
                allow_retries=False,
            )
        key, rows = context.asset_key, obj.lazy().collect()
        path = _path(key, context.definition_metadata)
        try:
            count = write_user_table(self.lake, path, rows, key.to_user_string(), **_rule(context))
        except LakeError as error:
            raise dg.Failure(
                str(error), allow_retries=not isinstance(error, FrameRefused)
            ) from None
        context.add_output_metadata(
            {"dagster/row_count": count, "dagster/uri": self.lake.uri(path)}
        )

    def load_input(self, context: dg.InputContext) -> pl.LazyFrame | pl.DataFrame:
        metadata = context.upstream_output.definition_metadata if context.upstream_output else {}
        path = _path(context.asset_key, metadata)
        snapshot = self.lake.open(path)
        if snapshot is None:
            raise dg.Failure(f"{self.lake.uri(path)} has no table yet. Materialize it first.")
        rows, day = snapshot.scan(), metadata.get(DAY_COLUMN, DAY)
        if day in snapshot.schema and (days := _days(context)):
            # A bucket of several days belongs to each of them.
            end = "date_stop" if day == DAY and "date_stop" in snapshot.schema else day
            rows = rows.filter(pl.col(day) <= days[1], pl.col(end) >= days[0])
        return rows.collect() if context.dagster_type.typing_type is pl.DataFrame else rows


def _path(key: dg.AssetKey, metadata: Mapping[str, Any]) -> str:
    return str(metadata.get(TABLE_PATH, key.path[-1]))


def _rule(context: dg.OutputContext) -> dict[str, Any]:
    """The arguments of `write_user_table` that say which stored rows the frame replaces."""
    metadata = context.definition_metadata
    if key := metadata.get(TABLE_KEY):
        return {"key": [name.strip() for name in (key.split(",") if isinstance(key, str) else key)]}
    if not context.has_asset_partitions:
        return {}
    if days := _days(context):
        return {"days": (metadata.get(DAY_COLUMN, DAY), *days)}
    raise FrameRefused(
        f"The asset's partitions are not whole days. Name a key to upsert by in its metadata, "
        f"under {TABLE_KEY}."
    )


def _days(context: dg.InputContext | dg.OutputContext) -> tuple[date, date] | None:
    """The first and last day of the partitions, if they consist of whole days."""
    if not context.has_asset_partitions:
        return None
    partitions = context.asset_partitions_def
    if not isinstance(partitions, dg.TimeWindowPartitionsDefinition):
        return None
    start, end = context.asset_partitions_time_window
    if start.time() != time.min or end.time() != time.min:
        return None
    return start.date(), end.date() - timedelta(days=1)
