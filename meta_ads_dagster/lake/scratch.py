"""Temporary folders that do not outlive their run, even one that is killed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

_PREFIX = "meta-ads-spool-"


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
