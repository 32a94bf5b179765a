"""What a sync that takes a while says of itself."""

import logging
from types import SimpleNamespace

from meta_ads_dagster.ledger.events import AccountState
from meta_ads_dagster.sync import accounts
from meta_ads_dagster.sync.accounts import Account, describe_progress


def account(name, calls=0, waited=0, **progress):
    client = SimpleNamespace(id="1", calls=calls, waited=waited)
    return Account(client, AccountState(name=name), None, None, **progress)


def test_it_estimates_from_the_share_of_tables_read_and_names_who_is_behind():
    done = account("Done", 30, is_done=True)
    behind = account("Acme", 12, 180, tables_read={"ads": True, "campaigns": False})
    headline, line = describe_progress([done, behind], seconds=900)
    assert all(fact in headline for fact in ("1 of 2", "42 calls", "5 min"))
    assert all(fact in line for fact in ("Acme", "1 of 2", "3 min", "campaigns"))


def test_many_accounts_take_few_lines_and_nothing_read_gives_no_estimate():
    lines = list(describe_progress([account(str(n)) for n in range(200)], 20))
    assert len(lines) == 6
    assert "left" not in lines[0]


def test_a_slow_sync_logs_the_account_and_table_that_it_is_reading(
    make_workspace, monkeypatch, caplog
):
    monkeypatch.setattr(accounts, "_SECONDS_BETWEEN_REPORTS", 0.02)
    workspace = make_workspace(days=2, tables=["campaigns", "basic_ad_report"])
    workspace.meta.latency = 0.1
    with caplog.at_level(logging.INFO, "meta_ads_dagster"):
        workspace.sync()
    own = [line for line in caplog.messages if workspace.account in line]
    for table in ("campaigns", "basic_ad_report"):
        assert any(f"reading {table}" in line for line in own)
