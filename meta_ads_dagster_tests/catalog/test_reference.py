from pathlib import Path

from meta_ads_dagster.catalog.objects import OBJECTS
from meta_ads_dagster.catalog.reports import REPORTS
from scripts.table_reference import COMMAND, table_reference

PAGE = Path(__file__).parents[2] / "docs" / "tables.md"


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == table_reference(), f"Run: {COMMAND}"


def test_the_page_has_every_table_and_column():
    page = table_reference()
    for table in (*OBJECTS.values(), *REPORTS.values()):
        assert f"`{table.name}`" in page
        assert [name for name in table.schema if f"\n| `{name}` |" not in page] == []
