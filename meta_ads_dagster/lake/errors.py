"""What can go wrong in the lake."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from deltalake.exceptions import DeltaError
from obstore.exceptions import BaseError as StoreError
from polars.exceptions import PanicException, PolarsError

from meta_ads_dagster.errors import MetaAdsError

_CHECK_FOLDER = "Check that the location is reachable and writable, and that its disk has room."
_CHECK_STORE = (
    "Check that the bucket exists, and that the credentials, region and endpoint in the store's "
    "variables or in storage_options let you list, read and write it."
)
_CLEANING = (
    # obstore repeats its message as a Rust value, and only there names the system's error.
    (r'\s*Debug source:.*\b(?:message|error): "([^"]*)".*', r": \1"),
    (r"\s*Debug source:.*", ""),
    # A store's refusal quotes the credentials, after a code that says enough.
    (r"(<\?xml[^>]*>\s*)?<Error>.*?<Code>(\w+)</Code>.*", r"\2"),
    # Azure's signatures travel in the query.
    (r"(https?://[^\s?]+)\?[^\s)]*", r"\1"),
    # A service account's key, set where its file's name belongs.
    (r"-----BEGIN.*PRIVATE KEY-----", "[private key]"),
    # deltalake draws a chain of causes as a coloured tree.
    (r"\s*(\x1b\[\d+m)?↳(\x1b\[0m)?\s*", ": "),
    (r"\s+", " "),
)


class LakeError(MetaAdsError):
    """A table could not be read or written. What it held before is untouched."""


class DefinitionChanged(LakeError):
    """The stored rows mean something other than the new ones, so the two must not be mixed."""

    def __init__(self, path: str, stored: str, wanted: str) -> None:
        super().__init__(
            f"The table holds rows of another definition ({stored}) than the settings ask for "
            f"({wanted}). Change the table with `meta-ads sync --full-refresh --tables {path}`, "
            "which converts or archives the stored rows, or give the table a new name."
        )


@contextmanager
def storage_errors(action: str, uri: str) -> Iterator[None]:
    """Turn the storage libraries' errors into a `LakeError` that says what to check."""
    try:
        yield
    except (DeltaError, StoreError, PolarsError, PanicException, OSError) as error:
        cause = str(error)
        for pattern, replacement in _CLEANING:
            cause = re.sub(pattern, replacement, cause, flags=re.DOTALL)
        # A traceback would show the error as it came, and Dagster stores tracebacks.
        error.args = (cause,)
        advice = _CHECK_STORE if "://" in uri else _CHECK_FOLDER
        raise LakeError(
            f"Could not {action} {uri}: {cause}. Nothing stored was changed. {advice}"
        ) from error
