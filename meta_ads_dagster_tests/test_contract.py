"""What holds for every table of the catalog."""

import deltalake
import pytest
from polars.testing import assert_frame_equal

from meta_ads_dagster.catalog.objects import OBJECTS, THUMBNAILS
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.demo import PROFILES, SIGNED_FIELDS
from meta_ads_dagster.graph.client import GraphClient

EVERY_TABLE = [
    name
    for name, table in (OBJECTS | REPORTS).items()
    if table != THUMBNAILS and table.has_fixed_accounts
]


@pytest.mark.slow
def test_every_table_mirrors_meta(make_workspace):
    workspace = make_workspace(accounts=2, ads=6, days=10, tables=EVERY_TABLE)
    workspace.configure(
        start_date=workspace.day(13)
    )  # The objects were made before their first delivery.
    workspace.sync()
    workspace.assert_true()
    first = {name: workspace.table(name) for name in [*EVERY_TABLE, "account_totals"]}
    for name, rows in first.items():
        assert set(rows["account_id"]) == set(workspace.world.account_ids), name
        table = deltalake.DeltaTable(workspace.lake / name)
        assert table.protocol()[:2] == (1, 2), name
        assert all(field.metadata["comment"] for field in table.schema().fields), name

    workspace.wait(minutes=5)
    workspace.sync()
    for name, before in first.items():
        after = workspace.table(name)
        if name in REPORTS or name in ("campaigns", "account_totals"):
            assert after.equals(before)
            assert deltalake.DeltaTable(workspace.lake / name).version() == 1
        # Meta signs media links anew on every read, also inside a creative's specs.
        changing = {"_read_at", *SIGNED_FIELDS, "object_story_spec", "asset_feed_spec"}
        same = [column for column in before.columns if column not in changing]
        key = ["account_id", *{"id", "insight_id", "date_start"}.intersection(same)]
        assert_frame_equal(after.select(same).sort(key), before.select(same).sort(key))

    other_ad = workspace.table("basic_ad_report").filter(
        date_start=workspace.day(2), account_id=workspace.account
    )
    withdrawn = next(ad for ad in other_ad["ad_id"] if ad != workspace.ad)
    workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(3), "123.45")
    workspace.world.withdraw(workspace.account, withdrawn, workspace.day(2))
    workspace.world.edit(workspace.account, workspace.ad, name="Renamed")
    workspace.sync("--from", workspace.world.first_day)
    workspace.assert_true()
    report = workspace.table("basic_ad_report")
    assert report.filter(ad_id=withdrawn, date_start=workspace.day(2)).is_empty()
    assert (
        float(report.filter(ad_id=workspace.ad, date_start=workspace.day(3))["spend"].item())
        == 123.45
    )


@pytest.mark.slow
def test_the_default_tables_load_within_a_new_apps_limits(make_workspace):
    workspace = make_workspace(ads=12, days=45, meta=PROFILES["realistic"]())
    meta, clock = workspace.meta, GraphClient.clock
    meta.clock, meta.sleep = clock.now, lambda seconds: None
    calls = []

    for _ in range(2):
        workspace.sync()
        calls += meta.calls
        assert sum(call.status != 200 for call in meta.calls) < 0.05 * len(meta.calls)
        workspace.assert_true()
        workspace.world.restate_spend(workspace.account, workspace.ad, workspace.day(3), "123.45")
        workspace.wait(hours=6)

    assert meta.quota.blocked_calls == 0
    assert any(call.kind == "start_job" for call in calls)
