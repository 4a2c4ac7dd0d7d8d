"""The connector reads a materialized view, and never writes over one."""

import pytest

from tests.jvm.frames import request, rows
from tests.support.indexes import unique_name

pytestmark = [pytest.mark.full, pytest.mark.jvm]


@pytest.fixture
def view(client, make_index3):
    mapping = {"n": "long", "o": {"properties": {"a": {"type": "long"}}}}
    index = make_index3(mapping, {n: {"n": n, "o": {"a": n % 3}} for n in range(10)}, shards=2)
    sql = f'SELECT n % 3 AS rest, count(*) AS c, max(n) AS most, o FROM "{index.name}" GROUP BY ALL'
    client.define("materialized_view", name := unique_name("view"), sql=sql)
    make_index3.adopt(name)
    yield name
    client.drop(name)


@pytest.mark.parametrize("options", [{}, {"columns": "-most"}, {"accelerate": False}], ids=str)
def test_a_view_is_a_table_with_pushdown_on_and_off(load, view, options):
    for pushdown in True, False:
        frame = load(view, pushdown=pushdown, **options).where("rest < 2").select("rest", "c")
        assert rows(frame) == {"(0, 4)": 1, "(1, 3)": 1}
        assert request(frame).get("accelerate") == options.get("accelerate")


def test_spark_works_on_the_members_of_a_views_struct(load, view):
    frame = load(view)
    assert rows(frame.where("o.a = 0").select("c")) == {"(4,)": 1}
    assert rows(frame.selectExpr("max(o.a)")) == {"(2,)": 1}
    assert rows(frame.orderBy(frame.o.a.desc()).limit(1).select("most")) == {"(8,)": 1}


def test_an_insert_does_not_hide_a_view(spark, view):
    with pytest.raises(Exception, match="is a view or a collection"):
        spark.sql(f"INSERT INTO search.`{view}` VALUES (7, 7, 7, NULL)")
    assert spark.table(f"search.`{view}`").count() == 3
