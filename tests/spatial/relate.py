"""`python -m tests.spatial.relate FILE` checks published pairs, such as those of the JTS Topology Suite.

Each line is JSON with the WKT `a` and `b`, and their DE-9IM `matrix`.
"""

import json
import sys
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
    """Each pair in the ten standard relations, as a filter and as a join, from disk and over REST."""
    a, b = ([shapely.from_wkt(case[side]) for case in cases] for side in "ab")
    left, right = (index_of(make, "geo_shape", each) for each in (a, b))
    for read in ("local", "rest"):
        for relation in STANDARD:
            pairs = set(joined(client, left, relation, right, read=read))
            found = {
                text: filtered(client, left, relation, text, read=read)
                for text in {case["b"] for case in cases}
            }
            for n, case in enumerate(cases):
                expected = by_matrix(relation, case["matrix"], traits(a[n]), traits(b[n]))
                for way, answer in (("join", (n, n) in pairs), ("filter", n in found[case["b"]])):
                    if answer != expected:
                        yield n, relation, way, read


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
