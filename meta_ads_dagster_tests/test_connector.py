"""`MetaAds`, used as a notebook would use it."""

import asyncio
import os

import polars as pl
import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.ledger.store import load_ledger
from meta_ads_dagster.operations.sync import prepare_sync
from meta_ads_dagster.operations.sync_result import judge_sync
from meta_ads_dagster.planning.request import Mode


@pytest.mark.slow
def test_every_method_works_while_an_event_loop_is_running(make_workspace):
    workspace = make_workspace(accounts=2, ads=2, days=4, steady=True)
    (workspace.folder / "meta_ads.yaml").unlink()
    first, second = workspace.world.account_ids
    true_spend = sum(
        float(row["spend"])
        for row in workspace.world.true_insights(
            first, level="account", since=workspace.day(2), until=workspace.day(1), fields=["spend"]
        )
    )

    async def notebook():
        before = dict(os.environ)
        meta = MetaAds(workspace.config | {"tables": ["campaigns", "basic_ad_report"]})
        assert meta.check().ok
        assert [run.reads_objects for run in meta.plan().runs] == [True, False]

        result = meta.sync(
            tables="basic_ad_report",
            accounts=[first],
            since=workspace.day(2),
            until=workspace.day(1),
        )
        assert (result.ok, result.verdict) == (True, "All 2 days match Meta in 1 account.")
        assert meta.status().needs_attention
        scanned = meta.scan("basic_ad_report").select(pl.col("spend").sum()).collect().item()
        assert float(scanned) == pytest.approx(true_spend)
        assert meta.sql("SELECT sum(spend) FROM basic_ad_report").item() == scanned

        workspace.world.deny(second)
        result = meta.sync()
        assert not result.ok
        assert second in result.failures[0]
        assert not any(each.error for each in meta.maintain())
        assert sum(each.rows for each in meta.purge(first) if each.path == "basic_ad_report") == 8
        assert dict(os.environ).keys() - before.keys() <= {"DELTARS_MAX_CONCURRENT_WRITERS"}

    asyncio.run(notebook())


@pytest.mark.parametrize(
    "options",
    [{"until": "2027-01-01"}, {"audit": True, "full_refresh": True}, {"tables": ["nope"]}],
)
def test_arguments_that_cannot_work_raise_before_any_call(make_workspace, options):
    workspace = make_workspace(days=1)
    with pytest.raises(SettingsError):
        MetaAds().sync(**options)
    assert workspace.meta.calls == []


def test_a_today_that_was_never_read_does_not_count_as_matching(make_workspace):
    workspace = make_workspace(ads=1, days=3, tables=["basic_campaign_report"])
    meta = MetaAds()
    assert meta.sync().verdict == "All 3 days match Meta."
    workspace.wait(days=1)
    ledger = load_ledger(meta.lake)
    sync = prepare_sync(meta.settings, meta.lake, ledger, Mode.ACCEPT, None, [], None, None)
    result = judge_sync(sync, sync.planner())
    assert result.verdict == "All 3 days match Meta."
