import pytest

from meta_ads_dagster.lake.tables import Lake


@pytest.fixture
def lake(tmp_path):
    return Lake(str(tmp_path / "lake"))
