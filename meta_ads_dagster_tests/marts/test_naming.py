"""Names become columns."""

import random
from decimal import Decimal

import polars as pl
import pytest

from meta_ads_dagster import MetaAds
from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.config.load import load_settings
from meta_ads_dagster.marts.naming import tidy_names

DAILY, DIRECTORY = "ad_performance_daily", "ad_directory"
TABLES = ["basic_ad_report", "campaigns", "ad_sets", "ads", DAILY, DIRECTORY]
ANY_ORDER = "(?:(?:fmt-(?P<a>[^_]*)|hook-(?P<b>[^_]*)|who-(?P<c>[^_]*))_?)+"


def parts(naming, campaign, ad_set=None, ad=None):
    convention = load_settings({"naming": naming}).naming_of(None)
    names = {"campaign_name": campaign, "adset_name": ad_set, "ad_name": ad}
    row = pl.DataFrame([names], dict.fromkeys(names, pl.String))
    return row.with_columns(tidy_names()).with_columns(convention.values).row(0)[3:]


@pytest.mark.parametrize(
    ("patterns", "name", "expected"),
    [
        ("{a}_{b}_{c}", "Leads_MOF_DE_Broad_2026-11-03", ("Leads", "MOF", "DE_Broad_2026-11-03")),
        ("{a} | {b} | {c}", "ABO | LEADS | 2026-11-03", ("ABO", "LEADS", "2026-11-03")),
        ("{a} | {b}", "  ABO  |\u00a0LEADS ", ("ABO", "LEADS")),
        ("{a}|{b}", "ABO | LEADS", ("ABO", "LEADS")),
        ("{a} - {b} - {c}", "Anti-scale - Q4 - Kettle - X", ("Anti-scale", "Q4", "Kettle - X")),
        ("{_} \u2013 {a} \u2013 {b}", "11/3/26 \u2013 BOF \u2013 FR", ("BOF", "FR")),
        (ANY_ORDER, "who-ana_fmt-video_hook-price", ("video", "price", "ana")),
        (ANY_ORDER, "hook-price", (None, "price", None)),
        ("K-({a})_N-({b})", "K-(Tea_Time)_N-(2)", ("Tea_Time", "2")),
        (["meta_v1_{a}_{b}", "meta_v2_{b}_{_}_{a}"], "META_v2_kettle_eu_de", ("de", "kettle")),
        (r"^\d{8}_(?P<a>[^_]+)(_[^_]+){5}$", "20261103_emea_b2b_demo_a_b_c", ("emea",)),
        (r"^\d{8}_(?P<a>[^_]+)(_[^_]+){5}$", "20261103_emea_b2b", (None,)),
        (["{a}_{b}_{c}", "{a}_{b}"], "DE_Kettle", ("DE", "Kettle", None)),
        (["{a}_{b}_{c}", "{a}_{d}"], "DE_Kettle_Xmas", ("DE", "Kettle", "Xmas", None)),
        (["{a} | {b} | {c}", "{a} | {c}"], "Broad | Women", ("Broad", None, "Women")),
        (r"(?P<a>.+)-(?P<b>q\d-\d+)$", "tea-pro-sale-q4-2026", ("tea-pro-sale", "q4-2026")),
        ("{a}_{b}_{c}", "DE_black-friday_25-44", ("DE", "black-friday", "25-44")),
        ("{a}_{b}_{c}", "DE__Kettle", ("DE", None, "Kettle")),
        ("{a}-{_}", "042-Riverside autumn push", ("042",)),
        ("(?i)(?<Funnel>prospecting|retargeting)", "New Prospecting test", ("Prospecting",)),
        ("{a} | {b} | {c}", "test_final_3", (None, None, None)),
        ("[{a}][{b}] {c}", "[BR][COLD] Kettle", ("BR", "COLD", "Kettle")),
        (["{a}_{b} - Copy{_}", "{a}_{b}"], "DE_Kettle - Copy 2", ("DE", "Kettle")),
        ("{ Market }, {b}; .*", "DE, x; .*", ("DE", "x")),
        ("{a}_{b}", "first\nline_second", ("first line", "second")),
        ("{a}_{b}", "O\u0308ST_x", ("\u00d6ST", "x")),
        (["{a} | {b} | {c}", "{a} | {b}"], "TOF | | x", ("TOF", None, "x")),
        (["{a} | {b} | {c}", "{a} | {b}"], "TOF|DE |", ("TOF", "DE", None)),
        ("[{a}][{b}] {_}", "[BR] [COLD]", ("BR", "COLD")),
        ("{a} / {b}", "11/3/26 / BOF", ("11/3/26", "BOF")),
        ("{a}_{b}", None, (None, None)),
    ],
)
def test_the_first_pattern_that_fits_gives_the_parts(patterns, name, expected):
    assert parts({"campaign": patterns}, name) == expected


def test_a_name_made_from_parts_gives_them_back():
    rng = random.Random(29)
    for _ in range(40):
        separators = rng.choices(["_", " | ", " - ", ".", "*", "\\", ")(", "$", "/"], k=3)
        words = ["".join(rng.choices("abÉß09+?'\"%", k=rng.randint(1, 5))) for _ in range(4)]
        pattern, name = (
            "".join(map("".join, zip(each, [*separators, ""], strict=True)))
            for each in (["{a}", "{b}", "{c}", "{d}"], words)
        )
        assert parts({"campaign": pattern}, name) == tuple(words)


@pytest.mark.parametrize(
    ("name", "expected"), [("ger_x", "DE"), ("de_x", "DE"), ("fr_x", "fr"), ("x", "other")]
)
def test_aliases_take_any_letter_case_and_can_give_a_default(name, expected):
    aliases = {"Market": {"GER": "DE", "": "other"}}
    patterns = ["{market}_{_}", "(?P<market>)"]
    assert parts({"campaign": patterns, "aliases": aliases}, name) == (expected,)


def test_the_lowest_level_that_has_a_value_gives_a_shared_column():
    naming = {"campaign": "{market}_{theme}", "ad_set": "{market} | {age}", "ad": "{theme}:{_}"}
    assert parts(naming, "EU_Sale", "DE | 25", "untidy") == ("DE", "Sale", "25")


@pytest.mark.parametrize(
    ("naming", "message"),
    [
        ({"campaign": "funnel_market"}, "needs placeholders in braces"),
        ({"campaign": "{funnel}_{market"}, "has a { without its other brace"),
        ({"campaign": "{theme} {format {_}"}, "has a { without its other brace"),
        ({"campaign": "{theme} format}"}, "has a } without its other brace"),
        ({"campaign": "{a}{b}"}, "nothing between them"),
        ({"campaign": "{a}_{A}"}, "duplicate capture group name"),
        ({"campaign": "{ad type}_{b}"}, "{ad type} cannot be a column"),
        ({"campaign": "(?P<_read_at>.*)"}, "cannot be a name"),
        ({"campaign": "(?P<A>x)|(?P<a>y)"}, "differ only in letter case"),
        ({"campaign": "(?P<a>x)(?=y)"}, "look-around"),
        ({"campaign": [{"funnel": None}]}, "needs quotes"),
        ({"campaign": [f"{n}{{a}}" for n in range(51)]}, "over 50 patterns"),
        ({"campaign": "{spend}_{b}"}, "naming: ad_performance_daily already has a column spend"),
        ({"ad": "{landing_url}_{b}"}, "naming: ad_directory already has a column landing_url"),
        ({"adset": "{a}"}, "Did you mean ad_set?"),
        ({"ad": "{market}", "aliases": {"markt": {"a": "b"}}}, "Did you mean market?"),
    ],
)
def test_a_mistake_is_named(naming, message):
    with pytest.raises(SettingsError) as error:
        load_settings({"naming": naming})
    assert message in str(error.value)


def name_campaigns(workspace, account, name):
    for campaign in workspace.world.true_objects(account, "campaigns"):
        workspace.world.edit(account, campaign["id"], name=name)


@pytest.mark.slow
def test_columns_follow_patterns_clients_and_renames_with_no_call(make_workspace):
    workspace = make_workspace(accounts=3, ads=2, days=4, steady=True, tables=TABLES)
    shop, agency, untidy = workspace.world.account_ids
    for account, name in {shop: "TOF_GER_Sale_2", agency: "BOF | FR", untidy: "test"}.items():
        name_campaigns(workspace, account, name)
    workspace.sync()

    def found(table, *columns):
        rows = workspace.table(table).select("account_id", *columns).unique().rows()
        return {account: tuple(values) for account, *values in sorted(rows)}

    workspace.configure(
        naming={"campaign": "{funnel}_{market}_{theme}", "aliases": {"market": {"ger": "DE"}}},
        clients={"Acme": {"accounts": [agency], "naming": {"campaign": "{stage} | {market}"}}},
    )
    workspace.sync("--tables", f"{DAILY},{DIRECTORY}")
    assert workspace.meta.calls == []
    columns = ("funnel", "market", "theme", "stage")
    expected = {
        shop: ("TOF", "DE", "Sale_2", None),
        agency: (None, "FR", None, "BOF"),
        untidy: (None, None, None, None),
    }
    assert found(DAILY, *columns) == found(DIRECTORY, *columns) == expected
    assert (
        workspace.table(DAILY)["spend"].sum() == workspace.table("basic_ad_report")["spend"].sum()
    )

    name_campaigns(workspace, untidy, "MOF_IT_Tea")
    workspace.sync()
    assert found(DAILY, *columns)[untidy] == ("MOF", "IT", "Tea", None)

    workspace.configure(naming={"campaign": "{_}_{country}_{_}"}, clients=None)
    workspace.sync("--tables", DAILY)
    assert found(DAILY, "country") == {shop: ("GER",), agency: (None,), untidy: ("IT",)}
    assert "funnel" not in workspace.table(DAILY).columns


def test_a_sync_warns_of_each_pattern_that_fits_no_name(make_workspace):
    workspace = make_workspace(ads=1, days=2, tables=TABLES, naming={"ad": "{theme}_{_}"})
    workspace.world.edit(workspace.account, workspace.ad, name="Kettle video")
    assert workspace.sync().count("The column theme is empty") == 1

    workspace.configure(naming={"ad": "{theme}-{_}"})
    assert "under the naming pattern '{theme}-{_}'" in workspace.sync("--tables", DAILY)

    workspace.configure(naming={"ad": "{theme} {_}"})
    assert "is empty" not in workspace.sync() + workspace.run("status")
    assert set(workspace.table(DAILY)["theme"]) == {"Kettle"}


def test_check_gives_the_share_that_fits_and_the_largest_misfits(make_workspace):
    naming = {"ad": "{format}_{hook}"}
    workspace = make_workspace(ads=3, days=3, steady=True, tables=TABLES, naming=naming)
    world, account = workspace.world, workspace.account
    assert "naming: The lake has no spend" in workspace.run("check")
    spends = {"video_price": 2000, "test": 400, "final": 600}
    for ad, (name, spend) in zip(world.ad_ids(account), spends.items(), strict=True):
        world.edit(account, ad, name=name)
        for back in range(3):
            world.restate_spend(account, ad, workspace.day(back), Decimal(spend))
    workspace.sync()

    def message():
        return next(
            (r.grade, r.message) for r in MetaAds().check().results if "naming" in r.subject
        )

    assert message() == (
        "warning",
        "66.6% of the last 90 days' spend in USD fits a pattern. "
        "The largest names that do not: 'final' (1,800), 'test' (1,200).",
    )
    workspace.configure(naming={"ad": ["{format}_{hook}", "{format}"]})
    assert message() == ("ok", "100% of the last 90 days' spend in USD fits a pattern.")
