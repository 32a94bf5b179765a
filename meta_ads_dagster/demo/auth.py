"""Tokens: checking, describing, and issuing them through sign-in."""

import hmac
import secrets
from collections.abc import Callable
from urllib.parse import urlencode

from meta_ads_dagster.demo.account import Account
from meta_ads_dagster.demo.errors import GraphError, invalid
from meta_ads_dagster.demo.settings import Settings
from meta_ads_dagster.demo.wire import Call, Response

USER_ID = "106000000000001"
_SHORT_LIFE, _LONG_LIFE = 2 * 3600, 60 * 86_400


class Auth:
    """Knows the configured tokens, and those that it has issued."""

    def __init__(
        self, settings: Settings, clock: Callable[[], float], user_token: Callable[[str], str]
    ) -> None:
        self._settings, self._clock, self._user_token = settings, clock, user_token
        self._issued: dict[str, float | None] = {}
        self._codes: dict[tuple[str, str], int | None] = {}
        """By code and redirect URI, the life of the token that it gives."""
        self.routes = {
            "/debug_token": self._debug,
            "/dialog/oauth": self._dialog,
            "/oauth/access_token": self._exchange,
        }

    def check(self, call: Call) -> None:
        """Refuse a call whose token or `appsecret_proof` is not good."""
        if not call.token:
            raise GraphError(104)
        if problem := self._problem(self._user_token(call.token)):
            raise problem
        proof = call.params.get("appsecret_proof")
        if proof is None and self._settings.require_proof:
            raise invalid("API calls from the server require an appsecret_proof argument")
        right = hmac.new(self._app(call.token)[1].encode(), call.token.encode(), "sha256")
        if proof not in (None, right.hexdigest()):
            raise invalid("Invalid appsecret_proof provided in the API argument")

    def can_read(self, call: Call, account: Account) -> bool:
        """Whether the call's token has access to the account."""
        more = self._settings.more_tokens.get(call.token)
        accounts = more.accounts if more else self._settings.token_accounts
        return not account.denied and (accounts is None or account.id in accounts)

    def _app(self, token: str) -> tuple[str, str]:
        """The id and secret of the app that issued a token."""
        settings, more = self._settings, self._settings.more_tokens.get(token)
        if more and more.app_id and more.app_secret:
            return more.app_id, more.app_secret
        return settings.app_id, settings.app_secret

    def _expiry(self, token: str) -> float | None:
        if token in self._settings.more_tokens:
            return self._settings.more_tokens[token].expires_at
        return self._issued.get(token, self._settings.token_expires_at)

    def _problem(self, token: str) -> GraphError | None:
        if token not in (self._settings.token, *self._settings.more_tokens, *self._issued):
            return GraphError(190, message=f"Malformed access token {token}")
        if token == self._settings.token and self._settings.token_revoked:
            return GraphError(190, 460, "Error validating access token: The session is invalid.")
        expiry = self._expiry(token)
        return GraphError(190, 463) if expiry is not None and expiry <= self._clock() else None

    def _debug(self, call: Call) -> Response:
        settings, token = self._settings, call.params.get("input_token")
        app = self._app(token or "")
        if call.token != "|".join(app):
            self.check(call)
            if not settings.token_can_debug_itself:
                raise invalid("You must provide an app access token")
        if token is None:
            raise invalid("The parameter input_token is required")
        problem, expiry = self._problem(token), int(self._expiry(token) or 0)
        data = {
            "app_id": app[0],
            "user_id": USER_ID,
            "type": "USER" if expiry else "SYSTEM_USER",
            "is_valid": problem is None,
            "expires_at": expiry,
            "data_access_expires_at": 0,
            "scopes": settings.scopes,
            "granular_scopes": [{"scope": scope} for scope in settings.scopes],
        }
        return Response.of({"data": data | ({"error": problem.body} if problem else {})})

    def _dialog(self, call: Call) -> Response:
        """The user agrees at once."""
        back = call.params.get("redirect_uri")
        if call.params.get("client_id") != self._settings.app_id or not back:
            raise invalid("A valid client_id and a redirect_uri are required")
        configurations, chosen = self._settings.login_configurations, call.params.get("config_id")
        if chosen not in (configurations or [None]):
            raise invalid(
                "This app needs the config_id of one of its configurations, if it has any"
            )
        is_system_user = configurations.get(chosen or "")
        if is_system_user and call.params.get("override_default_response_type") != "true":
            raise invalid("A system user's token needs override_default_response_type")
        code = secrets.token_hex(16)
        self._codes[code, back] = None if is_system_user else _SHORT_LIFE
        query = urlencode({"code": code, "state": call.params.get("state", "")})
        return Response("", 302, {"Location": f"{back}{'&' if '?' in back else '?'}{query}"})

    def _exchange(self, call: Call) -> Response:
        params, settings = call.params, self._settings
        if params.get("client_id") != settings.app_id:
            raise GraphError(101, message="Error validating application. Invalid application ID.")
        if params.get("client_secret") != settings.app_secret:
            raise GraphError(1, message="Error validating client secret.", status=400)
        if params.get("grant_type") == "fb_exchange_token":
            if problem := self._problem(params.get("fb_exchange_token", "")):
                raise problem
            life: int | None = _LONG_LIFE
        elif (code := (params.get("code", ""), params.get("redirect_uri", ""))) in self._codes:
            life = self._codes.pop(code)
        else:
            raise invalid("Invalid verification code, or a redirect_uri other than the dialog's")
        token = f"EAAIssued{secrets.token_hex(12)}"
        self._issued[token] = life and self._clock() + life
        expiry = {"expires_in": life} if life else {}
        return Response.of({"access_token": token, "token_type": "bearer", **expiry})
