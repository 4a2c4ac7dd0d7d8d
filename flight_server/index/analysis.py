"""A request, checked against the mappings of the indexes that it names."""

from __future__ import annotations

from dataclasses import dataclass

import msgspec

from flight_server.core.http import Json
from flight_server.index.binding import Binder, Lists
from flight_server.index.choice import ColumnChoice
from flight_server.index.clock import may_depend_on_now, with_fixed_now
from flight_server.index.columns import Column
from flight_server.index.mapping import Field, IndexMapping
from flight_server.index.namespace import IndexNamespace, mapping_of, namespace_of
from flight_server.index.query_limits import check_query_limits
from flight_server.index.shard_reader import beside_scores
from flight_server.index.topology import Engine, Index, IndexMetadata, Target
from flight_server.planner.results import sort_columns
from flight_server.planner.where import where_of
from flight_server.spi.table import ScanRequest


@dataclass(frozen=True)
class Group:
    """Indexes that are defined and filtered alike, and so are read by the same fragments."""

    definition: IndexMetadata
    mapping: IndexMapping
    alias_filter: Json | None
    indexes: tuple[Index, ...]


def groups_of(target: Target, engine: Engine, lists: frozenset[str] = frozenset()) -> list[Group]:
    alike: dict[tuple[IndexMetadata, bytes | None], list[Index]] = {}
    for index in target.indexes:
        alike.setdefault((index.definition, index.alias_filter), []).append(index)
    return [
        Group(metadata, mapping_of(metadata, engine, lists), msgspec.json.decode(dsl or b"null"), tuple(own))
        for (metadata, dsl), own in alike.items()
    ]


def target_namespace(target: Target, engine: Engine, lists: frozenset[str] = frozenset()) -> IndexNamespace:
    return namespace_of(tuple(dict.fromkeys(index.definition for index in target.indexes)), engine, lists)


class IndexAnalysis:
    """What is known of a scan before any shard is opened."""

    def __init__(self, wanted: ScanRequest, target: Target, engine: Engine) -> None:
        request = self.request = wanted.request
        self.target, self.engine, self.now = target, engine, wanted.now
        self.groups = groups_of(target, engine, request.declared_arrays)
        self.namespace = target_namespace(target, engine, request.declared_arrays)
        self.where = where_of(wanted, self.namespace)
        check_query_limits([request.query, *self.where.queries.values()])
        self.is_joined = bool(wanted.joined_by)
        keys = sort_columns(request, self.namespace)
        self.used = list(dict.fromkeys([*self.where.paths, *keys, *wanted.joined_by]))
        self.choice = ColumnChoice(request, self.namespace, self.used)
        self.names = list(dict.fromkeys([*self.choice.outputs, *self.used]))
        self.scored = "_score" in self.names

    @property
    def may_depend_on_now(self) -> bool:
        queries = [self.request.query, *self.where.queries.values(), *(it.alias_filter for it in self.groups)]
        return may_depend_on_now(queries)

    def doubted(self, group: int) -> tuple[Column, ...]:
        """Returns the used columns that the index serves better once it is shown to be as it is mapped."""
        mapping = self.groups[group].mapping
        fields = {name: mapping.by_path.get(name) for name in self.used}
        names = [
            name
            for name, field in fields.items()
            if field and field.is_leaf and (field.may_be_unindexed or self._is_tested_with_limit(field))
        ]
        if not names or not self.request.accelerate or self.request.values == "indexed":
            return ()
        binder = Binder([mapping], "exact", Lists(frozenset(names)))
        columns = (binder.bind(binder.shape(name), mapping) for name in names)
        return tuple(column for column in columns if column.twin is not None)

    def _is_tested_with_limit(self, field: Field) -> bool:
        twin = field.indexed_twin
        return field.path in self.where.paths and twin is not None and twin.ignore_above is not None

    def query(self, group: int, narrowing: Json | None) -> Json | None:
        """Returns the Query DSL of a group: the request's, with these further filters."""
        own = self.groups[group]
        clauses: Json = {
            "must": [self.request.query] if self.request.query else [],
            "should": self.where.scoring_queries() if self.scored else [],
            "filter": [each for each in (narrowing, own.alias_filter) if each],
        }
        if self.scored and clauses["filter"]:
            # Over REST, a scored read searches every index, and the others may not parse this filter.
            names = [index.name for index in own.indexes]
            only = [{"terms": {"_index": names}}] if len(self.groups) > 1 else []
            clauses["filter"] = [beside_scores({"bool": {"filter": [*only, *clauses["filter"]]}})]
        if self.scored and not clauses["must"] and not clauses["should"]:
            clauses["must"] = [{"match_all": {}}]
        if not any(clauses.values()):
            return None
        # With a filter beside them, the clauses that only score are not required to match.
        clauses["filter"] = clauses["filter"] or [{"match_all": {}}] * bool(clauses["should"])
        fixed: Json = with_fixed_now({"bool": clauses}, own.mapping, self.now)
        return fixed
