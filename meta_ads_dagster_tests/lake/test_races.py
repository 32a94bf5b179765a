"""Writers that meet in one table, in orders that the tests force."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from itertools import permutations
from pathlib import Path
from threading import Barrier

import deltalake
import polars as pl
import pytest
from deltalake.exceptions import CommitFailedError

from meta_ads_dagster import ledger
from meta_ads_dagster.config import load_settings
from meta_ads_dagster.lake import Snapshot
from meta_ads_dagster.ledger import LEDGER_PATH, Notice
from meta_ads_dagster.planning import with_merged_reads
from meta_ads_dagster_tests.lake.example import DAYS, PATH, REPORT, full, stored, write


@pytest.fixture
def just_before_writing(monkeypatch):
    """Lets a rival go first, once, after a writer has opened its table."""
    rivals = []

    def overtake(name):
        real = getattr(Snapshot, name)

        def overtaken(table, *arguments, **options):
            if rivals:
                rivals.pop()()
            return real(table, *arguments, **options)

        monkeypatch.setattr(Snapshot, name, overtaken)

    overtake("write")
    overtake("next_commit")
    overtake("commit_files")
    yield rivals.append
    assert not rivals


def compact_ledger(lake):
    ledger.compact_ledger(lake, partial(with_merged_reads, load_settings({})))


def side_by_side(count, work):
    start = Barrier(count)

    def together(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(together, range(count)))


def of_account_1(days, clicks):
    return {("1", day, "a"): clicks for day in days}


@pytest.mark.parametrize("order", list(permutations([1, 2, 3])))
def test_the_newest_read_of_each_day_wins_in_any_order(lake, order):
    reads = {
        1: (of_account_1(DAYS, 1), {"1": DAYS}),
        2: (of_account_1(DAYS[1:4], 2), {"1": DAYS[1:4]}),
        3: ({}, {"1": DAYS[3:5]}),
    }
    for minute in order:
        write(lake, *reads[minute], minute)
    assert stored(lake) == of_account_1(DAYS[::5], 1) | of_account_1(DAYS[1:3], 2)


@pytest.mark.parametrize("newer", [{}, of_account_1(DAYS[:1], 2)], ids=["empty", "with rows"])
def test_a_newer_read_that_commits_during_the_write_stays(lake, just_before_writing, newer):
    base = write(lake, full(0)).delta.version()
    just_before_writing(lambda: write(lake, newer, {"1": DAYS[:1]}, 2, base=base))
    write(lake, full(1), minute=1, base=base)
    assert stored(lake) == {key: 1 for key in full(1) if key != ("1", DAYS[0], "a")} | newer


def test_a_newer_read_stays_even_if_the_older_run_opened_the_table_after_it(lake):
    write(lake, of_account_1(DAYS, 2), minute=2)
    base = write(lake, {("2", DAYS[0], "a"): 0}).delta.version()
    write(lake, full(1), minute=1, base=base)
    assert stored(lake) == full(1) | of_account_1(DAYS, 2)


def test_an_older_read_of_whole_accounts_yields_only_those_read_later(lake):
    write(lake, {}, {"1": None}, 2)
    write(lake, full(1), dict.fromkeys("123"), 1)
    assert stored(lake) == {key: 1 for key in full(1) if key[0] != "1"}


def test_rows_between_scattered_days_are_carried_over_as_they_are_now(lake, just_before_writing):
    base = write(lake, full(0)).delta.version()
    just_before_writing(lambda: write(lake, of_account_1(DAYS[1:2], 1), minute=1, base=base))
    write(lake, of_account_1(DAYS[::2], 2), minute=2, base=base)
    assert stored(lake) == full(0) | of_account_1(DAYS[1:2], 1) | of_account_1(DAYS[::2], 2)


@pytest.mark.parametrize("round_", range(5))
def test_a_race_to_create_ends_with_one_table(lake, round_):
    tables = side_by_side(6, lambda _: lake.open_or_create(PATH, REPORT))
    assert len({(table.identity, table.delta.metadata().id) for table in tables}) == 1
    assert [file.name for file in Path(lake.uri(PATH)).glob("*/*.json")] == [f"{0:020}.json"]


def test_first_writes_side_by_side_all_land_in_one_table(lake):
    tables = side_by_side(6, lambda n: write(lake, of_account_1(DAYS[n:], n), minute=n))
    assert stored(lake) == {("1", day, "a"): n for n, day in enumerate(DAYS)}
    assert {table.identity for table in tables} == {lake.open(PATH).identity}


def scatter(lake):
    """One file for each account and month."""
    for account in "123":
        write(lake, {key: 0 for key in full(0) if key[0] == account})
    return deltalake.DeltaTable(lake.uri(PATH))


def test_compaction_during_a_write_harms_neither(lake, just_before_writing):
    table, compactions = scatter(lake), []
    just_before_writing(lambda: compactions.append(table.optimize.compact()))
    write(lake, of_account_1(DAYS[::2], 1), minute=1, base=table.version())
    assert compactions[0]["numFilesRemoved"] == 6
    assert stored(lake) == full(0) | of_account_1(DAYS[::2], 1)


def test_a_write_during_compaction_is_not_undone(lake):
    table = scatter(lake)
    write(lake, {}, {"1": DAYS}, 1)
    with pytest.raises(CommitFailedError):
        table.optimize.compact()
    assert stored(lake) == {key: 0 for key in full(0) if key[0] != "1"}


def notice(name):
    return Notice(at=datetime(2026, 1, 1, tzinfo=UTC), cause=name, message="")


def notices(lake):
    return sorted(pl.read_delta(lake.uri(LEDGER_PATH))["cause"])


def test_an_entry_appended_during_the_ledgers_compaction_stays(lake, just_before_writing):
    ledger.append(lake, [notice("a")])
    just_before_writing(lambda: ledger.append(lake, [notice("b")]))
    compact_ledger(lake)
    assert notices(lake) == ["a", "b"]
    assert len(lake.open(LEDGER_PATH).delta.file_uris()) == 1


def test_the_ledgers_compaction_during_an_append_loses_nothing(lake, just_before_writing):
    ledger.append(lake, [notice("a")])
    just_before_writing(lambda: compact_ledger(lake))
    ledger.append(lake, [notice("b")])
    assert notices(lake) == ["a", "b"]


def test_ledger_appends_and_compactions_side_by_side_keep_each_entry_once(lake):
    def work(writer):
        for number in range(5):
            ledger.append(lake, [notice(f"{writer}{number}")])
            if writer < 2:
                compact_ledger(lake)

    side_by_side(4, work)
    assert notices(lake) == [f"{writer}{number}" for writer in range(4) for number in range(5)]
