"""`meta-ads demo`: a sync from the built-in stand-in for Meta, into `.demo/`."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from meta_ads_dagster.demo import StandIn, World

_FOLDER = Path(".demo")
_SHAPE_FILE = "demo.json"
_MOST_ADS = 100_000
_INSTANCE = """\
telemetry: {enabled: false}
nux: {enabled: false}
concurrency:
  runs:
    max_concurrent_runs: 4
    tag_concurrency_limits:
      - {key: meta_ads/group, value: {applyLimitPerUniqueValue: true}, limit: 1}
run_monitoring: {enabled: true, start_timeout_seconds: 300, max_runtime_seconds: 21600}
"""
"""It queues runs as examples/dagster.yaml does."""
_STORY_DAYS = 3
"""The story needs two finished days."""
_UNITS = {"": 1, "k": 1000, "m": 1000**2, "g": 1000**3, "ki": 1024, "mi": 1024**2, "gi": 1024**3}


def _parse_size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*((?:[kmg]i?)?)b?\s*", text.lower())
    if not found:
        raise click.BadParameter(f"{text!r} is not a size. Write it as in 128MiB or 2GB.")
    return round(float(found[1]) * _UNITS[found[2]])


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--accounts", type=click.IntRange(1, 500), help="Ad accounts.  [default: 2]")
@click.option("--ads", type=click.IntRange(1, _MOST_ADS), help="Ads in each.  [default: 12]")
@click.option("--days", type=click.IntRange(1, 1120), help="Days of history.  [default: 45]")
@click.option("--size", callback=_parse_size, help="JSON to load, as in 128MiB, instead of --ads.")
@click.option("--ui", is_flag=True, help="Then open Dagster on the demo, until Ctrl-C.")
@click.option("--port", type=click.IntRange(1, 65535), default=3000, help="For --ui.")
@click.option("--bad-answer", is_flag=True, help="Meta leaves yesterday out of its next report.")
@click.argument("command", nargs=-1)
def demo(
    accounts: int | None,
    ads: int | None,
    days: int | None,
    size: int | None,
    ui: bool,
    port: int,
    bad_answer: bool,
    command: tuple[str, ...],
) -> None:
    """Load made-up accounts into .demo/, with no token.

    It runs the same sync against a stand-in for Meta, and ignores your own settings. The stand-in
    then restates a day, gives one bad answer and rejects an ad. A second sync catches all three,
    and a report follows. Run it again to see a refresh. Another size starts it afresh.

    COMMAND is any other command, as in `meta-ads demo status`. It runs in .demo/, with the stand-in
    and the settings in .demo/meta_ads.yaml and .demo/.env, which you may edit.
    """
    if size is not None and ads:
        raise click.UsageError("Give --size or --ads, not both.")
    is_sized = bool(accounts or ads or days or size)
    if command and (is_sized or ui or not (_FOLDER / _SHAPE_FILE).exists()):
        raise click.UsageError(
            f"First make {_FOLDER}/ here with `meta-ads demo`. Then run the command without --ui "
            "or a size."
        )

    from meta_ads_dagster.cli.sync import sync_and_print
    from meta_ads_dagster.cli.terminal import IN_THE_DEMO
    from meta_ads_dagster.demo import (
        World,
        fit_budgets,
        give_one_bad_answer,
        reject_an_ad,
        restate_a_day,
    )

    shape = _shape(accounts or 2, ads or 12, days or 45, size)
    made = _prepare_folder(shape, keep_any=bool(ui or command) and not is_sized)

    world = World.generate(**made["shape"], made_on=date.fromisoformat(made["on"]))
    fit_budgets(world)
    is_new, was_restated = not (_FOLDER / "lake").exists(), made.get("restated", False)
    if was_restated:
        restate_a_day(world)
        reject_an_ad(world)
    context = click.get_current_context()
    context.obj = context.find_root().obj = IN_THE_DEMO
    with _in_the_demo(world) as meta:
        if bad_answer:
            give_one_bad_answer(meta, world)
        if command:
            root = context.find_root()
            root.command.main(command, prog_name=context.command_path, obj=IN_THE_DEMO)
        if not ui:
            click.echo("Loading the demo. Afterwards, `meta-ads demo --ui` shows it in Dagster.")
        if (is_new or not ui) and not sync_and_print():
            sys.exit(1)
        if ui:
            _open_dagster(port)
            return
        if not was_restated and shape["days"] >= _STORY_DAYS:
            Path(_SHAPE_FILE).write_text(json.dumps(made | {"restated": True}))
            reject_an_ad(world)
            click.echo(
                f"\nMeta now rejects an ad, restates {restate_a_day(world)}, and will leave "
                f"{give_one_bad_answer(meta, world)} out of one answer. Syncing again."
            )
            if not sync_and_print():
                sys.exit(1)
        _show_incidents()
        # A short history has no whole week to report on.
        _write_report(world.account_ids[0], world.first_day if shape["days"] < 14 else None)


def _shape(accounts: int, ads: int, days: int, size: int | None) -> dict[str, int]:
    from meta_ads_dagster.demo import ads_for_size

    if size is not None and (ads := ads_for_size(size, accounts, days)) > _MOST_ADS:
        raise click.UsageError(f"That size needs more than {_MOST_ADS:,} ads. Raise --accounts.")
    return {"accounts": accounts, "ads": ads, "days": days}


@contextmanager
def _in_the_demo(world: "World") -> Iterator["StandIn"]:
    """Starts the stand-in, and swaps the user's folder and variables for the demo's."""
    from meta_ads_dagster.demo import LEAD_SCOPES, StandIn

    with chdir(_FOLDER), StandIn(world, scopes=LEAD_SCOPES) as meta:
        for name in [name for name in os.environ if name.startswith("META_ADS_")]:
            del os.environ[name]
        os.environ.update(
            META_ADS_ACCESS_TOKEN=meta.token,
            META_ADS_API_URL=meta.url,
            META_ADS_LAKE="lake",  # The settings may have been edited.
            DAGSTER_HOME=str(Path("dagster").resolve()),
        )
        _write_settings(world.account_ids, world.first_day)
        yield meta


def _write_settings(accounts: list[str], first_day: date) -> None:
    if not (file := Path("meta_ads.yaml")).exists():
        file.write_text(
            f"accounts: {json.dumps(accounts)}\n"
            f"start_date: {first_day}\n"
            "lake: lake\n"
            # Dagster's timeline shows schedules and their runs, but not the runs of a command.
            'automation: {refresh_cron: "*/10 * * * *"}\n'
            "thumbnails: true\n"
            "extra_tables:\n"
            "  asset_image_report:\n"
            "  campaign_reach_7d_report:\n"
            "  # leads: {hash: [phone]}\n"
        )


def _show_incidents() -> None:
    from meta_ads_dagster.cli.watch import print_incidents
    from meta_ads_dagster.connector import MetaAds

    click.echo("\nThis is what `meta-ads demo watch` finds in the accounts:")
    print_incidents(MetaAds().watch())


def _write_report(account: str, since: date | None) -> None:
    from meta_ads_dagster.connector import MetaAds

    written = MetaAds().report("report.html", accounts=account, since=since)
    verdict = "Every day in it matches Meta." if written.ok else "It marks the unconfirmed days."
    click.echo(f"\nWrote a report for the first account: {_FOLDER / written.path}. {verdict}")
    click.echo("Try any command on the demo, as in `meta-ads demo status`: see docs/demo.md.")


def _prepare_folder(shape: dict[str, int], *, keep_any: bool) -> dict[str, Any]:
    """The demo's shape and first day. A demo of another shape is thrown away."""
    from meta_ads_dagster.demo import first_accounts_date

    marker = _FOLDER / _SHAPE_FILE
    if marker.exists():
        made: dict[str, Any] = json.loads(marker.read_text())
        if keep_any or made["shape"] == shape:
            return made
        shutil.rmtree(_FOLDER)
    elif _FOLDER.exists() and any(_FOLDER.iterdir()):
        raise click.UsageError(f"{_FOLDER}/ holds something other than a demo. Move it away.")
    (_FOLDER / "dagster").mkdir(parents=True)
    (_FOLDER / "dagster" / "dagster.yaml").write_text(_INSTANCE)
    made = {"shape": shape, "on": first_accounts_date(time.time()).isoformat()}
    marker.write_text(json.dumps(made))
    return made


def _open_dagster(port: int) -> None:
    click.echo(f"Dagster is starting at http://127.0.0.1:{port}: see Catalog, Lineage and Runs.")
    command = ["dagster", "dev", "-m", "meta_ads_dagster.definitions", "--port", str(port)]
    # Dagster recommends `dg dev`, which needs a package and a project that the demo lacks.
    quiet = ["-W", "ignore:Function `dev_command` is superseded"]
    with subprocess.Popen([sys.executable, *quiet, "-m", *command]) as dagster:
        try:
            sys.exit(dagster.wait())
        except KeyboardInterrupt:
            dagster.terminate()
            dagster.wait()
