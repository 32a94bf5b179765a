"""Plain files, without Delta: those in a lake's disk or object store, and temporary ones."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock
from obstore.exceptions import BaseError, UnknownConfigurationKeyError
from obstore.store import LocalStore, from_url

VARIABLE_PREFIXES = {"s3": "AWS_", "abfss": "AZURE_", "gs": "GOOGLE_"}
"""By a URI's scheme, how the names of that store's variables begin."""
_SCRATCH_PREFIX = "meta-ads-spool-"
_DOWNLOADS_AT_ONCE = 8
_CLIENT_OPTION = re.compile(
    r"allow_http|allow_invalid_certificates|default_content_type|user_agent|randomize_addresses"
    r"|(connect_|read_)?timeout|(http[12]|pool|proxy)_\w+"
)


def store_client(root: str, storage_options: Mapping[str, str]) -> Any:
    """An obstore client for a lake. It takes apart the options that deltalake takes together."""
    if "://" not in root:
        return LocalStore(root)
    # Given any client option, obstore would forget those of the variables.
    prefix = VARIABLE_PREFIXES.get(root.partition("://")[0], "")
    variables = {name: value for name, value in os.environ.items() if name.startswith(prefix)}
    given = {_bare(key): value for key, value in (*variables.items(), *storage_options.items())}
    client: Any = {name: value for name, value in given.items() if _CLIENT_OPTION.fullmatch(name)}
    retries: Any = {"max_retries": int(n)} if (n := given.get("max_retries", "")).isdigit() else {}
    config: Any = {}
    for key, value in storage_options.items():
        if _bare(key) not in client:
            config |= _store_option(root, key.lower(), value)
    if endpoint := given.get("endpoint_url_s3"):  # Only obstore does not know this name.
        config["endpoint"] = endpoint
    return from_url(
        root, config=config, client_options=client or None, retry_config=retries or None
    )


def _bare(key: str) -> str:
    return re.sub("^(aws|azure_storage|azure|google)_", "", key.lower())


def _store_option(root: str, key: str, value: str) -> dict[str, Any]:
    """The option under obstore's own name, as it refuses unknown and repeated ones."""
    config: Any = {key: value}
    try:
        config = from_url(root, config=config).config  # type: ignore[union-attr]
    except BaseError as error:
        # Some options are not valid without others.
        config = {} if isinstance(error, UnknownConfigurationKeyError) else config
    return {name: each for name, each in config.items() if name not in ("bucket", "container_name")}


def fetch_all(client: Any, paths: Sequence[str]) -> list[bytes]:
    """The content of small files."""
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        return list(pool.map(lambda path: bytes(client.get(path).bytes()), paths))


class Folder:
    """The files in one folder of a lake, by their paths inside it."""

    def __init__(self, client: Any, path: str) -> None:
        self._store, self._prefix = client, f"{path}/"

    def list(self) -> dict[str, datetime]:
        """Each file, with the time at which it was written."""
        found = self._store.list(self._prefix).collect()
        return {file["path"].removeprefix(self._prefix): file["last_modified"] for file in found}

    def read(self, paths: Collection[str]) -> Sequence[bytes]:
        return fetch_all(self._store, [self._prefix + path for path in paths])

    def write(self, path: str, content: bytes) -> None:
        self._store.put(self._prefix + path, content, use_multipart=False)

    def delete(self, paths: Collection[str]) -> int:
        if paths:
            self._store.delete([self._prefix + path for path in paths])
        return len(paths)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that is gone afterwards. Those of killed runs, whose locks are free, go now."""
    parent = Path(tempfile.gettempdir())
    for folder in parent.glob(f"{_SCRATCH_PREFIX}*/"):
        # Held by a live run, or another user's.
        with suppress(OSError), _owning(folder):
            pass
    folder = parent / f"{_SCRATCH_PREFIX}{uuid4().hex}"
    with _owning(folder):
        folder.mkdir(mode=0o700)
        yield folder


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    lock = folder.with_suffix(".lock")
    with FileLock(lock, blocking=False, thread_local=False):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                lock.unlink()
