"""Documents put through the converter with no cluster and no server."""

import json

import pyarrow as pa

from flight_server.cluster.topology import Definition, Engine
from flight_server.schema.binding import Binder, Lists
from flight_server.schema.columns import assemble, separate_reads
from flight_server.schema.documents.converter import convert_documents
from flight_server.schema.mapping import parse_mapping
from shardflight.errors import UnforeseenList


def converted(properties, documents, *, columns=None, arrays=(), engine=None):
    """`properties` and `documents` are as `make_index` takes them."""
    fields = {name: {"type": each} if isinstance(each, str) else each for name, each in properties.items()}
    mapping = parse_mapping(
        Definition(json.dumps({"properties": fields}).encode(), b"{}"), engine or Engine()
    )
    binder = Binder([mapping], "source", Lists(frozenset(arrays)))
    bound = [binder.bind(binder.shape(name), mapping) for name in columns or mapping.fields]
    texts = [each if isinstance(each, str | bytes) else json.dumps(each) for each in documents]
    result = convert_documents(
        list(separate_reads(bound).values()), pa.array(texts, pa.binary()).view(pa.string())
    )
    if result.lists:
        raise UnforeseenList(f"Lists in the rows {result.lists}", list(result.lists))
    batch = assemble(bound, result.arrays, len(texts))
    batch.validate(full=True)
    return batch
