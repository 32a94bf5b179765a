"""Finds a creative's texts, links and media, wherever in its specs Meta keeps them."""

import re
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
# Links to the web come before those into an app.
_LINKS = (
    f"{GROUPS}.groups.call_to_action.value.link",
    f"{_STORY}.link",
    f"{_STORY}.call_to_action.value.link",
    f"{_CARDS}.link",
    f"{_CARDS}.call_to_action.value.link",
    "asset_feed_spec.link_urls.website_url",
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


def landing_url(*columns: str) -> pl.Expr:
    """The first link in these columns. A lead ad or a promoted post may have none."""
    return pl.struct(columns).map_elements(lambda row: _link(decoded(row), *_LINKS), pl.String)


def _links(spec: Any, *paths: str) -> list[str]:
    return [link for link in texts(spec, *paths) if not _PLACEHOLDER.fullmatch(link.strip())]


def _link(spec: Any, *paths: str) -> str | None:
    return next((link for path in paths for link in _links(spec, path)), None)


def tagged_links(creative: Creative) -> dict[str | None, str | None]:
    """Each link that it shows, with its `url_tags`. Without a link, None has the tags."""
    own = nodes(creative, "asset_feed_spec.link_urls")
    tags = {first(link, "website_url"): first(link, "url_tags") for link in own}
    links = [_link(creative, *_LINKS), *(variant.landing_url for variant in variants(creative))]
    return {link: tags.get(link) or creative["url_tags"] for link in links}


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
    feeds = nodes(creative, _FEED)
    # Meta mixes the assets freely, unless rules tie them together.
    rules = _rules(feeds)
    parts: list[Any] = [_under_rule(feeds, rule, rules) for rule in rules] or [feeds]
    return list(dict.fromkeys(variant for part in parts for variant in _of_feed(part, main)))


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
        landing_url=_link(creative, *_LINKS),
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
        landing_url=_links(feed, "link_urls.website_url"),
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
        landing_url=_links(group, "call_to_action.value.link"),
    )


def _media(spec: Any) -> list[_Media]:
    images: list[_Media] = [(each, None) for each in texts(spec, "images.hash")]
    videos = nodes(spec, "videos")
    return images + [(first(v, "thumbnail_hash|image_hash"), first(v, "video_id")) for v in videos]


def _side_by_side(main: Variant, media: list[_Media], **options: list[str]) -> list[Variant]:
    """Row n has the nth of each list, so that every asset appears without a row for each mix."""
    found = []
    for number in range(max(1, len(media), *map(len, options.values()))):
        image_hash, video_id = _nth(media, number, (main.image_hash, main.video_id))
        chosen = {name: _nth(some, number, getattr(main, name)) for name, some in options.items()}
        found.append(Variant(**chosen, image_hash=image_hash, video_id=video_id))
    return found


def _nth(items: list[Any], number: int, default: Any) -> Any:
    return items[number if number < len(items) else 0] if items else default
