"""A table as another engine should see it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from meta_ads_dagster.catalog.table import Table


@dataclass(frozen=True)
class Options:
    """Where the tables go. A destination's own catalog and schema come first."""

    lake: str
    catalog: str | None
    schema: str
    connection: str | None
    """Snowflake's external volume, or BigQuery's connection."""
    key_prefix: str
    """Begins each Dagster asset key."""
    primary_keys: bool
    """Whether Unity Catalog gets each table's key, for which it commits to the table."""


class Name(NamedTuple):
    catalog: str | None
    schema: str
    table: str


@dataclass(frozen=True)
class ExternalTable:
    path: str
    uri: str
    table: Table
    comments: Mapping[str, str]
    """Each stored column's description."""

    @property
    def description(self) -> str:
        return f"{self.table.description} Key: {', '.join(self.table.key)}."

    def name(self, catalog: str | None, schema: str) -> Name:
        """The name in an engine whose catalogs a destination can stand for."""
        *outer, table = self.path.split("/", 2)
        return Name(
            outer[0] if len(outer) == 2 else catalog,
            outer[-1] if outer else schema,
            table.replace("/", "_"),
        )

    def name_within(self, catalog: str | None, schema: str) -> Name:
        """The name in an engine whose catalog is a file, a project or an account."""
        own = self.name(None, schema)
        return Name(catalog, "_".join(filter(None, own[:2])), own.table)
