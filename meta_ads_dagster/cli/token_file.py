"""Putting a token into `.env`, and leaving the rest of the file as it is."""

import io
import os
import re
import tempfile
from pathlib import Path

import click
from dotenv.parser import parse_stream

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.variables import ENV_FILE

_BOM = "\ufeff"
_LEAD = re.compile(r"\s*(export\s+)?")


def require_writable() -> None:
    """Raise `SettingsError` now, rather than after the user has signed in."""
    path = ENV_FILE.resolve()
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise SettingsError(
            f"The token cannot be stored in {path}, which "
            f"{'is a folder' if path.is_dir() else 'is in a folder that is not writable'}. "
            "Change that, or run the command somewhere else."
        )


def store_token(variable: str, token: str) -> None:
    """Replace the file in one step, with one that has never been readable by others."""
    path = ENV_FILE.resolve()
    try:
        text = path.read_bytes().decode() if path.exists() else ""
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".env.") as folder:
            draft = Path(folder, path.name)
            draft.touch(mode=0o600)
            draft.write_bytes(_with_token(text, variable, token).encode())
            draft.replace(path)
    except OSError as error:
        raise click.ClickException(
            f"Could not write {path}: {error.strerror}. It is unchanged; make room and try again."
        ) from None


def _with_token(text: str, variable: str, token: str) -> str:
    bom, text = _BOM * text.startswith(_BOM), text.removeprefix(_BOM)
    newline = "\r\n" if "\r\n" in text else "\n"
    line = f"{variable}={token}{newline}"
    statements, replaced = [], False
    for binding in parse_stream(io.StringIO(text, newline="")):
        statement = binding.original.string
        if (binding.key or "").upper() == variable and (lead := _LEAD.match(statement)):
            statement, replaced = lead[0] + line, True
        statements.append(statement)
    if not replaced:
        statements.append(line if not text or text.endswith("\n") else newline + line)
    return bom + "".join(statements)
