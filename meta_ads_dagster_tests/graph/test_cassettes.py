"""Replays the cassettes. Inputs and expected answers come from them, so any recording will do."""

import asyncio
import json
import re
from datetime import date, timedelta
from urllib.parse import parse_qsl

import pytest

from meta_ads_dagster.demo import StandIn, World
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.graph.errors import Refused
from meta_ads_dagster.graph.http.connection import Connection
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster_tests.graph import record, recorded
from meta_ads_dagster_tests.graph.clocks import ScaledClock

NOWHERE = "http://127.0.0.1:1"


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """What the command records from the variables, with a server that echoes the token."""
    folder = tmp_path_factory.mktemp("cassettes")
    world = World.generate(accounts=1, ads=7, days=9, seed=1)
    with (
        StandIn(world, echo_token=True, require_proof=True) as meta,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.chdir(folder)
        patch.setenv("META_ADS_API_URL", meta.url)
        patch.setenv("META_ADS_ACCESS_TOKEN", meta.token)
        patch.setenv("META_ADS_APP_SECRET", meta.app_secret)
        patch.setenv("META_ADS_ACCOUNT_IDS", world.account_ids[0])
        patch.setattr("sys.argv", ["record"])
        patch.setattr(recorded, "CASSETTES", folder)
        patch.setattr(GraphClient, "clock", ScaledClock(100))
        record.main()
    return folder


@pytest.fixture(params=["committed", "fresh"])
def folder(request):
    return recorded.CASSETTES if request.param == "committed" else request.getfixturevalue("fresh")


def replay(path, work):
    """Runs `work(account, first request)`. Returns its result and the recorded bodies."""

    async def session(request):
        _, version, account_id, *_ = request.path.split("/")
        connection = Connection("a-token-for-replays", None, NOWHERE, version)
        async with GraphClient(connection, clock=ScaledClock(1000)) as graph:
            return await work(graph.account(account_id), request)

    with recorded.cassette(path, None, "none") as tape:
        result = asyncio.run(session(tape.requests[0]))
        assert tape.all_played
        return result, [json.loads(response["body"]["string"]) for response in tape.responses]


def test_paging(folder):
    listing, pages = replay(
        folder / "paging.yaml",
        lambda account, request: recorded.list_ads(account, int(dict(request.query)["limit"])),
    )

    assert len(pages) > 1
    assert listing.rows == [row for page in pages for row in page.get("data", [])]


def test_an_async_job(folder):
    def work(account, request):
        form = request.body if isinstance(request.body, str) else request.body.decode()
        since = date.fromisoformat(json.loads(dict(parse_qsl(form))["time_range"])["since"])
        days = [since + timedelta(number) for number in range(28)]
        return recorded.run_job(account, [Period(day, day) for day in days])

    [answer], bodies = replay(folder / "job.yaml", work)

    rows = [row for body in bodies for row in body.get("data", [])]
    assert rows
    assert answer.sink.rows == [tuple(map(row.get, recorded.COLUMNS)) for row in rows]


def test_an_error(folder):
    async def work(account, request):
        with pytest.raises(Refused, match=r"no_such_field.*code 100") as raised:
            await recorded.ask_for_an_unknown_field(account)
        return str(raised.value)

    message, bodies = replay(folder / "error.yaml", work)

    assert bodies[-1]["error"]["fbtrace_id"] in message


@pytest.mark.parametrize("name", ["paging", "job", "error"])
def test_a_cassette_names_its_source_and_holds_no_secret(folder, name):
    text = (folder / f"{name}.yaml").read_text()

    assert re.match(r"# Recorded on \S+ against \S", text)
    assert not re.search(r"EAA\w{16}|Bearer|[0-9a-f]{32}", text)
