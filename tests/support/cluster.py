"""A cluster of several nodes with a server beside each."""

import secrets
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from flight_server.demo.engine import LATEST
from flight_server.demo.node import Node
from flight_server.demo.server import Server
from tests.support.nodes import own_nodes


@dataclass
class Cluster:
    """`servers[i]` sits beside `nodes[i]`."""

    nodes: list[Node]
    servers: list[Server]

    def node(self, name):
        return next(node for node in self.nodes if node.name == name)

    def server_beside(self, name):
        return self.servers[self.nodes.index(self.node(name))]

    def heal(self):
        """Start whatever a test stopped or killed, and wait until the cluster is whole."""
        for group in (self.nodes, self.servers):
            for member in group:
                if not member.running:
                    member.launch()
            for member in group:
                member.wait_ready()
        for node in self.nodes:
            node.wait_ready(len(self.nodes))


@contextmanager
def running_cluster(version=LATEST, *, size=3, node_options=None, flags=()):
    """Node i has the attribute zone=zone-i. Every server knows every node and peer, and gets `flags`."""
    each = [{"attributes": {"zone": f"zone-{number}"}, **(node_options or {})} for number in range(size)]
    with own_nodes(version, each) as nodes, ExitStack() as stack:
        secret = secrets.token_hex(32)
        servers = [Server(node.url, beside=node, secret=secret) for node in nodes]
        for server in servers:
            stack.callback(server.close)
            # On one machine every node's data path is readable, so the server cannot tell its own.
            server.flags += ["--node", server.node.name, *flags]
            for peer in servers:
                server.flags += ["--peer", f"{peer.node.name}={peer.uri}"]
                if peer is not server:
                    server.flags += ["--cluster", peer.node.url]
        cluster = Cluster(nodes, servers)
        cluster.heal()
        yield cluster
