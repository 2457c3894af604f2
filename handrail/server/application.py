"""Assembles the routes into one ASGI app."""

import logging
import re
from collections.abc import Callable
from pathlib import Path

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from handrail.client.base import BaseClient
from handrail.client.context import ClientContext
from handrail.client.shared_settings import get_public_url
from handrail.core.errors import DefinitionError, HandrailError
from handrail.core.settings import Settings
from handrail.observability.metrics import Metrics
from handrail.server import error_responses
from handrail.server.api import batches, keyless, observability, runs
from handrail.server.console import batch_pages, decisions, login, operations, run_pages
from handrail.server.context import ServerContext
from handrail.server.middleware import EdgeMiddleware, contains_token, redact_tokens

LOCAL_FLOWER_URL = "http://127.0.0.1:5555/tasks"


def create_application(
    client: BaseClient, client_context: ClientContext, describe_tool: Callable[[str], str], *, has_broker: bool
) -> FastAPI:
    # These settings are read now, so that an invalid value fails at startup and not at the first request.
    settings, executor = Settings(), client_context.executor
    _ = get_public_url(), settings.max_body_bytes, settings.max_upload_bytes, settings.max_streams
    flower_url = settings.flower_url or (LOCAL_FLOWER_URL if has_broker else None)
    if flower_url and not re.match(r"https?://[^/\s]", flower_url, re.IGNORECASE):
        raise DefinitionError("HANDRAIL_FLOWER_URL must be an http:// or https:// URL.")
    application = FastAPI(
        openapi_url=None,  # FastAPI's own pages load scripts from other hosts, so api/keyless.py serves the document.
        redirect_slashes=False,
        # Spans would record the tokens in paths, and log records the payloads.
        telemetry={"exclude": contains_token, "logs": False},
    )
    application.state.handrail = ServerContext(
        client, client_context, executor, describe_tool, settings, Metrics(executor), flower_url
    )
    for router in (runs.router, runs.approval_router, batches.router, *observability.routers, keyless.router):
        application.include_router(router)
    for module in (decisions, run_pages, batch_pages, operations, login):
        application.include_router(module.router, include_in_schema=False)
    application.include_router(decisions.link_router, include_in_schema=False)
    application.mount("/static", StaticFiles(directory=Path(__file__).parent / "console" / "static"))
    for error_type in (HandrailError, HTTPException, RequestValidationError):
        application.add_exception_handler(error_type, error_responses.handle_error)
    application.add_middleware(error_responses.UnhandledErrorMiddleware)
    application.add_middleware(EdgeMiddleware)
    logging.getLogger("uvicorn.access").addFilter(redact_tokens)
    return application
