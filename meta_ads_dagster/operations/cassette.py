"""Saving the cassette of `meta-ads check --record`."""

from pathlib import Path

from meta_ads_dagster.config.errors import SettingsError
from meta_ads_dagster.errors import MetaAdsError
from meta_ads_dagster.graph.http.recording import Recording


def require_place_for_cassette(path: Path) -> None:
    """Refuses, before any call is spent, a path that is unwritable or holds something else."""
    heading = Recording.HEADING.encode()
    try:
        with path.open("a+b") as file:
            file.seek(0)
            start = file.read(len(heading))
    except OSError as error:
        raise SettingsError(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    if start not in (b"", heading):
        raise SettingsError(f"{path} exists, and is not a recording. Name another file.")


def save_cassette(path: Path, text: str) -> None:
    try:
        path.write_bytes(text.encode())
    except OSError as error:
        raise MetaAdsError(f"Could not write {path}: {error.strerror}.") from None
