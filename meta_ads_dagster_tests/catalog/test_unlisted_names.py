"""What Meta serves although its SDK does not list it, or lists it in another way."""

import polars as pl
import pytest

from meta_ads_dagster.catalog.choices import CatalogError
from meta_ads_dagster.catalog.report_options import configure_report, custom_report


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ("breakdowns", "user_segment_key"),
        ("action_breakdowns", "action_converted_product_id"),
        ("fields", "brand_new_figure"),
    ],
)
def test_an_unlisted_name_is_sent_and_stored_as_text(option, name):
    report = custom_report("mine", **{option: [name.upper()]})
    assert getattr(report, option).count(name) == 1
    assert report.unknown_names == (name,)
    assert (report.schema | report.action_entry.to_schema())[name] == pl.String


@pytest.mark.parametrize(
    ("option", "name"),
    [
        *(("breakdowns", n) for n in ("contry", "aeg", "placements", "spend", "action_device")),
        *(("breakdowns", n) for n in ("insight_id", "_read_at", "a,b{c}", "x" * 40)),
        *(("action_breakdowns", n) for n in ("action_typ", "country", "value")),
        *(("fields", n) for n in ("clics", "country")),
    ],
)
def test_a_near_miss_or_misplaced_name_is_a_mistake(option, name):
    with pytest.raises(CatalogError) as raised:
        custom_report("mine", **{option: [name]})
    assert raised.value.option == option


@pytest.mark.parametrize(
    ("breakdown", "written", "sent"),
    [("age", None, ("action_type",)), ("age", [], ()), ("media_type", None, ())],
)
def test_action_breakdowns_may_be_empty_without_a_new_definition(breakdown, written, sent):
    report = custom_report("mine", breakdowns=[breakdown], action_breakdowns=written)
    assert report.action_breakdowns == sent
    assert " action_breakdowns=action_type " in report.definition


def test_two_fields_under_one_key_are_refused():
    with pytest.raises(CatalogError) as raised:
        configure_report(custom_report("mine", fields=["results", "objective_results"]))
    assert raised.value.option == "fields"
