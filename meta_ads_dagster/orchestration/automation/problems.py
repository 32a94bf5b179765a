"""What is wrong, in the words of an alert: one problem for each cause."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby

from pydantic import BaseModel

from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.variables import ACCESS_TOKEN
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.ledger.events import Cause, Failure, HeldBack, Mismatch
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.messages import describe
from meta_ads_dagster.operations.selection import account_notes, without_client
from meta_ads_dagster.planning.request import known_accounts
from meta_ads_dagster.planning.state import table_states

_Finding = Failure | HeldBack | Mismatch
_MOST_LINES = 10
_LONGEST_LINE = 1000

TITLES: dict[str, str] = {
    Cause.TOKEN: "The access token does not work",
    Cause.ACCESS: "Access to ad accounts is lost",
    Cause.REFUSED: "Meta refuses a request",
    Cause.THROTTLED: "Meta's rate limit stopped a load",
    Cause.OUT_OF_TIME: "A load ran out of time",
    Cause.UNAVAILABLE: "Meta is not answering",
    Cause.TOO_MUCH_DATA: "A report is too large for Meta",
    Cause.DEFINITION: "A table's definition has changed",
    Cause.LAKE: "The lake cannot be read or written",
    Cause.RATES: "Exchange rates are missing",
}
_FLAW_TITLES = {
    "held_back": "Meta's answers were held back, and the stored rows stay",
    "mismatch": "Reports do not add up to Meta's totals",
}
_CAUSES_OF_EVERYTHING = (Cause.THROTTLED, Cause.OUT_OF_TIME, Cause.UNAVAILABLE, Cause.LAKE)
_CAUSES_OF_ONE_TABLE = (Cause.REFUSED, Cause.TOO_MUCH_DATA, Cause.DEFINITION)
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


def failure_problem(cause: str, lines: Iterable[str], subjects: Iterable[str] = ()) -> Problem:
    """The problem for one of the ledger's causes."""
    return problem(cause, TITLES.get(cause, "A load failed"), lines, subjects)


def token_problem(variable: str, lines: Iterable[str]) -> Problem:
    """The problem of one rejected token. Its cause is the token's variable."""
    which = "" if variable == ACCESS_TOKEN else f" in {variable}"
    return problem(variable, f"The access token{which} does not work", [*lines, _NEW_TOKEN])


def no_client_problems(settings: Settings, ledger: Ledger) -> list[Problem]:
    """Under `accounts: all`, a new account would otherwise be missing from its client's report."""
    accounts = without_client(settings, known_accounts(settings, ledger))
    lines = account_notes(settings, accounts)
    return [problem("client", "An ad account has no client", lines, accounts)] if accounts else []


def tokens_of(failure: Failure) -> list[str]:
    """The variables of the tokens that a rejection concerns."""
    return sorted(failure.fields) or [ACCESS_TOKEN]


def open_findings(
    settings: Settings, ledger: Ledger, now: datetime
) -> tuple[list[Failure], list[HeldBack | Mismatch]]:
    """The open failures, and the doubts that need attention, on days that are still wanted."""
    failures, doubts = list[Failure](), list[HeldBack | Mismatch]()
    accounts = known_accounts(settings, ledger)
    for config in settings.tables:
        failures += ledger.history(config.path, "").failures[:1]
        histories = ((account, ledger.history(config.path, account)) for account in accounts)
        troubled = [id_ for id_, each in histories if each.failures or each.held or each.mismatches]
        for state in table_states(settings, ledger, config, troubled, now):
            failures += state.failures
            doubts += (*state.held, *(each for each in state.mismatches if each.needs_attention))
    return failures, doubts


def problems_of(findings: Iterable[_Finding]) -> list[Problem]:
    alike: dict[str, list[_Finding]] = defaultdict(list)
    for finding in findings:
        if isinstance(finding, Failure) and finding.cause is Cause.TOKEN:
            for variable in tokens_of(finding):
                alike[variable].append(finding)
        elif isinstance(finding, Failure):
            alike[finding.cause].append(finding)
        else:
            alike["held_back" if isinstance(finding, HeldBack) else "mismatch"].append(finding)
    problems = []
    for cause, group in alike.items():
        subjects = _subjects(group)
        if doubts := [each for each in group if not isinstance(each, Failure)]:
            newest_first = sorted(doubts, key=lambda doubt: doubt.since, reverse=True)
            problems.append(problem(cause, _FLAW_TITLES[cause], _news(newest_first), subjects))
        elif group[0].cause is Cause.TOKEN:
            problems.append(token_problem(cause, _lines(group)))
        else:
            problems.append(failure_problem(cause, _lines(group), subjects))
    return problems


def _subjects(findings: Sequence[_Finding]) -> set[str]:
    """What is news although its cause is open already, so that one stuck day hides no other."""
    subjects, failed = set(), defaultdict[str, Days](Days)
    for each in findings:
        if not isinstance(each, Failure):
            subjects.add(f"{each.account_id} {each.since.isoformat()}")
        elif each.cause is Cause.ACCESS:
            subjects.add(each.account_id)
        else:
            failed["" if each.cause in _CAUSES_OF_EVERYTHING else each.table_path] |= each.days
    # A failure that goes on only lengthens its stretch of days, whereas a new one begins another.
    return subjects | {
        f"{path} {first}" for path, days in failed.items() for first, _ in days.spans()
    }


def _news(newest_first: Sequence[HeldBack | Mismatch]) -> list[str]:
    """The days of each read have their own line, so that new ones are not lost among old ones."""
    by_read = groupby(newest_first, key=lambda doubt: doubt.since)
    return [line for _, doubts in by_read for line in describe(doubts)]


def _lines(findings: Sequence[_Finding]) -> list[str]:
    """Explains each cause once, for its first account, and only names the other accounts."""
    alike: dict[tuple[str, str], list[_Finding]] = defaultdict(list)
    for finding in findings:
        table = finding.table_path if finding.cause in _CAUSES_OF_ONE_TABLE else ""
        alike[finding.cause, table].append(finding)
    lines = []
    for group in alike.values():
        first, *others = sorted({finding.account_id for finding in group})
        line = describe(finding for finding in group if finding.account_id == first)[0]
        lines.append(line)
        if others:
            lines.append(
                f"This also concerns account{'s' * (len(others) > 1)} {', '.join(others)}."
            )
    return lines
