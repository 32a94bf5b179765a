"""What scenarios find, and the table that shows it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from benchmarks.environments import CURRENT, Release


class BenchmarkFailed(Exception):
    """A program failed or gave a wrong answer, so its cost means nothing."""


def number(value: float) -> str:
    """Three significant digits, or the whole number."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Cost:
    """What one program spent. Times are in seconds."""

    cpu: float
    wall: float
    peak_mib: float
    calls: int

    def __str__(self) -> str:
        return (
            f"{self.calls:,} calls, CPU {number(self.cpu)} s, wall {number(self.wall)} s, "
            f"{self.peak_mib:,.0f} MiB"
        )


@dataclass(frozen=True)
class Row:
    """One figure of each release, and the target for this version."""

    work: str
    values: Mapping[Release, float]
    at_most: float | None = None
    at_least: float | None = None

    def cells(self) -> list[str]:
        value, last = self.values[CURRENT], _of_last_release(self.values)
        target, is_met = "", None
        if self.at_most is not None:
            target, is_met = f"at most {number(self.at_most)}", value <= self.at_most
        elif self.at_least is not None:
            target, is_met = f"at least {number(self.at_least)}", value >= self.at_least
        verdict = {None: "", True: "met", False: "**missed**"}[is_met]
        return [self.work, "" if last is None else number(last), number(value), target, verdict]


def share_of_last_release(values: Mapping[Release, float], share: float) -> float | None:
    last = _of_last_release(values)
    return None if last is None else last * share


def table(rows: Iterable[Row]) -> str:
    header = ["Work", "0.2.0", CURRENT.name, "Target", "Result"]
    lines = [header, ["---", "---:", "---:", "---", "---"], *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _of_last_release(values: Mapping[Release, float]) -> float | None:
    return next((value for release, value in values.items() if release != CURRENT), None)
