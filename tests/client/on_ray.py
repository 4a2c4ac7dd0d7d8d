"""Runs the Ray example of the docs on two Ray nodes, of which one is on the server's host."""

import gc
import os
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flight_server.demo.server import Server, running_server
from tests.support.examples import examples_of

ROOT = Path(__file__).parents[2]
PAGE = "docs/guides/train.md"


def main(folder):
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "HOME": str(folder)}
    import ray
    from ray.cluster_utils import Cluster

    from shardflight.engines import ray as engine

    pq.write_table(pa.table({"service": ["a", "b"] * 1000, "bytes": range(2000)}), folder / "logs.parquet")
    server = Server(
        None, state_dir=folder / "state", flags=["--advertise", "grpc://127.0.0.3:8815", "--lease-ttl", "3"]
    )
    server.program = [ROOT / "examples" / "memory_connector.py", folder]
    small = {"object_store_memory": 100 << 20, "include_dashboard": False}
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 2, "node_ip_address": "127.0.0.2", **small}
    )
    near = cluster.add_node(num_cpus=1, node_ip_address="127.0.0.3", **small)
    ray.init(address=cluster.address, _node_ip_address="127.0.0.2")
    # Ray falls back to any node until its scheduler has heard of this one.
    ray.get(ray.remote(label_selector={"ray.io/node-id": near.node_id})(lambda: None).remote())

    def placed_blocks(partition):
        (folder / f"read-on-{ray.get_runtime_context().get_node_id()}").touch()
        return blocks(partition)

    blocks, engine._blocks = engine._blocks, placed_blocks
    with running_server(server):
        example = examples_of(PAGE, (ROOT / PAGE).read_text().replace("python norun", "python"))[-1]
        names = {}
        with redirect_stdout(StringIO()) as output:
            exec(example.pointed_at({"8815": f"127.0.0.1:{server.port}"}), names)
        assert set(example.promised) <= set(output.getvalue().splitlines()), output.getvalue()
        for each in folder.glob("read-on-*"):
            each.unlink()
        assert sorted(row["bytes"] for row in names["dataset"].take_all()) == [*range(2000)]
        assert [each.name for each in folder.glob("read-on-*")] == [f"read-on-{near.node_id}"]
        gc.collect()
        assert names["client"].leases(), "the dataset does not keep its lease"
        print("every row was read on the server's host")
    ray.shutdown()
    cluster.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
