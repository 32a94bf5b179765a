"""Meta's action lists, in the three forms that `action_columns` can store them in."""

from collections.abc import Iterable

import polars as pl

from meta_ads_dagster.catalog.insights_fields import MEASURES


def action_entries(name: str, dtype: pl.DataType, entry: pl.Struct) -> pl.Expr:
    """The list `name`, stored as `dtype`, as structs of this type. A key that it lacks is null."""
    entries, element, wanted = pl.col(name), pl.element(), entry.to_schema()
    if isinstance(dtype, pl.Map):
        entries, stored = entries.map.entries(), {"action_type": "key", "value": "value"}
    elif dtype == pl.List(pl.String):
        texts = pl.Struct(dict.fromkeys(wanted, pl.String))
        entries, stored = entries.list.eval(element.str.json_decode(texts)), {k: k for k in wanted}
    else:
        stored = {key: key for key in pl.Series(dtype=dtype).explode().struct.fields}
    fields = (
        (element.struct.field(stored[key]) if key in stored else pl.lit(None))
        .cast(key_type, strict=False)
        .alias(key)
        for key, key_type in wanted.items()
    )
    return entries.list.eval(pl.struct(fields))


def summed_by_type(entries: pl.Expr, name: str, figures: Iterable[str]) -> pl.Expr:
    """The action list `name`, with one entry for each type, which has only these figures.

    A type that is listed twice is split, as by its destination, so its parts add up. The costs or
    ratios of the parts do not give the type's own, which is then null.
    """
    figures, field = list(figures), pl.element().struct.field
    action_type = field("action_type")

    def total(figure: str) -> pl.Expr:
        parts = field(figure)
        is_known = parts.is_not_null().any() & ((parts.len() == 1) | MEASURES[name].summable)
        return pl.when(is_known).then(parts.sum()).over(action_type).alias(figure)

    summed = pl.struct(action_type, *map(total, figures)).filter(action_type.is_first_distinct())
    # Summing takes ten times as long as finding the few lists that need it.
    repeats = entries.list.eval(action_type.hash()).list.n_unique() < entries.list.len()
    plain = entries.list.eval(pl.struct(action_type, *map(field, figures)))
    return pl.coalesce(pl.when(repeats).then(entries).list.eval(summed), plain)


def as_map(entries: pl.Expr, name: str) -> pl.Expr:
    """The action list `name`, as `action_columns: map` stores it."""
    field = pl.element().struct.field
    pair = pl.struct(key=field("action_type"), value=field("value"))
    pairs = summed_by_type(entries, name, ["value"]).list.eval(pair)
    return pairs.cast(pl.Map(pl.String, pl.Float64))


def as_json(entries: pl.Expr, keys: Iterable[str]) -> pl.Expr:
    """A list of structs, as `action_columns: json` stores it. Whole numbers have no decimals."""
    texts = (pl.field(key).cast(pl.String).str.replace(r"^(-?\d+)\.0$", "$1") for key in keys)
    return entries.list.eval(json_without_nulls(pl.element().struct.with_fields(texts)))


def json_without_nulls(entry: pl.Expr) -> pl.Expr:
    """A struct of texts as a JSON object, less the keys that are null."""
    # Inside a JSON string every quote is escaped, so these match only real keys.
    return (
        entry.struct.json_encode()
        .str.replace_all(r',"\w+":null', "")
        .str.replace(r'^\{"\w+":null,?', "{")
    )
