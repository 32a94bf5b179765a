"""What Meta has against an object, as plain text: its review's feedback and its issues."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from meta_ads_dagster.marts.specs import decode, first


def review_feedback() -> pl.Expr:
    """Each reason in `ad_review_feedback` with its explanation, once for all placements."""
    return pl.col("ad_review_feedback").map_elements(
        lambda text: _joined(_reasons(decode(text))), pl.String
    )


def issues(column: str = "issues_info") -> pl.Expr:
    """The messages in a column of `issues_info`."""

    def messages(entries: Iterable[str | None]) -> str | None:
        keys = ("error_message", "error_summary", "error_code")
        return _joined(first(decode(entry), *keys) for entry in entries)

    return pl.col(column).map_elements(messages, pl.String)


def _reasons(feedback: Any) -> Iterator[str]:
    for key, value in feedback.items() if isinstance(feedback, dict) else ():
        yield from [f"{key}: {value}"] if isinstance(value, str) else _reasons(value)


def _joined(texts: Iterable[str | None]) -> str | None:
    return " | ".join(dict.fromkeys(filter(None, texts))) or None
