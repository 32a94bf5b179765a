"""Learns how many rows Meta will give in a synchronous request. It publishes no such limit."""

import math

from meta_ads_dagster.catalog.report import LEVELS
from meta_ads_dagster.graph.http.memory import AccountMemory, Refusal
from meta_ads_dagster.graph.insights.queries import InsightsQuery

MOST_SYNCHRONOUS_ROWS = 15_000
# A request this small does not fail for its rows, so its failure says nothing about other reports.
_HARMLESS_ROWS = 200


class SynchronousLimit:
    """The limit for one query, from what Meta has answered and refused in the whole account.

    The limit lies between the largest request that was answered and the smallest that was refused,
    so each request in that gap narrows it. It stays nearer to the answered one, since a refusal
    costs more calls than caution does.

    If Meta has answered a larger request than it refused, the cause is that query's cost or a
    passing fault. Such a refusal limits only its own query, and only once it is confirmed.

    In each method, `rows` is None for a report that has never been read.
    """

    def __init__(self, memory: AccountMemory, query: InsightsQuery, now: float) -> None:
        self._known = memory.recall_synchronous(now)
        self._query = query
        self._now = now
        self._depth = LEVELS.index(query.level) + len(query.breakdowns)

    @property
    def rows(self) -> float:
        """A request that is expected to have more rows than this begins as a job."""
        if self._query.needs_job:
            return 0
        limits: list[float] = [MOST_SYNCHRONOUS_ROWS]
        for kind, refusal in self._known.refusals.items():
            if refusal.rows > self._answered:
                limits.append(self._answered * math.cbrt(refusal.rows / self._answered))
            elif kind == self._query.kind and refusal.is_confirmed:
                limits.append(refusal.rows / 4)
        return min(limits)

    def allows(self, rows: float | None) -> bool:
        """Whether a synchronous request is likely to work."""
        if self._query.needs_job:
            return False
        if rows is None:
            return self._known.refused_depth is None or self._depth < self._known.refused_depth
        return rows <= self.rows

    def is_untried(self, rows: float | None) -> bool:
        """Whether the request may be larger than any that Meta has answered."""
        return rows is None or rows > self._answered

    def note_answer(self, rows: int) -> None:
        """Records that a synchronous request gave this many rows."""
        self._known.most_rows = max(self._known.most_rows, rows)
        refusal = self._known.refusals.get(self._query.kind)
        if refusal and rows >= refusal.rows:
            del self._known.refusals[self._query.kind]

    def note_refusal(self, rows: float | None, *, is_certain: bool) -> Refusal:
        """Records a refusal at once. The caller corrects its rows when a job has counted them."""
        known, kind = self._known, self._query.kind
        known.keep_for_a_week(self._now)
        if rows is None:
            known.refused_depth = self._depth
        is_confirmed = is_certain or kind in known.refusals
        known.refusals[kind] = Refusal(rows=round(rows or 0), is_confirmed=is_confirmed)
        return known.refusals[kind]

    @property
    def _answered(self) -> int:
        return max(self._known.most_rows, _HARMLESS_ROWS)
