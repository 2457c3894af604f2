"""A loopback proxy in front of PostgreSQL that cuts connections on command."""

import contextlib
import selectors
import socket
from multiprocessing.connection import Connection

CUT_ALL, CUT_AFTER_COMMIT = "cut all", "cut after commit"
COMMITS_PER_COMMAND = 20


class Proxy:
    def __init__(self, listener: socket.socket, port: int, commands: Connection) -> None:
        self._listener, self._port, self._commands = listener, port, commands
        self._selector = selectors.DefaultSelector()
        self._peers: dict[socket.socket, socket.socket] = {}
        self._cut_on_read: set[socket.socket] = set()  # Their next bytes would confirm a commit.
        self._commits_to_cut = 0

    def serve_forever(self) -> None:
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._selector.register(self._commands, selectors.EVENT_READ)
        while True:
            for key, _ in self._selector.select():
                if key.fileobj is self._listener:
                    self._accept_client()
                elif key.fileobj is self._commands:
                    self._apply_command(self._commands.recv())
                elif key.data in self._peers:
                    self._forward_data(key.data)

    def _apply_command(self, command: str) -> None:
        if command == CUT_AFTER_COMMIT:
            self._commits_to_cut = COMMITS_PER_COMMAND
        while command == CUT_ALL and self._peers:
            self._cut_connection(next(iter(self._peers)))

    def _accept_client(self) -> None:
        client = self._listener.accept()[0]
        try:
            server = socket.create_connection(("127.0.0.1", self._port))
        except OSError:
            return client.close()
        for endpoint, peer in ((client, server), (server, client)):
            endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            endpoint.settimeout(0.5)  # A frozen reader must not block the others.
            self._peers[endpoint] = peer
            self._selector.register(endpoint, selectors.EVENT_READ, endpoint)
        return None

    def _forward_data(self, endpoint: socket.socket) -> None:
        with contextlib.suppress(OSError):
            if (data := endpoint.recv(2**18)) and endpoint not in self._cut_on_read:
                if self._commits_to_cut and b"COMMIT\0" in data:
                    self._commits_to_cut -= 1
                    self._cut_on_read.add(self._peers[endpoint])
                return self._peers[endpoint].sendall(data)
        return self._cut_connection(endpoint)

    def _cut_connection(self, endpoint: socket.socket) -> None:
        for side in (endpoint, self._peers[endpoint]):
            del self._peers[side]
            self._cut_on_read.discard(side)
            self._selector.unregister(side)
            side.close()


def serve_proxy(listener: socket.socket, port: int, commands: Connection) -> None:
    Proxy(listener, port, commands).serve_forever()
