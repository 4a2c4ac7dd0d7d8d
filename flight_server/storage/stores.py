"""A collection's files as listings and ranges of bytes. Every range is of the version that was listed."""

from __future__ import annotations

import os
import re
import stat
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from shardflight.errors import InvalidRequest, NotFound, PermissionDenied, SnapshotLost, Unavailable
from shardflight.formats.folders import is_hidden

_T = TypeVar("_T")
_R = TypeVar("_R")

Range = tuple[int, int]  # the start, and the end after it

_PAUSES = (0.1, 0.5, 2.0)
# The stores' own clients try again too, some of them for seconds.
_PATIENCE_SECONDS = 5
# Stores tell the time of a write in seconds, so the same time may yet be given to another version.
_YOUNG_SECONDS = 3
_MOST_TAGGED = 512
_DENIED = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES|PERMISSION_DENIED|UNAUTHENTICATED|Authoriz"
)
_UNREACHABLE = re.compile("NETWORK_CONNECTION|UNAVAILABLE")
_QUERY = re.compile(r"\?\S+")

# Work here waits for a store and for nothing else.
FETCHERS = ThreadPoolExecutor(32, "store")
_SURVEYORS = ThreadPoolExecutor(16, "survey")


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False, order=True):
    """One version of a file. `key` is its path below the collection's address."""

    key: str
    size: int
    stamp: int
    tag: str = ""


class Store(Protocol):
    is_remote: bool
    key_prefix: str  # what stands before `Entry.key` in an object's whole key
    # For each listed file that was reached through a link, its own path. That is a key if it is relative.
    linked: dict[str, str]

    def listed(self, folder: str, recursive: bool) -> tuple[list[Entry], list[str]]:
        """Returns the files, and the folders that were not entered. A folder is empty or ends in a slash."""

    def check_exists(self) -> None: ...

    def pinned(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Returns the entries with all that it takes to notice a change."""

    def read(self, entry: Entry, ranges: Sequence[Range]) -> Sequence[bytes]: ...


def side_by_side(store: Store, work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
    return list(_SURVEYORS.map(work, items) if store.is_remote else map(work, items))


def is_hidden_folder(folder: str) -> bool:
    return is_hidden(folder[:-1].rpartition("/")[2])


def _changed(entry: Entry, how: str) -> SnapshotLost:
    return SnapshotLost(f"{entry.key}: it has {how} since the read was planned; plan the read again.")


class LocalStore:
    """A folder on disk. `is_allowed` judges a path that has no link in it."""

    is_remote = False
    key_prefix = ""

    def __init__(self, folder: str, is_allowed: Callable[[str], bool]) -> None:
        self._folder = folder
        self._is_allowed = is_allowed
        self.linked: dict[str, str] = {}

    def listed(self, folder: str, recursive: bool) -> tuple[list[Entry], list[str]]:
        files: list[Entry] = []
        waiting, left = [folder], list[str]()
        while waiting:
            folder = waiting.pop()
            try:
                for below in self._scan(folder, files):
                    (waiting if recursive and not is_hidden_folder(below) else left).append(below)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                raise PermissionDenied(f"The folder {folder!r} cannot be listed: {error.strerror}.") from None
        return files, left

    def check_exists(self) -> None:
        if os.path.isfile(self._folder):
            raise InvalidRequest("'uri' names a file; give its folder, and its name in 'include'.")
        if not os.path.isdir(self._folder):
            raise NotFound(f"There is no folder {self._folder!r} on the server.")

    def pinned(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        for entry in entries:
            if entry.size < 0:
                self._real(entry.key)
                raise InvalidRequest(f"{entry.key}: it is a link to nothing; mend it, or exclude it.")
        return entries

    def read(self, entry: Entry, ranges: Sequence[Range]) -> Sequence[bytes]:
        try:
            descriptor = os.open(self._real(entry.key), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                parts = [os.pread(descriptor, end - start, start) for start, end in ranges]
                found = os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except (FileNotFoundError, NotADirectoryError):
            raise _changed(entry, "vanished") from None
        except PermissionError:
            raise PermissionDenied(f"{entry.key}: the server's user may not read it.") from None
        except OSError as error:
            raise Unavailable(f"{entry.key}: it cannot be read: {error.strerror}.") from None
        if (found.st_size, found.st_ctime_ns) != (entry.size, entry.stamp):
            raise _changed(entry, "changed")
        return _whole(entry, parts, ranges)

    def _scan(self, folder: str, files: list[Entry]) -> Iterator[str]:
        top, real = os.path.join(os.path.realpath(self._folder), ""), self._real(folder)
        is_linked = os.path.join(real, "") != top + folder
        with os.scandir(real) as children:
            for child in children:
                key = folder + child.name
                if not key.isascii() and key != (shown := key.encode(errors="replace").decode()):
                    raise InvalidRequest(f"{shown}: its name is not UTF-8; rename it.")
                if child.is_dir():
                    if is_hidden(child.name) or not (child.is_symlink() and self._loops(key)):
                        yield f"{key}/"
                elif child.is_symlink() and not (
                    os.path.exists(child) and self._is_allowed(os.path.realpath(child))
                ):
                    files.append(Entry(key, -1, 0))  # refused only if it is to be read
                else:
                    try:
                        found = child.stat()
                    except FileNotFoundError:
                        continue
                    if stat.S_ISREG(found.st_mode):
                        # Unlike the time of modification, this one cannot be set back.
                        files.append(Entry(key, found.st_size, found.st_ctime_ns))
                        if is_linked or child.is_symlink():
                            self.linked[key] = os.path.realpath(child).removeprefix(top)

    def _loops(self, key: str) -> bool:
        target, names = self._real(key), key.split("/")
        return any(self._real("/".join(names[:depth])) == target for depth in range(len(names)))

    def _real(self, key: str) -> str:
        real = os.path.realpath(f"{self._folder}/{key}")
        if not self._is_allowed(real):
            raise PermissionDenied(f"{key}: it is a link that leads out of every --external-root; remove it.")
        return real


class RemoteStore:
    """A folder in an object store. `path` starts with the bucket or the container."""

    is_remote = True

    def __init__(self, system: fs.FileSystem, path: str) -> None:
        self._system = system
        self._path = f"{path}/"
        self.linked: dict[str, str] = {}
        self._bucket, _, self.key_prefix = self._path.partition("/")
        # Without a hierarchical namespace, pyarrow's walk through Azure never ends where there is an `a//`.
        self._may_circle = system.type_name == "abfs"

    def whole_bucket(self) -> RemoteStore:
        return RemoteStore(self._system, self._bucket)

    def listed(self, folder: str, recursive: bool) -> tuple[list[Entry], list[str]]:
        if _has_empty_name(folder):
            if self._may_circle:
                raise _unnamed(folder)
            # pyarrow takes `a//` for `a/`, and shows what is in it only among all that is below `a/`.
            above = f"/{folder}".partition("//")[0][1:]
            files, _ = self.listed(above and f"{above}/", recursive=True)
            return [entry for entry in files if entry.key.startswith(folder)], []
        # One level of GCS shows only the folders that have a marker, and most writers leave none.
        recursive = (recursive and not self._may_circle) or self._system.type_name == "gcs"
        selector = fs.FileSelector((self._path + folder)[:-1], allow_not_found=True, recursive=recursive)
        found = retried(f"The folder {folder or self._path!r}", lambda: self._system.get_file_info(selector))
        if self._may_circle and any(info.mtime_ns for info in found if not info.is_file):
            self._may_circle = False  # only the folders of such a namespace have times
        skipped = len(self._path)
        files = [Entry(info.path[skipped:], info.size, _seconds(info)) for info in found if info.is_file]
        below = [] if recursive else [f"{info.path}/"[skipped:] for info in found if not info.is_file]
        # A folder that seems to hold itself holds one with no name.
        folders = [each + "/" * (each == folder) for each in below]
        return _without_markers(files, folders), folders

    def check_exists(self) -> None:
        found = retried(self._bucket, lambda: self._system.get_file_info([self._bucket, self._path[:-1]]))
        if found[0].type == fs.FileType.NotFound:
            raise NotFound(f"There is no bucket {self._bucket!r} in the store.")
        if found[1].is_file:
            raise InvalidRequest("'uri' names a file; give its folder, and its name in 'include'.")

    def pinned(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        for entry in entries:
            if _has_empty_name(entry.key):
                raise _unnamed(entry.key)
        since = time.time() - _YOUNG_SECONDS
        young = [entry for entry in entries if entry.stamp >= since][:_MOST_TAGGED]
        tagged = dict(zip(young, side_by_side(self, self._tagged, young), strict=True))
        return [tagged.get(entry, entry) for entry in entries] if tagged else entries

    def read(self, entry: Entry, ranges: Sequence[Range]) -> Sequence[bytes]:
        path = self._path + entry.key

        def attempt() -> Sequence[bytes]:
            # Opened with its size, the file is not asked for it.
            source = ds.IpcFileFormat().make_fragment(path, self._system, file_size=entry.size)
            try:
                with still_open(), source.open() as file:
                    if self._system.type_name == "gcs":
                        _check_served_as_stored(entry, file.metadata())
                    parts = [file.read_at(end - start, start) for start, end in ranges]
            except OSError as error:
                if not _UNREACHABLE.search(str(error)):
                    self._check_unchanged(entry)
                raise
            self._check_unchanged(entry)
            return _whole(entry, parts, ranges)

        return retried(entry.key, attempt)

    def _check_unchanged(self, entry: Entry) -> None:
        if entry.tag:
            if self._tag(entry) != entry.tag:
                raise _changed(entry, "changed")
            return
        info = self._system.get_file_info(self._path + entry.key)
        if not info.is_file:
            raise _changed(entry, "vanished")
        if (info.size, _seconds(info)) != (entry.size, entry.stamp):
            raise _changed(entry, "changed")

    def _tagged(self, entry: Entry) -> Entry:
        return Entry(entry.key, entry.size, entry.stamp, retried(entry.key, lambda: self._tag(entry)))

    def _tag(self, entry: Entry) -> str:
        try:
            with still_open(), self._system.open_input_file(self._path + entry.key) as file:
                if file.size() != entry.size:
                    raise _changed(entry, "changed")
                details = {name.lower(): value for name, value in file.metadata().items()}
        except FileNotFoundError:
            raise _changed(entry, "vanished") from None
        return str(details.get("etag", b"").decode())


def _has_empty_name(key: str) -> bool:
    return "//" in key or key.startswith("/")


def _unnamed(key: str) -> InvalidRequest:
    return InvalidRequest(
        f"{key}: a folder in its path has no name, so it cannot be read; rename it, or narrow the 'prefix'."
    )


def _without_markers(files: list[Entry], folders: list[str]) -> list[Entry]:
    """Drops the empty objects with which Hadoop and some mounts mark a folder of the same name."""
    if not (empty := {f"{entry.key}/" for entry in files if not entry.size}):
        return files
    paths = sorted([*folders, *(entry.key for entry in files)])
    markers = {
        each[:-1]
        for each in empty
        if (at := bisect_left(paths, each)) < len(paths) and paths[at].startswith(each)
    }
    return [entry for entry in files if entry.key not in markers]


def _check_served_as_stored(entry: Entry, details: Mapping[str, bytes]) -> None:
    """Refuses an object that GCS inflates, since it then ignores ranges."""
    if details["Content-Encoding"].lower() == b"gzip" and b"no-transform" not in details["Cache-Control"]:
        raise InvalidRequest(
            f"{entry.key}: GCS serves no ranges of it, as its Content-Encoding is gzip; clear that, and end "
            "its name in .gz."
        )


@contextmanager
def still_open() -> Iterator[None]:
    """pyarrow asks GCS for an object to tell whether it is open, and calls it closed if that fails."""
    try:
        yield
    except ValueError as error:
        if "closed file" not in str(error):
            raise
        raise OSError("the object could not be fetched") from None


def _seconds(info: fs.FileInfo) -> int:
    """Returns a file's time in whole seconds. A listing may be finer than the answer about one file."""
    return int(info.mtime_ns or 0) // 1_000_000_000


def _whole(entry: Entry, parts: list[bytes], ranges: Sequence[Range]) -> list[bytes]:
    if any(len(part) != end - start for part, (start, end) in zip(parts, ranges, strict=True)):
        raise Unavailable(f"{entry.key}: the store sent only a part of it; try again.")
    return parts


def retried(what: str, call: Callable[[], _T]) -> _T:
    pauses, failed = list(_PAUSES), None
    while True:
        try:
            return call()
        except (OSError, pa.ArrowException) as error:
            # An address in the message may carry a token.
            cause = " ".join(_QUERY.sub("", str(error)).split())[:400].rstrip(".")
            if isinstance(error, PermissionError) or _DENIED.search(cause):
                raise PermissionDenied(
                    f"{what}: the store refuses the server's credentials ({cause})."
                ) from None
            failed = failed or time.monotonic()
            if not pauses or time.monotonic() > failed + _PATIENCE_SECONDS:
                raise Unavailable(f"{what}: the store keeps failing ({cause}); try again later.") from None
        time.sleep(pauses.pop(0))
