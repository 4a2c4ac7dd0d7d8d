"""Seeded leaf fields: a mapping, and values whose right readings are known without the product's help."""

import base64
import ipaddress
import json
import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tests.support.spellings import random_date_dialect, random_shape_dialect, spell_point

WORDS = [
    "",
    "a",
    "B",
    "Teal",
    "a b",
    'say "hi"',
    "c:\\",
    "x//y",
    "/* z */",
    "{[,:]}",
    "é",
    "日本語",
    "😀",
    "\n\t\x00",
]
INTEGER_TYPES = {
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "unsigned_long": pa.uint64(),
}


@dataclass(frozen=True)
class Value:
    """`exact` and `indexed` are None for no value. Times are integers, and JSON is text."""

    literal: str
    exact: Any
    indexed: Any = None


@dataclass
class Leaf:
    mapping: dict
    type: pa.DataType
    draw: Callable
    doc_values: bool = True
    order: Callable = lambda value: value
    """How doc values are sorted."""
    indexed_null: Any = None
    may_be_listed: bool = True
    may_hold_nulls: bool = True
    multi_fields: dict = field(default_factory=dict)
    """Each keyword sub-field's way from the exact text to the indexed one."""


def same(written, value):
    return Value(json.dumps(written), value, value)


def text_value(rng, index=lambda text: text):
    if rng.random() < 0.15:
        text = literal = rng.choice(["1.50", "1e3", "-0", "true", "4611686018427387905", "1E+400"])
    elif rng.random() < 0.03:
        literal, text = r'"x\ud800"', "x\ufffd"
    else:
        text = "".join(rng.choices(WORDS, k=rng.randint(1, 3)))
        literal = json.dumps(text, ensure_ascii=rng.random() < 0.5)
    return Value(literal, text, index(text))


def up_to(limit):
    return lambda text: text if len(text.encode("utf-16-le")) // 2 <= limit else None


def keyword(rng):
    options, index = rng.choice(
        [
            ({}, str),
            ({}, str),
            ({"ignore_above": 4}, up_to(4)),
            ({"normalizer": "lowercase"}, str.lower),
            ({"null_value": "NULL"}, str),
        ]
    )
    mapping = {"type": "keyword", **options}
    null = options.get("null_value")
    return Leaf(mapping, pa.string(), lambda rng: text_value(rng, index), order=str.encode, indexed_null=null)


def text(rng):
    mapping = {"type": rng.choice(["text", "text", "match_only_text", "search_as_you_type"])}
    if mapping["type"] == "text" and rng.random() < 0.6:
        mapping["fields"] = {"raw": {"type": "keyword", "ignore_above": 6}}
        index = up_to(6)
        return Leaf(
            mapping,
            pa.string(),
            lambda rng: text_value(rng, index),
            order=str.encode,
            multi_fields={"raw": index},
        )
    return Leaf(mapping, pa.string(), text_value, doc_values=False)


def integer(rng):
    name = rng.choice(list(INTEGER_TYPES))
    limits = np.iinfo(INTEGER_TYPES[name].to_pandas_dtype())
    mapping = {"type": name, **rng.choice([{}, {}, {"ignore_malformed": True}, {"null_value": 7}])}

    def draw(rng):
        small = rng.randint(max(limits.min, -100), 100)
        number = rng.choice([small, limits.min, limits.max, rng.randint(limits.min, limits.max)])
        spellings = [same(number, number)] * 4 + [
            same(str(number), number),
            Value(f"{small}.9", small, small),
        ]
        spellings += [
            same(f"{small}.5", small),
            Value("1e2", 100, 100),
            Value('""', None, mapping.get("null_value")),
        ]
        if "ignore_malformed" in mapping:
            spellings += [same("lots", None), same(str(limits.max + 5), None)]
        return rng.choice(spellings)

    # Doc values order an unsigned_long by its bits, as if it were signed.
    return Leaf(
        mapping,
        INTEGER_TYPES[name],
        draw,
        order=lambda n: n - 2**64 * (n >= 2**63),
        indexed_null=mapping.get("null_value"),
    )


def floating(rng):
    name = rng.choice(["double", "float", "half_float", "scaled_float"])
    mapping = {"type": name, **({"scaling_factor": 100} if name == "scaled_float" else {})}
    mapping |= rng.choice([{}, {"ignore_malformed": True}])
    single = name in ("float", "half_float")

    def draw(rng):
        if rng.random() < 0.1:
            return same(rng.choice(["", "much"]) if "ignore_malformed" in mapping else "", None)
        number = round(rng.uniform(-1000, 1000), rng.choice([None, 1, 4, 17])) + 0
        if name in ("double", "float") and rng.random() < 0.2:
            number *= 10.0 ** rng.randint(-30, 30)
        exact = indexed = float(np.float32(number)) if single else float(number)
        if name == "half_float":
            indexed = float(np.float16(exact))
        elif name == "scaled_float":
            indexed = math.floor(exact * 100 + 0.5) / 100
        return Value(json.dumps(rng.choice([number, number, str(number)])), exact, indexed)

    return Leaf(mapping, pa.float32() if single else pa.float64(), draw)


def boolean(rng):
    spellings = [(True, True), (False, False), ("true", True), ("false", False), ("", False)]
    return Leaf({"type": "boolean"}, pa.bool_(), lambda rng: same(*rng.choice(spellings)))


def date(rng):
    name = rng.choice(["date", "date", "date_nanos"])
    dialect = random_date_dialect(rng, name)
    mapping = dialect.mapping | rng.choice([{}, {}, {"ignore_malformed": True}])

    def draw(rng):
        malformed = "ignore_malformed" in mapping and "locale" not in mapping and rng.random() < 0.1
        return same("soon", None) if malformed else same(*dialect.spell(rng))

    return Leaf(mapping, pa.timestamp("ms" if name == "date" else "ns", "UTC"), draw)


def address(rng):
    mapping = {"type": "ip", **rng.choice([{}, {"ignore_malformed": True}])}

    def draw(rng):
        four = str(ipaddress.IPv4Address(rng.getrandbits(32)))
        groups = [f"{rng.choice([0, 0, 1, rng.getrandbits(16)]):04X}" for _ in range(7)]
        six = ":".join(["2001", *groups])
        spellings = [(four, four), (f"::ffff:{four}", four), (six, str(ipaddress.IPv6Address(six)))]
        return same(*rng.choice(spellings + [("nowhere", None)] * ("ignore_malformed" in mapping)))

    def order(text):
        return ipaddress.IPv6Address(text if ":" in text else f"::ffff:{text}")

    return Leaf(mapping, pa.string(), draw, order=order)


def binary(rng):
    def draw(rng):
        value = rng.randbytes(rng.randint(1, 9))
        return same(base64.b64encode(value).decode(), value)

    return Leaf({"type": "binary"}, pa.binary(), draw, doc_values=False)


def point(rng):
    def on_grid(degrees, span):
        return min(math.floor(degrees / (span / 2**32)), 2**31 - 1) * (span / 2**32)

    def draw(rng):
        written, wkb = spell_point(rng)
        lon, lat = struct.unpack("<2d", wkb[5:])
        return Value(
            json.dumps(written), wkb, wkb[:5] + struct.pack("<2d", on_grid(lon, 360), on_grid(lat, 180))
        )

    def order(wkb):
        lon, lat = struct.unpack("<2d", wkb[5:])
        return lat, lon < 0, lon

    return Leaf({"type": "geo_point"}, pa.binary(), draw, order=order, may_hold_nulls=False)


def shape(rng):
    dialect = random_shape_dialect(rng)
    # With doc values, a document could hold only one shape.
    mapping = dialect.mapping | {"doc_values": False}
    return Leaf(
        mapping, pa.binary(), lambda rng: same(*dialect.spell(rng)), doc_values=False, may_hold_nulls=False
    )


def span(rng):
    name, bound = rng.choice(
        [("integer", pa.int32()), ("double", pa.float64()), ("date", pa.timestamp("ms", "UTC"))]
    )

    def draw(rng):
        low = rng.randint(10**5, 10**6)
        bounds = {rng.choice(["gt", "gte"]): low, rng.choice(["lt", "lte"]): low + 9}
        bounds = dict(rng.sample(list(bounds.items()), rng.randint(1, 2)))
        return same(bounds, dict.fromkeys(["gt", "gte", "lt", "lte"]) | bounds)

    members = pa.struct(dict.fromkeys(["gt", "gte", "lt", "lte"], bound))
    return Leaf({"type": f"{name}_range"}, members, draw, doc_values=False, may_hold_nulls=False)


def json_leaf(rng):
    mapping = rng.choice([{"type": "flat_object"}, {"type": "object", "enabled": False}])

    def draw(rng):
        value = {"k": rng.randint(1, 9), "deep": {"words": rng.choices(WORDS[1:], k=2)}}
        return same(value, json.dumps(value, separators=(",", ":")))

    return Leaf(mapping, pa.json_(), draw, doc_values=False, may_be_listed=False)


MAKERS = [keyword, keyword, text, integer, integer, floating, boolean, date, date, address]
MAKERS += [binary, point, shape, span, json_leaf]


def names_any(text, words):
    return any(re.search(word, text) for word in words)


def random_leaf(rng, unsupported):
    leaf = rng.choice(MAKERS)(rng)
    while names_any(json.dumps(leaf.mapping), unsupported):
        leaf = rng.choice(MAKERS)(rng)
    if leaf.doc_values and not leaf.multi_fields and rng.random() < 0.15:
        leaf.mapping = leaf.mapping | {"doc_values": False}
        leaf.doc_values = False
    return leaf


def dynamic_leaves():
    """What dynamic mapping makes of plain JSON values."""

    def words(rng):
        written = rng.choice(["word", "two words", "long " * 60])
        return Value(json.dumps(written), written, up_to(256)(written))

    def day(rng):
        number = rng.randint(1, 28)
        return same(f"1970-01-{number:02}", (number - 1) * 86_400_000)

    def twice(value):
        return same(value, value)

    return {
        "guessed_text": Leaf({}, pa.string(), words, order=str.encode, multi_fields={"keyword": up_to(256)}),
        "guessed_long": Leaf({}, pa.int64(), lambda rng: twice(rng.getrandbits(63))),
        "guessed_float": Leaf({}, pa.float32(), lambda rng: twice(rng.randrange(999) / 8)),
        "guessed_date": Leaf({}, pa.timestamp("ms", "UTC"), day),
    }
