"""One ad account: its objects, its ads' delivery, and what it has access to."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, TypeVar, cast
from zoneinfo import ZoneInfo

from meta_ads_dagster.demo.cache import FrameCache
from meta_ads_dagster.demo.delivery import Delivery, Effect, Flight
from meta_ads_dagster.demo.lifelike import Habits
from meta_ads_dagster.demo.vocabulary import EDGE_OF_LEVEL, LEVELS, NODE_TYPES, OPT_IN_FEATURES

Node = dict[str, Any]
T = TypeVar("T")

TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%z"
# These follow delivery, and leave `updated_time` alone.
MOVING_FIELDS = frozenset({"amount_spent", "budget_remaining"})
_BUDGETS = {"daily_budget", "lifetime_budget"}
_DOLLARS_SPENT_BEFORE = 48_000
_MEMO_SIZE = 64
# Meta's verdict on an ad outranks a pause.
_VERDICTS = ("DISAPPROVED", "WITH_ISSUES")


@dataclass(eq=False)
class Account:
    """The state behind `act_<id>`. Call `changed` after altering it."""

    id: str
    zone: ZoneInfo
    first_day: date
    minor_units_per_dollar: int
    minor_units_per_unit: int
    clock: Callable[[], float]
    cache: FrameCache
    objects: dict[str, dict[str, Node]] = field(
        default_factory=lambda: {edge: {} for edge in NODE_TYPES}
    )
    flights: list[Flight] = field(default_factory=list)
    corrections: dict[tuple[int, int], Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    effects: list[Effect] = field(default_factory=list)
    habits: Habits | None = None
    gone: set[str] = field(default_factory=set)
    denied: bool = False
    # The enabled features, each with the first day that a synchronous request can read.
    features: dict[str, date | None] = field(
        default_factory=lambda: dict.fromkeys(OPT_IN_FEATURES.values())
    )
    _memo: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def node(self) -> Node:
        """The account's own fields."""
        return self.objects["account"][f"act_{self.id}"]

    def now(self) -> datetime:
        """The time in the account's zone."""
        return datetime.fromtimestamp(self.clock(), self.zone)

    def today(self) -> date:
        """The date in the account's zone."""
        return self.now().date()

    def listed(self, edge: str) -> list[Node]:
        """What Meta still knows of an edge, whatever its status, newest first."""
        return [node for key, node in reversed(self.objects[edge].items()) if key not in self.gone]

    def owner(self, ad_id: str, level: str) -> Node:
        """The ad itself, or its ad set, campaign or account."""
        if level == "account":
            return self.node
        ad = self.objects["ads"][ad_id]
        return self.objects[EDGE_OF_LEVEL[level]][ad.get(f"{level}_id", ad_id)]

    def locate(self, object_id: str) -> tuple[str, Node]:
        """An object, or the account itself, with its edge."""
        key = f"act_{object_id}" if object_id == self.id else object_id
        for edge, nodes in self.objects.items():
            if key in nodes:
                return edge, nodes[key]
        raise KeyError(f"Account {self.id} has no object {object_id}.")

    def ads_under(self, object_id: str) -> list[int]:
        """The places among the flights of an ad, or of an ad set's or a campaign's ads."""
        self.locate(object_id)
        return [
            place
            for place, flight in enumerate(self.flights)
            if any(self.owner(flight.ad_id, level)["id"] == object_id for level in LEVELS)
        ]

    def with_moving_fields(self, edge: str, node: Node) -> Node:
        """The object with the `MOVING_FIELDS` that it has. One that was edited stays as set."""
        moving: Node = {}
        if edge == "account":
            before = _DOLLARS_SPENT_BEFORE * self.minor_units_per_dollar
            moving["amount_spent"] = str(before + self._spent(self.first_day)[node["id"]])
        elif edge == "adsets" or (edge == "campaigns" and _BUDGETS & node.keys()):
            daily, lifetime = (int(node.get(f"{kind}_budget", 0)) for kind in ("daily", "lifetime"))
            spent = self._spent(self.first_day if lifetime else self.today())[node["id"]]
            moving["budget_remaining"] = str(max(0, (lifetime or daily) - spent))
        return moving | node

    def _spent(self, since: date) -> Counter[str]:
        """The minor units spent from a day until now, by the id of each object at any level."""
        days = range(since.toordinal(), self.today().toordinal() + 1)

        def add_up() -> Counter[str]:
            micros: Counter[str] = Counter()
            for ad, spend in self.delivery().spend(days).items():
                for level in LEVELS:
                    micros[self.owner(self.flights[ad].ad_id, level)["id"]] += spend
            return Counter({k: n * self.minor_units_per_unit // 10**6 for k, n in micros.items()})

        return self.remember(("spent", days), add_up)

    def changed(self) -> None:
        """Forget what was worked out from the former state."""
        self._memo = {}

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Work something out once for the account as it is now."""
        if len(self._memo) > _MEMO_SIZE:
            self.changed()
        memo = self._memo
        if self.habits:
            key = key, self.now().toordinal(), self.now().hour  # Its figures grow by the hour.
        if key not in memo:
            memo[key] = compute()
        return cast(T, memo[key])

    def delivery(self) -> Delivery:
        """The delivery as it is now."""
        return self.remember(
            "delivery",
            lambda: Delivery(
                self.flights,
                self.corrections,
                self.effects,
                habits=self.habits,
                now=self.now(),
                minor_units_per_dollar=self.minor_units_per_dollar,
                micros_per_minor_unit=10**6 // self.minor_units_per_unit,
                cache=self.cache,
            ),
        )

    def inherit_statuses(self) -> None:
        """Bring every `effective_status` in line with the object's own and its parents' status."""
        for level in ("campaign", "adset", "ad"):
            for node in self.objects[EDGE_OF_LEVEL[level]].values():
                status = node["configured_status"] = node["status"]
                for parent in ("campaign", "adset"):
                    if f"{parent}_id" in node and status == "ACTIVE":
                        above = self.objects[EDGE_OF_LEVEL[parent]][node[f"{parent}_id"]]
                        if above["status"] == "PAUSED":
                            status = f"{parent.upper()}_PAUSED"
                is_retired = node["status"] in ("ARCHIVED", "DELETED")
                if is_retired or node.get("effective_status") not in _VERDICTS:
                    node["effective_status"] = status
