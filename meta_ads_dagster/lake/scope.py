"""A set of accounts and their days."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Final

import polars as pl

from meta_ads_dagster.lake.days import EVERY_DAY, NO_DAYS, Days
from meta_ads_dagster.lake.schema import ACCOUNT_AS_TEXT, DAY
from meta_ads_dagster.wording import short_digest

NO_ACCOUNT = ""
SCOPE_ACCOUNT = ACCOUNT_AS_TEXT.fill_null(NO_ACCOUNT)
"""The account under which a scope lists a row. In any table, a row may have none."""
_FEW_SPANS = 4


class Scope(Mapping[str, Days]):
    """Days by account. In a table without days, an account has `EVERY_DAY`."""

    def __init__(self, days: Mapping[str, Days] | None = None) -> None:
        self._days = {account: own for account, own in (days or {}).items() if own}

    @classmethod
    def whole(cls, accounts: Iterable[str]) -> "Scope":
        """All rows of these accounts."""
        return cls(dict.fromkeys(accounts, EVERY_DAY))

    @classmethod
    def of_rows(cls, rows: pl.LazyFrame, *, by_day: bool = True) -> "Scope":
        """The accounts and days that these rows have, or else their whole accounts."""
        if not by_day:
            ids = rows.select(SCOPE_ACCOUNT.unique()).collect(engine="streaming")
            return cls.whole(ids.to_series())
        found = rows.group_by(SCOPE_ACCOUNT).agg(pl.col(DAY).unique()).collect(engine="streaming")
        return cls({account: Days.of(days) for account, days in found.iter_rows()})

    @classmethod
    def union(cls, scopes: Iterable["Scope"]) -> "Scope":
        days: dict[str, Days] = defaultdict(Days)
        for scope in scopes:
            for account, own in scope.items():
                days[account] |= own
        return cls(days)

    def of(self, account: str) -> Days:
        return self._days.get(account, NO_DAYS)

    @property
    def days(self) -> Days:
        """The days of any account."""
        return Days.union(self._days.values())

    def onward(self) -> "Scope":
        """Each account's first day, and every day after it."""
        return Scope({account: EVERY_DAY.since(days.first) for account, days in self.items()})

    def contains(self) -> pl.Expr:
        """Whether a row is in the scope."""
        alike: dict[Days, list[str]] = defaultdict(list)
        for account, days in self._days.items():
            alike[days].append(account)
        return pl.any_horizontal(pl.lit(False), *(_among(ids, days) for days, ids in alike.items()))

    def __getitem__(self, account: str) -> Days:
        return self._days[account]

    def __iter__(self) -> Iterator[str]:
        return iter(self._days)

    def __len__(self) -> int:
        return len(self._days)

    def __or__(self, other: "Scope") -> "Scope":
        return Scope.union([self, other])

    def __and__(self, other: "Scope") -> "Scope":
        return Scope({account: days & other.of(account) for account, days in self.items()})

    def __sub__(self, other: "Scope") -> "Scope":
        return Scope({account: days - other.of(account) for account, days in self.items()})

    def __xor__(self, other: "Scope") -> "Scope":
        return (self - other) | (other - self)

    def __hash__(self) -> int:
        return hash(frozenset(self._days.items()))

    def __repr__(self) -> str:
        return f"Scope({self._days})"


NO_SCOPE: Final = Scope()


def account_digest(account: str) -> str:
    """Stands for an account where a purge must not leave its id."""
    return short_digest(account)


def _among(accounts: list[str], days: Days) -> pl.Expr:
    ids = pl.Series([id_ or None for id_ in accounts], dtype=pl.String).implode()
    inside = ACCOUNT_AS_TEXT.is_in(ids, nulls_equal=True)
    if days == EVERY_DAY:
        return inside
    spans = list(days.spans())
    if len(spans) <= _FEW_SPANS:
        return inside & pl.any_horizontal(pl.col(DAY).is_between(*span) for span in spans)
    return inside & pl.col(DAY).is_in(list(days))
