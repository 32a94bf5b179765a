"""The one decision on whether a day's stored rows are replaced. It is a pure function."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple


class Sums(NamedTuple):
    """What the rows of one account and bucket add up to."""

    spend: float = 0
    impressions: float = 0
    actions: float = 0
    purchases: float = 0
    value: float = 0

    @property
    def delivery(self) -> tuple[float, float]:
        """Spend and impressions, which order two sums by the first that differs."""
        return self.spend, self.impressions

    @classmethod
    def of(cls, parts: Iterable["Sums"]) -> "Sums":
        return cls(*map(sum, zip(*parts, strict=True)))


ZERO = Sums()
SPEND, IMPRESSIONS, ACTIONS, PURCHASES, VALUE = range(len(ZERO))
DELIVERY = (SPEND, IMPRESSIONS)
CONVERSIONS = (ACTIONS, PURCHASES, VALUE)

MONEY_ROUNDING = 0.0101
DELIVERY_TOLERANCE = 0.0001
"""The share by which spend and impressions may differ from the totals."""
_ROUNDING = Sums(spend=MONEY_ROUNDING, actions=0.5, purchases=0.5, value=MONEY_ROUNDING)
_CONVERSION_TOLERANCE = 0.01
"""Meta models some conversions, and rounds them at each level."""
_COUNTED_ONCE = 1.05
"""Up to this multiple of the totals, the rows are taken to count each figure once."""
_MARKED_SHARE = 0.2
_SMALLEST_MARKED_CHANGE = Sums(spend=0.1, impressions=10, actions=10, purchases=3, value=0.1)
"""A few conversions may move from one ad to another while the totals stay as they are."""


class Verdict(Enum):
    PUBLISH = "publish"
    MISMATCH = "publish, and record a mismatch"
    HOLD_BACK = "leave the stored rows as they are"
    RETAIN = "keep the stored rows, flagged as no longer returned"


class Evidence(NamedTuple):
    """What is known of one table, account and bucket. None means no rows, or no reading."""

    staged: Sums | None
    stored: Sums | None
    totals: Sums | None
    totals_when_stored: Sums | None = None
    compared: tuple[int, ...] = (*DELIVERY, *CONVERSIONS)
    """The measures that the report carries in full, and that should add up to the totals."""
    tolerance: float = DELIVERY_TOLERANCE
    still_moving: Sums | None = None
    """If the bucket holds today: how far two reads a moment apart may differ."""
    lost_a_column: bool = False
    """A metric has stored values, and none in the staged rows."""
    lost_a_basic_column: bool = False
    """It is one that any delivery has, so no restatement can have emptied it."""


def audit(evidence: Evidence) -> Verdict:
    staged, stored, totals = evidence.staged, evidence.stored, evidence.totals
    if stored is None or not any(stored):
        return Verdict.PUBLISH if reconciles(evidence, staged) else Verdict.MISMATCH
    if totals is not None and not any(totals):
        return Verdict.RETAIN
    keep = Verdict.RETAIN if staged is None else Verdict.HOLD_BACK
    if _changed_without_the_totals(evidence, stored):
        return keep
    if reconciles(evidence, staged):
        return Verdict.PUBLISH
    return keep if staged is None or _is_further(evidence, staged, stored) else Verdict.MISMATCH


def has_lost_figures(before: Sums, now: Sums) -> bool:
    """Whether a day's totals lack a whole kind of figure, which restatements seldom take away."""
    had_many_actions = before.actions >= _SMALLEST_MARKED_CHANGE.actions
    kept_conversions = (
        now.purchases >= before.purchases if before.purchases else now.actions >= before.actions
    )
    return (
        (any(before) and not any(now))
        or (before.impressions > 0 and not now.impressions)
        or (had_many_actions and not now.actions and 2 * now.impressions > before.impressions)
        or (before.value > 0 and not now.value and kept_conversions)
    )


def reconciles(
    evidence: Evidence, rows: Sums | None, measures: Iterable[int] | None = None
) -> bool:
    """Whether the rows add up to the totals, in every measure that can be compared."""
    measures = evidence.compared if measures is None else measures
    return not any(_excess(evidence, rows or ZERO, measure) for measure in measures)


def _allowance(evidence: Evidence, totals: Sums, measure: int) -> float:
    share = evidence.tolerance if measure in DELIVERY else _CONVERSION_TOLERANCE
    return _ROUNDING[measure] + share * abs(totals[measure])


def _excess(evidence: Evidence, rows: Sums, measure: int) -> float:
    """By how much the rows are further from the totals than they may be."""
    if (totals := evidence.totals) is None:
        return 0
    allowance = _allowance(evidence, totals, measure) + (evidence.still_moving or ZERO)[measure]
    return max(abs(rows[measure] - totals[measure]) - allowance, 0)


def _is_further(evidence: Evidence, staged: Sums, stored: Sums) -> bool:
    """Spend and impressions decide, and conversions only where those are as near as before."""
    totals = evidence.totals or ZERO
    earlier = evidence.totals_when_stored or totals
    for group in (DELIVERY, CONVERSIONS):
        worse_by = 0.0
        for measure in set(group).intersection(evidence.compared):
            # A restatement may by chance move the totals toward rows that always fell short.
            was_off = max(abs(stored[measure] - each[measure]) for each in (totals, earlier))
            change = abs(staged[measure] - totals[measure]) - was_off
            if abs(change) > _allowance(evidence, totals, measure):
                worse_by += change / max(abs(totals[measure]), 1)
        if worse_by:
            return worse_by > 0
    return False


def _changed_without_the_totals(evidence: Evidence, stored: Sums) -> bool:
    """Whether a figure that the totals cannot vouch for changed markedly, while they did not."""
    staged = evidence.staged or ZERO
    before, now = _totals_then_and_now(evidence)
    if evidence.compared and any(before) and stored.spend > (1 + _MARKED_SHARE) * before.spend:
        return False  # The stored rows were inflated, so a fall corrects them.
    if evidence.lost_a_basic_column or (evidence.lost_a_column and now == before):
        return True
    measures = [*DELIVERY, *CONVERSIONS]
    if 0 < abs(staged.purchases - stored.purchases) < _SMALLEST_MARKED_CHANGE.purchases:
        measures.remove(VALUE)  # A purchase or two can carry any value.
    return any(_changed_markedly(evidence, stored, measure) for measure in measures)


def _changed_markedly(evidence: Evidence, stored_sums: Sums, measure: int) -> bool:
    """Whether one measure fell, or rose past the totals, by more than the totals explain."""
    staged_sums = evidence.staged or ZERO
    is_settled = evidence.totals is not None and evidence.still_moving is None
    # A breakdown need not have all conversions, but if it has, they are right.
    if is_settled and evidence.compared and not _excess(evidence, staged_sums, measure):
        return False

    staged, stored = staged_sums[measure], stored_sums[measure]
    before, now = (totals[measure] for totals in _totals_then_and_now(evidence))
    # Under some breakdowns one impression counts in several rows.
    weight = max(stored / before, 1) if before else 1
    restated, change = weight * (now - before), staged - stored
    marked = max(_MARKED_SHARE * abs(stored), _SMALLEST_MARKED_CHANGE[measure])
    if min(restated, 0) - change >= marked:
        return True

    passes_totals = weight < _COUNTED_ONCE and staged > (1 + _MARKED_SHARE) * now
    # A day that was stored early shows nothing of how often its figures count.
    was_whole = evidence.totals_when_stored is not None and restated < _MARKED_SHARE * before
    can_judge = is_settled and (was_whole or measure in evidence.compared)
    return can_judge and passes_totals and change - max(restated, 0) >= marked


def _totals_then_and_now(evidence: Evidence) -> tuple[Sums, Sums]:
    """A reading that is missing is taken to equal the other."""
    now = evidence.totals or evidence.totals_when_stored or ZERO
    return evidence.totals_when_stored or now, now
