"""Writing a scope, held against a dictionary."""

from dataclasses import replace
from pathlib import Path

import deltalake
import polars as pl
import pytest

from meta_ads_dagster.catalog.table import Grain
from meta_ads_dagster.lake.commits import commit
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster_tests.lake.example import (
    ACCOUNTS,
    DAYS,
    PATH,
    REPORT,
    frame,
    full,
    read,
    stored,
    write,
)

JANUARY, FEBRUARY = DAYS[0], DAYS[-1]


def test_a_scattered_read_updates_adds_and_drops_in_one_commit(lake):
    before = write(lake, full(0)).version
    found = {("1", JANUARY, "a"): 5, ("1", FEBRUARY, "b"): 6}
    table = write(lake, found, {"1": [JANUARY, FEBRUARY], "2": [DAYS[2]]})
    expected = full(0) | found
    del expected["1", FEBRUARY, "a"], expected["2", DAYS[2], "a"]
    assert stored(lake) == expected
    assert table.version == before + 1


def test_loading_twice_doubles_nothing(lake):
    write(lake, full(1))
    write(lake, full(1))
    assert stored(lake) == full(1)


def test_an_empty_read_empties_its_days(lake):
    write(lake, full(1))
    write(lake, {}, {"1": [JANUARY]})
    assert set(full(1)) - set(stored(lake)) == {("1", JANUARY, "a")}


@pytest.mark.parametrize("covered", [{}, {"1": []}])
def test_a_scope_of_nothing_creates_the_table_and_never_empties_it(lake, covered):
    write(lake, {}, covered)
    assert stored(lake) == {}
    write(lake, full(1))
    write(lake, {}, covered)
    assert stored(lake) == full(1)


def test_other_months_are_neither_read_nor_rewritten(lake):
    files = write(lake, full(1)).open_delta().file_uris()
    (january,) = (Path(file) for file in files if "2026-01" in file)
    content = january.read_bytes()
    january.write_bytes(b"unreadable")
    write(lake, {("1", DAYS[3], "a"): 2, ("2", FEBRUARY, "a"): 2})
    january.write_bytes(content)
    assert stored(lake) == full(1) | {("1", DAYS[3], "a"): 2, ("2", FEBRUARY, "a"): 2}


def test_a_table_without_days_is_replaced_by_whole_accounts(lake):
    objects = replace(REPORT, columns=REPORT.columns[:-1], grain=Grain.OBJECT)
    write(lake, full(1), dict.fromkeys(ACCOUNTS), layout=objects)
    table = write(lake, {("1", JANUARY, "b"): 2}, {"1": None, "2": None}, layout=objects)
    assert stored(lake) == {("3", day, "a"): 1 for day in DAYS} | {("1", JANUARY, "b"): 2}
    assert table.log.metadata().partition_columns == []


def test_emptying_a_table_leaves_no_file_that_no_commit_names(lake):
    objects = replace(REPORT, columns=REPORT.columns[:-1], grain=Grain.OBJECT)
    [file] = write(lake, full(1), dict.fromkeys(ACCOUNTS), layout=objects).files
    assert write(lake, {}, dict.fromkeys(ACCOUNTS), layout=objects).files == []
    assert [each.name for each in Path(lake.uri(PATH)).glob("*.parquet")] == [file.path]


@pytest.mark.parametrize("ad", ["a", None])
def test_a_repeated_key_is_named_and_nothing_is_written(lake, ad):
    write(lake, full(1))
    upsert = read(lake, {("1", JANUARY, ad): 2})
    upsert = replace(upsert, rows=pl.concat([upsert.rows, frame({("1", JANUARY, ad): 3})]))
    with pytest.raises(LakeError, match=rf"Two rows for report have the key .*'ad_id': {ad!r}"):
        commit(lake, upsert)
    assert stored(lake) == full(1)


@pytest.mark.parametrize(
    "account",
    ["1') OR ('1'='1", "1', '2", "1\\') OR true --", "1\\", "''", "1' --", '1" OR "1"="1', "%"],
)
def test_an_id_stays_text(lake, account):
    write(lake, full(1))
    for ad in "ab":
        write(lake, {(account, JANUARY, ad): 2})
    assert stored(lake) == full(1) | {(account, JANUARY, "b"): 2}


def test_a_source_that_fails_midway_leaves_the_table_as_it_was(lake):
    version = write(lake, full(1)).version
    upsert = read(lake, full(2))
    unreadable = pl.when(pl.col("date_start") == FEBRUARY).then("ad_id").otherwise(pl.lit("2"))
    upsert = replace(upsert, rows=upsert.rows.with_columns(clicks=unreadable.cast(pl.Int64)))
    with pytest.raises(LakeError, match="Nothing stored was changed"):
        commit(lake, upsert)
    assert stored(lake) == full(1)
    assert deltalake.DeltaTable(lake.uri(PATH)).version() == version


def test_lists_that_are_empty_null_or_full_stay_so(lake):
    lists = [[], None, [{"action_type": "purchase", "value": None}]]
    for day, actions in zip(DAYS, lists, strict=False):
        write(lake, {("1", day, "a"): 1}, actions=actions)
    # These rewrite the file that holds the lists.
    write(lake, {}, {"1": [DAYS[3]], "2": [JANUARY]})
    write(lake, {("1", DAYS[0], "a"): 1}, actions=[])
    assert pl.read_delta(lake.uri(PATH)).sort("date_start")["actions"].to_list() == lists


def test_a_table_that_cannot_be_opened_is_not_taken_for_none(lake):
    write(lake, full(1))
    newest = max(Path(lake.uri(PATH), "_delta_log").glob("*.json"))
    content = newest.read_bytes()
    newest.write_bytes(content[:-20])
    with pytest.raises(LakeError, match=r"Could not open .*report"):
        write(lake, {("1", JANUARY, "a"): 2})
    newest.write_bytes(content)
    assert stored(lake) == full(1)


def test_looking_for_a_table_creates_nothing(lake):
    assert lake.open(PATH) is None
    assert not Path(lake.root).exists()


@pytest.mark.parametrize("folder", ["my lake", "läke", "100%", "a#b", "what?", "it's"])
def test_a_lake_may_be_in_a_folder_with_an_odd_name(tmp_path, folder):
    lake = Lake(str(tmp_path / folder))
    write(lake, full(1))
    write(lake, {}, {"1": [JANUARY, FEBRUARY]})
    assert lake.open(PATH).scan().collect().height == len(full(1)) - 2
    assert [path.name for path in tmp_path.iterdir()] == [folder]


@pytest.mark.parametrize("folder", ["[2026]", "a|b", "my%20lake"])
def test_a_folder_that_deltalake_cannot_use_is_refused(tmp_path, folder):
    with pytest.raises(LakeError, match="Set META_ADS_LAKE to another place"):
        write(Lake(str(tmp_path / folder)), full(1))
    assert not any(tmp_path.iterdir())
