"""The options that several commands share."""

from collections.abc import Callable
from typing import TypeVar

import click

F = TypeVar("F", bound=Callable[..., None])


def account_options(command: F) -> F:
    """Adds `--accounts` and `--client`, which `MetaAds` methods take under the same names."""
    accounts = click.option(
        "--accounts", multiple=True, metavar="ID,NAME", help="These ad accounts, by id or name."
    )
    client = click.option("--client", multiple=True, metavar="NAME", help="This client's accounts.")
    return accounts(client(command))


def selection_options(command: F) -> F:
    """Adds `--tables` and the `account_options`."""
    tables = click.option("--tables", multiple=True, metavar="A,B", help="Only these tables.")
    return tables(account_options(command))
