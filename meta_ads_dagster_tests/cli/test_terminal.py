"""What the commands print of other people's text."""

import pytest

from meta_ads_dagster.cli.terminal import PlainConsole


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Shop\x1b[2J\rA\u202e!", "Shop  A !"),
        (
            "Account 1\n  [bold]indented[/bold] :smile:",
            "Account 1\n  [bold]indented[/bold] :smile:",
        ),
        # Persian needs the non-joiner, and a French name its no-break space.
        (
            "\u0645\u06cc\u200c\u0634\u0648\u062f 10\xa0%",
            "\u0645\u06cc\u200c\u0634\u0648\u062f 10\xa0%",
        ),
    ],
)
def test_control_codes_go_and_all_else_stays(capsys, text, shown):
    PlainConsole().print(text)
    assert capsys.readouterr().out == f"{shown}\n"
