"""Adapts the functions that users pass as `when=`, `reconcile=`, `fallback=`, `limit_key=` and `undo=`."""

import inspect
import json
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from handrail.core.errors import DefinitionError, InvalidInput, ToolError
from handrail.core.values.callables import get_bound_keywords, get_signature, is_async_callable
from handrail.core.values.signature import Contract
from handrail.tools.context import ToolContext

# A default that cannot be serialized is left out of the stored arguments.
_ABSENT: Any = object()


class Hook:
    """A user's function that takes any subset of a tool's arguments, and optionally `ctx`."""

    def __init__(self, label: str, fn: Callable[..., Any], argument_names: Collection[str]) -> None:
        if not callable(fn):
            raise DefinitionError(f"{label} must be a function, got {type(fn).__name__}.")
        self.fn, self.is_async = fn, is_async_callable(fn)
        self._names: set[str] = set()
        self._bound_names, self._has_kwargs = set(get_bound_keywords(fn)), False
        for name, parameter in get_signature(fn).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self._has_kwargs = True
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                self._names.add(name)
                if name not in (*argument_names, "ctx") and parameter.default is parameter.empty:
                    choices = ", ".join([*argument_names, "ctx"])
                    raise DefinitionError(f'{label} takes "{name}", which the tool does not. It may take: {choices}.')

    def select_arguments(self, arguments: Mapping[str, Any], context: ToolContext) -> dict[str, Any]:
        selected = {
            name: value
            for name, value in arguments.items()
            if name in self._names or (self._has_kwargs and name not in self._bound_names)
        }
        return {**selected, "ctx": context} if "ctx" in self._names else selected

    def call(self, arguments: Mapping[str, Any], context: ToolContext) -> Any:
        return self.fn(**self.select_arguments(arguments, context))

    def create_tool_function(self) -> Callable[..., Any]:
        """Return a function of `ctx` and all the tool's arguments, which is async if the hook is."""

        def call_sync(ctx: ToolContext, **arguments: Any) -> Any:
            return self.call(arguments, ctx)

        async def call_async(ctx: ToolContext, **arguments: Any) -> Any:
            return await self.call(arguments, ctx)

        return call_async if self.is_async else call_sync


def create_undo_function(name: str, contract: Contract, fn: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `fn`, whose first parameter may be the write's result, as the function of an undo step."""
    first_name = next(iter(get_signature(fn).parameters), "ctx")
    result_name = "result" if first_name in (*contract.argument_names, "ctx") else first_name
    hook = Hook(f"The undo= of {name}", fn, [*contract.argument_names, result_name])

    def call_hook(arguments: Any, result: Any, ctx: ToolContext, stored: list[str]) -> Any:
        arguments_json, result_json = (json.dumps(arguments), json.dumps(result)) if stored is _ABSENT else stored
        try:
            values = contract.arguments.decode(arguments_json)
            values[result_name] = contract.result.decode(result_json)
        except InvalidInput as error:
            raise ToolError(f"what was stored of {name} does not fit its types: {error}") from None
        return hook.call(values, ctx)

    # The parameter names of these two functions are the keys of the undo step's stored input.
    def undo_sync(step: int, arguments: Any, result: Any, ctx: ToolContext, stored: list[str] = _ABSENT) -> Any:
        returned = call_hook(arguments, result, ctx, stored)
        return _await_and_discard(returned) if inspect.isawaitable(returned) else None

    async def undo_async(step: int, arguments: Any, result: Any, ctx: ToolContext, stored: list[str] = _ABSENT) -> None:
        await call_hook(arguments, result, ctx, stored)

    return undo_async if hook.is_async else undo_sync


async def _await_and_discard(awaitable: Awaitable[object]) -> None:
    await awaitable
