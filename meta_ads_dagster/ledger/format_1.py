"""Reading a ledger that was stored in format 1."""

import json
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any

import polars as pl

from meta_ads_dagster.catalog import WINDOWS
from meta_ads_dagster.graph import AccountMemory
from meta_ads_dagster.lake import Days, Lake, Snapshot, struct_fields
from meta_ads_dagster.ledger import events as ev

DEFINITION = "ledger, format 1"


def migrated_events(lake: Lake, rows: pl.DataFrame) -> Iterator[ev.Event]:
    """Format 1 names no commits and no fields, so each table is taken as it stands."""
    for (path,), own in rows.partition_by("table_path", as_dict=True).items():
        snapshot = lake.open(str(path)) if path else None
        if snapshot and snapshot.identity:
            yield ev.Write(
                at=own["at"].sort()[-1],
                table_path=snapshot.path,
                identity=snapshot.identity,
                version=snapshot.version,
                files_digest=snapshot.files_digest,
            )
        own = own.filter(
            pl.col("table_identity").is_in(["", snapshot.identity if snapshot else ""])
        )
        fields = _fields(snapshot) if snapshot else frozenset()
        for row in own.iter_rows(named=True):
            if event := _event(row, fields, snapshot.version if snapshot else -1):
                yield event


def _fields(snapshot: Snapshot) -> frozenset[str]:
    # The schema of JSON text does not show which windows it holds.
    keys = (*WINDOWS, "action_type", "value") if "=json" in snapshot.definition else ()
    breakdowns = snapshot.definition.replace("=", " ").replace(",", " ").split() if keys else ()
    nested = map(struct_fields, snapshot.schema.values())
    return frozenset(snapshot.schema).union(*nested, keys, breakdowns)


def _event(row: dict[str, Any], fields: frozenset[str], version: int) -> ev.Event | None:
    """Notices are dropped: the next read raises each again if its cause remains."""
    common: dict[str, Any] = {key: row[key] for key in ("at", "run_id", "table_path", "account_id")}
    common["days"] = Days.fromisoformat(row["days"])
    details = json.loads(row["details"] or "{}")
    match row["kind"]:
        case "read" | "withheld" as kind:
            return ev.Read(
                **common,
                today=row["today"],
                rows=row["rows"],
                fields=fields,
                version=version,
                is_withheld=kind == "withheld",
            )
        case "failed":
            return ev.Failure(**common, cause=ev.Cause(row["cause"]), message=row["message"])
        case "gap":
            return ev.Mismatch(
                **common,
                **details | {"spend": Decimal(details["spend"])},
                today=row["at"].date(),
                since=row["at"],
                cause=ev.MismatchCause(row["cause"]),
            )
        case "account":
            details["described_at"] = datetime.fromisoformat(details["described_at"])
            details["memory"] = AccountMemory.model_validate(details["memory"])
            return ev.AccountState(**common, **details)
        case "audit":
            return ev.Audit(**common, today=row["today"])
        case "moved":
            return ev.Restatement(**common)
        case "start":
            return ev.Start(**common)
    return None
