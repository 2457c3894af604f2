"""The limits of one process's connections to an MCP server. Importing this does not need the MCP SDK."""

from dataclasses import dataclass

from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import DefinitionError
from handrail.core.text import format_value

DEFAULT_MAX_CONNECTIONS = 32
DEFAULT_IDLE_TIMEOUT = 15 * 60.0


@dataclass(frozen=True)
class ConnectionLimits:
    max_connections: int = DEFAULT_MAX_CONNECTIONS
    idle_timeout: float = DEFAULT_IDLE_TIMEOUT

    @classmethod
    def from_options(cls, max_connections: int, idle_timeout: Duration) -> ConnectionLimits:
        if type(max_connections) is not int or max_connections < 1:
            raise DefinitionError(f"max_connections must be a positive integer, got {format_value(max_connections)}.")
        return cls(max_connections, parse_duration(idle_timeout, "idle_timeout"))
