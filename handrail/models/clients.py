"""Builds providers' HTTP clients with only the credentials that their server may receive, and a response hook."""

import inspect
import json
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from http.cookiejar import DefaultCookiePolicy
from typing import Any

import httpx2
from openai._streaming import SSEDecoder
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class
from pydantic_ai.providers.gateway import gateway_provider

from handrail.models.chat_repair import StreamRepairer, convert_to_chunk, decode_exactly, repair_completion

_END_MARKER = "[DONE]"
# The OpenAI SDK fills these from the environment even if it is given an API key, and sends them as headers.
_ENVIRONMENT_ATTRIBUTES = ("organization", "project", "admin_api_key")


def build_provider(name: str, base_url: str | None, api_key: str | None) -> Provider[Any]:
    """Raises ValueError, or Pydantic AI's UserError, if the provider `name` cannot be set up with these arguments."""
    provider = _construct_provider(name, base_url, api_key)
    # Handrail retries instead of the SDK, because its retries are durable and occupy no worker.
    if hasattr(provider.client, "max_retries"):
        provider.client.max_retries = 0
    if base_url:
        for client in vars(provider).values():  # A provider may have one SDK client for each of its APIs.
            if hasattr(client, "_custom_headers"):
                _remove_environment_credentials(client)
    if http_client := provider._own_http_client:
        http_client.event_hooks["response"].append(inspect_response)
        # Tenants share the client, so a cookie from one tenant's response must not go with another's request.
        http_client.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=()))
    return provider


def _construct_provider(name: str, base_url: str | None, api_key: str | None) -> Provider[Any]:
    arguments: dict[str, Any]
    if base_url:
        # Without a key, the provider would take the one from the environment.
        arguments = {"base_url": base_url, "api_key": api_key or "none"}
    elif not api_key:
        return infer_provider(name)
    elif name.startswith("gateway/"):  # The class for this name would send the gateway's key upstream.
        return gateway_provider(name.removeprefix("gateway/"), api_key=api_key)
    else:
        arguments = {"api_key": api_key}
    provider_class = infer_provider_class(name)
    if unsupported := arguments.keys() - inspect.signature(provider_class).parameters.keys():
        raise ValueError(f'{name} takes no {min(unsupported)}; for a compatible server, use "openai-chat:NAME"')
    return provider_class(**arguments)


def _remove_environment_credentials(client: Any) -> None:
    """The SDKs of OpenAI, Anthropic and Groq have no option that stops them from reading the environment."""
    for attribute in _ENVIRONMENT_ATTRIBUTES:
        if hasattr(client, attribute):
            setattr(client, attribute, None)
    lines = [line for name, text in os.environ.items() if name.endswith("_CUSTOM_HEADERS") for line in text.split("\n")]
    from_environment = {line.partition(":")[0].strip() for line in lines}
    headers = client._custom_headers
    client._custom_headers = {name: value for name, value in headers.items() if name not in from_environment}


@dataclass
class ResponseLog:
    """What inspect_response() saw during one model request. That hook runs before the provider's SDK."""

    expects_stream: bool
    response: Any = None
    lacks_only_finish_reason: bool = False  # A chat stream had its end marker and no finish reason.


current_response_log: ContextVar[ResponseLog] = ContextVar("current_response_log")


async def inspect_response(response: Any) -> None:
    """Record `response`, and repair its body if it is a chat completion."""
    if (log := current_response_log.get(None)) is None:
        return
    log.response = response
    is_chat = response.status_code == 200 and response.url.path.endswith("/chat/completions")
    # Groq's SDK uses httpx, not httpx2, and talks only to Groq.
    if is_chat and isinstance(response, httpx2.Response):
        original = httpx2.Response(200, headers=response.headers, stream=response.stream, request=response.request)
        response.stream = _RepairedBody(original, log)
        for header in ("content-encoding", "content-length"):
            response.headers.pop(header, None)
        response.headers["content-type"] = "text/event-stream" if log.expects_stream else "application/json"


class _RepairedBody(httpx2.AsyncByteStream):
    def __init__(self, original: httpx2.Response, log: ResponseLog) -> None:
        self._original, self._log = original, log
        self._repaired = self._read_body()

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._repaired

    async def aclose(self) -> None:
        await self._original.aclose()

    async def _read_body(self) -> AsyncGenerator[bytes]:
        pieces = self._original.aiter_bytes()
        start = b""
        async for piece in pieces:
            if (start := start + piece).strip():
                break
        # Servers mislabel the content type, so the first byte decides.
        if self._log.expects_stream and not start.lstrip().startswith(b"{"):
            async for data in self._repair_events(_join_pieces(start, pieces)):
                yield _encode_event(data)
            return
        body = b"".join([start, *[piece async for piece in pieces]]).decode(errors="replace")
        if self._log.expects_stream:
            yield _encode_event(_repair_json(body, convert_to_chunk))
        else:
            yield _repair_json(body, repair_completion).encode()

    async def _repair_events(self, pieces: AsyncIterator[bytes]) -> AsyncIterator[str]:
        repairer, has_end_marker = StreamRepairer(), False
        async for event in SSEDecoder().aiter_bytes(pieces):
            if has_end_marker or not event.data.strip():
                continue
            if event.data.startswith(_END_MARKER):
                has_end_marker = True
                if last_chunk := repairer.build_last_chunk(has_end_marker=True):
                    yield json.dumps(last_chunk)
                self._log.lacks_only_finish_reason = not repairer.has_finish_reason
                yield _END_MARKER  # The SDK keeps reading after it, so that the connection can be reused.
            else:
                yield _repair_json(event.data, repairer.repair_chunk)
        if not has_end_marker and (last_chunk := repairer.build_last_chunk(has_end_marker=False)):
            yield json.dumps(last_chunk)


async def _join_pieces(start: bytes, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield start
    async for piece in pieces:
        yield piece
    yield b"\n\n"  # Some servers omit the blank line after their last event.


def _repair_json(text: str, repair: Callable[[dict[str, Any]], dict[str, Any]]) -> str:
    """Return `text` unchanged if it is an error or is not JSON. The SDK or Pydantic AI then reports it."""
    try:
        body = decode_exactly(text)
        if body.get("object") == "error":  # Older versions of vLLM do not nest the error.
            return json.dumps({"error": body})
        return text if body.get("error") else json.dumps(repair(body))
    except ValueError, KeyError:
        return text
    except AttributeError, TypeError, OverflowError, RecursionError:
        return "malformed"  # Pydantic AI retries invalid JSON, but would raise the same errors for this body.


def _encode_event(data: str) -> bytes:
    return b"".join(b"data: %s\n" % line for line in data.encode().splitlines()) + b"\n"
