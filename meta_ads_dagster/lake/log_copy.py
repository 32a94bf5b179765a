"""A local copy of the Delta log of a table on S3.

deltalake fetches each log file several times, in pieces: about 16 requests to open a table, and as
many again to commit to it. It works on this copy instead, for which each file is fetched once.
A commit is stored as deltalake stores it, by a write that fails if the file exists.
"""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import msgspec
from deltalake.exceptions import CommitFailedError
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

logger = logging.getLogger(__name__)

_POINTER = "_last_checkpoint"
_LOG_FILE = re.compile(r"\d{20}\.(json|checkpoint\.[\w.-]+)")
_DOWNLOADS_AT_ONCE = 8
_OTHER_WAYS_TO_COMMIT = {"AWS_S3_LOCKING_PROVIDER", "AWS_S3_ALLOW_UNSAFE_RENAME"}
_SHARED_OPTIONS = {
    "access_key_id",
    "allow_http",
    "endpoint_url",
    "max_retries",
    "region",
    "secret_access_key",
    "session_token",
}


def s3_store(root: str, storage_options: Mapping[str, str]) -> S3Store | None:
    """A client for a lake on S3, unless deltalake might read these options in another way."""
    options: Any = {key.lower().removeprefix("aws_"): v for key, v in storage_options.items()}
    has_region = "region" in options or "AWS_REGION" in os.environ
    if not (root.startswith("s3://") and has_region and options.keys() <= _SHARED_OPTIONS):
        return None
    if not _OTHER_WAYS_TO_COMMIT.isdisjoint(os.environ):
        return None
    client: Any = {"allow_http": options.pop("allow_http")} if "allow_http" in options else None
    retries: Any = {"max_retries": int(options.pop("max_retries", 10))}
    return S3Store.from_url(root, config=options, client_options=client, retry_config=retries)


class LogCopy:
    """The log from its last checkpoint on, in a folder that deltalake opens as a table."""

    def __init__(self, store: S3Store, path: str, scratch: Path) -> None:
        self._store, self._prefix = store, f"{path}/_delta_log"
        self.folder = scratch / uuid4().hex
        self._log = self.folder / "_delta_log"
        self._log.mkdir(parents=True)
        self._tags: dict[str, str | None] = {}
        """By name, the ETag of each file that the copy has."""
        self._is_ahead = False
        self.first_version = self._last_checkpoint()

    def pull(self) -> bool:
        """Fetches what is new. False if the copy is of no more use, as after a table's deletion."""
        listed = self._list()
        if self._is_ahead or not self._tags.items() <= listed.items():
            return False
        checkpoint = f"{self.first_version:020}.checkpoint."
        if self.first_version and not any(name.startswith(checkpoint) for name in listed):
            self.first_version = 0
            listed = self._list()
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            names = list(listed.keys() - self._tags.keys())
            files = list(pool.map(self._get, names))
        for name, content in zip(names, files, strict=True):
            (self._log / name).write_bytes(content)
        self._tags = listed
        return True

    @contextmanager
    def committing(self, version: int) -> Iterator[None]:
        """Stores the commit that the block makes in the copy. Raises `CommitFailedError`."""
        try:
            yield
            if not self._is_of_stored_table():
                raise CommitFailedError("The table was deleted.")
            self._put(f"{version:020}.json", mode="create")
        except BaseException as error:
            self._is_ahead = True  # It may have a commit that the table lacks.
            if isinstance(error, AlreadyExistsError):
                raise CommitFailedError(f"Version {version} already exists.") from None
            raise
        if (self._log / (checkpoint := f"{version:020}.checkpoint.parquet")).exists():
            try:
                self._put(checkpoint)
                self._store.put(f"{self._prefix}/{_POINTER}", self._log / _POINTER)
            except (BaseError, OSError):
                logger.warning("No checkpoint was stored in %s. The commit was.", self._prefix)

    def _is_of_stored_table(self) -> bool:
        """A commit to a table that has been deleted would begin a log that nothing can open."""
        newest = max(self._tags)
        with suppress(FileNotFoundError):
            return self._store.head(f"{self._prefix}/{newest}")["e_tag"] == self._tags[newest]
        return False

    def _last_checkpoint(self) -> int:
        """The pointer is only a hint. Without it the whole log is listed."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(self._get(_POINTER), type=_Pointer).version
        return 0

    def _list(self) -> dict[str, str | None]:
        found = self._store.list(self._prefix, offset=f"{self._prefix}/{self.first_version:020}")
        tags = {f["path"].removeprefix(f"{self._prefix}/"): f["e_tag"] for f in found.collect()}
        return {name: tag for name, tag in tags.items() if _LOG_FILE.fullmatch(name)}

    def _get(self, name: str) -> bytes:
        return bytes(self._store.get(f"{self._prefix}/{name}").bytes())

    def _put(self, name: str, **options: Any) -> None:
        content = (self._log / name).read_bytes()
        done = self._store.put(f"{self._prefix}/{name}", content, use_multipart=False, **options)
        self._tags[name] = done["e_tag"]


class _Pointer(msgspec.Struct):
    version: int
