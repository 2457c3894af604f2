"""Runs the app's `lifespan` function once per worker process. The `deps` that it yields are never stored."""

import asyncio
import atexit
import contextlib
import inspect
import os
from collections.abc import Callable
from typing import Any

from handrail.core.error_codec import describe_error
from handrail.core.errors import DefinitionError
from handrail.core.event_loop import run_sync, spawn_task
from handrail.core.text import format_value
from handrail.core.values.callables import get_signature


class Lifespan:
    """The lifespan stays open while it has a user. Call its methods on the process loop."""

    def __init__(self, factory: Callable[..., Any] | None, app: object) -> None:
        if not (factory is None or callable(factory)):
            raise DefinitionError(f"lifespan must be a function that yields the deps, got {format_value(factory)}.")
        if inspect.isasyncgenfunction(factory):
            factory = contextlib.asynccontextmanager(factory)
        elif inspect.isgeneratorfunction(factory):
            factory = contextlib.contextmanager(factory)
        self._factory, self._app = factory, app
        self.deps: Any = None
        self._users: set[object] = set()
        self._pid: int | None = None  # This is the process in which it is open.

    async def add_user(self, user: object) -> None:
        if self._factory is None:
            return
        if self._pid != os.getpid():
            self._pid, self._users = os.getpid(), set()
            self._ready, self._closing = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._task = spawn_task(self._run_manager(self._ready, self._closing))
            atexit.register(self._close_at_exit)
        self._users.add(user)
        try:
            await asyncio.shield(self._ready)
        except DefinitionError:
            await self.remove_user(user)
            raise

    async def remove_user(self, user: object) -> None:
        self._users.discard(user)
        if not self._users:
            await self._close_manager()

    async def _run_manager(self, ready: asyncio.Future[None], closing: asyncio.Event) -> None:
        """Cancel scopes and task groups require the same task to enter and exit them."""
        assert self._factory
        async with contextlib.AsyncExitStack() as stack:
            try:
                manager = self._factory(self._app) if get_signature(self._factory).parameters else self._factory()
                is_async = hasattr(manager, "__aenter__")
                self.deps = await stack.enter_async_context(manager) if is_async else stack.enter_context(manager)
            except Exception as error:
                ready.set_exception(DefinitionError(f"The app's lifespan failed: {describe_error(error)}"))
                return
            ready.set_result(None)
            await closing.wait()

    async def _close_manager(self) -> None:
        if self._pid == os.getpid():
            self._pid = None
            atexit.unregister(self._close_at_exit)
            self._closing.set()
            await self._task

    def _close_at_exit(self) -> None:
        run_sync(self._close_manager())
