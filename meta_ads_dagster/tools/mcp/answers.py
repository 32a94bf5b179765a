"""Answers as compact JSON that is short enough for any assistant, and that says when it was cut."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import polars as pl
import polars.selectors as cs

MOST_CHARACTERS = 10_000
"""Some assistants cut a longer answer themselves, without saying so."""
_LONGEST_CELL = 1000
_EXACT_IN_JAVASCRIPT = 2**53


def answer(about: dict[str, Any], name: str, items: Iterable[object], cure: str) -> str:
    """What `about` says, and under `name` as many of the items as fit.

    Args:
        cure: How to see the rest.
    """
    kept: list[object] = []
    cut = f"Only the first {{}} {name} fit in an answer. {cure}"
    room = MOST_CHARACTERS - len(_json({**about, "cut": cut, name: []})) - 10
    for item in items:
        if (room := room - len(_json(item)) - 1) < 0:
            about = {"cut": cut.format(len(kept))} | about
            break
        kept.append(item)
    return _json({**about, name: kept})


def json_rows(batches: Iterable[pl.DataFrame]) -> Iterator[Sequence[object]]:
    """The rows, with ids as text, since many clients read a long number as a float."""
    for batch in batches:
        ids = cs.integer() & cs.matches("(?i)(^|_)id$")
        readable = batch.with_columns(ids.cast(pl.String), cs.binary().bin.encode("hex"))
        yield from ([_short(_exact(value)) for value in row] for row in readable.iter_rows())


def _exact(value: object) -> object:
    if isinstance(value, list):
        return list(map(_exact, value))
    if isinstance(value, dict):
        return {str(key): _exact(each) for key, each in value.items()}
    return str(value) if isinstance(value, int) and abs(value) >= _EXACT_IN_JAVASCRIPT else value


def _short(value: object) -> object:
    text = value if isinstance(value, str) else _json(value)
    if len(text) <= _LONGEST_CELL:
        return value
    return f"{text[:_LONGEST_CELL]}... (cut from {len(text):,} characters)"


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
