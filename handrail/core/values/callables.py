"""Inspects any callable: a function, a bound method, a partial or a callable object."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, get_type_hints

from handrail.core.errors import DefinitionError

type AnyCallable = Callable[..., Any]


def _list_layers(fn: Any) -> Iterator[Any]:
    """Yield `fn`, then each callable that it forwards to. The last has the parameters' annotations."""
    for _ in range(100):  # __wrapped__ may be circular.
        yield fn
        if isinstance(fn, partial):
            fn = fn.func
        elif inspect.ismethod(fn):
            fn = fn.__func__
        elif hasattr(fn, "__wrapped__"):
            fn = fn.__wrapped__
        elif inspect.isclass(fn) or not callable(fn) or not inspect.isfunction(type(fn).__call__):
            return
        else:
            fn = type(fn).__call__


def get_bound_keywords(fn: AnyCallable) -> dict[str, Any]:
    layers = [layer for layer in _list_layers(fn) if isinstance(layer, partial)]
    return {name: value for layer in reversed(layers) for name, value in layer.keywords.items()}


def get_signature(fn: AnyCallable) -> inspect.Signature:
    """Return the signature without the parameters that a partial binds. An undefined annotation is tolerated."""
    bound = get_bound_keywords(fn)
    # After functools.update_wrapper, inspect would follow a partial's __wrapped__ and ignore what it binds.
    if isinstance(fn, partial):
        fn = partial(fn.func, *fn.args, **fn.keywords)
    signature = inspect.signature(fn, annotation_format=Format.FORWARDREF)
    return signature.replace(parameters=[item for name, item in signature.parameters.items() if name not in bound])


def get_callable_name(fn: AnyCallable) -> str:
    while isinstance(fn, partial) and not hasattr(fn, "__name__"):
        fn = fn.func
    return str(getattr(fn, "__name__", type(fn).__name__))


def get_docstring(fn: AnyCallable) -> str:
    class_docstring = None
    for layer in _list_layers(fn):
        if inspect.isfunction(layer) or inspect.ismethod(layer) or inspect.isclass(layer):
            # getdoc() finds an inherited docstring, which for __call__ would be Python's own.
            docstring = layer.__doc__ if layer.__name__ == "__call__" else inspect.getdoc(layer)
        else:
            docstring = getattr(layer, "__dict__", {}).get("__doc__")
            if not isinstance(layer, partial):
                class_docstring = layer.__doc__
        if docstring and docstring != inspect.cleandoc(partial.__doc__ or ""):  # functools.wraps copies it.
            return inspect.cleandoc(docstring) if docstring is layer.__doc__ else docstring
    return inspect.cleandoc(class_docstring or "")


def _list_invoked(fn: Any) -> list[Any]:
    """Unlike annotations, how a call behaves depends on a decorator's wrapper, not on the function that it wraps."""
    while isinstance(fn, partial):
        fn = fn.func
    return [fn, type(fn).__call__] if callable(fn) else [fn]


def is_async_callable(fn: AnyCallable) -> bool:
    return any(map(inspect.iscoroutinefunction, _list_invoked(fn)))


def is_generator_callable(fn: AnyCallable) -> bool:
    return any(inspect.isgeneratorfunction(item) or inspect.isasyncgenfunction(item) for item in _list_invoked(fn))


def check_callable(name: str, fn: Any) -> None:
    """Reject a method that is decorated in its class body, where no instance exists yet."""
    if not callable(fn) and not isinstance(fn, classmethod):
        raise DefinitionError(f"{name} must be a function or another callable, got {type(fn).__name__}.")
    owner = getattr(fn, "__qualname__", "").rpartition(".")[0]
    if isinstance(fn, classmethod) or (
        owner and not owner.endswith("<locals>") and next(iter(get_signature(fn).parameters), "") in ("self", "cls")
    ):
        raise DefinitionError(
            f"{name} is a method of {owner}, and has no instance to be called on. Remove the decorator and "
            f"register the bound method: app.tool(effect=...)(instance.{fn.__name__}), or app.workflow(...)."
        )


def resolve_annotation(fn: AnyCallable, annotation: Any) -> Any:
    """Evaluate one annotation of `fn`. Raises NameError if it uses a name that is not defined at run time."""
    *_, function = _list_layers(fn)
    if inspect.isclass(function):
        function = function.__init__
    holder: Any = SimpleNamespace(__annotations__={"value": annotation})
    type_parameters = {parameter.__name__: parameter for parameter in getattr(function, "__type_params__", ())}
    return get_type_hints(holder, getattr(function, "__globals__", {}), type_parameters, include_extras=True)["value"]


def is_defined_later(fn: AnyCallable, name: str) -> bool:
    """Return whether a top-level statement of the module of `fn`, below `fn`, defines `name`."""
    *_, function = _list_layers(fn)
    try:
        lines, index = inspect.findsource(function)
    except OSError, TypeError:
        return False
    statement = re.compile(rf"(class|type) +{re.escape(name)}\b|{re.escape(name)} *[:=]")
    return any(map(statement.match, lines[index:]))
