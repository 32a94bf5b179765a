"""Creating, extending and redefining a table."""

from dataclasses import replace

import deltalake
import polars as pl
import pytest

from meta_ads_dagster.catalog.table import Column
from meta_ads_dagster.lake.commits import commit
from meta_ads_dagster.lake.errors import DefinitionChanged
from meta_ads_dagster_tests.lake.example import DAYS, PATH, REPORT, frame, full, read, stored, write

ROW = {("1", DAYS[0], "a"): 2}
PURCHASE = {"action_type": "purchase", "value": 1.0}


def with_column(name, dtype):
    columns = {column.name: column for column in REPORT.columns}
    return replace(REPORT, columns=tuple((columns | {name: Column(name, dtype, "New.")}).values()))


def assert_described(lake, layout):
    table = deltalake.DeltaTable(lake.uri(PATH))
    assert table.protocol()[:2] == (1, 2)
    assert table.metadata().description == layout.description
    assert table.metadata().partition_columns == ["report_month"]
    assert pl.read_delta(table).schema == layout.schema
    assert all(field.metadata["comment"] for field in table.schema().fields)


def test_a_new_table_is_typed_described_and_on_protocol_1_2(lake):
    write(lake, full(1))
    assert_described(lake, REPORT)


def test_the_log_holds_no_values_but_accounts_and_days(lake, tmp_path):
    write(lake, {("1", DAYS[0], "a private name"): 1})
    log = "".join(file.read_text() for file in tmp_path.glob("**/_delta_log/*.json"))
    assert "minValues" in log
    assert "a private name" not in log


def test_a_new_column_is_null_in_the_stored_rows(lake):
    identity, wider = write(lake, full(1)).identity, with_column("reach", pl.Int64())
    assert write(lake, ROW, layout=wider, reach=7).identity == identity
    assert stored(lake) == full(1) | ROW
    assert pl.read_delta(lake.uri(PATH)).drop_nulls("reach")["clicks", "reach"].rows() == [(2, 7)]
    assert_described(lake, wider)


def test_a_column_that_is_no_longer_read_stays(lake):
    wider = with_column("reach", pl.Int64())
    write(lake, full(1), layout=wider, reach=7)
    write(lake, ROW)
    rows = pl.read_delta(lake.uri(PATH))
    assert set(rows["clicks", "reach"].rows()) == {(1, 7), (2, None)}


@pytest.mark.parametrize("order", [("action_type", "value", "1d"), ("action_type", "1d", "value")])
def test_a_struct_in_a_list_gains_a_field(lake, order):
    types = {"action_type": pl.String, "value": pl.Float64, "1d": pl.Float64}
    wider = with_column("actions", pl.List(pl.Struct({name: types[name] for name in order})))
    write(lake, full(1), actions=[PURCHASE])
    write(lake, ROW, layout=wider, actions=[PURCHASE | {"1d": 3.0}])
    # February's file has the old struct still. Both libraries must be able to rewrite it.
    write(lake, {("2", DAYS[3], "a"): 1, ("2", DAYS[5], "a"): 1}, actions=[PURCHASE])
    assert stored(lake) == full(1) | ROW
    for clicks, actions in pl.read_delta(lake.uri(PATH))["clicks", "actions"].rows():
        assert actions == [PURCHASE | {"1d": 3.0 if clicks == 2 else None}]
    assert_described(lake, with_column("actions", pl.List(pl.Struct(types))))


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        (replace(REPORT, definition="level=campaign"), r"\(level=ad\).*\(level=campaign\)"),
        (with_column("clicks", pl.Float64()), r"clicks is Int64.*clicks is Float64"),
        (with_column("actions", pl.List(pl.String)), r"actions is List\(Struct.*List\(String\)"),
        (with_column("actions", pl.List(pl.Struct({"value": pl.String}))), r"'value': String"),
    ],
)
def test_another_definition_is_refused_until_it_may_replace_everything(lake, layout, cause):
    layout = replace(layout, description="Another grain.")
    identity = write(lake, full(1)).identity
    upsert = read(lake, ROW, layout=layout)
    with pytest.raises(DefinitionChanged, match=f"{cause}.*--full-refresh --tables report"):
        commit(lake, upsert)
    assert stored(lake) == full(1)

    assert commit(lake, replace(upsert, mode="redefine")).snapshot.identity not in ("", identity)
    assert stored(lake) == ROW
    assert_described(lake, layout)


def test_of_two_runs_that_redefine_a_table_the_second_writes_nothing(lake):
    write(lake, full(1))
    layout, other = replace(REPORT, definition="new"), {("2", DAYS[0], "a"): 3}
    first, second = (replace(read(lake, r, layout=layout), mode="redefine") for r in (ROW, other))
    assert commit(lake, first).won(first.scope) == first.scope
    assert not commit(lake, second).won(second.scope)
    assert stored(lake) == ROW


def test_a_conversion_loses_to_any_change_of_rows_and_otherwise_names_its_scope(lake):
    write(lake, full(1))
    layout = replace(REPORT, definition="new")
    stale = replace(read(lake, full(1), layout=layout), mode="convert")
    before = write(lake, ROW)
    assert commit(lake, stale).is_void
    assert stored(lake) == full(1) | ROW

    after = commit(lake, replace(stale, base=before)).snapshot
    assert after.identity == before.identity
    assert [entry.scope for entry in after.commits_since(before.version)] == [stale.scope]


def test_another_programs_table_is_left_alone(lake):
    deltalake.write_deltalake(lake.uri(PATH), frame(full(1)).collect())
    with pytest.raises(DefinitionChanged, match="written by another program"):
        write(lake, ROW)
    assert stored(lake) == full(1)
