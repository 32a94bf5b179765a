"""The `meta-ads` command.

Its modules import only click at the top. Dagster, Polars and deltalake take a second to load,
which `--help` and a mistyped option should not have to wait.
"""

import os
import signal
import sys
from typing import Any

import click

from meta_ads_dagster.cli.accept import accept
from meta_ads_dagster.cli.catalog import catalog
from meta_ads_dagster.cli.check import check
from meta_ads_dagster.cli.compare import compare
from meta_ads_dagster.cli.demo import demo
from meta_ads_dagster.cli.export import export
from meta_ads_dagster.cli.import_history import import_history
from meta_ads_dagster.cli.login import login
from meta_ads_dagster.cli.maintain import maintain
from meta_ads_dagster.cli.mcp import mcp
from meta_ads_dagster.cli.mirror import mirror
from meta_ads_dagster.cli.purge import purge
from meta_ads_dagster.cli.report import report
from meta_ads_dagster.cli.sql import sql
from meta_ads_dagster.cli.status import status
from meta_ads_dagster.cli.sync import sync
from meta_ads_dagster.cli.watch import watch
from meta_ads_dagster.collector import collect_seldom_until_exit, resume_collector
from meta_ads_dagster.errors import BadInput, MetaAdsError

BAD_INPUT = 2
FAILED = 1
INTERRUPTED = 130


class _Commands(click.Group):
    """Turns the errors that a user can fix into a line of text and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted. What was committed stays; the next sync carries on.", err=True)
            sys.exit(INTERRUPTED)
        except MetaAdsError as error:
            from meta_ads_dagster.cli.terminal import with_own_commands

            click.echo(f"Error: {with_own_commands(error)}", err=True)
            sys.exit(BAD_INPUT if isinstance(error, BadInput) else FAILED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="meta-ads-dagster")
@click.pass_context
def main(context: click.Context) -> None:
    """Keep Meta Ads objects and Insights in Delta tables.

    Settings come from the META_ADS_* variables, ./.env and ./meta_ads.yaml. `--tables` and
    `--accounts` take lists, and may be repeated. An account's name works once it has been synced.

    \b
    Exit status:
      0    done
      1    something failed, and the rest was done
      2    bad settings, options or export, and nothing was done
      130  interrupted; what was committed stays
    """
    # Dagster stops in good order only on SIGINT, which a shell ignores for a background job.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    collect_seldom_until_exit()
    context.call_on_close(resume_collector)
    # Polars would otherwise read ahead until it holds a sixteenth of the machine's memory.
    os.environ.setdefault("POLARS_ROW_GROUP_PREFETCH_KBYTES_BUDGET", "16384")
    if context.invoked_subcommand != "demo":
        from meta_ads_dagster.config.variables import export_env_file

        export_env_file()


main.add_command(sync)
main.add_command(demo)
main.add_command(check)
main.add_command(status)
main.add_command(watch)
main.add_command(accept)
main.add_command(login)
main.add_command(sql)
main.add_command(report)
main.add_command(mirror)
main.add_command(mcp)
main.add_command(catalog)
main.add_command(import_history)
main.add_command(compare)
main.add_command(maintain)
main.add_command(export)
main.add_command(purge)
