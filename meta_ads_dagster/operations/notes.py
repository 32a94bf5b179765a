"""Notes on the accounts and tables that the settings leave out."""

from collections.abc import Iterable

from meta_ads_dagster.catalog.objects import personal_table
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.wording import name_accounts, name_some

_MOST_NOTES = 3


def account_notes(settings: Settings, accounts: Iterable[str]) -> list[str]:
    """What to say of the accounts of a sync that the settings do not name."""
    unnamed = sorted(set(accounts).difference(settings.accounts))
    if unnamed and settings.accounts and not settings.all_accounts:
        return [f"Account {name_some(unnamed)} is not in the settings, so only this sync loads it."]
    if ids := without_client(settings, unnamed):
        return [
            f"No client has {name_accounts(ids)}, so those rows are in no client's report or "
            "export. Add each to a client, or to exclude_accounts."
        ]
    return []


def without_client(settings: Settings, accounts: Iterable[str]) -> list[str]:
    """The accounts that `accounts: all` has found and no client has, if there are clients."""
    found = set(accounts).difference(settings.accounts) if settings.clients else ()
    return sorted(id_ for id_ in found if not settings.client_of(id_))


def not_refreshed_notes(settings: Settings, lake: Lake, ledger: Ledger) -> list[str]:
    """A note for each table that was once loaded, is still in the lake, and is not enabled.

    `exclude_tables` names what the user means to be off, so those tables need no note.
    """
    paths = sorted(path for path in ledger.paths_written if not settings.excluded_by(path))
    notes = {path: settings.not_refreshed(path) for path in paths}
    found = {path: _definition(lake, path) for path, note in notes.items() if note}
    personal = [path for path, definition in found.items() if personal_table(definition or "")]
    stale = [path for path in found if found[path] is not None and path not in personal]
    redacted = [path for path in personal if _is_redacted(settings, ledger, path)]
    return [
        *(
            f"{path} is no longer refreshed, and is the only copy of the leads that Meta has "
            f"deleted. {'Your' if path in redacted else 'No'} hash or keep_days applies to it. To "
            f"refresh it, {settings.how_to_enable(path)}."
            for path in personal
        ),
        *([notes[p] or "" for p in stale] if len(stale) <= _MOST_NOTES else [_summary(stale)]),
    ]


def _is_redacted(settings: Settings, ledger: Ledger, path: str) -> bool:
    # It loads the HTTP client, which `status` should not wait for.
    from meta_ads_dagster.sync.personal import former_tables

    return any(t.hashed or t.keep_days for t in former_tables(settings, ledger).get(path, ()))


def _summary(stale: list[str]) -> str:
    return (
        f"{len(stale)} tables keep their rows, but are no longer refreshed: {name_some(stale)}. "
        "`tables` turns off all that it does not name, while `extra_tables` adds to the defaults. "
        "If nothing needs them, delete their folders."
    )


def _definition(lake: Lake, path: str) -> str | None:
    """None if the lake has no such table, and empty if it cannot be opened."""
    try:
        return snapshot.definition if (snapshot := lake.open(path)) else None
    except LakeError:
        return ""
