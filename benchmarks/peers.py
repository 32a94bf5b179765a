"""Airbyte and Singer, asked for the same columns as the product."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.environments import peer_python
from benchmarks.process import PROGRAMS, Sandbox
from benchmarks.results import BenchmarkFailed, Cost
from benchmarks.truth import true_report
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.demo import StandIn

AIRBYTE, SINGER = "Airbyte 6.1.9", "Singer 1.26.0"
_PAGE_SIZE = 5000


def airbyte(meta: StandIn, reports: Sequence[Report], work: str) -> Cost:
    """Extracts the reports as custom insights, which is the way to choose their columns.

    Airbyte makes one request at a time, so each wait of either side just moves the clock on.
    """
    sandbox, [account] = Sandbox(AIRBYTE, meta), meta.world.account_ids
    (client_waits := sandbox.folder / "waits").touch()
    server_waits: list[float] = []
    meta.sleep = server_waits.append
    meta.clock = lambda: (
        time.time() + sum(server_waits) + sum(map(float, client_waits.read_text().split()))
    )
    config = {
        "account_ids": [account],
        "credentials": {"auth_type": "Service", "access_token": meta.token},
        "start_date": _midnight(meta.world.first_day),
        "end_date": _midnight(meta.world.today(account)),
        "page_size": _PAGE_SIZE,
        "custom_insights": [
            {
                "name": report.name,
                "level": report.level,
                "fields": report.fields,
                "breakdowns": report.breakdowns,
                "action_breakdowns": report.action_breakdowns,
            }
            for report in reports
        ],
    }
    connector = [peer_python("airbyte"), PROGRAMS / "run_airbyte.py"]
    settings = ["--config", _write(sandbox, "config.json", config)]
    sandbox.measure("discovery", [*connector, "discover", *settings])
    [found] = (message["catalog"] for message in _messages(sandbox.output, "CATALOG"))
    wanted = {f"custom{report.name}": report for report in reports}
    modes = {"sync_mode": "incremental", "destination_sync_mode": "append"}
    streams = [{"stream": each, **modes} for each in found["streams"] if each["name"] in wanted]
    catalog = ["--catalog", _write(sandbox, "catalog.json", {"streams": streams})]

    cost = sandbox.measure(work, [*connector, "read", *settings, *catalog])
    rows = Counter(message["record"]["stream"] for message in _messages(sandbox.output, "RECORD"))
    for stream, report in wanted.items():
        # Airbyte drops a row that Meta sends without a value for its breakdown.
        expected = true_report(meta.world, report, [account]).drop_nulls()
        _check_count(f"{AIRBYTE}, {report.name}", rows[stream], expected)
    return cost


def singer(meta: StandIn, report: Report, work: str) -> float:
    """Extracts the age and gender report, and returns the rows per CPU second."""
    sandbox, [account] = Sandbox(SINGER, meta), meta.world.account_ids
    config = {
        "account_id": account,
        "access_token": meta.token,
        # The tap begins this many days before its start date.
        "insights_buffer_days": 1,
        "start_date": _midnight(meta.world.first_day + timedelta(1)),
        "end_date": _midnight(meta.world.today(account)),
        "result_return_limit": _PAGE_SIZE,
        "windows": report.windows,
        "action_breakdowns": report.action_breakdowns,
    }
    tap = [peer_python("singer"), PROGRAMS / "run_singer.py"]
    tap += ["--config", _write(sandbox, "config.json", config)]
    sandbox.measure("discovery", [*tap, "--discover"])
    found = json.loads(sandbox.output.read_text())["streams"]
    [stream] = (each for each in found if each["stream"] == "ads_insights_age_and_gender")
    for entry in stream["metadata"]:
        path = entry["breadcrumb"]
        entry["metadata"]["selected"] = not path or path[-1] in report.schema
    catalog = _write(sandbox, "catalog.json", {"streams": [stream]})

    cost = sandbox.measure(work, [*tap, "--properties", catalog])
    rows = sum(1 for _ in _messages(sandbox.output, "RECORD"))
    _check_count(SINGER, rows, true_report(meta.world, report, [account]))
    return rows / cost.cpu


def _write(sandbox: Sandbox, name: str, content: Any) -> str:
    (sandbox.folder / name).write_text(json.dumps(content))
    return name


def _midnight(day: date) -> str:
    return f"{day}T00:00:00Z"


def _messages(output: Path, kind: str) -> Iterator[dict[str, Any]]:
    with output.open() as lines:
        yield from (message for message in map(json.loads, lines) if message["type"] == kind)


def _check_count(name: str, rows: int, expected: pl.DataFrame) -> None:
    if rows != expected.height:
        raise BenchmarkFailed(f"{name} gave {rows:,} rows, not {expected.height:,}.")
