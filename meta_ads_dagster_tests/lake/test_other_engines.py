"""Tables on which another program has turned on a Delta feature."""

import json
from pathlib import Path

import deltalake
import polars as pl
import pytest

from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.lake.maintenance import compact, delete_accounts
from meta_ads_dagster.lake.tables import Snapshot
from meta_ads_dagster_tests.lake.example import DAYS, PATH, full, stored, write

REPORT = "basic_campaign_report"


def turn_on(folder, properties, writer=(), reader=(), **clicks):
    """Commits what Spark would for an ALTER TABLE."""
    table = deltalake.DeltaTable(folder)
    log = Path(folder, "_delta_log")
    first = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    metadata = next(action["metaData"] for action in first if "metaData" in action)
    metadata["configuration"] |= properties
    protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
    if writer or reader:
        protocol |= {"minWriterVersion": 7, "writerFeatures": [*writer, *reader]}
    if reader:
        protocol |= {"minReaderVersion": 3, "readerFeatures": reader}
    if "delta.columnMapping.mode" in properties:
        protocol = {"minReaderVersion": 2, "minWriterVersion": 5}
        schema = json.loads(metadata["schemaString"])
        metadata["configuration"]["delta.columnMapping.maxColumnId"] = str(number(schema))
        metadata["schemaString"] = json.dumps(schema)
    schema = json.loads(metadata["schemaString"])
    schema["fields"] = [f | clicks if f["name"] == "clicks" else f for f in schema["fields"]]
    metadata["schemaString"] = json.dumps(schema)
    info = {"operation": "SET TBLPROPERTIES", "timestamp": 0}
    actions = [{"commitInfo": info}, {"protocol": protocol}, {"metaData": metadata}]
    (log / f"{table.version() + 1:020}.json").write_text("\n".join(map(json.dumps, actions)))


def number(kind, last=0):
    """Gives each field the id and physical name that column mapping needs."""
    if isinstance(kind, dict):
        for field in kind.get("fields", ()):
            last = number(field["type"], last) + 1
            field["metadata"]["delta.columnMapping.id"] = last
            field["metadata"]["delta.columnMapping.physicalName"] = field["name"]
        last = number(kind.get("elementType"), last)
    return last


FEATURES = {
    "appendOnly": ({"delta.appendOnly": "true"}, (), (), "delta.appendOnly to false"),
    "constraint": ({"delta.constraints.small": "spend < 500"}, (), (), "DROP CONSTRAINT small"),
    "rowTracking": (
        {"delta.enableRowTracking": "true"},
        ["domainMetadata", "rowTracking"],
        (),
        "DROP FEATURE rowTracking",
    ),
    "columnMapping": ({"delta.columnMapping.mode": "name"}, (), (), "DROP FEATURE columnMapping"),
    "v2Checkpoint": (
        {"delta.checkpointPolicy": "v2"},
        (),
        ["v2Checkpoint"],
        "DROP FEATURE v2Checkpoint",
    ),
    "deletionVectors": (
        {"delta.enableDeletionVectors": "true"},
        (),
        ["deletionVectors"],
        "DROP FEATURE deletionVectors",
    ),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_that_stops_writes_is_named_once_with_its_cure(
    make_workspace, monkeypatch, feature
):
    workspace = make_workspace(accounts=2, ads=1, days=3, tables=[REPORT, "campaigns"])
    workspace.sync()
    *change, cure = FEATURES[feature]
    turn_on(folder := workspace.lake / REPORT, *change)
    files, tried, real = set(folder.rglob("*")), [], Snapshot._commit
    monkeypatch.setattr(
        Snapshot, "_commit", lambda table, *given: tried.append(table.path) or real(table, *given)
    )
    workspace.world.move_today(workspace.account)
    workspace.world.add_ad(workspace.account)

    purge = ["purge", "--accounts", workspace.account, "--yes"]
    for command in (["sync"], ["status", "--strict"], purge):
        output = " ".join(workspace.run(*command, status=1).split())
        assert output.count(cure) == 1, output
        assert "disk" not in output
    assert set(folder.rglob("*")) == files
    assert "account_totals" in tried
    assert REPORT not in tried


def test_a_table_takes_writes_again_once_the_feature_is_off(make_workspace):
    workspace = make_workspace(ads=1, days=12, tables=[REPORT])
    workspace.sync()
    turn_on(workspace.lake / REPORT, {"delta.appendOnly": "true"})
    workspace.world.move_today(workspace.account)
    workspace.sync(status=1)
    turn_on(workspace.lake / REPORT, {"delta.appendOnly": "false"})
    workspace.sync()
    workspace.assert_true()
    assert min(workspace.days_asked()) == workspace.day(7)


@pytest.mark.parametrize(
    ("rule", "cure"),
    [
        ({"nullable": False}, "clicks DROP NOT NULL"),
        ({"metadata": {"delta.generationExpression": "1"}}, "make clicks a plain column"),
        (
            {"metadata": {"delta.invariants": '{"expression": {"expression": "clicks > 0"}}'}},
            "make clicks a plain column",
        ),
    ],
)
def test_no_row_breaks_a_rule_that_another_program_has_put_on_a_column(lake, rule, cure):
    write(lake, full(1))
    turn_on(lake.uri(PATH), {}, **rule)
    with pytest.raises(LakeError, match=cure):
        write(lake, full(None))
    assert stored(lake) == full(1)


def test_the_change_data_feed_adds_up_to_the_table(lake):
    write(lake, {})
    table = lake.open(PATH).open_delta()
    table.alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    for account in "123":
        write(lake, {key: 1 for key in full(1) if key[0] == account})
    write(lake, {("1", DAYS[0], "b"): 50}, {"1": DAYS[:2]})
    assert compact(lake.open(PATH))
    delete_accounts(lake.open(PATH), ["2"])

    feed = pl.DataFrame(lake.open(PATH).open_delta().load_cdf(table.version()).read_all())
    sign = pl.col("_change_type").replace_strict({"insert": 1, "delete": -1})
    sums = feed.group_by("account_id").agg((pl.col("clicks") * sign).sum())
    assert dict(sums.rows()) == {"1": 54, "2": 0, "3": 6}
