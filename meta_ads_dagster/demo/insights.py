"""From an Insights request to a report, by Meta's rules on names, dates and statuses."""

import calendar
import re
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import date, timedelta

from meta_ads_dagster.demo.account import Account, Node
from meta_ads_dagster.demo.breakdowns import ASSETS, HOURLY, can_combine
from meta_ads_dagster.demo.errors import GraphError, invalid
from meta_ads_dagster.demo.filtering import Filter, filters
from meta_ads_dagster.demo.metrics import LIST_FIELDS, Metrics
from meta_ads_dagster.demo.report import Bucket, Query, Report, buckets
from meta_ads_dagster.demo.settings import Settings
from meta_ads_dagster.demo.vocabulary import FIELDS, LEVELS, OPT_IN_FEATURES, PARAMETERS
from meta_ads_dagster.demo.wire import Call

_RETIRED_FIELD = re.compile(r"(age|gender)_targeting|labels|location|estimated_ad_recall.*_bound")
_REACH_FIELDS = {"reach", "frequency", "cpp"}
_LABEL = r"(account|campaign|adset|ad)_(id|name|currency)|date_(start|stop)"
# The fields that Meta refuses together with a breakdown.
_EXCLUDED_BY = {
    "region": r"video_(p\d+|avg_time)_watched_actions",
    "comscore_market": r"video_thruplay_watched_actions|estimated_ad_recall_rate",
    **dict.fromkeys(HOURLY, r"(video|unique)_.*"),
    **dict.fromkeys(ASSETS, rf"(?!({_LABEL}|impressions|clicks|spend|reach|action(_value)?s)$).*"),
}
_OLD_JOBS_A_DAY = 10


class Insights:
    """Makes reports, and counts the async jobs that may look back beyond the usual limits."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._old_jobs: Counter[tuple[str, date, str]] = Counter()

    def report(self, call: Call, account: Account, node_level: str, node: Node) -> Report:
        """The answer to `<node>/insights`."""
        level = (call.names("level", PARAMETERS["level"]) or (node_level,))[0]
        level = max(level, node_level, key=LEVELS.index)
        windows = call.names("action_attribution_windows", PARAMETERS["action_attribution_windows"])
        call.names("action_report_time", PARAMETERS["action_report_time"])
        breakdowns, action_breakdowns = _breakdowns(call)
        fields = self._fields(call, breakdowns)
        periods = _periods(call, account.today())
        conditions = filters(call, level, "action_type", "impressions")

        since, today = min(periods)[0], account.today()
        withheld = set(self._settings.retired_fields)
        if breakdowns and since < _months_before(today, 13):
            withheld |= {name for name in fields if "unique_" in name}
            if _REACH_FIELDS & set(fields) and not self._may_look_back(call, account, "reach"):
                withheld |= _REACH_FIELDS
        explicit = windows and "default" not in windows
        if (
            self._settings.withholds_actions_without_windows
            and not explicit
            and level in LEVELS[:2]
        ):
            withheld |= LIST_FIELDS
        first = self._first_day(call, account, breakdowns, since)

        floors = [int(item.value) + 1 for item in _named(conditions, "impressions", "GREATER_THAN")]
        if self._settings.conversion_rows_need_actions and LIST_FIELDS.isdisjoint(fields):
            floors.append(1)
        metrics = Metrics(
            tuple(name for name in fields if name not in withheld),
            action_breakdowns,
            windows,
            next((item.value for item in _named(conditions, "action_type", "IN")), None),
            zero_reach=not HOURLY.isdisjoint(breakdowns),
            goals_without_results=frozenset(self._settings.goals_without_results),
            split_types=frozenset(self._settings.split_action_types),
        )
        periods = tuple(period for period in periods if period[0] >= first)
        shortfalls = [self._settings.breakdown_shortfall.get(name, 0) for name in breakdowns]
        query = Query(
            level,
            periods,
            metrics,
            breakdowns,
            min_impressions=max(floors, default=0),
            shortfall=max(shortfalls, default=0),
        )
        hidden = self._hidden_statuses(level, node_level, conditions)
        return account.remember(
            (query, today, node["id"], tuple(conditions), hidden),
            lambda: Report(
                account, query, _ads(account, query, node_level, node, conditions, hidden)
            ),
        )

    def _fields(self, call: Call, breakdowns: tuple[str, ...]) -> tuple[str, ...]:
        fields = call.names("fields") or ("impressions", "spend")
        unknown = [
            n for n in fields if n not in FIELDS["AdsInsights"] or _RETIRED_FIELD.fullmatch(n)
        ]
        if unknown and self._settings.strict_fields:
            verb = "is" if len(unknown) == 1 else "are"
            raise invalid(f"{', '.join(unknown)} {verb} not valid for fields param.")
        for breakdown in _EXCLUDED_BY.keys() & breakdowns:
            excluded = [name for name in fields if re.fullmatch(_EXCLUDED_BY[breakdown], name)]
            if excluded and self._settings.strict_fields:
                raise invalid(f"{', '.join(excluded)} cannot be used with breakdown {breakdown}")
            fields = tuple(name for name in fields if name not in excluded)
        if self._settings.forbidden_fields.intersection(fields):
            raise invalid("Missing permissions")
        return fields

    def _first_day(
        self, call: Call, account: Account, breakdowns: tuple[str, ...], since: date
    ) -> date:
        """The first day with rows for these breakdowns. Earlier ones give no error."""
        limits = [date.min]
        for name in breakdowns:
            if months := 13 if name in HOURLY else 6 if name == "frequency_value" else 0:
                limits.append(_months_before(account.today(), months))
            if name not in OPT_IN_FEATURES:
                continue
            if OPT_IN_FEATURES[name] in account.features:
                effective = account.features[OPT_IN_FEATURES[name]] or date.min
                if since < effective and not self._may_look_back(call, account, "opt-in"):
                    limits.append(effective)
            elif call.kind != "start_job" or self._settings.async_needs_opt_in:
                limits.append(date.max)
        return max(limits)

    def _may_look_back(self, call: Call, account: Account, purpose: str) -> bool:
        if call.kind != "start_job":
            return False
        key = (account.id, account.today(), purpose)
        self._old_jobs[key] += 1
        ads = len(account.flights) if purpose == "opt-in" else _OLD_JOBS_A_DAY
        return self._old_jobs[key] <= min(_OLD_JOBS_A_DAY, ads)

    def _hidden_statuses(
        self, level: str, node_level: str, conditions: list[Filter]
    ) -> frozenset[str]:
        """An object's own report is whole. A list, or any filter, hides retired objects."""
        if level == node_level and not conditions:
            return frozenset()
        by_default = all(item.name != "effective_status" for item in conditions)
        hidden = set()
        lenient = self._settings.reports_archived_by_default and node_level == "account"
        if by_default and not lenient:
            hidden.add("ARCHIVED")
        if by_default or (level != node_level and not self._settings.reports_deleted_objects):
            hidden.add("DELETED")
        return frozenset(hidden)


def _named(conditions: Iterable[Filter], name: str, operator: str) -> list[Filter]:
    return [item for item in conditions if (item.name, item.operator) == (name, operator)]


def _ads(
    account: Account,
    query: Query,
    node_level: str,
    node: Node,
    conditions: list[Filter],
    hidden: frozenset[str],
) -> set[str]:
    """The ads that count towards the report."""
    on_objects = [item for item in conditions if item.name not in ("action_type", "impressions")]
    listed_level = "ad" if query.level == "account" else query.level
    ads = [
        ad
        for ad in account.objects["ads"]
        if account.owner(ad, node_level) is node
        and account.owner(ad, listed_level)["effective_status"] not in hidden
        and all(item.accepts(account.owner(ad, item.level)) for item in on_objects)
    ]
    # Asked for `wish_bid`, Meta has answered with too little spend and no error.
    return set(ads[::2] if "wish_bid" in query.metrics.fields else ads)


def _breakdowns(call: Call) -> tuple[tuple[str, ...], tuple[str, ...]]:
    breakdowns = call.names("breakdowns", PARAMETERS["breakdowns"])
    for_actions = call.names("action_breakdowns", PARAMETERS["action_breakdowns"])
    if "action_breakdowns" not in call.params:
        for_actions = ("action_type",)
    if "dma" in breakdowns:
        raise invalid("dma breakdown is no longer supported")
    if "mmm" in breakdowns and call.kind != "start_job":
        raise invalid("The mmm breakdown is only available in asynchronous requests")
    if not can_combine(breakdowns, for_actions):
        columns = ", ".join(for_actions + breakdowns)
        raise invalid(f"Current combination of data breakdown columns ({columns}) is invalid")
    return breakdowns, for_actions or ("action_type",)


def _periods(call: Call, today: date) -> tuple[Bucket, ...]:
    increment = call.params.get("time_increment", "all_days")
    if increment not in ("all_days", "monthly", *map(str, range(1, 91))):
        raise invalid("time_increment must be all_days, monthly or a number from 1 to 90")
    if several := call.json("time_ranges"):
        if not isinstance(several, list):
            raise invalid("param time_ranges must be an array")
        return tuple(dict.fromkeys(_range(item, today) for item in several))
    if one := call.json("time_range"):
        return buckets(*_range(one, today), increment)
    return buckets(*_preset(call.params.get("date_preset", "last_30d"), today), increment)


def _range(given: Node, today: date) -> Bucket:
    try:
        since, until = (date.fromisoformat(given[end][:10]) for end in ("since", "until"))
    except (KeyError, TypeError, ValueError):
        raise invalid("time_range must have since and until, as YYYY-MM-DD") from None
    if since > until:
        raise invalid("since must be less than or equal to until in time_range")
    if since < _months_before(today, 37):
        raise GraphError(3018)
    return since, until


def _preset(name: str, today: date) -> Bucket:
    day = timedelta(1)
    starts: dict[str, Callable[[date], date]] = {
        "month": lambda when: when.replace(day=1),
        "quarter": lambda when: when.replace(month=when.month - (when.month - 1) % 3, day=1),
        "year": lambda when: when.replace(month=1, day=1),
        "week_mon": lambda when: when - when.weekday() * day,
        "week_sun": lambda when: when - when.isoweekday() % 7 * day,
    }
    presets = {
        "today": (today, today),
        "yesterday": (today - day, today - day),
        **dict.fromkeys(("maximum", "data_maximum"), (_months_before(today, 37), today)),
        **{f"last_{n}d": (today - n * day, today - day) for n in (3, 7, 14, 28, 30, 90)},
    }
    for period, start in starts.items():
        this, last = {"week_mon": ("_today", "_sun"), "week_sun": ("_today", "_sat")}.get(
            period, ("", "")
        )
        presets[f"this_{period}{this}"] = start(today), today
        presets[f"last_{period}{last}"] = start(start(today) - day), start(today) - day
    if name not in presets:
        raise invalid(f"{name} is not a valid date_preset.")
    return presets[name]


def _months_before(day: date, months: int) -> date:
    year, month = divmod(day.year * 12 + day.month - 1 - months, 12)
    return date(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1]))
