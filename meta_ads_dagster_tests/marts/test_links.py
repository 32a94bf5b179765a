"""`ad_links` keeps every link and set of UTM parameters that an ad has had."""

import json
import shutil

import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster_tests.marts.frames import build
from meta_ads_dagster_tests.pages import examples

OBJECTS = ["ad_accounts", "campaigns", "ad_sets", "ads", "ad_creatives"]
DAILY = "ad_performance_daily"
AD = {"id": "9", "name": "Ad", "adset_id": "8", "campaign_id": "7", "creative_id": "5"}


def edit(object_id, attribute, old, new):
    return {"object_id": object_id, "attribute": attribute, "old_value": old, "new_value": new}


def test_each_name_on_record_fills_only_the_macros_that_a_link_has():
    rows = build(
        "ad_links",
        ads=[AD],
        campaigns=[{"id": "7", "name": "C"}],
        ad_sets=[{"id": "8", "name": "Set"}],
        ad_creatives=[
            {"id": "5", "url_tags": "utm_campaign={{campaign.name}}&utm_id={{adset.id}}"},
            {"id": "4", "link_url": "https://a.example/?utm_content={{ad.name}}-{{placement}}"},
            {"id": "3", "link_url": "https://another-ads.example"},
        ],
        object_changes=[
            edit("7", "name", "A", "B"),
            edit("7", "name", "B", "C"),
            edit("8", "name", "Old set", "Set"),
            edit("9", "name", "Old ad", "Ad"),
            edit("9", "creative_id", "4", "5"),
        ],
    )
    assert rows.select("creative_id", "utm_campaign", "utm_content", "utm_id").rows() == [
        ("4", None, "Ad-{{placement}}", None),
        ("4", None, "Old ad-{{placement}}", None),
        *(("5", name, None, "8") for name in "ABC"),
    ]


def test_every_card_and_alternative_has_its_link():
    def link(term):
        return f"https://a.example/?utm_term={term}"

    cards = {"link": link("more"), "child_attachments": [{"link": link(n)} for n in "121"]}
    urls = [{"website_url": link("a")}, {"website_url": link("b"), "url_tags": "utm_term=own"}]
    groups = [{"call_to_action": {"value": {"link": link(n)}}} for n in "xy"]
    rows = build(
        "ad_links",
        ads=[
            *({"id": id_, "creative_id": id_} for id_ in "123"),
            {
                "id": "4",
                "creative_id": "3",
                "creative_asset_groups_spec": json.dumps({"groups": groups}),
            },
        ],
        ad_creatives=[
            {"id": "1", "object_story_spec": json.dumps({"link_data": cards})},
            {"id": "2", "asset_feed_spec": json.dumps({"link_urls": urls})},
            {"id": "3", "link_url": "http://fb.me/"},
        ],
    )
    assert dict(rows.group_by("ad_id").agg("utm_term").rows()) == {
        "1": ["1", "2", "more"],
        "2": ["a", "own"],
        "3": [None],
        "4": ["x", "y"],
    }


def of_creative(table, **specs):
    creative = {"id": "5", "url_tags": "utm_source=fb&utm_content=all"}
    return build(
        table, ads=[AD], ad_creatives=[creative | {k: json.dumps(v) for k, v in specs.items()}]
    )


SHOP, PLACEHOLDER = "https://shop.example/", "http://fb.me/"
BY_PLACEMENT = [{"link_url_label": {"name": name}} for name in "ab"]


def tagged(name, **asset):
    return asset | {"url_tags": f"utm_content={name}", "adlabels": [{"name": name}]}


@pytest.mark.parametrize(
    "feed",
    [
        {"link_urls": [tagged(name, website_url=SHOP) for name in "ab"]},
        {
            "link_urls": [tagged(name, website_url=SHOP) for name in "ab"],
            "asset_customization_rules": BY_PLACEMENT,
        },
        *(
            {"link_urls": [{"website_url": SHOP}], kind: [tagged(name) for name in "ab"]}
            for kind in ("images", "videos", "bodies", "titles", "descriptions")
        ),
    ],
)
def test_a_link_has_the_tags_of_each_asset_that_it_is_shown_with(feed):
    columns = ("landing_url", "utm_source", "utm_content")
    links = of_creative("ad_links", asset_feed_spec=feed).select(columns).rows()
    assert links == [(SHOP, "fb", "a"), (SHOP, "fb", "b")]
    assert of_creative("ad_directory", asset_feed_spec=feed).select(columns).rows() == links[:1]


def test_a_variant_without_a_real_link_does_not_get_anothers():
    cards = [{"link": PLACEHOLDER}, {"name": "No link"}, {"link": SHOP}]
    story = {"link_data": {"link": PLACEHOLDER, "child_attachments": cards}}
    rows = of_creative("creative_directory", object_story_spec=story)
    assert rows["landing_url"].to_list() == [None, None, SHOP]
    links = [tagged("a", website_url=PLACEHOLDER), tagged("b", website_url=SHOP)]
    feed = {"link_urls": links, "asset_customization_rules": BY_PLACEMENT}
    rows = of_creative("creative_directory", asset_feed_spec=feed)
    assert rows["landing_url"].to_list() == [None, SHOP]


def test_a_name_that_only_the_activities_have_is_on_record():
    rows = build(
        "ad_links",
        {"extra_tables": ["ad_activities"]},
        ads=[AD],
        campaigns=[{"id": "7", "name": "Spring"}],
        ad_creatives=[{"id": "5", "url_tags": "utm_campaign={{campaign.name}}"}],
        ad_activities=[{"object_id": "7", "object_name": "Winter"}],
    )
    assert rows["utm_campaign"].to_list() == ["Spring", "Winter"]


@pytest.mark.slow
@pytest.mark.parametrize("changes", [["object_changes"], []])
def test_a_shops_orders_still_match_after_a_rename_and_a_swap(make_workspace, changes):
    workspace = make_workspace(ads=2, days=1, steady=True, tables=[*OBJECTS, *changes, "ad_links"])
    world, account = workspace.world, workspace.account
    second, first = world.true_objects(account, "ads")
    for ad, content in ((first, "boots"), (second, "hats")):
        tags = f"utm_campaign={{{{campaign.name}}}}&utm_content={content}"
        world.edit(account, ad["creative"]["id"], url_tags=tags)
    for table in ("ads", "ad_creatives", "campaigns"):
        workspace.sync("--tables", table)

    def links():
        rows = workspace.table("ad_links").filter(ad_id=first["id"])
        return sorted(rows.select("utm_campaign", "utm_content").rows())

    assert links() == [("Bestsellers 1", "boots")]
    world.edit(account, first["campaign_id"], name="Spring")
    workspace.sync()
    world.edit(account, first["id"], creative=second["creative"])
    workspace.sync()
    assert {("Bestsellers 1", "boots"), ("Spring", "boots"), ("Spring", "hats")} <= set(links())

    orders = ["Bestsellers 1,2"] * 65 + ["Spring,1"] * 35
    (workspace.folder / "orders.csv").write_text("\n".join(["utm_campaign,total", *orders]))
    (query,) = examples("analysis.md", "sql", "A shop's orders by campaign")
    assert MetaAds().sql(query).rows() == [(first["campaign_id"], 100, 165)]

    spellings = ("bestsellers 1", "Bestsellers+1", "Bestsellers%201", " SPRING", "50%E9")
    orders = [f"{name};10,50" for name in spellings]
    (workspace.folder / "orders.csv").write_text("\n".join(["utm_campaign;total", *orders]))
    assert set(MetaAds().sql(query).rows()) == {(first["campaign_id"], 4, 42), (None, 1, 10.5)}

    # Its rows outlive what they were built from, and a change of the settings.
    before = links()
    for table in ("ad_creatives", *changes):
        shutil.rmtree(workspace.lake / table)
    workspace.configure(tables=["ads", "ad_links"], clients={"Acme": [account]})
    workspace.sync()
    assert links() == before
    assert set(workspace.table("ad_links")["client"]) == {"Acme"}


@pytest.mark.slow
@pytest.mark.parametrize(("log", "days"), [([], 3), (["ad_activities"], 6)])
def test_a_day_that_was_certain_stays_so_after_a_later_edit(make_workspace, log, days):
    tables = [*OBJECTS, *log, "basic_ad_report", "object_changes", "ad_links", DAILY]
    workspace = make_workspace(ads=2, days=4, steady=True, tables=tables)
    world, account = workspace.world, workspace.account
    second, first = world.true_objects(account, "ads")
    workspace.configure(start_date=workspace.day(6))  # The log then begins before the delivery.

    def certain():
        rows = workspace.table(DAILY).filter("is_creative_certain", ad_id=first["id"])
        return rows.sort("date_start")["creative_id"].to_list()

    world.edit(account, first["id"], name="Before the first sync")
    workspace.wait(days=2)
    workspace.sync()
    assert certain() == [first["creative"]["id"]] * days
    workspace.wait(hours=1)
    world.edit(account, first["id"], creative=second["creative"])
    workspace.sync()
    assert certain() == [first["creative"]["id"]] * (days - 1) + [second["creative"]["id"]]
