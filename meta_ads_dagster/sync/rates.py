"""The step that loads `exchange_rates`, from the user's file or from the ECB.

A rate can be corrected at any time and no commit tells of it, so each sync works out every day's
rate anew. Only the days that differ are written, and the derived tables follow that commit.
"""

from collections.abc import Collection, Iterator
from pathlib import Path

import polars as pl

from meta_ads_dagster.catalog.derived import LOADED_DAYS, Inputs, RatesTable
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.lake.days import Days
from meta_ads_dagster.lake.schema import ACCOUNT, DAY
from meta_ads_dagster.lake.scope import Scope
from meta_ads_dagster.ledger.events import Cause, Event, Notice, Read
from meta_ads_dagster.ledger.messages import name_days
from meta_ads_dagster.marts.currency import (
    PUBLISHED_RATES,
    RATE,
    RATE_VALID_DAYS,
    account_currencies,
    days_with_amounts,
)
from meta_ads_dagster.planning.request import known_accounts
from meta_ads_dagster.sync.derive import accounts_with_rows, days_as_rows, input_error, inputs_of
from meta_ads_dagster.sync.lake_state import LakeState
from meta_ads_dagster.sync.load import Load
from meta_ads_dagster.sync.published_rates import RatesError, read_ecb_rates, read_rates_file
from meta_ads_dagster.sync.step import Run, Step, failure, open_step

_Config = TableConfig[RatesTable]
_REPORT = "basic_ad_report"


def sync_rates(run: Run, configs: Collection[_Config]) -> None:
    """A day without a rate is stored with a null, and stays failed until it has one."""
    with open_step(run, configs) as step:
        for config in configs:
            if load := step.read(config, lambda config: _load(step, config)):
                step.load(load)


def _load(step: Step, config: _Config) -> Load | None:
    """None if the rates cannot be worked out. The stored ones then stay."""
    settings, state = step.run.settings, step.state
    if config.sources[0] not in state.snapshots:
        return None
    synced = set(step.run.accounts or known_accounts(settings, state.ledger))
    accounts = synced | _accounts_without_a_sync(settings, state, config)
    loaded = _loaded_days(state, config, accounts)
    try:
        if error := input_error(step, config):
            raise RatesError(str(error))
        inputs = _stored_inputs(state, config, accounts) | {LOADED_DAYS: days_as_rows(loaded)}
        inputs[PUBLISHED_RATES] = _published_rates(settings, inputs)
    except RatesError as error:
        step.note(failure(config.path, id_, loaded[id_], error) for id_ in synced & loaded.keys())
        return None

    rows = config.table.build(inputs).select(config.table.built_columns).collect().lazy()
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


def _accounts_without_a_sync(settings: Settings, state: LakeState, config: _Config) -> set[str]:
    """A former or imported account has no run of its own, yet a new rate must reach its rows."""
    imported = filter(state.ledger.has_imported, state.ledger.accounts_named)
    in_lake = accounts_with_rows(state, config).union(imported)
    return in_lake.difference(known_accounts(settings, state.ledger))


def _loaded_days(state: LakeState, config: _Config, accounts: Collection[str]) -> Scope:
    """The days that the totals or the report cover, with or without delivery."""
    return Scope.union(
        Scope({id_: state.ledger.history(source.path, id_).covered for id_ in accounts})
        for source in config.inputs.values()
        if source.table.has_days
    )


def _stored_inputs(
    state: LakeState, config: _Config, accounts: Collection[str]
) -> dict[str, pl.LazyFrame]:
    """The accounts' days and currencies.

    The totals have every day that Meta gave, so the report only adds the imported days. Those that
    have a rate are known from the stored rates, which spares reading the report's whole history.
    """
    inputs = inputs_of(state, config, accounts)
    if report := config.inputs.get(_REPORT):
        imported = Scope({id_: state.ledger.history(report.path, id_).imported for id_ in accounts})
        known = state.rows(config).filter(imported.contains()).drop_nulls("exchange_rate")
        parts = [known.select(config.table.needs[_REPORT])]
        if unknown := imported - Scope.of_rows(known):
            parts.append(inputs[_REPORT].filter(unknown.contains()))
        inputs[_REPORT] = pl.concat(parts)
    return {name: rows.unique().collect().lazy() for name, rows in inputs.items()}


def _published_rates(settings: Settings, inputs: Inputs) -> pl.LazyFrame:
    """Raises `RatesError`. Nothing is read if every account is in the reporting currency."""
    target = settings.reporting_currency or ""
    currencies = set(account_currencies(inputs).collect()["account_currency"]) - {target}
    if not currencies:
        rates = {}
    elif settings.exchange_rates:
        rates = read_rates_file(Path(settings.exchange_rates))
    else:
        rates = read_ecb_rates(settings.ecb_url, target, currencies)
    return pl.LazyFrame(
        [(day, currency, round(rate, RATE.scale)) for (day, currency), rate in rates.items()],
        {"rate_date": pl.Date, "currency": pl.String, "rate": RATE},
        orient="row",
    )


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
