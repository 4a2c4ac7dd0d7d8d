"""Random `where`, `sort`, `limit` and `sql`, on both paths, against DuckDB on the whole table."""

import math
from collections import Counter
from random import Random

import duckdb
import pytest

from shardflight.errors import ShardflightError
from tests.query import random_sql
from tests.query.world import PATHS, rows, seeds


class Duel:
    """Notes every fault, so that one run shows them all."""

    def __init__(self, world):
        self.world = world
        self.faults = []
        self.fought = 0

    def rounds(self, count):
        world = self.world
        for seed in seeds(count):
            random = Random(f"{seed} {world.node.version}")
            self.target = random.choice([world.plain, world.plain, world.all, world.all, world.late])
            self.values = random.choice(["exact", "exact", "exact", "indexed", "source"])
            yield random
        assert not self.faults, f"{len(self.faults)} faults:\n" + "\n".join(self.faults[:60])
        assert self.fought > len(seeds(count)) * 0.6

    def fight(self, sql, scan, ordered):
        """Where DuckDB fails on some row, a read that skips the row need not."""
        if self.values == "indexed" and "taker" in sql:
            return  # what is copied into a field makes it a list in the index
        if self.values == "source" and "lenient" in sql:
            return  # without `_unmapped`, a malformed value fails the read
        try:
            relation = self.world.oracle(self.target, self.values).sql(sql)
            expected = rows(relation.to_arrow_table())
        except duckdb.Error:
            return
        self.fought += 1
        for path in PATHS:
            try:
                found = rows(scan(read=path, values=self.values).to_table())
                fault = difference(found, expected, ordered)
            except ShardflightError as error:
                fault = repr(error)[:300]
            if fault:
                self.faults.append(f"{self.target[-1]} {self.values} {path}: {sql[:500]!r}\n    {fault}")
                return


def difference(found, expected, ordered):
    if not ordered:
        found, expected = (sorted(each, key=_rank) for each in (found, expected))
    if len(found) != len(expected):
        extra, missing = Counter(map(repr, found)), Counter(map(repr, expected))
        return f"extra {[*(extra - missing)][:3]}, missing {[*(missing - extra)][:3]}"
    for left, right in zip(found, expected, strict=True):
        if len(left) != len(right) or not all(map(_same, left, right)):
            return f"{left} is not {right}"
    return None


def _rank(row):
    return [f"{value + 0.0:.8e}" if isinstance(value, float) else repr(value) for value in row]


def _same(left, right):
    """A sum of floats depends on the order of its terms."""
    if isinstance(left, float) and isinstance(right, float):
        return math.isclose(left, right, rel_tol=1e-9)
    return type(left) is type(right) and left == right


@pytest.fixture
def duel(world):
    return Duel(world)


def scanning(duel, **request):
    return lambda **options: duel.world.client.scan(duel.target, **request, **options)


def test_where_keeps_the_rows_that_duckdb_keeps(duel):
    for random in duel.rounds(70):
        where = random_sql.condition(random, random.choice([0, 0, 2]))
        duel.fight(f"SELECT id FROM t WHERE {where}", scanning(duel, columns=["id"], where=where), False)


def test_sort_and_limit_give_the_rows_that_duckdb_gives(duel):
    for random in duel.rounds(25):
        names = random.choice([random_sql.SORTABLE, random_sql.NUMBERS + random_sql.TIMES])
        names = random.sample(names, 2)
        sort = [
            {"field": name, "order": random.choice(["asc", "desc"])} for name in names[random.randint(0, 1) :]
        ]
        sort += [{"field": "id", "order": "desc"}]
        limit = random.choice([None, 1, 3, 10, 30, 100, 200, 1300, 10**6])
        where = random_sql.condition(random, 0) if random.random() < 0.4 else None
        columns = [
            "id",
            *random.sample([*random_sql.SORTABLE, "tags", "shop", "parts"], random.choice([0, 1, 4])),
        ]
        columns = list(dict.fromkeys(columns))
        order = ", ".join(f"{key['field']} {key['order']} NULLS LAST" for key in sort)
        sql = f"SELECT {', '.join(columns)} FROM t WHERE {where or 'true'} ORDER BY {order}"
        sql += f" LIMIT {limit}" if limit else ""
        duel.fight(sql, scanning(duel, columns=columns, where=where, sort=sort, limit=limit), True)


def test_sql_gives_what_duckdb_gives(duel):
    for random in duel.rounds(40):
        sql = random_sql.statement(random)
        own = sql.replace("{t}", f'"{duel.target}"')
        duel.fight(
            sql.replace("{t}", "t"),
            lambda own=own, **options: duel.world.client.sql(own, **options),
            "ORDER BY" in sql and "OVER" not in sql,
        )
