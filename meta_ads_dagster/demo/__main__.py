"""Serve the stand-in from a process of its own: `python -m meta_ads_dagster.demo`."""

import argparse
import json
import threading
from contextlib import suppress

from meta_ads_dagster.demo import CONTROL_PATH, LEAD_SCOPES, PROFILES, StandIn, Token, World

_SECOND_TOKEN = "EAAStandInSecondToken4uU5tT6sS7"


def main() -> None:
    """Print one line of JSON that says how to reach the server, then serve until ended."""
    parser = argparse.ArgumentParser(prog="python -m meta_ads_dagster.demo")
    add, unset = parser.add_argument, argparse.SUPPRESS
    add("--accounts", type=int, default=2)
    add("--ads", type=int, default=12, help="in each account")
    add("--days", type=int, default=45)
    add("--seed", type=int, default=0)
    add("--dormant", type=int, default=0, help="further accounts, without delivery")
    add("--second-token", action="store_true", help="only it can read the last account")
    add("--steady", action="store_true", help="every ad delivers every day")
    add("--lifelike", action="store_true", help="with noise, weekdays and late conversions")
    add("--lenient", dest="strict_fields", action="store_false", help="accept any field name")
    add("--scopes", nargs="+", default=LEAD_SCOPES, help="the token's permissions; default: all")
    add("--profile", choices=PROFILES, help="a set of limits, which other options override")
    add("--tier", choices=("full", "limited"), default=unset)
    for name in ("--port", "--page-cap", "--sync-row-limit", "--async-row-limit", "--fault-seed"):
        add(name, type=int, default=unset)
    for name in ("--latency", "--job-seconds", "--fault-rate"):
        add(name, type=float, default=unset)
    options = vars(parser.parse_args())

    if profile := options.pop("profile"):
        options = PROFILES[profile]() | options
    of_world = ("accounts", "ads", "days", "seed", "steady", "lifelike")
    shape = {name: options.pop(name) for name in of_world}
    try:
        world = World.generate(**shape)
    except ValueError as error:
        parser.error(str(error))
    for _ in range(options.pop("dormant")):
        world.add_account(dormant=True)
    if options.pop("second_token"):
        *others, last = world.account_ids
        options |= {"token_accounts": set(others), "more_tokens": {_SECOND_TOKEN: Token({last})}}
    with StandIn(world, **options) as meta, suppress(KeyboardInterrupt):
        details = {
            "url": meta.url,
            "token": meta.token,
            **({"second_token": _SECOND_TOKEN} if "more_tokens" in options else {}),
            "app_id": meta.app_id,
            "app_secret": meta.app_secret,
            "account_ids": world.account_ids,
            "first_day": str(world.first_day),
            "control_url": meta.url + CONTROL_PATH,
        }
        print(json.dumps(details), flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
