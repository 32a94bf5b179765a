"""Turns response bodies into objects and pages, and never takes a broken one for an empty one."""

import json
import re
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

Row = dict[str, Any]
R = TypeVar("R")

# Meta cuts long names in the middle of an emoji. Polars reads the half as NUL or not at all.
_MAYBE_HALF_EMOJI = re.compile(
    rb"\\u[dD](?:[89abAB]..(?!\\u[dD][c-fC-F])|(?<![^\\]\\u[dD][89abAB]..\\u[dD])[c-fC-F])"
)
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


class Malformed(Exception):
    """A body is not the answer: it is cut short, is something else, or holds an error."""


class Page(NamedTuple, Generic[R]):
    """Some rows, and the cursor of the next page if there is one."""

    rows: R
    after: str | None


class _Envelope(msgspec.Struct):
    """A page whose rows are still text."""

    data: list[msgspec.Raw]
    paging: Any = None
    error: None = None
    """A body that holds one does not fit this type."""


def parse_object(body: bytes) -> Row:
    """A JSON object that is not an error."""
    try:
        value = json.loads(mend_emoji(body))
    except (ValueError, RecursionError):
        raise Malformed from None
    if not isinstance(value, dict) or "error" in value:
        raise Malformed
    return value


def parse_rows(body: bytes) -> Page[list[Row]]:
    """A page of objects."""
    page = parse_object(body)
    rows = page.get("data")
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise Malformed
    return Page(rows, _next_cursor(page.get("paging")))


def parse_texts(body: bytes) -> Page[list[msgspec.Raw]]:
    """A page of objects, each still as its JSON text."""
    try:
        page = msgspec.json.decode(mend_emoji(body), type=_Envelope)
    except (ValueError, RecursionError):
        raise Malformed from None
    if any(memoryview(text)[0] != ord("{") for text in page.data):
        raise Malformed
    return Page(page.data, _next_cursor(page.paging))


def _next_cursor(paging: Any) -> str | None:
    """Only a missing `next` ends a list: the last page has cursors too, and any can be empty."""
    try:
        after = paging["cursors"]["after"] if paging and paging.get("next") else None
    except (AttributeError, KeyError, TypeError):
        raise Malformed from None
    if paging and paging.get("next") and not (after and isinstance(after, str)):
        raise Malformed
    return after


def mend_emoji(body: bytes) -> bytes:
    """JSON with the replacement character for each half of an emoji."""
    if not (b"\\" in body and _MAYBE_HALF_EMOJI.search(body)):
        return body
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], body)
