"""Trying out the settings before a sync: the lake, the token, each account and each request."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.config.credentials import load_connection
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.settings import Settings
from meta_ads_dagster.config.table_config import TableConfig
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.graph.account import AccountClient
from meta_ads_dagster.graph.client import GraphClient, TokenClient
from meta_ads_dagster.graph.errors import (
    AccessDenied,
    MetaError,
    ReadFailed,
    Refused,
    TokenRejected,
    TooMuchData,
)
from meta_ads_dagster.graph.http.recording import Recording
from meta_ads_dagster.graph.insights.queries import Period
from meta_ads_dagster.graph.insights.read import probe_insights
from meta_ads_dagster.graph.running import together, with_graph
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.lake.tables import Lake
from meta_ads_dagster.ledger.history import Ledger
from meta_ads_dagster.ledger.store import append, load_ledger_for_writing
from meta_ads_dagster.operations.naming_fit import naming_fits
from meta_ads_dagster.operations.selection import has_mirror, mirror_url, misnamed_mirror_tables
from meta_ads_dagster.planning.request import NO_ACCOUNTS, known_accounts
from meta_ads_dagster.sync.accounts import DESCRIPTION_FIELDS, described
from meta_ads_dagster.sync.lake_state import open_lake
from meta_ads_dagster.sync.objects.readers import reader_of
from meta_ads_dagster.sync.reports.extract import hint_for, opt_in_hint, queries_for
from meta_ads_dagster.sync.reports.normalize import SentPage, parse_pages
from meta_ads_dagster.sync.reports.requests import RequestGroup, request_groups
from meta_ads_dagster.wording import count, name_accounts, name_some

_LONGEST_BLOCK_SECONDS = 60
_TIERS = {
    "limited": "Limited: about one call in 5 s for each account, so a first load takes a while.",
    "full": "Full.",
    None: "Meta's answers did not show it.",
}


class Grade(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


class CheckResult(NamedTuple):
    """One thing that was tried. The message of a failure says what to do."""

    grade: Grade
    subject: str
    message: str


@dataclass(frozen=True)
class CheckReport:
    results: list[CheckResult]
    calls: int

    @property
    def ok(self) -> bool:
        return all(result.grade is not Grade.FAILED for result in self.results)


def check_setup(settings: Settings, lake: Lake, record: Path | None = None) -> CheckReport:
    """Runs every check. With `record`, it saves its calls there, as an anonymous cassette."""
    connection, recording = load_connection(settings), Recording() if record else None
    graph = GraphClient(connection, max_wait=_LONGEST_BLOCK_SECONDS, recording=recording)
    settings.require_accounts()
    if record:
        _require_place_for_cassette(record)
    ledger, results = _check_lake(settings, lake)
    now = datetime.now(UTC)
    if all(result.grade is Grade.OK for result in results):
        results += _check_naming(settings, lake, now.date())
    results += (CheckResult(Grade.FAILED, "mirror_tables", e) for e in _mirror_mistakes(settings))
    results += with_graph(lambda: graph, lambda _: _Trial(graph, settings, ledger, now).run())
    if graph.version_warning:
        results.append(CheckResult(Grade.WARNING, "API version", graph.version_warning))
    if record and recording:
        try:
            record.write_bytes(recording.cassette(connection, now).encode())
        except OSError as error:
            raise MetaAdsError(f"Could not write {record}: {error.strerror}.") from None
    return CheckReport(results, graph.calls)


def _require_place_for_cassette(path: Path) -> None:
    """Refuses, before any call is spent, a path that is unwritable or holds something else."""
    heading = Recording.HEADING.encode()
    try:
        with path.open("a+b") as file:
            file.seek(0)
            start = file.read(len(heading))
    except OSError as error:
        raise SettingsError(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    if start not in (b"", heading):
        raise SettingsError(f"{path} exists, and is not a recording. Name another file.")


def _check_lake(settings: Settings, lake: Lake) -> tuple[Ledger, list[CheckResult]]:
    """Tests that the lake is writable by an empty commit to the ledger, and opens each table."""
    try:
        ledger = load_ledger_for_writing(lake)
        append(lake, [])
    except LakeError as error:
        return Ledger(), [CheckResult(Grade.FAILED, "lake", str(error))]
    results = [CheckResult(Grade.OK, "lake", f"{lake.root} is writable.")]
    configs = [config for config in settings.tables if not config.sources]
    state = open_lake(lake, settings, configs, ledger)
    for config in configs:
        if problem := state.error(config):
            results.append(CheckResult(Grade.FAILED, config.path, str(problem)))
    return ledger, results


def _mirror_mistakes(settings: Settings) -> Iterator[str]:
    yield from misnamed_mirror_tables(settings).values()
    if has_mirror(settings):
        try:
            mirror_url()
        except SettingsError as error:
            yield str(error)


def _check_naming(settings: Settings, lake: Lake, today: date) -> Iterator[CheckResult]:
    for fit in naming_fits(settings, lake, today):
        yield CheckResult(Grade.OK if fit.is_whole else Grade.WARNING, fit.subject, str(fit))


@dataclass
class _Account:
    client: AccountClient
    yesterday: date
    features: set[str] = field(default_factory=set)


class _Trial:
    """Makes a call for each token, account, object table and distinct report request."""

    def __init__(self, graph: GraphClient, settings: Settings, ledger: Ledger, now: datetime):
        self._results: list[CheckResult] = []
        self._graph, self._settings, self._ledger, self._now = graph, settings, ledger, now
        self._open: dict[str, _Account] = {}
        self._probes = Counter[str]()

    async def run(self) -> list[CheckResult]:
        try:
            await self._try_all()
        except MetaError as error:
            subject = "token" if isinstance(error, TokenRejected) else "Meta"
            self._results.append(CheckResult(Grade.FAILED, subject, str(error)))
        return self._results

    async def _try_all(self) -> None:
        settings = self._settings
        self._results += await together(map(self._token, self._graph.tokens))
        if all(result.grade is Grade.FAILED for result in self._results):
            return
        listed = await self._graph.account_ids() if settings.all_accounts else []
        if not (ids := known_accounts(settings, self._ledger, listed)):
            self._results.append(CheckResult(Grade.FAILED, "accounts", NO_ACCOUNTS))
        accounts = await together(map(self._account, ids))
        objects = await together(map(self._objects, settings.objects))
        groups = request_groups([settings.totals, *settings.reports])
        reports = await together(map(self._request, groups))
        if self._open:
            tier = next(filter(None, (each.client.tier for each in self._open.values())), None)
            self._results.append(CheckResult(Grade.OK, "access tier", _TIERS[tier]))
        self._results += [
            *accounts,
            *(r for some in (*objects, *reports) for r in some),
            *self._opt_ins(),
        ]

    async def _token(self, token: TokenClient) -> CheckResult:
        is_only_one = len(self._graph.tokens) == 1
        try:
            grade, message = await self._token_state(token)
            if not is_only_one:
                # An account's own check shows only that some token reads it.
                message += f" It sees {count(len(await token.account_ids()), 'account')}."
        except MetaError as error:
            if is_only_one and not isinstance(error, TokenRejected):
                raise
            grade, message = Grade.FAILED, str(error)
        subject = "token" if is_only_one else token.variable
        return CheckResult(grade, subject, message)

    async def _token_state(self, token: TokenClient) -> tuple[Grade, str]:
        info = await token.info(self._settings.app_id)
        if info is None:
            hint = (
                f"Set META_ADS_APP_ID{token.suffix} and META_ADS_APP_SECRET{token.suffix} to those "
                "of the app that issued it."
            )
            return Grade.WARNING, f"Meta did not tell its scopes or expiry. {hint}"
        expiry = f"{info.expires_at:%Y-%m-%d %H:%M} UTC" if info.expires_at else ""
        if not info.valid:
            expired = info.expires_at and info.expires_at <= self._now
            raise token.rejection(f"It expired at {expiry}" if expired else "It is not valid")
        scopes = ", ".join(info.scopes) or "no scope"
        if {"ads_read", "ads_management"}.isdisjoint(info.scopes):
            raise token.rejection(f"It has {scopes}, which cannot read ads")
        if info.expires_at and info.expires_soon(self._now):
            renew = f"meta-ads login{f' --name {token.name}' if token.name else ''} --renew"
            hint = f"Run `{renew}`, or use a system user's token that never expires."
            return Grade.WARNING, f"It expires at {expiry}. {hint}"
        lasts = f"expires at {expiry}" if expiry else "never expires"
        return Grade.OK, f"Valid, has {scopes}, {lasts}."

    async def _account(self, id_: str) -> CheckResult:
        subject = f"account {id_}"
        # The client is told how much quota the last sync used, so that it causes no block.
        client = self._graph.account(id_, self._ledger.account_state(id_).memory)
        wants = {t.table.opt_in_feature for t in self._settings.reports if t.is_for(id_)} - {None}
        try:
            listing = await client.node(list(DESCRIPTION_FIELDS))
            features = sorted(await client.enabled_features()) if wants else []
        except ReadFailed as error:
            return CheckResult(Grade.FAILED, subject, str(error))
        state = described(self._ledger.account_state(id_), listing.rows, self._now)
        yesterday = state.date_at(self._now) - timedelta(days=1)
        self._open[id_] = _Account(client, yesterday, set(features))
        facts = ", ".join(filter(None, (state.name, state.currency, state.timezone_name)))
        opt_ins = f"; opt-in breakdowns: {', '.join(features) or 'none'}" if wants else ""
        through = f"; read with {client.memory.token}" if len(self._graph.tokens) > 1 else ""
        return CheckResult(Grade.OK, subject, f"{facts}{opt_ins}{through}.")

    async def _objects(self, config: TableConfig[ObjectTable]) -> list[CheckResult]:
        """Tries the table in every account, since the token's role may differ between them."""

        async def trial(id_: str) -> tuple[Grade, object, str]:
            """The grade, what accounts with the same problem have in common, and the message."""
            try:
                listing = await reader_of(config).trial(self._open[id_].client)
            except ReadFailed as error:
                return Grade.FAILED, (type(error), error.code, error.subcode), str(error)
            if reason := listing.partial_reason:
                return Grade.WARNING, (), f"A sync will read only the creatives of ads. {reason}"
            if skipped := listing.skipped:
                lacks = name_some(sorted({each.field for each in skipped}))
                return Grade.WARNING, lacks, f"A sync will go without {lacks}. {skipped[0].reason}"
            return Grade.OK, (), ""

        ids = [id_ for id_ in sorted(self._open) if config.is_for(id_)]
        alike: dict[tuple[Grade, object], list[tuple[str, str]]] = defaultdict(list)
        for id_, (grade, key, message) in zip(ids, await together(map(trial, ids)), strict=True):
            alike[grade, key].append((id_, message))
        results = []
        for (grade, _), some in alike.items():
            where = name_accounts([id_ for id_, _ in some])
            message = f"In {where}: {some[0][1]}" if some[0][1] else f"Answered in {where}."
            results.append(CheckResult(grade, config.path, message))
        return results

    async def _request(self, group: RequestGroup) -> list[CheckResult]:
        """Tries a request on one account: the one with the fewest probes, to spread the quota."""
        configs, report = group
        subject = name_some([config.path for config in configs])
        ids = [id_ for id_ in sorted(self._open) if any(config.is_for(id_) for config in configs)]
        if not ids:
            return []  # Each of its accounts has a failure of its own.
        enabled = [id_ for id_ in ids if report.opt_in_feature in self._open[id_].features]
        id_ = min(enabled or ids, key=lambda each: self._probes[each])
        self._probes[id_] += 1
        client, day = self._open[id_].client, self._open[id_].yesterday
        [(query, _)] = queries_for(report, [Period(day, day)], day)
        try:
            page = SentPage(await probe_insights(client, query, day), id_)
        except TooMuchData as error:
            outlook = "A sync will ask for it in async jobs, which take longer."
            return [CheckResult(Grade.WARNING, subject, f"{error.problem.rstrip('.')}. {outlook}")]
        except ReadFailed as error:
            if len(configs) > 1 and isinstance(error, Refused | AccessDenied):
                # One field fails the whole request, so find the tables that want it.
                alone = [group for config in configs for group in request_groups([config])]
                return [result for each in alone for result in await self._request(each)]
            hint = hint_for(report, error)
            return [CheckResult(Grade.FAILED, subject, f"{error} {hint}".strip())]
        rows, bad = parse_pages(report, [page], self._now)
        if bad:
            odd = f"Meta sent {bad[0].value} as {bad[0].column}, which a sync stores as null."
            return [CheckResult(Grade.WARNING, subject, odd)]
        answer = "Answered with rows" if rows.height else "Accepted, with no rows"
        return [CheckResult(Grade.OK, subject, f"{answer} for {day} in account {id_}.")]

    def _opt_ins(self) -> Iterator[CheckResult]:
        paths, ids = defaultdict(set), defaultdict(set)
        for config in self._settings.reports:
            for id_, account in self._open.items():
                feature = config.table.opt_in_feature
                if feature and feature not in account.features and config.is_for(id_):
                    paths[feature].add(config.path)
                    ids[feature].add(id_)
        for feature, some in paths.items():
            message = f"Not enabled in {name_some(sorted(ids[feature]))}. {opt_in_hint(feature)}"
            yield CheckResult(Grade.WARNING, name_some(sorted(some)), message)
