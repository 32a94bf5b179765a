"""The report catalog. Adding a report is adding a row."""

from functools import partial

from meta_ads_dagster.catalog.breakdowns import ADVERTISER_HOUR
from meta_ads_dagster.catalog.report import LEVELS, Report
from meta_ads_dagster.catalog.report_options import ASSET_METRICS, CORE, custom_report

_NAMED_CORE = ("campaign_name", "adset_name", *CORE)
# `ad_performance_daily` is built from these.
_AD_METRICS = (
    *_NAMED_CORE,
    "results",
    "conversions",
    "conversion_values",
    "outbound_clicks",
    "video_play_actions",
    "video_thruplay_watched_actions",
    *(f"video_p{percent}_watched_actions" for percent in (25, 50, 75, 100)),
)
_HOURLY_CORE = tuple(name for name in CORE if name not in ("reach", "frequency"))
_ROAS = (
    "inline_link_clicks",
    "outbound_clicks",
    "website_purchase_roas",
    "mobile_app_purchase_roas",
)
_VIDEO = (
    "video_thruplay_watched_actions",
    "video_30_sec_watched_actions",
    "video_p25_watched_actions",
    "video_p50_watched_actions",
    "video_p75_watched_actions",
    "video_p100_watched_actions",
    "video_avg_time_watched_actions",
)
_CARD = ("action_carousel_card_id", "action_carousel_card_name")

_prebuilt = partial(
    Report,
    summary="Delivery, cost and actions.",
    metrics=CORE,
    windows=("7d_click", "1d_view"),
    action_report_time="mixed",
)
_roas = partial(_prebuilt, summary="Link clicks and return on ad spend.", metrics=_ROAS)
_video = partial(_prebuilt, summary="How far videos were watched.", metrics=_VIDEO)
_further = partial(_prebuilt, default=False)
_asset = partial(
    _further,
    summary="Delivery and actions for each asset. Ads that Meta does not split have no rows.",
    metrics=ASSET_METRICS,
)
_NO_OFF_META = (
    "Delivery, cost and actions on Meta's own apps. Meta leaves out purchases, leads and other "
    "events on websites and in apps under this breakdown, so they are missing here, not zero."
)

_CATALOG = (
    _prebuilt(
        name="basic_ad_report",
        summary="Delivery, cost, results, actions and video plays.",
        metrics=_AD_METRICS,
    ),
    _prebuilt(name="basic_ad_set_report", level="adset"),
    _prebuilt(name="basic_campaign_report", level="campaign"),
    _prebuilt(
        name="basic_all_levels_report",
        summary="Delivery, cost and actions, with the names of the ad set and the campaign.",
        metrics=_NAMED_CORE,
    ),
    _prebuilt(name="delivery_device_report", breakdowns=("device_platform",)),
    _prebuilt(name="delivery_platform_report", breakdowns=("publisher_platform",)),
    _prebuilt(
        name="delivery_platform_and_device_report",
        breakdowns=("publisher_platform", "device_platform"),
    ),
    _roas(name="delivery_purchase_roas_report"),
    _prebuilt(name="demographics_age_report", breakdowns=("age",)),
    _prebuilt(name="demographics_gender_report", breakdowns=("gender",)),
    _prebuilt(name="demographics_age_and_gender_report", breakdowns=("age", "gender")),
    _prebuilt(name="demographics_country_report", breakdowns=("country",)),
    _prebuilt(name="demographics_region_report", breakdowns=("region",), summary=_NO_OFF_META),
    _prebuilt(
        name="demographics_dma_region_report", breakdowns=("comscore_market",), summary=_NO_OFF_META
    ),
    _roas(
        name="action_canvas_component_report",
        summary="The same as delivery_purchase_roas_report: it has no split by canvas component.",
    ),
    _roas(
        name="action_carousel_card_report",
        summary="Link clicks and return on ad spend, with actions split by carousel card.",
        action_breakdowns=_CARD,
        metrics=(*_ROAS, "actions"),
    ),
    _roas(name="action_conversion_device_report", breakdowns=("device_platform",)),
    _roas(name="action_product_id_report", breakdowns=("product_id",)),
    _prebuilt(
        name="action_reactions_report",
        summary="Actions, with post reactions split by kind.",
        action_breakdowns=("action_reaction",),
        metrics=("actions", "action_values"),
    ),
    _video(
        name="action_video_sound_report",
        summary="How far videos were watched, split by whether the sound was on.",
        action_breakdowns=("action_video_sound",),
    ),
    _video(
        name="action_video_view_type_report",
        summary="How far videos were watched, split by how they were started. Each list has a "
        "`total` entry beside its parts, so a sum of all entries counts every play twice. "
        "`ad_performance_daily` has plain sums.",
        action_breakdowns=("action_video_type",),
    ),
    _further(
        name="delivery_placement_report", breakdowns=("publisher_platform", "platform_position")
    ),
    _further(
        name="delivery_hourly_report",
        breakdowns=(ADVERTISER_HOUR,),
        metrics=_HOURLY_CORE,
        summary=_NO_OFF_META,
    ),
    *(
        _asset(name=f"asset_{kind}_report", breakdowns=(f"{kind}_asset",))
        for kind in ("link_url", "image", "video", "body", "title")
    ),
    _further(name="monthly_campaign_report", level="campaign", time_increment="monthly"),
    *(
        _further(
            name=f"{level}_reach_{days}d_report",
            summary="Reach and frequency, which cannot be added up from days. Each day's sync "
            "replaces the rows. No day before the start date is counted.",
            level=level,
            time_increment="all_days",
            last_days=days,
            metrics=("reach", "frequency", "cpp"),
        )
        for level in LEVELS[:2]
        for days in (7, 30)
    ),
    _further(name="account_age_and_gender_report", level="account", breakdowns=("age", "gender")),
    _further(name="account_country_report", level="account", breakdowns=("country",)),
    _further(
        name="account_region_report", level="account", breakdowns=("region",), summary=_NO_OFF_META
    ),
    custom_report("ad_insights"),
)

REPORTS = {report.name: report for report in _CATALOG}
