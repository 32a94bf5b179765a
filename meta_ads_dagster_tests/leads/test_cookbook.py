"""The cookbook's cost per qualified lead, from a CRM's file."""

import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster_tests.pages import examples


@pytest.mark.slow
@pytest.mark.parametrize("hashed", [[], ["email"]])
def test_cost_per_qualified_lead(make_lead_ads, hashed):
    ads = make_lead_ads(ads=5, days=4, now=None)
    workspace = ads.workspace
    tables = {"leads": {"hash": hashed}, "basic_ad_report": None, "ad_performance_daily": None}
    workspace.configure(tables=tables)
    form = ads.pages.add_form(ads.page)
    first, second = ads.ad(form, number=0), ads.ad(form, number=4)
    for name, ad in {"Ann": first, "bob": first, "cy": first, "dee": second}.items():
        ads.lead(form, ad, days_ago=2, email=f"{name}@example.com")
    ads.lead(form, second, days_ago=1, email="ann@example.com")
    ads.lead(form, first, days_ago=1, email="test@fb.com", plan="<test lead: dummy data>")
    ads.lead(form, days_ago=1, email="organic@example.com")
    ads.sync()
    crm = ["Email;Status", " ANN@example.com;Qualified", "ann@example.com;qualified "]
    crm += ["bob@example.com;qualified", "cy@example.com;lost", "test@fb.com;qualified"]
    (workspace.folder / "crm.csv").write_text("\r\n".join(crm), encoding="utf-8-sig")

    (query,) = examples("analysis.md", "sql", "Cost per qualified lead")
    rows = {row["campaign_id"]: row for row in MetaAds().sql(query).to_dicts()}
    true = ads.world.true_frame(workspace.account, level="campaign")
    spend = float(true.filter(campaign_id=first["campaign_id"])["spend"].sum())
    found = [rows[ad["campaign_id"]] for ad in (first, second)]
    assert [(row["form_leads"], row["qualified"]) for row in found] == [(3, 2), (2, 0)]
    assert [row["cost_per_qualified_lead"] for row in found] == [pytest.approx(spend / 2), None]

    workspace.run("purge", "--lead", "dee@example.com", "--lead", "ann@example.com", "--yes")
    rows = {row["campaign_id"]: row for row in MetaAds().sql(query).to_dicts()}
    assert rows[second["campaign_id"]]["form_leads"] == 0


def test_a_column_for_each_question(ads):
    ads.lead(ads.form, plan=["a", "b"], city="Graz")
    ads.sync()
    (query,) = examples("leads.md", "sql")
    assert MetaAds().sql(query).select("plan", "city").rows() == [("a; b", "Graz")]
