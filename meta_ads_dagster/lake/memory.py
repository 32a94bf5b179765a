"""A sync's memory of what it has fetched from the lake."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_MEMORY: ContextVar[dict[tuple[str, str], dict[str, Any]] | None] = ContextVar(
    "memory", default=None
)


@contextmanager
def remembering_tables() -> Iterator[None]:
    """Remembers only within the block, so that a long-lived process sees every change."""
    outer = _MEMORY.get()
    _MEMORY.set({} if outer is None else outer)
    try:
        yield
    finally:
        _MEMORY.set(outer)


def is_remembering() -> bool:
    return _MEMORY.get() is not None


def remembered(root: str, subject: str) -> dict[str, Any]:
    """A place for things of one kind and one lake. It is thrown away if nothing is remembered."""
    memory = _MEMORY.get()
    return {} if memory is None else memory.setdefault((root, subject), {})
