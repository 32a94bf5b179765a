"""Syncs, bad answers, true changes, overlaps, imports, purges, restores and kills, in any order.

Rows never get worse unless the product says so, and once Meta has been well for long enough, every
table equals a fresh load. `STATE_MACHINE_RUNS=200 STATE_MACHINE_SEED=7 pytest` makes a long run.
"""

import contextvars
import json
import os
import shutil
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import deltalake
import polars as pl
import pytest
import time_machine
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from meta_ads_dagster import MetaAds
from meta_ads_dagster.config.credentials import load_connection
from meta_ads_dagster.demo import StandIn, World
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.lake.commits import commit
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.memory import remembering_tables
from meta_ads_dagster.ledger.events import Change
from meta_ads_dagster.ledger.history import days_of_all
from meta_ads_dagster.ledger.store import load_ledger_for_writing
from meta_ads_dagster.planning.due import Reason
from meta_ads_dagster.planning.planner import Planner
from meta_ads_dagster.planning.request import Mode, SyncRequest
from meta_ads_dagster.planning.state import State
from meta_ads_dagster.sync import step
from meta_ads_dagster.sync.derive import sync_derived
from meta_ads_dagster.sync.lake_state import open_lake
from meta_ads_dagster.sync.objects.step import sync_objects
from meta_ads_dagster.sync.reports.step import sync_reports
from meta_ads_dagster_tests import bad_answers as bad
from meta_ads_dagster_tests.graph.clocks import ImpatientClock
from meta_ads_dagster_tests.workspace import NOW, Workspace

REPORT, MONTHLY, DAILY = "basic_ad_report", "monthly", "ad_performance_daily"
BY_AGE, BY_PRODUCT, TOTALS = "demographics_age_report", "action_product_id_report", "account_totals"
OTHER_TABLES = dict.fromkeys([DAILY, BY_AGE, BY_PRODUCT, "ads"])
TARGETS = {
    "totals": bad.is_totals,
    "reports": bad.is_report,
    "both": bad.is_insights,
    "products": lambda call: "product_id" in call.params.get("breakdowns", ""),
}
CENT = Decimal("0.02")
IMPORTED = (
    "date,account_id,ad_id,ad_name,impressions,spend\n2020-01-0{day},{account},71,Old,100,{spend}"
)

modes = st.sampled_from([Mode.REFRESH, Mode.REFRESH, Mode.AUDIT, Mode.FULL_REFRESH, Mode.REPAIR])
faults = st.sampled_from(
    ["empty", "partial", "halved", "inflated", "stale", "no values", "no reach"]
)
days_back = st.integers(1, 13)


class Killed(BaseException):
    """Stands for the end of the process, so nothing may catch it."""


class Lakehouse(RuleBasedStateMachine):
    """Three accounts. The second has left the settings, so Meta cannot give its rows again, and
    the third may be purged. It runs the steps without Dagster, which makes a sync far cheaper.
    """

    def __init__(self):
        super().__init__()
        self.cleanup = stack = ExitStack()
        folder = Path(stack.enter_context(TemporaryDirectory()))
        clock = stack.enter_context(time_machine.travel(NOW))
        self.patch = stack.enter_context(pytest.MonkeyPatch.context())
        self.patch.chdir(folder)
        self.patch.setattr(GraphClient, "clock", ImpatientClock())
        self.world = world = World.generate(3, 2, 14, steady=True)
        monthly = {"level": "campaign", "time_increment": "monthly", "fields": ["action_values"]}
        # The lookback would choose the windows, and a table keeps those that it once had.
        monthly["action_attribution_windows"] = ["7d_click", "1d_view"]
        config = {"tables": {REPORT: None, **OTHER_TABLES}, "custom_reports": {MONTHLY: monthly}}
        self.workspace = Workspace(
            folder, world, stack.enter_context(StandIn(world)), clock, config
        )
        self.account, self.former, self.third = world.account_ids
        self.restated = Days()
        self.run_sync(Mode.REFRESH)
        self.workspace.configure(accounts=[self.account, self.third])
        self.former_rows = {path: self.rows_of_former(path) for path in (REPORT, MONTHLY, DAILY)}
        self.restorable = deltalake.DeltaTable(self.workspace.lake / REPORT).version()
        self.errors, self.first_answers, self.imported = self.errors_now(), {}, {}
        self.is_purged = False

    def teardown(self):
        with self.cleanup:
            if sys.exc_info()[0] is None:
                self.let_meta_be_well()
                self.assert_equal_to_a_fresh_load()

    def let_meta_be_well(self):
        # A change of form waits for a full refresh, as its error message says.
        if MetaAds().status().table_errors:
            self.run_sync(Mode.FULL_REFRESH)
        for days in (0, 1, 1, 3, 8, 24, 1):
            self.workspace.wait(days=days)
            self.run_sync(Mode.AUDIT)
        tables = (table for account in MetaAds().status().accounts for table in account.tables)
        if waiting := [each for table in tables for each in table.held]:
            assert [each for each in waiting if each.accepted_at] == []
            self.run_sync(Mode.ACCEPT)
        status = MetaAds().status()
        assert not status.needs_attention, json.dumps(status.as_json(), indent=1)

    def assert_equal_to_a_fresh_load(self):
        workspace = self.workspace
        workspace.configure(lake="fresh")
        self.run_sync(Mode.REFRESH)
        for path in (TOTALS, REPORT, MONTHLY, *OTHER_TABLES):
            fresh = comparable(pl.read_delta(f"fresh/{path}"))
            kept = workspace.table(path).filter(pl.col("account_id") != self.former)
            # A conversion may reorder a struct's fields. A lenient cast goes by their names.
            kept = comparable(kept).select(fresh.columns).cast(fresh.schema, strict=False)
            assert kept.hash_rows().sort().equals(fresh.hash_rows().sort()), (
                path,
                kept.join(fresh, fresh.columns, "anti", nulls_equal=True).head(2).to_dicts(),
                fresh.join(kept, fresh.columns, "anti", nulls_equal=True).head(2).to_dicts(),
            )

    def run_sync(self, mode, at_commit=None, happens=None):
        """`happens` is called just before the commit with this number, and may raise `Killed`."""
        self.workspace.wait(minutes=1)
        meta, commits = MetaAds(), iter(range(1, 1000))
        lake, config, accounts = meta.lake, meta.settings, meta.settings.accounts

        def write(batch):
            if next(commits) == at_commit:
                contextvars.Context().run(happens)
            return commit(lake, batch)

        def connect():
            return GraphClient(load_connection(config))

        def note_restatements(events):
            changes = (e for e in events if isinstance(e, Change) and e.account_id == self.account)
            self.restated |= days_of_all(changes)

        tried = []
        with remembering_tables():
            request = SyncRequest.at(mode, datetime.now(UTC), load_ledger_for_writing(lake))
            while runs := Planner(config, open_lake(lake, config).ledger, request).runs(accounts):
                planned = runs[0]
                assert tried.count(planned) < 2, "A run left its own work due."
                tried.append(planned)
                run = step.Run(
                    config,
                    lake,
                    write,
                    request,
                    planned.days,
                    planned.accounts,
                    "",
                    note_restatements,
                )
                objects, reports, derived = (
                    [each for each in some if each.path in planned.paths]
                    for some in (config.objects, config.reports, config.derived)
                )
                if objects:
                    sync_objects(run, objects, connect)
                if TOTALS in planned.paths:
                    sync_reports(run, reports, connect)
                sync_derived(run, derived)

    def rows_of_former(self, path):
        rows = self.workspace.table(path).filter(account_id=self.former)
        return sorted(rows.select(pl.col("^(date_start|ad_id|campaign_id|spend|reach)$")).rows())

    def errors_now(self):
        """By table, bucket and figure, how far the stored sum is from the true one."""
        errors, fields = Counter(), ["spend", "action_values"]
        true = self.world.true_insights(self.account, level="account", fields=fields)
        for path in (REPORT, MONTHLY):
            rows = self.workspace.table(path).filter(account_id=self.account)
            stored = rows.filter(pl.col("date_start") >= self.world.first_day).to_dicts()
            for sign, row in (*((1, row) for row in stored), *((-1, row) for row in true)):
                bucket = str(row["date_start"])[: 10 if path == REPORT else 7]
                errors[path, bucket, "spend"] += sign * Decimal(row["spend"])
                errors[path, bucket, "value"] += sign * purchase_value(row.get("action_values"))
        return {key: abs(error) for key, error in errors.items()}

    def spoil(self, kind, where, times):
        fault = {
            "empty": bad.EMPTY,
            "partial": bad.EVERY_OTHER_ROW,
            "halved": bad.scaled("0.5"),
            "inflated": bad.scaled(2),
            "stale": bad.each_row(self.as_first_answered),
            "no values": bad.without("action_values"),
            "no reach": bad.without("reach"),
        }[kind]
        self.workspace.meta.fail_next(fault, times, TARGETS[where])

    def as_first_answered(self, row):
        """Undoes the restatements of spend, where the totals could show that."""
        for (ad, day), change in self.first_answers.items() if "product_id" not in row else ():
            if row["date_start"] <= str(day) <= row["date_stop"] and row.get("ad_id", ad) == ad:
                row["spend"] = str(Decimal(row["spend"]) - change)

    def import_a_day(self, day=1, spend=10):
        if MetaAds().status().table_errors:
            return
        (folder := self.workspace.folder / "export").mkdir(exist_ok=True)
        text = IMPORTED.format(day=day, account=self.account, spend=spend)
        (folder / "basic_ad.csv").write_text(text)
        assert MetaAds().import_history("fivetran", folder).ok
        self.imported[day] = spend
        self.restorable = deltalake.DeltaTable(self.workspace.lake / REPORT).version()

    def purge_the_third(self):
        self.workspace.configure(accounts=[self.account])
        assert not any(each.error for each in MetaAds().purge(self.third))
        self.is_purged, self.restorable = True, float("inf")

    @rule(mode=modes | st.just(Mode.ACCEPT))
    def sync(self, mode):
        self.run_sync(mode)

    @rule(mode=modes, commits=st.integers(1, 6))
    def sync_and_die(self, mode, commits):
        with pytest.MonkeyPatch.context() as death, suppress(Killed):

            def die():
                # A process that is killed does not get to record what it has committed.
                death.setattr(step, "append", lambda *_, **__: [])
                raise Killed

            self.run_sync(mode, commits + 1, die)

    @rule(
        mode=modes,
        kind=faults,
        where=st.sampled_from(list(TARGETS)),
        days=st.sampled_from([0, 0, 1, 2, 5]),
        times=st.sampled_from([1, bad.ALWAYS]),
    )
    def sync_with_bad_answers(self, mode, kind, where, days, times):
        self.spoil(kind, where, bad.ALWAYS if days else times)
        self.run_sync(mode)
        for _ in range(days):
            self.no_day_gets_worse_unless_the_product_says_so()
            self.wait(25)
            self.run_sync(Mode.REFRESH)
        self.workspace.meta.clear_faults()

    @rule(
        mode=modes,
        commits=st.integers(1, 6),
        rival=st.sampled_from(["sync", "bad sync", "import", "purge", "maintain"]),
    )
    def sync_beside_another_run(self, mode, commits, rival):
        def sync():
            self.world.move_today(self.account)
            self.errors = self.errors_now()
            if rival == "bad sync":
                self.spoil("empty", "both", bad.ALWAYS)
            self.run_sync(Mode.REFRESH)
            self.workspace.meta.clear_faults()

        self.world.move_today(self.account)
        self.world.edit(self.account, self.workspace.ad, name=f"Beside {datetime.now(UTC)}")
        self.errors = self.errors_now()
        rivals = {"import": self.import_a_day, "purge": self.purge_the_third}
        rivals["maintain"] = self.maintain
        self.run_sync(mode, commits, rivals.get(rival, sync))

    @rule(day=st.integers(1, 3), spend=st.integers(1, 9))
    def import_history(self, day, spend):
        self.import_a_day(day, spend)

    @precondition(lambda self: not self.is_purged)
    @rule()
    def purge(self):
        self.purge_the_third()

    @rule()
    def maintain(self):
        assert not any(each.error for each in MetaAds().maintain())

    @rule(
        kind=st.sampled_from(
            ["spend", "purchase", "move", "no value", "clicks", "ad", "day", "days"]
        ),
        back=days_back,
        amount=st.integers(1, 300),
    )
    def restate(self, kind, back, amount):
        world, account, ad = self.world, self.account, self.workspace.ad
        day, other = self.workspace.day(back), world.ad_ids(account)[1]
        has_purchase = (ad, day) in world.true_purchases(account)
        if kind == "spend":
            was = world.true_frame(account).filter(ad_id=ad, date_start=day)["spend"].sum()
            world.restate_spend(account, ad, day, amount)
            self.first_answers[ad, day] = amount - was
        elif kind == "move" and has_purchase:
            world.move_purchase(account, ad, day, other, self.workspace.day(back - 1))
        elif kind == "no value" and has_purchase:
            world.set_purchase_value(account, ad, day, 0)
        elif kind == "clicks":
            world.drop_invalid_clicks(account, ad, day, 1)
        elif kind == "ad":
            world.withdraw(account, ad, day)
        elif kind in ("day", "days"):
            for each in range(back, back + (9 if kind == "days" else 1)):
                world.withdraw_day(account, self.workspace.day(min(each, 13)))
        else:
            world.add_purchase(account, ad, day, amount)
        self.errors = self.errors_now()

    @rule(
        kind=st.sampled_from(["rename", "add", "delete", "short listing"]),
        name=st.sampled_from("AB"),
    )
    def change_objects(self, kind, name):
        world, account = self.world, self.account
        if kind == "rename":
            world.edit(account, self.workspace.ad, name=name)
        elif kind == "add":
            world.add_ad(account)
        elif kind == "delete":
            world.delete(account, world.ad_ids(account)[1])
        else:
            self.workspace.meta.fail_next(bad.EMPTY, bad.ALWAYS, lambda call: call.edge == "ads")
            self.run_sync(Mode.REFRESH)
            self.workspace.meta.clear_faults()
        self.errors = self.errors_now()

    @rule(field=st.sampled_from(["reach", "cpc"]), short=st.sampled_from([0, 0.03, 0.05]))
    def change_meta_for_good(self, field, short):
        self.workspace.meta.retired_fields.add(field)
        self.workspace.meta.breakdown_shortfall["age"] = short
        # No total shows either change, so only a read of every day can.
        self.run_sync(Mode.REREAD)

    @rule(hours=st.sampled_from([6, 25, 25, 24 * 9]))
    def wait(self, hours):
        self.workspace.wait(hours=hours)
        self.errors = self.errors_now()

    @rule(form=st.sampled_from(["struct", "json"]), cpm=st.booleans(), lookback=st.integers(0, 7))
    def change_settings(self, form, cpm, lookback):
        tables = {REPORT: {} if cpm else {"exclude_columns": ["cpm"]}, **OTHER_TABLES}
        self.workspace.configure(
            action_columns=form, tables=tables, custom_insights_lookback_window=lookback
        )

    @rule(back=st.integers(1, 3))
    def restore(self, back):
        table = deltalake.DeltaTable(self.workspace.lake / REPORT)
        if table.version() - back >= self.restorable:
            with suppress(deltalake.exceptions.DeltaError):
                table.restore(table.version() - back)
            self.errors = self.errors_now()

    @rule(path=st.sampled_from(["_ledger", TOTALS, DAILY]))
    def lose_a_folder(self, path):
        shutil.rmtree(self.workspace.lake / path)
        self.run_sync(Mode.FULL_REFRESH if MetaAds().status().table_errors else Mode.REFRESH)

    @invariant()
    def what_meta_cannot_give_again_is_still_there(self):
        assert {path: self.rows_of_former(path) for path in self.former_rows} == self.former_rows
        old = self.workspace.table(REPORT).filter(pl.col("date_start") < self.world.first_day)
        assert dict(old.select(pl.col("date_start").dt.day(), "spend").rows()) == self.imported
        for log in self.workspace.lake.rglob("_delta_log") if self.is_purged else ():
            assert self.third not in pl.read_delta(str(log.parent))["account_id"], log

    @invariant()
    def no_day_gets_worse_unless_the_product_says_so(self):
        before, self.errors = self.errors, self.errors_now()
        worse = [key for key, error in self.errors.items() if error > before.get(key, 0) + CENT]
        meta = MetaAds()
        [account] = meta.status(accounts=self.account).accounts
        ledger = open_lake(meta.lake, meta.settings).ledger
        for path, bucket, _ in worse:
            [table] = (each for each in account.tables if each.path == path)
            said = table.of(State.MISMATCHED, State.UNCONFIRMED) | days_of_all(table.mismatches)
            said |= days_of_all(ledger.history(path, self.account).second_looks) | self.restated
            said |= account.due[path].get(Reason.LOOK_AGAIN, Days())
            assert any(str(day).startswith(bucket) for day in said), (path, bucket)
        self.restated = Days()


def comparable(rows):
    """The current rows of Meta's, without what depends on when they were read."""
    for column in {"__END_AT", "_imported_from"}.intersection(rows.columns):
        rows = rows.filter(pl.col(column).is_null())
    if "date_start" in rows.columns:
        rows = rows.filter(pl.col("date_start").dt.year() > 2020)
    # A report has an ad's name as it was at the last read. The analyst tables have today's.
    names = [] if "_is_held_back" in rows.columns else ["ad_name"]
    return rows.drop("_read_at", "__START_AT", "_changes", *names, strict=False)


def purchase_value(entries):
    entries = [json.loads(each) if isinstance(each, str) else each for each in entries or ()]
    values = (each.get("value") for each in entries if each["action_type"] == "omni_purchase")
    return sum(Decimal(str(value or 0)) for value in values)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(2))
def test_rows_never_get_worse_unannounced_and_equal_a_fresh_load_in_the_end(part):
    limits = settings(
        # Hypothesis spends its first run on the simplest case.
        max_examples=int(os.environ.get("STATE_MACHINE_RUNS", 8)),
        stateful_step_count=16,
        derandomize=False,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    machine = seed(2 * int(os.environ.get("STATE_MACHINE_SEED", 1)) + part)(Lakehouse)
    run_state_machine_as_test(machine, settings=limits)
