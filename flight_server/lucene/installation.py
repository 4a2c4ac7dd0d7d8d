"""The node's own jars and JDK, and the kernel compiled against them."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from shardflight.errors import InvalidRequest

OPENSEARCH, ELASTICSEARCH = "OpenSearch", "Elasticsearch"

_SOURCES = Path(__file__).parent / "kernel"
_QUERY_MODULES = ("analysis-common", "geo", "legacy-geo", "mapper-extras", "parent-join")
# Elasticsearch's, of which only the field types are taken.
_MAPPER_MODULES = (
    "constant-keyword",
    "counted-keyword",
    "mapper-constant-keyword",
    "mapper-unsigned-long",
    "mapper-version",
    "spatial",
    "unsigned-long",
    "wildcard",
    "x-pack-aggregate-metric",
    "x-pack-analytics",
)
_OLDEST = {OPENSEARCH: (2, 10), ELASTICSEARCH: (7, 17)}
_OLDEST_JDK = 17
_VARIABLES = {OPENSEARCH: "OPENSEARCH", ELASTICSEARCH: "ES"}
_QUERY_PLUGINS = ("analysis-", "mapper-")
_CODEC_SERVICE = "META-INF/services/org.apache.lucene.codecs.Codec"


class UnsupportedEngine(InvalidRequest):
    """The kernel does not compile against this version of the engine."""


@dataclass(frozen=True)
class Installation:
    """An engine's jars and plugins, with the JDK that runs them."""

    home: Path
    java_home: Path
    distribution: str
    version: str
    lucene_major: int

    @classmethod
    def find(cls, home: Path, java_home: Path | None) -> Installation:
        names = " ".join(jar.name for jar in (home / "lib").glob("*.jar"))
        engine = re.search(r"\b(opensearch|elasticsearch)-(\d+\.\d+\.\d+)", names)
        lucene = re.search(r"\blucene-core-(\d+)\.", names)
        if engine is None or lucene is None:
            raise InvalidRequest(
                f"--engine-home {home} holds no OpenSearch or Elasticsearch; name the folder that has "
                "lib/opensearch-*.jar or lib/elasticsearch-*.jar."
            )
        distribution = OPENSEARCH if engine[1] == "opensearch" else ELASTICSEARCH
        jdk = java_home or next(filter(_is_jdk, _likely_jdks(home, distribution)), home / "jdk")
        if not _is_jdk(jdk):
            raise InvalidRequest(f"{jdk} holds no JDK; name the node's own with --java-home.")
        return cls(home.resolve(), jdk.resolve(), distribution, engine[2], int(lucene[1]))

    @property
    def jvm_library(self) -> Path:
        return next((self.java_home / "lib" / "server").glob("libjvm.*"))

    @property
    def config(self) -> Path:
        return Path(os.environ.get(f"{_VARIABLES[self.distribution]}_PATH_CONF", self.home / "config"))

    @property
    def has_node_folder(self) -> bool:
        """Whether the indexes lie below nodes/0, and not right in the data path."""
        return self.distribution == OPENSEARCH or self.lucene_major < 9

    @property
    def jvm_options(self) -> list[str]:
        """What the node's launcher sets. Month names differ between the providers of locales."""
        if self.distribution == OPENSEARCH:
            return [f"-Djava.locale.providers=SPI,{'COMPAT' if self.lucene_major < 10 else 'CLDR'}"]
        has_old_locales = self.lucene_major < 10 and self._jdk_major < 23
        return [
            f"-Djava.locale.providers=SPI,{'COMPAT' if has_old_locales else 'CLDR'}",
            f"-Des.path.home={self.home}",  # where it looks for libzstd
        ]

    @cached_property
    def query_plugins(self) -> list[Path]:
        modules = [self.home / "modules" / name for name in _QUERY_MODULES]
        plugins = [each for each in self._plugins() if each.name.startswith(_QUERY_PLUGINS)]
        return [folder for folder in modules + plugins if folder.is_dir()]

    @cached_property
    def mapper_plugins(self) -> list[Path]:
        """The modules and plugins of which only the field types are taken."""
        if self.distribution == OPENSEARCH:
            return [folder for folder in self.codec_plugins if "knn" in folder.name]
        return [folder for name in _MAPPER_MODULES if (folder := self.home / "modules" / name).is_dir()]

    @cached_property
    def codec_plugins(self) -> list[Path]:
        return [each for each in self._plugins() if any(map(_brings_codec, each.glob("*.jar")))]

    def class_path(self) -> list[Path]:
        extending = [*self.codec_plugins, *self.mapper_plugins]
        folders = [self.home / "lib", *self.query_plugins, *extending]
        # A plugin's classes refer to those of the modules that it extends.
        for plugin in extending:
            extended = _described(plugin, "extended.plugins").split(",")
            folders += [self.home / "modules" / name.partition(";")[0] for name in extended if name]
        return [jar for folder in dict.fromkeys(folders) for jar in sorted(folder.glob("*.jar"))]

    def javac_command(self, output: Path) -> list[str]:
        options = [
            "-proc:none",
            "-Xlint:all,-path,-classfile",
            "-J-XX:TieredStopAtLevel=1",
            "-encoding",
            "UTF-8",
        ]
        paths = ["-cp", str(self.home / "lib" / "*"), "-d", str(output), *map(str, self._sources())]
        return [str(self.java_home / "bin" / "javac"), *options, *paths]

    def compiled_kernel(self, state_dir: Path) -> Path:
        """Returns the kernel's jar, which is compiled on first use and kept for this engine, JDK and source.

        The JVM holds a jar open, so it can load classes from it after the folder has been cleaned.
        """
        if tuple(map(int, self.version.split("."))) < (oldest := _OLDEST[self.distribution]):
            raise UnsupportedEngine(
                f"the kernel needs {self.distribution} {oldest[0]}.{oldest[1]} or later, "
                f"and --engine-home is {self.version}"
            )
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in self._sources()))
        digest.update((self.java_home / "release").read_bytes())
        jar = state_dir / "kernel" / f"{self.version}-{digest.hexdigest()[:16]}.jar"
        if zipfile.is_zipfile(jar):
            return jar
        try:
            jar.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            scratch = Path(tempfile.mkdtemp(dir=jar.parent))
        except OSError as error:
            raise InvalidRequest(
                f"--state-dir {state_dir} cannot be written to ({error.strerror})."
            ) from None
        try:
            done = subprocess.run(self.javac_command(scratch), capture_output=True, text=True, check=False)
            if done.returncode:
                raise self._compile_error(done.stderr)
            with zipfile.ZipFile(scratch / jar.name, "w") as archive:
                for path in scratch.rglob("*.class"):
                    archive.write(path, path.relative_to(scratch))
            (scratch / jar.name).replace(jar)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        return jar

    def _compile_error(self, messages: str) -> InvalidRequest:
        first = next((line for line in messages.splitlines() if "error" in line), messages[:300])
        cause, engine = first.strip().removeprefix(f"{_SOURCES}/"), f"{self.distribution} {self.version}"
        if self._jdk_major < _OLDEST_JDK or "class file has wrong version" in messages:
            return InvalidRequest(
                f"The JDK at {self.java_home} is too old to compile the kernel against {engine} ({cause}); "
                f"name the node's own JDK, or another from {_OLDEST_JDK} on, with --java-home."
            )
        return UnsupportedEngine(f"the kernel does not compile against {engine} ({cause})")

    @property
    def _jdk_major(self) -> int:
        found = re.search(r'JAVA_VERSION="(\d+)', (self.java_home / "release").read_text())
        return int(found[1]) if found else 0

    def _sources(self) -> list[Path]:
        is_lucene_8 = self.lucene_major < 9
        folders = [".", self.distribution.lower(), f"lucene{min(self.lucene_major, 10)}"]
        folders += [] if is_lucene_8 else ["lucene9-10"]
        if self.distribution == ELASTICSEARCH:
            folders.append("elasticsearch7" if is_lucene_8 else "elasticsearch8-9")
        return sorted(path for folder in folders for path in (_SOURCES / folder).glob("*.java"))

    def _plugins(self) -> list[Path]:
        return sorted(path.parent for path in self.home.glob("plugins/*/plugin-descriptor.properties"))


def plugin_class(folder: Path) -> str:
    return _described(folder, "classname")


def _described(folder: Path, key: str) -> str:
    found = re.search(rf"^{key}=(\S+)", (folder / "plugin-descriptor.properties").read_text(), re.MULTILINE)
    return found[1] if found else ""


def _likely_jdks(home: Path, distribution: str) -> list[Path]:
    named = [
        os.environ.get(f"{_VARIABLES[distribution]}_JAVA_HOME"),
        home / "jdk",
        home / "../../lib/jvm",
        os.environ.get("JAVA_HOME"),
    ]
    return [Path(each) for each in named if each]


def _is_jdk(folder: Path) -> bool:
    return (folder / "bin" / "javac").exists() and any((folder / "lib" / "server").glob("libjvm.*"))


def _brings_codec(jar: Path) -> bool:
    with zipfile.ZipFile(jar) as archive:
        return _CODEC_SERVICE in archive.namelist()
