"""Brings the variables and the config together."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from meta_ads_dagster.config import lakeflow, variables
from meta_ads_dagster.config.documents import Document, read_document
from meta_ads_dagster.config.env_file import check_env_file
from meta_ads_dagster.config.errors import Mistakes, Place, SettingsError, Variable
from meta_ads_dagster.config.model import Agency, Alerts, Client, Config, Options
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.tables import (
    Choice,
    assign_accounts,
    choices_of,
    misnamed_tables,
    table_configs,
    unknown_name_notices,
    with_fivetran_sources,
    with_totals_and_derived,
)
from meta_ads_dagster.config.values import parse_lake
from meta_ads_dagster.config.variables import read_variable

_DEFAULT_FILES = ("meta_ads.yaml", "meta_ads.yml")
_DEFAULT_LAKE = "lake"


@dataclass(frozen=True)
class _Source:
    """What a file or a mapping says, before the variables."""

    config: Config
    choices: list[Choice]
    place: Place
    folder: Path = field(default_factory=Path)
    is_lakeflow: bool = False


def load_settings(config: str | Path | Mapping[str, Any] | None = None) -> Settings:
    """Read `./.env`, the variables and the config, or raise `SettingsError` with the mistakes.

    `config` is a `meta_ads.yaml`, a Lakeflow file or bundle folder, or a mapping. What it states
    wins over the variables. Without it, the variables win over `META_ADS_CONFIG` or
    `./meta_ads.yaml`. No token or account is required here. `os.environ` is left as it is.
    Table names and options are checked once the config has the right keys and types.
    """
    check_env_file()
    # Read before the addresses, so that an edit in between cannot pair a new secret with them.
    env_file = variables.read_env_file()
    mistakes = Mistakes()
    notices: list[str] = []
    source = None
    with mistakes.gather():
        source = _read_source(config, mistakes, notices)
    stated = source.config if source and config is not None else Config()
    overrides = _read_variables(mistakes, except_those_in=stated)
    if source is None:
        raise mistakes.error()

    notices += _override_notices(source, overrides)
    merged = _with_clients_accounts(_override(source, overrides, notices))
    merged = _with_logos_found(merged, source.folder)
    if merged.exchange_rates:
        with mistakes.gather():
            merged = merged.model_copy(update={"exchange_rates": _rates_file(source)})
    tables = table_configs(source.choices, merged, mistakes)
    with mistakes.gather():
        lake = _lake(source, overrides)
    mistakes.raise_any()
    tables, accounts = assign_accounts(tables, merged, notices)
    if merged.alerts.email_to and not merged.alerts.smtp_host:
        notices.append(f"No alert is sent by e-mail until {variables.SMTP_HOST} is set.")
    has_channel = merged.alerts.email_to or read_variable(variables.ALERT_WEBHOOK_URL)
    if read_variable(variables.SEND_REPORTS) == "1" and not has_channel:
        notices.append(f"Dagster mails no report until {variables.ALERT_EMAIL_TO} is set.")

    notices += unknown_name_notices(tables)
    notices += _unloaded_client_notices(merged, accounts)

    for address in filter(None, (merged.api_url, merged.alerts.smtp_host)):
        variables.note_address(address, env_file)

    return Settings.model_construct(
        **{key: getattr(merged, key) for key in Options.model_fields},
        lake=lake,
        accounts=accounts,
        all_accounts=merged.accounts == "all",
        excluded_accounts=merged.exclude_accounts,
        tables=with_totals_and_derived(tables, merged),
        excluded_tables=merged.exclude_tables,
        notices=tuple(dict.fromkeys(notices)),
    )


def _read_source(
    config: str | Path | Mapping[str, Any] | None, mistakes: Mistakes, notices: list[str]
) -> _Source:
    if config is None:
        present = (name for name in _DEFAULT_FILES if Path(name).exists())
        config = read_variable(variables.CONFIG) or next(present, {})
    if isinstance(config, Mapping):
        document, folder = Document(dict(config), Place("config")), Path()
    elif (path := _path(config)).is_dir():
        return _lakeflow_source(lakeflow.read_folder(path), Place(str(path)), notices)
    else:
        document, folder = read_document(path), path.parent

    if document.data is None:
        notices.append(f"{document.place} is empty, so the defaults apply.")
    if lakeflow.is_databricks(document):
        for key, part in document.parts().items():
            if key in Config.model_fields:
                problem = "is not read in a Lakeflow file. Use its variable, or a meta_ads.yaml."
                mistakes.add(part.place.mistake(problem))
        resources = lakeflow.read_with_includes(document, folder)
        return _lakeflow_source(resources, document.place, notices)
    own = Config.read(document)
    for place, problem in misnamed_tables(own, document.place):
        mistakes.add(place.mistake(problem))
    if own.tables == {} and not (own.custom_reports or own.extra_tables):
        problem = "is empty. Name a table, or remove the key to load the default ones."
        mistakes.add((document.place / "tables").mistake(problem))
    choices = with_fivetran_sources(choices_of(own, document.place), own, document.place)
    return _Source(own, choices, document.place, folder)


def _path(config: str | Path) -> Path:
    try:
        path = Path(config).expanduser()
        path.stat()
    except (OSError, RuntimeError):
        problem = f"no such config file or folder. Check the path, or {variables.CONFIG}."
        raise Place(str(config)).mistake(problem) from None
    return path


def _lakeflow_source(resources: lakeflow.Resources, place: Place, notices: list[str]) -> _Source:
    return _Source(*lakeflow.translate(resources, place, notices), place, is_lakeflow=True)


def _read_variables(mistakes: Mistakes, *, except_those_in: Config) -> dict[str, Any]:
    """Return the variables' values by the key that each stands for, checked as in a file."""
    stated = except_those_in.stated() | except_those_in.alerts.stated()
    overrides: dict[str, Any] = {}
    for name, key in variables.FILE_KEYS.items():
        if key not in stated and (value := read_variable(name)):
            section = Alerts if key in Alerts.model_fields else Config
            with mistakes.gather():
                overrides |= section.read(Document({key: value}, Variable(name))).stated()
    return overrides


def _override_notices(source: _Source, overrides: dict[str, Any]) -> Iterator[str]:
    """Yield a notice for each value in the file that a variable replaces with another."""
    config = source.config
    written = config.stated() | config.alerts.stated()
    for name, key in variables.FILE_KEYS.items():
        if key not in overrides or key not in written:
            continue
        ours, theirs = overrides[key], written[key]
        if isinstance(ours, tuple) and isinstance(theirs, tuple):
            ours, theirs = set(ours), set(theirs)
        # For a pipeline, the variable only chooses among the accounts that it has.
        keeps_all = source.is_lakeflow and key == "accounts" and (ours == "all" or ours >= theirs)
        if ours == theirs or keeps_all:
            continue
        section = source.place / "alerts" if key in Alerts.model_fields else source.place
        lost = sorted(theirs - ours) if isinstance(ours, set) and isinstance(theirs, set) else []
        yield (
            f"{name}, which is set in {variables.variable_source(name)}, overrides {section / key}"
            f"{', and leaves out ' if lost else ''}{', '.join(lost)}. "
            "Unset the variable to use the file's value."
        )


def _override(source: _Source, overrides: dict[str, Any], notices: list[str]) -> Config:
    config = source.config
    alerts = {key: value for key, value in overrides.items() if key in Alerts.model_fields}
    update = {key: value for key, value in overrides.items() if key not in alerts}
    update["alerts"] = config.alerts.model_copy(update=alerts)
    # A pipeline gives each account its own tables, so the variable can only choose among them.
    if (
        source.is_lakeflow
        and config.accounts
        and (wanted := update.pop("accounts", "all")) != "all"
    ):
        update["exclude_accounts"] = tuple(each for each in config.accounts if each not in wanted)
        if unknown := [each for each in wanted if each not in config.accounts]:
            problem = f"{source.place} has no table for {', '.join(unknown)}."
            if len(unknown) == len(wanted):
                hint = "Unset the variable, or name accounts of the pipeline."
                raise Variable(variables.ACCOUNT_IDS).mistake(f"{problem} {hint}")
            notices.append(f"{variables.ACCOUNT_IDS}: {problem}")
    return config.model_copy(update=update)


def _with_clients_accounts(config: Config) -> Config:
    """Where no accounts are given, the clients' accounts are the ones to load."""
    own = tuple(account for client in config.clients.values() for account in client.accounts)
    return config if config.accounts else config.model_copy(update={"accounts": own})


def _with_logos_found(config: Config, folder: Path) -> Config:
    """Makes the logos' paths absolute. Only a report reads them, so a slip stops nothing else."""

    def found(owner: Agency | Client) -> Agency | Client:
        if not owner.logo:
            return owner
        path = Path(owner.logo).expanduser() if owner.logo.startswith("~/") else folder / owner.logo
        return owner.model_copy(update={"logo": str(path.absolute())})

    clients = {name: found(client) for name, client in config.clients.items()}
    return config.model_copy(update={"agency": found(config.agency), "clients": clients})


def _unloaded_client_notices(config: Config, loaded: tuple[str, ...]) -> Iterator[str]:
    for name, client in config.clients.items():
        left_out = [a for a in client.accounts if a not in (*loaded, *config.exclude_accounts)]
        if left_out and config.accounts != "all":
            yield (
                f"Account {', '.join(left_out)} of the client {name} is not loaded. Add it to "
                f"accounts or {variables.ACCOUNT_IDS}, or remove those to load every client's."
            )


def _rates_file(source: _Source) -> str:
    """Only the step that loads the rates reads the file, so a slip in it stops nothing else."""
    place, text = source.place / "exchange_rates", source.config.exchange_rates or ""
    if not source.config.reporting_currency:
        raise place.mistake("needs reporting_currency, the currency that the rates convert to.")
    if "://" in text or re.match(r"~[^/\\]", text) or not text.isprintable():
        raise place.mistake("must be the path of a CSV file on this machine.")
    return str((source.folder / Path(text).expanduser()).absolute())


def _lake(source: _Source, overrides: dict[str, Any]) -> str:
    if source.config.lake and "lake" not in overrides:
        text, folder, place = source.config.lake, source.folder, source.place / "lake"
    else:
        text, folder, place = overrides.get("lake", _DEFAULT_LAKE), Path(), Variable(variables.LAKE)
    try:
        return parse_lake(text, folder)
    except SettingsError as error:
        raise place.mistake(str(error)) from None
