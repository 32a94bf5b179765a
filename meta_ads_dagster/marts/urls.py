"""The parameters of an ad's link."""

import polars as pl

from meta_ads_dagster.catalog.objects import LEVEL_TABLES
from meta_ads_dagster.catalog.table import Column

UTM = ("utm_source", "utm_medium", "utm_campaign", "utm_content", "utm_term", "utm_id")
UTM_COLUMNS = tuple(
    Column(name, pl.String(), "From `url_tags`, or else `landing_url`, with macros filled in.")
    for name in UTM
)
MACROS = {f"{level}.{part}": f"{level}_{part}" for level in LEVEL_TABLES for part in ("id", "name")}
"""Those that are known before delivery, each with the column that has its value."""

_TAIL = "%[89ab][0-9a-f]"
# Only well-formed UTF-8, since Polars refuses a whole column over one stray byte.
_ESCAPED_CHARACTER = "|".join(
    (
        "%[0-7][0-9a-f]",
        f"%(?:c[2-9a-f]|d[0-9a-f]){_TAIL}",
        f"(?:%e0%[ab][0-9a-f]|%ed%[89][0-9a-f]|%e[1-9a-cef]{_TAIL}){_TAIL}",
        f"(?:%f0%[9ab][0-9a-f]|%f4%8[0-9a-f]|%f[1-3]{_TAIL}){_TAIL}{_TAIL}",
    )
)
_UNFILLED = "\uffff"
"""Stands for `{{` while macros are filled, so that a name that looks like one stays a name."""


def utm_parameters() -> list[pl.Expr]:
    """The `UTM` columns, from `landing_url` and `url_tags`."""
    return [parameter(name, pl.col("landing_url"), pl.col("url_tags")).alias(name) for name in UTM]


def filled_utm_parameters() -> pl.Expr:
    """The `UTM` columns with the `MACROS` filled in. One whose value is null stays as it is."""
    text = pl.col(UTM).str.replace_all("{{", _UNFILLED, literal=True)
    for name, column in MACROS.items():
        macro = f"{_UNFILLED}{name}}}}}"
        text = text.str.replace_all(macro, pl.col(column).fill_null(macro), literal=True)
    return text.str.replace_all(_UNFILLED, "{{", literal=True)


def parameter(name: str, url: pl.Expr, url_tags: pl.Expr) -> pl.Expr:
    """The parameter's decoded value in the tags, or else in the URL."""
    queries = (url_tags.str.strip_chars(" \t\r\n?"), url.str.extract(r"^[^#?]*\?([^#]*)"))
    values = (query.str.extract(rf"(?i)(?:^|&)\s*{name}=([^&]+)") for query in queries)
    return _decoded(pl.coalesce(values))


def _decoded(text: pl.Expr) -> pl.Expr:
    pieces = text.str.replace_all("+", " ", literal=True).str.extract_all(
        f"(?i){_ESCAPED_CHARACTER}|[^%]+|%"
    )
    piece = pl.element()
    in_hex = (
        pl.when(piece.str.contains("^%."))
        .then(piece.str.replace_all("%", "", literal=True))
        .otherwise(piece.str.encode("hex"))
    )
    return pieces.list.eval(in_hex).list.join("").str.decode("hex").cast(pl.String)
