import json
import os
import shutil
import subprocess
import sys
from datetime import date, timedelta

import pytest

from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.events import Cause, Failure, Flaw, Mismatch, Read, Sums, as_figures
from meta_ads_dagster.ledger.messages import name_days
from meta_ads_dagster.ledger.store import append
from meta_ads_dagster_tests.workspace import NOW


def test_today_is_named_apart_from_the_days_before_a_gap():
    today = date(2027, 1, 2)
    days = Days.between(date(2026, 12, 1), date(2026, 12, 31)) | Days.of([today])
    assert name_days(days, today) == "2026-12-01 to 2026-12-31 and today"


def test_an_empty_lake_says_what_to_do_without_a_token_or_dagster(tmp_path):
    script = (
        "import sys; from meta_ads_dagster.cli import main;"
        "main(['status'], standalone_mode=False); "
        "assert not {'dagster', 'duckdb', 'httpx', 'meta_ads_dagster.tools'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    assert "Nothing is loaded yet" in output
    assert "`meta-ads sync`" in output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_it_follows_a_mismatch_missing_days_and_a_lost_account(make_workspace):
    workspace = make_workspace(
        accounts=2, days=6, steady=True, tables=["campaigns", "basic_ad_report"]
    )
    first, second = workspace.world.account_ids
    gone = workspace.world.ad_ids(first)[1]
    day = workspace.day(2)
    for back in (0, 1, 3, 4, 5):
        workspace.world.withdraw(first, gone, workspace.day(back))
    workspace.world.restate_spend(first, gone, day, "1234.50")
    workspace.world.forget(first, gone)
    workspace.sync()
    workspace.wait(hours=3)
    workspace.world.deny(second)
    workspace.sync("--accounts", second, status=1)
    workspace.configure(start_date=workspace.day(7))
    del os.environ["META_ADS_ACCESS_TOKEN"]

    output = workspace.run("status")

    assert workspace.meta.calls == []
    missing = f"{workspace.day(7)} to {workspace.day(6)}"
    line = f"to today; mismatched {day}; missing {missing}"
    due = "due: 2 days (never read), 1 day (mismatched)"
    assert f"{line}; {due} (read 3 h ago)" in output
    assert f"basic_ad_report is 1,234.50 USD short of Meta's total on {day}" in output
    workspace.run("status", "--strict", status=1)
    workspace.run("status", "--strict", "--tables", "campaigns", "--accounts", first)
    assert f"denied since 2027-03-17: {second}" in output
    assert "assigned to the ad account" in output
    assert "Open failures" not in output

    kept, lost = json.loads(workspace.run("status", "--json", "--tables", "BASIC_AD_REPORT"))[
        "accounts"
    ]
    assert (kept["lost_since"], lost["lost_since"][:13]) == (None, "2027-03-17T12")
    [report] = kept["tables"].values()
    assert report["loaded"] == [[str(workspace.day(5)), str(workspace.day(0))]]
    assert report["missing"] == [[str(workspace.day(7)), str(workspace.day(6))]]
    [gap] = report["gaps"]
    assert (gap["days"], float(gap["spend"]), gap["cause"]) == (
        [[str(day)] * 2],
        1234.5,
        "fell_short",
    )

    shutil.rmtree(workspace.lake / "campaigns")
    only = workspace.run("status", "--accounts", f"act_{first}", "--tables", "campaigns")
    assert "Nothing is loaded yet" in only
    assert "Did you mean campaigns?" in workspace.run("status", "--tables", "campaign", status=2)


def test_two_hundred_accounts_and_three_years_fit_on_a_page(make_workspace):
    workspace = make_workspace(tables=["basic_ad_report", "ad_insights", "campaigns"])
    ids = [str(1000 + number) for number in range(200)]
    start, today = date(2024, 3, 1), NOW.date()
    workspace.configure(accounts=ids, start_date=start)
    lake = Lake(str(workspace.lake))
    days = dict.fromkeys(ids, Days.between(start, today))
    for number, account in enumerate(ids[:30]):
        days[account] -= Days.of([start + timedelta(15 + 30 * number)])
    events = [
        Read(at=NOW, table_path=config.path, account_id=account, days=own, today=today)
        for config in load_settings().tables
        for account, own in days.items()
    ]
    where = {"at": NOW, "table_path": "ad_insights"}
    refused = {"cause": Cause.REFUSED, "message": "No such field.", "days": days["1199"]}
    events.append(
        Failure(**where | {"at": NOW + timedelta(seconds=1)}, account_id="1199", **refused)
    )
    short = {"currency": "EUR", "cause": Flaw.DELETED, "account_id": "1198", "since": NOW}
    for day in Days.between(today - timedelta(100), today - timedelta(1)):
        figures = as_figures({day: Sums(spend=1.25)})
        events.append(Mismatch(**where, days=Days.of([day]), figures=figures, **short))
    append(lake, events)

    output = workspace.run("status")

    assert "168 accounts: 1030, 1031, 1032, 1033, 1034 and 163 more" in output
    assert "25 of them need attention" in output
    assert "account 1199; ad_insights: No such field." in output
    assert "125.00 EUR" in output
    assert len(output.splitlines()) < 60


def test_a_failure_before_the_start_date_needs_no_attention(make_workspace):
    workspace = make_workspace(ads=1, days=12, steady=True, tables=["basic_ad_report"])
    workspace.sync()
    failure = Failure(
        revision=Lake(str(workspace.lake)).open("basic_ad_report").version,
        table_path="basic_ad_report",
        account_id=workspace.account,
        days=Days.of([workspace.day(11)]),
        cause=Cause.REFUSED,
        message="Refused.",
    )
    append(Lake(str(workspace.lake)), [failure])
    workspace.run("status", "--strict", status=1)
    workspace.configure(start_date=workspace.day(10))
    workspace.run("status", "--strict")


@pytest.mark.slow
def test_a_sync_of_one_object_table_leaves_nothing_to_attend_to(make_workspace):
    tables = ["campaigns", "basic_ad_report", "ad_performance_daily"]
    workspace = make_workspace(ads=1, days=3, steady=True, tables=tables)
    workspace.sync()
    workspace.sync("--full-refresh", "--tables", "campaigns")
    workspace.run("status", "--strict")
