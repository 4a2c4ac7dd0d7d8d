"""`python -m tests.spatial.relate FILE` checks published pairs, such as those of the JTS Topology Suite.

Each line is JSON with the WKT `a` and `b`, and their DE-9IM `matrix`.
"""

import itertools
import json
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import shapely

import shardflight
from flight_server.demo.engine import LATEST
from flight_server.demo.server import Server, running_server
from tests.spatial.shapes import STANDARD, by_matrix, filtered, index_of, joined, traits
from tests.support.indexes import Indexes
from tests.support.kept import keep_directory, kept_node
from tests.support.nodes import own_nodes


def wrong_answers(client, make, cases):
    """Each pair in the ten standard relations, as a join and as a filter, from disk and over REST."""
    a, b = ([shapely.from_wkt(case[side]) for case in cases] for side in "ab")
    left, right = (index_of(make, "geo_shape", each) for each in (a, b))
    owners = defaultdict(list)
    for n, case in enumerate(cases):
        owners[case["b"]].append(n)
    for index in (left, right):
        index.flush()
        index.refresh()

    def by_join(relation, read):
        return {i for i, j in joined(client, left, relation, right, read=read) if i == j}

    def by_filter(relation, read):
        def kept(text):
            own = {"terms": {"n": owners[text]}}
            return filtered(client, left, relation, text, query=own, read=read, consistency="committed")

        with ThreadPoolExecutor(8) as pool:
            return {n for found in pool.map(kept, owners) for n in found}

    for way, relation, read in itertools.product((by_join, by_filter), STANDARD, ("local", "rest")):
        started = time.monotonic()
        matrices = enumerate(case["matrix"] for case in cases)
        expected = {n for n, matrix in matrices if by_matrix(relation, matrix, traits(a[n]), traits(b[n]))}
        for n in sorted(way(relation, read) ^ expected):
            yield n, relation, way.__name__, read
        print(f"{way.__name__} {relation} {read}: {time.monotonic() - started:.1f} s", file=sys.stderr)


if __name__ == "__main__":
    given = [*map(json.loads, Path(sys.argv[1]).read_text().splitlines())]
    with ExitStack() as stack:
        kept = keep_directory()
        node = kept_node(kept, LATEST) if kept else stack.enter_context(own_nodes(LATEST))[0]
        server = stack.enter_context(running_server(Server(node.url, beside=node)))
        indexes = stack.enter_context(closing(Indexes(node)))
        wrong = 0
        for each in wrong_answers(stack.enter_context(shardflight.connect(server.uri)), indexes, given):
            print(each, flush=True)
            wrong += 1
    print(f"{wrong} wrong answers for {len(given)} pairs.")
    sys.exit(bool(wrong))
