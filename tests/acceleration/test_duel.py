"""Accelerated answers against plain ones and a model, through writes, merges, crashes and a full disk."""

import os
from contextlib import closing
from random import Random

import pytest

import shardflight
from flight_server.demo.server import running_server
from tests.acceleration.support import FIELDS, Definer, builder_for, document, files_of, same_as_plain
from tests.query.world import seeds
from tests.support.waiting import eventually

KINDS = ("covering_index", "skipping_index", "materialized_view", "proof")


class Duel:
    def __init__(self, server, client, index, random):
        self.server, self.client, self.index, self.random = server, client, index, random
        self.model = {}
        self.turn = 0
        self.used = set()
        self.view = f"view_{index.name[-12:]}"

    def write(self, count=700):
        self.turn += 1
        first = max(self.model, default=0) + 1
        self._put(range(first, first + count))

    def update(self):
        self.turn += 1
        self._put(self.random.sample(sorted(self.model), 40))

    def delete(self):
        gone = self.random.sample(sorted(self.model), self.random.choice([1, 300]))
        self.index.delete(gone)
        for n in gone:
            del self.model[n]

    def merge(self):
        self.index.forcemerge(self.random.choice([1, 2]))
        self.index.flush()

    def add_a_field(self):
        self.index.call("PUT", "/_mapping", {"properties": {f"added{self.turn}": {"type": "keyword"}}})

    def restart(self):
        self._start(share=1)

    def crash_while_building(self):
        self._start(share=0.02)
        self.write()
        self.index.flush()
        (part,) = eventually(lambda: [*self.server.state_dir.glob("acceleration/*/*.part")], 120)
        self.server.kill()
        self._start(share=1)
        eventually(lambda: not part.exists())

    def fill_the_disk(self):
        """In the server's own mount namespace, the files get a file system that holds only a few."""
        self.server.wrapper = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0), "sh", "-c"]
        self.server.wrapper += ['mount -t tmpfs -o size=96k none "$1" && shift && exec "$@"', "sh"]
        self.server.wrapper += [self.server.state_dir / "acceleration"]
        self._start(share=1)
        self.server.wrapper = []
        eventually(
            lambda: any("No space left" in each.problem for each in self.client.list_definitions()), 120
        )

    def check(self):
        client, name, random = self.client, self.index.name, self.random
        whole = same_as_plain(client.scan, name, columns=["_id", "*"])
        found = dict(zip(whole["n"].to_pylist(), whole["code"].to_pylist(), strict=True))
        assert found == {n: each["code"] for n, each in self.model.items()}
        needle = self.model[random.choice(sorted(self.model))]
        for where in (
            f"code = '{needle['code']}'",
            f"size BETWEEN {needle['size']} AND {needle['size'] + 50}",
        ):
            assert needle["n"] in same_as_plain(client.scan, name, where=where)["n"].to_pylist()
        for _ in range(2):
            same_as_plain(client.scan, name, columns=["n", "title.keyword"])
        totals = same_as_plain(client.scan, self.view)["total"].to_pylist()
        assert sum(totals) == sum(each["size"] for each in self.model.values())
        self.used |= {k for k in KINDS if self.server.metric("shardflight_accelerated_rows_total", kind=k)}

    def _put(self, numbers):
        written = {n: document(n, self.turn) for n in numbers}
        self.index.add(written)
        self.model |= written

    def _start(self, share):
        self.server.stop()
        self.server.flags += ["--upkeep-share", str(share)]
        self.server.start()
        eventually(self._answers)

    def _answers(self):
        try:
            return self.client.list_definitions()
        except shardflight.Unavailable:
            return False


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", seeds(1))
def test_accelerated_and_plain_answers_are_always_equal(node, make_index, tmp_path, seed):
    random = Random(f"{seed} {node.version}")
    index = make_index(FIELDS, shards=2)
    server = builder_for(node, tmp_path, ["--drain-timeout", "0"])
    with (
        running_server(server),
        shardflight.connect(server.uri) as client,
        closing(Definer(client)) as define,
    ):
        duel = Duel(server, client, index, random)
        duel.write(2500)
        names = [
            define("covering_index", index=index.name, columns=["_id", "n", "note", "shop", "place"]).name,
            define("skipping_index", index=index.name, columns={"code": "bloom", "size": "min_max"}).name,
            define(
                "materialized_view",
                duel.view,
                sql=f'SELECT team, sum(size) AS total, max(code) FROM "{index.name}" GROUP BY 1',
            ).name,
        ]
        events = [duel.write, *[duel.update, duel.delete] * 2, duel.merge, duel.add_a_field]
        events += [duel.restart, duel.crash_while_building, duel.fill_the_disk]
        for event in random.sample(events, len(events)):
            event()
            duel.check()
        duel.restart()
        for name in names:
            assert define.built(name).rows == len(duel.model)
        duel.check()
        assert duel.used == set(KINDS)
        assert files_of(server)
