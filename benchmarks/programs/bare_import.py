"""Join Fivetran's CSV files and write three Delta tables: `bare_import.py FOLDER`."""

import sys
from pathlib import Path

import polars as pl

folder, key = Path(sys.argv[1]), ["ad_id", "date"]
ids = {"ad_id": pl.String, "account_id": pl.String, "date": pl.Date}
days, entries = (
    pl.read_csv(folder / name, schema_overrides={n: ids[n] for n in own})
    for name, own in (("basic_ad.csv", ids), ("basic_ad_actions.csv", key))
)
days = days.with_columns(report_month=pl.col("date").dt.strftime("%Y-%m"))
by_day = entries.group_by(key).agg(
    actions=pl.struct("action_type", "value", "_7_d_click"),
    purchases=pl.col("value").filter(action_type="purchase").sum(),
)
joined = days.join(by_day, on=key, how="left")
tables = {
    "basic_ad_report": joined.drop("purchases"),
    "ad_performance_daily": joined.drop("actions"),
    "ad_actions_daily": entries.join(days.select(*key, "account_id", "report_month"), on=key),
}
for name, rows in tables.items():
    rows.write_delta(Path("lake", name), delta_write_options={"partition_by": "report_month"})
