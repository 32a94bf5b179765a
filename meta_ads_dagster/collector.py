"""Runs Python's garbage collector less often.

Dagster and the ledger make many objects that last, which it would search again and again.
"""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS_PER_COLLECTION = 100_000


def collect_seldom_until_exit() -> None:
    """For a process of our own, which then also skips the last collection when it exits."""
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """For a call in the user's process, which gets its own thresholds back."""
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _NEW_OBJECTS_PER_COLLECTION))
    try:
        yield
    finally:
        gc.set_threshold(young, *older)


def pause_collector() -> None:
    """For the start of a command, since imports and the ledger leave no garbage."""
    gc.disable()


def resume_collector() -> None:
    if not gc.isenabled():
        # These two move every object to the oldest generation, which is seldom searched.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
