"""The Graph API: routes each call, after its token, quota and faults have had their say."""

import itertools
import json
import re
from collections.abc import Callable
from urllib.parse import parse_qsl, urlsplit

from meta_ads_dagster.demo import objects
from meta_ads_dagster.demo.account import Account, Node
from meta_ads_dagster.demo.auth import USER_ID, Auth
from meta_ads_dagster.demo.errors import (
    TOO_MUCH_ERRORS,
    GraphError,
    invalid,
    no_such_object,
    too_much,
)
from meta_ads_dagster.demo.faults import FaultPlan, refusal
from meta_ads_dagster.demo.insights import Insights
from meta_ads_dagster.demo.jobs import BAD_ENDINGS, Job
from meta_ads_dagster.demo.leads import Pages
from meta_ads_dagster.demo.quota import Quota
from meta_ads_dagster.demo.report import Report
from meta_ads_dagster.demo.settings import Settings
from meta_ads_dagster.demo.vocabulary import LEVEL_OF_EDGE, NODE_TYPES
from meta_ads_dagster.demo.wire import Call, Response, page
from meta_ads_dagster.demo.world import World

Located = tuple[Account, str, Node]

_VERSION = re.compile(r"/(v\d+\.\d+)(?=/|$)")
_BATCH_SIZE = 50
_EDGES = {
    "account": NODE_TYPES.keys() - {"account"},
    "campaigns": {"adsets", "ads"},
    "adsets": {"ads"},
}


class Graph:
    """Answers requests from a world, and records them."""

    def __init__(self, world: World, settings: Settings) -> None:
        self.calls: list[Call] = []
        self.quota = Quota(settings, self._now)
        self.faults = FaultPlan(settings)
        self._world, self._settings = world, settings
        self.pages = Pages(world, settings)
        self._auth = Auth(settings, world.clock, self.pages.user_token)
        self._insights = Insights(settings)
        self._jobs: dict[str, Job] = {}
        self._wordings: dict[object, int] = {}
        self._job_ids = itertools.count(1_211_000_000_000_001)

    def handle(self, method: str, url: str, form: str, headers: dict[str, str]) -> Response:
        """Answer one HTTP request, whose header names are in lower case."""
        call = self._parse(method, url, form, headers)
        if (call.method, call.path) == ("POST", "/") and "batch" in call.params:
            return _caught(lambda: self._batch(call))
        return self._serve(call)

    def _now(self) -> float:
        return (self._settings.clock or self._world.clock)()

    def _parse(self, method: str, url: str, form: str, headers: dict[str, str]) -> Call:
        parts = urlsplit(url)
        version = _VERSION.match(parts.path)
        return Call(
            method=method,
            path="/" + parts.path[version.end() if version else 0 :].strip("/"),
            params=dict(parse_qsl(parts.query) + parse_qsl(form)),
            headers=headers,
            version=version[1] if version else "v27.0",
            origin=f"http://{headers.get('host')}",
            time=self._now(),
            seconds=self._settings.latency,
        )

    def _batch(self, batch: Call) -> Response:
        parts = batch.json("batch")
        if not isinstance(parts, list) or not all(isinstance(part, dict) for part in parts):
            raise invalid("The batch parameter must be a JSON array of requests")
        if len(parts) > _BATCH_SIZE:
            raise invalid(
                f"Too many requests in batch message. Maximum batch size is {_BATCH_SIZE}"
            )
        self._auth.check(batch)
        shared = {k: v for k, v in batch.params.items() if k in ("access_token", "appsecret_proof")}
        replies: list[Node | None] = []
        for part in parts:
            url = "/" + part.get("relative_url", "").lstrip("/")
            call = self._parse(part.get("method", "GET"), url, part.get("body", ""), batch.headers)
            call.params = shared | call.params
            reply = self._serve(call)
            headers = [{"name": name, "value": value} for name, value in reply.headers.items()]
            content = {"code": reply.status, "headers": headers, "body": reply.body}
            replies.append(content if reply.status else None)
        return Response.of(replies)

    def _serve(self, call: Call) -> Response:
        job, located = self._classify(call)
        account = job.account if job else located[0] if located else None
        call.account_id = account.id if account else None
        self.calls.append(call)

        def admit_and_answer() -> Response:
            if call.kind != "auth":
                self._admit(call, account)
            fault = self.faults.choose(call, polled_before=bool(job and job.polls))
            if job:
                job.polls += 1
            if fault is None:
                return self._route(call, job, located)
            call.fault = fault.name
            return fault.respond(call, lambda: _caught(lambda: self._route(call, job, located)))

        response = _caught(admit_and_answer)
        usage = self.quota.finish(call, account, len(response.body)) if account else {}
        response.headers = self._version_headers(call) | usage | response.headers
        self._record(call, response)
        return response

    def _version_headers(self, call: Call) -> dict[str, str]:
        oldest = self._settings.oldest_version
        if not self._settings.upgrades_old_versions or float(call.version[1:]) >= oldest:
            return {"facebook-api-version": call.version}
        warning = f"The call has been auto-upgraded to v{oldest}.0 as {call.version} is deprecated."
        return {"facebook-api-version": f"v{oldest}.0", "x-ad-api-version-warning": warning}

    def _classify(self, call: Call) -> tuple[Job | None, Located | None]:
        """Set the call's kind, and find the job or the object that it is about."""
        job = self._jobs.get(call.target)
        if job and not job.expired():
            call.kind, call.job_id = "results" if call.edge else "poll", job.id
            return job, None
        if call.path in self._auth.routes:
            call.kind = "auth"
        elif call.edge == "insights":
            call.kind = "start_job" if call.method == "POST" else "insights"
        elif call.edge:
            call.kind = "edge"
        return None, self._world.find(call.target)

    def _admit(self, call: Call, account: Account | None) -> None:
        is_old = float(call.version[1:]) < self._settings.oldest_version
        if is_old and not self._settings.upgrades_old_versions:
            raise GraphError(2635)
        self._auth.check(call)
        if account:
            may_read = {"ads_read", "ads_management"}.intersection(self._settings.scopes)
            if not (may_read and self._auth.can_read(call, account)):
                raise GraphError(200)
            is_insights = call.kind in ("insights", "start_job", "poll", "results")
            if is_insights and account.id in self._settings.insights_denied.get(call.token, ()):
                raise GraphError(200)
            self.quota.charge(call, account)

    def _record(self, call: Call, response: Response) -> None:
        if error := _error_in(response):
            call.error_code, call.error_subcode = error.get("code"), error.get("error_subcode")
            if self._settings.echo_token:
                error["message"] = f"{error.get('message')} (access_token={call.token})"
                response.body = json.dumps({"error": error})
        call.status, call.size = response.status, len(response.body)

    def _route(self, call: Call, job: Job | None, located: Located | None) -> Response:
        if call.kind == "auth":
            return self._auth.routes[call.path](call)
        for name in ("ids", "date_format"):
            if name in call.params:
                message = f"The {name} query parameter is deprecated in v26.0+."
                raise GraphError(100, message=message, status=500)
        if call.method != "GET" and (call.kind != "start_job" or "method" in call.params):
            raise invalid(f"Unsupported {call.method.lower()} request: the stand-in only reads")
        if error := self._settings.forbidden_edges.get(call.edge):
            return refusal(error)
        if response := self.pages.answer(call):
            return response
        if call.target == "me":
            return self._me(call)
        if job:
            return self._job(call, job)
        if located is None:
            raise no_such_object(call.target)
        account, edge, node = located
        if not call.edge:
            return objects.read_node(call, self._settings, account, edge, node)
        if call.edge in _EDGES.get(edge, ()):
            return objects.list_edge(call, self._settings, account)
        if call.edge == "insights" and edge in LEVEL_OF_EDGE:
            return self._report(call, account, LEVEL_OF_EDGE[edge], node)
        if call.edge == "insights/feature-settings" and edge == "account":
            return Response.of({"data": _features(account)})
        raise _unknown_path(call)

    def _me(self, call: Call) -> Response:
        if call.edge == "adaccounts":
            accounts = map(self._world.account, self._world.account_ids)
            return objects.list_accounts(
                call, self._settings, [a for a in accounts if self._auth.can_read(call, a)]
            )
        if call.edge == "permissions":
            granted = [{"permission": name, "status": "granted"} for name in self._settings.scopes]
            return Response.of({"data": granted})
        if call.edge:
            raise _unknown_path(call)
        return Response.of({"id": USER_ID, "name": "System user"})

    def _report(self, call: Call, account: Account, level: str, node: Node) -> Response:
        settings = self._settings
        if settings.today_moves and "after" not in call.params:
            self._world.move_today(account.id)
        report = self._insights.report(call, account, level, node)
        is_broken = self._is_broken(report)
        if call.kind == "insights":
            if is_broken:
                raise GraphError(2, 1504044)
            if report.exceeds(settings.sync_row_limit):
                raise self._too_heavy(call, report)
            return page(call, settings, report.rows)
        ending = call.fault if call.fault in BAD_ENDINGS else "job_failed" if is_broken else None
        job_id = next(self._job_ids)
        call.job_id = str(job_id)
        self._jobs[call.job_id] = Job(
            id=call.job_id,
            account=account,
            report=report,
            created=self._world.clock(),
            started=self._now(),
            seconds=settings.job_seconds,
            bad_ending="job_too_large" if report.exceeds(settings.async_row_limit) else ending,
        )
        return Response.of({"report_run_id": job_id if settings.numeric_job_ids else call.job_id})

    def _is_broken(self, report: Report) -> bool:
        query = report.query
        return any(
            object_id in report.object_ids
            and any(first <= day <= last for first, last in query.buckets)
            and fields.intersection(query.metrics.fields)
            for (object_id, day), fields in self._settings.broken_insights.items()
        )

    def _too_heavy(self, call: Call, report: Report) -> GraphError:
        settings, query = self._settings, report.query
        settings.sleep(settings.slow_failure_seconds)
        call.seconds += settings.slow_failure_seconds
        turn = self._wordings.setdefault((query.level, query.breakdowns), len(self._wordings))
        return too_much(*settings.too_much_error or TOO_MUCH_ERRORS[turn % len(TOO_MUCH_ERRORS)])

    def _job(self, call: Call, job: Job) -> Response:
        status = job.status(self._now())
        if not call.edge:
            return Response.of(status)
        if call.edge != "insights":
            raise _unknown_path(call)
        if status["async_status"] != "Job Completed":
            raise GraphError(2601, 1815107)
        return page(call, self._settings, job.report.rows)


def _caught(answer: Callable[[], Response]) -> Response:
    try:
        return answer()
    except GraphError as error:
        return refusal(error)


def _error_in(response: Response) -> Node | None:
    try:
        return dict(json.loads(response.body)["error"]) if response.body[:8] == '{"error"' else None
    except (TypeError, ValueError):  # A fault has spoilt the body.
        return None


def _unknown_path(call: Call) -> GraphError:
    return GraphError(2500, message=f"Unknown path components: /{call.edge}")


def _features(account: Account) -> list[Node]:
    return [
        {"feature_name": name, "status": "enabled"}
        | ({"insights_effective_date": str(effective)} if effective else {})
        for name, effective in account.features.items()
    ]
