"""Writes reports to files: one, or one for each client."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.errors import storage_errors
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.planning.request import known_accounts
from meta_ads_dagster.planning.state import State
from meta_ads_dagster.tools.report.formats import make_report, render
from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.reconciliation import IN_DOUBT, doubts, labelled, where_to_look
from meta_ads_dagster.tools.report.sources import ReportLake, client_lake, open_for_reports

_CLIENT = re.compile(r"\{client\}", re.IGNORECASE)
_FORMATS = {".html": "html", ".htm": "html", ".pdf": "pdf", ".xlsx": "xlsx"}


@dataclass(frozen=True)
class WrittenReport:
    """Where a report is, and the days that it covers."""

    path: Path
    since: date
    until: date
    unconfirmed: pl.DataFrame
    """Each account's days that do not match Meta or are not fully loaded, with their `status`."""
    warning: str = ""
    """What is wrong with those days, and where to look."""

    @property
    def ok(self) -> bool:
        """Whether every day in the report is confirmed."""
        return self.unconfirmed.is_empty()


def is_for_each_client(out: str | Path) -> bool:
    return bool(_CLIENT.search(str(out)))


def file_name_of(client: str) -> str:
    """The client's name, without what a file's name cannot have."""
    return re.sub(r'[<>:"/\\|?*]|^\.|\.$', "_", client)


def write_reports(
    settings: Settings,
    lake: Lake,
    path: Path,
    accounts: Sequence[str],
    clients: Sequence[str],
    since: date | str | None = None,
    until: date | str | None = None,
    group_by: str | None = None,
) -> Iterator[WrittenReport | MetaAdsError]:
    """Writes the format that the path's suffix names. With `{client}` in it, one for each client.

    The error of one client's report is yielded, so that it does not stop the others.
    """
    if path.suffix.lower() not in _FORMATS:
        raise SettingsError(
            f"A report cannot be written as {path}. End its name in .html, .pdf or .xlsx."
        )
    paths = _paths_by_client(settings, path, accounts, clients)
    state, now = open_for_reports(settings, lake), datetime.now(UTC)
    if not paths:
        own = (id_ for name in clients for id_ in settings.clients[name].accounts)
        ids = list(dict.fromkeys([*accounts, *own]))
        if not (ids := ids or known_accounts(settings, state.ledger) or state.ledger.accounts):
            raise MetaAdsError("The lake has no account yet. Run `meta-ads sync` first.")
        (owner, *others) = {settings.client_of(id_) for id_ in ids}
        chosen = ReportLake(state, ids, None if others else owner, now)
        yield _write(chosen, chosen.period(since, until), path, group_by)
    for name, own_path in paths.items():
        own_lake, period = client_lake(state, name, now, since, until)
        try:
            yield _write(own_lake, period, own_path, group_by)
        except MetaAdsError as error:
            if not is_for_each_client(path):
                raise
            yield MetaAdsError(f"{name}: {error}")


def _paths_by_client(
    settings: Settings, path: Path, accounts: Sequence[str], clients: Sequence[str]
) -> dict[str, Path]:
    """Each client's file. It is empty if the report is of accounts, and not of a client."""
    if not is_for_each_client(path):
        if settings.clients and not accounts and len(clients) != 1:
            raise SettingsError(
                "One file could show several clients' figures. Choose one with --client, or put "
                "{client} in the file's name to write one for each."
            )
        return {} if accounts else dict.fromkeys(clients, path)
    if accounts or not settings.clients:
        raise SettingsError(
            "{client} in the file's name needs clients in meta_ads.yaml, and takes no --accounts."
        )
    paths, owners = {}, dict[str, str]()
    for name in clients or settings.clients:
        paths[name] = Path(file_name_of(name).join(_CLIENT.split(str(path))))
        if (other := owners.setdefault(str(paths[name]).casefold(), name)) != name:
            raise SettingsError(f"{other} and {name} would share {paths[name]}. Rename one.")
    return paths


def _write(lake: ReportLake, period: Period, path: Path, group_by: str | None) -> WrittenReport:
    with storage_errors("read", lake.state.lake.root):
        report = make_report(lake, period, group_by)
        content = render(lake, report, _FORMATS[path.suffix.lower()])
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise MetaAdsError(
            f"The report could not be written to {path}: {error.strerror}. Close the file if it "
            "is open, or choose another place."
        ) from None
    is_unconfirmed = IN_DOUBT | (pl.col("state") == State.IMPORTED)
    unconfirmed = report.figures.checks.filter(period.contains(), is_unconfirmed)
    found = doubts(unconfirmed, period, names_accounts=len(lake.accounts) > 1)
    said = [
        *(f"{each.cause}." for each in found),
        "The report says so.",
        where_to_look(unconfirmed),
    ]
    warning = " ".join(said) if found else ""
    return WrittenReport(path, period.first, period.last, labelled(unconfirmed), warning)
