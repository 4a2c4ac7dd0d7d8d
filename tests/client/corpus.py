"""Seeded documents for the client's tests."""

import base64
import random
from datetime import UTC, datetime, timedelta

ROWS = 600
LOG_ROWS = 200
TEXT_ROWS = 4000
START = datetime(2024, 3, 1, tzinfo=UTC)
WORDS = [
    "",
    "a",
    "ab",
    "Ab",
    "b%",
    "b_c",
    "it's",
    'say "hi"',
    "back\\slash",
    "é",
    "日本",
    "🙂",
    "=1+1",
    "two\nlines",
]

# Few values a column, so that equalities match.
VALUES = {
    "i8": [-128, -1, 0, 1, 127],
    "i16": [-32768, -7, 0, 300, 32767],
    "i32": [-(2**31), -5, 0, 70_000, 2**31 - 1],
    "i64": [-(2**63), -3, 0, 2**53, 2**53 + 1, 2**63 - 1],
    "u64": [0, 1, 2**53 + 1, 2**63, 2**64 - 1],
    "f32": [-1.5, -0.0, 0.0, 0.1, 0.25, 1e10],
    "f64": [-2.5, -0.0, 0.0, 0.1, 0.30000000000000004, 1e300],
    "flag": [True, False],
    "word": WORDS,
    "prose": ["big data", "Big Data", "small data", "b"],
    "address": ["10.0.0.2", "10.0.0.10", "::1"],
    "when": [START + timedelta(milliseconds=step) for step in (-(10**13), 0, 1, 999, 86_400_000)],
    'odd "name"': [1, 2, 3],
}
NANOSECONDS = ["000000000", "000000001", "000000999", "000001000", "001000000", "999999999"]

TYPED_MAPPING = {
    "n": "integer",
    "i8": "byte",
    "i16": "short",
    "i32": "integer",
    "i64": "long",
    "u64": "unsigned_long",
    "f32": "float",
    "f64": "double",
    "flag": "boolean",
    "word": "keyword",
    "prose": "text",
    "address": "ip",
    "when": "date",
    'odd "name"': "long",
    "instant": "date_nanos",
    "blob": "binary",
    "point": "geo_point",
    "shape": "geo_shape",
    "extra": {"type": "object", "enabled": False},
    "span": "integer_range",
    "tags": "keyword",
    "owner": {"properties": {"id": {"type": "long"}, "name": {"type": "keyword"}}},
    "events": {"type": "nested", "properties": {"code": {"type": "long"}, "at": {"type": "date"}}},
}

LOGS_MAPPING = {
    "timestamp": "date",
    "service": "keyword",
    "status": "short",
    "bytes": "long",
    "message": "text",
    "location": "geo_point",
}


def typed_documents():
    chance = random.Random(6)
    documents = {}
    for number in range(ROWS):
        document = {name: chance.choice(values) for name, values in VALUES.items()}
        document |= {
            "when": document["when"].isoformat(timespec="milliseconds"),
            "instant": f"2024-03-01T00:00:00.{chance.choice(NANOSECONDS)}Z",
            "blob": base64.b64encode(chance.randbytes(chance.randint(1, 4))).decode(),
            "point": {"lon": chance.uniform(-180, 180), "lat": chance.uniform(-90, 90)},
            "shape": f"LINESTRING (0 0, {chance.randint(1, 9)} 1.5)",
            "extra": {"free": [number, "form"]},
            "span": {"gte": number, "lte": number + 5},
            "tags": chance.sample(WORDS, chance.randint(1, 3)),
            "owner": {"id": chance.choice([None, *VALUES["i64"]]), "name": chance.choice([None, *WORDS])},
            "events": [{"code": chance.choice([None, 2**53 + 1]), "at": "2024-03-01"} for _ in range(2)],
        }
        documents[number] = {
            "n": number,
            **{key: each for key, each in document.items() if chance.random() < 0.85},
        }
    return documents


def log_documents():
    return {
        number: {
            "timestamp": (START + timedelta(seconds=number)).isoformat(),
            "service": ["api", "web", "db"][number % 3],
            "status": 500 if number % 10 == 0 else 200,
            "bytes": number,
            "message": "upstream timeout" if number % 10 == 0 else "served",
            "location": {"lon": number / 2, "lat": number / 4},
        }
        for number in range(LOG_ROWS)
    }


def texts(text="one"):
    """For three shards, each with more than planning samples: a list written later is not foreseen."""
    return {number: {"text": text} for number in range(TEXT_ROWS)}
