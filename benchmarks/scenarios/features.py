"""What each feature costs from the command line, from Python and under the daemon."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from itertools import cycle, islice
from typing import Any
from unittest.mock import patch

import polars as pl
import psycopg

from benchmarks.environments import CURRENT, Release
from benchmarks.meta import stand_in
from benchmarks.product import Workspace
from benchmarks.results import BenchmarkFailed, Row
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.demo import LEAD_SCOPES, StandIn
from meta_ads_dagster.demo.incidents import reject_ad
from meta_ads_dagster_tests.cluster.postgres import postgres_server
from meta_ads_dagster_tests.cluster.processes import free_port
from meta_ads_dagster_tests.orchestration.automation.inboxes import mail_server

_ADS, _LEADS = 20, 500
_COMMAND, _PYTHON, _DAEMON = _INTERFACES = ("command", "Python", "daemon")
_PERFORMANCE = "ad_performance_daily"

_Costs = Iterator[tuple[str, str, float]]
"""The work, the interface and the CPU seconds."""


def features(_: Sequence[Release]) -> Iterator[Row]:
    """Each feature of this version, with 2 accounts and 70 days, and with 200 and 250.

    Each account is a client, and has 20 ads and 500 leads. The lake has the default tables but for
    the reports, of which it has `basic_ad_report`. Every run is kept in a SQLite instance.

    The command and the Python program count as whole processes. The daemon's cost is the tick of
    the sensor or schedule, without loading the definitions, plus each run that it requests as a
    whole process. PostgreSQL's own CPU is in the scenario `mirror`, and not here.
    """
    for accounts, days in ((2, 70), (200, 250)):
        with stand_in(accounts=accounts, ads=_ADS, days=days, scopes=LEAD_SCOPES) as meta:
            agency, size = Agency(meta), f"{accounts} accounts, {accounts * _ADS * days:,} rows"
            agency.load()
            for feature in (_assistant, _reports, _alerts, _accept_and_mirror, _naming, _leads):
                for work, interface, cpu in feature(agency):
                    yield Row(f"CPU seconds of {work}, {interface}, {size}", {CURRENT: cpu})


class Agency(Workspace):
    """A client for each account. Meta has rejected an ad in each of the `troubled` ones."""

    def __init__(self, meta: StandIn) -> None:
        self.world, self.ids = meta.world, meta.world.account_ids
        self.troubled = self.ids[::10]
        mail = {"report_to": ["client@example.com"], "report_format": "html"}
        super().__init__(
            CURRENT,
            meta,
            exclude_tables=[n for n, r in REPORTS.items() if r.default and n != "basic_ad_report"],
            clients={f"c{id_}": {"accounts": [id_], **mail} for id_ in self.ids},
        )
        for account in self.troubled:
            reject_ad(self.world, account, self.world.ad_ids(account)[-1])

    def load(self) -> None:
        self.keep_runs()
        self.run("first load", "sync")

    def rows(self, table: str) -> pl.LazyFrame:
        return pl.scan_delta(self.lake / table)

    def call(self, work: str, method: str, **arguments: object) -> float:
        return self.run_program(work, "call.py", method, json.dumps(arguments)).cpu

    def tick(self, work: str, name: str) -> float:
        """The repair sensor requests one run at a time, so it ticks until it requests none."""
        self.run_program(f"{work}, tick", "daemon.py", "tick", f"meta_ads_{name}")
        tick = json.loads(self.output.read_text())
        cpu = tick["cpu"] + sum(self.launch(work, **run) for run in tick["runs"])
        return cpu + (self.tick(work, name) if name == "repair" and tick["runs"] else 0)

    def launch(self, work: str, **run: Any) -> float:
        return self.run_program(f"{work}, run", "daemon.py", "run", json.dumps(run)).cpu

    def sync_tables(self, work: str, interface: str, tables: str, ticking: str) -> float:
        if interface == _COMMAND:
            return self.run(work, "sync", "--tables", tables).cpu
        if interface == _PYTHON:
            return self.call(work, "sync", tables=tables)
        return self.tick(work, ticking)


def _expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise BenchmarkFailed(f"{what}: {found}, where {expected} is right.")


def _count(rows: pl.LazyFrame) -> int:
    return rows.select(pl.len()).collect().item()


def _assistant(agency: Agency) -> _Costs:
    """From the server's start to its answer. Python's own way to the answer is `sql`."""
    query, one = f"SELECT sum(impressions) FROM {_PERFORMANCE}", agency.ids[-1]
    by_account = {id_: agency.world.true_frame(id_)["impressions"].sum() for id_ in agency.ids}
    for work, client, total in (
        ("an assistant's first answer", None, sum(by_account.values())),
        ("a first answer for one client", f"c{one}", by_account[one]),
    ):
        cost = agency.run_program(work, "ask.py", query, *["--client", client] * bool(client))
        _expect(work, json.loads(agency.output.read_text())["rows"], [[total]])
        yield work, _COMMAND, cost.cpu
        yield work, _PYTHON, agency.call(work, "sql", query=query, client=client)
        _expect(work, str(total) in agency.output.read_text().split(), True)


def _reports(agency: Agency) -> _Costs:
    """As HTML. The daemon mails them, but none whose week has ended less than six hours ago."""
    last, world = agency.world.first_day + timedelta(60), agency.world
    work, first = "every client's report", last - timedelta(6)
    for interface in (_COMMAND, _PYTHON):
        out = f"{interface}/{{client}}.html"
        if interface == _COMMAND:
            yield work, interface, agency.run(work, "report", "--out", out, "--to", str(last)).cpu
        else:
            yield work, interface, agency.call(work, "reports", out=out, until=str(last))
        for id_ in agency.ids:
            spend = world.true_frame(id_, since=first, until=last)["spend"].sum()
            page = (agency.folder / out.format(client=f"c{id_}")).read_text()
            is_shown = f"{spend:,.2f}" in page or f"{spend:,.0f}" in page
            _expect(f"Whether the report of {id_} shows its spend", is_shown, True)
    with (
        patch.dict(os.environ, clear=True),
        mail_server() as inbox,  # It sets the variables that lead to it.
        patch.dict(agency.variables, os.environ, META_ADS_SEND_REPORTS="1"),
    ):
        cpu = agency.tick(work, "reports")
    if inbox.received:
        recorded = _count(agency.rows("sent_reports").select("client").unique())
        _expect("Mails", len(inbox.received), recorded)
    yield f"mailing {len(inbox.received)} reports", _DAEMON, cpu


def _alerts(agency: Agency) -> _Costs:
    """A rule is turned off or on, so the table is built for every account."""
    work = "building the alerts"
    for interface, is_on in zip(_INTERFACES, (False, True, False), strict=True):
        agency.configure(watch={"ad_rejected": is_on})
        yield work, interface, agency.sync_tables(work, interface, "ad_alerts", "repair")
        found = agency.rows("ad_alerts").filter(pl.col("closed_on").is_null(), rule="ad_rejected")
        _expect("Open alerts", _count(found), len(agency.troubled) * is_on)


def _accept_and_mirror(agency: Agency) -> _Costs:
    """The mirror is filled first, and each interface then brings a copy of it up to date."""
    port = free_port()
    # Under root, the server runs as another user, who has to reach its folder in this one.
    agency.folder.parent.chmod(0o711)

    def mirror(database: str, update: Callable[[], float]) -> float:
        url = f"postgresql://dagster@127.0.0.1:{port}/{database}"
        with patch.dict(agency.variables, META_ADS_MIRROR_URL=url):
            cpu = update()
        with psycopg.connect(url) as connection:
            found = connection.execute(f"SELECT count(*), sum(spend) FROM meta_ads.{_PERFORMANCE}")
            stored = agency.rows(_PERFORMANCE).select(pl.len(), pl.sum("spend")).collect()
            _expect("The mirror's rows and spend", found.fetchone(), stored.row(0))
        return cpu

    with postgres_server(port, agency.folder / "postgres.log"):
        work = "the mirror's first copy"
        yield work, _COMMAND, mirror("dagster", lambda: agency.run(work, "mirror").cpu)
        with psycopg.connect(f"postgresql://dagster@127.0.0.1:{port}/postgres") as connection:
            connection.autocommit = True
            for interface in _INTERFACES:
                connection.execute(f'CREATE DATABASE "{interface}" TEMPLATE dagster')
        yield from _accept(agency)
        work = "the mirror's update"
        yield work, _COMMAND, mirror(_COMMAND, lambda: agency.run(work, "mirror").cpu)
        yield work, _PYTHON, mirror(_PYTHON, lambda: agency.call(work, "mirror"))
        yield work, _DAEMON, mirror(_DAEMON, lambda: agency.tick(work, "update_mirror"))


def _accept(agency: Agency) -> _Costs:
    """Meta withdraws a day of every tenth account. In Dagster, a user launches the run by hand."""
    work, today = "accepting a day", min(map(agency.world.today, agency.ids))
    days = [today - timedelta(back) for back in (2, 3, 4)]
    for account in agency.troubled:
        for day in days:
            agency.world.withdraw_day(account, day)
    agency.run("holding back", "sync")
    for interface, day in zip(_INTERFACES, days, strict=True):
        own = pl.col("account_id").is_in(agency.troubled), pl.col("date_start") == day
        held = _count(agency.rows(_PERFORMANCE).filter(*own, "_is_held_back"))
        _expect("Rows that are held back", held, len(agency.troubled) * _ADS)
        if interface == _COMMAND:
            cpu = agency.run(work, "accept", "--from", str(day), "--to", str(day)).cpu
        elif interface == _PYTHON:
            cpu = agency.call(work, "accept", since=str(day), until=str(day))
        else:
            config = {"ops": {"meta_ads_tables": {"config": {"mode": "accept"}}}}
            tags = {"dagster/partition": str(day)}
            cpu = agency.launch(work, job="meta_ads_sync", assets=[], config=config, tags=tags)
        _expect("Rows after accepting", _count(agency.rows(_PERFORMANCE).filter(*own)), 0)
        yield work, interface, cpu


def _naming(agency: Agency) -> _Costs:
    """The stand-in's ad sets have names such as `Broad 1`."""
    work, tables = "a changed naming pattern", f"{_PERFORMANCE},ad_directory"
    for number, interface in enumerate(_INTERFACES):
        agency.configure(naming={"ad_set": f"{{audience_{number}}} {{_}}"})
        yield work, interface, agency.sync_tables(work, interface, tables, "repair")
        word = pl.col("adset_name").str.split(" ").list.first()
        wrong = agency.rows(_PERFORMANCE).filter(word.ne_missing(pl.col(f"audience_{number}")))
        _expect("Rows with another audience than their name's", _count(wrong), 0)


def _leads(agency: Agency) -> _Costs:
    """Each account has a form on one Page. Its first leads are spread over two months."""
    pages, world = agency.meta.pages, agency.world
    page = pages.add_page()
    forms = {id_: pages.add_form(page) for id_ in agency.ids}

    def add(count: int, seconds_apart: float) -> None:
        for id_, form in forms.items():
            for number, ad in enumerate(islice(cycle(world.ad_ids(id_)), count)):
                at = time.time() - number * seconds_apart
                pages.add_lead(form, world.account(id_).objects["ads"][ad], at=at)

    def load(work: str, interface: str) -> tuple[str, str, float]:
        cpu = agency.sync_tables(work, interface, "leads", "leads")
        stored = _count(agency.rows("leads").drop_nulls("account_id"))
        _expect("Leads", stored, sum(map(len, pages.leads.values())))
        return work, interface, cpu

    agency.configure(extra_tables=["leads"], automation={"leads_cron": "*/5 * * * *"})
    add(_LEADS, 10_000)
    yield load("the leads' first load", _COMMAND)
    for interface in _INTERFACES:
        add(2, 0)
        yield load("new leads", interface)
