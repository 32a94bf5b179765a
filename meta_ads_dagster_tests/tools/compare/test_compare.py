"""Exports of the stand-in's true figures, against one lake that was synced from it twice."""

import json
import os
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace

import polars as pl
import pytest
import yaml
from click.testing import CliRunner

from meta_ads_dagster import MetaAds
from meta_ads_dagster.cli import main
from meta_ads_dagster.demo import StandIn, World
from meta_ads_dagster.errors import BadInput

pytestmark = pytest.mark.slow

TABLES = [
    *("ad_accounts", "campaigns", "ad_sets", "ads", "object_changes", "basic_ad_report"),
    *("demographics_age_and_gender_report", "ad_performance_daily", "ad_actions_daily"),
]
HEADERS = {
    "date_start": "Reporting starts",
    "date_stop": "Reporting ends",
    "account_id": "Account ID",
    "campaign_name": "Campaign name",
    "adset_name": "Ad set name",
    "ad_name": "Ad name",
    "ad_id": "Ad ID",
    "age": "Age",
    "gender": "Gender",
    "country": "Country",
    "impressions": "Impressions",
    "inline_link_clicks": "Link clicks",
}


def true_export(world, account, *fields, level="ad", window="default", **options):
    """What Ads Manager would export."""
    metrics = ("spend", "impressions", "inline_link_clicks", "results", "account_currency")
    rows = []
    for row in world.true_insights(
        account, level=level, fields=(*fields, *metrics), windows=["7d_click"], **options
    ):
        (result,) = row.get("results", [{}])
        counts = {v["attribution_windows"][0]: v["value"] for v in result.get("values", ())}
        rows.append(
            {header: row[name] for name, header in HEADERS.items() if name in row}
            | {f"Amount spent ({row['account_currency']})": f"{Decimal(row['spend']):.2f}"}
            | {"Results": counts.get(window), "Result indicator": result.get("indicator")}
        )
    return pl.DataFrame(rows, infer_schema_length=None)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """Between the syncs Meta restates a day, and one ad is renamed and another deleted."""
    folder, world = tmp_path_factory.mktemp("compare"), World.generate(2, 5, 7, steady=True)
    account = world.account_ids[0]
    first, renamed, deleted = world.ad_ids(account)[:3]
    day = world.today(account) - timedelta(3)
    with StandIn(world) as meta, pytest.MonkeyPatch.context() as patch:
        patch.setenv("META_ADS_ACCESS_TOKEN", meta.token)
        patch.setenv("META_ADS_API_URL", meta.url)
        patch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
        patch.chdir(folder)
        config = {"accounts": world.account_ids, "lake": str(folder / "lake"), "tables": TABLES}
        config["start_date"] = world.first_day + timedelta(1)
        (folder / "meta_ads.yaml").write_text(yaml.safe_dump(config))
        connector = MetaAds()
        assert connector.sync().ok
        old = true_export(world, account, "ad_name", since=config["start_date"])
        world.restate_spend(account, first, day, "123.45")
        world.edit(account, renamed, name="Renamed 🎬")
        world.delete(account, deleted)
        assert connector.sync().ok

    def export(*fields, account=account, since=config["start_date"], **options):
        return true_export(world, account, *fields, since=since, **options)

    def compare(rows, **options):
        rows.write_csv(folder / "export.csv")
        return connector.compare(folder / "export.csv", **options)

    return SimpleNamespace(**locals())


def causes(comparison):
    return set(comparison.differences.select("metric", "cause").rows())


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        (["ad_id"], {}),
        (["campaign_name", "adset_name", "ad_name"], {}),
        (["ad_name"], {"time_increment": "all_days"}),
        (["adset_name"], {"level": "adset", "time_increment": 3}),
        (["campaign_name"], {"level": "campaign"}),
        ([], {"level": "account"}),
        (["ad_name"], {"breakdowns": ["age", "gender"]}),
        (["campaign_name"], {"level": "campaign", "breakdowns": ["gender"]}),
        (["ad_id"], {"breakdowns": ["country"]}),
    ],
)
def test_a_true_export_agrees_and_any_changed_figure_does_not(lake, fields, options):
    rows = lake.export(*fields, **options)
    comparison = lake.compare(rows)
    assert comparison.ok, comparison.differences
    assert set(comparison.totals["account_id"]) == {lake.account}
    impressions = comparison.totals.filter(metric="impressions")
    assert impressions["lake"].item() == rows["Impressions"].cast(int).sum()

    more = pl.col("Link clicks").cast(int).fill_null(0) + (pl.int_range(pl.len()) == 0)
    changed = lake.compare(rows.with_columns(more), accounts=lake.account)
    assert changed.differences.select("metric", "difference").rows() == [("link_clicks", 1)]


def test_figures_that_are_swapped_within_a_breakdown_differ(lake):
    rows = lake.export("ad_id", breakdowns=["gender"])
    in_german = rows.with_columns(pl.col("Gender").replace({"male": "Männlich"}))
    assert lake.compare(in_german).ok
    swapped = pl.col("Gender").replace({"male": "female", "female": "male"})
    differences = lake.compare(rows.with_columns(swapped)).differences
    assert set(differences["breakdown"]) == {"male", "female"}


def test_an_old_export_shows_the_restated_day_under_the_old_names(lake):
    (row,) = lake.compare(lake.old).differences.to_dicts()
    assert (row["since"], row["metric"], row["cause"]) == (lake.day, "spend", "restated")
    assert row["lake"] == Decimal("123.45")


def test_no_cause_is_named_that_the_figures_do_not_show(lake):
    """The day was restated and only Results differ, but not by what would explain it."""
    rows = lake.export("ad_id").filter(pl.col("Reporting starts") == str(lake.day))
    is_first = pl.col("Ad ID") == lake.first
    for header, metric in ((rows.select("^Amount.*$").columns[0], "spend"), ("Results", "results")):
        changed = pl.when(is_first).then(pl.lit("999")).otherwise(header).alias(header)
        assert causes(lake.compare(rows.with_columns(changed))) == {(metric, "unexplained")}


def test_a_restatement_shows_in_a_sum_of_days(lake):
    spend = lake.old.select("^Amount.*$").columns[0]
    rows = lake.old.group_by("Ad name").agg(pl.col(spend).cast(pl.Decimal(12, 2)).sum())
    starts, ends = lake.old["Reporting starts"].min(), lake.old["Reporting ends"].max()
    rows = rows.with_columns(**{"Reporting starts": pl.lit(starts), "Reporting ends": pl.lit(ends)})
    assert causes(lake.compare(rows)) == {("spend", "restated")}


def test_an_ad_that_the_export_lacks_is_deleted_or_not_exported(lake):
    rows = lake.export("ad_id")
    for ad, cause in ((lake.deleted, "deleted"), (lake.first, "not_exported")):
        differences = lake.compare(rows.filter(pl.col("Ad ID") != ad)).differences
        assert set(differences["cause"]) == {cause}
        assert all(ad in entity for entity in differences["entity"])


def test_another_attribution_window_is_named(lake):
    differences = lake.compare(lake.export("ad_id", window="7d_click")).differences
    assert set(differences.select("metric", "cause", "window").rows()) == {
        ("results", "attribution", "7d_click")
    }


def test_a_day_before_the_start_date_is_not_loaded(lake):
    differences = lake.compare(lake.export("ad_id", since=None)).differences
    assert set(differences.select("since", "cause").rows()) == {
        (lake.world.first_day, "not_loaded")
    }


def test_a_figure_that_nothing_explains_and_an_ad_that_the_lake_lacks(lake):
    rows = lake.export("ad_id").select("Reporting starts", "Reporting ends", "Ad ID", "Impressions")
    more = rows.head(1).with_columns(Impressions=pl.lit("1"))
    comparison = lake.compare(pl.concat([rows, more]))
    assert causes(comparison) == {("impressions", "unexplained")}
    assert f"--from {more[0, 0]}`" in comparison.explanations["unexplained"]
    new = more.with_columns(pl.lit("123").alias("Ad ID"))
    assert causes(lake.compare(pl.concat([rows, new]))) == {("impressions", "unknown_entity")}


def test_the_summary_row_is_compared_too(lake):
    rows = lake.export("ad_name", time_increment="all_days")
    total = lake.export(level="account", time_increment="all_days")
    assert lake.compare(pl.concat([total, rows], how="diagonal_relaxed")).ok
    wrong = total.with_columns(Impressions=pl.lit("1"))
    assert lake.compare(pl.concat([wrong, rows], how="diagonal_relaxed")).differences.height == 1


def test_the_account_is_found_where_only_one_fits(lake):
    one, other = lake.world.account_ids
    without_currency = pl.exclude("^Amount.*$")
    for fields, level in (([], "account"), (["ad_name"], "ad")):
        rows = lake.export(*fields, account=other, level=level).select(without_currency)
        assert set(lake.compare(rows).totals["account_id"]) == {other}

    both = [lake.export("account_id", "ad_id", account=id_) for id_ in (one, other)]
    comparison = lake.compare(pl.concat([each.select(without_currency) for each in both]))
    assert (comparison.ok, len(comparison.scopes)) == (True, 2)
    agency = MetaAds(lake.config | {"clients": {"acme": [other, "42"]}})
    own = agency.compare(lake.folder / "export.csv", client="Acme")
    assert set(own.totals["account_id"]) == {other}

    rows = lake.export(level="account")
    with pytest.raises(BadInput, match=f"could be of the accounts {one}, {other}"):
        lake.compare(rows.select(without_currency).with_columns(Impressions=1))
    for foreign in (
        rows.rename(lambda name: "Amount spent (XOF)" if "Amount" in name else name),
        rows.with_columns(pl.lit("Elsewhere").alias("Ad name")),
        rows.with_columns(pl.lit("42").alias("Account ID")),
    ):
        with pytest.raises(BadInput):
            lake.compare(foreign)


def test_a_query_notes_a_table_that_is_no_longer_refreshed(lake, caplog):
    MetaAds(lake.config | {"tables": ["campaigns"]}).sql("FROM campaigns, ads LIMIT 1")
    assert [record.args[0].split()[0] for record in caplog.records] == ["ads"]


def test_the_command_exits_by_the_outcome(lake, monkeypatch):
    monkeypatch.chdir(lake.folder)
    assert "META_ADS_ACCESS_TOKEN" not in os.environ

    def run(rows, *options):
        rows.write_csv("export.csv")
        return CliRunner().invoke(main, ["compare", "export.csv", *options], catch_exceptions=False)

    assert run(lake.export("ad_name")).exit_code == 0
    assert run(pl.DataFrame({"a": [1]})).exit_code == 2
    differing = run(lake.old)
    assert differing.exit_code == 1
    assert all(word in differing.stdout for word in (str(lake.day), "123.45", "restated"))
    (row,) = json.loads(run(lake.old, "--format", "json").stdout)
    assert (row["lake"], row["cause"]) == (123.45, "restated")
