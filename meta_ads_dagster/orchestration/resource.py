"""The resource through which assets reach Meta."""

from collections.abc import Mapping
from typing import Any, Self

import dagster as dg
from pydantic import Field

from meta_ads_dagster.config import (
    ACCESS_TOKEN,
    APP_ID,
    APP_SECRET,
    NAMED_VARIABLE,
    Settings,
    named_tokens,
    read_variables,
    token_names,
)
from meta_ads_dagster.graph import Connection, GraphClient, TokenRejected
from meta_ads_dagster.orchestration import secrets

_SECRETS = ("access_token", "app_secret")
_VARIABLES = {"access_token": ACCESS_TOKEN, "app_id": APP_ID, "app_secret": APP_SECRET}
_DEFAULT_TOKEN = f"env:{ACCESS_TOKEN}"
_SHARED_WITH_SETTINGS = ("api_url", "api_version", "max_wait_minutes")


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
        default=_DEFAULT_TOKEN,
        description="A token with ads_read, or env:NAME for a variable that has one.",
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
        given = {name: fields[name] for name in _SECRETS if fields.get(name) is not None}
        if named := fields.get("named_tokens"):
            fields["named_tokens"] = {name: _references(name, own) for name, own in named.items()}
        super().__init__(**fields | {name: secrets.reference_to(v) for name, v in given.items()})

    @classmethod
    def of(cls, connection: Connection) -> Self:
        """A resource with exactly the connection's tokens."""
        named = {
            token.name: {
                "access_token": token.text,
                "app_id": token.app_id,
                "app_secret": token.app_secret,
            }
            for token in connection.named_tokens
        }
        return cls(
            access_token=connection.access_token,
            app_secret=connection.app_secret,
            named_tokens=named,
        )

    def get_client(self) -> GraphClient:
        """A new client, to be used as an async context manager."""
        return GraphClient(self.connection(), max_wait=self.max_wait_minutes * 60)

    def connection(self) -> Connection:
        """The address and the secrets as they are now. Raises `TokenRejected` if unusable."""
        token = secrets.resolve(self.access_token, self.api_url)
        named = self._named_variables()
        if not (token or token_names(named)):
            source = secrets.describe(self.access_token)
            hint = f"Put one with the ads_read permission in {source}."
            if secrets.env_file_names_another_api(self.api_url):
                hint = (
                    f"Those in .env are for another API than {self.api_url}. Make api_url and "
                    "META_ADS_API_URL agree, and restart Dagster."
                )
            raise TokenRejected("No access token is set", hint=hint)
        app_secret = self.app_secret and secrets.resolve(self.app_secret, self.api_url)
        try:
            return Connection(
                token or "", app_secret, self.api_url, self.api_version, named_tokens(named)
            )
        except ValueError as error:
            raise TokenRejected(str(error), hint="") from None

    def _named_variables(self) -> dict[str, str]:
        """The values of the named tokens and their apps, under the names of their variables."""
        references = {
            f"{_VARIABLES[key]}_{name}": reference
            for name, own in (self.named_tokens or {}).items()
            for key, reference in own.items()
        }
        if self.named_tokens is None and self.access_token == _DEFAULT_TOKEN:
            references = {
                name: f"env:{name}" for name in read_variables() if NAMED_VARIABLE.fullmatch(name)
            }
        values = {name: secrets.resolve(each, self.api_url) for name, each in references.items()}
        return {name: value for name, value in values.items() if value}

    def token_digests(self) -> dict[str, str]:
        """By variable, a text that changes with each token and does not give it away."""
        named = {name.upper(): value for name, value in self._named_variables().items()}
        variables = (f"{ACCESS_TOKEN}_{name}" for name in token_names(named))
        tokens = {variable: named[variable] for variable in variables}
        if (unnamed := secrets.resolve(self.access_token, self.api_url)) or not tokens:
            tokens[ACCESS_TOKEN] = unnamed or ""
        return {variable: secrets.digest(token) for variable, token in tokens.items()}

    def token_digest(self) -> str:
        """Changes with any token."""
        return secrets.digest(repr(self.token_digests()))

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


def _references(name: str, token: Mapping[str, str | None]) -> dict[str, str]:
    if not (
        NAMED_VARIABLE.fullmatch(f"{ACCESS_TOKEN}_{name}")
        and {"access_token"} <= token.keys() <= _VARIABLES.keys()
    ):
        raise ValueError(
            "Each of named_tokens needs a name of letters, digits and underscores, and an "
            "access_token. Its only other keys are app_id and app_secret."
        )
    return {key: secrets.reference_to(value) for key, value in token.items() if value}
