"""Values read as they were written: under `types`, across drifting indexes, and in a transfer."""

import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from shardflight.errors import DataError, InvalidRequest, UnforeseenField
from tests.support.indexes import unique_name
from tests.support.reading import PATHS, column, read, read_both


def test_integers_and_floats_merge_to_doubles(server, client, make_index):
    prefix = unique_name()
    whole = make_index(documents={1: {"price": 9}, 2: {"price": 100}}, name=f"{prefix}-a")
    make_index(documents={3: {"price": 20.5}}, name=f"{prefix}-b")
    pattern = f"{prefix}-*"
    assert column(server, pattern, "price", where="price > 9.5 AND price <= 100") == [100, 20.5]
    for path in PATHS:
        greatest = client.sql(f'SELECT max(price) FROM "{pattern}"', read=path).to_table()[0]
        assert (greatest.type, greatest.to_pylist()) == (pa.float64(), [100])
    assert explain_filters(client, pattern, "price > 9.5") != ["unsupported"]
    whole.add({4: {"price": 2**53 + 1}})
    for path in PATHS:
        with pytest.raises(DataError, match=r"'price'.*types"):
            read(server, pattern, read=path)
    assert column(server, pattern, "price", types={"price": "DECIMAL(20, 1)"})[2:] == [20.5, 2**53 + 1]


def test_a_transfer_keeps_the_kind_of_a_value_that_is_merged_as_text(server, make_index):
    prefix = unique_name()
    make_index(documents={1: {"p": 10, "o": {"x": 1}}}, name=f"{prefix}-a")
    make_index({"p": "keyword", "o": "keyword"}, {2: {"p": "10", "o": "y"}}, name=f"{prefix}-b")
    table = read_both(server, f"{prefix}-*", values="source")
    assert table["p"].to_pylist() == ["10", "10"]
    rests = [each and json.loads(each) for each in table["_unmapped"].to_pylist()]
    assert rests == [{"p": 10, "o": {"x": 1}}, None]


def explain_filters(client, index, where):
    return [each["verdict"] for each in client.scan(index, where=where).explain()["filters"]]


CASTS = [
    ("keyword", ["12", "-3.0", ""], "BIGINT", [12, -3, None], "0x1f"),
    ("keyword", ["true"], "BOOLEAN", [True], "maybe"),
    ("keyword", ["2024-01-31"], "DATE", [date(2024, 1, 31)], "2024-01-31T10:00:00"),
    ("long", [19.99, "7"], "DOUBLE", [19.99, 7.0], 2**53 + 1),
    ("long", [12, 100], "TINYINT", [12, 100], 19.99),
    ("double", [0.1, 12345678.25], "DECIMAL(10, 2)", [Decimal("0.10"), Decimal("12345678.25")], 0.125),
    ("float", [1.5], "VARCHAR", ["1.5"], None),
    (
        "date",
        ["2024-01-31T10:00:00.123456+01:00"],
        "TIMESTAMP",
        [datetime(2024, 1, 31, 9, 0, 0, 123456)],
        None,
    ),
    ("long", [[1, 2], 3], "VARCHAR", [["1", "2"], ["3"]], None),
    ({"properties": {"a": {"type": "long"}}}, [{"a": 1, "b": 2}], "JSON", ['{"a":1,"b":2}'], None),
]


@pytest.mark.parametrize(("mapping", "written", "kind", "expected", "misfit"), CASTS)
def test_types_cast_what_was_written(server3, make_index3, mapping, written, kind, expected, misfit):
    member = {"type": mapping} if isinstance(mapping, str) else mapping
    index = make_index3(
        {"o": {"properties": {"f": member}}}, {n: {"o": {"f": f}} for n, f in enumerate(written)}
    )
    types = {"o.f": kind}
    table = read_both(server3, index, ["o", "o.f"], types=types)
    assert table["o.f"].to_pylist() == [each["f"] for each in table["o"].to_pylist()] == expected
    assert read_both(server3, index, ["o", "o.f"], types=types, schema=table.schema) == table
    for path in PATHS if misfit else ():
        index.add({"odd": {"o": {"f": misfit}}})
        with pytest.raises(DataError, match=r"'odd'.*'o\.f'.*does not fit"):
            read(server3, index, columns=["_id", "o"], types=types, read=path)


def test_conditions_and_sql_see_the_cast_values(server3, client3, make_index3):
    index = make_index3(
        {"code": "keyword"}, {n: {"code": code} for n, code in enumerate(["9", "100", "020"])}
    )
    types = {"code": "INTEGER"}
    assert column(server3, index, "code", types=types, where="code >= 20") == [100, 20]
    assert read(server3, index, types=types, sort="code:desc", limit=1)["code"].to_pylist() == [100]
    assert client3.sql(f'SELECT sum(code) FROM "{index.name}"', types=types).to_table()[0][0].as_py() == 129
    for wrong, message in (({"cod": "INTEGER"}, "'code'"), ({"code": "WHOLE"}, "is no type")):
        with pytest.raises(InvalidRequest, match=message):
            client3.sql(f'SELECT 1 FROM "{index.name}"', types=wrong).to_table()


def test_a_transfer_keeps_every_digit_and_filters_by_them(server, make_index):
    index = make_index(documents={1: {"price": 10, "amount": 1234567.89}})
    index.add({2: {"price": 19.99, "amount": 1234567.875}, 3: {"price": -0.5}})
    table = read_both(server, index, values="source")
    assert table.drop_columns("_id").to_pydict() == {
        "amount": [1234567.89, 1234567.875, None],
        "price": [10, 19.99, -0.5],
    }
    for where, ids in {
        "price = 19.99": "2",
        "price > 19": "2",
        "price < 0": "3",
        "amount > 1234567.88": "1",
    }.items():
        assert column(server, index, "_id", where=where, values="source") == [ids], where
    assert column(server, index, "price") == [10, 19, 0]


@pytest.mark.parametrize("path", PATHS)
def test_a_transfer_fails_rather_than_lose_what_it_did_not_foresee(client3, make_index3, path):
    index = make_index3({"n": "long"}, [{"n": 1}] * 1100, mappings={"dynamic": False})
    index.add([{"extra": {"a": 1}}, {"n": 1.5}])
    index.call("PUT", "/_mapping", {"dynamic": True})
    scan = client3.scan(index.name, values="source", read=path)
    with pytest.raises(UnforeseenField, match=r"fraction in 'n'.*types="):
        scan.to_reader().read_all()
    assert scan.to_table().slice(1100).to_pydict() == {
        "n": [None, 1.5],
        "_unmapped": ['{"extra":{"a":1}}', None],
    }
    assert client3.scan(index.name, values="source", read=path, where="n > 1").to_table()[
        "n"
    ].to_pylist() == [1.5]


RESTS = [
    ('{"n":1,"o":{"a":2},"t":"2024-01-01T00:00:00.120000Z","gone":null}', None),
    (
        '{"n":1,"x":[1,{"y":2}],"o":{"a":2,"b":"c"},"o.d.e":4}',
        {"x": [1, {"y": 2}], "o": {"b": "c", "d.e": 4}},
    ),
    ('{"n":"lots","t":"2024-01-01T00:00:00.123456Z"}', {"n": "lots", "t": "2024-01-01T00:00:00.123456Z"}),
    ('{"items":[{"a":1},{"a":2,"b":3}]}', {"items": [{"a": 1}, {"a": 2, "b": 3}]}),
    ('{"items":{"a":1,"b":3}}', {"items": {"a": 1, "b": 3}}),
    ('{"items":[{"a":1},{"a":2}],"at":[1.5,2.5]}', None),
    ('{"at":[1.5,2.5,30],"tags":[["a"],["b"]]}', {"at": [1.5, 2.5, 30], "tags": [["a"], ["b"]]}),
    ('{"real":12345678901234567.89}', {"real": Decimal("12345678901234567.89")}),
    ('{"real":9007199254740993}', {"real": 9007199254740993}),
]


def test_unmapped_holds_what_the_other_columns_cannot(server, make_index):
    member = {"properties": {"a": {"type": "long"}}}
    fields = {"n": {"type": "long", "ignore_malformed": True}, "t": "date", "o": member, "items": member}
    fields |= {"at": "geo_point", "tags": "keyword", "real": "double"}
    index = make_index(fields, dict(enumerate(text for text, _ in RESTS)), mappings={"dynamic": False})
    rests = read_both(server, index, values="source")["_unmapped"].to_pylist()
    assert [each and json.loads(each, parse_float=Decimal) for each in rests] == [rest for _, rest in RESTS]
    assert "_unmapped" not in read_both(server, index).column_names
    assert "_unmapped" not in read(server, index, columns=["t", "o"], values="source").column_names
    without = read_both(server, index, ["*", "-n", "-o"], values="source")["_unmapped"].to_pylist()
    assert without[1:3] == ['{"x":[1,{"y":2}]}', '{"t":"2024-01-01T00:00:00.123456Z"}']


def test_a_transfer_loses_nothing_to_a_schema_or_to_named_columns(server, make_index):
    fields = {"real": "float", "n": {"type": "long", "ignore_malformed": True}, "late": "long"}
    fields |= {"filled": {"type": "keyword", "null_value": "none"}, "alias": {"type": "alias", "path": "n"}}
    index = make_index(fields, {1: {"real": 0.5, "n": "lots", "filled": None}})
    table = read_both(server, index, values="source")
    assert "alias" not in table.column_names
    assert json.loads(table["_unmapped"][0].as_py()) == {"filled": None, "n": "lots"}
    with pytest.raises(DataError, match=r"lots.*'n'"):
        read(server, index, columns=["n"], values="source")
    checked = {"values": "source", "empty_fields": "drop", "columns": ["*"]}
    saved = pa.schema({"real": pa.float32(), "n": pa.int64(), "filled": pa.string(), "_unmapped": pa.json_()})
    assert read(server, index, schema=saved, **checked)["real"].to_pylist() == [0.5]
    for document, message in (({"real": 1234567.89}, "'real'"), ({"late": 1}, "'late'")):
        index.add({2: document})
        with pytest.raises(DataError, match=message):
            read(server, index, schema=saved, **checked)
