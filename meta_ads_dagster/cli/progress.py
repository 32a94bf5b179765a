"""What a sync shows while it runs."""

import logging
import os
from contextlib import ExitStack
from typing import Self

import rich.progress
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

from meta_ads_dagster.cli.terminal import plain_console, printable
from meta_ads_dagster.planning.planner import PlannedRun

_STDERR = 2


class Progress(logging.Handler):
    """Shows the package's log on standard error: waits, retries and accounts done."""

    def __enter__(self) -> Self:
        self._cleanup = ExitStack()
        # While a run is under way, Dagster points the descriptor itself at its own log files.
        stream = self._cleanup.enter_context(os.fdopen(os.dup(_STDERR), "w"))
        self._console = plain_console(file=stream)
        self._progress = rich.progress.Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._progress.add_task("Planning")
        self._runs = 0
        self._cleanup.enter_context(self._progress)
        logger = logging.getLogger("meta_ads_dagster")
        logger.setLevel(logging.INFO)
        logger.addHandler(self)
        self._cleanup.callback(logger.removeHandler, self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def begin_run(self, run: PlannedRun, more: int) -> None:
        self._runs += 1
        self._console.print(f"Run {self._runs} of {self._runs + more}: {run!s}")
        self._progress.update(self._task, description=f"Loading {run!s}")

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(f"  {printable(record.getMessage())}", style="dim")
