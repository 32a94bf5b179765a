"""Which rows share a file, and how many a commit rewrites."""

from dataclasses import replace
from datetime import date, timedelta

import polars as pl
import time_machine

from meta_ads_dagster.lake.commits import Passes, commit
from meta_ads_dagster.lake.files import block_of
from meta_ads_dagster.lake.maintenance import compact
from meta_ads_dagster_tests.lake.example import DAYS, PATH, full, read, scope_of, stored, write


def days(first, count):
    return [first + timedelta(n) for n in range(count)]


def rows(accounts, some_days, clicks=0):
    return {(account, day, "a"): clicks for account in accounts for day in some_days}


def contents(lake):
    """Each file's accounts, and its first and last day of the month."""
    files = map(pl.read_parquet, lake.open(PATH).open_delta().file_uris())
    return sorted(
        (
            "".join(sorted(set(f["account_id"]))),
            f["date_start"].min().day,
            f["date_start"].max().day,
        )
        for f in files
    )


def test_a_month_has_four_blocks_until_its_last_day_has_settled():
    march = days(date(2026, 3, 1), 31)
    with time_machine.travel("2026-04-28T12:00Z"):
        assert [len(block) for block in dict.fromkeys(map(block_of, march))] == [8, 8, 8, 7]
    with time_machine.travel("2026-04-29T12:00Z"):
        assert {len(block_of(day)) for day in march} == {31}


@time_machine.travel("2026-03-20T12:00Z")
def test_a_new_day_joins_its_block_and_rewrites_no_other(lake):
    expected = rows("12", days(date(2026, 1, 1), 31) + days(date(2026, 3, 1), 14))
    before = set(write(lake, expected).files)
    for minute, day in enumerate(days(date(2026, 3, 15), 4), 1):
        expected |= rows("1", [day], minute)
        after = set(write(lake, rows("1", [day], minute)).files)
    assert [file.first_day for file in before - after] == [date(2026, 3, 9)]
    assert contents(lake) == [("1", 17, 18), ("12", 1, 8), ("12", 1, 31), ("12", 9, 16)]
    assert stored(lake) == expected


def test_groups_of_accounts_keep_their_own_files(lake):
    with time_machine.travel("2026-01-20T12:00Z"):
        for group in ("13", "2"):
            write(lake, rows(group, days(date(2026, 1, 7), 4)))
        write(lake, rows("2", [date(2026, 1, 10)], 1))
        assert compact(lake.open(PATH), ["13", "2"]) == 0
    assert contents(lake) == [("13", 7, 8), ("13", 9, 10), ("2", 7, 8), ("2", 9, 10)]
    before = stored(lake)
    with time_machine.travel("2026-04-01T12:00Z"):
        assert compact(lake.open(PATH), ["13", "2"]) == 4
    assert contents(lake) == [("13", 7, 10), ("2", 7, 10)]
    assert stored(lake) == before


def in_passes(lake, clicks, *accounts):
    batch = read(lake, clicks)
    parts = [batch.scope & scope_of(dict.fromkeys(some)) for some in accounts]
    return commit(lake, replace(batch, rows=Passes(parts, lambda _: batch.rows))).snapshot


def test_a_change_in_one_account_rewrites_only_its_share_of_a_large_month(lake, monkeypatch):
    for module in ("files", "commits", "maintenance"):
        monkeypatch.setattr(f"meta_ads_dagster.lake.{module}.SMALL_FILE_ROWS", 6)
    january = days(date(2026, 1, 1), 3)
    expected = rows("615243", january)
    first = in_passes(lake, expected, "123456")
    assert contents(lake) == [("12", 1, 3), ("34", 1, 3), ("56", 1, 3)]
    assert compact(first) == 0
    assert in_passes(lake, expected, "123", "456").version == first.version

    expected |= rows("13", january[1:], 7)
    second = in_passes(lake, expected, "123", "456")
    assert [file.first_account for file in set(first.files) & set(second.files)] == ["5"]
    assert contents(lake) == [("12", 1, 3), ("13", 2, 3), ("34", 1, 3), ("56", 1, 3)]
    assert second.commits_since(first.version)[0].scope == scope_of(
        dict.fromkeys("13", january[1:])
    )
    assert stored(lake) == expected


def test_figures_that_two_ads_have_swapped_are_a_change(lake):
    one, other = (("1", DAYS[0], ad) for ad in "ab")
    write(lake, {one: 1, other: 2})
    in_passes(lake, {one: 2, other: 1}, "1")
    assert stored(lake) == {one: 2, other: 1}


def test_files_that_another_program_wrote_are_replaced(lake):
    for account in "123":
        table = write(lake, rows(account, DAYS)).open_delta()
    table.optimize.compact()
    write(lake, rows("2", DAYS[2:4], 1))
    assert stored(lake) == full(0) | rows("2", DAYS[2:4], 1)
