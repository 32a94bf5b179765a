"""`sql --client` and the exported files hold one client's rows, and nothing else."""

import io
import json
from pathlib import Path

import openpyxl
import polars as pl
import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.lake.errors import LakeError
from meta_ads_dagster.tools.query import engine
from meta_ads_dagster_tests.tools.confinement import PROBES, REFUSAL, escapes

DAILY = "ad_performance_daily"
pytestmark = pytest.mark.slow


@pytest.fixture
def agency(make_workspace):
    workspace = make_workspace(accounts=3, ads=2, days=3, steady=True)
    acme, globex, _ = workspace.world.account_ids
    names = ["campaigns", "ad_sets", "ads", "basic_ad_report", DAILY, "ad_directory"]
    tables = dict.fromkeys(names) | {
        "ad_images": {"accounts": [globex], "destination": "globex/images"}
    }
    own = {"accounts": [globex], "conversions": {"globex_visits": "link_click"}}
    workspace.configure(tables=tables, clients={"Acme": [acme], "Globex": own})
    workspace.world.edit(acme, workspace.ad, name="=1+1 <b>é</b>")
    workspace.sync()
    Path(".env").write_text("SECRET=hunter2\n")
    pl.DataFrame({"account_id": [acme], "margin": [1]}).write_delta(workspace.lake / "crm")
    return workspace


def assert_only_acme(agency, text):
    for other in ("globex", *agency.world.account_ids[1:]):
        assert other not in text.lower()


def test_a_query_for_a_client_sees_its_rows_and_nothing_else(agency, monkeypatch):
    spend = agency.world.true_frame(agency.account)["spend"].sum()
    query = f"SELECT client, sum(spend) FROM {DAILY} GROUP BY 1"
    assert MetaAds().sql(query, client="acme").rows() == [("Acme", spend)]
    assert "globex_visits" in MetaAds().sql(f"FROM {DAILY}", client="Globex").columns
    for query in PROBES:
        assert_only_acme(agency, agency.run("sql", "--client", "acme", "--format", "csv", query))
    for name in ("images", "globex_images", "globe.images"):
        output = agency.run("sql", "--client", "acme", f"FROM {name}", status=1)
        assert_only_acme(agency, output.replace(name, ""))
    for client in ("", " ", "Initech"):
        agency.run("sql", "--client", client, f"FROM {DAILY}", status=2)

    before = set(agency.folder.rglob("*"))
    # DuckDB's settings must hold by themselves, without the look at the query's words.
    monkeypatch.setattr(engine, "_require_reading", lambda *_: None)
    for query in escapes(agency.folder):
        with pytest.raises(MetaAdsError, match=REFUSAL):
            MetaAds().sql(query, client="acme")
    assert set(agency.folder.rglob("*")) == before


def test_a_query_for_a_client_can_scan_a_table_twice_and_describe_it_unread(agency):
    day, own = agency.day(1), agency.table(DAILY).filter(account_id=agency.account)
    for where, kept in {
        f"date_start >= '{day}' AND spend > 0.5": (pl.col("date_start") >= day)
        & (pl.col("spend") > 0.5),
        f"date_start <> '{day}' AND report_month = '{day:%Y-%m}'": (pl.col("date_start") != day)
        & (pl.col("report_month") == f"{day:%Y-%m}"),
        f"ad_id = '{agency.ad}' OR account_id <> '{agency.account}'": pl.col("ad_id") == agency.ad,
    }.items():
        query = f"SELECT count(*) FROM {DAILY} a SEMI JOIN {DAILY} b USING (ad_id) WHERE {where}"
        assert MetaAds().sql(query, client="acme").item() == own.filter(kept).height > 0
    for file in (agency.lake / DAILY).rglob("*.parquet"):
        file.unlink()
    assert MetaAds().sql(f"DESCRIBE {DAILY}", client="acme").height
    with pytest.raises(LakeError, match="Could not read"):
        MetaAds().sql(f"SELECT sum(spend) FROM {DAILY}", client="acme")


def test_an_account_that_changes_hands_brings_nothing_of_its_former_client(make_workspace):
    workspace = make_workspace(accounts=2, ads=2, days=20, steady=True)
    first, second = workspace.world.account_ids
    workspace.configure(clients={"Globex": {"accounts": [first], "monthly_budget": 1}})
    workspace.sync()
    query = "SELECT rule FROM ad_alerts"
    assert ("client_budget_off_pace",) in MetaAds().sql(query, client="Globex").rows()
    workspace.configure(clients={"Acme": [first], "Globex": [second]})
    assert "Globex" not in str(MetaAds().watch(client="acme").as_json())
    for table in ("ad_alerts", DAILY):
        assert "Globex" not in workspace.run("sql", "--client", "acme", f"FROM {table}")


def test_describe_says_what_may_be_summed(agency):
    name = "basic_ad_report"
    for query in (f"DESCRIBE {name}", f'describe "{name}";', f"SHOW {name} -- all"):
        described = dict(MetaAds().sql(query).select("column_name", "description").rows())
        assert "may be summed" in described["spend"]
        assert "do not sum" in described["reach"]
    computed = MetaAds().sql(f"DESCRIBE SELECT sum(reach) AS spend FROM {name}")
    assert "description" not in computed.columns


def read(path):
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.values
        return pl.DataFrame(rows, header, orient="row", infer_schema_length=None)
    if path.suffix == ".csv":
        return pl.read_csv(path, infer_schema=False)
    return pl.read_parquet(path)


def test_files_are_handed_over_with_a_page_that_explains_them(agency):
    out, truth = Path("share/acme"), agency.world.true_frame(agency.account)
    names = {"csv": "'=1+1 <b>é</b>", "parquet": "=1+1 <b>é</b>", "xlsx": "=1+1 <b>é</b>"}
    for format, name in names.items():
        agency.run("export", "--client", "acme", "--to", out, "--format", format, "--tables", "ads")
        tables = {f"{table}.{format}" for table in (DAILY, "ad_directory", "ads")}
        assert {path.name for path in out.iterdir()} == {*tables, "columns.html", ".export.json"}
        rows = read(out / f"{DAILY}.{format}")
        assert rows["spend"].cast(pl.Float64).sum() == pytest.approx(float(truth["spend"].sum()))
        assert set(rows["ad_id"]) == set(truth["ad_id"])
        assert name in rows["ad_name"]
        page = (out / "columns.html").read_text(encoding="utf-8")
        assert all(f"<code>{column}</code>" in page for column in rows.columns)
        assert "do not sum" in page
        assert_only_acme(agency, page + "".join(str(read(out / t).to_dicts()) for t in tables))

    everyone = ("export", "--to", "all", "--format", "csv")
    assert "--all-clients" in agency.run(*everyone, status=2)
    agency.run(*everyone, "--all-clients")
    assert read(Path(f"all/{DAILY}.csv")).height == agency.table(DAILY).height
    assert Path(f"all/{DAILY}.csv").read_bytes().startswith(b"\xef\xbb\xbfdate_start,")
    Path("mine").mkdir()
    Path("mine/ad_directory.csv").write_text("mine")
    for client, place in (("Globex", out), (None, out), ("Acme", "mine")):
        with pytest.raises(MetaAdsError, match="nothing was written"):
            MetaAds().export(client, place, format="csv")
    assert [path.read_text() for path in Path("mine").iterdir()] == ["mine"]
    agency.run("export", "--to", "delta", status=2)

    agency.run("purge", "--client", "acme", "--yes")
    assert "Missing" in agency.run("export", "--client", "acme", "--to", out, "--format", "csv")
    assert json.loads((out / ".export.json").read_text())["client"] == "acme"
    assert read(out / f"{DAILY}.csv").is_empty()


def test_a_result_as_parquet_keeps_its_types(agency):
    agency.configure(start_date=None)  # The process is on the real clock.
    with agency.start("sql", "--format", "parquet", f"FROM {DAILY}", text=False) as process:
        rows = pl.read_parquet(io.BytesIO(process.stdout.read()))
    key = ["ad_id", "date_start"]
    assert rows.sort(key).equals(agency.table(DAILY).sort(key))
