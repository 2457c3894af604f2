"""Builds a tool's function and signature from the description of an HTTP endpoint."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Annotated, Any, Literal

import httpx
from pydantic import Field

from handrail.core.durations import Duration, parse_duration
from handrail.core.errors import DefinitionError, InvalidInput, ToolError
from handrail.core.event_loop import run_on_process_loop
from handrail.core.options import check_option
from handrail.core.values.codec import Codec
from handrail.core.values.signature import Contract
from handrail.core.values.size import MAX_PAYLOAD_BYTES
from handrail.tools.context import ToolContext
from handrail.tools.definition import BAD_ARGUMENTS_PREFIX, ToolOptions, parse_timeout
from handrail.tools.http.headers import Headers, HeaderSource
from handrail.tools.http.input import create_input_codec
from handrail.tools.http.pool import HttpLimits, HttpResponse, send_request, warm_up
from handrail.tools.http.url import UrlTemplate
from handrail.tools.remote_errors import RemoteFailure, classify_status, redact_message

MAX_REDIRECTS = 5
_QUERY_METHODS, _BODY_METHODS = ("GET", "HEAD", "DELETE"), ("POST", "PUT", "PATCH")
# These statuses mean that the request was not executed. A 302 or 303 often follows a request that was.
_MOVED = (301, 307, 308)
_DEFAULT_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "handrail"}
_ResponseSize = Annotated[int, Field(gt=0, le=MAX_PAYLOAD_BYTES, description=f"from 1 to {MAX_PAYLOAD_BYTES:,}")]


class HttpEndpoint:
    def __init__(
        self,
        name: str,
        method: str,
        url: str,
        options: ToolOptions,
        *,
        input: type | Mapping[str, Any] | None,
        output: Any,
        headers: Headers | None,
        description: str | None,
        connect_timeout: Duration | None,
        read_timeout: Duration | None,
        max_response_bytes: int,
        follow_redirects: bool,
        allow_slashes: bool,
    ) -> None:
        self._name, self._method, self._can_redirect = name, str(method).upper(), follow_redirects
        check_option(name, "method", self._method, Literal[*_QUERY_METHODS, *_BODY_METHODS])
        self._writes = options.get("effect") != "read"
        self._url = UrlTemplate(name, url, allow_slashes=allow_slashes)
        self._headers = HeaderSource(name, headers)
        timeout = parse_timeout(name, options)
        self._limits = _parse_limits(name, timeout, connect_timeout, read_timeout, max_response_bytes)
        self._arguments = create_input_codec(name, input, self._url.placeholders)
        names = tuple(self._arguments.schema.get("properties", ()))
        duplicates = self._url.query_names & {*names} - {*self._url.placeholders}
        if self._method in _QUERY_METHODS and duplicates:
            raise DefinitionError(f'{name} has "{min(duplicates)}" in both its url and its input=. Remove one.')
        self._needs_body = output not in (None, type(None)) and self._method != "HEAD"
        self.contract = Contract(
            self._arguments,
            _create_result_codec(name, output),
            names,
            description or self._arguments.schema.get("description", ""),
            "handrail:ctx" if "ctx" in names else "ctx",
        )

    def create_function(self) -> Callable[..., Awaitable[Any]]:
        async def call_endpoint(**arguments: Any) -> Any:
            ctx = arguments.pop(self.contract.context_parameter or "")
            return await run_on_process_loop(self._call_endpoint(arguments, ctx))

        vars(call_endpoint)["warm_up"] = partial(warm_up, self._url.origin)
        return call_endpoint

    async def _call_endpoint(self, arguments: Mapping[str, Any], ctx: ToolContext) -> Any:
        try:
            url_values, remaining = self._arguments.split_arguments(arguments, self._url.placeholders)
        except InvalidInput as error:
            raise ToolError(f"{BAD_ARGUMENTS_PREFIX}{self._name}: {error}") from None
        query, body = (remaining, None) if self._method in _QUERY_METHODS else ({}, remaining)
        url, user_headers = self._url.render_url(url_values, query), await self._headers.get_headers(ctx)
        headers = httpx.Headers({**_DEFAULT_HEADERS, "Idempotency-Key": ctx.idempotency_key})
        headers.update(user_headers)
        method, may_have_executed = self._method, False
        try:
            for hops_left in range(MAX_REDIRECTS, -1, -1):
                request = httpx.Request(method, url, headers=headers, json=body)
                response = await send_request(self._url.origin, request, self._limits, needs_body=self._needs_body)
                if not (hops_left and (target := self._get_redirect_target(url, response))):
                    break
                url = target
                if response.status not in _MOVED:
                    method, body, may_have_executed = "HEAD" if method == "HEAD" else "GET", None, self._writes
            return self._decode_response(response, [*user_headers.values(), *self._url.fixed_values])
        except ToolError as error:
            if may_have_executed:
                raise RemoteFailure(f"{self._name} was accepted, but fetching its result failed: {error}") from None
            raise

    def _get_redirect_target(self, url: httpx.URL, response: HttpResponse) -> httpx.URL | None:
        # After a write, a 302 may lead to its result or to a login page.
        followed = (*_MOVED, 303) if self._writes else (*_MOVED, 302, 303)
        if not (self._can_redirect and response.status in followed and "location" in response.headers):
            return None
        try:
            target = url.join(response.headers["location"])
        except httpx.InvalidURL, ValueError:
            return None
        return target if (target.scheme, target.netloc) == (url.scheme, url.netloc) else None

    def _decode_response(self, response: HttpResponse, secrets: list[str]) -> Any:
        status = response.status
        summary = f"{self._name} got {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
        if status >= 400:
            detail = redact_message(response.body.decode(errors="replace"), secrets)
            message = f"{summary}: {detail}" if detail else f"{summary}."
            raise classify_status(message, status, response.headers.get("retry-after"), writes=self._writes)
        if status >= 300:
            reason = "it leaves the origin, loops, or is ambiguous" if self._can_redirect else "follow_redirects is off"
            message = f"{summary}, which was not followed: {reason}."
            raise RemoteFailure(message, status) if self._writes and status not in _MOVED else ToolError(message)
        if status == 204 or not self._needs_body:
            return None
        if response.body_error:
            raise response.body_error
        if not response.body.strip():
            raise RemoteFailure(f"{summary} with an empty body. If that is usual for it, pass output=None.", status)
        try:
            return self.contract.result.decode(response.body.decode("utf-8-sig"))
        except (InvalidInput, UnicodeDecodeError) as error:
            detail = redact_message(str(error), secrets)
            raise RemoteFailure(f"{summary}, but its body is not the JSON of its output=: {detail}", status) from None


def _parse_limits(name: str, total: float, connect: Duration | None, read: Duration | None, size: int) -> HttpLimits:
    # Queueing, TCP and TLS get a quarter each. If the total expired first, an unsent write would be in doubt.
    limits = HttpLimits(
        queue_timeout=total / 4,
        connect_timeout=min(10.0, total / 4)
        if connect is None
        else parse_duration(connect, f"The connect_timeout of {name}"),
        read_timeout=total if read is None else parse_duration(read, f"The read_timeout of {name}"),
        max_response_bytes=size,
    )
    if not 0 < limits.connect_timeout < total:
        raise DefinitionError(f"connect_timeout of {name} must be above zero and below its timeout, got {connect!r}.")
    if not limits.read_timeout:
        raise DefinitionError(f"read_timeout of {name} must be above zero, got {read!r}.")
    check_option(name, "max_response_bytes", size, _ResponseSize)
    return limits


def _create_result_codec(name: str, output: Any) -> Codec:
    try:
        if not isinstance(output, Mapping | str) and (codec := Codec(output)).schema is not None:
            return codec
    except NameError, TypeError, RuntimeError:
        pass
    raise DefinitionError(f"The output= of {name} must be a type that Pydantic can store, or None to ignore the body.")
