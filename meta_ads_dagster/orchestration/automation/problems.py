"""What is wrong, in the words of an alert: one problem for each cause."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from operator import attrgetter

from pydantic import BaseModel

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.variables import ACCESS_TOKEN
from meta_ads_dagster.graph.client import TokenInfo
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.ledger.events import Cause, Extent, Failure, HeldBack, Mismatch, Notice
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.messages import describe
from meta_ads_dagster.operations.notes import account_notes, without_client
from meta_ads_dagster.planning.request import known_accounts
from meta_ads_dagster.planning.state import table_states

_MOST_LINES = 10
_LONGEST_LINE = 1000

_FLAW_TITLES = {
    HeldBack: ("held_back", "Meta's answers were held back, and the stored rows stay"),
    Mismatch: ("mismatch", "Reports do not add up to Meta's totals"),
}
_SINCE = attrgetter("since")
_NEW_TOKEN = "Under `dagster dev`, a new token in .env is used at once. Otherwise restart Dagster."


class Problem(BaseModel):
    """One cause, however many accounts, tables and runs it touches."""

    cause: str
    title: str
    text: str
    subjects: list[str] = []
    """The accounts, tables or days that it touches, where a further one is worth another alert."""


def problem(cause: str, title: str, lines: Iterable[str], subjects: Iterable[str] = ()) -> Problem:
    kept = [line[:_LONGEST_LINE] for line in lines]
    if (more := len(kept) - _MOST_LINES) > 0:
        kept[_MOST_LINES:] = [f"There are {more} more like these."]
    return Problem(cause=cause, title=title, text="\n".join(kept), subjects=sorted(set(subjects)))


def failure_problem(cause: Cause, lines: Iterable[str], subjects: Iterable[str] = ()) -> Problem:
    """The problem for one of the ledger's causes."""
    return problem(cause, cause.headline, lines, subjects)


def token_problem(variable: str, lines: Iterable[str]) -> Problem:
    """The problem of one rejected token. Its cause is the token's variable."""
    title = f"The access token{_which(variable)} does not work"
    return problem(variable, title, [*lines, _NEW_TOKEN])


def expiry_problem(variable: str, token: TokenInfo, now: datetime) -> Problem | None:
    """The problem of a token that expires soon, if this one does."""
    if not (token.expires_at and token.expires_soon(now)):
        return None
    text = (
        f"It expires on {token.expires_at:%Y-%m-%d at %H:%M} UTC. Put a new one in {variable}. "
        "A system user's token need never expire."
    )
    return problem(f"expiry/{variable}", f"The token{_which(variable)} expires soon", [text])


def _which(variable: str) -> str:
    return "" if variable == ACCESS_TOKEN else f" in {variable}"


def no_client_problems(settings: Settings, ledger: Ledger) -> list[Problem]:
    """The problem of new accounts without a client, which would be in no client's report."""
    accounts = without_client(settings, known_accounts(settings, ledger))
    lines = account_notes(settings, accounts)
    return [problem("client", "An ad account has no client", lines, accounts)] if accounts else []


def shortfall_problems(settings: Settings, ledger: Ledger) -> list[Problem]:
    """The problem of leads that Meta counts but does not give, while every run succeeds."""
    short = [
        notice
        for account in known_accounts(settings, ledger)
        for config in settings.objects
        for notice in ledger.history(config.path, account).notices
        if notice.cause == Notice.SHORTFALL and config.is_for(account)
    ]
    title, accounts = "Meta gives fewer leads than it counts", (each.account_id for each in short)
    return [problem(Notice.SHORTFALL, title, describe(short), accounts)] if short else []


def open_problems(
    settings: Settings, ledger: Ledger, now: datetime
) -> tuple[list[Failure], list[HeldBack | Mismatch]]:
    """The open failures, and the answers that need attention, on days that are still wanted."""
    failures, flawed = list[Failure](), list[HeldBack | Mismatch]()
    accounts = known_accounts(settings, ledger)
    for config in settings.tables:
        failures += ledger.history(config.path, "").failures[:1]
        histories = ((account, ledger.history(config.path, account)) for account in accounts)
        troubled = [id_ for id_, each in histories if each.failures or each.held or each.mismatches]
        for state in table_states(settings, ledger, config, troubled, now):
            failures += state.failures
            flawed += (*state.held, *(each for each in state.mismatches if each.needs_attention))
    return failures, flawed


def failure_problems(failures: Iterable[Failure], works_since: Mapping[str, int]) -> list[Problem]:
    """One problem for each cause, or for each rejected token.

    Args:
        works_since: By variable, the ledger's version from which a token has worked again.
            The failures of a token that is no longer set are over too.
    """
    by_cause, by_token = defaultdict(list), defaultdict(list)
    for each in failures:
        if each.cause is not Cause.TOKEN:
            by_cause[each.cause].append(each)
            continue
        for variable in sorted(each.variables) or [ACCESS_TOKEN]:
            if variable in works_since and each.began >= works_since[variable]:
                by_token[variable].append(each)
    return [
        *(token_problem(variable, _lines(own)) for variable, own in by_token.items()),
        *(failure_problem(cause, _lines(own), _subjects(own)) for cause, own in by_cause.items()),
    ]


def flaw_problems(flawed: Sequence[HeldBack | Mismatch]) -> Iterator[Problem]:
    """The problems of held-back and mismatched days, with the newest read's days listed first."""
    for kind, (cause, title) in _FLAW_TITLES.items():
        own = sorted((e for e in flawed if isinstance(e, kind)), key=_SINCE, reverse=True)
        lines = [line for _, of_read in groupby(own, key=_SINCE) for line in describe(of_read)]
        if own:
            yield problem(
                cause, title, lines, (f"{e.account_id} {e.since.isoformat()}" for e in own)
            )


def _subjects(failures: Sequence[Failure]) -> set[str]:
    """The failed accounts and stretches of days. A new one is worth another alert."""
    failed = defaultdict[str, Days](Days)
    for each in (each for each in failures if each.cause is not Cause.ACCESS):
        failed["" if each.cause.extent is Extent.ACCOUNT else each.table_path] |= each.days
    # A failure that goes on only lengthens its stretch of days, whereas a new one begins another.
    stretches = {f"{path} {first}" for path, days in failed.items() for first, _ in days.spans()}
    return stretches | {each.account_id for each in failures}


def _lines(failures: Sequence[Failure]) -> Iterator[str]:
    """Explains each failure once, for its first account, and only names the other accounts."""
    alike = defaultdict(list)
    for failure in failures:
        alike[failure.likeness].append(failure)
    for group in alike.values():
        first, *others = sorted({failure.account_id for failure in group})
        yield describe(failure for failure in group if failure.account_id == first)[0]
        if others:
            yield f"This also concerns account{'s' * (len(others) > 1)} {', '.join(others)}."
