"""`meta-ads check`."""

import sys
from collections import Counter
from pathlib import Path

import click

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@click.option(
    "--record",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Save the exchanges for a bug report, with no secret, name, link or real id.",
)
def check(record: Path | None) -> None:
    """Test the lake, the token, each account and each report.

    It loads nothing, and each failure says what to do.

    It makes one call for each token, account, object table and distinct report request, and an
    empty commit to the ledger. A report is tried on one account, for 25 rows of yesterday. It warns
    of a token that expires within 14 days, and shows the access tier. With `naming`, it gives the
    share of the last 90 days' spend whose names fit, and the largest names that do not.

    A recording is a vcrpy cassette with made-up names, links, ids and figures. Its dates,
    currencies, time zones, statuses, field names and error codes are real.

    Meta's headers call the Limited tier `development_access`, and the Full tier `standard_access`.
    The sync finds the tier by itself, and reads accounts side by side, since each has its own
    quota:

    \b
                                                    Limited      Full
    points in five minutes; a read costs 1               60     9,000
    seconds blocked after exceeding them                300        60
    Insights calls an hour, plus 400 per active ad      600   190,000
    object calls an hour, plus 40 per active ad         300   100,000
    """
    from meta_ads_dagster.cli.sync_output import Progress
    from meta_ads_dagster.cli.terminal import PlainConsole, print_labelled
    from meta_ads_dagster.connector import MetaAds
    from meta_ads_dagster.operations.check import Grade
    from meta_ads_dagster.wording import count

    meta = MetaAds()
    print_labelled("Note", "cyan", meta.settings.notices)
    with Progress():
        report = meta.check(record=record)

    console = PlainConsole()
    for grade, subject, message in report.results:
        console.print(f"{grade:<8}", style=_STYLES[grade], end="")
        console.print(f"{subject}: {message}")
    grades = Counter(result.grade for result in report.results)
    console.print(
        f"{count(grades[Grade.FAILED], 'failure')}, {count(grades[Grade.WARNING], 'warning')}, "
        f"{count(report.calls, 'API call')}."
    )
    if record:
        console.print(f"Saved the exchanges in {record.absolute()}. Read it before you share it.")
    if not report.ok:
        sys.exit(1)
