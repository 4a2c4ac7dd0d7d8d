"""Which fields hold lists, asked of the cluster: a field with more values than documents has one."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from flight_server.cluster.connection import Json
from flight_server.cluster.search import Searcher
from flight_server.sources.lists import SAMPLE_BYTES, SAMPLE_DOCUMENTS, Witness
from flight_server.sources.rest.hits import source_option, sources_of
from flight_server.sources.rest.paging import PageSizer

_FIELDS_PER_SEARCH = 200
_BUCKETS = 256
_FEW_DOCUMENTS = 8


class RestProfile:
    """`scope` is the query that limits `target` to the documents in question."""

    def __init__(self, searcher: Searcher, target: str, scope: Json) -> None:
        self._searcher = searcher
        self._target = target
        self._scope = scope

    def several(self, witnesses: Sequence[Witness]) -> set[str]:
        found = set()
        for start in range(0, len(witnesses), _FIELDS_PER_SEARCH):
            chunk = dict(enumerate(witnesses[start : start + _FIELDS_PER_SEARCH]))
            aggs = {
                name: each
                for number, witness in chunk.items()
                for name, each in _counting(witness, number).items()
            }
            body = {"size": 0, "track_total_hits": True, "query": self._scope, "aggs": aggs}
            page = self._searcher.search(self._target, body)
            counted = {**page.aggregations, "doc_count": page.total}
            found |= {
                witness.field
                for number, witness in chunk.items()
                if page.total and _has_surplus(counted, number)
            }
        return found

    def documents_with_several(self, witness: Witness) -> pa.Array:
        """Narrows a range of _seq_no until few documents are left in it, with no script."""
        filters = [self._scope] if witness.nested_in else [self._scope, {"exists": {"field": witness.field}}]
        highest = self._aggregate(filters, {"max": {"field": "_seq_no"}})["value"] or 0
        first, width = 0, int(highest) + 1
        while True:
            step = -(-width // _BUCKETS)
            histogram = {"field": "_seq_no", "interval": step, "offset": first % step, "min_doc_count": 1}
            within = [*filters, {"range": {"_seq_no": {"gte": first, "lt": first + width}}}]
            buckets = self._aggregate(within, {"histogram": histogram, "aggs": _counting(witness, 0)})[
                "buckets"
            ]
            bucket = next((each for each in buckets if _has_surplus(each, 0)), None)
            if bucket is None:
                return pa.array([], pa.string())
            first, width = int(bucket["key"]), step
            if step == 1 or bucket["doc_count"] <= _FEW_DOCUMENTS:
                within = [*filters, {"range": {"_seq_no": {"gte": first, "lt": first + width}}}]
                return self._documents(
                    {"bool": {"filter": within}}, min(SAMPLE_DOCUMENTS, bucket["doc_count"])
                )

    def sample(self) -> pa.Array:
        few = self._documents(self._scope, _FEW_DOCUMENTS)
        wanted = min(SAMPLE_DOCUMENTS, SAMPLE_BYTES * len(few) // max(1, few.nbytes))
        return self._documents(self._scope, wanted) if len(few) == _FEW_DOCUMENTS < wanted else few

    def _aggregate(self, filters: list[Json], aggregation: Json) -> Json:
        body = {"size": 0, "query": {"bool": {"filter": filters}}, "aggs": {"answer": aggregation}}
        answer: Json = self._searcher.search(self._target, body).aggregations["answer"]
        return answer

    def _documents(self, query: Json, count: int) -> pa.Array:
        body = {"query": query, "sort": ["_doc"], "track_total_hits": False}
        body["_source"] = source_option(self._searcher.engine())
        sizer = PageSizer(False, count)
        return sources_of(
            sizer.sized(lambda size: self._searcher.search(self._target, {**body, "size": size})).hits
        )


def _counting(witness: Witness, number: int) -> Json:
    counts = {
        f"values{number}": {"value_count": {"field": witness.field}},
        f"missing{number}": {"missing": {"field": witness.field}},
    }
    return (
        {f"nested{number}": {"nested": {"path": witness.nested_in}, "aggs": counts}}
        if witness.nested_in
        else counts
    )


def _has_surplus(bucket: Json, number: int) -> bool:
    bucket = bucket.get(f"nested{number}", bucket)
    if not bucket["doc_count"]:
        return False
    return bool(
        bucket[f"values{number}"]["value"] > bucket["doc_count"] - bucket[f"missing{number}"]["doc_count"]
    )
