"""Finds the account, or the accounts, that an export is of."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from meta_ads_dagster.catalog import LEVEL_NOUNS
from meta_ads_dagster.ledger import name_some
from meta_ads_dagster.operations.errors import OperationError
from meta_ads_dagster.tools.compare.entities import share_known
from meta_ads_dagster.tools.compare.export import AdsManagerExport
from meta_ads_dagster.tools.compare.figures import Figures
from meta_ads_dagster.tools.compare.stored import Stored


class UnknownAccount(OperationError):
    """No account fits the export, or several do. `candidates` are those that do."""

    def __init__(self, message: str, candidates: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.candidates = candidates


def figures_by_account(
    export: AdsManagerExport,
    stored: Stored,
    chosen: Sequence[str],
    agrees: Callable[[Figures], bool],
) -> Iterator[Figures]:
    """An export from Ads Reporting can span accounts, which it then names in a column."""
    accounts = stored.ledger.accounts
    if not accounts:
        raise UnknownAccount(f"{stored.settings.lake} is empty. Run `meta-ads sync` first.")
    if chosen and set(chosen).isdisjoint(accounts):
        raise UnknownAccount(
            f"The lake has no account {name_some(chosen)}. It has {name_some(accounts)}."
        )
    accounts = [id_ for id_ in accounts if not chosen or id_ in chosen]
    column = next((name for name in ("account_id", "account_name") if name in export.rows), None)
    parts = export.rows.partition_by(column) if column else [export.rows]
    found = False
    for rows in parts:
        part = replace(export, rows=rows, summary=export.summary.head(len(parts) == 1))
        named = _named(rows[column], stored, accounts) if column else accounts
        if chosen and column and not named and rows[column][0] not in chosen:
            continue
        if not named:
            raise UnknownAccount(
                f"The export has rows of the account {rows[str(column)][0]!r}, which is not in the "
                "lake. Sync it, or choose another of its accounts with --accounts."
            )
        found = True
        fitting = _in_currency(part, stored, named)
        if chosen and len(named) == 1:
            yield Figures(part, stored, named[0])
        else:
            yield _best(part, stored, fitting, agrees)
    if not found:
        raise UnknownAccount(f"The export has no row of account {name_some(chosen)}.")


def _named(column: pl.Series, stored: Stored, accounts: list[str]) -> list[str]:
    if column.name == "account_id":
        return [id_ for id_ in accounts if id_ == column[0]]
    names = {id_: stored.ledger.account_state(id_).name.strip().casefold() for id_ in accounts}
    return [id_ for id_, name in names.items() if name == (column[0] or "").casefold()]


def _in_currency(export: AdsManagerExport, stored: Stored, accounts: list[str]) -> list[str]:
    listed = export.rows.get_column("currency", default=pl.Series()).drop_nulls().unique()
    if len(listed) > 1:
        raise UnknownAccount("The export has several currencies. Add its Account ID column.")
    currency = export.currency or next(iter(listed), None)
    theirs = {id_: stored.ledger.account_state(id_).currency for id_ in accounts}
    fitting = [id_ for id_, own in theirs.items() if not currency or own in ("", currency.upper())]
    if not fitting:
        have = name_some([f"{id_} is in {own}" for id_, own in theirs.items()])
        raise UnknownAccount(
            f"The export is in {currency}, but account {have}. Sync the export's account, or "
            "export in the account's own currency."
        )
    return fitting


def _best(
    export: AdsManagerExport, stored: Stored, accounts: list[str], agrees: Callable[[Figures], bool]
) -> Figures:
    """The account that has most of the export's entities, or among equals the one that agrees."""
    candidates = [Figures(export, stored, account) for account in accounts]
    shares = [share_known(export, each.matchings) for each in candidates]
    if not max(shares):
        raise UnknownAccount(
            f"No account in the lake has any {LEVEL_NOUNS[export.level]} of the export. Sync the "
            "export's account, or name it with --accounts."
        )
    best = [each for each, share in zip(candidates, shares, strict=True) if share == max(shares)]
    fitting = best if len(best) == 1 else [each for each in best if agrees(each)]
    if len(fitting) != 1:
        ids = tuple(each.account for each in best)
        raise UnknownAccount(
            f"The export could be of the accounts {name_some(ids)}. Name one with --accounts.", ids
        )
    return fitting[0]
