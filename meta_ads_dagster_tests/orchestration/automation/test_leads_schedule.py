"""`leads_cron` reads only the leads, beside the other runs."""

import pytest

from meta_ads_dagster.demo import LEAD_SCOPES
from meta_ads_dagster.orchestration.run_scope import GROUP_TAG, REFRESH_TAG


@pytest.mark.slow
def test_it_reads_only_the_leads_and_leaves_no_repair(make_workspace, make_ticker):
    workspace = make_workspace(
        accounts=2,
        ads=2,
        days=2,
        tables=["leads", "basic_ad_report"],
        automation={"leads_cron": "*/5 * * * *", "accounts_per_run": 1},
        meta={"scopes": LEAD_SCOPES},
    )
    pages = workspace.meta.pages
    form = pages.add_form(pages.add_page())
    workspace.sync()
    workspace.wait(minutes=5)
    lead, ticker = pages.add_lead(form), make_ticker()
    workspace.meta.calls.clear()

    [request] = ticker.schedule("leads")
    [run] = ticker.run([request])
    assert run.success
    assert workspace.table("leads")["id"].to_list() == [lead["id"]]
    assert [call.edge for call in workspace.meta.calls] == ["accounts", "leadgen_forms", "leads"]
    assert not ticker.sensor("repair")
    # It neither waits for a refresh nor passes for one, which would send the heartbeat.
    assert request.tags[GROUP_TAG] != ticker.schedule("refresh")[0].tags[GROUP_TAG]
    assert REFRESH_TAG not in request.tags


@pytest.mark.slow
def test_it_records_and_checks_no_other_table(make_workspace, make_ticker):
    options = {"automation": {"leads_cron": "*/5 * * * *"}, "meta": {"scopes": LEAD_SCOPES}}
    workspace = make_workspace(ads=2, days=2, tables=["leads"], **options)
    ticker = make_ticker()
    ticker.run(ticker.schedule("refresh"))
    workspace.wait(minutes=5)
    [run] = ticker.run(ticker.schedule("leads"))
    assert {each.asset_key.path[-1] for each in run.get_asset_check_evaluations()} == {"leads"}


@pytest.mark.slow
def test_an_app_in_development_mode_is_alerted(make_workspace, make_ticker, webhook):
    meta = {"scopes": LEAD_SCOPES}
    workspace = make_workspace(ads=8, days=9, steady=True, tables=["leads"], meta=meta)
    workspace.meta.pages.in_development = True
    workspace.sync()
    ticker = make_ticker()
    ticker.sensor("alerts")
    assert "Meta gives fewer leads than it counts" in ticker.tick.skip_message
    assert "development mode" in str(webhook.received)
