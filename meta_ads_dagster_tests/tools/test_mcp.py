"""`meta-ads mcp`. `installed.py` makes the same visit to the built wheel."""

import json
import sys
import time
from datetime import date
from decimal import Decimal
from unittest.mock import Mock

import anyio
import polars as pl
import psutil
import pytest

from meta_ads_dagster.demo import give_one_bad_answer
from meta_ads_dagster.lake.days import NO_DAYS, Days
from meta_ads_dagster.planning.state import State, TableState
from meta_ads_dagster.tools.mcp.answers import answer, json_rows
from meta_ads_dagster.tools.query.freshness import describe_states
from meta_ads_dagster_tests.tools.assistant import assistant, make_agency, visit

COMMAND = (sys.executable, "-m", "meta_ads_dagster")


@pytest.mark.slow
def test_an_assistant_gets_right_answers_and_nothing_else(make_workspace):
    visit(make_agency(make_workspace), *COMMAND)


@pytest.mark.slow
def test_an_answer_says_what_is_in_doubt_and_a_query_has_limits(make_workspace):
    workspace = make_workspace(days=5, steady=True, now=None)
    workspace.sync()
    day = give_one_bad_answer(workspace.meta, workspace.world)
    workspace.sync("--from", day)

    async def ask():
        limits = ("--max-seconds", "10", "--max-mib", "600")
        async with assistant(COMMAND, workspace.folder, *limits) as model:
            found = await model.ask("query", sql="FROM ad_performance_daily, range(1000000)")
            assert f"first {len(found['rows'])} rows" in found["cut"]
            assert found["last_read_from_meta"].endswith("ago")
            held = f"Held back: ad_performance_daily; account {workspace.account}, {day}."
            assert held in found["days_in_doubt"]
            assert "Read before it ended" in str(found["partial_days"])
            assert "Read before it ended" not in str(found["days_in_doubt"])
            assert str(day) in str((await model.ask("status"))["days_in_doubt"])

            assert "600 MiB" in await model.ask("query", sql="SELECT repeat('x', 900000000)")
            began, endless = time.monotonic(), "SELECT sum(hash(i)) FROM range(10000000000000) t(i)"
            assert "10 seconds" in await model.ask("query", sql=endless)
            assert time.monotonic() - began < 14
            with anyio.move_on_after(2):
                await model.ask("query", sql=endless)
            await model.ask("query", sql="FROM enable_logging(storage = 'stdout')")
            assert await model.rows("SELECT 1 AS one") == [{"one": 1}]
            [server] = (p for p in psutil.Process().children() if "mcp" in p.cmdline())
            assert server.children() == []

    anyio.run(ask)


def test_only_tables_and_accounts_with_the_same_days_share_a_line():
    def lines(*found):
        tables = []
        for path, account, day in found:
            days = Days.of([date(2027, 1, day)])
            known = (days.last, days, {State.UNFINISHED: days}, days, NO_DAYS, NO_DAYS, None)
            tables.append(TableState(path, account, True, *known, [], [], [], []))
        status = Mock(accounts=[Mock(tables=tables)], table_errors={})
        return describe_states(status, [State.UNFINISHED])

    assert lines(("a", "1", 2), ("a", "2", 3), ("a", "3", 2), ("b", "2", 3), ("c", "1", 2)) == [
        "Read before it ended: a; accounts 1, 3, 2027-01-02.",
        "Read before it ended: a, b; account 2, 2027-01-03.",
        "Read before it ended: c; account 1, 2027-01-02.",
    ]
    assert lines(*(("a", str(day), day) for day in range(1, 7)))[2:] == [
        "Read before it ended: a; account 3, 2027-01-03.",
        "Read before it ended, for only some of these: a; accounts 4, 5, 6, 2027-01-04 to "
        "2027-01-06.",
    ]


def test_ids_are_text_and_decimals_exact():
    row = {"ad_id": 7, "n": 2**60, "clicks": 3, "spend": Decimal("0.10"), "ids": [2**60, 1]}
    rows = json_rows([pl.DataFrame([row | {"text": "x" * 5000}])])
    [[*values, text]] = json.loads(answer({}, "rows", rows, ""))["rows"]
    assert values == ["7", str(2**60), 3, "0.10", [str(2**60), 1]]
    assert text == "x" * 1000 + "... (cut from 5,000 characters)"
