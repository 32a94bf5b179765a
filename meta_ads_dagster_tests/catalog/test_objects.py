import polars as pl
import pytest

from meta_ads_dagster.catalog.choices import CatalogError
from meta_ads_dagster.catalog.object_table import configure_object
from meta_ads_dagster.catalog.objects import OBJECTS

ADS = OBJECTS["ads"]


def test_light_fields_leave_out_only_what_is_free_form():
    def heavy(table):
        return set(table.fields) - set(table.light_fields)

    assert heavy(ADS) == {"tracking_specs", "conversion_specs", "creative_asset_groups_spec"}
    assert heavy(OBJECTS["ad_sets"]) == {"attribution_spec", "promoted_object", "targeting"}


def test_fields_that_meta_lacks_are_not_asked_for():
    assert "creative_id" not in ADS.fields
    assert "currency_divisor" not in OBJECTS["ad_accounts"].fields
    assert "account_id" not in OBJECTS["ad_videos"].fields
    assert "id" not in OBJECTS["ad_activities"].fields


def test_added_fields_are_typed_and_asked_for_once():
    table = configure_object(ADS, fields=[" Bid_Amount", "bid_info", "name", "id", "bid_amount"])

    assert table.fields == (*ADS.fields, "bid_amount", "bid_info")
    assert table.schema["bid_amount"] == pl.Int64
    assert table.schema["bid_info"] == pl.Map(pl.String, pl.Int64)
    assert table.definition == ADS.definition


def test_unselected_fields_are_not_asked_for():
    table = configure_object(ADS, include_columns=["creative_id"])

    bookkeeping = "_read_at _is_listed _changes"
    assert " ".join(table.schema) == f"account_id id creative_id updated_time {bookkeeping}"
    assert table.fields == ("id", "creative", "updated_time")
    assert "name" not in configure_object(ADS, exclude_columns=["name"]).fields


def test_history_adds_version_columns_and_changes_the_definition():
    table = configure_object(OBJECTS["ad_creatives"], keeps_history=True)

    assert table.key == ("account_id", "id", "__START_AT")
    assert table.definition == "edge=adcreatives scd_type=SCD_TYPE_2"
    assert set(table.schema) - set(table.content_columns) == {
        *table.key,
        "__END_AT",
        "_read_at",
        "image_url",
        "thumbnail_url",
    }


@pytest.mark.parametrize(
    ("name", "options", "option", "words"),
    [
        ("ads", {"fields": ["bid_amont"]}, "fields", "nearest is 'bid_amount'"),
        ("ads", {"fields": ["adset_spec"]}, "fields", "not a readable field of ads"),
        ("ads", {"include_columns": ["nme"]}, "include_columns", "nearest is 'name'"),
        ("ads", {"exclude_columns": ["id"]}, "exclude_columns", "'id' always stays"),
        ("ads", {"exclude_columns": ["updated_time"]}, "exclude_columns", "always stays"),
        ("ad_activities", {"keeps_history": True}, "scd_type", "never change"),
    ],
)
def test_a_mistake_names_its_option_and_cure(name, options, option, words):
    with pytest.raises(CatalogError, match=words) as error:
        configure_object(OBJECTS[name], **options)
    assert error.value.option == option
