"""Simulates external systems: a process that no fault affects, and that records every call that took effect."""

import json
import os
import selectors
import socket
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

# The kinds of tool in the workload.
READ, IDEMPOTENT, RECONCILED, PLAIN, GATED = "read", "idempotent", "reconciled", "plain", "gated"


class Effect(NamedTuple):
    run: str
    label: str  # Unique within the run.
    tool: str
    receipt: str  # Unique to this execution. The tool returns it.
    key: str
    after: str  # The last receipt that the workflow had seen.
    amount: int
    pid: int
    at: float


def get_true_time() -> float:
    """Bypass time.time(), which the skew_clock fault patches."""
    return time.clock_gettime(time.CLOCK_REALTIME)


def _open_socket(directory: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(directory / "ledger.socket"))
    return connection


@cache
def _get_process_socket(directory: Path, pid: int) -> socket.socket:
    return _open_socket(directory)


def record_effect(directory: Path, effect: Effect) -> None:
    """The effect counts once it is sent, because the kernel delivers it even if this process is killed."""
    _get_process_socket(directory, os.getpid()).sendall(json.dumps(effect).encode() + b"\n")


def get_receipt(directory: Path, run: str, label: str) -> str | None:
    """Return the receipt of the write, or None if it has not taken effect."""
    with _open_socket(directory) as connection, connection.makefile() as response:
        connection.sendall(json.dumps([run, label]).encode() + b"\n")
        receipt: str | None = json.loads(response.readline())
        return receipt


def read_effects(directory: Path) -> Iterator[Effect]:
    get_receipt(directory, "", "")  # The ledger writes all earlier effects to its file before it answers a query.
    with open(directory / "ledger.jsonl") as file:
        yield from (Effect(*json.loads(line)) for line in file)


def serve_ledger(directory: Path, listener: socket.socket) -> None:
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    receipts: dict[tuple[str, str], str] = {}
    queries: list[tuple[socket.socket, tuple[str, str]]] = []
    with open(directory / "ledger.jsonl", "ab") as file:
        while True:
            ready = selector.select(0 if queries else None)
            if not ready:
                file.flush()
                for client, write in queries:
                    _send_receipt(client, receipts.get(write))
                queries.clear()
            for key, _ in ready:
                if key.fileobj is listener:
                    connection = listener.accept()[0]
                    selector.register(connection, selectors.EVENT_READ, (connection, bytearray()))
                    continue
                for line in _receive_lines(selector, *key.data):
                    run, label, *rest = json.loads(line)
                    if not rest:
                        queries.append((key.data[0], (run, label)))
                        continue
                    file.write(line + b"\n")
                    if rest[0] != READ:
                        receipts.setdefault((run, label), rest[1])


def _receive_lines(selector: selectors.BaseSelector, connection: socket.socket, buffer: bytearray) -> list[bytearray]:
    try:
        data = connection.recv(2**20)
    except ConnectionError:
        data = b""
    if not data:
        selector.unregister(connection)
        connection.close()
    *lines, buffer[:] = (buffer + data).split(b"\n")
    return lines


def _send_receipt(client: socket.socket, receipt: str | None) -> None:
    try:
        client.sendall(json.dumps(receipt).encode() + b"\n")
    except OSError:
        return  # The client was killed.
