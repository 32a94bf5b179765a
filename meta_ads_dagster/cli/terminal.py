"""Printing text that came from users or from Meta."""

import re
from collections.abc import Iterable
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from meta_ads_dagster.wording import without_control_codes

IN_THE_DEMO = "in the demo"
"""The `obj` of a command's context, if it runs under `meta-ads demo`."""


def with_own_commands(message: object) -> str:
    """The message, with each command that it names as this user has to type it."""
    context = click.get_current_context(silent=True)
    if context and context.obj == IN_THE_DEMO:
        return re.sub("`meta-ads (?!demo)", "`meta-ads demo ", str(message))
    return str(message)


class PlainConsole(Console):
    """Prints names and Meta's messages without markup, wrapping or a terminal's control codes."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, soft_wrap=True, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        lines = map(without_control_codes, with_own_commands(text).split("\n"))
        return super().render_str("\n".join(lines), **options)


def print_labelled(label: str, style: str, lines: Iterable[str]) -> None:
    """Prints each line to standard error."""
    console = PlainConsole(stderr=True)
    for line in lines:
        console.print(f"{label}: {line}", style=style)
