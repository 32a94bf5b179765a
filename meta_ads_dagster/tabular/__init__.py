"""The tables that users bring: `reader` gives a file's cells as text, and `cells` types them."""

from meta_ads_dagster.tabular.cells import ACTION, DTYPES, FIGURES, CellParser, Kind
from meta_ads_dagster.tabular.reader import ROW, BadFile, Layout, TableFile, is_delta, letters

__all__ = [
    "ACTION",
    "DTYPES",
    "FIGURES",
    "ROW",
    "BadFile",
    "CellParser",
    "Kind",
    "Layout",
    "TableFile",
    "is_delta",
    "letters",
]
