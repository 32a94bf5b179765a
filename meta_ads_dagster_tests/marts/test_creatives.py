"""What the analyst tables find in a creative's specs."""

import json

import pytest

from meta_ads_dagster_tests.marts.frames import build

LINK = "https://shop.example/boots?utm_campaign=winter"
SHORT = "https://fb.me/1a2b3c"
BUTTON = {"type": "SHOP_NOW", "value": {"link": LINK}}


def stored(number, fields):
    encoded = {k: v if isinstance(v, str) else json.dumps(v) for k, v in fields.items()}
    return {"id": f"{number:03}"} | encoded


def story(**data):
    return {"object_story_spec": data}


def test_a_link_is_found_wherever_meta_keeps_it():
    places = [
        {"call_to_action": {"value": {"link": LINK}}},
        {"call_to_action": {"value": {"object_store_urls": [LINK]}}},
        story(link_data={"link": LINK, "child_attachments": [{"link": "https://card.example"}]}),
        story(link_data={"link": "", "call_to_action": BUTTON}),
        story(link_data={"child_attachments": [{"name": "No link"}, {"link": LINK}]}),
        story(link_data={"child_attachments": [{"call_to_action": BUTTON}]}),
        story(video_data={"call_to_action": BUTTON}),
        story(video_data={"call_to_action": {"value": {"app_link": LINK}}}),
        story(template_data={"call_to_action": BUTTON}),
        story(template_data={"static_fallback_spec": {"link": LINK}}),
        {"asset_feed_spec": {"link_urls": [{"deeplink_url": "app://"}, {"website_url": LINK}]}},
        {"asset_feed_spec": {"call_to_actions": [BUTTON]}},
        {"media_sourcing_spec": {"destinations": [{"url": LINK}]}},
        {"template_url_spec": {"web": {"url": LINK}}},
        {"omnichannel_link_spec": {"web": {"url": LINK}}},
        {"link_deep_link_url": "app://", "object_url": LINK},
        *({name: LINK} for name in ("link_url", "template_url", "object_store_url")),
        story(link_data=["odd"], video_data=7) | {"call_to_action": [], "link_url": LINK},
    ]
    ads = [{"id": f"{n:03}", "creative_id": f"{n:03}"} for n in range(len(places))]
    flexible = {"creative_asset_groups_spec": {"groups": [{"call_to_action": BUTTON}]}}

    rows = build(
        "ad_directory",
        ads=[*ads, stored(100, flexible), {"id": "101", "creative_id": "101"}],
        ad_creatives=[stored(*each) for each in (*enumerate(places), (101, {"body": "No link"}))],
    )

    expected = [(LINK, "winter")] * (len(places) + 1) + [(None, None)]
    assert rows.select("landing_url", "utm_campaign").rows() == expected


@pytest.mark.parametrize(
    "placeholder",
    [
        "http://fb.me/",
        " https://WWW.fb.me",
        "fb.me/?utm_source=facebook",
        "https://www.facebook.com/",
        "https://fb.com/messenger_doc/",
        "https://api.whatsapp.com/send",
    ],
)
def test_a_placeholder_is_no_link(placeholder):
    button = {"type": "SIGN_UP", "value": {"link": placeholder}}
    cards = [{"link": LINK}, {"link": placeholder, "call_to_action": {"value": {"link": SHORT}}}]
    urls = [{"website_url": placeholder}, {"website_url": LINK}]
    creatives = [
        story(link_data={"link": placeholder, "child_attachments": cards}),
        story(link_data={"link": placeholder, "call_to_action": button}),
        story(video_data={"call_to_action": button}) | {"asset_feed_spec": {"link_urls": urls}},
        {"link_url": SHORT},
    ]
    flexible = {"creative_asset_groups_spec": {"groups": [{"call_to_action": button}]}}
    ads = [stored(n, {"creative_id": f"{n:03}"} | (flexible if n == 3 else {})) for n in range(4)]

    rows = build("ad_directory", ads=ads, ad_creatives=[stored(*c) for c in enumerate(creatives)])

    assert rows["landing_url"].to_list() == [LINK, None, LINK, SHORT]
    assert rows["utm_campaign"].to_list() == ["winter", None, "winter", None]
    variants = directory(*creatives, ads=ads)
    assert variants["landing_url"].to_list() == [LINK, SHORT, None, None, LINK, SHORT]


def directory(*creatives, ads=()):
    rows = [stored(*each) for each in enumerate(creatives)]
    return build("creative_directory", ad_creatives=rows, ads=ads)


def test_each_kind_of_creative_gives_its_text_headline_link_and_media():
    link_data = {"message": "Text", "name": "Head", "link": LINK, "image_hash": "h"}
    video_data = {"message": "Text", "title": "Head", "call_to_action": BUTTON, "video_id": 7}
    post = {"object_story_id": "1_2", "body": "Text"}

    rows = directory(
        story(link_data=link_data) | {"body": "Other", "call_to_action_type": "LEARN_MORE"},
        story(video_data=video_data | {"image_hash": "h"}),
        story(photo_data={"caption": "Text", "image_hash": "h"}),
        story(template_data=link_data | {"name": "{{product.name}}", "image_hash": ""}),
        post | {"call_to_action": BUTTON},
        post | {"video_id": "7", "title": "Head"},
        {},
    )

    columns = ("format", "primary_text", "headline", "call_to_action_type", "landing_url")
    assert rows.select(*columns, "image_hash", "video_id", "post_id").rows() == [
        ("image", "Text", "Head", "LEARN_MORE", LINK, "h", None, None),
        ("video", "Text", "Head", "SHOP_NOW", LINK, "h", "7", None),
        ("image", "Text", None, None, None, "h", None, None),
        ("catalog", "Text", "{{product.name}}", None, LINK, None, None, None),
        ("post", "Text", None, "SHOP_NOW", LINK, None, None, "1_2"),
        ("video", "Text", "Head", None, None, None, "7", "1_2"),
        ("other", None, None, None, None, None, None, None),
    ]
    assert set(rows.select("variant_number", "variant_count").rows()) == {(1, 1)}


def test_every_card_and_variant_has_a_row():
    cards = [{"name": "One", "link": "https://1.example", "image_hash": "a"}, {"video_id": "7"}]
    feed = {
        "bodies": [{"text": "A"}, {"text": "B"}],
        "titles": [{"text": "Head"}],
        "link_urls": [{"website_url": LINK}],
        "images": [{"hash": "a"}, {"hash": "b"}],
        "videos": [{"video_id": "7", "thumbnail_hash": "c"}],
    }
    texts = [{"text": "Sale", "text_type": "primary_text"}, {"text": "H", "text_type": "headline"}]
    groups = [
        {"texts": texts, "images": [{"hash": "a"}], "call_to_action": BUTTON},
        {"texts": texts[:1], "videos": [{"video_id": "7"}]},
    ]
    flexible = {"creative_id": "003", "creative_asset_groups_spec": {"groups": groups}}

    rows = directory(
        story(link_data={"message": "Text", "link": LINK, "child_attachments": cards}),
        {"asset_feed_spec": feed},
        story(video_data={"video_id": "7"}) | {"asset_feed_spec": {"bodies": feed["bodies"]}},
        {},
        ads=[stored(1, flexible), stored(2, flexible)],
    )

    columns = ("primary_text", "headline", "landing_url", "image_hash", "video_id")
    assert rows.select("format", "variant_number", "variant_count", *columns).rows() == [
        ("carousel", 1, 2, "Text", "One", "https://1.example", "a", None),
        ("carousel", 2, 2, "Text", None, LINK, None, "7"),
        ("dynamic", 1, 3, "A", "Head", LINK, "a", None),
        ("dynamic", 2, 3, "B", "Head", LINK, "b", None),
        ("dynamic", 3, 3, "A", "Head", LINK, "c", "7"),
        ("video", 1, 2, "A", None, None, None, "7"),
        ("video", 2, 2, "B", None, None, None, "7"),
        ("flexible", 1, 2, "Sale", "H", LINK, "a", None),
        ("flexible", 2, 2, "Sale", None, None, None, "7"),
    ]


def labelled(key, **values):
    return [
        {key: value, "adlabels": [{"name": name} for name in names.split("_")]}
        for names, value in values.items()
    ]


def rule(**labels):
    return {f"{kind}_label": {"name": name} for kind, name in labels.items()}


def test_assets_are_paired_by_their_labels_and_not_by_their_places():
    feed = {
        "images": labelled("hash", i1="tall", i2="square", unused="spare"),
        "videos": labelled("video_id", v1="7"),
        "bodies": labelled("text", b2="For the feed", b1_b3="For stories", b2_more="Or this"),
        "titles": [{"text": "Everywhere"}],
        "link_urls": labelled("website_url", l2=SHORT, l1=LINK),
        "asset_customization_rules": [
            rule(image="i1", body="b1", link_url="l1"),
            rule(image="i2", body="b2", link_url="l2"),
            rule(video="v1", body="b3", link_url="l1"),
            rule(video="v1", body="b1", link_url="l1"),
        ],
    }

    rows = directory({"asset_feed_spec": feed})

    assert rows.select("image_hash", "video_id", "primary_text", "landing_url").rows() == [
        ("tall", None, "For stories", LINK),
        ("square", None, "For the feed", SHORT),
        ("square", None, "Or this", SHORT),
        (None, "7", "For stories", LINK),
    ]
    assert set(rows.select("headline", "variant_count").rows()) == {("Everywhere", 4)}


@pytest.mark.parametrize("rules", [[], [rule(carousel="c1", body="b1")], "odd"])
def test_the_cards_of_a_feeds_carousel_are_tied_by_labels_too(rules):
    cards = [rule(image="i2", title="t1"), {"image_label": {"id": 5}} | rule(title="t2")]
    feed = {
        "images": [{"hash": "a", "adlabels": [{"id": "5"}]}, *labelled("hash", i2="b")],
        "titles": labelled("text", t1="Boots", t2="Hats"),
        "bodies": labelled("text", b1="Sale"),
        "carousels": labelled("child_attachments", c1=cards),
        "asset_customization_rules": rules,
    }

    rows = directory({"asset_feed_spec": feed})

    assert rows.select("format", "image_hash", "headline", "primary_text").rows() == [
        ("carousel", "b", "Boots", "Sale"),
        ("carousel", "a", "Hats", "Sale"),
    ]


def test_an_account_without_creatives_has_no_rows():
    assert directory().is_empty()
