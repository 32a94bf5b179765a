"""What a sync keeps outside the lake: things that it has fetched, and temporary folders."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock

_PREFIX = "meta-ads-spool-"
_MEMORY: ContextVar[dict[tuple[str, str], dict[str, Any]] | None] = ContextVar(
    "memory", default=None
)


@contextmanager
def remembering_tables() -> Iterator[None]:
    """Outside such a block nothing is remembered, so a long-lived process sees every change."""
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


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that is gone afterwards. Those of killed runs, whose locks are free, go now."""
    parent = Path(tempfile.gettempdir())
    for folder in parent.glob(f"{_PREFIX}*/"):
        # Held by a live run, or another user's.
        with suppress(OSError), _owning(folder):
            pass
    folder = parent / f"{_PREFIX}{uuid4().hex}"
    with _owning(folder):
        folder.mkdir(mode=0o700)
        yield folder


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    lock = folder.with_suffix(".lock")
    with FileLock(lock, blocking=False, thread_local=False):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                lock.unlink()
