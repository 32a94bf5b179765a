"""Writers that meet in one table, in orders that the tests force."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from threading import Barrier

import deltalake
import polars as pl
import pytest
from deltalake.exceptions import CommitFailedError
from hypothesis import given, settings
from hypothesis import strategies as st

from meta_ads_dagster.lake.commits import commit
from meta_ads_dagster.lake.maintenance import (
    clean_log,
    compact,
    delete_accounts,
    delete_old_versions,
)
from meta_ads_dagster.lake.tables import Lake, Snapshot
from meta_ads_dagster.ledger import store
from meta_ads_dagster.ledger.events import Start
from meta_ads_dagster.ledger.store import LEDGER_PATH
from meta_ads_dagster_tests.lake.example import (
    ACCOUNTS,
    DAYS,
    PATH,
    REPORT,
    cells,
    coverages,
    full,
    read,
    scope_of,
    stored,
    write,
)


@pytest.fixture
def just_before_writing(monkeypatch):
    """Lets a rival go first, once, after a writer has opened its table."""
    rivals, real = [], Snapshot.commit_files

    def overtaken(table, *arguments, **options):
        if rivals:
            rivals.pop()()
        return real(table, *arguments, **options)

    monkeypatch.setattr(Snapshot, "commit_files", overtaken)
    yield rivals.append
    assert not rivals


def compact_ledger(lake):
    store.compact_ledger(lake, {})


def side_by_side(count, work):
    start = Barrier(count)

    def together(number):
        start.wait()
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(together, range(count)))


def of_account_1(days, clicks):
    return {("1", day, "a"): clicks for day in days}


keys = st.tuples(st.sampled_from(ACCOUNTS), st.sampled_from(DAYS), st.sampled_from("ab"))
versions_back = st.integers(0, 3)
moves = st.one_of(
    *[st.tuples(st.just("load"), versions_back, st.frozensets(keys, max_size=14), coverages)] * 4,
    st.tuples(st.just("purge"), st.sampled_from(ACCOUNTS)),
    st.tuples(st.just("compact")),
)


@settings(max_examples=40)
@given(st.lists(moves, min_size=3, max_size=7))
def test_the_first_commit_to_an_accounts_day_wins(tmp_path_factory, series):
    """Each load was judged against the table as it was some moves ago, or against no table."""
    lake, rows = Lake(str(tmp_path_factory.mktemp("lake"))), {}
    bases, touched = [None], []
    for number, (move, *details) in enumerate(series):
        table, changed = lake.open_or_create(PATH, REPORT), set()
        if move == "compact":
            compact(table)
        elif move == "purge":
            delete_accounts(table, details)
            clean_log(table, details)
            rows = {key: n for key, n in rows.items() if key[0] not in details}
            changed = cells(dict.fromkeys(details))
        else:
            back, found, covered = details
            seen = max(number - back, 0)
            batch = replace(read(lake, dict.fromkeys(found, number), covered), base=bases[seen])
            won = cells(covered).difference(*touched[seen:])
            result = commit(lake, batch).won(batch.scope)
            assert {cell for cell in cells(covered) if cell[1] in result.of(cell[0])} == won
            changed = won & {key[:2] for key in (*rows, *found)}
            rows = {key: n for key, n in rows.items() if key[:2] not in won}
            rows |= {key: number for key in found if key[:2] in won}
        assert stored(lake) == rows
        bases.append(lake.open(PATH))
        touched.append(changed)


@pytest.mark.parametrize("rival", [{}, of_account_1(DAYS[:1], 2)], ids=["empty", "with rows"])
def test_a_day_that_is_committed_during_the_write_stays(lake, just_before_writing, rival):
    write(lake, full(0))
    just_before_writing(lambda: write(lake, rival, {"1": DAYS[:1]}))
    write(lake, full(1))
    assert stored(lake) == {key: 1 for key in full(1) if key != ("1", DAYS[0], "a")} | rival


def test_rows_between_scattered_days_are_carried_over_as_they_are_now(lake, just_before_writing):
    write(lake, full(0))
    just_before_writing(lambda: write(lake, of_account_1(DAYS[1:2], 1)))
    write(lake, of_account_1(DAYS[::2], 2))
    assert stored(lake) == full(0) | of_account_1(DAYS[1:2], 1) | of_account_1(DAYS[::2], 2)


HARMLESS = {
    "our compaction": lambda lake: compact(lake.open(PATH)),
    "another's compaction": lambda lake: lake.open(PATH).open_delta().optimize.compact(),
    "a description": lambda lake: lake.open(PATH).open_delta().alter.set_table_description("New."),
    "no rows where none were": lambda lake: write(lake, {}, {"4": DAYS}),
}


@pytest.mark.parametrize("rival", HARMLESS)
def test_a_commit_that_changes_no_data_touches_nothing(lake, rival):
    scatter(lake)
    batch = read(lake, rows := full(1) | {("4", DAYS[0], "a"): 1})
    HARMLESS[rival](lake)
    assert commit(lake, batch).won(batch.scope) == batch.scope
    assert stored(lake) == rows


LOSSES = {
    "another program's delete": lambda table: table.open_delta().delete("account_id = '3'"),
    "an emptied commit": lambda table: Path(table.uri, f"_delta_log/{3:020}.json").write_text(""),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_commit_that_names_no_scope_touches_everything(lake, loss):
    write(lake, full(0))
    write(lake, full(0))
    batch = read(lake, of_account_1(DAYS, 1))
    LOSSES[loss](lake.open(PATH))
    assert commit(lake, batch).won(batch.scope) == scope_of({})
    assert set(stored(lake).values()) == {0}


@pytest.mark.parametrize("round_", range(5))
def test_a_race_to_create_ends_with_one_table(lake, round_):
    tables = side_by_side(6, lambda _: lake.open_or_create(PATH, REPORT))
    assert len({(table.identity, table.log.metadata().id) for table in tables}) == 1
    assert [file.name for file in Path(lake.uri(PATH)).glob("*/*.json")] == [f"{0:020}.json"]


def test_of_first_writes_side_by_side_each_day_has_one_winner(lake):
    batches = [read(lake, of_account_1(DAYS[n:], n)) for n in range(6)]
    wins = side_by_side(6, lambda n: commit(lake, batches[n]).won(batches[n].scope).days)
    assert sorted(day for days in wins for day in days) == DAYS
    assert stored(lake) == {("1", day, "a"): n for n, days in enumerate(wins) for day in days}


def scatter(lake):
    """One file for each account and month."""
    for account in "123":
        write(lake, {key: 0 for key in full(0) if key[0] == account})
    return deltalake.DeltaTable(lake.uri(PATH))


def test_compaction_during_a_write_harms_neither(lake, just_before_writing):
    table, compactions = scatter(lake), []
    just_before_writing(lambda: compactions.append(table.optimize.compact()))
    write(lake, of_account_1(DAYS[::2], 1))
    assert compactions[0]["numFilesRemoved"] == 6
    assert stored(lake) == full(0) | of_account_1(DAYS[::2], 1)


def test_a_write_during_compaction_is_not_undone(lake):
    table = scatter(lake)
    write(lake, {}, {"1": DAYS})
    with pytest.raises(CommitFailedError):
        table.optimize.compact()
    assert stored(lake) == {key: 0 for key in full(0) if key[0] != "1"}


def entry(name):
    """Compaction keeps every event of this kind."""
    return Start(at=datetime(2026, 1, 1, tzinfo=UTC), run_id=name)


def entries(lake):
    return sorted(pl.read_delta(lake.uri(LEDGER_PATH))["run_id"])


def test_an_entry_appended_during_the_ledgers_compaction_stays(lake, just_before_writing):
    store.append(lake, [entry("a")])
    just_before_writing(lambda: store.append(lake, [entry("b")]))
    compact_ledger(lake)
    assert entries(lake) == ["a", "b"]
    assert len(lake.open(LEDGER_PATH).files) == 1


def test_the_ledgers_compaction_during_an_append_loses_nothing(lake, just_before_writing):
    store.append(lake, [entry("a")])
    just_before_writing(lambda: compact_ledger(lake))
    store.append(lake, [entry("b")])
    assert entries(lake) == ["a", "b"]


def test_ledger_appends_and_compactions_side_by_side_keep_each_entry_once(lake):
    def work(writer):
        for number in range(5):
            store.append(lake, [entry(f"{writer}{number}")])
            if writer < 2:
                compact_ledger(lake)

    side_by_side(4, work)
    assert entries(lake) == [f"{writer}{number}" for writer in range(4) for number in range(5)]


@pytest.mark.parametrize("load", [store.load_ledger, store.load_ledger_for_writing])
def test_a_ledger_whose_files_a_purge_has_just_deleted_is_not_damaged(lake, monkeypatch, load):
    store.append(lake, [entry("a")])
    stale, real = [lake.open(LEDGER_PATH)], Lake.open
    compact_ledger(lake)
    delete_old_versions(stale[0])
    monkeypatch.setattr(Lake, "open", lambda *given: stale.pop() if stale else real(*given))
    assert [event.run_id for event in load(lake)] == entries(lake) == ["a"]
