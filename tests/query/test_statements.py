"""Statements of many shapes give DuckDB's names and rows, wherever each part of them runs."""

import pytest

from tests.query.test_duels import difference
from tests.query.world import rows

STATEMENTS = """
SELECT 1 FROM {t}
SELECT 1, 'a' AS b FROM {t} LIMIT 3
SELECT DISTINCT 1 FROM {t}
SELECT max(1), count(NULL), count(1), count() FROM {t}
SELECT 'a', count(*) FROM {t} WHERE false GROUP BY ALL
SELECT count(*), sum(id), avg(id), count(DISTINCT word) FROM {t} WHERE id < 0
SELECT count(*) FROM {t} GROUP BY ()
SELECT 1 FROM {t} HAVING count(*) > 5
SELECT count(*) FROM {t} GROUP BY flag
SELECT DISTINCT count(*) > 5 FROM {t} GROUP BY word
SELECT DISTINCT unnest(tags) FROM {t}
SELECT unnest([min(id), max(id)]) FROM {t}
SELECT id, unnest(tags) FROM {t} WHERE id < 30
SELECT tag, count(*) FROM {t}, unnest(tags) AS u(tag) WHERE id < 99 GROUP BY tag
SELECT flag, mean(id), count_if(i8 > 0), bool_and(i8 > 0) FROM {t} GROUP BY ALL
SELECT flag, sum(id) / count(*), sum(id) // 7, -max(i8::INT) FROM {t} GROUP BY 1
SELECT flag, word, count(*) FROM {t} GROUP BY ROLLUP (flag, word)
SELECT id % 3 AS id, count(*) FROM {t} WHERE id < 9 GROUP BY id
SELECT -id AS id FROM {t} WHERE id < 9 ORDER BY id
SELECT -id AS id FROM {t} WHERE id < 9 ORDER BY id + 0
SELECT flag, sum(id) AS id FROM {t} GROUP BY flag HAVING id > 400000
SELECT id + 1 AS a, a * 2 AS b FROM {t} WHERE b < 20
SELECT id % 5 + 1, count(*) FROM {t} GROUP BY id % 5
SELECT id, id, ID, Word FROM {t} WHERE ID < 5
SELECT shop.city, shop['size'], (shop).size, x.shop.city FROM {t} AS x WHERE id < 30
SELECT shop.* FROM {t} WHERE id < 30
SELECT parts[1].kind, list_transform(parts, lambda p: p.size) FROM {t} WHERE id < 30
SELECT id FROM {t} WHERE len(list_filter(tags, lambda word: word = 'a')) > 0
SELECT id FROM {t} WHERE len(list_filter(counts, lambda c0: c0 = i8)) > 0
SELECT [n + id FOR n IN counts IF n > 0] FROM {t} WHERE len([1 FOR n IN counts IF n = 7]) > 0
SELECT word.upper(), shop.city.lower() FROM {t} WHERE word.lower() = 'ab'
SELECT id FROM {t} WHERE word = capped AND i8 BETWEEN defaulted AND 100 AND 3 IN (i32, n_taker)
SELECT id FROM {t} WHERE 2 BETWEEN i8 AND 5 AND 'abc' LIKE word
SELECT id FROM {t} WHERE (i8, flag) = (1, true) OR i8 IN [2, 3] OR i8 = ANY([7])
SELECT id FROM {t} WHERE i8
SELECT id FROM {t} WHERE shop IS NULL OR parts IS NULL
SELECT id FROM {t} WHERE NOT i8 IS NULL AND word IS NOT NULL = flag
SELECT count(DISTINCT word COLLATE nocase) FROM {t}
SELECT min(id, 3), max(id, 2) FROM {t}
SELECT min((CASE WHEN id > 9 THEN 'b' ELSE 'a' END)::ENUM('b', 'a'))::VARCHAR FROM {t}
SELECT max(millis)::VARCHAR, min(nanos)::VARCHAR FROM {t}
SELECT sum(id::HUGEINT * 10000000000000000000000000)::VARCHAR, sum(id::DECIMAL(9, 2)) FROM {t}
SELECT avg(i64), avg(u64), avg(id::DECIMAL(9, 2)), typeof(sum(i8)), typeof(min(millis)) FROM {t}
SELECT (md5(word)::UUID)::VARCHAR, count(*) FROM {t} GROUP BY md5(word)::UUID
SELECT max(to_json(id)), max(millis::TIMETZ)::VARCHAR, min(id::BIT)::VARCHAR FROM {t}
SELECT max(u64::UHUGEINT * 18446744073709551615::UHUGEINT)::VARCHAR FROM {t}
SELECT id FROM {t} ORDER BY id LIMIT 1%
SELECT id FROM {t} ORDER BY id DESC OFFSET 2 FETCH FIRST 3 ROWS ONLY
SELECT id FROM {t} ORDER BY id LIMIT 1 + 2 OFFSET 5000
SELECT flag, id FROM {t} ORDER BY ALL DESC LIMIT 4
SELECT DISTINCT ON (flag) flag, id FROM {t} ORDER BY flag, id
SELECT id FROM {t} WHERE i8 > 0 QUALIFY rank() OVER (PARTITION BY flag ORDER BY id) = 1
SELECT COLUMNS('^i(8|d)$') FROM {t} WHERE id < 9
SELECT id, word FROM (SELECT * FROM (FROM {t} WHERE id < 99) AS a WHERE flag) AS b WHERE i8 > 0
SELECT id FROM {t} a WHERE id < 50 AND EXISTS (FROM {t} b WHERE b.id = a.id + 1 AND flag AND a.i8 > 0)
SELECT id, (SELECT count(*) FROM {t} WHERE id < 9 AND i8 = o.i8) AS n FROM {t} o WHERE id < 30
SELECT a.id, b.id FROM {t} a LEFT JOIN {t} b ON a.id = b.id + 19 WHERE b.id IS NULL
SELECT id FROM (SELECT 19 AS id UNION SELECT 20) a LEFT JOIN {t} USING (id) WHERE word IS NULL
SELECT count(*) FROM {t} a, {t} b WHERE a.id < 5 AND b.id < 9
FROM {t} SELECT id WHERE id < 4
(SELECT id FROM {t} ORDER BY id LIMIT 2) UNION ALL (SELECT id FROM {t} ORDER BY id DESC LIMIT 2)
""".strip().splitlines()


@pytest.mark.parametrize("sql", STATEMENTS)
def test_a_statement_gives_what_duckdb_gives(world3, sql):
    expected = world3.oracle(world3.plain).sql(sql.replace("{t}", "t"))
    found = world3.client.sql(sql.replace("{t}", f'"{world3.plain}"')).to_table()
    is_ordered = "ORDER BY" in sql and "OVER" not in sql and "UNION" not in sql
    assert difference(rows(found), rows(expected.to_arrow_table()), is_ordered) is None
    for name, wanted in zip(found.column_names, expected.columns, strict=True):
        assert name == wanted or not wanted.isidentifier()
