"""What planning asks of the cluster: which fields are filled, and which have more values than documents."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice

import pyarrow as pa

from flight_server.connectors.cluster.api.connection import BadRequest, Params
from flight_server.connectors.cluster.api.search import Searcher
from flight_server.connectors.cluster.rest.hits import source_option, sources_of
from flight_server.connectors.cluster.rest.paging import PageSizer
from flight_server.core.http import Json
from flight_server.index.kinds import Kind
from flight_server.index.lists import SAMPLE_BYTES, SAMPLE_DOCUMENTS, CountedField
from flight_server.index.mapping import Field
from flight_server.index.topology import IndexMetadata

_FIELDS_PER_SEARCH = 200
# Each is one clause or a few, of the 1,024 that a cluster allows by default.
_CLAUSES_PER_SEARCH = 400
_PROBE_DOCUMENTS = 500
_LEAST_VALUES = {"keyword": "", "long": -(2**63), "integer": -(2**31)}
_BUCKETS = 256
_FEW_DOCUMENTS = 8
# A bucket's doc_count weighs each document by its _doc_count, as in a rollup. This does not, but costs more.
_ROWS = {"rows": {"value_count": {"field": "_seq_no"}}}


class RestInspector:
    """Inspects `target` by searching. The query `whole` picks its indexes, and `scope` its documents.

    The sample includes the documents `odd_ids`, at which earlier streams have failed.
    """

    def __init__(
        self,
        searcher: Searcher,
        target: str,
        definition: IndexMetadata,
        whole: Json,
        scope: Json,
        odd_ids: Sequence[str] = (),
        params: Params | None = None,
    ) -> None:
        self._odd_ids = odd_ids
        self.definition = definition
        self._engine = searcher.engine
        self._search = partial(searcher.search, target, params=params)
        self._whole = whole
        self._scope = scope

    def filled(self, fields: Iterable[Field]) -> set[str]:
        """Returns the fields that have a value, by searching for any not yet seen until none is found."""
        known = (each for field in fields for each in (field, *field.multi_fields.values()))
        indexed = [field for field in known if (field.searchable or field.doc_values) and _can_exist(field)]
        try:
            return self._matching({field.path: _has_value(field, by_range=True) for field in indexed})
        except BadRequest:  # the cluster may forbid ranges of keywords as expensive
            return self._matching({field.path: _has_value(field, by_range=False) for field in indexed})

    def _matching(self, queries: dict[str, Json]) -> set[str]:
        found: set[str] = set()
        for start in range(0, len(queries), _CLAUSES_PER_SEARCH):
            left = dict(islice(queries.items(), start, start + _CLAUSES_PER_SEARCH))
            while left:
                any_left = {
                    "bool": {"filter": self._whole, "should": [*left.values()], "minimum_should_match": 1}
                }
                body = {"size": 0, "terminate_after": _PROBE_DOCUMENTS, "query": any_left}
                if not self._search(body).total:
                    break
                body["aggs"] = {"each": {"filters": {"filters": left}}}
                buckets = self._search(body).aggregations["each"]["buckets"]
                if not (seen := {path for path, bucket in buckets.items() if bucket["doc_count"]}):
                    break
                found |= seen
                left = {path: query for path, query in left.items() if path not in seen}
        return found

    def several(self, witnesses: Sequence[CountedField]) -> set[str]:
        found = set()
        for start in range(0, len(witnesses), _FIELDS_PER_SEARCH):
            chunk = witnesses[start : start + _FIELDS_PER_SEARCH]
            counted = self._count(chunk, by_rows=False)
            if counted["all"]["doc_count"] != counted["doc_count"]:
                if not self.definition.has_seq_nos:
                    continue  # nothing then counts a rollup's rows, so the streams find its lists
                counted = self._count(chunk, by_rows=True)
            found |= {
                candidate.field for number, candidate in enumerate(chunk) if _has_surplus(counted, number)
            }
        return found

    def documents_with_several(self, candidate: CountedField) -> pa.Array:
        """Returns documents with several values, found without a script by narrowing a range of _seq_no."""
        if not self.definition.has_seq_nos:
            return pa.array([], pa.string())
        filters = (
            [self._scope] if candidate.nested_in else [self._scope, {"exists": {"field": candidate.field}}]
        )
        seq_nos = self._aggregate(filters, {"stats": {"field": "_seq_no"}})
        first = int(seq_nos["min"] or 0)
        width = int(seq_nos["max"] or 0) - first + 1
        while True:
            step = -(-width // _BUCKETS)
            histogram = {"field": "_seq_no", "interval": step, "offset": first % step, "min_doc_count": 1}
            within = [*filters, {"range": {"_seq_no": {"gte": first, "lt": first + width}}}]
            counts = _ROWS | _counting(candidate, 0, by_rows=True)
            buckets = self._aggregate(within, {"histogram": histogram, "aggs": counts})["buckets"]
            bucket = next((each for each in buckets if _has_surplus(each, 0)), None)
            if bucket is None:
                return pa.array([], pa.string())
            first, width = int(bucket["key"]), step
            if step == 1 or _rows(bucket) <= _FEW_DOCUMENTS:
                within = [*filters, {"range": {"_seq_no": {"gte": first, "lt": first + width}}}]
                return self._documents({"bool": {"filter": within}}, min(SAMPLE_DOCUMENTS, _rows(bucket)))

    def sample(self) -> pa.Array:
        """Returns sample documents, fetched in growing steps, since even a few may be huge."""
        asked, found = 1, self._documents(self._scope, 1)
        for most in (_FEW_DOCUMENTS, SAMPLE_DOCUMENTS):
            wanted = min(most, SAMPLE_BYTES * len(found) // max(1, found.nbytes))
            if not len(found) == asked < wanted:
                break
            asked, found = wanted, self._documents(self._scope, wanted)
        if not self._odd_ids:
            return found
        odd = {"bool": {"filter": [self._whole, {"ids": {"values": self._odd_ids}}]}}
        return pa.concat_arrays([found, self._documents(odd, SAMPLE_DOCUMENTS)])

    def _count(self, witnesses: Sequence[CountedField], *, by_rows: bool) -> Json:
        aggs: Json = {"all": {"filter": {"match_all": {}}}}
        for number, candidate in enumerate(witnesses):
            aggs |= _counting(candidate, number, by_rows=by_rows)
        body = {"size": 0, "track_total_hits": True, "query": self._scope, "aggs": aggs}
        page = self._search(body)
        return {"all": {"doc_count": 0}, **page.aggregations, "doc_count": page.total}

    def _aggregate(self, filters: list[Json], aggregation: Json) -> Json:
        body = {"size": 0, "query": {"bool": {"filter": filters}}, "aggs": {"answer": aggregation}}
        answer: Json = self._search(body).aggregations["answer"]
        return answer

    def _documents(self, query: Json, count: int) -> pa.Array:
        body = {"query": query, "sort": ["_doc"], "track_total_hits": False}
        body["_source"] = source_option(self._engine())
        sizer = PageSizer(False, count)
        return sources_of(sizer.sized(lambda size: self._search({**body, "size": size})).hits)


def _can_exist(field: Field) -> bool:
    """Returns whether `exists` is safe. JSON types may refuse it; samples and streams find their values."""
    return field.kind is not Kind.JSON or field.mapped_type in ("flat_object", "flattened")


def _has_value(field: Field, by_range: bool) -> Json:
    exists: Json = {"exists": {"field": field.path}}
    # The cluster resolves the name in each `exists` against the whole mapping, which adds up to seconds.
    if by_range and field.searchable and field.mapped_type in _LEAST_VALUES:
        exists = {"range": {field.path: {"gte": _LEAST_VALUES[field.mapped_type]}}}
    return {"nested": {"path": field.nested_in, "query": exists}} if field.nested_in else exists


def _counting(candidate: CountedField, number: int, *, by_rows: bool) -> Json:
    missing: Json = {"missing": {"field": candidate.field}}
    counts = {f"values{number}": {"value_count": {"field": candidate.field}}, f"missing{number}": missing}
    if candidate.nested_in:
        return {f"nested{number}": {"nested": {"path": candidate.nested_in}, "aggs": counts}}
    if by_rows:
        missing["aggs"] = _ROWS
    return counts


def _rows(bucket: Json) -> int:
    return int(bucket["rows"]["value"] if "rows" in bucket else bucket["doc_count"])


def _has_surplus(bucket: Json, number: int) -> bool:
    bucket = bucket.get(f"nested{number}", bucket)
    if not bucket["doc_count"]:
        return False
    return bool(bucket[f"values{number}"]["value"] > _rows(bucket) - _rows(bucket[f"missing{number}"]))
