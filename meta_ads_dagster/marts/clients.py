"""The steps that give a table a `client` column, and each client its own conversions."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable, Inputs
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
    return replace(
        table.shaped_by(f"clients={short_digest(repr(sorted(client_of.items())))}"),
        columns=(*table.columns, CLIENT),
        build=partial(_name_clients, table, client_of),
    )


def _name_clients(
    table: DerivedTable, client_of: Mapping[str, str], inputs: Inputs
) -> pl.LazyFrame:
    client = pl.col("account_id").replace_strict(client_of, default=None, return_dtype=pl.String)
    return table.build(inputs).with_columns(client.alias(CLIENT.name))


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
        build=partial(_build_variants, table, variants),
    )


def _build_variants(table: DerivedTable, variants: Variants, inputs: Inputs) -> pl.LazyFrame:
    def build(variant: DerivedTable, is_own: pl.Expr) -> pl.LazyFrame:
        first = next(iter(variant.needs))
        own = {**inputs, first: inputs[first].filter(is_own)}
        return variant.build(own).select(variant.built_columns)

    def among(accounts: Collection[str]) -> pl.Expr:
        return pl.col("account_id").is_in(accounts)

    others = build(table, ~among([account for ids in variants for account in ids]))
    own = (build(variant, among(ids)) for ids, variant in variants.items())
    return pl.concat([others, *own], how="diagonal")
