"""What one sync remembers of the tables that it has opened: their logs and their small files."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any

from meta_ads_dagster.lake.scratch import scratch_folder


class Memory(ExitStack):
    """It lasts as long as a `remembering_tables` block."""

    def __init__(self) -> None:
        super().__init__()
        self.subjects: dict[tuple[str, str], dict[str, Any]] = {}

    @cached_property
    def scratch(self) -> Path:
        return self.enter_context(scratch_folder())


_MEMORY: ContextVar[Memory | None] = ContextVar("memory", default=None)
current_memory = _MEMORY.get


@contextmanager
def remembering_tables() -> Iterator[None]:
    """Outside such a block nothing is remembered, so a long-lived process sees every change."""
    outer = _MEMORY.get()
    with Memory() as own:
        _MEMORY.set(outer or own)
        try:
            yield
        finally:
            _MEMORY.set(outer)


def remembered(root: str, subject: str) -> dict[str, Any]:
    """A place for things of one kind and one lake. It is thrown away if nothing is remembered."""
    memory = _MEMORY.get()
    return memory.subjects.setdefault((root, subject), {}) if memory else {}
