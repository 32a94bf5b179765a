"""The mirror, in a real PostgreSQL server."""

import json
import os
import re
import shutil
from decimal import Decimal
from hashlib import sha256
from uuid import uuid4

import dagster as dg
import deltalake
import polars as pl
import psycopg
import pytest

from meta_ads_dagster import MetaAds, build_definitions
from meta_ads_dagster.demo import LEAD_SCOPES
from meta_ads_dagster.operations.selection import mirrored_tables
from meta_ads_dagster.tools.mirror import postgres
from meta_ads_dagster.tools.mirror.values import postgres_name
from meta_ads_dagster_tests.cluster.postgres import postgres_server
from meta_ads_dagster_tests.cluster.processes import free_port, wait_for
from meta_ads_dagster_tests.orchestration.automation.test_daemon import daemon
from meta_ads_dagster_tests.pages import examples
from meta_ads_dagster_tests.tools.importing.test_import import history, write

PASSWORD = "hunter2-hunter2"
FEW = ["campaigns", "ad_sets", "ads", "basic_ad_report", "ad_performance_daily", "ad_directory"]
SPEND = "SELECT sum(spend) FROM meta_ads.ad_performance_daily"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    port = free_port()
    with postgres_server(port, tmp_path_factory.mktemp("postgres") / "log") as outage:
        yield f"postgresql://dagster:{PASSWORD}@127.0.0.1:{port}", outage


@pytest.fixture(autouse=True)
def _database(server, _own_environment):
    with psycopg.connect(f"{server[0]}/dagster", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {(name := f'd{uuid4().hex}')}")
    os.environ["META_ADS_MIRROR_URL"] = f"{server[0]}/{name}"


def sql(statement):
    with psycopg.connect(os.environ["META_ADS_MIRROR_URL"]) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def assert_mirrored(workspace):
    for config in mirrored_tables(MetaAds().settings):
        stored = workspace.table(config.path)
        columns = ", ".join(f'"{postgres_name(name)}"' for name in stored.columns)
        copied = sql(f"SELECT {columns} FROM meta_ads.{postgres_name(config.path)}")
        key = [stored.columns.index(name) for name in config.table.key]
        by_key = lambda row, key=key: [row[position] for position in key]  # noqa: E731
        assert sorted(copied, key=by_key) == sorted(stored.rows(), key=by_key), config.path


def row_versions():
    """PostgreSQL's number for the transaction that wrote each account's day."""
    query = "SELECT DISTINCT account_id, date_start, xmin::text FROM meta_ads.ad_performance_daily"
    return set(sql(query))


def test_it_equals_the_lake_through_changes_an_outage_and_a_purge(make_workspace, server):
    workspace = make_workspace(accounts=2, steady=True)
    world, (first, second) = workspace.world, workspace.world.account_ids
    workspace.sync()
    assert_mirrored(workspace)
    assert sql(SPEND) == [(sum(world.true_frame(id_)["spend"].sum() for id_ in (first, second)),)]
    assert ("basic_ad_report",) not in sql("SELECT tablename FROM pg_tables")
    sql("CREATE VIEW everything AS SELECT * FROM meta_ads.ad_performance_daily")
    sql("GRANT SELECT ON meta_ads.ad_performance_daily TO PUBLIC")

    before = row_versions()
    world.restate_spend(first, workspace.ad, workspace.day(3), Decimal("61.07"))
    workspace.wait(hours=1)
    workspace.sync()
    assert_mirrored(workspace)
    assert [row[:2] for row in row_versions() - before] == [(first, workspace.day(3))]

    before = row_versions()
    world.edit(first, workspace.ad, name='Renamed, "twice"\n\\.\n')
    workspace.wait(hours=1)
    workspace.sync()
    assert_mirrored(workspace)
    assert {account for account, *_ in row_versions() - before} == {first}

    workspace.configure(conversions={"visits": ["landing_page_view"]})
    workspace.sync()
    assert_mirrored(workspace)
    assert sql("SELECT sum(visits) > 0 FROM meta_ads.ad_performance_daily") == [(True,)]
    assert sql("SELECT sum(spend) FROM everything") == sql(SPEND)
    granted = "SELECT has_table_privilege('public', 'meta_ads.ad_performance_daily', 'SELECT')"
    assert sql(granted) == [(True,)]

    with server[1]():
        for days_back in (2, 5):
            world.restate_spend(first, workspace.ad, workspace.day(days_back), Decimal("58.01"))
            workspace.wait(hours=1)
            output = workspace.sync(status=1)
            assert "The mirror was not updated" in output
            assert "days match Meta" in output
            assert PASSWORD not in output
        loaded = workspace.table("ad_performance_daily").filter(account_id=first)
        assert loaded["spend"].sum() == world.true_frame(first)["spend"].sum()
        workspace.run("maintain")
    assert "ad_performance_daily: " in workspace.run("mirror")
    assert_mirrored(workspace)

    workspace.configure(exclude_accounts=[second])
    workspace.run("purge", "--accounts", second, "--yes")
    assert_mirrored(workspace)
    assert {account for account, *_ in row_versions()} == {first}
    assert set(re.findall(r": (\d+) rows written, (\d+)", workspace.run("mirror"))) == {("0", "0")}


def test_tables_have_keys_exact_decimals_and_comments(make_workspace):
    others = ["basic_ad_report", "account_totals", "creative_thumbnails", "fivetran/basic_ad"]
    workspace = make_workspace(days=3, thumbnails=True, fivetran_schema=True, mirror_tables=others)
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(1), Decimal(3))
    workspace.sync()
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(1), Decimal(4))
    workspace.wait(hours=1)
    workspace.sync()
    assert_mirrored(workspace)
    table = "'meta_ads.ad_performance_daily'::regclass"
    assert ("PRIMARY KEY (date_start, account_id, ad_id)",) in sql(
        f"SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = {table}"
    )
    described = "format_type(atttypid, atttypmod), col_description(attrelid, attnum)"
    [(kind, comment)] = sql(
        f"SELECT {described} FROM pg_attribute WHERE attrelid = {table} AND attname = 'spend'"
    )
    assert (kind, "may be summed" in comment) == ("numeric(24,6)", True)
    assert sql(f"SELECT obj_description({table})")[0][0].startswith("One row")


@pytest.mark.parametrize(
    "damage",
    ["DROP TABLE {}", "TRUNCATE {}", "ALTER TABLE {} DROP spend", "DROP SCHEMA {} CASCADE"],
)
def test_what_was_dropped_is_refilled(make_workspace, damage):
    workspace = make_workspace(days=3, tables=FEW)
    workspace.sync()
    sql(damage.format("meta_ads" if "SCHEMA" in damage else "meta_ads.ad_performance_daily"))
    workspace.run("mirror")
    assert_mirrored(workspace)


def test_it_follows_another_writer_and_a_restored_lake(make_workspace):
    workspace = make_workspace(days=6, steady=True, tables=FEW)
    workspace.sync()
    shutil.copytree(workspace.lake, "backup")
    url = os.environ["META_ADS_MIRROR_URL"]
    for days_back in (2, 3):
        shutil.rmtree(workspace.lake)
        shutil.copytree("backup", workspace.lake)
        # The second time, the table reaches the same version with other rows.
        day = workspace.day(days_back)
        workspace.world.restate_spend(workspace.account, workspace.ad, day, Decimal("70.01"))
        del os.environ["META_ADS_MIRROR_URL"]
        workspace.sync("--from", day, "--to", day)
        os.environ["META_ADS_MIRROR_URL"] = url
        workspace.run("mirror")
        assert_mirrored(workspace)
    deltalake.DeltaTable(workspace.lake / "ad_directory").delete(f"ad_id = '{workspace.ad}'")
    workspace.run("mirror")
    assert_mirrored(workspace)


def test_an_import_reaches_it(make_workspace):
    workspace = make_workspace(days=2, tables=FEW)
    workspace.sync()
    workspace.run(
        "import", "fivetran", write(workspace.folder / "old", **history(workspace.account))
    )
    assert sql(f"{SPEND} WHERE date_start < '2017-01-01'") == [(Decimal("30.30"),)]


def test_a_table_that_is_not_ours_is_never_touched(make_workspace):
    workspace = make_workspace(days=3, tables=FEW)
    sql("CREATE SCHEMA meta_ads; CREATE TABLE meta_ads.ad_directory AS SELECT 7 AS mine")
    assert "meta_ads.ad_directory was not created by meta-ads" in workspace.sync(status=1)
    assert sql("SELECT * FROM meta_ads.ad_directory") == [(7,)]
    spend = sql(SPEND)
    assert spend == [(workspace.table("ad_performance_daily")["spend"].sum(),)]

    sql("CREATE TABLE meta_ads.backup (LIKE meta_ads.ad_performance_daily INCLUDING ALL)")
    sql("INSERT INTO meta_ads.backup SELECT * FROM meta_ads.ad_performance_daily")
    workspace.run("mirror", status=1)
    workspace.configure(lake="other", start_date=workspace.day(0))
    assert f"is a copy of {workspace.lake}/ad_performance_daily" in workspace.sync(status=1)
    assert sql(SPEND) == sql("SELECT sum(spend) FROM meta_ads.backup") == spend


def test_narrower_settings_keep_the_other_copies_up_to_date(make_workspace):
    workspace = make_workspace(accounts=2, days=3, tables=FEW, mirror_tables=["ads"])
    workspace.sync()
    workspace.configure(tables=["campaigns"], mirror_tables=None)
    workspace.sync()
    workspace.run("purge", "--accounts", workspace.world.account_ids[1], "--yes")
    assert sql("SELECT DISTINCT account_id FROM meta_ads.ads") == [(workspace.account,)]
    workspace.configure(tables=FEW, mirror_tables=["ads"])
    assert_mirrored(workspace)


@pytest.fixture
def with_leads(make_workspace):
    """Eve's and Bob's leads are in the mirror."""
    options = {"mirror_tables": ["leads"], "meta": {"scopes": LEAD_SCOPES}}
    workspace = make_workspace(ads=2, days=2, tables=[*FEW, "leads"], **options)
    pages, ad = workspace.meta.pages, workspace.world.true_objects(workspace.account, "ads")[0]
    form = pages.add_form(pages.add_page())
    for name in ("eve", "bob"):
        pages.add_lead(form, ad, {"email": [f"{name}@x.example"]})
    workspace.sync()
    return workspace


def emails_in(schema):
    return sorted(each for (each,) in sql(f"SELECT email FROM {schema}.leads WHERE email ~ '@x'"))


def test_erasures_reach_an_earlier_schema_and_leads_go_only_while_named(with_leads):
    with_leads.configure(mirror_schema="BI")
    with_leads.run("purge", "--lead", "eve@x.example", "--yes")
    assert emails_in("meta_ads") == emails_in("bi") == ["bob@x.example"]

    # Leads are turned off, and their name under mirror_tables is forgotten.
    with_leads.configure(tables=FEW)
    assert build_definitions().resolve_job_def("meta_ads_sync")
    with_leads.world.restate_spend(with_leads.account, with_leads.ad, with_leads.day(1), 77)
    with_leads.wait(hours=1)
    assert "mirror_tables: The table leads is not enabled" in with_leads.sync(status=1)
    assert emails_in("meta_ads") == emails_in("bi") == []
    assert_mirrored(with_leads)


def test_a_users_foreign_key_loses_only_the_rows_of_the_erased(with_leads):
    sql("CREATE TABLE crm (id text REFERENCES meta_ads.leads ON DELETE CASCADE, email text)")
    sql("INSERT INTO crm SELECT id, email FROM meta_ads.leads WHERE email ~ '@x'")
    with_leads.run("purge", "--lead", "eve@x.example", "--yes")
    with_leads.configure(tables=dict.fromkeys(FEW) | {"leads": {"hash": ["email"]}})
    with_leads.sync()
    hashed = sql("SELECT l.email FROM meta_ads.leads l JOIN crm USING (id)")
    assert hashed == [(sha256(b"bob@x.example").hexdigest(),)]
    with_leads.configure(mirror_tables=None)
    assert "crm has a foreign key" in with_leads.run("mirror", status=1)
    assert sql("SELECT email FROM crm") == [("bob@x.example",)]


def test_a_reader_sees_the_old_rows_until_all_new_ones_are_there(make_workspace, monkeypatch):
    workspace = make_workspace(days=4, steady=True, tables=FEW)
    workspace.sync()
    before, seen = sql(SPEND), []

    def fail_after_the_delete(*_):
        seen.append(sql(SPEND))
        raise OSError("No more rows")

    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(2), Decimal(55))
    workspace.wait(hours=1)
    with monkeypatch.context() as patch:
        patch.setattr(postgres, "for_copy", fail_after_the_delete)
        workspace.sync(status=1)
    assert seen == [before] == [sql(SPEND)]
    workspace.run("mirror")
    assert sql(SPEND) != before
    assert_mirrored(workspace)


def test_the_docs_role_reads_every_table_even_one_that_is_refilled(make_workspace):
    workspace = make_workspace(days=2, tables=FEW)
    workspace.sync()
    sql(*examples("connecting.md", "sql"))
    sql("DROP TABLE meta_ads.ad_performance_daily")
    workspace.run("mirror")
    spend = sql(SPEND)
    os.environ["META_ADS_MIRROR_URL"] = os.environ["META_ADS_MIRROR_URL"].replace(
        "dagster:", "dashboards:"
    )
    assert sql(SPEND) == spend
    assert sql("SELECT count(*) FROM meta_ads.ad_directory") == [(4,)]
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        sql("DELETE FROM meta_ads.ad_directory")


def test_odd_values_arrive():
    texts = ["", None, "\\N", "\\.", 'a"b,\r\n', "é😀", "\\u0000", "a\0b"]
    rows = pl.DataFrame({"text": texts, "list": [None if t is None else [t] for t in texts]})
    csv = rows.select(postgres.for_copy(*each) for each in rows.schema.items()).write_csv()
    sql("CREATE TABLE odd (text text, list jsonb)")
    with (
        psycopg.connect(os.environ["META_ADS_MIRROR_URL"]) as connection,
        connection.cursor().copy("COPY odd FROM STDIN (FORMAT csv, HEADER)") as copy,
    ):
        copy.write(csv)
    stored = [*texts[:-1], "a\ufffdb"]
    expected = [(text, None if text is None else json.dumps([text])) for text in stored]
    assert [(t, v and json.dumps(v)) for t, v in sql("SELECT * FROM odd")] == expected


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://dagster:hunter2@hunter2@127.0.0.1:{port}/dagster",
        "postgresql://dagster:hunter2%zz@127.0.0.1:{port}/absent",
        "postgresql://dagster:hunter2/127.0.0.1/dagster",
        "mysql://dagster:hunter2@127.0.0.1:{port}/dagster",
        "hunter2",
    ],
)
def test_no_error_shows_the_password(make_workspace, server, url):
    workspace = make_workspace(days=1, tables=["ads"])
    os.environ["META_ADS_MIRROR_URL"] = url.format(port=server[0].rpartition(":")[2])
    output = workspace.sync(status=1)
    assert "META_ADS_MIRROR_URL" in output
    assert "hunter2" not in output


def run(instance, job, **options):
    job = build_definitions().resolve_job_def(job)
    return job.execute_in_process(instance=instance, raise_on_error=False, **options)


def tick(instance):
    """The run that the sensor asks for, if any."""
    definitions = build_definitions()
    sensor = definitions.resolve_sensor_def("meta_ads_update_mirror")
    with dg.build_sensor_context(
        instance, definitions=definitions, resources=definitions.resources
    ) as context:
        for request in sensor.evaluate_tick(context).run_requests:
            return run(instance, "meta_ads_mirror", tags=request.tags)
    return None


def test_the_sensor_follows_an_erasure_elsewhere_and_refills_a_table(with_leads, monkeypatch):
    with dg.DagsterInstance.ephemeral() as instance:
        assert tick(instance).success
        with monkeypatch.context() as patch:
            patch.delenv("META_ADS_MIRROR_URL")
            with_leads.sync("--tables", "campaigns", status=1)
        assert tick(instance) is None
        with monkeypatch.context() as patch:
            patch.delenv("META_ADS_MIRROR_URL")
            with_leads.run("purge", "--lead", "eve@x.example", "--yes", status=1)
        assert tick(instance).success
        assert emails_in("meta_ads") == ["bob@x.example"]
        sql("DROP TABLE meta_ads.leads")
        with_leads.wait(minutes=61)
        assert tick(instance).success
        assert emails_in("meta_ads") == ["bob@x.example"]


def test_a_real_daemon_fills_it(make_workspace, monkeypatch):
    workspace = make_workspace(days=3, now=None, tables=FEW)
    with monkeypatch.context() as patch:
        patch.delenv("META_ADS_MIRROR_URL")
        workspace.sync()
    ended = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]
    runs = dg.RunsFilter(job_name="meta_ads_mirror", statuses=ended)
    with daemon(workspace.folder) as instance:
        [first] = wait_for(lambda: instance.get_runs(runs), "the mirror's run", seconds=300)
    assert (first.is_success, first.tags["dagster/sensor_name"]) == (True, "meta_ads_update_mirror")
    assert_mirrored(workspace)


def test_dagster_mirrors_after_a_sync_in_which_an_account_failed(make_workspace, server):
    workspace = make_workspace(accounts=2, days=3, tables=FEW)
    workspace.world.deny(workspace.world.account_ids[1])
    with dg.DagsterInstance.ephemeral() as instance:
        assert tick(instance) is None
        assert not run(instance, "meta_ads_sync", partition_key=str(workspace.day(1))).success
        with server[1]():
            failed = tick(instance)
            assert not failed.success
            assert PASSWORD not in repr(instance.all_logs(failed.run_id))
        assert tick(instance) is None
        workspace.wait(minutes=11)
        events = tick(instance).get_asset_materialization_events()
        assert {event.asset_key.to_user_string() for event in events} == {
            "meta_ads/mirror/ad_directory",
            "meta_ads/mirror/ad_performance_daily",
        }
        assert tick(instance) is None
    assert_mirrored(workspace)
    assert [row[:2] for row in row_versions()] == [(workspace.account, workspace.day(1))]


def test_a_new_hash_keep_days_and_an_erasure_reach_mirrored_leads(make_workspace):
    workspace = make_workspace(ads=2, days=2, tables=["leads"], meta={"scopes": LEAD_SCOPES})
    pages, now = workspace.meta.pages, workspace.world.clock()
    form = pages.add_form(pages.add_page())
    own = workspace.world.true_objects(workspace.account, "ads")[0]
    # The leads of a stranger's ad have no account.
    for ad, side in ((own, "own"), ({"id": "1"}, "other")):
        for name, days in (("old", 20), ("eve", 1), ("bob", 1)):
            answers = {"email": [f"{name}@{side}.example"], "note": ["=1+1\0"]}
            pages.add_lead(form, ad, answers, now - days * 86_400)
    workspace.sync()
    assert sql("SELECT to_regclass('meta_ads.leads')") == [(None,)]

    def emails():
        rows = sql("SELECT id, account_id, email, answers->0->>'value' FROM meta_ads.leads")
        stored = workspace.table("leads").select("id", "account_id", "email", again="email")
        assert sorted(rows) == sorted(stored.rows())
        return sorted(row[2] or "" for row in rows)

    workspace.configure(mirror_tables=["leads"])
    workspace.sync()
    assert len(set(emails())) == 6

    workspace.run("purge", "--lead", "eve@own.example", "--lead", "eve@other.example", "--yes")
    bobs = ["bob@other.example", "bob@own.example"]
    assert emails() == [*bobs, "old@other.example", "old@own.example"]

    workspace.configure(tables={"leads": {"keep_days": 10}})
    workspace.sync()
    assert emails() == ["", "", *bobs]

    workspace.configure(tables={"leads": {"keep_days": 10, "hash": ["email"]}})
    for arguments in ((), ("--full-refresh",)):
        workspace.sync(*arguments)
        assert emails() == ["", "", *sorted(sha256(each.encode()).hexdigest() for each in bobs)]
