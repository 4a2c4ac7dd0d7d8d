"""A TCP proxy on loopback that can cut or stall its connections."""

import socket
import socketserver
import threading
from contextlib import suppress

from flight_server.demo.process import LOOPBACK


class TcpProxy:
    """Forwards to a loopback port. `uri` is its address for Flight, and `url` for HTTP."""

    def __init__(self, upstream_port):
        self.upstream_port = upstream_port
        self.refusing = False
        """While true, new connections are closed at once."""
        self.connections = 0
        self.bytes_to_clients = 0
        self.tripped = threading.Event()
        """Set once the fault of `cut_after` or `stall_after` has happened."""
        self._trap = None
        self._sockets = set()
        self._lock = threading.Lock()
        self._flowing = threading.Event()
        self._flowing.set()
        self._server = _Server((LOOPBACK, 0), lambda client, *_: self._relay(client))
        self.port = self._server.server_address[1]
        self.uri = f"grpc://{LOOPBACK}:{self.port}"
        self.url = f"http://{LOOPBACK}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def cut(self):
        """Break every open connection. New ones work."""
        with self._lock:
            sockets = list(self._sockets)
        _shut_down(*sockets)

    def stall(self):
        """Pass no bytes, either way, until `resume`."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def cut_after(self, size):
        """Cut, once, when `size` more bytes have gone to clients."""
        self._set_trap(size, self.cut)

    def stall_after(self, size):
        self._set_trap(size, self.stall)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self.cut()
        self.resume()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _set_trap(self, size, fault):
        with self._lock:
            self.tripped.clear()
            self._trap = (self.bytes_to_clients + size, fault)

    def _relay(self, client):
        if self.refusing:
            return
        with suppress(ConnectionError), socket.create_connection((LOOPBACK, self.upstream_port)) as upstream:
            with self._lock:
                self.connections += 1
                self._sockets |= {client, upstream}
            requests = threading.Thread(target=self._pump, args=(client, upstream, False), daemon=True)
            requests.start()
            self._pump(upstream, client, True)
            requests.join()
            with self._lock:
                self._sockets -= {client, upstream}

    def _pump(self, source, sink, to_client):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                while data:
                    self._flowing.wait()
                    size, fault = self._admit(len(data)) if to_client else (len(data), None)
                    sink.sendall(data[:size])
                    data = data[size:]
                    if fault:
                        fault()
                        self.tripped.set()
                    if fault == self.cut:
                        return
        self._flowing.wait()
        _shut_down(source, sink)

    def _admit(self, size):
        """How many of `size` bytes may pass, and the fault that is due after them."""
        with self._lock:
            fault = None
            if self._trap and self.bytes_to_clients + size >= self._trap[0]:
                size, fault = self._trap[0] - self.bytes_to_clients, self._trap[1]
                self._trap = None
            self.bytes_to_clients += size
            return size, fault


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


def _shut_down(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
