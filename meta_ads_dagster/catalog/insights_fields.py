"""Every Insights field of API v27.0, by what it measures.

Meta sends all numbers as text and types them so, which leaves the real type to be decided here.
"""

from dataclasses import dataclass

import polars as pl

from meta_ads_dagster.catalog.table import MONEY


@dataclass(frozen=True)
class Measure:
    """A kind of field. With `per_action`, it is a list that has a number for each action type."""

    dtype: pl.DataType
    unit: str = ""
    summable: bool = False
    per_action: bool = False


_CURRENCY = "In the account's currency"
_DISTINCT = "An estimate of distinct people"

TEXT = Measure(pl.String())
DATE = Measure(pl.Date())
COUNT = Measure(pl.Int64(), "A count", summable=True)
MODELLED = Measure(pl.Float64(), "A count, which may be fractional", summable=True)
UNIQUE = Measure(pl.Int64(), _DISTINCT)
AMOUNT = Measure(MONEY, _CURRENCY, summable=True)
COST = Measure(pl.Float64(), _CURRENCY)
PERCENT = Measure(pl.Float64(), "A percentage")
RATIO = Measure(pl.Float64(), "A ratio, average or score")
ACTION_COUNTS = Measure(pl.Float64(), "Counts", summable=True, per_action=True)
ACTION_UNIQUES = Measure(pl.Float64(), _DISTINCT, per_action=True)
ACTION_MONEY = Measure(pl.Float64(), _CURRENCY, summable=True, per_action=True)
ACTION_COSTS = Measure(pl.Float64(), _CURRENCY, per_action=True)
ACTION_RATIOS = Measure(pl.Float64(), "Ratios or averages", per_action=True)
OBJECTS = Measure(pl.List(pl.String), "One JSON object an element")

_NAMES = {
    TEXT: """
        account_currency account_id account_name ad_id ad_name adset_end adset_id adset_name
        adset_start anchor_event_attribution_setting anchor_events_performance_indicator
        attribution_setting buying_type campaign_id campaign_name
        configurable_audience_overlap_with_conv_action conversion_rate_ranking
        creative_diversity_label creative_diversity_score creative_media_type
        engagement_rate_ranking marketing_messages_spend_currency
        multi_event_conversion_attribution_setting objective optimization_goal place_page_name
        product_group_retailer_id product_retailer_id quality_ranking
        result_values_performance_indicator
    """,
    DATE: """
        created_time date_start date_stop updated_time
    """,
    COUNT: """
        clicks configurable_audience_overlap_with_conv_exposure_impressions
        configurable_creative_format_performance_clicks
        configurable_creative_format_performance_impressions
        configurable_reachbyfrequency_impressions_count full_view_impressions impressions
        inline_link_clicks inline_post_engagement instagram_profile_follow instagram_profile_visits
        instagram_upcoming_event_reminders_set instant_experience_clicks_to_open
        instant_experience_clicks_to_start marketing_messages_delivered
        marketing_messages_link_btn_click marketing_messages_quick_reply_btn_click
        marketing_messages_read marketing_messages_sent messages_delivered product_views shop_clicks
        total_card_view total_postbacks
    """,
    MODELLED: """
        configurable_placement_ptc_conversions dda_countby_convs shops_assisted_purchases
    """,
    UNIQUE: """
        advanced_reach_1d_lookback advanced_reach_28d_lookback advanced_reach_7d_lookback
        configurable_audience_overlap_with_conv_converters
        configurable_audience_overlap_with_conv_exposure_reach configurable_net_new_reach
        configurable_net_new_reach_returning configurable_placement_ptc_converters
        configurable_placement_ptc_reach configurable_reachbyfrequency_reach estimated_ad_recallers
        full_view_reach reach unique_clicks unique_inline_link_clicks
    """,
    AMOUNT: """
        configurable_creative_format_performance_spend marketing_messages_spend social_spend spend
    """,
    COST: """
        auction_bid auction_max_competitor_bid configurable_audience_overlap_with_conv_exposure_cost
        configurable_reachbyfrequency_impressions_cost cost_per_dda_countby_convs
        cost_per_estimated_ad_recallers cost_per_inline_link_click cost_per_inline_post_engagement
        cost_per_message_delivered cost_per_unique_click cost_per_unique_inline_link_click cpc cpm
        cpp marketing_messages_cost_per_delivered marketing_messages_cost_per_link_btn_click
    """,
    PERCENT: """
        canvas_avg_view_percent ctr inline_link_click_ctr messages_delivered_ctr unique_ctr
        unique_inline_link_click_ctr unique_link_clicks_ctr
    """,
    RATIO: """
        auction_competitiveness canvas_avg_view_time
        configurable_creative_format_performance_adset_count configurable_net_new_reach_fraction
        estimated_ad_recall_rate frequency landing_page_view_actions_per_link_click
        landing_page_view_per_link_click landing_page_view_per_purchase_rate
        marketing_messages_click_rate_benchmark marketing_messages_delivery_rate
        marketing_messages_link_btn_click_rate marketing_messages_media_view_rate
        marketing_messages_phone_call_btn_click_rate marketing_messages_quick_reply_btn_click_rate
        marketing_messages_read_rate marketing_messages_read_rate_benchmark msa_seller_budget
        opportunity_score_l4 playable_average_game_length playable_game_start_rate
        purchase_per_landing_page_view purchases_per_link_click
        qualifying_question_qualify_answer_rate read_rate
    """,
    ACTION_COUNTS: """
        actions ad_click_actions ad_impression_actions advanced_actions_28d_view
        catalog_segment_actions configurable_attribution_action
        configurable_creative_format_performance_conversions conversion_leads conversions
        converted_product_app_custom_event_fb_mobile_purchase converted_product_offline_purchase
        converted_product_omni_purchase converted_product_quantity
        converted_product_website_pixel_purchase
        converted_promoted_product_app_custom_event_fb_mobile_purchase
        converted_promoted_product_offline_purchase converted_promoted_product_omni_purchase
        converted_promoted_product_quantity converted_promoted_product_website_pixel_purchase
        instant_experience_outbound_clicks interactive_component_tap mmp_credited_install
        onsite_conversion_messaging_detected_purchase_deduped outbound_clicks
        total_postbacks_detailed total_postbacks_detailed_v4 video_15_sec_watched_actions
        video_30_sec_watched_actions video_6_sec_watched_actions
        video_continuous_2_sec_watched_actions video_p100_watched_actions video_p25_watched_actions
        video_p50_watched_actions video_p75_watched_actions video_p95_watched_actions
        video_play_actions video_thruplay_watched_actions
    """,
    ACTION_UNIQUES: """
        configurable_audience_overlap_reach configurable_creative_format_performance_converters
        configurable_reachbyfrequency_action unique_actions unique_conversions
        unique_outbound_clicks unique_video_continuous_2_sec_watched_actions
        unique_video_view_15_sec
    """,
    ACTION_MONEY: """
        action_values catalog_segment_value configurable_attribution_actionvalue conversion_values
        converted_product_app_custom_event_fb_mobile_purchase_value
        converted_product_offline_purchase_value converted_product_omni_purchase_values
        converted_product_value converted_product_website_pixel_purchase_value
        converted_promoted_product_app_custom_event_fb_mobile_purchase_value
        converted_promoted_product_offline_purchase_value
        converted_promoted_product_omni_purchase_values converted_promoted_product_value
        converted_promoted_product_website_pixel_purchase_value
    """,
    ACTION_COSTS: """
        average_purchases_conversion_value cost_per_15_sec_video_view
        cost_per_2_sec_continuous_video_view cost_per_6_sec_video_view cost_per_action_type
        cost_per_ad_click cost_per_conversion cost_per_conversion_lead cost_per_mmp_credited_install
        cost_per_one_thousand_ad_impression cost_per_outbound_click cost_per_thruplay
        cost_per_unique_action_type cost_per_unique_conversion cost_per_unique_outbound_click
    """,
    ACTION_RATIOS: """
        aggregated_play_time_per_reach catalog_segment_value_mobile_purchase_roas
        catalog_segment_value_omni_purchase_roas catalog_segment_value_website_purchase_roas
        conversion_lead_rate mobile_app_purchase_roas outbound_clicks_ctr purchase_roas
        unique_outbound_clicks_ctr video_avg_time_watched_actions video_time_watched_actions
        video_view_per_impression website_ctr website_purchase_roas
    """,
    OBJECTS: """
        cost_per_objective_result cost_per_result creative_diversity_data creative_fatigue_summary
        creative_fatigued_ads dda_results link_clicks_per_results objective_result_rate
        objective_results result_rate results video_play_curve_actions
        video_play_retention_0_to_15s_actions video_play_retention_20_to_60s_actions
        video_play_retention_graph_actions
    """,
}

MEASURES = {name: measure for measure, names in _NAMES.items() for name in names.split()}

REFUSED = {
    "wish_bid": "makes Meta report wrong spend, or fail the report. Leave it out.",
    **dict.fromkeys(
        (
            "age_targeting",
            "estimated_ad_recall_rate_lower_bound",
            "estimated_ad_recall_rate_upper_bound",
            "estimated_ad_recallers_lower_bound",
            "estimated_ad_recallers_upper_bound",
            "gender_targeting",
            "labels",
            "location",
        ),
        "was retired by Meta, which refuses a request that has it. Leave it out.",
    ),
}

DESCRIPTIONS = {
    "account_currency": "The currency of every amount in the row, such as `EUR`.",
    "account_name": "The account's name when the row was read.",
    "action_values": "The value of the conversions attributed to the ads.",
    "actions": "What people did that is attributed to the ads.",
    "ad_id": "The ad: `id` in `ads`.",
    "ad_name": "The ad's name when the row was read.",
    "adset_id": "The ad set: `id` in `ad_sets`.",
    "adset_name": "The ad set's name when the row was read.",
    "campaign_id": "The campaign: `id` in `campaigns`.",
    "campaign_name": "The campaign's name when the row was read.",
    "clicks": "Clicks of any kind.",
    "conversion_values": "The value of the events in `conversions`.",
    "conversions": "Standard and custom conversion events attributed to the ads.",
    "cost_per_action_type": "Spend per action.",
    "cost_per_inline_link_click": "Spend per link click.",
    "cpc": "Spend per click of any kind.",
    "cpm": "Spend per 1,000 impressions.",
    "cpp": "Spend per 1,000 people reached.",
    "ctr": "Clicks of any kind per 100 impressions.",
    "date_start": "The first day that the row covers, in the account's time zone.",
    "date_stop": "The last day that the row covers, in the account's time zone.",
    "frequency": "Impressions per person reached.",
    "impressions": "Times that an ad was on screen.",
    "inline_link_click_ctr": "Link clicks per 100 impressions.",
    "inline_link_clicks": "Clicks on the ad's links.",
    "mobile_app_purchase_roas": "The value of purchases in apps, divided by spend.",
    "outbound_clicks": "Clicks that led away from Meta's apps.",
    "purchase_roas": "The value of all purchases, divided by spend.",
    "reach": "People who saw an ad at least once.",
    "results": "Ads Manager's Results: an `indicator` of what is counted, and its `values`.",
    "spend": "The amount spent, in major units.",
    "video_30_sec_watched_actions": "Plays of 30 seconds, or to the end of a shorter video.",
    "video_avg_time_watched_actions": "The average length of a play, in seconds.",
    "video_p100_watched_actions": "Plays that reached the end of the video.",
    "video_p25_watched_actions": "Plays that reached a quarter of the video.",
    "video_p50_watched_actions": "Plays that reached half of the video.",
    "video_p75_watched_actions": "Plays that reached three quarters of the video.",
    "video_play_actions": "Times that a video started to play.",
    "video_thruplay_watched_actions": "Plays of 15 seconds, or to the end of a shorter video.",
    "website_purchase_roas": "The value of purchases on websites, divided by spend.",
}
