"""Finds the account in the lake that each part of an export belongs to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from meta_ads_dagster.catalog.report import LEVEL_NOUNS
from meta_ads_dagster.errors import BadInput
from meta_ads_dagster.tools.compare.export import AdsManagerExport
from meta_ads_dagster.tools.compare.figures import DIFFERS, Figures
from meta_ads_dagster.tools.compare.stored import Account, Stored
from meta_ads_dagster.wording import name_some


def figures_by_account(
    export: AdsManagerExport, stored: Stored, known: Mapping[str, Account], chosen: Sequence[str]
) -> Iterator[Figures]:
    """Each account's part of the export. One from Ads Reporting can name several in a column."""
    if not known:
        raise BadInput(
            f"{stored.settings.lake} has nothing on the export's days. Run `meta-ads sync` first."
        )
    accounts = {id_: each for id_, each in known.items() if not chosen or id_ in chosen}
    if not accounts:
        raise BadInput(
            f"The lake has no account {name_some(chosen)} on the export's days. It has "
            f"{name_some(list(known))}."
        )
    column = next((name for name in ("account_id", "account_name") if name in export.rows), None)
    parts = export.rows.partition_by(column) if column else [export.rows]
    found = False
    for rows in parts:
        part = replace(export, rows=rows, summary=export.summary.head(len(parts) == 1))
        named = _named(rows[column], accounts) if column else accounts
        if chosen and column and not named and rows[column][0] not in chosen:
            continue
        if not named:
            raise BadInput(
                f"The export has rows of the account {rows[str(column)][0]!r}, which is not in the "
                "lake. Sync it, or choose another of its accounts with --accounts."
            )
        found = True
        fitting = _in_currency(part, named)
        if chosen and len(named) == 1:
            yield Figures(part, stored, fitting[0])
        else:
            yield _best(part, stored, fitting)
    if not found:
        raise BadInput(f"The export has no row of account {name_some(chosen)}.")


def _named(column: pl.Series, accounts: Mapping[str, Account]) -> dict[str, Account]:
    """The accounts with this id or name, or else those that were imported and so have no name."""
    if column.name == "account_id":
        return {id_: each for id_, each in accounts.items() if id_ == column[0]}
    name = (column[0] or "").casefold()
    named = {id_: each for id_, each in accounts.items() if each.name.strip().casefold() == name}
    return named or {id_: each for id_, each in accounts.items() if not each.name}


def _in_currency(export: AdsManagerExport, accounts: Mapping[str, Account]) -> list[str]:
    listed = export.rows.get_column("currency", default=pl.Series()).drop_nulls().unique()
    if len(listed) > 1:
        raise BadInput("The export has several currencies. Add its Account ID column.")
    currency = export.currency or next(iter(listed), None)
    theirs = {id_: each.currency for id_, each in accounts.items()}
    fitting = [id_ for id_, own in theirs.items() if not currency or own in ("", currency.upper())]
    if not fitting:
        have = name_some([f"{id_} is in {own}" for id_, own in theirs.items()])
        raise BadInput(
            f"The export is in {currency}, but account {have}. Sync the export's account, or "
            "export in the account's own currency."
        )
    return fitting


def _best(export: AdsManagerExport, stored: Stored, accounts: list[str]) -> Figures:
    """The account that has most of the export's entities, or among equals the one that agrees."""
    candidates = [Figures(export, stored, account) for account in accounts]
    shares = [each.share_known for each in candidates]
    if not max(shares):
        raise BadInput(
            f"No account in the lake has any {LEVEL_NOUNS[export.level]} of the export. Sync the "
            "export's account, or name it with --accounts."
        )
    best = [each for each, share in zip(candidates, shares, strict=True) if share == max(shares)]
    fitting = best if len(best) == 1 else [each for each in best if _agrees(each)]
    if len(fitting) != 1:
        ids = [each.account for each in best]
        raise BadInput(
            f"The export could be of the accounts {name_some(ids)}. Name one with --accounts."
        )
    return fitting[0]


def _agrees(figures: Figures) -> bool:
    return figures.side_by_side().filter(DIFFERS).is_empty()
