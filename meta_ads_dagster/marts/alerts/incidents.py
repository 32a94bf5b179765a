"""`ad_alerts`: the rules' verdicts on the recent days, joined to the incidents that are stored."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import partial
from typing import Any

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable, Inputs
from meta_ads_dagster.catalog.table import ACCOUNT_ID_COLUMN, NO_SUM, Column, Grain
from meta_ads_dagster.marts.ad_days import REPORT
from meta_ads_dagster.marts.alerts.days import ACCOUNT, DAY, JUDGED_DAYS, calendar
from meta_ads_dagster.marts.alerts.measures import NEEDS, Measures
from meta_ads_dagster.marts.alerts.rules import NOTICE, RULES, URGENT, Judges, Rule
from meta_ads_dagster.marts.clients import CLIENT
from meta_ads_dagster.wording import short_digest

ALERTS = "ad_alerts"

Overrides = Mapping[str, bool | Mapping[str, float]]
"""By rule: whether it is on, or other values for some of its limits."""
_Row = dict[str, Any]
_CLIENT = CLIENT.name
_ADS_MANAGER = "https://adsmanager.facebook.com/adsmanager/manage/"
_PAGES = {
    "campaign": "campaigns?act={}&selected_campaign_ids={}",
    "ad_set": "adsets?act={}&selected_adset_ids={}",
    "ad": "ads?act={}&selected_ad_ids={}",
}
_KINDS = {"conversions": "campaign", "client_months": _CLIENT}
"""By measure, what its rows are about if no object table has their id."""
_LONGEST_TEXT = 400
_ROWS_PER_PASS = 100_000


@dataclass(frozen=True)
class Watched:
    """A client, as the rules need it."""

    accounts: Sequence[str]
    overrides: Overrides = field(default_factory=dict)
    monthly_budget: float | None = None


@dataclass(frozen=True)
class Watch:
    """The settings that shape the alerts."""

    overrides: Overrides = field(default_factory=dict)
    clients: Mapping[str, Watched] = field(default_factory=dict)
    excluded_accounts: Collection[str] = ()

    def accounts(self) -> pl.DataFrame:
        rows = [
            (account, name, None if account in self.excluded_accounts else client.monthly_budget)
            for name, client in self.clients.items()
            for account in client.accounts
        ]
        schema = {ACCOUNT: pl.String, _CLIENT: pl.String, "monthly_budget": pl.Float64}
        return pl.DataFrame(rows, schema, orient="row")

    def limits(self, rule: Rule, accounts: Sequence[str]) -> pl.DataFrame:
        """The accounts that have the rule on, with its limits. A client's own come first."""
        of_account = {id_: c.overrides for c in self.clients.values() for id_ in c.accounts}
        rows = []
        for account in accounts:
            values, is_on = {name: limit.default for name, limit in rule.limits.items()}, True
            for overrides in (self.overrides, of_account.get(account, {})):
                if (own := overrides.get(rule.name)) is not None:
                    is_on = own is not False
                    values |= {} if isinstance(own, bool) else own
            rows += [{ACCOUNT: account, **values}] * is_on
        return pl.DataFrame(rows, {ACCOUNT: pl.String, **dict.fromkeys(rule.limits, pl.Float64)})


def ad_alerts(watch: Watch) -> DerivedTable:
    """The table, with these settings."""
    return DerivedTable(
        name=ALERTS,
        description="One row per incident in an ad account, such as a stop in delivery or a spike "
        "in spend. An incident opens once, closes by itself, and then stays as history.",
        columns=_COLUMNS,
        key=(ACCOUNT, "rule", "object_id", "opened_on"),
        definition="incidents, format 1",
        options=f"revision=1 {short_digest(repr(watch))}",
        grain=Grain.OBJECT,
        keeps_rows=True,
        has_running_sums=True,
        needs_whole_days=True,
        built_together=tuple(
            tuple(client.accounts) for client in watch.clients.values() if client.monthly_budget
        ),
        needs=NEEDS,
        build=partial(_build, watch),
    )


def _build(watch: Watch, inputs: Inputs) -> pl.LazyFrame:
    clients, days = watch.accounts(), calendar(inputs)
    client_of = dict(clients.select(ACCOUNT, _CLIENT).iter_rows())
    incidents: dict[str, list[_Row]] = defaultdict(list)
    for row in inputs[ALERTS].sort("opened_on").collect().iter_rows(named=True):
        # An account that has moved to another client must not show that client the former's budget.
        if row["object_type"] != _CLIENT or row["object_id"] == client_of.get(row[ACCOUNT]):
            incidents[row[ACCOUNT]].append(row)
    names: dict[str, str] = {}
    for accounts in _passes(inputs, days, clients):
        is_own = pl.col(ACCOUNT).is_in(accounts)
        own = {name: rows.filter(is_own) for name, rows in inputs.items()}
        measures = Measures(own, days.filter(is_own), clients)
        names |= dict(measures.objects.select("object_id", "name").drop_nulls().iter_rows())
        for rule in RULES.values():
            limits = watch.limits(rule, accounts)
            verdicts = _verdicts(rule, measures, limits)
            for account, ends in _closing_days(rule, measures, limits[ACCOUNT].to_list()).items():
                _follow(rule, verdicts[account], ends, incidents[account])
    rows = [
        row
        | {
            "object_name": names.get(row["object_id"], row["object_name"]),
            "account_name": names.get(account, row.get("account_name")),
            _CLIENT: client_of.get(account),
        }
        for account, of_account in incidents.items()
        for row in of_account
    ]
    return pl.LazyFrame(rows, {column.name: column.dtype for column in _COLUMNS})


def _passes(inputs: Inputs, days: pl.DataFrame, clients: pl.DataFrame) -> list[list[str]]:
    """The accounts in groups that fit in memory. A client's accounts stay together."""
    recent = inputs[REPORT.name].filter(pl.col(DAY) >= (days[DAY].min() or date.max))
    groups = (
        days.select(ACCOUNT)
        .unique()
        .join(recent.group_by(ACCOUNT).len().collect(), ACCOUNT, "left")
        .join(clients, ACCOUNT, "left")
        .group_by(pl.coalesce(_CLIENT, ACCOUNT).alias("group"))
        .agg(ACCOUNT, pl.sum("len"))
    )
    passes = groups.with_columns(pl.col("len").cum_sum() // _ROWS_PER_PASS)
    return (
        passes.explode(ACCOUNT, empty_as_null=False).group_by("len").agg(ACCOUNT)[ACCOUNT].to_list()
    )


def _verdicts(
    rule: Rule, measures: Measures, limits: pl.DataFrame
) -> dict[str, dict[str, dict[date, _Row]]]:
    """By account, object and day, the rows on which the rule opens or holds."""
    rows = (
        getattr(measures, rule.measure).lazy().join(limits.lazy(), ACCOUNT, maintain_order="left")
    )
    if "currency" not in rows.collect_schema():
        rows = rows.join(measures.currencies.lazy(), ACCOUNT, "left", maintain_order="left")
    for name, column in rule.columns.items():
        rows = rows.with_columns(column.alias(name))
    objects = measures.objects.lazy().select(ACCOUNT, "object_id", "object_type", "name")
    rows = (
        rows.with_columns(opens=rule.opens.fill_null(False))
        .filter(pl.col("opens") | rule.holds)
        .filter(pl.col("days_ago") <= (0 if rule.judges is Judges.NOW else JUDGED_DAYS))
        .join(objects, [ACCOUNT, "object_id"], "left", maintain_order="left")
        # Of an object's rows on one day, the first that opens is the one to tell.
        .sort("opens", descending=True, maintain_order=True)
    )
    found: dict[str, dict[str, dict[date, _Row]]] = defaultdict(lambda: defaultdict(dict))
    for row in rows.collect().iter_rows(named=True):
        found[row[ACCOUNT]][row["object_id"]].setdefault(row[DAY], row)
    return found


def _closing_days(rule: Rule, measures: Measures, watched: list[str]) -> dict[str, list[date]]:
    """By account, the days on which an incident can end. Turning its rule off ends it today."""
    is_today, is_whole = pl.col("days_ago") == 0, pl.col("is_whole")
    counts = {
        Judges.WHOLE_DAYS: is_whole,
        Judges.EVERY_DAY: is_whole | is_today,
        Judges.NOW: is_today,
    }[rule.judges] | (is_today & ~pl.col(ACCOUNT).is_in(watched))
    days = pl.col(DAY).filter(counts, pl.col("days_ago") <= JUDGED_DAYS)
    return dict(measures.calendar.group_by(ACCOUNT).agg(days).iter_rows())


def _follow(
    rule: Rule,
    verdicts: Mapping[str, Mapping[date, _Row]],
    closing_days: Sequence[date],
    incidents: list[_Row],
) -> None:
    """Brings one account's incidents of one rule up to date."""
    causes = [each for each in incidents if each["rule"] in rule.yields_to]
    latest = {each["object_id"]: each for each in incidents if each["rule"] == rule.name}
    for object_id in sorted({*verdicts, *latest}):
        rows, incident = verdicts.get(object_id, {}), latest.get(object_id)
        opening = sorted(day for day, row in rows.items() if row["opens"])
        clear = [day for day in closing_days if day not in rows]
        while True:
            if incident is None or incident["closed_on"]:
                since = incident["closed_on"] if incident else date.min
                days = (day for day in opening if day >= since)
                first = next(
                    (d for d in days if not _is_explained(rule, rows[d], clear, causes)), None
                )
                if first is None:
                    break
                if not (incident and incident["opened_on"] == first):
                    incidents.append(incident := {"opened_on": first})
                incident["seen_on"] = first
            # Later figures may clear the newest day. An earlier one is not judged twice, or a
            # fault that Meta is slow to make good would close and open again each day.
            after = (
                d
                for d in clear
                if d > incident["seen_on"] or d == closing_days[-1] == incident["seen_on"]
            )
            incident["closed_on"] = end = next(after, None)
            if shown := [day for day in opening if incident["seen_on"] <= day < (end or date.max)]:
                incident |= _described(rule, rows[shown[-1]])
            if end is None:
                break


def _is_explained(rule: Rule, row: _Row, clear: Sequence[date], causes: Sequence[_Row]) -> bool:
    """Whether another incident is the cause of this day's figures."""
    day = row[DAY]
    end = next((each for each in clear if each > day), date.max)
    return any(
        cause["campaign_id"] in (None, row.get("campaign_id"))
        # A state such as a block may have begun long before a sync saw it.
        and cause["opened_on"] <= (end if RULES[cause["rule"]].judges is Judges.NOW else day)
        and day - timedelta(rule.days - 1) <= (cause["closed_on"] or date.max)
        for cause in causes
    )


def _described(rule: Rule, row: _Row) -> _Row:
    account, object_id = row[ACCOUNT], row["object_id"]
    kind = row["object_type"] or _KINDS.get(rule.measure, "account")
    name = row["name"] or object_id
    words = {key: _one_line(value) for key, value in (row | {"name": name}).items()}
    return {
        **{
            key: row.get(key)
            for key in (ACCOUNT, "object_id", "campaign_id", "seen", "expected", "unit")
        },
        "rule": rule.name,
        "severity": rule.severity,
        "object_type": kind,
        "object_name": name,
        "seen_on": row[DAY],
        "message": rule.message.format(**words),
        "url": _ADS_MANAGER + _PAGES.get(kind, "campaigns?act={}").format(account, object_id),
    }


def _one_line(value: object) -> object:
    """Names and reasons are other people's text, which may hold line breaks and control codes."""
    if not isinstance(value, str):
        return "" if value is None else value
    return "".join(each if each.isprintable() else " " for each in value[:_LONGEST_TEXT])


_COLUMNS = (
    ACCOUNT_ID_COLUMN,
    Column("account_name", pl.String(), "The account's name today."),
    CLIENT,
    Column("rule", pl.String(), f"One of {', '.join(f'`{name}`' for name in RULES)}."),
    Column("severity", pl.String(), f"`{URGENT}` or `{NOTICE}`."),
    Column("object_type", pl.String(), "`account`, `campaign`, `ad_set`, `ad` or `client`."),
    Column(
        "object_id", pl.String(), "The object's id. A client has its name, under its first account."
    ),
    Column("object_name", pl.String(), "The object's name."),
    Column("campaign_id", pl.String(), "The object's campaign; null for an account or a client."),
    Column("opened_on", pl.Date(), "The incident's first day, in the account's time zone."),
    Column("closed_on", pl.Date(), "The day on which it was over; null while it is open."),
    Column("seen_on", pl.Date(), "The last day that broke the rule, which the figures are for."),
    Column(
        "seen", pl.Float64(), "What was seen. A count or an amount of currency, in `unit`", NO_SUM
    ),
    Column(
        "expected",
        pl.Float64(),
        "What was usual, planned or needed. A count or an amount of currency, in `unit`",
        NO_SUM,
    ),
    Column("unit", pl.String(), "Such as `impressions`, `purchases` or the account's currency."),
    Column("message", pl.String(), "What happened, in plain sentences on one line."),
    Column("url", pl.String(), "The object's page in Ads Manager."),
)
