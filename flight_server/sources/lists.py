"""Finds which columns are lists: from doc values wherever there are some, else from a sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import msgspec
import pyarrow as pa

from flight_server.schema.binding import Lists
from flight_server.schema.columns import Column
from flight_server.schema.documents.converter import convert_documents
from flight_server.schema.mapping import ancestors
from shardflight.errors import DataError

SAMPLE_DOCUMENTS = 1000
SAMPLE_BYTES = 2 << 20


class Witness(msgspec.Struct, frozen=True, omit_defaults=True):
    """A field whose doc values are counted."""

    field: str
    nested_in: str = ""
    # A member of a struct: only a document can tell whether it or an object above it is the list.
    member: str = ""


class Probe(msgspec.Struct, frozen=True):
    witnesses: tuple[Witness, ...] = ()
    sampled: tuple[Column, ...] = ()


class Profile(Protocol):
    def several(self, witnesses: Sequence[Witness]) -> set[str]:
        """The fields in which some live document has more than one doc value."""

    def documents_with_several(self, witness: Witness) -> pa.Array:
        """A few `_source` texts, among them one with several values of a field that `several` named."""

    def sample(self) -> pa.Array: ...


def find_lists(profile: Profile, probe: Probe, known: Lists, *, sample: bool) -> Lists:
    """`known`, and whatever this profile adds to it."""
    open_questions = [each for each in probe.witnesses if each.field not in known.several]
    several = profile.several(open_questions) if open_questions else set()
    paths = set(known.paths)
    if sample and probe.sampled:
        paths |= _lists_in(probe.sampled, profile.sample())
    for witness in open_questions:
        if witness.member and witness.field in several and paths.isdisjoint(_chain(witness.member)):
            paths |= _lists_in(probe.sampled, profile.documents_with_several(witness))
    return Lists(frozenset(paths), known.several | several)


def _chain(path: str) -> list[str]:
    return [*ancestors(path), path]


def _lists_in(columns: Sequence[Column], documents: pa.Array) -> set[str]:
    try:
        return set(convert_documents(columns, documents).lists)
    except DataError:
        return set()  # the stream reports it, if it reads that document
