"""`meta-ads watch`: the incidents that are open in the ad accounts."""

import json
import sys
from typing import TYPE_CHECKING

import click

from meta_ads_dagster.cli.options import account_options

if TYPE_CHECKING:
    from meta_ads_dagster.tools.watch import OpenIncidents


@click.command()
@account_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def watch(as_json: bool, accounts: tuple[str, ...], client: tuple[str, ...]) -> None:
    """List what is wrong in the ad accounts, worst first.

    It shows the open incidents of `ad_alerts`, such as a stop in delivery, a spike in spend or a
    rejected ad, and exits with 1 if any is urgent. It reads the lake, and needs no token.

    With --json it prints `is_urgent`, `incidents` as rows of that table, and `notes` on what could
    not be judged.

    A day is judged once it is confirmed, and its rows and the objects were read after it ended. A
    day with a mismatch is judged only if that is small and settled, or accepted and under a fifth.
    An ad is expected to deliver only if it, its ad set and its campaign were on all day, and its
    conversions are compared with its own earlier rate.

    Meta adds conversions for days afterwards, so the rules expect only the share that
    `conversion_lag` has learned. For the first three weeks or so, the last three days' conversions
    are not judged.

    One cause gives one incident: a blocked account does not also count as a stop in delivery. If a
    budget edit explains a spike or a stop, the incident names it, and also its author if
    `ad_activities` is loaded.
    """
    from meta_ads_dagster.connector import MetaAds

    found = MetaAds().watch(accounts=accounts, client=client)
    if as_json:
        click.echo(json.dumps(found.as_json(), indent=2, ensure_ascii=False))
    else:
        print_incidents(found)
    if found.is_urgent:
        sys.exit(1)


def print_incidents(found: "OpenIncidents") -> None:
    from meta_ads_dagster.cli.terminal import PlainConsole, print_labelled
    from meta_ads_dagster.wording import count

    console = PlainConsole()
    for each in found.incidents:
        client = f"{each.client}, " if each.client and each.object_type != "client" else ""
        heading = f"{each.severity.capitalize()}: {client}{each.heading}"
        console.print(heading, style="bold red" if each.is_urgent else "yellow")
        console.print(f"  {each.message}\n  {each.url}")
    print_labelled("Note", "yellow", found.notes)
    urgent = sum(each.is_urgent for each in found.incidents)
    summary = f"Open: {urgent} urgent, and {count(len(found.incidents) - urgent, 'notice')}."
    console.print(summary if found.incidents else "No incident is open.")
