"""Streaming responses and uploads that the API and the console share: a run's events, and batch files."""

import asyncio
import contextlib
import json
import re
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import IO, Any, BinaryIO, Literal, cast

from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event
from pydantic_core import to_jsonable_python
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from handrail.batch_files.reader import InputRow, read_rows
from handrail.client.batch import Batch
from handrail.client.event_stream import FeedCursor
from handrail.client.workflow import Startable
from handrail.core.errors import Busy, HandrailError, InvalidInput
from handrail.server.context import get_server_context

POLL_SECONDS, PING_SECONDS = 0.1, 15.0
MAX_IN_MEMORY_BYTES = 2**20
MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl"}
ExportFormat = Literal["csv", "jsonl"]


async def build_event_stream(
    request: Request, run_pk: int, after: str | None, authenticate: Callable[[Request], Awaitable[object]]
) -> Response:
    """`authenticate` is called again before each send, so that revoking a key also ends its streams."""
    context, cursor = get_server_context(request), FeedCursor.from_text(after)
    reader = context.client_context.event_reader
    if await reader.is_exhausted(run_pk, cursor):
        return Response(status_code=204)  # Only this status stops an EventSource from reconnecting.
    if context.stream_count >= context.settings.max_streams:
        raise Busy(f"This server already has {context.stream_count:,} streams open.")

    async def iterate_chunks() -> AsyncIterator[bytes]:
        context.stream_count += 1
        sent_at = float("-inf")
        try:
            # The status line has been sent, so the client receives the error when it reconnects.
            with contextlib.suppress(HandrailError):
                async for items in reader.poll_items(run_pk, cursor, _sleep_until_next_poll, include_steps=True):
                    if context.is_stopping:
                        return
                    if items or time.monotonic() - sent_at > PING_SECONDS:
                        await authenticate(request)
                        sent_at = time.monotonic()
                        events = (
                            format_sse_event(id=str(id), event=name, data_str=json.dumps(to_jsonable_python(data)))
                            for id, name, data, _ in items
                        )
                        yield b"".join(events) or KEEPALIVE_COMMENT
        finally:
            context.stream_count -= 1

    return EventSourceResponse(iterate_chunks(), headers={"X-Accel-Buffering": "no"})


async def _sleep_until_next_poll(_had_items: bool) -> None:
    """All streams wake at the same instant, so that they share one query."""
    await asyncio.sleep(POLL_SECONDS - time.monotonic() % POLL_SECONDS)


async def submit_file(
    workflow: Startable[..., Any], file: IO[bytes], read_options: dict[str, Any], limits: dict[str, Any]
) -> Batch[Any]:
    """The whole file is read once first, so that an error late in the file starts no run."""

    def iterate_rows() -> Iterator[InputRow]:
        file.seek(0)
        return read_rows(cast(BinaryIO, file), schema=workflow.contract.arguments.schema, **read_options)

    if not await asyncio.to_thread(lambda: sum(1 for _ in iterate_rows())):
        raise InvalidInput("The file has no rows.")
    return await asyncio.to_thread(lambda: workflow.batch(iterate_rows(), **limits))


async def build_export_response(batch: Batch[Any], format: ExportFormat) -> Response:
    """The export is completed before the first byte is sent, so that a failure cannot look like a short file."""
    file = tempfile.SpooledTemporaryFile(MAX_IN_MEMORY_BYTES)  # noqa: SIM115
    await asyncio.to_thread(batch.export, cast(BinaryIO, file), format)
    file.seek(0)

    def iterate_chunks() -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(2**16), b"")

    name = re.sub(r"[^A-Za-z0-9_-]", "_", batch.id)
    headers = {"Content-Disposition": f'attachment; filename="{name}.{format}"'}
    return StreamingResponse(iterate_chunks(), headers=headers, media_type=MEDIA_TYPES[format])
