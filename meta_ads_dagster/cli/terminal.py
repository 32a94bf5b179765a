"""Printing text that came from users or from Meta."""

from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.text import Text

from meta_ads_dagster.wording import without_control_codes


class PlainConsole(Console):
    """Prints names and Meta's messages without markup, wrapping or a terminal's control codes."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, soft_wrap=True, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        lines = map(without_control_codes, text.split("\n"))
        return super().render_str("\n".join(lines), **options)


def print_labelled(label: str, style: str, lines: Iterable[str]) -> None:
    """Prints each line to standard error."""
    console = PlainConsole(stderr=True)
    for line in lines:
        console.print(f"{label}: {line}", style=style)
