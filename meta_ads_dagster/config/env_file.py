"""Checks `./.env` for lines that would lose a setting."""

import io

from dotenv.parser import parse_stream

from meta_ads_dagster.config.documents import read_file
from meta_ads_dagster.config.errors import Mistakes, Place, suggest
from meta_ads_dagster.config.variables import ENV_FILE, NAMED_VARIABLE, PREFIX, VARIABLES


def check_env_file() -> None:
    """Raise `SettingsError` if `./.env` cannot be read, or has a line that would lose a setting."""
    # Some people call their virtual environment .env.
    if ENV_FILE.exists() and not ENV_FILE.is_dir():
        _check_env_lines(_env_text())


def _env_text() -> str:
    content = read_file(ENV_FILE)
    try:
        if b"\0" not in content:
            return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    raise Place(str(ENV_FILE)).mistake("is not UTF-8 text. Save it as UTF-8.")


def _check_env_lines(text: str) -> None:
    """Raise a mistake for each of our lines that is wrong. Other programs' lines may be."""
    mistakes = Mistakes()
    follows_ours = False
    for key, value, (statement, first_line), unreadable in parse_stream(io.StringIO(text)):
        blank_lines = statement[: -len(statement.lstrip()) or None].count("\n")
        place = Place(f"{ENV_FILE}, line {first_line + blank_lines}")
        ours = (key or "").upper().startswith(PREFIX)
        # A bare word below one of ours is the rest of a value that was wrapped.
        wrapped = follows_ours and not ours and (unreadable or (key and value is None))
        if wrapped or (unreadable and PREFIX in statement.upper()):
            hint = "Write NAME=value on one line, with the whole value in quotes or none of it."
            mistakes.add(place.mistake(f"cannot be read. {hint}"))
        elif (
            key and ours and not (key.upper() in VARIABLES or NAMED_VARIABLE.fullmatch(key.upper()))
        ):
            # Without an equals sign, the key runs on into the value.
            name = key.partition(":")[0]
            hint = suggest(key, VARIABLES) if name == key else "Write NAME=value."
            mistakes.add(place.mistake(f"{name} is not a setting. {hint}"))
        follows_ours = ours
    mistakes.raise_any()
