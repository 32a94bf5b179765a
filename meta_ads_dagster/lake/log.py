"""A table's Delta log: the folder in which deltalake works on it, and what each commit changed.

deltalake fetches each log file of an object store several times, in pieces: about 16 requests to
open a table, and as many again to commit to it. It works on a local copy instead, for which each
file is fetched once. A commit is then stored by a write that fails if the file exists.
"""

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import uuid4

import msgspec
from deltalake.exceptions import CommitFailedError
from obstore.exceptions import AlreadyExistsError, BaseError

from meta_ads_dagster.catalog.table import REPORT_MONTH
from meta_ads_dagster.lake.days import EVERY_DAY, Days
from meta_ads_dagster.lake.files import DataFile
from meta_ads_dagster.lake.scope import NO_SCOPE, Scope, account_digest
from meta_ads_dagster.lake.storage import fetch_all

logger = logging.getLogger(__name__)

_POINTER = "_last_checkpoint"
_LOG_FILE = re.compile(r"\d{20}\.(json|checkpoint\.[\w.-]+)")
_SCOPE, _PURGED, _DAMAGED = "meta_ads.days", "meta_ads.purged", "meta_ads.damaged"
_REDACTED = "meta_ads.redacted"
_EARLIER_MARK, _EARLIER_SCOPE = "meta_ads.version", "meta_ads.scope"
"""Earlier releases put the first on every commit, and the second on those of a load."""


class LogEntry(NamedTuple):
    """What one commit did."""

    version: int
    scope: Scope | None = None
    """The rows that it changed. None if it is missing, or changed rows without naming them."""
    purged: Collection[str] = ()
    """The digests of the accounts that it purged."""
    damaged: Mapping[str, Days] = {}
    """The damaged files that it took out, each with the days that it may have held."""
    added: Collection[str] = ()
    removed: Sequence[DataFile] = ()
    is_redaction: bool = False
    """Whether it took out personal data. As after a purge, the earlier files are then deleted."""

    @property
    def changes_rows(self) -> bool:
        return self.scope != NO_SCOPE or bool(self.purged or self.damaged or self.is_redaction)

    def touched(self, scope: Scope) -> Scope:
        """The part of the scope whose rows it may have changed."""
        if self.scope is None:
            return scope
        gone = Days.union(self.damaged.values())
        purged = (id_ for id_ in scope if self.purged and account_digest(id_) in self.purged)
        return scope & (self.scope | Scope(dict.fromkeys(scope, gone)) | Scope.whole(purged))


def commit_metadata(
    scope: Scope = NO_SCOPE,
    purged: Collection[str] = (),
    damaged: Sequence[DataFile] = (),
    *,
    is_redaction: bool = False,
) -> dict[str, Any]:
    """What a commit says of itself, so that `LogEntry` can tell it later."""
    return {
        _SCOPE: {account: days.isoformat() for account, days in scope.items()},
        _PURGED: list(map(account_digest, purged)),
        _DAMAGED: {file.path: file.days.isoformat() for file in damaged},
        **({_REDACTED: True} if is_redaction else {}),
    }


class Log:
    """The log of a table on a local disk, on which deltalake works in place."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files = folder / "_delta_log"

    def entries(self, since: int, until: int) -> list[LogEntry]:
        """The commits after the first version, up to the second."""
        found = []
        for version in range(until, since, -1):
            try:
                found.append(_entry(version, self._read(f"{version:020}.json")))
            except (FileNotFoundError, msgspec.DecodeError, StopIteration):
                found.append(LogEntry(version))
                break
        return found[::-1]

    @contextmanager
    def committing(self, version: int) -> Iterator[None]:
        """Stores the commit that the block makes in `folder`. Raises `CommitFailedError`."""
        yield

    def _read(self, name: str) -> bytes:
        return (self._files / name).read_bytes()


class LogCopy(Log):
    """A copy of the log of a table in an object store, from its last checkpoint on."""

    def __init__(self, client: Any, scratch: Path, path: str) -> None:
        super().__init__(scratch / uuid4().hex)
        self._files.mkdir(parents=True)
        self._client, self._prefix = client, f"{path}/_delta_log"
        self._tags: dict[str, str | None] = {}
        """By name, the ETag of each file that the copy has."""
        self._older: dict[str, bytes] = {}
        self._first_version = self._last_checkpoint()

    def pull(self) -> bool:
        """Fetches what is new. False if the copy is of no more use, as after a table's deletion."""
        listed = self._list()
        if not self._tags.items() <= listed.items():
            return False
        checkpoint = f"{self._first_version:020}.checkpoint."
        if self._first_version and not any(name.startswith(checkpoint) for name in listed):
            self._first_version = 0
            listed = self._list()
        names = list(listed.keys() - self._tags.keys())
        files = fetch_all(self._client, [f"{self._prefix}/{name}" for name in names])
        for name, content in zip(names, files, strict=True):
            (self._files / name).write_bytes(content)
        self._tags = listed
        return True

    @contextmanager
    def committing(self, version: int) -> Iterator[None]:
        commit, checkpoint = f"{version:020}.json", f"{version:020}.checkpoint.parquet"
        try:
            yield
            if version and not self._is_of_stored_table():
                raise CommitFailedError("The table was deleted.")
            self._put(commit, mode="create")
        except BaseException as error:
            for name in {commit, checkpoint, _POINTER}.difference(self._tags):
                (self._files / name).unlink(missing_ok=True)
            if isinstance(error, AlreadyExistsError):
                raise CommitFailedError(f"Version {version} already exists.") from None
            raise
        if (self._files / checkpoint).exists():
            try:
                self._put(checkpoint)
                self._client.put(f"{self._prefix}/{_POINTER}", self._files / _POINTER)
            except (BaseError, OSError):
                logger.warning("No checkpoint was stored in %s. The commit was.", self._prefix)

    def _read(self, name: str) -> bytes:
        if name in self._tags:
            return super()._read(name)
        if name not in self._older:
            self._older[name] = self._get(name)
        return self._older[name]

    def _is_of_stored_table(self) -> bool:
        """Whether the table still exists. A commit to a deleted one would begin a broken log."""
        newest = max(self._tags)
        with suppress(FileNotFoundError):
            found = self._client.head(f"{self._prefix}/{newest}")
            return _tag(found) == self._tags[newest]
        return False

    def _last_checkpoint(self) -> int:
        """The version that `_last_checkpoint` names. It is a hint, and 0 lists the whole log."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(self._get(_POINTER), type=_Pointer).version
        return 0

    def _list(self) -> dict[str, str | None]:
        offset = f"{self._prefix}/{self._first_version:020}"
        found = self._client.list(self._prefix, offset=offset).collect()
        tags = {file["path"].removeprefix(f"{self._prefix}/"): _tag(file) for file in found}
        return {name: tag for name, tag in tags.items() if _LOG_FILE.fullmatch(name)}

    def _get(self, name: str) -> bytes:
        return bytes(self._client.get(f"{self._prefix}/{name}").bytes())

    def _put(self, name: str, **options: Any) -> None:
        content, key = (self._files / name).read_bytes(), f"{self._prefix}/{name}"
        self._tags[name] = _tag(self._client.put(key, content, use_multipart=False, **options))


def _tag(file: Mapping[str, Any]) -> str | None:
    """A file's ETag without quotes. Azure quotes it in a header, but not in a listing."""
    return file["e_tag"] and str(file["e_tag"]).strip('"')


class _Pointer(msgspec.Struct):
    version: int


class _FileAction(msgspec.Struct, rename="camel"):
    path: str
    data_change: bool = True
    partition_values: dict[str, str | None] | None = None
    size: int | None = None

    @property
    def file(self) -> DataFile:
        month = (self.partition_values or {}).get(REPORT_MONTH)
        return DataFile(unquote(self.path), month, self.size or 0)


class _Action(msgspec.Struct, rename="camel"):
    commit_info: dict[str, Any] | None = None
    add: _FileAction | None = None
    remove: _FileAction | None = None


def _entry(version: int, content: bytes) -> LogEntry:
    actions = msgspec.json.Decoder(_Action).decode_lines(content)
    # A power cut can leave a commit's file empty.
    info = next(action.commit_info for action in actions if action.commit_info)
    added = [action.add for action in actions if action.add]
    removed = [action.remove for action in actions if action.remove]
    scope = None
    if _SCOPE in info:
        scope = Scope({id_: Days.fromisoformat(days) for id_, days in info[_SCOPE].items()})
    elif _EARLIER_MARK in info or _EARLIER_SCOPE in info:
        loaded = info.get(_EARLIER_SCOPE, {}).items()
        scope = Scope({id_: Days.fromisoformat(days) or EVERY_DAY for id_, (_, days) in loaded})
    elif not any(action.data_change for action in (*added, *removed)):
        scope = NO_SCOPE
    return LogEntry(
        version,
        scope,
        info.get(_PURGED, ()),
        {path: Days.fromisoformat(days) for path, days in info.get(_DAMAGED, {}).items()},
        [action.file.path for action in added],
        [action.file for action in removed],
        _REDACTED in info,
    )
