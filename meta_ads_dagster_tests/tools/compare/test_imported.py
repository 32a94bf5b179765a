"""Exports of days that only an import has brought."""

import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.errors import MetaAdsError

TABLES = ["basic_ad_report", "basic_campaign_report", "ads", "campaigns", "ad_performance_daily"]
INSIGHTS = """date_start,account_id,account_currency,campaign_id,campaign_name,ad_id,ad_name,spend
2020-01-01,555,CHF,5,Spring,7,Video,1.50
2020-01-01,555,CHF,5,Spring,8,Image,2.25
"""


@pytest.mark.parametrize("is_beside_a_synced_one", [False, True])
def test_an_account_that_was_only_imported(make_workspace, is_beside_a_synced_one):
    workspace = make_workspace(ads=1, days=2, tables=TABLES)
    if is_beside_a_synced_one:
        workspace.sync()
    (folder := workspace.folder / "airbyte").mkdir()
    (folder / "ads_insights.csv").write_text(INSIGHTS)
    MetaAds().import_history("airbyte", folder)

    def compare(header, *rows, **options):
        lines = [f"Day,{header}", *(f"2020-01-01,{row}" for row in rows)]
        (path := workspace.folder / "export.csv").write_text("\n".join(lines))
        return MetaAds().compare(path, **options)

    by_campaign = compare("Account name,Campaign name,Amount spent (CHF)", "Former,Spring,3.75")
    assert by_campaign.ok
    assert by_campaign.totals.select("account_id", "lake").rows() == [("555", 3.75)]

    # The import has no link clicks, and nothing shows that the missing ad was deleted.
    by_ad = compare("Ad name,Amount spent (CHF),Link clicks", "Video,1.75,9", accounts="555")
    assert by_ad.differences.select("entity", "metric", "difference", "cause").rows() == [
        ("Image", "spend", -2.25, "not_exported"),
        ("Video", "spend", 0.25, "unexplained"),
    ]
    assert ["Link clicks" in note for note in by_ad.notes] == [True]
    with pytest.raises(MetaAdsError, match="Nothing"):
        compare("Ad name,Link clicks", "Video,9", accounts="555")
