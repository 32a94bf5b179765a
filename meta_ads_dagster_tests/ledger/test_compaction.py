"""Compacting the ledger changes nothing about what is due."""

from datetime import UTC, datetime, timedelta

import pytest

from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.demo import GraphError
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger import store
from meta_ads_dagster.ledger.events import Cause, Failure

REPORT = "basic_campaign_report"


@pytest.fixture
def workspace(make_workspace):
    workspace = make_workspace(ads=1, days=12, tables=[REPORT])
    workspace.sync()
    return workspace


def _compact_later(workspace):
    """The last day's events are kept whether or not they are in force."""
    workspace.wait(days=2)
    lookbacks = {config.path: config.lookback_days for config in load_settings().tables}
    store.compact_ledger(Lake(str(workspace.lake)), lookbacks)


@pytest.mark.slow
def test_every_restatement_that_a_table_has_yet_to_follow_stays(workspace):
    for back in (11, 9):
        workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(back), "1.23")
        workspace.sync("--tables", "account_totals")
    _compact_later(workspace)
    workspace.sync()
    workspace.assert_true()


@pytest.mark.slow
def test_an_open_failure_stays(workspace):
    failed = workspace.day(11)
    workspace.meta.fail_next(
        GraphError(100), 1000, lambda call: call.params.get("level") == "campaign"
    )
    workspace.sync("--from", failed, "--to", failed, status=1)
    workspace.meta.clear_faults()
    _compact_later(workspace)
    workspace.sync()
    assert failed in workspace.days_asked()


def test_the_reads_of_a_table_that_cannot_be_opened_just_then_stay(workspace):
    lookback_start = workspace.day(7)
    damage = workspace.lake / REPORT / "_delta_log" / f"{99:020}.json"
    damage.write_text("damaged")
    _compact_later(workspace)
    damage.unlink()
    workspace.sync()
    assert min(workspace.days_asked()) == lookback_start


def test_an_old_failure_stays_however_many_have_followed_on_other_days(workspace):
    def failure(minutes, day):
        at = datetime.now(UTC) + timedelta(minutes=minutes)
        where = {"table_path": REPORT, "account_id": workspace.account, "days": Days.of([day])}
        where["revision"] = store.load_ledger(lake).revision(REPORT)
        return Failure(at=at, message="", cause=Cause.UNAVAILABLE, **where)

    lake, old = Lake(str(workspace.lake)), workspace.day(11)
    later = [failure(minutes, workspace.day(0)) for minutes in range(1, 12)]
    store.append(lake, [failure(0, old), *later])
    _compact_later(workspace)
    workspace.sync()
    assert old in workspace.days_asked()
