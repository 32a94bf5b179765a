"""Showing the package's own log, such as its progress and its waits for Meta's quota."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def forwarded_log(show: Callable[[int, str], object]) -> Iterator[None]:
    """Passes on each message with its level. A warning that every step repeats is shown once."""
    warned = set[str]()

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (message := record.getMessage()) not in warned:
                show(record.levelno, message)
            if record.levelno >= logging.WARNING:
                warned.add(message)

    logger, handler = logging.getLogger("meta_ads_dagster"), Forwarder()
    logger.setLevel(logger.level or logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
