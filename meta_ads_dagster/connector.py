"""`MetaAds`: everything that the `meta-ads` command can do, from Python.

Each method imports its own work, so that a command does not wait for the others' libraries.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from meta_ads_dagster.collector import collecting_seldom
from meta_ads_dagster.config.accounts import Names, as_texts
from meta_ads_dagster.config.credentials import load_connection, load_lake
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.lake.memory import remembering_tables
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.store import load_ledger, load_ledger_for_writing
from meta_ads_dagster.operations.selection import select_account_ids, select_mode, select_tables
from meta_ads_dagster.planning.request import Mode, known_accounts
from meta_ads_dagster.sync.lake_state import open_lake

if TYPE_CHECKING:
    from meta_ads_dagster.operations.accept import Acceptance
    from meta_ads_dagster.operations.check import CheckReport
    from meta_ads_dagster.operations.maintain import Maintained
    from meta_ads_dagster.operations.purge import Purged
    from meta_ads_dagster.operations.status import Status
    from meta_ads_dagster.operations.sync import Sync, SyncPlan
    from meta_ads_dagster.operations.sync_result import SyncResult
    from meta_ads_dagster.planning.planner import PlannedRun, Planner
    from meta_ads_dagster.sync.repair import Writer
    from meta_ads_dagster.tools.compare import Comparison
    from meta_ads_dagster.tools.export import Export
    from meta_ads_dagster.tools.importing import ImportResult
    from meta_ads_dagster.tools.mirror import Mirrored
    from meta_ads_dagster.tools.registration import Registration
    from meta_ads_dagster.tools.report.files import WrittenReport
    from meta_ads_dagster.tools.report.sending import Mailing
    from meta_ads_dagster.tools.watch import OpenIncidents

_Result = TypeVar("_Result", "SyncResult", "ImportResult")


@contextmanager
def _long_call() -> Iterator[None]:
    """Within the call, the ledger is read only once and the garbage collector runs seldom."""
    with collecting_seldom(), remembering_tables():
        yield


class MetaAds:
    """The connector for one set of settings. It also works where an event loop is running.

    Args:
        config: A config file, or its content. Left out: the variables and `./meta_ads.yaml`.

    Example:
        meta = MetaAds({"accounts": [1234567890], "lake": "lake"})
        print(meta.sync().verdict)
        meta.sql("SELECT account_currency, sum(spend) FROM ad_performance_daily GROUP BY 1")
    """

    def __init__(self, config: str | Path | Mapping[str, Any] | None = None) -> None:
        self.settings = load_settings(config)
        self.lake = load_lake(self.settings)

    @_long_call()
    def sync(
        self,
        *,
        tables: Names = None,
        accounts: Names = None,
        client: Names = None,
        since: date | str | None = None,
        until: date | str | None = None,
        full_refresh: bool = False,
        audit: bool = False,
        on_run: Callable[[PlannedRun, int], None] = lambda run, more: None,
    ) -> SyncResult:
        """Loads what is due. A failed account or table shows in the result, and raises nothing.

        Args:
            tables: Only these tables, and those derived from them.
            accounts: Only these ad accounts, by id or by name.
            client: Only this client's accounts, besides those.
            since: Read again from this day, due or not. `today` and `yesterday` are each account's.
            until: With `since`: up to this day, not today.
            full_refresh: Read all again, and convert or archive tables whose definition changed.
            audit: Compare all history with Meta's totals. A sync does so by itself once a week.
            on_run: Is told of each Dagster run as it begins, and of how many more are planned.
        """
        from meta_ads_dagster.operations.sync import prepare_sync
        from meta_ads_dagster.operations.sync_result import judge_sync

        mode = select_mode(since, until, full_refresh, audit)
        load_connection(self.settings)  # Without a token, it stops before it writes anything.
        ledger = load_ledger_for_writing(self.lake)
        ids = select_account_ids(self.settings, ledger, accounts, client)
        sync = prepare_sync(self.settings, self.lake, ledger, mode, tables, ids, since, until)
        result = judge_sync(sync, _run(sync, on_run))
        is_whole = sync.request.tables is None and sync.has_every_account and not mode.rereads
        return self._mirrored(_with_heartbeat(result) if result.ok and is_whole else result)

    @_long_call()
    def accept(
        self,
        *,
        tables: Names = None,
        accounts: Names = None,
        client: Names = None,
        since: date | str | None = None,
        until: date | str | None = None,
        dry_run: bool = False,
        on_run: Callable[[PlannedRun, int], None] = lambda run, more: None,
    ) -> Acceptance:
        """Publishes the answers that are held back. The old rows go to `_replaced/` in the lake.

        It takes the choices of `sync`, and by default covers all that is held back.

        Args:
            dry_run: Return what would be accepted. It writes nothing, and needs no token.
        """
        from meta_ads_dagster.operations.accept import accept_damage, accepted, to_accept
        from meta_ads_dagster.operations.sync import prepare_sync
        from meta_ads_dagster.operations.sync_result import judge_sync

        select_mode(since, until, full_refresh=False, audit=False)  # It refuses `until` alone.
        ledger = load_ledger(self.lake) if dry_run else load_ledger_for_writing(self.lake)
        named = select_account_ids(self.settings, ledger, accounts, client)
        ids = named or known_accounts(self.settings, ledger)
        sync = prepare_sync(
            self.settings, self.lake, ledger, Mode.ACCEPT, tables, ids, since, until
        )
        state = open_lake(self.lake, self.settings, ledger=ledger)
        # A damaged file may hold any account's rows, so it is accepted only if none is named.
        planned = to_accept(state, sync.request, sync.accounts, with_damage=not named)
        if not dry_run:
            accept_damage(self.lake, planned.damage)
        if dry_run or not planned.answers:
            return planned
        load_connection(self.settings)
        after = _run(sync, on_run)
        return replace(
            accepted(planned, state, after), sync=self._mirrored(judge_sync(sync, after))
        )

    def _mirrored(self, result: _Result) -> _Result:
        """Updates the mirror, if there is one, and adds its errors to the result."""
        from meta_ads_dagster.tools.mirror import mirror_errors

        return replace(result, errors=[*result.errors, *mirror_errors(self.settings, self.lake)])

    @property
    def _write(self) -> Writer:
        """Every write to a table goes through the IO manager, as in a Dagster run."""
        from meta_ads_dagster.orchestration import DeltaIOManager

        settings = self.settings
        return DeltaIOManager(
            root_uri=settings.lake, storage_options=settings.storage_options
        ).write

    def plan(
        self,
        *,
        tables: Names = None,
        accounts: Names = None,
        client: Names = None,
        since: date | str | None = None,
        until: date | str | None = None,
        full_refresh: bool = False,
        audit: bool = False,
    ) -> SyncPlan:
        """What `sync` would load with these arguments, and what that would cost."""
        from meta_ads_dagster.operations.sync import plan_sync, prepare_sync

        mode = select_mode(since, until, full_refresh, audit)
        ledger = load_ledger(self.lake)
        ids = select_account_ids(self.settings, ledger, accounts, client)
        sync = prepare_sync(self.settings, self.lake, ledger, mode, tables, ids, since, until)
        return plan_sync(sync)

    @_long_call()
    def status(
        self, *, tables: Names = None, accounts: Names = None, client: Names = None
    ) -> Status:
        """What is loaded, how fresh it is, and what needs attention. It needs no token."""
        from meta_ads_dagster.operations.status import lake_status

        paths = select_tables(self.settings, tables)
        ids = self.account_ids(accounts, client)
        return lake_status(self.settings, self.lake, datetime.now(UTC), ids, paths)

    def watch(self, *, accounts: Names = None, client: Names = None) -> OpenIncidents:
        """The incidents that are open in the ad accounts, worst first. It needs no token."""
        from meta_ads_dagster.tools.watch import open_incidents

        ids = self.account_ids(accounts, client)
        return open_incidents(self.settings, self.lake, ids, datetime.now(UTC))

    def check(self, *, record: str | Path | None = None) -> CheckReport:
        """Tests the lake, each token, each account and each report. It loads nothing.

        Args:
            record: Also save the exchanges with Meta in this file, made anonymous.
        """
        from meta_ads_dagster.operations.check import check_setup

        return check_setup(self.settings, self.lake, Path(record) if record else None)

    def scan(self, table: str) -> pl.LazyFrame:
        """A table's stored rows."""
        from meta_ads_dagster.tools.query.names import open_table

        return open_table(self.settings, table).scan()

    def sql(self, query: str, *, client: str | None = None) -> pl.DataFrame:
        """The answer to one reading statement in DuckDB's SQL, over the lake's tables.

        Args:
            client: The query then reaches only this client's rows, and no file.
        """
        from meta_ads_dagster.tools.query.access import Access
        from meta_ads_dagster.tools.query.engine import stream_query

        return pl.concat(stream_query(Access(self.settings, client), query))

    def report(
        self,
        out: str | Path,
        *,
        accounts: Names = None,
        client: Names = None,
        since: date | str | None = None,
        until: date | str | None = None,
        by: str | None = None,
    ) -> WrittenReport:
        """Writes a report as `.html`, `.pdf` or `.xlsx`, by default for the last week or month.

        Args:
            by: A column from the naming patterns, by which the report also sums.
        """
        from meta_ads_dagster.tools.report.files import WrittenReport, is_for_each_client

        if is_for_each_client(out):
            raise SettingsError("report writes one file. For one for each client, call reports.")
        [written] = self.reports(
            out, accounts=accounts, client=client, since=since, until=until, by=by
        )
        assert isinstance(written, WrittenReport)
        return written

    @_long_call()
    def reports(
        self,
        out: str | Path,
        *,
        accounts: Names = None,
        client: Names = None,
        since: date | str | None = None,
        until: date | str | None = None,
        by: str | None = None,
    ) -> list[WrittenReport | MetaAdsError]:
        """As `report`, but `{client}` in `out` gives each client its file, or its own error."""
        from meta_ads_dagster.tools.report.files import write_reports

        ids, names = self.account_ids(accounts), self._clients(client)
        path = Path(out).expanduser()
        return list(write_reports(self.settings, self.lake, path, ids, names, since, until, by))

    @_long_call()
    def send_reports(
        self,
        *,
        client: Names = None,
        since: date | str | None = None,
        until: date | str | None = None,
        by: str | None = None,
        dry_run: bool = False,
    ) -> list[Mailing]:
        """Mails each client's report that is confirmed and has not gone yet.

        Args:
            dry_run: Send and record nothing, and return who would get what.
        """
        from meta_ads_dagster.tools.report.sending import send_reports

        names = self._clients(client)
        return list(
            send_reports(
                self.settings, self.lake, names, since, until, group_by=by, dry_run=dry_run
            )
        )

    def _clients(self, client: Names) -> list[str]:
        """These clients' names, as the settings spell them."""
        owners = map(self.settings.client_of, self.account_ids(client=client))
        return list(dict.fromkeys(filter(None, owners)))

    def import_history(
        self,
        connector: str,
        folder: str | Path,
        *,
        accounts: Names = None,
        client: Names = None,
        dry_run: bool = False,
    ) -> ImportResult:
        """Brings in another connector's days that Meta can no longer answer. It needs no token.

        Args:
            connector: `fivetran` or `airbyte`.
            folder: Holds the connector's tables, as CSV, Parquet, JSON Lines or Delta.
            accounts: Only these ad accounts. Left out: all that the settings do not exclude.
            client: Only the accounts of these clients.
            dry_run: Write nothing, and return what the import would do.
        """
        from meta_ads_dagster.tools.importing import import_history

        ids, path = self.account_ids(accounts, client), Path(folder).expanduser()
        result = import_history(
            self.settings, self.lake, self._write, connector, path, accounts=ids, dry_run=dry_run
        )
        return result if dry_run else self._mirrored(result)

    def compare(
        self, export: str | Path, *, accounts: Names = None, client: Names = None
    ) -> Comparison:
        """Compares a CSV or XLSX export from Ads Manager with the lake. It needs no token.

        Args:
            accounts: Look for the export's account only among these, given by id or name.
            client: Or among this client's accounts.
        """
        from meta_ads_dagster.tools.compare import compare_export

        ids = self.account_ids(accounts, client)
        return compare_export(self.settings, Path(export).expanduser(), ids)

    def catalog(self, dialect: str = "unity", **options: Any) -> Registration:
        """What registers the tables in another engine. It takes `meta-ads catalog`'s options."""
        from meta_ads_dagster.tools.registration import register_tables

        return register_tables(self.settings, dialect, **options)

    def maintain(self) -> list[Maintained]:
        """Merges small files, and deletes those unused for a week."""
        from meta_ads_dagster.operations.maintain import maintain_lake

        return list(maintain_lake(self.settings, self.lake, self._write))

    def purge(
        self, accounts: Names = None, *, client: Names = None, lead: Names = None
    ) -> list[Purged]:
        """Removes these ad accounts from the lake for good, with every table's earlier versions.

        Args:
            lead: Erase these people instead, each given by a lead's id, address or phone number.
        """
        from meta_ads_dagster.operations.purge import named_people, purge_accounts, purge_people

        if people := named_people(as_texts(lead)):
            if accounts or client:
                raise SettingsError("Purge either ad accounts or leads, not both at once.")
            return self._purged_from_mirror(purge_people(self.settings, self.lake, people))
        ledger = load_ledger_for_writing(self.lake)
        if not (ids := select_account_ids(self.settings, ledger, accounts, client)):
            raise SettingsError("Name the ad account to purge.")
        return self._purged_from_mirror(purge_accounts(self.settings, self.lake, self._write, ids))

    def _purged_from_mirror(self, purge: Iterable[Purged]) -> list[Purged]:
        from meta_ads_dagster.operations.purge import Purged
        from meta_ads_dagster.tools.mirror import mirror_errors

        results = list(purge)
        errors = mirror_errors(self.settings, self.lake)
        return [*results, *(Purged("mirror", error=LakeError(error)) for error in errors)]

    def mirror(self) -> list[Mirrored]:
        """Brings the copy in PostgreSQL up to date. A table's failure shows in the result."""
        from meta_ads_dagster.tools.mirror import mirror_lake

        return list(mirror_lake(self.settings, self.lake))

    def export(
        self, client: str | None, to: str | Path, *, format: str = "delta", tables: Names = None
    ) -> Export:
        """Writes a client's rows of every table as Delta tables of their own, to hand over.

        Args:
            client: For files, None stands for all accounts.
            format: `csv`, `parquet` or `xlsx` writes the analyst tables as files instead.
            tables: Further tables to write as files.
        """
        from meta_ads_dagster.tools.export import export_tables

        return export_tables(self.settings, self.lake, client, to, format, tables)

    def account_ids(self, accounts: Names = None, client: Names = None) -> list[str]:
        """The ids of these accounts, given by id or by name, and of this client's accounts."""
        ledger = load_ledger(self.lake) if accounts or client else Ledger()
        return select_account_ids(self.settings, ledger, accounts, client)


def _run(sync: Sync, on_run: Callable[[PlannedRun, int], None]) -> Planner:
    from meta_ads_dagster.orchestration import sync_in_process

    return sync_in_process(sync, on_run)


def _with_heartbeat(result: SyncResult) -> SyncResult:
    """Sends the heartbeat. A monitor that cannot be reached is only a note in the result."""
    from meta_ads_dagster.operations.channels import NotDelivered, send_heartbeat

    try:
        send_heartbeat()
    except NotDelivered as error:
        return replace(result, notes=[*result.notes, f"No heartbeat was sent. {error}"])
    return result
