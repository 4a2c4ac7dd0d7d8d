"""An export to a folder, a file a partition, that goes on where an earlier run stopped.

Files appear whole and their names say which part of which shard they hold, so the listing is the record
of what is done. A shard that lacks a part is redone whole: parts of two snapshots do not fit together.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from shardflight.errors import InvalidRequest
from shardflight.export.formats import Csv
from shardflight.export.job import Job
from shardflight.export.store import Place, is_partial
from shardflight.options import decode_schema, encode_schema
from shardflight.partition import Partition
from shardflight.plan import Plan, open_plan, read_each, with_replanning
from shardflight.request import Request
from shardflight.stream import Stream

MANIFEST = "_manifest.json"
SUCCESS = "_SUCCESS"
_VERSION = 1
_PART = "part-"
_START_OVER = "give --overwrite to start over, or choose another folder"


class Shard(msgspec.Struct):
    index: str
    uuid: str
    shard: int | None
    files: list[str]

    @property
    def key(self) -> tuple[str, int | None]:
        return self.index, self.shard


class Manifest(msgspec.Struct, kw_only=True):
    version: int
    format: str
    request: Request
    now: int | None
    arrays: list[str]  # the request's, and those that reading has found since
    schema: str
    shards: list[Shard]


def export_folder(job: Job, folder: Place, *, overwrite: bool) -> None:
    names = folder.names()
    earlier = None
    if strangers := [name for name in names if not _is_ours(name, MANIFEST in names)]:
        raise InvalidRequest(
            f"{folder.path} holds other files, such as {strangers[0]!r}; choose an empty folder."
        )
    if MANIFEST in names and not overwrite:
        if SUCCESS in names:
            raise InvalidRequest(f"{folder.path} holds a finished export; {_START_OVER}.")
        earlier = _resumable(job, folder)
    request = job.request if earlier is None else replace(job.request, now=earlier.now, arrays=earlier.arrays)
    with_replanning(request, _FolderExport(job, folder, earlier).attempt)
    (folder / SUCCESS).write(b"")


class _FolderExport:
    def __init__(self, job: Job, folder: Place, manifest: Manifest | None) -> None:
        self._job = job
        self._folder = folder
        self._manifest = manifest

    def attempt(self, request: Request) -> None:
        job = self._job
        with self._plan(request) as plan:
            job.format.check(plan.schema)
            files = [_file_name(partition, job.format.name) for partition in plan]
            planned = _shards(plan, files)
            done = self._finished_shards(planned)
            kept = {name for shard in done.values() for name in shard.files}
            self._clear(kept)
            self._manifest = Manifest(
                version=_VERSION,
                format=_format_label(job),
                request=replace(job.request, now=None),
                now=request.now,
                arrays=request.arrays,
                schema=encode_schema(plan.schema),
                shards=[*done.values(), *(shard for shard in planned if shard.key not in done)],
            )
            (self._folder / MANIFEST).write(msgspec.json.format(msgspec.json.encode(self._manifest)))
            job.tally.restart(None if kept else plan.rows)
            job.tally.files_kept = len(kept)

            def write(position: int, stream: Stream) -> Iterator[None]:
                if (plan[position].index, plan[position].shard) not in done:
                    with (self._folder / files[position]).create() as file:
                        job.write(file, plan.schema, job.encode(stream.batches()))
                yield None

            list(read_each(plan, write))
            if not self._manifest.shards:  # readers still need the schema
                with (self._folder / f"{_PART}empty.{job.format.name}").create() as file:
                    job.write(file, plan.schema, [])

    def _plan(self, request: Request) -> Plan:
        """A plan whose files fit those already written, or else one that starts over."""
        plan = open_plan(self._job.connection, request)
        if (manifest := self._manifest) is None or plan.schema.equals(decode_schema(manifest.schema)):
            return plan
        if request.arrays == manifest.arrays:
            with suppress(InvalidRequest):
                names = decode_schema(manifest.schema).names
                columns = names if request.is_plain else request.columns
                fitted = open_plan(
                    self._job.connection, replace(request, columns=columns, schema=manifest.schema)
                )
                plan.close()
                return fitted
            self._job.warn("The schema has changed since the export began, so it starts over.")
        self._manifest = None
        return plan

    def _finished_shards(self, planned: list[Shard]) -> dict[tuple[str, int | None], Shard]:
        if self._manifest is None:
            return {}
        present = set(self._folder.names())
        done = {shard.key: shard for shard in self._manifest.shards if present.issuperset(shard.files)}
        layouts = {shard.index: (shard.uuid, shard.shard is None) for shard in planned}
        for shard in self._manifest.shards:
            if shard.index not in layouts and shard.key not in done:
                change = "is no longer part of the read"
            elif shard.index in layouts and layouts[shard.index] != (shard.uuid, shard.shard is None):
                change = "was replaced or is divided differently"
            else:
                continue
            raise InvalidRequest(
                f"Index {shard.index!r} {change}, so the export cannot go on; {_START_OVER}."
            )
        return done

    def _clear(self, kept: set[str]) -> None:
        # The mark of success goes first, so that no crash leaves it beside half of the files.
        for name in sorted(self._folder.names(), key=lambda name: name != SUCCESS):
            if name != MANIFEST and name not in kept and _is_ours(name, True):
                (self._folder / name).delete()


def _resumable(job: Job, folder: Place) -> Manifest:
    manifest = None
    with suppress(msgspec.DecodeError):
        manifest = msgspec.json.decode((folder / MANIFEST).read(), type=Manifest)
    if manifest is None or manifest.version != _VERSION:
        raise InvalidRequest(f"{folder.path} has a manifest that this version cannot read; {_START_OVER}.")
    if _meaning(manifest.request) != _meaning(job.request) or manifest.format != _format_label(job):
        raise InvalidRequest(f"{folder.path} holds an unfinished export of another request; {_START_OVER}.")
    job.warn(f"Resuming the unfinished export in {folder.path}.")
    return manifest


def _meaning(request: Request) -> Request:
    """The request without the keys that only choose how it is read."""
    return replace(request, now=None, read="auto", partitions=None, prefer=None)


def _format_label(job: Job) -> str:
    unguarded = isinstance(job.format, Csv) and not job.format.guard_formulas
    return "raw-csv" if unguarded else job.format.name


def _is_ours(name: str, has_manifest: bool) -> bool:
    return is_partial(name) or (has_manifest and (name in (MANIFEST, SUCCESS) or name.startswith(_PART)))


def _file_name(partition: Partition, suffix: str) -> str:
    # An index name may be as long as a file name may be, so it is cut, and its checksum added.
    name = quote(partition.index, safe="")
    if len(name) > 150:
        name = f"{name[:140]}~{zlib.crc32(name.encode()):08x}"
    shard = "all" if partition.shard is None else f"{partition.shard:04}"
    number, count = partition.part or (0, 1)
    return f"{_PART}{name}-{shard}-{number:04}-of-{count:04}.{suffix}"


def _shards(plan: Plan, files: list[str]) -> list[Shard]:
    if len(set(files)) < len(files):
        raise InvalidRequest("The plan's partitions cannot be told apart; export to one file instead.")
    grouped = defaultdict(list)
    for partition, name in zip(plan, files, strict=True):
        grouped[partition.index, partition.uuid, partition.shard].append(name)
    return [Shard(*key, names) for key, names in grouped.items()]
