"""Every row, or an error that names the cause."""

import shutil
import zlib
from contextlib import contextmanager
from random import Random

import pytest
from pyarrow import flight

import shardflight
from flight_server.connectors.repository.cache import BlobCache
from flight_server.connectors.repository.repository import Repository
from tests.support.damage import flipped
from tests.support.plain_flight import plan, read_all

FIELDS = {"n": "long", "note": "text"}


def snapshotted(archive, make_index, name, repository="faults"):
    """Returns an index with a snapshot of this name, and the blobs that the snapshot has added."""
    index = make_index(FIELDS, [{"n": n, "note": Random(n).randbytes(20).hex()} for n in range(300)])
    writer = archive.writers[repository]
    before = set(writer.root.rglob("*"))
    writer.snapshot(name, index)
    return index, sorted(path for path in set(writer.root.rglob("*")) - before if path.is_file())


def largest(blobs):
    return max((path for path in blobs if path.name.startswith("__")), key=lambda path: path.stat().st_size)


def total(archive, name):
    return sum(archive.client.scan(name, accelerate=False).to_table()["n"].to_pylist())


@contextmanager
def replaced(path, content):
    kept = path.rename(path.with_name("kept"))
    if content is not None:
        path.write_bytes(content)
    try:
        yield
    finally:
        kept.replace(path)


@pytest.mark.parametrize("repository", ["faults", "parts"])
def test_a_missing_short_or_damaged_blob(archive, make_index3, repository):
    index, blobs = snapshotted(archive, make_index3, "blobs", repository)
    name = f"{repository}/{index.name}"
    # In the order in which they are read, since one that has been read is remembered.
    for blob in sorted((it for it in blobs if it.name.startswith("snap-")), key=lambda it: len(it.parts)):
        with replaced(blob, None), pytest.raises(shardflight.DataError, match=f"{blob.name} is missing"):
            total(archive, name)
        with flipped(blob, 40), pytest.raises(shardflight.DataError, match=f"{blob.name} is damaged"):
            total(archive, name)
    blob = largest(blobs)
    stem = blob.name.partition(".")[0]
    with replaced(blob, None), pytest.raises(shardflight.DataError, match=f"{blob.name} is missing"):
        total(archive, name)
    with replaced(blob, blob.read_bytes()[:100]), pytest.raises(shardflight.DataError, match=stem):
        total(archive, name)
    # Some of these bytes are of no file that the read uses.
    refusals = 0
    for path in sorted(path for path in blobs if path.name.startswith(stem)):
        for place in range(700, path.stat().st_size, 4000):
            with flipped(path, place):
                try:
                    assert total(archive, name) == sum(range(300))
                except shardflight.DataError as error:
                    assert "damaged" in str(error)
                    refusals += 1
    assert refusals
    assert total(archive, name) == sum(range(300))


def test_lost_metadata_fails_only_the_reads_that_it_bears_on(archive, make_index3):
    index, blobs = snapshotted(archive, make_index3, "lost")
    other = make_index3(FIELDS, [{"n": 1}])
    writer, client = archive.writers["faults"], archive.client
    writer.snapshot("kept", index, other)
    [metadata] = [it for it in blobs if it.name.startswith("meta-") and it.parent != writer.path]
    with replaced(next(it for it in blobs if it.match(f"{writer.name}/snap-*")), None):
        with replaced(metadata, None):
            # The lost index may have an alias that the pattern matches.
            with pytest.raises(shardflight.DataError, match=f"aliases of '{index.name}'.*{metadata.name}"):
                total(archive, f"faults/kept/{other.name}*")
            assert total(archive, f"faults/kept/{other.name}*,-{index.name}") == 1
        states = {each.name: each for each in client.snapshots("faults")}
        assert (states["lost"].state, states["lost"].started, states["lost"].bytes) == ("DAMAGED", None, None)
        assert states["kept"].state == "SUCCESS"
        assert {each.name for each in client.list("faults/*")} >= {
            f"faults/{it.name}" for it in (index, other)
        }
        assert total(archive, f"faults/{other.name}*") == 1
        assert total(archive, f"faults/kept/{index.name}") == sum(range(300))
        with pytest.raises(shardflight.DataError, match=r"snapshot 'lost' cannot be read.* is missing"):
            total(archive, f"faults/{index.name}")


@pytest.mark.parametrize(
    ("folder", "words"),
    [("typo", "empty or does not exist"), ("", "its folder 'prod' has"), ("prod/indices", "seems to lie in")],
)
def test_an_address_beside_the_repository(tmp_path, folder, words):
    (tmp_path / "prod/indices/id").mkdir(parents=True)
    (tmp_path / "prod/index-3").touch()
    with pytest.raises(shardflight.NotFound, match=words):
        Repository("", str(tmp_path / folder), BlobCache(tmp_path / "cache", 1), bytes, "OpenSearch").latest()


def test_a_snapshot_that_is_deleted_after_planning(archive, make_index3):
    index, _ = snapshotted(archive, make_index3, "deleted", "parts")
    info = plan(archive.server, index=f"parts/deleted/{index.name}", columns=["_id", "_source"])
    archive.writers["parts"].delete("deleted")
    with pytest.raises(flight.FlightUnavailableError, match="the snapshot has been deleted"):
        read_all(info)


def test_a_partial_snapshot_serves_only_its_whole_indexes(archive, make_index3):
    writer, client = archive.writers["faults"], archive.client
    whole = make_index3(FIELDS, [{"n": 1}], name="half-whole")
    torn = make_index3(FIELDS, [{"n": 2}], name="half-torn")
    writer.snapshot("before", torn)
    torn.call("DELETE")
    settings = {"routing.allocation.require._name": "nowhere"}
    torn.call("PUT", "", {"settings": settings}, wait_for_active_shards=0)
    assert writer.snapshot("partial", whole, torn, partial=True)["state"] == "PARTIAL"
    assert total(archive, "faults/partial/half-whole") == 1
    assert total(archive, "faults/half-*") == 3
    with pytest.raises(
        shardflight.DataError, match=r"'half-torn' in the snapshot 'partial'.* shard 0 failed"
    ):
        client.scan("faults/partial/half-*").to_table()
    writer.delete("before")
    with pytest.raises(shardflight.DataError, match=r"half-torn.*partial"):
        client.scan("faults/half-*").to_table()
    assert total(archive, "faults/half-*,-half-torn") == 1


def resealed(content):
    """Returns a Lucene file or a metadata blob with the checksum that its changed bytes need."""
    return content[:-8] + zlib.crc32(content[:-8]).to_bytes(8)


def test_a_shallow_snapshot_and_a_missing_codec(archive, make_index3):
    """Neither a remote store nor a plugin's codec is at hand, so blobs are changed to look as theirs do."""
    index, blobs = snapshotted(archive, make_index3, "codec")
    [shard] = [path for path in blobs if path.name.startswith("snap-") and path.parent.name == "0"]
    content = shard.read_bytes()
    shard.write_bytes(with_commit(content, lambda commit: commit.replace(b"Lucene103", b"Plugin103")))
    with pytest.raises(shardflight.InvalidRequest, match=r"Plugin103.*has this codec"):
        total(archive, f"faults/{index.name}")

    index, blobs = snapshotted(archive, make_index3, "ancient")
    [shard] = [path for path in blobs if path.name.startswith("snap-") and path.parent.name == "0"]
    shard.write_bytes(
        with_commit(
            shard.read_bytes(), lambda commit: commit.replace(b"\x0a\x03\x02\x0a", b"\x0a\x03\x02\x06", 1)
        )
    )
    with pytest.raises(shardflight.InvalidRequest, match="too old"):
        total(archive, f"faults/{index.name}")

    index, blobs = snapshotted(archive, make_index3, "shallow")
    shard, top = sorted(
        (path for path in blobs if path.name.startswith("snap-")), key=lambda it: -len(it.parts)
    )
    shard.rename(shard.with_name(f"shallow-{shard.name}"))
    flag = b"remote_store_index_shallow_copy"
    top.write_bytes(
        resealed(top.read_bytes().replace(flag + b"\x22", flag + b"\x23"))
    )  # SMILE's false and true
    with pytest.raises(shardflight.InvalidRequest, match="shallow copy"):
        total(archive, f"faults/{index.name}")


def with_commit(blob, change):
    """Changes the segments_N that a shard's uncompressed metadata holds as raw bytes."""
    start = blob.index(b"\x3f\xd7\x6c\x17\x08segments")
    end = blob.index(b"\xc0\x28\x93\xe8", start) + 16
    return resealed(blob[:start] + resealed(change(blob[start:end])) + blob[end:])


def test_the_cache_keeps_its_budget_and_gives_no_damaged_bytes(tmp_path):
    cache, fetched = BlobCache(tmp_path / "cache", 100_000), []

    def get(number):
        content = Random(number).randbytes(9000)
        assert cache.get(str(number), lambda: fetched.append(number) or content) == content
        return sum(path.stat().st_size for path in tmp_path.glob("cache/*/*"))

    assert 80_000 < max(map(get, [*range(30), 29, 28])) <= 100_000
    assert fetched == [*range(30)]
    for path in tmp_path.glob("cache/*/*"):
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    get(29)
    shutil.rmtree(tmp_path / "cache")
    for number in (40, 41, 41):
        get(number)
    assert fetched[30:] == [29, 40, 41]
