"""Drawn mappings and documents, and what it means for two of them to be equal after a transfer."""

import base64
import json
from decimal import Decimal

PIECES = [
    *"ab =+-@'\",;\\\n\r\t\x00é日🙂\u2028",
    "null",
    "NA",
    "007",
    "1e5",
    "2024-01-31",
    "[1]",
    '{"a":1}',
    "true",
]
NAMES = ["a", "B", "with space", "é", "@t", "it's", 'q"', "-x", "x,y", "0", "x/y", "=f", "_u", "select"]


class Literal(str):
    """JSON text that is sent as it is."""


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([0, 1, 1, 2, 4])))


def one_of(*values):
    return lambda rng: rng.choice(values)


def literals(*texts):
    return one_of(*map(Literal, texts))


def free(rng, depth=2):
    if not depth or (shape := rng.random()) < 0.5:
        return rng.choice([text(rng), True, 7, Literal("12345678901234567.891"), Literal("1" + "0" * 30)])
    if shape < 0.7:
        return [free(rng, depth - 1) for _ in range(2)]
    return {name: free(rng, depth - 1) for name in rng.sample(NAMES, 2)}


def point(rng):
    return {"type": "Point", "coordinates": [rng.uniform(-180, 180), rng.uniform(-90, 90)]}


TIMES = ["-0044-03-15T00:00:00.000Z", "0001-01-01T00:00:00.000Z", "1969-12-31T23:59:59.999Z"]
LEAVES = [
    ({"type": "keyword"}, text),
    ({"type": "keyword", "ignore_above": 2, "null_value": "none"}, text),
    ({"type": "text"}, text),
    ({"type": "long"}, one_of(-(2**63), 2**63 - 1, 2**53 + 1, 0, -1)),
    ({"type": "long"}, one_of(10, 19.99, -0.5, 2**53 + 1)),
    ({"type": "integer", "ignore_malformed": True}, one_of(1, -2, "lots", 2**40)),
    ({"type": "unsigned_long"}, one_of(0, 2**64 - 1)),
    ({"type": "float"}, one_of(1234567.89, 0.1, 16777217, 1e-40)),
    ({"type": "half_float"}, one_of(0.1, 1234.56)),
    ({"type": "scaled_float", "scaling_factor": 10}, one_of(0.123456, -7)),
    ({"type": "double"}, literals("1.7976931348623157e308", "5e-324", "0.1", "12345678901234567.89")),
    ({"type": "boolean"}, one_of(True, False)),
    ({"type": "ip"}, one_of("10.0.0.1", "::1")),
    ({"type": "binary"}, lambda rng: base64.b64encode(rng.choice([b"", b"\xf8\0", b"abc"])).decode()),
    ({"type": "date"}, one_of(*TIMES, "2024-01-31T10:20:30.123456Z")),
    ({"type": "date", "format": "uuuu-MM-dd'T'HH:mm:ss.SSSX"}, one_of(*TIMES, "+10000-01-01T04:59:59.000Z")),
    ({"type": "date", "format": "dd/MM/yyyy"}, one_of("31/01/2024", "01/02/1901")),
    ({"type": "date", "format": "epoch_millis"}, one_of(0, 1706696430123, 253402318799000)),
    ({"type": "date_nanos"}, one_of("2024-05-01T00:00:00.123456789Z", "2262-04-11T23:47:16.854775807Z")),
    ({"type": "geo_point"}, point),
    (
        {"type": "geo_shape", "doc_values": False},
        one_of({"type": "LineString", "coordinates": [[0.1, 2], [3, 4.5]]}),
    ),
    ({"type": "geo_shape", "doc_values": False}, one_of({"type": "Point", "coordinates": [1.5, 2, 30]})),
    ({"type": "long_range"}, one_of({"gt": 1, "lt": 5}, {"gte": -(2**63)}, {"lte": 2})),
    ({"type": "object", "enabled": False}, lambda rng: {"x": free(rng)}),
]


def draw_object(rng, leaves, depth):
    """An object's mapping, and a function that draws one."""
    members = {}
    for name in rng.sample(NAMES, 8 if depth == 2 else 3):
        mapping, draw = draw_object(rng, leaves, depth - 1) if depth and rng.random() < 0.25 else next(leaves)
        if "properties" in mapping and rng.random() < 0.5:
            mapping["type"] = "nested"
        members[name] = mapping, draw, rng.choice([0, 0, 0.3]) * ("enabled" not in mapping)
    open_ended = rng.random() < 0.4

    def draw(rng):
        document = {"unmapped": free(rng)} if open_ended and rng.random() < 0.5 else {}
        for name, (_, draw_member, list_odds) in members.items():
            if rng.random() < 0.8:
                several = rng.random() < list_odds
                document[name] = (
                    [draw_member(rng) for _ in range(rng.randint(1, 3))] if several else draw_member(rng)
                )
        return document

    properties = {name: mapping for name, (mapping, _, _) in members.items()}
    return {"properties": properties, "dynamic": not open_ended}, draw


def draw_index(rng, count):
    """A mapping, and the lines of a bulk request."""
    leaves = iter(rng.sample(LEAVES, len(LEAVES)) * 4)
    mapping, draw = draw_object(rng, leaves, 2)
    name = next(
        name
        for name, it in mapping["properties"].items()
        if "type" in it and it["type"] not in ("nested", "object")
    )
    mapping["properties"]["alias"] = {"type": "alias", "path": name}
    joined, routed = rng.choice([(True, True), (False, True), (False, False)])
    if joined:
        mapping["properties"]["family"] = {"type": "join", "relations": {"question": "answer"}}
    lines = []
    for n in range(count):
        address, document = {"_id": f"{text(rng)}{n}"}, draw(rng)
        if routed and n % 3:
            address["routing"] = f"{text(rng)}r"
        if joined:
            document["family"] = {"name": "answer", "parent": "-1"} if n % 3 else {"name": "question"}
        lines += [{"index": address}, spelled(document)]
    return mapping, lines


def spelled(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{spelled(it)}" for key, it in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(spelled, value)) + "]"
    return value if isinstance(value, Literal) else json.dumps(value)


def documents(index):
    """By id and routing, with numbers as exact decimals."""
    index.refresh()
    reply = index.node.http.get(f"/{index.name}/_search?size=1000").text
    hits = json.loads(reply, parse_float=Decimal)["hits"]["hits"]
    return {(hit["_id"], hit.get("_routing")): hit["_source"] for hit in hits}


def settled(value):
    """A document without the one freedom that the drawn ones leave: a value, or a list of it alone."""
    if isinstance(value, list):
        return settled(value[0]) if len(value) == 1 else [*map(settled, value)]
    if isinstance(value, dict):
        return {key: settled(it) for key, it in value.items()}
    return (value,) if isinstance(value, bool) else value  # so that true is not 1
