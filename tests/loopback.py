"""A proxy on loopback, and a fixture that keeps tests off the network."""

import os
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest


@pytest.fixture(autouse=True)
def allow_only_loopback(monkeypatch):
    """No proxy of the user's is seen, and no name but loopback's is looked up."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    original_getaddrinfo = socket.getaddrinfo

    def getaddrinfo(host, *args, **kwargs):
        if os.fsdecode(host) not in ("127.0.0.1", "localhost"):
            raise socket.gaierror(socket.EAI_NONAME, f"the test may not look up {host}")
        return original_getaddrinfo(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)


@contextmanager
def run_socks_proxy(server):
    """Takes every connection to `server`. Yields its URL, and the hosts that were asked for."""
    hosts = []

    def relay(source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\5\0")
            hosts.append(self.rfile.read(self.rfile.read(5)[4] + 2)[:-2].decode())
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            with socket.create_connection(server.server_address) as target:
                threading.Thread(target=relay, args=(self.connection, target), daemon=True).start()
                relay(target, self.connection)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"socks5://127.0.0.1:{proxy.server_address[1]}", hosts
        finally:
            proxy.shutdown()
