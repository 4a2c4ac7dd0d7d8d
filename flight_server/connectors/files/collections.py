"""External collections at the coordinator: defined, listed and surveyed."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from flight_server.connectors.files import selection
from flight_server.connectors.files.collection import CollectionSchema, check_definition
from flight_server.connectors.files.readers.footers import Footers
from flight_server.connectors.files.readers.inferred_schema import InferredSchema, surveyed
from flight_server.connectors.files.readers.keys import Layout, checked_path
from flight_server.connectors.files.readers.lakes import check_no_table_around
from flight_server.connectors.files.readers.listing import FolderTest, Listing, list_files
from flight_server.connectors.files.table_scan import CollectionScan
from flight_server.runtime.tickets import digest
from flight_server.storage.roots import Roots
from flight_server.storage.stores import Entry, Store
from shardflight.errors import InvalidRequest
from shardflight.formats.source import File
from shardflight.protocol.collection import CollectionFormat, ExternalCollection
from shardflight.protocol.definitions import DefinitionState

_KEPT_SURVEYS = 64
_FORMATS: dict[str, CollectionFormat] = {"parquet": "parquet", "ndjson": "json", "csv": "csv"}


class Collections:
    def __init__(self, roots: Roots) -> None:
        self.roots = roots
        self.footers = Footers()
        self._lock = threading.Lock()
        self._surveys: OrderedDict[bytes, InferredSchema] = OrderedDict()

    def prepared(self, definition: ExternalCollection) -> ExternalCollection:
        """Returns a definition as it is stored: with no option in its address, and what its files show."""
        check_definition(definition)
        definition = replace(definition, uri=self.roots.plain(definition.uri), inferred=b"")
        store = self.roots.store(definition.uri)
        listing = self._listed(store, definition)
        if definition.format is None:
            check_definition(definition := replace(definition, format=_format_of(listing)))
        entries = [entry for entry in listing.entries if entry.size >= 0]
        findings = _with_folders(InferredSchema(), definition, listing)
        try:
            findings = self._surveyed(findings, definition, store, entries).as_of(entries)
        except InvalidRequest as error:  # the files may be mended, so each read looks again
            findings = replace(findings, problem=str(error))
        return replace(definition, inferred=findings.packed())

    def listing(self, table: CollectionSchema, scan: CollectionScan | None = None) -> Listing:
        store, definition = self.roots.store(table.definition.uri), table.definition
        if scan is None or not (columns := scan.folder_columns()):
            return self._listed(store, definition)
        return self._listed(store, definition, columns, partial(selection.wanted_folders, scan))

    def _listed(
        self,
        store: Store,
        definition: ExternalCollection,
        columns: Collection[str] = (),
        test: FolderTest | None = None,
    ) -> Listing:
        listing = list_files(store, definition, columns, test)
        prefix = checked_path(definition.prefix, "prefix")
        check_no_table_around(self.roots, definition.uri, prefix, listing.entries, store.linked)
        return listing

    def with_folders(self, table: CollectionSchema, listing: Listing) -> CollectionSchema:
        return table.knowing(_with_folders(table.findings, table.definition, listing))

    def with_files(self, table: CollectionSchema, entries: Sequence[Entry]) -> CollectionSchema:
        store, readable = self.roots.store(table.definition.uri), [each for each in entries if each.size >= 0]
        return table.knowing(self._surveyed(table.findings, table.definition, store, readable))

    def _surveyed(
        self, known: InferredSchema, definition: ExternalCollection, store: Store, entries: Sequence[Entry]
    ) -> InferredSchema:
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


def state_of(definition: ExternalCollection) -> DefinitionState:
    findings, keys = InferredSchema.of(definition), msgspec.to_builtins(replace(definition, inferred=b""))
    keys.pop("inferred", None)
    if findings.problem:
        return DefinitionState(definition.name, definition.kind, keys, "incomplete", problem=findings.problem)
    return DefinitionState(definition.name, definition.kind, keys, problem=" ".join(findings.notes))


def _with_folders(known: InferredSchema, definition: ExternalCollection, listing: Listing) -> InferredSchema:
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
