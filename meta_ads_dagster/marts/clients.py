"""Gives a table a `client` column, and each client its own conversions."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from meta_ads_dagster.catalog.derived import DAYS_TO_BUILD, Addition, DerivedTable, Inputs
from meta_ads_dagster.catalog.table import Column
from meta_ads_dagster.wording import short_digest

CLIENT = Column("client", pl.String(), "The account's client in the settings; null if it has none.")

Variants = Mapping[tuple[str, ...], DerivedTable]
"""A table as it is defined for some accounts, by those accounts."""


def with_client(table: DerivedTable, client_of: Mapping[str, str]) -> DerivedTable:
    """The table with the client of each row's account."""
    if CLIENT in table.columns:
        return table
    # A definition is stored with the table, where `purge` would not remove an account's id.
    setting = f"clients={short_digest(repr(sorted(client_of.items())))}"
    return table.with_addition(Addition(setting, (CLIENT,), partial(_name_clients, client_of)))


def _name_clients(client_of: Mapping[str, str], rows: pl.LazyFrame, _: Inputs) -> pl.LazyFrame:
    client = pl.col("account_id").replace_strict(client_of, default=None, return_dtype=pl.String)
    return rows.with_columns(client.alias(CLIENT.name))


def with_variants(table: DerivedTable, variants: Variants, widest: DerivedTable) -> DerivedTable:
    """The table, built in their own way for the accounts of `variants`.

    `widest` has the columns of all of them. A column that an account's variant lacks is null.
    """
    variants = {ids: each for ids, each in variants.items() if each.definition != table.definition}
    if not variants:
        return table
    note = "Clients may define it differently, and it is null for those that do not have it."
    definitions = sorted((sorted(ids), each.definition) for ids, each in variants.items())
    return replace(
        widest,
        columns=tuple(
            column
            if all(column in each.columns for each in (table, *variants.values()))
            else replace(column, note=f"{column.note} {note}".lstrip())
            for column in widest.columns
        ),
        definition=f"{table.definition} variants={short_digest(repr(definitions))}",
        build=partial(_build_variants, table, variants, widest),
    )


def _build_variants(
    table: DerivedTable, variants: Variants, widest: DerivedTable, inputs: Inputs
) -> pl.LazyFrame:
    """Builds each definition once, and only if one of its accounts is among those to build."""
    of_account = {account: variant for ids, variant in variants.items() for account in ids}
    accounts: dict[DerivedTable, list[str]] = defaultdict(list)
    for account in inputs[DAYS_TO_BUILD].collect()["account_id"]:
        accounts[of_account.get(account, table)].append(account)
    first = next(iter(table.needs))
    parts = [pl.LazyFrame(schema=widest.schema).select(widest.built_columns)]
    for variant, ids in accounts.items():
        own = {**inputs, first: inputs[first].filter(pl.col("account_id").is_in(ids))}
        parts.append(variant.build(own).select(variant.built_columns))
    return pl.concat(parts, how="diagonal")
