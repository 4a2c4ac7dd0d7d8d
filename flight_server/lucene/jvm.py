"""The embedded JVM."""

from __future__ import annotations

import copy
import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import jpype
import jpype.config
import jpype.nio
import msgspec
import pyarrow as pa

from flight_server.core.workers import Workers
from flight_server.index.topology import IndexMetadata
from flight_server.lucene.budgets import most_mappings
from flight_server.lucene.errors import java_errors
from flight_server.lucene.installation import Installation, plugin_class
from flight_server.telemetry import metrics

_T = TypeVar("_T")

# Looking terms up in large dictionaries is bound by misses of the page table.
_HUGE_PAGES = ["-XX:+UseTransparentHugePages"] if sys.platform == "linux" else []


def writable_view(buffer: pa.Buffer) -> Any:
    """The buffer as Java's ByteBuffer, valid only while `buffer` lives.

    It goes by address: Java would otherwise keep each batch alive until its next collection.
    """
    return jpype.nio.convertToDirectBuffer((ctypes.c_ubyte * buffer.size).from_address(buffer.address))


class Kernel:
    """The JVM with the kernel's classes.

    Java objects are touched only from `workers` and from `call`: the JVM never forgets a thread.
    """

    def __init__(
        self, installation: Installation, state_dir: Path, options: Sequence[str], workers: Workers
    ) -> None:
        self.installation = installation
        self.workers = workers
        self._control = Workers(4, "kernel")
        self._converter = Workers(2, "converter")  # apart, since work on the others may wait for it
        self._engine_lock = threading.Lock()
        self._engine: Any = None
        self.model = lru_cache(maxsize=32)(self._model)
        class_path = [installation.compiled_kernel(state_dir), *installation.class_path()]
        jpype.config.destroy_jvm = False
        jpype.startJVM(
            "-Xrs",  # signals are Python's
            "-Xms64m",
            "-Xmn32m",
            "-XX:+UseSerialGC",
            "-XX:MetaspaceSize=128m",  # or loading the engine's classes sets off full collections
            "-XX:-UsePerfData",
            *_HUGE_PAGES,
            f"-XX:ErrorFile={state_dir}/jvm-crash-%p.log",
            "--enable-native-access=ALL-UNNAMED",
            *installation.jvm_options,
            "-Djava.util.logging.config.class=java.lang.Object",  # no handler, so Lucene's notices stay out
            "-Dlog4j2.level=OFF",
            "-Dlog4j2.disable.jmx=true",
            "-Dorg.apache.lucene.store.defaultReadAdvice=normal",
            f"-Dshardflight.maxMappings={most_mappings()}",
            *options,
            jvmpath=str(installation.jvm_library),
            classpath=[str(path) for path in class_path],
            interrupt=False,
        )
        self.FolderCommit = jpype.JClass("shardflight.FolderCommit")
        self.ShardQuery = jpype.JClass("shardflight.ShardQuery")
        self.ShardGrouping = jpype.JClass("shardflight.ShardGrouping")
        self.BatchBuilder = jpype.JClass("shardflight.BatchBuilder")
        self.Projection = jpype.JClass("shardflight.Projection")
        jpype.JClass("shardflight.Engine")  # first, as it sets up what the engine's codecs need
        jpype.JClass("org.apache.lucene.codecs.Codec").availableCodecs()
        runtime = jpype.JClass("java.lang.Runtime").getRuntime()
        metrics.JVM_HEAP.labels("used").set_function(
            lambda: self.call(lambda: int(runtime.totalMemory() - runtime.freeMemory()))
        )
        metrics.JVM_HEAP.labels("max").set(int(runtime.maxMemory()))

    def call(self, work: Callable[[], _T]) -> _T:
        """Runs short work, which does not queue behind batches."""
        return self._control.run(java_errors()(work))

    def with_own_threads(self, threads: int, name: str) -> Kernel:
        """Returns the same JVM with other threads, for work that waits for a network."""
        other = copy.copy(self)
        other.workers, other._control = Workers(threads, name), Workers(8, name)
        return other

    def as_json(self, content: bytes) -> bytes:
        """Returns SMILE, CBOR or JSON, compressed in one of the engine's ways or not, as JSON."""
        return self._converter.run(
            java_errors()(lambda: bytes(jpype.JClass("shardflight.Engine").INSTALLED.asJson(content)))
        )

    def _model(self, definition: IndexMetadata) -> Any:
        with self._engine_lock:
            if self._engine is None:
                installed = self.installation
                engine = jpype.JClass("shardflight.Engine").INSTALLED
                engine.start(
                    str(installed.home),
                    str(installed.config),
                    [plugin_class(folder) for folder in installed.query_plugins],
                    [plugin_class(folder) for folder in installed.mapper_plugins],
                )
                self._engine = engine
        one_shard = {"index.number_of_shards": 1, "index.number_of_replicas": 0}
        settings = msgspec.json.encode(msgspec.json.decode(definition.settings) | one_shard)
        mapping = b'{"_doc":%b}' % definition.mapping
        return self._engine.model(settings.decode(), mapping.decode())
