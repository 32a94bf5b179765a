"""A small account's Insights for the scripted server, and a way to read them."""

from datetime import date, timedelta

import polars as pl

from meta_ads_dagster.graph.insights.queries import InsightsQuery, Period
from meta_ads_dagster.graph.insights.read import read_insights
from meta_ads_dagster_tests.graph.scripted import page

FIRST_DAY = date(2026, 1, 1)
FIELDS = ["ad_id", "spend"]
SCHEMA = pl.Schema({"ad_id": pl.String, "date_start": pl.String, "date_stop": pl.String})


def day(number):
    return FIRST_DAY + timedelta(number)


def days(numbers):
    return [Period(day(number), day(number)) for number in numbers]


def query(level="ad", increment=1, breakdowns=()):
    return InsightsQuery(level, FIELDS, breakdowns, (), (), None, increment, SCHEMA)


class Sink:
    def __init__(self):
        self.rows = []

    def add(self, frame):
        assert frame.height
        self.rows += frame.rows()


class Insights:
    """One row for each ad and bucket. Ad 7 is in campaign 7 % `campaigns`.

    A test overrides `on_get`, `on_post`, `on_poll` or `on_results` to answer in its place.
    """

    def __init__(self, ads=3, campaigns=3, job_seconds=0):
        self.ads, self.campaigns, self.job_seconds = ads, campaigns, job_seconds
        self.jobs = []
        self.on_get = self.on_post = self.on_results = lambda request: None
        self.on_poll = lambda job, request: None

    def __call__(self, request):
        if request.method == "POST":
            self.jobs.append(request)
            return self.on_post(request) or {"report_run_id": f"job{len(self.jobs) - 1}"}
        if not request.path.startswith("job"):
            return self.on_get(request) or page(request, self.rows(request))
        job = self.jobs[int(request.path.removeprefix("job").removesuffix("/insights"))]
        if request.path.endswith("/insights"):
            return self.on_results(request) or page(request, self.rows(job))
        if request.at < job.at + self.job_seconds:
            return self.on_poll(job, request) or status("Job Running", 50)
        times = {"time_ref": int(job.at), "time_completed": int(job.at) + self.job_seconds}
        return self.on_poll(job, request) or status("Job Completed", 100, **times)

    def rows(self, request):
        if "level" not in request.params:
            return []  # The trivial call that tells an outage.
        if request.fields[0] == "campaign_id":
            return [{"campaign_id": str(campaign)} for campaign in range(self.campaigns)]
        return [
            {"ad_id": str(ad), "date_start": since, "date_stop": until}
            for since, until in buckets(request)
            for ad in range(self.ads)
            if request.keeps("campaign.id", ad % self.campaigns) and request.keeps("ad.id", ad)
        ]

    def read(self, server, periods, asked=None, memory=None, time_limit=None, **options):
        def work(graph):
            account = graph.account("1", memory, time_limit)
            return read_insights(account, asked or query(), periods, Sink, **options)

        answers = server.run(self, work)
        assert sorted(p for answer in answers for p in answer.periods) == list(periods)
        return answers

    def assert_complete(self, answers):
        for answer in answers:
            assert answer.error is None
            assert sorted(answer.sink.rows) == sorted(
                (str(ad), str(period.since), str(period.until))
                for period in answer.periods
                for ad in range(self.ads)
            )


def status(name, percent=0, **more):
    return {"async_status": name, "async_percent_completion": percent, **more}


def buckets(request):
    """Meta's buckets: `time_ranges` wins, and N days are counted from `since`."""
    if ranges := request.json("time_ranges"):
        return [(bucket["since"], bucket["until"]) for bucket in ranges]
    whole, increment = request.json("time_range"), request.params["time_increment"]
    since, until = date.fromisoformat(whole["since"]), date.fromisoformat(whole["until"])
    length = (until - since).days + 1
    step = length if increment == "all_days" else int(increment)
    starts = [since + timedelta(offset) for offset in range(0, length, step)]
    return [(str(start), str(min(start + timedelta(step - 1), until))) for start in starts]
