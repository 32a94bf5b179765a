"""The event log that `examples/dagster.yaml` turns on, against Dagster's own."""

import shutil
from pathlib import Path
from queue import Queue

import dagster as dg
import pytest

from meta_ads_dagster.orchestration.event_log import PooledSqliteEventLog

EXAMPLE = Path(__file__).parents[2] / "examples/dagster.yaml"


@dg.asset(partitions_def=dg.StaticPartitionsDefinition(["a", "b"]))
def letters() -> None:
    pass


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    return tmp_path


def test_an_instance_can_switch_to_it_and_back(home):
    def materialize(partition):
        with dg.DagsterInstance.get() as instance:
            dg.materialize([letters], instance=instance, partition_key=partition)
            is_pooled = isinstance(instance.event_log_storage, PooledSqliteEventLog)
            return is_pooled, instance.get_materialized_partitions(letters.key)

    shutil.copy(EXAMPLE, home)
    assert materialize("a") == (True, {"a"})
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    assert materialize("b") == (False, {"a", "b"})


def test_a_run_can_be_followed_while_its_file_is_open(home):
    shutil.copy(EXAMPLE, home)
    with dg.DagsterInstance.get() as writer, dg.DagsterInstance.get() as reader:
        run, seen = writer.add_run(dg.DagsterRun("job")), Queue()
        writer.report_engine_event("first", run)
        reader.watch_event_logs(run.run_id, None, lambda event, _: seen.put(event.message))
        writer.report_engine_event("second", run)
        assert [seen.get(timeout=20), seen.get(timeout=20)] == ["first", "second"]


def test_an_untested_dagster_gets_its_own_class_and_the_same_files(home, monkeypatch):
    shutil.copy(EXAMPLE, home)
    with dg.DagsterInstance.get() as instance:
        dg.materialize([letters], instance=instance, partition_key="a")
    monkeypatch.setattr(dg, "__version__", "1.13.999")
    with dg.DagsterInstance.get() as instance:
        assert type(instance.event_log_storage) is PooledSqliteEventLog.__base__
        dg.materialize([letters], instance=instance, partition_key="b")
        assert instance.get_materialized_partitions(letters.key) == {"a", "b"}
