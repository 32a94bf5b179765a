"""Every command, and the IO manager, with the lake on S3."""

import gc
import json
import os
from datetime import UTC, datetime
from uuid import uuid4

import boto3
import dagster as dg
import deltalake
import polars as pl
import pytest

from meta_ads_dagster import DeltaIOManager, build_definitions
from meta_ads_dagster.demo import LEAD_SCOPES
from meta_ads_dagster.lake.memory import remembering_tables
from meta_ads_dagster_tests.cluster.processes import free_port
from meta_ads_dagster_tests.cluster.s3 import BUCKET, CREDENTIALS, SECRET_KEY, SESSION_TOKEN
from meta_ads_dagster_tests.lake.overlap import names_account

REPORT = "basic_campaign_report"
WRONG_KEY_ID = "WRONGKEYID"
SECRETS = [*CREDENTIALS.values(), WRONG_KEY_ID]
COMMANDS = [
    ["sync"],
    ["status"],
    ["sql", f"SELECT count(*) FROM {REPORT}"],
    ["check"],
    ["maintain"],
    ["purge", "--accounts", "1234567890", "--yes"],
]


@pytest.fixture
def workspace(make_workspace, s3):
    lake = f"s3://{BUCKET}/{uuid4().hex}"
    workspace = make_workspace(
        accounts=2, ads=3, days=5, now=None, tables=["campaigns", REPORT], lake=lake
    )

    def table(path):
        options = s3.location | CREDENTIALS
        return pl.read_delta(deltalake.DeltaTable(f"{lake}/{path}", storage_options=options))

    workspace.lake, workspace.table = lake, table
    return workspace


def files_in(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("address_in", ["variables", "storage_options"])
def test_every_command(workspace, s3, address_in):
    os.environ.update(CREDENTIALS)
    if address_in == "variables":
        os.environ.update(s3.location)
    else:
        workspace.configure(storage_options=s3.location | {"max_retries": 3})
    kept, purged = workspace.world.account_ids

    workspace.run("check")
    for account in (kept, purged):
        workspace.sync("--accounts", account)
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(2), "123.45")
    workspace.sync("--accounts", kept)
    workspace.assert_true()

    status = workspace.run("status", "--json")
    assert all(name in status for name in (REPORT, kept, purged))
    answer = workspace.run("sql", "--format=json", f"SELECT sum(impressions) AS n FROM {REPORT}")
    assert json.loads(answer) == [{"n": workspace.table(REPORT)["impressions"].sum()}]
    workspace.run("maintain")
    workspace.assert_true()

    workspace.run("purge", "--accounts", purged, "--yes")
    workspace.assert_true(accounts=[kept])
    store = boto3.resource("s3", "us-east-1", endpoint_url=s3.url)
    files = store.Bucket(BUCKET).objects.filter(Prefix=workspace.lake.rpartition("/")[2])
    content = {file.key: file.get()["Body"].read() for file in files}
    assert [key for key in content if names_account(key, content[key], purged)] == []
    data = [content[key] for key in content if "_delta_log" not in key]
    assert {id_ for file in data for id_ in pl.read_parquet(file)["account_id"]} == {"", kept}
    assert [file.name for file in workspace.folder.iterdir()] == ["meta_ads.yaml"]


def test_a_former_accounts_rows_outlast_a_404(workspace, s3):
    os.environ.update(s3.variables)
    workspace.sync()
    workspace.configure(accounts=[workspace.account])
    bucket = boto3.resource("s3").Bucket(BUCKET)
    folder = f"{workspace.lake.rpartition('/')[2]}/{REPORT}/report_month"
    files = {file.key: file.get()["Body"].read() for file in bucket.objects.filter(Prefix=folder)}
    bucket.objects.filter(Prefix=folder).delete()

    workspace.sync()
    assert "damaged or missing" in workspace.run("status", "--strict", status=1)
    for key, content in files.items():
        bucket.put_object(Key=key, Body=content)
    workspace.sync()

    workspace.assert_true()
    workspace.run("status", "--strict")


@pytest.mark.parametrize("key_id", [CREDENTIALS["AWS_ACCESS_KEY_ID"], WRONG_KEY_ID])
def test_credentials_in_storage_options_stay_out_of_dagster(workspace, s3, key_id):
    os.environ.update(MY_ID=key_id, MY_KEY=SECRET_KEY, MY_TOKEN=SESSION_TOKEN)
    secrets = dict(zip(CREDENTIALS, map(dg.EnvVar, ["MY_ID", "MY_KEY", "MY_TOKEN"]), strict=True))
    io_manager = DeltaIOManager(root_uri=workspace.lake, storage_options=s3.location | secrets)

    @dg.asset(ins={"rows": dg.AssetIn(["meta_ads", REPORT])})
    def row_count(rows: pl.DataFrame) -> int:
        return rows.height

    defs = dg.Definitions.merge(
        build_definitions(io_manager=io_manager), dg.Definitions([row_count])
    )
    days = {"start": workspace.world.first_day, "end": datetime.now(UTC).date()}
    with dg.instance_for_test(temp_dir=str(workspace.folder)) as instance:
        result = defs.resolve_implicit_global_asset_job_def().execute_in_process(
            instance=instance,
            tags={f"dagster/asset_partition_range_{end}": str(day) for end, day in days.items()},
            raise_on_error=False,
        )
    stored = files_in(workspace.folder)
    assert result.success == (key_id != WRONG_KEY_ID)
    if result.success:
        workspace.assert_true()
        # Late in the UTC day, an account in the east already has rows of the next one.
        in_range = workspace.table(REPORT).filter(pl.col("date_start") <= days["end"])
        assert result.output_for_node("row_count") == in_range.height > 0
    else:
        assert b"InvalidAccessKeyId" in stored
    assert [secret for secret in SECRETS if secret.encode() in stored] == []


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"AWS_ACCESS_KEY_ID": WRONG_KEY_ID}, "InvalidAccessKeyId"),
        ({"META_ADS_LAKE": "s3://no-such-bucket/ads"}, "NoSuchBucket"),
    ],
    ids=["wrong key", "no bucket"],
)
def test_a_lake_that_refuses_is_an_error_at_once(workspace, s3, command, mistake, cause):
    os.environ.update(s3.variables | mistake)
    s3.take_requests()
    output = workspace.run(*command, status=1)
    assert cause in output
    assert "Check that the bucket exists" in " ".join(output.split())
    assert [secret for secret in SECRETS if secret in output] == []
    assert len(s3.take_requests()) <= 10
    assert command == ["check"] or not workspace.meta.calls


def test_a_server_that_is_down_is_an_error(workspace, s3):
    os.environ.update(s3.variables, AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}")
    assert "Connection refused" in workspace.sync(status=1)


def test_an_erased_lead_leaves_the_bucket_and_stays_away(workspace, s3):
    os.environ.update(s3.variables)
    workspace.configure(tables=["leads"])
    workspace.meta.scopes, pages = LEAD_SCOPES, workspace.meta.pages
    form = pages.add_form(pages.add_page())
    erased, kept = pages.add_lead(form), pages.add_lead(form)
    workspace.sync()
    workspace.run("purge", "--lead", erased["id"], "--yes")
    workspace.sync("--tables", "leads")

    prefix = f"{workspace.lake.rpartition('/')[2]}/leads/part-"
    [file] = boto3.resource("s3").Bucket(BUCKET).objects.filter(Prefix=prefix)
    assert pl.read_parquet(file.get()["Body"].read())["id"].to_list() == [kept["id"]]


def test_a_remembered_log_outlives_the_lake_object_that_fetched_it(workspace, s3):
    os.environ.update(CREDENTIALS | s3.location)
    workspace.sync()
    io_manager = DeltaIOManager(root_uri=workspace.lake)
    with remembering_tables():
        version = io_manager.lake.open(REPORT).version
        gc.collect()
        assert io_manager.lake.open(REPORT).version == version
