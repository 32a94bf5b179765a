"""Finds out which token reads an account, and moves on to another when that one fails."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence

from meta_ads_dagster.graph.errors import (
    AccessDenied,
    AccountTokenRejected,
    MetaError,
    ReadFailed,
    TokenRejected,
)
from meta_ads_dagster.graph.http.connection import Token
from meta_ads_dagster.graph.http.faults import Fault
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.graph.http.throttle import Quota

logger = logging.getLogger(__name__)


class Keyring:
    """What all accounts of a client know about its tokens.

    Args:
        list_accounts: the ids of the accounts that a token sees.

    Attributes:
        rejections: why each dead token is out of use: it is malformed, or Meta rejected it.
    """

    def __init__(
        self, tokens: Sequence[Token], list_accounts: Callable[[Token], Awaitable[Collection[str]]]
    ) -> None:
        self.tokens = tokens
        self.rejections = {token: token.mistake for token in tokens if token.mistake}
        for token, mistake in self.rejections.items():
            logger.warning("%s is not used. %s", token.variable, mistake)
        self.list_accounts = list_accounts
        self._app_quotas: dict[object, Quota] = {}

    def reject(self, token: Token, fault: Fault, subject: str) -> TokenRejected:
        """Takes a token out of use, and returns the error that names its variables."""
        hint = fault.hint
        if fault.blames_proof:
            hint = (
                f"Set META_ADS_APP_SECRET{token.suffix} to the secret of the app that issued the "
                "token."
            )
        rejection = token.rejection(fault.error(subject).problem, hint=hint, code=fault.code)
        if token in self.tokens and token not in self.rejections:
            self.rejections[token] = rejection
            if len(self.rejections) < len(self.tokens):
                logger.warning("Meta rejects %s. Any other token is tried next.", token.variable)
        return rejection

    def live(self, among: Sequence[Token], blamed: Token | None = None) -> list[Token]:
        """Those of these tokens that Meta has not rejected.

        Raises:
            TokenRejected: if there is none. The error names `blamed`, or else all these tokens.
        """
        if live := [token for token in among if token not in self.rejections]:
            return live
        raise self.error(TokenRejected, [blamed] if blamed else among)

    def error(self, kind: type[MetaError], dead: Sequence[Token]) -> MetaError:
        """One error for these rejected tokens."""
        rejections = [self.rejections[token] for token in dead]
        hints = dict.fromkeys(rejection.hint for rejection in rejections)
        first, variables = rejections[0], tuple(token.variable for token in dead)
        return kind(first.problem, hint=" ".join(hints), code=first.code, variables=variables)

    def app_quota(self, token: Token) -> Quota:
        """The quota of the token's app. Tokens share one only if they have the same secret."""
        return self._app_quotas.setdefault(token.app_secret or token, Quota("the app"))


class TokenChoice:
    """The token of one account, or of the calls that belong to none.

    A token's role in the account may let it read one edge and not another, so an edge can have a
    token of its own.

    Args:
        tokens: the tokens to choose from.
        read_account: makes a trivial call for the account with a token.
    """

    def __init__(
        self,
        keyring: Keyring,
        tokens: Sequence[Token],
        account_id: str | None,
        memory: AccountMemory,
        read_account: Callable[[Token], Awaitable[object]],
    ) -> None:
        self._keyring = keyring
        self._tokens = tokens
        self._by_variable: dict[str | None, Token] = {token.variable: token for token in tokens}
        self._account_id = account_id
        self._memory = memory
        self._read_account = read_account
        self._has_choice = account_id is not None and len(tokens) > 1
        self._proven: set[Token] = set()
        self._shut_out: dict[Token, AccessDenied] = {}
        self._lock = asyncio.Lock()

    async def current(self, edge: str, denied: Collection[Token]) -> Token:
        """The token to call with. Raises a `MetaError` if none can read the account.

        Args:
            denied: the tokens that Meta has denied this call. They come last.
        """
        if not self._has_choice:
            return self._keyring.live(self._tokens)[0]
        async with self._lock:
            usable, token = self._usable(), self._last
            if token is None or token not in usable:
                token = await self._find(usable)
                if token is None:
                    raise self._why_none()
                self._memory.token = token.variable
            for known in (self._by_variable.get(self._memory.edge_tokens.get(edge)), token):
                if known and known in usable and known not in denied:
                    return known
            return await self._find([each for each in usable if each not in denied]) or token

    async def has_lost_access(self, token: Token) -> bool:
        """Whether a token that was denied one call has lost the whole account."""
        if not self._has_choice:
            return False
        async with self._lock:
            return not await self._can_read(token)

    async def has_another(self, denied: Collection[Token]) -> bool:
        """Whether any token but these can read the account."""
        if not self._has_choice:
            return False
        async with self._lock:
            return bool(await self._find([each for each in self._usable() if each not in denied]))

    def remember(self, token: Token, edge: str) -> None:
        """Notes that the token has read this edge of the account."""
        if not self._has_choice:
            self._memory.token = token.variable
        if token.variable == self._memory.token:
            self._memory.edge_tokens.pop(edge, None)
        else:
            self._memory.edge_tokens[edge] = token.variable

    def explain(self, denial: MetaError, edge: str, denied: Collection[Token]) -> AccessDenied:
        """The denial with the tokens that were tried, and the likely cause if one is gone."""
        problem, hint = denial.problem, denial.hint
        if self._has_choice and (tried := dict.fromkeys([*denied, *self._shut_out])):
            problem += f". The tokens tried were {', '.join(token.variable for token in tried)}"
        last = self._memory.edge_tokens.get(edge, self._memory.token)
        if last and last not in self._by_variable:
            hint = f"It was last read with {last}, which is not set."
        elif self._by_variable.get(last) in self._keyring.rejections:
            hint = f"It was last read with {last}, which Meta rejects. Put a new token there."
        return AccessDenied(problem, hint=hint, code=denial.code, subcode=denial.subcode)

    @property
    def _last(self) -> Token | None:
        """The account's token, if it is known and still set."""
        return self._by_variable.get(self._memory.token)

    def _usable(self) -> list[Token]:
        live = self._keyring.live(self._tokens, blamed=self._last)
        return [token for token in live if token not in self._shut_out]

    async def _find(self, among: Sequence[Token]) -> Token | None:
        # A denied call counts against the app, so a token that lists the account is tried first.
        listing_it = [token for token in among if await self._lists_account(token)]
        for token in dict.fromkeys([*listing_it, *among]):
            if await self._can_read(token):
                return token
        return None

    def _why_none(self) -> MetaError:
        """The error for an account that no token can read."""
        last = self._last
        dead = [token for token in self._tokens if token in self._keyring.rejections]
        kind = TokenRejected if len(dead) == len(self._tokens) else AccountTokenRejected
        if last and last in dead:
            return self._keyring.error(kind, [last])
        if kind is TokenRejected or (dead and not self._memory.token):
            return self._keyring.error(kind, dead)
        return self.explain(self._shut_out[last or next(iter(self._shut_out))], "account", ())

    async def _lists_account(self, token: Token) -> bool:
        try:
            return self._account_id in await self._keyring.list_accounts(token)
        except (TokenRejected, ReadFailed):
            return False

    async def _can_read(self, token: Token) -> bool:
        if token in self._shut_out or token in self._keyring.rejections:
            return False
        if token not in self._proven:
            try:
                await self._read_account(token)
            except TokenRejected:
                return False
            except AccessDenied as denial:
                self._shut_out[token] = denial
                return False
            self._proven.add(token)
        return True
