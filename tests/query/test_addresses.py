"""Addresses compare and sort as addresses, against Python's `ipaddress`."""

import ipaddress
import operator
from contextlib import closing
from random import Random

import duckdb
import polars as pl
import pyarrow as pa
import pytest

from flight_server.operators.addresses import address_keys
from shardflight.errors import InvalidRequest
from shardflight.options import encode_schema
from tests.query.world import PATHS, rows, seeds
from tests.support.indexes import Indexes

OPERATORS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
EDGES = ["10.0.0.9", "10.0.0.10", "10.0.0.100", "9.0.0.1", "0.0.0.0", "255.255.255.255", "::", "::1", "1::"]
MAPPING = {
    "n": "long",
    "ip": "ip",
    "hidden": {"type": "ip", "index": False},
    "filled": {"type": "ip", "null_value": "10.0.0.10"},
    "peer": {"properties": {"ip": {"type": "ip"}}},
    "ips": "ip",
    "word": "keyword",
}


def drawn(random):
    if random.random() < 0.3:
        return random.choice(EDGES)
    if random.random() < 0.5:
        return ".".join(str(random.choice([0, 2, 9, 10, 100, 255])) for _ in range(4))
    groups = (random.choice(["0", "0", "0", "1", "a", "ff", "2001", "ffff"]) for _ in range(8))
    parsed = ipaddress.ip_address(":".join(groups))
    return str(parsed.ipv4_mapped or parsed)


def rank(text):
    return int(ipaddress.ip_address(text if ":" in text else f"::ffff:{text}"))


def respelled(random, text):
    return random.choice([text, ipaddress.IPv6Address(rank(text)).exploded.upper()])


def documents():
    random = Random(1)
    for n in range(150):
        one = drawn(random) if n % 10 else None
        several = [drawn(random) for _ in range(n % 4)]
        yield {
            "n": n,
            "ip": one,
            "hidden": one,
            "filled": one,
            "peer": {"ip": one},
            "ips": several,
            "word": one,
        }


DOCUMENTS = list(documents())
PRESENT = sorted((each for each in DOCUMENTS if each["ip"]), key=lambda each: (rank(each["ip"]), each["n"]))
ORDERED = [each["ip"] for each in PRESENT]
DISTINCT = list(dict.fromkeys(ORDERED))


@pytest.fixture(scope="module")
def index(node3):
    with closing(Indexes(node3)) as make:
        yield make(MAPPING, DOCUMENTS, shards=3).name


def test_keys_order_every_spelling_as_its_address():
    random = Random(2)
    texts = [respelled(random, drawn(random)) for _ in range(2000)] + ["::ffff:1.2.3.4", "1:2:3:4:5:6:7::"]
    assert address_keys(pa.array(texts)).to_pylist() == [rank(each).to_bytes(16) for each in texts]
    others = [
        None,
        "",
        "1.2.3",
        "1.2.3.256",
        "1:2:3:4::5:6:7:8",
        "1::2::3",
        ":::",
        "1:2:3",
        "10.0.0.0/8",
        "é",
    ]
    assert address_keys(pa.array(others)).null_count == len(others)


def drawn_test(random):
    """SQL with {} for the column, and the same test of one address."""
    first, second = sorted((drawn(random), drawn(random)), key=rank)
    low, high = respelled(random, first), respelled(random, second)
    sign = random.choice([*OPERATORS])
    network = ipaddress.ip_network(f"{first}/{random.choice([0, 8, 15, 24, 32])}", strict=False)
    ends = [rank(str(network[at])) for at in (0, -1)]
    return random.choice(
        [
            (f"{{}} {sign} '{low}'", lambda v: OPERATORS[sign](rank(v), rank(first))),
            (f"'{low}' {sign} {{}}", lambda v: OPERATORS[sign](rank(first), rank(v))),
            (f"{{}} BETWEEN '{low}' AND '{high}'", lambda v: rank(first) <= rank(v) <= rank(second)),
            (f"{{}} IN ('{low}', '{high}')", lambda v: v in (first, second)),
            (
                f"cidr_match({{}}, '{network}', '{high}')",
                lambda v: ends[0] <= rank(v) <= ends[1] or v == second,
            ),
        ]
    )


def test_conditions_keep_the_rows_of_the_model(client3, index):
    for seed in seeds(24):
        random = Random(seed)
        sql, holds = drawn_test(random)
        name, negated = random.choice(["ip", "hidden", "filled", "peer.ip", "ips"]), random.random() < 0.4
        where = f"{'NOT ' * negated}({sql.format(name)})"
        values = {d["n"]: d["ips"] if name == "ips" else [d["ip"]] * bool(d["ip"]) for d in DOCUMENTS}
        expected = [(n,) for n, own in values.items() if own and any(map(holds, own)) != negated]
        scan = client3.scan(index, columns=["n"], where=where, read=PATHS[seed % 2])
        assert sorted(rows(scan.to_table())) == expected, where
        outer = client3.sql(f'SELECT n FROM (FROM "{index}") WHERE {where}')
        assert sorted(rows(outer.to_table())) == expected, where


@pytest.mark.parametrize(
    ("where", "verdict"),
    [
        ("ip BETWEEN '10.0.0.1' AND '10.0.0.20'", "exact"),
        ("NOT cidr_match(ip, '10.0.0.0/8', 'fd00::/8')", "exact"),
        ("ip = '::FFFF:10.0.0.9'", "exact"),
        ("CAST(ip AS VARCHAR) = '10.0.0.9'", "exact"),
        ("cidr_match(ips, '10.0.0.0/8')", "inexact"),
        ("CAST(ip AS VARCHAR) < '10.0.0.9'", "unsupported"),
    ],
)
def test_the_index_judges_ranges_and_networks(client3, index, where, verdict):
    assert [each["verdict"] for each in client3.scan(index, where=where).explain()["filters"]] == [verdict]


@pytest.mark.parametrize("read", PATHS)
@pytest.mark.parametrize("limit", [None, 7])
def test_sort_orders_addresses_also_under_a_saved_schema(client3, index, read, limit):
    saved = encode_schema(pa.schema({"ip": pa.string(), "word": pa.string()}))
    for request in ({"columns": ["word"]}, {"schema": saved}):
        found = client3.scan(index, sort="ip:desc", limit=limit, read=read, **request).to_table()
        assert found["word"].to_pylist() == [*reversed(ORDERED), *[None] * 15][:limit]


EXTREMES = [(ORDERED[0], ORDERED[-1])]
COUNTS = [(each, ORDERED.count(each)) for each in DISTINCT]
SINGLES = [(each,) for each in DISTINCT]
LISTS = [sorted(each["ips"], key=rank) for each in DOCUMENTS if each["ips"]]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT min(ip), max(peer.ip) FROM {t}", EXTREMES),
        ("SELECT min(DISTINCT ip), max(ip) FILTER (WHERE n >= 0) FROM {t}", EXTREMES),
        ("SELECT min(a), peer.ip.max() FROM (SELECT ip AS a, peer FROM {t})", EXTREMES),
        ("SELECT arg_min(word, ip), max_by(word, ip) FROM {t}", EXTREMES),
        ("SELECT DISTINCT min(ip) OVER (), max(ip) OVER () FROM {t}", EXTREMES),
        ("SELECT ip, count(*) FROM {t} WHERE ip IS NOT NULL GROUP BY ip ORDER BY ip", COUNTS),
        ("SELECT ip AS a, count(*) FROM (FROM {t} WHERE n % 10 > 0) GROUP BY ALL ORDER BY 1", COUNTS),
        ("SELECT peer.ip, count(*) FROM (FROM {t}) GROUP BY 1 HAVING min(ip) >= '::' ORDER BY ALL", COUNTS),
        ("SELECT DISTINCT ip FROM {t} WHERE ip IS NOT NULL ORDER BY 1", SINGLES),
        ("WITH x(a) AS (SELECT DISTINCT ip FROM {t}) SELECT * FROM x WHERE a >= '::' ORDER BY a", SINGLES),
        ("SELECT ip FROM {t} WHERE n % 10 > 0 UNION SELECT '10.0.0.9' ORDER BY 1", SINGLES),
        ("SELECT unnest(list(DISTINCT ip ORDER BY ip)) FROM {t} WHERE ip IS NOT NULL", SINGLES),
        (
            "SELECT n FROM {t} WHERE n % 10 > 0 ORDER BY row_number() OVER (ORDER BY ip, n)",
            [(each["n"],) for each in PRESENT],
        ),
        (
            "SELECT list_sort(ips), list_min(ips), list_max(ips) FROM {t} WHERE n % 4 > 0 ORDER BY n",
            [(each, each[0], each[-1]) for each in LISTS],
        ),
        (
            "SELECT DISTINCT unnest(ips) AS one FROM {t} ORDER BY one",
            [(each,) for each in sorted({one for own in LISTS for one in own}, key=rank)],
        ),
        ("SELECT max(greatest(ip, '::1')), min(least(ip, '1::')) FROM {t}", [EXTREMES[0][::-1]]),
        ("SELECT DISTINCT ip FROM {t} WHERE ip >= ALL (SELECT ip FROM {t} WHERE n % 10 > 0)", SINGLES[-1:]),
        (
            "SELECT count(*) FROM {t} a JOIN {t} b ON a.ip < b.word",
            [(sum(rank(a) < rank(b) for a in ORDERED for b in ORDERED),)],
        ),
        (
            "SELECT count(*) FROM {t} JOIN (VALUES ('10.0.0.0/8')) v(net) ON cidr_match(word, net)",
            [(sum(each.startswith("10.") for each in ORDERED),)],
        ),
        ("SELECT min(word), max(ip::VARCHAR) FROM {t}", [(min(ORDERED), max(ORDERED))]),
    ],
)
def test_statements_order_addresses(client3, index, sql, expected):
    assert rows(client3.sql(sql.replace("{t}", f'"{index}"')).to_table()) == expected


def test_a_rewritten_column_keeps_its_name(client3, index):
    for source in (f'"{index}"', f'(FROM "{index}")'):
        assert client3.sql(f"SELECT min(ip) FROM {source}").schema.names == ["min(ip)"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("ip = '192.168.1.0/24'", r"cidr_match\(ip, '192.168.1.0/24'\)"),
        ("ips IN ('::1', 'fd00::/8')", r"cidr_match\(ips, 'fd00::/8'\)"),
        ("ip > '10.0'", "'10.0' is not an address, so 'ip'"),
        ("cidr_match(ip, '10.0.0.0/33')", "'10.0.0.0/33' is not a network"),
        ("cidr_match(n, '10.0.0.0/8') OR cidr_match(ip)", "Give cidr_match an address"),
    ],
)
def test_what_is_no_address_is_refused(client3, index, where, message):
    with pytest.raises(InvalidRequest, match=message):
        client3.scan(index, where=where).to_table()


def test_engines_get_the_order_of_text_that_they_compute_themselves(client3, index):
    scan = client3.scan(index, columns=["n", "ip", "peer", "ips"])
    frame, dataset = scan.to_polars(), scan.to_dataset()  # noqa: F841
    for sign, compare in OPERATORS.items():
        for text in ("10.0.0.9", "::FFFF:10.0.0.9", "10.0.0.0/8"):
            expected = [each["n"] for each in DOCUMENTS if each["ip"] and compare(each["ip"], text)]
            kept = frame.filter(compare(pl.col("peer").struct.field("ip"), text)).collect()
            assert sorted(kept["n"]) == expected, (sign, text)
            found = duckdb.sql(f"SELECT n FROM dataset WHERE ip {sign} '{text}' ORDER BY n").fetchall()
            assert found == [(n,) for n in expected], (sign, text)
    assert frame.filter(pl.col("ips").is_not_null()).collect().height == len(DOCUMENTS)
