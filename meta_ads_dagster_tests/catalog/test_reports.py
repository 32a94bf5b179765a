import polars as pl
import pytest

from meta_ads_dagster.catalog.breakdowns import nearest_combinations
from meta_ads_dagster.catalog.choices import CatalogError
from meta_ads_dagster.catalog.report_options import configure_report, custom_report
from meta_ads_dagster.catalog.reports import REPORTS

BASIC = REPORTS["basic_ad_report"]
HOUR = "hourly_stats_aggregated_by_advertiser_time_zone"


def comment(report, name):
    return next(column.description for column in report.columns if column.name == name)


def test_columns_and_request_follow_from_the_grain():
    report = custom_report("r", level="adset", breakdowns=["age", "body_asset"], fields=["cpc"])

    assert " ".join(report.schema) == (
        "insight_id breakdown_hash date_start date_stop account_id account_currency campaign_id "
        "adset_id adset_name age body_asset_id body_asset_text spend impressions cpc "
        "_read_at _is_retained report_month"
    )
    assert " ".join(report.fields) == (
        "date_start date_stop account_id account_currency campaign_id adset_id adset_name "
        "spend impressions cpc"
    )
    assert report.entity_column == "adset_id"
    assert report.description.startswith("One row per ad set, day, age and body_asset.")


def test_a_report_over_all_days_has_no_month():
    assert "report_month" not in custom_report("r", time_increment="all_days").schema


def test_options_as_people_type_them_give_the_same_report():
    typed = custom_report(
        "r", level=" Ad", breakdowns=["AGE ", "age"], time_increment="07", windows=["7D_Click"]
    )
    assert typed == custom_report("r", breakdowns=["age"], time_increment=7, windows=["7d_click"])


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        (["placement"], ("publisher_platform", "platform_position")),
        (["publisher_platform", "placement"], ("publisher_platform", "platform_position")),
        (["dma"], ("comscore_market",)),
        (["impression_device"], ("publisher_platform", "impression_device")),
        (["age", "gender", "country"], ("age", "gender", "country")),
    ],
)
def test_aliases_are_resolved_and_combinations_left_to_meta(typed, sent):
    assert custom_report("r", breakdowns=typed).breakdowns == sent


def test_default_fields_leave_out_what_the_level_or_breakdown_forbids():
    everything = set(custom_report("r").fields)

    assert {"ad_name", "adset_name", "campaign_name", "purchase_roas"} < everything
    by_campaign = custom_report("r", level="campaign")
    assert everything - set(by_campaign.fields) == {"ad_id", "ad_name", "adset_id", "adset_name"}
    hourly = custom_report("r", breakdowns=[HOUR])
    assert everything - set(hourly.fields) == {"reach", "frequency", "video_play_actions"}
    by_image = custom_report("r", breakdowns=["image_asset"])
    assert (
        " ".join(by_image.metrics) == "campaign_name adset_name reach clicks actions action_values"
    )


@pytest.mark.parametrize(
    ("breakdown", "adds_up", "feature", "months"),
    [
        ("age", True, None, 37),
        ("product_id", False, None, 37),
        ("dma", False, "comscore", 37),
        ("impression_device", True, "impression_device", 37),
        (HOUR, True, None, 13),
        ("frequency_value", False, "frequency_value", 6),
    ],
)
def test_limits_of_a_breakdown(breakdown, adds_up, feature, months):
    report = custom_report("r", breakdowns=[breakdown])
    assert (report.adds_up, report.opt_in_feature) == (adds_up, feature)
    assert report.history_months == months


def test_only_a_breakdown_makes_reach_short_lived():
    fields = ["reach", "clicks", "cpp", "unique_clicks", "cost_per_unique_click"]

    assert custom_report("r", fields=fields).short_lived_fields == ()
    by_age = custom_report("r", breakdowns=["age"], fields=fields)
    assert set(by_age.short_lived_fields) == set(fields) - {"clicks"}


def test_the_definition_changes_only_with_what_must_not_be_mixed():
    def definition(**options):
        return custom_report("r", **{"breakdowns": ["age", "gender"], **options}).definition

    assert definition() == (
        "level=ad breakdowns=age,gender action_breakdowns=action_type time_increment=1 "
        "action_columns=struct"
    )
    for same in ({"breakdowns": ["gender", "age"]}, {"fields": ["cpp"]}, {"windows": ["1d_ev"]}):
        assert definition(**same) == definition()


def test_selected_columns_keep_what_identifies_and_checks_a_row():
    report = configure_report(
        REPORTS["asset_link_url_report"], fields=["cpp"], include_columns=["CPP", "ad_id"]
    )

    assert " ".join(report.fields) == (
        "date_start date_stop account_id campaign_id adset_id ad_id spend impressions cpp"
    )
    assert [name for name in report.schema if "asset" in name] == ["link_url_asset_id"]
    without = configure_report(BASIC, exclude_columns=["reach", "ad_name"])
    assert set(BASIC.fields) - set(without.fields) == {"reach", "ad_name"}


def test_action_lists_take_each_form():
    def actions(report, form):
        return configure_report(report, action_columns=form).schema["actions"]

    numbers = dict.fromkeys(["value", "7d_click", "1d_view"], pl.Float64)
    assert actions(REPORTS["action_reactions_report"], "struct") == pl.List(
        pl.Struct({"action_type": pl.String, "action_reaction": pl.String, **numbers})
    )
    assert actions(BASIC, "json") == pl.List(pl.String)
    assert actions(BASIC, "map") == pl.Map(pl.String, pl.Float64)


def test_comments_give_the_unit_and_say_what_may_be_summed():
    assert comment(BASIC, "spend").endswith("In the account's currency; may be summed.")
    assert comment(BASIC, "reach").endswith("distinct people; do not sum.")
    assert comment(BASIC, "ctr").endswith("A percentage; do not sum.")
    assert "within one action type, never across types." in comment(BASIC, "actions")
    assert "need not match the total" in comment(REPORTS["action_product_id_report"], "spend")
    assert "a total beside its parts" in comment(REPORTS["action_reactions_report"], "actions")


@pytest.mark.parametrize(
    ("options", "option", "words"),
    [
        ({"level": "ad_set"}, "level", "nearest is 'adset'"),
        ({"breakdowns": ["contry"]}, "breakdowns", "nearest is 'country'"),
        ({"action_breakdowns": ["reaction"]}, "action_breakdowns", "is 'action_reaction'"),
        ({"windows": ["14d_click"]}, "action_attribution_windows", "nearest is '1d_click'"),
        ({"windows": ["28d_view"]}, "action_attribution_windows", "retired.*'1d_view'"),
        ({"action_report_time": "mix"}, "action_report_time", "nearest is 'mixed'"),
        ({"time_increment": 0}, "time_increment", "from 1 to 90"),
        ({"time_increment": 91}, "time_increment", "from 1 to 90"),
        ({"time_increment": True}, "time_increment", "from 1 to 90"),
        ({"time_increment": "hourly"}, "time_increment", HOUR),
        ({"fields": ["impresions"]}, "fields", "nearest is 'impressions'"),
        ({"fields": ["wish_bid"]}, "fields", "wrong spend"),
        ({"fields": ["labels"]}, "fields", "retired"),
        ({"fields": ["age"]}, "fields", "is a breakdown"),
        ({"fields": ["ad_name"], "level": "campaign"}, "fields", "Use level 'ad'"),
    ],
)
def test_a_mistake_in_a_custom_report_names_its_option_and_cure(options, option, words):
    with pytest.raises(CatalogError, match=words) as error:
        custom_report("r", **options)
    assert error.value.option == option


@pytest.mark.parametrize(
    ("options", "option", "words"),
    [
        ({"exclude_columns": ["spend"]}, "exclude_columns", "'spend' always stays"),
        ({"exclude_columns": ["adset_id"]}, "exclude_columns", "'adset_id' always stays"),
        ({"include_columns": ["action"]}, "include_columns", "nearest is 'actions'"),
        ({"include_columns": [], "exclude_columns": []}, "exclude_columns", "not both"),
        ({"action_columns": "maps"}, "action_columns", "nearest is 'map'"),
        ({"action_columns": "map"}, "action_columns", "action_reaction.*collide"),
    ],
)
def test_a_mistake_in_a_tables_options_names_its_option_and_cure(options, option, words):
    with pytest.raises(CatalogError, match=words) as error:
        configure_report(REPORTS["action_reactions_report"], **options)
    assert error.value.option == option


@pytest.mark.parametrize(
    ("refused", "nearest"),
    [
        (["age", "gender", "country"], [("age", "gender"), ("country",)]),
        (["platform_position"], [("publisher_platform", "platform_position")]),
        (["zip"], []),
    ],
)
def test_nearest_combinations(refused, nearest):
    assert nearest_combinations(refused) == nearest
