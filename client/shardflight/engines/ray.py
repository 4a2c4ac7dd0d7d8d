"""A planned read as a Ray dataset, whose tasks prefer the Ray node beside each shard."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import ray
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata

from shardflight.partition import Partition
from shardflight.plan import Plan

_NODE_LABEL = "ray.io/node-id"


class ShardflightDatasource(Datasource):  # type: ignore[misc]
    """Some partitions, each one task. While it lives, they keep their lease alive."""

    def __init__(self, partitions: Sequence[Partition]) -> None:
        super().__init__()
        self._partitions = partitions

    def estimate_inmemory_data_size(self) -> int | None:
        return None

    def get_read_tasks(self, parallelism: int, *_: object, **__: object) -> list[ReadTask]:
        # Ray answers count() from the rows that a task declares, and a partition's are not always exact.
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None, input_files=None)
        return [ReadTask(partial(_blocks, each), unknown, schema=each.schema) for each in self._partitions]


def ray_dataset(plan: Plan) -> ray.data.Dataset:
    if not ray.is_initialized():
        ray.init()
    # Ray places the tasks of one source alike, so each node's partitions are a source of their own.
    first, *others = (
        ray.data.read_datasource(ShardflightDatasource(own), override_num_blocks=len(own), **_placement(node))
        for node, own in _by_node(plan, ray.nodes()).items()
    )
    return first.union(*others) if others else first


def _blocks(partition: Partition) -> Iterator[pa.Table]:
    for batch in partition.to_reader():
        yield pa.Table.from_batches([batch])


def _by_node(plan: Plan, nodes: Sequence[Mapping[str, Any]]) -> dict[str | None, list[Partition]]:
    """Gives each partition to the least loaded Ray node on a host of its copies, or to None."""
    on_host: dict[str, list[str]] = {}
    for node in nodes:
        if node["Alive"] and node["Resources"].get("CPU"):
            for host in {node["NodeManagerAddress"], node["NodeManagerHostname"]}:
                on_host.setdefault(host, []).append(node["NodeID"])
    placed: dict[str | None, list[Partition]] = {}
    for partition in plan:
        near = next((on_host[host] for host in partition.hosts if host in on_host), [])
        chosen = min(near, key=lambda node: len(placed.get(node, ())), default=None)
        placed.setdefault(chosen, []).append(partition)
    return placed


def _placement(node: str | None) -> dict[str, Any]:
    if node is None:
        return {}
    return {"label_selector": {_NODE_LABEL: node}, "fallback_strategy": [{"label_selector": {}}]}
