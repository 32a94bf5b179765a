"""One comparison, from the export's file to the totals and the list of differences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from meta_ads_dagster.catalog.table import MONEY
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.errors import BadInput
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.ledger.messages import name_days
from meta_ads_dagster.tools.compare.accounts import figures_by_account
from meta_ads_dagster.tools.compare.causes import DifferenceCause, explain, with_causes
from meta_ads_dagster.tools.compare.export import read_export
from meta_ads_dagster.tools.compare.figures import DIFFERS, Figures
from meta_ads_dagster.tools.compare.headers import METRICS
from meta_ads_dagster.tools.compare.stored import Account, Stored
from meta_ads_dagster.wording import printable

_SUMMARY = "(summary row)"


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
    """Looks for the export's accounts among these ids, or among all. Raises `BadInput`."""
    export, stored = read_export(path), Stored(settings)
    scopes, totals, differences, notes = [], [], [], list(export.notes)
    with storage_errors("read", settings.lake):
        known = stored.accounts(export.days)
        for figures in figures_by_account(export, stored, known, accounts):
            pairs = figures.side_by_side().with_columns(account_id=pl.lit(figures.account))
            differing = pl.concat([pairs.filter(DIFFERS), _summary(figures, pairs)], how="diagonal")
            scopes.append(_scope(figures, known[figures.account]))
            totals.append(_totals(pairs))
            differences.append(_listed(with_causes(figures, differing)))
            notes += [*figures.notes, *_unloaded_notes(figures)]
    if not any(each.height for each in totals):
        raise BadInput(f"Nothing in {path} can be compared. {' '.join(notes)}")
    return Comparison(
        tuple(scopes), pl.concat(totals), pl.concat(differences), tuple(dict.fromkeys(notes))
    )


def _summary(figures: Figures, pairs: pl.DataFrame) -> pl.DataFrame:
    """The summary row's figures that differ, where none of the rows below it does."""
    summary = figures.export.summary
    sums = pairs.group_by("account_id", "metric").agg(
        pl.col("lake", "gone", "tolerance").sum().cast(MONEY), differs=DIFFERS.any()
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
        .filter(DIFFERS, ~pl.col("differs"))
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
        pl.col("export", "lake").sum().cast(MONEY), figures=pl.len(), differing=DIFFERS.sum()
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
