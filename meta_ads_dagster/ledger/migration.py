"""Reading a ledger that a release stored in format 1 or 2, whose events were ordered by time."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import polars as pl
from msgspec.structs import replace

from meta_ads_dagster.catalog.breakdowns import WINDOWS
from meta_ads_dagster.catalog.report import SETTLING_DAYS
from meta_ads_dagster.config.table_config import TOTALS_TABLE
from meta_ads_dagster.graph.http.memory import AccountMemory
from meta_ads_dagster.lake.days import EVERY_DAY, NO_DAYS, Days
from meta_ads_dagster.lake.schema import struct_fields
from meta_ads_dagster.lake.tables import Lake, Snapshot
from meta_ads_dagster.ledger import events as ev

EARLIER_FORMATS = ("ledger, format 1", "ledger, format 2")

_Row = dict[str, Any]
_KINDS_OF_FORMAT_1 = {
    "read": "Read",
    "withheld": "Read",
    "failed": "Failure",
    "gap": "Mismatch",
    "account": "AccountState",
    "audit": "Audit",
    "moved": "Restatement",
    "start": "Start",
}
_ACCOUNT_FIELDS = ("name", "currency", "timezone_name", "timezone_offset_hours_utc", "described_at")


def migrated_events(ledger: Snapshot) -> list[ev.Event]:
    """The ledger's events in the present format, with the same days loaded and due as before.

    All events of a table get its last known revision, and keep their order. A derived table
    counts as loaded, and the next sync compares it with a fresh build.
    """
    # An invalidation spared the reads of the step that found the loss, so it goes before them.
    time = pl.coalesce(name for name in ("spared_read_at", "at") if name in ledger.schema)
    kind = pl.col("kind").replace(_KINDS_OF_FORMAT_1)
    order = (time, kind != "Invalidation", kind != "Read")
    rows = ledger.scan().sort(order).collect().to_dicts()
    for row in rows:
        row["days"] = Days.fromisoformat(row["days"])
    if ledger.definition == EARLIER_FORMATS[0]:
        rows = list(_as_format_2(rows, ledger.lake))

    by_kind: dict[str, list[_Row]] = defaultdict(list)
    for row in rows:
        by_kind[row["kind"]].append(row)
    writes = {row["table_path"]: row for row in by_kind["Write"]}
    revisions = {path: max(row["version"], 0) for path, row in writes.items()}
    restatements = defaultdict(list)
    for row in by_kind["Restatement"]:
        restatements[row["account_id"]].append(row)

    events: list[ev.Event] = []
    for row in rows:
        path = TOTALS_TABLE if row["kind"] == "Restatement" else row["table_path"]
        common = {key: row[key] for key in ("at", "run_id", "account_id", "days")}
        common |= {"table_path": path, "revision": revisions.get(path, -1)}
        later = (each for each in restatements[row["account_id"]] if each["at"] > row["at"])
        restated = Days.union(each["days"] for each in later) if row["kind"] == "Read" else NO_DAYS
        if row["kind"] != "Write" or row is writes[path]:
            events += _events(row, common, revisions, restated)

    first_reads = {e.account_id: e for e in reversed(events) if isinstance(e, ev.Read)}
    for account, read in first_reads.items():  # A first load counts as an audit.
        events.insert(0, ev.Audit(account_id=account, at=read.at, today=read.today))
    return [replace(event, sequence=number) for number, event in enumerate(events)]


def _events(
    row: _Row, common: _Row, revisions: dict[str, int], restated: Days
) -> Iterator[ev.Event]:
    days, totals = common["days"], revisions.get(TOTALS_TABLE, 0)
    match row["kind"]:
        case "Read" if row.get("source_versions"):
            build = ev.Build(**common, sources=json.dumps(revisions))
            yield replace(build, account_id="", days=NO_DAYS)
        case "Read":
            read = ev.Read(
                **common,
                today=row["today"],
                rows=row["rows"],
                fields=frozenset(row["fields"].split()),
                unsettled=days.since(row["today"] - timedelta(days=SETTLING_DAYS - 1)),
                is_withheld=row["is_withheld"],
                is_unconfirmed=bool(row.get("is_provisional")),
            )
            for some, judged_at in ((days - restated, totals), (days & restated, totals - 1)):
                if some:
                    yield replace(read, days=some, totals_revision=judged_at)
        case "Mismatch":
            gap = ev.Sums(float(row["spend"]), row["impressions"])
            cause = ev.Flaw(row["cause"].replace("empty_totals", ev.Flaw.EMPTY))
            # A wait begins with the first answer that the new rule has judged.
            answer: _Row = common | {
                "since": row["at"],
                "cause": cause,
                "currency": row["currency"],
            }
            answer["figures"] = ev.as_figures({days.first: gap})
            if row.get("is_held_back") or cause is ev.Flaw.SHORT_LISTING:
                accepted_at = row["at"] + ev.WAIT
                yield ev.HeldBack(
                    **answer, today=row["today"], totals_revision=totals, accepted_at=accepted_at
                )
            else:
                yield ev.Mismatch(**answer)
        case "Failure":
            why = ev.Cause(row["cause"].replace("bad_value", ev.Cause.REFUSED))
            yield ev.Failure(**common, cause=why, message=row["message"])
        case "Notice":
            cause, *fields = row["cause"].split()
            yield ev.Notice(**common, cause=cause, message=row["message"], fields=frozenset(fields))
        case "Restatement":
            yield ev.Change(**common)
        case "Invalidation":
            yield replace(ev.Invalidation(**common, message=row["message"]), days=days or EVERY_DAY)
        case "Write":
            write = ev.Write(**common, identity=row["identity"], files_digest=row["files_digest"])
            yield replace(write, is_migrated=True)
        case "Audit":
            yield ev.Audit(**common, today=row["today"])
        case "Start":
            yield ev.Start(**common)
        case "AccountState":
            known = {name: row[name] for name in _ACCOUNT_FIELDS if name in row}
            memory = AccountMemory.model_validate_json(row["memory"])
            yield ev.AccountState(**common, **known, memory=memory)


def _as_format_2(rows: list[_Row], lake: Lake) -> Iterator[_Row]:
    """Format 1 names no commits and no fields, so each table is taken as it stands.

    Its notices are dropped: the next read raises each again if its cause remains.
    """
    paths = sorted({row["table_path"] for row in rows} - {""})
    tables = {path: snapshot for path in paths if (snapshot := lake.open(path))}
    fields = {path: _fields(snapshot) for path, snapshot in tables.items()}
    for row in rows:
        path, table = row["table_path"], tables.get(row["table_path"])
        if row["kind"] not in _KINDS_OF_FORMAT_1:
            continue
        if row["table_identity"] not in ("", table and table.identity):
            continue
        details = json.loads(row["details"] or "{}")
        if row["kind"] == "account":
            details["described_at"] = datetime.fromisoformat(details["described_at"])
            details["memory"] = json.dumps(details["memory"])
        is_derived = table and not {"_is_listed", "_is_retained", "__END_AT"} & {*table.schema}
        yield (
            row
            | details
            | {
                "kind": _KINDS_OF_FORMAT_1[row["kind"]],
                "today": row["today"] or row["at"].date(),
                "fields": fields.get(path, ""),
                "is_withheld": row["kind"] == "withheld",
                "source_versions": is_derived,
            }
        )
    for path, table in tables.items():
        if table.identity:
            yield {
                **dict.fromkeys(("run_id", "account_id"), ""),
                **{name: getattr(table, name) for name in ("identity", "version", "files_digest")},
                "kind": "Write",
                "table_path": path,
                "at": rows[-1]["at"],
                "days": NO_DAYS,
            }


def _fields(snapshot: Snapshot) -> str:
    # The schema of JSON text does not show which windows it holds.
    keys = (*WINDOWS, "action_type", "value") if "=json" in snapshot.definition else ()
    breakdowns = snapshot.definition.replace("=", " ").replace(",", " ").split() if keys else ()
    nested = map(struct_fields, snapshot.schema.values())
    return " ".join(frozenset(snapshot.schema).union(*nested, keys, breakdowns))
