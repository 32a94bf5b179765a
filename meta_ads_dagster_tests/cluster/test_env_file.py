"""From Python, with the token and the store's keys in `.env` alone."""

import os
from uuid import uuid4

from meta_ads_dagster import MetaAds
from meta_ads_dagster_tests.cluster.s3 import BUCKET, CREDENTIALS

REPORT = "basic_campaign_report"


def test_a_lake_and_an_export_on_s3(make_workspace, s3):
    lake, share = (f"s3://{BUCKET}/{uuid4().hex}" for _ in range(2))
    workspace = make_workspace(ads=1, days=2, now=None, tables=[REPORT], lake=lake)
    workspace.configure(clients={"acme": workspace.account})
    # The address stays in the environment, so that a fault here cannot send a request to AWS.
    os.environ.update(s3.location)
    secrets = CREDENTIALS | {"META_ADS_ACCESS_TOKEN": os.environ.pop("META_ADS_ACCESS_TOKEN")}
    (workspace.folder / ".env").write_text("".join(f"{k}={v}\n" for k, v in secrets.items()))

    meta = MetaAds()
    assert meta.sync().ok
    meta.export("acme", share)

    rows = len(workspace.world.true_insights(workspace.account, level="campaign"))
    assert meta.scan(REPORT).collect().height == rows
    assert MetaAds({"lake": share}).sql(f"SELECT count(*) FROM {REPORT}").item() == rows
    assert meta.sql(f"SELECT count(*) FROM {REPORT}", client="acme").item() == rows
    for format in ("csv", "parquet"):
        assert meta.export("acme", share, format=format, tables=REPORT).rows == {REPORT: rows}
    files = MetaAds({"lake": share}).lake.client.list_with_delimiter()["objects"]
    assert {file["path"] for file in files} == {f"{REPORT}.parquet", "columns.html", ".export.json"}
    assert secrets.keys().isdisjoint(os.environ)
