"""Replaces all in Meta's answers that could identify an advertiser, and keeps their shape.

Only what is listed here is kept, so a field that Meta adds tomorrow is replaced too.
"""

import re
from typing import Any


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Their values are Meta's own words and numbers, never an advertiser's.
_KEPT = _set_of("""
    acc_id_util_pct account_currency account_status ads_api_access_tier age app_id_util_pct
    async_percent_completion async_status attribution_setting bid_strategy billing_event buying_type
    call_count call_to_action_type code configured_status currency data_access_expires_at
    device_platform effective_status error_code error_subcode estimated_time_to_regain_access
    event_type expires_at feature_name gender impression_device object_type objective
    optimization_goal permission platform_position publisher_platform reset_time_duration scope
    scopes status time_completed time_ref timezone_name timezone_offset_hours_utc total_cputime
    total_time type
""")
# The advertiser chooses the keys inside these, or they are a lead's answers.
_FREE_FORM = _set_of("""
    rule extra_data error_data data_sources field_data custom_disclaimer_responses
""")
_WORDS = re.compile(r"[A-Za-z0-9_/+. -]{0,40}")
_KEY = re.compile(r"(\d{1,2}d_)?[a-z][a-z0-9_]*")
_TIME = re.compile(r"\d{4}-\d\d-\d\d([Tt ][\d:]{8}[-+ ]\d{4})?")
_FIGURE = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
_ID = re.compile(r"(act_)?(\d+)")
_LONG_NUMBER = re.compile(r"\d{9,}|(?<=act_)\d+")
_ACTION_TYPE = re.compile(r"([a-z_]+(?:\.[a-z_]+)?)(?:\.(.+))?")
# A message can quote any name, so it keeps only these words and those of our own requests.
_WORDS_OF_MESSAGES = _set_of("""
    a about access access_token accessing account accounts action ad ad-account admin adreport ads
    ads_management ads_read after again all allowed already amount an and any api app application
    appsecret_proof are argument as asking at attribution auto-upgraded available be because been
    before beyond bit breakdown breakdowns business business_management but by call called calling
    calls campaign can can't cannot capability changed code columns combination could creating
    creative current cursor cursors custom data date dates days delegate deleted denied deprecated
    development do does due empty enabled error exceeded exist expired failed feature few fewer
    field fields filter filtering following for format found from generating get grant granted had
    has have id ids in include incomplete incorrect info insights invalid is it its job key large
    later less level limit linked list loaded long longer malformed manage many may method metric
    metrics missing months more must need needs no node nonexisting not number oauth object objects
    occurred of on one only operation or out owner page param parameter parse password path perform
    permission permissions perms please profile provided query range rate reach reached read reduce
    refer report request requested requests require required requires resource retry rows run scope
    server service session set should signature start summary support supported temporarily than
    that the then there they this time timed to token too tried try type unable unavailable
    unexpected unknown unsupported update upgrade use used user valid validating value values
    version wait was we were weren't when which while will with within without you you're your
""")
_WORD = re.compile(r"[^\s,;()\[\]{}\"]+")
_CODE_OR_VERSION = re.compile(r"#\d{1,7}|v\d{1,2}\.\d|\d{1,2}")
_FIRST_ID = 900_000_000_000_001


class Anonymizer:
    """Gives each id and text one stand-in, so that answers still refer to each other."""

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self._words = set(_WORDS_OF_MESSAGES)

    def id(self, real: str) -> str:
        """The stand-in for a numeric id."""
        return self._ids.setdefault(real, str(_FIRST_ID + len(self._ids)))

    def path(self, real: str) -> str:
        """A request's path with its ids replaced."""
        return re.sub(r"(?:(?<=/)|(?<=/act_))\d+(?=/|$)", lambda found: self.id(found[0]), real)

    def parameter(self, name: str, real: str) -> str:
        """One of our own parameters. Any id or cursor in it came from an earlier answer."""
        if name == "after":
            return self._text(real)
        if name == "filtering":
            return re.sub(r'(?<=")\d+(?=")', lambda found: self.id(found[0]), real)
        self._words.update(re.findall(r"[a-z][a-z0-9_]+", f"{name} {real}"))
        return real

    def json(self, value: Any, key: str = "") -> Any:
        """A JSON value of the same shape and types."""
        if isinstance(value, dict):
            if key in _FREE_FORM:
                return {}
            members = {self._key(name): self.json(inner, name) for name, inner in value.items()}
            # Outside an error or a failed job, a message is an ad's text.
            name = "message" if key == "error" else "error_message"
            if isinstance(value.get(name), str):
                members[name] = self.message(value[name])
            return members
        if isinstance(value, list):
            return [self.json(item, key) for item in value]
        if value is None or isinstance(value, bool):
            return value
        replaced = self._scalar(str(value), key)
        if isinstance(value, str):
            return replaced
        return type(value)(replaced) if _FIGURE.fullmatch(replaced) else 0

    def message(self, real: str) -> str:
        """Meta's message, with a stand-in for each id and `*` for each word that may be a name."""

        def replace(found: re.Match[str]) -> str:
            word = found[0].strip("'.:!?")
            if word.lower() in self._words or _CODE_OR_VERSION.fullmatch(word):
                return found[0]
            id_ = _ID.fullmatch(word)
            return found[0].replace(id_[2], self.id(id_[2])) if id_ else "*"

        return _WORD.sub(replace, real)

    def _scalar(self, real: str, key: str) -> str:
        if not real or real == "0" or _TIME.fullmatch(real):
            return real
        if key in _KEPT and _WORDS.fullmatch(real):
            is_time = key.startswith("time_") or key.endswith("_at")
            return real if is_time else _LONG_NUMBER.sub(lambda found: self.id(found[0]), real)
        if key in ("after", "before") or key.endswith("name"):
            return self._text(real)
        if (id_ := _ID.fullmatch(real)) and (
            re.search(r"(^|_)ids?$", key) or _LONG_NUMBER.search(real)
        ):
            is_epoch = key.startswith("time_")
            return "1" * len(real) if is_epoch else f"{id_[1] or ''}{self.id(id_[2])}"
        if _FIGURE.fullmatch(real):
            return re.sub(r"[1-9]", "1", real)
        if key == "action_type" and (parts := _ACTION_TYPE.fullmatch(real)):
            # A custom event's name or a custom conversion's id follows Meta's own part.
            known, own = parts[1], parts[2]
            if re.fullmatch(r"(?!(off|on)site_conversion\.|app_custom_event\.fb_)\w+\.\w+", known):
                known, own = real.split(".", 1)
            return f"{known}.{self._scalar(own, 'id')}" if own else known
        return self._text(real)

    def _key(self, real: str) -> str:
        if _KEY.fullmatch(real) and not _LONG_NUMBER.search(real):
            return real
        return self.id(real) if real.isdecimal() else self._text(real)

    def _text(self, real: str) -> str:
        return self._texts.setdefault(real, f"text-{len(self._texts) + 1}")
