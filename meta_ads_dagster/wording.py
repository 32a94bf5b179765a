"""Numbers, times and lists as words, for messages."""

import hashlib
import re
from collections.abc import Sequence

_MOST_NAMED = 5
# A terminal's escape sequences, then any other control character or change of text direction.
_CONTROL_CODES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.0f} days"


def duration_with_wait(seconds: float, throttled: float) -> str:
    wait = f", of which {duration(throttled)} waiting for Meta's quota" if throttled else ""
    return duration(seconds) + wait


def name_some(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def name_accounts(ids: Sequence[str]) -> str:
    """`account 1`, or `accounts 1, 2`."""
    return f"account{'s' * (len(ids) > 1)} {name_some(ids)}"


def without_control_codes(text: str) -> str:
    """The text with a space for each line break, and for each code that a terminal would obey."""
    return _CONTROL_CODES.sub(" ", text)


def printable(text: str) -> str:
    """Someone else's text as one tidy line that is safe in a terminal, a log or an alert."""
    return " ".join(filter(None, without_control_codes(text).split(" ")))


def short_digest(text: str) -> str:
    """Sixteen hexadecimal digits that stand for the text."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]
