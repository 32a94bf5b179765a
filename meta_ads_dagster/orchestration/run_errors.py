"""Why a run failed, from its events."""

from typing import Any, NamedTuple

import dagster as dg

CONTAINED = "meta_ads/other_problems"
"""A run's failure has this metadata if the rest of its work was done. The ledger has the failures
of reads and commits, and the metadata lists any other problem."""


class RunError(NamedTuple):
    """Why a run failed."""

    problems: list[str]
    """The problems that the ledger does not have."""
    is_contained: bool = False
    """Whether the rest of the run's work was done."""
    is_interrupt: bool = False


def step_error(event: dg.DagsterEvent) -> RunError:
    """The error of a `STEP_FAILURE` event."""
    data: Any = event.event_specific_data
    if failure := data.user_failure_data:
        if CONTAINED in failure.metadata:
            return RunError(list(failure.metadata[CONTAINED].value), is_contained=True)
        return RunError([failure.description or _root_cause(data.error)])
    interrupted = bool(data.error) and data.error.cls_name == "DagsterExecutionInterruptedError"
    return RunError([_root_cause(data.error) or event.message or ""], is_interrupt=interrupted)


def run_error(event: dg.DagsterEvent) -> RunError:
    """The error of a `RUN_FAILURE` event."""
    data: Any = event.event_specific_data
    if data and data.first_step_failure_event:
        return step_error(data.first_step_failure_event)
    reasons = (event.message, _root_cause(data and data.error))
    return RunError([" ".join(filter(None, reasons)) or "Dagster gives no reason."])


def _root_cause(error: Any) -> str:
    """The innermost error's text. Dagster's own wrappers name only the op or the resource."""
    while error and error.cause:
        error = error.cause
    return str(error.message).strip() if error else ""
