"""`meta-ads login`."""

import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from meta_ads_dagster.config.settings import Settings
    from meta_ads_dagster.graph.oauth import App


@click.command()
@click.option("--renew", is_flag=True, help="Extend the present token, with no browser.")
@click.option(
    "--name", help="Use META_ADS_ACCESS_TOKEN_NAME, and the app variables with that name."
)
@click.option(
    "--config-id",
    help="For an app with Facebook Login for Business, the id of a configuration with ads_read.",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=8765,
    show_default=True,
    help="The browser comes back to http://localhost:PORT/.",
)
@click.option(
    "--timeout",
    type=click.IntRange(1, 3600),
    default=300,
    show_default=True,
    help="Seconds to wait for the browser.",
)
def login(renew: bool, name: str | None, config_id: str | None, port: int, timeout: int) -> None:
    """Sign in with your own Meta app, and store a token in ./.env.

    It needs META_ADS_APP_ID and META_ADS_APP_SECRET, and the token lasts about 60 days.
    For production, use a system user's token instead.

    It listens on this machine only, never prints the token, and makes .env readable by its owner
    alone. On a machine without a browser, forward the port and open the printed address. An expired
    token cannot be renewed: sign in again.

    The app needs Facebook Login. If Meta rejects the redirect, keep the app in development mode,
    and add `http://localhost:8765/` to its Valid OAuth Redirect URIs. If the app has Facebook Login
    for Business, create a configuration with `ads_read` there, and give its id as `--config-id`.
    """
    import asyncio

    from meta_ads_dagster.cli.sign_in import sign_in
    from meta_ads_dagster.cli.token_file import require_writable, store_token
    from meta_ads_dagster.config.errors import SettingsError
    from meta_ads_dagster.config.load import load_settings
    from meta_ads_dagster.config.variables import (
        ACCESS_TOKEN,
        ENV_FILE,
        read_variable,
        variable_source,
    )

    if name is not None and not re.fullmatch(r"\w+", name, re.ASCII):
        raise click.BadParameter("use only letters, digits and underscores.", param_hint="--name")
    if config_id is not None and not re.fullmatch("[0-9]+", config_id := config_id.strip()):
        raise click.BadParameter(
            "give the number that is shown under Facebook Login for Business > Configurations.",
            param_hint="--config-id",
        )
    suffix, command = (
        (f"_{name.upper()}", f"meta-ads login --name {name}") if name else ("", "meta-ads login")
    )
    variable = ACCESS_TOKEN + suffix
    app = _app(load_settings(), suffix)
    require_writable()
    if not renew:
        grant = sign_in(app, port, timeout, config_id)
        # A configuration can give a system user's token that never expires, which must stay so.
        if grant.lifetime or not config_id:
            grant = asyncio.run(app.extend(grant.token))
    elif token := read_variable(variable):
        grant = asyncio.run(app.extend(token))
    else:
        raise SettingsError(f"There is no {variable} to renew. Run `{command}`.")
    store_token(variable, grant.token)

    told = f"Stored the token in {ENV_FILE}, which only you can read."
    if grant.lifetime:
        expiry = datetime.now(UTC) + grant.lifetime
        told += f" It expires on {expiry:%Y-%m-%d}; before then, run `{command} --renew`."
    click.echo(f"{told}\nTest it with `meta-ads check`.")
    if variable_source(variable) != str(ENV_FILE):
        click.echo(
            f"Warning: {variable} is also set in the environment, which wins over {ENV_FILE}. "
            "Unset it to use the new token.",
            err=True,
        )


def _app(settings: "Settings", suffix: str) -> "App":
    from meta_ads_dagster.config.errors import SettingsError
    from meta_ads_dagster.config.variables import APP_ID, APP_SECRET, read_variable
    from meta_ads_dagster.graph.oauth import App

    app_id = read_variable(APP_ID + suffix) if suffix else settings.app_id
    secret = read_variable(APP_SECRET + suffix)
    if not (app_id and secret):
        raise SettingsError(
            f"Signing in needs your own Meta app. Put its id and secret in .env as "
            f"{APP_ID}{suffix} and {APP_SECRET}{suffix}: they are under App settings > Basic at "
            "developers.facebook.com."
        )
    try:
        return App(app_id, secret, settings.api_url, settings.api_version)
    except ValueError as error:
        raise SettingsError(str(error)) from None
