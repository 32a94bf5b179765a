"""Believable accounts, with every kind of object, from a seed."""

import json
import random
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from hashlib import sha256
from zoneinfo import ZoneInfo

from meta_ads_dagster.demo.account import TIME_FORMAT, Account, Node
from meta_ads_dagster.demo.breakdowns import VARIANTS
from meta_ads_dagster.demo.cache import FrameCache
from meta_ads_dagster.demo.delivery import Flight
from meta_ads_dagster.demo.lifelike import Habits
from meta_ads_dagster.demo.metrics import CUSTOM_CONVERSION_ID
from meta_ads_dagster.demo.vocabulary import NODE_TYPES

# Name, time zone, currency, minor units to the dollar, and minor units to the currency's unit.
_MARKETS = [
    ("Trailhead Outfitters", "America/Los_Angeles", "USD", 100, 100),
    ("青空コーヒー", "Asia/Tokyo", "JPY", 150, 1),
    ("Grünwerk Möbel", "Europe/Berlin", "EUR", 90, 100),
    ("Line Islands Dive", "Pacific/Kiritimati", "AUD", 150, 100),
    ("Monsoon Teas", "Asia/Kolkata", "INR", 8500, 100),
]
# Goal, objective, optimisation goal and theme.
_CAMPAIGNS = [
    ("sales", "OUTCOME_SALES", "OFFSITE_CONVERSIONS", "Bestsellers"),
    ("leads", "OUTCOME_LEADS", "LEAD_GENERATION", "Newsletter & guides"),
    ("app", "OUTCOME_APP_PROMOTION", "APP_INSTALLS", 'App launch "Été" 🚀'),
]
_ADS_PER_SET, _ADS_PER_CAMPAIGN = 2, 4
# The status of the ads at these places in every dozen.
_RETIRED = {3: "DELETED", 5: "ARCHIVED"}
_FIRST_ACCOUNT_ID = 1_733_000_000_000_001
_SHARED_VIDEO, _SHARED_AUDIENCE = "120260000000000604", "120270000000000604"
_PAGE, _PIXEL = "104000000000001", "105000000000001"
_FORM, _NO_LINK = "108000000000001", "http://fb.me/"
_CDN = "https://cdn.example.com"
_URL_TAGS = (
    "utm_source=facebook&utm_medium=paid&utm_campaign={{campaign.name}}&utm_content={{ad.id}}"
)
_ADVANTAGE_AGES = {
    "age_min": 18,
    "age_max": 65,
    "age_range": [25, 35],
    "targeting_automation": {"advantage_audience": 1},
}
_OLD_TYPE_NAMES = {"campaigns": "CAMPAIGN_GROUP", "adsets": "CAMPAIGN", "ads": "ADGROUP"}
_EVENT_NOUNS = {"campaigns": "campaign", "adsets": "ad_set", "ads": "ad"}
_EVENT_TOPICS = {
    "name": "name",
    "status": "run_status",
    "daily_budget": "budget",
    "lifetime_budget": "budget",
    "bid_amount": "bidding",
    "bid_strategy": "bid_strategy",
    "targeting": "target_spec",
    "creative": "creative",
    "start_time": "duration",
    "end_time": "duration",
    "stop_time": "schedule",
    "optimization_goal": "optimization_goal",
    "is_budget_schedule_enabled": "budget_scheduling_state",
}


def first_accounts_date(now: float) -> date:
    """The date that a world's days count back from. For some hours it is not UTC's."""
    _, zone, *_ = _MARKETS[0]
    return datetime.fromtimestamp(now, ZoneInfo(zone)).date()


def log_activity(account: Account, edge: str, node: Node, event: str, moment: datetime) -> None:
    """Add an event to the account's activities: `create`, or the name of an edited field."""
    activities, noun = account.objects["activities"], _EVENT_NOUNS[edge]
    verb = "create" if event == "create" else "update"
    topic = "friendly_name" if (edge, event) == ("ads", "name") else _EVENT_TOPICS.get(event)
    activities[f"activity {len(activities)}"] = {
        "event_time": moment.astimezone(UTC).strftime(TIME_FORMAT),
        "event_type": "_".join(filter(None, (verb, noun, topic))),
        "translated_event_type": f"{NODE_TYPES[edge]} {verb}d",
        "actor_id": "106000000000001",
        "actor_name": "System user",
        "object_id": node["id"],
        "object_name": node["name"],
        "object_type": _OLD_TYPE_NAMES[edge],
        "extra_data": json.dumps({"change": len(activities), "new_value": node["status"]}),
    }


class Seeder:
    """Makes one account, and its ads one by one."""

    def __init__(
        self,
        number: int,
        seed: int,
        first_day: date,
        clock: Callable[[], float],
        cache: FrameCache,
        *,
        lifelike: bool,
    ) -> None:
        name, zone, currency, rate, divisor = _MARKETS[number % len(_MARKETS)]
        account_id = str(_FIRST_ACCOUNT_ID + number)
        self.account = Account(account_id, ZoneInfo(zone), first_day, rate, divisor, clock, cache)
        self._number, self._first_day = number, first_day
        self._random = random.Random(f"{seed}/{number}")
        if lifelike:
            self.account.habits = Habits.draw(random.Random(f"{seed}/{number}/habits"))
        self._created = self._noon(first_day - timedelta(2))
        self._add(
            "account",
            id=f"act_{account_id}",
            name=name if number < len(_MARKETS) else f"{name} {number // len(_MARKETS) + 1}",
            account_status=1,
            disable_reason=0,
            currency=currency,
            timezone_name=zone,
            timezone_offset_hours_utc=(self._created.utcoffset() or timedelta())
            / timedelta(hours=1),
            balance="0",
            spend_cap="0",
            created_time=self._created.strftime(TIME_FORMAT),
        )
        self._add_library()

    def fill(self, ads: int, days: int, *, steady: bool, dormant: bool) -> None:
        """Add ads whose campaigns start and stop within the `days` of history."""
        first = self._first_day
        for number in range(ads):
            # The first campaign never stops, the second starts late and the third has ended.
            kind = 0 if steady else number // _ADS_PER_CAMPAIGN % 3
            start = first + timedelta(days // 4 if kind == 1 else 0)
            ended = first + timedelta(days * 3 // 4 - 1) if kind == 2 else None
            status = "ACTIVE" if steady else _RETIRED.get(number % 12, "ACTIVE")
            ad = self.add_ad(start, has_gaps=number > 0 and not steady)
            flight, campaign = self.account.flights[-1], self.account.owner(ad["id"], "campaign")
            if status != "ACTIVE":
                flight.last = (first + timedelta(days * 2 // 3 - 1)).toordinal()
                retired = self._noon(date.fromordinal(flight.last)).strftime(TIME_FORMAT)
                ad |= {"status": status, "updated_time": retired}
            if ended:
                flight.last = ended.toordinal()
                campaign |= {
                    "status": "PAUSED",
                    "stop_time": self._noon(ended).strftime(TIME_FORMAT),
                }
            if dormant:
                flight.last, campaign["status"] = 0, "PAUSED"
        self.account.inherit_statuses()

    def add_ad(self, start: date, *, has_gaps: bool, created: datetime | None = None) -> Node:
        """Add the next ad, with a new ad set and campaign when it is their turn."""
        self._created = created or self._created
        number = len(self.account.flights)
        group, adset = number // _ADS_PER_CAMPAIGN, number // _ADS_PER_SET
        goal, objective, optimization, theme = _CAMPAIGNS[group % len(_CAMPAIGNS)]
        campaign_id, adset_id = self._id(1, group), self._id(2, adset)
        budget = 20 * self._random.randint(4, 12) * self.account.minor_units_per_dollar
        budgets = {"daily_budget": str(budget)}
        if number % _ADS_PER_CAMPAIGN == 0:
            unset = datetime.fromtimestamp(-1, self.account.zone)
            self._add_managed(
                "campaigns",
                id=campaign_id,
                name=f"{theme} {group + 1}",
                objective=objective,
                buying_type="AUCTION",
                special_ad_categories=[],
                source_campaign_id="0",
                **({"is_adset_budget_sharing_enabled": True} if goal == "leads" else {}),
                start_time=(unset if goal == "leads" else self._noon(start)).strftime(TIME_FORMAT),
                **(
                    budgets | {"bid_strategy": "LOWEST_COST_WITHOUT_CAP"} if goal == "sales" else {}
                ),
            )
        if number % _ADS_PER_SET == 0:
            bid = {"bid_strategy": "COST_CAP", "bid_amount": budget // 20, "lifetime_budget": "0"}
            self._add_managed(
                "adsets",
                id=adset_id,
                campaign_id=campaign_id,
                name=f"{('Broad', 'Retargeting')[adset % 2]} {adset + 1}",
                optimization_goal=optimization,
                billing_event="IMPRESSIONS",
                destination_type="APP" if goal == "app" else "WEBSITE",
                attribution_spec=[
                    {"event_type": "CLICK_THROUGH", "window_days": 7},
                    {"event_type": "VIEW_THROUGH", "window_days": 1},
                ],
                promoted_object={"pixel_id": _PIXEL, "custom_event_type": "PURCHASE"},
                targeting={
                    **(_ADVANTAGE_AGES if adset % 4 == 3 else {"age_min": 18, "age_max": 44}),
                    "geo_locations": {"countries": ["US", "CA"]},
                    "custom_audiences": [{"id": _SHARED_AUDIENCE, "name": "Buyers \\ 180 days"}],
                },
                start_time=self._noon(start).strftime(TIME_FORMAT),
                learning_stage_info={
                    **({"status": "FAIL", "conversions": 4} if adset % 4 == 1 else {}),
                    "attribution_windows": ["7d_click", "1d_view"],
                },
                **({} if goal == "sales" else budgets | bid),
            )
        video = number % 2 == 0
        ad = self._add_managed(
            "ads",
            id=self._id(3, number),
            campaign_id=campaign_id,
            adset_id=adset_id,
            name=f"{theme} {'video' if video else 'image'} {number + 1}",
            creative={"id": self._add_creative(number, video=video)},
            source_ad_id="0",
            tracking_specs=[{"action.type": ["offsite_conversion"], "fb_pixel": [_PIXEL]}],
            conversion_specs=[{"action.type": ["link_click"], "page": [_PAGE]}],
        )
        salt, volume = self._random.getrandbits(64), self._random.randint(1500, 6000)
        if habits := self.account.habits:
            volume = round(volume * habits.size)
        self.account.flights.append(
            Flight(
                ad["id"], goal, video, number % VARIANTS, salt, volume, has_gaps, start.toordinal()
            )
        )
        return ad

    def _add_creative(self, number: int, *, video: bool) -> str:
        creative_id = self._id(4, number)
        link = f"https://shop.example.com/p/{number + 1}"
        button = {"type": "SHOP_NOW", "value": {"link": link}}
        cards = [{"link": link, "name": "Shoes"}, {"link": f"{link}/more", "name": "Jackets"}]
        stories: list[Node] = [
            {"video_data": {"video_id": _SHARED_VIDEO, "call_to_action": button}},
            {"link_data": {"link": f"{link}?ref=feed", "message": "Free returns."}},
            {"template_data": {"link": link}},
            {"link_data": {"child_attachments": cards}},
        ]
        form = {"type": "SIGN_UP", "value": {"lead_gen_form_id": _FORM, "link": _NO_LINK}}
        tagged = [card | {"link": f"{card['link']}?utm_term={card['name']}"} for card in cards]
        # The landing URL is in one of many places, or, for a boosted post or a form, in none.
        places: list[Node] = [
            *({"object_story_spec": {"page_id": _PAGE} | story} for story in stories),
            {"asset_feed_spec": {"link_urls": [{"website_url": link}]}},
            {"link_url": link},
            {"object_story_id": f"{_PAGE}_{creative_id}"},
            {"object_story_spec": {"link_data": {"link": _NO_LINK, "call_to_action": form}}},
            {"object_story_spec": {"link_data": {"link": _NO_LINK, "child_attachments": tagged}}},
            {"asset_feed_spec": self._feed_by_placement(link)},
        ]
        image_hash = self._image_hash(number % 2)
        self._add(
            "adcreatives",
            id=creative_id,
            name=f"Creative {number + 1}",
            status="ACTIVE",
            title="New in",
            body="Made to last.\nFree returns ✨",
            object_type="VIDEO" if video else "SHARE",
            call_to_action_type="SHOP_NOW",
            effective_object_story_id=f"{_PAGE}_{creative_id}",
            thumbnail_url=f"{_CDN}/{creative_id}.jpg",
            **(
                {"video_id": _SHARED_VIDEO}
                if video
                else {"image_hash": image_hash, "image_url": f"{_CDN}/{image_hash}.jpg"}
            ),
            **({} if number % 3 == 2 else {"url_tags": _URL_TAGS}),
            **places[number % len(places)],
        )
        return creative_id

    def _feed_by_placement(self, link: str) -> Node:
        """Labels tie the assets together, and the lists are in different orders."""

        def labelled(key: str, **values: str) -> list[Node]:
            return [{key: value, "adlabels": [{"name": name}]} for name, value in values.items()]

        return {
            "images": labelled("hash", tall=self._image_hash(0), square=self._image_hash(1)),
            "bodies": labelled("text", long="Made to last.", short="Swipe up."),
            "link_urls": [{"website_url": link}],
            "asset_customization_rules": [
                {
                    "customization_spec": {"instagram_positions": [position]},
                    "image_label": {"name": image},
                    "body_label": {"name": body},
                }
                for position, image, body in (
                    ("story", "tall", "short"),
                    ("stream", "square", "long"),
                )
            ],
        }

    def _add_library(self) -> None:
        """Two each of images, videos, audiences and conversions. Accounts share the first ones."""
        moment = datetime.combine(self._first_day - timedelta(3), time(12), UTC)
        created, epoch = moment.strftime(TIME_FORMAT), int(moment.timestamp())
        times = {"created_time": created, "updated_time": created}
        for own in (0, 1):
            image_hash = self._image_hash(own)
            self._add(
                "adimages",
                id=f"{self.account.id}:{image_hash}",
                hash=image_hash,
                name=f"product-{own + 1}.jpg",
                status=("DELETED", "ACTIVE")[own],
                **dict.fromkeys(("width", "height", "original_width", "original_height"), 1080),
                url=f"{_CDN}/{image_hash}.jpg",
                permalink_url=f"https://www.example.com/ads/image/{image_hash}",
                **times,
            )
            video_id = self._id(6, 1) if own else _SHARED_VIDEO
            self.account.objects["advideos"][video_id] = {
                "id": video_id,
                "title": ("Brand film", "How it is made")[own],
                "length": 31.5,
                "status": {"video_status": "ready"},
                "permalink_url": f"/{_PAGE}/videos/{video_id}/",
                "picture": f"{_CDN}/{video_id}.jpg",
                **times,
            }
            self._add(
                "customaudiences",
                id=self._id(7, 1) if own else _SHARED_AUDIENCE,
                # A shared audience names its owner, whichever account it is read through.
                account_id=self.account.id if own else str(_FIRST_ACCOUNT_ID),
                name=("Buyers \\ 180 days", "Lookalike 1%")[own],
                subtype=("WEBSITE", "LOOKALIKE")[own],
                approximate_count_lower_bound=(52_000, -1)[own],
                approximate_count_upper_bound=(61_200, -1)[own],
                data_source={"type": "EVENT_BASED", "sub_type": "WEB_PIXEL_HITS"},
                delivery_status={"code": 200, "description": "This audience is ready for use."},
                operation_status={"code": 200, "description": "Normal"},
                retention_days=180,
                **dict.fromkeys(("time_created", "time_updated", "time_content_updated"), epoch),
                **({"lookalike_spec": {"country": "US", "ratio": 0.01}} if own else {}),
            )
            self._add(
                "customconversions",
                id=self._id(8, 1) if own else CUSTOM_CONVERSION_ID,
                name=("Same-day order", "Old thank-you page")[own],
                custom_event_type="PURCHASE",
                event_source_type="pixel",
                data_sources=[{"id": _PIXEL, "source_type": "PIXEL", "name": "Shop pixel"}],
                rule=json.dumps({"and": [{"url": {"i_contains": "/thanks"}}]}),
                default_conversion_value=0,
                retention_days=0,
                is_archived=bool(own),
                is_unavailable=False,
                creation_time=created,
                first_fired_time=created,
            )

    def _add(self, edge: str, **fields: object) -> Node:
        node: Node = {"account_id": self.account.id, **fields}
        self.account.objects[edge][node["id"]] = node
        return node

    def _add_managed(self, edge: str, **fields: object) -> Node:
        created = self._created.strftime(TIME_FORMAT)
        node = self._add(
            edge, status="ACTIVE", created_time=created, updated_time=created, **fields
        )
        log_activity(self.account, edge, node, "create", self._created)
        return node

    def _id(self, kind: int, number: int) -> str:
        return f"1202{kind}{self._number:04}{number:06}604"

    def _image_hash(self, number: int) -> str:
        return sha256(self._id(5, number).encode()).hexdigest()[:32]

    def _noon(self, day: date) -> datetime:
        return datetime.combine(day, time(12), self.account.zone)
