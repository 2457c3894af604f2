"""Selects, names and configures the tools of an MCP server. Importing this module does not need the MCP SDK."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, cast

from pydantic import Field

from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import DefinitionError, Unavailable
from handrail.core.event_loop import run_sync
from handrail.core.options import check_option
from handrail.core.text import to_single_line
from handrail.core.values.signature import Contract
from handrail.tools.definition import Effect, ToolOptions, parse_timeout

if TYPE_CHECKING:
    from mcp import Tool as ListedTool

    from handrail.tools.mcp.session import McpConnectionPool

ToolEntry = tuple[str, Callable[..., Any], Contract, ToolOptions]
_Prefix = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]{0,32}$", description="up to 32 letters, digits, _ or -")]
_OptionsByTool = Annotated[Mapping[Any, Mapping[Any, Any]], Field(description="a dict with a dict for each tool")]


def create_connection_pool(
    server: str | Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
    headers: Mapping[str, str] | None,
    connect_timeout: Duration,
) -> McpConnectionPool:
    try:
        import mcp  # noqa: F401
    except ImportError:
        raise DefinitionError('MCP tools need the MCP SDK: pip install "handrail[mcp]"') from None
    from handrail.tools.mcp.server import McpServer
    from handrail.tools.mcp.session import McpConnectionPool

    return McpConnectionPool(McpServer(server, env, cwd, headers), parse_duration(connect_timeout, "connect_timeout"))


def discover_tools(
    pool: McpConnectionPool,
    shared_options: Mapping[str, Any],
    *,
    prefix: str,
    include: Collection[str] | None,
    exclude: Collection[str],
    effects: Mapping[str, Effect],
    options: Mapping[str, Mapping[str, Any]],
    trust_annotations: bool,
) -> list[ToolEntry]:
    from handrail.tools.mcp.call import McpTool

    check_option("mcp_tools", "prefix", prefix, _Prefix)
    check_option("mcp_tools", "options", options, _OptionsByTool)
    if isinstance(include, str) or isinstance(exclude, str):
        raise DefinitionError(f"include= and exclude= must be lists of names, got {include!r} and {exclude!r}.")
    try:
        listed = {tool.name: tool for tool in run_sync(pool.list_tools())}
    except Unavailable as error:
        raise DefinitionError(f"{error}. Its tools cannot be listed, so check its address or command.") from None
    # A misspelled name in exclude= would leave the tool available.
    for option, names in {"include": include or (), "exclude": exclude, "effects": effects, "options": options}.items():
        if unknown := set(names) - listed.keys():
            choices = to_single_line(", ".join(listed), 1000)
            raise DefinitionError(f'{option}= names "{min(unknown)}", which the server lacks. It has: {choices}.')
    entries: dict[str, ToolEntry] = {}
    for remote_name, tool in listed.items():
        if remote_name in exclude or (include is not None and remote_name not in include):
            continue
        merged = {"effect": "write", **(_get_annotated_options(tool) if trust_annotations else {}), **shared_options}
        merged |= {"effect": effects.get(remote_name, merged["effect"]), **options.get(remote_name, {})}
        name = merged.pop("name", None) or _sanitize_name(prefix + remote_name)
        if name in entries:
            raise DefinitionError(f'Two tools would be "{name}". Pass options={{{remote_name!r}: {{"name": ...}}}}.')
        try:
            contract = Contract.from_schema(tool.input_schema, merged.pop("description", tool.description))
        except DefinitionError as error:
            raise DefinitionError(f"{name}: {error} Leave it out with exclude=[{remote_name!r}].") from None
        remote = McpTool(pool, remote_name, writes=merged["effect"] != "read", timeout=parse_timeout(name, merged))
        entries[name] = (name, remote.create_function(), contract, cast(ToolOptions, merged))
    return list(entries.values())


def _get_annotated_options(tool: ListedTool) -> dict[str, Any]:
    hints = tool.annotations
    if hints and hints.read_only_hint:
        return {"effect": "read"}
    return {"idempotent": True} if hints and hints.idempotent_hint else {}


def _sanitize_name(name: str) -> str:
    """Return a valid tool name that depends only on `name`, because open runs refer to tools by name."""
    sanitized = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    checksum = hashlib.sha256(name.encode()).hexdigest()[:8]
    return sanitized if 0 < len(sanitized) <= 64 else f"{sanitized[:55]}_{checksum}"
