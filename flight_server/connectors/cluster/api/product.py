"""Finds out which search engine a cluster runs, and which version."""

from __future__ import annotations

from flight_server.connectors.cluster.api.connection import BadRequest, Connection, Forbidden, Missing
from flight_server.core.http import Json
from flight_server.index.topology import Engine

# Elastic Cloud Serverless always runs the newest code, whatever number it reports.
_SERVERLESS_VERSION = (9, 4)
# Members of a search that Elasticsearch has learnt to parse, each with the version that it is then read as.
_SIGNS_OF_VERSIONS: dict[tuple[int, int], Json] = {
    (9, 2): {"_source": {"exclude_vectors": False}},
    (8, 0): {"knn": {"field": "v", "query_vector": [1], "k": 1, "num_candidates": 1}},
}


def identify(connection: Connection) -> Engine:
    """Returns the engine, also to an account that may only search, and where `/` is not routed."""
    if root := _answer(connection, "/"):
        version = root.get("version", {})
        # In Amazon's compatibility mode, only the tagline tells OpenSearch from Elasticsearch 7.10.
        opensearch = version.get("distribution") is not None or "OpenSearch" in root.get("tagline", "")
        major, minor = _numbers(version.get("number", "3.0"))
        name = str(root.get("cluster_name", ""))
        if opensearch and major == 7:
            return _from_nodes(connection) or Engine(False, 2, 0, name)
        if version.get("build_flavor") == "serverless":
            return Engine(True, *_SERVERLESS_VERSION, name, "Serverless")
        return Engine(not opensearch and major >= 7, major, minor, name, version.get("number", ""))
    return _from_nodes(connection) or _from_behaviour(connection)


def _from_nodes(connection: Connection) -> Engine | None:
    reply = _answer(connection, "/_nodes/_local/process")
    for node in reply.get("nodes", {}).values():
        major, minor = _numbers(node["version"])
        if major < 7 or "build_flavor" in node:
            return Engine(major >= 7, major, minor, str(reply.get("cluster_name", "")), node["version"])
    return None


def _from_behaviour(connection: Connection) -> Engine:
    # Every user of Elasticsearch may ask who they are, and OpenSearch has no such route.
    if "username" not in _answer(connection, "/_security/_authenticate"):
        return Engine()
    for version, member in _SIGNS_OF_VERSIONS.items():
        try:
            connection.json("POST", "/*,-*/_search", body=member)
        except BadRequest:
            continue
        except Forbidden:
            pass  # a request is parsed before it is authorized
        return Engine(True, *version)
    return Engine(True, 7, 17)


def _answer(connection: Connection, path: str) -> Json:
    try:
        return connection.json("GET", path)
    except (Forbidden, BadRequest, Missing):
        return {}


def _numbers(version: object) -> tuple[int, int]:
    major, minor = str(version).split(".")[:2]
    return int(major), int(minor)
