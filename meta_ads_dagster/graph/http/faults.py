"""Reads Meta's error bodies, and decides how to react to each."""

import json
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from meta_ads_dagster.graph import errors
from meta_ads_dagster.graph.http.bodies import mend_emoji
from meta_ads_dagster.wording import printable

NO_SUCH_OBJECT = 33
DELETED_NOT_LISTED = 1815001
_LONGEST_MESSAGE = 2000
_NO_PERMISSION = re.compile("missing permission|permission denied|(requires|have).* permission")


class Reaction(Enum):
    """What to do about a fault."""

    RETRY = auto()
    RETRY_ONCE = auto()
    RETRY_THEN_SHRINK = auto()
    SHRINK_PAGE = auto()
    SHRINK_QUERY = auto()
    AWAIT_RESULTS = auto()
    RESTART = auto()
    PAUSE_USE_CASE = auto()
    PAUSE_ACCOUNT = auto()
    PAUSE_APP = auto()
    LEAVE_ACCOUNT = auto()
    REJECT_TOKEN = auto()
    DENY = auto()
    SKIP_OBJECT = auto()
    REFUSE = auto()


PAUSES = (Reaction.PAUSE_USE_CASE, Reaction.PAUSE_ACCOUNT, Reaction.PAUSE_APP)

_SUBCODES = {
    Reaction.RETRY_THEN_SHRINK: (1504033, 1504043, 1504044, 2490547),
    Reaction.SHRINK_QUERY: (1487534, 1504018, 1504038, 1504045),
    Reaction.AWAIT_RESULTS: (1815107,),
    Reaction.PAUSE_ACCOUNT: (1487742, 2446079),
    Reaction.PAUSE_APP: (1504022, 1504039),
    Reaction.DENY: (NO_SUCH_OBJECT, 2853001, 3191001),
    Reaction.SKIP_OBJECT: (1443048, 2446211, 2446289),
    Reaction.REFUSE: (1504041, 1504042, DELETED_NOT_LISTED),
}
_CODES = {
    Reaction.RETRY_THEN_SHRINK: (-2, 1, 2, 960),
    Reaction.SHRINK_QUERY: (-3,),
    Reaction.AWAIT_RESULTS: (2601,),
    Reaction.RESTART: (2642,),
    Reaction.PAUSE_USE_CASE: (32, 341, *range(80000, 80015)),
    Reaction.PAUSE_ACCOUNT: (17, 613),
    Reaction.PAUSE_APP: (4,),
    Reaction.LEAVE_ACCOUNT: (368,),
    Reaction.REJECT_TOKEN: (102, 104, 190),
    Reaction.DENY: (3, 10, *range(200, 300)),
    Reaction.REFUSE: (100, 2500, 2635, 3018),
}
_BY_SUBCODE = {subcode: reaction for reaction, some in _SUBCODES.items() for subcode in some}
_BY_CODE = {code: reaction for reaction, some in _CODES.items() for code in some}
_BY_STATUS = {
    401: Reaction.REJECT_TOKEN,
    403: Reaction.DENY,
    408: Reaction.RETRY,
    429: Reaction.PAUSE_ACCOUNT,
    504: Reaction.RETRY_THEN_SHRINK,
}
_ERRORS: dict[Reaction, type[errors.MetaError]] = {
    Reaction.SHRINK_PAGE: errors.TooMuchData,
    Reaction.SHRINK_QUERY: errors.TooMuchData,
    Reaction.AWAIT_RESULTS: errors.Interrupted,
    Reaction.RESTART: errors.Interrupted,
    **dict.fromkeys(PAUSES, errors.Throttled),
    Reaction.LEAVE_ACCOUNT: errors.Throttled,
    Reaction.REJECT_TOKEN: errors.TokenRejected,
    Reaction.DENY: errors.AccessDenied,
    Reaction.SKIP_OBJECT: errors.Unreadable,
    Reaction.REFUSE: errors.Refused,
}
_HINTS = {
    270: "On the Limited access tier, make the token's user an admin of both the app and the ad "
    "account, or ask Meta for the Full tier.",
    273: "A view-only role is not enough for this call: make the token's user an admin of the ad "
    "account in Meta's business settings.",
    274: "Add the ad account to the app's authorized ad accounts, in the app's advanced settings "
    "at developers.facebook.com, or ask Meta for the Full access tier.",
    368: "Meta has blocked this account for a while on policy grounds. Sync again later.",
    2635: "Set META_ADS_API_VERSION to a version that Meta still serves.",
    3018: "Meta keeps 37 months of Insights: choose a later start date.",
}


@dataclass(frozen=True)
class Fault:
    """Why a call or a job failed, in Meta's words where it gave any.

    Attributes:
        blames_proof: Meta rejects the token for its `appsecret_proof`.
    """

    reaction: Reaction
    description: str
    code: int | None = None
    subcode: int | None = None
    hint: str | None = None
    blames_proof: bool = False

    def error(self, subject: str) -> errors.MetaError:
        """The error to raise once there is nothing left to try."""
        kind = _ERRORS.get(self.reaction, errors.Unavailable)
        problem = f"{subject} failed: {self.description}"
        return kind(problem, hint=self.hint, code=self.code, subcode=self.subcode)


def response_fault(status: int, body: bytes) -> Fault:
    """The fault in a response that did not hold the answer, whatever its status and body."""
    error, is_cut_short = None, False
    try:
        error = json.loads(mend_emoji(body))["error"]
    except ValueError:
        is_cut_short = body.startswith(b"{")
    except (LookupError, TypeError, RecursionError):
        pass
    if isinstance(error, dict):
        return _fault(error, status)
    if 300 <= status < 400:
        return Fault(
            Reaction.REFUSE,
            f"the server answered with a redirect (HTTP {status}), which the token never follows",
            hint="Check META_ADS_API_URL.",
        )
    if is_cut_short:
        # Meta sends passing faults with status 400 too, so only the whole error could tell.
        return Fault(Reaction.RETRY, f"the answer (HTTP {status}) is cut short")
    reaction = _status_reaction(status)
    return Fault(
        reaction,
        f"the answer (HTTP {status}) is not the Graph API's",
        hint="Check META_ADS_API_URL and any proxy." if 400 <= status < 408 else None,
    )


def job_fault(job: dict[str, Any]) -> Fault:
    """The fault of a failed async job, which Meta reports in an ordinary poll response."""
    message = job.get("error_message") or job["async_status"]
    return _fault({**job, "code": job.get("error_code"), "message": message}, status=200)


def _fault(error: dict[str, Any], status: int) -> Fault:
    code, subcode = _integer(error.get("code")), _integer(error.get("error_subcode"))
    texts = (error.get(key) for key in ("message", "error_user_title", "error_user_msg"))
    words = " - ".join(dict.fromkeys(text for text in texts if text and isinstance(text, str)))
    facts = {
        "HTTP": None if status == 200 else status,
        "code": code,
        "subcode": subcode,
        "fbtrace_id": error.get("fbtrace_id"),
    }
    details = ", ".join(f"{name} {value}" for name, value in facts.items() if value is not None)
    said = printable(words[:_LONGEST_MESSAGE]) or "no reason given"
    description = f"{said} ({printable(details[:_LONGEST_MESSAGE])})" if details else said

    # Only `message` is always in English.
    message = str(error.get("message")).lower()
    if code == 104 or (
        code == 100 and "appsecret_proof" in message.replace("appsecret_proof=", "")
    ):
        return Fault(Reaction.REJECT_TOKEN, description, code, subcode, blames_proof=True)
    reaction = (
        _BY_SUBCODE.get(subcode or 0)
        or _message_reaction(code, subcode, message)
        or _BY_CODE.get(code or 0)
        or (Reaction.RETRY if error.get("is_transient") is True else _status_reaction(status))
    )
    # Subcode 2446079 comes with the account's limit and with each use case's.
    if reaction in PAUSES and _BY_CODE.get(code or 0) is Reaction.PAUSE_USE_CASE:
        reaction = Reaction.PAUSE_USE_CASE
    return Fault(reaction, description, code, subcode, _HINTS.get(code or 0))


def _message_reaction(code: int | None, subcode: int | None, message: str) -> Reaction | None:
    if "reduce the amount of data" in message:
        return Reaction.SHRINK_PAGE
    # The token is fine here: one field needs access to a Page.
    if code == 190 and not subcode and "pages_" in message:
        return Reaction.DENY
    if code == 100 and _NO_PERMISSION.search(message):
        return Reaction.DENY
    return None


def _status_reaction(status: int) -> Reaction:
    return _BY_STATUS.get(status, Reaction.REFUSE if 300 <= status < 500 else Reaction.RETRY)


def _integer(value: object) -> int | None:
    try:
        return int(str(value))
    except ValueError:
        return None
