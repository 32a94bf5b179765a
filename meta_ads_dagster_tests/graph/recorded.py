"""The exchanges that the cassettes hold, and how they are kept free of secrets."""

from pathlib import Path

import polars as pl
import vcr

from meta_ads_dagster.graph.http.bodies import parse_object
from meta_ads_dagster.graph.insights.queries import InsightsQuery
from meta_ads_dagster.graph.insights.read import read_insights
from meta_ads_dagster_tests.graph.reports import Sink

CASSETTES = Path(__file__).parent / "cassettes"
COLUMNS = ("campaign_id", "date_start", "impressions")
_KEPT_HEADERS = {
    "content-type",
    "facebook-api-version",
    "x-ad-account-usage",
    "x-app-usage",
    "x-business-use-case-usage",
    "x-fb-ads-insights-throttle",
}


async def list_ads(account, page_size):
    return await account.objects("ads", ["id", "effective_status"], page_size=page_size)


async def run_job(account, periods):
    query = InsightsQuery(
        level="campaign",
        fields=("campaign_id", "impressions"),
        breakdowns=(),
        action_breakdowns=("action_type",),
        windows=("7d_click", "1d_view"),
        action_report_time="mixed",
        time_increment=1,
        row_schema=pl.Schema(dict.fromkeys(COLUMNS, pl.String)),
    )
    return await read_insights(account, query, periods, Sink, force_async=True)


async def ask_for_an_unknown_field(account):
    return await account.channel.call(account.path, {"fields": "name,no_such_field"}, parse_object)


def cassette(path, connection, record_mode):
    """Requests match on everything but their host and secrets."""

    def scrub(response):
        headers = response["headers"].items()
        response["headers"] = {k: v for k, v in headers if k.lower() in _KEPT_HEADERS}
        response["body"]["string"] = connection.redact(response["body"]["string"].decode()).encode()
        return response

    return vcr.use_cassette(
        str(path),
        record_mode=record_mode,
        match_on=["method", "path", "query", "body"],
        filter_headers=["authorization", "content-length", "host"],
        filter_query_parameters=["appsecret_proof"],
        filter_post_data_parameters=["appsecret_proof"],
        decode_compressed_response=True,
        before_record_response=scrub if record_mode != "none" else None,
    )
