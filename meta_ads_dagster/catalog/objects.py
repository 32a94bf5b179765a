"""The object tables. Except for leads, their default fields need only `ads_read`."""

from meta_ads_dagster.catalog.choices import names
from meta_ads_dagster.catalog.leads import LEAD_FORMS, LEADS
from meta_ads_dagster.catalog.object_table import ObjectTable, Reader

THUMBNAILS = ObjectTable(
    name="creative_thumbnails",
    noun="account and creative that an ad has used",
    summary="Its picture, about 600 pixels wide, fetched once. `thumbnails: true` enables it.",
    node="Thumbnail",
    edge="ads",
    reader=Reader.PICTURES,
    default=False,
    attributes=("content_type", "image"),
)

_TABLES = (
    ObjectTable(
        name="ad_accounts",
        noun="ad account",
        summary="Its currency and time zone apply to all of its other rows.",
        node="AdAccount",
        edge=None,
        reader=Reader.ACCOUNT,
        tracks_changes=True,
        attributes=names("""
            name account_status disable_reason currency currency_divisor timezone_name
            timezone_offset_hours_utc amount_spent spend_cap created_time
        """),
    ),
    ObjectTable(
        name="campaigns",
        noun="campaign",
        summary="Archived and deleted ones stay, with their status.",
        node="Campaign",
        edge="campaigns",
        tracks_changes=True,
        attributes=names("""
            name objective status effective_status buying_type bid_strategy daily_budget
            lifetime_budget budget_remaining spend_cap special_ad_categories start_time stop_time
            created_time updated_time is_adset_budget_sharing_enabled is_budget_schedule_enabled
            issues_info
        """),
    ),
    ObjectTable(
        name="ad_sets",
        noun="ad set",
        summary="Archived and deleted ones stay, with their status.",
        node="AdSet",
        edge="adsets",
        tracks_changes=True,
        reader=Reader.EDITED,
        cursor="updated_time",
        attributes=names("""
            campaign_id name status effective_status optimization_goal billing_event bid_strategy
            bid_amount daily_budget lifetime_budget budget_remaining destination_type
            attribution_spec promoted_object targeting start_time end_time created_time updated_time
            is_budget_schedule_enabled issues_info learning_stage_info
        """),
    ),
    ObjectTable(
        name="ads",
        noun="ad",
        summary="Archived and deleted ones stay, with their status.",
        node="Ad",
        edge="ads",
        tracks_changes=True,
        reader=Reader.EDITED,
        cursor="updated_time",
        attributes=names("""
            campaign_id adset_id name status effective_status creative_id creative tracking_specs
            conversion_specs created_time updated_time creative_asset_groups_spec issues_info
            ad_review_feedback
        """),
    ),
    ObjectTable(
        name="ad_creatives",
        noun="account and creative",
        summary="What an ad shows and where it links to.",
        node="AdCreative",
        edge="adcreatives",
        reader=Reader.CREATIVES,
        attributes=names("""
            name status title body object_type call_to_action_type image_hash image_url
            thumbnail_url video_id link_url url_tags object_story_id effective_object_story_id
            instagram_user_id instagram_permalink_url product_set_id object_story_spec
            asset_feed_spec call_to_action media_sourcing_spec template_url template_url_spec
            omnichannel_link_spec object_url object_store_url link_deep_link_url
        """),
    ),
    THUMBNAILS,
    ObjectTable(
        name="ad_images",
        noun="account and image",
        summary="The account's image library.",
        node="AdImage",
        edge="adimages",
        attributes=names("""
            hash name status width height original_width original_height url permalink_url
            created_time updated_time
        """),
    ),
    ObjectTable(
        name="ad_videos",
        noun="account and video",
        summary="A video that accounts share has a row for each.",
        node="AdVideo",
        edge="advideos",
        attributes=names(
            "title description length permalink_url picture created_time updated_time"
        ),
    ),
    ObjectTable(
        name="custom_audiences",
        noun="account and custom audience",
        summary="An audience that accounts share has a row for each.",
        node="CustomAudience",
        edge="customaudiences",
        attributes=names("""
            name description subtype approximate_count_lower_bound approximate_count_upper_bound
            customer_file_source data_source delivery_status operation_status lookalike_spec
            retention_days time_created time_updated time_content_updated
        """),
    ),
    ObjectTable(
        name="custom_conversions",
        noun="account and custom conversion",
        summary="Reports list one under the action type `offsite_conversion.custom.<id>`.",
        node="CustomConversion",
        edge="customconversions",
        attributes=names("""
            name description custom_event_type event_source_type data_sources rule
            default_conversion_value retention_days is_archived is_unavailable creation_time
            first_fired_time last_fired_time
        """),
    ),
    ObjectTable(
        name="ad_activities",
        noun="change made in an account",
        summary="In `object_type`, `CAMPAIGN` means an ad set and `ADGROUP` an ad.",
        node="AdActivity",
        edge="activities",
        reader=Reader.EVENTS,
        cursor="event_time",
        append_only=True,
        default=False,
        attributes=names("""
            event_time event_type translated_event_type actor_id actor_name application_id
            application_name object_id object_name object_type extra_data
        """),
    ),
    LEAD_FORMS,
    LEADS,
)

OBJECTS = {table.name: table for table in _TABLES}
LEVEL_TABLES = {"campaign": "campaigns", "adset": "ad_sets", "ad": "ads"}
"""The object table of each level of a report, below the account."""


def object_table(definition: str) -> ObjectTable | None:
    """The table that is stored under this definition, in whichever folder."""
    return next((table for table in _TABLES if table.definition == definition), None)


def personal_table(definition: str) -> ObjectTable | None:
    """The `object_table`, if it holds personal data."""
    return table if (table := object_table(definition)) and table.is_personal else None
