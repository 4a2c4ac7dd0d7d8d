"""Indexes full of the values and mappings on which an index and SQL disagree."""

import os
import random

import duckdb
import pyarrow as pa

from tests.support.indexes import unique_name
from tests.support.matrix import missing_types

PATHS = ("local", "rest")

WORDS = ["big", "data", "Big", "small", "print", "quick", "fox", "the", "über", "a-b"]
TEXTS = [
    *("", " ", "a", "A", "ab", "Ab", "abc", "abcde", "abcdef", "abcdefghijk", "ABCDEFGHIJK", "b", "NULL"),
    *(
        "a*",
        "a?",
        "a%",
        "a_",
        "a\\",
        "a\\b",
        "it's",
        "é",
        "É",
        "😀",
        "😀😀😀",
        "\uff5e",
        "a\nb",
        "12",
        "big data",
    ),
]
INTEGERS = [0, 1, -1, 2, 3, 7, 100, 127, -128]
WIDE = [*INTEGERS, 2**31 - 1, -(2**31), 2**24 + 1]
LONGS = [*WIDE, 2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63), 2**63 - 2]
UNSIGNED = [0, 1, 2, 100, 2**53 + 1, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1]
SMALL = [0.0, -0.0, 0.1, -0.1, 0.3, 0.5, 1.0, 1.005, 1.004, 1.0001, 2.5, -2.5, 99.99, 2049.0, 1e-7, 65504.0]
FLOATS = [*SMALL, 16777217.0, 3.4e38, -3.4e38, 1e-45]
DOUBLES = [*FLOATS, 0.30000000000000004, 2.0**53, 2.0**63, 1e150, 5e-324]
MODERN = [
    *("1970-01-01T00:00:00Z", "1970-01-01T00:00:00.001Z", "2024-02-29T00:00:00Z", "2024-02-28T23:59:59.999Z"),
    *(
        "2024-02-29T00:00:00.001Z",
        "2024-02-29T12:30:00+02:00",
        "2024-03-01T00:00:00Z",
        "2200-01-01T00:00:00Z",
    ),
]
DATES = [*MODERN, "1969-12-31T23:59:59.999Z", "1969-12-31T23:59:59Z", "1969-07-20T20:17:40.5Z", "1700-01-01"]
NANOS = [
    *MODERN,
    *(f"2024-02-29T00:00:00.{each}Z" for each in ("000000001", "000000999", "000001", "000999999")),
]
NANOS += ["2024-02-28T23:59:59.999999999Z"]
DAYS = ["2024/02/29", "2024/03/01", "1969/12/31", "1970/01/01"]
ADDRESSES = ["10.0.0.1", "10.0.0.10", "9.0.0.1", "::1", "2001:db8::1", "2001:DB8:0::2", "::ffff:10.0.0.2"]

_SHORT = {"type": "keyword", "ignore_above": 5}
# A field's mapping and the values that it is given.
FIELDS = {
    "word": ("keyword", TEXTS),
    "capped": (_SHORT, TEXTS),
    "folded": ({"type": "keyword", "normalizer": "lowercase"}, TEXTS),
    "folded_capped": ({**_SHORT, "normalizer": "lowercase"}, TEXTS),
    "filled": ({"type": "keyword", "null_value": "NULL"}, TEXTS),
    "giver": ({"type": "keyword", "copy_to": "taker"}, TEXTS),
    "taker": ("keyword", TEXTS),
    "title": ({"type": "text", "fields": {"raw": _SHORT}}, TEXTS),
    "body": ("text", None),
    "wild": ("wildcard", TEXTS),
    "unsearched": ({"type": "keyword", "index": False}, TEXTS),
    "unsorted": ({"type": "keyword", "doc_values": False}, TEXTS),
    "ip": ("ip", ADDRESSES),
    "flag": ("boolean", [True, False, "true", ""]),
    "i8": ("byte", INTEGERS),
    "i32": ("integer", [*WIDE, "3", 2.9]),
    "i64": ("long", LONGS),
    "u64": ("unsigned_long", UNSIGNED),
    "f16": ("half_float", SMALL),
    "f32": ("float", FLOATS),
    "f64": ("double", DOUBLES),
    "scaled": ({"type": "scaled_float", "scaling_factor": 100}, SMALL),
    "defaulted": ({"type": "integer", "null_value": 7}, INTEGERS),
    "lenient": ({"type": "integer", "ignore_malformed": True}, [*INTEGERS, "many"]),
    "points_only": ({"type": "integer", "doc_values": False}, INTEGERS),
    "n_giver": ({"type": "integer", "copy_to": "n_taker"}, INTEGERS),
    "n_taker": ("integer", INTEGERS),
    "millis": ("date", DATES),
    "nanos": ("date_nanos", NANOS),
    "dated": ({"type": "date", "format": "yyyy/MM/dd"}, DAYS),
    "tags": ("keyword", TEXTS),
    "counts": ("integer", INTEGERS),
    "shop.city": ("keyword", TEXTS),
    "shop.size": ("short", INTEGERS),
}
LISTS = ("tags", "counts")
# How the second index maps some of them. None leaves a field out.
_OTHERWISE = {
    "word": ({"type": "text", "fields": {"keyword": _SHORT}}, TEXTS),
    "capped": ("keyword", TEXTS),
    "i8": ("long", LONGS),
    "i32": ("double", DOUBLES),
    "f32": ("double", DOUBLES),
    "f16": ("short", INTEGERS),
    "millis": ("date_nanos", NANOS),
    "lenient": ("keyword", TEXTS),
    "flag": None,
    "u64": None,
    "shop.size": None,
}
# For a node that lacks a type.
_STAND_INS = {
    "constant_keyword": "keyword",
    "wildcard": "keyword",
    "unsigned_long": "long",
    "scaled_float": "double",
}


def seeds(count):
    """SHARDFLIGHT_TEST_SEEDS multiplies the length of every duel."""
    return range(int(count * float(os.environ.get("SHARDFLIGHT_TEST_SEEDS", "1"))))


class World:
    """`plain`, `other` and `late` are mapped differently; `all` is their pattern."""

    def __init__(self, make, client):
        self.client = client
        self.node = make.node
        self._random = random.Random(5)
        self._oracles = {}
        prefix = unique_name("world")
        self.plain, self.other, self.late, self.all = (f"{prefix}-{end}" for end in ("a", "b", "c", "*"))
        other = {name: each for name, each in (FIELDS | _OTHERWISE).items() if each}
        self._fill(make(self._properties(FIELDS, "red"), name=self.plain, shards=3), FIELDS, range(1500))
        self._fill(make(self._properties(other, "blue"), name=self.other, shards=2), other, range(2000, 2200))
        late = make({"id": "long"}, name=self.late, mappings={"dynamic": False})
        late.add({n: self._document(FIELDS, n) for n in range(3000, 3060)})
        late.refresh()
        late.call("PUT", "/_mapping", {"properties": self._properties(FIELDS, "red")})
        self._fill(late, FIELDS, range(3060, 3160))

    def oracle(self, target, values="exact"):
        """DuckDB with the whole target as its table `t`, read with nothing pushed down."""
        if (target, values) not in self._oracles:
            database = duckdb.connect(config={"threads": 1})
            database.execute("SET TimeZone = 'UTC'")
            database.execute("CREATE MACRO as_list(items) AS items")
            columns = ["*", "_id", "_index"]
            database.register("whole", self.client.scan(target, columns=columns, values=values).to_table())
            database.execute("CREATE TABLE t AS FROM whole")
            self._oracles[target, values] = database
        return self._oracles[target, values]

    def _properties(self, fields, team):
        missing = missing_types(self.node.version)
        return {
            name: {"type": _STAND_INS[mapping["type"]]} if mapping["type"] in missing else mapping
            for name, mapping in _properties(fields, team).items()
        }

    def _fill(self, index, fields, numbers):
        for part in (numbers[: len(numbers) * 9 // 10], numbers[len(numbers) * 9 // 10 :]):
            index.add({n: self._document(fields, n) for n in part})
            index.refresh()
        index.add({n: self._document(fields, n) for n in numbers[3::23]})
        index.delete(numbers[::19])
        index.refresh()
        index.flush()

    def _document(self, fields, number):
        choose = self._random
        document = {"id": number, "team": "blue" if 2000 <= number < 3000 else "red"}
        for name, (_, values) in fields.items():
            lot = choose.random()
            if lot < 0.1:
                continue
            if lot < 0.2:
                value = None
            elif values is None:
                value = " ".join(choose.choices(WORDS, k=choose.randint(1, 8)))
            else:
                value = (
                    choose.choices(values, k=choose.randint(0, 3)) if name in LISTS else choose.choice(values)
                )
            if name == "u64" and value and "unsigned_long" in missing_types(self.node.version):
                value %= 2**63
            outer, _, inner = name.partition(".")
            (document.setdefault(outer, {}) if inner else document)[inner or outer] = value
        document["parts"] = [
            {"kind": choose.choice(WORDS), "size": choose.choice(INTEGERS)} for _ in range(number % 3)
        ]
        return document


def _properties(fields, team):
    members = {"kind": {"type": "keyword"}, "size": {"type": "long"}}
    return {
        "id": {"type": "long"},
        "team": {"type": "constant_keyword", "value": team},
        "parts": {"type": "nested", "properties": members},
        "same_i64": {"type": "alias", "path": "i64"},
        **{name: {"type": kind} if isinstance(kind, str) else kind for name, (kind, _) in fields.items()},
    }


def rows(table):
    """As tuples of plain values, with times as nanoseconds."""
    return list(zip(*(_plain(column).to_pylist() for column in table.columns), strict=True))


def _plain(column):
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("ns", column.type.tz)).cast(pa.int64())
    return column
