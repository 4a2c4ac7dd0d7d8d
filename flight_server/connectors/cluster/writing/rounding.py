"""Reads the documents that updates are about to change, to find the numbers that those would round."""

from __future__ import annotations

from typing import Any

import msgspec
import pyarrow as pa

from flight_server.connectors.cluster.api.connection import Connection, Refusal, describe_failure, segment
from flight_server.connectors.cluster.api.write_targets import WriteTarget
from flight_server.connectors.cluster.encoding.long_numbers import may_hold_long_numbers, stored_loss
from flight_server.index.documents.repair import repair_json
from shardflight.errors import Unavailable
from shardflight.formats.text_columns import bytes_of, concat, escape, where

_FIRST_DOCUMENTS, _MOST_DOCUMENTS = 200, 5000
_REPLY_BYTES = 4 << 20
# The account may not read, or the update itself will be refused with the same cause.
_LASTING_ERRORS = {
    "cluster_block_exception",
    "illegal_argument_exception",
    "index_closed_exception",
    "index_not_found_exception",
    "routing_missing_exception",
    "security_exception",
}


class _Document(msgspec.Struct, gc=False):
    error: Any = None
    source: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="_source")


class _Reply(msgspec.Struct):
    docs: list[_Document]


def rounding_updates(connection: Connection, target: WriteTarget, rows: pa.RecordBatch) -> dict[int, str]:
    """Returns the reason for each row that must not be sent; none where the account may not look."""
    routings = rows["routing"].fill_null(target.alias_routing) if target.alias_routing else rows["routing"]
    routed = concat(',"routing":"', escape(routings), '"')
    keys = concat('{"_id":"', escape(rows["id"]), '"', routed, "},", skip_nulls=True)
    reasons: dict[int, str] = {}
    # The documents whose long numbers an earlier row replaces.
    cleared: set[str] = set()
    start, count = 0, _FIRST_DOCUMENTS
    while len(asked := keys.slice(start, count)):
        body = b'{"docs":[%b]}' % bytes_of(asked)[:-1].tobytes()
        try:
            reply = connection.send("POST", f"/{segment(target.index)}/_mget", None, body)
        except Refusal as refusal:
            if isinstance(refusal, Unavailable):
                raise
            break
        for position, source in _suspects(reply).items():
            if (key := asked[position].as_py()) not in cleared:
                if reason := stored_loss(source, rows["lines"][start + position].as_py()):
                    reasons[start + position] = reason
                else:
                    cleared.add(key)
        start += len(asked)
        count = min(_MOST_DOCUMENTS, 1 + _REPLY_BYTES * len(asked) // len(reply))
    return reasons


def _suspects(reply: bytes) -> dict[int, bytes]:
    """Returns the documents that may hold a long number, by their places in the reply."""
    if b'"error"' not in reply and not may_hold_long_numbers(pa.array([reply])).true_count:
        return {}
    try:
        documents = msgspec.json.decode(reply, type=_Reply).docs
    except msgspec.DecodeError:
        try:
            documents = msgspec.json.decode(repair_json(reply), type=_Reply).docs
        except msgspec.DecodeError:
            raise Unavailable("The documents that the cluster holds are not plain JSON.") from None
    for kind, reason in (describe_failure(each.error) for each in documents if each.error):
        if kind not in _LASTING_ERRORS:
            raise Unavailable(f"The cluster cannot show the documents to update: {reason}.")
    sources = [bytes(each.source) for each in documents]
    return {at: sources[at] for at in where(may_hold_long_numbers(pa.array(sources, pa.binary()))).tolist()}
