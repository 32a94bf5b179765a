"""Records the cassettes again: `python -m meta_ads_dagster_tests.graph.record [--stand-in]`.

Without `--stand-in` it reads the first account of the META_ADS_* settings, which needs two ads
and some delivery in the last four weeks. The cassettes then hold that account's ids, ad
statuses and impressions, but no name, token or proof.
"""

import argparse
import asyncio
import math
import sys
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from meta_ads_dagster.config.credentials import load_connection
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.demo import StandIn, World
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.graph.errors import MetaError, Refused
from meta_ads_dagster.graph.http.connection import Connection
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster_tests.graph import recorded


async def record(connection, account_id, folder):
    """Replaces the cassettes in `folder`, and only once all three are good."""
    today = datetime.now(UTC).date()
    days = [today - timedelta(back) for back in range(28, 0, -1)]
    server = "the stand-in, not Meta" if connection.is_loopback else connection.host
    heading = f"# Recorded on {today} against {server}. See record.py to record it again.\n"

    with tempfile.TemporaryDirectory() as scratch:

        def recording(name):
            return recorded.cassette(Path(scratch, f"{name}.yaml"), connection, "all")

        async with GraphClient(connection) as graph:
            account = graph.account(account_id or (await graph.account_ids())[0])
            ads = len((await recorded.list_ads(account, 500)).rows)
            with recording("paging"):
                await recorded.list_ads(account, max(math.ceil(ads / 3), 1))
            with recording("job"):
                answer, *others = await recorded.run_job(account, [Period(d, d) for d in days])
            with recording("error"), suppress(Refused):
                await recorded.ask_for_an_unknown_field(account)
        if answer.error:
            raise answer.error
        if ads < 2 or others or not answer.sink.rows:
            sys.exit("Choose a small account with two ads and delivery in the last four weeks.")
        folder.mkdir(exist_ok=True)
        for path in Path(scratch).iterdir():
            (folder / path.name).write_text(heading + path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stand-in", action="store_true", help="record the built-in stand-in")
    if parser.parse_args().stand_in:
        world = World.generate(accounts=1, ads=6, days=4)
        with StandIn(world, echo_token=True, job_seconds=3) as meta:
            connection = Connection(meta.token, meta.app_secret, meta.url)
            asyncio.run(record(connection, None, recorded.CASSETTES))
        return
    try:
        settings = load_settings()
        connection = load_connection(settings)
        settings.require_accounts()
        asyncio.run(record(connection, next(iter(settings.accounts), None), recorded.CASSETTES))
    except (SettingsError, MetaError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
