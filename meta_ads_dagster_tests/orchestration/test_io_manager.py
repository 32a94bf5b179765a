"""A user's own Polars frames, kept in the lake."""

from datetime import UTC, date, datetime
from decimal import Decimal

import dagster as dg
import deltalake
import polars as pl
import pytest

from meta_ads_dagster import DeltaIOManager
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.lake.user_tables import FrameRefused, write_user_table

DAYS = dg.DailyPartitionsDefinition("2026-01-01")
FIRST, SECOND, THIRD = (date(2026, 1, day) for day in (1, 2, 3))


def materialize(lake, frame, *downstream, days=None, **options):
    @dg.asset(partitions_def=DAYS if days else None, **options)
    def mine():
        return frame

    ends = zip(("start", "end"), days or (), strict=False)
    return dg.materialize(
        [mine, *downstream],
        resources={"io_manager": DeltaIOManager(root_uri=str(lake))},
        tags={f"dagster/asset_partition_range_{end}": str(day) for end, day in ends},
        raise_on_error=False,
    )


def stored(lake):
    return set(pl.read_delta(str(lake / "mine")).rows())


def test_a_frame_replaces_the_runs_days_and_downstream_gets_only_those(tmp_path):
    options = {"metadata": {"meta_ads/day_column": "Day"}}
    old = pl.DataFrame({"Day": [FIRST, SECOND, THIRD], "leads": [1, 2, 3]})
    assert materialize(tmp_path, old, days=(FIRST, THIRD), **options).success
    seen = []

    @dg.asset(partitions_def=DAYS)
    def downstream(mine: pl.DataFrame) -> None:
        seen.extend(mine.rows())

    new = pl.LazyFrame({"Day": [SECOND], "leads": [20], "note": ["new"]})
    assert materialize(tmp_path, new, downstream, days=(SECOND, THIRD), **options).success
    assert stored(tmp_path) == {(FIRST, 1, None), (SECOND, 20, "new")}
    assert seen == [(SECOND, 20, "new")]


def test_a_key_upserts_and_null_is_a_value_of_it(tmp_path):
    options = {"metadata": {"meta_ads/key": "Shop, sku"}}
    old = pl.DataFrame({"Shop": ["a", "a", "b"], "sku": [1, None, 1], "price": [1.0, 2.0, 3.0]})
    new = pl.DataFrame({"Shop": ["a", "c"], "sku": [None, 1], "price": [20.0, 4.0]})
    assert all(materialize(tmp_path, frame, **options).success for frame in (old, new))
    assert stored(tmp_path) == {("a", 1, 1.0), ("a", None, 20.0), ("b", 1, 3.0), ("c", 1, 4.0)}


def test_without_partitions_or_key_the_table_is_replaced_and_only_by_a_frame(tmp_path):
    for frame in (pl.DataFrame({"a": [1]}), pl.DataFrame({"b": ["x"]}), pl.DataFrame({"b": [0.5]})):
        assert materialize(tmp_path, frame).success
    assert not materialize(tmp_path, [1, 2]).success
    assert stored(tmp_path) == {(0.5,)}


@pytest.mark.parametrize(
    ("change", "rule", "path", "owner"),
    [
        ({"n": [1.5, 2.5]}, {"key": ["day"]}, "mine", "me"),
        ({"n": [1, 1]}, {"key": ["n"]}, "mine", "me"),
        ({}, {"key": ["id"]}, "mine", "me"),
        ({}, {"days": ("day", FIRST, FIRST)}, "mine", "me"),
        ({"day": [FIRST, None]}, {"days": ("day", FIRST, SECOND)}, "mine", "me"),
        ({}, {"days": ("n", FIRST, SECOND)}, "mine", "me"),
        ({"n": [None, None]}, {}, "mine", "me"),
        ({}, {}, "mine", "another_asset"),
        ({}, {}, "_ledger", "me"),
        ({}, {}, "a/../mine", "me"),
    ],
)
def test_a_write_that_would_lose_or_bend_rows_is_refused(tmp_path, change, rule, path, owner):
    lake, columns = Lake(str(tmp_path)), {"day": [FIRST, SECOND], "n": [1, 2]}
    write_user_table(lake, "mine", pl.DataFrame(columns), "me")
    with pytest.raises(FrameRefused):
        write_user_table(lake, path, pl.DataFrame(columns | change), owner, **rule)
    assert stored(tmp_path) == {(FIRST, 1), (SECOND, 2)}


COLUMNS = {
    "report_month": pl.Series([202601]),
    "account_id": pl.Series([7], dtype=pl.UInt32),
    "date_start": pl.Series([datetime(2026, 1, 1, 9, tzinfo=UTC)]),
    "naive": pl.Series([FIRST], dtype=pl.Datetime),
    "_file": pl.Series(["a"], dtype=pl.Categorical),
    "amount": pl.Series([Decimal("1.50")]),
    "nested": pl.Series([[{"a": 1, "b": [0.5]}]]),
    "Odd name.*": pl.Series([b"\0"]),
}


@pytest.mark.parametrize("rule", [{}, {"key": ["id"]}])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_of_any_name_and_type_comes_back_as_it_was(tmp_path, name, rule):
    lake, value = Lake(str(tmp_path)), COLUMNS[name]
    write_user_table(lake, "mine", pl.DataFrame({"id": [1, 2]}), "me")
    for id_ in (2, 2, 1):
        write_user_table(lake, "mine", pl.DataFrame({"id": [id_], name: value}), "me", **rule)
    by_deltalake = pl.DataFrame(deltalake.DeltaTable(tmp_path / "mine").scan().read_all())
    for rows in (by_deltalake, lake.open("mine").scan().collect()):
        assert rows[name].to_list() == value.to_list() * (2 if rule else 1)


def test_a_day_is_written_without_the_files_of_other_days(tmp_path):
    lake, files = Lake(str(tmp_path)), []
    for day in (FIRST, SECOND, SECOND):
        write_user_table(lake, "mine", pl.DataFrame({"day": [day]}), "me", days=("day", day, day))
        files.append(set(lake.open("mine").files))
    assert files[0] == files[1] & files[2]
