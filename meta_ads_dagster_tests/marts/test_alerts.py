"""Each rule of `ad_alerts`, on one plain account whose right answers can be worked out by hand."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest

from meta_ads_dagster.catalog.derived import LOADED_DAYS
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.marts.alerts import incidents
from meta_ads_dagster_tests.marts.frames import build, built_from

TODAY = date(2027, 3, 21)
USUAL = {"spend": 100, "impressions": 10_000, "link_clicks": 200, "purchases": 20}
NOTHING = dict.fromkeys(USUAL, 0)


def ago(days, hour=None):
    day = TODAY - timedelta(days)
    return day if hour is None else datetime.combine(day, time(hour), UTC)


class Account:
    """Two ads in one ad set and campaign, with the `USUAL` figures on each of 60 days."""

    def __init__(self, id_="1", currency="USD", **config):
        self.id, self.config, self.stored = id_, config, None
        self.days = {(ad, ago(n)): dict(USUAL) for ad in "ab" for n in range(1, 61)}
        self.not_whole, self.changes, self.lag, self.pacing = set(), [], [], []
        on = {"status": "ACTIVE", "created_time": ago(99, 0), "updated_time": ago(99, 0)}
        self.objects = {key: {"id": key, "name": key.upper(), **on} for key in "csab"}
        for ad in "ab":
            self.objects[ad] |= {"campaign_id": "c", "adset_id": "s"}
        self.own = {"name": "Shop", "account_status": 1, "currency": currency}

    def set(self, *days_ago, ads="ab", **figures):
        for ad in ads:
            for n in days_ago:
                self.days.setdefault((ad, ago(n)), dict(NOTHING)).update(figures)
        return self

    def edit(self, id_, attribute, days_ago, old, new, **more):
        at = ago(days_ago, 12)
        self.objects[id_] |= {attribute: new, "updated_time": at}
        self.changes.append(
            {"object_id": id_, "attribute": attribute, "old_value": old, "new_value": new}
            | {"old_seen_at": ago(days_ago, 6), "changed_at": at, "seen_at": ago(days_ago, 18)}
            | {"old_updated_time": ago(99, 0), "object_name": id_.upper(), **more}
        )
        return self

    def tables(self, today):
        rows = [
            {"ad_id": ad, "adset_id": "s", "campaign_id": "c", "date_start": day, **figures}
            | {"spend": Decimal(figures["spend"]), "results": figures["purchases"]}
            | {"purchases_action_type": "purchase", "result_indicator": "actions:purchase"}
            for (ad, day), figures in self.days.items()
            if figures["spend"] and day <= today
        ]
        read = {"currency_divisor": 100, "_read_at": datetime.combine(today, time(3), UTC)}
        whole = {today - timedelta(n) for n in range(1, 90)} - self.not_whole
        tables = {
            "basic_ad_report": rows,
            "ad_performance_daily": rows,
            "ad_accounts": [self.own | read],
            "campaigns": [self.objects["c"]],
            "ad_sets": [self.objects["s"]],
            "ads": [self.objects["a"], self.objects["b"]],
            "object_changes": self.changes,
            "conversion_lag": self.lag,
            "budget_pacing_daily": self.pacing,
            LOADED_DAYS: [{"date_start": day} for day in whole],
        }
        usual = {"account_id": self.id, "_is_listed": True}
        return {name: [usual | row for row in rows] for name, rows in tables.items()}

    def alerts(self, days_ago=0, others=(), **more):
        """Builds the table as of that day, on top of the rows of the last build."""
        config = load_settings(self.config).table("ad_alerts")
        each = [account.tables(ago(days_ago)) for account in (self, *others)]
        rows = {name: [row for one in each for row in one[name]] for name in each[0]} | more
        loaded = pl.LazyFrame(rows.pop(LOADED_DAYS)).select("account_id", "date_start")
        stored = {}
        for name, own in rows.items():
            schema = config.inputs[name].table.schema
            needed = config.table.needs[name]
            stored[name] = pl.LazyFrame(own, {column: schema[column] for column in needed})
        kept = {} if self.stored is None else {"ad_alerts": self.stored.lazy()}
        self.stored = built_from(config, stored, **{LOADED_DAYS: loaded}, **kept)
        return self.stored

    def found(self, days_ago=0, **more):
        """Each incident's rule, and how many days ago it opened and closed."""
        rows = self.alerts(days_ago, **more).select("rule", "opened_on", "closed_on").rows()
        return [(rule, (TODAY - a).days, b and (TODAY - b).days) for rule, a, b in rows]

    def rules(self, *days_ago, **more):
        """Each incident's rule and whether it is open, after a build on each of these days."""
        found = [self.found(each, **more) for each in days_ago or [0]][-1]
        return [(rule, closed is None) for rule, _, closed in found]

    def with_lag(self, one, two):
        shares = {"known_after_1_day": one, "known_after_2_days": two, "known_after_7_days": 1.0}
        self.lag = [{"action_type": "purchase", **shares}]
        return self


def test_an_ordinary_account_has_none():
    assert Account().found() == []


def test_a_stop_opens_once_closes_by_itself_and_stays():
    account = Account().set(45, 44, 43, **NOTHING)
    assert account.found(45) == []
    assert account.found(44) == account.found(43) == [("delivery_stopped", 45, None)]
    assert account.stored.select("severity", "seen", "expected").row(0) == ("urgent", 0, 20_000)
    assert account.found(42) == account.found(0) == [("delivery_stopped", 45, 42)]


def test_a_stop_that_outlasts_its_baseline_is_one_incident():
    account = Account().set(*range(2, 41), **NOTHING)
    for days_ago in (39, 25, 12, 2):
        assert account.found(days_ago) == [("delivery_stopped", 40, None)]
    assert account.found() == [("delivery_stopped", 40, 1)]


def test_a_day_that_is_not_whole_is_not_judged():
    account = Account().set(1, **NOTHING)
    account.not_whole = {ago(1)}
    assert account.found() == []


def test_a_weekday_that_is_always_idle_is_no_stop():
    assert Account().set(*range(1, 61, 7), **NOTHING).found() == []


def test_a_small_account_may_be_idle_by_chance():
    assert Account().set(*range(1, 61), impressions=100).set(1, **NOTHING).found() == []


@pytest.mark.parametrize("ids", ["c", "s", "ab"])
@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_pause_is_no_incident(ids, is_resumed):
    account = Account().set(4, 3, 2, 1, **NOTHING)
    for id_ in ids:
        account.edit(id_, "status", 4, "ACTIVE", "PAUSED")
        if is_resumed:
            account.edit(id_, "status", 1, "PAUSED", "ACTIVE")
    assert account.found() == []


def test_a_pause_of_one_ad_does_not_excuse_the_other():
    account = Account().set(2, 1, **NOTHING).edit("a", "status", 3, "ACTIVE", "PAUSED")
    assert account.found() == [("delivery_stopped", 2, None)]


def test_a_pause_between_two_syncs_is_no_incident():
    account = Account().set(3, 2, **NOTHING)
    account.edit("c", "other", 1, None, None, old_seen_at=ago(5, 3))
    assert account.found() == []


def test_an_edit_does_not_excuse_a_stop_that_goes_on():
    account = Account().set(2, 1, **NOTHING)
    account.objects["c"]["updated_time"] = ago(0, 1)
    assert account.found() == [("delivery_stopped", 2, None)]


def test_a_pause_beside_an_ad_that_rests_on_weekends_is_no_stop():
    account = Account().set(*(n for n in range(1, 61) if ago(n).weekday() > 4), ads="b", **NOTHING)
    account.set(3, 2, 1, ads="a", **NOTHING).edit("a", "status", 4, "ACTIVE", "PAUSED")
    assert account.found() == []


def test_a_restart_that_never_delivers_is_a_stop():
    account = Account().set(*range(1, 25), **NOTHING).edit("c", "status", 25, "ACTIVE", "PAUSED")
    account.edit("c", "status", 4, "PAUSED", "ACTIVE")
    assert account.found() == [("delivery_stopped", 3, None)]


@pytest.mark.parametrize(
    ("status", "age", "is_found"), [("ACTIVE", 4, 1), ("DISAPPROVED", 4, 1), ("ACTIVE", 20, 0)]
)
def test_a_new_ad_that_never_delivers_in_place_of_the_old_is_a_stop(status, age, is_found):
    account = Account().set(3, 2, 1, **NOTHING)
    new = account.objects["a"] | dict.fromkeys(("created_time", "updated_time"), ago(age, 12))
    for id_ in "ab":
        account.edit(id_, "status", 4, "ACTIVE", "PAUSED")
    ads = account.tables(TODAY)["ads"]
    ads.append(ads[0] | new | {"id": "n", "effective_status": status})
    assert account.found(ads=ads) == [("delivery_stopped", 3, None)] * is_found


def test_a_stop_may_begin_slowly_and_leave_a_trickle():
    account = Account()
    for n in range(1, 15):
        account.set(n, impressions=max(int(10_000 * 0.7 ** (15 - n)), 150))
    assert account.found(6) == account.found() == [("delivery_stopped", 8, None)]


@pytest.mark.parametrize(("late", "expected"), [(8, [(8, 7), (3, 2)]), (4, [(3, 2)])])
def test_a_stop_on_a_day_that_loads_late_is_kept_once(late, expected):
    account = Account().set(late, 3, **NOTHING)
    account.not_whole = {ago(late)}
    account.found(1)
    account.not_whole = set()
    assert [days for _, *days in account.found()] == list(map(list, expected))


def test_the_incidents_of_an_excluded_account_close():
    account = Account().set(2, 1, **NOTHING)
    account.found(1)
    account.config = {"exclude_accounts": [1]}
    assert account.rules() == [("delivery_stopped", False)]


def times(factor):
    return {name: int(figure * factor) for name, figure in USUAL.items()}


def test_an_account_that_wakes_is_compared_with_its_former_spend():
    account = Account().set(*range(70, 80), **USUAL).set(*range(2, 61), **NOTHING)
    assert account.found() == []
    assert account.set(1, **times(50)).alerts().select("rule", "expected").rows() == [
        ("spend_spike", 200)
    ]


def test_the_end_of_a_long_pause_is_no_spike():
    account = Account().set(*range(1, 61), ads="b", **times(0.2))
    account.set(*range(2, 20), ads="a", **NOTHING).edit("a", "status", 20, "ACTIVE", "PAUSED")
    assert account.edit("a", "status", 1, "PAUSED", "ACTIVE").found() == []


def test_a_spike_stays_open_shows_its_peak_and_is_told_again_if_it_multiplies():
    account = Account().set(*range(2, 8), **times(3)).set(6, **times(4))
    assert account.rules(6, 2) == [("spend_spike", True)]
    assert account.stored.select("seen", "expected", "stake").row(0) == (800, 200, 3)
    account.set(1, **times(50))
    assert account.found() == [("spend_spike", 7, 1), ("spend_spike", 1, None)]


@pytest.mark.parametrize(("purchases", "is_dead"), [(0, 1), (20, 0)])
def test_a_spike_neither_hides_nor_feigns_dead_tracking(purchases, is_dead):
    account = Account().with_lag(1.0, 1.0).set(2, 1, **times(30) | {"purchases": purchases})
    assert account.rules() == [("conversions_stopped", True)] * is_dead + [("spend_spike", True)]


def test_pausing_the_ad_that_sells_is_no_dead_tracking():
    account = Account().with_lag(1.0, 1.0).set(*range(1, 61), ads="b", purchases=0)
    account.set(2, 1, ads="a", **NOTHING).edit("a", "status", 3, "ACTIVE", "PAUSED")
    assert account.found() == []


@pytest.mark.parametrize(("leads", "is_found"), [(0, 1), (2, 0)])
def test_rare_kinds_that_stop_together_add_up(leads, is_found):
    account = Account().set(*range(1, 61), purchases=2, leads=2, leads_action_type="purchase")
    rows = account.with_lag(1.0, 1.0).set(1, purchases=0, leads=leads).alerts()
    assert ["missing: purchases, leads." in text for text in rows["message"]] == [True] * is_found


def test_tracking_that_is_nearly_dead_is_one_incident():
    account = Account().with_lag(1.0, 1.0)
    for n, count in zip(range(14, 0, -1), [1, 2, 4, 1, 0, 5, 2, 1, 4, 1, 2, 3, 1, 2], strict=True):
        account.set(n, purchases=0).set(n, ads="a", purchases=count)
    assert account.rules(13, 7, 0) == [("conversions_stopped", True)]


def test_a_kind_that_stops_later_is_a_new_incident():
    account = Account().with_lag(1.0, 1.0).set(*range(21, 61), add_to_carts=60)
    account.set(*range(1, 21), add_to_carts=0).set(*range(1, 7), purchases=0).found(10)
    assert account.found() == [("conversions_stopped", 20, 6), ("conversions_stopped", 6, None)]


def test_a_grace_period_hides_neither_a_stop_nor_the_block_that_follows():
    account = Account().set(2, 1, **NOTHING)
    account.own["account_status"] = 9
    assert account.rules(4, 1) == [("account_blocked", True), ("delivery_stopped", True)]
    account.own["account_status"] = 2
    assert account.found()[:2] == [("account_blocked", 4, 0), ("account_blocked", 0, None)]


def test_an_answer_without_a_status_closes_nothing():
    blocked, rejected = Account(), Account()
    for days_ago, status, verdict in ((3, 2, "DISAPPROVED"), (2, None, None)):
        blocked.own["account_status"], rejected.objects["a"]["effective_status"] = status, verdict
        assert blocked.found(days_ago) == [("account_blocked", 3, None)]
        assert rejected.found(days_ago) == [("ad_rejected", 3, None)]


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        (0, [("spend_cap_near", 5, 0), ("spend_cap_near", 0, None)]),
        (50_000, [("delivery_stopped", 2, None), ("spend_cap_near", 5, None)]),
    ],
)
def test_a_stop_under_a_near_cap_is_told_once(left, expected):
    account = Account().set(2, 1, **NOTHING)
    account.own |= {"spend_cap": 10**6, "amount_spent": 10**6 - 50_000}
    account.found(5)
    account.own["amount_spent"] = 10**6 - left
    assert account.found() == expected


def test_ads_that_are_rejected_alike_are_one_incident_until_they_are_long_idle():
    account = Account().set(*range(1, 41), **NOTHING)
    for id_ in "ab":
        account.objects[id_]["effective_status"] = "DISAPPROVED"
    assert account.alerts(40)["message"].item() == (
        "Meta has rejected the ad A and 1 more of its campaign, which spent 1,400 USD in their "
        "last week. It gives no reason."
    )
    assert account.rules() == [("ad_rejected", False)]


@pytest.mark.parametrize(
    ("attribute", "old", "new", "factor"),
    [("daily_budget", 200, 140, 0), ("lifetime_budget", 50_000, 55_000, 10)],
)
def test_an_edit_that_is_too_small_is_not_the_cause(attribute, old, new, factor):
    amounts = {"old_amount": Decimal(old), "new_amount": Decimal(new), "actor_name": "Ann"}
    account = Account().set(1, **times(factor)).edit("c", attribute, 6, "1", "2", **amounts)
    account.objects["c"][attribute] = 100 * new
    assert "Ann" not in account.alerts()["message"].item()


@pytest.mark.parametrize(("id_", "column"), [("c", "stop_time"), ("s", "end_time")])
def test_an_ended_schedule_is_no_incident(id_, column):
    account = Account().set(2, 1, **NOTHING)
    account.objects[id_][column] = ago(2, 0)
    assert account.found() == []


@pytest.mark.parametrize(("days_ago", "spend", "is_found"), [(0, 221, 1), (1, 221, 1), (1, 219, 0)])
def test_a_spike_is_called_even_today(days_ago, spend, is_found):
    account = Account().set(days_ago, spend=spend, impressions=25_000, purchases=50)
    assert account.found() == [("spend_spike", days_ago, None)] * is_found


def test_a_budget_edit_is_named_with_who_made_it():
    account = Account().set(1, spend=1000, purchases=200)
    amounts = {"old_amount": Decimal(200), "new_amount": Decimal(2000), "actor_name": "Ann"}
    account.edit("c", "daily_budget", 1, "200.00", "2000.00", **amounts)
    account.objects["c"]["daily_budget"] = 200_000
    assert account.alerts()["message"].item() == (
        "Spend has jumped: 2,000 USD on 2027-03-20, where about 200 a day is usual. "
        "Ann changed the daily budget of C from 200.00 to 2000.00 on 2027-03-20."
    )


@pytest.mark.parametrize(
    ("lag", "idle_days", "expected"),
    [
        (None, 3, []),
        (None, 4, [("conversions_stopped", 4, None)]),
        ((0.8, 0.9), 1, [("conversions_stopped", 1, None)]),
        ((0.0, 0.1), 2, []),
    ],
)
def test_late_conversions_are_allowed_for(lag, idle_days, expected):
    account = Account().with_lag(*lag) if lag else Account()
    assert account.set(*range(1, idle_days + 1), purchases=0).found() == expected


def test_conversions_are_not_judged_while_their_table_lags_behind_the_report():
    account = Account().with_lag(1.0, 1.0)
    rows = account.set(1, spend=3, purchases=0).tables(TODAY)["ad_performance_daily"]
    assert account.set(1, **USUAL).found(ad_performance_daily=rows) == []


def test_a_blocked_account_is_one_incident_whatever_follows_from_it():
    account = Account().with_lag(1.0, 1.0).set(3, 2, 1, **NOTHING)
    account.own |= {"account_status": 2, "disable_reason": 3, "spend_cap": 5, "amount_spent": 4}
    account.objects["a"]["effective_status"] = "WITH_ISSUES"
    rows = account.alerts().select("rule", "message").rows()
    assert rows == [("account_blocked", "The account is disabled. Meta's reason: payment risk.")]
    account.own |= {"account_status": 1, "spend_cap": 0}
    account.objects["a"]["effective_status"] = "ACTIVE"
    assert account.set(0, **USUAL).found() == [("account_blocked", 0, 0)]


@pytest.mark.parametrize(("cap", "is_found"), [(0, 0), (1_060_100, 0), (1_060_000, 1), (10**6, 1)])
def test_a_cap_is_near_with_three_days_left(cap, is_found):
    account = Account()
    account.own |= {"spend_cap": cap, "amount_spent": 10**6}
    assert account.found() == [("spend_cap_near", 0, None)] * is_found


@pytest.mark.parametrize(
    ("idle_days", "status", "is_found"), [(3, "ACTIVE", 1), (8, "ACTIVE", 0), (3, "PAUSED", 0)]
)
def test_a_rejected_ad_counts_if_it_has_spent_lately(idle_days, status, is_found):
    account = Account().set(*range(1, idle_days + 1), ads="a", **NOTHING)
    feedback = json.dumps({"global": {"Claims": "Too\nbold {0}."}})
    account.objects["a"] |= {"effective_status": "DISAPPROVED", "ad_review_feedback": feedback}
    account.objects["a"]["status"] = status
    message = (
        "Meta has rejected the ad A, which spent 700 USD in its last week. "
        "Its reason: Claims: Too bold {0}."
    )
    url = "https://adsmanager.facebook.com/adsmanager/manage/ads?act=1&selected_ad_ids=a"
    assert account.alerts().select("message", "url").rows() == [(message, url)] * is_found


@pytest.mark.parametrize(("ads", "expected"), [("a", ["creative_fatigue"]), ("ab", [])])
def test_an_ad_tires_only_beside_the_others(ads, expected):
    account = Account().set(*range(1, 8), ads=ads, link_clicks=80)
    assert account.alerts()["rule"].to_list() == expected


def test_dearer_results_are_a_notice():
    rows = Account().with_lag(1.0, 1.0).set(*range(1, 8), purchases=8).alerts()
    assert rows.select("rule", "severity", "object_id", "seen", "expected").rows() == [
        ("cost_per_result_rise", "notice", "c", 12.5, 5)
    ]


@pytest.mark.parametrize(("budget", "expected"), [(250, []), (600, ["budget_off_pace"])])
def test_a_budget_that_is_not_spent_is_off_pace(budget, expected):
    account = Account()
    account.objects["s"]["daily_budget"] = 100 * budget
    paced = {"holder_id": "s", "daily_budget": Decimal(budget), "is_budget_certain": True}
    account.pacing = [paced | {"date_start": ago(n)} for n in range(12)]
    assert account.alerts()["rule"].to_list() == expected


@pytest.mark.parametrize(
    ("terms", "days_left"),
    [
        ({"daily_budget": 20_000, "end_time": ago(-2, 12)}, [2]),
        ({"daily_budget": 20_000, "end_time": ago(-9, 12)}, []),
        ({"lifetime_budget": 10**7, "budget_remaining": 30_000, "end_time": ago(-9, 12)}, [1.5]),
    ],
)
def test_a_budget_ends_with_its_schedule_or_its_money(terms, days_left):
    account = Account()
    account.objects["s"] |= terms
    rows = account.alerts().select("rule", "seen").rows()
    assert rows == [("budget_ending", each) for each in days_left]


@pytest.mark.parametrize(("spent", "is_found"), [(0.2, 1), (0.3, 0), (0.8, 1)])
def test_a_lifetime_budget_is_off_pace_beside_its_schedule(spent, is_found):
    account = Account()
    account.objects["s"]["lifetime_budget"] = 10**7
    shares = {"lifetime_share_spent": spent, "lifetime_share_elapsed": 0.5}
    account.pacing = [shares | {"holder_id": "s", "date_start": ago(1)}]
    assert account.rules() == [("budget_off_pace", True)] * is_found
    assert account.stored["stake"].to_list() == [1] * is_found  # It is the only budget.


def client(budget, **more):
    return {"clients": {"Acme": {"accounts": [1, 2], "monthly_budget": budget}}, **more}


@pytest.mark.parametrize(("budget", "is_found"), [(10_000, 1), (12_000, 0), (15_000, 1)])
def test_a_clients_month_is_forecast_over_all_its_accounts(budget, is_found, monkeypatch):
    monkeypatch.setattr(incidents, "_ROWS_PER_PASS", 1)
    others = [Account("2"), Account("3").set(1, **NOTHING)]
    rows = Account(**client(budget)).alerts(others=others)
    assert rows.select("rule", "client", "seen", "expected").rows() == [
        *[("client_budget_off_pace", "Acme", 31 * 400, budget)] * is_found,
        ("delivery_stopped", None, 0, 20_000),
    ]


@pytest.mark.parametrize("budget", [100, 200])
def test_a_clients_incident_never_passes_to_its_accounts_next_client(budget):
    account, other = Account(**client(100)), [Account("2")]
    assert account.found(20, others=other) == []  # On the first, the month that is over is no news.
    account.found(5, others=other)
    account.config = {"clients": {"Globex": {"accounts": [1], "monthly_budget": budget}}}
    rows = account.alerts().select("client", "object_id", "seen", "closed_on").sort("client")
    assert rows.rows() == [("Acme", "Acme", 31 * 400, TODAY), ("Globex", "Globex", 31 * 200, None)]


def test_a_clients_month_needs_every_account_and_one_currency():
    assert Account(**client(100)).found() == []
    assert Account(**client(100)).found(others=[Account("2", "EUR")]) == []
    assert Account(**client(100, exclude_accounts=[2])).alerts()["seen"].item() == 31 * 200
    rates = [
        {"account_id": id_, "date_start": ago(n), "reporting_currency": "EUR"}
        | {"exchange_rate": Decimal(rate)}
        for id_, rate in (("1", "0.5"), ("2", "1"))
        for n in range(40)
    ]
    account = Account(**client(100, reporting_currency="EUR"))
    rows = account.alerts(others=[Account("2", "EUR")], exchange_rates=rates)
    assert rows.select("seen", "unit").rows() == [(31 * 300, "EUR")]


@pytest.mark.parametrize(
    ("everyones", "own", "is_found"),
    [
        ("off", None, 0),
        ("Off", "ON", 1),
        ({"factor": 4}, None, 0),
        ({"factor": 4}, {"Factor": "2.9"}, 1),
        ({"factor": 4}, {"min_impressions": 5}, 0),
        (None, False, 0),
    ],
)
def test_a_client_overrides_the_thresholds(everyones, own, is_found):
    clients = {"Acme": {"accounts": [1], "watch": {"spend_spike": own}}}
    account = Account(watch={"spend_spike": everyones}, clients=clients)
    assert len(account.set(1, spend=300, purchases=60).found()) == is_found


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"watch": {"spend_spikes": "off"}}, "no rule spend_spikes.*spend_spike"),
        ({"watch": {"spend_spike": 4}}, "must be on, off.*factor"),
        ({"watch": {"spend_spike": {"facter": 4}}}, "no threshold facter.*factor"),
        ({"watch": {"delivery_stopped": {"drop": 90}}}, "drop must be above 0 and below 1"),
        ({"watch": {"spend_spike": {"factor": "nan"}}}, "factor: 'nan' is not a plain number"),
        (client("20.000"), "monthly_budget.*not a plain number"),
        (client("20,000"), "monthly_budget.*not a plain number"),
        (client(0), "monthly_budget.*greater than 0"),
    ],
)
def test_a_mistake_in_the_settings_is_named(config, said):
    with pytest.raises(SettingsError, match=said):
        load_settings(config)


@pytest.mark.parametrize(("syncs", "expected"), [(18, []), (30, [("purchase", 0.4, 0.7, 0.9)])])
def test_the_lag_is_learned_from_the_versions_of_the_totals(syncs, expected):
    known = {1: 4, 2: 7, 5: 9, 10: 10}
    versions = [
        {"date_start": ago(n), "actions": [{"action_type": "purchase", "value": count}]}
        | {"__START_AT": ago(n - age, 3), "__END_AT": ago(n - end, 3) if end <= n else None}
        for n in range(1, syncs)
        for (age, count), end in zip(known.items(), [2, 5, 10, 99], strict=True)
        if age <= n
    ]
    rows = build("conversion_lag", account_totals=versions)
    assert rows.drop("account_id").rows() == expected
