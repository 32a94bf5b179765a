"""`ad_alerts`: the rules' verdicts on the recent days, joined to the incidents that are stored."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import partial

import polars as pl

from meta_ads_dagster.catalog.derived import DerivedTable, Inputs
from meta_ads_dagster.catalog.table import ACCOUNT_ID_COLUMN, NO_SUM, Column, Grain
from meta_ads_dagster.marts.ad_days import REPORT
from meta_ads_dagster.marts.alerts.days import ACCOUNT, DAY, JUDGED_DAYS, calendar
from meta_ads_dagster.marts.alerts.measures import CODED_IDS, NEEDS, Measures
from meta_ads_dagster.marts.alerts.rules import NOTICE, RULES, URGENT, Judges, Row, Rule
from meta_ads_dagster.marts.clients import CLIENT
from meta_ads_dagster.wording import printable, short_digest

ALERTS = "ad_alerts"

Overrides = Mapping[str, bool | Mapping[str, float]]
"""By rule: whether it is on, or other values for some of its limits."""
_CLIENT = CLIENT.name
_ADS_MANAGER = "https://adsmanager.facebook.com/adsmanager/manage/"
_PAGES = {
    "campaign": "campaigns?act={}&selected_campaign_ids={}",
    "ad_set": "adsets?act={}&selected_adset_ids={}",
    "ad": "ads?act={}&selected_ad_ids={}",
}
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
            if is_on and account not in self.excluded_accounts:
                rows.append({ACCOUNT: account, **values})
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
        options=f"revision=3 {short_digest(repr(watch))}",
        grain=Grain.OBJECT,
        keeps_rows=True,
        given_days="trusted",
        built_together=tuple(
            tuple(client.accounts) for client in watch.clients.values() if client.monthly_budget
        ),
        needs=NEEDS,
        build=partial(_build, watch),
    )


def _build(watch: Watch, inputs: Inputs) -> pl.LazyFrame:
    clients, days = watch.accounts(), calendar(inputs)
    client_of = dict(clients.select(ACCOUNT, _CLIENT).iter_rows())
    incidents: dict[str, list[Row]] = defaultdict(list)
    for row in inputs[ALERTS].sort("opened_on").collect().to_dicts():
        incidents[row[ACCOUNT]].append(row)
    names: dict[str, str] = {}
    for accounts in _passes(inputs, days, clients):
        is_own = pl.col(ACCOUNT).is_in(accounts)
        own = {name: rows.filter(is_own).cast(CODED_IDS) for name, rows in inputs.items()}
        measures = Measures(own, days.filter(is_own).cast(CODED_IDS), clients.cast(CODED_IDS))
        names |= dict(measures.objects.select("object_id", "name").drop_nulls().iter_rows())
        for rule in RULES.values():
            limits = watch.limits(rule, accounts).cast(CODED_IDS)
            verdicts = _verdicts(rule, measures, limits)
            for account, ends in _closing_days(rule, measures, limits[ACCOUNT].to_list()).items():
                _follow_account(rule, verdicts[account], ends, incidents[account])
    rows = [
        row
        | {
            "object_name": names.get(row["object_id"], row["object_name"]),
            "account_name": names.get(account, row.get("account_name")),
            # A client's budget keeps the name that it had, which hides it from the account's next
            # client. The settings cannot show whether that is another one, or only a new name.
            _CLIENT: row["object_id"] if row["object_type"] == _CLIENT else client_of.get(account),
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
) -> dict[str, dict[str, dict[date, Row]]]:
    """By account, object and day, the rows on which the rule opens or holds."""
    rows = rule.measure(measures).lazy().join(limits.lazy(), ACCOUNT, maintain_order="left")
    # A measure's own `currency` comes first.
    rows = rows.join(measures.currencies.lazy(), ACCOUNT, "left", maintain_order="left")
    rows = rows.with_columns(pl.col("decimals").fill_null(2))
    for name, column in rule.columns.items():
        rows = rows.with_columns(column.alias(name))
    objects = measures.objects.lazy().select(ACCOUNT, "object_id", "object_type", "name")
    rows = (
        rows.with_columns(opens=rule.opens.fill_null(False))
        .filter(pl.col("opens") | rule.holds)
        .filter(pl.col("days_ago") <= (0 if rule.judges is Judges.NOW else JUDGED_DAYS))
        .join(objects, [ACCOUNT, "object_id"], "left", maintain_order="left")
        # If an object has several rows for a day, use the first that breaks the rule.
        .sort("opens", descending=True, maintain_order=True)
    )
    found: dict[str, dict[str, dict[date, Row]]] = defaultdict(lambda: defaultdict(dict))
    for row in rows.collect(engine="in-memory").iter_rows(named=True):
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


def _follow_account(
    rule: Rule,
    verdicts: Mapping[str, Mapping[date, Row]],
    closing_days: Sequence[date],
    incidents: list[Row],
) -> None:
    """Brings one account's incidents of one rule up to date."""
    causes = [i for i in incidents if i["rule"] in rule.yields_to and RULES[i["rule"]].explains(i)]
    by_object = defaultdict(list)
    for each in (each for each in incidents if each["rule"] == rule.name):
        by_object[each["object_id"]].append(each)
    for id_ in sorted({*verdicts, *by_object}):
        incidents += _follow(rule, verdicts.get(id_, {}), closing_days, by_object[id_], causes)


def _follow(
    rule: Rule,
    rows: Mapping[date, Row],
    closing_days: Sequence[date],
    stored: Sequence[Row],
    causes: Sequence[Row],
) -> list[Row]:
    """Takes one object through the days. Updates its stored incidents, and returns the new ones."""
    clear, new = [day for day in closing_days if day not in rows], list[Row]()
    for day in sorted({*rows, *clear}):
        incident, *doubles = [each for each in (*stored, *new) if _covers(each, day)] or [{}]
        if doubles:
            # A day that was judged late has led up to an incident that is known already.
            new = [each for each in new if each not in doubles]
        row = rows.get(day)
        if incident and (incident["closed_on"] or day < incident["seen_on"]):
            continue
        if row is None:
            # Later figures may clear the newest day. An earlier one is not judged twice, or a
            # fault that Meta is slow to make good would close and open again each day.
            if incident and (day > incident["seen_on"] or day == closing_days[-1]):
                incident["closed_on"] = day
        elif incident and not (row["opens"] and _replaces(rule, row, incident)):
            incident |= _described(rule, row) if _updates(rule, row, incident) else {}
        elif incident or (row["opens"] and not _is_explained(rule, row, clear, causes)):
            incident["closed_on"] = day
            # One that closed on the day on which it opened has this key, so it opens again.
            if not (opened := next((i for i in stored if i["opened_on"] == day), {})):
                new.append(opened)
            opened |= {"opened_on": day, "closed_on": None, **_described(rule, row)}
    return new


def _covers(incident: Row, day: date) -> bool:
    return bool(incident["opened_on"] <= day < (incident["closed_on"] or date.max))


def _replaces(rule: Rule, row: Row, incident: Row) -> bool:
    return row[DAY] > incident["opened_on"] and rule.is_worse(row, incident)


def _updates(rule: Rule, row: Row, incident: Row) -> bool:
    """Whether the incident is to show this day's figures. A week's move on with each whole day."""
    if rule.keeps_peak and row[DAY] > incident["seen_on"] and row["seen"] < incident["seen"]:
        return False
    is_known = rule.days > 1 and row["is_whole"] and None not in (row["seen"], row["expected"])
    return bool(row["opens"] or is_known)


def _is_explained(rule: Rule, row: Row, clear: Sequence[date], causes: Sequence[Row]) -> bool:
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


def _described(rule: Rule, row: Row) -> Row:
    account, object_id = row[ACCOUNT], row["object_id"]
    kind = row["object_type"] or rule.object_type
    name = row["name"] or object_id
    words = {key: _shortened(value) for key, value in (row | {"name": name}).items()}
    return {
        **{
            key: row.get(key)
            for key in (ACCOUNT, "object_id", "campaign_id", "seen", "expected", "unit")
        },
        "stake": row.get("stake", 1),
        "rule": rule.name,
        "severity": rule.severity,
        "object_type": kind,
        "object_name": name,
        "seen_on": row[DAY],
        "message": printable(rule.message.format(**words)),
        "url": _ADS_MANAGER + _PAGES.get(kind, "campaigns?act={}").format(account, object_id),
    }


def _shortened(value: object) -> object:
    """Names and reasons are other people's text, which may be of any length."""
    if not isinstance(value, str):
        return "" if value is None else value
    return value[:_LONGEST_TEXT]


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
    Column("seen_on", pl.Date(), "The day of the figures: the latest, or a spike's highest."),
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
    Column(
        "stake",
        pl.Float64(),
        "The spend at stake, where 1 is all that the account or client usually spends. A ratio",
        NO_SUM,
    ),
    Column("message", pl.String(), "What happened, in plain sentences on one line."),
    Column("url", pl.String(), "The object's page in Ads Manager."),
)
