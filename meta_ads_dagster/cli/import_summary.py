"""What `meta-ads import` prints."""

from collections.abc import Iterator

import polars as pl

from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.cli.terminal import PlainConsole, print_labelled
from meta_ads_dagster.tools.importing import ImportOutcome, ImportResult
from meta_ads_dagster.wording import count

_DIFFERENCES_SHOWN = 5
_LABELS = {
    ImportOutcome.UNCHANGED: "Imported earlier",
    ImportOutcome.FROM_OTHER_CONNECTOR: "Kept as imported from another connector",
    ImportOutcome.NOT_SYNCED: "Left to a sync, since Meta still has them",
    ImportOutcome.LEFT_OUT: "Left out, since the account is excluded or not chosen",
}


def print_import(result: ImportResult) -> None:
    """The tables that were read, each account's days and spend, and the verdict."""
    PlainConsole().print(*_lines(result), sep="\n")
    print_labelled("Note", "cyan", result.notes)
    print_labelled("Failed", "red", result.errors)


def _lines(result: ImportResult) -> Iterator[str]:
    for name, (paths, rows) in result.tables.items():
        files = paths[0].name if len(paths) == 1 else count(len(paths), "file")
        yield f"Read {name}: {count(rows, 'row')} from {files}."

    verb = "Would import" if result.is_dry_run else "Imported"
    differences = result.differences.partition_by("account_id", as_dict=True)
    for (account,), days in result.days.group_by("account_id", maintain_order=True):
        yield f"\nAccount {account}"
        by_outcome = days.partition_by("outcome", as_dict=True)
        for outcome, label in {ImportOutcome.IMPORTED: verb, **_LABELS}.items():
            if (some := by_outcome.get((outcome,))) is not None:
                yield f"  {label}: {_span(some)}, spend {_amount(some, 'spend')}."
        if (earlier := result.replaced.filter(account_id=account)).height:
            yield (
                f"  {'Would replace' if result.is_dry_run else 'Replaced'} an earlier import's "
                f"{_span(earlier)}, spend {_amount(earlier, 'lake_spend')}, with all of its "
                "actions. The old rows are kept in _replaced/."
            )
        if (both := by_outcome.get((ImportOutcome.FROM_META,))) is not None:
            yield from _comparison(both, differences.get((account,), both.clear()))

    yield ""
    if first := result.first_unsynced_day:
        yield (
            "The lake lacks days that Meta still has. To load them, run `meta-ads sync` for those "
            f"accounts with a start_date of {first} or earlier."
        )
    parts = [count(number, OBJECTS[name].noun) for name, number in result.objects.items()]
    if result.changes_lake:
        yield f"{verb} {', '.join([count(result.rows, 'report row'), *parts])}."
    else:
        yield "There is nothing to import."


def _comparison(days: pl.DataFrame, differences: pl.DataFrame) -> Iterator[str]:
    verdict = (
        f"They differ on {count(differences.height, 'day')}" if differences.height else "They agree"
    )
    yield (
        f"  In both, and kept as Meta gave them: {_span(days)}. {verdict}: spend is "
        f"{_amount(days, 'spend')} in the export and {_amount(days, 'lake_spend')} in the lake."
    )
    for day in differences.head(_DIFFERENCES_SHOWN).iter_rows(named=True):
        yield (
            f"    {day['date_start']}: the export has {day['spend_difference']:+,.2f} in spend "
            f"and {day['impressions_difference']:+,} in impressions."
        )
    if (more := differences.height - _DIFFERENCES_SHOWN) > 0:
        yield f"    {count(more, 'more day')} with smaller differences."


def _span(days: pl.DataFrame) -> str:
    first, last = days["date_start"][0], days["date_start"][-1]
    return f"{count(days.height, 'day')} ({first}{'' if first == last else f' to {last}'})"


def _amount(days: pl.DataFrame, column: str) -> str:
    return f"{days[column].sum():,.2f} {days['account_currency'].max() or ''!s}".strip()
