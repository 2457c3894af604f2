"""A record of the effects that occurred, and gates and a clock offset, in files that a test's processes share."""

import asyncio
import json
import os
import time
from pathlib import Path

from tests.support.waiting import wait_until


class Ledger:
    def __init__(self, directory):
        self.directory = Path(directory)

    def add_entry(self, key, label, **fields):
        with open(self.directory / f"{key}.ledger", "a") as file:
            file.write(json.dumps({"what": label, "pid": os.getpid(), **fields}) + "\n")

    def list_entries(self, key, label=None):
        path = self.directory / f"{key}.ledger"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if label in (None, entry["what"])]

    def count_entries(self, key, label):
        return len(self.list_entries(key, label))

    def wait_for_entry(self, key, label):
        return wait_until(lambda: self.list_entries(key, label))[0]

    def open_gate(self, key):
        (self.directory / f"{key}.gate").touch()

    def is_open(self, key):
        return (self.directory / f"{key}.gate").exists()

    def block_at_gate(self, key):
        wait_until(lambda: self.is_open(key), timeout=100)

    async def wait_at_gate(self, key):
        while not self.is_open(key):
            await asyncio.sleep(0.01)

    def get_skipped_seconds(self):
        return sum(entry["seconds"] for entry in self.list_entries("clock"))

    def attach_clock(self, client):
        """Make the client's timers follow `advance_clock`."""
        client._executor.clock.now = lambda: time.time() + self.get_skipped_seconds()

    def advance_clock(self, seconds):
        self.add_entry("clock", "advance", seconds=seconds)
