"""Every readable field of Meta's ad objects in API v27.0, by the type that it is stored as."""

from dataclasses import dataclass

import polars as pl

from meta_ads_dagster.catalog.object_descriptions import DESCRIPTIONS
from meta_ads_dagster.catalog.table import TIMESTAMP, Column


@dataclass(frozen=True)
class _Kind:
    dtype: pl.DataType
    note: str = ""
    holds_json: bool = False


TEXT = _Kind(pl.String())
INTEGER = _Kind(pl.Int32())
LONG = _Kind(pl.Int64())
MINOR_UNITS = _Kind(
    pl.Int64(), "In minor units: divide by `currency_divisor` of `ad_accounts`. Do not sum."
)
DOUBLE = _Kind(pl.Float64())
BOOLEAN = _Kind(pl.Boolean())
TIME = _Kind(TIMESTAMP)
BYTES = _Kind(pl.Binary())
TEXTS = _Kind(pl.List(pl.String))
LONGS = _Kind(pl.List(pl.Int64))
LONG_BY_NAME = _Kind(pl.Map(pl.String, pl.Int64))
OBJECT = _Kind(pl.String(), "JSON text.", holds_json=True)
OBJECTS = _Kind(pl.List(pl.String), "JSON text in each element.", holds_json=True)

_NAMES = {
    "AdAccount": {
        TEXT: """
            business_city business_country_code business_name business_state business_street
            business_street2 business_zip currency default_dsa_beneficiary default_dsa_payor
            end_advertiser end_advertiser_name funding_source io_number media_agency name owner
            partner tax_id tax_id_type timezone_id timezone_name
        """,
        INTEGER: "account_status disable_reason offsite_clo_signal_status tax_id_status",
        LONG: "fb_entity is_personal opportunity_score_weight",
        MINOR_UNITS: "amount_spent balance min_campaign_group_spend_cap min_daily_budget spend_cap",
        DOUBLE: "age opportunity_score timezone_offset_hours_utc",
        BOOLEAN: """
            can_create_brand_lift_study has_migrated_permissions has_page_authorized_adaccount
            is_attribution_spec_system_default is_ba_skip_delayed_eligible is_direct_deals_enabled
            is_in_3ds_authorization_enabled_market is_notifications_enabled is_prepay_account
            is_tax_id_required offsite_pixels_tos_accepted show_checkout_experience
        """,
        TIME: "created_time user_access_expire_time",
        TEXTS: """
            all_capabilities brand_safety_content_filter_levels capabilities existing_customers
            user_tasks
        """,
        LONGS: "line_numbers",
        LONG_BY_NAME: "tos_accepted user_tos_accepted",
        OBJECT: """
            ad_account_promotable_objects agency_client_declaration business custom_audience_info
            expired_funding_source_details extended_credit_invoice_group funding_source_details
            liable_address marketing_messages_settings owner_business rf_spec send_bill_to_address
            sold_to_address viewable_business
        """,
        OBJECTS: "attribution_spec failed_delivery_checks",
    },
    "Campaign": {
        TEXT: """
            bid_strategy boosted_object_id buying_type campaign_group_active_time configured_status
            effective_status name objective primary_attribution smart_promotion_type
            source_campaign_id source_recommendation_type special_ad_category status topline_id
        """,
        MINOR_UNITS: "budget_remaining daily_budget lifetime_budget spend_cap",
        BOOLEAN: """
            budget_rebalance_flag can_create_brand_lift_study can_use_spend_cap
            has_secondary_skadnetwork_reporting is_adset_budget_sharing_enabled
            is_budget_schedule_enabled is_direct_send_campaign is_message_campaign
            is_meta_moment_maker_enabled is_pca_unified is_reels_trending_ads_enabled
            is_skadnetwork_attribution
        """,
        TIME: "created_time last_budget_toggling_time start_time stop_time updated_time",
        TEXTS: "pacing_type special_ad_categories special_ad_category_country",
        OBJECT: "advantage_state_info bid_constraints promoted_object source_campaign",
        OBJECTS: "adlabels brand_lift_studies frequency_control_specs issues_info recommendations",
    },
    "AdSet": {
        TEXT: """
            asset_feed_id attribution_count_type automatic_manual_state bid_strategy billing_event
            campaign_active_time campaign_attribution campaign_id configured_status
            creative_sequence_repetition_pattern destination_type dsa_beneficiary dsa_payor
            effective_status full_funnel_exploration_mode instagram_user_id
            max_budget_spend_percentage min_budget_spend_percentage multi_optimization_goal_weight
            name optimization_goal optimization_sub_event relative_value review_feedback
            rf_prediction_id source_adset_id status value_rule_set_id
        """,
        INTEGER: "anchor_event_attribution_window_days",
        LONG: """
            existing_customer_budget_percentage lifetime_imps
            multi_event_conversion_attribution_window_seconds
        """,
        MINOR_UNITS: """
            bid_amount budget_remaining daily_budget daily_min_spend_target daily_spend_cap
            lifetime_budget lifetime_min_spend_target lifetime_spend_cap
        """,
        BOOLEAN: """
            is_ba_skip_delayed_eligible is_budget_schedule_enabled is_dc_follow_optimized
            is_dynamic_creative is_incremental_attribution_enabled is_organic_ad_joint_optimized
            is_sequenced_conversion_creation recurring_budget_semantics use_new_app_click
            value_rules_applied
        """,
        TIME: "created_time end_time start_time updated_time",
        TEXTS: """
            creative_diversity_label creative_diversity_score creative_sequence low_creative_reach
            pacing_type regional_regulated_categories special_ad_categories
        """,
        LONGS: "time_based_ad_rotation_intervals",
        LONG_BY_NAME: "bid_info",
        OBJECT: """
            ad_set_goal bid_adjustments bid_constraints brand_safety_config campaign
            learning_stage_info live_video_ad_campaign_config placement_soft_opt_out promoted_object
            regional_regulation_identities source_adset targeting trending_topics_spec
        """,
        OBJECTS: """
            adlabels adset_schedule attribution_spec frequency_control_specs issues_info
            recommendations targeting_optimization_types time_based_ad_rotation_id_blocks
        """,
    },
    "Ad": {
        TEXT: """
            ad_active_time adset_id bid_type campaign_id configured_status conversion_domain
            demolink_hash effective_status last_updated_by_app_id name preview_shareable_link
            source_ad_id status
        """,
        LONG: "display_sequence priority",
        MINOR_UNITS: "bid_amount",
        BOOLEAN: "engagement_audience",
        TIME: "ad_schedule_end_time ad_schedule_start_time created_time updated_time",
        TEXTS: "special_ad_categories",
        LONG_BY_NAME: "bid_info",
        OBJECT: """
            ad_review_feedback adset campaign creative creative_asset_groups_spec
            creative_audience_pairing_persona creative_automation_spec placement source_ad targeting
            tracking_and_conversion_with_defaults
        """,
        OBJECTS: """
            adlabels conversion_specs failed_delivery_checks issues_info recommendations
            tracking_specs
        """,
    },
    "AdCreative": {
        TEXT: """
            actor_id applink_treatment authorization_category body branded_content_sponsor_page_id
            bundle_folder_id call_to_action_type categorization_criteria category_media_source
            collaborative_ads_lsb_image_bank_id destination_set_id dynamic_ad_voice
            effective_authorization_category effective_instagram_media_id effective_object_story_id
            existing_post_title image_hash image_url instagram_permalink_url instagram_user_id
            link_deep_link_url link_destination_display_url link_og_id link_url
            messenger_sponsored_message name object_id object_store_url object_story_id object_type
            object_url page_welcome_message photo_album_source_object_story_id place_page_set_id
            playable_asset_id product_set_id source_facebook_post_id source_instagram_media_id
            source_threads_media_id status template_url thumbnail_id thumbnail_url title url_tags
            video_id
        """,
        BOOLEAN: """
            auto_update enable_direct_install enable_launch_instant_app use_page_actor_override
        """,
        OBJECT: """
            ad_disclaimer_spec asset_feed_spec branded_content call_to_action contextual_multi_ads
            creative_sourcing_spec degrees_of_freedom_spec destination_spec facebook_branded_content
            generative_asset_spec image_crops instagram_branded_content interactive_components_spec
            marketing_message_structured_spec media_sourcing_spec object_story_spec
            omnichannel_link_spec platform_customizations portrait_customizations
            product_suggestion_settings recommender_settings regional_regulation_disclaimer_spec
            template_url_spec wamo_whatsapp_identity_spec
        """,
        OBJECTS: "adlabels format_transformation_spec product_data",
    },
    "AdImage": {
        TEXT: "hash name permalink_url status url url_128",
        INTEGER: "height original_height original_width width",
        BOOLEAN: "is_associated_creatives_in_adgroups",
        TIME: "created_time updated_time",
        TEXTS: "creatives",
        OBJECT: "owner_business",
    },
    "AdVideo": {
        TEXT: """
            backdated_time_granularity content_category copyright_monitoring_status description
            embed_html icon live_status permalink_url picture post_id premiere_living_room_status
            replace_audio_status source title universal_video_id
        """,
        LONG: "live_audience_count post_views views",
        DOUBLE: "length",
        BOOLEAN: """
            embeddable is_crosspost_video is_crossposting_eligible is_episode is_instagram_eligible
            is_reference_only published spherical
        """,
        TIME: "backdated_time created_time scheduled_publish_time updated_time",
        TEXTS: "content_tags custom_labels",
        LONGS: "ad_breaks",
        OBJECT: """
            admin_creator audio_isrc boost_eligibility_info copyright copyright_check_information
            event expiration from music_video_copyright place privacy selected_audio_spec status
        """,
        OBJECTS: "format",
    },
    "CustomAudience": {
        TEXT: """
            customer_file_source data_source_types datafile_custom_audience_uploading_status
            description name opt_out_link pixel_id rev_share_policy_id rule rule_aggregation rule_v2
            subtype
        """,
        INTEGER: "retention_days",
        LONG: """
            approximate_count_lower_bound approximate_count_upper_bound household_audience
            seed_audience
        """,
        BOOLEAN: "is_eligible_for_sac_campaigns is_household is_snapshot is_value_based",
        TIME: """
            delete_time page_deletion_marked_delete_time time_content_updated time_created
            time_updated
        """,
        TEXTS: "audience_labels fields_violating_integrity_policy lookalike_audience_ids",
        OBJECT: """
            data_source delivery_status external_event_source lookalike_spec
            messenger_marketing_messages_page operation_status owner_business permission_for_actions
            regulated_audience_spec sharing_status
        """,
        OBJECTS: "excluded_custom_audiences included_custom_audiences",
    },
    "CustomConversion": {
        TEXT: "aggregation_rule custom_event_type description event_source_type name rule",
        INTEGER: "retention_days",
        DOUBLE: "default_conversion_value",
        BOOLEAN: "is_archived is_unavailable",
        TIME: "creation_time first_fired_time last_fired_time",
        OBJECT: "business offline_conversion_data_set pixel",
        OBJECTS: "data_sources",
    },
    "AdActivity": {
        TEXT: """
            actor_id actor_name application_id application_name date_time_in_timezone event_type
            extra_data object_id object_name object_type tool translated_event_type
        """,
        TIME: "event_time",
    },
    "LeadgenForm": {
        TEXT: "follow_up_action_url locale name page_id privacy_policy_url status",
        BOOLEAN: "allow_organic_lead is_optimized_for_quality",
        TIME: "created_time",
        OBJECT: "context_card legal_content thank_you_page",
        OBJECTS: "questions tracking_parameters",
    },
    # A lead's answers are left out, since they are stored only in columns marked as personal.
    "Lead": {
        TEXT: """
            ad_id ad_name adset_id adset_name campaign_id campaign_name form_id partner_name
            platform retailer_item_id
        """,
        BOOLEAN: "is_organic",
        TIME: "created_time",
    },
    # This one is not a type of Meta's: it is what a creative's `thumbnail_url` leads to.
    "Thumbnail": {TEXT: "content_type", BYTES: "image"},
}

KINDS = {
    node: {name: kind for kind, names in kinds.items() for name in names.split()}
    for node, kinds in _NAMES.items()
}

# These differ from read to read although nobody edited the object.
_EXPIRING_URLS = """
    embed_html format icon image_url permalink_url picture preview_shareable_link source
    thumbnail_url url url_128
"""
_RUNNING_COUNTERS = """
    ad_active_time age amount_spent approximate_count_lower_bound approximate_count_upper_bound
    balance budget_remaining campaign_active_time campaign_group_active_time last_fired_time
    learning_stage_info live_audience_count opportunity_score post_views time_content_updated views
"""
VOLATILE = frozenset((_EXPIRING_URLS + _RUNNING_COUNTERS).split())


def field_column(node: str, name: str) -> Column:
    """The column that stores a field of one of Meta's object types."""
    kind = KINDS[node][name]
    meaning = DESCRIPTIONS.get(name, f"Meta's `{name}`.")
    return Column(name, kind.dtype, f"{meaning} {kind.note}".strip(), holds_json=kind.holds_json)
