"""The step that loads `exchange_rates`, from the user's file or from the ECB."""

from collections.abc import Collection, Iterator
from pathlib import Path

import polars as pl

from meta_ads_dagster.catalog import RatesTable
from meta_ads_dagster.config import Settings, TableConfig
from meta_ads_dagster.lake import ACCOUNT, DAY, Days, Scope
from meta_ads_dagster.ledger import Cause, Event, Notice, Read, name_days
from meta_ads_dagster.marts import (
    LOADED_DAYS,
    PUBLISHED_RATES,
    RATE,
    RATE_VALID_DAYS,
    account_currencies,
    days_with_amounts,
)
from meta_ads_dagster.planning import known_accounts
from meta_ads_dagster.sync.derive import Inputs, accounts_with_rows, inputs_of
from meta_ads_dagster.sync.published_rates import Rates, RatesError, read_ecb_rates, read_rates_file
from meta_ads_dagster.sync.step import Load, Run, Step, failure, open_step

_Config = TableConfig[RatesTable]
_REPORT = "basic_ad_report"


def sync_rates(run: Run, configs: Collection[_Config]) -> None:
    """Works out every day's rate anew, and writes the days that differ."""
    with open_step(run, configs) as step:
        for config in configs:
            if load := step.read(config, lambda config: _load(step, config)):
                step.load(load)


def _load(step: Step, config: _Config) -> Load | None:
    """A day without a rate is stored with a null, and stays failed until it has one."""
    settings, state, ledger = step.run.settings, step.state, step.ledger
    if config.sources[0] not in state.snapshots:
        return None
    synced = set(step.run.accounts or known_accounts(settings, ledger))
    # A former or imported account has no run of its own, yet a new rate must reach its rows.
    held = {*accounts_with_rows(state, config), *filter(ledger.has_imported, ledger.accounts_named)}
    accounts = synced | held.difference(known_accounts(settings, ledger))
    dated = [source.path for source in config.inputs.values() if source.table.has_days]
    loaded = Scope.union(
        Scope({id_: ledger.history(path, id_).covered for id_ in accounts}) for path in dated
    )
    try:
        if error := step.error(config) or next(iter(state.errors.values()), None):
            raise RatesError(str(error))
        inputs = _inputs(step, config, accounts, loaded)
    except RatesError as error:
        step.note(failure(config.path, id_, loaded[id_], error) for id_ in synced & loaded.keys())
        return None

    rows = config.table.build(inputs).select(config.table.schema.names()).collect().lazy()
    events: list[Event] = [
        Read(account_id=id_, days=days, today=step.due(id_).today, is_imported=id_ not in synced)
        for id_, days in (loaded | Scope.of_rows(rows)).items()
    ]
    for account, days, problem in _missing_rates(settings, inputs, rows):
        if account in synced:
            events.append(failure(config.path, account, days, problem))
        else:
            message = f"The lake also holds an account that is not synced. {problem}"
            events.append(Notice(account_id=account, days=days, cause=Cause.RATES, message=message))
    return Load(config, rows, Scope.whole(accounts), events)


def _inputs(step: Step, config: _Config, accounts: Collection[str], loaded: Scope) -> Inputs:
    """Raises `RatesError`."""
    settings, state = step.run.settings, step.state
    inputs = inputs_of(state, config, accounts)
    if report := config.inputs.get(_REPORT):
        # The totals have every day that Meta gave. Of the imported days, those that have a rate
        # are known already, so the report's history is read only for the others.
        known = (
            state.rows(config).filter(Scope.whole(accounts).contains()).drop_nulls("exchange_rate")
        )
        imported = Scope({a: step.ledger.history(report.path, a).imported for a in accounts})
        new = imported - Scope.of_rows(known)
        parts = [known.filter(imported.contains()).select(config.table.needs[_REPORT])]
        inputs[_REPORT] = pl.concat(
            [*parts, inputs[_REPORT].filter(new.contains())] if new else parts
        )
    inputs = {name: rows.unique().collect().lazy() for name, rows in inputs.items()}
    in_use = set(account_currencies(inputs).collect()["account_currency"])
    rates = _published(settings, in_use - {settings.reporting_currency})
    return inputs | {
        PUBLISHED_RATES: pl.LazyFrame(
            [(day, currency, round(rate, RATE.scale)) for (day, currency), rate in rates.items()],
            {"rate_date": pl.Date, "currency": pl.String, "rate": RATE},
            orient="row",
        ),
        LOADED_DAYS: pl.LazyFrame(
            [(id_, *span) for id_, days in loaded.items() for span in days.spans()],
            {ACCOUNT: pl.String, "first": pl.Date, "last": pl.Date},
            orient="row",
        )
        .select(ACCOUNT, pl.date_ranges("first", "last").alias(DAY))
        .explode(DAY, empty_as_null=False),
    }


def _published(settings: Settings, currencies: Collection[str]) -> Rates:
    if not currencies:
        return {}
    if settings.exchange_rates:
        return read_rates_file(Path(settings.exchange_rates))
    return read_ecb_rates(settings.ecb_url, settings.reporting_currency or "", currencies)


def _missing_rates(
    settings: Settings, inputs: Inputs, rows: pl.LazyFrame
) -> Iterator[tuple[str, Days, RatesError]]:
    """For each account, the days that have amounts to convert and no rate in `rows`."""
    lacking = rows.filter(pl.col("exchange_rate").is_null())
    lacking = lacking.join(days_with_amounts(inputs), [ACCOUNT, DAY], "semi")
    hint = (
        f"Add it to {settings.exchange_rates}. A rate lasts {RATE_VALID_DAYS} days at most."
        if settings.exchange_rates
        else "The ECB has published none. Set exchange_rates to a file of your own."
    )
    by_account = lacking.group_by(ACCOUNT, "account_currency").agg(DAY).collect()
    for account, currency, dates in by_account.iter_rows():
        days = Days.of(max(day, Days.EARLIEST) for day in dates)
        message = (
            f"There is no rate from {currency} to {settings.reporting_currency} for "
            f"{name_days(days)}, so the _reporting amounts there are null. {hint}"
        )
        yield account, days, RatesError(message)
