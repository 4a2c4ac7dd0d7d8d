"""External collections at the coordinator: defined, listed, surveyed, and spread over the servers."""

from __future__ import annotations

import heapq
import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from operator import attrgetter
from urllib.parse import urlsplit

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from flight_server.cluster.discovery import Discovery
from flight_server.execution.access import Access
from flight_server.execution.definitions import Definitions
from flight_server.execution.peering.messages import Offer, Offering
from flight_server.execution.peering.peers import Peers
from flight_server.execution.pins.leases import Lease, LeaseTable
from flight_server.execution.settings import Settings
from flight_server.execution.tickets import INLINE_BYTES, digest
from flight_server.planning.external import selection
from flight_server.planning.external.balance import balanced, partition_count
from flight_server.planning.external.outline import FilesOutline, FilesScan
from flight_server.planning.external.selection import FilesPinned, Loads
from flight_server.planning.external.table import Table, check_definition
from flight_server.planning.results import Partition
from flight_server.planning.tasks import Part
from flight_server.sources.external.contents import Contents
from flight_server.sources.external.findings import Findings, surveyed
from flight_server.sources.external.keys import Layout
from flight_server.sources.external.listing import Listing, list_files
from flight_server.sources.external.parquet import TAIL_BYTES, Footer, Footers
from flight_server.sources.external.roots import Roots
from flight_server.sources.external.stores import Entry, Store, side_by_side
from shardflight.collection import CollectionFormat, ExternalCollection
from shardflight.definitions import DefinitionState
from shardflight.errors import InvalidRequest, PermissionDenied, ShardflightError
from shardflight.files.source import File
from shardflight.request import MAX_PARTITIONS

_MOST_PLANNED_FOOTERS = 256
_KEPT_SURVEYS = 64
# Servers named for an endpoint beside its own and the coordinator.
_STAND_INS = 2
_FORMATS: dict[str, CollectionFormat] = {"parquet": "parquet", "ndjson": "json", "csv": "csv"}


class Collections:
    def __init__(
        self,
        settings: Settings,
        definitions: Definitions,
        discovery: Discovery,
        peers: Peers,
        leases: LeaseTable,
    ) -> None:
        self.roots = Roots(settings.external_roots)
        self.footers = Footers()
        self._settings = settings
        self._definitions = definitions
        self._discovery = discovery
        self._peers = peers
        self._leases = leases
        self._lock = threading.Lock()
        self._surveys: OrderedDict[bytes, Findings] = OrderedDict()

    def prepared(self, definition: ExternalCollection) -> ExternalCollection:
        """As it is stored: with no option in its address, and with what its files show."""
        check_definition(definition)
        definition = replace(definition, uri=self.roots.plain(definition.uri), inferred=b"")
        store = self.roots.store(definition.uri)
        listing = list_files(store, definition)
        if definition.format is None:
            check_definition(definition := replace(definition, format=_format_of(listing)))
        entries = [entry for entry in listing.entries if entry.size >= 0]
        findings = _with_folders(Findings(), definition, listing)
        try:
            findings = self._surveyed(findings, definition, store, entries).as_of(entries)
        except InvalidRequest as error:  # the files may be mended, so each read looks again
            findings = replace(findings, problem=str(error))
        return replace(definition, inferred=findings.packed())

    def table(self, name: str) -> Table | None:
        found = self._definitions.get(name)
        return Table(found, Findings.of(found)) if isinstance(found, ExternalCollection) else None

    def schemas(self, pattern: str, access: Access | None) -> dict[str, pa.Schema]:
        """As of their definitions: no store is asked."""
        wildcards = [part.strip().lower() for part in (pattern or "*").split(",")]
        return {
            name: Table(each, Findings.of(each)).schema
            for name, each in self._definitions.all().items()
            if isinstance(each, ExternalCollection)
            and any(fnmatchcase(name.lower(), it) for it in wildcards)
            and _may_read(access, name)
        }

    def listing(self, table: Table, outline: FilesOutline | None = None) -> Listing:
        store, definition = self.roots.store(table.definition.uri), table.definition
        if outline is None or not (columns := outline.folder_columns()):
            return list_files(store, definition)
        return list_files(store, definition, columns, partial(selection.wanted_folders, outline))

    def with_folders(self, table: Table, listing: Listing) -> Table:
        return table.knowing(_with_folders(table.findings, table.definition, listing))

    def with_files(self, table: Table, entries: Sequence[Entry]) -> Table:
        store, readable = self.roots.store(table.definition.uri), [each for each in entries if each.size >= 0]
        return table.knowing(self._surveyed(table.findings, table.definition, store, readable))

    def offering(self, uri: str) -> Offering:
        settings, offers = self._settings, self.roots.covers(uri) and not self._leases.draining
        count = settings.threads if settings.external_partitions is None else settings.external_partitions
        return Offering(count * offers, settings.advertise)

    def pinned(
        self,
        outline: FilesOutline,
        listing: Listing,
        kept: Sequence[Entry],
        lease: Lease,
        numbers: Iterator[int],
    ) -> FilesPinned:
        definition, request = outline.table.definition, outline.request
        store = self.roots.store(definition.uri)
        loads = Loads([], 0) if request.limit == 0 else self._loads(outline, store, store.pinned(kept))
        servers = self._servers(definition.uri)
        offered = sum(each.partitions for each in servers.values())
        count = partition_count(loads.each, offered, request.partitions)
        shares = balanced(loads.each, count, definition.split)
        packed = [zlib.compress(msgspec.msgpack.encode(share.pieces), 1) for share in shares]
        by_digest = sum(map(len, packed)) > INLINE_BYTES
        if by_digest:
            lease.tasks |= {digest(each): each for each in packed}
        places = {uri: each.advertise or uri for uri, each in servers.items()}
        partitions = []
        for number, (share, files, holder) in enumerate(zip(shares, packed, _turns(servers), strict=False)):
            part = Part(
                next(numbers),
                holder,
                definition.name,
                None,
                None,
                files=digest(files) if by_digest else files,
                by_digest=by_digest,
            )
            locations = [places[holder], self._peers.own_location, *[*places.values()][: 2 + _STAND_INS]]
            host = urlsplit(places[holder]).hostname
            partitions.append(
                Partition(
                    part,
                    0,
                    "external",
                    hosts=(host,) if host else (),
                    locations=tuple(dict.fromkeys(locations))[: 2 + _STAND_INS],
                    number=(number, len(shares)),
                    files=len(share.pieces),
                    size=share.size,
                )
            )
        account = selection.account(outline, listing, kept, loads)
        notes, warnings = (
            selection.notes(account, listing),
            selection.warnings(outline, listing, loads, shares, count),
        )
        return FilesPinned(FilesScan(outline), partitions, loads.rows, account, [*notes], [*warnings])

    def _surveyed(
        self, known: Findings, definition: ExternalCollection, store: Store, entries: Sequence[Entry]
    ) -> Findings:
        if definition.schema is not None:
            return replace(known, by_lines=definition.format != "json")
        if not (sample := known.sample(entries, definition)):
            return known
        sample = tuple(store.pinned(sample))
        key = digest(msgspec.msgpack.encode((known, definition, sample)))
        with self._lock:
            found = self._surveys.get(key)
        if found is None:
            found = surveyed(known, definition, store, self.footers, sample)
        with self._lock:
            self._surveys[key] = found
            self._surveys.move_to_end(key)
            if len(self._surveys) > _KEPT_SURVEYS:
                self._surveys.popitem(last=False)
        return found

    def _loads(self, outline: FilesOutline, store: Store, entries: Sequence[Entry]) -> Loads:
        if outline.table.definition.format != "parquet":
            return selection.text_loads(outline, entries)

        def footer(entry: Entry) -> Footer | None:
            with suppress(InvalidRequest):  # it fails the stream that reads it
                return self.footers.of(outline.table.definition.uri, Contents(store, entry))
            return None

        # To fetch a small file's footer is to fetch the file.
        worthwhile = (each for each in entries if each.size > TAIL_BYTES or not store.is_remote)
        largest = heapq.nlargest(_MOST_PLANNED_FOOTERS, worthwhile, key=attrgetter("size"))
        footers = zip(largest, side_by_side(store, footer, largest), strict=True)
        return selection.parquet_loads(outline, entries, {entry: each for entry, each in footers if each})

    def _servers(self, uri: str) -> dict[str, Offering]:
        """Those that offer to read it, or else this one."""
        peers, others = self._peers, list[str]()
        if self._settings.secret:
            nodes = []
            with suppress(ShardflightError):
                nodes = [node for node in self._discovery.nodes().values() if node.holds_data]
            others = sorted(peers.others(nodes))
        uris = list(dict.fromkeys([peers.own_uri, *others]))
        replies = peers.each(lambda each: peers.tell([each], Offer(uri), Offering), uris)
        offering = {
            uri: it for uri, reply in zip(uris, replies, strict=True) for it in reply if it.partitions
        }
        return offering or {peers.own_uri: Offering(1, self._settings.advertise)}


def state_of(definition: ExternalCollection) -> DefinitionState:
    findings, keys = Findings.of(definition), msgspec.to_builtins(replace(definition, inferred=b""))
    keys.pop("inferred", None)
    if findings.problem:
        return DefinitionState(definition.name, definition.kind, keys, "incomplete", problem=findings.problem)
    return DefinitionState(definition.name, definition.kind, keys, problem=" ".join(findings.notes))


def _may_read(access: Access | None, name: str) -> bool:
    try:
        if access is not None:
            access.require_name(name)
    except PermissionDenied:
        return False
    return True


def _turns(servers: dict[str, Offering]) -> Iterator[str]:
    """However many are taken, each server has its share of them."""
    due = [(0.5 / each.partitions, at, uri) for at, (uri, each) in enumerate(servers.items())]
    heapq.heapify(due)
    for _ in range(MAX_PARTITIONS):
        when, at, uri = due[0]
        heapq.heapreplace(due, (when + 1 / servers[uri].partitions, at, uri))
        yield uri


def _with_folders(known: Findings, definition: ExternalCollection, listing: Listing) -> Findings:
    return known if definition.template else known.with_folders(Layout("").schema(listing.texts))


def _format_of(listing: Listing) -> CollectionFormat:
    entries, remedy = listing.entries, "give 'format': parquet, ndjson, json, csv or tsv."
    if not entries:
        example = f" Paths look like {listing.example!r}." if listing.example else ""
        raise InvalidRequest(
            f"No file fits 'prefix', 'include', 'exclude' and 'template'; mend them, or {remedy}{example}"
        )
    examples: dict[CollectionFormat | None, str] = {}
    for entry in entries[:: len(entries) // 100 + 1]:
        found = None
        with suppress(InvalidRequest):
            found = _FORMATS.get(File(entry.key, entry.key).format())
        examples.setdefault(found, entry.key)
    if len(examples) > 1 or found is None:
        raise InvalidRequest(
            f"The files' names, such as {' and '.join(map(repr, examples.values()))}, tell no one format; "
            f"'exclude' those that do not belong, or {remedy}"
        )
    return found
