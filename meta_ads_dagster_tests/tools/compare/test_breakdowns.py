"""Exports whose rows are split, against tables that are written here."""

from dataclasses import replace
from datetime import date

import polars as pl
import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.lake.commits import rewrite

PLACEMENTS = [
    ("facebook", "feed", 100),
    ("facebook", "search", 7),
    ("instagram", "feed", 50),
    ("instagram", "instagram_reels", 30),
    ("instagram", "instagram_explore", 9),
    ("instagram", "instagram_search", 4),
]
LABELS = [
    "Feed",
    "Search results",
    "Feed",
    "Instagram Reels",
    "Explore",
    "Instagram search results",
]
TRUE = [impressions for *_, impressions in PLACEMENTS]


@pytest.fixture
def compare(make_workspace):
    """An import makes the account known."""
    tables = ["basic_ad_report", "delivery_placement_report", "ad_performance_daily"]
    workspace = make_workspace(tables=tables)
    (workspace.folder / "basic_ad.csv").write_text(
        "date,account_id,ad_id,impressions\n2020-01-01,1,7,200"
    )
    meta = MetaAds()
    meta.import_history("fivetran", workspace.folder)

    def compare(path, stored, exported):
        day = {"date_start": date(2020, 1, 1), "report_month": pl.lit("2020-01")}
        rows = stored.lazy().with_columns(account_id=pl.lit("1"), **day)
        table = meta.settings.table(path).table
        rewrite(meta.lake.open_or_create(path, table), table, [rows], identity=None)
        (file := workspace.folder / "export.csv").write_text(exported)
        comparison = meta.compare(file)
        # No sync has written these rows, so their day does not count as loaded.
        *notes, unloaded = comparison.notes
        assert unloaded == f"{path} has not loaded 2020-01-01 for account 1."
        return replace(comparison, notes=tuple(notes))

    return compare


def by_placement(compare, labels, figures):
    schema = ["publisher_platform", "platform_position", "impressions"]
    rows = zip(PLACEMENTS, labels, figures, strict=True)
    comparison = compare(
        "delivery_placement_report",
        pl.DataFrame(PLACEMENTS, schema, orient="row"),
        "Day,Platform,Placement,Impressions\n"
        + "".join(f"2020-01-01,{row[0].title()},{label},{n}\n" for row, label, n in rows),
    )
    return dict(comparison.differences["breakdown", "difference"].rows()), comparison.notes


def test_ads_managers_placements_are_compared_one_by_one(compare):
    assert by_placement(compare, LABELS, TRUE) == ({}, ())
    differences, _ = by_placement(compare, LABELS, [100, 7, 50, 30, 4, 9])
    assert differences == {"Instagram, Explore": -5, "Instagram, Instagram search results": 5}


def test_unknown_labels_are_pooled_and_the_others_still_compared(compare):
    labels = ["Fil d'actualité", *LABELS[1:4], "Explorer", "Recherche"]
    differences, (note,) = by_placement(compare, labels, TRUE)
    assert (differences, "'Explorer'" in note) == ({}, True)
    differences, _ = by_placement(compare, labels, [100, 7, 30, 50, 9, 4])
    assert differences == {"Instagram, Feed": -20, "Instagram, Instagram Reels": 20}
    differences, _ = by_placement(compare, labels, [99, 7, 50, 30, 10, 4])
    assert differences == {"Facebook, (other)": -1, "Instagram, (other)": 1}


def test_placements_are_compared_although_the_lake_lacks_another_breakdown(compare):
    schema = ["publisher_platform", "platform_position", "impressions"]
    comparison = compare(
        "delivery_placement_report",
        pl.DataFrame(PLACEMENTS[2:4], schema, orient="row"),
        "Day,Age,Platform,Placement,Impression device,Impressions\n"
        "2020-01-01,18-24,Instagram,Feed,iPhone,30\n"
        "2020-01-01,18-24,Instagram,Instagram Reels,iPhone,50\n",
    )
    assert comparison.differences["difference"].to_list() == [-20, 20]
    assert "summed over age, impression_device," in comparison.notes[0]


def test_a_known_label_that_the_lake_lacks_is_a_difference(compare):
    differences, _ = by_placement(compare, ["Explore", *LABELS[1:]], TRUE)
    assert differences == {"Facebook, Explore": 100, "facebook, feed": -100}


@pytest.mark.parametrize(
    ("kinds", "rows", "difference"),
    [
        ("lead purchase like", [",mixed,,200", "Leads,Leads,4,50", "Sales,mixed,,150"], None),
        ("lead purchase like", [",mixed,,200", "Leads,Leads,4,50", "Sales,,,150"], None),
        ("lead purchase like", [",mixed,,200", "Leads,Leads,4,50", "Sales,Buys,200,150"], -1),
        ("lead purchase like", ["Leads,Leads,400,50", "Sales,,,150"], 195),
        ("lead purchase like", ["Leads,Leads,4,50", "Sales,Purchases,,150"], -201),
        ("lead lead lead", ["Leads,Leads,4,50", "Sales,,,150"], -201),
    ],
)
def test_results_by_objective_are_left_out_where_a_row_is_mixed(compare, kinds, rows, difference):
    indicators = [f"actions:{kind}" for kind in kinds.split()]
    comparison = compare(
        "ad_performance_daily",
        pl.DataFrame(
            {"ad_id": list("789"), "results": [4.0, 1.0, 200.0], "result_indicator": indicators}
        ),
        "Objective,Result type,Results,Impressions,Reporting starts,Reporting ends\n"
        + "".join(f"{row},2020-01-01,2020-01-01\n" for row in rows),
    )
    differences = dict(comparison.differences["metric", "difference"].rows())
    assert differences == ({} if difference is None else {"results": difference})
    assert len(comparison.notes) == (difference is None)
