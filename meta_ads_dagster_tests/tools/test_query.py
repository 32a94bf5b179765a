from datetime import UTC, date, datetime
from pathlib import Path

import deltalake
import duckdb
import polars as pl
import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.tools.query import views
from meta_ads_dagster_tests.tools.confinement import REFUSAL, WRITES

ADS = pl.DataFrame(
    {
        "id": ["01", "02"],
        "clicks": [1, 2],
        "impressions": [4, 8],
        "targeting": ['{"age_min": 25}', None],
        "created": datetime(2027, 3, 1, 2, tzinfo=UTC),
    }
)


@pytest.fixture(autouse=True)
def lake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("META_ADS_LAKE", "it's a=lake*")
    ADS.write_delta("it's a=lake*/ads")
    return tmp_path / "it's a=lake*"


def rows(query, **settings):
    return MetaAds(settings or None).sql(query).rows()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT sum(clicks) / sum(impressions) FROM ads", [(0.25,)]),
        ("SELECT targeting->>'age_min' FROM ADS ORDER BY id", [("25",), (None,)]),
        ("SELECT DISTINCT hour(created AT TIME ZONE 'America/New_York') FROM ads", [(21,)]),
        ("SELECT DISTINCT created::DATE FROM ads", [(date(2027, 3, 1),)]),
        ("SELECT goal, clicks FROM ads JOIN 'goals.csv' USING (id)", [(7, 2)]),
        ("FROM query('SELECT goal FROM read_csv(''goal' || '*.csv'')')", [(7,)]),
        ("SELECT sum(a.clicks) FROM ads a, ads b", [(6,)]),
        ("PIVOT (SELECT id, clicks FROM ads) ON id USING sum(clicks);", [(1, 2)]),
        ("(SELECT length(copy) FROM (SELECT 'as (copy x' AS copy))", [(10,)]),
        ("SELECT column_name FROM (DESCRIBE ads)", [(name,) for name in ADS.columns]),
        ("SHOW TABLES", [("ads",)]),
        ("SELECT count(*) FROM information_schema.columns WHERE table_name = 'ads'", [(5,)]),
    ],
)
def test_questions_of_an_analyst(query, expected):
    Path("goals.csv").write_text("\ufeffid;goal\r\n02;7\r\n", encoding="utf-8")
    assert rows(query) == expected


def test_a_sum_of_integers_is_an_integer():
    assert MetaAds().sql("SELECT sum(clicks) FROM ads").dtypes == [pl.Int64]


@pytest.mark.parametrize(
    "query",
    [
        "",
        "SELECT FROM WHERE (",
        "/* select */ INSERT INTO ads SELECT * FROM ads",
        "WITH a AS (SELECT 1) DELETE FROM ads",
        "SELECT 1; COPY ads TO 'out.csv'",
        "WITH a AS (/* */ COPY ads TO 'out.csv') FROM a",
        "INSTALL excel",
        "FROM read_xlsx('goals.xlsx')",
        "FROM 'missing.csv'",
        "FROM campaigns",
        "FROM campains",
        'FROM "../it\'s a=lake*/ads"',
    ],
)
def test_a_query_that_writes_or_is_wrong_is_refused(lake, query):
    with pytest.raises(MetaAdsError):
        rows(query)
    assert list(lake.parent.iterdir()) == [lake]


@pytest.mark.parametrize("query", WRITES)
def test_a_select_cannot_write_a_file(lake, query):
    with pytest.raises(MetaAdsError, match=REFUSAL):
        rows(query)
    assert list(lake.parent.iterdir()) == [lake]
    with duckdb.connect() as plain:
        plain.execute(query).fetchall()
        plain.execute("SELECT write_log('flushed on closing')")
    assert Path("out.csv").exists()


def test_a_short_name_will_do_if_only_one_table_has_it(lake):
    ADS.head(1).write_delta(lake / "main/shop/money")
    ADS.head(1).write_delta(lake / "main/ads")
    tables = {"campaigns": {"destination": "main/shop/money"}}
    query = 'SELECT count(*) FROM money a, shop.money b, main.shop.money c, "main.shop.money" d'
    assert rows(query, tables=tables) == rows("SELECT count(*) FROM main.ads") == [(1,)]
    assert rows("SHOW TABLES", tables=tables) == [("main.shop.money",)]
    for name in ("money", "main/shop/money"):
        assert MetaAds({"tables": tables}).scan(name).collect().equals(ADS.head(1))
    with pytest.raises(MetaAdsError, match=r"main\.shop\.money, other\.money"):
        rows("FROM money", tables=tables | {"ad_sets": {"destination": "other/money"}})


def test_replaced_rows_go_by_their_tables_name(lake):
    tables = {"ads": None, "campaigns": {"destination": "shop/money"}}
    ADS.head(1).write_delta(lake / "_replaced/shop/money")
    assert rows("SHOW TABLES", tables=tables) == [("_replaced.shop.money",), ("ads",)]
    query = "SELECT count(*) FROM _replaced.money a, _replaced.shop.money b"
    assert rows(query, tables=tables) == [(1,)]
    with pytest.raises(MetaAdsError, match="No rows of ads have been replaced"):
        rows("FROM _replaced.ads")


def test_only_the_tables_named_are_opened(lake):
    (lake / "campaigns/_delta_log").mkdir(parents=True)
    (lake / "campaigns/_delta_log" / f"{0:020}.json").write_text("{")
    assert rows("SELECT count(*) AS campaigns FROM ads") == [(2,)]
    with pytest.raises(LakeError):
        rows("FROM campaigns")


def test_a_missing_file_is_an_error_of_the_lake(lake):
    next(lake.rglob("*.parquet")).unlink()
    with pytest.raises(LakeError):
        rows("FROM ads")


def test_a_table_is_read_as_its_log_says(lake):
    options = {"partition_by": ["part"], "schema_mode": "merge"}
    first = pl.DataFrame({"part": ["a b/%", None, "gone"], "n": [1, 2, 3]})
    first.write_delta(lake / "own", delta_write_options={"partition_by": ["part"]})
    later = pl.DataFrame({"part": ["it's"], "n": [4], "added": [True]})
    later.write_delta(lake / "own", mode="append", delta_write_options=options)
    table = deltalake.DeltaTable(lake / "own")
    table.delete("n = 3")
    assert rows("SELECT part, n, added FROM own ORDER BY n") == [
        ("a b/%", 1, None),
        (None, 2, None),
        ("it's", 4, True),
    ]
    table.delete()
    assert rows("SELECT count(added) FROM own") == [(0,)]


def test_a_table_with_deletion_vectors_is_read_through_deltalake(lake):
    options = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(lake / "own", pl.DataFrame({"n": [1, 2, 3]}), configuration=options)
    deltalake.DeltaTable(lake / "own").delete("n = 2")
    assert rows("SELECT sum(a.n), count(*) FROM own a, own b") == [(8, 4)]


def test_only_the_partitions_and_columns_that_are_needed_are_fetched(lake, monkeypatch):
    frame = pl.select(n=pl.int_range(200_000)).with_columns(
        part=pl.col("n") % 2, wide=pl.col("n").hash().cast(pl.String), narrow=1
    )
    frame.write_delta(lake / "own", delta_write_options={"partition_by": ["part"]})
    fetched, fetch = [], views._Files.cat_file

    def counted(self, path, start, end):
        fetched.append((path, end - start))
        return fetch(self, path, start, end)

    monkeypatch.setattr(views._Files, "cat_file", counted)
    assert rows("SELECT sum(narrow) FROM own WHERE part = 1") == [(100_000,)]
    assert len({path for path, _ in fetched}) == 1
    stored = sum(file.stat().st_size for file in lake.glob("own/**/*.parquet"))
    assert sum(size for _, size in fetched) < stored / 10
