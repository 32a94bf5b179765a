"""Telling how far a step has come, by account and table."""

from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from meta_ads_dagster.wording import duration, name_some

T = TypeVar("T")

_MOST_ACCOUNTS_SHOWN = 5


@dataclass
class Tally:
    """The tables that one account has begun to read, and those that it has finished."""

    begun: list[str] = field(default_factory=list)
    finished: set[str] = field(default_factory=set)
    is_done: bool = False

    async def reading(self, paths: Iterable[str], read: Awaitable[T]) -> T:
        self.begun += (paths := list(paths))
        result = await read
        self.finished.update(paths)
        return result

    @property
    def share(self) -> float:
        return 1.0 if self.is_done else len(self.finished) / max(len(self.begun), 1)


class AccountProgress(NamedTuple):
    name: str
    tally: Tally
    calls: int
    seconds_throttled: float


def describe_progress(accounts: Sequence[AccountProgress], seconds: float) -> list[str]:
    """A line for the step, and one for each of the accounts that are furthest behind.

    The estimate assumes that the tables that are left take as long as those that were read.
    """
    behind = sorted((a for a in accounts if not a.tally.is_done), key=lambda a: a.tally.share)
    done, calls = len(accounts) - len(behind), sum(account.calls for account in accounts)
    headline = f"{done} of {len(accounts)} accounts read, {calls:,} calls so far"
    share = sum(account.tally.share for account in accounts) / max(len(accounts), 1)
    if 0 < share < 1:
        headline += f", about {duration(seconds * (1 - share) / share)} of reading left"
    return [headline, *map(_line, behind[:_MOST_ACCOUNTS_SHOWN])]


def _line(account: AccountProgress) -> str:
    tally = account.tally
    parts = [f"{len(tally.finished)} of {len(tally.begun)} tables" if tally.begun else "starting"]
    if account.seconds_throttled >= 1:
        parts.append(f"waited {duration(account.seconds_throttled)} for quota")
    if left := [path for path in tally.begun if path not in tally.finished]:
        parts.append(f"reading {name_some(left)}")
    return f"{account.name}: {', '.join(parts)}"
