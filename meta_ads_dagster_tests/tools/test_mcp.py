"""`meta-ads mcp`. `installed.py` makes the same visit to the built wheel."""

import json
import sys
import time
from decimal import Decimal

import anyio
import polars as pl
import psutil
import pytest

from meta_ads_dagster.demo import give_one_bad_answer
from meta_ads_dagster.tools.mcp.answers import answer, json_rows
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


def test_ids_are_text_and_decimals_exact():
    row = {"ad_id": 7, "n": 2**60, "clicks": 3, "spend": Decimal("0.10"), "ids": [2**60, 1]}
    rows = json_rows([pl.DataFrame([row | {"text": "x" * 5000}])])
    [[*values, text]] = json.loads(answer({}, "rows", rows, ""))["rows"]
    assert values == ["7", str(2**60), 3, "0.10", [str(2**60), 1]]
    assert text == "x" * 1000 + "... (cut from 5,000 characters)"
