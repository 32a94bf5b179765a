"""Finds a creative's texts, links and media, wherever in its specs Meta keeps them."""

import re
from itertools import product
from typing import Any, NamedTuple

import polars as pl

from meta_ads_dagster.marts.specs import decode, first, nodes, texts

GROUPS = "creative_asset_groups_spec"
"""A flexible ad keeps its texts, links and media in this field of the ad, not in its creative."""

_SPECS = (
    "object_story_spec",
    "asset_feed_spec",
    "call_to_action",
    "media_sourcing_spec",
    "template_url_spec",
    "omnichannel_link_spec",
)
_PLAIN_LINKS = ("link_url", "template_url", "object_url", "object_store_url", "link_deep_link_url")
LINK_FIELDS = (*_SPECS, *_PLAIN_LINKS)
"""The fields of a creative that may hold a link."""

_STORY = "object_story_spec.link_data|video_data|template_data|photo_data|text_data"
_CARDS = f"{_STORY}.child_attachments"
_FEED = "asset_feed_spec|media_sourcing_spec"
_BUTTONS = (f"{_STORY}.call_to_action", f"{_CARDS}.call_to_action", "call_to_action")
_GROUP_LINK = f"{GROUPS}.groups.call_to_action.value.link"
_CARD_LINKS = (f"{_CARDS}.link", f"{_CARDS}.call_to_action.value.link")
_FEED_LINK = "asset_feed_spec.link_urls.website_url"
# Links to the web come before those into an app.
_LINKS = (
    _GROUP_LINK,
    f"{_STORY}.link",
    f"{_STORY}.call_to_action.value.link",
    *_CARD_LINKS,
    _FEED_LINK,
    "link_url",
    "call_to_action.value.link",
    "asset_feed_spec.call_to_actions.value.link",
    "asset_feed_spec.link_urls.carousel_see_more_url",
    "media_sourcing_spec.destinations.url|website_url|link",
    f"{_STORY}.static_fallback_spec.link",
    "template_url",
    "template_url_spec|omnichannel_link_spec.web.url",
    "object_url",
    "object_store_url",
    *(f"{button}.value.product_link|object_store_urls|app_link" for button in _BUTTONS),
    "asset_feed_spec.link_urls.object_store_urls|deeplink_url",
    "link_deep_link_url",
)
_SHARED_LINKS = [path for path in _LINKS if path not in (_GROUP_LINK, *_CARD_LINKS, _FEED_LINK)]
"""A variant without a link of its own has one of these, and never another variant's."""
_TAGGED_ASSETS = ("images|videos", "bodies", "titles", "descriptions")
# By the lists of assets in a feed, the keys under which a rule names their labels.
_LABEL_KEYS = {
    "images videos": "image_label|video_label",
    "bodies": "body_label",
    "titles": "title_label",
    "descriptions": "description_label",
    "link_urls": "link_url_label",
    "call_to_actions": "call_to_action_label",
}
# Meta demands a link even of an ad that leads to a form, a call or a chat.
_PLACEHOLDER = re.compile(
    r"(https?://)?(www\.)?"
    r"((fb\.me|fb\.com(/messenger_doc)?|facebook\.com|instagram\.com)/?([?#].*)?"
    r"|api\.whatsapp\.com/send/?)",
    re.IGNORECASE,
)


class Variant(NamedTuple):
    """One card of a carousel, or one of the alternatives that Meta chooses from."""

    primary_text: str | None = None
    headline: str | None = None
    description: str | None = None
    call_to_action_type: str | None = None
    landing_url: str | None = None
    image_hash: str | None = None
    video_id: str | None = None


Creative = dict[str, Any]
_Media = tuple[str | None, str | None]


def decoded(row: dict[str, Any]) -> Creative:
    """A stored creative with its JSON columns decoded."""
    return row | {name: decode(row.get(name)) for name in (*_SPECS, GROUPS)}


def landing_url() -> pl.Expr:
    """The first link in the `LINK_FIELDS`. A lead ad or a promoted post may have none."""
    return pl.struct(LINK_FIELDS).map_elements(lambda row: _link(decoded(row), *_LINKS), pl.String)


def tagged_links() -> pl.Expr:
    """Each `landing_url` that an ad shows, with each of its `url_tags`. Its first link is first.

    It needs the creative's `LINK_FIELDS` and `url_tags`, and the ad's `GROUPS`.
    """
    dtype = pl.List(pl.Struct(dict.fromkeys(("landing_url", "url_tags"), pl.String)))

    def of_each(rows: pl.Series) -> pl.Series:
        return pl.Series([_tagged_links(decoded(row)) for row in rows.to_list()], dtype=dtype)

    columns = pl.struct(*LINK_FIELDS, GROUPS, "url_tags")
    return columns.map_batches(of_each, dtype, is_elementwise=True)


def _tagged_links(creative: Creative) -> list[dict[str, str | None]]:
    """A link's tags are those of the assets that are shown with it, and then the creative's."""
    main, found = _link(creative, *_LINKS), list[tuple[str | None, str | None]]()

    def tags_of(assets: list[Any]) -> list[str | None]:
        return list(dict.fromkeys(first(asset, "url_tags") for asset in assets)) or [None]

    for pool in _pools(creative):
        others = [tags_of(nodes(pool, kind)) for kind in _TAGGED_ASSETS]
        for link in nodes(pool, "link_urls") or [None]:
            url = _link(link, "website_url") or _link(creative, *_SHARED_LINKS) if link else main
            for tags in product(tags_of([link]), *others):
                query = "&".join(
                    t.lstrip(" ?") for t in filter(None, (*tags, creative["url_tags"]))
                )
                found.append((url, query or None))
    tagged = {url for url, _ in found}
    shown = (main, *(variant.landing_url for variant in variants(creative)))
    found += ((url, creative["url_tags"]) for url in shown if url not in tagged)
    found.sort(key=lambda link: link[0] != main)
    return [{"landing_url": url, "url_tags": tags} for url, tags in dict.fromkeys(found)]


def _link(spec: Any, *paths: str) -> str | None:
    links = (link for path in paths for link in texts(spec, path))
    return next((link for link in links if not _PLACEHOLDER.fullmatch(link.strip())), None)


def _link_of_each(specs: list[Any], path: str, main: Variant) -> list[str | None]:
    return list(dict.fromkeys(_link(spec, path) or main.landing_url for spec in specs))


def variants(creative: Creative) -> list[Variant]:
    """Its cards or alternatives, in Meta's order. There is always at least one."""
    main = _main(creative)
    if groups := nodes(creative, f"{GROUPS}.groups"):
        return [variant for group in groups for variant in _of_group(group, main)]
    bodies = texts(creative, f"{_FEED}.bodies.text")
    if cards := nodes(creative, _CARDS):
        # A card shows the creative's text above it, and each further text gets the first card.
        shown = [_of_card(card, main) for card in cards]
        return [
            _nth(shown, number, main)._replace(primary_text=_nth(bodies, number, main.primary_text))
            for number in range(max(len(shown), len(bodies)))
        ]
    return list(dict.fromkeys(each for pool in _pools(creative) for each in _of_feed(pool, main)))


def creative_format(creative: Creative, main: Variant) -> str:
    """A name for its kind, given its first variant. Meta's `object_type` is mostly `SHARE`."""
    object_type = creative.get("object_type")
    tests = {
        "flexible": nodes(creative, f"{GROUPS}.groups"),
        "catalog": nodes(creative, "object_story_spec.template_data", "product_set_id"),
        "carousel": nodes(creative, _CARDS, "asset_feed_spec.carousels"),
        "dynamic": len(_media(nodes(creative, _FEED))) > 1,
        "video": main.video_id or object_type == "VIDEO",
        "image": main.image_hash
        or object_type == "PHOTO"
        or nodes(creative, "object_story_spec.link_data|photo_data"),
        "post": creative.get("object_story_id"),
    }
    return next((name for name, fits in tests.items() if fits), "other")


def _main(creative: Creative) -> Variant:
    return Variant(
        primary_text=first(
            creative, f"{_STORY}.message", "object_story_spec.photo_data.caption", "body"
        ),
        headline=first(creative, f"{_STORY}.name|title", "title"),
        description=first(creative, f"{_STORY}.description|link_description"),
        call_to_action_type=first(
            creative,
            f"{_STORY}.call_to_action.type",
            "call_to_action.type",
            "asset_feed_spec.call_to_actions.type",
            "call_to_action_type",
        ),
        landing_url=_link(creative, *_SHARED_LINKS),
        image_hash=first(creative, f"{_STORY}.image_hash", "image_hash"),
        video_id=first(creative, f"{_STORY}.video_id", "video_id"),
    )


def _of_card(card: Any, main: Variant) -> Variant:
    return Variant(
        headline=first(card, "name"),
        description=first(card, "description"),
        call_to_action_type=first(card, "call_to_action.type") or main.call_to_action_type,
        landing_url=_link(card, "link", "call_to_action.value.link") or main.landing_url,
        image_hash=first(card, "image_hash"),
        video_id=first(card, "video_id"),
    )


def _pools(creative: Creative) -> list[Any]:
    """The sets of assets that Meta mixes freely: one for each rule, or else one for all."""
    feeds = nodes(creative, _FEED)
    rules = _rules(feeds)
    return [_under_rule(feeds, rule, rules) for rule in rules] or [feeds]


def _rules(feeds: Any) -> list[Any]:
    """Each placement's or language's labels. A carousel's rule is one for each of its cards."""
    rules = [rule for rule in nodes(feeds, "asset_customization_rules") if isinstance(rule, dict)]
    carousels, found = nodes(feeds, "carousels"), []
    for rule in rules or [{}]:
        shown = _labelled(carousels, _labels(rule, "carousel_label")) if rules else carousels
        cards = [card for card in nodes(shown, "child_attachments") if isinstance(card, dict)]
        found += [rule | card for card in cards] or [rule]
    return list(filter(None, found))


def _under_rule(feeds: Any, rule: Any, rules: list[Any]) -> dict[str, list[Any]]:
    """The assets that a rule names. Of a kind that it does not name, those that no rule does."""
    part = {"call_to_action_types": nodes(feeds, "call_to_action_types")}
    for kinds, key in _LABEL_KEYS.items():
        own = _labels(rule, key)
        for kind in kinds.split():
            assets = nodes(feeds, kind)
            taken = _labelled(assets, _labels(rules, key))
            part[kind] = _labelled(assets, own) if own else [a for a in assets if a not in taken]
    return part


def _labels(spec: Any, key: str) -> set[str]:
    return set(texts(spec, f"{key}.name|id"))


def _labelled(assets: list[Any], labels: set[str]) -> list[Any]:
    return [asset for asset in assets if labels & _labels(asset, "adlabels")]


def _of_feed(feed: Any, main: Variant) -> list[Variant]:
    return _side_by_side(
        main,
        _media(feed),
        primary_text=texts(feed, "bodies.text"),
        headline=texts(feed, "titles.text"),
        description=texts(feed, "descriptions.text"),
        call_to_action_type=texts(feed, "call_to_actions.type")
        or texts(feed, "call_to_action_types"),
        landing_url=_link_of_each(nodes(feed, "link_urls"), "website_url", main),
    )


def _of_group(group: Any, main: Variant) -> list[Variant]:
    def of_type(text_type: str) -> list[str]:
        entries = (each for each in nodes(group, "texts") if first(each, "text_type") == text_type)
        return texts(list(entries), "text")

    return _side_by_side(
        main,
        _media(group),
        primary_text=of_type("primary_text"),
        headline=of_type("headline"),
        description=of_type("description"),
        call_to_action_type=texts(group, "call_to_action.type"),
        landing_url=_link_of_each(nodes(group, "call_to_action"), "value.link", main),
    )


def _media(spec: Any) -> list[_Media]:
    images: list[_Media] = [(each, None) for each in texts(spec, "images.hash")]
    videos = nodes(spec, "videos")
    return images + [(first(v, "thumbnail_hash|image_hash"), first(v, "video_id")) for v in videos]


def _side_by_side(main: Variant, media: list[_Media], **options: list[Any]) -> list[Variant]:
    """Row n has the nth of each list, so that every asset appears without a row for each mix."""
    found = []
    for number in range(max(1, len(media), *map(len, options.values()))):
        image_hash, video_id = _nth(media, number, (main.image_hash, main.video_id))
        chosen = {name: _nth(some, number, getattr(main, name)) for name, some in options.items()}
        found.append(Variant(**chosen, image_hash=image_hash, video_id=video_id))
    return found


def _nth(items: list[Any], number: int, default: Any) -> Any:
    return items[number if number < len(items) else 0] if items else default
