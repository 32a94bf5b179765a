"""Runs each query in a process of its own, which can be killed at a limit of time or memory.

DuckDB's own limit on memory does not count a long text, and it checks the time only between rows.
"""

import faulthandler
import sys
from contextlib import closing, suppress
from itertools import chain
from subprocess import DEVNULL

import anyio
import msgspec
import psutil
from polars.exceptions import PanicException

from meta_ads_dagster.config.credentials import load_lake
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.planning.state import State
from meta_ads_dagster.tools.mcp.answers import MOST_CHARACTERS, answer, json_rows
from meta_ads_dagster.tools.query.access import Access
from meta_ads_dagster.tools.query.engine import stream_query
from meta_ads_dagster.tools.query.freshness import describe_states, last_read, status_of

_CURE = "Filter by date, select fewer columns, or aggregate."
_LONGEST_ERROR = 1000
_SECONDS_BETWEEN_LOOKS = 0.01


class Limits(msgspec.Struct, frozen=True):
    """What the assistant may see, and what one query may take."""

    client: str | None = None
    shows_personal: bool = False
    seconds: float = 30
    mebibytes: int = 2048

    def access(self) -> Access:
        """The settings are read anew, so an account that leaves the client is hidden at once."""
        return Access(load_settings(), self.client, self.shows_personal, is_confined=True)


async def run_query(limits: Limits, query: str) -> str:
    """The answer to the query. Raises `MetaAdsError`. A call that is cancelled ends its process."""
    # Without -P, Python would import from the working directory.
    command = [sys.executable, "-P", "-m", __name__]
    async with await anyio.open_process(command, stderr=DEVNULL) as process:
        assert process.stdin
        assert process.stdout
        output, problem = b"", f"The query took more than {limits.seconds:g} seconds."

        async def watch_memory() -> None:
            nonlocal problem
            with suppress(psutil.NoSuchProcess):
                watched = psutil.Process(process.pid)
                while watched.memory_info().rss < limits.mebibytes * 2**20:
                    await anyio.sleep(_SECONDS_BETWEEN_LOOKS)
                problem = f"The query took more than {limits.mebibytes:,} MiB of memory."
                tasks.cancel_scope.cancel()

        try:
            with anyio.move_on_after(limits.seconds):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(watch_memory)
                    await process.stdin.send(msgspec.json.encode((limits, query)))
                    await process.stdin.aclose()
                    async for chunk in process.stdout:
                        # A query can make DuckDB print its log, which comes before the answer.
                        output = (output + chunk)[-8 * MOST_CHARACTERS :]
                    await process.wait()
                    problem = "The query's process ended without an answer."
                    tasks.cancel_scope.cancel()
        finally:
            if process.returncode is None:
                process.kill()
    try:
        is_error, text = msgspec.json.decode(output.rpartition(b"\n")[2], type=tuple[bool, str])
    except msgspec.DecodeError:
        raise MetaAdsError(f"{problem} {_CURE}") from None
    if is_error:
        raise MetaAdsError(text)
    return text


def _answer(limits: Limits, query: str) -> str:
    access, opened = limits.access(), set[str]()
    with closing(stream_query(access, query, opened)) as batches:
        first, about = next(batches), dict[str, object]()
        if opened:
            status = status_of(access, load_lake(access.settings), opened)
            about["last_read_from_meta"] = last_read(status)
            about["days_in_doubt"] = describe_states(status)
            about["partial_days"] = describe_states(status, [State.UNFINISHED])
        about["columns"] = first.columns
        if len(msgspec.json.encode(first.columns)) > MOST_CHARACTERS / 2:
            raise MetaAdsError("The columns' names are too long. Select fewer, or use AS.")
        return answer(about, "rows", json_rows(chain([first], batches)), _CURE)


def _main() -> None:
    limits, query = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[Limits, str])
    # This ends the process even if the server has been killed.
    faulthandler.dump_traceback_later(limits.seconds + 5, exit=True)
    try:
        result = (False, _answer(limits, query))
    # Python cannot hold every value that DuckDB can, such as the date `infinity`.
    except (Exception, PanicException) as error:
        result = (True, str(error)[:_LONGEST_ERROR])
    sys.stdout.buffer.write(b"\n" + msgspec.json.encode(result))


if __name__ == "__main__":
    _main()
