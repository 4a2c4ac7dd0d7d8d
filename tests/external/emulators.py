"""Azurite from npm, and fake-gcs-server built by Go, on loopback. Each gives a root and a file system."""

import base64
import hmac
import os
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from pyarrow import fs

from flight_server.demo.engine import cache_directory
from flight_server.demo.process import LOOPBACK, Child, free_port

_AZURITE = "azurite@3.35.0"
_FAKE_GCS = "github.com/fsouza/fake-gcs-server@v1.56.1"
_ACCOUNT, _KEY = "tests", b"test-key"


@contextmanager
def running_azurite(container):
    prefix = cache_directory() / _AZURITE
    if not (program := prefix / "node_modules" / ".bin" / "azurite-blob").exists():
        subprocess.run(
            ["npm", "install", "--prefix", prefix, "--ignore-scripts", "--no-audit", _AZURITE], check=True
        )
    port, key = free_port(), base64.b64encode(_KEY).decode()
    flags = ["--blobHost", LOOPBACK, "--blobPort", str(port), "--inMemoryPersistence", "--silent"]
    flags += ["--disableTelemetry", "--skipApiVersionCheck"]
    with _running([program, *flags], port, {"AZURITE_ACCOUNTS": f"{_ACCOUNT}:{key}"}):
        places = {f"{part}_storage_authority": f"{LOOPBACK}:{port}" for part in ("blob", "dfs")}
        system = fs.AzureFileSystem(
            _ACCOUNT, account_key=key, blob_storage_scheme="http", dfs_storage_scheme="http", **places
        )
        system.create_dir(container)
        options = urlencode({**places, "enable_tls": "false", **_token("rl")})
        yield f"abfs://{_ACCOUNT}@{LOOPBACK}:{port}/{container}?{options}", system


@contextmanager
def running_fake_gcs(bucket):
    if not (program := cache_directory() / "fake-gcs-1.56.1" / "fake-gcs-server").exists():
        subprocess.run(
            ["go", "install", _FAKE_GCS], env={**os.environ, "GOBIN": str(program.parent)}, check=True
        )
    address = f"{LOOPBACK}:{(port := free_port())}"
    flags = {"scheme": "http", "host": LOOPBACK, "port": port, "backend": "memory", "public-host": address}
    flags["external-url"] = f"http://{address}"
    with _running([program, *(f"-{flag}={value}" for flag, value in flags.items())], port, {}):
        system = fs.GcsFileSystem(
            anonymous=True, scheme="http", endpoint_override=address, project_id="tests"
        )
        system.create_dir(bucket)
        yield f"gs://anonymous@{bucket}?endpoint_override={address}&scheme=http", system


def put_blob(root, key, content):
    """Into Azurite, under a name that pyarrow may refuse."""
    url = urlsplit(root)
    with closing(HTTPConnection(LOOPBACK, url.port)) as connection:
        path = f"/{_ACCOUNT}{url.path}/{key}?{urlencode(_token('w'))}"
        connection.request("PUT", path, content, {"x-ms-blob-type": "BlockBlob"})
        assert connection.getresponse().status == 201


def _token(rights):
    token = {"sp": rights, "ss": "b", "srt": "sco", "se": "2099-01-01T00:00:00Z", "sv": "2019-12-12"}
    signed = [_ACCOUNT, token["sp"], token["ss"], token["srt"], "", token["se"], "", "", token["sv"], ""]
    return {
        **token,
        "sig": base64.b64encode(hmac.digest(_KEY, "\n".join(signed).encode(), "sha256")).decode(),
    }


@contextmanager
def _running(command, port, variables):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    with tempfile.TemporaryDirectory() as folder:
        child = Child(command, log=Path(folder) / "log", cwd=Path(folder), env={**os.environ, **variables})
        try:
            child.wait_until(listens, what=Path(command[0]).name, timeout=120)
            yield
        finally:
            child.kill()
