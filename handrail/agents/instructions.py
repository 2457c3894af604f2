"""An agent's instructions: text, a function, or templates in layers."""

import inspect
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from handrail.calls.invocation import Attempt
from handrail.core.errors import DefinitionError
from handrail.core.principal import Principal

Layer = str | os.PathLike[str] | None  # A str is the template itself, and a path names its file.
TIMEOUT_SECONDS = 60.0
BUILT_IN_VARIABLES = ("input", "principal", "tenant", "session", "today", "tools")


@dataclass(frozen=True)
class AgentContext:
    """The `ctx` that an instructions function or a template variable function receives.

    Args:
        input: The prompt, or the agent's typed input.
        today: The current date in UTC.
        deps: The value that the app's `lifespan` yields.
    """

    run_id: str
    input: Any
    principal: Principal | None
    tenant: str | None
    session: str | None
    today: date
    deps: Any = field(default=None, repr=False)


class Instructions:
    """An agent's instructions as up to three Jinja templates, each a string or a path, joined in parameter order.

    Args:
        variables: Additional template variables. A value may be a function of the AgentContext.
    """

    def __init__(
        self, base: Layer, domain: Layer = None, session: Layer = None, *, variables: Mapping[str, Any] | None = None
    ) -> None:
        import jinja2

        self._variables = dict(variables or {})
        if reserved := self._variables.keys() & BUILT_IN_VARIABLES:
            raise DefinitionError(f'variables has "{min(reserved)}", which Handrail supplies. Choose another name.')
        self.sources: dict[str, str] = {}
        self._templates = {}
        for name, layer in {"base": base, "domain": domain, "session": session}.items():
            try:
                if layer is not None:
                    self.sources[name] = layer if isinstance(layer, str) else Path(layer).read_text(encoding="utf-8")
                    self._templates[name] = _get_environment().from_string(self.sources[name])
            except jinja2.TemplateSyntaxError as error:
                raise DefinitionError(f"Line {error.lineno} of the {name} instructions: {error.message}") from None
            except (OSError, TypeError, UnicodeError) as error:
                raise DefinitionError(f"The {name} instructions cannot be read: {error}") from None

    async def _render_templates(self, ctx: AgentContext, tools: Collection[str]) -> str:
        import jinja2

        values = {name: getattr(ctx, name) for name in BUILT_IN_VARIABLES if name != "tools"}
        values["tools"] = _ToolNames(tools)
        for name, value in self._variables.items():
            values[name] = await _call_function(f"The variable {name}", value, ctx) if callable(value) else value
        texts = []
        for name, template in self._templates.items():
            try:
                texts.append(template.render(values).strip())
            except jinja2.TemplateError as error:
                raise DefinitionError(f"The {name} instructions cannot be filled in: {error}") from None
        return "\n\n".join(filter(None, texts))

    def _list_undefined_names(self, tools: Collection[str], fields: Collection[str] | None) -> list[str]:
        """Return an error for each undefined name in the templates. `fields` are those of a typed input."""
        from jinja2 import meta, nodes

        errors = []
        for layer, source in self.sources.items():
            tree = _get_environment().parse(source)
            unknown = meta.find_undeclared_variables(tree) - {*BUILT_IN_VARIABLES, *self._variables}
            errors += [f'The {layer} instructions use the undefined variable "{name}".' for name in sorted(unknown)]
            for node in tree.find_all((nodes.Getattr, nodes.Getitem)):
                owner = getattr(node.node, "name", None)
                member = node.attr if isinstance(node, nodes.Getattr) else getattr(node.arg, "value", None)
                known = {"tools": tools, "input": fields}.get(owner or "")
                if known is not None and member is not None and member not in known:
                    noun = "tool" if owner == "tools" else "input field"
                    errors.append(f'The {layer} instructions name the undefined {noun} "{member}".')
        return list(dict.fromkeys(errors))


class _ToolNames:
    """The template variable `tools`. The methods of a dict would hide tools named "get" or "items"."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = {name: name for name in names}

    def __getitem__(self, name: str) -> str:
        return self._names[name]

    def __iter__(self) -> Any:
        return iter(self._names)


InstructionSource = str | Instructions | Callable[[AgentContext], Any] | None


async def resolve_instructions(
    source: InstructionSource, build_context: Callable[[], AgentContext], tools: Collection[str]
) -> str | None:
    if isinstance(source, str | None):
        return source
    if isinstance(source, Instructions):
        return await source._render_templates(build_context(), tools)
    text = await _call_function("The instructions function", source, build_context())
    if not isinstance(text, str):
        raise DefinitionError(f"The instructions function must return text, not {type(text).__name__}.")
    return text


async def _call_function(name: str, fn: Callable[[AgentContext], Any], ctx: AgentContext) -> Any:
    async with Attempt(name, lambda: fn(ctx), is_async=inspect.iscoroutinefunction(fn)) as attempt:
        return await attempt.call_function({}, TIMEOUT_SECONDS)


@cache
def _get_environment() -> Any:
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    return ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
