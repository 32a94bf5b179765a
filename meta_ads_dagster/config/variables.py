"""The variables: their names, and their values in the environment and in `./.env`.

The file is read afresh at each call, so a new token is used at once.
"""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import parse_stream

ENV_FILE = Path(".env")
MAX_FILE_BYTES = 1024 * 1024
PREFIX = "META_ADS_"

ACCESS_TOKEN = "META_ADS_ACCESS_TOKEN"
ACCOUNT_IDS = "META_ADS_ACCOUNT_IDS"
ALERT_EMAIL_FROM = "META_ADS_ALERT_EMAIL_FROM"
ALERT_EMAIL_TO = "META_ADS_ALERT_EMAIL_TO"
ALERT_WEBHOOK_URL = "META_ADS_ALERT_WEBHOOK_URL"
API_URL = "META_ADS_API_URL"
API_VERSION = "META_ADS_API_VERSION"
APP_ID = "META_ADS_APP_ID"
APP_SECRET = "META_ADS_APP_SECRET"
CONFIG = "META_ADS_CONFIG"
HEARTBEAT_URL = "META_ADS_HEARTBEAT_URL"
LAKE = "META_ADS_LAKE"
MIRROR_URL = "META_ADS_MIRROR_URL"
SEND_REPORTS = "META_ADS_SEND_REPORTS"
SMTP_HOST = "META_ADS_SMTP_HOST"
SMTP_PASSWORD = "META_ADS_SMTP_PASSWORD"
SMTP_PORT = "META_ADS_SMTP_PORT"
SMTP_USER = "META_ADS_SMTP_USER"
START_DATE = "META_ADS_START_DATE"

# The key of meta_ads.yaml, at the top or under `alerts`, that each variable stands for.
FILE_KEYS = {
    ACCOUNT_IDS: "accounts",
    LAKE: "lake",
    START_DATE: "start_date",
    API_URL: "api_url",
    API_VERSION: "api_version",
    APP_ID: "app_id",
    ALERT_EMAIL_TO: "email_to",
    ALERT_EMAIL_FROM: "email_from",
    SMTP_HOST: "smtp_host",
    SMTP_PORT: "smtp_port",
    SMTP_USER: "smtp_user",
}
SECRETS = (ACCESS_TOKEN, APP_SECRET, SMTP_PASSWORD, ALERT_WEBHOOK_URL, HEARTBEAT_URL, MIRROR_URL)
VARIABLES = (*SECRETS, CONFIG, SEND_REPORTS, *FILE_KEYS)
NAMED_VARIABLE = re.compile(rf"({ACCESS_TOKEN}|{APP_ID}|{APP_SECRET})_([\w.-]+)", re.ASCII)
"""A variable of a named token, and the name."""

_env_file_by_address: dict[str, Mapping[str, str]] = {}
"""What `./.env` held when this process last found the address in its settings or code."""


def read_variable(name: str) -> str | None:
    """Return a variable's value without stray spaces, or None if it is unset or empty."""
    return read_variables().get(name)


def read_variables() -> dict[str, str]:
    """Return every variable that is set, in the environment or in `./.env`."""
    return _environment() | variables_from_file()


def variable_source(name: str) -> str:
    """Return where a variable that is set gets its value: `.env` or `the environment`."""
    return str(ENV_FILE) if name in variables_from_file() else "the environment"


def variables_from_file() -> dict[str, str]:
    """Return the variables of `./.env` that the environment does not override."""
    # `dagster dev` copies .env over the environment when it starts, and that copy goes stale.
    overridden = {} if is_under_dagster_dev() else _environment()
    return {name: value for name, value in read_env_file().items() if name not in overridden}


def is_under_dagster_dev() -> bool:
    """Return whether `dagster dev` or `dg` started this process."""
    return bool(os.environ.get("DAGSTER_IS_DEV_CLI"))


def note_address(address: str, env_file: Mapping[str, str]) -> None:
    """Record that the secrets of `env_file` are meant for this address."""
    _env_file_by_address[_plain(address)] = env_file


def address_conflict(
    variable: str,
    address: str,
    secrets: Mapping[str, str | None],
    *,
    default: str = "",
    under_dagster: bool = True,
) -> str | None:
    """Return why these secrets must not go to this address, or None if they may.

    An address is read once and a secret at each use, so after an edit a new secret could meet an
    old address. A secret in `./.env` therefore goes only to the address that the file names, or
    to one that was noted while the file had that secret.

    Args:
        variable: The one that sets the address.
        secrets: The values to send, by variable.
        default: The address if nothing sets one.
        under_dagster: Dagster copies `./.env` into the environment at its start, and keeps the
            lines that are deleted later. So an address and a secret must be in the same place.
    """
    file, address = read_env_file(), _plain(address)
    in_file = _plain(file.get(variable, default)) == address
    in_environment = _plain(_environment().get(variable, default)) == address
    may_be_stale = under_dagster and address != default
    then = _env_file_by_address.get(address, {})
    for name, value in secrets.items():
        is_from_file = value and file.get(name) == value
        if is_from_file and in_file:
            continue
        if is_from_file and may_be_stale and in_environment:
            reason = "it is in .env, and that address only in the environment"
        elif is_from_file and then.get(name) != value:
            reason = ".env did not have this value when that address was read"
        elif value and may_be_stale and in_file and not in_environment:
            reason = "that address is in .env, and this value only in the environment"
        else:
            continue
        return (
            f"{name} is not sent to {address}, because {reason}. If you have edited the settings, "
            f"restart Dagster or your program. Otherwise set both it and {variable} in .env."
        )
    return None


def _plain(address: str) -> str:
    return address.lower().rstrip("/")


def export_env_file() -> None:
    """Put the rest of `./.env`, such as HTTPS_PROXY, in the environment. Only a command may."""
    found = variables_from_file()
    os.environ.update({name: found[name] for name in found if not name.startswith(PREFIX)})


def _environment() -> dict[str, str]:
    return {name: value.strip() for name, value in os.environ.items() if value.strip()}


def read_env_file() -> dict[str, str]:
    """Return the variables of `./.env`. `load_settings` reports what cannot be read."""
    try:
        with ENV_FILE.open(encoding="utf-8-sig") as file:
            statements = list(parse_stream(io.StringIO(file.read(MAX_FILE_BYTES))))
    except (OSError, UnicodeDecodeError):
        return {}
    # python-dotenv would log each line that it cannot parse, at every call.
    text = "".join(each.original.string for each in statements if not each.error)
    return {
        name.upper() if name.upper().startswith(PREFIX) else name: value.strip()
        for name, value in dotenv_values(stream=io.StringIO(text)).items()
        if value and value.strip() and "\0" not in name + value and "=" not in name
    }
