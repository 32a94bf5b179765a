"""What Dagster has recorded of each partition stays true, whoever changes the table."""

import os
import shutil
import sys
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock

import dagster as dg
import pytest
import time_machine
from dagster._core.storage.event_log import sql_event_log
from deltalake import DeltaTable
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from meta_ads_dagster import MetaAds
from meta_ads_dagster.demo import StandIn, World
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.orchestration import partitions
from meta_ads_dagster.planning.state import State, worst_states
from meta_ads_dagster.tools.importing import plan
from meta_ads_dagster_tests.graph.clocks import ImpatientClock
from meta_ads_dagster_tests.orchestration.automation.conftest import Ticker
from meta_ads_dagster_tests.orchestration.by_hand import (
    colours,
    key,
    leave_out,
    marked,
    materialize,
    shown,
    shown_checks,
    shown_figures,
    stored_figures,
)
from meta_ads_dagster_tests.workspace import NOW, Workspace

TOTALS, REPORT, MART = TABLES = "account_totals", "basic_ad_report", "ad_performance_daily"


def assert_shown_as_stored(workspace, instance):
    for name in TABLES:
        figures = shown_figures(instance, name)
        assert figures
        assert figures == stored_figures(workspace, name, figures), name


def load_all(workspace, instance):
    assert materialize(workspace.world.first_day, workspace.day(0), instance=instance).success


def restate(workspace, day, account=None, spend="999.99"):
    account = account or workspace.account
    workspace.world.restate_spend(account, workspace.world.ad_ids(account)[0], day, spend)


def import_day(workspace, day, spend):
    (folder := workspace.folder / "export").mkdir(exist_ok=True)
    row = f"{day},555,71,Old,100,{spend}"
    (folder / "basic_ad.csv").write_text(f"date,account_id,ad_id,ad_name,impressions,spend\n{row}")
    (folder / "account_history.csv").write_text("id,currency\n555,CHF")
    MetaAds().import_history("fivetran", folder)


def test_a_day_that_was_restated_while_another_account_was_denied(make_workspace, instance):
    workspace = make_workspace(accounts=2, days=4, steady=True, tables=[REPORT, MART])
    day, other = workspace.day(2), workspace.world.account_ids[1]
    load_all(workspace, instance)
    workspace.world.deny(other)
    restate(workspace, day)
    assert not materialize(day, day, instance=instance).success
    assert colours(instance, REPORT) == "GRGG"

    workspace.world.allow(other)
    workspace.sync()
    materialize(workspace.day(0), workspace.day(0), instance=instance)
    assert {colours(instance, name) for name in TABLES} == {"GGGG"}
    assert_shown_as_stored(workspace, instance)


def test_a_day_that_one_account_holds_back_while_another_changes(make_workspace, instance):
    workspace = make_workspace(accounts=2, days=4, steady=True, tables=[REPORT, MART])
    day = workspace.day(2)
    load_all(workspace, instance)
    leave_out(workspace, day, account=workspace.world.account_ids[1])
    restate(workspace, day)
    materialize(day, day, instance=instance)
    assert shown(instance, REPORT)[day]["meta_ads/state"] == "held back"
    assert_shown_as_stored(workspace, instance)


def test_the_other_days_that_a_run_rebuilds_and_no_more(make_workspace, instance):
    workspace = make_workspace(days=5, steady=True, tables=[REPORT, MART])
    day, other = workspace.day(3), workspace.day(1)
    load_all(workspace, instance)
    restate(workspace, day)
    materialize(day, day, selection=[key(REPORT)], instance=instance)
    result = materialize(other, other, selection=[key(MART)], instance=instance)
    assert [set(marked(result, name)) for name in TABLES] == [set(), set(), {day, other}]
    assert_shown_as_stored(workspace, instance)


def test_the_runs_own_day_that_still_waits_for_a_new_account(make_workspace, instance):
    workspace = make_workspace(days=3, steady=True, tables=[REPORT, MART])
    day, old = workspace.day(1), workspace.account
    load_all(workspace, instance)
    workspace.configure(accounts=[old, workspace.world.add_account()])
    restate(workspace, day)
    assert materialize(day, day, instance=instance, accounts=[old]).success
    assert shown(instance, REPORT)[day]["meta_ads/state"] == "missing"
    assert_shown_as_stored(workspace, instance)


def test_a_commands_failure_and_its_end_reach_the_checks_of_another_runs_tables(
    make_workspace, instance
):
    workspace = make_workspace(ads=1, days=3, steady=True, tables=["campaigns", REPORT])
    today, seen = workspace.day(0), []
    load_all(workspace, instance)
    for change in (workspace.world.deny, workspace.world.allow):
        change(workspace.account)
        MetaAds().sync(tables="campaigns")
        materialize(today, today, selection=[key(TOTALS)], instance=instance)
        seen.append(shown_checks(instance, "campaigns")["complete"])
    assert seen == ["ERROR", "passed"]


def test_a_day_that_an_import_fills(make_workspace, instance):
    workspace = make_workspace(days=2, tables=[REPORT, MART], start_date=date(2024, 2, 1))
    old, today = date(2024, 2, 2), workspace.day(0)
    materialize(today, today, instance=instance)
    materialize(old, old, instance=instance)
    assert "no longer has it" in shown(instance, REPORT)[old]["meta_ads/note"]
    import_day(workspace, old, "12.34")
    materialize(today, today, instance=instance)
    assert shown_figures(instance, MART)[old] == (1, {"CHF": 12.34})
    assert_shown_as_stored(workspace, instance)


def test_a_lake_that_was_deleted_and_loaded_again(make_workspace, instance):
    workspace = make_workspace(days=3, steady=True, tables=[REPORT, MART])
    load_all(workspace, instance)
    shutil.rmtree(workspace.lake)
    restate(workspace, workspace.day(2))
    workspace.sync()
    materialize(workspace.day(0), workspace.day(0), instance=instance)
    assert_shown_as_stored(workspace, instance)


def test_a_materialization_without_a_cursor_is_compared_from_its_version(make_workspace, instance):
    workspace = make_workspace(days=4, steady=True, tables=[REPORT])
    day, today = workspace.day(2), workspace.day(0)
    workspace.sync()
    version = {"meta_ads/delta_version": str(DeltaTable(workspace.lake / REPORT).version())}
    for each in map(workspace.day, range(4)):
        instance.report_runless_asset_event(
            dg.AssetMaterialization(key(REPORT), metadata=version, partition=str(each))
        )
    restate(workspace, day)
    workspace.sync()
    assert set(marked(materialize(today, today, instance=instance), REPORT)) == {day, today}


def test_a_slower_run_does_not_cover_a_newer_record(make_workspace, instance, monkeypatch):
    workspace = make_workspace(days=3, steady=True, tables=[REPORT, MART])
    day, figures = workspace.day(1), partitions._figures
    load_all(workspace, instance)

    def overtaken(*arguments):
        monkeypatch.setattr(partitions, "_figures", figures)
        restate(workspace, day)
        assert materialize(day, day, instance=instance).success
        return figures(*arguments)

    monkeypatch.setattr(partitions, "_figures", overtaken)
    materialize(day, day, instance=instance)
    assert_shown_as_stored(workspace, instance)


def test_a_refresh_records_one_partition_of_each_table_and_reads_no_old_events(
    make_workspace, instance, monkeypatch
):
    workspace = make_workspace(ads=2, days=4, steady=True, tables=["ads", REPORT, MART])
    monkeypatch.setattr(dg.ScheduleEvaluationContext, "instance", instance)
    ticker = Ticker(instance)
    ticker.run(ticker.schedule("refresh"))
    decode = Mock(wraps=sql_event_log.deserialize_value)
    monkeypatch.setattr(sql_event_log, "deserialize_value", decode)

    events_read = []
    for _ in range(3):
        workspace.world.move_today(workspace.account)
        workspace.wait(hours=1)
        decode.reset_mock()
        results = ticker.run(ticker.schedule("refresh"))
        events_read.append(decode.call_count)
        events = [each for result in results for each in result.get_asset_materialization_events()]
        assert sorted((each.asset_key.path[-1], each.partition) for each in events) == [
            (name, str(workspace.day(0))) for name in sorted(["ads", *TABLES])
        ]
    assert 0 < events_read[-1] <= events_read[0]


days_back = st.integers(1, 4)
accounts = st.integers(0, 1)


class Recordings(RuleBasedStateMachine):
    """After each of Dagster's runs, the green partitions and the checks agree with the lake."""

    def __init__(self):
        super().__init__()
        self.cleanup = stack = ExitStack()
        folder = Path(stack.enter_context(TemporaryDirectory()))
        clock = stack.enter_context(time_machine.travel(NOW))
        self.instance = stack.enter_context(dg.DagsterInstance.ephemeral())
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.chdir(folder)
        patch.setattr(GraphClient, "clock", ImpatientClock())
        patch.setattr(dg.ScheduleEvaluationContext, "instance", self.instance)
        # An import takes only days that Meta has forgotten, which would need 1,100 partitions.
        patch.setattr(plan, "oldest_day", lambda today, months: today)
        self.world = world = World.generate(2, 2, 5, steady=True)
        meta = stack.enter_context(StandIn(world))
        self.workspace = Workspace(folder, world, meta, clock, {"tables": [REPORT, MART]})
        self.ticker = Ticker(self.instance)
        self.refresh()

    def teardown(self):
        with self.cleanup:
            if sys.exc_info()[0] is None:
                self.meta_recovers()
                self.workspace.wait(hours=1)
                self.refresh()
                assert {*"".join(colours(self.instance, name) for name in TABLES)} == {"G"}
                for name in TABLES:
                    assert set(shown_checks(self.instance, name).values()) == {"passed"}, name

    def assert_green_is_true(self):
        for name in TABLES:
            first, figures = self.world.first_day, shown_figures(self.instance, name)
            colour = colours(self.instance, name)
            green = {day: f for day, f in figures.items() if colour[(day - first).days] == "G"}
            assert green == stored_figures(self.workspace, name, green), name
            self.assert_states_are_those_of_status(name, green)

    def assert_states_are_those_of_status(self, name, green):
        tables = [
            table for account in MetaAds().status(tables=name).accounts for table in account.tables
        ]
        states = {day: state for state, days in worst_states(tables).items() for day in days}
        for day, metadata in shown(self.instance, name).items():
            # A failed or missing day keeps what was last recorded, and `complete` tells of it.
            if day in green and states.get(day) not in (None, State.FAILED, State.MISSING):
                assert metadata["meta_ads/state"] == states[day], (name, day)

        checks = shown_checks(self.instance, name)
        lacks = any(
            t.missing or t.of(State.STALE, State.HELD_BACK, State.UNCONFIRMED) for t in tables
        )
        has_failed = any(table.failures for table in tables)
        assert checks["complete"] == ("ERROR" if has_failed else "WARN" if lacks else "passed"), (
            name
        )
        if name != TOTALS and {states.get(day) for day in green} & {State.STALE, State.MISMATCHED}:
            assert checks["matches_totals"] == "WARN", name

    @rule(account=accounts, back=days_back, spend=st.integers(20, 400))
    def meta_restates(self, account, back, spend):
        restate(self.workspace, self.workspace.day(back), self.world.account_ids[account], spend)

    @rule(account=accounts, back=days_back)
    def meta_leaves_out_a_day(self, account, back):
        leave_out(self.workspace, self.workspace.day(back), account=self.world.account_ids[account])

    @rule(account=accounts)
    def meta_denies(self, account):
        self.world.deny(self.world.account_ids[account])

    @rule()
    def meta_recovers(self):
        self.workspace.meta.clear_faults()
        for account in self.world.account_ids:
            self.world.allow(account)

    @rule()
    def a_day_passes(self):
        self.workspace.wait(hours=24, minutes=5)

    @rule(
        tables=st.sets(st.sampled_from(TABLES), min_size=1),
        ends=st.tuples(days_back, days_back),
        only=st.sets(accounts, max_size=1),
    )
    def run_by_hand(self, tables, ends, only):
        materialize(
            *sorted(map(self.workspace.day, ends)),
            selection=list(map(key, tables)),
            instance=self.instance,
            accounts=[self.world.account_ids[each] for each in only],
        )
        self.assert_green_is_true()

    @rule()
    def refresh(self):
        assert self.ticker.run(self.ticker.schedule("refresh"))
        self.assert_green_is_true()

    @rule()
    def repair(self):
        if self.ticker.run(self.ticker.sensor("repair")):
            self.assert_green_is_true()

    @rule(
        account=accounts,
        back=days_back,
        spend=st.integers(20, 400),
        tables=st.sampled_from([None, REPORT]),
    )
    def sync_command_finds_a_restatement(self, account, back, spend, tables):
        self.meta_restates(account, back, spend)
        MetaAds().sync(tables=tables)

    @rule(command=st.sampled_from(["accept", "maintain"]))
    def other_command(self, command):
        getattr(MetaAds(), command)()

    @rule(account=accounts)
    def purge(self, account):
        MetaAds().purge(self.world.account_ids[account])

    @rule(back=days_back, spend=st.integers(1, 99))
    def import_a_day(self, back, spend):
        import_day(self.workspace, self.workspace.day(back), spend)


@pytest.mark.slow
def test_after_any_runs_commands_and_imports_the_partitions_are_true():
    """`STATE_MACHINE_RUNS=100 STATE_MACHINE_SEED=7 pytest` makes a long run."""
    options = settings(
        max_examples=int(os.environ.get("STATE_MACHINE_RUNS", "8")),
        stateful_step_count=14,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    machine = seed(int(os.environ.get("STATE_MACHINE_SEED", "1")))(Recordings)
    run_state_machine_as_test(machine, settings=options)
