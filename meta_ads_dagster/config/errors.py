"""Errors in the settings. Each says where the mistake is, what is wrong, and what to write."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from meta_ads_dagster.config.variables import SECRETS, read_variables
from meta_ads_dagster.errors import BadInput

Keys = tuple[str | int, ...]

# Meta's tokens and app secrets are unbroken runs like this. No name, id or date is.
_SECRET_LIKE = re.compile(r"[A-Za-z0-9]{32,}")
_SHORTEST_SECRET = 8
HIDDEN = "<hidden>"


def hide_secrets(text: str) -> str:
    """Messages quote what they refuse, and people paste secrets into the wrong place."""
    text = _SECRET_LIKE.sub(HIDDEN, text)
    for name, value in read_variables().items():
        if name.startswith(SECRETS) and len(value) >= _SHORTEST_SECRET:
            text = re.sub(re.escape(value), HIDDEN, text, flags=re.IGNORECASE)
    return text


class SettingsError(BadInput, ValueError):
    """The settings cannot be used. The text has one line per mistake, and never a secret."""

    def __init__(self, *mistakes: str) -> None:
        super().__init__(hide_secrets("\n".join(dict.fromkeys(mistakes))))


@dataclass(frozen=True)
class Place:
    """A spot in a file, a mapping or a variable. `place / key` is a spot inside it."""

    source: str
    keys: Keys = ()
    lines: Mapping[Keys, int] = field(default_factory=dict, compare=False, repr=False)

    def __truediv__(self, key: str | int) -> "Place":
        return replace(self, keys=(*self.keys, key))

    def __str__(self) -> str:
        folded = tuple(key.lower() if isinstance(key, str) else key for key in self.keys)
        enclosing = (folded[:depth] for depth in range(len(folded), 0, -1))
        line = next((f", line {self.lines[keys]}" for keys in enclosing if keys in self.lines), "")
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys)
        return f"{self.source}{line}, {path[1:]}" if path else self.source

    def mistake(self, problem: str) -> SettingsError:
        """Return the error that reports `problem` here."""
        return SettingsError(" ".join(f"{self}: {problem}".splitlines()))


class Variable(Place):
    """A variable as a place. It holds one value, so its name is enough."""

    def __str__(self) -> str:
        return self.source


class Mistakes:
    """Gathers the mistakes of independent steps, so that one attempt reports them all."""

    def __init__(self) -> None:
        self._found: list[str] = []

    def add(self, mistake: SettingsError) -> None:
        """Keep a mistake for `raise_any`."""
        self._found.extend(str(mistake).splitlines())

    @contextmanager
    def gather(self) -> Iterator[None]:
        """Keep the mistake that the block raises, and carry on after it."""
        try:
            yield
        except SettingsError as mistake:
            self.add(mistake)

    def error(self) -> SettingsError:
        """Return all the mistakes as one error."""
        return SettingsError(*self._found)

    def raise_any(self) -> None:
        """Raise all the mistakes as one error, if there are any."""
        if self._found:
            raise self.error() from None


def suggest(word: str, valid: Iterable[str], *, otherwise: str | None = None) -> str:
    """Return a sentence that names the valid value nearest to `word`, or else lists them all."""
    by_lower_case = {value.lower(): value for value in valid}
    if nearest := get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]}?"
    return otherwise or f"Use one of: {', '.join(by_lower_case.values())}."
