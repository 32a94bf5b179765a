import dagster as dg
import pytest

from meta_ads_dagster import build_definitions
from meta_ads_dagster_tests.orchestration.automation.inboxes import mail_server, webhook_server
from meta_ads_dagster_tests.orchestration.by_hand import QUIET


class Ticker:
    """Stands in for the daemon, so that a test decides when each tick and run happens."""

    def __init__(self, instance):
        self.instance, self.cursors = instance, {}
        self.reload()

    def reload(self, **options):
        self.defs = build_definitions(**options)
        self.repository = self.defs.get_repository_def()

    def schedule(self, name):
        with dg.build_schedule_context(
            self.instance, repository_def=self.repository, resources=self.defs.resources
        ) as context:
            schedule = self.repository.get_schedule_def(f"meta_ads_{name}")
            return schedule.evaluate_tick(context).run_requests

    def sensor(self, name):
        with dg.build_sensor_context(
            self.instance,
            self.cursors.get(name),
            repository_def=self.repository,
            resources=self.defs.resources,
        ) as context:
            self.tick = self.repository.get_sensor_def(f"meta_ads_{name}").evaluate_tick(context)
        self.cursors[name] = self.tick.cursor
        return self.tick.run_requests

    def run(self, requests, job="sync"):
        return [
            self.repository.get_job(f"meta_ads_{job}").execute_in_process(
                request.run_config | QUIET,
                self.instance,
                asset_selection=request.asset_selection,
                tags=request.tags,
                raise_on_error=False,
            )
            for request in requests
        ]

    def leave(self, request, status=dg.DagsterRunStatus.STARTED, job="sync"):
        """A run that has this status, and does nothing."""
        job = self.repository.get_job(f"meta_ads_{job}")
        run = self.instance.create_run_for_job(
            job, run_config=request.run_config, tags=request.tags, status=status
        )
        # The database stamps a new run by the real clock, not the test's.
        self.instance.add_run_tags(run.run_id, {"stamped": "now"})
        return run

    def crash(self, request):
        self.instance.report_run_failed(self.leave(request), "The worker was killed.")


@pytest.fixture
def make_ticker(monkeypatch, instance):
    # A schedule's context takes only an instance on disk, which costs three times as much.
    monkeypatch.setattr(dg.ScheduleEvaluationContext, "instance", instance)
    return lambda: Ticker(instance)


@pytest.fixture
def mail():
    with mail_server() as server:
        yield server


@pytest.fixture
def webhook():
    with webhook_server() as server:
        yield server


@pytest.fixture
def monitor():
    with webhook_server("META_ADS_HEARTBEAT_URL") as server:
        yield server
