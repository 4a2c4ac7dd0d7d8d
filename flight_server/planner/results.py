"""A pinned scan as endpoints: one for each partition, or one that gathers them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
from msgspec.structs import replace

from flight_server.operators.steps import AddressKeys, Keep, Limit, Order, PartialTopN, Step
from flight_server.planner.sources import Concat, Fetch, InlineTable, Inputs, Interleave, Merge
from flight_server.spi.namespace import Namespace
from flight_server.spi.splits import Partition
from flight_server.spi.table import FirstRows, PinnedChanges, PinnedScan
from flight_server.spi.tasks import INPUT_NUMBER, ROW_ID, Fragment, Task
from shardflight.errors import InvalidRequest
from shardflight.protocol.arrow_types import holds_addresses
from shardflight.protocol.messages import ChangeMetadata
from shardflight.protocol.request import Request, SortKey

# Past this many partitions, a sort does not hold a stream open for each.
_MOST_MERGED = 64
MOST_SORT_KEYS = 32


@dataclass
class Result:
    """The endpoints of a plan. Each is a task, with the partition that it reads or None if it gathers."""

    schema: pa.Schema
    endpoints: list[tuple[Task, Partition | None]]
    rows: int | None = None
    steps: list[str] = field(default_factory=list)
    changes: ChangeMetadata = field(default_factory=ChangeMetadata)
    is_large: bool = False  # an earlier read has given too much to send it with the plan


def sort_columns(request: Request, namespace: Namespace) -> list[str]:
    """Returns the columns that a request sorts by, or refuses them."""
    if len(request.sort) > MOST_SORT_KEYS:
        raise InvalidRequest(f"'sort' has {len(request.sort)} keys, over the limit of {MOST_SORT_KEYS}.")
    return [namespace.check(key.field, " to sort by") for key in request.sort]


def single(task: Task, rows: int | None, steps: list[str]) -> Result:
    return Result(task.schema, [(task, None)], rows, steps)


def inline(table: pa.Table, step: str) -> Result:
    """Returns rows that planning has made."""
    return single(Task.of(table.schema, Fragment(InlineTable.of(table))), table.num_rows, [step])


def gathered(pinned: PinnedScan, schema: pa.Schema, fragment: Callable[[int], Fragment]) -> Task:
    """Returns the task that gives the rows of every partition's fragment in one stream."""
    return _task(pinned, schema, Fragment(Interleave(_inputs(pinned, schema, fragment))))


def in_one_stream(result: Result) -> Result:
    """Returns the same rows as one endpoint, whose task gathers."""
    if len(result.endpoints) == 1 and result.endpoints[0][1] is None:
        return result
    tasks = {id(task): task for task, _ in result.endpoints}
    positions = {key: position for position, key in enumerate(tasks)}
    parts = [(partition, positions[id(task)]) for task, partition in result.endpoints if partition]
    inputs = Inputs(tuple(tasks.values()), tuple((each.split, position) for each, position in parts))
    task = Task.of(result.schema, Fragment(Interleave(inputs)), all(each.repeatable for each, _ in parts))
    return single(task, result.rows, result.steps)


def rows_of(
    pinned: PinnedScan,
    names: Sequence[str],
    sort: Sequence[SortKey],
    limit: int | None,
    last_steps: Sequence[Step] = (),
    schema: pa.Schema | None = None,
) -> Result:
    """Returns the rows of a scan, sorted and limited. `last_steps` get `names` and give `schema`."""
    scan = pinned.scan
    schema = scan.schema(names) if schema is None else schema
    rows = pinned.rows if limit is None or pinned.rows is None else min(limit, pinned.rows)
    for key in sort:
        if not scan.can_sort_by(key.field):
            kind = scan.schema([key.field]).field(0).type
            raise InvalidRequest(f"'sort' needs one plain value a row, but {key.field!r} is {kind}.")
    if limit == 0 or not pinned.partitions:
        return single(Task.of(schema, Fragment(Concat())), 0, ["No shard needs to be read."])
    if sort:
        fragment, told = _sorted(pinned, names, sort, limit)
        return single(_task(pinned, schema, fragment.then(Keep(tuple(names)), *last_steps)), rows, [told])
    if limit is not None:
        hint, cut = FirstRows(limit), Limit(limit)
        inputs = _inputs(
            pinned, scan.schema(names), lambda group: scan.fragment(group, names, hint).then(cut)
        )
        task = _task(pinned, schema, Fragment(Concat(inputs), (cut, *last_steps)))
        return single(task, rows, [f"Shards are read in turn until {limit:,} rows."])
    groups = {partition.group for partition in pinned.partitions}
    tasks = {group: Task.of(schema, scan.fragment(group, names).then(*last_steps)) for group in groups}
    return Result(schema, [(tasks[each.group], each) for each in pinned.partitions], rows)


def changes_of(reads: Sequence[PinnedScan]) -> Result:
    [pinned] = reads
    assert isinstance(pinned, PinnedChanges)
    if not pinned.endpoints:
        nothing = Task.of(pinned.schema, Fragment(Concat()))
        return Result(pinned.schema, [(nothing, None)], 0, ["No shard has changed."], pinned.metadata)
    return Result(pinned.schema, [*pinned.endpoints], changes=pinned.metadata)


def _sorted(
    pinned: PinnedScan, names: Sequence[str], sort: Sequence[SortKey], limit: int | None
) -> tuple[Fragment, str]:
    """Returns the sorted rows, and how they are made. Ties fall in the order of splits, and then of rows."""
    scan = pinned.scan
    ties = [*map(SortKey, scan.tie_breakers(pinned.partitions))]
    key_names = [key.field for key in _distinct([*sort, *ties])]
    rest = [name for name in names if name not in key_names]
    # An address is sorted by a key beside it, under a name that no field can have.
    beside = {f.name: f" .key {f.name}" for f in scan.schema(key_names) if holds_addresses(f)}
    keying = [AddressKeys(tuple((key, name) for name, key in beside.items()))] if beside else []
    by = [SortKey(beside.get(key.field, key.field), key.order) for key in sort]
    keys, all_keys = _distinct([*by, *ties]), _distinct([*by, SortKey(INPUT_NUMBER), *ties])

    def keyed(read: Sequence[str], *steps: Step, hint: FirstRows | None = None) -> Inputs:
        schema = pa.schema([*scan.schema(read), *(pa.field(key, pa.binary()) for key in beside.values())])
        inputs = _inputs(pinned, schema, lambda group: scan.fragment(group, read, hint).then(*keying, *steps))
        return replace(inputs, labelled=True)

    if limit is None and len(pinned.partitions) > _MOST_MERGED:
        fragment = Fragment(Interleave(keyed([*key_names, *rest])), (Order(all_keys),))
        return fragment, "The coordinator sorts the rows of all shards."
    if limit is None:
        fragment = Fragment(Merge(keyed([*key_names, *rest], Order(keys)), all_keys))
        return fragment, "Each shard sorts its rows, and the coordinator merges the streams."
    hint = FirstRows(limit, sort[0])
    late = scan.late_fetch(hint, rest, pinned.partitions) if rest else None
    inputs = keyed(key_names if late else [*key_names, *rest], PartialTopN(keys, limit), hint=hint)
    best = Fragment(Interleave(inputs), (Order(all_keys, limit),))
    if late is None:
        return best, f"Each shard finds its best {limit:,} rows, and the coordinator merges them."
    fetched = list(dict.fromkeys([*names, ROW_ID]))
    fetches = _inputs(pinned, scan.schema(fetched), lambda group: late.fragment(group, fetched))
    fetch = Fetch(best.then(Keep((INPUT_NUMBER, ROW_ID))), fetches, late.first_rows)
    return Fragment(
        fetch
    ), f"Each shard finds its best {limit:,} keys; only the winners' columns are fetched."


def _distinct(keys: Sequence[SortKey]) -> tuple[SortKey, ...]:
    first: dict[str, SortKey] = {}
    for key in keys:
        first.setdefault(key.field, key)
    return tuple(first.values())


def _inputs(pinned: PinnedScan, schema: pa.Schema, fragment: Callable[[int], Fragment]) -> Inputs:
    groups = dict.fromkeys(partition.group for partition in pinned.partitions)
    positions = {group: position for position, group in enumerate(groups)}
    splits = tuple((partition.split, positions[partition.group]) for partition in pinned.partitions)
    return Inputs(tuple(Task.of(schema, fragment(group)) for group in groups), splits)


def _task(pinned: PinnedScan, schema: pa.Schema, fragment: Fragment) -> Task:
    return Task.of(schema, fragment, all(partition.repeatable for partition in pinned.partitions))
