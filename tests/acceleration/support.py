"""Servers that build at once, definitions that are dropped afterwards, and documents to build from."""

from contextlib import suppress

import shardflight
from flight_server.demo.engine import cache_directory
from flight_server.demo.server import Server
from tests.support.indexes import unique_name
from tests.support.reading import plain
from tests.support.waiting import eventually

FIELDS = {
    "n": "long",
    "team": "keyword",
    "code": {"type": "keyword", "index": False, "doc_values": False},
    "size": {"type": "integer", "index": False, "doc_values": False},
    "title": {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 20}}},
    "note": "text",
    "tags": "keyword",
    "shop": {"properties": {"city": {"type": "text"}, "open": {"type": "boolean"}}},
    "place": "geo_point",
}


def document(n, turn=0):
    return {
        "n": n,
        "team": None if n % 11 == 0 else f"team {(n + turn) % 5}",
        "code": f"code-{n * 7919 % 100_003}-{turn}",
        "size": n + turn,
        "title": f"a title that is too long to index {n}" if n % 200 == 7 else f"title {(n + turn) % 30}",
        **({"note": f"note {n // 500} é"} if n % 3 else {}),
        "tags": ["b", "a", "b"][: n % 4],
        "shop": {"city": f"city {n % 7}", "open": n % 2 == 0} if n % 13 else None,
        "place": [n % 170 + 0.123456789, turn],
    }


def documents(numbers, turn=0):
    return {n: document(n, turn) for n in numbers}


def builder_for(node, state_dir, flags=(), **options):
    """With a state of its own, but for the compiled kernel."""
    kernel = cache_directory() / "state" / "kernel"
    kernel.mkdir(parents=True, exist_ok=True, mode=0o700)
    state_dir.mkdir(exist_ok=True)
    (state_dir / "kernel").symlink_to(kernel)
    flags = ["--upkeep-interval", "0.2", "--upkeep-share", "1", *flags]
    return Server(node.url, beside=node, state_dir=state_dir, flags=flags, **options)


class Definer:
    def __init__(self, client):
        self.client = client
        self._names = []

    def __call__(self, kind, name=None, **keys):
        self._names.append(name or unique_name(kind[:4]).replace("-", "_"))
        return self.client.define(kind, self._names[-1], **keys)

    def state(self, name):
        return next(each for each in self.client.list_definitions() if each.name == name)

    def built(self, name):
        """Its state, once it has caught up with what is on disk."""
        return eventually(lambda: (state := self.state(name)).state == "ready" and state, 120)

    def close(self):
        for name in self._names:
            with suppress(shardflight.NotFound):
                self.client.drop(name)


def used(scan):
    """The structures that `explain` names, by name or else by kind."""
    return {each["name"] or each["kind"]: each for each in scan.explain()["structures"]}


def as_rows(table):
    return sorted(map(repr, zip(*(plain(column).to_pylist() for column in table.columns), strict=True)))


def same_as_plain(make_scan, *arguments, **request):
    """The table, which must equal the one that no structure has a part in."""
    table = make_scan(*arguments, read="local", **request).to_table()
    table.validate(full=True)
    expected = make_scan(*arguments, accelerate=False, **request).to_table()
    assert table.schema == expected.schema
    assert table == expected or as_rows(table) == as_rows(expected), (arguments, request)
    return table


def files_of(server, index=None):
    """The server's acceleration files, or those of one index."""
    uuid = "" if index is None else index.call("GET", "/_settings")[index.name]["settings"]["index"]["uuid"]
    return sorted(
        path for path in server.state_dir.glob("acceleration/*/*.arrow") if uuid in path.parent.name
    )
