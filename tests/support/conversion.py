"""Documents put through the converter with no cluster and no server."""

import json

import pyarrow as pa

from flight_server.index.binding import Binder, Lists
from flight_server.index.columns import assemble, separate_reads
from flight_server.index.documents.converter import convert_documents
from flight_server.index.mapping_parser import parse_mapping
from flight_server.index.topology import FIRST_MAPPING, Engine, IndexMetadata
from flight_server.index.unforeseen import Unforeseen


def converted(properties, documents, *, columns=None, arrays=(), engine=None):
    """`properties` and `documents` are as `make_index` takes them."""
    fields = {name: {"type": each} if isinstance(each, str) else each for name, each in properties.items()}
    mapping = parse_mapping(
        IndexMetadata(
            json.dumps({"properties": fields}).encode(), json.dumps({FIRST_MAPPING: "true"}).encode()
        ),
        engine or Engine(),
    )
    binder = Binder([mapping], "exact", Lists(frozenset(arrays)))
    bound = [binder.bind(binder.shape(name), mapping) for name in columns or mapping.fields]
    texts = [each if isinstance(each, str | bytes) else json.dumps(each) for each in documents]
    sources, unforeseen = pa.array(texts, pa.binary()).view(pa.string()), Unforeseen()
    arrays = convert_documents(list(separate_reads(bound).values()), sources, unforeseen)
    if unforeseen:
        raise unforeseen.error("index", str)
    batch = assemble(bound, arrays, len(texts))
    batch.validate(full=True)
    return batch
