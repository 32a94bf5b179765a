"""`meta-ads mcp`."""

import os
from pathlib import Path

import click


@click.command()
@click.option(
    "--directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder with your settings, since an assistant starts the server in its own.",
)
@click.option("--client", metavar="NAME", help="Show only this client's rows.")
@click.option("--allow-leads", is_flag=True, help="Also show the leads, which are personal data.")
@click.option(
    "--max-seconds",
    type=click.IntRange(1, 86_400),
    default=30,
    show_default=True,
    help="For each query.",
)
@click.option(
    "--max-mib", type=click.IntRange(256), default=2048, show_default=True, help="For each query."
)
def mcp(
    directory: Path | None, client: str | None, allow_leads: bool, max_seconds: int, max_mib: int
) -> None:
    """Serve the lake to an assistant, by MCP over standard input and output. Needs no token.

    It needs the extra `mcp`. The resource `meta-ads://cookbook` has worked queries, and these are
    its tools:

    \b
    list_tables     each table, and what one row is
    describe_table  its key, and what each column means and whether it may be summed
    query           the rows of one SELECT, when its tables were last read,
                    their days in doubt, and those read before they ended
    status          each account's loaded days, and what needs attention
    open_alerts     what `meta-ads watch` lists

    Each query runs in a process of its own, in which DuckDB's settings are locked. It can read only
    the enabled tables' files, and write none, so the cookbook's joins with a CSV file need
    `meta-ads sql`. With --client it gets no file, only a stream of that client's rows and columns.
    An answer has up to 10,000 characters and a cell 1,000, and says when it was cut. Ids and
    decimals are text.
    """
    from meta_ads_dagster.config.errors import SettingsError
    from meta_ads_dagster.config.variables import export_env_file

    try:
        from meta_ads_dagster.tools.mcp.server import build_server
        from meta_ads_dagster.tools.mcp.worker import Limits
    except ModuleNotFoundError:
        raise SettingsError(
            "The server needs its extra: pip install 'meta-ads-dagster[mcp]'."
        ) from None

    if directory:
        os.chdir(directory)
        export_env_file()
    limits = Limits(client, allow_leads, max_seconds, max_mib)
    limits.access()  # A mistake shows at the start, and not in the first answer.
    build_server(limits).run()
