"""The public Tool class, and the type of the `@app.tool(...)` decorator, which preserves a function's signature."""

from collections.abc import Callable, Coroutine
from typing import Any, Protocol, overload

from handrail.core.errors import InvalidInput
from handrail.core.values.argument_digest import PassedArguments
from handrail.engine.runtime.replay import get_current_replay
from handrail.tools import saga
from handrail.tools.call import ToolCall
from handrail.tools.context import ToolContext
from handrail.tools.definition import BAD_ARGUMENTS_PREFIX, ToolDefinition


class Tool[**P, R]:
    """A registered tool. Await it in a workflow, or pass it to an agent. `fn` is the undecorated function."""

    def __init__(self, definition: ToolDefinition) -> None:
        self.definition = definition
        self.name, self.effect = definition.name, definition.effect
        self.fn: Callable[..., Any] = definition.fn
        self.__doc__ = definition.contract.docstring

    def __repr__(self) -> str:
        return f"<Tool {self.name}: {self.effect}>"

    async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the tool as one durable step of the current run."""
        replay, contract = get_current_replay(self.name), self.definition.contract
        try:
            arguments = PassedArguments(contract.bind_arguments(args, kwargs), contract.arguments)
        except InvalidInput as error:
            raise InvalidInput(f"{BAD_ARGUMENTS_PREFIX}{self.name}: {error}") from None
        step_digest = arguments.select_step_digest(replay.has_unmatched, self.name)
        result: R = await saga.request_tool_call(replay, ToolCall(self.definition, arguments.values), step_digest)
        return result


# The type system cannot drop a trailing `ctx` from a signature, so such a tool keeps only its result type.
type _TakesContext[R] = (
    Callable[[ToolContext], R]
    | Callable[[Any, ToolContext], R]
    | Callable[[Any, Any, ToolContext], R]
    | Callable[[Any, Any, Any, ToolContext], R]
    | Callable[[Any, Any, Any, Any, ToolContext], R]
    | Callable[[Any, Any, Any, Any, Any, ToolContext], R]
)


class ToolDecorator(Protocol):
    @overload
    def __call__[R](self, fn: _TakesContext[Coroutine[Any, Any, R]], /) -> Tool[..., R]: ...
    @overload
    def __call__[R](self, fn: _TakesContext[R], /) -> Tool[..., R]: ...
    @overload
    def __call__[**P, R](self, fn: Callable[P, Coroutine[Any, Any, R]], /) -> Tool[P, R]: ...
    @overload
    def __call__[**P, R](self, fn: Callable[P, R], /) -> Tool[P, R]: ...
