"""An update makes the cluster print each fraction of the document anew, as a double."""

import json
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from flight_server.connectors.cluster.encoding.long_numbers import may_hold_long_numbers
from tests.query.world import seeds
from tests.support.http_proxy import Reply

LONG = "0.12345678901234567890123"
KEPT = {"type": "object", "enabled": False}


def stored(client, index):
    table = client.scan(index.name, columns=["_id", "_source"]).to_table().to_pylist()
    return {row["_id"]: json.loads(row["_source"], parse_float=Decimal) for row in table}


@pytest.mark.parametrize("op", ["update", "upsert"])
def test_an_update_that_would_round_a_stored_number_fails_its_row(client, make_index, op):
    documents = {
        "member": f'{{"kept": {{"a": [1, {{"b": {LONG}}}]}}}}',
        "commented": f'{{"x": /* exact */ {LONG}}}',
        "replaced": f'{{"kept": {{"n": {LONG}}}}}',
        "harmless": f'{{"x": 1.50000000000000000000, "kept": {{"i": {10**30 + 1}, "s": "[{LONG}"}}}}',
        "double": '{"x": 0.30000000000000004}',
    }
    index = make_index({"x": "double", "kept": KEPT}, documents, shards=2)
    before = stored(client, index)
    rows = pa.table({"_id": [*documents], "kept": [{"n": 1}] * len(documents)})
    result = client.write(index.name, rows, op=op, on_error="collect")
    reasons = {error.id: error.reason for error in result.errors}
    assert reasons.keys() == {"member", "commented"}
    assert "'kept.a.b'" in reasons["member"]
    assert stored(client, index) == {
        key: old if key in reasons else old | {"kept": old.get("kept", {}) | {"n": 1}}
        for key, old in before.items()
    }
    assert client.write(index.name, rows, op=op, coerce=True).written == len(documents)
    assert stored(client, index)["commented"]["x"] == Decimal(repr(float(LONG)))


def test_an_update_quotes_its_long_decimals_and_refuses_such_json(client, make_index):
    index = make_index({"x": "double"})
    rows = pa.table({"_id": ["1", "2"], "x": [Decimal(LONG), Decimal("1.5")]})
    assert client.write(index.name, rows, op="upsert").written == 2
    assert stored(client, index)["1"] == {"x": LONG}
    rows = pa.table({"_id": ["1", "2"], "_source": [f'{{"x": {LONG}}}', '{"x": 2.5}']})
    for dry_run in (True, False):
        result = client.write(index.name, rows, op="upsert", on_error="collect", dry_run=dry_run)
        assert [(error.id, "'x'" in error.reason) for error in result.errors] == [("1", True)]
    assert stored(client, index) == {"1": {"x": LONG}, "2": {"x": Decimal("2.5")}}
    client.write(index.name, rows, op="upsert", coerce=True)
    assert stored(client, index)["1"]["x"] == Decimal(repr(float(LONG)))


def test_the_look_at_the_documents_is_retried_unless_it_is_forbidden(faulty, make_index3):
    proxy, client = faulty
    index = make_index3({"x": "double"}, {"1": f'{{"x": {LONG}}}'})
    rows = pa.table({"_id": ["1"], "n": [1]})
    proxy.rule(
        "POST /.*_mget", lambda _: Reply.error(503, "no_shard_available_action_exception", "gone"), times=1
    )
    [error] = client.write(index.name, rows, op="update", on_error="collect").errors
    assert "'x'" in error.reason
    assert "may have been written" not in error.reason
    proxy.rule("POST /.*_mget", lambda _: Reply.error(403, "security_exception", "no permissions"))
    assert client.write(index.name, rows, op="update").written == 1


def test_the_quick_search_finds_the_fractions_of_over_17_digits():
    for random in map(Random, seeds(5)):
        texts, expected = [], []
        for _ in range(500):
            whole, part = ("".join(random.choices("0001239", k=random.randint(0, 22))) for _ in range(2))
            tail = random.choice(["", "", "e5", "E-7"])
            number = f"{random.choice(['', '-'])}{int(whole or 0)}{part and '.'}{part}{tail}"
            texts.append(f'{{"a":{random.choice(["", " ", "[", "[1,"])}{number}')
            expected.append(bool(part or tail) and len((whole + part).strip("0")) > 17)
        assert may_hold_long_numbers(pa.array(texts)).to_pylist() == expected
