"""`python -m benchmarks.alerts`: prints the table of this folder's README.md.

Each account is synced at 03:00 on its own clock, when Meta knows the least of yesterday's
conversions. Four weeks of syncs come first, and then a quarter is scored. False alarms are counted
in the accounts without incidents. The two common rules judge yesterday's figure in one direction
only, and their alarms on consecutive days count as one.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from statistics import median

import polars as pl

from benchmarks.alerts.agency import FIRST_SYNC, KINDS, QUARTER, Agency, Incident
from benchmarks.alerts.lake import Lake
from meta_ads_dagster.marts.alerts.incidents import Watch, Watched, ad_alerts
from meta_ads_dagster.marts.alerts.rules import RULES, URGENT

TUNING_SEEDS, REPORTED_SEEDS = (1, 2, 3, 101, 102), (201, 202)
_OURS, _Z, _WEEKDAYS = _METHODS = ("These rules", "z-score of 3", "75% from 3 weekdays")
_CLIENT_RULE, _CLIENT_KIND = "client_budget_off_pace", "A month ends 15% off its budget"
_ONE_DAY = timedelta(1)
_SPEND, _RESULTS = pl.sum("spend"), pl.sum("results")
# For the common rules: by rule, the object, its daily figure, and 1 if a rise is bad or else -1.
_FIGURES = {
    "delivery_stopped": ("account_id", pl.sum("impressions"), -1),
    "spend_spike": ("account_id", _SPEND, 1),
    "conversions_stopped": ("account_id", _RESULTS, -1),
    "creative_fatigue": ("ad_id", pl.sum("link_clicks") / pl.sum("impressions"), -1),
    "cost_per_result_rise": ("campaign_id", _SPEND / _RESULTS.clip(1), 1),
}

Alarms = dict[tuple[str, str, str, str], set[date]]
"""By method, rule, account and object, the days after which the sync had an alarm open."""


@dataclass
class Score:
    quarters: int = 0
    delays: dict[tuple[str, str], list[int | None]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """By method and kind of incident, the days from its first whole day to its alarm."""
    false_alarms: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By method and rule."""
    further_urgent: int = 0
    """Urgent alerts that opened during an incident, besides its own."""

    def add(self, agency: Agency, alarms: Alarms, spend: pl.DataFrame) -> None:
        self.quarters += len(agency.quiet)
        off_budget = list(_months_off_budget(agency, spend))
        for each in (*agency.incidents, *off_budget):
            for method in _METHODS if each.rule in _FIGURES else [_OURS]:
                days = alarms[method, each.rule, each.account, each.object_id]
                found = min((day for day in days if each.first <= day <= each.last), default=None)
                self.delays[method, each.kind].append(found and (found - each.first).days)
        for (method, rule, account, object_id), days in alarms.items():
            for day in (day for day in days if day - _ONE_DAY not in days and day >= QUARTER[0]):
                during = [
                    each
                    for each in (off_budget if rule == _CLIENT_RULE else agency.incidents)
                    if each.account == account and each.first <= day <= each.last
                ]
                if account in agency.quiet:
                    self.false_alarms[method, rule] += not during
                elif method == _OURS and RULES[rule].severity == URGENT:
                    self.further_urgent += any(
                        (e.rule, e.object_id) != (rule, object_id) for e in during
                    )


def simulate(accounts: int, seed: int) -> tuple[Agency, Alarms, pl.DataFrame]:
    agency, alarms = Agency(accounts, seed), defaultdict(set)
    lake, ids = Lake(agency.world), agency.world.account_ids
    table = ad_alerts(Watch(clients={a: Watched([a], {}, agency.monthly_budgets[a]) for a in ids}))
    stored, today = pl.DataFrame(schema=table.schema), FIRST_SYNC
    while today <= QUARTER[1] + _ONE_DAY:
        for account in ids:
            agency.set_clock(account, today, 3)
            lake.sync(account)
            agency.live(account, today)
        if today >= QUARTER[0]:
            inputs = lake.inputs(table, today) | {table.name: stored.lazy()}
            stored = table.build(inputs).select(table.schema.names()).collect()
            open_ = stored.filter(pl.col("closed_on").is_null()).select(
                "rule", "account_id", "object_id"
            )
            ours = ((_OURS, *row) for row in open_.iter_rows())
            for key in (*ours, *_common_alarms(lake.ad_days, today - _ONE_DAY)):
                alarms[key].add(today - _ONE_DAY)
        today += _ONE_DAY
    return agency, alarms, lake.ad_days


def _common_alarms(ad_days: pl.DataFrame, day: date) -> Iterator[tuple[str, str, str, str]]:
    ago, figure = (day - pl.col("date_start")).dt.total_days(), pl.col("figure").fill_nan(None)
    fortnight, weekdays = (
        figure.filter(ago.is_between(1, 14)),
        figure.filter(ago.is_in([7, 14, 21])),
    )
    for rule, (id_, measure, sign) in _FIGURES.items():
        days = ad_days.filter(ago.is_between(0, 21)).group_by(
            "account_id", "date_start", object_id=id_
        )
        seen = figure.filter(ago == 0).first()
        # A paused account has no rows, so neither rule raises an alarm for it.
        verdicts = (
            days.agg(figure=measure)
            .group_by("account_id", "object_id")
            .agg(
                (sign * (seen - fortnight.mean()) > 3 * fortnight.std()).alias(_Z),
                (sign * (seen - weekdays.mean()) > 0.75 * weekdays.mean()).alias(_WEEKDAYS),
            )
        )
        for method in (_Z, _WEEKDAYS):
            for row in verdicts.filter(method).iter_rows():
                yield method, rule, *row[:2]


def _months_off_budget(agency: Agency, ad_days: pl.DataFrame) -> Iterator[Incident]:
    day = pl.col("date_start")
    months = ad_days.filter(day.is_between(*QUARTER)).group_by(
        "account_id", first=day.dt.month_start(), last=day.dt.month_end()
    )
    for account, first, last, spend in months.agg(_SPEND).iter_rows():
        if abs(spend / agency.monthly_budgets[account] - 1) >= 0.15:
            yield Incident(_CLIENT_KIND, _CLIENT_RULE, account, account, first, last)


def report(score: Score) -> str:
    def found(method: str, kinds: Iterable[str], *, first_day: bool = False) -> str:
        delays = [delay for kind in kinds for delay in score.delays[method, kind]]
        hits = [delay for delay in delays if delay is not None and not (first_day and delay)]
        return f"{len(hits) / len(delays):.0%}" if delays else "none staged"

    def false(method: str, rules: Iterable[str]) -> str:
        return f"{sum(score.false_alarms[method, rule] for rule in rules) / score.quarters:.2f}"

    def line(title: str, kinds: list[str], rules: list[str]) -> list[str]:
        delays = [delay for kind in kinds for delay in score.delays[_OURS, kind]]
        late = median([delay for delay in delays if delay is not None] or [float("nan")])
        ours = [
            found(_OURS, kinds, first_day=True),
            found(_OURS, kinds),
            f"{late:g}",
            false(_OURS, rules),
        ]
        theirs = (
            f"{found(m, kinds, first_day=True)}, {found(m, kinds)}, {false(m, rules)}"
            if _FIGURES.keys() >= set(rules)
            else ""
            for m in (_Z, _WEEKDAYS)
        )
        return [title, str(len(delays)), *ours, *theirs]

    rule_of = {kind: rule for kind, (rule, _) in KINDS.items()} | {_CLIENT_KIND: _CLIENT_RULE}
    lines = [
        ["Rule and incident", "Staged", "First day", "Found", "Delay", "False", _Z, _WEEKDAYS],
        ["---", *["---:"] * 7],
        *(line(f"`{rule}`: {kind.lower()}", [kind], [rule]) for kind, rule in rule_of.items()),
    ]
    urgent = [rule for rule in RULES if RULES[rule].severity == URGENT]
    on_figures = [rule for rule in urgent if rule in _FIGURES]
    for title, rules in (
        ("**The three urgent rules on figures**", on_figures),
        ("**All urgent rules**", urgent),
    ):
        lines.append(line(title, [kind for kind in KINDS if rule_of[kind] in rules], rules))
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return (
        f"{table}\n\nFalse alarms are per account and quarter, in {score.quarters} simulated "
        f"accounts. Further urgent alerts during an incident: {score.further_urgent}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.alerts")
    hint = f"default: {REPORTED_SEEDS}. The rules were tuned on {TUNING_SEEDS}"
    parser.add_argument("seeds", nargs="*", type=int, default=REPORTED_SEEDS, help=hint)
    parser.add_argument("--accounts", type=int, default=80, help="for each seed")
    options, score = parser.parse_args(), Score()
    for seed in options.seeds:
        score.add(*simulate(options.accounts, seed))
    print(report(score))


if __name__ == "__main__":
    main()
