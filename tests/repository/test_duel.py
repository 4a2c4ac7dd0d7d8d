"""Each snapshot equals the live index as it was when the snapshot was taken."""

import shutil
from contextlib import closing

import pytest

import shardflight
from tests.repository.writers import (
    ELASTICSEARCH,
    FIELDS,
    Writer,
    check,
    live_through,
    upload,
)
from tests.support.indexes import Indexes
from tests.support.nodes import VERSIONS, own_nodes


def test_snapshots_in_folders(archive, make_index3):
    index, names = make_index3(FIELDS, shards=2), ("plain", "parts")
    moments = live_through(index, [archive.writers[name] for name in names], archive.client, seed=1, rounds=2)
    index.call("DELETE")
    check(archive.client, f"plain/s0/{index.name}", moments["s0"])
    for name in names:
        check(archive.client, f"{name}/{index.name}", moments["s1"])


@pytest.mark.full
@pytest.mark.only_on(*VERSIONS, ELASTICSEARCH)
def test_snapshots_of_a_stopped_node_in_a_folder_and_in_s3(engine_version, s3, start_server, tmp_path):
    version = engine_version
    hashed = {} if version == ELASTICSEARCH else {"shard_path_type": "HASHED_PREFIX", "base_path": "a/b"}
    with own_nodes(version) as [node]:
        writers = [Writer(node, compress=False), Writer(node, compress=True, chunk_size="16kb", **hashed)]
        with closing(Indexes(node)) as make_index, shardflight.connect(node.url) as live:
            index = make_index(FIELDS, shards=2)
            moments = live_through(index, writers, live, seed=len(version))
            if version == ELASTICSEARCH:
                sources = Writer(node, type="source", delegate_type="fs")
                sources.snapshot("s", index)
                shutil.copytree(sources.root, tmp_path / "sources")
        shutil.copytree(writers[0].root, tmp_path / "folder")
        upload(s3.system, writers[1].root, f"exports/{version}")
    places = {"folder": tmp_path / "folder", "s3": s3.uri(f"{version}/{hashed.get('base_path', '')}")}
    flags = [
        f"--repository={name}={uri}" for name, uri in (places | {"sources": tmp_path / "sources"}).items()
    ]
    server = start_server(None, flags=flags, env=s3.environment)
    with shardflight.connect(server.uri) as client:
        for place in places:
            for snapshot, moment in moments.items():
                check(client, f"{place}/{snapshot}/{index.name}", moment)
        if version == ELASTICSEARCH:
            with pytest.raises(shardflight.InvalidRequest, match="source-only"):
                client.scan("sources/*").to_table()
