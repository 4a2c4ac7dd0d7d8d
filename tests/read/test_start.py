"""A server that cannot start says why in one line; one whose cluster is away lives on."""

import socket
import subprocess
import sys

import pytest

import shardflight
from flight_server.demo.process import free_port
from tests.support.reading import read
from tests.support.tcp_proxy import TcpProxy

pytestmark = pytest.mark.full


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--engine-home", "{folder}"], "holds no OpenSearch"),
        (["--engine-home", "{home}", "--java-home", "{folder}"], "holds no JDK"),
        (["--cluster", "localhost"], "must look like http://HOST:9200"),
        (["--cluster-ca", "{folder}/none.pem"], "cannot be read as PEM"),
        (["--listen", "grpc://127.0.0.1"], "is not an address"),
        (["--listen", "grpc://127.0.0.1:{taken}"], "Address already in use"),
        (["--admin", "127.0.0.1:{taken}"], "Cannot listen on --admin"),
        (["--peer", "node-1"], "NAME=URI"),
    ],
)
def test_a_wrong_flag_gets_one_sentence(node3, tmp_path, flags, words):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        values = {"folder": tmp_path, "home": node3.home, "taken": taken.getsockname()[1]}
        command = [sys.executable, "-m", "flight_server", "serve", "--cluster", node3.url, "--admin", "off"]
        command += ["--listen", f"grpc://127.0.0.1:{free_port()}", "--state-dir", str(tmp_path)]
        command += [flag.format(**values) for flag in flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 2
    [line] = done.stderr.splitlines()
    assert words in line


def test_a_server_outlives_an_unreachable_cluster(node3, make_index3, start_server):
    index = make_index3({"n": "long"}, [{"n": 1}])
    with TcpProxy(node3.port) as link:
        link.refusing = True
        server = start_server(f"http://127.0.0.1:{link.port}", beside=node3)
        with pytest.raises(shardflight.Unavailable, match=f"cluster at http://127.0.0.1:{link.port}"):
            read(server, index)
        link.refusing = False
        assert read(server, index, read="local").num_rows == 1


def test_local_fails_without_a_disk_and_says_why(rest_server3, make_index3):
    with pytest.raises(shardflight.Unavailable, match=r"cannot be read from disk: .* --engine-home"):
        read(rest_server3, make_index3({"n": "long"}), read="local")


def test_an_engine_that_the_kernel_does_not_compile_against_is_read_over_rest(
    node3, make_index3, start_server, tmp_path
):
    (tmp_path / "lib").mkdir()
    for jar in (node3.home / "lib").glob("*.jar"):
        if not jar.name.startswith("lucene-join"):
            (tmp_path / "lib" / jar.name).symlink_to(jar)
    flags = ["--engine-home", tmp_path, "--state-dir", tmp_path / "state"]
    server = start_server(node3.url, beside=node3, flags=flags)
    index = make_index3({"n": "long"}, [{"n": 1}])
    assert read(server, index).to_pylist() == [{"n": 1}]
    with pytest.raises(shardflight.Unavailable, match="the kernel does not compile against OpenSearch"):
        read(server, index, read="local")
