"""Exports as warehouses and spreadsheets write them, up to the rows that would be imported."""

import gzip
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter

from meta_ads_dagster.tabular.reader import BadFile
from meta_ads_dagster.tools.importing import mapping
from meta_ads_dagster.tools.importing.connectors import AIRBYTE, FIVETRAN
from meta_ads_dagster.tools.importing.staging import find_tables, stage

AD = "23856469955990537"  # A double cannot hold it.
HEADER = "date,account_id,ad_id,ad_name,impressions,spend\n"
CSV = f'{HEADER}2021-03-30,1,{AD},"Café, 5"" cup",1200,1234.5\n2021-03-01,1,7,,30,0.25\n'
EXPECTED = [
    (date(2021, 3, 1), "7", None, 30, Decimal("0.25")),
    (date(2021, 3, 30), AD, 'Café, 5" cup', 1200, Decimal("1234.5")),
]
TYPED = pl.read_csv(CSV.encode(), try_parse_dates=True)


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.fixture
def read(tmp_path):
    def read(files, connector=FIVETRAN):
        for name, content in files.items():
            path = tmp_path / "export" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, pl.DataFrame):
                content.write_delta(path)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        export = stage(connector, tmp_path / "export", tmp_path)
        return mapping.ad_days(export, "2021-03").sort("date_start", "ad_id").collect()

    return read


FORMS = {
    "plain": {"basic_ad.csv": CSV},
    "snowflake": {
        "BASIC_AD_0_0_0.csv.gz": gzip.compress(
            CSV.replace(HEADER, HEADER.upper()).replace(",,", ",\\\\N,").encode()
        )
    },
    "bom and crlf": {"basic_ad.csv": "\ufeff" + CSV.replace("\n", "\r\n")},
    "utf-16 with tabs": {"basic_ad.txt": TYPED.write_csv(separator="\t").encode("utf-16")},
    "title and blank rows": {"basic_ad.csv": f"Export of basic_ad\n\n{CSV},,,,,\n\n"},
    "german spreadsheet": {
        "basic_ad.csv": HEADER.replace(",", ";")
        + f'30.03.2021;1;{AD};"Café, 5"" cup";1.200;1.234,50\n01.03.2021;1;7;;30;0,25\n'
    },
    "american spreadsheet": {
        "basic_ad.csv": f'{HEADER}3/30/2021,act_1,{AD},"Café, 5"" cup","1,200","1,234.50"\n'
        "3/1/2021 0:00,1,7.0,NULL,30.0,.25\n"
    },
    "json lines": {"basic_ad.json": TYPED.rename(str.upper).write_ndjson()},
    "json array": {"basic_ad.json": TYPED.rename({"ad_id": "Ad ID"}).write_json()},
    "parquet parts": {
        "basic_ad/part-0.snappy.parquet": parquet(TYPED[:1]),
        "basic_ad/part-1.snappy.parquet": parquet(TYPED[1:].cast({"spend": pl.Decimal(9, 2)})),
        "basic_ad/_SUCCESS": "",
    },
    "hive partitions": {
        f"basic_ad/date={day}/0.parquet": parquet(rows.drop("date"))
        for (day,), rows in TYPED.group_by("date")
    },
    "delta": {"basic_ad": TYPED},
    "files that overlap": {"basic_ad.csv": CSV, "basic_ad (1).csv": CSV},
}


@pytest.mark.parametrize("files", FORMS.values(), ids=FORMS)
def test_every_form_of_a_table_gives_the_same_rows(read, files):
    rows = read(files)
    assert rows.select("date_start", "ad_id", "ad_name", "impressions", "spend").rows() == EXPECTED
    assert rows["account_id"].to_list() == ["1", "1"]
    assert {"clicks", "actions"}.isdisjoint(rows.columns)


@pytest.mark.parametrize(
    ("content", "row", "column"),
    [
        (f"{HEADER}2021-03-01,1,7,a,1,1\n2021-03-01,1,1.20253E+17,a,1,1\n", 3, "ad_id"),
        (parquet(TYPED.cast({"ad_id": pl.Float64})), 1, "ad_id"),
        (f"{HEADER}01/03/2021,1,7,a,1,1\n", 2, "date"),
        (f"{HEADER}1970-01-01,1,7,a,1,1\n", 2, "date"),
        (f"{HEADER}2021-03-01,,7,a,1,1\n", 2, "account_id"),
        (f'{HEADER}2021-03-01,1,7,a,1,"1,234"\n', 2, "spend"),
        (f'{HEADER}2021-03-01,1,7,a,1,1.5\n2021-03-02,1,7,a,1,"1,5"\n', 3, "spend"),
        (f"{HEADER}2021-03-01,1,7,a,1,free\n", 2, "spend"),
        (f"{HEADER}2021-03-01,1,7,a,1.5,1\n", 2, "impressions"),
        (f"{HEADER}2021-03-01,1,7,a,1,1\n2021-03-02,1,7,a,1", 3, None),
        (f"{HEADER}2021-03-01,1,7,a,b,1,1\n", 2, None),
        ("date,account_id,spend\n2021-03-01,1,1\n", None, "ad_id"),
        ("date,account_id,ad_id,spend,age\n2021-03-01,1,7,1,25-34\n", None, "age"),
        ("2021-03-01,1,7,a,1,1\n", None, None),
        (HEADER, None, None),
        ('{"date": "2021-03-01"}\n{"date"', 2, None),
        (gzip.compress(CSV.encode())[:-12], None, None),
        (b"PK\x03\x04\xff\xfe\x00", None, None),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_has_no_meaning_or_two_is_refused_with_its_place(read, content, row, column):
    with pytest.raises(BadFile) as refusal:
        read({"basic_ad.csv": content})
    error = refusal.value
    assert (error.path.name, error.row, error.column) == ("basic_ad.csv", row, column)


def test_tables_are_told_from_those_with_similar_names(tmp_path):
    names = {
        "facebook_ads/shop_basic_ad_data.csv": "basic_ad",
        "facebook_ads/basic_ad_actions-000000000001.json": "basic_ad_actions",
        "facebook_ads/basic_ad_set.csv": None,
        "facebook_ads/ad_account.csv": None,
        "ads_insights/2021_03_31_1617148800_0.jsonl": "ads_insights",
        "custom_ads_insights.csv": None,
        "ads_insights_age_and_gender.csv": None,
        "_airbyte_raw_ads.jsonl": "ads",
    }
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_tables(tmp_path, ["basic_ad", "basic_ad_actions", "ads_insights", "ads"])
    assert found == {table: [tmp_path / name] for name, table in names.items() if table}


def test_fivetrans_action_rows_become_lists(read):
    actions = f"""_fivetran_id,ad_id,date,index,action_type,value,_7_d_click,_fivetran_synced
same,{AD},2021-03-30,0,lead,2,2,2021-04-02 10:00:00.193
same,{AD},2021-03-30,1,purchase,5,,2021-04-02T10:00:00.192Z
same,{AD},2021-03-30,1,purchase,5,,2021-04-02 10:00:00.192 UTC
same,{AD},2021-03-30,2,purchase,4,4,2021-04-02 10:00:00 +0300
same,99,2021-03-30,0,lead,1,1,2021-04-02 10:00:00
"""
    rows = read({"basic_ad.csv": CSV, "basic_ad_actions.csv": actions})
    assert rows["actions"].to_list() == [
        [],
        [
            {"action_type": "lead", "value": 2, "7d_click": 2, "1d_view": None},
            {"action_type": "purchase", "value": 5, "7d_click": 0, "1d_view": None},
        ],
    ]
    assert "action_values" not in rows.columns


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["0,lead,2,,2021-03-02", "1,lead,3,,2021-03-02"], [("lead", 5, None, None)]),
        (
            ["0,like,1,1,2021-03-02", "1,lead,2,2,2021-03-02", "0,like,3,,2021-03-09"],
            [("like", 3, None, None)],
        ),
        ([",lead,2,1,2021-03-02", ",lead,3,2,2021-03-09"], [("lead", 3, 2, None)]),
    ],
    ids=["a window that was never asked for", "a restated list", "no index"],
)
def test_an_ads_list_is_that_of_its_last_load(read, entries, expected):
    header = "date,ad_id,index,action_type,value,_7_d_click,_fivetran_synced\n"
    actions = header + "".join(f"2021-03-01,7,{entry}\n" for entry in entries)
    rows = read({"basic_ad.csv": CSV, "basic_ad_actions.csv": actions})
    assert [tuple(entry.values()) for entry in rows["actions"][0]] == expected


def test_a_workbook_is_read_unless_it_is_a_copy(read):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        TYPED[1:].write_excel(book)
    assert read({"basic_ad.xlsx": buffer.getvalue()})["ad_id"].to_list() == ["7"]
    assert read({"basic_ad.csv": CSV.replace(",7,", ",8,")})["ad_id"].to_list() == ["8", AD]


def test_action_rows_without_a_report_row_are_counted(tmp_path):
    (tmp_path / "basic_ad.csv").write_text(CSV, encoding="utf-8")
    entries = "ad_id,date,action_type\n7,2021-03-01,a\n7,2021-03-02,a\n7,2020-01-01,a\n"
    (tmp_path / "basic_ad_actions.csv").write_text(entries)
    export = stage(FIVETRAN, tmp_path, tmp_path)
    assert mapping.unmatched_entries(export, FIVETRAN.action_tables["actions"]) == 2


def insight(ad, spend, actions):
    return {"date_start": "2021-03-01", "account_id": "1", "ad_id": ad, "spend": spend} | {
        "ad_name": 'A "b" \\ c',
        "actions": actions,
    }


PARTS = [
    {"action_type": "purchase", "action_target_id": "1", "value": 2.0, "7d_click": 2.0},
    {"action_type": "purchase", "action_target_id": "2", "value": 1.5, "7d_click": None},
]
LOADS = [
    (datetime(2021, 3, 9, tzinfo=UTC), insight("7", 10.5, PARTS)),
    (datetime(2021, 3, 2, tzinfo=UTC), insight("7", 9.0, PARTS[:1])),
    (datetime(2021, 3, 2, tzinfo=UTC), insight("8", 1.0, None)),
]
FLAT = [record | {"_airbyte_extracted_at": at} for at, record in LOADS]
AIRBYTE_FORMS = {
    "nested parquet": parquet(pl.DataFrame(FLAT)),
    "csv with json": pl.DataFrame(
        [row | {"actions": json.dumps(row["actions"])} for row in FLAT]
    ).write_csv(),
    "raw json lines": lines(
        *(
            {"_airbyte_emitted_at": int(at.timestamp() * 1000), "_airbyte_data": r}
            for at, r in LOADS
        )
    ),
    "raw csv": pl.DataFrame(
        [{"_AIRBYTE_EXTRACTED_AT": at, "_AIRBYTE_DATA": json.dumps(r)} for at, r in LOADS]
    ).write_csv(),
}


@pytest.mark.parametrize("content", AIRBYTE_FORMS.values(), ids=AIRBYTE_FORMS)
def test_airbytes_newest_row_counts_with_its_actions_summed_by_type(read, content):
    rows = read({"ads_insights": content}, AIRBYTE)
    purchases = {"action_type": "purchase", "value": 3.5, "7d_click": 2, "1d_view": None}
    assert rows.select("ad_name", "spend", "actions", "_read_at").rows() == [
        ('A "b" \\ c', Decimal("10.5"), [purchases], LOADS[0][0]),
        ('A "b" \\ c', Decimal(1), [], LOADS[2][0]),
    ]


@pytest.mark.parametrize(
    "keys",
    [
        ("action_type", "value", "_7d_click", "_1d_view"),
        ("action_type", "value", "_7_d_click", "1_d_view"),
        ("ACTION_TYPE", "VALUE", "7D_CLICK", "1D_VIEW"),
        ("actionType", "Value", "7d click", "1dview"),
    ],
)
@pytest.mark.parametrize("write", [lambda row: parquet(pl.DataFrame([row])), lines])
def test_nested_names_are_read_as_columns_are_and_what_is_absent_stays_null(read, keys, write):
    entries = [("lead", 5.0, 3.0, 2.0), ("purchase", 1.0, None, 1.0)]
    row = insight("7", 1.0, [dict(zip(keys, entry, strict=True)) for entry in entries])
    (actions,) = read({"ads_insights": write(row)}, AIRBYTE)["actions"].to_list()
    assert [tuple(entry.values()) for entry in actions] == entries


def test_of_two_spellings_in_one_entry_the_filled_one_counts(read):
    entry = {"action_type": "lead", "_7d_click": 3, "7d_click": None}
    costs = {"cost_per_action_type": [{"action_type": "lead", "value": 0.5}]}
    rows = read({"ads_insights": lines(insight("7", 1, [entry]) | costs)}, AIRBYTE)
    assert rows.select("actions", "cost_per_action_type").row(0) == (
        [{"action_type": "lead", "value": None, "7d_click": 3, "1d_view": None}],
        [{"action_type": "lead", "value": 0.5, "7d_click": None, "1d_view": None}],
    )


def test_a_damaged_action_list_is_refused_with_its_row(read):
    records = [insight(str(ad), 1, "[{" if ad == 4 else PARTS) for ad in range(1, 8)]
    with pytest.raises(BadFile) as refusal:
        read({"ads_insights.jsonl": lines(*records)}, AIRBYTE)
    assert (refusal.value.row, refusal.value.column) == (4, "actions")
