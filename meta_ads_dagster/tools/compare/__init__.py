"""Compares an export from Ads Manager with the lake.

`export` reads the file, `figures` sets each of its figures beside what is `stored` for its
account, and `causes` explains those that differ.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from meta_ads_dagster.catalog.report import LEVEL_NOUNS
from meta_ads_dagster.catalog.table import MONEY
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.errors import BadInput
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.ledger.messages import name_days
from meta_ads_dagster.tools.compare.causes import DifferenceCause, explain, with_causes
from meta_ads_dagster.tools.compare.export import AdsManagerExport, read_export
from meta_ads_dagster.tools.compare.figures import Figures
from meta_ads_dagster.tools.compare.headers import METRICS
from meta_ads_dagster.tools.compare.stored import Account, Stored
from meta_ads_dagster.wording import name_some, printable

__all__ = ["Comparison", "DifferenceCause", "compare_export"]

_SUMMARY = "(summary row)"
_DIFFERS = (pl.col("export") - pl.col("lake")).abs() > pl.col("tolerance")


@dataclass(frozen=True)
class Comparison:
    """How an export and the lake compare."""

    scopes: tuple[str, ...]
    """For each account, what was compared with what."""
    totals: pl.DataFrame
    """By `account_id` and `metric`: the sums `export` and `lake`, and how many `figures` differ."""
    differences: pl.DataFrame
    """By `account_id`, `since`, `until`, `entity`, `breakdown` and `metric`: `export`, `lake`,
    `difference`, `cause`, and the attribution `window` that gives the export's Results."""
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether every figure agrees, within the export's rounding."""
        return self.differences.is_empty()

    @property
    def explanations(self) -> dict[DifferenceCause, str]:
        """Each cause that occurs, in words and with what to do."""
        first = dict(self.differences.group_by("cause").agg(pl.min("since")).rows())
        return {cause: explain(cause, first[cause]) for cause in DifferenceCause if cause in first}


def compare_export(settings: Settings, path: Path, accounts: Sequence[str] = ()) -> Comparison:
    """`accounts` are ids, and none stands for all. Raises `BadInput`."""
    export, stored = read_export(path), Stored(settings)
    scopes, totals, differences, notes = [], [], [], list(export.notes)
    with storage_errors("read", settings.lake):
        known = stored.accounts(*export.span)
        for figures in _by_account(export, stored, known, accounts):
            pairs = figures.side_by_side().with_columns(account_id=pl.lit(figures.account))
            differing = pl.concat(
                [pairs.filter(_DIFFERS), _summary(figures, pairs)], how="diagonal"
            )
            scopes.append(_scope(figures, known[figures.account]))
            totals.append(_totals(pairs))
            differences.append(_listed(with_causes(figures, differing)))
            notes += [*figures.notes, *_unloaded_notes(figures)]
    if not any(each.height for each in totals):
        raise BadInput(f"Nothing in {path} can be compared. {' '.join(notes)}")
    return Comparison(
        tuple(scopes), pl.concat(totals), pl.concat(differences), tuple(dict.fromkeys(notes))
    )


def _by_account(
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
    return figures.side_by_side().filter(_DIFFERS).is_empty()


def _summary(figures: Figures, pairs: pl.DataFrame) -> pl.DataFrame:
    """The summary row's figures that differ, where none of the rows below it does."""
    summary = figures.export.summary
    sums = pairs.group_by("account_id", "metric").agg(
        pl.col("lake", "gone", "tolerance").sum().cast(MONEY), differs=_DIFFERS.any()
    )
    # Results of different kinds have no sum.
    metrics = [name for name in figures.tables if name != "results"]
    stated = pl.DataFrame(
        [(name, value) for name in metrics for value in summary[name].drop_nulls()],
        {"metric": pl.String, "export": MONEY},
        orient="row",
    )
    return (
        stated.join(sums, on="metric")
        .filter(_DIFFERS, ~pl.col("differs"))
        .with_columns(
            since=figures.export.span[0],
            until=figures.export.span[1],
            entity=pl.lit(_SUMMARY),
            breakdown=pl.lit(""),
            is_exported=True,
            is_known=True,
        )
    )


def _totals(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs.group_by("account_id", "metric", maintain_order=True).agg(
        pl.col("export", "lake").sum().cast(MONEY), figures=pl.len(), differing=_DIFFERS.sum()
    )


def _listed(differing: pl.DataFrame) -> pl.DataFrame:
    key = ["account_id", "since", "until", "entity", "breakdown"]
    return differing.sort(*key, pl.col("metric").cast(pl.Enum(METRICS))).select(
        *key,
        *("metric", "export", "lake"),
        difference=(pl.col("export") - pl.col("lake")).cast(MONEY),
        cause="cause",
        window=pl.when(pl.col("cause") == DifferenceCause.ATTRIBUTION).then("window"),
    )


def _scope(figures: Figures, account: Account) -> str:
    keys = ", ".join([*map(str, figures.matchings), *figures.breakdowns]) or "account"
    tables = " and ".join(dict.fromkeys(config.path for config in figures.tables.values()))
    facts = ", ".join(filter(None, (printable(account.name) or "imported", account.currency)))
    since, until = figures.export.span
    return f"Account {figures.account} ({facts}), {since} to {until}, by {keys}, against {tables}."


def _unloaded_notes(figures: Figures) -> Iterator[str]:
    for config in figures.tables.values():
        if days := figures.unloaded(config):
            yield f"{config.path} has not loaded {name_days(days)} for account {figures.account}."
