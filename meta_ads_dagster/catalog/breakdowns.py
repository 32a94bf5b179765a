"""The ways in which Insights rows and their action lists can be split."""

from collections.abc import Collection, Iterable

from meta_ads_dagster.catalog.choices import choose, names
from meta_ads_dagster.catalog.insights_fields import MEASURES

ADVERTISER_HOUR = "hourly_stats_aggregated_by_advertiser_time_zone"
AUDIENCE_HOUR = "hourly_stats_aggregated_by_audience_time_zone"
HOURLY = frozenset({ADVERTISER_HOUR, AUDIENCE_HOUR})

BREAKDOWNS = names("""
    ad_extension_domain ad_extension_url ad_format_asset affiliate_click_region affiliate_link_url
    age app_id body_asset breakdown_ad_objective breakdown_reporting_ad_id call_to_action_asset
    coarse_conversion_value comscore_market conversion_destination country
    creative_automation_asset_id creative_fingerprint_details creative_format_classification
    creative_media_type_breakdown creative_relaxation_asset_type crm_advertiser_l12_territory_ids
    crm_advertiser_subvertical_id crm_advertiser_vertical_id crm_ult_advertiser_id description_asset
    device_platform existing_post_id fidelity_type flexible_format_asset_type frequency_value
    gen_ai_asset_type gender hourly_stats_aggregated_by_advertiser_time_zone
    hourly_stats_aggregated_by_audience_time_zone hsid image_asset impression_device
    impression_view_time_advertiser_hour_v2 instagram_ads_follow_type
    instagram_ads_instagram_media_product_type instagram_ads_time_since_creation_bucket
    internal_campaign_id is_auto_advance is_conversion_id_modeled is_rendered_as_delayed_skip_ad
    landing_destination link_url_asset marketing_messages_btn_name mdsa_landing_destination
    media_asset_url media_creator media_destination_url media_format media_id media_origin_url
    media_text_content media_type mmm msa_seller_name net_new_reach_period_start overlap_segment
    pa_creator_ig_handle place_page_id placement_path platform_position postback_sequence_index
    product_brand_breakdown product_category_breakdown product_custom_label_0_breakdown
    product_custom_label_1_breakdown product_custom_label_2_breakdown
    product_custom_label_3_breakdown product_custom_label_4_breakdown
    product_group_content_id_breakdown product_id publisher_platform purchased_brand
    purchased_category redownload reels_trending_topic region rta_ugc_topic rule_set_id
    rule_set_name signal_source signal_source_bucket skan_campaign_id skan_conversion_id
    skan_version sot_attribution_model_type sot_attribution_window sot_channel sot_event_type
    sot_source standard_event_content_type title_asset user_persona_id user_persona_name video_asset
    zip
""")

ACTION_BREAKDOWNS = names("""
    action_canvas_component_name action_carousel_card_id action_carousel_card_name
    action_destination action_device action_reaction action_target_id action_type action_video_sound
    action_video_type conversion_destination is_business_ai_assisted matched_persona_id
    matched_persona_name signal_source_bucket standard_event_content_type
""")

WINDOWS = names("""
    1d_click 1d_ev 1d_sequenced 1d_view 28d_click 28d_sequenced 28d_view_all_conversions
    28d_view_first_conversion 7d_click 7d_sequenced 7d_view_all_conversions 7d_view_first_conversion
    custom dda default incrementality incrementality_all_conversions incrementality_first_conversion
    skan_click skan_click_second_postback skan_click_third_postback skan_view
    skan_view_second_postback skan_view_third_postback
""")

ATTRIBUTION_CHANGE = (
    "Since March 2026, click windows count only link clicks, and other clicks have a one-day "
    "engage-through window."
)
"""A note for each column whose meaning changed that month."""

# These arrive as objects. Each part gets a column, and only the id identifies the row.
ASSET_PARTS = {
    "body_asset": ("id", "text"),
    "call_to_action_asset": ("id", "name"),
    "description_asset": ("id", "text"),
    "image_asset": ("id", "hash", "url", "name"),
    "link_url_asset": ("id", "website_url"),
    "title_asset": ("id", "text"),
    "video_asset": ("id", "video_id", "url", "thumbnail_url", "video_name"),
}

DESCRIPTIONS = {
    "age": "The audience's age range, such as `25-34`, or `Unknown`.",
    "comscore_market": "The audience's Comscore market, such as `Atlanta, GA`.",
    "country": "The audience's country, as a two-letter code.",
    "device_platform": "The kind of device that showed the ad, such as `mobile_app`.",
    "gender": "The audience's gender: `female`, `male` or `unknown`.",
    "impression_device": "The device that showed the ad, such as `iphone`.",
    "platform_position": "Where on the platform the ad was shown, such as `feed`.",
    "product_id": "The catalog product shown, as `<id>, <name>`.",
    "publisher_platform": "The platform that showed the ad, such as `instagram`.",
    "region": "The audience's state or region.",
    ADVERTISER_HOUR: "The hour in the account's time zone, such as `09:00:00 - 09:59:59`.",
    AUDIENCE_HOUR: "The hour in the audience's time zone, such as `09:00:00 - 09:59:59`.",
}

# Under these, every impression falls into exactly one row of its day.
EXHAUSTIVE = frozenset(
    {
        "age",
        "country",
        "device_platform",
        "gender",
        "impression_device",
        "platform_position",
        "publisher_platform",
        "region",
        ADVERTISER_HOUR,
    }
)

# Under these, Meta leaves out the conversions that were made outside Meta, such as web purchases.
WITHOUT_OFF_META = frozenset({"region", "comscore_market", ADVERTISER_HOUR, AUDIENCE_HOUR})

# An account that has not enabled the feature gets an empty answer, not an error.
OPT_IN_FEATURES = {
    "comscore_market": "comscore",
    "frequency_value": "frequency_value",
    "impression_device": "impression_device",
    AUDIENCE_HOUR: "time_of_day_viewer_tz",
}

FULL_HISTORY_MONTHS = 37
HISTORY_MONTHS = {"frequency_value": 6, ADVERTISER_HOUR: 13, AUDIENCE_HOUR: 13}

_ALIASES = {"dma": ("comscore_market",), "placement": ("publisher_platform", "platform_position")}

# Meta refuses these beside `action_type`, which it adds unless it is sent an empty list.
_WITHOUT_ACTION_TYPE = frozenset({"media_type"})

_RETIRED_WINDOWS = dict.fromkeys(
    ("7d_view", "28d_view"), "was retired by Meta and returns nothing. Use '1d_view'."
)

_KNOWN_TO_WORK = (
    ("age",),
    ("gender",),
    ("age", "gender"),
    ("country",),
    ("region",),
    ("comscore_market",),
    ("product_id",),
    ("device_platform",),
    ("publisher_platform",),
    ("publisher_platform", "device_platform"),
    ("publisher_platform", "platform_position"),
    ("publisher_platform", "impression_device"),
    ("publisher_platform", "platform_position", "device_platform"),
    ("publisher_platform", "platform_position", "impression_device"),
    (ADVERTISER_HOUR,),
    (AUDIENCE_HOUR,),
    *((asset,) for asset in ASSET_PARTS),
)


def resolve_breakdowns(typed: Iterable[str]) -> tuple[str, ...]:
    """The breakdowns to send for those that a user named."""
    misplaced = {
        **dict.fromkeys(MEASURES, "is a field, not a breakdown. List it under `fields`."),
        **dict.fromkeys(ACTION_BREAKDOWNS, "splits actions. List it under `action_breakdowns`."),
    }
    chosen = choose(
        typed,
        [*BREAKDOWNS, *_ALIASES],
        option="breakdowns",
        noun="a breakdown",
        refused={name: why for name, why in misplaced.items() if name not in BREAKDOWNS},
        allow_unknown=True,
    )
    if chosen == ("impression_device",):
        return ("publisher_platform", "impression_device")
    return tuple(dict.fromkeys(real for name in chosen for real in _ALIASES.get(name, (name,))))


def resolve_action_breakdowns(
    typed: Iterable[str] | None, breakdowns: Collection[str]
) -> tuple[str, ...]:
    """The action breakdowns to send. An empty list is sent as such: left out, Meta adds one."""
    if typed is None:
        return ("action_type",) if _WITHOUT_ACTION_TYPE.isdisjoint(breakdowns) else ()
    misplaced = set(BREAKDOWNS).difference(ACTION_BREAKDOWNS)
    return choose(
        typed,
        ACTION_BREAKDOWNS,
        option="action_breakdowns",
        noun="an action breakdown",
        refused=dict.fromkeys(misplaced, "splits rows, not actions. List it under `breakdowns`.")
        | {"value": "is the key of an action's number. Take it off the list."},
        allow_unknown=True,
    )


def resolve_windows(typed: Iterable[str]) -> tuple[str, ...]:
    """The attribution windows to send."""
    return choose(
        typed,
        WINDOWS,
        option="action_attribution_windows",
        noun="an attribution window",
        refused=_RETIRED_WINDOWS,
    )


def nearest_combinations(breakdowns: Iterable[str]) -> list[tuple[str, ...]]:
    """Combinations known to work that between them cover `breakdowns`, nearest first.

    Meta's published list is incomplete, so this is advice for after Meta has refused one.
    """
    uncovered = set(breakdowns)
    nearest: list[tuple[str, ...]] = []
    while True:
        best = max(_KNOWN_TO_WORK, key=lambda known: (len(uncovered & set(known)), -len(known)))
        if uncovered.isdisjoint(best):
            return nearest
        nearest.append(best)
        uncovered -= set(best)
