"""`meta-ads report --out`, on a lake that the stand-in has filled."""

import html
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pypdfium2
import pytest
from PIL import Image

from meta_ads_dagster import MetaAds
from meta_ads_dagster.tools.report.formats import NoPdf, as_pdf
from meta_ads_dagster.tools.report.period import Period
from meta_ads_dagster.tools.report.sources import ReportLake, open_for_reports
from meta_ads_dagster_tests import bad_answers as bad
from meta_ads_dagster_tests.marts.frames import march

pytestmark = pytest.mark.slow

TABLES = ["ad_accounts", "basic_ad_report", "ad_performance_daily"]
WEEK = (march(8), march(14))
NAMES = ("Acme", "Bolt/Co", "Crane")
RATES = {"USD": Decimal("0.9"), "JPY": Decimal("0.006"), "GBP": Decimal("1.2")}


def agency(make_workspace, *, days=18, now=datetime(2027, 3, 17, 9, tzinfo=UTC), **of_each):
    """Clients in Los Angeles, Tokyo and Berlin, each with its own currency."""
    workspace = make_workspace(accounts=3, ads=2, days=days, steady=True, now=now, tables=TABLES)
    ids = workspace.world.account_ids
    clients = {name: {"accounts": [id_], **of_each} for name, id_ in zip(NAMES, ids, strict=True)}
    workspace.configure(clients=clients)
    return workspace


def edit_client(workspace, name, **changes):
    clients = workspace.config["clients"]
    workspace.configure(clients=clients | {name: clients[name] | changes})


def spend(workspace, number, first=WEEK[0], last=WEEK[1]):
    account = workspace.world.account_ids[number]
    return workspace.world.true_frame(account, since=first, until=last)["spend"].sum()


def pdf_pages(content):
    with pypdfium2.PdfDocument(content) as document:
        return [page.get_textpage().get_text_range() for page in document]


def read(workspace, name):
    return html.unescape((workspace.folder / name).read_text(encoding="utf-8"))


def test_each_client_gets_a_file_of_its_own(make_workspace, monkeypatch):
    workspace = agency(make_workspace)
    workspace.sync()
    for chosen in ((), ("--client", "acme,crane")):
        assert "several clients" in workspace.run("report", "--out", "all.html", *chosen, status=2)
    workspace.run("report", "--out", "{client}.html", "--accounts", workspace.account, status=2)
    workspace.run("report", "--out", "chosen.html", "--accounts", workspace.account)

    # No sync follows these edits.
    Image.new("RGB", (90, 30), "red").save(workspace.folder / "logo.PNG")
    workspace.configure(agency={"name": "North & Star", "logo": "logo.PNG"})
    edit_client(workspace, "Acme", conversions={"demos": ["Book Demo"]}, report_by="theme")
    edit_client(workspace, "Acme", naming={"campaign": "{theme} {number}"})
    edit_client(workspace, "Crane", logo="meta_ads.yaml")
    output = workspace.run("report", "--out", "out/{client}.html", status=1)
    assert "Error: Crane: The logo" in output
    acme, bolt = read(workspace, "out/Acme.html"), read(workspace, "out/Bolt_Co.html")
    assert f"{spend(workspace, 0):,.2f} <small>USD" in acme
    assert f"{spend(workspace, 1):,.0f} <small>JPY" in bolt
    assert all(text in acme for text in ("By theme", "North & Star", "data:image/png"))
    assert not any(text in bolt for text in ("Acme", "USD", "theme"))
    arguments = ("report", "--out", "b.pdf", "--client", "Bolt/Co")
    assert "no column 'theme'" in workspace.run(*arguments, "--by", "theme", status=2)

    workspace.run(*arguments)
    pages = pdf_pages((workspace.folder / "b.pdf").read_bytes())
    assert f"{spend(workspace, 1):,.0f}" in pages[0]
    assert not pages[-1].startswith("About these figures")
    monkeypatch.setitem(sys.modules, "weasyprint", None)
    assert "meta-ads-dagster[pdf]" in workspace.run(*arguments, status=1)


def test_a_client_has_its_totals_in_its_own_currency(make_workspace):
    workspace = agency(make_workspace)
    lines = (f"{workspace.day(n)},{c},{rate}\n" for n in range(-2, 20) for c, rate in RATES.items())
    (workspace.folder / "rates.csv").write_text("date,currency,rate\n" + "".join(lines))
    both = {"accounts": workspace.world.account_ids[:2]}
    workspace.configure(
        clients={"Acme": both}, reporting_currency="EUR", exchange_rates="rates.csv"
    )
    workspace.sync()
    euros = spend(workspace, 0) * RATES["USD"] + spend(workspace, 1) * RATES["JPY"]
    for currency in (None, "EUR", "USD", "GBP"):
        edit_client(workspace, "Acme", currency=currency)
        MetaAds().report("acme.html", client="acme")
        total = euros / RATES.get(currency, 1)
        assert f"{total:,.2f} <small>{currency or 'EUR'}" in read(workspace, "acme.html")
    edit_client(workspace, "Acme", currency="CHF")
    MetaAds().report("acme.html", client="acme")
    assert "Some days have no exchange rate" in read(workspace, "acme.html")


def test_a_part_of_a_name_replaces_none_of_the_reports_own_columns(make_workspace):
    workspace = agency(make_workspace)
    workspace.configure(tables=[*TABLES, "campaigns"])
    for campaign in workspace.world.true_objects(workspace.account, "campaigns"):
        workspace.world.edit(workspace.account, campaign["id"], name="Reach_Gold_A_B")
    workspace.sync("--client", "acme")
    MetaAds().report("plain.html", client="acme")
    workspace.configure(naming={"campaign": "{objective}_{currency}_{read_on}_{group}"})
    MetaAds().report("named.html", client="acme")
    assert read(workspace, "named.html") == read(workspace, "plain.html")
    MetaAds().report("named.html", client="acme", by="currency")
    assert "<th>Gold" in read(workspace, "named.html")
    meta, period = MetaAds(), Period(*WEEK)
    state = open_for_reports(meta.settings, meta.lake)
    rows = ReportLake(state, [workspace.account], "Acme", datetime.now(UTC)).sources(period, None)
    assert all(each.startswith("OUTCOME_") for each in rows.performance.collect()["objective"])


def test_an_unreadable_table_stops_only_a_report_whose_totals_need_it(make_workspace, caplog):
    workspace = agency(make_workspace)
    workspace.configure(tables=[*TABLES, "conversion_lag"])
    workspace.sync("--client", "acme")
    for table, status in (("conversion_lag", 0), ("basic_ad_report", 1)):
        for file in (workspace.lake / table / "_delta_log").glob("*.json"):
            file.write_text("{")
        output = workspace.run("report", "--out", "a.html", "--client", "acme", status=status)
        assert table in (output if status else caplog.text)
    assert f"{spend(workspace, 0):,.2f} <small>USD" in read(workspace, "a.html")


def test_a_pdf_never_shows_a_box_for_a_character():
    # No font has this private symbol, or these Khitan letters.
    assert pdf_pages(as_pdf("<p>Sale\U0010fffd now</p>")) == ["Sale now"]
    with pytest.raises(NoPdf, match="No font on this machine"):
        as_pdf("<p>\U00018b00\U00018b01</p>")


def test_monday_morning_gives_the_week_that_is_ending(make_workspace):
    workspace = agency(make_workspace, now=datetime(2027, 3, 15, 6, tzinfo=UTC))
    workspace.sync()
    output = workspace.run("report", "--out", "{client}.html")
    assert output.count("for 2027-03-08 to 2027-03-14") == 3
    assert output.count("Warning: 14 March is not complete.") == 1
    assert "14 March is not complete, so these totals are too low." in read(workspace, "Acme.html")


def test_days_before_the_start_date_point_to_that_setting(make_workspace):
    workspace = agency(make_workspace)
    workspace.configure(start_date=march(11))
    workspace.sync()
    output = workspace.run("report", "--out", "acme.html", "--client", "acme")
    assert "Our figures start on 11 March." in output
    assert "start_date" in output
    assert "status" not in output


def test_a_missing_account_and_a_short_figure_are_named(make_workspace):
    workspace = agency(make_workspace)
    ids = workspace.world.account_ids
    workspace.configure(clients={"Acme": ids[:2], "Crane": ids[2:]})
    workspace.world.deny(ids[1])
    workspace.meta.fail_next(
        bad.without("action_values"),
        bad.ALWAYS,
        lambda call: bad.is_report(call) and call.account_id == ids[2],
    )
    workspace.sync(status=1)
    workspace.run("report", "--out", "{client}.html")
    acme, crane = read(workspace, "Acme.html"), read(workspace, "Crane.html")
    assert f"8 to 14 March are missing for account {ids[1]}, so these totals are too low." in acme
    purchases = workspace.world.true_purchases(ids[2]).items()
    value = sum(value for (_, day), (_, value) in purchases if march(8) <= day <= march(14))
    assert f"purchase value is {value:,.2f} EUR below Meta's own total" in crane
    assert not any(sign in acme + crane for sign in "▲▼")

    workspace.configure(exclude_accounts=ids[:2])
    assert MetaAds().report("acme.html", client="acme").ok
    assert f"{spend(workspace, 0):,.2f} <small>USD" in read(workspace, "acme.html")
