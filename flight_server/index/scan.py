"""The scan of some indexes: its types, what is pushed down, and the fragments that read its shards."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pyarrow as pa
from msgspec.structs import replace

from flight_server.index.analysis import IndexAnalysis
from flight_server.index.binding import Lists
from flight_server.index.clock import with_fixed_now
from flight_server.index.columns import Column, Origin, arrow_schema, separate_reads
from flight_server.index.kinds import DATES, FLOATS, INTEGERS, MARKED_DATES, TEXTS, Kind
from flight_server.index.lists import Probe, probe_for
from flight_server.index.namespace import IndexNamespace
from flight_server.index.pushdown.block_predicates import block_test
from flight_server.index.pushdown.filters import FilterPushdown, push_down
from flight_server.index.pushdown.spatial_candidates import is_on_grid
from flight_server.index.pushdown.translation import Translator
from flight_server.index.shard_reader import BlockTest, QueryGuards, Selection, Top
from flight_server.index.sources import Branch, IndexCount, IndexGrouping, IndexRead, ShardSource, ViewRewrite
from flight_server.index.spatial_scan import JoinKey
from flight_server.index.topology import MAX_CLAUSE_COUNT
from flight_server.index.view_basis import view_basis
from flight_server.operators.spatial.predicates import KEY
from flight_server.operators.steps import Aggregate, Keep
from flight_server.planner.semantics.references import Resolver
from flight_server.spi.splits import Partition
from flight_server.spi.table import FirstRows, LateFetch, SpatialScan, ViewMatch
from flight_server.spi.tasks import ROW_ID, Fragment
from shardflight.protocol.request import Sample

_SORTABLE = (
    TEXTS | MARKED_DATES | INTEGERS | FLOATS | DATES | {Kind.BOOL, Kind.BINARY, Kind.ANY_INTEGER, Kind.OTHER}
)
_VERDICTS = ("exact", "inexact", "unsupported")
_USUAL_MAX_CLAUSES = 1024  # the kernel's own limit too
_MOST_CHEAP_COLUMNS = 16
_FETCH_BYTES = 64 << 20
_LARGEST_HINTED_SAMPLE = 0.25


class IndexScan(SpatialScan):
    """A scan whose types are final once `lists` tells what its shards hold. `statistics` are for scores."""

    namespace: IndexNamespace

    def __init__(self, analysis: IndexAnalysis, lists: Lists | None = None, statistics: str = "") -> None:
        self.analysis = analysis
        self.name, self.namespace = analysis.target.expression, analysis.namespace
        self.outputs, self.conditions = analysis.choice.outputs, analysis.where.conditions
        self._shards = [shard for index in analysis.target.indexes for shard in index.shards]
        self.documents = sum(shard.documents or 0 for shard in self._shards)
        is_filtered = (
            analysis.request.query or self.conditions or any(g.alias_filter for g in analysis.groups)
        )
        self.fewest_rows = 0 if is_filtered else self.documents
        self.is_lasting = not (analysis.is_joined or analysis.may_depend_on_now)
        self._statistics = statistics
        self._settled: IndexScan | None = None
        self._probes: dict[tuple[int, bool], Probe] = {}
        self.lists = lists or Lists()
        choice = analysis.choice
        if lists is None:
            # A wide mapping has thousands of fields, which are not bound until the empty ones are known.
            unbound = set(choice.counted_outputs)
            names = [name for name in analysis.names if name not in unbound]
        else:
            self.dropped, self.added = frozenset(choice.dropped(lists)), choice.added(lists)
            names = self.with_wildcards_settled(analysis.names)
        self._binder = choice.binder(self.lists, self.dropped)
        self.shapes = choice.shapes(self._binder, names)
        self.checks = [
            [] if lists is None else choice.checks(self._binder, group.mapping, lists, sorted(self.dropped))
            for group in analysis.groups
        ]
        self.columns = [
            {name: self._binder.bind(shape, group.mapping) for name, shape in self.shapes.items()}
            for group in analysis.groups
        ]
        tested = self.schema(analysis.where.paths)
        types = Resolver(self.namespace).columns(tested)
        self._where = analysis.where.rewritten(types, settled=lists is not None)
        if lists is not None:
            self._where.check(tested)
        verified = [self._verified(group) for group in range(len(analysis.groups))]
        self._trusted = [self._as_indexed(group, sure) for group, sure in enumerate(verified)]
        cheap_only = not analysis.target.allows_expensive_queries
        self.pushdowns: list[FilterPushdown] = [
            push_down(
                self._where,
                Translator(
                    columns,
                    group.mapping,
                    lists_known=lists is not None,
                    cheap_only=cheap_only,
                    verified=sure,
                ),
                analysis.request.values,
            )
            for group, columns, sure in zip(analysis.groups, self._trusted, verified, strict=True)
        ]

    def settled(self, lists: Lists, statistics: str) -> IndexScan:
        """Returns the scan with its final types, which is the same object for the same findings."""
        last = self._settled
        if last is None or (last.lists, last._statistics) != (lists, statistics):
            last = self._settled = IndexScan(self.analysis, lists, statistics)
        return last

    def schema(self, names: Iterable[str]) -> pa.Schema:
        fields = arrow_schema(self.shapes.get(name) or self._binder.shape(name) for name in names)
        return pa.schema(map(self.namespace.with_addresses, fields))

    def probe(self, group: int, only_sample: bool = False) -> Probe:
        """Returns what must be asked of a group's shards for the types to be final."""
        if (group, only_sample) not in self._probes:
            self._probes[group, only_sample] = self._probe(group, only_sample)
        return self._probes[group, only_sample]

    def _probe(self, group: int, only_sample: bool) -> Probe:
        analysis, columns = self.analysis, self.columns[group].values()
        probe = probe_for(
            columns, analysis.groups[group].mapping, analysis.request.values, counts=not only_sample
        )
        census = analysis.choice.census(analysis.engine, counts_values=not only_sample)
        return replace(probe, census=census, doubted=analysis.doubted(group))

    def trial(self, group: int) -> Selection:
        """Returns a selection of at least the scan's rows, which has a query whenever a fragment may."""
        analysis, request = self.analysis, self.analysis.request
        query = analysis.query(group, self.pushdowns[group].query)
        # A sort by a field that may be unindexed asks which rows have it.
        fields = (analysis.groups[group].mapping.by_path.get(key.field) for key in request.sort[:1])
        is_doubtful = request.limit is not None and any(each and each.may_be_unindexed for each in fields)
        if query is None and (self.conditions or analysis.is_joined or is_doubtful):
            query = {"match_all": {}}
        guards = None
        if request.query:
            most = int(str(analysis.target.setting(MAX_CLAUSE_COUNT) or _USUAL_MAX_CLAUSES))
            if not analysis.target.allows_expensive_queries or most < _USUAL_MAX_CLAUSES:
                own = with_fixed_now(request.query, analysis.groups[group].mapping, analysis.now)
                guards = QueryGuards(own, analysis.target.allows_expensive_queries, most)
        return Selection(
            query, analysis.now, scored=analysis.scored, guards=guards, pins_all=request.since is not None
        )

    def verdicts(self) -> list[str]:
        """Returns each condition's worst verdict over the indexes."""
        each_group = (pushdown.verdicts for pushdown in self.pushdowns)
        return [max(verdicts, key=_VERDICTS.index) for verdicts in zip(*each_group, strict=True)]

    def can_sort_by(self, name: str) -> bool:
        return self.shapes[name].kind in _SORTABLE and not self.shapes[name].is_list

    def tie_breakers(self, partitions: Sequence[Partition]) -> list[str]:
        whole_indexes = any(each.shard is None for each in partitions)
        repeats = whole_indexes or any(group.mapping.seq_nos_repeat for group in self.analysis.groups)
        return [ROW_ID, "_id"] if repeats else [ROW_ID]

    def fragment(self, group: int, names: Sequence[str], hint: FirstRows | None = None) -> Fragment:
        read = self.read(group, names, hint)
        return Fragment(read, (Keep(tuple(names)),) if len(read.columns) > len(names) else ())

    def count(self, group: int, name: str) -> Fragment | None:
        return Fragment(IndexCount(self.read(group, []))) if self._is_exact(group) else None

    def aggregated(self, group: int, aggregate: Aggregate) -> Fragment:
        if aggregate.grouping is None:
            return super().aggregated(group, aggregate)
        return Fragment(IndexGrouping(self.read(group, aggregate.columns), aggregate))

    def keyed(self, group: int, names: Sequence[str], field: str) -> Fragment:
        read, column = self.read(group, names), self.columns[group][field]
        key = JoinKey(column, is_on_grid(column, self.analysis.request.values))
        branches = tuple(replace(branch, key=key) for branch in read.branches)
        return Fragment(replace(read, branches=branches), (Keep((*names, KEY)),))

    def late_fetch(
        self, hint: FirstRows, names: Sequence[str], partitions: Sequence[Partition]
    ) -> LateFetch | None:
        hinted = all(self._top(group, hint) for group in range(len(self.columns)))
        on_disk = all(partition.path != "rest" for partition in partitions)
        is_cheap = hinted and on_disk and len(names) <= _MOST_CHEAP_COLUMNS and self._opens_no_document(names)
        if is_cheap or self.tie_breakers(partitions) != [ROW_ID]:
            return None
        # Documents may be many times their size on disk.
        sizes = [
            each.copies[0].size / each.documents for each in self._shards if each.copies and each.documents
        ]
        return LateFetch(self._fetch, max(1, int(_FETCH_BYTES / (8 * max(sizes)))) if any(sizes) else 256)

    def from_view(self, group: int, partials: Fragment, view: ViewMatch) -> Fragment:
        if (basis := view_basis(view.conditions, self.analysis.groups[group])) is None:
            return partials
        assert isinstance(partials.source, ShardSource)
        columns = self.columns[group].values()
        lists = tuple(each.path for column in columns for each in column.walk() if each.is_list)
        lists, keys = () if self.analysis.request.arrays else lists, tuple(column.key for column in columns)
        return Fragment(
            ViewRewrite(view.name, basis, lists, keys, view.steps, partials.source, partials.steps)
        )

    def read(self, group: int, names: Sequence[str], hint: FirstRows | None = None) -> IndexRead:
        cases = self.pushdowns[group].cases
        checked = [name for case in cases if case.recheck for name in case.recheck.columns]
        read = list(dict.fromkeys([*names, *checked]))
        top = hint and self._top(group, hint)
        enough = hint.count if hint and hint.by is None and self._is_exact(group) else None
        test = self._block_test(group) if checked and self.analysis.request.accelerate else None
        selection = replace(self._selection(read), top=top, enough=enough, test=test, sample=self._sample)
        branches = tuple(
            Branch(
                replace(selection, query=self.analysis.query(group, case.query)),
                case.recheck,
                case.spatial_filters,
            )
            for case in cases
        )
        return IndexRead((*self._bound(group, read), *self._checks_for(group, names)), branches)

    def unfiltered(self, group: int, names: Sequence[str]) -> IndexRead:
        """Returns the read of these columns of every document."""
        return IndexRead(self._bound(group, names), (Branch(Selection()),))

    def _fetch(self, group: int, names: Sequence[str]) -> Fragment:
        query = self.analysis.query(group, None) if "_score" in names else None
        branch, checks = Branch(replace(self._selection(names), query=query)), self._checks_for(group, names)
        read = IndexRead((*self._bound(group, names), *checks), (branch,))
        return Fragment(read, (Keep(tuple(names)),) if checks else ())

    @property
    def _sample(self) -> Sample | None:
        """The hint of a sample, if it rules out enough documents to pay for a look at every id."""
        request = self.analysis.request
        pays = request.sample and request.sample.fraction <= _LARGEST_HINTED_SAMPLE and request.accelerate
        return request.sample if pays else None

    def _is_exact(self, group: int) -> bool:
        return all(case.recheck is None and not case.spatial_filters for case in self.pushdowns[group].cases)

    def _opens_no_document(self, names: Sequence[str]) -> bool:
        reads = (separate_reads(self._bound(group, names)).values() for group in range(len(self.columns)))
        return all(
            column.path in ("_index", "_shard", "_seq_no", "_score")
            or (column.origin in (Origin.EITHER, Origin.DOC_VALUES) and column.kind is not Kind.VECTOR)
            for columns in reads
            for column in columns
        )

    def _top(self, group: int, hint: FirstRows) -> Top | None:
        """Returns the hint for a shard, where its index orders the rows just as the scan would."""
        if hint.by is None:
            return None
        column = self._trusted[group][hint.by.field]
        field = column.field
        if field is None or column.kind in TEXTS or column.verbatim:
            return None
        ordered = field.kind in INTEGERS | FLOATS | DATES and field.faithful
        if not (ordered and field.searchable and field.doc_values):
            return None
        if any(case.spatial_filters for case in self.pushdowns[group].cases):
            return None
        return Top(field, hint.by.order == "desc", hint.count, hint.by.field)

    def _checks_for(self, group: int, names: Sequence[str]) -> list[Column]:
        """Returns the checks if these are the result's columns, and none if they are only its keys."""
        outputs = self.with_wildcards_settled(self.analysis.choice.matched or self.outputs)
        return self.checks[group] if self.checks[group] and set(names).issuperset(outputs) else []

    def _verified(self, group: int) -> set[str]:
        shown = self.lists.verified - self.lists.unverified
        return {each.path for each in self.analysis.doubted(group) if each.path in shown} if shown else set()

    def _as_indexed(self, group: int, sure: set[str]) -> dict[str, Column]:
        """Returns the columns as conditions may count on them. No earlier mapping bears on a `sure` one."""
        columns = dict(self.columns[group])
        for name in self.analysis.used:
            if (field := columns[name].field) is not None and field.may_be_unindexed:
                is_sure = name in sure or columns[name].origin is Origin.DOC_VALUES
                copied_into = field.copied_into or (name in self.lists.crowded and not is_sure)
                field = replace(field, may_be_unindexed=not is_sure, copied_into=copied_into)
                columns[name] = replace(columns[name], field=field)
        return columns

    def _block_test(self, group: int) -> BlockTest | None:
        judged = zip(self._where.conditions, self.pushdowns[group].verdicts, strict=True)
        return block_test((node for node, verdict in judged if verdict != "exact"), self.columns[group])

    def _selection(self, names: Sequence[str]) -> Selection:
        request, scored = self.analysis.request, "_score" in names
        return Selection(
            now=self.analysis.now,
            scored=scored,
            statistics=self._statistics if scored else "",
            accelerate=request.accelerate,
            # A transfer is seldom repeated.
            profiled=request.accelerate and request.values != "source",
        )

    def _bound(self, group: int, names: Iterable[str]) -> tuple[Column, ...]:
        columns, mapping = self.columns[group], self.analysis.groups[group].mapping
        return tuple(
            columns.get(name) or self._binder.bind(self._binder.shape(name), mapping) for name in names
        )
