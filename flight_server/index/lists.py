"""Finds what a mapping does not tell: which fields hold lists, fractions, or any value at all.

The index answers wherever it can, and a sample of documents adds to that.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Protocol

import msgspec
import pyarrow as pa

from flight_server.index.binding import Binder, Lists, field_to_count
from flight_server.index.columns import UNMAPPED, Column, Origin, separate_reads
from flight_server.index.documents.converter import convert_documents
from flight_server.index.empty_fields import dropped_check, empty_fields
from flight_server.index.kinds import TEXTS
from flight_server.index.mapping import Field, IndexMapping
from flight_server.index.mapping_parser import parse_mapping
from flight_server.index.topology import Engine, IndexMetadata
from flight_server.index.unforeseen import Unforeseen
from flight_server.spi.wildcards import ancestors
from shardflight.errors import DataError, InvalidRequest
from shardflight.protocol.request import Values

SAMPLE_DOCUMENTS = 1000
SAMPLE_BYTES = 2 << 20


class CountedField(msgspec.Struct, frozen=True, omit_defaults=True):
    """A field whose doc values are counted, to learn whether some document holds several."""

    field: str
    nested_in: str = ""
    # The column, where only a document can tell whether it or an object above it is the list.
    member: str = ""
    # Its values may have been copied there, under an earlier mapping.
    is_doubtful: bool = False


class WildcardProbe(msgspec.Struct, frozen=True):
    """A probe of a wildcard's columns. Only their fields that hold a value are bound and examined."""

    columns: tuple[str, ...]
    left_out: frozenset[str]
    declared: Lists
    values: Values
    engine: Engine
    counts_values: bool
    # It also looks for what only `_unmapped` can hold.
    is_transfer: bool


class Probe(msgspec.Struct, frozen=True, omit_defaults=True):
    """What planning asks of one kind of index."""

    witnesses: tuple[CountedField, ...] = ()
    sampled: tuple[Column, ...] = ()
    census: WildcardProbe | None = None
    # Columns that are filtered or sorted by, as lists, whose index may lack values or have others.
    doubted: tuple[Column, ...] = ()

    @property
    def needs_documents(self) -> bool:
        """Whether the types depend on what has been written."""
        return bool(self.witnesses or self.sampled or self.census)


class Inspector(Protocol):
    """Answers planning's questions about the live documents of some shards."""

    definition: IndexMetadata

    def filled(self, fields: Iterable[Field]) -> set[str]:
        """Returns at least the names of those fields in which the index holds a value."""

    def several(self, witnesses: Sequence[CountedField]) -> set[str]:
        """Returns the fields in which some document has more than one doc value."""

    def documents_with_several(self, candidate: CountedField) -> pa.Array:
        """Returns a few `_source` texts, one of which has several values of a field that `several` named."""

    def sample(self) -> pa.Array: ...


def probe_for(columns: Iterable[Column], mapping: IndexMapping, values: Values, counts: bool = True) -> Probe:
    """Returns what to ask of an index to type these bound columns. Without `counts`, only a sample."""
    witnesses: dict[str, CountedField] = {}
    sampled = []
    for read in separate_reads(columns).values():
        if read.origin is Origin.METADATA or read.path == UNMAPPED:
            continue
        settled = counts and not read.children
        for column in read.walk() if counts else ():
            field = mapping.by_path.get(column.path)
            if field is None or column.children or column.origin is Origin.CONSTANT:
                continue
            settled &= not column.verbatim
            if column.is_list:
                continue
            candidate = field_to_count(field, values)
            if candidate is None:
                settled = False
                continue
            is_doubtful = candidate.may_be_unindexed and column.origin is Origin.SOURCE
            member = column.path if is_doubtful or column is not read else ""
            if member or candidate.path not in witnesses:
                witnesses[candidate.path] = CountedField(
                    candidate.path, candidate.nested_in, member, is_doubtful
                )
            settled &= not candidate.may_be_unindexed and (
                column.merges_repeats or candidate.kind not in TEXTS
            )
        if not settled and read.origin in (Origin.SOURCE, Origin.EITHER):
            sampled.append(read)
    return Probe(tuple(witnesses.values()), tuple(sampled))


def find_lists(inspector: Inspector, probe: Probe, known: Lists, *, sample: bool) -> Lists:
    """Returns `known` together with whatever these shards add to it."""
    documents = cache(inspector.sample if sample else lambda: pa.array([], pa.string()))
    if probe.witnesses or probe.sampled:
        known = _probed(inspector, probe, known, documents() if probe.sampled else None)
    if (census := probe.census) is None:
        return known
    mapping = parse_mapping(inspector.definition, census.engine)
    roots = [name for name in census.columns if name in mapping.by_path]
    written = documents() if mapping.has_source else None
    leaves = (mapping.by_path[leaf] for root in roots for leaf in mapping.leaves_at(root))
    filled = {mapping.borrowed.get(name, name) for name in inspector.filled(leaves)} & mapping.by_path.keys()
    dropped = empty_fields([mapping], roots, filled, left_out=census.left_out)
    if found := _unforeseen([dropped_check(mapping, dropped, census.left_out)], written).fields:
        filled |= found.keys()
        dropped = empty_fields([mapping], roots, filled, left_out=census.left_out)
    known |= Lists(filled=frozenset(filled))

    def binder(lists: Lists) -> Binder:
        return Binder([mapping], census.values, census.declared | lists, census.left_out, dropped=dropped)

    with suppress(InvalidRequest):  # planning says which column cannot be had
        first = binder(Lists())
        columns = [first.bind(first.shape(name), mapping) for name in roots if name not in dropped]
        own = probe_for(columns, mapping, census.values, census.counts_values)
        known = _probed(inspector, own, known, written)
        if census.is_transfer:
            known |= Lists(has_unmapped=bool(_unforeseen([binder(known).unmapped_check(mapping)], written)))
    return known


def _probed(inspector: Inspector, probe: Probe, known: Lists, sample: pa.Array | None) -> Lists:
    open_questions = [each for each in probe.witnesses if each.field not in known.several]
    several = inspector.several(open_questions) if open_questions else set()
    seen = _unforeseen(probe.sampled, sample)
    paths = {*known.paths, *seen.lists}
    for candidate in open_questions:
        chain = [*ancestors(candidate.member), candidate.member]
        if candidate.member and candidate.field in several and paths.isdisjoint(chain):
            paths |= _unforeseen(probe.sampled, inspector.documents_with_several(candidate)).lists.keys()
    doubtful = [each for each in open_questions if each.is_doubtful and each.field in several]
    certain = frozenset(several) - {each.field for each in doubtful}
    crowded = frozenset(each.member for each in doubtful)
    return known | Lists(frozenset(paths), certain, crowded, fractions=frozenset(seen.fractions))


def _unforeseen(columns: Iterable[Column | None], documents: pa.Array | None) -> Unforeseen:
    unforeseen = Unforeseen()
    if documents is not None and len(documents):
        with suppress(DataError):  # the stream reports it, if it reads that document
            convert_documents([*filter(None, columns)], documents, unforeseen)
    return unforeseen
