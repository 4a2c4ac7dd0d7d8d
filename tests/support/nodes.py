"""Real nodes, tuned to start fast and to idle cheaply."""

from dataclasses import replace

from benchmarks.engines import installed
from flight_server.demo.engine import LATEST
from flight_server.demo.node import NodeOptions, running_nodes

VERSIONS = (LATEST, "2.19.1")

_UNUSED_MODULES = (
    "aggs-matrix-stats",
    "cache-common",
    "ingest-geoip",
    "ingest-user-agent",
    "opensearch-dashboards",
    "rank-eval",
    "repository-url",
    "store-subdirectory",
    "systemd",
    "test-delayed-aggs",
)

_JVM_OPTIONS = (
    "-Xms256m",
    "-Xmx1g",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Dfile.encoding=UTF-8",
    "-Djna.nosys=true",
    "-Dio.netty.noUnsafe=true",
    "-Dio.netty.noKeySetOptimization=true",
    "-Dlog4j.shutdownHookEnabled=false",
    "-Dlog4j2.disable.jmx=true",
)

_LOG_TO_CONSOLE = """\
status = error
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = [%d{ISO8601}][%-5p][%c{1}] %m%n
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
"""

_SETTINGS = {
    # The serial collector lets garbage pile up, which this breaker would take for memory in use.
    "indices.breaker.total.use_real_memory": False,
    "script.disable_max_compilations_rate": True,
}
_ELASTICSEARCH_SETTINGS = {"indices.breaker.total.use_real_memory": False}


def quick_options(engine, **options):
    """NodeOptions(**options), with all that makes a node slow to start left out."""
    chosen = NodeOptions(**options)
    # The locale providers are those of each version's start script: they decide how dates parse.
    if engine.elasticsearch:
        # Version 8.19 has the later locale data because it is shipped with a later JDK than this.
        versioned = ("-Djava.locale.providers=SPI,CLDR",) if engine.major >= 8 else ()
    elif engine.major >= 3:
        # The node needs the security agent's classes, but not the seconds that its weaving takes.
        [agent] = engine.home.glob("agent/opensearch-agent-bootstrap-*.jar")
        versioned = ("-Djava.locale.providers=SPI,CLDR", f"-Xbootclasspath/a:{agent}")
    else:
        versioned = ("-Djava.locale.providers=SPI,COMPAT", "-Djava.security.manager=allow")
    # Plugins may extend these two, as k-NN and security do.
    unused = _UNUSED_MODULES if chosen.plugins else (*_UNUSED_MODULES, "rule-framework", "transport-grpc")
    settings = _ELASTICSEARCH_SETTINGS if engine.elasticsearch else _SETTINGS
    return replace(
        chosen,
        settings=settings | dict(chosen.settings),
        config_files={"log4j2.properties": _LOG_TO_CONSOLE, **chosen.config_files},
        without_modules=options.get("without_modules", unused),
        jvm_options=(*_JVM_OPTIONS, *versioned, *(chosen.jvm_options or ())),
    )


def own_nodes(version=LATEST, each=({},)):
    """A context manager for a cluster that no other test sees; `each` holds every node's NodeOptions keys."""
    engine = installed(version)
    return running_nodes(engine, [quick_options(engine, **options) for options in each])
