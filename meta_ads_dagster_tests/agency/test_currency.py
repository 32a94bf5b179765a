"""One reporting currency, against totals that are worked out from the stand-in's own figures."""

import io
import zipfile
from collections import Counter
from datetime import date, timedelta
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import polars as pl
import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.ledger.events import Cause, Failure
from meta_ads_dagster.marts.currency import RATE, daily_rates
from meta_ads_dagster.sync.published_rates import RatesError, read_ecb_rates

DAILY = "ad_performance_daily"
CURRENCIES = ("USD", "JPY", "EUR", "AUD")
PER_EURO = {"USD": Decimal("1.25"), "JPY": Decimal(160), "AUD": Decimal("1.6"), "EUR": Decimal(1)}
HISTORY = "Date,USD,JPY,CYP,\n2027-03-15,1.28,160,N/A,\n2027-03-12,1.25,N/A,N/A,\n"


def zipped(text):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("eurofxref-hist.csv", text)
    return content.getvalue()


@pytest.fixture
def ecb(request):
    """A server on loopback. `body` is its answer; None is an outage."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(503 if server.body is None else 200)
            self.end_headers()
            self.wfile.write(server.body or b"")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.requests = zipped(HISTORY), 0
        server.url = f"http://127.0.0.1:{server.server_port}/{id(request)}.zip"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_ecbs_rates_are_crossed_and_never_made_up(ecb):
    friday, monday = date(2027, 3, 12), date(2027, 3, 15)
    assert read_ecb_rates(ecb.url, "USD", ["EUR", "JPY", "VND", "CYP"]) == {
        (friday, "EUR"): Decimal("1.25"),
        (monday, "EUR"): Decimal("1.28"),
        (monday, "JPY"): Decimal("0.008"),
    }
    with pytest.raises(RatesError, match="VND"):
        read_ecb_rates(ecb.url, "VND", ["USD"])
    assert ecb.requests == 1


@pytest.mark.parametrize(
    "body",
    [None, b"<html>", zipped(HISTORY)[:-30], zipped(""), zipped("Date,USD\n2027-03-12,x\n")],
    ids=["outage", "page", "cut short", "empty", "no number"],
)
def test_a_bad_answer_of_the_ecb_is_an_error(ecb, body):
    ecb.body = body
    with pytest.raises(RatesError):
        read_ecb_rates(ecb.url, "EUR", ["USD"])


def test_a_rate_lasts_five_days_and_a_day_without_one_is_null():
    first, currencies = date(2027, 3, 12), {"1": "USD", "2": "EUR", "3": "VND"}
    days = pl.LazyFrame(
        {"account_id": id_, "account_currency": code, "date_start": first + timedelta(days=n)}
        for id_, code in currencies.items()
        for n in range(-1, 7)
    )
    rate = {"exchange_rate_date": first, "account_currency": "USD", "exchange_rate": Decimal("0.8")}
    rows = daily_rates(days, pl.LazyFrame(rate).cast({"exchange_rate": RATE}), "EUR").collect()
    usd, eur, vnd = (rows.filter(account_id=id_) for id_ in currencies)

    assert usd["exchange_rate"].to_list() == [None, *[Decimal("0.8")] * 6, None]
    assert usd["exchange_rate_date"].to_list() == [None, *[first] * 6, None]
    assert eur["exchange_rate"].to_list() == [1] * 8
    assert vnd["exchange_rate"].to_list() == [None] * 8


@pytest.mark.slow
def test_each_clients_total_in_one_currency(make_workspace, ecb):
    tables = ["basic_ad_report", "ad_accounts", "campaigns", "ads", DAILY, "ad_directory"]
    workspace = make_workspace(accounts=4, ads=2, days=14, tables=tables)
    ids = workspace.world.account_ids
    clients = {"Acme": ids[:2], "Globex": ids[2:]}
    workspace.configure(
        clients=clients, reporting_currency="EUR", exchange_rates="rates.csv", ecb_url=ecb.url
    )
    weekdays = [day for n in range(-1, 20) if (day := workspace.day(n)).weekday() < 5]
    rates = {
        (day, code): 1 / PER_EURO[code] * (100 + day.day) / 100
        for day in weekdays
        for code in ("USD", "JPY", "AUD")
    }

    def write_rates():
        lines = (f"{day},{code},{rate}" for (day, code), rate in rates.items())
        (workspace.folder / "rates.csv").write_text("\n".join(["date,currency,rate", *lines]))

    def assert_totals(rate_of):
        expected = Counter()
        for name, accounts in clients.items():
            for account in accounts:
                for row in workspace.world.true_insights(account):
                    day = date.fromisoformat(row["date_start"])
                    weekday = day - timedelta(days=max(day.weekday() - 4, 0))
                    rate = rate_of(weekday, CURRENCIES[ids.index(account)])
                    expected[name] += round(Decimal(row["spend"]) * rate, 6)
        query = f"SELECT client, sum(spend_reporting) FROM {DAILY} GROUP BY client"
        assert dict(MetaAds().sql(query).iter_rows()) == expected

    def doubts_of(client):
        return MetaAds().export(client, client, format="parquet").warnings

    def in_euros(day, code):
        return 1 if code == "EUR" else rates[day, code]

    # Without the yen, only that account's amounts are null, and the sync says so.
    yen = {key: rates.pop(key) for key in list(rates) if key[1] == "JPY"}
    write_rates()
    result = MetaAds().sync()
    failures = [event for event in result.events if isinstance(event, Failure)]
    assert {(f.table_path, f.account_id, f.cause) for f in failures} == {
        ("exchange_rates", ids[1], Cause.RATES)
    }
    assert (result.ok, result.errors) == (False, [])
    unconverted = workspace.table(DAILY).filter(pl.col("spend_reporting").is_null())
    assert unconverted.equals(workspace.table(DAILY).filter(account_currency="JPY"))
    assert doubts_of("Globex") == []
    [doubt] = doubts_of("Acme")
    assert doubt.startswith(
        f"Failed: exchange_rates; account {ids[1]}, {workspace.world.first_day}"
    )

    # An added rate, and a corrected one from before the lookback, need no call to Meta.
    rates |= yen | {(weekdays[8], "USD"): Decimal("0.5")}
    write_rates()
    workspace.sync("--tables", "exchange_rates")
    assert (workspace.meta.calls, ecb.requests) == ([], 0)
    assert_totals(in_euros)
    assert doubts_of("Acme") == []
    workspace.run("status", "--strict")
    budgets = workspace.table("ad_directory").drop_nulls("campaign_daily_budget")
    assert budgets.height > budgets["campaign_daily_budget_reporting"].null_count() == 0

    # A slip in the file leaves the stored rates as they are.
    (workspace.folder / "rates.csv").write_text("date,currency,rate\nsoon,USD,1")
    assert "row 2" in workspace.sync("--tables", DAILY, status=1)
    assert_totals(in_euros)

    lines = (
        f"{day},{','.join(str(PER_EURO[c]) for c in ('USD', 'JPY', 'AUD'))}," for day in weekdays
    )
    ecb.body = zipped("\n".join(["Date,USD,JPY,AUD,", *lines]))
    workspace.configure(reporting_currency="USD", exchange_rates=None)
    workspace.sync("--tables", DAILY)
    assert (workspace.meta.calls, ecb.requests) == ([], 1)
    assert_totals(lambda _, code: PER_EURO["USD"] / PER_EURO[code])
    assert set(workspace.table("ad_directory")["reporting_currency"]) == {"USD"}
    workspace.run("status", "--strict")


@pytest.mark.slow
def test_rates_reach_an_account_that_was_only_imported(make_workspace):
    workspace = make_workspace(ads=1, days=2, tables=["basic_ad_report", DAILY])
    workspace.configure(reporting_currency="USD", exchange_rates="rates.csv")
    rates = "date,currency,rate\n2020-01-01,{}".format
    (workspace.folder / "rates.csv").write_text(rates("GBP,1"))
    workspace.sync()
    export = workspace.folder / "export"
    export.mkdir()
    (export / "basic_ad.csv").write_text("date,account_id,ad_id,spend\n2020-01-01,555,7,10")
    (export / "account_history.csv").write_text("id,currency\n555,CHF")
    (error,) = MetaAds().import_history("fivetran", export).errors
    assert "CHF" in error
    assert "CHF" in workspace.run("status")

    (workspace.folder / "rates.csv").write_text(rates("CHF,1.5"))
    workspace.sync("--tables", "exchange_rates")
    assert workspace.table(DAILY).filter(account_id="555")["spend_reporting"].to_list() == [15]
    assert "CHF" not in workspace.run("status", "--strict")
