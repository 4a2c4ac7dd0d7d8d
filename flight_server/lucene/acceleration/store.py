"""The folder of acceleration files: a directory for each shard copy, within one budget."""

from __future__ import annotations

import fcntl
import logging
import os
import secrets
import shutil
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from flight_server.index.columns import digest_of
from flight_server.lucene.acceleration.files import Damaged, DerivedFile, Header, write_file
from flight_server.lucene.acceleration.segments import Segment
from flight_server.telemetry import metrics
from flight_server.telemetry.logs import fields

_log = logging.getLogger(__name__)

_MAPPED_FILES = 8192
_BACKOFF_SECONDS = 60.0
# A file in each shard's directory, with the path of the shard's own folder.
_ORIGIN = "origin"
# Begins the name that stands in for the folder of a shard in a repository.
IN_SNAPSHOT = "snapshot:"
# In place of a definition's name, on the files of profiles.
PROFILES = ""
# A profile's file gives way to another's only after so long unused, or two could displace each other forever.
_IDLE_SECONDS = 3600.0
_SPARE_BYTES = 2 << 30
_PEEKED_FILES = 1024
_PEEK_SECONDS = 60
_LISTED_SHARDS = 256
_SETTLED_SECONDS = 2


class NoRoom(Exception):
    """A file cannot be written. The message tells an operator why."""


class FileKey(NamedTuple):
    """The parts of a file's name."""

    segment_id: str
    segment_name: str
    owner: str
    content: str

    @property
    def file_name(self) -> str:
        return ".".join((*self, "arrow"))


def owner_of(name: str) -> str:
    return digest_of(name)


class AccelerationStore:
    def __init__(self, root: Path, budget: int) -> None:
        self.root = root.resolve()
        self.budget = budget
        self.used = 0
        self.losses = 0  # files that were found damaged or missing
        self._failed_at = -_BACKOFF_SECONDS
        self._lock = threading.Lock()
        self._opening = [threading.Lock() for _ in range(64)]  # so that a file is verified once
        self._mapped: OrderedDict[Path, DerivedFile] = OrderedDict()
        # As each file was when its checksum was last known to be right.
        self._verified: dict[Path, tuple[int, ...]] = {}
        self._last_used: dict[Path, float] = {}
        self.shard_dir = lru_cache(_LISTED_SHARDS)(self._shard_dir)
        self._peeked = lru_cache(_PEEKED_FILES)(self._peek)
        metrics.ACCELERATION_BYTES.set_function(lambda: self.used)

    def _shard_dir(self, folder: str) -> Path:
        """Returns the directory for the shard whose own `folder` ends in UUID/SHARD/index."""
        return self.root / ".".join((*Path(folder).parts[-3:-1], digest_of(folder)))

    def shard_dirs(self) -> list[Path]:
        return [self.root / name for name in _names_in(self.root)]

    def entries(self, shard_dir: Path) -> tuple[FileKey, ...]:
        try:
            changed = os.stat(shard_dir).st_mtime_ns
        except OSError:
            return ()
        # A folder's time is coarse, so a recent one may stand for several states.
        is_settled = time.time_ns() - changed > _SETTLED_SECONDS * 1e9
        return _settled_entries(shard_dir, changed) if is_settled else _entries(shard_dir)

    def peek(self, shard_dir: Path, entry: FileKey) -> Header | None:
        """Returns a file's header unverified and without rows, to tell whether the file is worth opening."""
        # Every read asks of every file. Another server that shares the folder may replace one.
        return self._peeked(shard_dir, entry, time.monotonic() // _PEEK_SECONDS)

    def _peek(self, shard_dir: Path, entry: FileKey, period: float) -> Header | None:
        path = shard_dir / entry.file_name
        with suppress(OSError, Damaged):
            header = (self._mapped.get(path) or DerivedFile(path, verify=False)).header
            return replace(header, rows=b"", exceptions={})
        return None

    def open(self, shard_dir: Path, entry: FileKey) -> DerivedFile | None:
        """Returns the verified file, or None if it is gone. A damaged file is removed, to be built again."""
        path = shard_dir / entry.file_name
        with self._opening[hash(path) % len(self._opening)]:
            return self._open(shard_dir, entry, path)

    def _open(self, shard_dir: Path, entry: FileKey, path: Path) -> DerivedFile | None:
        try:
            stamp = _stamp(path)
            with self._lock:
                is_verified = self._verified.get(path) == stamp
                found = self._mapped.get(path) if is_verified else None
            found = found or DerivedFile(path, verify=not is_verified)
            if found.header.segment != entry.segment_id:
                raise Damaged("it is another segment's")
        except OSError:
            return None
        except Damaged as damage:
            _log.warning("An acceleration file is unusable", extra=fields(file=str(path), cause=str(damage)))
            metrics.DAMAGED_FILES.inc()
            self.losses += 1
            if (mapped := self._mapped.get(path)) is not None:
                mapped.is_damaged = True
            self.remove(shard_dir, entry)
            return None
        with self._lock:
            self._verified[path], self._mapped[path] = stamp, found
            self._last_used[path] = time.time()
            self._mapped.move_to_end(path)
            if len(self._mapped) > _MAPPED_FILES:
                self._mapped.popitem(last=False)
        return found

    def invites_writing(self, folder: str) -> bool:
        """Returns whether a profile could probably be kept, and so is worth building."""
        may_retry = time.monotonic() > self._failed_at + _BACKOFF_SECONDS
        return may_retry and self.budget > 0 and not self._lies_in_data_of(folder)

    def write(
        self,
        folder: str,
        segment: Segment,
        header: Header,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
    ) -> DerivedFile:
        """Writes a file atomically. A crash leaves a `.part` file, which the next sweep removes."""
        if self._lies_in_data_of(folder):
            raise NoRoom("its --state-dir lies under the node's data path")
        shard_dir = self.shard_dir(folder)
        content = digest_of([sorted(header.columns), header.basis])
        entry = FileKey(segment.id, segment.name, owner_of(header.name), content)
        part, path = shard_dir / f"{secrets.token_hex(8)}.part", shard_dir / entry.file_name
        try:
            self.root.mkdir(0o700, exist_ok=True)
            shard_dir.mkdir(exist_ok=True)
            with part.open("xb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                write_file(part, header, schema, self._within_budget(batches, part, header.name))
                if _origin_of(shard_dir) != folder:
                    (shard_dir / _ORIGIN).write_text(folder)
                self.remove(shard_dir, entry)
                size = self._checked_size(part, header.name)
                os.replace(part, path)
            self._peeked.cache_clear()
            with self._lock:
                self._verified[path] = _stamp(path)
                self.used += size
            return DerivedFile(path, verify=False)
        except (OSError, NoRoom) as error:
            if isinstance(error, OSError):
                self._failed_at = time.monotonic()
            cause = f"{self.root} cannot be written ({error})" if isinstance(error, OSError) else error
            raise NoRoom(cause) from None
        finally:
            with suppress(OSError):
                part.unlink()

    def remove(self, shard_dir: Path, entry: FileKey) -> None:
        path = shard_dir / entry.file_name
        with self._lock, suppress(OSError):
            self._mapped.pop(path, None)
            self._verified.pop(path, None)
            self._last_used.pop(path, None)
            size = path.stat().st_size
            path.unlink()
            self.used -= size
            self._failed_at = -_BACKOFF_SECONDS

    def remove_where(self, roots: Sequence[Path], is_unwanted: Callable[[str, FileKey], bool]) -> None:
        """Removes unwanted files of the shards under `roots`; other nodes' servers may keep files here too.

        `is_unwanted` is given the index's UUID.
        """
        for shard_dir in self.shard_dirs():
            if any(map(Path(_origin_of(shard_dir)).is_relative_to, roots)):
                for entry in self.entries(shard_dir):
                    if is_unwanted(shard_dir.name.partition(".")[0], entry):
                        self.remove(shard_dir, entry)

    def sweep(self) -> None:
        """Removes the files of vanished segments and of broken-off builds, and counts the rest."""
        sizes = {}
        for shard_dir in self.shard_dirs():
            origin = _origin_of(shard_dir)
            for entry in self.entries(shard_dir):
                if origin and _has_segment(origin, entry):
                    with suppress(OSError):
                        sizes[shard_dir / entry.file_name] = (shard_dir / entry.file_name).stat().st_size
                else:
                    self.remove(shard_dir, entry)
            for part in shard_dir.glob("*.part"):
                with suppress(OSError), part.open("rb") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    part.unlink()
            if _names_in(shard_dir) in ([], [_ORIGIN]):
                with suppress(OSError):
                    (shard_dir / _ORIGIN).unlink(missing_ok=True)
                    shard_dir.rmdir()
        with self._lock:
            self.used = sum(sizes.values())
            for path in [each for each in self._verified if each not in sizes and not each.exists()]:
                del self._verified[path]
                self.losses += 1
                self._mapped.pop(path, None)
                self._last_used.pop(path, None)

    def make_room(self, size: int, name: str) -> None:
        """Removes profiles, the longest unused first, until a file of the definition `name` fits."""
        if name == PROFILES:
            # Nobody asked for a profile, so it must not fill a disk that is smaller than the budget.
            disk = shutil.disk_usage(self.root.parent)
            if disk.free - size < min(disk.total // 10, _SPARE_BYTES):
                raise NoRoom("the disk of its --state-dir is nearly full")
        if self.used + size <= self.budget:
            return
        newest = time.time() - (_IDLE_SECONDS if name == PROFILES else 0)
        idle = sorted(each for each in self._profile_files() if each[0] <= newest)
        if self.used + size - sum(each[1] for each in idle) > self.budget:
            raise NoRoom(f"its --acceleration-budget of {self.budget / 2**20:,g} MiB has no room")
        for _, _, shard_dir, entry in idle:
            if self.used + size > self.budget:
                self.remove(shard_dir, entry)

    def forecast(self, batches: Iterable[pa.RecordBatch], rows: int, name: str) -> Iterator[pa.RecordBatch]:
        """Passes the batches on, but fails early if the first one's size shows that `rows` will not fit."""
        for number, batch in enumerate(batches):
            if not number:
                self.make_room(batch.nbytes * rows // batch.num_rows // 2, name)
            yield batch

    def _profile_files(self) -> Iterator[tuple[float, int, Path, FileKey]]:
        """Yields each file of a profile, with the time of its last use and its size."""
        owner = owner_of(PROFILES)
        for shard_dir in self.shard_dirs():
            for entry in (each for each in self.entries(shard_dir) if each.owner == owner):
                with suppress(OSError):
                    status = (path := shard_dir / entry.file_name).stat()
                    yield self._last_used.get(path, status.st_mtime), status.st_size, shard_dir, entry

    def _checked_size(self, part: Path, name: str) -> int:
        self.make_room(size := part.stat().st_size, name)
        return size

    def _within_budget(
        self, batches: Iterable[pa.RecordBatch], part: Path, name: str
    ) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield batch
            self._checked_size(part, name)

    def _lies_in_data_of(self, folder: str) -> bool:
        data, found, _ = folder.rpartition("/indices/")
        return self.root.is_relative_to(Path(data.removesuffix("/nodes/0") if found else folder).resolve())


@lru_cache(_LISTED_SHARDS)
def _settled_entries(shard_dir: Path, changed: int) -> tuple[FileKey, ...]:
    return _entries(shard_dir)


def _entries(shard_dir: Path) -> tuple[FileKey, ...]:
    names = (name.split(".") for name in _names_in(shard_dir))
    return tuple(FileKey(*parts[:4]) for parts in names if len(parts) == 5 and parts[4] == "arrow")


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _origin_of(shard_dir: Path) -> str:
    try:
        return (shard_dir / _ORIGIN).read_text(errors="replace")
    except OSError:
        return ""


def _has_segment(folder: str, entry: FileKey) -> bool:
    """Returns whether the segment still exists, by its id, since a recovery can reuse its name."""
    if folder.startswith(IN_SNAPSHOT):
        return True  # the budget alone removes it
    try:
        with open(f"{folder}/{entry.segment_name}.si", "rb") as info:
            return bytes.fromhex(entry.segment_id) in info.read(256)
    except (OSError, ValueError):
        return False
