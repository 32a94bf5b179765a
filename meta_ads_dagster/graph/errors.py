"""What can go wrong with Meta, and what the caller does about it.

MetaError
├── TokenRejected       stop the run
└── ReadFailed          record it, and go on with other work
    ├── AccessDenied    skip this account, edge or field
    ├── AccountTokenRejected  skip the accounts of this token
    ├── Refused         change the request
    │   └── Unreadable  leave out the broken object
    ├── TooMuchData     ask for a smaller report
    │   └── Overloaded  try a smaller page, or a job
    ├── Throttled       come back later
    ├── Unavailable     come back later
    │   ├── Interrupted begin the listing or the job again
    │   └── Stalled     run a smaller job
    └── OutOfTime       carry on in the next run
"""

from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.wording import printable


class MetaError(MetaAdsError):
    """A failed exchange with Meta. Its text says what failed, why, and what to do.

    Attributes:
        variables: for `TokenRejected` and `AccountTokenRejected`, the access-token variables of
            the dead tokens that it is about. An account whose last token is known has only that.
    """

    hint = ""

    def __init__(
        self,
        problem: str,
        *,
        hint: str | None = None,
        code: int | None = None,
        subcode: int | None = None,
        variables: tuple[str, ...] = (),
    ):
        self.problem = printable(problem)
        super().__init__(self.problem)
        self.code = code
        self.subcode = subcode
        self.variables = variables
        if hint is not None:
            self.hint = hint

    def __str__(self) -> str:
        return f"{self.problem.rstrip('.')}. {self.hint}".rstrip()


class TokenRejected(MetaError):
    """Every token is dead or has the wrong proof, so no other call can work."""

    hint = "Put a new token with the ads_read permission in META_ADS_ACCESS_TOKEN."


class ReadFailed(MetaError):
    """Any error but a dead token: other accounts and tables may still work."""


class AccessDenied(ReadFailed):
    """The token may not read this account, edge or field."""

    hint = (
        "Check the account id, that the token has ads_read, and that its user is assigned to "
        "the ad account in Meta's business settings."
    )


class AccountTokenRejected(ReadFailed):
    """This account's token is dead. Other tokens work, but none of them can read the account."""


class Refused(ReadFailed):
    """The request will never work as it is."""

    hint = "Asking again will not help: change the table's fields or options."


class TooMuchData(ReadFailed):
    """Meta cannot produce the answer, however it is cut."""

    hint = "Ask for fewer fields, breakdowns or attribution windows, or for a higher level."


class Throttled(ReadFailed):
    """Meta's rate limit would take longer to wait out than is allowed."""

    hint = "Sync again later. If it keeps happening, ask Meta for the Full access tier."


class Unavailable(ReadFailed):
    """A fault that should pass outlasted the retries."""

    hint = "Sync again later; https://metastatus.com lists Meta's outages."


class OutOfTime(ReadFailed):
    """The account's time in this run was up before this work began."""

    hint = "The next sync carries on from here."


class Overloaded(TooMuchData):
    """One request was, or may have been, too heavy. A smaller one is worth a try.

    Attributes:
        certain: Meta said so, rather than failing again and again without a reason.
        whole_query: the query is at fault, and not the size of the page.
    """

    def __init__(self, problem: str, *, certain: bool = True, whole_query: bool = False):
        super().__init__(problem)
        self.certain = certain
        self.whole_query = whole_query


class Unreadable(Refused):
    """One broken object fails the page that it is on."""

    hint = "Repair or delete the object in Ads Manager, or leave the field out."


class Interrupted(Unavailable):
    """A listing or a job cannot go on, but may work when begun again."""


class Stalled(Unavailable):
    """An async job has stopped making progress."""
