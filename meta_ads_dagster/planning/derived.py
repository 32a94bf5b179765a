"""Works out what a derived table has yet to take from its sources."""

from collections.abc import Sequence

from meta_ads_dagster.catalog import DerivedTable
from meta_ads_dagster.config import TableConfig
from meta_ads_dagster.lake import NO_DAYS, Days
from meta_ads_dagster.ledger import Invalidation, Ledger, Rebuild, Write


def followed_sources(config: TableConfig[DerivedTable]) -> Sequence[str]:
    """The sources whose reads make it due. A table with days only looks things up in the rest."""
    return config.sources[:1] if config.table.has_days else config.sources


def has_source(ledger: Ledger, config: TableConfig[DerivedTable]) -> bool:
    """Whether the table that gives it its rows exists."""
    write = ledger.latest(Write, config.sources[0])
    return bool(write and write.identity)


def needs_rebuild(ledger: Ledger, config: TableConfig[DerivedTable]) -> bool:
    """Whether the ledger cannot tell which of its rows are out of date, so that all may be."""
    rebuild = ledger.latest(Rebuild, config.path)
    losses = (ledger.latest(Invalidation, path) for path in (config.path, *config.sources))
    if rebuild is None or rebuild.options != config.table.options:
        return True
    return any(loss and loss.voids(rebuild) for loss in losses)


def unbuilt_days(ledger: Ledger, config: TableConfig[DerivedTable], account: str) -> Days:
    """The days on which a source has a later commit than the one that they were built from.

    A later read of a lookup makes only the newest day due. Its build finds the other days.
    """
    builds = [
        build
        for build in ledger.history(config.path, account).reads
        if len(build.source_versions) == len(config.sources)
    ]
    followed, loaded = followed_sources(config), ledger.history(config.sources[0], account).covered
    newest = Days.of([loaded.last]) if loaded and config.table.has_lookups else NO_DAYS
    unbuilt = NO_DAYS
    for index, source in enumerate(config.sources if newest else followed):
        # Going from the newest commit to the oldest, each build is met only once.
        waiting, built = sorted(builds, key=lambda build: build.source_versions[index]), NO_DAYS
        reads = ledger.history(source, account).reads
        for read in sorted(reads, key=lambda read: read.version, reverse=True):
            while waiting and waiting[-1].source_versions[index] >= read.version:
                built |= waiting.pop().days
            unbuilt |= (read.days if source in followed else newest) - built
    return unbuilt
