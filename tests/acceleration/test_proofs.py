"""Doc values in place of _source, once a full read has proved them equal."""

from random import Random

import pytest

from shardflight.errors import UnforeseenList
from tests.acceleration.support import FIELDS, documents, same_as_plain, used
from tests.query.world import TEXTS, seeds
from tests.support.reading import read_both


def proved(client, index, columns, **request):
    return used(client.scan(index.name, columns=columns, **request)).get("proof", {}).get("columns", [])


def test_a_full_read_proves_a_column_and_keeps_the_values_that_were_not_indexed(builder, client, make_index3):
    index = make_index3(FIELDS, documents(range(1000)))
    columns = ["n", "title"]
    client.scan(index.name, columns=columns, where="n < 999").to_table()
    client.scan(index.name, columns=columns, accelerate=False).to_table()
    assert proved(client, index, columns) == []
    first = same_as_plain(client.scan, index.name, columns=columns)
    assert proved(client, index, columns) == ["title"]
    assert proved(client, index, columns, values="source") == []
    before = builder.metric("shardflight_accelerated_rows_total", kind="proof")
    assert client.scan(index.name, columns=columns).to_table() == first
    assert builder.metric("shardflight_accelerated_rows_total", kind="proof") == before + 1000
    assert first["title"][207].as_py() == "a title that is too long to index 207"
    index.delete([7, 8])
    for where in ("true", "n > 207", "n IN (206, 208, 407)", "title LIKE 'a title%'"):
        same_as_plain(client.scan, index.name, columns=columns, where=where)


def test_a_list_is_never_hidden_by_its_doc_values(client, make_index3):
    lists = [{"title": ["short", "a second value, too long to be indexed"]}]
    index = make_index3(FIELDS, [*documents(range(1200)).values(), *lists])
    for _ in range(2):
        with pytest.raises(UnforeseenList):
            client.scan(index.name, columns=["title"]).to_reader().read_all()


def test_proved_reads_equal_rest(builder, client, make_index3):
    keyword = {"type": "keyword", "ignore_above": 5}
    fields = {
        "capped": keyword,
        "folded": {"type": "keyword", "normalizer": "lowercase"},
        "filled": {"type": "keyword", "null_value": "NULL"},
        "title": {"type": "text", "fields": {"raw": keyword}},
        "giver": {**keyword, "copy_to": "taker"},
        "taker": keyword,
    }
    odd = [*TEXTS, None, 1.50, True, ["a"], ["a", "a"], [None], []]
    accepted = set()
    for seed in seeds(3):
        random = Random(seed)
        rates = {name: random.choice([0, 0.02, 0.02, 0.5]) for name in fields}
        rows = [
            {name: random.choice(odd if random.random() < rates[name] else "abc") for name in fields}
            for _ in range(600)
        ]
        index = make_index3(fields, dict(enumerate(rows)))
        for name in fields:
            client.scan(index.name, columns=[name]).to_table()
        index.delete(random.sample(range(600), 50))
        accepted.add(len(proved(client, index, [*fields])))
        read_both(builder, index)
    assert 0 < min(accepted) < len(fields)
