"""A sync's copy of a log on S3, beside other writers."""

import os
from uuid import uuid4

import boto3
import deltalake
import polars as pl
import pytest
from deltalake.exceptions import CommitFailedError

from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.lake.memory import remembering_tables
from meta_ads_dagster.lake.rows import stored_rows
from meta_ads_dagster.lake.scope import NO_SCOPE
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.lake.user_tables import write_user_table
from meta_ads_dagster_tests.cluster.processes import free_port
from meta_ads_dagster_tests.cluster.s3 import BUCKET, KEY_ID, SECRET_KEY
from meta_ads_dagster_tests.lake.example import DAYS, PATH, full, stored, write
from meta_ads_dagster_tests.lake.overlap import elsewhere


@pytest.fixture
def lake(s3):
    os.environ.update(s3.variables)
    with remembering_tables():
        yield Lake(f"s3://{BUCKET}/{uuid4().hex}")


@pytest.fixture
def objects(s3, lake):
    bucket = boto3.resource("s3").Bucket(BUCKET)
    folder = lake.uri(PATH).removeprefix(f"s3://{BUCKET}/")
    return lambda prefix="": bucket.objects.filter(Prefix=f"{folder}/{prefix}")


def clicks(snapshot):
    return set(stored_rows(snapshot).collect()["clicks"])


def test_two_writers_take_turns_across_checkpoints(lake, objects):
    expected = {}
    for minute in range(14):
        rows = {(str(minute % 3 + 1), DAYS[minute % 5], "a"): minute}
        expected |= rows
        if minute % 3:
            write(lake, rows)
        else:
            elsewhere(write, lake, rows)
        assert stored(lake) == expected
    assert len([each for each in objects("_delta_log") if "checkpoint.parquet" in each.key]) == 3


def test_a_commit_never_replaces_a_rivals(lake):
    write(lake, full(1))
    opened = lake.open(PATH)
    elsewhere(write, lake, full(2))
    with pytest.raises(CommitFailedError):
        opened.commit_files([])
    assert clicks(lake.open(PATH)) == {2}
    assert stored(lake) == full(2)


def test_a_commit_to_a_deleted_table_leaves_no_log_behind(lake, objects):
    write(lake, full(1))
    opened = lake.open(PATH)
    objects().delete()
    with pytest.raises(CommitFailedError):
        opened.commit_files([])
    assert list(objects()) == []


def test_a_table_that_was_deleted_or_replaced_is_seen_as_it_is(lake, objects):
    first = write(lake, full(1)).identity
    lake.open(PATH)
    objects().delete()
    elsewhere(write, lake, full(2))
    assert lake.open(PATH).identity != first
    assert clicks(lake.open(PATH)) == {2}
    objects().delete()
    assert lake.open(PATH) is None


def test_data_files_without_a_log_are_no_deleted_table(lake, objects):
    write(lake, full(1))
    objects("_delta_log").delete()
    with pytest.raises(LakeError, match="no _delta_log"):
        write(lake, full(2))


def test_a_users_table_is_upserted_in_the_store(lake):
    for ids in ([1, 2], [2, 3]):
        count = write_user_table(lake, "mine", pl.DataFrame({"id": ids}), "me", key=["id"])
    assert (count, sorted(pl.read_delta(lake.uri("mine"))["id"])) == (3, [1, 2, 3])


@pytest.mark.parametrize("pointer", [b"", b"{", b'{"version": 2}', b'{"version": 900}'])
def test_a_wrong_pointer_to_the_checkpoint_costs_nothing(lake, objects, pointer):
    for minute in range(5):
        elsewhere(write, lake, full(minute))
    [stored_pointer] = objects("_delta_log/_last_checkpoint")
    stored_pointer.put(Body=pointer)
    assert clicks(lake.open(PATH)) == {4}


def test_another_programs_change_shows_although_a_checkpoint_has_followed(lake):
    known = elsewhere(write, lake, full(1)).version
    table = deltalake.DeltaTable(lake.uri(PATH))
    table.delete("account_id = '1'")
    table.alter.set_table_description("Another.")
    table.create_checkpoint()
    opened = lake.open(PATH)
    assert [entry.scope for entry in opened.commits_since(known)] == [None, NO_SCOPE]


@pytest.mark.parametrize(
    ("unset", "options"),
    [
        ("AWS_ENDPOINT_URL", {"endpoint": "{url}"}),
        ("AWS_ENDPOINT_URL", {"AWS_ENDPOINT_URL": "{url}", "aws_endpoint": "{url}"}),
        ("AWS_ENDPOINT_URL", {"AWS_ENDPOINT_URL_S3": "{url}"}),
        ("", {"AWS_BUCKET": "of-another-program"}),
        ("AWS_ALLOW_HTTP", {"allow_http": "true"}),
        ("AWS_ALLOW_HTTP", {"AWS_ALLOW_HTTP": "1", "connect_timeout": "5s"}),
        ("AWS_ACCESS_KEY_ID", {"access_key_id": KEY_ID, "aws_secret_access_key": SECRET_KEY}),
        ("", {"timeout": "60s"}),
        ("", {"max_retries": "2", "retry_timeout": "10s"}),
        ("", {"region": "us-east-1", "AWS_REGION": "us-east-1"}),
        ("", {"conditional_put": "etag", "AWS_S3_ALLOW_UNSAFE_RENAME": "true"}),
    ],
    ids=lambda given: " ".join(given) if isinstance(given, dict) else given,
)
def test_what_deltalake_can_reach_with_its_options_and_variables_the_copy_can(
    lake, s3, unset, options
):
    # A client that missed the address would ask AWS, by way of this dead end.
    os.environ.update(HTTPS_PROXY=f"http://127.0.0.1:{free_port()}", AWS_BUCKET="another")
    os.environ.pop(unset, None)
    lake = Lake(lake.root, {name: value.format(url=s3.url) for name, value in options.items()})
    write(lake, full(1))
    table = deltalake.DeltaTable(lake.uri(PATH), storage_options=lake.storage_options)
    assert pl.DataFrame(table.get_add_actions())["num_records"].sum() == len(full(1))
    assert clicks(elsewhere(lake.open, PATH)) == {1}


def test_a_refresh_fetches_no_file_of_a_table_twice(make_workspace, s3):
    tables = ["campaigns", "basic_ad_report", "ad_performance_daily"]
    root = f"s3://{BUCKET}/{uuid4().hex}"
    workspace = make_workspace(ads=2, days=12, steady=True, now=None, tables=tables, lake=root)
    os.environ.update(s3.variables)
    workspace.sync()
    workspace.world.move_today(workspace.account)
    s3.take_requests()
    workspace.sync()
    requests = [each for each in s3.take_requests() if "/_ledger/" not in each["path"]]
    fetched = [each["path"] for each in requests if each["method"] == "GET"]
    assert any(each["method"] == "PUT" for each in requests)
    assert len(fetched) == len(set(fetched)) > 0
