"""A statement that comes again may use its earlier plan, and still sees everything as it is now."""

import time

import pytest

from shardflight.errors import InvalidRequest, NotFound
from tests.query.world import rows
from tests.support.indexes import unique_name

REUSED = "shardflight_reused_plans_total"


@pytest.fixture
def ask(server3, client3):
    def answer(sql, reuses=None):
        before = server3.metric(REUSED)
        found = rows(client3.sql(sql).to_table())
        assert reuses in (None, server3.metric(REUSED) > before)
        return found

    return answer


def test_a_plan_outlives_writes_but_not_a_new_list_or_mapping(ask, make_index3):
    index = make_index3({"word": "keyword", "n": "long"}, {1: {"word": "a", "n": 1}})
    sql = f'SELECT word, sum(n) FROM "{index.name}" WHERE n > 0 GROUP BY 1 ORDER BY 1'
    assert ask(sql, reuses=False) == [("a", 1)]
    index.add({2: {"word": "b", "n": 5}, 3: {"word": "b", "n": -5}})
    index.delete([1])
    assert ask(sql, reuses=True) == [("b", 5)]
    index.add({4: {"word": "c", "n": 2, "more": 1}})
    assert ask(sql, reuses=False) == [("b", 5), ("c", 2)]
    index.add({5: {"word": ["b", "c"], "n": 1}})
    with pytest.raises(InvalidRequest, match="list"):
        ask(sql)


def test_a_name_is_looked_up_each_time(ask, node3, make_index3):
    alias = unique_name()
    first = make_index3({"n": "long"}, [{"n": 1}, {"n": 2}], aliases={alias: {}})
    sql = f'SELECT sum(n) FROM "{alias}"'
    assert (ask(sql), ask(sql, reuses=True)) == ([(3,)], [(3,)])
    first.call("PUT", f"/_alias/{alias}", {"filter": {"term": {"n": 2}}})
    assert ask(sql) == [(2,)]
    second = make_index3({"n": "double"}, [{"n": 0.5}], aliases={alias: {}})
    assert ask(sql) == [(2.5,)]
    for index in (first, second):
        index.call("DELETE", f"/_alias/{alias}")
    with pytest.raises(NotFound):
        ask(sql)
    first.call("PUT", f"/_alias/{alias}")
    assert ask(sql.upper()) == [(3,)]
    second.call("PUT", f"/_alias/{alias.upper()}")
    assert ask(sql.upper()) == [(0.5,)]


def test_the_clock_is_read_each_time(ask, make_index3):
    alias, due = unique_name(), time.time() + 2
    index = make_index3(
        {"t": "date"}, [{"t": int(due * 1000)}], aliases={alias: {"filter": {"range": {"t": {"lte": "now"}}}}}
    )
    conditions = [
        "t <= now()",
        "query_string('t:<=now')",
        """dsl('{"range": {"t": {"lte": "\\u006eow"}}}')""",
    ]
    statements = [f'SELECT count(t) FROM "{index.name}" WHERE {each}' for each in conditions]
    for sql in [*statements, f'SELECT count(t) FROM "{alias}"']:
        assert ask(sql) == [(0,)] or time.time() > due
    time.sleep(max(0, due + 0.01 - time.time()))
    for sql in [*statements, f'SELECT count(t) FROM "{alias}"']:
        assert ask(sql, reuses=False) == [(1,)]


def test_a_quick_answer_comes_with_its_plan_and_leaves_no_lease(client3, make_index3, monkeypatch):
    index = make_index3({"n": "long"}, [{"n": n} for n in range(5)], shards=2)
    leases = {each.lease for each in client3.leases()}
    monkeypatch.setattr("shardflight.plan.Plan", None)
    assert rows(client3.sql(f'SELECT sum(n) FROM "{index.name}"').to_table()) == [(10,)]
    assert {each.lease for each in client3.leases()} <= leases
