"""One seeded suite of filters, projections and limits over the index `typed`, for any engine.

An engine's test gives `check` two ways to answer a case: on the index, and on the fully loaded table.
`tests/client/spellings.py` writes a filter in each engine's language.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from tests.client import corpus
from tests.client.spellings import COMPARISONS, TEXT_TESTS, Both, Either, Leaf, Not, sql
from tests.support.waiting import eventually

COLUMNS = list(corpus.TYPED_MAPPING)
_START_NS = int(corpus.START.timestamp()) * 10**9
_TYPES = {
    **{f"i{bits}": pa.type_for_alias(f"int{bits}") for bits in (8, 16, 32, 64)},
    "u64": pa.uint64(),
    "f32": pa.float32(),
    "when": pa.timestamp("ms", "UTC"),
}
LITERALS = {
    **{(name,): [pa.scalar(each, _TYPES.get(name)) for each in of] for name, of in corpus.VALUES.items()},
    ("instant",): [pa.scalar(_START_NS + step, pa.timestamp("ns", "UTC")) for step in (0, 1000, 10**6)],
    ("owner", "id"): [pa.scalar(each) for each in corpus.VALUES["i64"]],
    ("owner", "name"): [pa.scalar(each) for each in corpus.WORDS],
}
# Literals of another type than their column. Each engine has rules of its own for these.
_FOREIGN = [
    ("i8", "<", pa.scalar(1000)),
    ("i16", ">", pa.scalar(-0.5)),
    ("i16", "=", pa.scalar(300.0)),
    ("f32", "=", pa.scalar(0.1)),
    ("f32", "<=", pa.scalar(0.1)),
    ("f64", ">=", pa.scalar(0)),
    ("f64", "<", pa.scalar(float("inf"))),
    ("when", ">", pa.scalar(_START_NS // 1000 + 500, pa.timestamp("us", "UTC"))),
    ("when", "=", pa.scalar(_START_NS // 1000 + 1500, pa.timestamp("us", "UTC"))),
    ("instant", "<=", pa.scalar(_START_NS // 10**6, pa.timestamp("ms", "UTC"))),
]


@dataclass(frozen=True)
class Case:
    """The filter comes first, then the projection, then the limit."""

    filter: object = None
    columns: tuple[str, ...] = tuple(COLUMNS)
    limit: int | None = None

    @property
    def where(self):
        return self.filter and sql(self.filter)

    def __str__(self):
        return f"SELECT {', '.join(self.columns)} WHERE {self.where} LIMIT {self.limit}"


def cases(*, foreign=True):
    chance = random.Random(6)

    def leaf(path, operator):
        count = {"in": 3, "between": 2, "null": 0, "opaque": 0}.get(operator, 1)
        return Leaf(path, operator, tuple(chance.choices(LITERALS.get(path, [None]), k=count)))

    def operators(path):
        kind = LITERALS[path][0].type
        if kind == pa.bool_():
            return ["=", "<>", "null"]
        return [*COMPARISONS, "in", "between", "null", *(TEXT_TESTS if kind == pa.string() else ())]

    def tree(depth):
        if not depth:
            path = chance.choice(list(LITERALS))
            return (
                leaf(("n",), "opaque")
                if chance.random() < 0.15
                else leaf(path, chance.choice(operators(path)))
            )
        node = chance.choice([Both, Both, Either])(tree(depth - 1), tree(chance.randrange(depth)))
        return Not(node) if chance.random() < 0.3 else node

    def projection():
        return tuple(chance.sample(COLUMNS, chance.randint(1, 4)))

    filters = [leaf(path, each) for path in LITERALS for each in chance.sample(operators(path), 2)]
    filters += [leaf(("word",), each) for each in TEXT_TESTS] + [Not(leaf(("word",), "in"))]
    filters += [leaf((name,), "null") for name in COLUMNS if (name,) not in LITERALS]
    filters += [tree(chance.randint(1, 3)) for _ in range(30)]
    found = [Case(), *(Case(None, projection(), limit) for limit in (None, 0, 1, 7, corpus.ROWS + 1))]
    found += [Case(each, projection(), 5 if chance.random() < 0.15 else None) for each in filters]
    if foreign:
        found += [Case(Leaf((name,), operator, (value,)), ("n",)) for name, operator, value in _FOREIGN]
    return found


def is_translated(leaf):
    """Whether the client must turn this test into SQL that keeps no other row."""
    if leaf.operator in ("null", "opaque"):
        return leaf.operator == "null"
    kind = LITERALS[leaf.path][0].type
    if pa.types.is_floating(kind) and (leaf.operator == "in" or math.isinf(leaf.values[0].as_py())):
        return False
    return leaf.path != ("instant",) and leaf.values[0].type == kind


def pushed_part(node, pushes, wanted=True):
    """SQL for the rows where `node` may be `wanted`, judged only by the leaves that `pushes` accepts."""
    match node:
        case Not(inner):
            return pushed_part(inner, pushes, not wanted)
        case Both(left, right) | Either(left, right):
            word = "AND" if isinstance(node, Both) == wanted else "OR"
            return f"({pushed_part(left, pushes, wanted)} {word} {pushed_part(right, pushes, wanted)})"
    if node is None or not pushes(node):
        return "TRUE"
    # Some engines hold that a null is not in a list.
    return sql(node) if wanted else f"({sql(node)}) IS {'NOT TRUE' if node.operator == 'in' else 'FALSE'}"


def check(server, whole, chosen, *, on_index, on_table, pushed, pushes_limit=True):
    """Both ways take a case and give a list of rows. `pushed(case)` is SQL for the rows that may be sent."""
    failures, narrowed, total = [], 0, server.metric("shardflight_rows_total")
    leases = server.metric("shardflight_leases")
    with duckdb.connect() as counter:
        counter.from_arrow(whole).to_table("whole")
        for case in chosen:
            expected = Counter(map(repr, on_table(Case(case.filter, case.columns))))
            found = Counter(map(repr, on_index(case)))
            if case.limit is not None:
                # An engine that stops early may leave streams running, whose rows are this case's.
                eventually(lambda: _is_idle(server, leases))
            before, total = total, server.metric("shardflight_rows_total")
            sent = total - before
            [most] = counter.sql(f"SELECT count(*) FROM whole WHERE {pushed(case)}").fetchall()[0]
            rows = expected.total() if case.limit is None else min(case.limit, expected.total())
            if pushes_limit and case.limit is not None and case.filter is None:
                most = min(most, case.limit)
            narrowed += most < whole.num_rows
            if found.total() != rows or found - expected:
                failures.append(
                    f"{case}: {found.total()} rows for {rows}; unexpected: {[*found - expected][:1]}"
                )
            elif not rows <= sent <= most:
                failures.append(f"{case}: {sent:g} rows left the server, not {rows} to {most}")
    assert not failures, "\n".join(failures)
    assert narrowed > len(chosen) / 4


def _is_idle(server, leases):
    return server.metric("shardflight_leases") <= leases and not server.metric("shardflight_streams")
