"""Finds each table's files in an export's folder, under the names that warehouses give them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from meta_ads_dagster.operations.errors import BadExport

_EXTENSIONS = r"(\.(csv|tsv|txt|json|jsonl|ndjson|parquet|pq|snappy|zstd|gz|delta))*"
# Snowflake writes `t_0_0_1`, BigQuery `t-000000000001` and Redshift `t0001_part_00`.
_PART = r"(?:[-_. ()\d]|part|data|export)*"
_BOOKKEEPING = re.compile(r"^[._](?!airbyte_raw)|^~\$|(manifest|\.crc|\.metadata)$")
_DEEPEST = 6


class _Match(NamedTuple):
    table: str
    has_prefix: bool
    path: Path


def find_tables(folder: Path, names: Collection[str]) -> dict[str, list[Path]]:
    """The files and Delta tables that hold each of the named tables. Raises `BadExport`.

    A table is a file or a folder of parts with its name, in any case and with any prefix.
    """
    if not folder.is_dir():
        raise BadExport(folder, "this is not a folder. Give the folder with the exported tables.")
    matches: dict[str, list[_Match]] = defaultdict(list)
    for match in _search(folder.resolve(), names, _DEEPEST):
        matches[match.table].append(match)
    tables = {}
    for name, found in matches.items():
        # Beside `ads_insights`, `custom_ads_insights` is another report and not a part of it.
        exact = [match for match in found if not match.has_prefix]
        tables[name] = [part for match in exact or found for part in _parts(match.path)]
    return tables


def is_delta(path: Path) -> bool:
    return (path / "_delta_log").is_dir()


def _search(path: Path, names: Collection[str], depth: int) -> list[_Match]:
    """The innermost names count, since a schema's folder may be called `facebook_ads`."""
    if path.is_dir() and not is_delta(path) and depth:
        inside = [match for child in _children(path) for match in _search(child, names, depth - 1)]
        if inside:
            return inside
    for name in names:
        pattern = rf"(.*[-_. ])?{name.replace('_', '[-_ ]')}{_PART}{_EXTENSIONS}"
        if found := re.fullmatch(pattern, path.name.lower()):
            return [_Match(name, bool(found[1]), path)]
    return []


def _parts(path: Path) -> Iterator[Path]:
    if path.is_dir() and not is_delta(path):
        for child in _children(path):
            yield from _parts(child)
    else:
        yield path


def _children(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if not _BOOKKEEPING.search(child.name))
