"""The step that loads `exchange_rates`, from the user's file or from the ECB.

A rate can be corrected at any time and no commit tells of it, so each sync works out every day's
rate anew. Only the days that differ are written, and the derived tables follow that commit.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

import polars as pl

from meta_ads_dagster.catalog.derived import RatesTable
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.schema import ACCOUNT
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.ledger.events import Cause, Event, Notice, Read
from meta_ads_dagster.ledger.messages import name_days
from meta_ads_dagster.marts.currency import RATE, RATE_VALID_DAYS, daily_rates
from meta_ads_dagster.planning.request import known_accounts
from meta_ads_dagster.sync.derive import input_error
from meta_ads_dagster.sync.inputs import days_as_rows
from meta_ads_dagster.sync.lake_state import LakeState
from meta_ads_dagster.sync.load import Load
from meta_ads_dagster.sync.published_rates import RatesError, read_ecb_rates, read_rates_file
from meta_ads_dagster.sync.step import Run, Step, failure, open_step

_Config = TableConfig[RatesTable]


def sync_rates(run: Run, configs: Collection[_Config]) -> None:
    """Loads every day's rate. A day without one has a null, and stays failed until it has one."""
    with open_step(run, configs) as step:
        for config in configs:
            if load := step.read(config, lambda config: _load(step, config)):
                step.load(load)


def _load(step: Step, config: _Config) -> Load | None:
    """The rates of the run's accounts. None if they cannot be read, so the stored ones stay."""
    settings, state, ledger = step.run.settings, step.state, step.ledger
    if config.sources[0] not in state.snapshots:
        return None
    known = known_accounts(settings, ledger)
    synced, with_amounts = set(step.run.accounts or known), _days_with_amounts(state, config)
    # A former or imported account has no run of its own, yet a new rate must reach its rows.
    accounts = synced | set(with_amounts).difference(known)
    read = (
        Scope({a: ledger.history(path, a).covered for a in accounts}) for path in _dated(config)
    )
    days = Scope.union([with_amounts & Scope.whole(accounts), *read])
    try:
        if error := input_error(step, config):
            raise RatesError(str(error))
        currencies = _currencies(state, config, days)
        rows = read_rates(settings, settings.reporting_currency or "", days, currencies)
    except RatesError as error:
        step.note(failure(config.path, id_, days[id_], error) for id_ in synced & days.keys())
        return None

    events: list[Event] = []
    for id_, own in days.items():
        today, is_imported = step.due(id_).today, id_ not in ledger.accounts
        events.append(Read(account_id=id_, days=own, today=today, is_imported=is_imported))
    lacking = Scope.of_rows(rows.filter(pl.col("exchange_rate").is_null())) & with_amounts
    for id_, own in lacking.items():
        problem = _no_rate(settings, currencies[id_], own)
        if id_ in synced:
            events.append(failure(config.path, id_, own, RatesError(problem)))
        else:
            message = f"The lake also holds an account that is not synced. {problem}"
            events.append(Notice(account_id=id_, days=own, cause=Cause.RATES, message=message))
    return Load(config, rows, Scope.whole(accounts), events)


def _dated(config: _Config) -> list[str]:
    """The folders of the totals and the report."""
    return [source.path for source in config.inputs.values() if source.table.has_days]


def _days_with_amounts(state: LakeState, config: _Config) -> Scope:
    """The days with delivery, which the totals have, and those that were imported."""
    ledger = state.ledger
    imported = (
        Scope({id_: ledger.history(path, id_).imported for id_ in ledger.accounts_named})
        for path in _dated(config)
    )
    return Scope.union([Scope.of_rows(state.rows(state.settings.totals)), *imported])


def _currencies(state: LakeState, config: _Config, accounts: Collection[str]) -> dict[str, str]:
    """Each account's currency, if it is known. At Meta, a new currency makes a new account."""
    found: dict[str, str] = {}
    # The report comes last, as it is the largest by far.
    for source in sorted(config.inputs.values(), key=lambda source: source.table.has_days):
        name = "account_currency" if source.table.has_days else "currency"
        if (left := sorted(set(accounts) - found.keys())) and name in source.table.schema:
            rows = state.rows(source).filter(pl.col(ACCOUNT).is_in(left)).select(ACCOUNT, name)
            found.update(rows.drop_nulls().unique().collect().iter_rows())
    return found


def read_rates(
    settings: Settings, target: str, days: Scope, currencies: Mapping[str, str]
) -> pl.LazyFrame:
    """The rows for these days. Raises `RatesError` if the file or the ECB cannot be read."""
    if not (others := set(currencies.values()) - {target}):
        rates = {}
    elif settings.exchange_rates:
        rates = read_rates_file(Path(settings.exchange_rates))
    else:
        rates = read_ecb_rates(settings.ecb_url, target, others)
    published = pl.LazyFrame(
        [(day, currency, round(rate, RATE.scale)) for (day, currency), rate in rates.items()],
        {"exchange_rate_date": pl.Date, "account_currency": pl.String, "exchange_rate": RATE},
        orient="row",
    )
    currency = pl.col(ACCOUNT).replace_strict(currencies, default=None, return_dtype=pl.String)
    rows = days_as_rows(days).with_columns(account_currency=currency).drop_nulls()
    return daily_rates(rows, published, target).collect().lazy()


def _no_rate(settings: Settings, currency: str, days: Days) -> str:
    hint = (
        f"Add it to {settings.exchange_rates}. A rate lasts {RATE_VALID_DAYS} days at most."
        if settings.exchange_rates
        else "The ECB has published none. Set exchange_rates to a file of your own."
    )
    return (
        f"There is no rate from {currency} to {settings.reporting_currency} for "
        f"{name_days(days)}, so the _reporting amounts there are null. {hint}"
    )
