"""The Graph API's address, and the tokens for it."""

import hmac
import ipaddress
import re
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote, urlsplit

from meta_ads_dagster.graph.errors import TokenRejected

_SECRET_PARAMETER = re.compile(
    r"(access_token|appsecret_proof|input_token|client_secret)=[^&\s\"'\\)]+"
)
_BASE_URL = re.compile(r"\w+://([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[^\s?#]*)?")
_REDACTED = "[redacted]"
# Real secrets are at least twice this long. A shorter stand-in could occur in the data by chance.
_SHORTEST_REAL_SECRET = 16


def is_loopback(host: str) -> bool:
    """Whether the host is this machine, so that a secret may travel to it unencrypted."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True, eq=False)
class Token:
    """An access token, and the app that issued it.

    Attributes:
        name: the `<NAME>` of `META_ADS_ACCESS_TOKEN_<NAME>`, or empty.
    """

    text: str = field(repr=False)
    app_secret: str | None = field(default=None, repr=False)
    app_id: str | None = None
    name: str = ""

    @cached_property
    def mistake(self) -> TokenRejected | None:
        """Why it cannot be sent to Meta, if it cannot."""
        if not re.fullmatch(r"[!-~]+", self.text):
            return self.rejection(
                "The access token is empty, or holds a space, a line break or a character outside "
                "ASCII",
                hint=f"Copy it into {self.variable} again.",
            )
        if self.app_id and not re.fullmatch(r"[0-9]+", self.app_id):
            hint = f"Correct META_ADS_APP_ID{self.suffix}."
            return self.rejection("The id of the token's app is not all digits", hint=hint)
        return None

    @property
    def suffix(self) -> str:
        """How the names of its variables end: in `_<NAME>`, or in nothing."""
        return self.name and f"_{self.name}"

    @property
    def variable(self) -> str:
        """The variable that holds it."""
        return f"META_ADS_ACCESS_TOKEN{self.suffix}"

    @cached_property
    def proof(self) -> str | None:
        """Its `appsecret_proof`, if there is an app secret to make it with."""
        if not self.app_secret:
            return None
        return hmac.new(self.app_secret.encode(), self.text.encode(), "sha256").hexdigest()

    @cached_property
    def secrets(self) -> list[str]:
        """Every form in which Meta may echo it."""
        forms = (self.text, quote(self.text, safe=""), self.app_secret, self.proof)
        return [form for form in forms if form]

    def rejection(
        self, problem: str, *, hint: str | None = None, code: int | None = None
    ) -> TokenRejected:
        """The error for this token being dead. Unless told otherwise, it asks for a new one."""
        hint = hint or f"Put a new token with the ads_read permission in {self.variable}."
        return TokenRejected(problem, hint=hint, code=code, variables=(self.variable,))


@dataclass(frozen=True)
class Connection:
    """The address of the Graph API and the credentials for it.

    Attributes:
        access_token: may be empty if there are named tokens.

    Raises:
        ValueError: if the tokens would travel unencrypted, or every one of them is malformed.
    """

    access_token: str = field(repr=False)
    app_secret: str | None = field(default=None, repr=False)
    api_url: str = "https://graph.facebook.com"
    api_version: str = "v27.0"
    named_tokens: tuple[Token, ...] = field(default=(), repr=False)
    tokens: tuple[Token, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        has_unnamed = self.access_token or not self.named_tokens
        unnamed = (Token(self.access_token, self.app_secret),) if has_unnamed else ()
        object.__setattr__(self, "tokens", (*unnamed, *self.named_tokens))
        if all(token.mistake for token in self.tokens):
            raise ValueError(" ".join(str(token.mistake) for token in self.tokens))
        if not _BASE_URL.fullmatch(self.api_url):
            raise ValueError("META_ADS_API_URL must look like https://graph.facebook.com.")
        url = urlsplit(self.api_url)
        if url.scheme != "https" and not (url.scheme == "http" and self.is_loopback):
            raise ValueError(
                f"The token would reach {url.hostname} unencrypted. "
                "META_ADS_API_URL must start with https://, unless the host is this machine."
            )
        if not re.fullmatch(r"v[0-9]+\.[0-9]+", self.api_version):
            raise ValueError("META_ADS_API_VERSION must look like v27.0.")

    @property
    def host(self) -> str:
        """The only host that the token is sent to."""
        return urlsplit(self.api_url).hostname or ""

    @property
    def is_loopback(self) -> bool:
        """Whether the API is served from this machine."""
        return is_loopback(self.host)

    def redact(self, text: str) -> str:
        """The text without any token, app secret or proof."""
        for secret in self._secrets:
            text = text.replace(secret, _REDACTED)
        return _SECRET_PARAMETER.sub(rf"\1={_REDACTED}", text)

    def redact_body(self, body: bytes, bearer: Token | None = None) -> bytes:
        """A response without our secrets, which Meta echoes in links, nested ones included.

        Args:
            bearer: the token of the call, which may be one that Meta gave for a Page.
        """
        for secret in dict.fromkeys([*self._secrets, *(bearer.secrets if bearer else ())]):
            # `in` searches a large page four times as fast as `replace` does.
            if len(secret) >= _SHORTEST_REAL_SECRET and secret.encode() in body:
                body = body.replace(secret.encode(), _REDACTED.encode())
        return body

    @cached_property
    def _secrets(self) -> list[str]:
        secrets = {secret for token in self.tokens if not token.mistake for secret in token.secrets}
        # The longest first, in case one secret begins with another.
        return sorted(secrets, key=len, reverse=True)
