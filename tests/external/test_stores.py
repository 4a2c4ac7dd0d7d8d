"""Against SeaweedFS, with the bytes counted as they leave it, and against Azurite."""

import json
import os
import random
import re
import subprocess
import sys
import zlib
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardflight
from flight_server.demo.server import Server, running_server
from tests.external.defining import Collections
from tests.external.emulators import put_blob, running_azurite
from tests.external.remote import check_store, put
from tests.support import plain_flight
from tests.support.examples import examples_of
from tests.support.s3 import Store
from tests.support.tcp_proxy import TcpProxy

pytestmark = pytest.mark.full

BUCKET = "archive"
MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
REVIEWS = 2000


@pytest.fixture(scope="module")
def wire(s3):
    s3.system.create_dir(BUCKET)
    with TcpProxy(s3.port) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def s3_server(node3, s3, wire):
    flags = ["--external-root", Store(wire.port).uri("", BUCKET)]
    with running_server(Server(node3.url, flags=flags, env=s3.environment)) as server:
        yield server


@pytest.fixture
def bucket(s3_server):
    with shardflight.connect(s3_server.uri) as client:
        yield (collections := Collections(client, f"s3://{BUCKET}"))
        collections.close()


@pytest.fixture(scope="module")
def review_bytes(s3, wire):
    month = "".join(json.dumps({"n": n, "text": "word " * 100}) + "\n" for n in range(REVIEWS))
    system = s3.system
    for year in (2018, 2019, 2020):
        for at, name in enumerate(MONTHS):
            put(system, f"{BUCKET}/reviews/{year}/Q{at // 3 + 1}/{name}/part.json", month)
    return 36 * len(month)


def transferred(wire, scan):
    before = wire.bytes_to_clients
    table = scan.to_table()
    return table, wire.bytes_to_clients - before


def test_only_the_months_that_are_asked_for_leave_the_store(bucket, wire, review_bytes):
    templated = bucket.define("json", template="reviews/{year:int}/{quarter}/{month}", sample_mib=1)
    for name, where, months in [
        (bucket.define("json", prefix="reviews/2019", sample_mib=1), None, 12),
        (bucket.define("json", prefix="reviews/2020", include=["*/Jan/*.json"]), None, 1),
        (templated, "year = 2019", 12),
        (templated, "year = 2020 AND month = 'Jan'", 1),
    ]:
        table, size = transferred(wire, bucket.client.scan(name, where=where))
        assert len(table) == months * REVIEWS
        assert size / review_bytes == pytest.approx(months / 36, rel=0.03)


def test_the_manuals_examples(s3_server, review_bytes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHARDFLIGHT_URI", s3_server.uri)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    page = (Path(__file__).parents[2] / "docs/external.md").read_text()
    # The runner of the other pages has no server with a root.
    python, shell = examples_of("docs/external.md", re.sub(r"norun(?=\n(import|shardflight ))", "", page))
    names = {}
    exec(python.code.replace("grpc://127.0.0.1:8815", s3_server.uri), names)
    names["client"].close()
    assert capsys.readouterr().out.splitlines() == python.promised
    subprocess.run(["sh", "-ec", shell.code], check=True)
    assert len(pq.read_table("january.parquet")) == REVIEWS


def test_parquet_fetches_only_its_columns_and_row_groups(bucket, s3, wire):
    draw = random.Random(1)
    rows = pa.table({"n": range(20_000), "blob": [draw.randbytes(200) for _ in range(20_000)]})
    pq.write_table(rows, f"{BUCKET}/wide/a.parquet", filesystem=s3.system, row_group_size=2000)
    name = bucket.define(prefix="wide/")
    for options, count, share in [
        ({}, 20_000, 1.03),
        ({"columns": ["n"]}, 20_000, 0.06),
        ({"where": "n < 9"}, 9, 0.11),
    ]:
        scan = bucket.client.scan(name, **options)
        table, size = transferred(wire, scan)
        (counts,) = scan.explain()["collections"]
        assert len(table) == count and size < share * counts["bytes_listed"]
        assert size == pytest.approx(counts["bytes_read"], abs=30_000)


def test_passing_errors_are_retried_and_lasting_ones_name_the_file(bucket, wire, review_bytes, s3_server):
    name = bucket.define("json", prefix="reviews/2018/Q1/", sample_mib=1)
    info = plain_flight.plan(s3_server, index=name)
    wire.cut_after(1_500_000)
    assert len(plain_flight.read_all(info)) == 3 * REVIEWS and wire.tripped.is_set()
    wire.refusing = True
    wire.cut()
    try:
        with pytest.raises(
            pa.flight.FlightUnavailableError, match=r"Q1/Feb/part\.json: the store keeps failing"
        ):
            plain_flight.read_all(info)
    finally:
        wire.refusing = False


def test_s3_with_its_key_in_the_root_alone(node3, s3, wire, start_server):
    key, secret = (s3.environment[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
    roots = [
        s3.uri(folder, f"{key}:{each}@{BUCKET}")
        for folder, each in (("", secret), ("closed", "wrong-secret"))
    ]
    server = start_server(node3.url, flags=[part for root in roots for part in ("--external-root", root)])
    check_store(server, f"s3://{BUCKET}", s3.system, BUCKET)
    with shardflight.connect(server.uri) as client:
        files = Collections(client)
        (endpoint,) = plain_flight.plan(server, index=files.define(uri=s3.uri("columns", BUCKET))).endpoints
        files.close()
        with pytest.raises(shardflight.PermissionDenied, match="refuses the server's credentials"):
            files.define("csv", uri=f"s3://{BUCKET}/closed")
    ticket = endpoint.ticket.ticket
    parts = [
        zlib.decompressobj().decompress(ticket[at:])
        for at in range(len(ticket))
        if ticket[at : at + 2] == b"x\x01"
    ]
    told = b"".join([ticket, *parts]).decode(errors="replace") + str(files.state)
    assert "a.parquet" in told and s3.address not in told
    assert secret not in told + server.log() and "wrong-secret" not in server.log()


def test_azure(node3, start_server):
    with running_azurite(BUCKET) as (root, system):
        server = start_server(node3.url, flags=["--external-root", root])
        check_store(server, uri := root.partition("?")[0], system, BUCKET)
        put_blob(root, "columns", b"")  # as Hadoop marks a folder
        put_blob(root, "odd/a//b.csv", b"n\n1\n")
        with shardflight.connect(server.uri) as client, closing(Collections(client)) as files:
            assert client.scan(files.define("parquet", uri=uri, prefix="col")).to_table().num_rows == 9000
            with pytest.raises(shardflight.InvalidRequest, match="a//: a folder in its path has no name"):
                files.rows(files.define("csv", uri=f"{uri}/odd"))
