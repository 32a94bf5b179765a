"""The table reference, docs/tables.md, from the catalog."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from meta_ads_dagster.catalog.breakdowns import FULL_HISTORY_MONTHS
from meta_ads_dagster.catalog.object_table import ObjectTable
from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.report import Report
from meta_ads_dagster.catalog.reports import REPORTS
from meta_ads_dagster.catalog.sent_reports import SENT_REPORTS
from meta_ads_dagster.catalog.table import TIMESTAMP, VERSION_COLUMNS, Column, Table
from meta_ads_dagster.catalog.totals import account_totals
from meta_ads_dagster.marts import analyst_tables
from meta_ads_dagster.marts.currency import exchange_rates
from meta_ads_dagster.marts.fivetran import FIVETRAN_TABLES
from scripts.markdown import grid

COMMAND = "make docs"

_SQL_TYPES = {
    pl.String(): "string",
    pl.Int32(): "int",
    pl.Int64(): "long",
    pl.Float64(): "double",
    pl.Binary(): "binary",
    pl.Boolean(): "boolean",
    pl.Date(): "date",
    TIMESTAMP: "timestamp",
}

_PAGE = """\
# Tables

<!-- Generated from the catalog by `{command}`. -->

The [reports](#reports), [account totals](#account_totals), [objects](#objects) and \
[analyst tables](#analyst-tables) as they are \
before any option is set. Each description is also stored as the column's comment. Timestamps are \
in UTC, and report dates in the account's own time zone.

## Reports

{reports}

Every report but `ad_insights` asks for the attribution windows `7d_click` and `1d_view`, and its \
level, breakdowns and windows are fixed. For others, configure `ad_insights` or add a custom \
report. Only `basic_ad_report` takes further `action_attribution_windows`.

Meta answers for the last 37 months. Under any breakdown it gives `reach`, `frequency`, `cpp` and \
the unique counts for the last 13 only.

### Metrics of each report

{metrics}

### Report columns

The key is `insight_id`. Every report has the dates, `account_id`, `account_currency`, the ids of \
its level and of those above, its level's name, its breakdowns, `spend`, `impressions` and its \
metrics. What Meta leaves out is null, not zero: `cpc` without clicks, say.

{report_columns}

### Action lists

An action list has an entry for each action type. The types overlap: one sale is listed under \
`purchase`, `omni_purchase` and `offsite_conversion.fb_pixel_purchase`. Pick one type; never add \
them. A type that is listed twice is split, and its parts add up. `value` \
follows the ad set's attribution setting, as in Ads Manager, and is not the sum of \
the windows.

| `action_columns` | Type | An entry |
|---|---|---|
| `struct` (default) | `array<struct>` | `action_type` and the other action breakdowns as strings; \
`value` and each window as doubles |
| `json` | `array<string>` | The same keys as a JSON object, with Meta's text values, less those \
that Meta left out |
| `map` | `map<string,double>` | `value` by action type, as in `actions['purchase']`. Refused \
with other action breakdowns, whose keys would collide |

## `account_totals`

{totals}

## Objects

The key is `account_id, id`. An object that Meta stops listing stays, with `_is_listed` false. \
`fields` adds any other field that Meta can read. With `scd_type: SCD_TYPE_2` a table has a row \
for each version and two more columns, of which `__START_AT` joins the key:

{version_columns}

{objects}

## Analyst tables

These are built from the tables above, with no call to Meta. [Analysis](analysis.md) has \
queries to start from. `clients` and `reporting_currency` add columns to them, and the \
latter turns on `exchange_rates`: see [Agencies](agencies.md).

### Past values

Meta gives only today's objects, so a past day's creative, goal, budget, schedule and status come \
from `object_changes`. `is_creative_certain` and `is_budget_certain` are false where an edit may \
have gone unseen:

| Uncertain days | If `ad_activities` is loaded |
|---|---|
| Those before the last edit that the object had before the first sync | Only those before the \
last edit of that value, or before the activities begin |
| Those between the last sync that saw the old value and the edit | None if there was one edit. \
If there were several, those between the first and the last |

An uncertain day has the last value that a sync saw before it, or else the earliest. An edit that \
is undone before the next sync shows only in `ad_activities`.

On a day without spend, a budget has a row only if it and its campaign are known to have been on. \
One that Meta has stopped listing is off. A daily budget is judged by the week, so one uncertain \
day makes it uncertain until Saturday.

### Results

Where Meta sends no `results`, the `optimization_goal` and `promoted_object` that the ad set had \
that day choose the action that is counted. A goal that names none, such as `QUALITY_LEAD`, gives \
null.

### Links and UTM parameters

`landing_url` is the first link in the ad or its creative; for a carousel without its own, the \
first card's. It is null for an ad that has only a placeholder such as `http://fb.me/`, and for a \
promoted post without a button, since reading the post would need access to its Page.

Each `utm_` column comes from the `url_tags` of an asset or of the creative, or else from the \
link. `ad_directory` fills name and id macros with today's values, and `ad_links` also has a row \
for every card, set of tags and earlier name. Macros that Meta fills at delivery, such as \
`{{{{placement}}}}`, stay as they are.

{analyst_tables}

## `sent_reports`

{sent_reports}

## Fivetran's tables

`fivetran_schema: true` keeps these in `fivetran/`. They have the columns that \
[Fivetran's dbt package](migrating.md#fivetrans-tables) reads, and other common ones. `*_history` \
tables hold only the current version, `_fivetran_id` has other values, and `inline` is null, since \
Meta retired it. The `demographics_*` tables come from account-level reports of their own, since \
an account's reach is not the sum of its ads' reach.

Version 1.4.2 of the package built unchanged on the stand-in's data, with dbt-core 1.11 and \
dbt-duckdb, and passed its 18 tests. On DuckDB, that version needs a `get_url_tags_query` macro \
from your project. Later versions were not run. The two tables by age and gender have the columns \
that their optional models read.

{fivetran_tables}
"""


def table_reference() -> str:
    """The reference, as Markdown."""
    reports = list(REPORTS.values())
    rates = exchange_rates("EUR")
    return _PAGE.format(
        command=COMMAND,
        reports=grid(("Table", "Rows", "Notes"), map(_report_row, reports)),
        metrics=_metrics(reports),
        report_columns=_columns(_report_columns(reports)),
        totals=_table(account_totals(windows=())),
        version_columns=_columns(VERSION_COLUMNS),
        objects="\n\n".join(map(_object_section, OBJECTS.values())),
        analyst_tables="\n\n".join(
            f"### `{t.name}`\n\n{_table(t)}" for t in (*analyst_tables({}), rates)
        ),
        sent_reports=_table(SENT_REPORTS),
        fivetran_tables=grid(("Table", "Rows", "Columns"), map(_fivetran_row, FIVETRAN_TABLES)),
    )


def _object_section(table: ObjectTable) -> str:
    section = f"### `{table.name}`\n\n{_table(table)}"
    if volatile := [name for name in table.attributes if name not in table.content_columns]:
        section += f"\n\nNo new version opens for a change in {_code(volatile)}."
    return section


def _fivetran_row(table: Table) -> tuple[str, str, str]:
    return f"`{table.name}`", table.description, _code(table.schema)


def _report_row(report: Report) -> tuple[str, str, str]:
    notes = {
        "Loaded only when named.": not report.default,
        f"Actions are split by {_code(report.action_breakdowns)}.": (
            report.action_breakdowns != ("action_type",)
        ),
        f"May be empty until the account enables `{report.opt_in_feature}`.": report.opt_in_feature,
        f"Goes back {report.history_months} months.": report.history_months < FULL_HISTORY_MONTHS,
        "Need not add up to the account's totals.": not report.adds_up,
    }
    applying = " ".join(note for note, applies in notes.items() if applies)
    return f"`{report.name}`", report.description, applying


def _metrics(reports: Iterable[Report]) -> str:
    names: dict[tuple[str, ...], list[str]] = {}
    for report in reports:
        names.setdefault(report.metrics, []).append(report.name)
    rows = ((_code(tables), _code(metrics)) for metrics, tables in names.items())
    return grid(("Tables", "Metrics"), rows)


def _report_columns(reports: Iterable[Report]) -> list[Column]:
    """Each column once, as the plainest report that has it describes it."""
    columns: dict[str, Column] = {}
    for report in sorted(reports, key=lambda report: report.action_breakdowns != ("action_type",)):
        for column in report.columns:
            columns.setdefault(column.name, column)
    return list(columns.values())


def _table(table: Table) -> str:
    when_named = "" if table.default else " Loaded only when named."
    return f"{table.description}{when_named}\n\n{_columns(table.columns)}"


def _columns(columns: Iterable[Column]) -> str:
    rows = ((f"`{c.name}`", f"`{_sql_type(c.dtype)}`", c.description) for c in columns)
    return grid(("Column", "Type", "Description"), rows)


def _sql_type(dtype: Any) -> str:
    if isinstance(dtype, pl.List):
        return f"array<{_sql_type(dtype.inner)}>"
    if isinstance(dtype, pl.Decimal):
        return f"decimal({dtype.precision},{dtype.scale})"
    return "struct" if isinstance(dtype, pl.Struct) else _SQL_TYPES[dtype]


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    print(table_reference(), end="")
