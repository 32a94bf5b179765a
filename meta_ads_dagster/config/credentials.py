"""Reaches Meta and the lake with the secrets in the variables, which `Settings` never holds."""

from collections.abc import Mapping

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.variables import (
    ACCESS_TOKEN,
    API_URL,
    APP_ID,
    APP_SECRET,
    NAMED_VARIABLE,
    address_conflict,
    is_under_dagster_dev,
    read_variables,
    variables_from_file,
)
from meta_ads_dagster.graph.http.connection import Connection, Token
from meta_ads_dagster.lake.storage import VARIABLE_PREFIXES
from meta_ads_dagster.lake.tables import Lake


def load_connection(settings: Settings) -> Connection:
    """Return how to reach Meta, with the secrets from the variables. Raises `SettingsError`."""
    found = read_variables()
    if not has_token():
        raise SettingsError(
            f"{ACCESS_TOKEN} is not set. Put a token with ads_read in it or in .env. Without one, "
            "`meta-ads demo` makes up accounts, and `meta-ads demo sync` syncs them again."
        )
    secrets = {n: value for n, value in found.items() if n.startswith((ACCESS_TOKEN, APP_SECRET))}
    if conflict := address_conflict(
        API_URL,
        settings.api_url,
        secrets,
        default=Connection.api_url,
        under_dagster=is_under_dagster_dev(),
    ):
        raise SettingsError(conflict)
    try:
        return Connection(
            access_token=found.get(ACCESS_TOKEN, ""),
            app_secret=found.get(APP_SECRET),
            api_url=settings.api_url,
            api_version=settings.api_version,
            named_tokens=named_tokens(found),
        )
    except ValueError as error:
        raise SettingsError(str(error)) from None


def has_token() -> bool:
    """Return whether any access token is set."""
    found = read_variables()
    return ACCESS_TOKEN in found or bool(token_names(found))


def token_names(variables: Mapping[str, str]) -> list[str]:
    """Return the `<NAME>` of each named token, in capitals and in order."""
    matches = filter(None, map(NAMED_VARIABLE.fullmatch, variables))
    return sorted({match[2].upper() for match in matches if match[1] == ACCESS_TOKEN})


def named_tokens(variables: Mapping[str, str]) -> tuple[Token, ...]:
    """Return the named tokens, each with its own app."""
    found = {name.upper(): value for name, value in variables.items()}
    tokens = []
    for name in token_names(variables):
        app_id, secret = found.get(f"{APP_ID}_{name}"), found.get(f"{APP_SECRET}_{name}")
        tokens.append(Token(found[f"{ACCESS_TOKEN}_{name}"], secret, app_id, name))
    return tuple(tokens)


def load_lake(settings: Settings) -> Lake:
    """Return the lake, with the storage credentials of `./.env` in its options."""
    return Lake(settings.lake, with_storage_credentials(settings.lake, settings.storage_options))


def with_storage_credentials(uri: str, options: Mapping[str, str]) -> dict[str, str]:
    """Return `options` and the variables of `./.env` for the store at `uri`. These are secrets.

    The storage libraries read the environment by themselves, but not the file.
    """
    prefix = VARIABLE_PREFIXES.get(uri.partition("://")[0].lower())
    stated = {key.upper() for key in options}
    return {
        name: value
        for name, value in variables_from_file().items()
        if prefix and name.startswith(prefix) and not {name, name.removeprefix(prefix)} & stated
    } | dict(options)
