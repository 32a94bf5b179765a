"""Turns what a user typed for `--accounts` and `--client` into account ids."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping

from meta_ads_dagster.config.errors import SettingsError, suggest
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.values import parse_account_ids, split_list

Names = str | int | Iterable[str | int] | None
"""One or several, as a list or as text with commas."""


class UnknownClient(SettingsError):
    """The settings have no client of this name."""


def select_accounts(
    settings: Settings, names: Mapping[str, str], accounts: Names = (), clients: Names = ()
) -> list[str]:
    """Return the ids of these accounts and of these clients' accounts.

    An account is an id or a name. A name that fits no account, or two, raises `SettingsError`.

    Args:
        names: The name of each account that the lake knows, by id.
    """
    typed_accounts, typed_clients = as_texts(accounts), as_texts(clients)
    if not typed_accounts and not typed_clients:
        return []
    ids = [id_ for text in typed_accounts for id_ in _account_ids(text, names)]
    for text in typed_clients:
        for part in _parts(text, settings.clients):
            ids += settings.clients[client_named(settings, part)].accounts
    if not ids:
        raise SettingsError("No account is named. Give an id or a name, or leave the option out.")
    return list(dict.fromkeys(ids))


def client_named(settings: Settings, text: str) -> str:
    """Return a client's name as the settings spell it. Raises `UnknownClient`."""
    for name in settings.clients:
        if _folded(name) == _folded(text):
            return name
    none = None if settings.clients else "List yours under clients in meta_ads.yaml."
    hint = suggest(text, settings.clients, otherwise=none)
    raise UnknownClient(f"There is no client {text!r}. {hint}")


def _account_ids(text: str, names: Mapping[str, str]) -> Iterator[str]:
    for part in _parts(text, names.values()):
        named = sorted(id_ for id_, name in names.items() if _folded(name) == _folded(part))
        words = split_list(part)
        are_ids = all(re.fullmatch(r"(?i)(act_)?[0-9]+", word) for word in words)
        if are_ids and (not named or set(parse_account_ids(part)) <= names.keys()):
            yield from parse_account_ids(part)
        elif len(named) == 1:
            yield named[0]
        elif named:
            raise SettingsError(
                f"The accounts {', '.join(named)} are all called {part!r}. Give the id."
            )
        else:
            otherwise = "Give the id: names are known only after an account's first sync."
            hint = suggest(part, filter(None, names.values()), otherwise=otherwise)
            raise SettingsError(f"{part!r} is not an ad account id or name. {hint}")


def as_texts(typed: Names) -> list[str]:
    """Return one name or several as a list."""
    items = [typed] if isinstance(typed, str | int) else typed or ()
    return [str(item) for item in items]


def _parts(text: str, names: Iterable[str]) -> list[str]:
    """A name may have a comma in it, so the whole text is tried first."""
    if text.strip() and _folded(text) in map(_folded, names):
        return [text]
    return [part.strip() for part in re.split(r"[,;]", text) if part.strip()]


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
