"""Every engine that the tests and benchmarks run on, named by its version.

Those that conda-forge lacks come from the archives that their makers publish for integration tests.
"""

import fcntl
import shutil
import zipfile
from pathlib import Path

from benchmarks.plugins import maven_artifact
from flight_server.demo.engine import JDK_OF_VERSION, LATEST, Distribution, cache_directory, install_engine

# The archives have no JDK, so each takes that of an engine from conda-forge.
_JDK_FROM = {"3.8.0": LATEST, "3.4.0": LATEST, "7.17.28": "2.19.1", "8.19.4": "2.19.1", "9.1.4": "2.19.1"}
# Of Elasticsearch's other modules, only these are published, as the jars of version 7's client.
_MODULES = {"mapper-extras": "index.mapper.MapperExtrasPlugin", "parent-join": "join.ParentJoinPlugin"}
# This archive is here for its security plugin, but lacks modules, which it takes from the next version.
_BORROWED_MODULES = {"3.4.0": ("geo", "lang-painless", "rule-framework", "search-pipeline-common")}
ENGINES = (*JDK_OF_VERSION, *_JDK_FROM)


def installed(version: str) -> Distribution:
    """Installs a version unless the cache has it. Safe to call from several processes at once."""
    if version not in _JDK_FROM:
        return install_engine(version)
    home = cache_directory() / f"archive-{version}"
    engine = Distribution(version, home, install_engine(_JDK_FROM[version]).java_home)
    with Path(f"{home}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not home.exists():
            _unpack(engine)
        for name in _MODULES if engine.major == 7 else ():
            _add_module(engine, name)
        for name in _BORROWED_MODULES.get(version, ()):
            _borrow_module(engine, name)
    return engine


def _unpack(engine: Distribution) -> None:
    name, scratch = engine.product.lower(), Path(f"{engine.home}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    artifact = f"org.{name}.distribution.integ-test-zip:{name}:{engine.version}:zip"
    with zipfile.ZipFile(maven_artifact(artifact, scratch / "engine.zip")) as archive:
        archive.extractall(scratch)
    unpacked = scratch / f"{name}-{engine.version}"
    for path in (unpacked, *unpacked.rglob("*")):
        path.chmod(0o755)
    unpacked.rename(engine.home)
    shutil.rmtree(scratch)


def _add_module(engine: Distribution, name: str) -> None:
    folder = engine.home / "modules" / name
    if (descriptor := folder / "plugin-descriptor.properties").exists():
        return
    maven_artifact(f"org.elasticsearch.plugin:{name}-client:{engine.version}:jar", folder / f"{name}.jar")
    facts = {"name": name, "description": name, "classname": f"org.elasticsearch.{_MODULES[name]}"}
    facts |= {"version": engine.version, "elasticsearch.version": engine.version, "java.version": "1.8"}
    descriptor.write_text("".join(f"{key}={value}\n" for key, value in facts.items()))
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)


def _borrow_module(engine: Distribution, name: str) -> None:
    if (folder := engine.home / "modules" / name).exists():
        return
    shutil.copytree(install_engine(LATEST).home / "modules" / name, folder)
    descriptor = folder / "plugin-descriptor.properties"
    descriptor.write_text(descriptor.read_text().replace(LATEST, engine.version))
