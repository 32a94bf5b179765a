"""The resource through which assets reach Meta.

Its config holds only references to secrets. The launchpad shows a resource's config and sends it
back with the run, so a secret would be shown, or be masked with asterisks that the run then uses.
"""

from collections.abc import Mapping
from typing import Any, Self

import dagster as dg
from pydantic import Field

from meta_ads_dagster.config.credentials import named_tokens, token_names
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.variables import (
    ACCESS_TOKEN,
    API_URL,
    APP_ID,
    APP_SECRET,
    NAMED_VARIABLE,
    address_conflict,
    note_address,
    read_env_file,
    read_variable,
    read_variables,
)
from meta_ads_dagster.graph.client import GraphClient
from meta_ads_dagster.graph.errors import TokenRejected
from meta_ads_dagster.graph.http.connection import Connection
from meta_ads_dagster.wording import short_digest

_SECRETS = ("access_token", "app_secret")
_VARIABLES = {"access_token": ACCESS_TOKEN, "app_id": APP_ID, "app_secret": APP_SECRET}
_DEFAULT_TOKEN = f"env:{ACCESS_TOKEN}"
_SHARED_WITH_SETTINGS = ("api_url", "api_version", "max_wait_minutes")
_VARIABLE, _GIVEN = "env:", "given:"

_given: dict[str, str] = {}
"""The secrets that this process was given as text. Each process loads the definitions itself."""


class MetaAdsResource(dg.ConfigurableResource[Any]):
    """Meta's Marketing API. Its client pages, paces itself by Meta's usage headers, and retries.

    Dagster sees only references to the secrets, such as `env:META_ADS_ACCESS_TOKEN`. Each client
    reads the variable afresh, so a new token in `.env` needs no reload.

    Example:
        meta = MetaAdsResource(access_token=dg.EnvVar("META_ADS_ACCESS_TOKEN"))

        @dg.asset
        async def pixels(meta: MetaAdsResource) -> list[dict]:
            async with meta.get_client() as graph:
                listing = await graph.account("1234567890").objects("adspixels", ["id", "name"])
            return listing.rows
    """

    access_token: str = Field(
        # `__init__` sets the real default, since Dagster drops defaults when it copies a resource.
        default="",
        description="A token with ads_read, or env:NAME for a variable that has one. "
        f"Left out: {_DEFAULT_TOKEN}.",
    )
    app_secret: str | None = Field(
        default=None, description="The app's secret, to send appsecret_proof, or env:NAME."
    )
    named_tokens: dict[str, dict[str, str]] | None = Field(
        default=None,
        description="Further tokens by name, each with an access_token and perhaps an app_id and "
        "an app_secret. Left out: every META_ADS_ACCESS_TOKEN_<NAME>, provided that "
        "access_token is META_ADS_ACCESS_TOKEN.",
    )
    api_url: str = Field(
        default=Connection.api_url, description="The only host that the token is sent to."
    )
    api_version: str = Field(
        default=Connection.api_version, description="Meta retires each after about a year."
    )
    max_wait_minutes: float = Field(
        default=20, description="How long one account may wait out rate limits in one step."
    )

    def __init__(self, **fields: Any) -> None:
        # Only an address in the user's own code may get the secrets that are in .env now. Dagster
        # also calls this with a run's config, which may be old, and has references for its tokens.
        address = fields.get("api_url")
        if isinstance(address, dg.EnvVar):
            address = address.get_value()
        if address and not _is_reference(fields.get("access_token")):
            note_address(address, read_env_file())
        fields.setdefault("access_token", _DEFAULT_TOKEN)
        given = {name: fields[name] for name in _SECRETS if fields.get(name) is not None}
        if named := fields.get("named_tokens"):
            fields["named_tokens"] = {name: _references(name, own) for name, own in named.items()}
        super().__init__(**fields | {name: _reference_to(v) for name, v in given.items()})

    def get_client(self) -> GraphClient:
        """A new client, to be used as an async context manager."""
        return GraphClient(self.connection(), max_wait=self.max_wait_minutes * 60)

    def connection(self) -> Connection:
        """The address and the secrets as they are now. Raises `TokenRejected` if unusable."""
        references = self._references_by_variable()
        values = _resolved(references)
        if ACCESS_TOKEN not in values and not token_names(values):
            place = _variable_of(self.access_token) or "the resource's access_token"
            hint = f"Put one with the ads_read permission in {place}."
            raise TokenRejected("No access token is set", hint=hint, variables=(ACCESS_TOKEN,))
        tokens = tuple(_tokens(values))
        to_send = {
            source: values.get(name)
            for name, reference in references.items()
            if (source := _variable_of(reference)) and not name.startswith(APP_ID)
        }
        if conflict := address_conflict(API_URL, self.api_url, to_send, default=Connection.api_url):
            raise TokenRejected(conflict, hint="", variables=tokens)
        token, app_secret = values.get(ACCESS_TOKEN, ""), values.get(APP_SECRET)
        try:
            return Connection(
                token, app_secret, self.api_url, self.api_version, named_tokens(values)
            )
        except ValueError as error:
            raise TokenRejected(str(error), hint="", variables=tokens) from None

    def _references_by_variable(self) -> dict[str, str]:
        """The references to the tokens and their apps, under the usual variable of each."""
        named = {
            f"{_VARIABLES[key]}_{name}".upper(): reference
            for name, own in (self.named_tokens or {}).items()
            for key, reference in own.items()
        }
        if self.named_tokens is None and self.access_token == _DEFAULT_TOKEN:
            names = filter(NAMED_VARIABLE.fullmatch, read_variables())
            named = {name.upper(): f"env:{name}" for name in names}
        return {ACCESS_TOKEN: self.access_token, APP_SECRET: self.app_secret or "", **named}

    def token_digests(self) -> dict[str, str]:
        """By variable, a text that changes with each token and does not give it away."""
        tokens = _tokens(_resolved(self._references_by_variable())) or {ACCESS_TOKEN: ""}
        return {variable: _digest(token) for variable, token in tokens.items()}

    def token_digest(self) -> str:
        """Changes with any token."""
        return _digest(repr(self.token_digests()))

    def with_defaults_from(self, settings: Settings) -> Self:
        """A copy that has the settings' value for each field that this one was not given."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(
            **{name: getattr(settings, name) for name in _SHARED_WITH_SETTINGS} | given
        )

    def conflicts_with(self, settings: Settings) -> list[str]:
        """A notice for each setting that this resource overrides."""
        return [
            f"The resource's {name} overrides the one in the settings."
            for name in _SHARED_WITH_SETTINGS
            if getattr(settings, name)
            not in (getattr(self, name), Settings.model_fields[name].default)
        ]


def _resolved(references: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, each in references.items() if (value := _resolve(each))}


def _tokens(values: Mapping[str, str]) -> dict[str, str]:
    variables = (*(f"{ACCESS_TOKEN}_{name}" for name in token_names(values)), ACCESS_TOKEN)
    return {variable: values[variable] for variable in variables if variable in values}


def _references(name: str, token: Mapping[str, str | None]) -> dict[str, str]:
    if not (
        NAMED_VARIABLE.fullmatch(f"{ACCESS_TOKEN}_{name}")
        and {"access_token"} <= token.keys() <= _VARIABLES.keys()
    ):
        raise ValueError(
            "Each of named_tokens needs a name of letters, digits and underscores, and an "
            "access_token. Its only other keys are app_id and app_secret."
        )
    return {key: _reference_to(value) for key, value in token.items() if value}


def _reference_to(secret: str) -> str:
    """The text that stands for a secret, or for the `EnvVar` that holds it."""
    if isinstance(secret, dg.EnvVar):
        return f"{_VARIABLE}{secret.env_var_name}"
    if _is_reference(secret):
        return secret
    reference = f"{_GIVEN}{_digest(secret)}"
    _given[reference] = secret
    return reference


def _is_reference(text: object) -> bool:
    """Whether this already stands for a secret, as in the config that Dagster keeps."""
    return type(text) is str and text.startswith((_VARIABLE, _GIVEN))


def _resolve(reference: str) -> str | None:
    """The secret as it is now, or None if it is not set."""
    name = _variable_of(reference)
    return read_variable(name) if name else _given.get(reference)


def _variable_of(reference: str) -> str | None:
    """The variable that holds the secret, unless it was given as text."""
    return reference.removeprefix(_VARIABLE) if reference.startswith(_VARIABLE) else None


def _digest(secret: str) -> str:
    """Tells secrets apart without giving them away."""
    return short_digest(secret)[:12]
