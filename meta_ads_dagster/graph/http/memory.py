"""What one run learns about an account, so that the next need not pay calls to learn it again."""

from datetime import date

from pydantic import BaseModel, Field

from meta_ads_dagster.graph.http.usage import LONGEST_BLOCK, Tier

SCORE_SECONDS = 300
_WEEK = 7 * 24 * 3600.0
_CLOCK_SKEW = 120.0


class LearnedSize(BaseModel):
    """A size that Meta forced on us, and when to try without it."""

    size: int
    expires_at: float


class Refusal(BaseModel):
    """A synchronous Insights request that Meta seemed to find too heavy.

    Attributes:
        is_confirmed: Meta said that it was too heavy, or had failed that kind of request before.
    """

    rows: int
    is_confirmed: bool


class SynchronousReads(BaseModel):
    """What Meta has answered and refused without a job.

    Attributes:
        most_rows: the rows of the largest request that it answered.
        refusals: the last refusal of each kind of request.
        refused_depth: how finely a report was broken down that Meta refused at its first read.
            Each level below the account counts one, and so does each breakdown.
        expires_at: when to forget all this, since Meta's limits change.
    """

    most_rows: int = 0
    refusals: dict[str, Refusal] = Field(default_factory=dict)
    refused_depth: int | None = None
    expires_at: float | None = None

    def keep_for_a_week(self, now: float) -> None:
        """Starts the week, unless it has begun."""
        self.expires_at = self.expires_at or now + _WEEK


class KnownOmission(BaseModel):
    """Fields that Meta could not report for one object in one period.

    Attributes:
        request: names the kind of Insights request.
        fields: empty if the object could not be read at all.
        failed_at: when they were last asked for.
    """

    request: str
    object_id: str
    since: date
    fields: tuple[str, ...]
    failed_at: float


class AccountMemory(BaseModel):
    """An account's quota and limits. Store it as JSON between runs; it holds no secret.

    Attributes:
        token: the environment variable of the token that last read the account.
        edge_tokens: for each edge that `token` was denied, the variable of a token that read it.
        score: points spent, by the epoch second at which they stop counting.
        blocked_until: when Meta's last block of the whole account ends.
        use_case_blocks: when the block ends, for each use case whose hourly quota was spent.
        sizes: the page sizes that worked after Meta had refused larger ones.
        rows_per_period: how many rows each kind of Insights request last gave.
        job_seconds: how long the next async job is expected to take.
        refused_fields: by edge, the fields that Meta last refused for every object.
        omissions: what has to be left out for an Insights request to succeed.
        outages: the use cases in which Meta was failing every call when last asked.
        pages: a memory like this one for each Facebook Page that was read for the account.
    """

    token: str | None = None
    edge_tokens: dict[str, str] = Field(default_factory=dict)
    tier: Tier | None = None
    score: dict[int, int] = Field(default_factory=dict)
    blocked_until: float = 0.0
    use_case_blocks: dict[str, float] = Field(default_factory=dict)
    sizes: dict[str, LearnedSize] = Field(default_factory=dict)
    synchronous: SynchronousReads = Field(default_factory=SynchronousReads)
    rows_per_period: dict[str, float] = Field(default_factory=dict)
    job_seconds: float | None = None
    refused_fields: dict[str, list[str]] = Field(default_factory=dict)
    omissions: list[KnownOmission] = Field(default_factory=list)
    outages: list[str] = Field(default_factory=list)
    pages: dict[str, "AccountMemory"] = Field(default_factory=dict)

    def forget_future(self, now: float) -> None:
        """Drops times that lie too far ahead: a wrong clock wrote them, and syncs would wait."""
        latest = now + _CLOCK_SKEW
        # Every call adds to the score, so the score dates the run that wrote this.
        if max(self.score, default=0) > latest + SCORE_SECONDS:
            self.score, self.blocked_until, self.use_case_blocks = {}, 0.0, {}
        if self.blocked_until > latest + LONGEST_BLOCK:
            self.blocked_until = 0.0
        self.use_case_blocks = {
            use_case: until
            for use_case, until in self.use_case_blocks.items()
            if now < until <= latest + LONGEST_BLOCK
        }
        self.sizes = {
            k: size for k, size in self.sizes.items() if now < size.expires_at <= latest + _WEEK
        }
        for omission in self.omissions:
            if omission.failed_at > latest:
                omission.failed_at = 0.0

    def recall(self, key: str, now: float) -> int | None:
        """The size learned for this key, unless it has expired."""
        if key in self.sizes and self.sizes[key].expires_at <= now:
            del self.sizes[key]
        return self.sizes[key].size if key in self.sizes else None

    def recall_synchronous(self, now: float) -> SynchronousReads:
        """What is known of synchronous requests, which starts afresh a week after a refusal."""
        expires_at = self.synchronous.expires_at
        if expires_at and not now < expires_at <= now + _CLOCK_SKEW + _WEEK:
            self.synchronous = SynchronousReads()
        return self.synchronous

    def learn(self, key: str, size: int, now: float) -> None:
        """Keeps a size until a week after the key was first learned, so no blip lasts for ever."""
        if self.recall(key, now) is None:
            self.sizes[key] = LearnedSize(size=size, expires_at=now + _WEEK)
        self.sizes[key].size = size
