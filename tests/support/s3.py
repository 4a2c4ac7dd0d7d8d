"""A real S3 server on loopback: SeaweedFS, from conda-forge."""

import json
import socket
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pyarrow import fs

from flight_server.demo.process import LOOPBACK, Child, free_port
from tests.support.programs import conda_prefix

BUCKET = "exports"
_KEY, _SECRET, _REGION = "test-key", "test-secret", "us-east-1"


@dataclass(frozen=True)
class Store:
    port: int

    @property
    def address(self):
        return f"{LOOPBACK}:{self.port}"

    @property
    def environment(self):
        return {"AWS_ACCESS_KEY_ID": _KEY, "AWS_SECRET_ACCESS_KEY": _SECRET, "AWS_REGION": _REGION}

    @property
    def system(self):
        return fs.S3FileSystem(
            access_key=_KEY,
            secret_key=_SECRET,
            region=_REGION,
            endpoint_override=self.address,
            scheme="http",
            allow_bucket_creation=True,
        )

    def uri(self, key, bucket=BUCKET):
        return f"s3://{bucket}/{key}?endpoint_override={self.address}&scheme=http&region={_REGION}"


@contextmanager
def running_s3():
    """A store with the empty bucket `exports`."""
    store = Store(free_port())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        keys = [{"accessKey": _KEY, "secretKey": _SECRET}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = {"dir": folder, "ip": LOOPBACK, "ip.bind": LOOPBACK, "master.telemetry": "false"}
        flags |= {"master.volumeSizeLimitMB": 64, "volume.max": 50, "volume.minFreeSpace": "1MiB"}
        for part in ("master", "volume", "filer", "s3"):
            flags |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
        flags |= {"s3": "true", "s3.port": store.port, "s3.port.iceberg": 0, "s3.config": folder / "s3.json"}
        flags |= {f"{part}.localSocket": folder / f"{part}.sock" for part in ("filer", "s3")}
        program = conda_prefix("seaweedfs=4.18") / "bin" / "weed"
        command = [program, "server", *(f"-{flag}={value}" for flag, value in flags.items())]
        child = Child(command, log=folder / "log", cwd=folder)
        try:
            child.wait_until(lambda: _listens(store.port), what="SeaweedFS", timeout=120)
            store.system.create_dir(BUCKET)
            yield store
        finally:
            child.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
