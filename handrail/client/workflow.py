"""Workflows: started from outside as runs, awaited inside a run, or mapped over items as child runs."""

import asyncio
import copy
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from typing import Any, Self, Unpack, overload

from handrail.client import start
from handrail.client.batch import Batch, BatchSubmission
from handrail.client.context import ClientContext
from handrail.client.run import Run
from handrail.client.start import StartOptions, build_start, encode_input, item_to_arguments
from handrail.core.error_codec import merge_failed_steps
from handrail.core.errors import DefinitionError, HandrailError, InvalidInput, InvalidResult, LimitExceeded
from handrail.core.event_loop import run_sync, submit_coroutine
from handrail.core.text import format_value
from handrail.core.values.callables import is_async_callable
from handrail.core.values.signature import Contract
from handrail.engine.commands.batches import BatchLimits
from handrail.engine.commands.start import StartRequest
from handrail.engine.runtime.child_call import ChildCall
from handrail.engine.runtime.primitives import RecordedValueCall
from handrail.engine.runtime.replay import get_current_replay
from handrail.engine.steps import QUEUED_TOOL_PREFIX, UNDO_SUFFIX

_CHILD_OPTIONS = ("queue", "priority", "tags")


class Startable[**P, R]:
    """A workflow that can be started. Starting it needs only its signature, not its code."""

    def __init__(self, context: ClientContext, name: str, contract: Contract) -> None:
        self.name, self.contract = name, contract
        self._context = context
        self._options: StartOptions = {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def options(self, **options: Unpack[StartOptions]) -> Self:
        """Return a copy of the workflow that starts its runs with `options`.

        Args:
            id: The run's id, which is unique within its tenant. It makes the start idempotent.
            priority: From -1000 to 1000. Runs with a higher priority are claimed first.
            delay: How long, or until when, the run waits before it begins.
            deadline: The time limit of the run, as a duration or an aware datetime.
            principal: The user for whom the run acts.
            session: The id of the conversation that the run continues.
            shared_session: On a first turn, allow other principals to join the session.
            remember: False reads the session and memories without adding to them.
            traceparent: The W3C trace context of the caller.
            transaction: A SQLAlchemy connection or session. The run exists only if its transaction commits.
        """
        configured = copy.copy(self)
        configured._options = {**self._options, **options}
        return configured

    async def astart(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """Store a new run and return it. If a run has the same `id` and input, return that run instead."""
        return await start.insert_run(self._context, self._build_start(args, kwargs), self._options.get("transaction"))

    async def arun(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Start a run and wait for its result."""
        if self._options.get("transaction") is not None:
            raise InvalidInput("The run cannot begin before your transaction commits. Use start(), commit, then wait.")
        result: R = await start.insert_and_await_run(self._context, self._build_start(args, kwargs))
        return result

    def start(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        return start.insert_run_sync(self._context, self._build_start(args, kwargs), self._options.get("transaction"))

    def run(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return run_sync(self.arun(*args, **kwargs))

    async def abatch(
        self,
        items: Iterable[Any] | AsyncIterable[Any],
        *,
        id: str | None = None,
        concurrency: int | None = None,
        max_cost: float | None = None,
        max_failure_rate: float | None = None,
    ) -> Batch[R]:
        """Start one run per item. A dict item is keyword arguments, and any other item is the only argument.

        Args:
            id: With the id of an existing batch, its items must come first again, and only the rest are added.
            concurrency: The maximum number of open runs, including suspended ones.
            max_cost: The batch pauses before its model calls could cost more than this many US dollars.
            max_failure_rate: The batch pauses when a larger fraction of its finished runs has failed.
        """
        submission = self._create_submission(id, BatchLimits(concurrency, max_cost, max_failure_rate))
        async for chunk in submission.aiterate_chunks(items):
            await submission.store_chunk(chunk)
        return await submission.store_last_chunk()

    def batch(
        self,
        items: Iterable[Any],
        *,
        id: str | None = None,
        concurrency: int | None = None,
        max_cost: float | None = None,
        max_failure_rate: float | None = None,
    ) -> Batch[R]:
        submission = self._create_submission(id, BatchLimits(concurrency, max_cost, max_failure_rate))
        # The items are read on the caller's thread, because the iterator may block or be bound to that thread.
        pending_write = None
        try:
            for chunk in submission.iterate_chunks(items):  # Each chunk is read while the previous one is stored.
                if pending_write:
                    pending_write.result()
                pending_write = submit_coroutine(submission.store_chunk(chunk))
        finally:
            if pending_write:
                pending_write.result()
        return run_sync(submission.store_last_chunk())

    def check_priced(self) -> None:
        """Raise an error if the workflow is known to use a model whose price is unknown."""

    def _build_start(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> StartRequest:
        input, arguments = encode_input(self.name, self.contract, args, kwargs)
        return build_start(self.name, input, arguments.build_run_digest(), self._options)

    def _create_submission(self, id: str | None, limits: BatchLimits) -> BatchSubmission:
        if limits.max_cost is not None:
            self.check_priced()
        options: StartOptions = self._options if id is None else {**self._options, "id": id}
        return BatchSubmission(self._context, self.name, self.contract, options, limits)


class Workflow[**P, R](Startable[P, R]):
    """An `async def` that `@app.workflow` has registered."""

    def __init__(self, context: ClientContext, name: str, fn: Callable[P, Awaitable[R]]) -> None:
        if not is_async_callable(fn):
            raise DefinitionError(f'The workflow {name} must be an "async def", since it awaits its steps.')
        if name.startswith(QUEUED_TOOL_PREFIX) or name.endswith(UNDO_SUFFIX):
            raise DefinitionError(
                f'Names that begin with "{QUEUED_TOOL_PREFIX}" or end with "{UNDO_SUFFIX}" are Handrail\'s own.'
            )
        super().__init__(context, name, Contract.from_function(name, fn))
        self.fn: Callable[..., Awaitable[R]] = fn
        self.__doc__ = self.contract.docstring or None

    async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Execute the workflow inside the calling run, whose journal records its steps."""
        return await self._call_function(self._validate_inline_call(args, kwargs))

    def _validate_inline_call(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Any:
        get_current_replay(self.name)
        if self._options:
            raise InvalidInput(f"{self.name} is awaited as part of the calling run, so it takes no options.")
        try:
            return self.contract.arguments.validate(self.contract.bind_arguments(args, kwargs))
        except InvalidInput as error:
            raise InvalidInput(f"Bad input for {self.name}: {error}") from None

    @overload
    async def map(self, items: Iterable[Any], *, concurrency: int = 100) -> list[R]: ...
    @overload
    async def map(
        self, items: Iterable[Any], *, concurrency: int = 100, return_exceptions: bool
    ) -> list[R | HandrailError]: ...
    async def map(self, items: Iterable[Any], *, concurrency: int = 100, return_exceptions: bool = False) -> list[Any]:
        """Execute one child run per item, at most `concurrency` at a time, and return their results in order.

        After a failure no more children start, the running ones finish, and the error is raised.
        With `return_exceptions`, an error takes the place of its item's result instead.
        """
        name, contract, options = self.name, self.contract, self._options
        replay = get_current_replay(f"{name}.map()")
        if not isinstance(concurrency, int) or concurrency < 1:
            raise InvalidInput(f"concurrency must be a positive integer, got {format_value(concurrency)}.")
        if unsupported := options.keys() - _CHILD_OPTIONS:
            raise InvalidInput(
                f"A child run takes {min(unsupported)} from its parent; it may set {', '.join(_CHILD_OPTIONS)}."
            )
        template = build_start(name, "", "", options).spec
        overrides = {option: getattr(template, option) for option in options}
        item_list = list(items)
        results: list[Any] = [None] * len(item_list)
        errors: list[HandrailError] = []
        remaining = enumerate(item_list)

        async def run_remaining_items() -> None:
            for index, item in remaining:
                try:
                    input, arguments = encode_input(name, contract, *item_to_arguments(item))
                    step_digest = arguments.select_step_digest(replay.has_unmatched, name)
                    call = ChildCall(name, input, contract.result, overrides)
                    results[index] = await replay.request_step(call, step_digest)
                except HandrailError as error:
                    results[index] = error
                    if not return_exceptions or isinstance(error, LimitExceeded):
                        errors.append(error)
                if errors:
                    return

        # The concurrency determines the order of the calls. It is recorded, so that a deploy can change it.
        task_count = await replay.request_step(RecordedValueCall(f"{name}.map", lambda _: concurrency), "")
        # Running children are not cancelled, because a retry could not resume a cancelled child.
        await asyncio.gather(*(run_remaining_items() for _ in range(min(task_count, len(item_list)))))
        if errors:
            merge_failed_steps(errors[0], errors[1:])
            raise errors[0]
        return results

    async def run_workflow(self, input: str) -> str:
        """Execute the workflow on its stored input, and return the encoded result. The engine calls this."""
        try:
            arguments: dict[str, Any] = self.contract.arguments.decode(input)
        except InvalidInput as error:
            raise InvalidInput(f"The stored input does not fit {self.name}: {error}") from None
        result = await self._call_function(arguments)
        try:
            return self.contract.result.encode(result)
        except InvalidInput as error:
            raise InvalidResult(f"The result of {self.name} cannot be stored: {error}") from None

    def _call_function(self, arguments: Any) -> Awaitable[R]:
        return self.fn(**arguments)
