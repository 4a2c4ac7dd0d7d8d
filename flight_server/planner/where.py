"""The condition of a scan, from `where`, `spatial` or a statement."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import msgspec
import pyarrow as pa
from sqlglot import exp

from flight_server.core.http import Json
from flight_server.operators.database import SqlError
from flight_server.operators.duck import TABLE, evaluate
from flight_server.operators.spatial.inputs import geometry_wkb
from flight_server.operators.spatial.relations import RELATIONS
from flight_server.operators.steps import Filter
from flight_server.planner.semantics.queries import rewritten
from flight_server.planner.semantics.references import Resolver, internal_sql, paths_in
from flight_server.planner.semantics.scopes import Relation
from flight_server.planner.syntax.parsing import Node, conjuncts, is_volatile, parse
from flight_server.planner.syntax.search import is_search, search_query, searches_in
from flight_server.spi.namespace import Namespace
from flight_server.spi.table import ScanRequest
from shardflight.errors import InvalidRequest, suggest
from shardflight.protocol.request import Sample

_ORDERED = (exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.In, exp.Between)


class Where:
    """The conditions that AND joins, with their columns resolved."""

    def __init__(self, condition: Node | None) -> None:
        self.conditions = conjuncts(condition)
        if condition is not None and condition.find(exp.Query, exp.Table, exp.Star, exp.Columns):
            raise InvalidRequest(
                "'where' is a condition on one row; for a subquery use 'sql', and for an aggregate HAVING."
            )
        if condition is not None and is_volatile(condition):
            raise InvalidRequest("A random condition would give other rows at each try; use hash() of a key.")
        searches = [each for node in self.conditions for each in searches_in(node)]
        self.queries = {search: search_query(search) for search in searches}
        self._plain = [assuming(node, dict.fromkeys(searches, True)) for node in self.conditions]
        self.paths = paths_in(*self._plain)

    def rewritten(self, columns: Relation, settled: bool = True) -> Where:
        """Returns the conditions as DuckDB must have them for these columns, one for one."""
        made = copy.copy(self)
        made.conditions = [rewritten(node, columns, settled) for node in self.conditions]
        made._plain = [assuming(node, dict.fromkeys(self.queries, True)) for node in made.conditions]
        return made

    def scoring_queries(self) -> list[Json]:
        return [query for search, query in self.queries.items() if not search.find_ancestor(exp.Not)]

    def check(self, schema: pa.Schema) -> None:
        """Refuses what DuckDB would. `schema` has the columns of `paths`, in that order."""
        if not self.conditions:
            return
        sql = " AND ".join(f"({internal_sql(node, self.paths)})" for node in self._plain)
        # With a row, a literal that cannot be converted fails here and not in a stream.
        fields = [*schema, pa.field("", pa.bool_())]
        row = pa.table([pa.nulls(1, field.type) for field in fields], schema=pa.schema(fields))
        try:
            evaluate(f"SELECT count(*) FROM {TABLE} WHERE {sql}", row)
            if tests := self._tests_of_text(schema):
                evaluate(f"SELECT {', '.join(tests)} FROM {TABLE}", _zeros(schema))
        except SqlError as error:
            lists = [field.name for field in schema if pa.types.is_list(field.type)]
            hint = f" {lists[0]!r} is a list: try list_contains." if lists and "[]" in str(error) else ""
            raise InvalidRequest(f"The condition is invalid: {error}{hint}") from None

    def _tests_of_text(self, schema: pa.Schema) -> list[str]:
        """Those that convert text to a column's type, which DuckDB skips where the column is null."""
        tests = []
        for test in (each for node in self._plain for each in node.find_all(*_ORDERED)):
            operands = [each.unnest() for each in test.iter_expressions()]
            varying = [each for each in operands if each.find(exp.Column)]
            if len(varying) == 1 and varying[0].name in self.paths and isinstance(varying[0], exp.Column):
                converts = pa.types.is_primitive(schema.field(varying[0].name).type)
                if converts and any(each.is_string for each in operands):
                    tests.append(internal_sql(test, self.paths))
        return tests


def where_of(wanted: ScanRequest, namespace: Namespace) -> Where:
    request, condition = wanted.request, wanted.condition
    if condition is None and (request.where or "").strip():
        condition = Resolver(namespace).resolved(parse(request.where or "", "'where'", wanted.now))
    if (spatial := request.spatial) is not None:
        check_geometry_field(spatial.field, namespace)
        given = spatial.geometry
        text = given if isinstance(given, str) else msgspec.json.encode(given).decode()
        geometry_wkb(text)
        arguments = [exp.column(spatial.field, quoted=True), exp.Literal.string(text)]
        relation = exp.Anonymous(this=RELATIONS[spatial.relation].function, expressions=arguments)
        condition = exp.and_(condition, relation)
    if request.sample is not None:
        condition = exp.and_(condition, _in_sample(request.sample, namespace, wanted.now))
    return Where(condition)


def _in_sample(sample: Sample, namespace: Namespace, now: int) -> Node:
    """Returns a test of the id, which alone is the same on every path, in every copy and after an update."""
    if "_id" not in namespace.paths:
        raise InvalidRequest(
            "'sample' chooses rows by their '_id', and this table has none; use a key in 'where', as in "
            "hash(key) % 100 < 10."
        )
    text = f"md5(concat('{sample.salt}', _id)) < '{sample.bound}'"
    return Resolver(namespace).resolved(parse(text, "'sample'", now))


def check_geometry_field(path: str, namespace: Namespace) -> None:
    if not namespace.is_geometry(namespace.check(path, " to relate")):
        raise InvalidRequest(
            f"{path!r} is {namespace.type_name(path)}, not a geo_point or a geo_shape. Map it as one in a "
            "new index (`create`, or load's --create), or make a point of two numbers in SQL: "
            "ST_Point(lon, lat)."
            f"{suggest(path, [*filter(namespace.is_geometry, namespace.paths)])}"
        )


def exact_filter(conditions: Sequence[Node]) -> Filter | None:
    """Returns the step that keeps the rows for which all of the conditions hold."""
    paths = paths_in(*conditions)
    sql = " AND ".join(f"({internal_sql(node, paths)})" for node in conditions)
    return Filter(sql, paths) if conditions else None


def _zeros(schema: pa.Schema) -> pa.Table:
    zero = [None, pa.py_buffer(bytes(16))]
    columns = [
        pa.Array.from_buffers(each, 1, zero) if pa.types.is_primitive(each) else pa.nulls(1, each)
        for each in schema.types
    ]
    return pa.table(columns, schema=schema)


def assuming(node: Node, outcomes: dict[Node, bool]) -> Node:
    """Returns a condition with each search replaced by its outcome."""
    if not outcomes:
        return node
    changed: Node = node.transform(lambda each: exp.Boolean(this=outcomes[each]) if is_search(each) else each)
    return changed
