"""Temporal's development server, on a SQLite file with the same fsync settings as the other engines."""

import shutil
import socket

from scripts.servers import NotInstalled, Server

_SETTINGS = "system.enableActivityEagerExecution=true", "history.transferProcessorMaxPollRPS=1000"


class TemporalServer(Server):
    def __init__(self) -> None:
        if not shutil.which("temporal"):
            raise NotInstalled("Temporal's command is not on PATH. Install temporalio-cli, or pass --without Temporal.")
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"

    def start(self) -> None:
        command = [
            *("env", "TEMPORAL_VERSION_CHECK_DISABLED=1", "temporal", "server", "start-dev", "--headless"),
            *("--ip=127.0.0.1", f"--port={self.port}", "--db-filename=db", "--log-level=never"),
            *("--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL"),
            *(f"--dynamic-config-value={setting}" for setting in _SETTINGS),
        ]
        self._launch_process(command, lambda: socket.create_connection(("127.0.0.1", self.port)).close())
