"""Sets of calendar days."""

from collections.abc import Iterable, Iterator
from datetime import date
from functools import lru_cache
from typing import Final, Self

_ORIGIN = date(2010, 1, 1).toordinal()


class Days:
    """An immutable set of days from 2010 on, one bit each.

    A plan covers years of days for thousands of pairs of table and account, which sets of
    `date` objects would make slow and large. Most sets are empty, so an operation makes a new one
    only if it has to.
    """

    __slots__ = ("_bits",)

    EARLIEST: Final = date.fromordinal(_ORIGIN)

    def __init__(self, bits: int = 0) -> None:
        self._bits = bits

    @classmethod
    def between(cls, since: date, until: date) -> Self:
        """Both ends included; empty if `until` comes first."""
        first = max(since.toordinal() - _ORIGIN, 0)
        count = max(until.toordinal() - _ORIGIN - first + 1, 0)
        return cls(((1 << count) - 1) << first)

    @classmethod
    def of(cls, days: Iterable[date]) -> Self:
        bits = 0
        for day in days:
            bits |= 1 << (day.toordinal() - _ORIGIN)
        return cls(bits)

    @classmethod
    def union(cls, sets: Iterable["Days"]) -> Self:
        bits = 0
        for days in sets:
            bits |= days._bits
        return cls(bits)

    @staticmethod
    @lru_cache(maxsize=16_384)
    def fromisoformat(text: str) -> "Days":
        """The reverse of `isoformat`."""
        spans = (map(date.fromisoformat, span.split("/")) for span in text.split())
        return Days.union(Days.between(*span) for span in spans)

    def isoformat(self) -> str:
        """Each unbroken stretch as `first/last`, with spaces between."""
        return " ".join(f"{since}/{until}" for since, until in self.spans())

    @property
    def first(self) -> date:
        return date.fromordinal(_ORIGIN + (self._bits & -self._bits).bit_length() - 1)

    @property
    def last(self) -> date:
        return date.fromordinal(_ORIGIN + self._bits.bit_length() - 1)

    def since(self, day: date) -> "Days":
        """Those on or after `day`."""
        shift = day.toordinal() - _ORIGIN
        return Days(self._bits >> shift << shift) if shift > 0 else self

    def until(self, day: date) -> "Days":
        """Those on or before `day`."""
        count = day.toordinal() - _ORIGIN + 1
        if count >= self._bits.bit_length():
            return self
        return Days(self._bits & ((1 << max(count, 0)) - 1))

    def filled(self) -> "Days":
        """Every day from the first to the last."""
        return Days.between(self.first, self.last) if self else self

    def spans(self) -> Iterator[tuple[date, date]]:
        """The first and last day of each unbroken stretch, oldest first."""
        starts = Days(self._bits & ~(self._bits << 1))
        ends = Days(self._bits & ~(self._bits >> 1))
        return zip(starts, ends, strict=True)

    def __iter__(self) -> Iterator[date]:
        bits = self._bits
        while bits:
            lowest = bits & -bits
            yield date.fromordinal(_ORIGIN + lowest.bit_length() - 1)
            bits ^= lowest

    def __contains__(self, day: date) -> bool:
        offset = day.toordinal() - _ORIGIN
        return offset >= 0 and bool(self._bits >> offset & 1)

    def __or__(self, other: "Days") -> "Days":
        if self._bits and other._bits:
            return Days(self._bits | other._bits)
        return self if self._bits else other

    def __and__(self, other: "Days") -> "Days":
        bits = self._bits & other._bits
        return self if bits == self._bits else Days(bits)

    def __sub__(self, other: "Days") -> "Days":
        """It returns this very set if the other takes nothing away."""
        return Days(self._bits ^ shared) if (shared := self._bits & other._bits) else self

    def __bool__(self) -> bool:
        return self._bits != 0

    def __len__(self) -> int:
        return self._bits.bit_count()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Days) and self._bits == other._bits

    def __hash__(self) -> int:
        return hash(self._bits)

    def __str__(self) -> str:
        return ", ".join(str(a) if a == b else f"{a} to {b}" for a, b in self.spans())

    def __repr__(self) -> str:
        return f"Days({self})"


NO_DAYS: Final = Days()
EVERY_DAY: Final = Days.between(Days.EARLIEST, date(2099, 12, 31))
